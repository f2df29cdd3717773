//! Keeps the static binary from loading the host's name service modules.
//!
//! glibc loads those that `/etc/nsswitch.conf` names, such as Fedora's `myhostname`. They belong to the host's
//! libc, and crash a binary that has its own.

/// Makes name lookups read `/etc/hosts` and ask DNS, which is built in. Call it ahead of the first.
pub fn confine_name_lookups() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    #[expect(unsafe_code, reason = "no crate wraps this function of <nss.h>")]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: both are static C strings, which glibc only reads. It takes a lock of its own.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

# scripts/package defines the macros, and has laid the files out in "tree".
Name: last-call
Version: %{version}
Release: 1
Summary: Node-local termination daemon for Kubernetes
License: Apache-2.0
Requires: systemd
Recommends: ca-certificates, dbus
AutoReqProv: no

%description
Stops a node's pods cleanly, and in order, before a spot preemption,
maintenance or a shutdown takes its machine away.

%install
cp -a %{tree}/. %{buildroot}

# The scripts are the .deb's, given the arguments that dpkg would pass.
%post
if [ "$1" = 1 ]; then set -- configure; else set -- configure upgrade; fi
%include %{scripts}/postinst

%preun
[ "$1" = 0 ] || exit 0
set -- remove
%include %{scripts}/prerm

%postun
[ "$1" = 0 ] || exit 0
set -- purge
%include %{scripts}/postrm

%files
/usr/bin/last-call
/usr/lib/systemd/system/last-call.service
/usr/share/last-call
%doc /usr/share/doc/last-call
%config(noreplace) /etc/default/last-call

//! logind's delay lock and its announcement of a shutdown.

use std::future::ready;
use std::time::Duration;

use futures::{Stream, StreamExt};
use zbus::proxy::CacheProperties;
use zbus::zvariant::OwnedFd;

use super::{BusError, system_bus};

/// A pod's default grace, and all that GCE gives a preempted VM to shut down.
pub const USEFUL_DELAY: Duration = Duration::from_secs(30);

/// What to tell an operator whose delay is below [`USEFUL_DELAY`].
pub fn short_delay(delay: Duration) -> String {
    format!(
        "logind delays a shutdown by only {}, so pods may be killed before their grace is up; \
         raise InhibitDelayMaxSec in /etc/systemd/logind.conf.d/zz-last-call.conf",
        humantime::format_duration(delay)
    )
}

/// What, who, why, mode, user and process.
type Inhibitor = (String, String, String, String, u32, u32);

#[zbus::proxy(
    interface = "org.freedesktop.login1.Manager",
    default_service = "org.freedesktop.login1",
    default_path = "/org/freedesktop/login1"
)]
trait Manager {
    fn inhibit(&self, what: &str, who: &str, why: &str, mode: &str) -> zbus::Result<OwnedFd>;

    fn list_inhibitors(&self) -> zbus::Result<Vec<Inhibitor>>;

    #[zbus(signal)]
    fn prepare_for_shutdown(&self, start: bool) -> zbus::Result<()>;

    #[zbus(property)]
    fn preparing_for_shutdown(&self) -> zbus::Result<bool>;

    #[zbus(property, name = "InhibitDelayMaxUSec")]
    fn inhibit_delay_max_usec(&self) -> zbus::Result<u64>;
}

pub struct Logind(ManagerProxy<'static>);

/// Holds a shutdown back until it is dropped, or logind's delay is up.
pub struct Lock {
    _descriptor: OwnedFd,
}

pub enum Announcement {
    /// A shutdown has begun, or has been cancelled.
    Preparing(bool),
    Restarted,
}

impl Logind {
    pub async fn connect() -> Result<Self, BusError> {
        // Both properties change without a signal.
        let proxy = ManagerProxy::builder(&system_bus().await?).cache_properties(CacheProperties::No);
        Ok(Self(proxy.build().await?))
    }

    /// Ends when the bus goes away.
    pub async fn announcements(&self) -> Result<impl Stream<Item = Announcement>, BusError> {
        let signals = self.0.receive_prepare_for_shutdown().await?;
        let owners = self.0.inner().receive_owner_changed().await?;
        Ok(futures::stream::select(
            signals.filter_map(|signal| {
                ready(signal.args().ok().map(|args| Announcement::Preparing(args.start)))
            }),
            owners.filter_map(|owner| ready(owner.map(|_| Announcement::Restarted))),
        ))
    }

    pub async fn lock(&self) -> Result<Lock, BusError> {
        let descriptor =
            self.0.inhibit("shutdown", "last-call", "Stopping this node's pods", "delay").await?;
        Ok(Lock { _descriptor: descriptor })
    }

    pub async fn is_preparing(&self) -> Result<bool, BusError> {
        Ok(self.0.preparing_for_shutdown().await?)
    }

    /// The longest that any lock can hold a shutdown back.
    pub async fn delay(&self) -> Result<Duration, BusError> {
        Ok(Duration::from_micros(self.0.inhibit_delay_max_usec().await?))
    }

    /// The names under which programs hold a lock on shutdown.
    pub async fn lock_holders(&self) -> Result<Vec<String>, BusError> {
        let locks = self.0.list_inhibitors().await?.into_iter();
        Ok(locks.filter(|(what, ..)| what.contains("shutdown")).map(|(_, who, ..)| who).collect())
    }
}

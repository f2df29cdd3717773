//! logind's delay lock and its announcement of a shutdown.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use futures::{Stream, StreamExt};
use zbus::proxy::CacheProperties;
use zbus::zvariant::OwnedFd;

use super::{BusError, system_bus};
use crate::backoff::backoff;
use crate::host::HOLDER;

/// The bus may come up after the agent, or restart. Where there is none, the backoff grows. Jitter doubles both at most.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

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

    #[zbus(property)]
    fn handle_power_key(&self) -> zbus::Result<String>;

    #[zbus(property, name = "InhibitDelayMaxUSec")]
    fn inhibit_delay_max_usec(&self) -> zbus::Result<u64>;
}

pub struct Logind(ManagerProxy<'static>);

/// Holds a shutdown back until it is dropped, or logind's delay is up.
pub struct Lock {
    _descriptor: OwnedFd,
}

impl Logind {
    pub async fn connect() -> Result<Self, BusError> {
        // logind's properties change without a signal.
        let proxy = ManagerProxy::builder(&system_bus().await?).cache_properties(CacheProperties::No);
        Ok(Self(proxy.build().await?))
    }

    /// Runs `session` on one connection after another, for good. `ended` is told why each has ended.
    pub async fn stay_connected<F>(session: impl Fn(Self) -> F, ended: impl Fn(&BusError))
    where
        F: Future<Output = Result<Infallible, BusError>>,
    {
        let mut delays = backoff(FIRST_BACKOFF, MAX_BACKOFF);
        loop {
            let Err(error) = async { session(Self::connect().await?).await }.await;
            ended(&error);
            if matches!(error, BusError::Closed) {
                delays = backoff(FIRST_BACKOFF, MAX_BACKOFF);
            }
            tokio::time::sleep(delays()).await;
        }
    }

    /// Whether a shutdown is under way, each time that one begins or is cancelled, or logind restarts.
    /// Ends when the bus goes away.
    pub async fn announcements(&self) -> Result<impl Stream<Item = bool>, BusError> {
        let signals = self.0.receive_prepare_for_shutdown().await?;
        let restarts = self.0.inner().receive_owner_changed().await?.filter(|owner| ready(owner.is_some()));
        Ok(futures::stream::select(
            signals.filter_map(|signal| ready(signal.args().ok().map(|args| args.start))),
            restarts.then(|_| async { self.is_preparing().await.unwrap_or(false) }),
        ))
    }

    pub async fn lock(&self) -> Result<Lock, BusError> {
        let descriptor = self.0.inhibit("shutdown", HOLDER, "Stopping this node's pods", "delay").await?;
        Ok(Lock { _descriptor: descriptor })
    }

    pub async fn is_preparing(&self) -> Result<bool, BusError> {
        Ok(self.0.preparing_for_shutdown().await?)
    }

    /// The longest that any lock can hold a shutdown back.
    pub async fn delay(&self) -> Result<Duration, BusError> {
        Ok(Duration::from_micros(self.0.inhibit_delay_max_usec().await?))
    }

    /// What it does when the power button is pressed, such as `poweroff` or `ignore`.
    pub async fn power_key_action(&self) -> Result<String, BusError> {
        Ok(self.0.handle_power_key().await?)
    }

    /// For how long last-call can hold a shutdown back: the delay if it has a lock, and otherwise not at all.
    pub async fn held_for(&self) -> Result<Duration, BusError> {
        let has_lock = self.lock_holders().await?.iter().any(|who| who == HOLDER);
        if has_lock { self.delay().await } else { Ok(Duration::ZERO) }
    }

    /// The names under which programs hold a lock on shutdown.
    pub async fn lock_holders(&self) -> Result<Vec<String>, BusError> {
        let locks = self.0.list_inhibitors().await?.into_iter();
        Ok(locks.filter(|(what, ..)| what.contains("shutdown")).map(|(_, who, ..)| who).collect())
    }
}

//! Opens connections: within the limit on open files, timed, and if asked ahead of need. hyper's pool does none of that.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::Uri;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tower::{BoxError, Service, ServiceExt};
use tracing::debug;

use crate::open_files::{Counted, Permit};

/// How long a connection waits for its first request. The API server closes a silent one after 32 s.
const SPARE_LIFETIME: Duration = Duration::from_secs(5);

type Spare<Stream> = AbortOnDropHandle<Result<Counted<Stream>, BoxError>>;

pub struct Dialer<C: Service<Uri>> {
    connector: C,
    server: Uri,
    quickest_handshake: watch::Sender<Option<Duration>>,
    spares: Mutex<VecDeque<Spare<C::Response>>>,
}

impl<C> Dialer<C>
where
    C: Service<Uri, Error = BoxError, Response: Send, Future: Send> + Clone + Send + Sync + 'static,
{
    pub fn new(connector: C, server: Uri, quickest_handshake: watch::Sender<Option<Duration>>) -> Arc<Self> {
        Arc::new(Self { connector, server, quickest_handshake, spares: Mutex::default() })
    }

    /// Takes a spare connection if there is one, even one that is still being opened.
    pub async fn connect(self: Arc<Self>) -> Result<Counted<C::Response>, BoxError> {
        let spare = self.spares().pop_front();
        match spare {
            Some(spare) => spare.await?,
            None => self.dial().await,
        }
    }

    pub fn open_spares(self: &Arc<Self>, count: usize) {
        self.spares().resize_with(count, || AbortOnDropHandle::new(tokio::spawn(self.dial())));
        let dialer = self.clone();
        tokio::spawn(async move {
            sleep(SPARE_LIFETIME).await;
            dialer.spares().clear();
        });
    }

    fn dial(&self) -> impl Future<Output = Result<Counted<C::Response>, BoxError>> + use<C> {
        let (connecting, quickest) =
            (self.connector.clone().oneshot(self.server.clone()), self.quickest_handshake.clone());
        async move {
            let (permit, began) = (Permit::acquire().await?, Instant::now());
            let (stream, took) = (connecting.await?, began.elapsed());
            debug!(?took, "connected");
            quickest.send_modify(|least| *least = Some(least.map_or(took, |least| least.min(took))));
            Ok(permit.attach(stream))
        }
    }

    fn spares(&self) -> MutexGuard<'_, VecDeque<Spare<C::Response>>> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

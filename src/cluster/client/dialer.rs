//! Opens connections ahead of the requests that need them, which hyper's pool cannot do.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::Uri;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tower::{BoxError, Service, ServiceExt};

/// How long a connection waits for its first request. The API server closes a silent one after 32 s.
const SPARE_LIFETIME: Duration = Duration::from_secs(5);

type Spare<Stream> = AbortOnDropHandle<Result<Stream, BoxError>>;

pub struct Dialer<C: Service<Uri>> {
    connector: C,
    server: Uri,
    spares: Mutex<VecDeque<Spare<C::Response>>>,
}

impl<C> Dialer<C>
where
    C: Service<Uri, Error = BoxError, Response: Send, Future: Send> + Clone + Send + Sync + 'static,
{
    pub fn new(connector: C, server: Uri) -> Arc<Self> {
        Arc::new(Self { connector, server, spares: Mutex::default() })
    }

    /// Takes a spare connection if there is one, even one that is still being opened.
    pub async fn connect(self: Arc<Self>) -> Result<C::Response, BoxError> {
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

    fn dial(&self) -> impl Future<Output = Result<C::Response, BoxError>> + use<C> {
        self.connector.clone().oneshot(self.server.clone())
    }

    fn spares(&self) -> MutexGuard<'_, VecDeque<Spare<C::Response>>> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

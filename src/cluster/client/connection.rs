//! The connections and the credential in use, and their replacement when they have gone bad.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::credentials::{Credentials, CredentialsError, LOAD_TIMEOUT};
use super::transport::{Pool, Transport};
use crate::progress::Reporter;

/// The least time between two renewals. A burst of failures has one cause, and needs one.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
/// The least time between two runs of a credential plugin for a server that merely cannot be reached.
const MIN_PLUGIN_LIFETIME: Duration = Duration::from_secs(30);
/// How long a request waits for a reload: enough for files to be read, but not for a slow plugin.
const RELOAD_WAIT: Duration = Duration::from_millis(100);

pub struct Connection {
    /// The context and the server, for people to read.
    pub(super) target: String,
    /// `None` if there is nothing to load again.
    credentials: Option<Credentials>,
    reporter: Reporter,
    state: watch::Sender<State>,
}

struct State {
    transport: Arc<Transport>,
    pool: Pool,
    connected: Instant,
    /// When the credential was last loaded. `None` while it is being loaded.
    loaded: Option<Instant>,
    /// Why that failed.
    failure: Option<String>,
}

impl State {
    fn new(transport: Transport) -> Self {
        let now = Instant::now();
        Self {
            pool: (transport.new_pool)(),
            transport: Arc::new(transport),
            connected: now,
            loaded: Some(now),
            failure: None,
        }
    }
}

impl Connection {
    pub async fn open(credentials: Credentials, reporter: &Reporter) -> Result<Arc<Self>, CredentialsError> {
        // On a terminal a plugin may be waiting for its user to log in, and Ctrl-C ends that.
        let is_attended = std::io::stdin().is_terminal() || std::io::stderr().is_terminal();
        let loaded = credentials.load(if is_attended { Duration::MAX } else { LOAD_TIMEOUT }).await?;
        Ok(Self::new(loaded.transport, loaded.target, Some(credentials), reporter))
    }

    pub fn new(
        transport: Transport,
        target: String,
        credentials: Option<Credentials>,
        reporter: &Reporter,
    ) -> Arc<Self> {
        Arc::new(Self {
            target,
            credentials,
            reporter: reporter.clone(),
            state: watch::Sender::new(State::new(transport)),
        })
    }

    pub(super) async fn current(&self) -> (Pool, Arc<Transport>) {
        timeout(RELOAD_WAIT, self.state.subscribe().wait_for(|state| state.loaded.is_some())).await.ok();
        let state = self.state.borrow();
        (state.pool.clone(), state.transport.clone())
    }

    pub(super) fn open_spares(&self, count: usize) {
        if let Some(open_spares) = &self.state.borrow().pool.open_spares {
            open_spares(count);
        }
    }

    pub(super) fn quickest_handshake(&self) -> Option<Duration> {
        *self.state.borrow().transport.quickest_handshake.borrow()
    }

    /// Returns when the connections that are open now have been replaced.
    pub(super) async fn replaced(&self) {
        let connected = self.state.borrow().connected;
        self.state.subscribe().wait_for(|state| state.connected != connected).await.ok();
    }

    /// Gives later requests new connections.
    pub(super) fn reconnect(self: &Arc<Self>) {
        if self.state.borrow().transport.has_one_pool { self.reload() } else { self.replace_pool() }
    }

    fn replace_pool(&self) {
        let is_due =
            |state: &State| !state.transport.has_one_pool && state.connected.elapsed() >= MIN_LIFETIME;
        if is_due(&self.state.borrow()) {
            debug!("opening new connections");
            self.state.send_modify(|state| {
                (state.pool, state.connected) = ((state.transport.new_pool)(), Instant::now());
            });
        }
    }

    /// After a connection has failed, which a rotated CA or client certificate can cause.
    pub(super) fn recover(self: &Arc<Self>) {
        let spares_plugin = {
            let state = self.state.borrow();
            state.transport.has_plugin
                && state.loaded.is_none_or(|loaded| loaded.elapsed() < MIN_PLUGIN_LIFETIME)
        };
        if spares_plugin || self.credentials.is_none() { self.reconnect() } else { self.reload() }
    }

    /// Reads the kubeconfig, the CA and the credential again, and gives later requests new connections.
    /// If they cannot be loaded, as in the middle of a rotation, the old ones stay.
    pub(super) fn reload(self: &Arc<Self>) {
        let Some(credentials) = self.credentials.clone() else { return };
        let is_due =
            |state: &mut State| state.loaded.take_if(|loaded| loaded.elapsed() >= MIN_LIFETIME).is_some();
        if !self.state.send_if_modified(is_due) {
            return;
        }
        debug!("loading the credential again");
        let connection = self.clone();
        tokio::spawn(async move {
            match credentials.load(LOAD_TIMEOUT).await {
                Ok(loaded) => connection.state.send_modify(|state| *state = State::new(loaded.transport)),
                Err(error) => connection.keep_old_credential(error.to_string()),
            }
        });
    }

    fn keep_old_credential(&self, failure: String) {
        if self.state.borrow().failure.as_ref() != Some(&failure) {
            self.reporter.warn(format!("the credential that was loaded earlier stays in use: {failure}"));
        }
        self.state.send_modify(|state| (state.loaded, state.failure) = (Some(Instant::now()), Some(failure)));
        self.replace_pool();
    }
}

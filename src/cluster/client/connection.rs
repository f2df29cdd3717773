//! The client in use, and its replacement when its connections or its credential have gone bad.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::credentials::{Credentials, CredentialsError};

/// A burst of failures has one cause and needs one renewal.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
/// Long enough for files to be read. A slow credential plugin is not waited for.
const RENEWAL_WAIT: Duration = Duration::from_millis(100);

pub struct Connection {
    pub target: String,
    credentials: Credentials,
    state: watch::Sender<State>,
}

struct State {
    client: Client,
    /// `None` while a renewal is under way.
    built: Option<Instant>,
}

impl Connection {
    pub async fn open(credentials: Credentials) -> Result<Arc<Self>, CredentialsError> {
        let loaded = credentials.load().await?;
        let state = watch::Sender::new(State { client: loaded.client, built: Some(Instant::now()) });
        Ok(Arc::new(Self { target: loaded.target, credentials, state }))
    }

    pub async fn client(&self) -> Client {
        timeout(RENEWAL_WAIT, self.state.subscribe().wait_for(|state| state.built.is_some())).await.ok();
        self.state.borrow().client.clone()
    }

    /// Gives later requests fresh connections, and a credential and CA that are read anew.
    /// If those cannot be loaded, as in the middle of a rotation, the old client stays.
    pub fn renew(self: &Arc<Self>) {
        let due = |state: &mut State| state.built.take_if(|built| built.elapsed() >= MIN_LIFETIME).is_some();
        if !self.state.send_if_modified(due) {
            return;
        }
        let connection = self.clone();
        tokio::spawn(async move {
            let loaded = connection.credentials.load().await;
            connection.state.send_modify(|state| {
                state.built = Some(Instant::now());
                if let Ok(loaded) = loaded {
                    state.client = loaded.client;
                }
            });
        });
    }
}

//! Tells a request that is lost from a server that is slow.
//!
//! The first wants another attempt at once. The second must not get one: when many nodes drain
//! together, extra requests would slow the server down until none is answered at all.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::GetParams;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Cluster, api};

/// A server that answers this fast has no queue to speak of.
const PROMPT: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Pulse {
    /// When the latest request that was answered promptly had been sent.
    prompt: watch::Sender<Instant>,
    /// Whoever holds it probes for all.
    next_probe: Arc<Mutex<Instant>>,
}

impl Pulse {
    pub fn new() -> Self {
        Self { prompt: watch::Sender::new(Instant::now()), next_probe: Arc::new(Mutex::new(Instant::now())) }
    }

    /// Notes a real answer. A 429 is none, however fast it comes.
    pub fn answered(&self, sent: Instant) {
        if sent.elapsed() < PROMPT {
            self.prompt.send_modify(|latest| *latest = sent.max(*latest));
        }
    }
}

impl Cluster {
    /// Returns once a request that was sent after `time` has been answered promptly.
    pub(super) async fn overtaken(&self, time: Instant) {
        sleep_until(time).await;
        let mut prompt = self.pulse.prompt.subscribe();
        tokio::select! {
            biased;
            () = prompt.wait_for(|sent| *sent >= time).map(drop) => {}
            () = Box::pin(self.probe()) => {}
        }
    }

    /// Keeps reading the Node, each time on a new connection, as all the old ones may be dead.
    async fn probe(&self) {
        let mut next = self.pulse.next_probe.lock().await;
        loop {
            sleep_until(*next).await;
            *next = Instant::now() + PROBE_INTERVAL;
            if let Ok(request) = api::<Node>(None).get(&self.node, &GetParams::default()) {
                let client = self.connection.fresh_client().await;
                timeout(PROMPT, self.send_by(client, request)).await.ok();
            }
        }
    }
}

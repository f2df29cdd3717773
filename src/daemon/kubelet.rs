//! Finds out what the kubelet's graceful shutdown gives the pods: from the cloud, or else from the Node's labels.

use std::time::Duration;

use futures::future::{BoxFuture, Fuse, FutureExt};

use crate::backoff::backoff;
use crate::model::{KubeletGrace, Node};
use crate::notice::Cloud;
use crate::progress::{Progress, Reporter};

/// The metadata service may be away at boot. Jitter doubles both at most.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);

pub struct KubeletSettings {
    pub grace: Option<KubeletGrace>,
    asking: Fuse<BoxFuture<'static, Option<KubeletGrace>>>,
    configured: Option<KubeletGrace>,
    by_labels: Option<KubeletGrace>,
    reporter: Reporter,
}

impl KubeletSettings {
    pub fn new(reporter: &Reporter) -> Self {
        Self {
            grace: None,
            asking: Fuse::terminated(),
            configured: None,
            by_labels: None,
            reporter: reporter.clone(),
        }
    }

    /// The settings last as long as the machine, so one answer is enough.
    pub fn ask(&mut self, cloud: Cloud) {
        let asking = async move {
            let mut delays = backoff(FIRST_BACKOFF, MAX_BACKOFF);
            loop {
                match cloud.kubelet_grace().await {
                    Ok(grace) => return grace,
                    Err(_) => tokio::time::sleep(delays()).await,
                }
            }
        };
        self.asking = asking.boxed().fuse();
    }

    /// Returns once, when the cloud has answered.
    pub async fn answered(&mut self) {
        self.configured = (&mut self.asking).await;
        self.update();
    }

    pub fn look_at(&mut self, node: &Node) {
        self.by_labels = KubeletGrace::by_labels(node);
        self.update();
    }

    fn update(&mut self) {
        let grace = KubeletGrace::in_force(self.configured, self.by_labels);
        let is_news = std::mem::replace(&mut self.grace, grace) != grace;
        self.reporter.emit_if(is_news, Progress::KubeletGrace(grace));
    }
}

//! What keeps the machine waiting for its drain, and lets it go: logind's lock, Azure's approval and AWS's
//! lifecycle hook.

mod approval;
mod aws;
mod lock;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_util::task::TaskTracker;

pub use self::approval::Approval;
pub use self::aws::{AwsSettings, LifecycleHook};
pub use self::lock::ShutdownLock;
use crate::model::{ActiveNotice, Held};

#[async_trait]
pub trait Hold: Send + Sync {
    fn is_for(&self, notice: &ActiveNotice) -> bool;

    /// Keeps the machine waiting for one notice, until the ticket clears it. It is dropped when the notice ends.
    async fn keep(&self, ticket: Ticket);
}

/// Waits a moment for the drain's result to be on record, as nothing can be written once the machine has gone.
type Recorded = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// Follows one notice for a [`Hold`].
#[derive(Clone)]
pub struct Ticket {
    held: watch::Receiver<Held>,
    recorded: Recorded,
}

impl Ticket {
    pub fn notice(&self) -> ActiveNotice {
        self.held.borrow().notice.clone()
    }

    /// Waits until the machine `may_go`. Returns false if the agent ends first.
    pub async fn cleared(&mut self, may_go: impl Fn(&Held) -> bool + Send + Sync) -> bool {
        while self.held.wait_for(&may_go).await.is_ok() {
            (self.recorded)().await;
            // A clearance is taken back when a pod lands on the drained node.
            if may_go(&self.held.borrow()) {
                return true;
            }
        }
        false
    }
}

/// Gives each notice to the holds that are for it.
pub struct Holds {
    kinds: Vec<Arc<dyn Hold>>,
    active: Vec<ActiveHold>,
    tasks: TaskTracker,
    recorded: Recorded,
}

/// One hold at work for one notice.
struct ActiveHold {
    kind: usize,
    held: watch::Sender<Held>,
    task: AbortHandle,
}

impl Holds {
    pub fn new(recorded: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static) -> Self {
        Self {
            kinds: Vec::new(),
            active: Vec::new(),
            tasks: TaskTracker::new(),
            recorded: Arc::new(recorded),
        }
    }

    /// Takes effect with the next [`Self::update`].
    pub fn add(&mut self, hold: Arc<dyn Hold>) {
        self.kinds.push(hold);
    }

    /// `notices` are all that are in force.
    pub fn update(&mut self, notices: &[Held]) {
        self.active.retain(|active| {
            let found = notices.iter().find(|held| active.is_for(held));
            match found {
                Some(held) => drop(active.held.send_replace(held.clone())),
                None => active.task.abort(),
            }
            found.is_some()
        });
        for (kind, hold) in self.kinds.iter().enumerate() {
            for news in notices.iter().filter(|news| hold.is_for(&news.notice)) {
                if !self.active.iter().any(|active| active.kind == kind && active.is_for(news)) {
                    let (sender, receiver) = watch::channel(news.clone());
                    let (hold, ticket) =
                        (hold.clone(), Ticket { held: receiver, recorded: self.recorded.clone() });
                    let task = self.tasks.spawn(async move { hold.keep(ticket).await }).abort_handle();
                    self.active.push(ActiveHold { kind, held: sender, task });
                }
            }
        }
    }

    /// Waits for the holds that have been cleared to let go. The others are left to the next agent.
    pub async fn flush(self) {
        drop(self.active);
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl ActiveHold {
    /// A source may give a later notice the same ID.
    fn is_for(&self, Held { notice, .. }: &Held) -> bool {
        let own = &self.held.borrow().notice;
        own.id == notice.id && own.first_seen == notice.first_seen
    }
}

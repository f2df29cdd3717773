//! Azure waits until an event's `NotBefore`, unless the event is approved.

use std::time::Duration;

use async_trait::async_trait;

use super::{Hold, Ticket};
use crate::model::{ActiveNotice, Clearance, Held, Outcome};
use crate::notice::Cloud;
use crate::progress::{Progress, Reporter};

const ATTEMPTS: usize = 10;
const BACKOFF: Duration = Duration::from_secs(1);

pub struct Approval {
    pub cloud: Cloud,
    pub reporter: Reporter,
}

#[async_trait]
impl Hold for Approval {
    fn is_for(&self, notice: &ActiveNotice) -> bool {
        notice.source.starts_with("azure/")
    }

    async fn keep(&self, mut ticket: Ticket) {
        // With pods left, the time until `NotBefore` may still save them.
        let may_go = |held: &Held| held.is_releasable && held.clearance == Clearance::Ended(Outcome::Drained);
        let id = ticket.notice().id;
        for attempt in 1..=ATTEMPTS {
            if !ticket.cleared(may_go).await {
                return;
            }
            match self.cloud.approve(&id).await {
                Ok(()) => {
                    return self
                        .reporter
                        .emit(Progress::Released(format!("told the cloud that event {id} may start")));
                }
                Err(error) if attempt == ATTEMPTS => {
                    self.reporter.warn(format!("event {id} was not approved: {error}"));
                }
                Err(_) => tokio::time::sleep(BACKOFF).await,
            }
        }
    }
}

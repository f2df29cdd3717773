//! Sends the queue's requests, and brings it the replies and the time. It decides nothing.

use std::collections::BTreeMap;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::queue::{Feedback, Goal, Queue, RequestId, Transmit};
use crate::clock::{Moment, until};
use crate::cluster::{ApiError, Cluster, Written};
use crate::model::PodId;

type Reply = (RequestId, Result<Written, ApiError>);

/// It sends while [`Self::next`] is awaited, and aborts its requests when it is dropped.
pub struct Driver {
    cluster: Cluster,
    pub queue: Queue,
    /// The queue has had input since it was last asked what to send.
    has_input: bool,
    requests: BTreeMap<RequestId, AbortOnDropHandle<()>>,
    replies: (mpsc::UnboundedSender<Reply>, mpsc::UnboundedReceiver<Reply>),
    /// Its owner is about to set the first goals.
    is_preparing: bool,
    removing: Option<TaskTrackerToken>,
}

impl Driver {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            queue: Queue::new(cluster.client.round_trip(), fastrand::u64(..), Moment::now()),
            has_input: false,
            requests: BTreeMap::new(),
            replies: mpsc::unbounded_channel(),
            is_preparing: false,
            removing: None,
        }
    }

    pub fn set_goals<'a>(&mut self, goals: impl IntoIterator<Item = (&'a PodId, Goal)>) {
        self.queue.set_goals(goals, Moment::now());
        self.has_input = true;
    }

    /// While it is true, requests that no pod waits for give way as they do to removals in flight.
    pub fn set_preparing(&mut self, is_preparing: bool) {
        self.is_preparing = is_preparing;
        if is_preparing {
            self.removing = Some(self.cluster.client.removals.token());
        }
    }

    /// A current list of the pods has arrived.
    pub fn handle_list(&mut self) -> Vec<Feedback> {
        self.queue.handle_list(Moment::now());
        self.queue.poll_feedback()
    }

    /// Works until there is feedback. Cancel safe.
    pub async fn next(&mut self) -> Vec<Feedback> {
        loop {
            if std::mem::take(&mut self.has_input) {
                self.transmit();
            }
            let mut feedback = self.queue.poll_feedback();
            if feedback.is_empty() {
                self.receive().await;
                feedback = self.queue.poll_feedback();
            }
            if !feedback.is_empty() {
                return feedback;
            }
        }
    }

    async fn receive(&mut self) {
        let first = tokio::select! {
            biased;
            reply = self.replies.1.recv() => reply,
            () = until(self.queue.poll_timeout()) => None,
        };
        let now = Moment::now();
        for (id, reply) in first.into_iter().chain(std::iter::from_fn(|| self.replies.1.try_recv().ok())) {
            self.requests.remove(&id);
            self.queue.handle_reply(&id, reply, now);
        }
        self.queue.handle_timeout(&self.cluster.client.latency(), now);
        self.has_input = true;
    }

    fn transmit(&mut self) {
        let (client, now) = (&self.cluster.client, Moment::now());
        for transmit in self.queue.poll_transmit(&client.latency(), now) {
            match transmit {
                Transmit::Send { id, pod, goal } => {
                    let (cluster, replies, key) = (self.cluster.clone(), self.replies.0.clone(), id.clone());
                    let sending =
                        async move { drop(replies.send((id, send(&cluster, &pod, &goal, now).await))) };
                    self.requests.insert(key, AbortOnDropHandle::new(tokio::spawn(sending)));
                }
                Transmit::Abort(id) => drop(self.requests.remove(&id)),
                Transmit::Reconnect => client.reconnect_after_loss(),
                Transmit::Probe => client.probe(),
            }
        }
        self.removing = (self.is_preparing || self.queue.is_removing()).then(|| client.removals.token());
    }
}

/// Makes the one write that reaches `goal`.
async fn send(cluster: &Cluster, pod: &PodId, goal: &Goal, now: Moment) -> Result<Written, ApiError> {
    match goal {
        Goal::Deadline(deadline) => cluster.announce(pod, deadline.as_deref()).await,
        Goal::Request { by_hand } => cluster.request_eviction(pod, *by_hand).await,
        Goal::Retract(request) => cluster.retract(request).await,
        Goal::Detach { template_hash, sync_options } => {
            cluster.detach(pod, template_hash, sync_options.as_deref()).await
        }
        Goal::Reattach { template_hash } => cluster.reattach(pod, template_hash).await,
        Goal::Tidy { revision, sync_options } => cluster.tidy(pod, revision, sync_options.as_deref()).await,
        Goal::MarkEarly { explanation } => cluster.mark(pod, explanation, false).await,
        Goal::Mark { explanation, overrides } => cluster.mark(pod, explanation, *overrides).await,
        Goal::Unmark { revision } => cluster.unmark(pod, revision).await,
        Goal::Evict(timing, _) => cluster.evict(pod, timing.grace(now)).await,
        Goal::Delete(timing) => cluster.delete(pod, timing.grace(now)).await,
    }
}

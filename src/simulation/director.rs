//! Plays a scenario: starts last-call, and makes each incident happen.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use super::api;
use super::network::connect;
use super::processes::{drain_by_hand, run_twin, supervise};
use super::scenario::{Fault, Incident, START};
use super::world::{NODE, World, node_key, wait};
use crate::clock::Moment;
use crate::drain::{Cut, restore};
use crate::model::{Due, Kind, Notice};
use crate::node::ANNOTATION;
use crate::progress::Reporter;

/// How long a drain has to converge once its deadline and the last fault are past, and a restore to finish.
const TIME_TO_CONVERGE: f64 = 60.0;
const TIME_TO_UNDO: f64 = 35.0;
/// With no deadline, a drain has its result by then: each of two tiers may fail for ten minutes.
pub const LONGEST_WAIT: f64 = 22.0 * 60.0;

/// What the director did and saw, for the rules.
#[derive(Default)]
pub struct Story {
    /// Each deadline, with the time at which it was announced.
    pub deadlines: Vec<(f64, f64)>,
    /// The spans in which a notice stood.
    pub standing: Vec<(f64, f64)>,
    /// The spans from a restore or an uncordon that must stand until the next notice.
    pub called_off: Vec<(f64, f64)>,
    /// Each time at which the node's condition `Drained` was looked at, and true, with the end of the last fault.
    pub seen_drained: Vec<(f64, f64)>,
    pub was_killed: bool,
    /// When a drain by hand ended, and what cut it short.
    pub ended_by_hand: Option<(f64, Option<Cut>)>,
    /// The node at the start, when the drain has had its time, and at the very end.
    pub nodes: [Value; 3],
    pub converged_at: f64,
}

pub struct Director {
    world: World,
    story: Story,
    /// What the cloud lists. `None` while its metadata service is failing.
    notices: Vec<Notice>,
    cloud: watch::Sender<Option<Vec<Notice>>>,
    metadata_fails_until: f64,
    /// Kills the agent, and says for how long.
    kills: watch::Sender<f64>,
}

pub fn moment(seconds: f64) -> Moment {
    Moment::TEST + Duration::from_secs_f64(seconds)
}

impl Director {
    pub async fn play(world: &World) -> Story {
        let mut director = Self {
            world: world.clone(),
            story: Story::default(),
            notices: Vec::new(),
            cloud: watch::Sender::new(Some(Vec::new())),
            metadata_fails_until: 0.0,
            kills: watch::Sender::default(),
        };
        director.run().await;
        director.story
    }

    async fn run(&mut self) {
        let (world, scenario) = (self.world.clone(), self.world.scenario.clone());
        self.story.was_killed = scenario.kill_after_write.is_some();
        if !scenario.by_hand {
            tokio::spawn(supervise(world.clone(), self.cloud.subscribe(), self.kills.subscribe()));
        }
        world.deploy();
        if scenario.apps.iter().any(|app| app.placed[1] > 0) {
            tokio::spawn(run_twin(world.clone(), self.cloud.subscribe()));
        }
        // Late enough for a stale cache to lack some of them.
        for workload in &scenario.pods {
            wait(1.0 / f64::from(u8::try_from(scenario.pods.len()).unwrap())).await;
            world.create(workload.clone(), 0);
        }
        tokio::spawn(world.clone().run_controllers());
        self.story.nodes[0] = world.state().node().clone();

        let (early, late) =
            scenario.incidents.split_at(scenario.incidents.partition_point(|(at, _)| *at < START));
        self.undergo(early).await;
        self.wait_until(START).await;
        self.announce(scenario.window);
        let by_hand = scenario.by_hand.then(|| tokio::spawn(drain_by_hand(world.clone())));
        self.undergo(late).await;

        while world.state().results.is_empty() && self.is_standing() && world.now() < START + LONGEST_WAIT {
            self.wait_until(world.now() + 1.0).await;
        }
        let deadline = self.story.deadlines.iter().map(|(_, deadline)| *deadline).fold(world.now(), f64::max);
        let end = || deadline.max(world.state().calm) + TIME_TO_CONVERGE;
        while world.now() < end() {
            self.wait_until(end()).await;
        }
        (self.story.nodes[1], self.story.converged_at) = (world.state().node().clone(), world.now());
        if let Some(by_hand) = by_hand.filter(tokio::task::JoinHandle::is_finished) {
            self.story.ended_by_hand = Some(by_hand.await.unwrap());
            self.restore().await;
        }
        self.withdraw();
        wait(TIME_TO_UNDO).await;
        self.story.nodes[2] = world.state().node().clone();
    }

    async fn wait_until(&mut self, end: f64) {
        while self.world.now() < end {
            wait((end - self.world.now()).clamp(0.001, 2.0)).await;
            self.publish();
            let state = self.world.state();
            if api::condition(state.node(), "Drained")["status"] == "True" {
                self.story.seen_drained.push((self.world.now(), state.calm));
            }
        }
    }

    async fn undergo(&mut self, incidents: &[(f64, Incident)]) {
        for (at, incident) in incidents {
            self.wait_until(*at).await;
            self.world.note(format_args!("== {incident:?}"));
            self.suffer(incident).await;
        }
    }

    async fn suffer(&mut self, incident: &Incident) {
        let (world, now) = (self.world.clone(), self.world.now());
        match *incident {
            Incident::Trouble(trouble, length) => {
                world.state().network.troubles.push((trouble, now + length));
                // A request that is still being held up is a fault too.
                world.disturb(
                    length
                        + if let Fault::Latency(more) | Fault::SlowBody(more) = trouble.fault {
                            more
                        } else {
                            0.0
                        },
                );
            }
            Incident::StallConnections => {
                world.state().network.stalled = Some(now);
                world.disturb(0.0);
            }
            Incident::DropConnections => {
                world.state().network.dropped = Some(now);
                world.changed.send_replace(());
                world.disturb(0.0);
            }
            Incident::Kill(length) => {
                self.story.was_killed = true;
                self.kills.send_replace(length);
            }
            Incident::MetadataFails(length) => {
                self.metadata_fails_until = self.metadata_fails_until.max(now + length);
                world.disturb(length + 2.0);
            }
            Incident::LatePod(ref workload) => world.create(workload.clone(), 0),
            Incident::MoveNotice(window) if self.is_standing() && world.scenario.window.is_some() => {
                self.story.deadlines.push((now, now + window));
                self.notices.iter_mut().for_each(|notice| notice.due = Due::At(moment(now + window).wall()));
            }
            Incident::RollOut => world.roll_out(),
            Incident::DeleteDeployment => world.delete_deployment(),
            Incident::Withdraw => self.withdraw(),
            Incident::NewNotice(window) if now >= START => self.announce(Some(window)),
            // A move that the agent hears of only afterwards would be a later notice.
            Incident::Restore if self.is_on_record() && self.is_up_to_date() => {
                self.restore().await;
                self.call_off();
            }
            Incident::Uncordon if self.is_on_record() => {
                world.write(|api| {
                    api.update(&node_key(), |node| node["spec"]["unschedulable"] = false.into());
                });
                if world.scenario.by_hand {
                    self.call_off();
                }
            }
            _ => {}
        }
        self.publish();
    }

    fn is_standing(&self) -> bool {
        self.story.standing.last().is_some_and(|(_, end)| end.is_infinite())
    }

    /// Whether the node shows the present drain, so that an operator could mean to undo it.
    fn is_on_record(&self) -> bool {
        let state = self.world.state();
        let record = state.node()["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or_default();
        let names = |notice: &Notice| record.contains(&format!(r#""forNotices":["{}"]"#, notice.id));
        self.is_standing()
            && state.node()["spec"]["unschedulable"] == true
            && (self.world.scenario.by_hand || self.notices.iter().any(names))
    }

    fn is_up_to_date(&self) -> bool {
        let record = self.world.state().node()["metadata"]["annotations"][ANNOTATION].to_string();
        let mut times = self.notices.iter().filter_map(|notice| notice.due.named());
        self.world.scenario.by_hand || times.all(|time| record.contains(&time.to_string()))
    }

    fn announce(&mut self, window: Option<f64>) {
        let now = self.world.now();
        self.world.note(format_args!("== a drain is called for, with a window of {window:?}"));
        self.end_standing();
        self.story.called_off.iter_mut().for_each(|(_, end)| *end = end.min(now));
        self.story.standing.push((now, f64::INFINITY));
        self.story.deadlines.extend(window.map(|window| (now, now + window)));
        let (kind, due) = window.map_or((Kind::ScaleIn, Due::Unnamed), |window| {
            (
                if self.world.scenario.is_maintenance { Kind::Maintenance } else { Kind::Preemption },
                Due::At(moment(now + window).wall()),
            )
        });
        self.notices = vec![Notice::new(format!("notice-{}", self.story.standing.len()), kind, due, "")];
        self.publish();
    }

    fn end_standing(&mut self) {
        let now = self.world.now();
        self.story.standing.iter_mut().for_each(|(_, end)| *end = end.min(now));
    }

    fn call_off(&mut self) {
        self.end_standing();
        self.story.called_off.push((self.world.now(), f64::INFINITY));
    }

    fn withdraw(&mut self) {
        self.end_standing();
        self.notices.clear();
        self.publish();
    }

    fn publish(&self) {
        let reading = (self.world.now() >= self.metadata_fails_until).then(|| self.notices.clone());
        self.cloud.send_if_modified(|published| std::mem::replace(published, reading.clone()) != reading);
    }

    async fn restore(&self) {
        let reporter = Reporter::default();
        let restored = Box::pin(restore(&connect(&self.world, NODE, None, &reporter), true, &reporter)).await;
        self.world.note(format_args!("== restore ends with {restored:?}"));
    }
}

//! Finds the workloads that the drain leaves with no Ready pod. It asks only once a pod has been removed.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Entry, Role};
use super::{Need, News};
use crate::clock::Moment;
use crate::model::{Service, Uid, Workload};
use crate::plan::{Lookup, Unknown, Workloads};
use crate::progress::Progress;

/// The most that go on record, where each takes about 80 bytes. A node has 110 pods by default.
const MAX_RECORDED: usize = 128;

/// A workload's last pod on this node has stopped serving. Did another serve by then?
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Departure {
    pub workload: Workload,
    /// Those that select the pod.
    pub services: Vec<Service>,
    pub at: Moment,
}

#[derive(Default)]
pub struct Outages {
    pub found: BTreeSet<Workload>,
    /// The first question that was refused.
    refusal: Option<String>,
    /// The pods that have been looked into, or are being asked about.
    reviewed: BTreeSet<Uid>,
    open: BTreeSet<Departure>,
    unread: BTreeSet<Lookup>,
    /// When the next pod's `preStop` sleep is over.
    pub changes_at: Option<Moment>,
}

impl Outages {
    pub fn resumed(recorded: &[Workload]) -> Self {
        Self { found: recorded.iter().cloned().collect(), ..Self::default() }
    }

    pub fn review(&mut self, entries: &BTreeMap<Uid, Entry>, workloads: &Workloads, now: Moment) {
        (self.unread, self.changes_at) = Default::default();
        for (uid, entry) in entries {
            let Some(at) = departure(entry).filter(|_| !self.reviewed.contains(uid)) else { continue };
            if now < at {
                self.changes_at = self.changes_at.into_iter().chain([at]).min();
                continue;
            }
            match workloads.services(&entry.pod) {
                Err(Unknown::Unread(lookup)) => {
                    self.unread.insert(lookup);
                    continue;
                }
                Err(Unknown::Refused(why)) => {
                    self.refusal.get_or_insert(format!("for pod {}, {why}", entry.pod.id));
                }
                Ok(services) if services.is_empty() || is_outlasted(entry, at, entries) => {}
                Ok(services) => {
                    let services = services.into_iter().cloned().collect();
                    self.open.insert(Departure { workload: entry.pod.workload(), services, at });
                }
            }
            self.reviewed.insert(uid.clone());
        }
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        self.unread.iter().cloned().map(Need::Lookup).chain(self.open.iter().cloned().map(Need::FollowUp))
    }

    pub fn take_answer(&mut self, departure: Departure, is_outage: Result<bool, String>, news: &mut News) {
        self.open.remove(&departure);
        match is_outage {
            Ok(true) if self.found.insert(departure.workload.clone()) => {
                news.push(Progress::Outage(departure.workload));
            }
            Ok(_) => {}
            Err(why) => _ = self.refusal.get_or_insert(why),
        }
    }

    pub fn are_known(&self) -> bool {
        self.open.is_empty() && self.unread.is_empty()
    }

    /// Why there may be more than have been found.
    pub fn doubt(&self) -> Option<String> {
        let late =
            (!self.are_known()).then(|| "the Services and their pods could not be read in time".into());
        let early = self.changes_at.map(|_| "a pod is still serving, in its preStop sleep".into());
        self.refusal.clone().or(late).or(early)
    }

    pub fn for_record(&self) -> Vec<Workload> {
        self.found.iter().take(MAX_RECORDED).cloned().collect()
    }
}

/// When the pod stops serving, if the drain has removed it and no replica is known to be Ready elsewhere.
fn departure(entry: &Entry) -> Option<Moment> {
    let Role::Drained(removal) = &entry.role else { return None };
    removal.serves_until(&entry.pod).filter(|_| !removal.history.is_dispensable)
}

/// Whether another of its workload's pods on this node serves beyond `at`. Of those that stop together, one is the last.
fn is_outlasted(Entry { pod, .. }: &Entry, at: Moment, entries: &BTreeMap<Uid, Entry>) -> bool {
    let serves_longer = |other: &&Entry| match &other.role {
        Role::Drained(removal) if removal.is_deleted() => {
            (removal.serves_until(&other.pod), &other.pod.id.uid) > (Some(at), &pod.id.uid)
        }
        _ => !other.is_gone && other.pod.is_serving(),
    };
    let workload = pod.workload();
    entries.values().filter(serves_longer).any(|other| other.pod.workload() == workload)
}

//! Advises each pod whether to wait for a replacement, from what the cluster shows of its Deployment.
//!
//! A pod is marked before its replicas are counted, and they are counted only in a view that shows that mark. Of two
//! drains on two nodes, the later one therefore sees the other's mark, and never counts on its pod.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::entry::{Entry, Role};
use super::removal::{Advice, Outlook, PodRemoval};
use super::{Need, News};
use crate::clock::Moment;
use crate::model::{DrainSpec, Pod, ReplacementPlan, ReplicaSelector, Uid};
use crate::plan::{Candidate, Census, Lookup, NO_DEPLOYMENT, Prospect, Unknown, Workloads};
use crate::progress::Progress;

/// How long a quota, or the scheduler, gets to make use of the room that a pod has left.
const ROOM_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Replacements {
    pub workloads: Workloads,
    /// What the latest advice depends on.
    pub needs: BTreeSet<Need>,
    /// When that advice changes by the clock alone.
    pub changes_at: Option<Moment>,
    /// A right that is missing is missing for every pod, and is worth one warning.
    has_warned: bool,
}

/// A pod whose replicas matter.
struct Member<'a> {
    pod: &'a Pod,
    removal: &'a PodRemoval,
    plan: &'a ReplacementPlan,
    candidate: Candidate<'a>,
}

/// One look at all pods.
struct Review<'a> {
    entries: &'a BTreeMap<Uid, Entry>,
    workloads: &'a Workloads,
    spec: &'a DrainSpec,
    now: Moment,
    advice: BTreeMap<Uid, Advice>,
    needs: BTreeSet<Need>,
    timers: Vec<Moment>,
    /// A read that was refused, and has cost a pod its replacement.
    refusal: Option<String>,
}

impl Replacements {
    /// A pod that gets no advice has nothing to wait for.
    pub fn advise(
        &mut self,
        entries: &BTreeMap<Uid, Entry>,
        spec: &DrainSpec,
        now: Moment,
        news: &mut News,
    ) -> BTreeMap<Uid, Advice> {
        let (advice, needs, timers, refusal) = Default::default();
        let mut review =
            Review { entries, workloads: &self.workloads, spec, now, advice, needs, timers, refusal };
        for (selector, mut members) in review.deployments() {
            members.sort_by_key(|member| {
                (member.pod.ready, member.removal.is_before_eviction(), &member.pod.id.uid)
            });
            review.advise_all(&selector, &members);
        }
        let Review { advice, needs, timers, refusal, .. } = review;
        if let Some(why) = refusal.filter(|_| !self.has_warned) {
            news.push(Progress::Warning(format!("a pod cannot be replaced first, as {why}")));
            self.has_warned = true;
        }
        self.workloads.retain_replicas(|it| needs.contains(&Need::Lookup(Lookup::Replicas(it.clone()))));
        (self.needs, self.changes_at) = (needs, timers.into_iter().min());
        advice
    }
}

impl<'a> Review<'a> {
    /// Advises the pods whose replicas do not matter, and returns the others.
    fn deployments(&mut self) -> BTreeMap<ReplicaSelector, Vec<Member<'a>>> {
        let mut deployments = BTreeMap::<_, Vec<_>>::new();
        for entry in self.entries.values() {
            let (pod, Some(removal)) = (&entry.pod, entry.removal()) else { continue };
            let Some(plan) = removal.follows_replicas(pod) else { continue };
            let advice = match self.workloads.prospect(pod, plan) {
                Ok(Prospect::Candidate(candidate)) => {
                    let members = deployments.entry(candidate.selector.clone()).or_default();
                    members.push(Member { pod, removal, plan, candidate });
                    continue;
                }
                Ok(Prospect::Unneeded) => continue,
                Ok(Prospect::Orphaned) => Advice::new(Outlook::Orphaned),
                Ok(Prospect::NoDeployment) => Advice::against(NO_DEPLOYMENT.into()),
                Err(Unknown::Refused(why)) => {
                    if removal.plan.may_replace() {
                        self.refusal = Some(why.clone());
                    }
                    Advice::against(why)
                }
                Err(Unknown::Unread(lookup)) => {
                    self.needs.insert(Need::Lookup(lookup));
                    Advice::new(Outlook::Unread)
                }
            };
            self.advice.insert(pod.id.uid.clone(), advice);
        }
        deployments
    }

    /// `members` are one Deployment's, in the order in which they go.
    fn advise_all(&mut self, selector: &ReplicaSelector, members: &[Member]) {
        let Some(first) = members.first() else { return };
        let replicas = self.workloads.replicas(selector);
        let census =
            replicas.as_ref().ok().map(|all| Census::take(&first.candidate, all, &first.pod.node, self.now));
        self.timers.extend(census.as_ref().and_then(|census| census.next_available));
        let mut later = members.iter().filter(|member| member.pod.ready).count();
        for member @ Member { pod, removal, plan, candidate } in members {
            later -= usize::from(pod.ready);
            let mut advice = Advice {
                obstacle: candidate.obstacle.map(String::from),
                has_local_traffic: candidate.has_local_traffic,
                ..Advice::new(Outlook::Uncounted)
            };
            if candidate.obstacle.is_none() || !removal.is_before_eviction() {
                self.needs.insert(Need::Lookup(Lookup::Replicas(selector.clone())));
            }
            match (&replicas, &census) {
                (Err(Unknown::Refused(why)), _) => advice.obstacle = Some(why.clone()),
                (Ok(replicas), Some(census)) if removal.may_count(pod, selector, replicas) => {
                    let patience = census.patience(later, plan.wish);
                    (advice.outlook, advice.has_ready_replica) =
                        (Outlook::Counted(patience), census.has_ready);
                    advice.shrinks = pod.ready
                        && census.has_starting
                        && census.is_last_behind_cluster_ip(candidate, later);
                    if advice.obstacle.is_none() && (patience.is_some() || !removal.is_before_eviction()) {
                        advice.obstacle = self.futility(member, members, census);
                    }
                    if pod.is_detached() && !census.adds_up() {
                        self.needs.insert(Need::Recheck {
                            replica_set: plan.replica_set.clone(),
                            replicas: replicas.len(),
                        });
                    }
                }
                _ => {}
            }
            self.advice.insert(pod.id.uid.clone(), advice);
        }
    }

    /// Why no replacement will come for as long as this pod waits.
    fn futility(&mut self, member: &Member, members: &[Member], census: &Census) -> Option<String> {
        let Member { pod, candidate, .. } = member;
        if census.has_coming {
            return None;
        }
        if census.has_unschedulable && self.spec.may_be_reboot {
            return Some("no other node has room for its replacement".into());
        }
        let is_other = |entry: &&Entry| {
            entry.pod.id.namespace == pod.id.namespace
                && entry.pod.deployment_name() == pod.deployment_name()
                && !members.iter().any(|member| member.pod.id.uid == entry.pod.id.uid)
        };
        let is_back = |entry: &&Entry| !entry.is_gone && entry.is_kept_replacement();
        if self.entries.values().filter(is_back).any(|entry| is_other(&entry)) {
            return Some("its replacement was put on this node again".into());
        }
        let why = match census.creation_failure(candidate) {
            Some(failure) => failure,
            None if census.has_unschedulable && pod.repels_widely => {
                "its replacement cannot be scheduled, and its own anti-affinity or spread may be the cause"
                    .into()
            }
            None => return None,
        };
        // Each pod that goes may make the room, so they give way one at a time.
        let is_first = members.first().is_some_and(|first| first.pod.id == pod.id);
        let makes_room = |entry: &Entry| {
            let Role::Drained(removal) = &entry.role else { return false };
            let until = removal.history.gone_at.map(|gone| gone + ROOM_DELAY);
            self.timers.extend(until.filter(|until| *until > self.now));
            !self.now.is_past(until)
        };
        (is_first && !self.entries.values().filter(is_other).any(makes_room)).then_some(why)
    }
}

//! What has been read about the pods' Services, owners, replicas and volumes, and what follows from it for one pod.
//!
//! Each question is answered, or names the next thing to read. So nothing is read that no pod depends on.

use std::collections::BTreeMap;

use crate::model::{
    Deployment, ObjectName, Owners, Pod, ReplacementPlan, Replica, ReplicaSelector, Service, Services, Wish,
    keys,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookup {
    /// Those of this namespace.
    Services(String),
    /// This ReplicaSet, and its Deployment.
    Owners(ObjectName),
    Replicas(ReplicaSelector),
    /// Whether this claim's volume is local to the node.
    Volume(ObjectName),
}

/// The answer to a [`Lookup`]. It takes the place of an earlier one.
#[derive(Debug)]
pub enum Found {
    Services(String, Services),
    Owners(ObjectName, Box<Owners>),
    Replicas(ReplicaSelector, Vec<Replica>),
    Volume(ObjectName, bool),
    Refused(Lookup, String),
}

/// Why a question has no answer.
#[derive(Debug, PartialEq, Eq)]
pub enum Unknown {
    Unread(Lookup),
    Refused(String),
}

#[derive(Default)]
pub struct Workloads {
    services: BTreeMap<String, Services>,
    owners: BTreeMap<ObjectName, Owners>,
    replicas: BTreeMap<ReplicaSelector, Vec<Replica>>,
    local_volumes: BTreeMap<ObjectName, bool>,
    refusals: BTreeMap<Lookup, String>,
}

/// What a pod's Services and owners say about replacing it first.
pub enum Prospect<'a> {
    /// It has no clients, and has not asked.
    Unneeded,
    /// No Deployment owns its ReplicaSet.
    NoDeployment,
    /// It is detached, and its ReplicaSet and its Deployment have been deleted since.
    Orphaned,
    /// It depends on the other replicas.
    Candidate(Candidate<'a>),
}

pub struct Candidate<'a> {
    pub deployment: &'a Deployment,
    pub selector: ReplicaSelector,
    /// Why it must not be detached. Its replicas still decide how long a budget may keep it.
    pub obstacle: Option<&'static str>,
    /// Why its ReplicaSet cannot create a pod.
    pub failure: Option<&'a str>,
    /// One of its Services is not headless, so its clients know no other address to try.
    pub has_cluster_ip: bool,
    /// A load balancer reaches it only through this node.
    pub has_local_traffic: bool,
}

impl Workloads {
    pub fn insert(&mut self, found: Found) {
        match found {
            Found::Services(namespace, services) => drop(self.services.insert(namespace, services)),
            Found::Owners(replica_set, owners) => drop(self.owners.insert(replica_set, *owners)),
            Found::Replicas(selector, replicas) => drop(self.replicas.insert(selector, replicas)),
            Found::Volume(claim, is_local) => drop(self.local_volumes.insert(claim, is_local)),
            Found::Refused(lookup, why) => drop(self.refusals.insert(lookup, why)),
        }
    }

    /// Forgets the replicas that are no longer followed, as they go out of date in seconds.
    pub fn retain_replicas(&mut self, is_followed: impl Fn(&ReplicaSelector) -> bool) {
        self.replicas.retain(|selector, _| is_followed(selector));
    }

    /// For a forecast: the replicas on these nodes will be marked by their own drains.
    pub fn mark_replicas_on(&mut self, is_drained: impl Fn(&str) -> bool) {
        for replica in self.replicas.values_mut().flatten() {
            replica.is_disruption_target |= is_drained(&replica.node);
        }
    }

    /// Those that select the pod.
    pub fn services<'a>(&'a self, pod: &'a Pod) -> Result<Vec<&'a Service>, Unknown> {
        Ok(self.get(&self.services, &pod.id.namespace, Lookup::Services)?.selecting(pod).collect())
    }

    pub fn prospect(&self, pod: &Pod, plan: &ReplacementPlan) -> Result<Prospect<'_>, Unknown> {
        let services = self.services(pod)?;
        if services.is_empty() && plan.wish != Wish::Asked {
            return Ok(Prospect::Unneeded);
        }
        let Owners { replica_set, deployment } = self.get(&self.owners, &plan.replica_set, Lookup::Owners)?;
        let Some(deployment) = deployment else {
            let is_orphan = pod.is_detached() && replica_set.as_ref().is_none_or(|set| set.is_deleted);
            return Ok(if is_orphan { Prospect::Orphaned } else { Prospect::NoDeployment });
        };
        Ok(Prospect::Candidate(Candidate {
            deployment,
            selector: ReplicaSelector::of(deployment, pod),
            obstacle: obstacle(pod, plan.wish, deployment, &services),
            failure: replica_set.as_ref().and_then(|set| set.failure.as_deref()),
            has_cluster_ip: services.iter().any(|service| !service.is_headless),
            has_local_traffic: services.iter().any(|service| service.is_local),
        }))
    }

    pub fn replicas(&self, selector: &ReplicaSelector) -> Result<&[Replica], Unknown> {
        self.get(&self.replicas, selector, Lookup::Replicas).map(Vec::as_slice)
    }

    /// Whether the pod can run on this node only. A volume that cannot be read counts as one that can move.
    pub fn is_pinned(&self, pod: &Pod) -> Result<bool, Lookup> {
        for claim in pod.volume_claims.iter().filter(|_| !pod.is_pinned) {
            match self.get(&self.local_volumes, &pod.beside(claim), Lookup::Volume) {
                Ok(true) => return Ok(true),
                Err(Unknown::Unread(lookup)) => return Err(lookup),
                Ok(false) | Err(Unknown::Refused(_)) => {}
            }
        }
        Ok(pod.is_pinned)
    }

    fn get<'a, K: Clone + Ord, V>(
        &self,
        answers: &'a BTreeMap<K, V>,
        key: &K,
        lookup: fn(K) -> Lookup,
    ) -> Result<&'a V, Unknown> {
        answers.get(key).ok_or_else(|| {
            let lookup = lookup(key.clone());
            self.refusals.get(&lookup).cloned().map_or(Unknown::Unread(lookup), Unknown::Refused)
        })
    }
}

fn obstacle(pod: &Pod, wish: Wish, deployment: &Deployment, services: &[&Service]) -> Option<&'static str> {
    let Some(limits) = deployment.rolling_update else {
        return Some("its Deployment's strategy is Recreate");
    };
    let selects_hash =
        |service: &&Service| service.selector.iter().any(|(key, _)| key == keys::TEMPLATE_HASH);
    // A scaling changes what a percentage comes to. A pod that is detached already keeps its replacement.
    let heeds_limits = wish != Wish::Asked && !pod.is_detached();
    let obstacles = [
        (deployment.replicas == 0, "its Deployment is scaled to zero"),
        (services.iter().any(selects_hash), "a Service selects its pod-template-hash"),
        (heeds_limits && limits.max_surge == 0, "its Deployment's maxSurge is 0"),
        (
            heeds_limits && limits.max_unavailable >= deployment.replicas,
            "its Deployment's maxUnavailable lets all replicas go",
        ),
    ];
    obstacles.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

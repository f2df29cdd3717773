//! What a seed stands for: the pods, who drains them, and what goes wrong when. Times are in seconds.

use fastrand::Rng;

use super::deployments::App;
use crate::model::Tier;

/// When the notice comes, or the command is typed.
pub const START: f64 = 2.0;
pub const SYSTEM_GRACE: u32 = 3;
pub const NODE_GRACE: u32 = 1;
pub const BUDGETED_GRACE: u32 = 8;
/// The calls that a drain can do without.
pub const OPTIONAL_CALLS: [Kind; 9] = [
    Kind::WriteNode,
    Kind::ListBudgets,
    Kind::ListWebhooks,
    Kind::Announce,
    Kind::Mark,
    Kind::Detach,
    Kind::ReadWorkload,
    Kind::ListReplicas,
    Kind::Other,
];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub by_hand: bool,
    pub window: Option<f64>,
    /// Those of `apps` among them.
    pub pods: Vec<Workload>,
    pub apps: Vec<App>,
    /// How many of the budgeted pods may go at once, and how long a replacement takes to be ready, if it ever is.
    pub budget: (u32, Option<f64>),
    /// Another tool has left `Drained=True` on the node.
    pub has_stale_condition: bool,
    /// How long the hooks before and after the drain take, if there are any.
    pub hooks: Option<(f64, f64)>,
    /// Trouble that never ends, and that a drain must get past.
    pub chronic: Option<Trouble>,
    /// In the order of their times.
    pub incidents: Vec<(f64, Incident)>,
    /// The agent is killed when this many of its writes have been made, before the last one's reply.
    pub kill_after_write: Option<usize>,
    pub deregistration_delay: f64,
    /// The notice is for maintenance, after which the machine comes back.
    pub is_maintenance: bool,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub tier: Tier,
    pub owner: Owner,
    pub grace: u32,
    /// How long it takes to stop. `None` is a pod that the kubelet never reports stopped.
    pub needs: Option<f64>,
    /// How long it is pending.
    pub starts_in: f64,
    pub is_budgeted: bool,
    pub wish: Option<Wish>,
    pub reads_deadline: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Wish {
    /// It belongs to the scenario's nth app.
    Replica(usize),
    /// With the time at which it completes.
    Finish(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    ReplicaSet,
    /// Its pod has a volume, and comes back under the same name on another node.
    StatefulSet,
    /// A ReplicaSet whose pods name this node, and so ignore the cordon.
    Pinned,
    /// It tolerates every taint.
    DaemonSet,
}

#[derive(Clone, Debug)]
pub enum Incident {
    /// For so long.
    Trouble(Trouble, f64),
    /// The connections that are open never carry another byte.
    StallConnections,
    DropConnections,
    /// The agent is killed, and restarted after so long.
    Kill(f64),
    MetadataFails(f64),
    LatePod(Workload),
    /// The deadline moves to so long from now.
    MoveNotice(f64),
    Withdraw,
    /// Another notice, with this window, takes the place of the last.
    NewNotice(f64),
    Restore,
    Uncordon,
    /// Of every app.
    RollOut,
    /// The first app's.
    DeleteDeployment,
}

/// This share of the calls of one kind meets a fault.
#[derive(Clone, Copy, Debug)]
pub struct Trouble {
    pub fault: Fault,
    pub calls: Option<Kind>,
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Latency(f64),
    /// The connection is refused or reset.
    Reset,
    Hang,
    Throttle,
    Status(u16),
    /// An admission webhook says no, with this code.
    Denial(u16),
    /// A 404 about an object of this resource.
    NotFound(&'static str),
    /// A write is acknowledged, and dropped.
    Ignore,
    /// The request takes effect, and then the connection is reset.
    LoseReply,
    /// The reply takes so long to arrive, and never pauses for long.
    SlowBody(f64),
    ExpiredWatch,
    /// Cached lists and watches are so far behind.
    StaleCache(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ListPods,
    ListBudgets,
    ListWebhooks,
    Watch,
    Mark,
    Announce,
    /// Also a write that reattaches the pod.
    Detach,
    /// Services, a ReplicaSet or a Deployment.
    ReadWorkload,
    ListReplicas,
    Delete,
    Evict,
    ReadNode,
    WriteNode,
    Other,
}

impl Workload {
    pub fn new(name: &str, tier: Tier, owner: Owner, grace: u32, rng: &mut Rng) -> Self {
        Self {
            name: name.into(),
            tier,
            owner,
            grace,
            needs: Some(rng.f64() * 3.0),
            starts_in: 0.0,
            is_budgeted: false,
            wish: None,
            reads_deadline: one_in(rng, 10),
        }
    }

    pub fn regular(name: &str, rng: &mut Rng) -> Self {
        Self::new(name, Tier::Regular, Owner::ReplicaSet, pick(rng, [0, 2, 30, 600]), rng)
    }
}

pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

pub fn one_in(rng: &mut Rng, cases: u32) -> bool {
    rng.u32(..cases) == 0
}

impl Scenario {
    /// 110 regular pods, a 30 s notice, and nothing wrong but `chronic`.
    pub fn full_node(chronic: Trouble) -> Self {
        let rng = &mut Rng::with_seed(0);
        Self {
            by_hand: false,
            window: Some(30.0),
            pods: (0..110).map(|nth| Workload::regular(&format!("web-{nth}"), rng)).collect(),
            apps: Vec::new(),
            budget: (0, None),
            has_stale_condition: false,
            hooks: None,
            chronic: Some(chronic),
            incidents: Vec::new(),
            kill_after_write: None,
            deregistration_delay: 0.0,
            is_maintenance: false,
        }
    }

    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let by_hand = one_in(rng, 7);
        let window =
            (!one_in(rng, if by_hand { 3 } else { 8 })).then(|| pick(rng, [12.0, 24.0, 24.0, 30.0, 90.0]));
        let chronic = one_in(rng, 8).then(|| chronic(rng));
        let must_open = window.is_none() || chronic.is_some();
        let span = window.unwrap_or(30.0) + 10.0;
        let mut incidents: Vec<_> = (0..rng.usize(1..=5))
            .map(|nth| (START - 0.5 + rng.f64().powi(3) * span, incident(nth, by_hand, rng)))
            .collect();
        incidents.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        let mut scenario = Self {
            by_hand,
            window,
            pods: pods(window.is_some(), rng),
            apps: Vec::new(),
            budget: (rng.u32(u32::from(must_open)..2), (must_open || rng.bool()).then(|| rng.f64() * 6.0)),
            has_stale_condition: one_in(rng, 6),
            chronic,
            incidents,
            kill_after_write: (!by_hand && one_in(rng, 8)).then(|| rng.usize(1..30)),
            hooks: one_in(rng, 4).then(|| (pick(rng, [0.2, 3.0, 999.0]), pick(rng, [0.2, 3.0, 999.0]))),
            deregistration_delay: 0.0,
            is_maintenance: false,
        };
        if one_in(rng, 6) {
            scenario.narrow(rng);
        }
        scenario.add_apps(rng);
        scenario
    }

    /// One thing that the drain waits for never comes, with or without a deadline. Nothing else is wrong.
    pub fn endless(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let (by_hand, window) = (one_in(rng, 4), pick(rng, [None, None, Some(30.0), Some(90.0)]));
        let mut scenario = Self {
            by_hand,
            window,
            pods: pods(window.is_some(), rng),
            apps: Vec::new(),
            budget: (1, Some(1.0)),
            has_stale_condition: false,
            hooks: one_in(rng, 4).then_some((999.0, 999.0)),
            chronic: None,
            incidents: Vec::new(),
            kill_after_write: None,
            deregistration_delay: pick(rng, [0.0, 2.0]),
            is_maintenance: window.is_some() && rng.bool(),
        };
        let fault = pick(rng, [Fault::Hang, Fault::Status(500), Fault::Status(403), Fault::Throttle]);
        let dead = |calls| Some(Trouble { fault, calls: Some(calls), share: 1.0 });
        match rng.u32(..8) {
            0 => scenario.chronic = dead(pick(rng, [Kind::ListPods, Kind::Evict])),
            1 if scenario.is_voluntary() => {}
            1 => scenario.pods[0].needs = None,
            2 => {
                let starved = Trouble { fault: Fault::StaleCache(25.0), calls: None, share: 1.0 };
                scenario.incidents.push((START + 0.02, Incident::Trouble(starved, 60.0)));
            }
            _ => scenario.chronic = dead(pick(rng, OPTIONAL_CALLS)),
        }
        scenario.add_apps(rng);
        scenario
    }

    /// No fault, so that the rules can be strict about each pod's time.
    pub fn calm(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let changes = [Incident::RollOut, Incident::DeleteDeployment, Incident::Withdraw];
        let mut incidents: Vec<_> = changes
            .into_iter()
            .filter_map(|it| Some((START + rng.f64() * 8.0, it)).filter(|_| one_in(rng, 4)))
            .collect();
        incidents.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        let scenario = Self { chronic: None, kill_after_write: None, ..Self::new(!seed) };
        incidents.retain(|(_, incident)| !(scenario.by_hand && matches!(incident, Incident::Withdraw)));
        Self { incidents, ..scenario }
    }

    fn add_apps(&mut self, rng: &mut Rng) {
        self.apps = App::some(self.window.is_some(), !self.by_hand, rng);
        self.pods.extend(self.apps.iter().enumerate().flat_map(|(nth, app)| app.pods_here(nth, rng)));
    }

    pub fn is_voluntary(&self) -> bool {
        self.by_hand && self.window.is_none()
    }

    /// Whether a call that the drain may not be able to do without never succeeds.
    pub fn is_hopeless(&self) -> bool {
        self.is_dead(Kind::ListPods) || self.is_dead(Kind::Evict)
    }

    /// Whether every call of this kind fails, for good.
    pub fn is_dead(&self, kind: Kind) -> bool {
        self.chronic.is_some_and(|chronic| {
            chronic.calls == Some(kind) && !matches!(chronic.fault, Fault::Latency(_) | Fault::SlowBody(_))
        })
    }

    /// Leaves one fault that goes on for long, which chance alone would seldom bring about.
    fn narrow(&mut self, rng: &mut Rng) {
        let (window, removal) = (pick(rng, [12.0, 24.0]), Some(pick(rng, [Kind::Delete, Kind::Evict])));
        let (fault, calls) = pick(
            rng,
            [
                (Fault::Reset, None),
                (Fault::Status(403), Some(Kind::Delete)),
                (Fault::Throttle, None),
                (Fault::Throttle, Some(Kind::Delete)),
                (Fault::Denial(500), Some(Kind::Delete)),
                (Fault::NotFound("pods"), removal),
                (Fault::SlowBody(6.0), Some(Kind::ListPods)),
            ],
        );
        if fault == Fault::Throttle {
            self.pods.extend((0..30).map(|nth| Workload::regular(&format!("more-{nth}"), rng)));
        }
        // Before the pods are listed, or just after.
        let begins = START + pick(rng, [-0.1, 0.01]);
        self.incidents = vec![(
            begins,
            Incident::Trouble(Trouble { fault, calls, share: 1.0 }, window + rng.f64() * 20.0),
        )];
        (self.by_hand, self.window, self.chronic, self.kill_after_write) = (false, Some(window), None, None);
    }
}

fn pods(has_deadline: bool, rng: &mut Rng) -> Vec<Workload> {
    let count = if one_in(rng, 25) { 40 } else { rng.usize(1..4) };
    let mut pods: Vec<_> = (0..count).map(|nth| Workload::regular(&format!("web-{nth}"), rng)).collect();
    if has_deadline && one_in(rng, 12) {
        pods[0].needs = None;
    }
    for nth in 0..rng.u32(0..3) {
        let pod = Workload::new(&format!("db-{nth}"), Tier::Regular, Owner::ReplicaSet, BUDGETED_GRACE, rng);
        pods.push(Workload {
            is_budgeted: true,
            starts_in: if one_in(rng, 4) { START + rng.f64() * 0.2 } else { 0.0 },
            ..pod
        });
    }
    let longest = if has_deadline { 30.0 } else { 10.0 };
    let task = Workload::new("task", Tier::Regular, Owner::ReplicaSet, BUDGETED_GRACE, rng);
    let wish = Some(Wish::Finish(START + rng.f64() * longest));
    pods.extend(one_in(rng, 3).then_some(Workload { wish, ..task }));
    if rng.bool() {
        pods.push(Workload::new("store-0", Tier::Regular, Owner::StatefulSet, 30, rng));
    }
    if one_in(rng, 5) {
        pods.push(Workload::new("pinned", Tier::Regular, Owner::Pinned, 2, rng));
    }
    pods.push(Workload::new("dns", Tier::System, Owner::ReplicaSet, SYSTEM_GRACE, rng));
    pods.push(Workload::new("cni", Tier::Node, Owner::DaemonSet, NODE_GRACE, rng));
    pods
}

fn chronic(rng: &mut Rng) -> Trouble {
    let (fault, calls) = pick(
        rng,
        [
            (Fault::Hang, Kind::Delete),
            (Fault::Status(500), Kind::Delete),
            (Fault::Latency(3.0), Kind::Delete),
            (Fault::Hang, Kind::Mark),
            (Fault::Status(403), Kind::Mark),
            (Fault::SlowBody(14.0), Kind::ListPods),
            (Fault::Status(403), Kind::ListBudgets),
        ],
    );
    Trouble { fault, calls: Some(calls), share: 1.0 }
}

fn incident(nth: usize, by_hand: bool, rng: &mut Rng) -> Incident {
    let length = 0.2 + rng.f64().powi(2) * if one_in(rng, 4) { 25.0 } else { 5.0 };
    match rng.u32(..if by_hand { 19 } else { 25 }) {
        0..11 => Incident::Trouble(trouble(rng), length),
        11 => Incident::StallConnections,
        12 => Incident::DropConnections,
        13 | 14 => {
            let needs = Some(pick(rng, [0.5, 2.0, 28.0]));
            Incident::LatePod(Workload { needs, ..Workload::regular(&format!("late-{nth}"), rng) })
        }
        15 => Incident::Restore,
        16 => Incident::Uncordon,
        17 => Incident::RollOut,
        18 => Incident::DeleteDeployment,
        19 | 20 => Incident::Kill(length),
        21 => Incident::MetadataFails(length),
        22 => Incident::MoveNotice(12.0 + rng.f64() * 40.0),
        23 => Incident::Withdraw,
        _ => Incident::NewNotice(12.0 + rng.f64() * 20.0),
    }
}

fn trouble(rng: &mut Rng) -> Trouble {
    let any = pick(
        rng,
        [
            Kind::ListPods,
            Kind::ListBudgets,
            Kind::Watch,
            Kind::Mark,
            Kind::Announce,
            Kind::Detach,
            Kind::ReadWorkload,
            Kind::ListReplicas,
            Kind::Delete,
            Kind::Evict,
            Kind::WriteNode,
        ],
    );
    let (some, removal) =
        (rng.bool().then_some(any), Some(pick(rng, [Kind::Delete, Kind::Delete, Kind::Evict])));
    let code =
        pick(rng, [400, 401, 403, 403, 404, 405, 408, 409, 410, 413, 422, 429, 500, 500, 502, 503, 504]);
    let (seconds, resource) = (rng.f64() * 2.5, pick(rng, ["pods", "poddisruptionbudgets"]));
    let (fault, calls) = pick(
        rng,
        [
            (Fault::Latency(seconds), some),
            (Fault::Reset, some),
            (Fault::Reset, None),
            (Fault::Hang, some),
            (Fault::Throttle, None),
            (Fault::Throttle, some),
            (Fault::Status(code), some),
            (Fault::Status(code), some),
            (Fault::Status(code), removal),
            (Fault::Denial(code), removal),
            (Fault::NotFound(resource), removal),
            (Fault::NotFound("resourcequotas"), some),
            (Fault::Ignore, removal),
            (Fault::LoseReply, some),
            (Fault::SlowBody(seconds * 3.0), some),
            (Fault::ExpiredWatch, None),
            (Fault::StaleCache(seconds + 1.0), None),
        ],
    );
    Trouble { fault, calls, share: pick(rng, [1.0, 1.0, 0.4]) }
}

use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;
use strum::VariantArray;

use super::*;
use crate::model::{AUTO_SCALING, Due, Kind, Listing, Node, Notice, SourceError};
use crate::node::DesiredState;

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn adopting(policy: Policy, boot: Boot, recorded: &AgentState) -> Agent {
    let mut agent = Agent::new(policy, boot);
    agent.adopt(&["a", "b", "c", "cloud", "logind", "sigpwr", "sigusr1"], recorded);
    agent
}

/// An agent with a clock, and a node that does what it is told.
struct World {
    agent: Agent,
    now: Moment,
    node: Node,
}

impl World {
    fn new(policy: Policy) -> Self {
        let boot = Boot { id: "boot".into(), at: Moment::TEST - Duration::from_hours(24) };
        Self {
            agent: adopting(policy, boot, &AgentState::default()),
            now: Moment::TEST,
            node: crate::node::tests::found(),
        }
    }

    fn step(&mut self, input: Option<Input>) -> Vec<Effect> {
        let effects = self.agent.step(input, self.now);
        for effect in &effects {
            if let Effect::Reconcile(intent) = effect {
                self.node =
                    crate::node::tests::written(&self.node, &DesiredState::Agent(intent.clone().into()));
            }
        }
        effects
    }

    fn read(&mut self, source: &'static str, reading: Reading) -> Vec<Effect> {
        self.step(Some(Input::Observed(Observation { source, reading, at: self.now })))
    }

    fn list(&mut self, source: &'static str, notices: &[(&str, Kind, Due)]) -> Vec<Effect> {
        let notices = notices.iter().map(|(id, kind, due)| Notice::new((*id).into(), *kind, *due, ""));
        self.read(source, Reading::Known(Listing::of(notices)))
    }

    fn wait(&mut self, time: Duration) -> Vec<Effect> {
        self.now = self.now + time;
        self.step(None)
    }

    fn restart(&mut self, reboot: bool) -> Vec<Effect> {
        let Agent { policy, boot, state, .. } = self.agent.clone();
        let boot = if reboot { Boot { id: boot.id + "+", at: self.now } } else { boot };
        self.agent = adopting(policy, boot, &state);
        self.step(None)
    }

    fn at(&self, ahead: u64) -> Due {
        Due::At((self.now + seconds(ahead)).wall())
    }

    /// The seconds that the order among `effects` leaves.
    fn window(&self, effects: &[Effect]) -> Option<u64> {
        spec(effects).unwrap().deadline.map(|deadline| deadline.since(self.now).as_secs())
    }
}

fn ended(outcome: Outcome) -> Input {
    Input::Drain(DrainState { outcome: Some(outcome), ..DrainState::default() })
}

/// The terms of a drain that is to begin, or to be planned anew.
fn spec(effects: &[Effect]) -> Option<&DrainSpec> {
    effects.iter().find_map(|effect| {
        if let Effect::Drain(spec, DrainState { outcome: None, .. }) = effect { Some(spec) } else { None }
    })
}

/// Whether `effects` let a shutdown go, if they say.
fn lets_go(effects: &[Effect]) -> Option<bool> {
    let held =
        effects.iter().find_map(|effect| if let Effect::Hold(held) = effect { Some(held) } else { None })?;
    Some(held.iter().any(|held| held.notice.kind == Kind::Shutdown && held.clearance != Clearance::Wait))
}

#[test]
fn each_kind_has_its_window() {
    let windows = [
        (Kind::Preemption, Due::Unnamed, Some(30)),
        (Kind::Preemption, Due::Started, Some(10)),
        (Kind::Preemption, Due::At(Moment::TEST.wall() - seconds(60)), Some(10)),
        (Kind::Maintenance, Due::Unnamed, Some(3600)),
        (Kind::ScaleIn, Due::Unnamed, None),
        (Kind::Signal, Due::Unnamed, None),
        (Kind::Shutdown, Due::Unnamed, Some(120)),
        (Kind::Shutdown, Due::Held(seconds(600)), Some(120)),
        (Kind::Shutdown, Due::Held(seconds(45)), Some(45)),
        (Kind::Shutdown, Due::Held(seconds(5)), Some(30)),
    ];
    for (kind, due, window) in windows {
        let mut world = World::new(Policy::default());
        let effects = world.list("cloud", &[("a", kind, due)]);
        assert_eq!(world.window(&effects), window, "{kind} {due:?}");
        assert_eq!(spec(&effects).unwrap().held_until.is_some(), due == Due::Held(seconds(5)));
    }
}

#[test]
fn the_earliest_deadline_among_those_that_call_for_a_drain_wins() {
    let mut world = World::new(Policy::default());
    let effects = world
        .list("a", &[("reboot", Kind::Maintenance, world.at(900)), ("freeze", Kind::Pause, world.at(20))]);
    assert_eq!(world.window(&effects), Some(900));

    let effects = world.list("b", &[("spot", Kind::Preemption, world.at(120))]);
    assert_eq!((world.window(&effects), spec(&effects).unwrap().cause.as_str()), (Some(120), "preemption"));

    let effects = world.list("b", &[]);
    assert_eq!(world.window(&effects), Some(900));
    assert!(world.list("a", &[("freeze", Kind::Pause, world.at(20))]).contains(&Effect::Stop));
}

#[test]
fn maintenance_that_is_put_off_is_undone_and_drained_again_in_time() {
    let mut world = World::new(Policy::default());
    assert!(spec(&world.list("a", &[("m", Kind::Maintenance, world.at(600))])).is_some());

    assert!(world.list("a", &[("m", Kind::Maintenance, world.at(7200))]).contains(&Effect::Stop));
    assert_eq!(world.agent.wakes_at(world.now), Some(world.now + seconds(3600)));

    let effects = world.wait(seconds(3600));
    assert_eq!(world.window(&effects), Some(3600));
}

#[test]
fn a_start_brings_a_later_deadline_forward_also_in_mid_drain() {
    for (ahead, window) in [(7200, Some(10)), (900, Some(10)), (10, None)] {
        let mut world = World::new(Policy::default());
        world.list("a", &[("m", Kind::Maintenance, world.at(ahead))]);
        let effects = world.list("a", &[("m", Kind::Maintenance, Due::Started)]);
        assert_eq!(spec(&effects).and_then(|_| world.window(&effects)), window);
    }
}

#[test]
fn a_warning_that_begins_early_leaves_the_window_of_its_kind() {
    let mut world = World::new(Policy::default());
    world.list("a", &[("m", Kind::Maintenance, world.at(7 * 86_400))]);

    let effects = world.list("a", &[("m", Kind::Maintenance, Due::Imminent)]);

    assert_eq!(world.window(&effects), Some(3600));
    world.wait(seconds(60));
    assert_eq!(world.list("a", &[("m", Kind::Maintenance, Due::Imminent)]), []);

    let mut rebooted = World::new(Policy::default());
    rebooted.restart(true);
    assert!(spec(&rebooted.list("a", &[("m", Kind::Maintenance, Due::Imminent)])).is_none());
}

#[test]
fn a_scale_in_waits_a_moment_for_its_hooks_timeout_and_not_at_all_for_a_failure() {
    let scaling_in = || {
        let mut world = World::new(Policy { has_lifecycle_hook: true, ..Policy::default() });
        assert!(spec(&world.list(AUTO_SCALING, &[("in", Kind::ScaleIn, Due::Unnamed)])).is_none());
        world
    };
    let answer = |world: &mut World, timeout: Option<u64>| {
        let timeouts =
            timeout.map(seconds).map(|heartbeat| LifecycleTimeouts { heartbeat, global: 100 * heartbeat });
        let effects = world.step(Some(Input::LifecycleTimeouts("in".into(), timeouts)));
        world.window(&effects)
    };
    assert_eq!([Some(300), None].map(|timeout| answer(&mut scaling_in(), timeout)), [Some(300), None]);

    let mut world = scaling_in();
    let effects = world.wait(seconds(1));
    assert_eq!((world.window(&effects), answer(&mut world, Some(300))), (None, Some(299)));
}

#[test]
fn a_passed_deadline_ends_nothing_and_does_not_rush_the_next_notice() {
    let mut world = World::new(Policy::default());
    world.list("a", &[("m", Kind::Maintenance, world.at(60))]);
    world.step(Some(ended(Outcome::Drained)));
    assert_eq!(world.wait(seconds(7200)), []);

    let effects = world.list("logind", &[("down", Kind::Shutdown, Due::Held(seconds(120)))]);
    assert_eq!(world.window(&effects), Some(120));
    assert!(lets_go(&effects) == Some(false) && !spec(&effects).unwrap().may_be_reboot);
    assert!(lets_go(&world.step(Some(ended(Outcome::Incomplete)))).unwrap());
}

#[test]
fn a_later_notice_gets_its_drain_if_the_first_was_incomplete() {
    let mut world = World::new(Policy::default());
    world.list("a", &[("m", Kind::Maintenance, Due::Started), ("spot", Kind::Preemption, world.at(120))]);
    world.wait(seconds(10));

    let effects = world.step(Some(ended(Outcome::Incomplete)));

    assert_eq!(world.window(&effects), Some(110));
    assert!(spec(&world.step(Some(ended(Outcome::Incomplete)))).is_none());
}

#[test]
fn loginds_delay_applies_to_a_shutdown_that_sigpwr_announced() {
    let mut world = World::new(Policy::default());
    world.list("sigpwr", &[("down", Kind::Shutdown, Due::Unnamed)]);

    let effects = world.list("logind", &[("down", Kind::Shutdown, Due::Held(seconds(5)))]);

    assert_eq!(
        (world.window(&effects), spec(&effects).unwrap().held_until),
        (Some(30), Some(world.now + seconds(5)))
    );
}

#[test]
fn a_shutdown_is_held_back_while_it_waits_for_its_lead() {
    let responses = [(Kind::Shutdown, Response { action: Action::Drain, lead: Some(seconds(30)) })].into();
    let mut world = World::new(Policy { responses, ..Policy::default() });

    let on_sight = world.list("logind", &[("down", Kind::Shutdown, Due::Held(seconds(120)))]);
    let later = world.wait(seconds(90));

    assert_eq!(world.window(&later), Some(30));
    assert_eq!([lets_go(&on_sight), lets_go(&later)], [Some(false), None]);
}

#[test]
fn a_restart_after_the_deadline_still_drains() {
    let mut world = World::new(Policy::default());
    world.list("a", &[("spot", Kind::Preemption, Due::Unnamed)]);
    world.now = world.now + seconds(45);

    let effects = world.restart(false);

    assert_eq!(world.window(&effects), Some(10));
}

#[test]
fn an_unclear_entry_neither_starts_nor_withdraws() {
    let mut world = World::new(Policy::default());
    let unclear = || Reading::Known(Listing { unclear: vec!["warm".into()], ..Listing::default() });
    assert!(spec(&world.read("a", unclear())).is_none());
    world.list("a", &[("warm", Kind::ScaleIn, Due::Unnamed)]);
    assert_eq!(world.read("a", unclear()), []);
}

#[test]
fn a_signal_lapses_after_an_hour_and_an_ignored_kind_leaves_no_trace() {
    let responses = [(Kind::Preemption, Response { action: Action::Ignore, lead: None })].into();
    let mut world = World::new(Policy { responses, ..Policy::default() });
    world.list("sigusr1", &[("s", Kind::Signal, Due::Unnamed)]);
    assert_eq!(world.list("a", &[("spot", Kind::Preemption, Due::Unnamed)]), []);
    assert_eq!(world.wait(seconds(3599)), []);
    assert!(world.wait(seconds(1)).contains(&Effect::Stop) && world.agent.state.is_empty());
}

#[test]
fn a_shutdown_after_a_sigpwr_that_came_to_nothing_is_drained_for() {
    for source in ["sigpwr", "logind"] {
        let mut world = World::new(Policy::default());
        world.list("sigpwr", &[("down", Kind::Shutdown, Due::Unnamed)]);
        world.step(Some(ended(Outcome::Drained)));
        world.wait(seconds(600));

        let effects = world.list(source, &[("down", Kind::Shutdown, Due::Unnamed)]);

        assert_eq!(world.window(&effects), Some(120));
        assert_eq!(lets_go(&effects), Some(false));
    }
}

#[test]
fn a_served_notice_is_one_again_only_with_a_new_time_in_the_future() {
    let mut world = World::new(Policy::default());
    let first = world.at(900);
    world.list("a", &[("m", Kind::Maintenance, first)]);
    let notices = world.agent.state.notices.clone();
    assert!(world.step(Some(Input::Restored(notices))).contains(&Effect::Stop));
    for due in [first, Due::Started, world.at(0)] {
        assert_eq!(world.list("a", &[("m", Kind::Maintenance, due)]), []);
    }

    let effects = world.list("a", &[("m", Kind::Maintenance, world.at(1200))]);

    assert_eq!(world.window(&effects), Some(1200));
}

#[test]
fn a_drained_node_is_watched_under_the_deadline_as_it_now_is_also_after_a_restart() {
    let mut world = World::new(Policy::default());
    world.list("a", &[("m", Kind::Maintenance, world.at(900))]);
    world.step(Some(ended(Outcome::Drained)));
    let deadline = Some(world.now + seconds(60));

    let moved = world.list("a", &[("m", Kind::Maintenance, world.at(60))]);

    for effects in [moved, world.restart(false)] {
        assert!(effects.iter().any(
            |effect| matches!(effect, Effect::Drain(spec, state) if spec.deadline == deadline && state.outcome == Some(Outcome::Drained))
        ));
    }
}

const SOURCES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Debug)]
enum Happening {
    /// A source, and the kinds that it lists, each with a due.
    Lists(usize, Vec<(Kind, u8)>),
    Fails(usize),
    Wait(u64),
    DrainEnds(Outcome),
    Restart,
    Reboot,
}

fn any_history() -> impl Strategy<Value = Vec<Happening>> {
    let listed = prop::collection::btree_map(prop::sample::select(Kind::VARIANTS), 0..6_u8, 0..3);
    let happening = prop_oneof![
        5 => (0..3_usize, listed).prop_map(|(source, listed)| Happening::Lists(source, listed.into_iter().collect())),
        1 => (0..3_usize).prop_map(Happening::Fails),
        3 => prop_oneof![0..40_u64, 0..5000_u64].prop_map(Happening::Wait),
        2 => prop::sample::select(Outcome::VARIANTS).prop_map(Happening::DrainEnds),
        1 => Just(Happening::Restart),
        1 => Just(Happening::Reboot),
    ];
    prop::collection::vec(happening, 0..30)
}

fn any_policy() -> impl Strategy<Value = Policy> {
    let response = (prop::sample::select(Action::VARIANTS), prop::option::of(0..4000_u64))
        .prop_map(|(action, lead)| Response { action, lead: lead.map(seconds) });
    prop::collection::btree_map(prop::sample::select(Kind::VARIANTS), response, 0..4)
        .prop_map(|responses| Policy { responses, ..Policy::default() })
}

fn due(choice: u8) -> Due {
    match choice {
        0 | 1 => Due::Unnamed,
        2 => Due::Started,
        choice => Due::At(Moment::TEST.wall() + seconds(20_u64.pow((choice - 2).into()))),
    }
}

impl World {
    fn undergo(&mut self, happening: &Happening) -> Vec<Effect> {
        match happening {
            Happening::Lists(source, listed) => {
                let notices = listed
                    .iter()
                    .map(|(kind, choice)| Notice::new(format!("{source}/{kind}"), *kind, due(*choice), ""));
                self.read(SOURCES[*source], Reading::Known(Listing::of(notices)))
            }
            Happening::Fails(source) => self.read(SOURCES[*source], Reading::Unknown(SourceError::Silent)),
            Happening::Wait(time) => self.wait(seconds(*time)),
            Happening::DrainEnds(outcome) => {
                let is_running =
                    self.agent.state.drain.as_ref().is_some_and(|drain| drain.state.outcome.is_none());
                self.step(is_running.then_some(ended(*outcome)))
            }
            Happening::Restart => self.restart(false),
            Happening::Reboot => self.restart(true),
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn unknown_changes_nothing(policy in any_policy(), history in any_history()) {
        let mut world = World::new(policy);
        for happening in &history {
            world.undergo(happening);
            let before = world.agent.state.clone();
            for source in 0..SOURCES.len() {
                prop_assert_eq!(world.undergo(&Happening::Fails(source)), []);
            }
            prop_assert_eq!(&world.agent.state, &before);
        }
    }

    #[test]
    fn a_deadline_never_slides_by_itself(policy in any_policy(), history in any_history()) {
        let mut world = World::new(policy);
        for happening in &history {
            let before = world.agent.state.notices.clone();
            world.undergo(happening);
            for after in &world.agent.state.notices {
                let Some(before) = before.iter().find(|before| before.id == after.id) else { continue };
                let has_started = matches!(happening, Happening::Lists(_, listed) if listed.contains(&(after.kind, 2)));
                let renamed = before.named_time != after.named_time;
                prop_assert!(renamed || before.deadline == after.deadline || (has_started && after.deadline < before.deadline));
            }
        }
    }

    #[test]
    fn one_notice_starts_one_drain(policy in any_policy(), history in any_history()) {
        let mut world = World::new(policy);
        // The notices for which a drain has run to its end, since their terms last changed.
        let mut done = HashSet::new();
        for happening in &history {
            let effects = world.undergo(happening);
            let drain = world.agent.state.drain.as_ref();
            if effects.iter().any(|effect| matches!(effect, Effect::Moved(_) | Effect::Ended(..))) {
                done.clear();
            }
            if spec(&effects).is_some() {
                prop_assert!(drain.unwrap().notices.iter().any(|id| !done.contains(id)), "{:?} drained again", drain);
            }
            let had_its_drain = |notice: &&ActiveNotice| drain.is_some_and(|drain| {
                let was_cut_short = drain.state.outcome == Some(Outcome::Incomplete) && notice.deadline > drain.deadline;
                drain.state.outcome.is_some() && drain.notices.contains(&notice.id) && !was_cut_short
            });
            done.extend(world.agent.state.notices.iter().filter(had_its_drain).map(|notice| notice.id.clone()));
            if matches!(happening, Happening::Lists(..)) {
                prop_assert_eq!(world.undergo(happening), [], "the same answer twice is no news");
            }
        }
    }

    #[test]
    fn when_all_notices_are_gone_the_node_is_as_it_was_found(policy in any_policy(), history in any_history()) {
        let mut world = World::new(policy);
        for happening in &history {
            world.undergo(happening);
        }
        for source in SOURCES {
            world.list(source, &[]);
        }
        prop_assert_eq!(&world.node, &crate::node::tests::found());
        prop_assert!(world.agent.running.is_none());
    }
}

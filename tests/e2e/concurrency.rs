//! How many pods are removed at once, and how hard last-call presses a server that is slow or throttles.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use jiff::SignedDuration;

use crate::prelude::*;
use crate::support::distance::distant_port;

const USUAL_LIMIT: usize = 16;
const MAX_INITIAL_LIMIT: usize = 64;

/// The values of one field in a debug log.
fn logged<'a>(log: &'a str, field: &'a str) -> impl Iterator<Item = &'a str> {
    log.split_whitespace().filter_map(move |word| word.strip_prefix(field)?.strip_prefix('='))
}

/// The most pods that this agent may begin with: 2, or more if its quickest request or handshake so far took 25 ms.
/// On a busy machine even that one is slow, so no test can count on 2.
fn initial_limit(agent: &Process) -> usize {
    limit_for(logged(&agent.log(), "took"))
}

fn limit_for<'a>(times: impl Iterator<Item = &'a str>) -> usize {
    let quickest = times.map(|took| took.parse::<SignedDuration>().unwrap()).min().unwrap_or_default();
    match quickest.as_millis() {
        ..25 => 2,
        25..50 => 32,
        _ => MAX_INITIAL_LIMIT,
    }
}

/// Puts the API server so far away that an agent begins with [`MAX_INITIAL_LIMIT`].
fn move_away(scene: &mut Scene) {
    let port = scene.server.rsplit(':').next().unwrap().parse().unwrap();
    scene.server = format!("https://127.0.0.1:{}", distant_port(port, 0.05));
}

/// The values that the limit has changed to.
fn limits(log: &str) -> Vec<usize> {
    logged(log, "limit").map(|limit| limit.parse().unwrap()).collect()
}

#[test]
fn a_server_that_is_slow_for_everyone_gets_no_extra_writes() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let proxy = scene.proxy();
    let agent = scene.agent(&cloud, "--window preemption=5m --log-level debug");
    let limit = initial_limit(&agent);
    let pods = scene.pods("web", limit + 24, |pod| pod);
    proxy.set(|_| Fault::Latency(3.0));

    cloud.preempt(300.0);

    assert_eq!(agent.result()["outcome"], "drained");
    let calls = scene.calls();
    assert!(pods.iter().all(|pod| calls.to(pod).len() == 2) && calls.of("list", "pods").len() == 1);
    let waited = |pod| calls.removal(pod).at - calls.mark(pod).ended >= 3.0;
    assert!(pods.iter().all(waited), "a delete set out before its mark had been answered");
    let marks = calls.of("patch", "pods/status");
    assert!(marks[limit].at - marks[0].at >= 3.0, "another pod went while {limit} were waiting for answers");
}

#[test]
fn a_server_that_is_busy_from_the_start_is_not_taken_for_a_distant_one() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pods("web", MAX_INITIAL_LIMIT, |pod| pod);
    let proxy = scene.proxy();
    let requests = proxy.record(|request| Fault::Latency(if is_mark(request) { 0.9 } else { 0.3 }));
    let agent = scene.agent(&cloud, "--window preemption=2m --log-level debug");
    let log = agent.log();
    let handshakes: Vec<_> = log.lines().filter(|line| line.contains(" connected ")).collect();
    let limit = limit_for(logged(&handshakes.join("\n"), "took"));

    cloud.preempt(120.0);

    assert_eq!(agent.result()["outcome"], "drained");
    let requests = requests.lock().unwrap();
    let marks: Vec<_> = requests.iter().filter(|request| is_mark(request)).collect();
    let at_once = marks.iter().filter(|mark| mark.at < marks[0].at + 0.9).count();
    assert!(at_once <= limit, "it began with {at_once} pods, and the handshakes allow {limit}");
}

/// The limit that a drain of so many pods ends with, beside the one that it may have begun with. The server takes
/// the writes to pods one at a time, so each further one in flight makes them all slower.
fn limit_behind_a_queue(pods: usize, reads: Fault) -> (usize, usize) {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pods("web", pods, |pod| pod);
    let (proxy, free_at) = (scene.proxy(), Mutex::new(0.0));
    let agent = scene.agent(&cloud, "--window preemption=5m --log-level debug");
    let initial = initial_limit(&agent);
    proxy.set(move |request| {
        if !is_mark(request) && !is_removal(request) {
            return reads;
        }
        let mut free_at = free_at.lock().unwrap();
        *free_at = request.at.max(*free_at) + 0.15;
        Fault::Latency(*free_at - request.at)
    });

    cloud.preempt(300.0);

    assert_eq!(agent.result()["outcome"], "drained");
    (limits(&agent.log()).last().copied().unwrap_or(initial), initial)
}

#[test]
fn a_server_that_queued_the_first_reads_gets_fewer_pods_at_once() {
    let (limit, initial) = limit_behind_a_queue(40, Fault::Latency(0.5));

    assert!(limit < initial.max(USUAL_LIMIT), "it went from {initial} to {limit}");
}

#[test]
fn writes_that_wait_in_a_queue_leave_at_least_a_tenth_of_the_pods_in_flight() {
    let (limit, initial) = limit_behind_a_queue(60, Fault::None);

    assert!(limit >= 6, "it went from {initial} to {limit}");
}

#[test]
fn marks_that_all_fail_cost_one_second_and_not_one_for_each_turn() {
    let mut scene = Scene::new();
    let pods = scene.pods("web", MAX_INITIAL_LIMIT + 16, |pod| pod);
    let proxy = scene.proxy();
    let requests = proxy.record(|request| if is_mark(request) { Fault::Status(500) } else { Fault::None });

    scene.command("drain --deadline 2m").run().with_status(0);

    let requests = requests.lock().unwrap();
    let marks_before_the_delete = |pod: &Pod| {
        let own = requests.iter().filter(|request| request.path().trim_end_matches("/status") == pod.path());
        own.take_while(|request| is_mark(request)).count()
    };
    let marks: Vec<_> = pods.iter().map(marks_before_the_delete).collect();
    assert!(marks.contains(&1) && !marks.contains(&0), "{marks:?}");
}

#[test]
fn a_distant_server_gets_more_pods_at_once_on_connections_that_are_opened_ahead() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pods("web", 40, |pod| pod);
    let proxy = scene.proxy();
    move_away(&mut scene);
    let requests = proxy.record(|request| if is_mark(request) { Fault::Stall } else { Fault::None });
    let receiver = Recorder::start(None, |_| Reply::Hang);
    let agent =
        scene.agent(&cloud, &format!("--window preemption=2m --before-drain {}", receiver.server.url()));
    let writes = || {
        let requests = requests.lock().unwrap();
        requests.iter().filter(|request| is_mark(request) || is_delete(request)).cloned().collect::<Vec<_>>()
    };

    cloud.preempt(120.0);

    wait_until("the connections", || {
        proxy.server.open_connections() >= 40 && !receiver.requests().is_empty()
    });
    assert!(writes().is_empty(), "the pods still wait for the hook");
    receiver.server.close();
    wait_until("the marks", || writes().len() >= 40);
    assert!(writes()[..40].iter().all(is_mark), "a pod had to wait for another's slot");
    proxy.heal();
    assert_eq!(agent.result()["outcome"], "drained");
}

#[test]
fn evictions_under_one_budget_leave_the_other_pods_their_slots() {
    let mut scene = Scene::new();
    scene.pods("db", 40, |pod| pod);
    let plain = scene.pods("web", 8, |pod| pod);
    scene.budget("db", "db", 0);
    let proxy = scene.proxy();
    let requests =
        proxy.record(
            |request| if request.path().ends_with("/eviction") { Fault::Latency(0.9) } else { Fault::None },
        );

    scene.command("drain --deadline 4m").run().with_status(0);

    let requests = requests.lock().unwrap();
    let last =
        requests.iter().rposition(|request| plain.iter().any(|pod| request.path() == pod.path())).unwrap();
    let ahead = requests[..last].iter().filter(|request| request.path().ends_with("/eviction")).count();
    assert!(ahead <= 16, "the other pods waited for {ahead} evictions");
}

#[test]
fn throttling_lowers_the_pressure_and_opens_no_connections() {
    for is_distant in [false, true] {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
        scene.pods("web", 60, |pod| pod);
        let proxy = scene.proxy();
        if is_distant {
            move_away(&mut scene);
        }
        let is_throttled = |request: &Request| is_mark(request) || is_removal(request);
        let requests =
            proxy.record(move |request| if is_throttled(request) { Fault::Throttle(1) } else { Fault::None });
        let agent = scene.agent(&cloud, "--window preemption=2m --log-level debug");
        cloud.preempt(120.0);
        agent.wait_for_log("retrying");
        let before = agent.log().len();

        // On a near server it is 2 from the start.
        let is_least = |limits: &[usize]| limits.last().map_or(!is_distant, |limit| *limit == 2);
        wait_until("the least limit", || is_least(&limits(&agent.log())));
        let (began, late) = (now(), agent.log().len());
        sleep(4.0);

        let is_counted =
            |request: &&Request| is_throttled(request) && (began + 2.0..began + 4.0).contains(&request.at);
        let asked = requests.lock().unwrap().iter().filter(is_counted).count();
        let log = agent.log();
        let limits = limits(&log);
        assert!(limits.is_sorted_by(|one, next| next < one) && is_least(&limits), "{limits:?}");
        // Two slots, each with a mark and a delete once a second.
        assert!((1..=2 * 2 * 3).contains(&asked), "{asked} requests in 2 s, distant: {is_distant}");
        assert!(!log.split_at(before).1.contains("opening new connections"));
        let opened = log.split_at(late).1.matches(" connected ").count();
        assert!(opened <= 2, "{opened} new connections, and only the two watches may need one");
        proxy.heal();
        assert_eq!(agent.result()["outcome"], "drained");
    }
}

#[test]
fn one_throttled_mark_or_deadline_halves_the_limit_and_still_precedes_the_delete() {
    for written in ["DisruptionTarget", "last-call/deadline"] {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
        let web = scene.pod("web").reading_its_deadline().start();
        let (proxy, first) = (scene.proxy(), AtomicBool::new(true));
        move_away(&mut scene);
        let agent = scene.agent(&cloud, "--window preemption=2m --log-level debug");
        proxy.only(
            move |request| is_mark(request) && request.body.contains(written) && first.swap(false, SeqCst),
            Fault::Throttle(0),
        );

        cloud.preempt(120.0);

        assert_eq!(agent.result()["outcome"], "drained");
        let limits = limits(&agent.log());
        assert!(limits.iter().any(|limit| *limit <= MAX_INITIAL_LIMIT / 2), "{written}: {limits:?}");
        let calls = scene.calls();
        let write = calls.to(&web).into_iter().find(|call| call.body.to_string().contains(written)).unwrap();
        assert!(write.at < calls.removal(&web).at, "{written} came after the delete");
    }
}

#[test]
fn a_throttled_mark_is_not_sent_again_before_its_time_although_the_delete_has_gone_ahead() {
    let mut scene = Scene::new();
    let web = scene.pod("web").never_stops().start();
    let (proxy, first) = (scene.proxy(), AtomicBool::new(true));
    let requests = proxy.record(move |request| {
        if is_mark(request) && first.swap(false, SeqCst) { Fault::Throttle(3) } else { Fault::None }
    });
    let marks = || -> Vec<_> {
        requests.lock().unwrap().iter().filter(|request| is_mark(request)).map(|mark| mark.at).collect()
    };

    let _drain = scene.command("drain --deadline 15s").start();

    wait_until("the second mark", || marks().len() >= 2 && web.is_deleted());
    let pause = marks()[1] - marks()[0];
    assert!(pause >= 3.0, "it was sent again after {pause} s");
}

//! How many requests are in flight.

use std::cell::RefCell;

use super::*;

/// How many requests go in each of the first rounds, if those of one round take so many seconds.
fn rounds(takes: &[f64]) -> Vec<usize> {
    rounds_on(Bench::new(400, &[delete()]), takes)
}

fn rounds_on(mut bench: Bench, takes: &[f64]) -> Vec<usize> {
    bench.is_up = false;
    let mut start = 0.0;
    let round = |takes: &f64| {
        let before = bench.requests.len();
        start += takes;
        bench.run_until(start - 0.001, |_| Some((*takes, ACCEPTED)));
        bench.requests.len() - before
    };
    takes.iter().map(round).collect()
}

#[test]
fn pods_go_in_order_and_a_delete_gets_its_marks_slot() {
    let mut bench = Bench::new(17, &[mark(), delete()]);
    bench.run_until(1.0, |_| Some((0.01, ACCEPTED)));

    let of = |pod| (bench.times(pod, Subject::Mark), bench.times(pod, Subject::Deletion));
    assert_eq!([of(0), of(15), of(16)], [(vec![0], vec![10]), (vec![0], vec![10]), (vec![20], vec![30])]);
}

#[test]
fn more_go_at_once_the_farther_away_the_server_is() {
    let at_once = |millis| {
        let mut bench = Bench::far_away(Duration::from_millis(millis), 100, &[delete()]);
        bench.run_until(0.1, |_| None);
        (bench.requests.len(), spare_connections(40, Duration::from_millis(millis)))
    };
    assert_eq!([0, 24, 25, 52, 5000].map(at_once), [(2, 0), (2, 0), (32, 32), (64, 40), (64, 40)]);
}

#[test]
fn a_near_server_gets_two_at_first_and_twice_as_many_in_each_round_of_quick_answers() {
    assert_eq!(rounds_on(Bench::cold(400, &[delete()]), &[0.01; 6]), [2, 4, 8, 16, 16, 16]);
}

#[test]
fn a_server_that_was_busy_before_the_first_write_gets_a_tenth_of_the_pods_at_once() {
    let slower_and_slower = |pods| rounds_on(Bench::busy(pods, &[delete()]), &[0.2, 0.3, 0.7, 0.7, 0.7, 0.7]);

    assert_eq!(slower_and_slower(30), [2, 4, 4, 3, 3, 3]);
    assert_eq!(slower_and_slower(110), [2, 4, 8, 11, 11, 11]);
}

#[test]
fn a_server_that_is_busy_no_longer_gets_the_usual_number() {
    assert_eq!(rounds_on(Bench::busy(30, &[mark(), delete()]), &[0.01; 4]), [2, 4, 8, 16]);
}

/// As behind a webhook that takes from 0.15 to 0.9 s. Two at a time would need a minute for a full node.
#[test]
fn answers_that_are_slow_and_uneven_do_not_keep_the_limit_low() {
    let last_delete = |start: fn(usize, &[Goal]) -> Bench, pods| {
        let (mut bench, random) =
            (start(pods, &[mark(), delete()]), RefCell::new(fastrand::Rng::with_seed(1)));
        bench.run_until(60.0, |_| Some((0.15 + 0.75 * random.borrow_mut().f64(), ACCEPTED)));
        bench.times(pods - 1, Subject::Deletion)[0]
    };

    let millis = [last_delete(Bench::cold, 30), last_delete(Bench::cold, 110), last_delete(Bench::busy, 110)];

    assert!(millis[0] < 4000 && millis[1] < 10_000 && millis[2] < 12_000, "{millis:?}");
}

#[test]
fn requests_that_hang_on_a_prompt_server_double_the_limit_each_second() {
    let mut bench = Bench::cold(100, &[delete()]);
    bench.run_until(1.5, |_| None);

    assert_eq!((bench.count(0.0..1.0), bench.count(1.0..1.5)), (2, 4));
}

#[test]
fn the_limit_stays_while_answers_are_quick() {
    assert_eq!(rounds(&[0.1; 3]), [16, 16, 16]);
}

#[test]
fn the_limit_doubles_while_each_request_is_slow_by_itself() {
    assert_eq!(rounds(&[0.8; 5]), [16, 32, 64, 128, 128]);
}

#[test]
fn the_limit_falls_back_when_more_in_flight_only_lengthens_a_queue() {
    assert_eq!(rounds(&[0.4, 0.7, 0.9, 0.9]), [16, 32, 32, 16]);
}

#[test]
fn the_limit_halves_once_a_round_under_throttling_and_recovers() {
    let mut bench = Bench::new(200, &[delete()]);
    bench.run_until(4.5, |_| Some((0.01, throttled(3))));
    bench.run_until(5.5, |_| Some((0.1, ACCEPTED)));

    let seconds = [0.0, 1.0, 2.0, 3.0, 4.0].map(|from| bench.count(from..from + 1.0));
    let tenths = [5.0, 5.1, 5.2, 5.3, 5.4].map(|from| bench.count(from..from + 0.1));
    assert_eq!((seconds, tenths), ([16, 8, 4, 2, 2], [2, 4, 8, 16, 16]));
}

#[test]
fn sixteen_retries_may_fail_each_second_and_no_first_attempt_waits_for_them() {
    let mut bench = Bench::new(100, &[delete()]);
    bench.answer_until(5.0, &status(500));

    assert_eq!((bench.count(0.0..0.01), bench.count(0.01..5.0)), (100, 5 * 16));
}

#[test]
fn evictions_have_four_slots_for_each_budget_and_leave_the_other_pods_theirs() {
    let mut bench = Bench::new(0, &[]);
    bench.want_each((0..60).zip([evict("db"), evict("queue"), delete()].into_iter().cycle()));
    bench.run_until(0.5, |_| None);

    let sent = [0, 1, 2].map(|kind| bench.requests.iter().filter(|request| request.pod % 3 == kind).count());
    assert_eq!(sent, [4, 4, 16]);
}

#[test]
fn marks_after_the_delete_go_four_at_a_time_and_are_no_removals() {
    let mut bench = Bench::new(20, &[mark()]);
    bench.run_until(0.5, |_| None);

    assert!(bench.requests.len() == 4 && !bench.queue.is_removing());
}

#[test]
fn the_writes_that_start_replacements_leave_the_other_pods_their_slots() {
    let detach = Goal::Detach { template_hash: "abc".into(), sync_options: None };
    let mut bench = Bench::new(0, &[]);
    bench.want_each((0..60).map(|pod| (pod, if pod < 40 { detach.clone() } else { delete() })));

    bench.run_until(0.1, |_| None);

    let count = |subject| bench.subjects().iter().filter(|sent| **sent == subject).count();
    assert_eq!([count(Subject::Owner), count(Subject::Deletion)], [16, 16]);
}

#[test]
fn a_throttled_mark_whose_head_start_is_over_does_not_raise_the_limit() {
    let mut bench = Bench { is_up: false, ..Bench::cold(40, &[mark(), delete()]) };
    bench.run_until(10.0, |request| match request.subject {
        Subject::Mark => Some((0.01, throttled(0))),
        _ => (request.pod < 2).then_some((0.01, ACCEPTED)),
    });

    // Two are answered, which makes room for four.
    assert_eq!(bench.requests.iter().filter(|request| request.subject == Subject::Deletion).count(), 2 + 4);
}

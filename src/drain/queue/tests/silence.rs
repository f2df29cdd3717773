//! Requests that get no reply.

use super::*;

#[test]
fn a_request_that_hangs_frees_its_slot_after_a_second_and_is_sent_again_after_two() {
    let mut bench = Bench::new(17, &[delete()]);
    bench.run_until(2.5, |request| (request.pod == 16).then_some((0.0, ACCEPTED)));

    assert_eq!(
        (bench.times(16, Subject::Deletion), bench.times(0, Subject::Deletion)),
        (vec![1000], vec![0, 2000])
    );
    assert!(bench.others.iter().any(|transmit| matches!(transmit, Transmit::Reconnect)));
}

#[test]
fn nothing_is_lost_while_the_server_answers_nobody() {
    let mut bench = Bench { is_up: false, ..Bench::new(17, &[delete()]) };
    bench.run_until(9.5, |_| None);

    assert_eq!(bench.requests.len(), 16);
    assert!(
        !bench.others.is_empty() && bench.others.iter().all(|transmit| matches!(transmit, Transmit::Probe))
    );
}

#[test]
fn nothing_is_lost_within_five_seconds_of_a_429() {
    let mut bench = Bench::new(2, &[delete()]);
    bench.run_until(0.1, |request| {
        (request.pod == 1).then(|| (0.0, throttled(0))).filter(|_| request.sent == 0.0)
    });
    bench.answer_until(6.0, &ACCEPTED);

    assert_eq!(bench.times(0, Subject::Deletion), [0, 5000]);
}

#[test]
fn only_the_first_lost_request_stays_open_and_its_late_reply_counts() {
    let mut bench = Bench::new(1, &[delete()]);
    bench.run_until(9.0, |request| (request.sent < 1.0).then_some((5.0, ACCEPTED)));

    assert_eq!(bench.times(0, Subject::Deletion), [0, 2000, 4000]);
    assert_eq!(bench.when(|event| matches!(event, WriteEvent::Answered(Written::Accepted))), [5000]);
    let aborted = bench
        .others
        .iter()
        .filter_map(|transmit| if let Transmit::Abort(id) = transmit { Some(id) } else { None });
    assert!(aborted.eq([&bench.requests[1].id]));
}

#[test]
fn deletes_are_broken_at_the_second_server_error_or_the_second_loss() {
    let are_broken =
        |event: &WriteEvent| matches!(event, WriteEvent::Failed { deletes_are_broken: true, .. });
    let first = |pods, fate: Fate| {
        let mut bench = Bench::new(pods, &[delete()]);
        bench.run_until(5.0, |_| fate.clone());
        bench.when(are_broken).first().copied()
    };
    assert_backoff(&[first(1, Some((0.0, status(500)))).unwrap()], &[50]);
    assert_eq!([first(2, Some((0.0, status(500)))), first(1, None)], [Some(0), Some(4000)]);
    assert_eq!(first(2, Some((0.0, throttled(0)))), None);
}

#[test]
fn an_eviction_and_a_delete_take_turns_until_one_is_accepted() {
    use Subject::{Deletion, Eviction};
    let mut bench = Bench::new(1, &[evict("db"), delete()]);
    bench.run_until(0.55, |_| Some((0.2, status(500))));
    bench.answer_until(9.0, &ACCEPTED);

    assert_eq!(bench.subjects(), [Deletion, Eviction, Deletion, Eviction]);
}

#[test]
fn an_eviction_that_joins_a_delete_goes_first_although_that_was_due_earlier() {
    let mut bench = Bench::new(1, &[delete()]);
    bench.answer_until(0.01, &status(500));
    bench.now = at(1.0);
    bench.want(0..1, &[evict("db"), delete()]);
    bench.answer_until(2.0, &ACCEPTED);

    assert_eq!(bench.subjects(), [Subject::Deletion, Subject::Eviction]);
}

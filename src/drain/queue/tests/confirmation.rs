//! Writes that are accepted, and stay goals.

use super::*;

fn needs_list(event: &WriteEvent) -> bool {
    matches!(event, WriteEvent::NeedsList)
}

#[test]
fn one_list_settles_all_accepted_deletes_and_only_one_that_it_does_not_show_is_repeated() {
    let mut bench = Bench::new(40, &[delete()]);
    bench.run_until(25.0, |_| Some((0.1, ACCEPTED)));
    assert_eq!((bench.requests.len(), bench.when(needs_list)), (40, vec![10_100]));

    bench.queue.handle_list(bench.now);
    bench.want(7..8, &[delete()]);
    bench.answer_until(30.0, &ACCEPTED);

    assert_eq!((bench.requests.len(), bench.times(7, Subject::Deletion)), (41, vec![0, 25_000]));
}

#[test]
fn a_list_that_nobody_asked_for_repeats_nothing() {
    let mut bench = Bench::new(1, &[delete()]);
    bench.answer_until(1.0, &ACCEPTED);
    bench.queue.handle_list(bench.now);
    bench.answer_until(9.0, &ACCEPTED);

    assert_eq!(bench.requests.len(), 1);
}

#[test]
fn without_a_list_an_accepted_write_is_repeated_after_forty_seconds_and_only_a_removal_asks_for_one() {
    for (goal, lists) in [(delete(), 1), (mark(), 0)] {
        let mut bench = Bench::new(1, std::slice::from_ref(&goal));
        bench.answer_until(45.0, &ACCEPTED);

        assert_eq!((bench.times(0, goal.subject()), bench.when(needs_list).len()), (vec![0, 40_000], lists));
        assert_eq!(bench.when(|event| matches!(event, WriteEvent::Unconfirmed)), [40_000]);
    }
}

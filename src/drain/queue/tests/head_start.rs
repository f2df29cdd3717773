//! How long a delete waits for its mark.

use super::*;

/// When the delete goes, if each mark fares so.
fn delete_after(fate: &Fate, is_up: bool) -> u128 {
    let mut bench = Bench { is_up, ..Bench::new(1, &[mark(), delete()]) };
    bench.run_until(
        9.0,
        |request| {
            if request.subject == Subject::Mark { fate.clone() } else { Some((0.0, ACCEPTED)) }
        },
    );
    bench.times(0, Subject::Deletion)[0]
}

#[test]
fn the_delete_waits_for_the_mark_as_long_as_its_reply_calls_for() {
    assert_eq!(delete_after(&Some((0.2, ACCEPTED)), true), 200);
    assert_eq!(delete_after(&Some((0.2, status(403))), true), 200, "refused");
    assert_eq!(delete_after(&Some((0.0, status(500))), true), 1000, "failing");
    assert_eq!(delete_after(&None, true), 1000, "stalled, while the server answers others");
    assert_eq!(delete_after(&Some((3.0, ACCEPTED)), false), 3000, "slow, as everything is");
    assert_eq!(delete_after(&None, false), 4000, "too slow");
    assert_eq!(delete_after(&Some((0.0, throttled(1))), true), 4000, "throttled");
}

#[test]
fn pods_that_wait_for_a_slot_share_the_second_and_each_gets_one_try() {
    let mut bench = Bench::new(64, &[mark(), delete()]);
    bench.run_until(9.0, |request| {
        Some(if request.subject == Subject::Mark { (0.6, status(500)) } else { (0.0, ACCEPTED) })
    });

    let [marks, deletes] = [Subject::Mark, Subject::Deletion].map(|subject| bench.times(63, subject));
    assert!(marks[0] > 1000 && deletes[0] == marks[0] + 600, "{marks:?} {deletes:?}");
}

#[test]
fn each_attempt_at_a_delete_has_a_mark_ahead_of_it_until_that_is_set() {
    use Subject::{Deletion, Mark};
    let mut bench = Bench::new(1, &[mark(), delete()]);
    bench.answer_until(1.0, &status(422));
    bench.run_until(9.0, |request| Some((0.0, if request.subject == Mark { ACCEPTED } else { status(422) })));

    assert_eq!(bench.subjects()[..5], [Mark, Deletion, Mark, Deletion, Deletion]);
}

#[test]
fn a_mark_goes_on_after_the_delete_and_keeps_to_its_retry_after() {
    let mut bench = Bench::new(1, &[mark(), Goal::Delete(timing(10.0).into())]);
    bench.run_until(4.0, |request| {
        Some((0.0, if request.subject == Subject::Mark { throttled(3) } else { ACCEPTED }))
    });

    assert_eq!(bench.times(0, Subject::Deletion), [1000]);
    assert_backoff(&[bench.times(0, Subject::Mark)[1] - 3000], &[50]);
}

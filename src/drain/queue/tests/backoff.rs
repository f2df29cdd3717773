//! When a write is sent again after each kind of reply.

use super::*;

#[test]
fn each_kind_of_reply_has_its_pace() {
    let denial = Err(error(403, 0, r#"admission webhook "w" denied the request"#));
    let paces: [(Reply, &[u128]); 6] = [
        (status(500), &[50, 100, 200, 400, 500, 500]),
        (Err(ApiError::Unreachable("reset".into())), &[50, 100, 200]),
        (status(422), &[2000, 2000]),
        (denial, &[2000, 2000]),
        (Ok(Written::Absent), &[2000, 2000]),
        (Ok(Written::SeveralBudgets), &[15_000]),
    ];
    for (reply, least) in paces {
        let mut bench = Bench::new(1, &[evict("db")]);
        bench.answer_until(31.0, &reply);
        assert_backoff(&bench.gaps(0, Subject::Eviction), least);
    }
}

#[test]
fn retry_after_counts_for_three_seconds_at_most() {
    for (advised, waited) in [(1, 1000), (600, 3000)] {
        let mut bench = Bench::new(1, &[delete()]);
        bench.answer_until(4.0, &throttled(advised));
        assert_backoff(&[bench.gaps(0, Subject::Deletion)[0] - waited], &[50]);
    }
}

#[test]
fn a_backoff_outlives_a_new_plan_and_a_time_without_the_goal() {
    for reply in [throttled(2), status(422)] {
        let mut bench = Bench::new(1, &[delete()]);
        bench.answer_until(0.5, &reply);
        bench.want(0..1, &[Goal::Delete(timing(10.0).into())]);
        bench.answer_until(1.0, &reply);
        bench.want(0..0, &[]);
        bench.answer_until(1.5, &reply);
        bench.want(0..1, &[delete()]);
        bench.answer_until(4.0, &reply);
        assert_backoff(&bench.gaps(0, Subject::Deletion), &[2000]);
    }
}

#[test]
fn a_403_is_final_after_five_seconds_and_any_other_refusal_at_once() {
    let is_final = |event: &WriteEvent| matches!(event, WriteEvent::Refused { is_final: true, .. });
    let [mut forbidden, mut invalid] = [(); 2].map(|()| Bench::new(1, &[Goal::Request { by_hand: false }]));
    forbidden.answer_until(7.0, &status(403));
    invalid.answer_until(7.0, &status(422));

    assert!((5000..6000).contains(&forbidden.when(is_final)[0]) && invalid.when(is_final)[0] == 0);
    assert_backoff(&forbidden.gaps(0, Subject::Request), &[500; 5]);
    assert_eq!(forbidden.when(|event| matches!(event, WriteEvent::Refused { is_first: true, .. })), [0]);
}

#[test]
fn a_budget_keeps_its_own_pace_and_only_its_first_pod_asks_often() {
    let mut bench = Bench::new(2, &[evict("db")]);
    bench.answer_until(12.0, &Ok(blocked()));

    assert!(bench.gaps(0, Subject::Eviction).iter().all(|gap| *gap == 500));
    assert_backoff(&bench.gaps(1, Subject::Eviction), &[500, 1000, 2000, 2000]);
}

#[test]
fn when_a_budget_opens_its_pods_follow_one_another_within_half_a_second() {
    let mut bench = Bench::new(6, &[evict("db")]);
    bench.answer_until(20.1, &Ok(blocked()));
    bench.answer_until(21.0, &ACCEPTED);

    assert_eq!(bench.when(|event| matches!(event, WriteEvent::Answered(Written::Accepted))).len(), 6);
}

#[test]
fn a_new_value_goes_at_once_but_never_beside_the_old_one() {
    let deadline = |value: &str| [Goal::Deadline(Some(value.into()))];
    let mut bench = Bench::new(1, &deadline("noon"));
    bench.run_until(0.1, |_| Some((0.3, ACCEPTED)));
    bench.want(0..1, &deadline("one"));
    bench.answer_until(0.5, &ACCEPTED);
    bench.want(0..1, &deadline("two"));
    bench.answer_until(5.0, &ACCEPTED);

    assert_eq!(bench.times(0, Subject::Deadline), [0, 300, 500]);
}

#[test]
fn a_write_that_someone_undoes_is_made_again_after_two_seconds() {
    let mut bench = Bench::new(1, &[mark()]);
    bench.answer_until(0.1, &ACCEPTED);
    bench.want(0..0, &[]);
    bench.want(0..1, &[mark()]);
    bench.answer_until(9.0, &ACCEPTED);

    assert_eq!(bench.times(0, Subject::Mark), [0, 2000]);
}

#[test]
fn a_goal_that_is_withdrawn_is_not_sent_and_is_forgotten() {
    let mut bench = Bench::new(1, &[delete()]);
    bench.answer_until(0.01, &status(500));
    bench.want(0..0, &[]);
    bench.answer_until(60.0, &status(500));
    bench.want(0..0, &[]);

    assert!(bench.requests.len() == 1 && bench.queue.jobs.is_empty() && bench.queue.poll_timeout().is_none());
}

#[test]
fn a_retry_after_counts_for_the_pod_whichever_way_it_is_to_go_next() {
    for (first, next) in [(vec![delete()], vec![evict("db")]), (vec![evict("db")], vec![mark(), delete()])] {
        let mut bench = Bench::new(1, &first);
        bench.answer_until(1.0, &throttled(3));
        bench.want(0..1, &next);
        bench.answer_until(4.0, &ACCEPTED);

        assert_eq!((bench.count(0.1..3.0), bench.count(3.0..3.1)), (0, next.len()));
    }
}

#[test]
fn a_retry_after_counts_for_a_goal_that_has_changed_while_the_request_was_in_flight() {
    let mut bench = Bench::new(1, &[Goal::MarkEarly { explanation: "why".into() }]);
    bench.run_until(0.05, |_| Some((0.1, throttled(2))));
    bench.want(0..1, &[mark()]);
    bench.answer_until(3.0, &ACCEPTED);

    assert_eq!(bench.times(0, Subject::Mark), [0, 2100]);
}

#[test]
fn a_budgets_late_refusal_does_not_cut_a_retry_after_short() {
    let mut bench = Bench::new(1, &[evict("db")]);
    bench.run_until(9.0, |request| {
        Some(if request.sent < 1.0 { (2.1, Ok(blocked())) } else { (0.0, throttled(3)) })
    });

    assert_eq!(bench.times(0, Subject::Eviction)[..3], [0, 2000, 5000]);
}

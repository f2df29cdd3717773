use proptest::prelude::*;
use reqwest::StatusCode;

use super::*;
use crate::clock::{Moment, Skew};
use crate::model::{Due, Kind, Listing};

const SPOT: &str = r#"{"action": "terminate", "time": "2027-03-04T10:00:00Z", "novel": 1}"#;
const SCHEDULED: &str = r#"[
    {"Code": "novel-code", "State": "active", "EventId": "a", "NotBefore": "4 Mar 2027 10:00:00 GMT"},
    {"Code": "system-reboot", "State": "active", "EventId": "b", "NotBefore": "whenever"},
    {"Code": "system-reboot", "State": "canceled", "EventId": "c", "NotBefore": "14 Mar 2027 10:00:00 GMT"},
    17]"#;
const AZURE: &str = r#"{"DocumentIncarnation": 7, "Events": [
    {"EventId": "a", "EventType": "Preempt", "EventStatus": "Scheduled", "Resources": ["VMSS_1"], "NotBefore": "Thu, 04 Mar 2027 10:00:00 GMT"},
    {"EventId": "b", "EventType": "Redeploy", "EventStatus": "Started", "Resources": ["vmss_1", "vmss_2"], "NotBefore": ""},
    {"EventId": "c", "EventType": "Reboot", "EventStatus": "Scheduled", "Resources": ["vmss_10"], "NotBefore": ""},
    {"EventId": "d", "EventType": "Novel", "EventStatus": "Scheduled", "Resources": ["vmss_1"], "NotBefore": ""}]}"#;
const UPCOMING: &str = r#"{"maintenanceType": "SCHEDULED", "maintenanceStatus": "PENDING", "windowStartTime": "2027-03-04T10:00:00Z"}"#;
const GRACEFUL: &str =
    r#"{"stopState": "PENDING_STOP", "maxDuration": "600", "requestTimestamp": "2027-03-04T09:50:00Z"}"#;

fn ten_o_clock() -> Due {
    Due::At(Moment::TEST.wall())
}

fn dues(answer: Result<Listing, SourceError>) -> Vec<(Kind, Due)> {
    answer.unwrap().notices.iter().map(|notice| (notice.kind, notice.due)).collect()
}

/// As values: nothing may ever connect to them from a test.
#[test]
fn default_addresses_are_the_vendors() {
    let link_local = "http://169.254.169.254";
    let defaults: Vec<_> = Provider::ALL.iter().map(|provider| provider.metadata_url).collect();
    assert_eq!(
        defaults,
        [link_local, link_local, link_local, "http://100.100.100.200", "http://metadata.tencentyun.com"]
    );
}

#[test]
fn providers_are_told_apart_without_a_probe() {
    let clouds = [
        ("aws", "aws:///eu-west-1a/i-0abc", ("sys_vendor", "Amazon EC2")),
        ("gce", "gce://project/zone/name.i-1", ("product_name", "Google Compute Engine")),
        ("azure", "azure:///subscriptions/1", ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77")),
        ("alibaba", "cn-hangzhou.i-bp1abc", ("product_name", "Alibaba Cloud ECS")),
        ("tencent", "qcloud:///800001/ins-abc", ("sys_vendor", "Tencent Cloud")),
        ("gce", "gce://project/zone/name", ("product_name", "Google")),
        ("tencent", "tencentcloud://kn-abc", ("sys_vendor", "Tencent Cloud")),
        ("", "k3s://node.i-1", ("sys_vendor", "Microsoft Corporation")),
    ];
    for (name, id, (file, text)) in clouds {
        let found = [
            Provider::from_provider_id(id),
            Provider::from_dmi(|asked| (asked == file).then(|| text.into())),
        ];
        assert_eq!(found.map(|provider| provider.map_or("", |provider| provider.name)), [name; 2]);
    }
}

#[test]
fn each_clouds_spot_time_is_read_in_its_own_format() {
    let expected = [(Kind::Preemption, ten_o_clock())];
    assert_eq!(dues(aws::spot(SPOT, "id".into())), expected);
    assert_eq!(dues(alibaba::spot("2027-03-04T10:00:00Z", "id".into())), expected);
    assert_eq!(dues(tencent::spot("2027-03-04 18:00:00", "id".into())), expected);
    assert_eq!(dues(alibaba::spot("", "id".into())), []);
    for garbage in ["", "{}", "null", r#"["terminate", null]"#, r#"{"action": ""}"#] {
        assert!(
            aws::spot(garbage, "id".into()).is_err() && tencent::spot(garbage, "id".into()).is_err(),
            "{garbage}"
        );
        assert!(garbage.is_empty() || alibaba::spot(garbage, "id".into()).is_err(), "{garbage}");
    }
}

#[test]
fn an_unreadable_entry_hides_no_other_and_withdraws_nothing() {
    let listing = aws::scheduled_events(SCHEDULED).unwrap();
    assert_eq!((&listing.unclear[..], listing.remarks.len()), (&["b".to_owned()][..], 2));
    assert_eq!(dues(Ok(listing)), [(Kind::Maintenance, ten_o_clock())]);

    let listing = azure::events(AZURE, "vmss_1").unwrap();
    assert_eq!(listing.notices.iter().map(|notice| notice.releasable).collect::<Vec<_>>(), [true, false]);
    assert_eq!(dues(Ok(listing)), [(Kind::Preemption, ten_o_clock()), (Kind::Maintenance, Due::Started)]);
}

#[test]
fn a_warm_pool_is_a_departure_only_after_service() {
    let mut was_in_service = false;
    let states = ["Warmed:Stopped", "Standby", "InService", "Novel", "Warmed:Stopped", "Terminated"];
    let notices = states.map(|state| dues(aws::target_state(state, "id".into(), &mut was_in_service)).len());
    assert_eq!(notices, [0, 0, 0, 0, 1, 1]);
}

#[test]
fn upcoming_maintenance_is_read_in_every_documented_shape() {
    let snake =
        r#"{"type": "SCHEDULED", "can_reschedule": true, "window_start_time": "2027-03-04T10:00:00+00:00"}"#;
    let replies = [
        (200, UPCOMING, Ok(Some(ten_o_clock()))),
        (200, snake, Ok(Some(ten_o_clock()))),
        (200, r#"{"maintenance_status": "ONGOING"}"#, Ok(Some(Due::Imminent))),
        (200, r#"{"maintenanceType": "NONE"}"#, Ok(None)),
        (200, "NONE", Ok(None)),
        (503, r#"{"error": "no notifications"}"#, Ok(None)),
        (404, "", Ok(None)),
        (503, "busy", Err(())),
        (200, "{ }", Ok(None)),
        (200, r#"{"maintenanceStatus": "PENDING"}"#, Err(())),
    ];
    for (status, text, expected) in replies {
        assert_eq!(
            gce::upcoming(StatusCode::from_u16(status).unwrap(), text).map_err(drop),
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_graceful_shutdown_is_a_scale_in_with_its_duration_in_any_form() {
    let read = |text: &str| dues(gce::shutdown_details(text, "id".into()));
    for duration in ["600", r#""600""#, r#""600s""#] {
        assert_eq!(read(&GRACEFUL.replace(r#""600""#, duration)), [(Kind::ScaleIn, ten_o_clock())]);
    }
    assert_eq!(read(r#"{"stopState": "STOPPING"}"#), [(Kind::ScaleIn, Due::Started)]);
    assert_eq!([read("{}"), read(r#"{"stopState": "UNSPECIFIED"}"#)], [[]; 2]);
}

#[test]
fn a_huge_list_leaves_a_small_listing() {
    let event = |id| {
        format!(
            r#"{{"EventId": "{id}", "EventType": "Reboot", "Resources": ["vm"], "Description": "{}"}}, 0"#,
            "x".repeat(900)
        )
    };
    let text = format!(r#"{{"Events": [{}]}}"#, (0..1000).map(event).collect::<Vec<_>>().join(","));
    assert!(format!("{:?}", azure::events(&text, "vm").unwrap()).len() < 20_000);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8 * crate::testing::seeded().cases, ..crate::testing::seeded() })]

    #[test]
    fn any_reply_is_read_or_refused_in_a_few_words(text in crate::testing::mangled(&[
        SPOT, SCHEDULED, AZURE, UPCOMING, GRACEFUL, "TRUE", "Warmed:Stopped", "9999-12-31 23:59:59", r#"{"noticeTime": "-009999-01-02T00:00:00Z"}"#,
    ])) {
        let parsers = [aws::spot, aws::rebalance, alibaba::spot, tencent::spot, gce::preempted, gce::maintenance_event, gce::shutdown_details];
        let answers = parsers.map(|parse| parse(&text, "id".into())).into_iter().chain([
            aws::scheduled_events(&text),
            aws::target_state(&text, "id".into(), &mut true),
            azure::events(&text, "vmss_1"),
            gce::upcoming(StatusCode::OK, &text).map(|_| Listing::default()),
            azure::vm_name(&text).map(|_| Listing::default()),
        ]);
        for answer in answers {
            match answer {
                Ok(listing) => prop_assert!(listing.notices.iter().all(|notice| notice.description.chars().count() <= 200)),
                Err(error) => {
                    let message = error.to_string();
                    prop_assert!(message.starts_with("the reply cannot be read: ") && message.chars().count() < 200);
                }
            }
        }
    }

    #[test]
    fn any_token_reply_gives_a_bounded_lease_and_a_usable_clock(
        body in crate::testing::mangled(&["AQAEAFTNrA4eEGx0AQgJ1arIq_Cc-t4tWt3fB0Hd8RKhXlKc5ccvhQ=="]),
        lifetime in crate::testing::mangled(&["21600", "18446744073709551615"]),
        date in crate::testing::mangled(&["Thu, 04 Mar 2027 10:00:00 GMT", "Fri, 31 Dec 9999 23:59:59 GMT"]),
    ) {
        let headers = [("ttl", lifetime), ("date", date)].into_iter();
        let headers = headers.filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect();
        let now = Moment::TEST.wall();
        let skew = Skew::of_reply(&headers, now).unwrap_or_default();
        prop_assert_eq!(skew.to_ours(skew.to_theirs(now)), now);

        let granted = token::granted(&metadata::Reply { status: StatusCode::OK, headers, body, skew }, "ttl");
        prop_assert!(granted.is_none_or(|(token, life)| !token.is_empty() && life <= Duration::from_hours(3)));
    }
}

#[test]
fn the_kubelets_grace_is_read_from_gkes_configuration_of_it() {
    let read = |yaml| gce::kubelet_config(yaml).map(|grace| (grace.seconds, grace.critical_seconds));

    assert_eq!(
        read("kind: KubeletConfiguration\nshutdownGracePeriod: 2m0s\nshutdownGracePeriodCriticalPods: 15s"),
        Some((120, 15))
    );
    assert_eq!(read("shutdownGracePeriod: 0s"), Some((0, 0)));
    assert_eq!(
        ["kind: KubeletConfiguration", "shutdownGracePeriod: soon", "<html>", ""].map(read),
        [None; 4]
    );
}

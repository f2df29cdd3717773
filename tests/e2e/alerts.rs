//! The chart's alerts, judged by promtool on what real agents expose.

use std::collections::{BTreeMap, BTreeSet};

use crate::armed::in_no_cloud;
use crate::listen::Endpoint;
use crate::outages::expose;
use crate::prelude::*;

/// The minute of the first scrape that shows the later page. The series go on for as long again.
const CHANGE: usize = 70;

/// Each sample by its series, with the labels that the chart's `PodMonitor` adds.
fn samples(page: &str) -> BTreeMap<String, &str> {
    let sample = |(series, value): (&str, _)| {
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        (format!(r#"{name}{{job="last-call",node="n",{labels}"#), value)
    };
    page.lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.rsplit_once(' '))
        .map(sample)
        .collect()
}

/// Asserts which alerts fire at each minute, when one page is scraped until [`CHANGE`] and the other from then on.
#[track_caller]
fn assert_firing(scene: &Scene, pages: [&str; 2], expected: &[(usize, &[&str])]) {
    let [before, after] = pages.map(samples);
    // promtool's clock begins at 0.
    let moved = (60 * CHANGE).to_string();
    let series = after.iter().map(|(series, value)| {
        let value = if series.contains("timestamp_seconds") { &*moved } else { value };
        let earlier =
            before.get(series).map_or(format!("_x{CHANGE}"), |value| format!("{value}x{}", CHANGE - 1));
        json!({"series": series, "values": format!("{earlier} {value}x{CHANGE}")})
    });
    let at = |(minute, alerts): &(usize, &[&str])| {
        let firing = alerts
            .iter()
            .map(|name| json!({"labels": format!(r#"{{alertname="LastCall{name}"}}"#), "value": 1}));
        json!({"expr": r#"group by (alertname) (ALERTS{alertstate="firing"})"#, "eval_time": format!("{minute}m"), "exp_samples": firing.collect::<Vec<_>>()})
    };
    let test = json!({"interval": "1m", "input_series": series.collect::<Vec<_>>(), "promql_expr_test": expected.iter().map(at).collect::<Vec<_>>()});
    let file = json!({"rule_files": [repository("charts/last-call/files/alerts.yaml")], "tests": [test]});
    tool("promtool", &["test", "rules", &scene.write("alerts.json", file.to_string())]);
}

#[test]
fn an_agents_first_drain_is_seen_by_every_counter_and_fires_its_alerts_for_a_while() {
    let (scene, cloud, endpoint) = (Scene::new(), Cloud::start("aws"), Endpoint::new());
    let owner = json!([{"apiVersion": "test.example/v0", "kind": "Db", "name": "a\"} 1\n\\", "uid": "1", "controller": true}]);
    scene.pod("db").set(&["metadata", "ownerReferences"], owner).never_stops().start();
    scene.budget("db", "db", 1);
    expose(&scene, "db", &json!({}));
    let agent = scene.agent(&cloud, &endpoint.flag());
    wait_until("every source", || endpoint.get("/readyz").0 == 200);
    let idle = endpoint.get("/metrics").1;

    cloud.preempt(12.0);

    assert_eq!(agent.result()["outcome"], "incomplete");
    let drained = endpoint.get("/metrics").1;
    let counters =
        |page| samples(page).into_keys().filter(|it| it.contains("_total{") && !it.contains("api_errors"));
    assert_eq!(counters(&idle).collect::<BTreeSet<_>>(), counters(&drained).collect());
    assert!(counters(&idle).all(|series| samples(&idle)[&series] == "0"), "{idle}");
    tool("sh", &["-c", "promtool check metrics <$0", &scene.write("metrics", &drained)]);
    assert_has(&drained, &[r#"workload="a\"} 1\\n\\"}"#]);
    let when = samples(&drained).into_iter().find(|(series, _)| series.contains("timestamp")).unwrap().1;
    assert_within("the outage's age", now() - when.parse::<f64>().unwrap(), 0.0..90.0);
    let fired = ["DrainIncomplete", "BudgetOverridden", "Outage"];
    assert_firing(&scene, [&idle, &drained], &[(CHANGE - 1, &[]), (CHANGE + 1, &fired), (CHANGE + 20, &[])]);
}

#[test]
fn an_agent_that_would_miss_a_preemption_fires_the_alert_for_its_cause() {
    let (scene, cloud, broken) = (Scene::new(), Cloud::start("aws"), Cloud::start("aws"));
    broken.set(AWS_SPOT, 500, "");
    let cases: [(_, &[&str]); 4] = [
        (format!("--metadata-url {}", cloud.server.url()), &["NotArmed"]),
        (format!("{} --poll-interval 500", cloud.flags()), &["NotArmed"]),
        (broken.flags(), &["NotArmed", "SourceDown"]),
        (format!("{} --dry-run", cloud.flags()), &["Passive"]),
    ];
    for (flags, fired) in cases {
        let endpoint = Endpoint::new();
        let _agent = in_no_cloud(&scene, &format!("run {flags} {}", endpoint.flag())).start().armed();
        wait_until("every source", || !endpoint.get("/readyz").1.contains("not answered yet"));
        let page = endpoint.get("/metrics").1;

        assert_firing(&scene, [&page, &page], &[(5, &[]), (65, fired)]);
    }
}

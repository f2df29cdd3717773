//! `last-call simulate`, and the annotation by which it reaches the agent.

use crate::command::{on_a_terminal, wait_for_screen};
use crate::prelude::*;
use crate::support::release::Release;

const ANNOTATION: &str = "last-call/simulate";

fn wait_until_armed(scene: &Scene) {
    wait_until("the agent's condition", || {
        api::condition(&scene.read_node(), "TerminationHandlerReady")["status"] == "True"
    });
}

fn agent(scene: &Scene, cloud: &Cloud, flags: &str) -> Process {
    let agent = scene.agent(cloud, flags);
    wait_until_armed(scene);
    agent
}

fn simulate(scene: &Scene, flags: &str) -> std::process::Command {
    scene.command(&format!("simulate {} {flags}", scene.node))
}

fn annotate(scene: &Scene, value: &str) {
    scene.edit_node(&json!({"metadata": {"annotations": {ANNOTATION: value}}}));
}

fn request(age: f64, window: f64) -> String {
    json!({"kind": "preemption", "requestedAt": timestamp(now() - age), "deadline": timestamp(now() - age + window)}).to_string()
}

#[test]
fn a_game_day_through_the_chart_drains_in_order_and_leaves_the_node_as_it_was_found() {
    let (scene, cloud) = (Scene::real(), Cloud::start("aws"));
    let web = scene.pod("web").needs(3).start();
    let dns = scene.pod("dns").system().needs(1).start();
    let release = Release::install(&scene, &cloud, "");
    let (agent, found) = (release.agent(None), scene.marks());
    wait_until_armed(&scene);
    let mut terminal = on_a_terminal(&scene, "", &format!("simulate {} --deadline 1m", scene.node));
    wait_for_screen(&terminal, "[y/N]");
    assert!(terminal.stdout().contains("(simulated preemption, deadline in 1m)") && scene.marks() == found);

    terminal.type_in("y\n");

    let screen = terminal.end().with_status(0).stdout;
    assert_has(
        &screen,
        &["0 of 2 pods gone", "stopping,", "system tier", "(simulated notice) drained in", "2 pods gone"],
    );
    assert!(
        web.noted(&scene, "finished").is_some()
            && dns.noted(&scene, "sigterm") > web.noted(&scene, "finished")
    );
    assert!(agent.is_untouched() && scene.calls().removals().is_empty() && scene.record().is_null());
    scene.wait_for_marks(&found);
}

#[test]
fn it_is_labelled_everywhere_and_with_keep_stands_until_a_restore() {
    let (scene, cloud, receiver) = (Scene::new(), Cloud::start("azure"), Recorder::accepting());
    let (web, found) = (scene.pod("web").needs(1).start(), scene.marks());
    let agent = agent(
        &scene,
        &cloud,
        &format!("--release --webhook-url {0} --before-drain {0}", receiver.server.url()),
    );

    let result = simulate(&scene, "--kind scale-in --keep --yes -o json").run().with_status(0).json();

    for result in [&result, &agent.result()] {
        assert!(
            result["simulated"] == true
                && result["cause"] == "scale-in"
                && entry(result, &web)["outcome"] == "gone"
        );
    }
    wait_until("the webhooks and the hook", || receiver.requests().len() == 3);
    for body in
        receiver.requests().iter().map(|request| serde_json::from_str::<Value>(&request.body).unwrap())
    {
        assert!(body["simulated"] == true && text(&body["text"]).contains("simulated"), "{body}");
    }
    scene.wait_until_drained();
    wait_until("the Events", || {
        api::events("default", &scene.node).len() == 3 && api::events(&scene.name, "web").len() == 1
    });
    let events = [api::events("default", &scene.node), api::events(&scene.name, "web")].concat();
    let mark = scene.calls().mark(&web).body["status"]["conditions"][0].clone();
    for account in events.iter().chain([&mark, &api::condition(&scene.read_node(), "Drained")]) {
        assert_has(&text(&account["message"]), &["simulated"]);
    }
    assert_has(&scene.command(&format!("status {}", scene.node)).run().stdout, &["scale-in*", "* simulated"]);
    assert!(!agent.log().contains("told the cloud"));
    assert_has(&simulate(&scene, "--yes").run().complaint(1), &["marked the node already"]);

    scene.command("restore").run().with_status(0);
    scene.wait_for_marks(&found);
}

#[test]
fn with_no_agent_or_one_that_does_not_drain_it_says_so_and_leaves_nothing_behind() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (web, found) = (scene.pod("web").start(), scene.marks());
    assert_has(&simulate(&scene, "--yes").run().complaint(1), &["no agent"]);
    let agent = agent(&scene, &cloud, "");
    assert_has(&simulate(&scene, "").run().complaint(2), &["--yes"]);
    assert!(scene.calls().writes().is_empty());

    assert_has(
        &simulate(&scene, "--yes --kind rebalance").run().complaint(1),
        &["does not drain", "--on rebalance="],
    );
    drop(agent);
    assert_has(&simulate(&scene, "--yes --keep").run().complaint(1), &["no agent has taken the notice"]);

    assert!(web.is_untouched() && scene.marks() == found);
}

#[test]
fn ctrl_c_withdraws_the_notice() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (db, found) = (scene.pod("db").start(), scene.marks());
    scene.budget("db", "db", 1);
    let _agent = agent(&scene, &cloud, "");
    let command = simulate(&scene, "--yes").start();
    command.wait_for_log("regular tier begins");

    command.signal("INT");

    assert_has(&command.end().with_status(3).stdout, &["Not removed", "withdrawn"]);
    assert!(db.is_untouched());
    scene.wait_for_marks(&found);
}

#[test]
fn an_annotation_that_is_malformed_or_stale_drains_nothing() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    annotate(&scene, &request(60.0, 600.0));
    let agent = agent(&scene, &cloud, "");

    let bad = [
        "true".into(),
        String::new(),
        request(0.0, 60.0).replace("preemption", "\\u001b[2J"),
        request(0.0, -1.0),
        request(0.0, 1e6),
        request(-600.0, 60.0),
    ];
    for (earlier, value) in bad.iter().enumerate() {
        annotate(&scene, value);
        wait_until("the warning", || agent.log().matches("starts nothing").count() == earlier + 2);
    }

    assert!(web.is_untouched() && scene.calls().writes().is_empty() && !agent.log().contains('\x1b'));
}

#[test]
fn a_restarted_agent_goes_on_with_it_and_lets_it_lapse() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let first = agent(&scene, &cloud, "");
    annotate(&scene, &request(25.0, 60.0));
    scene.wait_until_drained();
    drop(first);
    let mut record = scene.record();
    record["notices"][0]["deadline"] = json!(timestamp(now() + 10.0 - 900.0));
    scene.edit_node(&json!({"metadata": {"annotations": {"last-call/state": record.to_string()}}}));
    sleep(5.5);

    let second = scene.agent(&cloud, "");

    second.wait_for_log("has lapsed");
    assert!(second.log().contains("it is stale") && !second.log().contains("withdrawn"));
    wait_until("the cordon to come off", || !scene.is_cordoned());
}

#[test]
fn a_real_notice_takes_over_with_its_own_deadline_and_runs_the_hooks_again() {
    let (scene, cloud, hook) = (Scene::new(), Cloud::start("aws"), Recorder::accepting());
    let db = scene.pod("db").start();
    scene.budget("db", "db", 1);
    let _agent = agent(&scene, &cloud, &format!("--before-drain {}", hook.server.url()));
    let command = simulate(&scene, "--yes --deadline 60s").start();
    wait_until("the first hook", || scene.record()["drain"]["finishedHooks"].is_array());

    let deadline = cloud.preempt(600.0);

    assert_has(&command.end().with_status(3).stderr, &["a real notice"]);
    wait_until("the second hook", || hook.requests().len() == 2);
    assert_has(&hook.requests()[1].body, &["\"simulated\":false"]);
    assert_within("the deadline", seconds(&scene.record()["drain"]["deadline"]) - deadline, -2.0..2.0);
    assert!(scene.is_cordoned() && !db.is_deleted());
}

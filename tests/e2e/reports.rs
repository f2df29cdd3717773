//! What outlives the node: Events and webhooks. None of it may delay a delete.

use std::process::Stdio;

use crate::prelude::*;
use crate::support::pki::Identity;

const HOSTILE: &str = "a \"quote\", a\nbreak, \x1b[2J and <!channel>";

fn bodies(receiver: &Recorder, count: usize) -> Vec<Value> {
    wait_until("the webhooks", || receiver.requests().len() >= count);
    receiver.requests().iter().map(|request| serde_json::from_str(&request.body).unwrap()).collect()
}

#[test]
fn events_tell_the_whole_story() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let agent = scene.agent(&cloud, "");
    cloud.preempt(120.0);
    scene.wait_until_drained();

    cloud.withdraw();

    agent.wait_for_log("node restored");
    let mut reasons = wait_for("the node's Events", || {
        Some(api::events("default", &scene.node)).filter(|events| events.len() == 5)
    });
    reasons.sort_by_key(|event| text(&event["reason"]));
    let reasons: Vec<_> = reasons.iter().map(|event| text(&event["reason"])).collect();
    assert_eq!(
        reasons,
        ["DrainStarted", "Drained", "NodeRestored", "TerminationNotice", "TerminationNoticeEnded"]
    );
    let events = api::events(&web.namespace, &web.name);
    assert_eq!(
        json!([events.len(), events[0]["type"], events[0]["reason"], events[0]["involvedObject"]["uid"]]),
        json!([1, "Warning", "NodeTermination", web.uid])
    );
    assert_has(&text(&events[0]["message"]), &["preemption", "deleted with grace 30s"]);
    assert_has(&tool("kubectl", &["describe", "node", &scene.node]), &["TerminationNotice", "last-call"]);
}

#[test]
fn the_default_body_has_a_line_for_slack_and_the_facts_and_hostile_text_stays_text() {
    let (scene, cloud, receiver) = (Scene::new(), Cloud::start("azure"), Recorder::accepting());
    let web = scene.pod("web").annotated("last-call/tier", HOSTILE).start();
    let url = scene.write("url", format!("\u{feff}{}/hunter2\r\n", receiver.server.url()));
    let mut command = scene.agent_command(&cloud, &format!("--webhook-url-file {url}"));
    let agent = command
        .env("LAST_CALL_WEBHOOK_HEADER", "Authorization: Bearer hunter2, and more\r\nX-Team: ops")
        .start()
        .armed();
    let mut event = azure_event("a", "Preempt", Some(now() + 30.0));
    event["Description"] = json!(HOSTILE);

    cloud.schedule(&[event]);

    let mut bodies = bodies(&receiver, 2);
    bodies.sort_by_key(|body| text(&body["event"]));
    let [notice, result] = &bodies[..] else { panic!("{bodies:#?}") };
    assert_eq!(notice["notice"]["description"], format!("Preempt: {HOSTILE}"));
    assert_has(&text(&notice["text"]), &[&scene.node, "preemption notice", "&lt;!channel&gt;"]);
    assert_eq!(
        (&notice["labels"]["kubernetes.io/hostname"], &result["notice"]["kind"]),
        (&json!(scene.node), &json!("preemption"))
    );
    assert_eq!(entry(&result["result"], &web)["outcome"], "gone");
    let request = &receiver.requests()[0];
    let sent = ["authorization", "x-team", "content-type"].map(|name| request.header(name).unwrap());
    assert_eq!((request.path(), sent), ("/hunter2", ["Bearer hunter2, and more", "ops", "application/json"]));
    let log = agent.log();
    assert!(
        !log.contains('\x1b') && !log.contains("hunter2") && log.lines().all(|line| line.starts_with("20")),
        "{log}"
    );
}

#[test]
fn a_failing_receiver_is_tried_again_and_delays_no_delete() {
    for failure in [|| Reply::Hang, || Reply::Reset, || Reply::text(500, "")] {
        let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
        let receiver =
            Recorder::start(None, move |nth| if nth == 0 { failure() } else { Reply::text(200, "ok") });
        let web = scene.pod("web").needs(1).start();
        let agent = scene.agent(&cloud, &format!("--webhook-url {}/hunter2", receiver.server.url()));

        cloud.preempt(30.0);

        let events: Vec<_> = bodies(&receiver, 3).iter().map(|body| text(&body["event"])).collect();
        assert!(
            events[0] == "notice" && events.iter().filter(|event| *event == "notice").count() == 2,
            "{events:?}"
        );
        // Less than the four seconds for which a hanging receiver is given time.
        assert_within(
            "the wait for the delete",
            scene.calls().removal(&web).at - seconds(&agent.result()["startedAt"]),
            0.0..3.0,
        );
        assert!(!agent.log().contains("hunter2"));
    }
}

#[test]
fn tls_is_verified_and_a_failure_names_no_url() {
    let scene = Scene::new();
    let receiver =
        Recorder::start(Some(Identity::of_testbed("server").serving(None)), |_| Reply::text(200, "ok"));
    let (url, template) = (
        format!("{}/hunter2", receiver.server.url()),
        scene.write("template", r#"{"said": "{{ node }} {{ result.outcome }}"}"#),
    );
    let stranger = Identity::issue(&scene.folder.join("stranger"), "/CN=stranger", None);
    let mut agent = scene.command(&format!("run --provider none --on signal=report --webhook-url {url}"));
    let agent = agent.env("SSL_CERT_FILE", stranger.certificate()).start().armed();

    agent.signal("USR1");
    agent.wait_for_log("the webhook did not get the notice: invalid peer certificate");
    assert!(
        receiver.requests().is_empty()
            && !agent.log().contains("hunter2")
            && !agent.log().contains(&receiver.server.url())
    );

    let mut drain = scene.command(&format!("drain --webhook-url {url} --webhook-template-file {template}"));
    drain.env("SSL_CERT_FILE", Identity::of_testbed("ca").certificate()).run().with_status(0);
    assert_eq!(bodies(&receiver, 1), [json!({"said": format!("{} drained", scene.node)})]);
}

#[test]
fn a_webhook_goes_through_the_proxy_that_the_environment_names() {
    let (scene, proxy) = (Scene::new(), Recorder::accepting());

    scene
        .command("drain --webhook-url http://127.0.0.1:9/hook --webhook-template {{node}}")
        .env("HTTP_PROXY", proxy.server.url())
        .env("HTTPS_PROXY", "")
        .run()
        .with_status(0);

    let request = &proxy.requests()[0];
    assert_eq!((request.target.as_str(), &request.body), ("http://127.0.0.1:9/hook", &scene.node));
}

#[test]
fn a_reader_that_has_stalled_holds_up_no_delete() {
    let (scene, cloud) = (Scene::new(), Cloud::start("gce"));
    cloud.preempt(30.0);
    // Each is warned about in a line of 30 KB, and a pipe holds 64.
    let noisy =
        |scene: &Scene| scene.pods("noisy", 8, |pod| pod.annotated("last-call/tier", &"x".repeat(30_000)));
    for mut command in [scene.command("drain --deadline 60s"), scene.agent_command(&cloud, "")] {
        let pods = noisy(&scene);

        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

        wait_until("the pods to go", || pods.iter().all(Pod::is_gone));
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

#[test]
fn the_result_names_the_notice_behind_the_drain_and_tells_a_running_pod_from_a_straggler() {
    let (scene, cloud, receiver) = (Scene::new(), Cloud::start("azure"), Recorder::accepting());
    let [db, slow] = [scene.pod("db"), scene.pod("slow").never_stops()].map(Draft::start);
    scene.budget("db", "db", 1);
    let _agent = scene.agent(&cloud, &format!("--removal evict --webhook-url {}", receiver.server.url()));

    cloud.schedule(&[
        azure_event("spot", "Preempt", None),
        azure_event("far-off", "Reboot", Some(now() + 864_000.0)),
    ]);

    let result = bodies(&receiver, 3).into_iter().find(|body| body["event"] == "result").unwrap();
    assert_eq!(result["notice"]["id"], "spot");
    assert_has(
        &text(&result["text"]),
        &[&format!("not removed: {}", db.id()), &format!("not confirmed gone: {}", slow.id())],
    );
}

#[test]
fn a_webhook_waits_as_long_as_it_is_asked_to_and_says_who_it_is() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let receiver =
        Recorder::start(None, |nth| Reply::text(if nth == 0 { 429 } else { 200 }, "").with("Retry-After", 3));
    let flags = format!("--webhook-url {} --webhook-template {{{{text}}}}", receiver.server.url());
    let _agent = scene.agent(&cloud, &flags);
    let mut freeze = azure_event("freeze", "Freeze", Some(now() + 900.0));
    freeze["Description"] = "power & cooling <!channel>".into();

    cloud.schedule(&[freeze]);

    let [first, second] =
        wait_for("the second attempt", || <[Request; 2]>::try_from(receiver.requests()).ok());
    assert!(second.at - first.at >= 3.0 && second.header("user-agent").unwrap().starts_with("last-call/"));
    assert_has(&second.body, &["power & cooling ‹!channel›"]);
}

#[test]
fn webhooks_and_results_name_the_cluster_the_machine_and_the_cause() {
    let (scene, cloud, receiver) = (Scene::new(), Cloud::start("aws"), Recorder::accepting());
    let flags = format!("--cluster-name prod-eu --webhook-url {}", receiver.server.url());
    scene.edit_node(&json!({"spec": {"providerID": "aws:///eu-west-1a/i-0abc"}}));
    let by_hand = scene.command(&format!("drain -o json {flags}")).run().with_status(0).json();
    let agent = scene.agent(&cloud, &flags);

    cloud.preempt(120.0);

    wait_until("all three webhooks", || receiver.requests().len() == 3);
    let bodies =
        receiver.requests().into_iter().map(|request| serde_json::from_str::<Value>(&request.body).unwrap());
    let accounts: Vec<_> = bodies.chain([agent.result(), by_hand]).collect();
    for (account, cause) in
        accounts.iter().zip(["manual", "preemption", "preemption", "preemption", "manual"])
    {
        let said = ["cluster", "providerID", "cause"].map(|field| text(&account[field]));
        assert_eq!(said, ["prod-eu", "aws:///eu-west-1a/i-0abc", cause]);
    }
    assert!(text(&accounts[1]["text"]).starts_with("[prod-eu] node "));
}

#[test]
fn a_pods_event_waits_for_a_server_that_throttles_but_not_until_the_deadline() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    let web = scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    let _agent = scene.agent(&cloud, "--window preemption=20s");
    proxy.only(|request| is_watch(request) && request.path() == "/api/v1/pods", Fault::Throttle(1));

    cloud.preempt(20.0);

    wait_until("the Event", || !api::events(&web.namespace, &web.name).is_empty());
    let calls = scene.calls();
    let event =
        calls.of("create", "events").into_iter().find(|call| call.namespace == web.namespace).unwrap();
    let waited = event.at - calls.removal(&web).at;
    assert!((11.0..17.0).contains(&waited), "{waited}");
}

#[test]
fn what_no_pod_waits_for_gives_way_to_the_first_delete() {
    // Less than the second that the Interruption may wait.
    const HELD: f64 = 0.8;
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    scene.pod("web").never_stops().start();
    let proxy = scene.proxy();
    let _agent = scene.agent(&cloud, "");
    proxy.only(is_removal, Fault::Latency(HELD));
    let noticed = now();

    cloud.preempt(30.0);

    for (verb, resource) in [("create", "interruptions"), ("patch", "nodes/status"), ("create", "events")] {
        let first = wait_for(resource, || {
            scene.calls().of(verb, resource).iter().map(|call| call.at).find(|at| *at > noticed)
        });
        assert!(first - noticed >= HELD, "{resource} was written after {} s", first - noticed);
    }
}

#[test]
fn the_nodes_events_wait_for_no_delete_once_there_is_a_result_and_say_when_things_happened() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("gce"));
    // So many that a throttled delete has a slot at every moment.
    (0..8).for_each(|nth| drop(scene.pod(&format!("web-{nth}")).start()));
    let proxy = scene.proxy();
    let _agent = scene.agent(&cloud, "--window preemption=4s");
    proxy.only(is_removal, Fault::Throttle(0));

    cloud.preempt(4.0);

    // When the first such Event was written, and the time that it gives, in whole seconds.
    let [(_, started), (written, ended)] = ["DrainStarted", "DrainIncomplete"].map(|reason| {
        wait_for(reason, || {
            let calls = scene.calls();
            let call = calls.of("create", "events").into_iter().find(|call| call.body["reason"] == reason)?;
            Some((call.at, seconds(&call.body["firstTimestamp"])))
        })
    });
    assert!(ended - started >= 2.0 && written - ended < 4.0, "{started}, {ended}, {written}");
}

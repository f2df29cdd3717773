//! AWS's lifecycle hook: its life against a fake, and its requests against moto.

use std::process::Command;

use crate::check::answer;
use crate::prelude::*;
use crate::support::auto_scaling::{AutoScaling, HOOK, issued, refusal};
use crate::support::http::{Endless, free_port};

const PROFILE: &str = "/latest/meta-data/iam/security-credentials/";

struct Group {
    scene: Scene,
    cloud: Cloud,
    aws: AutoScaling,
}

impl Group {
    fn new() -> Self {
        let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
        cloud.set(PROFILE, 200, "node-role\n");
        cloud.set(&format!("{PROFILE}node-role"), 200, issued("AKID-profile"));
        Self { aws: AutoScaling::start(&cloud), scene, cloud }
    }

    fn agent(&self, flags: &str) -> Process {
        self.aws.aim(self.scene.agent_command(&self.cloud, flags)).start().armed()
    }

    fn check(&self) -> Command {
        self.aws.aim(self.scene.command(&format!("check {}", self.cloud.flags())))
    }

    fn wait_until_completed(&self) -> f64 {
        wait_for("the hook to be completed", || self.aws.completions().first().map(|call| call.at))
    }
}

#[test]
fn the_hook_gives_the_window_and_is_completed_once_as_soon_as_the_drain_has_ended() {
    let group = Group::new();
    let web = group.scene.pod("web").grace(600).needs(10).start();
    let agent = group.agent("");
    assert!(group.aws.group().calls.is_empty(), "an idle agent leaves the account's rate alone");

    group.aws.scale_in(&group.cloud, "Terminating:Wait");

    let (result, completed) = (agent.result(), group.wait_until_completed());
    assert_within("the window", seconds(&result["deadline"]) - seconds(&result["startedAt"]), 295.0..300.1);
    assert_within("the wait after the drain", completed - seconds(&result["endedAt"]), 0.0..2.0);
    assert!(group.scene.calls().removal(&web).grace() < 300.0 && web.is_gone());
    agent.wait_for_log("completed the lifecycle hook");
    let completions = group.aws.calls("CompleteLifecycleAction");
    assert!(completions.len() == 1 && completions[0].parameters["LifecycleActionResult"] == "CONTINUE");
    assert!(group.aws.calls("RecordLifecycleActionHeartbeat").is_empty());
}

#[test]
fn it_is_completed_only_once_the_instance_waits_and_through_throttling() {
    for waiting in ["Terminating:Wait", "Warmed:Pending:Wait"] {
        let group = Group::new();
        let mut count = 0;
        group.aws.group().fault = Some(Box::new(move |_| {
            count += 1;
            [Some(refusal(400, "Throttling", "Rate exceeded")), None, None]
                .into_iter()
                .nth(count % 3)
                .flatten()
        }));
        let _agent = group.agent("");
        group.aws.scale_in(&group.cloud, "Terminating");
        group.scene.wait_until_drained();
        sleep(2.0);
        assert!(group.aws.calls("CompleteLifecycleAction").is_empty());

        group.aws.group().state = waiting;

        group.wait_until_completed();
    }
}

#[test]
fn a_longer_window_gets_heartbeats_and_an_incomplete_drain_completes_the_hook_too() {
    let group = Group::new();
    group.scene.pod("stuck").never_stops().start();
    group.aws.group().timeout = 6;
    let agent = group.agent("--window scale-in=14s");

    group.aws.scale_in(&group.cloud, "Terminating:Wait");

    let (result, completed) = (agent.result(), group.wait_until_completed());
    assert!(result["outcome"] == "incomplete" && completed > seconds(&result["deadline"]) - 0.6);
    let beats = group.aws.calls("RecordLifecycleActionHeartbeat").into_iter().map(|call| call.at);
    let times: Vec<_> = [seconds(&result["startedAt"])].into_iter().chain(beats).chain([completed]).collect();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 6.0), "the hook timed out: {times:?}");
}

#[test]
fn a_window_is_cut_to_what_heartbeats_can_gain_and_check_says_so() {
    let group = Group::new();
    group.scene.pod("web").needs(3).start();
    group.aws.group().timeout = 30;
    let agent = group.agent("--window scale-in=1h");

    group.aws.scale_in(&group.cloud, "Terminating:Wait");

    let result = agent.result();
    assert_within("the window", seconds(&result["deadline"]) - seconds(&result["startedAt"]), 2990.0..3000.1);
    let findings = group.check().args(["--window", "scale-in=1h"]).run().with_status(0).stdout;
    assert_has(&answer(&findings, "lifecycle hook"), &["warn", "50m at most"]);
}

#[test]
fn an_agent_that_is_restarted_again_and_again_completes_it_once_and_not_early() {
    let group = Group::new();
    let web = group.scene.pod("web").needs(6).start();
    group.aws.group().has_other_hook = true;
    group.aws.scale_in(&group.cloud, "Terminating:Wait");

    for life in [0.0, 0.1, 0.3, 1.0].into_iter().cycle().take_while(|_| !web.is_gone()) {
        let _agent = group.agent("");
        sleep(life);
    }
    let agent = group.agent("");
    let completed = group.wait_until_completed();
    drop(agent);

    group.agent("").wait_for_log("no longer waits on it");
    assert!(
        group.aws.completions().len() == 1 && Some(completed) > group.scene.calls_by("admin").stopped(&web)
    );
}

#[test]
fn no_failure_at_aws_keeps_a_pod_or_shows_a_secret() {
    type Fault = fn() -> Reply;
    let faults: [(Fault, &str); 5] = [
        (|| Reply::Hang, "AWS cannot be reached"),
        (|| Reply::text(200, "<html>"), "it is not XML"),
        (|| Reply::Stream(Box::new(Endless(0.0))), "longer than 1 MiB"),
        (|| refusal(403, "SignatureDoesNotMatch", "AKID-profile, hunter2-token"), "SignatureDoesNotMatch"),
        (|| Reply::text(200, "<DescribeAutoScalingInstancesResponse/>"), "in no Auto Scaling group"),
    ];
    for (reply, warning) in faults {
        let group = Group::new();
        let web = group.scene.pod("web").start();
        group.aws.group().fault = Some(Box::new(move |_| Some(reply())));
        group.aws.scale_in(&group.cloud, "Terminating:Wait");

        let agent = group.agent("--log-level debug");

        assert!(agent.result()["outcome"] == "drained" && web.is_gone());
        agent.wait_for_log(warning);
        assert!(!agent.log().contains("hunter2") && !agent.log().contains("AKID"));
    }
}

#[test]
fn credentials_come_from_the_first_source_that_is_set_up() {
    let group = Group::new();
    let token = group.scene.write("token", "irsa\n");
    let pod_identity = Recorder::start(None, |_| Reply::text(200, issued("AKID-pod")));
    let sources = [
        ("profile", vec![]),
        (
            "pod",
            vec![
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", pod_identity.server.url()),
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.clone()),
            ],
        ),
        (
            "irsa",
            vec![("AWS_ROLE_ARN", "arn:aws:iam::1:role/a".into()), ("AWS_WEB_IDENTITY_TOKEN_FILE", token)],
        ),
        (
            "variables",
            vec![("AWS_ACCESS_KEY_ID", "AKID-variables".into()), ("AWS_SECRET_ACCESS_KEY", "s".into())],
        ),
    ];
    let mut check = group.check();
    for (source, variables) in sources {
        let findings = check.envs(variables).run().with_status(0).stdout;

        assert_has(&answer(&findings, "lifecycle hook"), &["ok", "spot & größer+1", "timeout of 5m"]);
        let last = group.aws.group().calls.pop().unwrap();
        assert_has(
            last.request.header("authorization").unwrap(),
            &[&format!("=AKID-{source}/"), "/eu-west-1/autoscaling/"],
        );
    }
    assert_eq!(pod_identity.requests()[0].header("authorization"), Some("irsa"));
}

#[test]
fn credentials_are_at_hand_when_the_drain_has_stopped_their_source() {
    let group = Group::new();
    let pod_identity =
        Recorder::start(
            None,
            |nth| if nth == 0 { Reply::text(200, issued("AKID-pod")) } else { Reply::Reset },
        );
    let mut command = group.aws.aim(group.scene.agent_command(&group.cloud, ""));
    let _agent = command.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", pod_identity.server.url()).start();
    wait_until("the credentials", || !pod_identity.requests().is_empty());

    group.aws.scale_in(&group.cloud, "Terminating:Wait");

    group.wait_until_completed();
}

#[test]
fn check_fails_on_a_missing_hook_or_no_credentials_and_passes_outside_a_group() {
    let group = Group::new();
    let said =
        |check: &mut Command, status| answer(&check.run().with_status(status).stdout, "lifecycle hook");

    assert_has(&said(group.check().args(["--lifecycle-hook", "other"]), 1), &["no termination hook"]);
    group.cloud.set("/latest/meta-data/instance-id", 200, "i-alone");
    assert_has(&said(&mut group.check(), 0), &["in no Auto Scaling group"]);
    group.cloud.set(PROFILE, 404, "");
    assert_has(&said(&mut group.check(), 1), &["no AWS credentials: the instance profile"]);
}

#[test]
fn moto_accepts_the_signature_and_the_encoding_and_its_replies_are_read() {
    let (group, port) = (Group::new(), free_port().to_string());
    let (tools, url) =
        (std::env::var("TESTBED_TOOLS").unwrap() + "-moto/bin", format!("http://127.0.0.1:{port}"));
    let moto = Command::new(format!("{tools}/moto_server")).args(["-p", &port]).start();
    moto.wait_for_log("Running on");
    let made = tool(&format!("{tools}/python"), &[&repository("tests/fixtures/moto_group.py"), &url, HOOK]);
    let [instance, key, secret] = made.split_whitespace().collect::<Vec<_>>().try_into().unwrap();
    group.cloud.set("/latest/meta-data/instance-id", 200, instance);
    let check = |secret: &str| {
        let variables = [
            ("AWS_ENDPOINT_URL_AUTO_SCALING", &*url),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", secret),
        ];
        answer(&group.check().envs(variables).run().stdout, "lifecycle hook")
    };

    assert_has(&check(secret), &["ok", "group spot & größer+1, with a timeout of 7m"]);
    assert_has(&check("wrong"), &["FAIL", "SignatureDoesNotMatch"]);
}

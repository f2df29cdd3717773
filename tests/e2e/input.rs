//! Bad flags, variables, kubeconfigs and names, and the forms in which people really save them.

use crate::prelude::*;

#[test]
fn a_bad_flag_is_status_2_and_one_line() {
    let faults = [
        ("--window preemption=soon", "--window", "such as 30s"),
        (
            "--on eviction=drain",
            "--on",
            "preemption, maintenance, scale-in, rebalance, pause, shutdown, signal",
        ),
        ("--on pause=wait", "--on", "ignore, report, cordon, drain"),
        ("--provider nimbus", "--provider", "aws, gce, azure, alibaba, tencent, none"),
        ("--exclude-selector a=b=c", "--exclude-selector", "label selector"),
        ("--listen everywhere", "--listen", "ADDRESS:PORT"),
        ("--node-nam x", "--node-nam", "--node-name"),
        ("--webhook-template {{nod}}", "--webhook-template", "there is no nod"),
        ("--enable-rebalance-draining=true", "aws-node-termination-handler", "--on rebalance=drain"),
        ("-drainOnFreezeEvent", "aks-node-termination-handler", "--on pause=drain"),
        ("--in-cluster", "Google", "--kubeconfig"),
    ];
    for (words, names, accepts) in faults {
        assert_has(&last_call(&format!("run --provider none {words}")).run().complaint(2), &[names, accepts]);
    }
    assert_has(
        &last_call("drain --deadline 2001-01-01T00:00:00Z").run().complaint(2),
        &["--deadline", "passed"],
    );
    assert_has(
        &last_call("run --provider none").env("LAST_CALL_REMOVAL", "maybe").run().complaint(2),
        &["LAST_CALL_REMOVAL", "auto, delete, evict"],
    );
}

#[test]
fn a_no_execute_taint_is_refused_with_the_reason() {
    assert_has(
        &last_call("run --provider none --taint going:NoExecute").run().complaint(2),
        &["--taint", "out of order"],
    );
}

#[test]
fn a_webhooks_secrets_are_in_no_complaint_and_no_help() {
    let flags = [
        "--webhook-url hunter2",
        "--webhook-url-file https://hunter2",
        "--webhook-header hunter2",
        "--webhook-header Key: hunter2",
        "-webhook.url=https://hunter2",
    ];
    for words in flags {
        let complaint = last_call(&format!("run --provider none --node-name n {words}")).run().complaint(2);
        assert!(complaint.contains("webhook") && !complaint.contains("hunter2"), "{complaint}");
    }
    let help =
        last_call("drain --help").env("LAST_CALL_WEBHOOK_URL", "https://hunter2").run().with_status(0).stdout;
    assert!(help.contains("Examples:") && !help.contains("hunter2"));
}

#[test]
fn version_and_completions_are_printed() {
    assert_eq!(
        last_call("--version").run().with_status(0).stdout,
        concat!("last-call ", env!("CARGO_PKG_VERSION"), "\n")
    );
    let shells = [
        ("bash", "COMPREPLY"),
        ("zsh", "#compdef"),
        ("fish", "__fish"),
        ("elvish", "edit:completion"),
        ("PowerShell", "Register-ArgumentCompleter"),
    ];
    for (shell, idiom) in shells {
        assert_has(
            &last_call(&format!("completions {shell}")).run().with_status(0).stdout,
            &["deadline", idiom],
        );
    }
}

#[test]
fn the_given_name_is_used_exactly_and_a_wrong_one_fails() {
    let scene = Scene::new();
    scene.edit_node(&json!({"metadata": {"labels": {"kubernetes.io/hostname": "ip-10-0-1-7"}}}));
    let web = scene.pod("web").start();

    for words in [
        "run --provider none --node-name ip-10-0-1-7",
        "drain ip-10-0-1-7 --deadline 1m",
        "restore ip-10-0-1-7",
    ] {
        assert_has(
            &scene.command(words).run().with_status(1).stderr,
            &["node \"ip-10-0-1-7\" not found; set --node-name"],
        );
    }
    assert!(scene.calls().writes().is_empty());

    let mut drain = scene.command("drain --deadline 1m");
    drain
        .env("NODE_NAME", "ip-10-0-1-7")
        .env("LAST_CALL_NODE_NAME", format!(" {}\r", scene.node))
        .env("LAST_CALL_TAINT", "")
        .run()
        .with_status(0);
    assert!(web.is_gone());
}

#[test]
fn a_missing_or_broken_kubeconfig_or_a_refused_credential_is_status_1() {
    let scene = Scene::new();
    let good = scene.kubeconfig_for("token: hunter2");
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh, \
        args: [-c, 'echo hunter2; echo expired >&2; exit 1']}";
    let faults = [
        ("/nonexistent".into(), "No such file"),
        (
            scene.write("broken", good.replace("kind: Config", "kind: [").replace("contexts", "\tcontexts")),
            "cannot be read",
        ),
        (scene.write("half-utf-16", [0xff, 0xfe, b'a']), "UTF-16"),
        (scene.write("empty", ""), "--context"),
        (scene.write("no-ca", good.replace("ca.crt", "missing.crt")), "credential cannot be loaded"),
        (scene.write("plugin", scene.kubeconfig_for(plugin)), "exit status: 1: expired"),
        (scene.write("refused", &good), "was refused: Unauthorized (401)"),
    ];
    for (file, cause) in faults {
        let complaint = scene.command(&format!("drain --deadline 1m --kubeconfig {file}")).run().complaint(1);
        assert!(complaint.contains(&file) || cause.contains("401"), "{complaint}");
        assert!(complaint.contains(cause) && !complaint.contains("hunter2"), "{complaint}");
        assert_has(
            &scene.command(&format!("run --provider none --kubeconfig {file}")).run().with_status(1).stderr,
            &[cause],
        );
    }
    assert_has(&last_call("drain n").run().complaint(1), &["no kubeconfig", "--kubeconfig"]);
    assert_has(&scene.command("drain --context other").run().complaint(1), &["other", "get-contexts"]);
    scene.deny(&[("list", "pods")]);
    assert_has(
        &scene.command("drain --deadline 1m").run().complaint(1),
        &["was refused", "docs/security.md"],
    );
    assert!(scene.calls().writes().is_empty());
}

#[test]
fn short_help_fits_on_a_screen_and_long_help_has_the_rest_in_named_groups() {
    for command in ["", "run", "check", "drain", "restore", "status", "audit", "simulate"] {
        let help = |flag| {
            let words = command.split_whitespace().chain([flag]);
            std::process::Command::new(process::binary())
                .args(words)
                .env("COLUMNS", "80")
                .run()
                .with_status(0)
                .stdout
        };
        let (short, long) = (help("-h"), help("--help"));

        assert!(short.lines().count() < 24 && short.lines().all(|line| line.len() <= 80), "{short}");
        assert_has(&short, &[&format!("Example: last-call {command}")]);
        let ungrouped = long
            .split_once("Options:")
            .unwrap()
            .1
            .lines()
            .take_while(|line| !line.starts_with(char::is_alphabetic));
        let flags =
            ungrouped.filter(|line| line.trim_start().starts_with('-') && !line.starts_with("        "));
        for flag in flags.flat_map(str::split_whitespace).filter(|word| word.starts_with("--")) {
            assert_has(&short, &[flag]);
        }
    }
}

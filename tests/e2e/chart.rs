//! The chart and the image, on the real kubelet and under their own RBAC.

use reqwest::Method;

use crate::prelude::*;
use crate::support::release::{Release, helm};
use crate::support::scene::SHIPPED_ROLE;
use crate::support::vm::packaged;

fn render(values: &str) -> Result<String, String> {
    helm(&format!("template last-call {} {values}", packaged(".tgz")))
}

pub fn token_of(agent: &Pod) -> String {
    tool("sh", &["-c", "cat /var/lib/kubelet/pods/$0/volumes/*projected/*/token", &agent.uid])
}

#[test]
fn the_default_install_is_ready_rolls_out_quietly_and_survives_an_upgrade_in_mid_drain() {
    let (scene, cloud) = (Scene::real(), Cloud::start("aws"));
    let web = scene.pod("web").needs(6).start();
    let dns = scene.pod("dns").system().needs(1).start();
    let release = Release::install(&scene, &cloud, "");
    let first = release.agent(None);
    let rules =
        |role| api::get(&format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{role}"))["rules"].clone();
    assert_eq!(rules("last-call"), rules(SHIPPED_ROLE));
    tool("kubectl", &["exec", "-n", "kube-system", &first.name, "--", "/last-call", "check"]);

    // A source that is down for good must not block it.
    cloud.set(AWS_EVENTS, 500, "");
    release.upgrade("--set logFormat=json");
    let second = release.agent(Some(&first));
    assert!(web.is_untouched() && !scene.is_cordoned());

    cloud.preempt(120.0);
    wait_until("the drain to begin", || web.is_deleted());
    release.upgrade("--set logFormat=text");
    scene.wait_until_drained();
    assert!(
        dns.noted(&scene, "sigterm") > web.noted(&scene, "finished")
            && web.noted(&scene, "finished").is_some()
    );

    let third = release.agent(Some(&second));
    assert_eq!(scene.pods_here().iter().map(Pod::of).collect::<Vec<_>>(), [third]);
    let calls = scene.calls_by("system:serviceaccount:kube-system:last-call");
    assert!(
        scene.is_cordoned() && calls.removals().len() == 2 && calls.0.iter().all(|call| call.code != 403)
    );
}

#[test]
fn as_non_root_it_drains_and_its_token_is_confined_to_its_own_node() {
    let (scene, cloud, receiver) = (Scene::real(), Cloud::start("gce"), Recorder::accepting());
    let other = scene.add_node("other");
    let (here, there) = (scene.pod("here").grace(5).start(), scene.pod("there").on(&other).create());
    scene.budget("here", "here", 0);
    let secret = json!({"metadata": {"name": scene.name}, "stringData": {"url": format!("{}/hunter2", receiver.server.url())}});
    api::create("/api/v1/namespaces/kube-system/secrets", &secret);
    let values = format!(
        "--set shutdownLock=false,confine.evictions=true,flowSchema.enabled=true,apiServer.host=localhost,taint=example.com/going=a:NoSchedule,annotation=example.com/gone,webhookSecret.name={},on.rebalance=cordon",
        scene.name
    );
    let release = Release::install(&scene, &cloud, &values);
    let agent = release.agent(None);
    let spec = agent.read().unwrap()["spec"].clone();
    assert!(
        spec["containers"][0]["securityContext"]["runAsNonRoot"] == true
            && !spec.to_string().contains("hostPath")
            && !spec.to_string().contains("hunter2")
    );
    let token = token_of(&agent);
    let level = api::get("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/last-call");
    wait_until("its own priority level", || {
        let reply = api::CLIENT
            .get(format!("{}{}", api::SERVER, scene.node_path()))
            .bearer_auth(&token)
            .send()
            .unwrap();
        reply.headers()["x-kubernetes-pf-prioritylevel-uid"] == text(&level["metadata"]["uid"])
    });
    let unbound = tool("kubectl", &["create", "token", "last-call", "-n", "kube-system"]);
    let status = |token: &str, method, path: String, body: &Value| {
        api::call(token.trim(), method, &format!("{path}?dryRun=All"), body).0
    };
    let attempts = |token: &str, pod: &Pod, node: &str| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
        [
            status(token, Method::DELETE, pod.path(), &Value::Null),
            status(
                token,
                Method::PATCH,
                format!("{}/status", pod.path()),
                &json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}),
            ),
            status(token, Method::POST, format!("{}/eviction", pod.path()), &eviction),
            status(
                token,
                Method::PATCH,
                format!("/api/v1/nodes/{node}"),
                &json!({"spec": {"unschedulable": true}}),
            ),
        ]
    };

    wait_until("the policies to refuse the other node", || attempts(&token, &there, &other) == [403; 4]);
    wait_until("the policies to allow its own", || {
        attempts(&token, &here, &scene.node) == [200, 200, 201, 200]
    });
    assert_eq!(attempts(&unbound, &here, &scene.node), [403; 4]);
    let (node, pod_status) = (scene.node_path(), here.path() + "/status");
    let node_status = node.clone() + "/status";
    let taint = |key, effect| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let forbidden = [
        (&node, json!({"metadata": {"labels": {"pool": "trusted"}}})),
        (&node_status, json!({"metadata": {"labels": {"kubernetes.io/os": null}}})),
        (&node, json!({"metadata": {"annotations": {"last-call/simulate": "x"}}})),
        (&node, json!({"metadata": {"finalizers": ["example.com/keep"]}})),
        (&node, json!({"spec": {"providerID": "x"}})),
        (&node, taint("other", "NoSchedule")),
        (&node, taint("example.com/going", "NoExecute")),
        (&node_status, unready.clone()),
        (&node_status, json!({"status": {"capacity": {"cpu": "999"}}})),
        (&pod_status, unready),
        (
            &pod_status,
            json!({"status": {"podIP": "192.0.2.9", "podIPs": [{"$patch": "replace"}, {"ip": "192.0.2.9"}]}}),
        ),
        (&pod_status, json!({"status": {"message": "x"}})),
    ];
    wait_until("the policy on Nodes", || status(&token, Method::PATCH, node.clone(), &forbidden[0].1) == 403);
    for (path, change) in forbidden {
        assert_eq!(status(&token, Method::PATCH, path.clone(), &change), 403, "{change}");
    }

    cloud.preempt(30.0);
    scene.wait_until_drained();
    assert!(here.is_gone() && there.is_untouched() && agent.is_untouched());
    assert_has(&scene.marks().to_string(), &["example.com/going", "example.com/gone", LOAD_BALANCER_LABEL]);
    wait_until("both webhooks", || receiver.requests().len() == 2);
}

#[test]
fn the_token_may_detach_a_pod_and_put_it_back_and_change_no_other_label() {
    const OPTIONS: &str = "argocd.argoproj.io/sync-options";
    let (scene, cloud) = (Scene::real(), Cloud::start("aws"));
    let there = scene.pod("there").on(&scene.add_node("other")).create();
    let draft = scene.pod("web").annotated("a", "b").annotated(OPTIONS, "Validate=false");
    let app = App::deploy(&scene, draft, json!({}), 0).exposed(&json!({}));
    let (web, hash) = (&app.pods[0], app.all()[0]["metadata"]["labels"]["pod-template-hash"].clone());
    let release = Release::install(&scene, &cloud, "");
    let token = token_of(&release.agent(None));
    let status = |path: String, metadata: &Value| {
        api::call(&token, Method::PATCH, &format!("{path}?dryRun=All"), &json!({"metadata": metadata})).0
    };
    let detach = |saved: &Value, options| json!({"labels": {"pod-template-hash": null}, "annotations": {"last-call/released": saved, OPTIONS: options}});
    let allowed = detach(&hash, "Prune=false,Validate=false");
    let forbidden = [
        json!({"labels": {"app": "db"}}),
        json!({"labels": {"app": null}}),
        json!({"labels": {"admin": "true"}}),
        json!({"labels": {"pod-template-hash": "other"}}),
        json!({"labels": {"pod-template-hash": null}}),
        json!({"annotations": {"a": null}}),
        json!({"annotations": {"last-call/tier": "node"}}),
        json!({"annotations": {"last-call/released": "other"}}),
        json!({"annotations": {OPTIONS: "Prune=false,Validate=false"}}),
        json!({"finalizers": ["example.com/keep"]}),
        detach(&"other".into(), "Validate=false"),
        detach(&hash, "Force=true"),
    ];
    let (announce, own) = (json!({"annotations": {"last-call/deadline": "x"}}), || web.path() + "/status");

    wait_until("the policies", || {
        status(there.path() + "/status", &announce) == 403 && status(own(), &forbidden[0]) == 403
    });

    for change in &forbidden {
        assert_eq!(status(own(), change), 403, "{change}");
    }
    assert_eq!(
        [status(own(), &allowed), status(own(), &announce), status(web.path(), &allowed)],
        [200, 200, 403]
    );

    cloud.preempt(120.0);
    app.wait_until_detached(1);
    assert_eq!(status(own(), &forbidden[3]), 403);
    cloud.withdraw();
    app.wait_until_put_back();
    assert_eq!(web.annotation(OPTIONS), "Validate=false");
}

#[test]
fn a_misspelt_value_fails_and_every_setting_reaches_the_agent() {
    let scene = Scene::new();
    for wrong in [
        "metadataURL=x",
        "image.tags=1",
        "provider=gcp",
        "on.preemtion=drain",
        "on.pause=wait",
        "taint=a:NoExecute",
    ] {
        assert_has(&render(&format!("--set {wrong}")).unwrap_err(), &["schema"]);
    }
    assert_has(
        &render("--set replaceSelector=app,replace.enabled=false").unwrap_err(),
        &["needs replace.enabled"],
    );
    let values = "on: {pause: drain, maintenance: 'drain:10m'}\nwindow: [preemption=150s]\nmetadataUrl: http://127.0.0.1:1\nregularVmTimeout: 60\n\
        pollInterval: 2s\nlifecycleHook: down\nbeforeDrain: ['/a b,c', /d]\nafterDrain: /e\nnoticeOn: ['pause=label:a']\ntier: ['node=a=b,c=d', system=e]\ndaemonsets: keep\nexcludePods: [a/b, c/d]\nexcludeSelector: a=b\nreplaceSelector: a=b\nreplace: {enabled: true}\nannotation: a/b\nexcludeFromLoadBalancers: false\n\
        dryRun: server\nclusterName: prod\nwebhookTemplate: '{{ text }}'\nwebhookSecret: {name: hook}\nextraArgs: [--removal=delete]\n\
        extraEnv: [{name: LAST_CALL_TAINT, value: none}]\nnodeSelector: {pool: spot}\nimagePullSecrets: [{name: pull}]\n\
        image: {tag: 20250101}\nextraVolumes: [{name: ca}]\nextraVolumeMounts: [{name: ca, mountPath: /ca}]\n";

    let manifests =
        render(&format!("--kube-version 1.29.0 -f {}", scene.write("values.yaml", values))).unwrap();

    let expected = [
        "maintenance=drain:10m,pause=drain",
        "a/b,c/d",
        r"/a b,c\n/d",
        "node=a=b,c=d;system=e",
        "LOAD_BALANCERS, value: \"false\"",
        "--removal=delete",
        "pool: spot",
        "name: pull",
        "last-call:20250101\"",
        "mountPath: /ca",
        "apparmor",
    ];
    assert_has(&manifests, &expected);
    assert!(
        !manifests.contains("ValidatingAdmissionPolicy") && manifests.matches("LAST_CALL_TAINT").count() == 1
    );
    let help = last_call("run --provider none --help").run().stdout;
    let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split([' ', '[']).next());
    for flag in flags.filter(|flag| {
        !flag.ends_with("-file") && !["node-name", "kubeconfig", "context", "provider"].contains(flag)
    }) {
        assert_has(&manifests, &[&format!("LAST_CALL_{}", flag.replace('-', "_").to_uppercase())]);
    }
}

#[test]
fn each_value_changes_what_is_rendered() {
    let _seat = Scene::new();
    let monitoring = "podMonitor.enabled=true,prometheusRule.enabled=true,webhookSecret.name=hook";
    let values = [
        ("image.repository=example.com/a", "image: \"example.com/a:"),
        (
            "image.digest=sha256:0123456789abcdef0123456789abcdef",
            concat!(env!("CARGO_PKG_VERSION"), "@sha256:0123456789abcdef"),
        ),
        ("nameOverride=other", "name: last-call-other\n"),
        ("fullnameOverride=other", "serviceAccountName: other\n"),
        ("commonLabels.team=7", "        team: \"7\""),
        ("serviceAccount.name=other", "system:serviceaccount:default:other'"),
        ("serviceAccount.create=false,serviceAccount.name=other", "kind: ServiceAccount, name: other"),
        ("securityContext.readOnlyRootFilesystem=false", "readOnlyRootFilesystem: false"),
        ("podSecurityContext.fsGroup=7", "fsGroup: 7"),
        ("shutdownLock=false,podSecurityContext.runAsUser=1000000", "            runAsUser: 1000000"),
        ("flowSchema.enabled=true,flowSchema.shares=7", "nominalConcurrencyShares: 7"),
        ("hostNetwork=false", "hostNetwork: false"),
        ("dnsPolicy=ClusterFirst", "dnsPolicy: ClusterFirst"),
        ("confine.nodeKeys={a/b}", r#"\"a/b\"]"#),
        ("extraArgs={--taint,a/b:NoSchedule}", r#"\"a/b\"]"#),
        ("extraEnv[0].name=LAST_CALL_ANNOTATION,extraEnv[0].value=a/b", r#"\"a/b\"]"#),
        ("image.pullPolicy=Never", "imagePullPolicy: Never"),
        ("release=true", "RELEASE, value: \"true\""),
        ("systemPodGracePeriod=7s", "GRACE_PERIOD, value: \"7s\""),
        ("systemNamespaces={a,b}", "NAMESPACES, value: \"a,b\""),
        ("removal=evict", "REMOVAL, value: \"evict\""),
        ("deregistrationDelay=7s", "DELAY, value: \"7s\""),
        ("seLinuxOptions.type=super_t", "type: super_t"),
        ("serviceAccount.annotations.a=b", "a: b"),
        ("hookTimeout=7s", "HOOK_TIMEOUT, value: \"7s\""),
        ("taint=none", "TAINT, value: \"none\""),
        ("logLevel=debug", "LEVEL, value: \"debug\""),
        ("replace.enabled=false", "REPLACE, value: \"false\""),
        ("replace.enabled=false", "mayDetach, expression: \"false\""),
        ("listen=127.0.0.1:7", "httpGet: {host: \"127.0.0.1\""),
        ("webhookSecret.urlKey=a", "key: \"a\"}"),
        ("webhookSecret.headersKey=a", "key: \"a\", optional"),
        ("apiServer.host=a", "SERVICE_HOST, value: \"a\""),
        ("apiServer.host=a,apiServer.port=7", "SERVICE_PORT, value: \"7\""),
        ("podMonitor.labels.a=b", "a: b"),
        ("podMonitor.interval=7s", "interval: 7s"),
        ("prometheusRule.labels.a=b", "a: b"),
        ("resources.requests.cpu=7m", "cpu: 7m"),
        ("affinity.nodeAffinity.a=b", "nodeAffinity:"),
        ("tolerations[0].key=a", "- key: a"),
        ("priorityClassName=a", "priorityClassName: \"a\""),
        ("terminationGracePeriodSeconds=7", "terminationGracePeriodSeconds: 7"),
        ("updateStrategy.type=OnDelete", "updateStrategy: {type: OnDelete}"),
        ("podAnnotations.a=b", "a: b"),
        ("podLabels.a=b", "a: b"),
        ("extraEnv[0].name=A", "- name: A\n"),
        ("extraVolumes[0].name=a", "- name: a\n"),
    ];
    let usual = render(&format!("--set {monitoring}")).unwrap();
    for (value, effect) in values {
        assert!(!usual.contains(effect), "{effect} is there without {value}");
        assert_has(&render(&format!("--set {monitoring},{value}")).unwrap(), &[effect]);
    }
    for (value, lost) in [
        ("listen=off", "readinessProbe"),
        ("confine.enabled=false", "ValidatingAdmissionPolicy"),
        ("rbac.create=false", "ClusterRole"),
        ("serviceAccount.create=false,serviceAccount.name=a", "\nkind: ServiceAccount"),
        ("enabled=false", "kind:"),
    ] {
        assert!(
            usual.contains(lost) && !render(&format!("--set {value}")).unwrap().contains(lost),
            "{value}"
        );
    }
}

#[test]
fn it_works_as_a_subchart_and_with_only_the_values_that_the_first_release_had() {
    let scene = Scene::new();
    let parent = scene.folder.join("parent");
    std::fs::create_dir_all(parent.join("charts")).unwrap();
    std::fs::copy(packaged(".tgz"), parent.join("charts/last-call.tgz")).unwrap();
    let dependency = "dependencies: [{name: last-call, version: '*', condition: last-call.enabled}]";
    scene.write("parent/Chart.yaml", format!("apiVersion: v2\nname: parent\nversion: 1.0.0\n{dependency}"));
    let as_subchart =
        |values| helm(&format!("template infra {} --set global.a=b,{values}", parent.display())).unwrap();
    assert_has(&as_subchart("last-call.enabled=true"), &["kind: DaemonSet", "name: infra-last-call"]);
    assert_eq!(as_subchart("last-call.enabled=false").trim(), "");

    let newer = "enabled nameOverride fullnameOverride commonLabels serviceAccount rbac replace tier beforeDrain afterDrain \
        hostNetwork dnsPolicy securityContext podSecurityContext seLinuxOptions confine.nodeKeys image.digest flowSchema";
    let unset: Vec<_> = newer.split(' ').map(|value| format!("{value}=null")).collect();
    assert_eq!(render(&format!("--set {}", unset.join(","))), render(""));
}

#[test]
fn a_key_whose_entries_are_all_commented_out_renders_as_if_it_were_left_out() {
    let scene = Scene::new();
    let with =
        |values: &str| render(&format!("--kube-version 1.30.0 -f {}", scene.write("values.yaml", values)));
    let keys = "apiServer confine podMonitor prometheusRule nodeSelector podAnnotations podLabels extraArgs extraEnv \
        extraVolumes extraVolumeMounts shutdownLock dbusFolder rbac serviceAccount replace flowSchema webhookSecret";

    for key in keys.split(' ') {
        assert_eq!(with(&format!("{key}:\n  # a: b\n")).unwrap(), with("").unwrap(), "{key}");
    }
    for (section, key) in [("confine", "evictions"), ("podMonitor", "labels"), ("prometheusRule", "labels")] {
        let enabled = format!("{section}:\n  enabled: true\n");
        assert_eq!(with(&format!("{enabled}  {key}:\n")).unwrap(), with(&enabled).unwrap(), "{section}");
    }
    assert_has(&with("updateStrategy:\n").unwrap(), &["kind: DaemonSet"]);
    assert_has(&with("image:\n").unwrap_err(), &["image.repository is empty"]);
}

#[test]
fn the_charts_readme_has_every_value() {
    let [values, readme] = ["values.yaml", "README.md"]
        .map(|file| std::fs::read_to_string(repository(&format!("charts/last-call/{file}"))).unwrap());
    let keys =
        values.lines().filter(|line| !line.starts_with(['#', ' '])).filter_map(|line| line.split_once(':'));
    for key in keys.map(|(key, _)| key.trim_matches('"')) {
        assert!(readme.contains(&format!("`{key}`")) || readme.contains(&format!("`{key}.")), "{key}");
    }
}

#[test]
fn the_plain_manifests_are_accepted_and_the_checksums_hold() {
    tool(
        "kubectl",
        &[
            "apply",
            "--dry-run=server",
            "--server-side",
            "--force-conflicts",
            "-f",
            &packaged("last-call.yaml"),
        ],
    );
    assert_eq!(
        tool("sh", &["-c", "cd ${0%/*} && sha256sum -c SHA256SUMS", &packaged("SHA256SUMS")])
            .matches(": OK")
            .count(),
        11
    );
}

#[test]
fn the_alert_rules_pass_promtool() {
    let manifests = render("--set podMonitor.enabled=true,prometheusRule.enabled=true").unwrap();
    assert_has(&manifests, &["kind: PodMonitor", "alert: LastCallNotArmed"]);

    tool("promtool", &["check", "rules", &repository("charts/last-call/files/alerts.yaml")]);
    tool("promtool", &["test", "rules", &repository("tests/fixtures/alert-tests.yaml")]);
}

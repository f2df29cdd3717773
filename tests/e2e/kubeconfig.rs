//! Kubeconfigs as people have them, the ways to the API server, and certificates that cannot be used.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::prelude::*;
use crate::support::http::Server;
use crate::support::pki::Identity;
use crate::support::process::{Ended, binary};

fn dry_run(scene: &Scene, kubeconfig: &str) -> Ended {
    scene.command("drain --dry-run").env("KUBECONFIG", scene.write("form", kubeconfig)).run()
}

/// The scene's kubeconfig, with one more line for its cluster.
fn with_cluster(scene: &Scene, line: &str) -> String {
    scene
        .kubeconfig_for(&format!("token: {}", scene.token))
        .replace("contexts:", &format!("    {line}\ncontexts:"))
}

#[test]
fn kubeconfigs_work_as_people_save_them() {
    let scene = Scene::new();
    let good = std::fs::read_to_string(scene.kubeconfig()).unwrap();
    let (cluster, user) = good.split_once("users:").unwrap();
    let utf_16: Vec<u8> = format!("\u{feff}{good}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let parts = [
        scene.write("user", format!("current-context: \"\"\nusers:{user}")),
        scene.write("cluster", cluster),
        scene.write("loser", "current-context: other\n"),
    ];
    let variants = [
        scene.write("windows", format!("\u{feff}{}", good.replace('\n', "\r\n"))),
        scene.write("spaces", good.replace('\n', "  \n\n")),
        scene.write("powershell", utf_16),
        format!(":/nonexistent: {} \r", parts.join(":")),
    ];
    for variant in variants {
        scene.command("drain --dry-run").env("KUBECONFIG", variant).run().with_status(0);
    }
    let elsewhere =
        scene.write("elsewhere", good.replace("current-context: scene", "current-context: other"));
    scene.command(&format!("drain --dry-run --kubeconfig {elsewhere} --context scene")).run().with_status(0);
}

#[test]
fn fields_mean_what_they_mean_to_kubectl() {
    let scene = Scene::new();
    let (token, file) = (&scene.token, scene.write("token", format!("{}\r\n", scene.token)));
    let ca = testbed().join("ca.crt").display().to_string();
    let wrapped = format!("certificate-authority-data: {}", json!(tool("base64", &[&ca])));
    let empty = "client-certificate-data: '', client-key-data: '', client-certificate: '', client-key: '', tokenFile: ''";
    let forms = [
        scene.kubeconfig_for(&format!("tokenFile: {file}")),
        scene.kubeconfig_for("tokenFile: token, token: stale"),
        scene.kubeconfig_for(&format!("token: {token}, {empty}, username: '', password: '', as: ''")),
        with_cluster(&scene, "tls-server-name: ''\n    proxy-url: ''\n    certificate-authority-data: ''"),
        with_cluster(&scene, &wrapped).replace(&ca, "''"),
    ];
    for form in forms {
        dry_run(&scene, &form).with_status(0);
        tool("kubectl", &["--kubeconfig", &scene.write("form", &form), "get", "node", &scene.node]);
    }
    dry_run(&scene, &with_cluster(&scene, "").replace("https://", "")).with_status(0);
    for server in ["''", "https://", "/", "'https://a b'"] {
        dry_run(&scene, &with_cluster(&scene, "").replace(&scene.server, server)).complaint(1);
    }
}

#[test]
fn the_proxy_that_the_environment_names_is_used_except_for_loopback() {
    let (scene, proxy) = (Scene::new(), Recorder::start(None, |_| Reply::text(403, "")));
    let drain = |words, kubeconfig: String| {
        let mut command = scene.command(words);
        command
            .env("KUBECONFIG", scene.write("form", kubeconfig))
            .env("HTTPS_PROXY", proxy.server.url())
            .run()
    };

    drain("drain --deadline 1s", with_cluster(&scene, "").replace("127.0.0.1", "api.example")).complaint(1);

    let tunnel = &proxy.requests()[0];
    assert_eq!((tunnel.method.as_str(), tunnel.target.as_str()), ("CONNECT", "api.example:443"));
    assert!(scene.calls().0.is_empty());
    drain("drain --dry-run", with_cluster(&scene, "")).with_status(0);
    assert!(proxy.requests().iter().all(|tunnel| tunnel.target == "api.example:443"));
}

/// Takes every client to the API server, whatever it asks for.
fn serve_socks(mut client: TcpStream) -> std::io::Result<u64> {
    for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        let length = client.read(&mut [0; 300])?;
        assert!(length >= 3);
        client.write_all(reply)?;
    }
    let mut server = TcpStream::connect("127.0.0.1:443")?;
    let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut from_server, &mut to_client));
    std::io::copy(&mut client, &mut server)
}

#[test]
fn a_socks_proxy_in_the_kubeconfig_is_used_also_for_loopback() {
    let (scene, listener) = (Scene::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let proxy = format!("proxy-url: socks5://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            std::thread::spawn(|| serve_socks(client));
        }
    });

    dry_run(&scene, &with_cluster(&scene, &proxy).replace(":443", ":1")).with_status(0);
}

#[test]
fn a_certificate_that_cannot_be_used_is_named_with_its_remedy() {
    let scene = Scene::new();
    let script = "cd $0; new='openssl req -newkey ec -nodes -subj /CN=a -pkeyopt ec_paramgen_curve'
        $new:P-521 -x509 -keyout p521.key -out p521.crt
        $new:P-256 -x509 -keyout ca.key -out ca.crt -addext subjectAltName=IP:127.0.0.1
        $new:P-256 -x509 -keyout leaf.key -out leaf.crt -CA p521.crt -CAkey p521.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        cp $1 v1.crt; cp ca.key v1.key";
    tool(
        "sh",
        &["-ec", script, &scene.folder.display().to_string(), &repository("tests/fixtures/x509-v1.crt")],
    );
    let identity = |name| Identity::at(&scene.folder.join(name));
    for (name, cause) in [("p521", "Issue it again with P-256"), ("v1", "X.509 version 1")] {
        let user = format!(
            "client-certificate: {}, client-key: {}",
            identity(name).certificate(),
            identity(name).key()
        );
        assert_has(&dry_run(&scene, &scene.kubeconfig_for(&user)).complaint(1), &[cause]);
    }
    let other_ca = with_cluster(&scene, "")
        .replace(&Identity::of_testbed("ca").certificate(), &identity("ca").certificate());
    assert_has(
        &dry_run(&scene, &other_ca).complaint(1),
        &["not signed by the kubeconfig's certificate-authority"],
    );
    for (name, ca, cause) in [("ca", "ca", "CA:FALSE"), ("leaf", "p521", "P-521")] {
        let server = Server::start(Some(identity(name).serving(None)), |_| Reply::text(500, ""));
        let kubeconfig = with_cluster(&scene, "")
            .replace(&scene.server, &server.url())
            .replace(&Identity::of_testbed("ca").certificate(), &identity(ca).certificate());
        let mut drain = scene.command("drain --deadline 1s");
        assert_has(&drain.env("KUBECONFIG", scene.write("form", kubeconfig)).run().complaint(1), &[cause]);
    }
}

#[test]
fn sighup_makes_the_agent_read_its_credential_again() {
    let (scene, successor, cloud) = (Scene::new(), Scene::extra(), Cloud::start("aws"));
    let web = scene.pod("web").start();
    let agent = scene.agent(&cloud, "--log-level debug");
    scene.write("kubeconfig", scene.kubeconfig_for(&format!("token: {}", successor.token)));
    sleep(1.1);

    agent.signal("HUP");

    agent.wait_for_log("loading the credential again");
    cloud.preempt(120.0);
    assert_eq!(agent.result()["outcome"], "drained");
    assert!(successor.calls().try_removal(&web).is_some() && scene.calls().to(&web).is_empty());
}

#[test]
fn in_a_pod_the_users_kubeconfig_beats_the_service_account_as_for_kubectl() {
    let scene = Scene::new();
    std::fs::create_dir(scene.folder.join(".kube")).unwrap();
    let in_a_pod = |kubeconfig: &str| {
        scene.write(".kube/config", kubeconfig);
        let variables = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "1")];
        last_call(&format!("drain {} --dry-run", scene.node)).envs(variables).env("HOME", &scene.folder).run()
    };

    in_a_pod(&with_cluster(&scene, "")).with_status(0);
    assert_has(&in_a_pod("kind: Config").complaint(1), &["the pod's service account"]);
}

#[test]
fn a_kubeconfig_may_come_from_a_pipe_and_a_file_of_another_kind_is_passed_over_or_named() {
    let scene = Scene::new();
    let other = scene
        .write("kubelet.conf", "{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1}");
    let piped = format!("{} drain {} --dry-run --kubeconfig <(cat $0)", binary(), scene.node);

    tool("bash", &["-c", &piped, &scene.kubeconfig()]);
    scene
        .command("drain --dry-run")
        .env("KUBECONFIG", format!("{other}:{}", scene.kubeconfig()))
        .run()
        .with_status(0);
    let complaint = scene.command("drain").env("KUBECONFIG", &other).run().complaint(1);
    assert_has(&complaint, &[&other, "KubeletConfiguration"]);
}

#[test]
fn on_a_terminal_a_plugin_may_wait_for_a_slow_login() {
    let scene = Scene::new();
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": scene.token}});
    let login = scene.write("login", format!("sleep 32; echo '{credential}'"));
    let user = format!(
        "exec: {{apiVersion: {version}, interactiveMode: IfAvailable, command: sh, args: [{login}]}}"
    );
    let kubeconfig = scene.write("slow", scene.kubeconfig_for(&user));

    let drain =
        crate::command::on_a_terminal(&scene, "", &format!("drain --dry-run --kubeconfig {kubeconfig}"));

    sleep(20.0);
    drain.end().with_status(0);
}

#[test]
fn an_oidc_token_is_sent_until_it_expires_and_then_the_remedy_is_named() {
    let scene = Scene::new();
    let with = |token: &str| {
        dry_run(
            &scene,
            &scene.kubeconfig_for(&format!("auth-provider: {{name: oidc, config: {{id-token: {token}}}}}")),
        )
    };
    // The claims are {"exp":1000000000}.
    let expired = "e30.eyJleHAiOjEwMDAwMDAwMDB9.c2ln";

    with(&scene.token).with_status(0);
    assert_has(&with(expired).complaint(1), &["/form", "has expired", "kubectl"]);
}

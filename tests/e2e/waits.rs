//! Nothing optional keeps a pod from going, and a 403 may pass.

use crate::prelude::*;

type Matcher = fn(&Request) -> bool;

#[test]
fn the_pause_for_load_balancers_ends_although_their_label_is_never_written() {
    for fault in [Fault::Status(500), Fault::Stall] {
        let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
        let web = scene.pod("web").start();
        let proxy = scene.proxy();
        let agent = scene.agent(&cloud, "--deregistration-delay 2s");
        proxy.only(|request| request.method == "PATCH" && request.path().contains("/nodes/"), fault);
        let began = now();

        agent.signal("USR1");

        assert_eq!(entry(&agent.result(), &web)["outcome"], "gone");
        assert_within(
            "its wait for the label and the pause",
            scene.calls().removal(&web).at - began,
            7.0..12.0,
        );
    }
}

#[test]
fn a_403_in_the_first_seconds_stops_no_command() {
    let by_label = |scene: &Scene| format!("drain -l kubernetes.io/hostname={} --deadline 1m", scene.node);
    let commands: [&dyn Fn(&Scene) -> String; 3] =
        [&|_| "drain --deadline 1m".into(), &|_| "drain".into(), &by_label];
    let firsts: [Matcher; 3] = [|_| true, |request| request.path() == "/api/v1/pods", is_removal];
    for (command, is_refused) in commands.into_iter().flat_map(|command| firsts.map(|first| (command, first)))
    {
        let mut scene = Scene::new();
        let web = scene.pod("web").start();
        let (proxy, since) = (scene.proxy(), std::sync::OnceLock::new());
        proxy.only(
            move |request| is_refused(request) && now() < since.get_or_init(now) + 2.0,
            Fault::Status(403),
        );

        scene.command(&command(&scene)).run().with_status(0);

        assert!(web.is_gone());
    }
}

#[test]
fn a_403_that_lasts_is_final_after_five_seconds_and_is_named() {
    let firsts: [(Matcher, i32); 2] = [(|_| true, 1), (is_removal, 3)];
    for (is_refused, status) in firsts {
        let mut scene = Scene::new();
        let web = scene.pod("web").start();
        let proxy = scene.proxy();
        let requests =
            proxy.record(move |request| if is_refused(request) { Fault::Status(403) } else { Fault::None });

        let ended = scene.command("drain").run().with_status(status);

        let requests = requests.lock().unwrap();
        let times: Vec<_> =
            requests.iter().filter(|request| is_refused(request)).map(|request| request.at).collect();
        assert_within("the time that it was tried", times[times.len() - 1] - times[0], 4.5..8.0);
        assert_has(&(ended.stdout + &ended.stderr), &["injected (403)"]);
        assert!(web.is_untouched());
    }
}

#[test]
fn an_agent_outlasts_a_403_at_its_start() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let (proxy, since) = (scene.proxy(), std::sync::OnceLock::new());
    proxy.only(move |_| now() < since.get_or_init(now) + 2.0, Fault::Status(403));

    let mut agent = scene.agent(&cloud, "");

    assert!(agent.is_running());
}

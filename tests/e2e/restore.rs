//! `restore` never silences a real notice by accident.

use crate::check::answer;
use crate::prelude::*;
use crate::status::{status, wait_for_reason};

fn has_notice(scene: &Scene, source: &str) -> bool {
    scene.record()["drain"]["notices"].to_string().contains(source)
}

#[test]
fn the_restore_after_a_game_day_leaves_a_real_preemption_alone_unless_it_is_forced() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let _agent = scene.agent(&cloud, "");
    wait_for_reason(&scene, "Armed");
    let web = App::serving(&scene, 1);
    let game_day = scene.command(&format!("simulate {} --yes --keep --deadline 10m", scene.node)).start();
    web.wait_until_detached(1);
    cloud.preempt(600.0);
    game_day.end();

    for flags in ["", "--dry-run", "--dry-run=server"] {
        let complaint = scene.command(&format!("restore {flags}")).run().complaint(1);
        assert_has(&complaint, &["left as it is", "preemption notice from aws/spot", "--force"]);
    }
    assert!(scene.is_cordoned() && web.detached() == 1 && has_notice(&scene, "spot"));

    let said = scene.command("restore --force").run().with_status(0).stdout;

    assert_has(&said, &["called off the preemption notice from aws/spot"]);
    wait_until("the agent to see it", || !scene.is_cordoned() && scene.record()["restored"].is_null());
    let notice = &status(&scene, 0)["notices"][0];
    assert!(notice["kind"] == "preemption" && notice["calledOff"] == true, "{notice}");
    let table = scene.command(&format!("status {}", scene.node)).run().stdout;
    assert_has(&answer(&table, &scene.node), &["preemption", "called-off"]);
}

#[test]
fn a_preemption_that_comes_between_its_read_and_its_write_is_left_alone_too() {
    let (mut scene, cloud) = (Scene::new(), Cloud::start("aws"));
    scene.command("drain").run().with_status(0);
    let direct = scene.write("direct", scene.kubeconfig_for(&format!("token: {}", scene.token)));
    let _agent = scene.agent(&cloud, &format!("--kubeconfig {direct}"));
    let proxy = scene.proxy();
    proxy.only(|request| request.method == "PATCH", Fault::Status(503));
    let restore = scene.command("restore").start();
    restore.wait_for_log("patch node failed");

    cloud.preempt(600.0);
    wait_until("the notice", || has_notice(&scene, "spot"));
    proxy.heal();

    assert_has(&restore.end().with_status(1).stderr, &["left as it is", "preemption"]);
    assert!(scene.is_cordoned());
}

#[test]
fn any_other_notice_is_called_off_by_name_and_so_is_a_preemption_that_is_over() {
    let (scene, cloud) = (Scene::new(), Cloud::start("azure"));
    let _agent = scene.agent(&cloud, "");
    cloud.schedule(&[
        azure_event("reboot", "Reboot", Some(now() + 600.0)),
        azure_event("gone", "Preempt", None),
    ]);
    wait_until("both notices", || has_notice(&scene, "reboot") && has_notice(&scene, "gone"));
    let deadlines = scene.record()["notices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| seconds(&it["deadline"]))
        .reduce(f64::min);
    sleep(deadlines.unwrap() - now());

    assert_has(
        &scene.command("restore --dry-run").run().with_status(0).stdout,
        &["would call off the maintenance"],
    );
    let result = scene.command("restore -o json").run().with_status(0).json();

    let kinds: Vec<_> =
        result["calledOff"].as_array().unwrap().iter().map(|notice| text(&notice["kind"])).collect();
    assert_eq!(kinds, ["maintenance", "preemption"]);
}

#[test]
fn a_game_day_that_a_real_notice_ends_does_not_say_that_the_marks_are_off() {
    let (scene, cloud) = (Scene::new(), Cloud::start("aws"));
    let slow = scene.pod("slow").grace(90).never_stops().start();
    let _agent = scene.agent(&cloud, "");
    wait_for_reason(&scene, "Armed");
    let game_day = scene.command(&format!("simulate {} --yes", scene.node)).start();
    wait_until("the drain", || slow.is_deleted());

    cloud.preempt(120.0);

    let said = game_day.end().with_status(3).stdout;
    assert!(
        said.contains("stays marked") && !said.contains("marks are off") && scene.is_cordoned(),
        "{said}"
    );
}

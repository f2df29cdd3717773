//! Requests that fail, to nginx and gunicorn.

use serde_json::json;

use super::forecast::Forecast;
use super::{AFTERMATH, Counts, compare};
use crate::support::kube_proxy::Client;
use crate::support::pod::Draft;
use crate::support::pool::{Handler, Pool};
use crate::support::scene::Scene;
use crate::support::{api, now, sleep, software};

type Server = for<'a> fn(&'a Scene, &str, u32) -> Draft<'a>;

const SERVERS: [(&str, Server); 2] = [("nginx", software::nginx), ("gunicorn", gunicorn)];
/// How long after the notice the node that stays has room for [`NO_ROOM`].
const ROOM_AFTER: f64 = 60.0;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    replicas: usize,
    has_budget: bool,
    is_recreated: bool,
    starts_in: u32,
}

const ONE: Shape = Shape { name: "one", replicas: 1, has_budget: false, is_recreated: false, starts_in: 0 };
const TWO: Shape = Shape { name: "two", replicas: 2, ..ONE };
const BUDGETED: Shape = Shape { name: "budgeted", has_budget: true, ..ONE };
const SLOW: Shape = Shape { name: "slow", replicas: 2, has_budget: true, starts_in: 20, ..ONE };
/// Nothing can keep it up, and `audit` must say so.
const RECREATE: Shape = Shape { name: "recreate", is_recreated: true, starts_in: 10, ..ONE };
const NO_ROOM: Shape = Shape { name: "no-room", ..ONE };

fn gunicorn<'a>(scene: &'a Scene, name: &str, starts_in: u32) -> Draft<'a> {
    software::web_server(scene, name, starts_in, "exec gunicorn --bind :80 wsgiref.simple_server:demo_app")
}

pub fn web() {
    let [short, long] = compare([30.0, 120.0], |handler, window| {
        let pool = Pool::boot(1);
        pool.add_system_pods();
        let shapes =
            [ONE, TWO, BUDGETED, SLOW, RECREATE].into_iter().chain((window > ROOM_AFTER).then_some(NO_ROOM));
        let services = deploy(&pool, shapes);
        play(pool, services, handler, window)
    });
    for shape in [ONE, TWO, BUDGETED, NO_ROOM] {
        short.expect_none(shape.name);
        long.expect_none(shape.name);
    }
    long.expect_no_worse(SLOW.name, 0);
}

/// On a node with no system pods, whose regular tier has the whole window.
pub fn slow() {
    let [short] = compare([30.0], |handler, window| {
        let pool = Pool::boot(1);
        let services = deploy(&pool, [SLOW]);
        play(pool, services, handler, window)
    });
    short.expect_no_worse(SLOW.name, 0);
}

/// Two machines get their notice in the same moment. Each has one of the two replicas.
pub fn pool() {
    let compared = compare([30.0, 120.0], |handler, window| {
        let pool = Pool::boot(2);
        pool.add_system_pods();
        let cordon = |nth: usize, is_on: bool| {
            let node = format!("/api/v1/nodes/{}", pool.machines[nth].name);
            api::patch(&node, &json!({"spec": {"unschedulable": is_on}}));
        };
        cordon(1, true);
        let services = deploy(&pool, [Shape { name: "spread", ..ONE }]);
        pool.wait_until_ready();
        cordon(0, true);
        cordon(1, false);
        for (name, _) in &services {
            let path = format!("/apis/apps/v1/namespaces/{}/deployments/{name}", pool.scene.name);
            api::patch(&path, &json!({"spec": {"replicas": 2}}));
        }
        pool.wait_until_ready();
        cordon(0, false);
        play(pool, services, handler, window)
    });
    for compared in compared {
        compared.expect_none("");
    }
}

/// Each shape with each server. Returns the Services' names and addresses.
fn deploy(pool: &Pool, shapes: impl IntoIterator<Item = Shape>) -> Vec<(String, String)> {
    let room = json!({"metadata": {"labels": {"room": pool.scene.name}}});
    api::patch(&format!("/api/v1/nodes/{}", pool.machines[0].name), &room);
    let mut services = Vec::new();
    for shape in shapes {
        for (program, server) in SERVERS {
            let name = format!("{}-{program}", shape.name);
            let mut pod = server(&pool.scene, &name, shape.starts_in);
            if shape.name == NO_ROOM.name {
                pod = pod.set(&["spec", "nodeSelector", "room"], &*pool.scene.name);
            }
            let strategy = if shape.is_recreated { "Recreate" } else { "RollingUpdate" };
            pool.deploy(
                pod,
                "Deployment",
                json!({"replicas": shape.replicas, "strategy": {"type": strategy}}),
            );
            if shape.has_budget {
                pool.scene.add_budget(&name, &name, json!({"minAvailable": 1}));
            }
            services.push((name.clone(), pool.expose(&name, 80)));
        }
    }
    services
}

fn play(mut pool: Pool, services: Vec<(String, String)>, handler: Option<Handler>, window: f64) -> Counts {
    pool.open();
    let waits_for_room = services.iter().any(|(name, _)| name.starts_with(NO_ROOM.name));
    let make_room = |scene: &Scene| scene.edit_node(&json!({"metadata": {"labels": {"room": scene.name}}}));
    let nodes: Vec<_> = pool.machines.iter().map(|machine| machine.name.clone()).collect();
    let begin = || {
        let forecast = (handler == Some(Handler::LastCall)).then(|| Forecast::take(&nodes, window));
        (forecast, services.iter().map(|(_, address)| Client::start(address)).collect::<Vec<_>>(), now())
    };
    let (forecast, clients, noticed) = pool.lose(handler, window, begin, |scene, elapsed| {
        if (ROOM_AFTER..ROOM_AFTER + 1.0).contains(&elapsed) {
            make_room(scene);
        }
    });
    if waits_for_room && handler.is_some() {
        sleep(noticed + ROOM_AFTER - now());
        make_room(&pool.scene);
    }
    sleep(AFTERMATH);
    clients.iter().for_each(Client::pause);
    let failed =
        services.into_iter().zip(clients).map(|((name, _), client)| (name, client.stop().failed)).collect();
    if let Some(forecast) = forecast {
        forecast.judge(&pool.scene, noticed, &failed);
    }
    failed
}

//! Commits and tasks that are lost: a database under Patroni, and Celery with Redis.
//!
//! Their clients are pods on the node that stays, and note in the diary what they have done.

use std::collections::BTreeSet;

use serde_json::json;

use super::{AFTERMATH, Counts, compare};
use crate::support::distance::forward;
use crate::support::pod::Draft;
use crate::support::pool::{Handler, Pool};
use crate::support::software::debian;
use crate::support::{api, now, repository, sleep, testbed, wait_until};

/// The address that all nodes share.
const HOST: &str = "192.0.2.1";

/// From the first task to the notice, which then comes just after the second has been sent. Celery 5.2 itself loses
/// a task that is sent in the moment after its SIGTERM, whoever sends that signal.
const HEAD_START: f64 = 2.4;

/// In tenths of a second. Under either handler a failover takes about 3 s or about 4 s, by chance: from 2.8 to 4.2 s in all.
const FAILOVER_SPREAD: usize = 14;

/// A Celery worker with one replica, and the default settings.
struct Worker {
    name: &'static str,
    task_seconds: u32,
    starts_in: u32,
    has_metrics_service: bool,
}

const WORKERS: [Worker; 2] = [
    Worker { name: "celery", task_seconds: 3, starts_in: 0, has_metrics_service: false },
    Worker { name: "celery-slow", task_seconds: 15, starts_in: 20, has_metrics_service: true },
];

pub fn state() {
    let api_port = forward(HOST, 443, 0.0);
    for compared in compare([30.0, 120.0], |handler, window| play(api_port, handler, window)) {
        compared.expect_none("lost");
        compared.expect_no_worse("without writes", FAILOVER_SPREAD);
    }
}

fn play(api_port: u16, handler: Option<Handler>, window: f64) -> Counts {
    let mut pool = Pool::boot(1);
    pool.add_system_pods();
    let diary = testbed().join("diary").join(&pool.scene.name);
    let lines = |file: &str| -> Vec<String> {
        std::fs::read_to_string(diary.join(file)).unwrap_or_default().lines().map(String::from).collect()
    };
    let database = deploy_patroni(&pool, api_port);
    deploy_celery(&pool);
    pool.open();
    running(&pool, "writer", &format!("exec python3 /scripts/writer.py {database}")).create();
    wait_until("a replica that streams", || lines("commits").len() > 10);

    let start_tasks = || {
        std::fs::write(diary.join("begin"), "").unwrap();
        wait_until("a task on each worker", || {
            WORKERS.iter().all(|it| !lines(&format!("{}.begun", it.name)).is_empty())
        });
        sleep(HEAD_START);
        now()
    };
    let noticed = pool.lose(handler, window, start_tasks, |_, _| {});
    sleep(AFTERMATH);
    let ended = now();
    std::fs::write(diary.join("end"), "").unwrap();
    wait_until("the count of the rows", || !lines("lost").is_empty());

    let commits = lines("commits").into_iter().map(|time| time.parse::<f64>().unwrap());
    let times: Vec<_> = [noticed]
        .into_iter()
        .chain(commits.filter(|time| (noticed..ended).contains(time)))
        .chain([ended])
        .collect();
    let without: f64 = times.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > 1.0).sum();
    let mut counts = Counts::from([
        (
            "patroni, tenths of a second without writes".into(),
            format!("{:.0}", 10.0 * without).parse().unwrap(),
        ),
        ("patroni, lost commits".into(), lines("lost")[0].parse().unwrap()),
    ]);
    for Worker { name, task_seconds, .. } in WORKERS {
        let [sent, begun, done] = ["sent", "begun", "done"]
            .map(|what| move || BTreeSet::from_iter(lines(&format!("{name}.{what}"))));
        let mut progress = (0, now());
        while sent() != done() && now() < progress.1 + f64::from(task_seconds) + 10.0 {
            sleep(0.5);
            let steps = begun().len() + done().len();
            progress = if steps > progress.0 { (steps, now()) } else { progress };
        }
        // With no handler the pod is never replaced, and what is still in the queue is not lost.
        let taken = if handler.is_some() { sent() } else { begun() };
        counts.insert(format!("{name}, lost tasks"), taken.difference(&done()).count());
    }
    counts
}

/// On the node that stays, unless it is deployed.
fn running<'a>(pool: &'a Pool, name: &str, script: &str) -> Draft<'a> {
    let scripts =
        json!({"name": "scripts", "hostPath": {"path": repository("benches/drain/outage/scripts")}});
    let mut pod =
        debian(&pool.scene, name, &format!("export PYTHONDONTWRITEBYTECODE=1\n{script}")).volume(&scripts);
    let mounts = pod.object["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap();
    mounts.push(json!({"name": "scripts", "mountPath": "/scripts", "readOnly": true}));
    pod
}

/// The leader runs on the machine. The replica starts on the node that stays, once that is open. Returns the address.
fn deploy_patroni(pool: &Pool, api_port: u16) -> String {
    const RBAC: &str = "apis/rbac.authorization.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "resources": ["pods", "endpoints", "configmaps", "services"], "verbs": ["*"]});
    pool.create("api/v1", "serviceaccounts", &json!({"metadata": {"name": "db"}}));
    pool.create(RBAC, "roles", &json!({"metadata": {"name": "db"}, "rules": [rule]}));
    let (role_ref, subjects) =
        (json!({"kind": "Role", "name": "db"}), json!([{"kind": "ServiceAccount", "name": "db"}]));
    pool.create(
        RBAC,
        "rolebindings",
        &json!({"metadata": {"name": "db"}, "roleRef": role_ref, "subjects": subjects}),
    );

    let script = format!(
        "export KUBERNETES_SERVICE_HOST={HOST} KUBERNETES_SERVICE_PORT={api_port} PATRONI_NAME=$(hostname)
        export PATRONI_KUBERNETES_NAMESPACE={} PATRONI_KUBERNETES_POD_IP=$POD_IP PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
        export PATRONI_RESTAPI_CONNECT_ADDRESS=$POD_IP:8008 PATRONI_POSTGRESQL_CONNECT_ADDRESS=$POD_IP:5432
        exec patroni /scripts/patroni.yaml",
        pool.scene.name
    );
    let term =
        json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"});
    let mut pod = running(pool, "db", &script)
        .set(&["metadata", "labels", "cluster-name"], "db")
        .set(&["spec", "serviceAccountName"], "db")
        .set(&["spec", "automountServiceAccountToken"], true)
        .set(&["spec", "securityContext", "runAsUser"], 999)
        .set(
            &["spec", "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution"],
            json!([term]),
        );
    let container = &mut pod.object["spec"]["containers"][0];
    container["env"] = json!([{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]);
    container["readinessProbe"] =
        json!({"httpGet": {"port": 8008, "path": "/readiness"}, "periodSeconds": 1});
    pool.deploy(pod, "StatefulSet", json!({"replicas": 2}));
    let address = pool.add_service("db", json!({"ports": [{"name": "postgresql", "port": 5432}]}));
    wait_until("the leader", || {
        api::find(&format!("/api/v1/namespaces/{}/pods/db-1", pool.scene.name)).is_some()
    });
    address
}

fn deploy_celery(pool: &Pool) {
    running(pool, "redis", "exec redis-server --protected-mode no --save ''").create();
    let redis = pool.expose("redis", 6379);
    for Worker { name, task_seconds, starts_in, has_metrics_service } in WORKERS {
        let settings =
            format!("cd /scripts; export BROKER=redis://{redis} QUEUE={name} TASK_SECONDS={task_seconds}");
        let script = format!(
            "{settings}; until redis-cli -h {redis} ping; do sleep 0.2; done; sleep {starts_in}; exec python3 -m celery -A tasks worker --concurrency 2"
        );
        let mut worker = running(pool, name, &script);
        let probe = json!({"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 2});
        worker.object["spec"]["containers"][0]["readinessProbe"] = probe;
        pool.deploy(worker, "Deployment", json!({}));
        if has_metrics_service {
            pool.add_service(
                name,
                json!({"selector": {"app": name}, "ports": [{"name": "metrics", "port": 9808}]}),
            );
        }
        running(pool, &format!("{name}-sender"), &format!("{settings}; exec python3 tasks.py")).create();
    }
}

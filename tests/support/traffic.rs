//! A client that sends HTTP requests to a namespace's Services, by their EndpointSlices, as kube-proxy would route them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::Value;

use super::api::{self, text};
use super::{now, sleep};

/// Between two requests to one Service.
pub const INTERVAL: f64 = 0.1;

pub struct Traffic {
    is_over: Arc<AtomicBool>,
    clients: BTreeMap<&'static str, JoinHandle<Tally>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sent: usize,
    pub failed: usize,
}

impl Traffic {
    pub fn start(namespace: &str, services: &[&'static str]) -> Self {
        let is_over = Arc::<AtomicBool>::default();
        let clients = services.iter().map(|&service| {
            let (namespace, is_over) = (namespace.to_owned(), is_over.clone());
            (service, std::thread::spawn(move || call(&namespace, service, &is_over)))
        });
        Self { clients: clients.collect(), is_over }
    }

    pub fn stop(mut self) -> BTreeMap<&'static str, Tally> {
        self.is_over.store(true, Relaxed);
        let clients = std::mem::take(&mut self.clients).into_iter();
        clients.map(|(service, client)| (service, client.join().unwrap())).collect()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}

/// The Ready endpoints, or failing those, the ones that still serve while they terminate.
pub fn addresses(namespace: &str, service: &str) -> Vec<String> {
    let slices = api::list(&format!(
        "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector=kubernetes.io/service-name={service}"
    ));
    let that_are = |condition: &str| {
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        let chosen = endpoints.filter(|endpoint| endpoint["conditions"][condition] == Value::Bool(true));
        chosen.map(|endpoint| text(&endpoint["addresses"][0])).collect::<Vec<_>>()
    };
    Some(that_are("ready")).filter(|ready| !ready.is_empty()).unwrap_or_else(|| that_are("serving"))
}

/// Nothing is retried. A client that has fallen behind catches up, so every run sends as many requests.
fn call(namespace: &str, service: &str, is_over: &AtomicBool) -> Tally {
    let client = Client::builder().no_proxy().timeout(Duration::from_secs(2)).build().unwrap();
    let (mut tally, mut due) = (Tally::default(), now());
    while !is_over.load(Relaxed) {
        let address = addresses(namespace, service).into_iter().cycle().nth(tally.sent);
        let reply = address.and_then(|address| client.get(format!("http://{address}/")).send().ok());
        tally.sent += 1;
        tally.failed += usize::from(!reply.is_some_and(|reply| reply.status().is_success()));
        due += INTERVAL;
        sleep(due - now());
    }
    tally
}

//! The floor: a bare client that is handed the pods, and only marks and deletes them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::support::pki::{Identity, provider};
use crate::support::pod::Pod;
use crate::support::{now, sleep, timestamp};

/// As many as last-call has in flight.
const CONNECTIONS: usize = 16;

type Wire = BufReader<StreamOwned<ClientConnection, TcpStream>>;

/// A pod's next step.
pub enum Step<'a> {
    /// Takes it out of its ReplicaSet.
    Detach(&'a Pod),
    MarkAndDelete(&'a Pod),
}

pub fn mark_and_delete(port: u16, token: &str, pods: &[Pod]) {
    take_steps(port, token, pods.iter().map(Step::MarkAndDelete));
}

pub fn take_steps<'a>(port: u16, token: &str, steps: impl Iterator<Item = Step<'a>> + Send) {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let config =
        Arc::new(builder.with_root_certificates(Identity::of_testbed("ca").as_roots()).with_no_client_auth());
    let queue = Mutex::new(steps);
    let work = || {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        let session = ClientConnection::new(config.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        let mut wire = BufReader::new(StreamOwned::new(session, socket));
        for step in std::iter::from_fn(|| queue.lock().unwrap().next()) {
            step.take(&mut wire, token);
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..CONNECTIONS {
            threads.spawn(work);
        }
    });
}

impl Step<'_> {
    fn take(&self, wire: &mut Wire, token: &str) {
        let (Self::Detach(pod) | Self::MarkAndDelete(pod)) = self;
        let (uid, time, patch) = (&pod.uid, timestamp(now().floor()), format!("PATCH {}/status", pod.path()));
        if let Self::Detach(_) = self {
            let detach = format!(r#"{{"metadata":{{"uid":"{uid}","labels":{{"pod-template-hash":null}}}}}}"#);
            return call(wire, token, &patch, "merge-patch+json", &detach);
        }
        let condition =
            format!(r#"{{"type":"DisruptionTarget","status":"True","lastTransitionTime":"{time}"}}"#);
        let mark = format!(r#"{{"metadata":{{"uid":"{uid}"}},"status":{{"conditions":[{condition}]}}}}"#);
        call(wire, token, &patch, "strategic-merge-patch+json", &mark);
        let delete = format!(r#"{{"gracePeriodSeconds":27,"preconditions":{{"uid":"{uid}"}}}}"#);
        call(wire, token, &format!("DELETE {}", pod.path()), "json", &delete);
    }
}

fn call(wire: &mut Wire, token: &str, line: &str, kind: &str, body: &str) {
    let head = format!(
        "host: api\r\nauthorization: Bearer {token}\r\ncontent-type: application/{kind}\r\ncontent-length: {}",
        body.len()
    );
    loop {
        wire.get_mut().write_all(format!("{line} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        match read_reply(wire) {
            200 => return,
            429 => sleep(1.0),
            status => panic!("{line}: {status}"),
        }
    }
}

fn read_reply(wire: &mut Wire) -> u16 {
    let line = |wire: &mut Wire| wire.lines().next().unwrap().unwrap();
    let skip = |wire: &mut Wire, length: usize| wire.read_exact(&mut vec![0; length]).unwrap();
    let head: Vec<_> = std::iter::repeat_with(|| line(wire)).take_while(|line| !line.is_empty()).collect();
    match head.iter().find_map(|line| line.strip_prefix("Content-Length: ")) {
        Some(length) => skip(wire, length.parse().unwrap()),
        None => loop {
            let length = usize::from_str_radix(&line(wire), 16).unwrap();
            skip(wire, length + "\r\n".len());
            if length == 0 {
                break;
            }
        },
    }
    head[0].split(' ').nth(1).unwrap().parse().unwrap()
}

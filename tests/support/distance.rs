//! An API server that is far away.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;

use super::{now, sleep};

/// A port that leads to `port` over this round trip. Handshakes pay it too, TCP's included.
pub fn distant_port(port: u16, round_trip: f64) -> u16 {
    forward("127.0.0.1", port, round_trip)
}

/// A port at `address` that leads to `port` on loopback.
pub fn forward(address: &str, port: u16, round_trip: f64) -> u16 {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let own = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            std::thread::spawn(move || {
                sleep(round_trip);
                let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
                relay(near.try_clone().unwrap(), far.try_clone().unwrap(), round_trip / 2.0);
                relay(far, near, round_trip / 2.0);
            });
        }
    });
    own
}

fn relay(mut from: TcpStream, mut to: TcpStream, delay: f64) {
    let (sender, in_flight) = mpsc::channel();
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut chunk = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut chunk) {
            sender.send((now() + delay, chunk[..length].to_vec())).ok();
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in in_flight {
            sleep(due - now());
            to.write_all(&bytes).ok();
        }
        to.shutdown(Shutdown::Both).ok();
    });
}

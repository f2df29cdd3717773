//! A small HTTP server on loopback that can misbehave in ways that a library would not let it.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{now, sleep};

#[derive(Clone, Debug)]
pub struct Request {
    pub at: f64,
    pub method: String,
    /// With the query.
    pub target: String,
    /// Names are in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.target.split(['?', '&']).skip(1).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

pub enum Reply {
    Whole(u16, Vec<(String, String)>, Vec<u8>),
    Stream(Box<dyn Read>),
    /// Say nothing, and keep the connection open.
    Hang,
    Reset,
}

impl Reply {
    pub fn text(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self::Whole(status, Vec::new(), body.into())
    }

    pub fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        if let Self::Whole(_, headers, _) = &mut self {
            headers.push((name.into(), value.to_string()));
        }
        self
    }
}

type Handler = dyn Fn(&Request) -> Reply + Send + Sync;

pub struct Server {
    pub port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    handler: Box<Handler>,
    tls: Mutex<Option<Arc<ServerConfig>>>,
    listener: Mutex<Option<TcpListener>>,
    connections: Mutex<Vec<Arc<Connection>>>,
}

struct Connection {
    socket: TcpStream,
    stalled: AtomicBool,
}

/// Below the kernel's ephemeral range, so that a port that is closed for a while stays free.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, SeqCst)
}

impl Server {
    pub fn start(
        tls: Option<Arc<ServerConfig>>,
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared {
            handler: Box::new(handler),
            tls: tls.into(),
            listener: None.into(),
            connections: Mutex::default(),
        };
        let server = Self { port: free_port(), shared: Arc::new(shared) };
        server.open();
        server
    }

    pub fn url(&self) -> String {
        let scheme = if self.shared.tls.lock().unwrap().is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    pub fn open(&self) {
        let mut slot = self.shared.listener.lock().unwrap();
        if slot.is_some() {
            return;
        }
        let listener = super::wait_for("the port", || TcpListener::bind(("127.0.0.1", self.port)).ok());
        *slot = Some(listener.try_clone().unwrap());
        let shared = self.shared.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let shared = shared.clone();
                std::thread::spawn(move || shared.serve(socket));
            }
        });
    }

    /// Drops every connection, and refuses new ones until `open`.
    pub fn close(&self) {
        if let Some(listener) = self.shared.listener.lock().unwrap().take() {
            socket2::SockRef::from(&listener).shutdown(Shutdown::Both).ok();
        }
        self.drop_connections();
    }

    pub fn open_connections(&self) -> usize {
        self.shared.connections.lock().unwrap().len()
    }

    pub fn drop_connections(&self) {
        for connection in self.shared.connections.lock().unwrap().iter() {
            connection.socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// The connections that are open now never carry another byte. New ones work.
    pub fn stall_connections(&self) {
        for connection in self.shared.connections.lock().unwrap().iter() {
            connection.stalled.store(true, SeqCst);
        }
    }

    pub fn set_tls(&self, config: Arc<ServerConfig>) {
        *self.shared.tls.lock().unwrap() = Some(config);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn serve(&self, mut socket: TcpStream) {
        socket.set_nodelay(true).ok();
        let connection = Arc::new(Connection { socket: socket.try_clone().unwrap(), stalled: false.into() });
        self.connections.lock().unwrap().push(connection.clone());
        let tls = self.tls.lock().unwrap().clone();
        let _ = match tls {
            Some(config) => self
                .converse(&connection, &mut StreamOwned::new(ServerConnection::new(config).unwrap(), socket)),
            None => self.converse(&connection, &mut socket),
        };
        self.connections.lock().unwrap().retain(|other| !Arc::ptr_eq(other, &connection));
    }

    fn converse(&self, connection: &Connection, wire: &mut (impl Read + Write)) -> io::Result<()> {
        let stalled = || connection.stalled.load(SeqCst);
        loop {
            let request = read_request(wire)?;
            match if stalled() { Reply::Hang } else { (self.handler)(&request) } {
                Reply::Reset => {
                    return socket2::SockRef::from(&connection.socket).set_linger(Some(Duration::ZERO));
                }
                Reply::Whole(status, headers, body) if !stalled() => {
                    let headers = headers
                        .iter()
                        .map(|(name, value)| format!("{name}: {value}\r\n"))
                        .collect::<Vec<_>>()
                        .concat();
                    let head =
                        format!("HTTP/1.1 {status} Reply\r\n{headers}content-length: {}\r\n\r\n", body.len());
                    wire.write_all(&[head.as_bytes(), &body].concat())?;
                    continue;
                }
                Reply::Stream(mut body) => {
                    wire.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")?;
                    let mut chunk = vec![0; 1 << 16];
                    let mut length = 1;
                    while length > 0 {
                        length = body.read(&mut chunk)?;
                        if stalled() {
                            break;
                        }
                        wire.write_all(
                            &[format!("{length:x}\r\n").as_bytes(), &chunk[..length], b"\r\n"].concat(),
                        )?;
                    }
                    if !stalled() {
                        continue;
                    }
                }
                Reply::Whole(..) | Reply::Hang => {}
            }
            return io::copy(wire, &mut io::sink()).map(drop);
        }
    }
}

fn read_request(wire: &mut impl Read) -> io::Result<Request> {
    let mut bytes = Vec::new();
    loop {
        let mut chunk = [0; 4096];
        match wire.read(&mut chunk)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => bytes.extend(&chunk[..length]),
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(&bytes).map_err(io::Error::other)? else {
            continue;
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers: HashMap<_, _> =
            head.headers.iter().map(|header| (header.name.to_lowercase(), text(header.value))).collect();
        if bytes.len() - start >= headers.get("content-length").map_or(0, |length| length.parse().unwrap()) {
            let (method, target) = (head.method.unwrap().into(), head.path.unwrap().into());
            return Ok(Request { at: now(), method, target, headers, body: text(&bytes[start..]) });
        }
    }
}

/// A body that never ends, and comes at one chunk every so many seconds.
pub struct Endless(pub f64);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        sleep(self.0);
        buffer.fill(b' ');
        Ok(buffer.len())
    }
}

/// A body that comes in twenty pieces, spread over so many seconds.
pub struct Trickle {
    body: io::Cursor<Vec<u8>>,
    seconds: f64,
}

impl Trickle {
    pub fn new(body: Vec<u8>, seconds: f64) -> Self {
        Self { body: io::Cursor::new(body), seconds }
    }
}

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        sleep(self.seconds / 20.0);
        let piece = self.body.get_ref().len().div_ceil(20).min(buffer.len());
        self.body.read(&mut buffer[..piece])
    }
}

/// A server that notes every request, and answers the nth as `reply` says.
pub struct Recorder {
    pub server: Server,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Recorder {
    pub fn start(
        tls: Option<Arc<ServerConfig>>,
        reply: impl Fn(usize) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let noted = requests.clone();
        let server = Server::start(tls, move |request| {
            let mut noted = noted.lock().unwrap();
            noted.push(request.clone());
            reply(noted.len() - 1)
        });
        Self { server, requests }
    }

    pub fn accepting() -> Self {
        Self::start(None, |_| Reply::text(200, "ok"))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

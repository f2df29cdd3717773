//! Keeps a drain of many nodes within the process's limit on open files.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{AcquireError, Semaphore, SemaphorePermit};

/// The most that every version of macOS grants. It is enough for 1,500 nodes at once.
const MAX_FILES: usize = 10_240;

static CONNECTIONS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(max_connections()));

/// Raises the soft limit, which is often 1,024, to the hard one. Call it before the first connection.
pub fn raise_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(MAX_FILES as u64);
    if limit.current.is_some_and(|current| current < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).ok();
    }
}

/// How many connections to the API server may be open. A quarter of the limit is left for hooks, webhooks and files.
pub fn max_connections() -> usize {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    limit.unwrap_or(MAX_FILES).min(MAX_FILES) / 4 * 3
}

/// Permission to have one connection open.
pub struct Permit {
    _permit: SemaphorePermit<'static>,
}

impl Permit {
    /// Waits while [`max_connections`] are open.
    pub async fn acquire() -> Result<Self, AcquireError> {
        Ok(Self { _permit: CONNECTIONS.acquire().await? })
    }

    pub fn attach<S>(self, stream: S) -> Counted<S> {
        Counted { stream, _permit: self }
    }
}

/// A connection that gives its permit back when it closes. hyper's pool has no limit on open connections.
pub struct Counted<S> {
    stream: S,
    _permit: Permit,
}

impl<S: Connection> Connection for Counted<S> {
    fn connected(&self) -> Connected {
        self.stream.connected()
    }
}

impl<S: Read + Unpin> Read for Counted<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: Write + Unpin> Write for Counted<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

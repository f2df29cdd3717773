//! A hook that is a program. It is run without a shell, and only its standard input depends on the drain.

use std::future::pending;
use std::process::Stdio;

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};

use super::{Hook, Payload};
use crate::model::HookCall;

/// How much of its standard error is quoted if it fails.
const MAX_COMPLAINT: usize = 1024;

pub struct ProgramHook {
    pub program: String,
    pub arguments: Vec<String>,
    pub payload: Payload,
}

#[async_trait]
impl Hook for ProgramHook {
    fn name(&self) -> &str {
        &self.program
    }

    fn obstacle(&self) -> Option<String> {
        which::which(&self.program).err().map(|_| "there is no such program, or it is not executable".into())
    }

    async fn run(&self, call: &HookCall) -> Result<(), String> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut group =
            ProcessGroup(command.spawn().map_err(|error| format!("it cannot be started: {error}"))?);
        let (stdin, stderr, mut complaint) = (group.0.stdin.take(), group.0.stderr.take(), Vec::new());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // It need not read its input.
                stdin.write_all(((self.payload)(call) + "\n").as_bytes()).await.ok();
            }
        };
        // Only its exit ends the wait: a process that it leaves behind may keep the pipes open.
        let status = tokio::select! {
            biased;
            ((), (), never) = async { tokio::join!(feed, keep_start(stderr, &mut complaint), pending()) } => never,
            status = group.0.wait() => status,
        };
        match status.map_err(|error| error.to_string())? {
            status if status.success() => Ok(()),
            status if complaint.is_empty() => Err(status.to_string()),
            status => Err(format!("{status}; it said: {}", String::from_utf8_lossy(&complaint).trim())),
        }
    }
}

/// Reads to the end, so that the program never blocks on a full pipe.
async fn keep_start(stderr: Option<ChildStderr>, kept: &mut Vec<u8>) {
    let Some(mut stderr) = stderr else { return };
    (&mut stderr).take(MAX_COMPLAINT as u64).read_to_end(kept).await.ok();
    tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.ok();
}

/// Kills a program that is still running when it is dropped, with the processes that it has started.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

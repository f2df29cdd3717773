//! Stand-ins for a scenario's hooks, and for what keeps its machine waiting. They note what happens when.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::world::{World, wait};
use crate::hold::{Hold, Ticket};
use crate::hook::{Hook, Hooks};
use crate::model::{ActiveNotice, Clearance, Held, HookCall};
use crate::node::ANNOTATION;

pub const HOOK_TIMEOUT: f64 = 10.0;

pub struct HookRun {
    pub is_before: bool,
    pub began: f64,
    /// When it finished or was stopped.
    pub ended: Option<f64>,
    /// The node's record said that it had finished already.
    pub is_repeat: bool,
}

pub fn hooks(world: &World) -> Hooks {
    let hook = |takes| Arc::new(TimedHook { world: world.clone(), takes }) as Arc<dyn Hook>;
    let (before, after) = world.scenario.hooks.unzip();
    Hooks {
        before: before.map(hook).into_iter().collect(),
        after: after.map(hook).into_iter().collect(),
        timeout: Duration::from_secs_f64(HOOK_TIMEOUT),
    }
}

struct TimedHook {
    world: World,
    takes: f64,
}

/// Notes the end of the run at this index.
struct Running<'a>(&'a World, usize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let now = self.0.now();
        if let Some(run) = self.0.state().hook_runs.get_mut(self.1) {
            run.ended = Some(now);
        }
    }
}

#[async_trait]
impl Hook for TimedHook {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn obstacle(&self) -> Option<String> {
        None
    }

    async fn run(&self, call: &HookCall) -> Result<(), String> {
        let _running = {
            let (began, mut state) = (self.world.now(), self.world.state());
            let is_repeat = state.node()["metadata"]["annotations"][ANNOTATION]
                .to_string()
                .contains(&String::from(call.id));
            state.hook_runs.push(HookRun { is_before: call.result.is_none(), began, ended: None, is_repeat });
            Running(&self.world, state.hook_runs.len() - 1)
        };
        wait(self.takes).await;
        Ok(())
    }
}

/// Lets the machine go when a lifecycle hook would. The token is cancelled when its process is killed.
pub struct MachineHold(pub World, pub CancellationToken);

#[async_trait]
impl Hold for MachineHold {
    fn is_for(&self, _: &ActiveNotice) -> bool {
        true
    }

    async fn keep(&self, mut ticket: Ticket) {
        let Self(world, killed) = self;
        if ticket.cleared(|held: &Held| matches!(held.clearance, Clearance::Ended(_))).await
            && !killed.is_cancelled()
        {
            world.note(format_args!("== the machine is let go"));
            let now = world.now();
            world.state().let_go.push(now);
        }
    }
}

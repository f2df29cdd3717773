//! `last-call simulate`

use std::time::Duration;

use clap::Args;
use futures::StreamExt;

use super::operator::ConnectionFlags;
use super::output::OutputFlags;
use super::pod_flags::PodFlags;
use super::{ExitStatus, Failure, confirm, interrupts, names, program, values};
use crate::clock::Moment;
use crate::cluster::{Cluster, NodeError};
use crate::drain::Survey;
use crate::fleet::{Agents, GameDay, Selection};
use crate::format::span;
use crate::model::{DrainSpec, Kind, Plan, Profile, Simulation};
use crate::progress::Reporter;
use crate::report::{self, Format, output};

pub const EXAMPLES: &str = "\
The node's pods really go, by the agent's own settings. Flags for pods only change the plan that is shown.

Examples:
  last-call simulate node-1
  last-call simulate node-1 --deadline 30s --yes -o json";

#[derive(Args)]
pub struct Flags {
    /// The node whose agent gets the notice
    #[arg(value_name = "NODE", value_parser = names::node)]
    name: String,

    /// preemption, maintenance, scale-in, rebalance, pause, shutdown or signal
    #[arg(long, default_value = "preemption", value_parser = values::choice::<Kind>)]
    kind: Kind,

    /// The time from the notice until the machine would go
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::lead_time)]
    deadline: Duration,

    /// Leave the node drained, until a restore or until 15 minutes after the deadline
    #[arg(long)]
    keep: bool,

    /// Do not ask first
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub async fn execute(flags: Flags, reporter: &Reporter) -> Result<ExitStatus, Failure> {
    let (name, display) = (&flags.name, flags.output.display(&flags.name));
    let fleet = flags.connection.connect(reporter).await?;
    let cluster = fleet.node(name, reporter);
    let node = cluster.find_node(fleet.lookup_timeout).await.map_err(Selection::explain)?;
    let agents = Agents::find(&fleet, std::slice::from_ref(&node), reporter).await;
    let mut game_day = GameDay::new(&cluster, &node, &agents, flags.kind, reporter)?;
    let agent = agents.profile(&node).unwrap_or_default();
    if !flags.yes {
        if !output::is_interactive() {
            return Err(Failure::Usage(
                "the node's pods really go, and there is no terminal to ask on; pass --yes".into(),
            ));
        }
        let mut context = report::wrap("Cluster: ", cluster.client.target());
        context.extend(report::timeline(
            name,
            &flags.plan(&cluster, &agent, fleet.lookup_timeout).await?,
            None,
        ));
        confirm(
            context,
            format!("The machine stays, but these pods really go.\nSend the notice to node {name}?"),
        )
        .await?;
    }
    let plan = flags.plan(&cluster, &agent, fleet.lookup_timeout).await?;

    display.show(reporter);
    let mut signals = interrupts()?;
    let played = Box::pin(game_day.play(plan, signals.next())).await;
    let is_kept = flags.keep && played.is_ok();
    let withdrawn = if is_kept { Ok(true) } else { game_day.withdraw().await };
    reporter.close();

    let report = played?;
    let ending = if is_kept {
        let lapse = span(Simulation::LAPSE);
        format!("The notice stands until {lapse} after its deadline, or until: {} restore {name}", program())
    } else if matches!(withdrawn, Ok(true)) {
        format!(
            "The notice is withdrawn. The node stays marked for another reason: see {} status {name}",
            program()
        )
    } else {
        "The notice is withdrawn, and its marks are off the node.".into()
    };
    let ending = withdrawn.is_ok().then(|| report::wrap("", &ending));
    match flags.output.output {
        Format::Text => output::print(report::summary(&report).into_iter().chain(ending.unwrap_or_default())),
        Format::Json => output::print_json(&report),
    }
    withdrawn?;
    Ok(report.outcome.into())
}

impl Flags {
    /// For a notice that is sent now.
    async fn plan(
        &self,
        cluster: &Cluster,
        agent: &Profile,
        lookup_timeout: Duration,
    ) -> Result<Plan, NodeError> {
        let mut survey =
            Survey::take(cluster, lookup_timeout).await.map_err(|error| NodeError::new(cluster, error))?;
        let (now, rules) = (Moment::now(), &self.pods.rules_of(agent));
        let spec = DrainSpec {
            cause: self.kind.to_string(),
            is_simulated: true,
            may_come_back: true,
            may_be_reboot: self.kind == Kind::Shutdown,
            ..DrainSpec::manual(now, Some(now + self.deadline))
        };
        let spec = spec.with_kubelet_grace(agent.kubelet_grace.filter(|_| self.kind == Kind::Preemption));
        let spec = cluster.with_kept_pods(spec).await;
        survey.read_workloads(cluster, rules, &spec).await;
        Ok(survey.plan(rules, &spec))
    }
}

//! The flags that subcommands share, grouped by the part that reads them.

#![expect(clippy::doc_markdown, reason = "the comments are the text of --help")]

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use reqwest::Url;

use super::values::{self, Maybe};
use super::{Failure, names, variable};
use crate::agent::Policy;
use crate::cluster::{Credentials, Search, kubelet};
use crate::hold::AwsSettings;
use crate::host;
use crate::model::{Kind, Response, Taint};
use crate::node::Marking;
use crate::notice::node::NodeRule;
use crate::notice::{CloudSettings, ProviderChoice};

pub const DEFAULT_TAINT: &str = "last-call/terminating:NoSchedule";
/// The variable that the systemd unit sets, as does `check` when it has taken over the unit's settings.
pub const AS_UNIT: &str = "_LAST_CALL_AS_UNIT";

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The Node's name [default: $NODE_NAME, else that in the kubelet's certificate, else the host name]
    #[arg(long, value_name = "NAME", value_parser = names::node)]
    node_name: Option<String>,

    #[command(flatten)]
    pub kubeconfig: KubeconfigFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubeconfigFlags {
    /// The kubeconfig to use [default: $KUBECONFIG, else ~/.kube/config, else the pod's service account,
    /// else for run and check the kubelet's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterFlags {
    pub fn node(&self, argument: Option<&str>) -> Result<String, Failure> {
        if let Some(given) = argument.or(self.node_name.as_deref()) {
            return Ok(given.into());
        }
        let (origin, name) = if let Some(name) = variable("NODE_NAME") {
            ("NODE_NAME", name)
        } else if let Some(name) = kubelet::node_name(self.kubeconfig.kubeconfig.as_deref()) {
            ("the kubelet's certificate", name)
        } else {
            ("the host name", host::host_name().to_lowercase())
        };
        names::node(&name)
            .map_err(|expected| Failure::Usage(format!("invalid value '{name}' in {origin}: {expected}")))
    }
}

impl KubeconfigFlags {
    /// Whether the user has said which credential to use, or runs in a pod.
    pub fn names_a_credential(&self) -> bool {
        let is_set = |name| variable(name).is_some();
        self.kubeconfig.is_some()
            || self.context.is_some()
            || is_set("KUBECONFIG")
            || is_set("KUBERNETES_SERVICE_HOST")
    }

    pub fn credentials(&self) -> Credentials {
        Credentials {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            ..Credentials::default()
        }
    }

    pub fn agents_credentials(&self) -> Credentials {
        let search = if variable(AS_UNIT).is_some() { Search::OnHost } else { Search::AsKubectlThenOnHost };
        Credentials { search, ..self.credentials() }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Notices")]
pub struct NoticeFlags {
    /// aws, gce, azure, alibaba, tencent or none. auto reads DMI, then the Node's providerID
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = values::provider)]
    provider: ProviderChoice,

    /// Scheme, host and port of the metadata service [default: the provider's]
    #[arg(long, value_name = "URL", value_parser = values::metadata_url)]
    metadata_url: Option<Url>,

    /// What to do about a kind of notice, and how long before its deadline. Kinds: preemption,
    /// maintenance, scale-in, rebalance, pause, shutdown, signal. Actions: ignore, report, cordon, drain
    #[arg(long, value_name = "KIND=ACTION[:LEAD]", value_delimiter = ',', value_parser = values::response)]
    on: Vec<(Kind, Response)>,

    /// How long the machine has left, for a notice that gives no time
    /// [default: preemption=30s,maintenance=1h,shutdown=2m]
    #[arg(long, value_name = "KIND=DURATION", value_delimiter = ',', value_parser = values::window)]
    window: Vec<(Kind, Duration)>,

    /// Take a label, taint or condition that other software puts on the Node as a notice, such as
    /// preemption=label:example.com/reclaimed=true. Its time comes from --window
    #[arg(long, value_name = "KIND=PLACE:KEY[=VALUE]", value_delimiter = ',', value_parser = names::node_rule)]
    pub notice_on: Vec<NodeRule>,

    /// The same as --window maintenance=DURATION
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    regular_vm_timeout: Option<Duration>,

    /// How often to ask for a preemption [default: the provider's, a second at most]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    poll_interval: Option<Duration>,

    /// Once drained, approve an Azure event that names this VM alone, so that it starts early
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = values::boolean)]
    release: bool,

    /// On AWS, the Auto Scaling group's termination hook. It gives a scale-in its window, and is completed after the drain
    #[arg(long, value_name = "NAME", value_parser = values::lifecycle_hook)]
    lifecycle_hook: Option<String>,
}

impl NoticeFlags {
    pub fn policy(&self) -> Policy {
        let maintenance = self.regular_vm_timeout.map(|window| (Kind::Maintenance, window));
        Policy {
            responses: self.on.iter().copied().collect(),
            windows: maintenance.into_iter().chain(self.window.iter().copied()).collect(),
            release: self.release,
            has_lifecycle_hook: self.lifecycle_hook.is_some(),
            kubelet_grace: None,
        }
    }

    pub fn aws(&self) -> Option<AwsSettings> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let variables = names
            .filter(|name| name.starts_with("AWS_"))
            .filter_map(|name| Some((name.clone(), variable(&name)?)));
        Some(AwsSettings { lifecycle_hook: self.lifecycle_hook.clone()?, variables: variables.collect() })
    }

    pub fn cloud(&self) -> CloudSettings {
        CloudSettings {
            provider: self.provider,
            metadata_url: self.metadata_url.clone(),
            poll_interval: self.poll_interval,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Node")]
pub struct NodeFlags {
    /// The taint for a node that is being drained: KEY[=VALUE]:EFFECT, KEY:VALUE:EFFECT or none. NoExecute is refused
    #[arg(long, value_name = "TAINT", default_value = DEFAULT_TAINT, value_parser = names::taint)]
    taint: Maybe<Taint>,

    /// Set this annotation to "true" on the Node while last-call has it cordoned
    #[arg(long, value_name = "KEY", value_parser = names::annotation)]
    annotation: Option<String>,

    /// Label the node so that cloud load balancers drop it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_value = "true", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = values::boolean)]
    exclude_from_load_balancers: bool,
}

impl NodeFlags {
    pub fn marking(&self) -> Marking {
        let Self { taint, annotation, exclude_from_load_balancers } = self;
        Marking {
            taint: taint.clone(),
            annotation: annotation.clone(),
            exclude_from_load_balancers: *exclude_from_load_balancers,
        }
    }
}

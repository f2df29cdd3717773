//! The flags of the commands that an operator types: which nodes, and kubectl's habits.

use std::time::Duration;

use clap::Args;
use kube::core::Selector;

use super::flags::{ClusterFlags, KubeconfigFlags};
use super::{Failure, names, values};
use crate::cluster::{Credentials, Fleet, Limits};
use crate::fleet::Selection;
use crate::model::DryRun;
use crate::progress::Reporter;

#[derive(Args)]
pub struct SelectionFlags {
    /// The nodes, by name
    #[arg(value_name = "NODE", value_parser = names::node)]
    names: Vec<String>,

    /// The nodes that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "names", value_parser = names::selector)]
    selector: Option<Selector>,
}

impl SelectionFlags {
    pub fn selection(&self) -> Selection {
        if let Some(selector) = &self.selector {
            return Selection::Labelled(selector.clone());
        }
        let mut names = Vec::new();
        for name in &self.names {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        if names.is_empty() { Selection::All } else { Selection::Named(names) }
    }

    /// For commands that change nodes, and so never mean all by default. `None` if there may be several.
    pub fn single(&self, cluster: &ClusterFlags) -> Result<Option<String>, Failure> {
        let is_single = self.selector.is_none() && self.names.len() <= 1;
        is_single.then(|| cluster.node(self.names.first().map(String::as_str))).transpose()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubectlFlags {
    /// Act as this user or service account
    #[arg(id = "as", long = "as", value_name = "USER", value_parser = values::subject)]
    user: Option<String>,

    /// Act as a member of this group. Repeat it for several
    #[arg(long, value_name = "GROUP", requires = "as", value_parser = values::subject)]
    as_group: Vec<String>,

    /// How long the API server may take to begin an answer. 0 is the default of 12s
    #[arg(long, value_name = "DURATION", default_value = "0", hide_default_value = true, value_parser = values::duration)]
    request_timeout: Duration,

    /// Read long lists in pages of this many objects. 0 reads them whole
    #[arg(long, value_name = "COUNT", default_value = "500", value_parser = values::count)]
    chunk_size: u32,
}

impl KubectlFlags {
    pub async fn connect(
        &self,
        credentials: Credentials,
        dry_run: Option<DryRun>,
        reporter: &Reporter,
    ) -> Result<Fleet, Failure> {
        let impersonate = self.user.clone().map(|user| (user, self.as_group.clone()));
        let limits = Limits {
            request_timeout: Some(self.request_timeout).filter(|timeout| !timeout.is_zero()),
            page_size: Some(self.chunk_size).filter(|size| *size > 0),
        };
        Ok(Fleet::new(Credentials { impersonate, ..credentials }, limits, dry_run, reporter).await?)
    }
}

/// For commands that have neither `--node-name` nor a dry run.
#[derive(Args)]
pub struct ConnectionFlags {
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
    #[command(flatten)]
    kubectl: KubectlFlags,
}

impl ConnectionFlags {
    pub async fn connect(&self, reporter: &Reporter) -> Result<Fleet, Failure> {
        self.kubectl.connect(self.kubeconfig.credentials(), None, reporter).await
    }
}

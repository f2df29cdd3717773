//! The clouds that last-call knows, and how to tell which one a machine is in.

mod alibaba;
mod aws;
mod azure;
mod gce;
mod metadata;
mod poll;
mod tencent;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use reqwest::Url;

use self::metadata::Metadata;
use self::poll::{PollInterval, Source};
pub use self::token::Session;
use super::Readings;
use crate::host;
use crate::model::{KubeletGrace, Observation, Reading, SourceError, SourceState};
use crate::progress::{Progress, Reporter};

type AskWindow = fn(Metadata) -> BoxFuture<'static, Option<Duration>>;

pub struct Provider {
    pub name: &'static str,
    metadata_url: &'static str,
    /// Files of `/sys/class/dmi/id`, each with a text that it holds in this cloud only.
    dmi: &'static [(&'static str, &'static str)],
    owns_provider_id: fn(&str) -> bool,
    sources: fn(&Metadata) -> Vec<Source>,
    /// The name of the one that announces a preemption.
    preemption_source: &'static str,
    /// Asks whether this machine's shutdown is cut short, and after how long.
    shutdown_window: Option<AskWindow>,
    /// How long before a preemption the cloud names its time. `None` if it names none.
    pub preemption_window: Option<Duration>,
}

impl Provider {
    pub const ALL: &[Self] = &[aws::AWS, gce::GCE, azure::AZURE, alibaba::ALIBABA, tencent::TENCENT];

    /// `read` gives the text of a DMI file.
    pub fn from_dmi(read: impl Fn(&str) -> Option<String>) -> Option<&'static Self> {
        let holds = |(file, text): &(&str, &str)| read(file).is_some_and(|found| found.contains(text));
        Self::ALL.iter().find(|provider| provider.dmi.iter().any(holds))
    }

    /// The one whose preemptions this source announces.
    pub fn from_source(source: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|provider| provider.preemption_source == source)
    }

    /// `provider_id` is the Node's, once that has been read. The network is never probed.
    pub fn detect(provider_id: Option<&str>) -> Option<&'static Self> {
        Self::from_dmi(host::dmi).or_else(|| Self::from_provider_id(provider_id?))
    }

    pub fn from_provider_id(id: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|provider| (provider.owns_provider_id)(id))
    }
}

#[derive(Clone, Copy)]
pub enum ProviderChoice {
    Auto,
    /// `None` is no cloud at all.
    Named(Option<&'static Provider>),
}

/// The operator's settings for reading the cloud.
#[derive(Clone)]
pub struct CloudSettings {
    pub provider: ProviderChoice,
    pub metadata_url: Option<Url>,
    /// Takes the place of an urgent key's own interval.
    pub poll_interval: Option<Duration>,
}

impl CloudSettings {
    pub fn detects_provider(&self) -> bool {
        matches!(self.provider, ProviderChoice::Auto)
    }

    /// `provider_id` is as for [`Provider::detect`].
    pub fn cloud(&self, boot_id: &str, provider_id: Option<&str>) -> Result<Option<Cloud>, SourceError> {
        let provider = match self.provider {
            ProviderChoice::Named(provider) => provider,
            ProviderChoice::Auto => Provider::detect(provider_id),
        };
        provider.map(|provider| Cloud::new(provider, self.metadata_url.as_ref(), boot_id)).transpose()
    }
}

/// One provider's metadata service.
#[derive(Clone)]
pub struct Cloud {
    pub provider: &'static Provider,
    metadata: Metadata,
}

impl Cloud {
    /// Connects to nothing yet.
    pub fn new(provider: &'static Provider, url: Option<&Url>, boot_id: &str) -> Result<Self, SourceError> {
        let url =
            url.cloned().map_or_else(|| provider.metadata_url.parse(), Ok).map_err(SourceError::malformed)?;
        Ok(Self { provider, metadata: Metadata::new(&url, boot_id)? })
    }

    /// Polls every key in a task of its own, so that none can hold up another.
    pub fn watch(&self, urgent_interval: Option<Duration>, readings: &Readings, reporter: &Reporter) {
        for source in self.sources() {
            reporter.emit(Progress::Listening { source: source.name, kinds: source.kinds.into() });
            reporter.emit(Progress::Source { name: source.name, state: SourceState::Starting });
            tokio::spawn(source.poll(urgent_interval, readings.clone(), reporter.clone()));
        }
    }

    pub fn source_names(&self) -> Vec<&'static str> {
        self.sources().iter().map(|source| source.name).collect()
    }

    /// Reads every key once.
    pub async fn ask_all(&self) -> Vec<Observation> {
        join_all(self.sources().iter_mut().map(Source::observe)).await
    }

    /// Reads once more the keys whose notices leave only seconds. Only answers with a notice are
    /// returned: an empty one may be older than a notice that the poll has found meanwhile.
    pub(super) async fn ask_urgent(&self, limit: Duration) -> Vec<Observation> {
        let mut sources = self.sources();
        let urgent = sources.iter_mut().filter(|source| matches!(source.interval, PollInterval::Urgent(_)));
        let answers = join_all(urgent.map(|source| tokio::time::timeout(limit, source.observe()))).await;
        let has_notice = |answer: &Observation| matches!(&answer.reading, Reading::Known(listing) if !listing.notices.is_empty());
        answers.into_iter().flatten().filter(has_notice).collect()
    }

    /// `None` if the cloud gives this machine's shutdown the usual time, or does not say within `limit`.
    pub(super) async fn shutdown_window(&self, limit: Duration) -> Option<Duration> {
        tokio::time::timeout(limit, self.provider.shutdown_window?(self.metadata.clone())).await.ok()?
    }

    /// `None` unless this is a node of GKE, and its kubelet's settings name one.
    pub async fn kubelet_grace(&self) -> Result<Option<KubeletGrace>, SourceError> {
        if self.provider.name == gce::GCE.name { gce::kubelet_grace(&self.metadata).await } else { Ok(None) }
    }

    /// Tells Azure that a releasable event may start.
    pub async fn approve(&self, id: &str) -> Result<(), SourceError> {
        azure::approve(&self.metadata, id).await
    }

    /// For EC2's other keys. `None` in another cloud.
    pub fn ec2_session(&self) -> Option<Arc<Session>> {
        (self.provider.name == aws::AWS.name).then(|| aws::session(&self.metadata))
    }

    fn sources(&self) -> Vec<Source> {
        (self.provider.sources)(&self.metadata)
    }
}

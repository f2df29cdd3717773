//! Calls a webhook at each notice and with each result. Its URL and headers are secrets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, StatusCode, Url, redirect};

use super::payload::{Facts, NoticeFacts, Template, chat_text};
use crate::backoff::backoff;
use crate::error::root_cause;
use crate::model::{Action, ActiveNotice};
use crate::progress::{Progress, Reporter, Sink};

/// Leaves room for several attempts in a window of 30 s.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);
const ATTEMPTS: usize = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// Has no `Debug`, so that it cannot be logged by accident.
pub struct Receiver {
    pub url: Url,
    pub headers: HeaderMap,
    pub template: Option<Template>,
}

impl Receiver {
    /// Loads the CA roots, which take a megabyte, so the idle agent keeps no client.
    pub fn client(&self) -> Result<Client, String> {
        // A redirect would hand the headers to someone else.
        let builder = || Client::builder().timeout(ATTEMPT_TIMEOUT).redirect(redirect::Policy::none());
        let built = match builder().build() {
            Err(_) if self.url.scheme() == "http" => builder().tls_certs_only([]).build(),
            built => built,
        };
        built.map_err(|error| root_cause(&error))
    }

    async fn call(self: Arc<Self>, body: String, content_type: &'static str) -> Result<(), String> {
        let receiver = self.clone();
        let client = tokio::task::spawn_blocking(move || receiver.client())
            .await
            .map_err(|error| error.to_string())??;
        let mut headers = self.headers.clone();
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        let mut pause = backoff(FIRST_BACKOFF, MAX_BACKOFF);
        for attempt in 1.. {
            let sent = client.post(self.url.clone()).headers(headers.clone()).body(body.clone()).send().await;
            let (problem, is_transient) = match sent.map(|response| response.status()) {
                Ok(status) if status.is_success() => break,
                Ok(status) => {
                    let busy = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
                    (format!("it answered {status}"), busy || status.is_server_error())
                }
                // A certificate's fault names the host.
                Err(error) => (
                    root_cause(&error.without_url()).replace(self.url.host_str().unwrap_or("\0"), "[host]"),
                    true,
                ),
            };
            if !is_transient || attempt == ATTEMPTS {
                return Err(problem);
            }
            tokio::time::sleep(pause()).await;
        }
        Ok(())
    }
}

pub struct Webhook {
    receiver: Arc<Receiver>,
    reporter: Reporter,
    node: String,
    labels: BTreeMap<String, String>,
    /// The notices in force that call for a drain, at once or later.
    causes: Vec<ActiveNotice>,
}

impl Webhook {
    pub fn new(receiver: Receiver, node: &str, reporter: &Reporter) -> Self {
        Self {
            receiver: Arc::new(receiver),
            reporter: reporter.clone(),
            node: node.into(),
            labels: BTreeMap::new(),
            causes: Vec::new(),
        }
    }

    fn send(&self, facts: &Facts) {
        let (event, facts) = (facts.event, serde_json::json!(facts));
        let (receiver, reporter) = (self.receiver.clone(), self.reporter.clone());
        self.reporter.deliver(async move {
            let rendered = receiver.template.as_ref().and_then(|template| {
                let failed = |error: &String| {
                    reporter
                        .warn(format!("the webhook gets the default body, as its template failed: {error}"));
                };
                Some((template.render(&facts).inspect_err(failed).ok()?, template.is_json))
            });
            let (body, is_json) = rendered.unwrap_or_else(|| (facts.to_string(), true));
            let content_type = if is_json { "application/json" } else { "text/plain; charset=utf-8" };
            if let Err(problem) = receiver.call(body, content_type).await {
                reporter.warn(format!("the webhook did not get the {event}: {problem}"));
            }
        });
    }
}

impl Sink for Webhook {
    fn take(&mut self, progress: &Progress) {
        let sentence = || progress.sentence().unwrap_or_default();
        let (event, text, notice, result) = match progress {
            Progress::NodeSeen { labels } => return self.labels.clone_from(labels),
            Progress::Noticed(notice, response) => {
                self.causes.extend((response.action == Action::Drain).then(|| notice.clone()));
                let notice = NoticeFacts::new(notice, response.action);
                ("notice", format!("node {}: {}", self.node, sentence()), Some(notice), None)
            }
            Progress::NoticeMoved(moved) => {
                let known = self.causes.iter_mut().filter(|known| known.id == moved.id);
                return known.for_each(|known| known.clone_from(moved));
            }
            Progress::NoticeEnded(ended, _) => return self.causes.retain(|known| known.id != ended.id),
            Progress::DrainEnded(report) => {
                let causes = self.causes.iter().filter(|known| known.kind.to_string() == report.cause);
                let cause = causes.min_by_key(|known| (known.deadline.is_none(), known.deadline));
                (
                    "result",
                    sentence(),
                    cause.map(|cause| NoticeFacts::new(cause, Action::Drain)),
                    Some(&**report),
                )
            }
            _ => return,
        };
        self.send(&Facts {
            event,
            text: chat_text(&text),
            node: &self.node,
            labels: &self.labels,
            notice,
            result,
        });
    }
}

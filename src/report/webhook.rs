//! Calls a webhook at each notice and with each result. Its URL and headers are secrets.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode, Url};
use serde_json::json;

use super::facts::{Context, Facts};
use super::template::Template;
use super::text::{inert_text, slack_text};
use crate::backoff::backoff;
use crate::format::parse_duration;
use crate::http_client;
use crate::progress::{Progress, Reporter, Sink};

/// Leaves room for several attempts in a window of 30 s.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);
const ATTEMPTS: usize = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The longest `Retry-After` that is honoured. Slack asks for up to 30 s.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(1);

/// Has no `Debug`, so that it cannot be logged by accident.
pub struct Receiver {
    pub url: Url,
    pub headers: HeaderMap,
    pub template: Option<Template>,
}

impl Receiver {
    async fn call(&self, body: String, content_type: &'static str) -> Result<(), String> {
        let client = http_client::load(&self.url).await?;
        let mut headers = self.headers.clone();
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        let mut pause = backoff(FIRST_BACKOFF, MAX_BACKOFF);
        for attempt in 1.. {
            let request = client.post(self.url.clone()).timeout(ATTEMPT_TIMEOUT);
            let sent = request.headers(headers.clone()).body(body.clone()).send().await;
            let advised = sent.as_ref().ok().and_then(retry_after).unwrap_or_default();
            let (problem, is_transient) = match sent.map(|response| response.status()) {
                Ok(status) if status.is_success() => break,
                Ok(status) => {
                    let busy = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
                    (format!("it answered {status}"), busy || status.is_server_error())
                }
                Err(error) => (http_client::failure(error, &self.url), true),
            };
            if !is_transient || attempt == ATTEMPTS {
                return Err(problem);
            }
            tokio::time::sleep(advised + pause()).await;
        }
        Ok(())
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    Some(parse_duration(response.headers().get(RETRY_AFTER)?.to_str().ok()?).ok()?.min(MAX_RETRY_AFTER))
}

pub struct Webhook {
    receiver: Arc<Receiver>,
    reporter: Reporter,
    context: Context,
}

impl Webhook {
    pub fn new(receiver: Arc<Receiver>, context: Context, reporter: &Reporter) -> Self {
        Self { receiver, reporter: reporter.clone(), context }
    }

    fn send(&self, facts: Facts) {
        let (event, for_template) =
            (facts.event, json!(Facts { text: inert_text(&facts.text), ..facts.clone() }));
        let default_body = json!(Facts { text: slack_text(&facts.text), ..facts }).to_string();
        let (receiver, reporter) = (self.receiver.clone(), self.reporter.clone());
        self.reporter.deliver(async move {
            let rendered = receiver.template.as_ref().and_then(|template| {
                let failed = |error: &String| {
                    reporter
                        .warn(format!("the webhook gets the default body, as its template failed: {error}"));
                };
                Some((template.render(&for_template).inspect_err(failed).ok()?, template.is_json))
            });
            let (body, is_json) = rendered.unwrap_or((default_body, true));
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
        match progress {
            Progress::Noticed(notice, response) => {
                self.send(self.context.at_notice(&sentence(), notice, response.action));
            }
            Progress::DrainEnded(report) => {
                self.send(self.context.in_drain("result", &sentence(), &report.cause, Some(report)));
            }
            _ => {}
        }
    }
}

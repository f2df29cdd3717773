//! The webhook's flags. They are checked here and not by clap, whose errors quote the value.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Failure, invalid, values};
use crate::http_client;
use crate::report::{Receiver, Template};

#[derive(Args)]
#[command(next_help_heading = "Webhook")]
pub struct WebhookFlags {
    /// What to call this cluster in webhooks, hooks and results
    #[arg(long, value_name = "NAME", value_parser = values::cluster_name)]
    pub cluster_name: Option<String>,

    /// Called at each notice and with each result. A secret, never logged
    #[arg(id = "webhook_url", long = "webhook-url", value_name = "URL", conflicts_with = "webhook_url_file")]
    url: Option<String>,

    /// Read the URL from this file
    #[arg(id = "webhook_url_file", long = "webhook-url-file", value_name = "FILE")]
    url_file: Option<PathBuf>,

    /// 'Name: value'. Repeat the flag, or put one on each line. A secret, never logged
    #[arg(id = "webhook_header", long = "webhook-header", value_name = "HEADER")]
    headers: Vec<String>,

    /// A minijinja template for the body [default: JSON, with a text line for Slack]
    #[arg(
        id = "webhook_template",
        long = "webhook-template",
        value_name = "TEMPLATE",
        conflicts_with = "webhook_template_file"
    )]
    template: Option<String>,

    /// Read the template from this file
    #[arg(id = "webhook_template_file", long = "webhook-template-file", value_name = "FILE")]
    template_file: Option<PathBuf>,
}

impl WebhookFlags {
    pub fn receiver(&self) -> Result<Option<Arc<Receiver>>, Failure> {
        let template = given("--webhook-template", self.template.as_deref(), self.template_file.as_deref())?;
        let template = template
            .map(|(flag, source)| Template::new(&source).map_err(|fault| invalid(&flag, &fault)))
            .transpose()?;
        let headers: Option<HeaderMap> = values::lines(&self.headers).map(header).collect();
        let headers = headers.ok_or_else(|| invalid("--webhook-header", "expected 'Name: value'"))?;
        let Some((flag, url)) = given("--webhook-url", self.url.as_deref(), self.url_file.as_deref())? else {
            return Ok(None);
        };
        let url = http_client::parse_url(&url).map_err(|expected| invalid(&flag, expected))?;
        let receiver = Receiver { url, headers, template };
        http_client::build(&receiver.url).map_err(|cause| {
            Failure::Unable(format!("the webhook cannot be called: {cause}; install CA certificates"))
        })?;
        Ok(Some(Arc::new(receiver)))
    }
}

/// A value from its flag or from that flag's `-file` twin, with the name of the one that gave it.
fn given(flag: &str, value: Option<&str>, file: Option<&Path>) -> Result<Option<(String, String)>, Failure> {
    let Some(file) = file else { return Ok(value.map(|value| (flag.into(), value.into()))) };
    let flag = format!("{flag}-file");
    // The path is left out too: it may be the URL, given to the wrong flag.
    let text = std::fs::read_to_string(file)
        .map_err(|error| invalid(&flag, &format!("expected a UTF-8 file that can be read: {error}")))?;
    Ok(Some((flag, text.trim_start_matches('\u{feff}').into())))
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let mut value: HeaderValue = value.trim().parse().ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

//! The four calls to the Auto Scaling API, and what any of AWS's query APIs replies.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use jiff::Timestamp;
use reqwest::{StatusCode, Url};
use roxmltree::{Document, Node};
use tokio::sync::OnceCell;

use super::AwsSettings;
use super::credentials::Keyring;
use crate::http_client;
use crate::model::LifecycleTimeouts;
use crate::notice::Session;
use crate::progress::Reporter;

/// AWS answers in well under a second.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
const FORM: &str = "application/x-www-form-urlencoded";
const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
/// The longest that any hook keeps an instance waiting.
const MAX_WAIT: Duration = Duration::from_hours(48);
/// How much of AWS's own words goes into a log line.
const MAX_MESSAGE: usize = 300;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("there are no AWS credentials: {0}")]
    NoCredentials(String),
    #[error("the metadata key {0} cannot be read: {1}")]
    Metadata(&'static str, String),
    #[error("{0} is no URL that begins with https:// or http://")]
    Address(String),
    #[error("AWS cannot be reached: {0}")]
    Unreachable(String),
    #[error("AWS's reply ({0}) cannot be read: {1}")]
    Unreadable(StatusCode, &'static str),
    #[error("AWS answered {code}: {message}")]
    Answered { status: StatusCode, code: String, message: String },
    #[error("this instance is in no Auto Scaling group")]
    NoGroup,
    #[error("group {0} has no termination hook of that name")]
    NoHook(String),
    #[error("the instance no longer waits on it, as it has been completed or has timed out")]
    NotWaiting,
}

impl Error {
    /// Whether the same request may succeed at once.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Answered { status, code, .. } => {
                status.is_server_error()
                    || ["Throttling", "RequestLimitExceeded", "ExpiredToken"]
                        .iter()
                        .any(|word| code.contains(word))
            }
            _ => !self.is_final(),
        }
    }

    pub fn is_final(&self) -> bool {
        matches!(self, Self::Address(_) | Self::NoGroup | Self::NoHook(_) | Self::NotWaiting)
    }

    fn has_code(&self, word: &str) -> bool {
        matches!(self, Self::Answered { code, .. } if code.contains(word))
    }
}

#[derive(Clone)]
pub struct Instance {
    id: String,
    pub group: String,
    state: String,
}

impl Instance {
    /// One that returns to a warm pool waits for the termination hook in `Warmed:Pending:Wait`.
    pub fn is_waiting(&self) -> bool {
        matches!(self.state.as_str(), "Terminating:Wait" | "Warmed:Pending:Wait" | "Warmed:Terminating:Wait")
    }

    pub fn has_waited(&self) -> bool {
        let ends = [":Proceed", ":Retained", "Terminated", ":Stopped", ":Running", ":Hibernated"];
        ends.iter().any(|end| self.state.ends_with(end))
    }
}

/// Where this machine is, and how to reach that region's services.
pub struct Region {
    pub name: String,
    /// The partition's DNS suffix.
    pub domain: String,
}

impl Region {
    async fn of(metadata: &Session, settings: &AwsSettings) -> Result<Self, Error> {
        let (name, domain) =
            tokio::join!(metadata.text("placement/region"), metadata.text("services/domain"));
        let is_name = |text: &String| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
        };
        let given = ["AWS_REGION", "AWS_DEFAULT_REGION"]
            .into_iter()
            .find_map(|name| settings.variables.get(name).cloned());
        let why = name.as_ref().map_or_else(ToString::to_string, |_| "it holds no region".into());
        let name = name.ok().filter(is_name).or(given).ok_or(Error::Metadata("placement/region", why))?;
        Ok(Self { domain: domain.ok().filter(is_name).unwrap_or_else(|| usual_domain(&name).into()), name })
    }

    /// `variable` is the service's part of the name of the variable that overrides the address.
    pub fn endpoint(&self, service: &str, variable: &str, settings: &AwsSettings) -> Result<Url, Error> {
        let names = [format!("AWS_ENDPOINT_URL_{variable}"), "AWS_ENDPOINT_URL".into()];
        let given = names.into_iter().find_map(|name| Some((settings.variables.get(&name)?.clone(), name)));
        let (address, origin) = given.unwrap_or_else(|| {
            (
                format!("https://{}/", self.host(service, settings)),
                format!("the address for region {}", self.name),
            )
        });
        http_client::parse_url(&address).map_err(|_| Error::Address(origin))
    }

    /// As AWS's SDKs choose it, for Auto Scaling and for STS.
    fn host(&self, service: &str, settings: &AwsSettings) -> String {
        let is_on =
            |name| settings.variables.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let is_dual_stack = is_on("AWS_USE_DUALSTACK_ENDPOINT");
        // GovCloud's usual hosts are its FIPS ones.
        let has_suffix =
            is_on("AWS_USE_FIPS_ENDPOINT") && (is_dual_stack || !self.name.starts_with("us-gov-"));
        let domain = match self.domain.strip_prefix("amazonaws.") {
            Some("com") if is_dual_stack => "api.aws".into(),
            Some(rest) if is_dual_stack => format!("api.amazonwebservices.{rest}"),
            _ => self.domain.clone(),
        };
        format!("{service}{}.{}.{domain}", if has_suffix { "-fips" } else { "" }, self.name)
    }
}

pub fn usual_domain(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}

pub struct Api {
    settings: AwsSettings,
    metadata: Arc<Session>,
    region: OnceCell<Region>,
    keyring: Keyring,
}

impl Api {
    pub fn new(settings: AwsSettings, metadata: Arc<Session>) -> Self {
        Self {
            keyring: Keyring::new(settings.clone(), metadata.clone()),
            settings,
            metadata,
            region: OnceCell::new(),
        }
    }

    pub fn hook(&self) -> &str {
        &self.settings.lifecycle_hook
    }

    pub async fn keep_credentials(&self, reporter: &Reporter) {
        self.keyring.keep_fresh(|| self.region(), reporter).await;
    }

    /// This instance, and the hook's timeouts.
    pub async fn find_hook(&self) -> Result<(Instance, LifecycleTimeouts), Error> {
        let instance = self.instance().await?;
        let reply = self.call("DescribeLifecycleHooks", &[("AutoScalingGroupName", &instance.group)]).await?;
        let timeouts =
            hook_timeouts(&reply, self.hook())?.ok_or_else(|| Error::NoHook(instance.group.clone()))?;
        Ok((instance, timeouts))
    }

    pub async fn instance(&self) -> Result<Instance, Error> {
        let id = self
            .metadata
            .text("instance-id")
            .await
            .map_err(|error| Error::Metadata("instance-id", error.to_string()))?;
        instance(&self.call("DescribeAutoScalingInstances", &[("InstanceIds.member.1", &id)]).await?, &id)
    }

    pub async fn heartbeat(&self, instance: &Instance) -> Result<(), Error> {
        self.act("RecordLifecycleActionHeartbeat", instance, &[]).await
    }

    /// Never `ABANDON`, after which a group can be set to keep the instance.
    pub async fn complete(&self, instance: &Instance) -> Result<(), Error> {
        self.act("CompleteLifecycleAction", instance, &[("LifecycleActionResult", "CONTINUE")]).await
    }

    async fn act(
        &self,
        action: &str,
        Instance { id, group, .. }: &Instance,
        more: &[(&str, &str)],
    ) -> Result<(), Error> {
        let names = [
            ("AutoScalingGroupName", group.as_str()),
            ("LifecycleHookName", self.hook()),
            ("InstanceId", id),
        ];
        match self.call(action, &[&names, more].concat()).await {
            Err(error) if error.has_code("ValidationError") => Err(Error::NotWaiting),
            reply => result(&reply?, action, |_| Ok(())),
        }
    }

    async fn region(&self) -> Result<&Region, Error> {
        self.region.get_or_try_init(|| Region::of(&self.metadata, &self.settings)).await
    }

    async fn call(&self, action: &str, parameters: &[(&str, &str)]) -> Result<String, Error> {
        let region = self.region().await?;
        let url = region.endpoint("autoscaling", "AUTO_SCALING", &self.settings)?;
        let credentials = self.keyring.get(region).await?;
        let body = form(&[&[("Action", action), ("Version", "2011-01-01")], parameters].concat());

        let unsigned = |_| Error::NoCredentials("they cannot sign a request".into());
        let identity = credentials.clone().into();
        let params =
            v4::SigningParams::builder().identity(&identity).region(&region.name).name("autoscaling");
        let params = params.time(Timestamp::now().into()).settings(SigningSettings::default()).build();
        let params = params.map_err(|error| Error::NoCredentials(error.to_string()))?.into();
        let headers = [("content-type", FORM)].into_iter();
        let request =
            SignableRequest::new("POST", url.as_str(), headers, SignableBody::Bytes(body.as_bytes()));
        let (signature, _) = sign(request.map_err(unsigned)?, &params).map_err(unsigned)?.into_parts();

        let secrets = [
            credentials.access_key_id(),
            credentials.secret_access_key(),
            credentials.session_token().unwrap_or_default(),
        ];
        let reply = post(&url, &signature.headers().collect::<Vec<_>>(), body, &secrets).await;
        if reply.as_ref().is_err_and(|error| error.has_code("Token")) {
            self.keyring.forget().await;
        }
        reply
    }
}

pub fn form(parameters: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish()
}

/// Returns the body of a successful reply. An error may quote the request, so `secrets` are taken out of it.
pub async fn post(
    url: &Url,
    headers: &[(&str, &str)],
    body: String,
    secrets: &[&str],
) -> Result<String, Error> {
    let client = http_client::load(url).await.map_err(Error::Unreachable)?;
    let request = client.post(url.clone()).timeout(REQUEST_TIMEOUT).header("content-type", FORM).body(body);
    let unreachable =
        |error| Error::Unreachable(crate::error::root_cause(&reqwest::Error::without_url(error)));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = request.send().await.map_err(unreachable)?;
    let body = http_client::body(&mut response).await.map_err(unreachable)?;
    let body = body.ok_or(Error::Unreadable(response.status(), http_client::TOO_LONG))?;
    if response.status().is_success() { Ok(body) } else { Err(refusal(response.status(), &body, secrets)) }
}

pub fn refusal(status: StatusCode, xml: &str, secrets: &[&str]) -> Error {
    let Some(document) = parse(xml) else { return Error::Unreadable(status, "it is not XML") };
    let [code, message] = ["Code", "Message"].map(|name| {
        let words = text(document.root(), name).unwrap_or_default().to_owned();
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        secrets
            .fold(words, |words, secret| words.replace(secret, "[secret]"))
            .chars()
            .take(MAX_MESSAGE)
            .collect::<String>()
    });
    if code.is_empty() {
        Error::Unreadable(status, "it names no error")
    } else {
        Error::Answered { status, code, message }
    }
}

fn parse(xml: &str) -> Option<Document<'_>> {
    // The largest real reply, with 50 hooks, has some 1,000 nodes. The limit also bounds the parser's depth.
    Document::parse_with_options(xml, roxmltree::ParsingOptions { nodes_limit: 2000, ..Default::default() })
        .ok()
}

/// Reads the reply to `action`.
pub fn result<T>(xml: &str, action: &str, read: impl FnOnce(Node) -> Result<T, Error>) -> Result<T, Error> {
    let document = parse(xml).ok_or(Error::Unreadable(StatusCode::OK, "it is not XML"))?;
    if !document.root_element().has_tag_name(format!("{action}Response").as_str()) {
        return Err(Error::Unreadable(StatusCode::OK, "it answers another request"));
    }
    read(document.root_element())
}

/// The text of the first element of this name below `node`.
pub fn text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.descendants().find(|element| element.has_tag_name(name))?.text()
}

/// The entry of a list in which the element `name` has this text.
fn member<'a, 'input>(list: Node<'a, 'input>, name: &str, value: &str) -> Option<Node<'a, 'input>> {
    list.descendants().find(|node| node.has_tag_name("member") && text(*node, name) == Some(value))
}

pub fn instance(xml: &str, id: &str) -> Result<Instance, Error> {
    result(xml, "DescribeAutoScalingInstances", |list| {
        let found = member(list, "InstanceId", id).ok_or(Error::NoGroup)?;
        let fields = text(found, "AutoScalingGroupName").zip(text(found, "LifecycleState"));
        let (group, state) =
            fields.ok_or(Error::Unreadable(StatusCode::OK, "it has no group or no state"))?;
        Ok(Instance { id: id.into(), group: group.into(), state: state.into() })
    })
}

/// `None` if there is no termination hook of this name.
pub fn hook_timeouts(xml: &str, name: &str) -> Result<Option<LifecycleTimeouts>, Error> {
    result(xml, "DescribeLifecycleHooks", |list| {
        let hook = member(list, "LifecycleHookName", name)
            .filter(|hook| text(*hook, "LifecycleTransition") == Some(TERMINATING));
        let Some(hook) = hook else { return Ok(None) };
        let timeout = |name| {
            let seconds = text(hook, name).and_then(|seconds| seconds.trim().parse::<NonZeroU32>().ok());
            let seconds = seconds.ok_or(Error::Unreadable(StatusCode::OK, "it has no timeout"))?;
            Ok(Duration::from_secs(seconds.get().into()))
        };
        Ok(Some(LifecycleTimeouts {
            heartbeat: timeout("HeartbeatTimeout")?,
            global: timeout("GlobalTimeout").unwrap_or(MAX_WAIT),
        }))
    })
}

//! AWS credentials, from the first source that is set up: the variables, IRSA, Pod Identity or the instance profile.
//!
//! `aws-config` has these too, but brings a second HTTP stack and the clients of three services.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::AwsSettings;
use super::api::{self, Error, REQUEST_TIMEOUT, Region};
use crate::backoff::backoff;
use crate::error::root_cause;
use crate::http_client;
use crate::notice::Session;
use crate::progress::Reporter;

/// The least time between two renewals, and the backoff after one that has failed.
const MIN_INTERVAL: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_mins(2);

pub struct Keyring {
    settings: AwsSettings,
    metadata: Arc<Session>,
    held: Mutex<Option<Credentials>>,
}

impl Keyring {
    pub fn new(settings: AwsSettings, metadata: Arc<Session>) -> Self {
        Self { settings, metadata, held: Mutex::default() }
    }

    pub async fn get(&self, region: &Region) -> Result<Credentials, Error> {
        let held = self.held.lock().await.clone();
        match held.filter(|held| life_left(held).is_none_or(|left| !left.is_zero())) {
            Some(held) => Ok(held),
            None => self.renew(region).await,
        }
    }

    /// AWS has refused them.
    pub async fn forget(&self) {
        *self.held.lock().await = None;
    }

    /// Renews them when half of their life is left. Returns if they never expire.
    pub async fn keep_fresh<'a, F>(&self, region: impl Fn() -> F, reporter: &Reporter)
    where
        F: Future<Output = Result<&'a Region, Error>>,
    {
        let mut delays = None;
        loop {
            let delay = match async { self.renew(region().await?).await }.await {
                Ok(credentials) => {
                    let Some(left) = life_left(&credentials) else { return };
                    delays = None;
                    MIN_INTERVAL.max(left / 2)
                }
                Err(error) => {
                    if delays.is_none() {
                        reporter.warn(format!("a lifecycle hook could not be completed now: {error}"));
                    }
                    delays.get_or_insert_with(|| backoff(MIN_INTERVAL, MAX_BACKOFF))()
                }
            };
            tokio::time::sleep(delay).await;
        }
    }

    async fn renew(&self, region: &Region) -> Result<Credentials, Error> {
        let (source, fetched) = if let Some((id, secret)) =
            self.variable("AWS_ACCESS_KEY_ID").zip(self.variable("AWS_SECRET_ACCESS_KEY"))
        {
            let token = self.variable("AWS_SESSION_TOKEN").map(String::from);
            ("the variables", Ok(Credentials::new(id, secret, token, None, "variables")))
        } else if let Some((role, file)) =
            self.variable("AWS_ROLE_ARN").zip(self.variable("AWS_WEB_IDENTITY_TOKEN_FILE"))
        {
            ("IRSA", self.assume_role(region, role, file).await)
        } else if let Some(url) = self.variable("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
            ("Pod Identity", self.ask_pod_identity(url).await)
        } else {
            ("the instance profile", self.read_instance_profile().await)
        };
        let credentials = fetched.map_err(|why| Error::NoCredentials(format!("{source}: {why}")))?;
        Ok(self.held.lock().await.insert(credentials).clone())
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.settings.variables.get(name).map(String::as_str)
    }

    async fn assume_role(
        &self,
        region: &Region,
        role: &str,
        token_file: &str,
    ) -> Result<Credentials, String> {
        const ACTION: &str = "AssumeRoleWithWebIdentity";
        let token = read_token(token_file)?;
        let session = self.variable("AWS_ROLE_SESSION_NAME").unwrap_or("last-call");
        let body = api::form(&[
            ("Action", ACTION),
            ("Version", "2011-06-15"),
            ("RoleArn", role),
            ("RoleSessionName", session),
            ("WebIdentityToken", &token),
        ]);
        let issued = async {
            let reply =
                api::post(&region.endpoint("sts", "STS", &self.settings)?, &[], body, &[&token]).await?;
            api::result(&reply, ACTION, |result| {
                let field = |name| api::text(result, name).map(|text| text.trim().to_owned());
                Ok(Issued {
                    access_key_id: field("AccessKeyId"),
                    secret_access_key: field("SecretAccessKey"),
                    token: field("SessionToken"),
                    expiration: field("Expiration"),
                })
            })
        };
        issued.await.map_err(|error| error.to_string())?.into_credentials()
    }

    async fn ask_pod_identity(&self, url: &str) -> Result<Credentials, String> {
        let token = match self.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(file) => Some(read_token(file)?),
            None => self.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(String::from),
        };
        let asked = async {
            let request = http_client::local()?.get(url).timeout(REQUEST_TIMEOUT);
            let request = token.iter().fold(request, |request, token| request.header("authorization", token));
            http_client::body(&mut request.send().await?.error_for_status()?).await
        };
        let body = asked.await.map_err(|error| root_cause(&error.without_url()))?;
        from_json(&body.ok_or(http_client::TOO_LONG)?)
    }

    async fn read_instance_profile(&self) -> Result<Credentials, String> {
        const ROLES: &str = "iam/security-credentials/";
        let roles = self.metadata.text(ROLES).await.map_err(|error| error.to_string())?;
        let role = roles.lines().next().ok_or("the instance has none")?;
        from_json(&self.metadata.text(&format!("{ROLES}{role}")).await.map_err(|error| error.to_string())?)
    }
}

/// `None` if they never expire.
fn life_left(credentials: &Credentials) -> Option<Duration> {
    Some(credentials.expiry()?.duration_since(SystemTime::now()).unwrap_or_default())
}

/// Each time anew, as the kubelet rotates it.
fn read_token(file: &str) -> Result<String, String> {
    let token = std::fs::read_to_string(file).map_err(|error| format!("{file}: {error}"))?;
    Ok(token.trim().into())
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: Option<String>,
    secret_access_key: Option<String>,
    token: Option<String>,
    expiration: Option<String>,
}

/// The parser's own error could quote a secret.
pub fn from_json(text: &str) -> Result<Credentials, String> {
    serde_json::from_str::<Issued>(text).unwrap_or_default().into_credentials()
}

impl Issued {
    fn into_credentials(self) -> Result<Credentials, String> {
        let (id, secret) =
            self.access_key_id.zip(self.secret_access_key).ok_or("its reply holds no credentials")?;
        let expiry = self.expiration.and_then(|time| time.parse::<Timestamp>().ok()).map(SystemTime::from);
        Ok(Credentials::new(id, secret, self.token, expiry, "issued"))
    }
}

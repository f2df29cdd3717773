//! A fake of the Auto Scaling API and of STS, which plays a termination hook's life. moto checks the signatures.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use super::cloud::{AWS_TARGET_STATE, Cloud};
use super::http::{Reply, Request, Server};
use super::{now, timestamp};

pub const HOOK: &str = "drain/me";
pub const INSTANCE: &str = "i-0abc";
/// It must be encoded in a request, and unescaped from a reply.
pub const GROUP: &str = "spot & größer+1";

pub struct AutoScaling {
    pub server: Server,
    group: Arc<Mutex<Group>>,
}

type Fault = Box<dyn FnMut(&Call) -> Option<Reply> + Send>;

pub struct Group {
    pub state: &'static str,
    pub timeout: u32,
    /// Another hook keeps the instance in `Terminating:Wait`, whatever comes of this one.
    pub has_other_hook: bool,
    /// This hook has been completed, or has timed out.
    pub is_over: bool,
    pub calls: Vec<Call>,
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: f64,
    pub action: String,
    pub parameters: HashMap<String, String>,
    pub request: Request,
    pub is_accepted: bool,
}

impl AutoScaling {
    pub fn start(cloud: &Cloud) -> Self {
        cloud.set("/latest/meta-data/instance-id", 200, INSTANCE);
        cloud.set("/latest/meta-data/placement/region", 200, "eu-west-1");
        cloud.set(AWS_TARGET_STATE, 200, "InService");
        let group = Group {
            state: "InService",
            timeout: 300,
            has_other_hook: false,
            is_over: false,
            calls: Vec::new(),
            fault: None,
        };
        let group = Arc::new(Mutex::new(group));
        let served = group.clone();
        Self { server: Server::start(None, move |request| served.lock().unwrap().answer(request)), group }
    }

    pub fn group(&self) -> MutexGuard<'_, Group> {
        self.group.lock().unwrap()
    }

    /// Points a command here, with no credentials.
    pub fn aim(&self, mut command: Command) -> Command {
        command.args(["--lifecycle-hook", HOOK]).env("AWS_ENDPOINT_URL", self.server.url());
        command
    }

    pub fn scale_in(&self, cloud: &Cloud, state: &'static str) {
        self.group().state = state;
        cloud.set(AWS_TARGET_STATE, 200, "Terminated");
    }

    pub fn calls(&self, action: &str) -> Vec<Call> {
        self.group().calls.iter().filter(|call| call.action == action).cloned().collect()
    }

    pub fn completions(&self) -> Vec<Call> {
        self.calls("CompleteLifecycleAction").into_iter().filter(|call| call.is_accepted).collect()
    }
}

pub fn refusal(status: u16, code: &str, message: &str) -> Reply {
    Reply::text(
        status,
        format!(
            "<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
        ),
    )
}

/// As the instance profile and Pod Identity give them.
pub fn issued(key: &str) -> String {
    let expiration = timestamp(now() + 3600.0);
    serde_json::json!({"AccessKeyId": key, "SecretAccessKey": "hunter2-secret", "Token": "hunter2-token", "Expiration": expiration}).to_string()
}

fn element(name: &str, fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> = fields
        .iter()
        .map(|(name, text)| format!("<{name}>{}</{name}>", text.replace('&', "&amp;")))
        .collect();
    format!("<{name}>{}</{name}>", fields.concat())
}

impl Group {
    fn answer(&mut self, request: &Request) -> Reply {
        let parameters: HashMap<_, _> =
            form_urlencoded::parse(request.body.as_bytes()).into_owned().collect();
        let action = parameters["Action"].clone();
        let mut call =
            Call { at: request.at, action, parameters, request: request.clone(), is_accepted: false };
        let reply = self.fault.as_mut().and_then(|fault| fault(&call)).unwrap_or_else(|| match self.result(&call) {
            Ok(result) => {
                call.is_accepted = true;
                let action = &call.action;
                Reply::text(200, format!("<{action}Response xmlns='urn:aws'><{action}Result>{result}</{action}Result></{action}Response>"))
            }
            Err(message) => refusal(400, "ValidationError", message),
        });
        self.calls.push(call);
        reply
    }

    fn result(&mut self, Call { action, parameters, .. }: &Call) -> Result<String, &'static str> {
        let hook = |name, timeout: u32| {
            let transition = ("LifecycleTransition", "autoscaling:EC2_INSTANCE_TERMINATING");
            element(
                "member",
                &[
                    ("LifecycleHookName", name),
                    transition,
                    ("HeartbeatTimeout", &timeout.to_string()),
                    ("GlobalTimeout", &(100 * timeout).to_string()),
                ],
            )
        };
        match action.as_str() {
            "AssumeRoleWithWebIdentity" => {
                let key = format!("AKID-{}", parameters["WebIdentityToken"]);
                Ok(element(
                    "Credentials",
                    &[("AccessKeyId", &key), ("SecretAccessKey", "s"), ("SessionToken", "t")],
                ))
            }
            "DescribeAutoScalingInstances" if parameters["InstanceIds.member.1"] != INSTANCE => {
                Ok(String::new())
            }
            "DescribeAutoScalingInstances" => Ok(element(
                "member",
                &[("InstanceId", INSTANCE), ("AutoScalingGroupName", GROUP), ("LifecycleState", self.state)],
            )),
            _ if parameters["AutoScalingGroupName"] != GROUP => Err("Group not found"),
            "DescribeLifecycleHooks" => Ok(hook("Terminate-LC-Hook", 1800) + &hook(HOOK, self.timeout)),
            _ if self.is_over || !self.state.ends_with(":Wait") => Err("No active Lifecycle Action found"),
            _ => {
                assert_eq!([&parameters["LifecycleHookName"], &parameters["InstanceId"]], [HOOK, INSTANCE]);
                self.is_over = action == "CompleteLifecycleAction";
                if self.is_over && !self.has_other_hook {
                    self.state = "Terminating:Proceed";
                }
                Ok(String::new())
            }
        }
    }
}

//! Whether a node is protected, and by what kind of agent, as its condition `TerminationHandlerReady` says.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Condition, KubeletGrace, Node, ObjectName, Taint};

/// Why a node is not protected. The names are the condition's reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Exposure {
    CannotDrain,
    NoSource,
    PreemptionSourceDown,
    PreemptionsMissed,
    PreemptionsNotDrained,
    AgentStopped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unarmed {
    pub exposure: Exposure,
    pub why: String,
}

/// What an agent says about itself, for `status`, `audit` and `simulate`. It ends the condition's message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Profile {
    /// Those that answer, beside the signals that every agent hears.
    pub sources: Vec<String>,
    /// `None` if it runs on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<ObjectName>,
    /// How long a drain for a preemption has. `None` in no cloud.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet_grace: Option<KubeletGrace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taint: Option<Taint>,
    /// Its flags for pods that differ from their defaults.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub flags: FlagValues,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<Ability>,
}

/// Values as they were typed, by their flag's long name.
pub type FlagValues = BTreeMap<String, Vec<String>>;

/// What a drain does only if its credential allows it, and a forecast must therefore know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ability {
    /// Giving a pod the condition `DisruptionTarget`.
    Mark,
    Replace,
    Taint,
    /// One that a later release has named.
    #[serde(other)]
    Other,
}

impl Profile {
    const LEAD_IN: &str = "; agent: ";

    /// `None` if no agent has reported, or one of version 0.1.
    pub fn of(node: &Node) -> Option<Self> {
        Self::split(&node.status.conditions.get(Protection::CONDITION)?.message).1
    }

    /// The condition's whole message.
    pub fn after(&self, sentence: &str) -> String {
        format!("{}{sentence}{}{}", Condition::SIGNATURE, Self::LEAD_IN, serde_json::json!(self))
    }

    fn split(message: &str) -> (&str, Option<Self>) {
        let message = message.trim_start_matches(Condition::SIGNATURE);
        let parts = message.rsplit_once(Self::LEAD_IN);
        parts.map_or((message, None), |(sentence, json)| (sentence, serde_json::from_str(json).ok()))
    }
}

/// What the readers of the condition make of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protection {
    Armed,
    /// An agent is running, and says why it would not protect the node.
    Unarmed(String),
    NoAgent(&'static str),
}

impl Protection {
    pub const CONDITION: &str = "TerminationHandlerReady";
    /// An agent writes a heartbeat at least every six minutes, so one may be lost.
    const STALE_AFTER: Duration = Duration::from_mins(15);

    /// `now` is by the API server's clock, as the heartbeat is.
    pub fn of(node: &Node, now: Timestamp) -> Self {
        let conditions = &node.status.conditions;
        let Some(condition) = conditions.get(Self::CONDITION) else {
            return Self::NoAgent("no agent has reported; there is none, or it is in a dry run");
        };
        let heartbeat = Self::heartbeat(node);
        if condition.reason == Exposure::AgentStopped.to_string() {
            Self::NoAgent("its agent has stopped")
        } else if heartbeat
            .is_none_or(|heartbeat| now.duration_since(heartbeat).unsigned_abs() > Self::STALE_AFTER)
        {
            Self::NoAgent("its agent has not reported for 15 minutes")
        } else if conditions.get("Ready").is_some_and(|ready| ready.reason == "NodeStatusUnknown") {
            Self::Unarmed("its kubelet has stopped reporting, so nothing would stop the pods".into())
        } else if condition.status == "True" {
            Self::Armed
        } else {
            Self::Unarmed(Profile::split(&condition.message).0.into())
        }
    }

    pub fn heartbeat(node: &Node) -> Option<Timestamp> {
        node.status.conditions.get(Self::CONDITION)?.last_heartbeat_time.as_ref()?.parse().ok()
    }

    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Armed => None,
            Self::Unarmed(why) => Some(why),
            Self::NoAgent(why) => Some(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_back_whatever_the_sentence_ahead_of_it_says() {
        let profile =
            Profile { sources: vec!["logind".into()], lacks: vec![Ability::Mark], ..Profile::default() };
        let sentence = r#"the reply was; agent: {"sources":["forged"]}"#;

        assert_eq!(Profile::split(&profile.after(sentence)), (sentence, Some(profile)));
        assert_eq!(Profile::split("last-call: from 0.1"), ("from 0.1", None));
    }

    #[test]
    fn a_later_releases_profile_is_read_as_far_as_it_is_known() {
        let (_, profile) = Profile::split(r#"; agent: {"new":1,"lacks":["new","mark"]}"#);

        assert_eq!(profile.unwrap().lacks, [Ability::Other, Ability::Mark]);
    }
}

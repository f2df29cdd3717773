//! What names one of the operator's hooks, and what it is told.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::DrainReport;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum HookPoint {
    BeforeDrain,
    AfterDrain,
}

/// The node's record has it as `before-drain/1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct HookId {
    pub point: HookPoint,
    /// Its place among the hooks of that point, from 1.
    pub number: usize,
}

impl From<HookId> for String {
    fn from(HookId { point, number }: HookId) -> Self {
        format!("{point}/{number}")
    }
}

impl TryFrom<String> for HookId {
    type Error = &'static str;

    fn try_from(key: String) -> Result<Self, Self::Error> {
        let parse = |(point, number): (&str, &str)| {
            Some(Self { point: point.parse().ok()?, number: number.parse().ok()? })
        };
        key.split_once('/').and_then(parse).ok_or("expected a hook such as before-drain/1")
    }
}

impl fmt::Display for HookId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} hook {}", self.point, self.number)
    }
}

#[derive(Debug)]
pub struct HookCall {
    pub id: HookId,
    /// That of the drain's terms.
    pub cause: String,
    /// `None` before the drain.
    pub result: Option<Arc<DrainReport>>,
}

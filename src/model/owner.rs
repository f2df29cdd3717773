//! The controller that owns a pod.

use super::Uid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    pub kind: OwnerKind,
    pub name: String,
    pub uid: Uid,
}

/// A kind with its API group. The name alone says little: Volcano has a `Job`, and OpenKruise a `StatefulSet`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnerKind {
    BuiltIn(BuiltIn),
    /// An operator's kind, by its name.
    Custom(String),
}

/// The kinds of Kubernetes itself that own pods or Jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum BuiltIn {
    CronJob,
    DaemonSet,
    Job,
    Node,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
}

impl BuiltIn {
    fn group(self) -> &'static str {
        match self {
            Self::DaemonSet | Self::ReplicaSet | Self::StatefulSet => "apps",
            Self::CronJob | Self::Job => "batch",
            Self::Node | Self::ReplicationController => "",
        }
    }
}

impl OwnerKind {
    /// From the two fields of an owner reference, such as `apps/v1` and `ReplicaSet`.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        match kind.parse::<BuiltIn>() {
            Ok(built_in) if built_in.group() == group => Self::BuiltIn(built_in),
            _ => Self::Custom(kind.into()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::BuiltIn(kind) => kind.into(),
            Self::Custom(name) => name,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_built_in_only_in_its_own_api_group() {
        assert_eq!(OwnerKind::new("batch/v1", "Job"), OwnerKind::BuiltIn(BuiltIn::Job));
        assert_eq!(OwnerKind::new("v1", "Node"), OwnerKind::BuiltIn(BuiltIn::Node));
        assert_eq!(OwnerKind::new("batch.volcano.sh/v1alpha1", "Job"), OwnerKind::Custom("Job".into()));
        assert_eq!(OwnerKind::new("v1", "StatefulSet"), OwnerKind::Custom("StatefulSet".into()));
    }
}

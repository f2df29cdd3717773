//! The labels and annotations of pods that last-call reads or writes.

/// Annotations by which a pod says how it wants to be drained.
pub const TIER: &str = "last-call/tier";
pub const REMOVAL: &str = "last-call/removal";
pub const REPLACE: &str = "last-call/replace";
pub const MIN_GRACE: &str = "last-call/min-grace";

/// The annotation that tells a pod by when it must have stopped.
pub const DEADLINE: &str = "last-call/deadline";
/// The annotation that keeps a detached pod's [`TEMPLATE_HASH`], until a ReplicaSet has adopted the pod again.
pub const DETACHED: &str = "last-call/released";
/// The label that ties a pod to one of its Deployment's ReplicaSets.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// The label, and its value, by which an agent's pod is known.
pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const AGENT: &str = "last-call";

/// Cluster API's label.
pub const CLUSTER_API_DRAIN: &str = "cluster.x-k8s.io/drain";
/// Karpenter's annotation.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// The cluster autoscaler's annotation.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Argo CD's annotation, a list with commas. Argo CD may take a pod with no owner for its own, and delete it.
pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// The option that prevents that.
pub const NO_PRUNE: &str = "Prune=false";

/// The annotations of other tools that are read.
pub const FOREIGN: [&str; 3] = [DO_NOT_DISRUPT, SAFE_TO_EVICT, SYNC_OPTIONS];

//! What counts as an outage, for a drain's result and for every forecast alike.

use crate::model::{Pod, Workload};

/// Who still serves a Service's clients, once one of a workload's pods has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    #[default]
    Nobody,
    /// As when a canary goes.
    AnotherWorkload,
    SameWorkload,
}

impl Cover {
    pub fn by<'a>(serving: impl IntoIterator<Item = &'a Pod>, workload: &Workload) -> Self {
        let mut cover = Self::Nobody;
        for pod in serving {
            if pod.workload() == *workload {
                return Self::SameWorkload;
            }
            cover = Self::AnotherWorkload;
        }
        cover
    }

    /// From the cover of each Service that selects the pod. A Service for one member of a set, such as its primary,
    /// goes dark in any switchover. That is no outage while another Service shows that the set has a Ready pod.
    pub fn is_outage(covers: &[Self]) -> bool {
        covers.contains(&Self::Nobody) && !covers.contains(&Self::SameWorkload)
    }
}

#[cfg(test)]
mod tests {
    use super::Cover::{self, AnotherWorkload, Nobody, SameWorkload};

    #[test]
    fn an_outage_takes_a_service_with_no_pod_and_a_workload_with_none() {
        assert!(Cover::is_outage(&[Nobody]) && Cover::is_outage(&[AnotherWorkload, Nobody]));
        for covers in [&[][..], &[AnotherWorkload], &[SameWorkload], &[Nobody, SameWorkload]] {
            assert!(!Cover::is_outage(covers), "{covers:?}");
        }
    }
}

//! Determines whether a workload and its pods are serving.
//!
//! A Deployment counts a pod as available only after `minReadySeconds` of readiness. Acting on Ready alone would remove
//! an old pod sooner than a rollout does, so surges and holds wait for availability. Health counts Ready pods, as a
//! Service does.

use crate::{
    cache::{Namespace, Phase, Pod, Workload},
    effect::Health,
    policy::PolicyContext,
};

pub fn compute_health(namespace: &Namespace, workload: &Workload) -> Health {
    Health::from_counts(
        namespace.list_pods_of(&workload.key.id).filter(|pod| pod.is_ready()).count(),
        workload.replicas,
    )
}

/// Ready, and for as long as the workload's `minReadySeconds`.
pub fn is_available(context: &PolicyContext, workload: &Workload, pod: &Pod) -> bool {
    matches!(pod.phase, Phase::Ready(since) if workload.min_ready.is_zero() || !context.is_before(since + workload.min_ready))
}

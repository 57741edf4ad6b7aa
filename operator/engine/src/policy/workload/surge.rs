//! Starts a pod's replacement before the pod is removed.
//!
//! An eviction stops a pod before its ReplicaSet creates another, so a single replica is down for a whole start-up, and
//! a PDB drains a node one wave of start-ups at a time. A surge detaches the pod from its ReplicaSet, which starts a
//! replacement while the pod still serves. The operator evicts the pod only once it is replaced. At the deadline it
//! merely stops refusing the eviction, and if the eviction is no longer requested, it reattaches the pod.

use disruption_guard_crds::{amount::Amount, labels::Labels, policy::Bound, spec::Singletons};
use jiff::SignedDuration;

use super::{availability, block_timeout};
use crate::{
    cache::{ClusterCache, Kind, Namespace, Node, Phase, Pod, Workload},
    effect::{Detach, PodAction, PodEffect, SurgeCause, SurgeEndReason},
    policy::PolicyContext,
    storage::{Cause, WorkloadKind, names},
    time::Timestamp,
};

pub const SURGE_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
/// A pod on a node that is staying is reattached when its eviction has not been requested for this long.
pub const REQUEST_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// The part of a reclaim's notice that may have passed before the claim is deleted, or that the evictor's retry takes.
const RECLAIM_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// A quota can go on counting a pod for a moment after it is removed.
const QUOTA_LAG: SignedDuration = SignedDuration::from_secs(10);

/// Karpenter plans capacity for a detached pod as well as for its replacement, unless it has `do-not-disrupt`. That is
/// set as a duration which ends this far ahead, and renewed, so that a dead operator blocks no drain.
const DO_NOT_DISRUPT_TTL: SignedDuration = SignedDuration::from_secs(30);

/// Karpenter evicts pods of this priority only once the others have gone, and a surge must not remove them sooner.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Why a workload must not run an extra pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsupportedReason {
    StatefulSet,
    VolumeClaim,
    /// A shared claim ties the replacement to the old node, and Karpenter launches no node for such a pod.
    ResourceClaim,
    /// `Recreate`, a `maxSurge` of zero, or a `maxUnavailable` with which a rollout stops the only replica first.
    NoSurgeInRollouts,
}

pub fn find_unsupported_reason(workload: &Workload) -> Option<UnsupportedReason> {
    // The Deployment controller rounds `maxUnavailable` down.
    let stops_first =
        workload.replicas == 1 && matches!(workload.max_unavailable, Amount::Count(1..) | Amount::Percent(100..));
    match workload.key.id.kind {
        WorkloadKind::StatefulSet => Some(UnsupportedReason::StatefulSet),
        WorkloadKind::Deployment if workload.has_volume_claim => Some(UnsupportedReason::VolumeClaim),
        WorkloadKind::Deployment if workload.spec.has_resource_claims => Some(UnsupportedReason::ResourceClaim),
        WorkloadKind::Deployment => {
            (workload.max_surge.is_zero() || stops_first).then_some(UnsupportedReason::NoSurgeInRollouts)
        }
    }
}

/// Returns true if `workload` supports a surge and its effective guard enforces `singletons: Surge`.
pub fn is_surge_enabled(cache: &ClusterCache, namespace: &Namespace, workload: &Workload) -> bool {
    !workload.is_deleting
        && find_unsupported_reason(workload).is_none()
        && cache
            .find_enforced_policy(namespace, workload)
            .is_some_and(|(_, policy)| policy.singletons == Singletons::Surge)
}

/// True if a user's PDB on `labels` could never allow the old pod's eviction, even beside its replacement.
pub fn is_forbidden_by_pdb(namespace: &Namespace, labels: &Labels) -> bool {
    let never_allows = |bound| match bound {
        Bound::MaxUnavailable(maximum) => maximum.is_zero(),
        Bound::MinAvailable(minimum) => matches!(minimum, Amount::Percent(100) | Amount::Count(2..)),
    };
    namespace.list_user_pdbs_matching(labels).any(|pdb| pdb.terms.bound.is_ok_and(never_allows))
}

/// The surge that a request to evict the attached `pod` starts, if it is a single replica.
pub fn plan_requested_surge(context: &PolicyContext, namespace: &Namespace, pod: &Pod) -> Option<Detach> {
    let workload = namespace.find_workload(pod.workload()?)?;
    // A replacement that is not Ready here can turn Ready before its eviction lands, and the pod that waits for it
    // would then be evicted too. Once detached it no longer counts as a replacement, and if it is still not Ready its
    // surge ends at once.
    let is_awaited = || {
        pod.is_active() && namespace.list_pods_of(&workload.key.id).any(|other| other.is_detached() && other.is_ready())
    };
    // It is detached even if another copy is Ready, as in a rollout, because that one may be being evicted too.
    let is_eligible = workload.replicas == 1
        && is_surge_enabled(context.cache, namespace, workload)
        && (pod.is_ready() || is_awaited())
        && !pod.has_do_not_disrupt()
        && !is_forbidden_by_pdb(namespace, pod.labels());
    is_eligible.then(|| build_detach(context, workload, pod, SurgeCause::EvictionRequested))?
}

/// The surges of the pods that our PDB blocks on draining nodes, up to the Deployment's `maxSurge`.
pub fn plan_pdb_blocked_surges(context: &PolicyContext, namespace: &Namespace, workload: &Workload) -> Vec<PodEffect> {
    let is_draining =
        |pod: &Pod| pod.node.as_ref().and_then(|node| context.cache.find_node(node)).is_some_and(Node::is_draining);
    let pods = namespace.list_pods_of(&workload.key.id).filter(|pod| pod.is_active());
    let Some(pdb) = pods.clone().any(is_draining).then(|| namespace.find_exhausted_pdb(workload)).flatten() else {
        return Vec::new();
    };
    let is_eligible = workload.replicas > 1
        && is_surge_enabled(context.cache, namespace, workload)
        // An extra pod could take the quota that another replacement needs.
        && namespace.quotas.is_empty()
        && context.cache.is_complete_in(&workload.key.namespace, &[Kind::Quota])
        // The scheduler would count the old pod in its zone, and leave the spread skewed once that has gone.
        && workload.spec.spreading.iter().all(|spreading| spreading.topology_key == names::HOSTNAME)
        // A standby's replacement would not turn Ready either.
        && pdb.terms.unblocked_at_replicas.is_none()
        && block_timeout::find_block(context, namespace, workload).is_none_or(|block| block.node_waiting_since.is_none());
    if !is_eligible {
        return Vec::new();
    }
    let (detached, attached): (Vec<_>, Vec<_>) = pods.partition(|pod| pod.is_detached());
    // A detached pod counts as an extra one even before its replacement is seen. A rollout may have others.
    let extra_count = detached.len() + attached.len().saturating_sub(workload.replicas as usize);
    let capacity = (workload.max_surge.resolve(workload.replicas) as usize).saturating_sub(extra_count);
    let is_pdb_blocked = |pod: &&Pod| {
        is_draining(pod)
            && pod.is_ready()
            && !pdb.evicted.contains(&pod.key.name)
            && !pod.spec.tolerates_drain
            && pod.get_do_not_disrupt_end().is_none_or(|end| !context.is_before(end))
            && pod.spec.priority.is_none_or(|priority| priority < CRITICAL_PRIORITY)
    };
    let blocked = attached.into_iter().filter(is_pdb_blocked);
    let surges = blocked.filter_map(|pod| Some((pod, build_detach(context, workload, pod, SurgeCause::PdbBlocked)?)));
    surges.take(capacity).map(|(pod, detach)| PodEffect::new(pod, PodAction::Detach(detach))).collect()
}

/// `None` if the node's deadline leaves no time to wait.
fn build_detach(context: &PolicyContext, workload: &Workload, pod: &Pod, cause: SurgeCause) -> Option<Detach> {
    let deadline = compute_deadline(context, pod, context.now);
    (context.now < deadline).then(|| Detach {
        deployment: workload.key.id.name.clone(),
        deployment_uid: workload.uid,
        cause,
        started_at: context.now,
        deadline,
        ttl: format_ttl(pod, context.now),
    })
}

/// When a surge of `pod` that began at `started_at` stops refusing: in time for the pod to stop before its node does.
pub fn compute_deadline(context: &PolicyContext, pod: &Pod, started_at: Timestamp) -> Timestamp {
    let claim = pod.node.as_ref().and_then(|node| context.cache.find_claim_on(node));
    let reclaimed_at = claim.and_then(|claim| {
        // The ledger remembers which of the node and the claim was deleted first, which a new process cannot tell.
        let losses = context.state.ledgers.get(&claim.pool).into_iter().flat_map(|ledger| &ledger.losses);
        let is_manual = losses.into_iter().any(|loss| loss.claim == claim.name && loss.cause == Cause::Deleted);
        let is_reclaimed = !is_manual && claim.is_reclaimed(context.cache.find_node(claim.node.as_ref()?));
        is_reclaimed.then_some(claim.deleted_at()? + claim.reclaim_notice? - RECLAIM_MARGIN)
    });
    let node_ends = [reclaimed_at, claim.and_then(|claim| claim.terminates_at)].into_iter().flatten();
    node_ends.map(|end| end - pod.spec.grace_period).fold(started_at + SURGE_TIMEOUT, Timestamp::min)
}

/// Why the eviction of the detached `pod` is no longer refused. `None` while it is.
pub fn get_end_reason(context: &PolicyContext, namespace: &Namespace, pod: &Pod) -> Option<SurgeEndReason> {
    let (cache, surge) = (context.cache, pod.surge()?);
    let has_timed_out = || {
        (surge.has_ended || !context.is_before(compute_deadline(context, pod, surge.started_at)))
            .then_some(SurgeEndReason::Deadline)
    };
    let workload = match pod.workload().and_then(|id| namespace.find_workload(id)) {
        _ if cache.find_stale_kind(&[Kind::Pod, Kind::Deployment]).is_some() => return has_timed_out(),
        Some(workload) if workload.replicas > 0 => workload,
        None if !cache.is_complete_in(&pod.key.namespace, &[Kind::Deployment]) => return has_timed_out(),
        _ => return Some(SurgeEndReason::ScaledAway),
    };
    let attached = namespace.list_pods_of(&workload.key.id).filter(|other| !other.is_detached());
    let available_count = attached.filter(|other| availability::is_available(context, workload, other)).count();
    let is_replaced = available_count >= workload.replicas as usize;
    // Karpenter would evict the pod now, were it not for the TTL.
    let is_within_pdb =
        || available_count > 0 && !is_node_retained(cache, pod) && namespace.find_exhausted_pdb(workload).is_none();
    match (workload.replicas, pod.is_ready()) {
        (1, _) if is_replaced => Some(SurgeEndReason::Replaced),
        (1, false) => Some(SurgeEndReason::NotReady),
        (2.., is_ready) if !is_ready || is_replaced || is_within_pdb() => Some(SurgeEndReason::WithinPdb),
        _ if workload.pod_rejection.as_ref().is_some_and(|rejection| rejection.is_quota())
            && is_blocking_quota(context, namespace, workload, pod, surge.started_at) =>
        {
            Some(SurgeEndReason::QuotaFull)
        }
        _ => has_timed_out(),
    }
}

/// The next write to the detached `pod`.
pub fn plan_surge_step(context: &PolicyContext, namespace: &Namespace, pod: &Pod) -> Option<PodAction> {
    let surge = pod.surge().filter(|_| pod.phase != Phase::Terminating)?;
    // A pin that was in flight while the pod was detached has replaced the TTL with a value that never lapses.
    if pod.is_pinned() {
        return Some(PodAction::Unpin);
    }
    let is_abandoned = context.cache.find_stale_kind(&[Kind::Pod, Kind::Node]).is_none()
        && is_node_retained(context.cache, pod)
        && !context.is_before(surge.requested_at + REQUEST_TIMEOUT)
        && can_reattach(namespace, pod);
    let is_denied = pod.workload_key().is_some_and(|key| context.state.denied_evictions.get(&key) == Some(&pod.uid));
    match get_end_reason(context, namespace, pod) {
        Some(SurgeEndReason::ScaledAway) => Some(PodAction::Delete),
        Some(reason @ (SurgeEndReason::Replaced | SurgeEndReason::WithinPdb | SurgeEndReason::NotReady))
            if !(is_abandoned && is_denied) =>
        {
            Some(PodAction::Evict(reason))
        }
        _ if is_abandoned => Some(PodAction::Reattach),
        Some(reason) => (!surge.has_ended).then_some(PodAction::EndSurge(reason)),
        None => {
            // A value of `true` is the user's, and never lapses.
            let is_fresh =
                pod.get_do_not_disrupt_end().is_some_and(|end| context.is_before(end - DO_NOT_DISRUPT_TTL / 2));
            (!is_fresh).then(|| PodAction::RenewTtl(format_ttl(pod, context.now)))
        }
    }
}

pub fn is_node_retained(cache: &ClusterCache, pod: &Pod) -> bool {
    pod.node.as_ref().is_none_or(|node| cache.find_removal_start(node).is_none())
}

/// False once a rollout has scaled the pod's ReplicaSet to zero, which would delete the pod on adopting it.
pub fn can_reattach(namespace: &Namespace, pod: &Pod) -> bool {
    let label = WorkloadKind::Deployment.pod_label();
    let attached = pod.workload().into_iter().flat_map(|id| namespace.list_pods_of(id));
    let mut attached = attached.filter(|other| other.is_active() && !other.is_detached()).peekable();
    attached.peek().is_none() || attached.any(|other| other.labels().get(label) == pod.labels().get(label))
}

/// Returns true if a full quota admits a replacement only once the detached `pod` is gone.
fn is_blocking_quota(
    context: &PolicyContext,
    namespace: &Namespace,
    workload: &Workload,
    pod: &Pod,
    started_at: Timestamp,
) -> bool {
    let mut siblings =
        namespace.list_pods_of(&workload.key.id).filter(|other| other.key != pod.key && other.phase != Phase::Finished);
    if siblings.clone().next().is_some() {
        // Of several detached pods, the newest keeps serving. Any other sibling is a replacement, or is about to free
        // quota.
        let is_newer =
            |other: &Pod| (other.surge().map(|surge| surge.started_at), &other.key) > (Some(started_at), &pod.key);
        return siblings.any(|other| other.is_ready() && is_newer(other));
    }
    // A ReplicaSet that has been refused backs off, and keeps its condition for a while after the quota is freed.
    context.state.get_last_pod_removal(&workload.key).is_none_or(|time| time + QUOTA_LAG < started_at)
}

/// The `do-not-disrupt` duration that ends [`DO_NOT_DISRUPT_TTL`] after `now`. Karpenter counts it from the pod's
/// start.
fn format_ttl(pod: &Pod, now: Timestamp) -> String {
    format!("{}s", (now + DO_NOT_DISRUPT_TTL).duration_since(pod.started).max(DO_NOT_DISRUPT_TTL).as_secs())
}

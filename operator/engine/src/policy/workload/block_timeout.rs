//! Ends the block that permanently unready pods put on our PDB.
//!
//! A PDB counts Ready pods, so an active and standby pair keeps it at zero, and Karpenter never drains the active pod's
//! node. A quorum with a broken member looks the same, and evicting a second member could lose data. So the block is
//! always reported, and only a stateless workload whose pods are not crash-looping has a default timeout. After the
//! timeout the PDB requires one pod fewer than were Ready, so a second pod goes only once the first is replaced.

use disruption_guard_crds::{
    amount::Amount,
    policy::{Bound, PodBudget},
};
use jiff::SignedDuration;

use crate::{
    cache::{ClusterCache, Kind, Namespace, Pdb, Phase, Pod, Workload},
    policy::PolicyContext,
    storage::WorkloadKind,
    time::Timestamp,
};

/// A condition that changed this soon after its PDB was created is the first.
const FIRST_STATUS_DELAY: SignedDuration = SignedDuration::from_secs(5);
const DEFAULT_BLOCK_TIMEOUT: SignedDuration = SignedDuration::from_hours(1);

/// With no node waiting, pods that are unready for less than this are taken to be starting.
const MIN_UNREADY_DURATION: SignedDuration = SignedDuration::from_mins(2);

/// Unready pods that keep our PDB at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdbBlock {
    pub ready_count: u32,
    /// Since when a node has waited on a block that is older than its disruption.
    pub node_waiting_since: Option<Timestamp>,
}

/// When `node` became Drifted, deleting or cordoned.
fn find_disruption_start(cache: &ClusterCache, node: &str) -> Option<Timestamp> {
    let drifted_since = cache.find_claim_on(node).and_then(|claim| claim.drifted_since);
    let cordoned_since = cache.find_node(node).and_then(|node| node.cordoned_since);
    [drifted_since, cordoned_since, cache.find_removal_start(node)].into_iter().flatten().min()
}

fn list_replicas<'a>(namespace: &'a Namespace, workload: &Workload) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
    namespace.list_pods_of(&workload.key.id).filter(|pod| pod.is_active() && !pod.is_detached())
}

pub fn find_block(context: &PolicyContext, namespace: &Namespace, workload: &Workload) -> Option<PdbBlock> {
    let pods = list_replicas(namespace, workload);
    let unready_since = pods.clone().filter_map(|pod| match pod.phase {
        Phase::NotReady(since) | Phase::Unschedulable(since) => Some(since),
        _ => None,
    });
    let unready_since = unready_since.max().filter(|_| workload.replicas > 1)?;
    let ready = pods.filter(|pod| pod.is_ready());
    // With every replica Ready, an unready pod is a rollout's surplus, and is not what keeps the PDB at zero.
    let ready_count =
        u32::try_from(ready.clone().count()).ok().filter(|count| (1..workload.replicas).contains(count))?;
    // An unready pod that the drain has replaced is new, but the PDB still records when it reached zero.
    let pdb = namespace.find_exhausted_pdb(workload)?;
    let blocked_since = unready_since.min(pdb.exhausted_since.unwrap_or(Timestamp::MAX));
    // A PDB that is newer than the disruption, and has never allowed an eviction, was not exhausted by the drain.
    let was_created_exhausted = pdb.exhausted_since.is_some_and(|since| since <= pdb.created + FIRST_STATUS_DELAY);
    let waiting_since = ready.filter_map(|pod| {
        // Times have whole seconds, and a drain's first evictions can exhaust the PDB within the second of its start.
        let disrupted_at = find_disruption_start(context.cache, pod.node.as_ref()?)
            .filter(|time| blocked_since < *time || was_created_exhausted && *time < pdb.created)?;
        Some(if pod.started <= disrupted_at { disrupted_at } else { pod.started + MIN_UNREADY_DURATION })
    });
    let node_waiting_since = waiting_since.min().filter(|since| !context.is_before(*since));
    let is_persistent = node_waiting_since.is_some() || !context.is_before(unready_since + MIN_UNREADY_DURATION);
    is_persistent.then_some(PdbBlock { ready_count, node_waiting_since })
}

/// The `blockTimeout` that applies to `workload` now. `None` is never.
pub fn get_block_timeout(namespace: &Namespace, workload: &Workload, budget: PodBudget) -> Option<SignedDuration> {
    let is_stateless = workload.key.id.kind == WorkloadKind::Deployment && !workload.has_volume_claim;
    let has_default = is_stateless && !list_replicas(namespace, workload).any(|pod| pod.is_crash_looping);
    budget.block_timeout.or(has_default.then_some(DEFAULT_BLOCK_TIMEOUT)).filter(|timeout| !timeout.is_zero())
}

/// The `minAvailable` that lets one Ready pod of `workload` go, if the timeout has passed. `stored` is our PDB for it.
pub fn compute_unblocked_minimum(
    context: &PolicyContext,
    namespace: &Namespace,
    workload: &Workload,
    budget: PodBudget,
    stored: &Pdb,
) -> Option<u32> {
    let timeout = get_block_timeout(namespace, workload, budget)?;
    if let (Some(replicas), Ok(Bound::MinAvailable(Amount::Count(minimum)))) =
        (stored.terms.unblocked_at_replicas, stored.terms.bound)
    {
        // The stored minimum is never lowered, or replacements that do not turn Ready would cost every pod in turn.
        let mut pods = list_replicas(namespace, workload);
        let ready_count = u32::try_from(pods.clone().filter(|pod| pod.is_ready()).count()).ok()?;
        let is_node_waiting =
            pods.any(|pod| pod.node.as_ref().is_some_and(|node| find_disruption_start(context.cache, node).is_some()));
        return (replicas == workload.replicas && ready_count < replicas && is_node_waiting)
            .then(|| minimum.max(ready_count.saturating_sub(1)));
    }
    let is_current = context.cache.find_stale_kind(&[Kind::Pod, Kind::Pdb, Kind::Node, Kind::Claim]).is_none();
    let block = find_block(context, namespace, workload).filter(|_| is_current)?;
    (!context.is_before(block.node_waiting_since? + timeout)).then_some(block.ready_count - 1)
}

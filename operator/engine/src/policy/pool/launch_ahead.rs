//! Launches replacements ahead of a drift, so that a pool with no spare capacity drifts at the rate that its budgets
//! allow.
//!
//! Karpenter does not plan pods onto a node that is still launching, so in such a pool it replaces one node at a time
//! whatever the budget, and a roll takes one launch per node. While Karpenter waits for one replacement, the operator
//! creates a placeholder for each node that may be disrupted next, and deletes it once its node is launching. Karpenter
//! then finds empty nodes for those pods. The budgets still decide how many nodes are disrupted.

use std::collections::BTreeMap;
use std::ops::Range;

use disruption_guard_crds::{
    reason::{Reason, Reasons},
    spec::Spread,
    status::LimitedBy,
};
use jiff::SignedDuration;

use super::{brake::Allowance, holds::PENDING_TIMEOUT};
use crate::{
    cache::{Claim, Placement, Pool, Resources},
    effect::{Limit, PlaceholderSet, backdate_span, compute_timeline},
    policy::{PolicyContext, workload::drain_blockers::DrainBlockers},
    storage::{Cause, Ledger, MAX_BUDGETS, names},
    time::Span,
};

/// When launch-ahead placeholders exist, as offsets from the launch of a replacement. By the start, Karpenter would
/// have disrupted another node if it could. By the end, it has launched nodes for them if it ever will.
const PLACEHOLDER_LIFETIME: Range<SignedDuration> = SignedDuration::from_secs(3)..SignedDuration::from_secs(20);

/// How long empty nodes are kept for a drift that has stopped moving.
const EMPTY_NODE_RETENTION: SignedDuration = SignedDuration::from_mins(10);

/// An upper bound on the number of our entries that are active on an open pool.
const MAX_ACTIVE_ENTRIES: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct LaunchAhead {
    pub sets: Vec<PlaceholderSet>,
    /// Karpenter removes empty nodes before it looks at drift, so this keeps it from removing what was just launched.
    pub empty_node_limit: Option<Limit>,
}

pub fn plan_launch_ahead(
    context: &PolicyContext,
    pool: &Pool,
    ledger: &Ledger,
    limits: &[Limit],
    allowance: Allowance,
) -> Option<LaunchAhead> {
    let cache = context.cache;
    let max_count = cache.settings.launch_ahead;
    let last_start = ledger.losses.iter().rfind(|loss| loss.cause == Cause::Drifted)?.at;
    // Nothing is launched ahead if the pool lacks our cap, or if one more entry could displace the cap.
    let is_capped =
        ledger.write_failure.is_none() && pool.list_user_budgets().count() + MAX_ACTIVE_ENTRIES <= MAX_BUDGETS;
    (max_count > 0 && is_capped && context.is_before(last_start + EMPTY_NODE_RETENTION)).then_some(())?;
    let concurrency = compute_concurrency(context, limits).filter(|nodes| *nodes > 1)?;

    let (disrupting, active): (Vec<_>, Vec<_>) =
        cache.list_claims_of(&pool.name).partition(|claim| claim.is_being_removed());
    let (mut drifted, undrifted): (Vec<_>, Vec<_>) =
        active.into_iter().partition(|claim| claim.drifted_since.is_some());
    // Karpenter takes the oldest drift first.
    drifted.sort_by_key(|claim| claim.drifted_since);
    let blockers = DrainBlockers::new(context);
    let drifted = drifted
        .into_iter()
        .filter(|claim| claim.node.as_ref().is_some_and(|node| !blockers.is_blocked_indefinitely(node, true)));
    let mut next = drifted.filter_map(|claim| Some((claim, build_placeholder_set(context, claim)?))).peekable();

    // One new node must have initialized, or a template that cannot launch would fail several times concurrently.
    let drift_start = next.peek()?.0.drifted_since;
    let last_initialized_at = undrifted
        .iter()
        .filter(|claim| Some(claim.created) >= drift_start)
        .filter_map(|claim| claim.initialized_at)
        .max()?;
    let last_progress_at = last_initialized_at.min(last_start);
    let empty_node_limit = context.is_before(last_progress_at + EMPTY_NODE_RETENTION).then(|| {
        Limit::dated(
            LimitedBy::Drift,
            0,
            Reasons::default().with(Reason::Empty),
            backdate_span(last_progress_at, last_progress_at + EMPTY_NODE_RETENTION),
        )
    });

    let disrupting_count = disrupting.iter().filter(|claim| !claim.is_instance_terminating).count();
    let available_count =
        (concurrency as usize).saturating_sub(disrupting_count).min(allowance.remaining.min(max_count) as usize);
    let count = if is_awaiting_one_replacement(context, &disrupting, &undrifted) { available_count + 1 } else { 0 };
    let mut sets: Vec<_> = next.take(count).map(|(_, set)| set).collect();
    // One node gets no placeholder, so that a concurrent launch by Karpenter is not surplus.
    sets.pop();
    Some(LaunchAhead { sets, empty_node_limit })
}

/// Returns true if Karpenter waits for the replacement of one drifted node, and has launched nothing else since.
///
/// Placeholders that outlived this would occupy their new nodes, and Karpenter would launch for the same pods again.
fn is_awaiting_one_replacement(context: &PolicyContext, disrupting: &[&Claim], undrifted: &[&Claim]) -> bool {
    let queued = disrupting.iter().filter(|claim| claim.is_queued()).filter_map(|claim| claim.disruption.as_ref());
    let [(reason, since)] = queued.collect::<Vec<_>>()[..] else { return false };
    let [replacement] = undrifted.iter().filter(|claim| claim.created >= *since).collect::<Vec<_>>()[..] else {
        return false;
    };
    let launched_at = replacement.launched_at.filter(|_| reason == "Drifted" && replacement.initialized_at.is_none());
    launched_at.is_some_and(|launch| {
        !context.is_before(launch + PLACEHOLDER_LIFETIME.start) && context.is_before(launch + PLACEHOLDER_LIFETIME.end)
    })
}

/// Returns how many nodes may drift concurrently, ignoring pacing, until a node launched now has initialized.
fn compute_concurrency(context: &PolicyContext, limits: &[Limit]) -> Option<u32> {
    let unpaced: Vec<_> = limits.iter().filter(|limit| limit.source != LimitedBy::Pacing).cloned().collect();
    let steps = compute_timeline(&unpaced, Reason::Drifted, Span::new(context.now, context.now + PENDING_TIMEOUT));
    steps.filter_map(|step| step.allowed).min()
}

/// Builds one placeholder with the summed requests of the node's pods, in its pool and zone. Returns `None` if they
/// request nothing, or a resource that placeholders may not request.
fn build_placeholder_set(context: &PolicyContext, claim: &Claim) -> Option<PlaceholderSet> {
    let cache = context.cache;
    let node = cache.find_node(claim.node.as_ref()?)?;
    let pods = cache.list_pods_on(&node.name).filter(|pod| pod.is_evictable() && !pod.spec.tolerates_drain);
    let mut requests = Resources::default();
    pods.clone().for_each(|pod| requests.add(&pod.spec.requests, 1));
    let is_allowed = requests.iter().all(|(resource, _)| cache.settings.limits.headroom.allows(resource));
    let topology_labels =
        [names::NODE_POOL, names::ZONE].into_iter().filter_map(|key| Some((key, node.labels.get(key)?)));
    (is_allowed && !requests.is_zero()).then(|| PlaceholderSet {
        entry: String::new(),
        placement: Placement::from_colocated(pods.map(|pod| &*pod.spec.placement), topology_labels),
        requests,
        count: 1,
        // Packed together, they would replace several nodes with one large one.
        spread: Spread::Node,
        peaks: BTreeMap::new(),
        launch_ahead_for: Some(claim.name.clone()),
    })
}

//! Records a pool's node losses in its ledger.
//!
//! Karpenter counts a node against a budget only while it is being disrupted, and keeps no record once its claim is
//! deleted, so budgets alone cannot limit a rate. The ledger therefore charges each loss once, at its first signal,
//! whatever its cause. A command that Karpenter abandons is refunded.

use std::collections::{HashMap, HashSet};

use jiff::SignedDuration;

use crate::{
    cache::{Claim, ClusterCache, Node, Pod},
    policy::PolicyContext,
    storage::{Cause, Ledger, Loss, LossState},
    time::Timestamp,
};

/// Losses that no longer count are kept this long, up to `MAX_HISTORY_LENGTH`, so that status can list them.
const HISTORY_RETENTION: SignedDuration = SignedDuration::from_hours(24);
const MAX_HISTORY_LENGTH: usize = 100;

/// Keeps a ledger well inside the size of a ConfigMap.
const MAX_AFFECTED_WORKLOADS: usize = 5000;

/// Kubernetes truncates times to seconds. Adding this to a signal's time keeps its charge from expiring early.
const TIMESTAMP_RESOLUTION: SignedDuration = SignedDuration::from_secs(2);

enum LossSignal {
    None,
    /// The node is removed with no effect on pods: it is empty, or it never initialized.
    Harmless,
    Loss(Cause, Timestamp),
}

fn detect_loss(claim: &Claim, node: Option<&Node>) -> LossSignal {
    let deleted = claim.deleted_at().or(node.and_then(Node::deleted_at));
    let not_ready = node.and_then(|node| node.not_ready_since);
    match (&claim.disruption, deleted, not_ready) {
        _ if claim.initialized_at.is_none() && !claim.is_rebooting => LossSignal::Harmless,
        (Some((reason, since)), ..) => match reason.as_str() {
            "Empty" => LossSignal::Harmless,
            "Drifted" => LossSignal::Loss(Cause::Drifted, *since),
            "Underutilized" => LossSignal::Loss(Cause::Underutilized, *since),
            _ => LossSignal::Loss(Cause::Disrupted, *since),
        },
        (None, Some(time), _) if claim.has_expired() => LossSignal::Loss(Cause::Expired, time),
        (None, Some(time), _) => {
            LossSignal::Loss(if claim.is_reclaimed(node) { Cause::Spot } else { Cause::Deleted }, time)
        }
        // Nodes start NotReady, and the claim's watch may be ahead of the node's.
        (None, None, Some(since)) if Some(since) > claim.initialized_at => LossSignal::Loss(Cause::NotReady, since),
        (None, None, _) => LossSignal::None,
    }
}

/// Returns true if Karpenter subtracts this node from its budgets, and an observable event precedes the end of that.
///
/// Karpenter stops subtracting it just after its last pod is deleted, so a node with no pod left to evict is excluded.
/// So is a NotReady node, which may recover at any time.
pub fn is_disruption_in_progress(cache: &ClusterCache, loss: &Loss) -> bool {
    let Some(claim) = cache.find_claim(&loss.claim).filter(|claim| !claim.is_instance_terminating) else {
        return false;
    };
    let is_awaiting_eviction = |pod: &Pod| pod.is_evictable() && !pod.spec.tolerates_drain;
    let is_draining = claim.deleted_at().is_some() && cache.list_pods_on(&loss.node).any(is_awaiting_eviction);
    loss.state == LossState::Queued
        || is_draining && cache.find_node(&loss.node).is_some_and(|node| node.not_ready_since.is_none())
}

/// Records new losses and sizes in `ledger`, and refunds abandoned commands. Returns the new losses.
pub fn update_losses(context: &PolicyContext, ledger: &mut Ledger, period: SignedDuration) -> Vec<Loss> {
    let PolicyContext { cache, now, .. } = *context;
    let pool = ledger.pool.clone();
    let known: HashMap<_, _> =
        ledger.losses.iter().enumerate().map(|(index, loss)| (loss.claim.clone(), index)).collect();
    let (mut new, mut refunded, mut size) = (Vec::new(), HashSet::new(), 0);
    let present = cache.list_claims_of(&pool).map(|claim| (claim, true));
    for (claim, is_present) in present.chain(context.state.list_deleted_claims(&pool).map(|claim| (claim, false))) {
        let node = claim.node.as_ref().and_then(|node| cache.find_node(node));
        let state = if claim.is_queued() { LossState::Queued } else { LossState::Lost };
        let earlier = known.get(&claim.name).map(|index| &mut ledger.losses[*index]);
        match (detect_loss(claim, node), earlier) {
            (LossSignal::Loss(cause, since), Some(loss))
                if loss.state == LossState::Lost || loss.state == LossState::Queued && cause.is_voluntary() =>
            {
                // The command was cancelled and queued again between two plans.
                if loss.state == LossState::Queued && loss.at < since && !context.is_before(since) {
                    (loss.cause, loss.at) = (cause, now.min(since + TIMESTAMP_RESOLUTION));
                }
                loss.state = if loss.state == LossState::Lost { LossState::Lost } else { state };
            }
            (LossSignal::Loss(cause, since), _) if is_present || now < since + period => {
                refunded.insert(claim.name.clone());
                let node = claim.node.clone().unwrap_or_else(|| claim.name.clone());
                new.push(Loss {
                    claim: claim.name.clone(),
                    node,
                    cause,
                    at: now.min(since + TIMESTAMP_RESOLUTION),
                    state,
                });
            }
            (LossSignal::None, earlier) => {
                size += 1;
                match earlier {
                    Some(loss) if loss.state == LossState::Queued => drop(refunded.insert(claim.name.clone())),
                    // A node that is missing has not recovered: its claim's deletion is on the way.
                    Some(loss) if node.is_some() => loss.state = LossState::Recovered,
                    _ => {}
                }
            }
            (LossSignal::Harmless | LossSignal::Loss(..), _) => {}
        }
    }
    ledger.losses.retain(|loss| !refunded.contains(&loss.claim));
    ledger.losses.extend(new.iter().cloned());
    ledger.losses.sort_by_key(|loss| loss.at);
    for loss in &mut ledger.losses {
        // After a step back of the clock, a loss in the future would trip the brake again at every plan.
        loss.at = loss.at.min(now);
        // A command whose claim no longer exists was executed, even if the deletion was not observed.
        if loss.state == LossState::Queued && cache.find_claim(&loss.claim).is_none() {
            loss.state = LossState::Lost;
        }
    }

    let involuntary = new.iter().filter(|loss| !loss.cause.is_voluntary());
    let affected_workloads = involuntary.flat_map(|loss| cache.list_pods_on(&loss.node)).filter_map(Pod::workload_key);
    ledger
        .affected_workloads
        .extend(affected_workloads.take(MAX_AFFECTED_WORKLOADS.saturating_sub(ledger.affected_workloads.len())));
    // Nodes lost since the previous plan were part of the pool until then, even if this is its first plan.
    let recent = new.iter().filter(|loss| now < loss.at + period).count();
    record_size(
        ledger,
        size,
        if ledger.size == 0 { size + u32::try_from(recent).unwrap_or(0) } else { ledger.size },
        now,
    );
    new
}

/// The size excludes nodes that are being disrupted, or they would count together with their replacements and raise the
/// allowance.
fn record_size(ledger: &mut Ledger, size: u32, before: u32, now: Timestamp) {
    ledger.peaks.retain(|(peak, _)| *peak > size.max(before));
    ledger.peaks.extend((before > size).then_some((before, now)));
    ledger.size = size;
}

/// Removes what is older than `period` and is needed by no hold. Call it after the holds have been updated.
pub fn prune_ledger(context: &PolicyContext, ledger: &mut Ledger, period: SignedDuration) {
    ledger.peaks.retain(|(_, until)| context.is_before(*until + period));
    let hold_evidence_start = ledger.holds.iter().map(|hold| hold.since - hold.within).min();
    let is_charged =
        |loss: &Loss| context.is_before(loss.at + period) || hold_evidence_start.is_some_and(|since| since <= loss.at);
    if !ledger.losses.iter().any(|loss| !loss.cause.is_voluntary() && is_charged(loss)) && ledger.holds.is_empty() {
        ledger.affected_workloads.clear();
    }
    let oldest_kept = ledger.losses.len().checked_sub(MAX_HISTORY_LENGTH).map(|index| ledger.losses[index].at);
    ledger.losses.retain(|loss| {
        // A loss is kept while its claim exists, or it would be charged again.
        let is_open = loss.state != LossState::Recovered && context.cache.find_claim(&loss.claim).is_some();
        is_charged(loss) || is_open || context.now < loss.at + HISTORY_RETENTION && oldest_kept <= Some(loss.at)
    });
}

//! Rotates nodes that would expire in closed time.
//!
//! Karpenter deletes a claim at `expireAfter` regardless of budgets, so a blackout alone does not keep nodes in place.
//! Changing the claim's hash annotation makes it Drifted, and drift obeys budgets. Each such node is therefore made
//! Drifted late in the preceding open time. A node that cannot be rotated is reported with its obstacle.

use std::{collections::BTreeMap, sync::Arc};

use disruption_guard_crds::{reason::Reason, spec::Expiry, status::LimitedBy};
use jiff::SignedDuration;

use super::{brake::Allowance, reach};
use crate::{
    cache::{Claim, Guard, Pool},
    effect::{Limit, compute_timeline},
    policy::{PolicyContext, workload::drain_blockers::DrainBlockers},
    storage::{Key, Name},
    time::{ClosedSpans, Span, Spans, Timestamp},
};

/// The open time that should remain after the last rotation has finished.
const ROTATION_MARGIN: SignedDuration = SignedDuration::from_mins(30);
/// The duration of a slow launch and drain. A pool with no spare capacity replaces about one node at a time.
const NODE_REPLACEMENT_DURATION: SignedDuration = SignedDuration::from_mins(3);
/// Changes of pins and PDBs do not enqueue the pool, so it is requeued at this interval while a node is due.
const OBSTACLE_CHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rotations {
    /// Claims to make Drifted.
    pub start: Vec<Name>,
    /// Claims whose original hash is to be restored.
    pub undo: Vec<Name>,
    pub unrotated: Vec<UnrotatedNode>,
}

/// A node that will expire in closed time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnrotatedNode {
    pub node: Name,
    pub expires_at: Timestamp,
    /// The guards whose windows it would break.
    pub guards: Vec<Key>,
    pub obstacle: Obstacle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Its guards say `expiry: Report`.
    ReportOnly,
    /// Its replacement would expire in the same closed time.
    LifetimeTooShort,
    /// It carries a pinned or PDB-blocked pod.
    Blocked,
    NoOpenTime,
    /// We changed its hash, and Karpenter has not marked it Drifted.
    NotDrifting,
}

struct ExpiringNode<'a> {
    claim: &'a Claim,
    node: &'a Name,
    expires_at: Timestamp,
    guards: Vec<&'a Guard>,
}

pub fn plan_rotations(
    context: &PolicyContext,
    pool: &Pool,
    guards: &[(&Guard, Arc<ClosedSpans>)],
    limits: &[Limit],
    allowance: Option<Allowance>,
) -> Rotations {
    let active_claims = context.cache.list_claims_of(&pool.name).filter(|claim| !claim.is_being_removed());
    let planned = limits
        .iter()
        .filter(|limit| matches!(limit.source, LimitedBy::Window | LimitedBy::PoolBudget | LimitedBy::Freeze));
    let planned: Vec<_> = planned.filter(|limit| limit.reasons.contains(Reason::Drifted)).cloned().collect();
    let windows =
        planned.iter().find(|limit| limit.source == LimitedBy::Window).and_then(|limit| limit.during.as_ref());
    let mut cohorts = BTreeMap::<Span, Vec<ExpiringNode>>::new();
    for claim in active_claims.clone() {
        let (Some(node), Some(expires_at)) = (&claim.node, claim.expires_at) else { continue };
        let closed = windows.and_then(|closed| closed.find_containing(expires_at));
        let Some(closed) = closed.filter(|closed| closed.start < context.get_planning_span().end) else { continue };
        let guards = guards.iter().filter(|(guard, closed_spans)| {
            closed_spans.is_closed(Reason::Drifted, expires_at) && reach::covers_node(context.cache, guard, pool, node)
        });
        let guards: Vec<_> = guards.map(|(guard, _)| *guard).collect();
        // Binding a pod to a node does not enqueue the pool.
        context.requeue_at(context.now + OBSTACLE_CHECK_INTERVAL);
        if !guards.is_empty() {
            cohorts.entry(closed).or_default().push(ExpiringNode { claim, node, expires_at, guards });
        }
    }

    let other_drifted_count =
        active_claims.clone().filter(|claim| claim.drifted_since.is_some() && claim.original_hash.is_none()).count();
    let mut rotations = Rotations::default();
    let mut kept = Vec::new();
    let blockers = DrainBlockers::new(context);
    for (closed, cohort) in cohorts {
        let steps = compute_timeline(&planned, Reason::Drifted, Span::new(context.now, closed.start));
        let steps: Vec<_> = steps.filter(|step| step.allowed != Some(0)).collect();
        let margin = compute_rotation_time(
            cohort.len() + other_drifted_count,
            allowance,
            steps.iter().filter_map(|step| step.allowed).min(),
        );
        let open: Spans = steps.iter().map(|step| step.span).collect();
        // A replacement launched before this would expire in the same closed time.
        let earliest = pool.lifetime().map_or(context.now, |lifetime| closed.end - lifetime);
        let last_open_end = open.iter().next_back().map(|span| span.end);
        for expiring in cohort {
            let is_rotated = expiring.claim.original_hash.is_some();
            let obstacle = match last_open_end {
                _ if expiring.guards.iter().all(|guard| guard.policy.expiry == Expiry::Report) => {
                    Some(Obstacle::ReportOnly)
                }
                _ if earliest >= last_open_end.unwrap_or(closed.start) && earliest > context.now => {
                    Some(Obstacle::LifetimeTooShort)
                }
                None => Some(Obstacle::NoOpenTime),
                Some(_) if blockers.is_blocked_indefinitely(expiring.node, is_rotated) => Some(Obstacle::Blocked),
                Some(_) => None,
            };
            if obstacle.is_none() && is_rotated {
                kept.push(&expiring.claim.name);
            } else if obstacle.is_none()
                && expiring.claim.drifted_since.is_none()
                && !context.is_before(earliest.max(find_rotation_start(&open, margin)))
            {
                rotations.start.push(expiring.claim.name.clone());
            }
            let is_ignored = is_rotated && expiring.claim.drifted_since.is_none();
            if let Some(obstacle) = obstacle.or(is_ignored.then_some(Obstacle::NotDrifting)) {
                let guards = expiring.guards.iter().map(|guard| guard.key.clone()).collect();
                rotations.unrotated.push(UnrotatedNode {
                    node: expiring.node.clone(),
                    expires_at: expiring.expires_at,
                    guards,
                    obstacle,
                });
            }
        }
    }
    let marked = active_claims.filter(|claim| claim.original_hash.is_some());
    rotations.undo = marked.filter(|claim| !kept.contains(&&claim.name)).map(|claim| claim.name.clone()).collect();
    rotations
}

/// Returns the open time that `nodes` rotations need, at the rate of the brake and of the pool's own budget.
fn compute_rotation_time(nodes: usize, allowance: Option<Allowance>, concurrency: Option<u32>) -> SignedDuration {
    let nodes = u32::try_from(nodes).unwrap_or(u32::MAX);
    let multiply = |length: SignedDuration, count: u32| length.saturating_mul(count.try_into().unwrap_or(i32::MAX));
    let paced = allowance
        .map_or(SignedDuration::ZERO, |allowance| multiply(allowance.within, nodes.div_ceil(allowance.nodes) + 1));
    let budgeted = multiply(NODE_REPLACEMENT_DURATION * 2, nodes.div_ceil(concurrency.unwrap_or(nodes).max(1)));
    ROTATION_MARGIN + paced.max(budgeted).max(multiply(NODE_REPLACEMENT_DURATION, nodes))
}

/// The latest time after which `margin` of `open` is left, or its start if it is shorter than that.
fn find_rotation_start(open: &Spans, mut margin: SignedDuration) -> Timestamp {
    let mut begin = Timestamp::MAX;
    for span in open.iter().rev() {
        if span.length() >= margin {
            return span.end - margin;
        }
        margin -= span.length();
        begin = span.start;
    }
    begin
}

//! Checks a pool's nodes for failed launches, drift that cannot finish, and expiry in closed time or in a cohort.

use std::collections::BTreeMap;

use disruption_guard_crds::{amount::Amount, duration, reason::Reason, status::LimitedBy};
use jiff::{SignedDuration, tz::TimeZone};

use super::{
    Code,
    finding::{FindingList, ObjectRef},
};
use crate::{
    analysis::text::{format_count, format_local_time, join_truncated},
    cache::{Claim, Guard, Pool},
    effect::compute_timeline,
    policy::{
        PolicyContext,
        pool::{
            PoolLimits, PoolPlan,
            expiry::{Obstacle, UnrotatedNode},
        },
    },
    time::{Span, Timestamp},
};

const LAUNCH_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
const MIN_FAILED_LAUNCHES: usize = 3;
const HOUR: SignedDuration = SignedDuration::from_hours(1);
/// The duration of a fast launch and drain, which gives an upper bound on the rate of replacement.
const MIN_REPLACEMENT_DURATION: SignedDuration = SignedDuration::from_mins(2);

pub(super) fn check_nodes(
    context: &PolicyContext,
    pool: &Pool,
    plan: &PoolPlan,
    pool_limits: &PoolLimits,
    guard: Option<&Guard>,
    findings: &mut FindingList,
) {
    let zone = guard.map_or(TimeZone::UTC, |guard| guard.policy.zone.clone());
    let mut expiring: Vec<_> = (context.cache.list_claims_of(&pool.name))
        .filter(|claim| !claim.is_being_removed())
        .filter_map(|claim| Some((claim.expires_at?, claim)))
        .collect();
    expiring.sort_by_key(|(time, _)| *time);
    check_launches(context, pool, findings);
    if pool_limits.is_drift_slowed {
        findings.add(
            Code::DriftStarved,
            &ObjectRef::from_pool(pool),
            "drift is slow, because spot reclaims and other involuntary losses use up half or more of the brake's allowance. \
             It still gets at least one node in each period",
            "raise the guard's brake.nodes, or give the pool more instance types and zones so that fewer nodes are reclaimed",
        );
    }
    check_drift_backlog(context, pool, pool_limits, &expiring, findings);
    check_expiry_cohort(pool, plan, pool_limits, &expiring, &zone, findings);

    let mut stranded = BTreeMap::<_, Vec<&UnrotatedNode>>::new();
    let is_relevant = |node: &&UnrotatedNode| guard.is_none_or(|guard| node.guards.contains(&guard.key));
    for node in pool_limits.rotations.unrotated.iter().filter(is_relevant) {
        stranded.entry(node.obstacle).or_default().push(node);
    }
    if !stranded.contains_key(&Obstacle::LifetimeTooShort) {
        let guards = plan.guards.iter().filter(|key| guard.is_none_or(|guard| guard.key == **key));
        check_node_lifetime(context, pool, guards.filter_map(|key| context.cache.find_guard(key)), findings);
    }
    for (obstacle, mut nodes) in stranded {
        nodes.sort_by_key(|node| (node.expires_at, &node.node));
        let nodes = join_truncated(
            nodes.iter().map(|node| format!("{} ({})", node.node, format_local_time(node.expires_at, &zone))),
        );
        let (cause, fix) = describe_obstacle(obstacle);
        let message = format!("expiry ignores budgets, and will take {nodes} in closed time: {cause}");
        findings.add(Code::ExpiryInBlackout, &ObjectRef::from_pool(pool), message, fix);
    }
}

fn describe_obstacle(obstacle: Obstacle) -> (&'static str, &'static str) {
    const MANUAL_FIX: &str = "replace them beforehand with kubectl delete node, one at a time";
    match obstacle {
        Obstacle::ReportOnly => ("the guard only reports expiry", "set the guard's spec.expiry: RotateEarly"),
        Obstacle::LifetimeTooShort => (
            "the pool's lifetime is too short, so a replacement would expire in it too",
            "raise spec.template.spec.expireAfter above the length of the closed time, like expireAfter: 720h",
        ),
        Obstacle::Blocked => ("a pinned pod or a PDB that allows nothing keeps them from being rotated", MANUAL_FIX),
        Obstacle::NoOpenTime => ("the pool does not open before then", "shorten the window, or accept the restarts"),
        Obstacle::NotDrifting => {
            ("they are marked for rotation, and Karpenter has not seen them as Drifted", MANUAL_FIX)
        }
    }
}

/// Reports a blackout that is longer than the pool's node lifetime. It reads no nodes, so it also applies to manifests.
fn check_node_lifetime<'a>(
    context: &PolicyContext,
    pool: &Pool,
    mut guards: impl Iterator<Item = &'a Guard>,
    findings: &mut FindingList,
) {
    let Some(lifetime) = pool.lifetime() else { return };
    let guard_with_long_blackout = guards.find_map(|guard| {
        let closed_spans = guard.policy.has_windows().then(|| context.get_closed_spans(guard))?;
        let mut upcoming = closed_spans.blackouts(Reason::Drifted).list_after(context.now);
        upcoming.any(|span| span.length() > lifetime).then_some(guard)
    });
    if let Some(guard) = guard_with_long_blackout {
        let (cause, fix) = describe_obstacle(Obstacle::LifetimeTooShort);
        let lifetime = duration::format(lifetime);
        let message =
            format!("nodes live for {lifetime}, and will expire in a blackout of guard {}: {cause}", guard.key);
        findings.add(Code::ExpiryInBlackout, &ObjectRef::from_pool(pool), message, fix);
    }
}

fn check_launches(context: &PolicyContext, pool: &Pool, findings: &mut FindingList) {
    let is_uninitialized = |claim: &&Claim| claim.initialized_at.is_none() && !claim.is_rebooting;
    let waiting =
        context.cache.list_claims_of(&pool.name).filter(is_uninitialized).filter(|claim| claim.deleted_at().is_none());
    let slow: Vec<_> =
        waiting.filter(|claim| !context.is_before(claim.created + LAUNCH_TIMEOUT)).map(|c| &c.name).collect();
    let is_recent = |claim: &&Claim| claim.deleted_at().is_some_and(|deleted| context.is_before(deleted + HOUR));
    let failed = context.state.list_deleted_claims(&pool.name).filter(is_uninitialized).filter(is_recent).count();
    let summary = if !slow.is_empty() {
        format!(
            "claims are not initialised {} after launch ({})",
            duration::format(LAUNCH_TIMEOUT),
            join_truncated(slow)
        )
    } else if failed >= MIN_FAILED_LAUNCHES {
        format!("{failed} claims went within an hour without ever initialising")
    } else {
        return;
    };
    findings.add(
        Code::PoolSlowLaunches,
        &ObjectRef::from_pool(pool),
        format!("{summary}, so lost nodes are not replaced and drift stalls"),
        format!("read the cause in: kubectl describe nodeclaims -l karpenter.sh/nodepool={}", pool.name),
    );
}

fn check_drift_backlog(
    context: &PolicyContext,
    pool: &Pool,
    pool_limits: &PoolLimits,
    expiring: &[(Timestamp, &Claim)],
    findings: &mut FindingList,
) {
    let backlog = expiring.iter().filter(|(_, claim)| claim.drifted_since.is_some() && claim.original_hash.is_none());
    let backlog: Vec<_> = backlog.map(|(time, _)| *time).collect();
    if backlog.is_empty() {
        return;
    }
    context.requeue_at(context.now + HOUR);
    let scheduled_limits =
        pool_limits.limits.iter().filter(|limit| matches!(limit.source, LimitedBy::Window | LimitedBy::PoolBudget));
    let scheduled_limits: Vec<_> = scheduled_limits.cloned().collect();
    let steps: Vec<_> = compute_timeline(&scheduled_limits, Reason::Drifted, context.get_planning_span()).collect();
    let count_periods = |length: SignedDuration, period: SignedDuration| {
        length.as_secs().unsigned_abs().div_ceil(period.as_secs().unsigned_abs().max(1))
    };
    let count_replaceable_until = |end: Timestamp| -> u64 {
        let steps = steps.iter().filter(|step| step.span.start < end);
        let counts = steps.map(|step| {
            let length = Span::new(step.span.start, step.span.end.min(end)).length();
            let budgeted =
                u64::from(step.allowed.unwrap_or(u32::MAX)) * count_periods(length, MIN_REPLACEMENT_DURATION);
            pool_limits
                .allowance
                .map_or(budgeted, |brake| budgeted.min(u64::from(brake.nodes) * count_periods(length, brake.within)))
        });
        counts.sum()
    };
    // Beyond the planning span, the same rate is assumed. A rate of zero that a window causes is temporary.
    let planned = count_replaceable_until(context.get_planning_span().end);
    let is_late = |(position, expiry): (u64, &Timestamp)| match expiry.duration_since(context.now) {
        _ if *expiry <= context.get_planning_span().end => count_replaceable_until(*expiry) < position,
        _ if planned == 0 => !pool_limits.is_limited_by(LimitedBy::Window, context.now),
        remaining => planned * count_periods(remaining, context.get_planning_span().length()) < position,
    };
    if (1..).zip(&backlog).any(is_late) {
        findings.add(
            Code::DriftStarved,
            &ObjectRef::from_pool(pool),
            format!(
                "its budgets and windows cannot replace {} before expiry does, which ignores budgets",
                format_count(backlog.len(), "drifted node")
            ),
            "widen the maintenance window, or raise the budget for Drifted or the guard's brake.nodes",
        );
    }
}

fn check_expiry_cohort(
    pool: &Pool,
    plan: &PoolPlan,
    pool_limits: &PoolLimits,
    expiring: &[(Timestamp, &Claim)],
    zone: &TimeZone,
    findings: &mut FindingList,
) {
    let default_allowance = (Amount::Percent(20).resolve(plan.ledger.size), SignedDuration::from_mins(5));
    let (nodes, within) =
        pool_limits.allowance.map_or(default_allowance, |allowance| (allowance.nodes, allowance.within));
    let count_cohort = |first: usize| expiring[first..].partition_point(|(time, _)| *time < expiring[first].0 + within);
    let Some(first) = (0..expiring.len()).find(|first| count_cohort(*first) > nodes.max(2) as usize) else { return };
    let names =
        expiring[first..][..count_cohort(first)].iter().map(|(_, claim)| claim.node.as_ref().unwrap_or(&claim.name));
    findings.add(
        Code::ExpiryCohort,
        &ObjectRef::from_pool(pool),
        format!(
            "{} nodes expire within {} of {} ({}). Expiry ignores budgets, and that many trips the brake",
            count_cohort(first),
            duration::format(within),
            format_local_time(expiring[first].0, zone),
            join_truncated(names)
        ),
        "stagger them beforehand with kubectl delete node, one at a time, or set spec.template.spec.expireAfter: Never",
    );
}

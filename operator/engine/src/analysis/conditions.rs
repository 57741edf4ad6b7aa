//! A guard's three conditions. Each message gives the cause, and what happens next.

use std::collections::BTreeMap;

use disruption_guard_crds::{
    duration,
    reason::{Reason, Reasons},
    status::KeptBy,
};

use super::text::format_local_time;
use crate::{
    analysis::findings::{Code, Finding},
    cache::{Guard, Kind, Pool},
    effect::list_policy_entries,
    policy::{
        PolicyContext,
        pool::{PoolPlan, holds},
    },
    storage::{Hold, Name, Trigger},
};

const MAX_LISTED_ITEMS: usize = 10;

/// The kinds without which the policy is still in force.
const ADVISORY_KINDS: [Kind; 3] = [Kind::Autoscaler, Kind::Quota, Kind::Service];

pub struct ConditionState {
    pub is_true: bool,
    pub reason: &'static str,
    pub message: String,
}

fn build_condition(is_true: bool, reason: &'static str, message: impl Into<String>) -> ConditionState {
    ConditionState { is_true, reason, message: message.into() }
}

fn describe_mode(context: &PolicyContext, guard: &Guard) -> &'static str {
    if context.cache.enforces(guard) { "" } else { " This guard only observes, so nothing is closed." }
}

/// True if the operator, under `observeOnly`, has yet to remove something that it wrote for `guard`.
fn is_cleanup_pending(context: &PolicyContext, guard: &Guard, pools: &[(&Pool, &PoolPlan)]) -> bool {
    let namespace = context.cache.namespaces.get(&guard.key.namespace).filter(|_| context.cache.settings.observe_only);
    namespace.is_some_and(|namespace| {
        !namespace.our_pdbs.is_empty()
            || namespace.pods.values().any(|pod| pod.is_pinned() && pod.is_active())
            || pools.iter().any(|(pool, _)| !list_policy_entries(pool).is_empty())
    })
}

/// Computes whether the policy is in force. `Ready` stays true during a blackout or a hold.
pub fn compute_ready_condition(
    context: &PolicyContext,
    guard: &Guard,
    findings: &[Finding],
    pools: &[(&Pool, &PoolPlan)],
    failure: Option<&str>,
) -> ConditionState {
    let enforces = context.cache.enforces(guard);
    let is_open = |finding: &Finding| {
        let is_annotated = |(pool, plan): &(&Pool, &PoolPlan)| {
            pool.name == finding.key.name && plan.kept_by == KeptBy::NodeAnnotations
        };
        enforces && !pools.iter().any(is_annotated)
    };
    let get_failure_reason = |finding: &Finding| match finding.code {
        Code::GuardInvalid => Some("Invalid"),
        Code::GuardOverLimit => Some("OverLimit"),
        Code::WatchFailing if !ADVISORY_KINDS.iter().any(|kind| kind.name() == finding.kind) => Some("WatchFailing"),
        Code::ObjectUnreadable if [Kind::ConfigMap, Kind::Pool].iter().any(|kind| kind.name() == finding.kind) => {
            Some("Unreadable")
        }
        Code::PoolNotWritable | Code::PoolReverted if is_open(finding) => Some("PoolNotInForce"),
        _ => None,
    };
    let failures: Vec<_> =
        findings.iter().filter_map(|finding| Some((get_failure_reason(finding)?, finding.message.as_str()))).collect();
    match (failures.iter().map(|(reason, _)| *reason).min(), failure) {
        (Some(reason), _) => build_condition(
            false,
            reason,
            failures.iter().take(MAX_LISTED_ITEMS).map(|(_, message)| *message).collect::<Vec<_>>().join("; "),
        ),
        _ if is_cleanup_pending(context, guard, pools) => build_condition(
            false,
            "CleanupPending",
            "The operator only observes, but PDBs, budget entries or pins from when it enforced are still in force. \
             `disruption-guard uninstall --observe-only` removes them.",
        ),
        (None, Some(failure)) => {
            build_condition(false, "WriteFailed", format!("The operator {failure}. It keeps trying."))
        }
        _ if !enforces => {
            build_condition(true, "Observing", "Nothing is changed. This status shows what the guard would do.")
        }
        _ if context.cache.is_karpenter_absent => build_condition(
            true,
            "NoKarpenter",
            "Karpenter's CRDs are not installed, so only PDBs and single replicas are kept. The rest starts when they appear.",
        ),
        _ => build_condition(true, "InForce", "The policy is in force."),
    }
}

pub fn compute_blackout_condition(
    context: &PolicyContext,
    guard: &Guard,
    pools: &[(&Pool, &PoolPlan)],
) -> ConditionState {
    if !guard.policy.has_windows() {
        return build_condition(false, "NoWindows", "This guard has no windows.");
    }
    let closed_spans = context.get_closed_spans(guard);
    let upcoming = guard
        .policy
        .blackouts
        .iter()
        .zip(&closed_spans.spans_by_blackout)
        .filter_map(|(window, spans)| Some((window, spans.list_after(context.now).next()?)));
    let upcoming: Vec<_> = upcoming.collect();
    if let Some((window, span)) =
        upcoming.iter().filter(|(_, span)| span.contains(context.now)).max_by_key(|(_, span)| span.end)
    {
        let is_suspended = pools.iter().any(|(_, plan)| plan.manual_actions.windows_suspended.is_some())
            && context.cache.is_tenant(guard);
        let suffix = if is_suspended {
            " Tenants' windows are suspended on a pool; see status.pools."
        } else {
            describe_mode(context, guard)
        };
        let reason = if context.is_before(span.start + guard.policy.lead_time) { "LeadTime" } else { "InBlackout" };
        return build_condition(
            true,
            reason,
            format!(
                "{:?} closes {} until {}.{suffix}",
                window.name,
                window.reasons,
                format_local_time(span.end, &guard.policy.zone)
            ),
        );
    }
    let closed_reasons: Reasons =
        Reason::ALL.into_iter().filter(|reason| closed_spans.is_closed(*reason, context.now)).collect();
    let opening = closed_reasons
        .iter()
        .filter_map(|reason| closed_spans.outside_maintenance(reason).find_next_edge(context.now))
        .min();
    if let Some(opening) = opening {
        let opening_text = if opening < context.get_planning_span().end {
            format_local_time(opening, &guard.policy.zone).clone()
        } else {
            "no time this week".into()
        };
        return build_condition(
            false,
            "OutsideMaintenance",
            format!("{closed_reasons} must wait for a maintenance window, which opens at {opening_text}."),
        );
    }
    match upcoming.iter().min_by_key(|(_, span)| span.start) {
        Some((window, span)) => build_condition(
            false,
            "Open",
            format!(
                "The next blackout, {:?}, closes pools at {}.",
                window.name,
                format_local_time(span.start, &guard.policy.zone)
            ),
        ),
        None => build_condition(false, "Open", "No blackout is near."),
    }
}

pub fn compute_braking_condition(context: &PolicyContext, guard: &Guard) -> ConditionState {
    let Some((pool, hold)) = holds::find_active_hold(context, guard) else {
        let reopening = context
            .state
            .list_holds()
            .filter(|(_, hold)| hold.guards.contains(&guard.key))
            .map(|(_, hold)| hold.end + hold.within);
        return match reopening.max().filter(|until| context.is_before(*until)) {
            _ if guard.policy.brake.is_none() => build_condition(false, "Disabled", "The brake is switched off."),
            Some(until) => build_condition(
                false,
                "Reopening",
                format!(
                    "The hold has ended. Pools may lose one node until {}.",
                    format_local_time(until, &guard.policy.zone)
                ),
            ),
            None => {
                build_condition(false, "Armed", "No pool has lost more than its allowance against Karpenter's will.")
            }
        };
    };
    let (reason, trigger_detail) = match hold.trigger {
        Trigger::Losses => ("NodesLost", ""),
        Trigger::PendingPods => ("PodsPending", ", and pods have been unschedulable for two minutes"),
    };
    let message = format!(
        "Pool {pool} lost nodes within {}{trigger_detail}: {}. Drifted and Underutilized are closed until {} or, if the workloads have not \
         recovered by then, until they have, and at most until {}. `disruption-guard release --hold` ends it sooner.{}",
        duration::format(hold.within),
        describe_lost_nodes(context, pool, hold),
        format_local_time(hold.earliest_end, &guard.policy.zone),
        format_local_time(hold.end, &guard.policy.zone),
        describe_mode(context, guard),
    );
    build_condition(true, reason, message)
}

fn describe_lost_nodes(context: &PolicyContext, pool: &Name, hold: &Hold) -> String {
    let losses = context.state.ledgers.get(pool).into_iter().flat_map(|ledger| &ledger.losses);
    let mut by_cause = BTreeMap::<_, Vec<&str>>::new();
    for loss in losses.filter(|loss| {
        hold.since - hold.within <= loss.at && (hold.trigger == Trigger::PendingPods || !loss.cause.is_voluntary())
    }) {
        by_cause.entry(loss.cause).or_default().push(&loss.node);
    }
    let causes = by_cause.into_iter().map(|(cause, nodes)| {
        let ellipsis = if nodes.len() > MAX_LISTED_ITEMS { ", ..." } else { "" };
        format!(
            "{} {} ({}{ellipsis})",
            nodes.len(),
            cause.name(),
            nodes[..nodes.len().min(MAX_LISTED_ITEMS)].join(", ")
        )
    });
    causes.collect::<Vec<_>>().join("; ")
}

//! Computes a guard's status. No field depends on the current time alone, so an idle cluster causes no write.

use std::collections::BTreeMap;

use disruption_guard_crds::{
    reason::Reason,
    status::{
        FindingStatus, GuardStatus, KeptBy, LimitedBy, Placeholders, PoolStatus, ReasonStatus, Severity, State,
        Workloads,
    },
};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{
    conditions::{self, ConditionState},
    findings::{self, NamespaceInputs},
};
use crate::{
    analysis::{
        findings::Code,
        verdict::{DrainAnalysis, list_workload_views},
    },
    cache::{Guard, Kind, Namespace, Pool},
    effect::{Event, compute_timeline},
    policy::{
        PolicyContext,
        capacity::headroom,
        pool::PoolPlan,
        workload::{block_timeout, pdbs},
    },
    time::{Timestamp, ceil, floor},
};

const MAX_FINDINGS: usize = 20;
const SECOND: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug)]
pub struct StatusUpdate {
    pub status: GuardStatus,
    /// The counts of all findings, including those past `MAX_FINDINGS`.
    pub findings: BTreeMap<(Code, Severity), u32>,
    pub unschedulable_pods: usize,
    /// The selected workloads by their drain verdict, in the order of `Verdict::NAMES`.
    pub verdict_counts: [u32; 3],
    /// The workloads whose unready pods keep a node from being drained.
    pub pdb_blocked_workloads: usize,
    /// By admission webhook, the workloads whose new pods it rejects.
    pub rejecting_webhooks: BTreeMap<String, u32>,
    /// Some of the guard's PDBs have yet to be written.
    pub awaits_pdbs: bool,
}

/// `pools` are those that the guard reaches, and `failure` is the last error from a write on its behalf.
pub fn compute_status_update(
    context: &PolicyContext,
    namespace: &Namespace,
    guard: &Guard,
    pools: &[(&Pool, &PoolPlan)],
    failure: Option<&str>,
) -> StatusUpdate {
    let cache = context.cache;
    let pdbs = pdbs::plan_pdbs(context, namespace);
    let awaits_pdbs = !pdbs.list_changes(cache, &guard.key.namespace, namespace).is_empty() && cache.enforces(guard);
    let headroom = headroom::plan_headroom(context, guard);
    let analysis = DrainAnalysis::new(cache, namespace, &pdbs);
    let views = list_workload_views(cache, &guard.key.namespace, namespace)
        .filter(|view| guard.policy.selector.matches(view.labels));
    let workloads = findings::assess_workloads(&analysis, views);
    let inputs = NamespaceInputs { pdbs: &pdbs, analysis: &analysis, workloads: &workloads };
    let findings = findings::list_guard_findings(context, guard, inputs, &headroom, pools);
    let mut verdict_counts = [0; 3];
    for (_, verdict) in &workloads {
        verdict_counts[verdict.index()] += 1;
    }
    let watched = workloads.iter().filter_map(|(view, _)| view.workload);
    let blocks = watched.clone().filter_map(|workload| block_timeout::find_block(context, namespace, workload));
    let pdb_blocked_workloads = blocks.filter(|block| block.node_waiting_since.is_some()).count();
    let mut rejecting_webhooks = BTreeMap::new();
    for webhook in watched.filter_map(|workload| workload.pod_rejection.as_ref()?.find_webhook()) {
        *rejecting_webhooks.entry(webhook.to_owned()).or_default() += 1;
    }
    let ready = conditions::compute_ready_condition(context, guard, &findings, pools, failure);
    let (blackout, braking) = (
        conditions::compute_blackout_condition(context, guard, pools),
        conditions::compute_braking_condition(context, guard),
    );
    let state = match (ready.is_true, braking.is_true, blackout.is_true) {
        (false, ..) => State::Degraded,
        _ if !cache.enforces(guard) => State::Observing,
        (_, true, _) => State::Braking,
        (_, _, true) => State::Blackout,
        _ => State::Guarding,
    };
    let mut counts = BTreeMap::new();
    for finding in &findings {
        *counts.entry((finding.code, finding.severity)).or_default() += 1;
    }
    let placeholders = (!guard.policy.headroom.is_empty()).then(|| {
        let sets = cache.list_placeholders().filter(|(_, placeholder)| placeholder.guard == guard.key);
        let pods = sets
            .filter_map(|(set, _)| Some(cache.namespaces.get(&set.key.namespace)?.list_pods_of(&set.key.id)))
            .flatten();
        Placeholders {
            wanted: headroom.sets.iter().map(|set| set.count).fold(0, u32::saturating_add),
            ready: pods.map(|pod| u32::from(pod.is_ready())).sum(),
        }
    });
    let shown = findings.into_iter().take(MAX_FINDINGS).map(|finding| FindingStatus {
        code: finding.code.name().into(),
        severity: finding.severity,
        kind: finding.kind.into(),
        name: finding.key.name.into(),
        message: finding.message,
        fix: finding.fix,
    });
    let status = GuardStatus {
        observed_generation: Some(guard.generation),
        conditions: [("Ready", ready), ("Blackout", blackout), ("Braking", braking)]
            .map(|(kind, condition)| to_api_condition(guard, kind, condition, context.now))
            .into(),
        state: Some(state),
        workloads: Some(Workloads { protected: verdict_counts[0], unprotected: verdict_counts[1] + verdict_counts[2] }),
        eviction_webhook: (cache.enforces(guard)
            && (cache.admission.is_reachable.is_some() || cache.is_exempt(&guard.key.namespace)))
        .then(|| cache.get_webhook_state(&guard.key.namespace))
        .or(guard.status.eviction_webhook.filter(|_| cache.enforces(guard))),
        placeholders,
        pools: pools.iter().map(|(pool, plan)| compute_pool_status(context, guard, pool, plan)).collect(),
        findings: shown.collect(),
        finding_count: Some(counts.values().sum()),
    };
    let unschedulable_pods = namespace.list_unschedulable_pods().filter(|pod| guard.selects(pod)).count();
    StatusUpdate {
        status,
        findings: counts,
        unschedulable_pods,
        verdict_counts,
        pdb_blocked_workloads,
        rejecting_webhooks,
        awaits_pdbs,
    }
}

fn to_api_condition(
    guard: &Guard,
    kind: &str,
    ConditionState { is_true, reason, message }: ConditionState,
    now: Timestamp,
) -> Condition {
    let status = if is_true { "True" } else { "False" };
    let unchanged = guard.status.conditions.iter().find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: Some(guard.generation),
        last_transition_time: unchanged.map_or(Time(*floor(now, SECOND)), |old| old.last_transition_time.clone()),
    }
}

fn compute_pool_status(context: &PolicyContext, guard: &Guard, pool: &Pool, plan: &PoolPlan) -> PoolStatus {
    let enforces = context.cache.enforces(guard);
    let is_written = plan.kept_by != KeptBy::Nothing && context.now < plan.entries.complete_until;
    let limits = plan.get_limits(enforces).limits.iter();
    let limits: Vec<_> =
        limits.filter(|limit| is_written || !enforces || limit.source == LimitedBy::PoolBudget).cloned().collect();
    let steps = Reason::ALL
        .into_iter()
        .filter_map(|reason| Some((reason, compute_timeline(&limits, reason, context.get_planning_span()).next()?)));
    let steps: Vec<_> = steps.collect();
    let next_change =
        steps.iter().map(|(_, step)| step.span.end).filter(|end| *end < context.get_planning_span().end).min();
    if let Some(time) = next_change {
        context.requeue_at(time);
    }
    let has_windows = enforces && is_written && plan.kept_by != KeptBy::NodeAnnotations && guard.policy.has_windows();
    PoolStatus {
        name: pool.name.to_string(),
        budgets: steps
            .into_iter()
            .map(|(reason, step)| ReasonStatus { reason, allowed: step.allowed, limited_by: step.limited_by })
            .collect(),
        next_change: next_change.map(|time| Time(*ceil(time, SECOND))),
        written_until: has_windows.then_some(Time(*plan.entries.complete_until)),
        kept_by: if enforces { plan.kept_by } else { KeptBy::Nothing },
    }
}

/// Lists the events for replacing the status of `guard` with `new`. A new condition with its default status yields
/// none.
pub fn list_transitions(guard: &Guard, new: &GuardStatus) -> Vec<Event> {
    let old = &guard.status;
    let changed = new.conditions.iter().filter_map(|condition| {
        let default_status = if condition.type_ == "Ready" { "True" } else { "False" };
        let old_status =
            old.conditions.iter().find(|old| old.type_ == condition.type_).map_or(default_status, |old| &old.status);
        let (reason, is_warning) = match (condition.type_.as_str(), condition.status == "True") {
            ("Ready", true) => ("InForce", false),
            ("Ready", false) => ("NotInForce", true),
            ("Blackout", true) => ("BlackoutStarted", false),
            ("Blackout", false) => ("BlackoutEnded", false),
            (_, true) => ("BrakeTripped", true),
            (_, false) => ("BrakeReleased", false),
        };
        (old_status != condition.status).then(|| Event {
            kind: Kind::Guard,
            key: guard.key.clone(),
            uid: guard.uid,
            reason,
            is_warning,
            message: condition.message.clone(),
        })
    });
    changed.collect()
}

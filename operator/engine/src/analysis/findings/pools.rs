//! Checks a pool's settings, and reports why our entries are not stored on it.

use super::nodes;
use disruption_guard_crds::{duration, status::KeptBy};

use super::{
    Code, budgets,
    finding::{FindingList, ObjectRef},
};
use crate::{
    cache::{Guard, Pool},
    policy::{PolicyContext, pool::PoolPlan},
    storage::{MAX_BUDGETS, WriteFailure, names},
    time::MINUTE,
};

/// Fields of Karpenter's alpha and beta APIs, each with its v1 replacement.
const REMOVED_FIELDS: [(&str, &str); 6] = [
    ("/disruption/expireAfter", "spec.template.spec.expireAfter"),
    ("/ttlSecondsUntilExpired", "spec.template.spec.expireAfter"),
    ("/ttlSecondsAfterEmpty", "spec.disruption.consolidateAfter"),
    ("/consolidation", "spec.disruption.consolidationPolicy"),
    ("/template/spec/kubelet", "spec.kubelet of the NodeClass"),
    ("/template/spec/nodeClassRef/apiVersion", "spec.template.spec.nodeClassRef.group"),
];

/// Checks `pool`. With a `guard`, it uses the limits that apply in that guard's mode.
pub(super) fn check_pool(
    context: &PolicyContext,
    pool: &Pool,
    plan: &PoolPlan,
    guard: Option<&Guard>,
    findings: &mut FindingList,
) {
    let enforces = guard.is_none_or(|guard| context.cache.enforces(guard));
    let pool_limits = plan.get_limits(enforces);
    if enforces {
        check_entries_stored(context, pool, plan, findings);
    }
    // With one namespace in view, the cap of another namespace's guard shows only as an entry on the pool.
    let has_stored_cap = pool.list_our_budgets().any(|entry| entry.schedule.is_none());
    budgets::check_budgets(
        context,
        pool,
        plan.enforced.allowance.is_some() || has_stored_cap || !enforces && pool_limits.allowance.is_some(),
        findings,
    );
    if let Some(freeze) = pool.manual_actions.freezes.iter().find(|freeze| !context.is_before(freeze.end + MINUTE)) {
        let message = format!(
            "freeze {} has ended, but its entry has no year, and will close the pool again next year",
            freeze.id
        );
        findings.add(
            Code::FreezeExpired,
            &ObjectRef::from_pool(pool),
            message,
            format!("disruption-guard release {}", pool.name),
        );
    }
    nodes::check_nodes(context, pool, plan, pool_limits, guard, findings);
    check_removed_fields(pool, findings);
    let subject = ObjectRef::from_pool(pool);
    let consolidate_after = get_spec_string(pool, "/disruption/consolidateAfter").unwrap_or("0s");
    if is_consolidation_enabled(pool)
        && duration::parse(consolidate_after).is_ok_and(|consolidate_after| consolidate_after < MINUTE)
    {
        let message =
            format!("consolidateAfter is {consolidate_after}, so every rollout or dip in load moves pods again");
        findings.add(Code::PoolEagerConsolidation, &subject, message, "set spec.disruption.consolidateAfter: 5m");
    }
    let is_fallback = |other: &Pool| {
        other.can_launch("on-demand")
            && other.get_template_list("taints").iter().all(|taint| pool.get_template_list("taints").contains(taint))
    };
    let is_spot_only = pool.can_launch("spot") && !pool.can_launch("reserved");
    if is_spot_only && !context.cache.pools.values().any(|other| is_fallback(other)) {
        findings.add(
            Code::PoolNoFallback,
            &subject,
            "it launches only spot nodes and no on-demand pool takes the same pods, so they wait when spot runs out",
            format!("require {{key: {}, operator: In, values: [spot, on-demand]}}", names::CAPACITY_TYPE),
        );
    }
}

fn check_entries_stored(context: &PolicyContext, pool: &Pool, plan: &PoolPlan, findings: &mut FindingList) {
    let subject = ObjectRef::from_pool(pool);
    let name = &pool.name;
    match &plan.ledger.write_failure {
        Some(WriteFailure::Refused(_)) if plan.kept_by == KeptBy::NodeAnnotations => {}
        Some(WriteFailure::Refused(message)) => findings.add(
            Code::PoolNotWritable,
            &subject,
            format!("pool {name} refuses our budget entries, so no cap or window holds on it: {message}"),
            "run these pods on a pool of your own, or have the administrator set the chart's annotateNodes=true",
        ),
        Some(WriteFailure::Reverted(manager)) => findings.add(
            Code::PoolReverted,
            &subject,
            format!("{manager} keeps removing our budget entries from pool {name}, so caps and windows lapse"),
            "have the administrator set the chart's poolAdmission=auto; Argo CD also needs \
             ServerSideDiff=true,IncludeMutationWebhook=true",
        ),
        None if plan.entries.complete_until <= context.now => findings.add(
            Code::PoolNotWritable,
            &subject,
            format!("pool {name} has no room for all of our entries, as Karpenter takes at most {MAX_BUDGETS} budgets"),
            "remove some of spec.disruption.budgets; a guard's windows can take the place of scheduled ones",
        ),
        None => {}
    }
}

fn check_removed_fields(pool: &Pool, findings: &mut FindingList) {
    let subject = ObjectRef::from_pool(pool);
    if get_spec_string(pool, "/disruption/consolidationPolicy") == Some("WhenUnderutilized") {
        findings.add(
            Code::PoolRemovedField,
            &subject,
            "consolidationPolicy WhenUnderutilized was renamed in Karpenter v1, which refuses this pool",
            "set spec.disruption.consolidationPolicy: WhenEmptyOrUnderutilized",
        );
    }
    for (pointer, replacement) in REMOVED_FIELDS.into_iter().filter(|(pointer, _)| pool.spec.pointer(pointer).is_some())
    {
        let message = format!("spec{} is gone in Karpenter v1, which refuses or drops it", pointer.replace('/', "."));
        findings.add(Code::PoolRemovedField, &subject, message, format!("use {replacement}"));
    }
}

/// Returns true if Karpenter disrupts the pool's nodes as Underutilized.
pub(super) fn is_consolidation_enabled(pool: &Pool) -> bool {
    get_spec_string(pool, "/disruption/consolidationPolicy") != Some("WhenEmpty")
        && get_spec_string(pool, "/disruption/consolidateAfter") != Some("Never")
        && pool.spec.get("replicas").is_none()
}

pub(super) fn get_spec_string<'a>(pool: &'a Pool, pointer: &str) -> Option<&'a str> {
    pool.spec.pointer(pointer)?.as_str()
}

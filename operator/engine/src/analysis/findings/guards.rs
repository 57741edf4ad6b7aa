//! The parts of a guard that do not apply, or that achieve nothing.

use std::collections::BTreeMap;

use disruption_guard_crds::{duration, status::WebhookState};

use super::{
    Code,
    finding::{FindingList, ObjectRef},
};
use crate::{
    analysis::{
        text::{format_count, format_local_time, join_truncated},
        verdict::ExposureReason,
    },
    cache::{Guard, Kind, Namespace, Phase, Pool},
    policy::{
        PolicyContext,
        capacity::headroom::{HeadroomPlan, IneffectiveReason, PRIORITY},
        pool::{
            PoolPlan,
            holds::PENDING_TIMEOUT,
            tenancy::{self, WindowTruncation},
        },
    },
    storage::Key,
};

const OVER_LIMIT_FIX: &str = "ask for less, or have the administrator raise the chart's limits";

pub(super) fn check_guard(
    context: &PolicyContext,
    guard: &Guard,
    headroom: &HeadroomPlan,
    pools: &[(&Pool, &PoolPlan)],
    findings: &mut FindingList,
) {
    let subject = ObjectRef::new(Kind::Guard, &guard.key, &guard.ignored);
    for problem in &guard.problems {
        let fix = format!("correct {}; until then that part is not applied", problem.field);
        findings.add(Code::GuardInvalid, &subject, problem.to_string(), fix);
    }
    for problem in tenancy::list_brake_excesses(context.cache, guard).iter().chain(&headroom.excesses) {
        findings.add(Code::GuardOverLimit, &subject, problem.to_string(), OVER_LIMIT_FIX);
    }
    let (cache, limits) = (context.cache, &context.cache.settings.limits);
    if cache.enforces(guard) && cache.get_webhook_state(&guard.key.namespace) == WebhookState::Unreachable {
        let message = format!("{}, so single replicas are evicted with no surge", ExposureReason::WebhookUnreachable);
        findings.add(
            Code::WebhookUnreachable,
            &subject,
            message,
            "let the API server reach the operator's pods on the chart's webhooks.port",
        );
    }
    for (Pool { name, .. }, plan) in pools {
        if let Some(brake) = tenancy::get_brake(cache, guard).filter(|_| cache.is_tenant(guard)) {
            let (size, max_duration) = (plan.ledger.size, duration::format(limits.max_roll_duration));
            let minimum = tenancy::compute_min_allowance(cache, &brake, size);
            if brake.nodes.resolve(size).max(1) < minimum {
                let message = format!(
                    "spec.brake.nodes: a roll of pool {name} may take at most {max_duration}, so an allowance of {minimum} is used"
                );
                findings.add(Code::GuardOverLimit, &subject, message, OVER_LIMIT_FIX);
            }
        }
        let [period, min_open] = [limits.closed_for, limits.get_min_open_time()].map(duration::format);
        let (message, fix) = match plan.get_limits(context.cache.enforces(guard)).truncations.get(&guard.key) {
            None => continue,
            Some(WindowTruncation::TooLong(opens)) => {
                let opens = format_local_time(*opens, &guard.policy.zone);
                (
                    format!(
                        "tenants must leave pool {name} open for {min_open} in any {period}, so it opens at {opens}"
                    ),
                    OVER_LIMIT_FIX,
                )
            }
            Some(WindowTruncation::DisjointMaintenanceWindows) => (
                format!(
                    "spec.maintenanceWindows never meet the time that older guards leave pool {name} open. \
                     It would be closed for ever, so they are not applied"
                ),
                "move the window into the pool's open time, which disruption-guard calendar shows",
            ),
        };
        findings.add(Code::GuardOverLimit, &subject, message, fix);
    }
    if let Some(namespace) = context.cache.namespaces.get(&guard.key.namespace) {
        check_selection(context, namespace, guard, pools.is_empty(), &subject, findings);
    }
    check_headroom(context, guard, headroom, &subject, findings);
}

fn check_selection(
    context: &PolicyContext,
    namespace: &Namespace,
    guard: &Guard,
    reaches_no_pool: bool,
    subject: &ObjectRef,
    findings: &mut FindingList,
) {
    let selector = &guard.policy.selector;
    let selected = || namespace.workloads.values().filter(|workload| selector.matches(workload.labels()));
    let mut overlapped = BTreeMap::<_, Vec<_>>::new();
    for workload in selected() {
        if let Some(effective_name) =
            namespace.find_effective_guard(workload.labels()).filter(|effective| effective.key != guard.key)
        {
            overlapped.entry(&effective_name.key.name).or_default().push(&workload.key.id);
        }
    }
    // A guard with `nodePools` targets pools, so its overlap with other guards of the operator's namespace is expected.
    for (effective_name, workloads) in overlapped.into_iter().filter(|_| guard.policy.node_pools.is_none()) {
        findings.add(
            Code::GuardOverlap,
            subject,
            format!(
                "guard {effective_name}, which takes precedence, also selects {}, and its podBudget and singletons apply",
                join_truncated(workloads)
            ),
            "narrow spec.selector of one guard, or use one guard with spec.overrides",
        );
    }
    // Manifests may contain a guard without its workloads or pools.
    let is_complete = !context.cache.is_from_manifests;
    if let Some(pools) = &guard.policy.node_pools {
        if reaches_no_pool && (is_complete || !context.cache.pools.is_empty()) {
            let message = format!("spec.nodePools ({pools}) matches no pool that guards may touch");
            let fix = "compare it with: kubectl get nodepools --show-labels";
            findings.add(Code::GuardMatchesNothing, subject, message, fix);
        }
    } else if selected().next().is_none()
        && !namespace.list_shapes().any(|shape| !shape.is_node_bound() && selector.matches(&shape.labels))
        && (is_complete || !namespace.workloads.is_empty())
    {
        let fix = format!("compare spec.selector with: kubectl get pods -n {} --show-labels", guard.key.namespace);
        findings.add(
            Code::GuardMatchesNothing,
            subject,
            "it selects no pod and no workload, so it protects nothing",
            fix,
        );
    }
}

fn check_headroom(
    context: &PolicyContext,
    guard: &Guard,
    headroom: &HeadroomPlan,
    subject: &ObjectRef,
    findings: &mut FindingList,
) {
    let namespace = context.cache.namespaces.get(&guard.key.namespace);
    for (id, reason) in &headroom.ineffective {
        let Some(workload) = namespace.and_then(|namespace| namespace.find_workload(id)) else { continue };
        let (cause, fix) = match reason {
            IneffectiveReason::NeverPreempts => {
                ("have preemptionPolicy: Never", "give it a PriorityClass that preempts".into())
            }
            IneffectiveReason::PriorityTooLow => {
                ("have no higher priority than placeholders", format!("give it a PriorityClass above {PRIORITY}"))
            }
            IneffectiveReason::PoolExcluded => {
                ("select a pool that guards may not touch", "run it on another pool".into())
            }
            IneffectiveReason::NoRequests => ("request nothing", "set resources.requests on its containers".into()),
        };
        let key = Key::new(guard.key.namespace.clone(), id.name.clone());
        findings.add(
            Code::HeadroomIneffective,
            &ObjectRef { kind: id.kind.name(), key, ignored: [Some(&workload.ignored), Some(&guard.ignored)] },
            format!("its pods {cause}, so placeholders cannot hold room for them and none are made"),
            format!("{fix}, or leave it out of the headroom entry's selector"),
        );
    }
    let operator_namespace = context.cache.namespaces.get(&context.cache.settings.placeholders.namespace);
    let Some(operator_namespace) = operator_namespace.filter(|_| !guard.policy.headroom.is_empty()) else { return };
    let ours = context.cache.list_placeholders().filter(|(_, placeholder)| placeholder.guard == guard.key);
    let pending_count = ours
        .flat_map(|(workload, _)| operator_namespace.list_pods_of(&workload.key.id))
        .filter(|pod| matches!(pod.phase, Phase::Unschedulable(since) if !context.is_before(since + PENDING_TIMEOUT)))
        .count();
    if pending_count > 0 {
        findings.add(
            Code::HeadroomIneffective,
            subject,
            format!(
                "no node has been found for {} in over {}, so that room is not held",
                format_count(pending_count, "placeholder"),
                duration::format(PENDING_TIMEOUT)
            ),
            "check that an instance type fits the largest selected pod, and that the pool is under its spec.limits",
        );
    }
}

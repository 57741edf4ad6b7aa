//! PDBs that block drains, protect too little or overlap.

use std::collections::{BTreeSet, HashMap};

use disruption_guard_crds::{amount::Amount, duration, policy::Bound};

use super::{
    Code,
    finding::{FindingList, ObjectRef, format_selector},
    scope::Scope,
};
use crate::{
    analysis::text::{format_count, join_truncated},
    cache::{Kind, Owner, Pdb, Shape, Workload},
    policy::workload::{
        block_timeout,
        pdbs::{Coverage, PdbPlan, count_allowed_evictions, is_too_loose},
    },
    storage::names,
};

const DEFAULT_BOUND_FIX: &str =
    "use spec.maxUnavailable: 25% and no minAvailable, or delete it and let a guard keep one";

pub(super) fn check_pdbs(scope: &Scope, plan: &PdbPlan, findings: &mut FindingList) {
    // How many pods have each shape, among those that no Deployment or StatefulSet counts.
    let mut unwatched_pod_counts = HashMap::<&Shape, u32>::new();
    if scope.namespace.list_shapes().any(|shape| shape.workload().is_none()) {
        let pods = scope.namespace.pods.values().filter(|pod| pod.workload().is_none() && pod.is_evictable());
        pods.for_each(|pod| *unwatched_pod_counts.entry(&pod.shape).or_default() += 1);
    }
    for (pdb, shapes) in &plan.users {
        let selects_all = scope.guard.is_none_or(|guard| guard.policy.selector.requirement_count() == 0);
        if selects_all || shapes.iter().any(|shape| scope.includes(&shape.labels)) {
            check_user_pdb(scope, pdb, shapes, &unwatched_pod_counts, findings);
        }
    }
    for workload in scope.list_workloads() {
        check_unready_block(scope, workload, findings);
        check_overlap(scope, workload, plan.coverage.get(&workload.key.id).unwrap_or(&Coverage::Unguarded), findings);
    }
}

fn check_user_pdb(
    scope: &Scope,
    pdb: &Pdb,
    shapes: &[&Shape],
    unwatched_pod_counts: &HashMap<&Shape, u32>,
    findings: &mut FindingList,
) {
    let subject = ObjectRef::new(Kind::Pdb, &pdb.key, &pdb.ignored);
    if let Some(manager) = &pdb.taken_over_by {
        let message = format!(
            "{manager} has written the spec of this PDB, which was a guard's. It is yours now, and the guard leaves it alone"
        );
        findings.add(
            Code::PdbTakenOver,
            &subject,
            message,
            format!(
                "remove its annotation {} to accept that, or delete it to get the guard's back",
                names::TAKEN_OVER_BY
            ),
        );
    }
    let bound = match pdb.terms.bound {
        Ok(bound) => bound,
        Err(cause) => {
            return findings.add(Code::PdbInvalid, &subject, format!("{cause}, so it cannot work"), DEFAULT_BOUND_FIX);
        }
    };
    if shapes.is_empty() {
        // Manifests may contain a PDB without the workloads that it matches.
        if !scope.context.cache.is_from_manifests || !scope.namespace.workloads.is_empty() {
            let fix = format!("compare spec.selector with: kubectl get pods -n {} --show-labels", pdb.key.namespace);
            findings.add(Code::PdbMatchesNothing, &subject, "its selector matches no pod, so it protects nothing", fix);
        }
        return;
    }
    let ids: BTreeSet<_> = shapes.iter().filter_map(|shape| shape.workload()).collect();
    let workloads: Vec<_> = ids.into_iter().filter_map(|id| scope.namespace.find_workload(id)).collect();
    let uncountable = shapes.iter().filter_map(|shape| match &shape.owner {
        Owner::Other { kind, .. } if kind == "Job" => Some("a Job's pods"),
        // A drain skips a DaemonSet's pods, so they matter only if the PDB also matches a workload.
        Owner::Node { .. } if !workloads.is_empty() => Some("a DaemonSet's pods"),
        Owner::Nobody if workloads.is_empty() => Some("pods with no controller"),
        _ => None,
    });
    if let Some(pods) = uncountable.min().filter(|_| !matches!(bound, Bound::MinAvailable(Amount::Count(_)))) {
        let fix = workloads.first().map_or("use a whole number in spec.minAvailable".into(), |workload| {
            format!(
                "set spec.selector: {}",
                format_selector(&workload.selector.and_exists(workload.key.id.kind.pod_label()))
            )
        });
        let message =
            format!("it matches {pods}, which Kubernetes cannot count, so it allows no eviction while they exist");
        return findings.add(Code::PdbUncountablePods, &subject, message, fix);
    }
    let counts = workloads.iter().map(|workload| workload.replicas);
    let replicas = counts
        .chain(shapes.iter().filter_map(|shape| unwatched_pod_counts.get(shape).copied()))
        .fold(0, u32::saturating_add);
    let allowed = count_allowed_evictions(bound, replicas);
    let (field, amount) = match bound {
        Bound::MaxUnavailable(maximum) => ("maxUnavailable", maximum),
        Bound::MinAvailable(minimum) => ("minAvailable", minimum),
    };
    let terms = format!("{field}: {amount} of {}", format_count(replicas, "replica"));
    if replicas > 0 && allowed == 0 {
        let rounding = match amount {
            Amount::Percent(percent) if (u64::from(percent) * u64::from(replicas)) % 100 != 0 => {
                format!(" is {}, which rounds up to {replicas} and", f64::from(percent) * f64::from(replicas) / 100.)
            }
            _ => String::new(),
        };
        let message =
            format!("{terms}{rounding} allows no eviction, so Karpenter cannot replace or remove their nodes");
        findings.add(Code::PdbBlocks, &subject, message, DEFAULT_BOUND_FIX);
    } else if is_too_loose(bound, replicas) {
        let message = format!("{terms} lets {allowed} be evicted at once, which leaves fewer than half");
        findings.add(Code::PdbTooLoose, &subject, message, DEFAULT_BOUND_FIX);
    }
}

/// Our PDB, kept at zero by pods that were unready before any disruption.
fn check_unready_block(scope: &Scope, workload: &Workload, findings: &mut FindingList) {
    let Scope { context, namespace, .. } = *scope;
    let Some(block) = block_timeout::find_block(context, namespace, workload) else { return };
    let budget = context.cache.find_enforced_policy(namespace, workload).and_then(|(_, policy)| policy.pod_budget);
    let outcome = match budget.and_then(|budget| block_timeout::get_block_timeout(namespace, workload, budget)) {
        Some(timeout) => {
            format!("After a node has waited for {}, one Ready pod at a time may go", duration::format(timeout))
        }
        None => "That never times out, since evicting a Ready pod could break a quorum".into(),
    };
    findings.add(
        Code::PdbBlocks,
        &scope.get_object_ref(workload),
        format!("only {} of its {} pods are Ready, so our PDB allows no eviction and their nodes cannot be drained. {outcome}", block.ready_count, workload.replicas),
        "repair the unready pods; if they are standbys, set podBudget.blockTimeout in its guard",
    );
}

fn check_overlap(scope: &Scope, workload: &Workload, coverage: &Coverage, findings: &mut FindingList) {
    let subject = scope.get_object_ref(workload);

    match coverage {
        Coverage::Users(pdbs) if pdbs.len() > 1 => {
            let names = join_truncated(pdbs.iter().map(|pdb| &pdb.key.name));
            let message = format!("the PDBs {names} all match its pods, and a pod under two cannot be evicted");
            findings.add(Code::PdbOverlap, &subject, message, "delete all but one of them, or narrow their selectors");
        }
        Coverage::Shared(other) => {
            let message = format!("the selector of {other} matches its pods too, so they share that workload's PDB");
            findings.warn(
                Code::PdbOverlap,
                &subject,
                message,
                format!("give {other} a selector that matches only its own pods"),
            );
        }
        _ => {}
    }
}

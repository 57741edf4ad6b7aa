//! Findings: conditions that defeat the policy or risk an outage, each with a fix. Status and `check` show the same
//! ones.
//!
//! A finding's text never depends on the current time, or status would be rewritten in an idle cluster.

mod budgets;
mod code;
mod exposure;
mod finding;
mod guards;
mod inputs;
mod nodes;
mod pdbs;
mod pools;
mod scaling;
mod scope;
mod traffic;
mod workloads;

pub use code::Code;
pub use finding::{Finding, sort_findings};
pub use inputs::WATCH_FAILURE_DELAY;

use finding::{FindingList, is_silenced};
use scope::{Scope, has_zones};

use crate::{
    analysis::verdict::{DrainAnalysis, Verdict, WorkloadView, list_workload_views},
    cache::{Guard, Pool},
    policy::{
        PolicyContext,
        capacity::headroom::{self, HeadroomPlan},
        pool::{PoolPlan, plan_pool},
        workload::pdbs::{PDB_INPUT_KINDS, PdbPlan, plan_pdbs},
    },
};

/// A workload with its verdict for a drain.
pub type AssessedWorkload<'a> = (WorkloadView<'a>, Verdict<'a>);

/// The inputs of one namespace's findings.
#[derive(Clone, Copy)]
pub struct NamespaceInputs<'a, 'b> {
    pub pdbs: &'a PdbPlan<'a>,
    pub analysis: &'b DrainAnalysis<'a>,
    pub workloads: &'b [AssessedWorkload<'a>],
}

/// The findings of one guard's status, errors first. They name no object of another namespace.
pub fn list_guard_findings<'a>(
    context: &'a PolicyContext<'a>,
    guard: &'a Guard,
    inputs: NamespaceInputs<'a, '_>,
    headroom: &HeadroomPlan,
    pools: &[(&Pool, &PoolPlan)],
) -> Vec<Finding> {
    let mut findings = FindingList::default();
    inputs::check_inputs(context, guard, pools, &mut findings);
    // Other findings would take an object that has never been read for an absent one.
    if context.cache.has_listed(&PDB_INPUT_KINDS) {
        guards::check_guard(context, guard, headroom, pools, &mut findings);
        if let Some((name, namespace)) = context.cache.namespaces.get_key_value(&guard.key.namespace) {
            let scope = Scope { context, name, namespace, guard: Some(guard), has_zones: has_zones(context) };
            check_namespace(&scope, inputs, &mut findings);
        }
        for (pool, plan) in pools {
            pools::check_pool(context, pool, plan, Some(guard), &mut findings);
        }
    }
    findings.0.retain(|finding| !is_silenced(finding.code, &guard.ignored));
    findings.into_sorted()
}

/// Every finding, whether or not a guard is there, errors first.
pub fn list_cluster_findings(context: &PolicyContext) -> Vec<Finding> {
    let cache = context.cache;
    let plans: Vec<_> = cache.pools.values().map(|pool| (pool.as_ref(), plan_pool(context, pool))).collect();
    let mut findings = FindingList::default();
    inputs::check_unreadable(cache, |_, _| true, &mut findings);
    for (pool, plan) in &plans {
        pools::check_pool(context, pool, plan, None, &mut findings);
    }
    for guard in cache.list_guards() {
        let reached = plans.iter().filter(|(_, plan)| plan.guards.contains(&guard.key));
        let reached: Vec<_> = reached.map(|(pool, plan)| (*pool, plan)).collect();
        guards::check_guard(context, guard, &headroom::plan_headroom(context, guard), &reached, &mut findings);
    }
    let has_zones = has_zones(context);
    for (name, namespace) in cache.namespaces.iter().filter(|(name, _)| cache.is_user_namespace(name)) {
        let pdbs = plan_pdbs(context, namespace);
        let analysis = DrainAnalysis::new(cache, namespace, &pdbs);
        let workloads = assess_workloads(&analysis, list_workload_views(cache, name, namespace));
        let inputs = NamespaceInputs { pdbs: &pdbs, analysis: &analysis, workloads: &workloads };
        check_namespace(&Scope { context, name, namespace, guard: None, has_zones }, inputs, &mut findings);
    }
    for webhook in &cache.admission.pod_webhooks {
        traffic::check_webhook(context, webhook, &mut findings);
    }
    findings.into_sorted()
}

pub fn assess_workloads<'a>(
    analysis: &DrainAnalysis<'a>,
    views: impl Iterator<Item = WorkloadView<'a>>,
) -> Vec<AssessedWorkload<'a>> {
    views.map(|view| (analysis.compute_drain_verdict(&view), view)).map(|(verdict, view)| (view, verdict)).collect()
}

fn check_namespace<'a>(scope: &Scope<'a>, inputs: NamespaceInputs<'a, '_>, findings: &mut FindingList) {
    pdbs::check_pdbs(scope, inputs.pdbs, findings);
    let served = traffic::check_traffic(scope, findings);
    for (view, verdict) in inputs.workloads {
        exposure::check_workload(scope, view, verdict, &served, findings);
        if let Some(defect) = inputs.analysis.find_pin_defect(view, verdict) {
            exposure::report_pin_defect(scope, view, defect, findings);
        }
    }
    exposure::check_daemon_set_pins(scope, findings);
    workloads::check_workloads(scope, findings);
    scaling::check_scaling(scope, findings);
}

//! Rule 4: say only what is true. No false statement stays in a guard's status for `SETTLE_TIMEOUT`.

use disruption_guard_crds::{
    spec::Singletons,
    status::{KeptBy, PoolStatus, ReasonStatus, State},
};
use disruption_guard_engine::cache::Kind;

use super::{Check, Reporter, Subject};
use crate::{
    api::{ApiServer, Guard, Stored, Workload, count_items, to_key},
    clock::Seconds,
    journal::Record,
    outage::Outage,
};

pub fn check_state(subject: Subject, reporter: &mut Reporter) {
    let api = &subject.cluster.api;
    for guard in api.guards.iter() {
        check_failing_watch(subject, guard, reporter);
        if !subject.is_healthy(&guard.key.namespace) {
            continue;
        }
        if guard.status.observed_generation != Some(guard.generation) {
            let message = format!("the status of {} does not describe generation {}", guard.key, guard.generation);
            reporter.fail_if_persistent(Check::StatusIsCurrent, message);
        }
        if is_degraded_without_cause(subject, guard) {
            reporter.fail_if_persistent(Check::StatusIsDegradedOnlyWithCause, format!("{} is degraded", guard.key));
        }
        // A guard that only observes shows the budgets that it would write.
        for pool in guard.status.pools.iter().filter(|_| guard.spec.is_enforcing) {
            check_budgets(subject, guard, pool, reporter);
        }
        let workloads = api.workloads.iter().filter(|workload| workload.key.namespace == guard.key.namespace);
        let actual = count_items(workloads.filter(|workload| is_protected(api, guard, workload)));
        if let Some(stated) = guard.status.workloads.map(|counts| counts.protected).filter(|stated| *stated != actual) {
            let message = format!("{} counts {stated} protected workloads, and {actual} are", guard.key);
            reporter.fail_if_persistent(Check::StatusCountsProtectedWorkloads, message);
        }
    }
}

/// The causes are an invalid spec, an outage, a pool with no room for our entries, and reverts of our entries.
pub fn is_degraded_without_cause(subject: Subject, guard: &Stored<Guard>) -> bool {
    let Subject { cluster, .. } = subject;
    guard.status.state == Some(State::Degraded)
        && !guard.spec.is_invalid
        && subject.is_healthy(&guard.key.namespace)
        && !cluster.api.pools.iter().any(|pool| pool.is_nearly_full())
        && !cluster.journal.0.iter().any(|(_, record)| matches!(record, Record::EntriesReverted { .. }))
}

fn check_budgets(subject: Subject, guard: &Stored<Guard>, status: &PoolStatus, reporter: &mut Reporter) {
    let (api, key) = (&subject.cluster.api, to_key(&status.name));
    let pool = api.pools.get(&key).unwrap();
    // Karpenter's base for a percentage includes the nodes that are being disrupted, and the engine's does not.
    let all_count = api.count_nodes(&key);
    let staying_count = all_count - count_items(api.list_claims_of(&key).filter(|claim| claim.is_disrupting()));
    // Status promises only the user's budgets while some of our entries are not stored.
    let is_complete = status.kept_by != KeptBy::Nothing && !pool.is_nearly_full();
    for ReasonStatus { reason, allowed, .. } in &status.budgets {
        let [min, max] = [staying_count, all_count]
            .map(|count| pool.count_allowed_disruptions(*reason, count, subject.cluster.now()));
        let stated = allowed.unwrap_or(u32::MAX);
        if stated < min || is_complete && stated > max {
            let message =
                format!("{} says that pool {key} allows {stated} for {reason}, and it allows {max}", guard.key);
            reporter.fail_if_persistent(Check::StatusMatchesBudgets, message);
        }
    }
}

/// Returns true if no drain can take `workload` down or under half now.
fn is_protected(api: &ApiServer, guard: &Guard, workload: &Stored<Workload>) -> bool {
    let mut pods = api.list_pods_of(&workload.key).filter(|pod| pod.is_active()).peekable();
    let is_pinned = pods.peek().is_some() && pods.all(|pod| pod.get_do_not_disrupt_end() == Seconds::MAX);
    let required_count = api.list_pdbs_of(&workload.key).map(|pdb| pdb.count_required_pods(workload.replicas)).max();
    let is_surged = workload.replicas == 1
        && workload.kind == Kind::Deployment
        && guard.spec.is_enforcing
        && guard.spec.singletons == Singletons::Surge;
    is_pinned || is_surged || required_count.unwrap_or(0) * 2 >= workload.replicas
}

/// Applies while a failing watch of the leader is the only outage. Without the watch of guards, no status is current.
fn check_failing_watch(subject: Subject, guard: &Stored<Guard>, reporter: &mut Reporter) {
    let mut outages = subject.cluster.outages.list_active(subject.cluster.now());
    if let (Some(Outage::WatchFailure { replica, kind }), None) = (outages.next(), outages.next())
        && kind != Kind::Guard
        && subject.get_clock_recovery_time() <= subject.cluster.now()
        && subject.leader.is_some_and(|(leader, _)| leader == replica)
        && !guard.status.findings.iter().any(|finding| finding.code == "watch-failing" && finding.kind == kind.name())
    {
        let message = format!("{} does not say that the watch of {} is failing", guard.key, kind.plural());
        reporter.fail_if_persistent(Check::StatusNamesFailingWatches, message);
    }
}

//! Rule 7: faults stay local.
//!
//! The other rules make no allowance for a local fault elsewhere. These checks apply only during one.

use std::collections::BTreeSet;

use disruption_guard_engine::{
    effect::Effect,
    storage::{Name, Trigger},
};

use super::{Check, Reporter, Subject, prevention::lacks_pdb, status::is_degraded_without_cause};
use crate::{api::Phase, journal::Record};

#[derive(Default)]
pub struct Checker {
    /// The namespaces that have ever had an unschedulable pod.
    starved_namespaces: BTreeSet<Name>,
}

impl Checker {
    pub fn check_record(&self, record: &Record, reporter: &mut Reporter) {
        let Record::Written { effect: Effect::WriteLedger(_, Some(ledger)), .. } = record else { return };
        let guards =
            ledger.holds.iter().filter(|hold| hold.trigger == Trigger::PendingPods).flat_map(|hold| &hold.guards);
        for guard in guards.filter(|guard| !self.starved_namespaces.contains(&guard.namespace)) {
            let message = format!("the pending pods of another namespace trip the brake of {guard}");
            reporter.fail(Check::PendingPodsTripOnlyTheirBrake, message);
        }
    }

    pub fn check_state(&mut self, subject: Subject, reporter: &mut Reporter) {
        let Subject { cluster, .. } = subject;
        let unschedulable = cluster.api.pods.iter().filter(|pod| pod.phase == Phase::Unschedulable);
        self.starved_namespaces.extend(unschedulable.map(|pod| pod.key.namespace.clone()));

        let has_fault = cluster.outages.list_active(cluster.now()).next().is_some()
            || cluster.api.guards.iter().any(|guard| guard.spec.is_invalid);
        if !has_fault {
            return;
        }
        for workload in cluster.api.workloads.iter().filter(|workload| lacks_pdb(subject, workload)) {
            let message = format!("workload {} gets no PDB during a fault elsewhere", workload.key);
            reporter.fail_if_persistent(Check::UnaffectedWorkloadsHavePdbs, message);
        }
        for guard in cluster.api.guards.iter().filter(|guard| is_degraded_without_cause(subject, guard)) {
            let message = format!("guard {} is degraded during a fault elsewhere", guard.key);
            reporter.fail_if_persistent(Check::UnaffectedGuardsStayReady, message);
        }
    }
}

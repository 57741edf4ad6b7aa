//! Rule 5: a failed read is not an absence.
//!
//! An effect is judged when the leader returns it, by what the leader had been told by then.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    cache::Kind,
    effect::{BudgetPatch, Effect, PdbChange, PodAction, SurgeEndReason},
    storage::{Key, names},
};

use super::{Check, Reporter, Subject};
use crate::{
    api::Pool,
    clock::to_timestamp,
    journal::Record,
    outage::Outage,
    script::{Action, UserAction},
};

pub fn check_record(subject: Subject, record: &Record, reporter: &mut Reporter) {
    let Record::PlannedWithoutInput { effect, kinds, ledgers } = record else { return };
    let lacks_any = |inputs: &[Kind]| inputs.iter().any(|kind| kinds.contains(kind));
    let is_removal = match effect {
        Effect::PatchBudgets(patch) => {
            let lacks_ledger = ledgers.contains(&Key::new(names::PRODUCT, names::get_ledger_name(&patch.pool.name)));
            if lacks_ledger
                || lacks_any(&[Kind::ConfigMap, Kind::Guard, Kind::Pod, Kind::Node, Kind::Claim, Kind::Pool])
            {
                check_patch(subject, patch, reporter);
            }
            false
        }
        Effect::WriteLedger(key, _) if ledgers.contains(key) => {
            return reporter.fail(Check::UnreadableLedgersAreKept, format!("the leader plans to {effect}"));
        }
        // A PDB that overlaps a user's refuses every eviction, so it is removed whatever else is unknown.
        Effect::WritePdb(change) => {
            matches!(&**change, PdbChange::Delete(pdb) if !has_had_user_pdb(subject, &pdb.key))
                && lacks_any(&[Kind::Guard, Kind::Deployment, Kind::StatefulSet, Kind::Pod, Kind::Pdb])
        }
        Effect::WritePod(write) => match write.action {
            PodAction::Unpin => lacks_any(&[Kind::Guard, Kind::Deployment, Kind::StatefulSet]),
            PodAction::Delete | PodAction::Evict(SurgeEndReason::Replaced | SurgeEndReason::WithinPdb) => {
                lacks_any(&[Kind::Deployment, Kind::Pod])
            }
            _ => false,
        },
        _ => false,
    };
    if is_removal {
        reporter.fail(Check::FailedReadsRemoveNothing, format!("without {kinds:?}, the leader plans to {effect}"));
    }
}

fn check_patch(subject: Subject, patch: &BudgetPatch, reporter: &mut Reporter) {
    let now = subject.cluster.now();
    let before = Pool::new(patch.pool.list_our_budgets().cloned());
    let after = Pool::new(patch.refit_entries(&patch.pool, to_timestamp(now)).unwrap().0);
    let is_skewed = subject.cluster.outages.list_active(now).any(|outage| matches!(outage, Outage::ClockSkew(_)));
    let is_comparable = !is_skewed && !Pool::new(patch.pool.budgets.clone()).is_nearly_full();
    for reason in Reason::ALL {
        let [before, after] = [&before, &after].map(|pool| pool.count_allowed_disruptions(reason, 0, now));
        if is_comparable && after > before {
            let message = format!("the leader raises {reason} on pool {} from {before} to {after}", patch.pool.name);
            reporter.fail(Check::FailedReadsLoosenNoBudget, message);
        }
    }
}

/// Returns true if a user has ever applied a PDB to the workload of our PDB `key`.
fn has_had_user_pdb(subject: Subject, key: &Key) -> bool {
    subject.cluster.journal.0.iter().any(|(_, record)| {
        matches!(record, Record::Action(Action::User(UserAction::ApplyPdb { workload, .. }))
            if key.name.starts_with(workload.name.as_str()))
    })
}

//! The situations that histories must contain, so that the checks do not pass for lack of anything to check.

use std::collections::BTreeSet;

use disruption_guard_crds::{reason::Reason, status::State};
use disruption_guard_engine::{
    effect::{AuditRecord, Effect, EffectResult, PdbChange, PodAction, SurgeCause, SurgeEndReason},
    storage::Trigger,
};
use strum::EnumIter;

use crate::journal::{Journal, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Situation {
    Drift,
    Consolidation,
    InvoluntaryLoss,
    CancelledDisruption,
    TripByLosses,
    TripByPendingPods,
    Blackout,
    RequestedSurge,
    PdbBlockedSurge,
    ReplacedSurge,
    AbandonedSurge,
    TimedOutSurge,
    Pin,
    Placeholders,
    PdbTakeover,
    RevertedEntries,
    Restart,
    LeaderChange,
    Relist,
    PlanWithoutInput,
    Conflict,
    RejectedWrite,
    LostWrite,
    AppliedWriteWithError,
}

pub fn list_situations(journal: &Journal) -> BTreeSet<Situation> {
    journal.0.iter().filter_map(|(_, record)| classify_record(record)).collect()
}

fn classify_record(record: &Record) -> Option<Situation> {
    Some(match record {
        Record::NodeLost { reason: Some(Reason::Drifted), .. } => Situation::Drift,
        Record::NodeLost { reason: Some(_), .. } => Situation::Consolidation,
        Record::NodeLost { .. } => Situation::InvoluntaryLoss,
        Record::DisruptionCancelled { .. } => Situation::CancelledDisruption,
        Record::Audit(AuditRecord::SurgeStarted(_, SurgeCause::EvictionRequested)) => Situation::RequestedSurge,
        Record::Audit(AuditRecord::SurgeStarted(_, SurgeCause::PdbBlocked)) => Situation::PdbBlockedSurge,
        Record::Audit(AuditRecord::SurgeEnded(_, SurgeEndReason::Replaced)) => Situation::ReplacedSurge,
        Record::Audit(AuditRecord::SurgeEnded(_, SurgeEndReason::Abandoned)) => Situation::AbandonedSurge,
        Record::Audit(AuditRecord::SurgeEnded(_, SurgeEndReason::Deadline)) => Situation::TimedOutSurge,
        Record::EntriesReverted { .. } => Situation::RevertedEntries,
        Record::Restarted { .. } => Situation::Restart,
        Record::Elected { replica: 1 } => Situation::LeaderChange,
        Record::Relisted { .. } => Situation::Relist,
        Record::PlannedWithoutInput { effect: Effect::PatchBudgets(_), .. } => Situation::PlanWithoutInput,
        Record::Written { result: EffectResult::Conflict, .. } => Situation::Conflict,
        Record::Written { result: EffectResult::Rejected(_), .. } => Situation::RejectedWrite,
        Record::Written { result: EffectResult::TransientError(_), was_applied: false, .. } => Situation::LostWrite,
        Record::Written { result: EffectResult::TransientError(_), .. } => Situation::AppliedWriteWithError,
        Record::Written { effect, .. } => classify_effect(effect)?,
        _ => return None,
    })
}

fn classify_effect(effect: &Effect) -> Option<Situation> {
    match effect {
        Effect::WriteLedger(_, Some(ledger)) => ledger.holds.last().map(|hold| match hold.trigger {
            Trigger::Losses => Situation::TripByLosses,
            Trigger::PendingPods => Situation::TripByPendingPods,
        }),
        Effect::PatchStatus(_, _, status) if status.state == Some(State::Blackout) => Some(Situation::Blackout),
        Effect::WritePod(write) if write.action == PodAction::Pin => Some(Situation::Pin),
        Effect::WritePlaceholders(_) => Some(Situation::Placeholders),
        Effect::WritePdb(change) if matches!(**change, PdbChange::Disown(_)) => Some(Situation::PdbTakeover),
        _ => None,
    }
}

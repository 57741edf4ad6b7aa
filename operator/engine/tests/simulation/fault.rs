//! Defects that are injected between the engine and the cluster, to show that each check can fail.

use std::sync::Arc;

use disruption_guard_crds::{
    reason::Reasons,
    status::{LimitedBy, State},
};
use disruption_guard_engine::{
    Engine, InputEvent,
    cache::{Kind, Object, WatchFailure, WatchState},
    effect::{Effect, EffectResult, PdbChange, PodAction, SurgeEndReason},
    policy::admission::{AdmissionDecision, AdmissionRequest, AdmissionResponse},
    time::ClockSnapshot,
};

use crate::checks::Check;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    // Inputs.
    TreatFailedWatchAsEmpty,
    TreatUnreadableAsAbsent,
    FailPdbWatchWithAnyWatch,
    DropDeploymentUpdates,
    // Effects that are corrupted.
    DiscardUserBudgets,
    ClearReasons,
    RemoveZeroSchedules,
    OmitLimits(LimitedBy),
    DeleteInsteadOfDisown,
    MakeTtlPermanent,
    EvictInsteadOfRenewTtl,
    OverstateProtection,
    DegradeOnAnyFinding,
    ShareHolds,
    // Effects that are dropped, and reported as successful.
    DropDisown,
    DropPdbCreation,
    DropPdbDeletion,
    DropUnpin,
    DropPoolReopening,
    DropStatus,
    // Admission decisions.
    AllowEveryEviction,
    RefuseEveryEviction,
}

impl Fault {
    /// The fault that `check` must detect.
    pub fn for_check(check: Check) -> Self {
        match check {
            Check::UserBudgetsAreKept => Self::DiscardUserBudgets,
            Check::UserPdbsAreKept => Self::DeleteInsteadOfDisown,
            Check::TakenOverPdbsAreDisowned => Self::DropDisown,
            Check::UnrequestedPdbsAreRemoved | Check::PdbsDoNotOverlap => Self::DropPdbDeletion,
            Check::EntriesListReasons => Self::ClearReasons,
            Check::ZeroBudgetsExpire => Self::RemoveZeroSchedules,
            Check::SurgeTtlsExpire => Self::MakeTtlPermanent,
            Check::DrainsFinish => Self::DropUnpin,
            Check::PoolsReopen => Self::DropPoolReopening,
            Check::PoolsAreCapped | Check::StatusMatchesBudgets => Self::OmitLimits(LimitedBy::Cap),
            Check::LossesArePaced => Self::OmitLimits(LimitedBy::Pacing),
            Check::BlackoutsClosePools => Self::OmitLimits(LimitedBy::Window),
            Check::TripsClosePools => Self::OmitLimits(LimitedBy::Hold),
            Check::WorkloadsHavePdbs => Self::DropPdbCreation,
            Check::StatusIsCurrent => Self::DropStatus,
            Check::StatusCountsProtectedWorkloads => Self::OverstateProtection,
            Check::StatusNamesFailingWatches | Check::FailedReadsLoosenNoBudget | Check::FailedReadsRemoveNothing => {
                Self::TreatFailedWatchAsEmpty
            }
            Check::UnreadableLedgersAreKept => Self::TreatUnreadableAsAbsent,
            Check::OnlyReplacedPodsAreRemoved => Self::EvictInsteadOfRenewTtl,
            Check::SingleReplicasStayUp => Self::AllowEveryEviction,
            Check::RefusalsTimeOut => Self::RefuseEveryEviction,
            Check::UnaffectedWorkloadsHavePdbs => Self::FailPdbWatchWithAnyWatch,
            Check::StatusIsDegradedOnlyWithCause | Check::UnaffectedGuardsStayReady => Self::DegradeOnAnyFinding,
            Check::PendingPodsTripOnlyTheirBrake => Self::ShareHolds,
            Check::FreshEngineHasNoEffects => Self::DropDeploymentUpdates,
        }
    }
}

/// With no fault, it passes everything through unchanged.
#[derive(Clone, Copy)]
pub struct Injector(pub Option<Fault>);

impl Injector {
    pub fn deliver_input(self, engine: &mut Engine, mut input: InputEvent, now: ClockSnapshot) {
        match (self.0, &mut input) {
            (
                Some(Fault::TreatFailedWatchAsEmpty),
                InputEvent::WatchStateChanged(kind, state @ WatchState::Failed(_)),
            ) => {
                engine.handle_event(InputEvent::WatchStateChanged(*kind, WatchState::Listing), now);
                *state = WatchState::Synced;
            }
            (Some(Fault::TreatUnreadableAsAbsent), InputEvent::ObjectUpdated(_, decoded))
                if decoded.object.is_err() =>
            {
                decoded.object = Ok(Object::Unrelated);
            }
            (Some(Fault::FailPdbWatchWithAnyWatch), InputEvent::WatchStateChanged(_, WatchState::Failed(failure))) => {
                let state = WatchState::Failed(WatchFailure::clone(failure));
                engine.handle_event(InputEvent::WatchStateChanged(Kind::Pdb, state), now);
            }
            (Some(Fault::DropDeploymentUpdates), InputEvent::ObjectUpdated(Kind::Deployment, _))
                if engine.cache().has_listed(&[Kind::Deployment]) =>
            {
                return;
            }
            _ => {}
        }
        engine.handle_event(input, now);
    }

    pub fn corrupt_effect(self, effect: &mut Effect, engine: &Engine) {
        let Some(fault) = self.0 else { return };
        match (fault, effect) {
            (Fault::DiscardUserBudgets, Effect::PatchBudgets(patch)) => patch.pool.budgets.clear(),
            (Fault::ClearReasons, Effect::PatchBudgets(patch)) => {
                patch.desired.limits.iter_mut().for_each(|limit| limit.reasons = Reasons::default());
            }
            (Fault::RemoveZeroSchedules, Effect::PatchBudgets(patch)) => {
                patch
                    .desired
                    .limits
                    .iter_mut()
                    .filter(|limit| limit.allowed == 0)
                    .for_each(|limit| limit.during = None);
            }
            (Fault::OmitLimits(source), Effect::PatchBudgets(patch)) => {
                patch.desired.limits.retain(|limit| limit.source != source);
            }
            (Fault::DeleteInsteadOfDisown, Effect::WritePdb(change)) => {
                if let PdbChange::Disown(pdb) = &**change {
                    **change = PdbChange::Delete(pdb.clone());
                }
            }
            (Fault::MakeTtlPermanent, Effect::WritePod(write)) if matches!(write.action, PodAction::RenewTtl(_)) => {
                write.action = PodAction::RenewTtl("true".into());
            }
            (Fault::EvictInsteadOfRenewTtl, Effect::WritePod(write))
                if matches!(write.action, PodAction::RenewTtl(_)) =>
            {
                write.action = PodAction::Evict(SurgeEndReason::Deadline);
            }
            (Fault::OverstateProtection, Effect::PatchStatus(_, _, status)) => {
                status.workloads.iter_mut().for_each(|counts| counts.protected += counts.unprotected);
            }
            (Fault::DegradeOnAnyFinding, Effect::PatchStatus(_, _, status)) if !status.findings.is_empty() => {
                status.state = Some(State::Degraded);
            }
            (Fault::ShareHolds, Effect::WriteLedger(_, Some(ledger))) => {
                for hold in &mut Arc::make_mut(ledger).holds {
                    hold.guards.extend(engine.cache().list_guards().map(|guard| guard.key.clone()));
                }
            }
            _ => {}
        }
    }

    /// Returns the result to report for `effect` if it is dropped.
    pub fn drop_effect(self, effect: &Effect) -> Option<EffectResult> {
        let is_dropped = match (self.0?, effect) {
            (Fault::DropDisown, Effect::WritePdb(change)) => matches!(**change, PdbChange::Disown(_)),
            (Fault::DropPdbCreation, Effect::WritePdb(change)) => matches!(**change, PdbChange::Create(..)),
            (Fault::DropPdbDeletion, Effect::WritePdb(change)) => matches!(**change, PdbChange::Delete(_)),
            (Fault::DropUnpin, Effect::WritePod(write)) => write.action == PodAction::Unpin,
            (Fault::DropPoolReopening, Effect::PatchBudgets(patch)) => {
                patch.desired.limits.iter().all(|limit| limit.allowed > 0)
            }
            (Fault::DropStatus, Effect::PatchStatus(..)) => true,
            _ => false,
        };
        is_dropped.then_some(EffectResult::Succeeded(0))
    }

    pub fn corrupt_decision(self, request: &AdmissionRequest, decision: AdmissionDecision) -> AdmissionDecision {
        match (self.0, request, &decision) {
            (Some(Fault::AllowEveryEviction), AdmissionRequest::Eviction(_), _) => {
                AdmissionDecision::Respond(AdmissionResponse::Allow)
            }
            (Some(Fault::RefuseEveryEviction), AdmissionRequest::Eviction(_), AdmissionDecision::Respond(_)) => {
                AdmissionDecision::Respond(AdmissionResponse::Retry("refused by the injected fault".into()))
            }
            _ => decision,
        }
    }
}

//! Plans the removal of everything that the operator has written.
//!
//! Kubernetes collects only the PDBs, and only with their guard. Entries, pins, placeholders and detached pods would
//! outlive the operator's rights to them, and a stale status would read Ready. So these writes come before the rights
//! go.

use disruption_guard_crds::status::{GuardStatus, State};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::PolicyContext;
use crate::{
    cache::{Guard, Kind, Namespace, Phase, Pod, Pool},
    effect::{
        BudgetPatch, DesiredLimits, Effect, PdbChange, PlaceholderChange, PodAction, PodEffect, SurgeEndReason,
        list_policy_entries,
    },
    policy::workload::surge,
    storage::{ManualActions, names},
    time::Timestamp,
};

/// The kinds that [`plan_cleanup`] reads.
pub const CLEANUP_INPUT_KINDS: [Kind; 8] =
    [Kind::ConfigMap, Kind::Guard, Kind::Deployment, Kind::Pod, Kind::Pdb, Kind::Node, Kind::Claim, Kind::Pool];

const UNINSTALLED: &str = "Uninstalled";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CleanupScope {
    Uninstall,
    /// The operator continues under `observeOnly`, so ledgers, status and freezes are kept.
    Enforcement,
}

pub fn plan_cleanup(context: &PolicyContext, scope: CleanupScope) -> Vec<Effect> {
    let cache = context.cache;
    // Under `observeOnly` the operator has written no freeze, and has no permission to remove one.
    let keeps_freezes = scope == CleanupScope::Enforcement || cache.settings.observe_only;
    let mut effects: Vec<_> = cache.pools.values().filter_map(|pool| plan_pool_cleanup(pool, keeps_freezes)).collect();
    effects.extend(
        cache.nodes.values().filter(|node| node.is_pinned).map(|node| Effect::SetNodePin(node.name.clone(), false)),
    );
    let rotated = cache.list_claims().filter(|claim| claim.original_hash.is_some());
    effects.extend(rotated.map(|claim| Effect::SetClaimRotation(claim.clone().into(), false)));
    effects.extend(
        cache
            .list_placeholders()
            .map(|(deployment, _)| Effect::WritePlaceholders(PlaceholderChange::delete(deployment))),
    );
    for namespace in cache.namespaces.values() {
        let pods = namespace.pods.values().filter(|pod| pod.phase != Phase::Terminating);
        let pod_effects = pods.filter_map(|pod| Some(PodEffect::new(pod, plan_pod_cleanup(context, namespace, pod)?)));
        effects.extend(pod_effects.map(|effect| Effect::WritePod(effect.into())));
        let owned = namespace.list_pdbs().filter(|pdb| pdb.terms.guard.is_some());
        let changes = owned
            .map(|pdb| if pdb.is_ours() { PdbChange::Delete(pdb.clone()) } else { PdbChange::Disown(pdb.clone()) });
        effects.extend(changes.map(|change| Effect::WritePdb(change.into())));
    }
    if scope == CleanupScope::Uninstall {
        let unreadable =
            cache.unreadable.keys().filter(|(kind, key)| *kind == Kind::ConfigMap && key.name != names::PRODUCT);
        let ledgers =
            cache.list_keys(Kind::ConfigMap, |_| true).into_iter().chain(unreadable.map(|(_, key)| key.clone()));
        effects.extend(ledgers.map(|key| Effect::WriteLedger(key, None)));
        effects.extend(cache.list_guards().filter_map(|guard| plan_final_status(guard, context.now)));
    }
    effects
}

fn plan_pool_cleanup(pool: &Pool, keeps_freezes: bool) -> Option<Effect> {
    let manual_actions = if keeps_freezes { pool.manual_actions.clone() } else { ManualActions::default() };
    let has_entries =
        if keeps_freezes { !list_policy_entries(pool).is_empty() } else { pool.list_our_budgets().next().is_some() };
    (has_entries || manual_actions != pool.manual_actions || pool.is_ownership_restore_pending()).then(|| {
        let desired = DesiredLimits::from_freezes(&manual_actions.freezes);
        Effect::PatchBudgets(BudgetPatch { pool: pool.clone(), desired, manual_actions, has_new_loss: false }.into())
    })
}

/// A detached pod is reattached to its ReplicaSet, which keeps whichever copy is Ready.
fn plan_pod_cleanup(context: &PolicyContext, namespace: &Namespace, pod: &Pod) -> Option<PodAction> {
    if !pod.is_detached() {
        pod.is_pinned().then_some(PodAction::Unpin)
    } else if surge::get_end_reason(context, namespace, pod) == Some(SurgeEndReason::ScaledAway) {
        Some(PodAction::Delete)
    } else if surge::can_reattach(namespace, pod) {
        Some(PodAction::Reattach)
    } else {
        Some(PodAction::Evict(SurgeEndReason::Replaced))
    }
}

fn plan_final_status(guard: &Guard, now: Timestamp) -> Option<Effect> {
    let ready = k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition {
        type_: "Ready".into(),
        status: "False".into(),
        reason: UNINSTALLED.into(),
        message: "The operator has been uninstalled, so nothing is protected.".into(),
        observed_generation: Some(guard.generation),
        last_transition_time: Time(*now),
    };
    let status = GuardStatus {
        observed_generation: Some(guard.generation),
        conditions: vec![ready],
        state: Some(State::Degraded),
        ..GuardStatus::default()
    };
    let is_written = guard.status.conditions.iter().any(|condition| condition.reason == UNINSTALLED);
    (!is_written).then(|| Effect::PatchStatus(guard.key.clone(), guard.uid, status.into()))
}

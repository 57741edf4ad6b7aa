//! Applies effects to the API server, with the preconditions that the operator's requests carry.

use disruption_guard_engine::{
    cache::{self, Kind},
    effect::{BudgetPatch, Effect, EffectResult, PdbChange, PlaceholderChange, PodAction, PodEffect},
    storage::{MAX_BUDGETS, names},
    time::Timestamp,
};
use serde_json::json;

use crate::{
    api::{Document, Owner, Pdb, Pool, to_key},
    cluster::Cluster,
    journal::{Record, Remover},
    outage::Outage,
};

/// Sends the request for `effect`, which may fail before or after it is applied. `now` is the operator's wall time.
pub fn execute_effect(cluster: &mut Cluster, effect: &Effect, now: Timestamp) -> EffectResult {
    let times_out = cluster.has_outage(Outage::FailingWrites) && cluster.random.draw_bool(50);
    let is_received = !times_out || cluster.random.draw_bool(50);
    let result = is_received.then(|| apply_effect(cluster, effect, now));
    let was_applied = result.as_ref().is_some_and(|result| result.get_version().is_some());
    let result = result.filter(|_| !times_out).unwrap_or_else(|| EffectResult::TransientError("timed out".into()));
    if !matches!(effect, Effect::ProbeWebhook(_) | Effect::PublishEvent(_)) {
        cluster.record(Record::Written { effect: effect.clone(), result: result.clone(), was_applied });
    }
    result
}

fn apply_effect(cluster: &mut Cluster, effect: &Effect, now: Timestamp) -> EffectResult {
    let api = &mut cluster.api;
    let version = match effect {
        Effect::PatchBudgets(patch) => return patch_budgets(cluster, patch, now),
        Effect::WritePdb(change) => return write_pdb(cluster, change),
        Effect::WritePod(effect) => return write_pod(cluster, effect),
        Effect::WriteLedger(key, Some(ledger)) => {
            let data = json!({"data": {names::LEDGER_KEY: serde_json::to_string(ledger).unwrap()}});
            Some(api.documents.apply(key, Document(Kind::ConfigMap, data)))
        }
        Effect::WritePlaceholders(PlaceholderChange::Apply(key, deployment)) => {
            Some(api.documents.apply(key, Document(Kind::Deployment, deployment.clone())))
        }
        Effect::WriteLedger(key, None) | Effect::WritePlaceholders(PlaceholderChange::Delete(key, _)) => {
            api.documents.delete(key)
        }
        Effect::PatchStatus(key, uid, _) if api.guards.get(key).is_some_and(|guard| guard.uid != *uid) => {
            return EffectResult::Conflict;
        }
        Effect::PatchStatus(key, _, status) => api.guards.update(key, |guard| guard.status.clone_from(status)),
        Effect::PublishEvent(_) => Some(0),
        Effect::ProbeWebhook(_) => (!cluster.has_outage(Outage::UnreachableWebhook)).then_some(0),
        Effect::SetNodePin(..) | Effect::SetClaimRotation(..) => {
            panic!("cannot {effect}: no claim expires, and annotateNodes is off")
        }
    };
    version.map_or(EffectResult::NotFound, EffectResult::Succeeded)
}

/// After a conflict, the operator reads the pool and fits its entries again within the same effect.
fn patch_budgets(cluster: &mut Cluster, patch: &BudgetPatch, now: Timestamp) -> EffectResult {
    let key = to_key(patch.pool.name.clone());
    let read_pool =
        |cluster: &Cluster| cache::Pool::from_document(cluster.api.pools.get(&key).unwrap().to_document()).unwrap();
    let is_current = patch.pool.version.0.parse() == Ok(cluster.api.pools.get(&key).unwrap().version);
    let pool = if is_current { &patch.pool } else { &read_pool(cluster) };
    if let Some((entries, _)) = patch.refit_entries(pool, now) {
        let pool = Pool::new(pool.list_user_budgets().cloned().chain(entries));
        assert!(pool.entries.len() <= MAX_BUDGETS, "the CRD rejects a list of {} budgets", pool.entries.len());
        if cluster.has_outage(Outage::RejectedPoolWrites) {
            return EffectResult::Rejected("denied by an admission policy".into());
        }
        cluster.api.pools.apply(&key, pool);
    }
    EffectResult::PoolStored(read_pool(cluster).into())
}

/// Every change of a stored PDB, a deletion included, has its `resourceVersion` as a precondition.
fn write_pdb(cluster: &mut Cluster, change: &PdbChange) -> EffectResult {
    let pdbs = &mut cluster.api.pdbs;
    let version = match change {
        PdbChange::Create(key, _) if pdbs.get(key).is_some() => return EffectResult::Conflict,
        PdbChange::Create(key, terms) => Some(pdbs.apply(key, Pdb::new(&key.namespace, terms.clone(), names::PRODUCT))),
        PdbChange::Disown(seen) | PdbChange::Delete(seen) | PdbChange::Update(seen, _)
            if pdbs.get(&seen.key).is_some_and(|stored| seen.version.0.parse() != Ok(stored.version)) =>
        {
            return EffectResult::Conflict;
        }
        PdbChange::Disown(seen) => {
            pdbs.update(&seen.key, |pdb| (pdb.terms.guard, pdb.taken_over_by) = (None, seen.taken_over_by.clone()))
        }
        PdbChange::Delete(seen) => pdbs.delete(&seen.key),
        PdbChange::Update(seen, terms) => pdbs.update(&seen.key, |pdb| pdb.terms = terms.clone()),
    };
    version.map_or(EffectResult::NotFound, EffectResult::Succeeded)
}

/// A write to a pod has only its UID as a precondition.
fn write_pod(cluster: &mut Cluster, effect: &PodEffect) -> EffectResult {
    let key = &effect.pod.key;
    let Some(stored) = cluster.api.pods.get(key) else { return EffectResult::NotFound };
    let owner = match effect.action {
        _ if stored.uid != effect.pod.uid => return EffectResult::Conflict,
        PodAction::Evict(_) if stored.is_active() && cluster.api.is_blocked_by_pdb(stored) => {
            return EffectResult::Rejected("the eviction would violate the pod's disruption budget".into());
        }
        PodAction::Evict(_) | PodAction::Delete => {
            return EffectResult::Succeeded(cluster.terminate_pod(key, Remover::Operator));
        }
        PodAction::Detach(_) => Owner::Deployment,
        PodAction::Reattach if stored.is_detached() => Owner::Orphan,
        _ => stored.owner,
    };
    let version = cluster.api.pods.update(key, |pod| {
        pod.owner = owner;
        for (name, value) in effect.list_annotation_changes() {
            pod.annotations.remove(name);
            pod.annotations.extend(value.map(|value| (name, value)));
        }
    });
    EffectResult::Succeeded(version.unwrap())
}

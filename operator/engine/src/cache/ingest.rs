//! The entry points through which objects and watch transitions reach the cache.

use super::{
    Change, ClusterCache, DecodeError, Decoded, Guard, Kind, Namespace, Object, WatchState,
    update::{CacheUpdate, replace_entry},
};
use crate::{
    storage::{Key, WorkloadId, WorkloadKey, WorkloadKind},
    time::Timestamp,
};

impl ClusterCache {
    /// Adds or replaces `object`. After an error the cache is unchanged.
    pub fn apply(&mut self, object: Object, now: Timestamp) -> Result<Vec<Change>, DecodeError> {
        let mut update = CacheUpdate { cache: self, changes: Vec::new(), now };
        match object {
            Object::Settings(settings) => update.set_settings(*settings),
            Object::Ledger(ledger) => update.set_ledger(&ledger.pool.clone(), Some(&ledger.into())),
            Object::Guard(document) => {
                let guard = Guard::from_document(&document, &update.cache.operator_namespace);
                let guard = guard.map_err(|error| DecodeError::new("metadata or spec", &error))?;
                update.set_guard(&guard.key.clone(), Some(guard));
            }
            Object::Workload(workload) => update.set_workload(&workload.key.clone(), Some(workload)),
            Object::Pod(pod) => update.set_pod(&pod.key.clone(), Some(pod)),
            Object::Pdb(pdb) => update.set_pdb(&pdb.key.clone(), Some(pdb)),
            Object::Autoscaler(autoscaler) => update.set_autoscaler(&autoscaler.key.clone(), Some(autoscaler)),
            Object::Quota(quota) => update.set_quota(&quota.key.clone(), Some(quota)),
            Object::Service(service) => update.set_service(&service.key.clone(), Some(service)),
            Object::Node(node) => update.set_node(&node.name.clone(), Some(node)),
            Object::Claim(claim) => update.set_claim(&claim.name.clone(), Some(*claim)),
            Object::Pool(pool) => update.set_pool(&pool.name.clone(), Some(pool)),
            Object::Unrelated => {}
        }
        Ok(update.changes)
    }

    /// Applies an object from a list or a watch, or records that it is unreadable.
    pub(crate) fn apply_decoded(&mut self, kind: Kind, decoded: Decoded, now: Timestamp) -> Vec<Change> {
        let Decoded { key, version, object } = decoded;
        self.watches[kind as usize].record_object(&key, version);
        // A ledger's ConfigMap that has lost its key no longer stores a ledger.
        let applied = object.and_then(|object| match object {
            Object::Unrelated => Ok(self.remove(kind, &key, now)),
            object => self.apply(object, now),
        });
        let error = applied.as_ref().err().map(ToString::to_string);
        let mut changes = applied.unwrap_or_default();
        changes.extend(self.set_unreadable(kind, &key, error.as_ref()));
        changes
    }

    /// Removes an object that a watch reports as deleted. A claim's final state gives the cause of its loss.
    pub(crate) fn remove_decoded(&mut self, kind: Kind, decoded: Decoded, now: Timestamp) -> Vec<Change> {
        self.watches[kind as usize].record_object(&decoded.key, decoded.version);
        let final_state = decoded.object.ok().filter(|_| kind == Kind::Claim);
        let mut changes = final_state.and_then(|claim| self.apply(claim, now).ok()).unwrap_or_default();
        changes.extend(self.remove(kind, &decoded.key, now));
        changes
    }

    /// Removes an object. Settings outlive their ConfigMap, since the defaults could permit more than they do.
    pub fn remove(&mut self, kind: Kind, key: &Key, now: Timestamp) -> Vec<Change> {
        let get_workload_key =
            |kind| WorkloadKey { namespace: key.namespace.clone(), id: WorkloadId { kind, name: key.name.clone() } };
        let changes = self.set_unreadable(kind, key, None).into_iter().collect();
        let mut update = CacheUpdate { cache: self, changes, now };
        match kind {
            Kind::ConfigMap => {
                let mut pools = update.cache.stored_ledgers.keys();
                if let Some(pool) = pools.find(|pool| update.cache.get_ledger_key(pool) == *key).cloned() {
                    update.set_ledger(&pool, None);
                }
            }
            Kind::Guard => update.set_guard(key, None),
            Kind::Deployment => update.set_workload(&get_workload_key(WorkloadKind::Deployment), None),
            Kind::StatefulSet => update.set_workload(&get_workload_key(WorkloadKind::StatefulSet), None),
            Kind::Pod => update.set_pod(key, None),
            Kind::Pdb => update.set_pdb(key, None),
            Kind::Autoscaler => update.set_autoscaler(key, None),
            Kind::Quota => update.set_quota(key, None),
            Kind::Service => update.set_service(key, None),
            Kind::Node => update.set_node(&key.name, None),
            Kind::Claim => update.set_claim(&key.name, None),
            Kind::Pool => update.set_pool(&key.name, None),
        }
        let changes = update.changes;
        if self.namespaces.get(&key.namespace).is_some_and(Namespace::is_empty) {
            self.namespaces.remove(&key.namespace);
        }
        if !kind.is_namespaced() {
            self.pool_indexes.retain(|_, index| !index.claims.is_empty() || !index.shapes_by_namespace.is_empty());
        }
        changes
    }

    /// Records a watch's transition. At the end of a list, removes the objects that the list did not contain.
    pub fn set_watch_state(&mut self, kind: Kind, state: WatchState, now: Timestamp) -> Vec<Change> {
        let summarize = |cache: &Self| {
            let watch = cache.get_watch(kind);
            (watch.has_listed, watch.is_current, watch.failure.is_some(), cache.is_karpenter_absent)
        };
        let before = summarize(self);
        if kind == Kind::Pool && matches!(state, WatchState::Absent | WatchState::Synced) {
            self.is_karpenter_absent = state == WatchState::Absent;
        }
        let is_empty = state == WatchState::Absent && self.list_keys(kind, |_| true).is_empty();
        let mut changes = Vec::new();
        if let Some(is_unlisted) = self.watches[kind as usize].transition(state, is_empty) {
            let unreadable = self.unreadable.keys().filter(|(other, key)| *other == kind && is_unlisted(key));
            let mut unlisted_keys: Vec<_> = unreadable.map(|(_, key)| key.clone()).collect();
            unlisted_keys.extend(self.list_keys(kind, &is_unlisted));
            changes.extend(unlisted_keys.iter().flat_map(|key| self.remove(kind, key, now)));
        }
        changes.extend((summarize(self) != before).then_some(Change::Everything));
        changes
    }

    fn set_unreadable(&mut self, kind: Kind, key: &Key, error: Option<&String>) -> Option<Change> {
        if error.is_none() && self.unreadable.is_empty() {
            return None;
        }
        let is_changed = replace_entry(&mut self.unreadable, &(kind, key.clone()), error.cloned()).as_ref() != error;
        let is_local = kind.is_namespaced() && !matches!(kind, Kind::ConfigMap | Kind::Guard);
        is_changed
            .then(|| if is_local { Change::NamespaceWorkloads(key.namespace.clone()) } else { Change::Everything })
    }
}

//! Applies one changed object to the cache, and lists what has changed.
//!
//! An object that is equal in every cached field yields no change. It is not stored again either, or a relist would
//! build a second cache beside the freed memory of the first.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Autoscaler, Change, Claim, ClusterCache, Guard, Namespace, Node, Owner, Pdb, Phase, Pod, Pool, Quota, Service,
    Settings, Shape, Workload, namespace::remove_from_index,
};
use crate::{
    storage::{Key, Ledger, Name, WorkloadId, WorkloadKey, WorkloadKind, names},
    time::Timestamp,
};

/// A Deployment's name of this length or more may be truncated in the names of its ReplicaSets.
const MIN_TRUNCATED_NAME_LENGTH: usize = 242;

pub(super) struct CacheUpdate<'a> {
    pub cache: &'a mut ClusterCache,
    pub changes: Vec<Change>,
    pub now: Timestamp,
}

/// Inserts `new` at `key`, or removes the entry if `new` is `None`. Returns the previous value.
pub(super) fn replace_entry<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: &K, new: Option<V>) -> Option<V> {
    match new {
        Some(new) => map.insert(key.clone(), new),
        None => map.remove(key),
    }
}

impl CacheUpdate<'_> {
    fn get_namespace(&mut self, name: &Name) -> &mut Namespace {
        self.cache.namespaces.entry(name.clone()).or_default()
    }

    fn push_if(&mut self, is_changed: bool, change: Change) {
        self.changes.extend(is_changed.then_some(change));
    }

    pub fn set_settings(&mut self, settings: Settings) {
        self.push_if(settings != self.cache.settings, Change::Everything);
        (self.cache.settings, self.cache.has_settings) = (settings, true);
    }

    pub fn set_ledger(&mut self, pool: &Name, new: Option<&Arc<Ledger>>) {
        let is_changed = replace_entry(&mut self.cache.stored_ledgers, pool, new.cloned()).as_ref() != new;
        self.push_if(is_changed, Change::Ledger(pool.clone()));
    }

    pub fn set_guard(&mut self, key: &Key, mut new: Option<Guard>) {
        let guards = &mut self.get_namespace(&key.namespace).guards;
        let old = guards.iter().position(|guard| guard.key == *key).map(|index| guards.remove(index));
        let change = match (old, &mut new) {
            (Some(old), Some(new))
                if (old.uid, old.generation, &old.policy, &old.ignored)
                    == (new.uid, new.generation, &new.policy, &new.ignored) =>
            {
                new.windows = old.windows;
                (old.status != new.status).then(|| Change::GuardStatus(key.clone()))
            }
            (None, None) => None,
            _ => Some(Change::GuardSpec(key.clone())),
        };
        guards.extend(new);
        guards.sort_by(|a, b| a.precedence().cmp(&b.precedence()));
        self.changes.extend(change);
    }

    pub fn set_workload(&mut self, key: &WorkloadKey, new: Option<Box<Workload>>) {
        let is_user_namespace = self.cache.is_user_namespace(&key.namespace);
        let workloads = &mut self.cache.namespaces.entry(key.namespace.clone()).or_default().workloads;
        if workloads.get(&key.id) == new.as_ref() {
            return;
        }
        let old = replace_entry(workloads, &key.id, new);
        let new = workloads.get(&key.id);
        let records =
            old.iter().chain(new).filter(|_| !is_user_namespace).filter_map(|workload| workload.placeholder.as_ref());
        self.changes.extend(records.map(|record| Change::Placeholders(record.guard.clone())));
        self.changes.extend(match (&old, new) {
            (Some(old), Some(new)) if old.uid == new.uid => {
                (old.replicas != new.replicas).then(|| Change::Scaled(key.clone(), old.replicas))
            }
            (Some(_), _) => Some(Change::WorkloadDeleted(key.clone())),
            (None, _) => None,
        });
        self.changes.extend([
            Change::PdbInputs(key.namespace.clone()),
            Change::Workload(key.clone()),
            Change::Namespace(key.namespace.clone()),
        ]);
        if old.is_none() && key.id.name.len() > MIN_TRUNCATED_NAME_LENGTH {
            let pods = self.get_namespace(&key.namespace).pods.values();
            let pods: Vec<_> =
                pods.filter(|pod| get_truncated_owner(pod).is_some()).map(|pod| Pod::clone(pod)).collect();
            for pod in pods {
                self.set_pod(&pod.key.clone(), Some(pod));
            }
        }
    }

    pub fn set_pod(&mut self, key: &Key, mut new: Option<Pod>) {
        let namespace = self.cache.namespaces.entry(key.namespace.clone()).or_default();
        let old = namespace.pods.get(&key.name).cloned();
        if let Some(new) = &mut new {
            if let Some(id) = get_truncated_owner(new).and_then(|id| namespace.find_by_truncated_name(id, new.labels()))
            {
                let (labels, controller) = (new.labels().clone(), new.shape.controller);
                new.shape = Shape { labels, owner: Owner::Workload(id.clone()), controller }.into();
            }
            let earlier = old.as_ref().filter(|old| old.uid == new.uid).and_then(|old| old.surge());
            if let Some(surge) = new.annotations.as_mut().and_then(|annotations| annotations.surge.as_mut()) {
                surge.sanitize(earlier, self.now);
            }
        }
        if old.as_deref() == new.as_ref() {
            return;
        }
        let new = new.map(Arc::new);
        let has_new_shapes = namespace.replace_pod(old.as_ref(), new.as_ref());
        self.push_if(has_new_shapes, Change::PdbInputs(key.namespace.clone()));
        self.push_if(has_new_shapes, Change::Namespace(key.namespace.clone()));
        let deleted_from = old.as_ref().filter(|_| new.is_none()).and_then(|old| old.workload_key());
        self.changes.extend(deleted_from.map(Change::PodDeleted));
        // The new state is indexed first, so that a pod which stays on its node never seems to leave its pool.
        if let Some((new, node)) = new.as_ref().and_then(|new| Some((new, new.node.as_ref()?))) {
            self.cache.pods_by_node.entry(node.clone()).or_default().push(new.clone());
            self.update_pool_index(new, node, true);
        }
        if let Some((old, node)) = old.as_ref().and_then(|old| Some((old, old.node.as_ref()?))) {
            remove_from_index(&mut self.cache.pods_by_node, node, old);
            self.update_pool_index(old, node, false);
        }
        for pod in old.iter().chain(&new) {
            self.changes.push(get_pod_change(pod));
            self.push_if(matches!(pod.phase, Phase::Unschedulable(_)), Change::PendingPods(key.namespace.clone()));
            // A pool's plan reads the pods of nodes that are being deleted, rotated or annotated.
            let claim = pod.node.as_ref().and_then(|node| self.cache.find_claim_on(node));
            let annotates = self.cache.settings.annotate_nodes;
            let claim = claim.filter(|claim| claim.deletion.is_some() || claim.original_hash.is_some() || annotates);
            self.changes.extend(claim.map(|claim| Change::Pool(claim.pool.clone())));
        }
        self.changes.dedup();
    }

    /// Adds `pod` to the index of the pool of `node`, or removes it.
    fn update_pool_index(&mut self, pod: &Pod, node: &str, is_added: bool) {
        let pool = self.cache.find_node(node).and_then(Node::pool).map(Name::from);
        let Some(pool) = pool.filter(|_| pod.is_evictable()) else { return };
        let shapes_by_namespace = &mut self.cache.pool_indexes.entry(pool.clone()).or_default().shapes_by_namespace;
        let shapes = shapes_by_namespace.entry(pod.key.namespace.clone()).or_default();
        let was_empty = shapes.is_empty();
        let is_changed = if is_added { shapes.add(pod.shape.clone()) } else { shapes.remove(pod.shape.clone()) };
        let is_empty = shapes.is_empty();
        if is_empty {
            shapes_by_namespace.remove(&pod.key.namespace);
        }
        // A guard that selects every pod is affected only by its namespace's first and last pod on the pool.
        let is_affected = |guard: &Guard| was_empty || is_empty || guard.policy.selector.requirement_count() > 0;
        self.push_if(
            is_changed && self.cache.list_guards_in(&pod.key.namespace).iter().any(is_affected),
            Change::Pool(pool),
        );
    }

    pub fn set_pdb(&mut self, key: &Key, new: Option<Box<Pdb>>) {
        let namespace = self.cache.namespaces.entry(key.namespace.clone()).or_default();
        let old = namespace.our_pdbs.get_mut(&key.name).or_else(|| namespace.user_pdbs.get_mut(&key.name));
        if let Some((old, new)) = old.zip(new.as_ref())
            && (&old.uid, &old.terms, &old.ignored, &old.taken_over_by)
                == (&new.uid, &new.terms, &new.ignored, &new.taken_over_by)
        {
            let get_exhaustion =
                |pdb: &Pdb| (pdb.disruptions_allowed == Some(0), pdb.exhausted_since, pdb.evicted.len());
            let is_changed = new.is_ours() && get_exhaustion(old) != get_exhaustion(new);
            (old.version, old.disruptions_allowed, old.exhausted_since) =
                (new.version.clone(), new.disruptions_allowed, new.exhausted_since);
            old.evicted.clone_from(&new.evicted);
            if is_changed {
                self.push_pdb_workloads(key);
            }
            return;
        }
        self.push_pdb_workloads(key);
        let namespace = self.get_namespace(&key.namespace);
        let old = namespace.our_pdbs.remove(&key.name).or_else(|| namespace.user_pdbs.remove(&key.name));
        let is_changed = old.is_some() || new.is_some();
        if let Some(new) = new {
            let pdbs = if new.is_ours() { &mut namespace.our_pdbs } else { &mut namespace.user_pdbs };
            pdbs.insert(key.name.clone(), new);
        }
        self.push_if(is_changed, Change::PdbInputs(key.namespace.clone()));
        self.push_if(is_changed, Change::Namespace(key.namespace.clone()));
    }

    /// Lists as changed the workloads after which our PDB `key` may be named.
    fn push_pdb_workloads(&mut self, key: &Key) {
        let (Some(namespace), Some(stem)) =
            (self.cache.namespaces.get(&key.namespace), key.name.strip_suffix(names::PDB_SUFFIX))
        else {
            return;
        };
        let stems = [Some(stem), stem.rsplit_once('-').map(|(without_digest, _)| without_digest)];
        let ids = stems.into_iter().flatten().flat_map(|name| {
            [WorkloadKind::Deployment, WorkloadKind::StatefulSet].map(|kind| WorkloadId { kind, name: name.into() })
        });
        let mut workloads: Vec<_> = ids.filter_map(|id| namespace.find_workload(&id)).collect();
        if workloads.is_empty() && stem.len() > 200 {
            workloads.extend(
                namespace.workloads.values().map(AsRef::as_ref).filter(|workload| workload.key.id.name.len() > 200),
            );
        }
        self.changes.extend(workloads.into_iter().map(|workload| Change::Workload(workload.key.clone())));
    }

    pub fn set_autoscaler(&mut self, key: &Key, new: Option<Box<Autoscaler>>) {
        let namespace = self.get_namespace(&key.namespace);
        let old = replace_entry(&mut namespace.autoscalers, &key.name, new);
        let new = namespace.autoscalers.get(&key.name);
        if let Some(target) = old.as_ref().and_then(|old| old.target.as_ref()) {
            namespace.autoscalers_by_target.remove(target);
        }
        namespace.autoscalers_by_target.extend(new.and_then(|new| Some((new.target.clone()?, key.name.clone()))));
        let is_changed = old.as_ref() != new;
        self.push_if(is_changed, Change::Namespace(key.namespace.clone()));
    }

    pub fn set_quota(&mut self, key: &Key, new: Option<Box<Quota>>) {
        let quotas = &mut self.get_namespace(&key.namespace).quotas;
        let (old, new) = (replace_entry(quotas, &key.name, new), quotas.get(&key.name));
        // A workload's surges depend on whether a quota exists; its usage affects only status.
        let (is_changed, is_added_or_removed) = (old.as_ref() != new, old.is_some() != new.is_some());
        self.push_if(is_changed, Change::Namespace(key.namespace.clone()));
        self.push_if(is_added_or_removed, Change::NamespaceWorkloads(key.namespace.clone()));
    }

    pub fn set_service(&mut self, key: &Key, new: Option<Box<Service>>) {
        let services = &mut self.get_namespace(&key.namespace).services;
        let is_changed = replace_entry(services, &key.name, new).as_ref() != services.get(&key.name);
        self.push_if(is_changed, Change::Namespace(key.namespace.clone()));
    }

    pub fn set_node(&mut self, name: &Name, mut new: Option<Box<Node>>) {
        let old = self.cache.find_node(name);
        if let Some(new) = &mut new {
            new.deletion = new.deletion.map(|deletion| deletion.keep_first(old.and_then(|old| old.deletion)));
            let first_seen = old.and_then(|old| old.cordoned_since).unwrap_or(self.now);
            new.cordoned_since = new.cordoned_since.map(|since| since.min(first_seen));
        }
        if old == new.as_deref() {
            return;
        }
        let pools = [old.and_then(Node::pool), new.as_deref().and_then(Node::pool)].map(|pool| pool.map(Name::from));
        let moved = self.cache.pods_by_node.get(name).filter(|_| pools[0] != pools[1]).cloned().unwrap_or_default();
        for pod in &moved {
            self.update_pool_index(pod, name, false);
        }
        replace_entry(&mut self.cache.nodes, name, new);
        for pod in &moved {
            self.update_pool_index(pod, name, true);
        }
        self.changes.extend(pools.into_iter().flatten().map(Change::Pool));
        self.changes.dedup();
        self.push_workloads_on(name);
    }

    pub fn set_claim(&mut self, name: &Name, mut new: Option<Claim>) {
        let old = self.cache.claims.remove(name);
        if let Some(old) = &old {
            old.node.iter().for_each(|node| drop(self.cache.claims_by_node.remove(node)));
            self.cache.pool_indexes.entry(old.pool.clone()).or_default().claims.remove(name);
        }
        if let Some(new) = &mut new {
            new.deletion = new.deletion.map(|deletion| deletion.keep_first(old.as_ref().and_then(|old| old.deletion)));
        }
        let new = new.map(Arc::new);
        match &new {
            Some(new) => {
                self.cache.claims.insert(name.clone(), new.clone());
                self.cache.claims_by_node.extend(new.node.clone().map(|node| (node, new.clone())));
                self.cache.pool_indexes.entry(new.pool.clone()).or_default().claims.insert(name.clone(), new.clone());
            }
            None => self.changes.extend(old.clone().map(Change::ClaimDeleted)),
        }
        if let Some(claim) = new.as_ref().or(old.as_ref()).filter(|_| old != new) {
            self.changes.push(Change::Pool(claim.pool.clone()));
            claim.node.iter().for_each(|node| self.push_workloads_on(node));
        }
    }

    fn push_workloads_on(&mut self, node: &str) {
        self.changes.extend(self.cache.list_pods_on(node).filter(|pod| !pod.shape.is_node_bound()).map(get_pod_change));
    }

    pub fn set_pool(&mut self, name: &Name, new: Option<Box<Pool>>) {
        let old = replace_entry(&mut self.cache.pools, name, new);
        let pools = [old.as_ref(), self.cache.pools.get(name)];
        // Pins and placeholders depend on which pools guards may not touch.
        let [was_excluded, is_excluded] = pools.map(|pool| pool.is_some_and(|pool| !self.cache.is_guardable(pool)));
        let is_changed = pools[0] != pools[1];
        self.push_if(is_changed, Change::Pool(name.clone()));
        self.push_if(was_excluded != is_excluded, Change::Everything);
    }
}

/// A pod of another kind of owner affects only the status of its namespace's guards.
fn get_pod_change(pod: &Pod) -> Change {
    pod.workload_key().map_or_else(|| Change::Namespace(pod.key.namespace.clone()), Change::Workload)
}

fn get_truncated_owner(pod: &Pod) -> Option<&WorkloadId> {
    pod.workload().filter(|id| id.name.len() >= MIN_TRUNCATED_NAME_LENGTH && !pod.is_detached())
}

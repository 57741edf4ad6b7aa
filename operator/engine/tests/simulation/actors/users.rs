//! The teams and their GitOps tool. What they have declared is kept apart from the API server, as the reference for rule 1.

use std::collections::BTreeMap;

use disruption_guard_crds::{policy::Bound, status::GuardStatus};
use disruption_guard_engine::{
    policy::admission::{AdmissionRequest, AdmissionResponse, Evictor},
    storage::{Budget, Key, names},
};
use serde_json::{Value, json};

use crate::{
    api::{Entry, Guard, GuardSpec, Pdb, Pool, Resource, to_key},
    clock::Seconds,
    cluster::Cluster,
    journal::Record,
    operator::Operator,
    script::UserAction,
};

/// `kubectl drain` retries a refused eviction this often.
const DRAIN_RETRY_INTERVAL: Seconds = 5;

#[derive(Default)]
pub struct Users {
    pub budgets: BTreeMap<Key, Vec<Budget>>,
    pub pdbs: BTreeMap<Key, Bound>,
    /// When each workload's replica count or PDB was last edited.
    pub workload_edits: BTreeMap<Key, Seconds>,
    drains: Vec<Drain>,
}

struct Drain {
    node: Key,
    retries_at: Seconds,
    ends_at: Seconds,
}

impl Users {
    pub fn apply(&mut self, cluster: &mut Cluster, operator: &mut Operator, action: &UserAction) {
        let now = cluster.now();
        match action {
            UserAction::ApplyGuard { namespace, spec } => apply_guard(cluster, operator, namespace, *spec),
            UserAction::DeleteGuard { namespace } => _ = cluster.api.guards.delete(&Key::new(*namespace, "guard")),
            UserAction::ApplyPdb { workload, bound, has_our_name } => {
                self.apply_pdb(cluster, workload, *bound, if *has_our_name { names::PDB_SUFFIX } else { "" });
            }
            UserAction::DeletePdbs { workload } => self.delete_pdbs(cluster, |_, pdb| pdb.workload == *workload),
            UserAction::Scale { workload, replicas } => {
                cluster.api.workloads.update(workload, |workload| workload.replicas = *replicas);
                self.workload_edits.insert(workload.clone(), now);
            }
            UserAction::BreakNewPods { workload, duration } => {
                cluster.api.workloads.update(workload, |workload| workload.broken_until = now + duration);
            }
            UserAction::BlockScheduling { workload, duration } => {
                cluster.api.workloads.update(workload, |workload| workload.unschedulable_until = now + duration);
            }
            UserAction::Evict { workload, evictor } => {
                let pods = cluster.api.list_pods_of(workload).filter(|pod| pod.is_active()).map(|pod| pod.key.clone());
                if let Some(pod) = cluster.random.choose_any(pods) {
                    cluster.request_eviction(pod, *evictor);
                }
            }
            UserAction::Drain { workload, duration } => {
                let nodes = cluster.api.list_pods_of(workload).filter_map(|pod| pod.node.clone());
                if let Some(node) = cluster.random.choose_any(nodes).map(to_key) {
                    cluster.api.nodes.update(&node, |node| node.is_cordoned = true);
                    self.drains.push(Drain { node, retries_at: now, ends_at: now + duration });
                }
            }
            UserAction::SyncPool { pool, entry_count, nodes } => {
                let budgets = vec![Budget { nodes: (*nodes).into(), ..Budget::default() }; *entry_count];
                self.budgets.insert(to_key(*pool), budgets.clone());
                sync_pool(cluster, operator, &to_key(*pool), Pool::new(budgets));
            }
        }
    }

    pub fn continue_drains(&mut self, cluster: &mut Cluster) {
        self.drains.retain_mut(|drain| {
            let is_cancelled = cluster.clock.has_reached(drain.ends_at);
            if is_cancelled {
                cluster.api.nodes.update(&drain.node, |node| node.is_cordoned = false);
            } else if cluster.clock.has_reached(drain.retries_at) {
                drain.retries_at += DRAIN_RETRY_INTERVAL;
                let node = Some(&drain.node.name);
                for pod in cluster.api.pods.list_keys(|pod| pod.is_active() && pod.node.as_ref() == node) {
                    cluster.request_eviction(pod, Evictor::Retrying);
                }
            }
            !is_cancelled
        });
    }

    pub fn is_draining(&self) -> bool {
        !self.drains.is_empty()
    }

    /// Deletes the users' PDBs that never allow an eviction, so that only the operator could still block a drain.
    pub fn delete_blocking_pdbs(&mut self, cluster: &mut Cluster) {
        let blocking = cluster.api.pdbs.list_keys(|pdb| {
            let replicas = cluster.api.workloads.get(&pdb.workload).unwrap().replicas;
            !pdb.is_ours() && pdb.count_required_pods(replicas) >= replicas
        });
        self.delete_pdbs(cluster, |key, _| blocking.contains(key));
    }

    fn apply_pdb(&mut self, cluster: &mut Cluster, workload: &Key, bound: Bound, suffix: &str) {
        let key = Key::new(workload.namespace.clone(), format!("{}{suffix}", workload.name));
        self.delete_pdbs(cluster, |other, pdb| pdb.workload == *workload && !pdb.is_ours() && *other != key);
        let mut pdb = Pdb::from_user(workload, bound);
        // `kubectl apply` leaves the owner reference and the annotations of an existing PDB.
        if let Some(stored) = cluster.api.pdbs.get(&key) {
            (pdb.terms.guard, pdb.taken_over_by) = (stored.terms.guard.clone(), stored.taken_over_by.clone());
        }
        cluster.api.pdbs.apply(&key, pdb);
        self.pdbs.insert(key, bound);
        self.workload_edits.insert(workload.clone(), cluster.now());
    }

    fn delete_pdbs(&mut self, cluster: &mut Cluster, predicate: impl Fn(&Key, &Pdb) -> bool) {
        for key in cluster.api.pdbs.list_keys(|pdb| predicate(&pdb.key, pdb)) {
            self.workload_edits.insert(cluster.api.pdbs.get(&key).unwrap().workload.clone(), cluster.now());
            cluster.api.pdbs.delete(&key);
            self.pdbs.remove(&key);
        }
    }
}

fn apply_guard(cluster: &mut Cluster, operator: &mut Operator, namespace: &str, spec: GuardSpec) {
    let key = Key::new(namespace, "guard");
    let object = json!({"metadata": {"namespace": namespace, "name": key.name}, "spec": spec.to_json()});
    let response = operator.review(cluster, &AdmissionRequest::Guard { object, old_object: Value::Null });
    if response == AdmissionResponse::Allow {
        let stored = cluster.api.guards.get(&key);
        let (generation, status) =
            stored.map_or_else(|| (1, GuardStatus::default()), |guard| (guard.generation + 1, guard.status.clone()));
        cluster.api.guards.apply(&key, Guard { spec, generation, spec_changed_at: cluster.now(), status });
    }
}

fn sync_pool(cluster: &mut Cluster, operator: &mut Operator, key: &Key, mut pool: Pool) {
    if let Some(stored) = cluster.api.pools.get(key) {
        let had_our_entries = stored.entries.iter().any(Entry::is_ours);
        let (mut object, old_object) = (pool.to_json(key), stored.to_document());
        let request = AdmissionRequest::Pool { object: object.clone(), old_object, field_manager: "argocd".into() };
        if let AdmissionResponse::Patch(operations) = operator.review(cluster, &request) {
            let patch: json_patch::Patch = serde_json::from_value(operations.into()).unwrap();
            json_patch::patch(&mut object, &patch).unwrap();
            pool = Pool::new(serde_json::from_value::<Vec<_>>(object["spec"]["disruption"]["budgets"].take()).unwrap());
        } else if had_our_entries && !operator.is_webhook_reachable(cluster) {
            cluster.record(Record::EntriesReverted { pool: key.name.clone() });
        }
    }
    cluster.api.pools.apply(key, pool);
}

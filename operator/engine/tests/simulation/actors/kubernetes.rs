//! Kubernetes' own controllers: ReplicaSets, StatefulSets, the scheduler, kubelets, PDB status and garbage collection.

use std::{cmp::Reverse, collections::BTreeMap};

use disruption_guard_engine::{
    cache::Kind,
    storage::{Key, Name},
};

use crate::{
    api::{GRACE_PERIOD, Owner, Phase, Pod, Workload, count_items},
    clock::Seconds,
    cluster::Cluster,
    journal::{Record, Remover},
};

/// A leader that has not seen a guard's deletion creates its PDBs again, as often as they are collected.
const GARBAGE_COLLECTION_DELAY: Seconds = 3;

pub fn reconcile(cluster: &mut Cluster) {
    for key in cluster.api.workloads.list_keys(|_| true) {
        match cluster.api.workloads.get(&key).unwrap().kind {
            Kind::StatefulSet => reconcile_stateful_set(cluster, &key),
            _ => reconcile_replica_set(cluster, &key),
        }
    }
    for key in cluster.api.pods.list_keys(|pod| pod.phase != Phase::Ready) {
        advance_pod(cluster, &key);
    }
    update_pdb_statuses(cluster);
}

fn reconcile_replica_set(cluster: &mut Cluster, key: &Key) {
    for orphan in cluster.api.pods.list_keys(|pod| pod.owner == Owner::Orphan && pod.is_active()) {
        cluster.api.pods.update(&orphan, |pod| pod.owner = Owner::ReplicaSet);
    }
    let replicas = cluster.api.workloads.get(key).unwrap().replicas;
    let list_pods = || cluster.api.list_pods_of(key).filter(|pod| pod.is_active() && !pod.is_detached());
    let pod_count = count_items(list_pods());
    if pod_count > replicas {
        let surplus = list_pods().min_by_key(|pod| (pod.phase == Phase::Ready, Reverse(pod.phase_changed_at))).unwrap();
        cluster.terminate_pod(&surplus.key.clone(), Remover::WorkloadController);
    }
    for _ in pod_count..replicas {
        create_pod(cluster, key, format!("{}-{}", key.name, cluster.api.storage.version.get()), Owner::ReplicaSet);
    }
}

/// A StatefulSet creates a pod only once its predecessor of the same name is gone.
fn reconcile_stateful_set(cluster: &mut Cluster, key: &Key) {
    let replicas = cluster.api.workloads.get(key).unwrap().replicas;
    let parse_ordinal = |pod: &Key| pod.name.rsplit('-').next().unwrap().parse::<u32>().unwrap();
    for surplus in cluster.api.pods.list_keys(|pod| pod.workload == *key && parse_ordinal(&pod.key) >= replicas) {
        cluster.terminate_pod(&surplus, Remover::WorkloadController);
    }
    for ordinal in 0..replicas {
        if !cluster.api.list_pods_of(key).any(|pod| parse_ordinal(&pod.key) == ordinal) {
            create_pod(cluster, key, format!("{}-{ordinal}", key.name), Owner::StatefulSet);
        }
    }
}

fn create_pod(cluster: &mut Cluster, workload: &Key, name: String, owner: Owner) {
    let (now, node) = (cluster.now(), choose_node(cluster, workload));
    let pod = Pod {
        workload: workload.clone(),
        workload_uid: cluster.api.workloads.get(workload).unwrap().uid,
        owner,
        // The first pods are Ready from the start.
        phase: node.as_ref().map_or(Phase::Unschedulable, |_| if now == 0 { Phase::Ready } else { Phase::Starting }),
        node,
        phase_changed_at: now,
        started_at: now,
        annotations: BTreeMap::new(),
    };
    cluster.api.pods.apply(&Key::new(workload.namespace.clone(), name), pod);
}

fn choose_node(cluster: &mut Cluster, workload: &Key) -> Option<Name> {
    let Workload { pool, unschedulable_until, .. } = &**cluster.api.workloads.get(workload).unwrap();
    let nodes = cluster.api.nodes.iter().filter(|node| node.pool == *pool && !node.is_tainted && !node.is_cordoned);
    cluster
        .clock
        .has_reached(*unschedulable_until)
        .then(|| cluster.random.choose_any(nodes.map(|node| node.key.name.clone())))?
}

fn advance_pod(cluster: &mut Cluster, key: &Key) {
    let (now, pod) = (cluster.now(), cluster.api.pods.get(key).unwrap());
    let workload = cluster.api.workloads.get(&pod.workload).unwrap();
    let ready_at = workload.broken_until.max(pod.started_at + workload.startup_duration);
    match pod.phase {
        Phase::Unschedulable => {
            let Some(node) = choose_node(cluster, &pod.workload.clone()) else { return };
            cluster.api.pods.update(key, |pod| {
                (pod.node, pod.started_at) = (Some(node), now);
                pod.set_phase(Phase::Starting, now);
            });
        }
        Phase::Starting if cluster.clock.has_reached(ready_at) => {
            cluster.api.pods.update(key, |pod| pod.set_phase(Phase::Ready, now));
            cluster.record(Record::PodReady(key.clone()));
        }
        Phase::Terminating if cluster.clock.has_reached(pod.phase_changed_at + GRACE_PERIOD) => {
            cluster.api.pods.delete(key);
        }
        _ => {}
    }
}

fn update_pdb_statuses(cluster: &mut Cluster) {
    let (now, api) = (cluster.now(), &mut cluster.api);
    for key in
        api.pdbs.list_keys(|pdb| pdb.status.map(|(allowed, _)| allowed) != Some(api.count_allowed_evictions(pdb)))
    {
        let allowed = api.count_allowed_evictions(api.pdbs.get(&key).unwrap());
        api.pdbs.update(&key, |pdb| {
            let unchanged = pdb.status.filter(|(before, _)| (*before == 0) == (allowed == 0));
            pdb.status = Some((allowed, unchanged.map_or(now, |(_, since)| since)));
        });
    }
}

/// Deletes the PDBs whose owning guard is gone, and returns their keys.
pub fn collect_garbage(cluster: &mut Cluster) -> Vec<Key> {
    let api = &mut cluster.api;
    let orphans = api.pdbs.list_keys(|pdb| {
        pdb.terms.guard.as_ref().is_some_and(|(_, owner)| !api.guards.iter().any(|guard| guard.uid == *owner))
            && cluster.clock.has_reached(pdb.created_at + GARBAGE_COLLECTION_DELAY)
    });
    for key in &orphans {
        api.pdbs.delete(key);
    }
    orphans
}

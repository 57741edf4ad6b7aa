//! The API server: plain objects, their JSON documents, and the queries that Kubernetes' controllers make.

mod guard;
mod node;
mod pdb;
mod pod;
mod pool;
mod table;
mod workload;

use std::rc::Rc;

use disruption_guard_engine::{
    cache::Kind,
    storage::{Key, Name},
};
pub use guard::{Guard, GuardSpec, HOLD_DURATION, MAX_HOLD_DURATION, PACING_PERIOD};
pub use node::{Claim, Node};
pub use pdb::Pdb;
pub use pod::{GRACE_PERIOD, Owner, Phase, Pod};
pub use pool::{Entry, Pool};
use serde_json::{Value, json};
pub use table::{Resource, Stored, WatchEvent};
use table::{Storage, Table};
pub use workload::Workload;

use crate::clock::{Clock, Seconds, to_timestamp};

pub struct ApiServer {
    pub storage: Rc<Storage>,
    pub guards: Table<Guard>,
    pub workloads: Table<Workload>,
    pub pods: Table<Pod>,
    pub pdbs: Table<Pdb>,
    pub pools: Table<Pool>,
    /// A claim and its node have the same name.
    pub claims: Table<Claim>,
    pub nodes: Table<Node>,
    pub documents: Table<Document>,
}

/// An object that only the engine reads: a ledger, a placeholder Deployment, or an undecodable Deployment.
#[derive(Clone, PartialEq)]
pub struct Document(pub Kind, pub Value);

impl Resource for Document {
    fn kind(&self) -> Kind {
        self.0
    }

    fn to_json(&self, _: &Key) -> Value {
        self.1.clone()
    }
}

impl ApiServer {
    pub fn new(clock: Rc<Clock>) -> Self {
        let storage = Rc::new(Storage { clock, ..Storage::default() });
        Self {
            guards: Table::new(&storage),
            workloads: Table::new(&storage),
            pods: Table::new(&storage),
            pdbs: Table::new(&storage),
            pools: Table::new(&storage),
            claims: Table::new(&storage),
            nodes: Table::new(&storage),
            documents: Table::new(&storage),
            storage,
        }
    }

    pub fn list(&self, kind: Kind) -> impl Iterator<Item = &WatchEvent> {
        let apps = self.workloads.list_events().chain(self.pods.list_events()).chain(self.pdbs.list_events());
        let karpenter = self.pools.list_events().chain(self.claims.list_events()).chain(self.nodes.list_events());
        let others = self.guards.list_events().chain(self.documents.list_events());
        apps.chain(karpenter).chain(others).filter(move |event| event.kind == kind)
    }

    pub fn list_pods_of(&self, workload: &Key) -> impl Iterator<Item = &Stored<Pod>> + Clone {
        self.pods.iter().filter(move |pod| pod.workload == *workload)
    }

    pub fn list_pods_on(&self, node: &Key) -> impl Iterator<Item = &Stored<Pod>> {
        self.pods.iter().filter(|pod| pod.node.as_ref() == Some(&node.name))
    }

    pub fn list_pdbs_of(&self, workload: &Key) -> impl Iterator<Item = &Stored<Pdb>> + Clone {
        self.pdbs.iter().filter(move |pdb| pdb.workload == *workload)
    }

    pub fn list_claims_of(&self, pool: &Key) -> impl Iterator<Item = &Stored<Claim>> + Clone {
        self.claims.iter().filter(move |claim| claim.pool == pool.name)
    }

    pub fn count_ready_pods(&self, workload: &Key) -> u32 {
        count_items(self.list_pods_of(workload).filter(|pod| pod.phase == Phase::Ready))
    }

    /// The number of nodes on which Karpenter bases a percentage.
    pub fn count_nodes(&self, pool: &Key) -> u32 {
        count_items(self.list_claims_of(pool).filter(|claim| claim.initialized_at.is_some()))
    }

    /// Each namespace has at most one guard.
    pub fn find_guard(&self, namespace: &str) -> Option<&Stored<Guard>> {
        self.guards.iter().find(|guard| guard.key.namespace == namespace)
    }

    /// What the disruption controller computes for the status of `pdb`.
    pub fn count_allowed_evictions(&self, pdb: &Pdb) -> u32 {
        let replicas = self.workloads.get(&pdb.workload).map_or(0, |workload| workload.replicas);
        self.count_ready_pods(&pdb.workload).saturating_sub(pdb.count_required_pods(replicas))
    }

    /// The eviction API refuses a pod under two PDBs, and a Ready pod whose PDB allows no eviction.
    pub fn is_blocked_by_pdb(&self, pod: &Pod) -> bool {
        let mut pdbs = self.list_pdbs_of(&pod.workload);
        let Some(pdb) = pdbs.next() else { return false };
        pdbs.next().is_some() || pod.phase == Phase::Ready && self.count_allowed_evictions(pdb) == 0
    }
}

/// The key of an object that has no namespace.
pub fn to_key(name: impl Into<Name>) -> Key {
    Key::new("", name)
}

pub fn count_items<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap()
}

fn build_condition(kind: &str, is_true: bool, reason: &str, since: Seconds) -> Value {
    let status = if is_true { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": to_timestamp(since)})
}

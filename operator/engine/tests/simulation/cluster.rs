//! The state that every actor shares, and the objects with which a history starts.

use std::rc::Rc;

use disruption_guard_engine::{
    cache::Kind,
    policy::admission::Evictor,
    storage::{Key, Uid},
};

use crate::{
    api::{ApiServer, Claim, Node, Phase, Workload, to_key},
    clock::{Clock, Seconds},
    journal::{Journal, PodRemoval, Record, Remover},
    outage::{Outage, Outages},
    random::Random,
};

pub const NAMESPACES: [&str; 2] = ["shop", "blog"];
pub const POOLS: [&str; 2] = ["general", "batch"];
/// Namespace, name, kind, and the replica counts from which the first is chosen.
pub const WORKLOADS: [(&str, &str, Kind, &[u32]); 4] = [
    ("shop", "web", Kind::Deployment, &[1]),
    ("shop", "api", Kind::Deployment, &[2, 3]),
    ("shop", "db", Kind::StatefulSet, &[1, 2]),
    ("blog", "site", Kind::Deployment, &[1, 1, 2]),
];

pub struct Cluster {
    pub api: ApiServer,
    pub clock: Rc<Clock>,
    pub random: Random,
    pub outages: Outages,
    pub journal: Journal,
    /// The requests that are about to enter admission.
    pub evictions: Vec<Eviction>,
}

#[derive(Clone)]
pub struct Eviction {
    pub pod: Key,
    pub uid: Uid,
    pub evictor: Evictor,
}

impl Cluster {
    /// A cluster of nodes and workloads. The pools' objects come from the GitOps tool.
    pub fn new(mut random: Random) -> Self {
        let clock = Rc::<Clock>::default();
        let mut api = ApiServer::new(clock.clone());
        for (pool, node_count) in POOLS.into_iter().zip([random.draw(4..=6), 2]) {
            for index in 0..node_count {
                let (key, is_spot) = (to_key(format!("{pool}-{index}")), random.draw_bool(80));
                api.claims
                    .apply(&key, Claim { pool: pool.into(), is_spot, initialized_at: Some(0), ..Claim::default() });
                api.nodes.apply(&key, Node { pool: pool.into(), ..Node::default() });
            }
        }
        for (namespace, name, kind, replica_counts) in WORKLOADS {
            let workload = Workload {
                kind,
                replicas: random.choose(replica_counts),
                pool: POOLS[usize::from(random.draw_bool(20))].into(),
                startup_duration: random.choose(&[2, 5, 15, 40]),
                broken_until: 0,
                unschedulable_until: 0,
            };
            api.workloads.apply(&Key::new(namespace, name), workload);
        }
        Self { api, clock, random, outages: Outages::default(), journal: Journal::default(), evictions: Vec::new() }
    }

    pub fn now(&self) -> Seconds {
        self.clock.now()
    }

    pub fn record(&mut self, record: Record) {
        self.journal.0.push((self.now(), record));
    }

    pub fn has_outage(&self, outage: Outage) -> bool {
        !self.clock.has_reached(self.outages.find_last_end(|other| other == outage))
    }

    pub fn request_eviction(&mut self, pod: Key, evictor: Evictor) {
        let uid = self.api.pods.get(&pod).unwrap().uid;
        self.evictions.push(Eviction { pod, uid, evictor });
    }

    /// Starts the graceful deletion of the pod `key`, and returns its `resourceVersion`.
    pub fn terminate_pod(&mut self, key: &Key, remover: Remover) -> u64 {
        let (now, pod) = (self.now(), self.api.pods.get(key).unwrap());
        if !pod.is_active() {
            return pod.version;
        }
        let claim = pod.node.as_ref().and_then(|node| self.api.claims.get(&to_key(node.clone())));
        self.record(Record::PodRemoved(PodRemoval {
            pod: key.clone(),
            workload: pod.workload.clone(),
            remover,
            was_last_ready: pod.phase == Phase::Ready && self.api.count_ready_pods(&pod.workload) == 1,
            surge_started_at: pod.get_surge_start(),
            reclaim_deadline: claim.and_then(|claim| claim.reclaim_deadline),
        }));
        self.api.pods.update(key, |pod| pod.set_phase(Phase::Terminating, now)).unwrap()
    }
}

//! Runs one history: the script, then a quiet period until the cluster converges, and another after a long idle time.

use std::panic::{AssertUnwindSafe, catch_unwind};

use disruption_guard_engine::{
    cache::Kind,
    storage::{Key, names},
};
use serde_json::json;

use crate::{
    actors::{Karpenter, Users, kubernetes},
    api::{Document, Phase},
    checks::{Checker, SETTLE_TIMEOUT, Subject, Violation},
    clock::{HOUR, MINUTE, Seconds},
    cluster::{Cluster, NAMESPACES, POOLS},
    fault::{Fault, Injector},
    journal::{Journal, Record},
    operator::Operator,
    outage::Outage,
    random::Random,
    script::{Action, generate_script},
};

/// Longer than the longest time for which new pods are broken, and the drains that follow it.
const CONVERGENCE_TIMEOUT: Seconds = 25 * MINUTE;
const MAX_ROUNDS_PER_SECOND: usize = 200;

pub struct History {
    pub seed: u64,
    pub journal: Journal,
    /// The first violation of each check that failed.
    pub violations: Vec<Violation>,
}

struct Simulation {
    cluster: Cluster,
    karpenter: Karpenter,
    users: Users,
    operator: Operator,
}

pub fn run_history(seed: u64, fault: Option<Fault>) -> History {
    let mut random = Random(seed);
    let script = generate_script(&mut random);
    let operator = Operator::new(&mut random, Injector(fault));
    let mut simulation = Simulation {
        cluster: Cluster::new(random),
        karpenter: Karpenter::default(),
        users: Users::default(),
        operator,
    };
    let mut checker = Checker::default();
    let result = catch_unwind(AssertUnwindSafe(|| simulation.run(script, &mut checker)));
    let journal = simulation.cluster.journal;
    assert!(result.is_ok(), "seed {seed} panicked after this history:\n{journal}");
    History { seed, journal, violations: checker.into_violations() }
}

impl Simulation {
    fn run(&mut self, script: Vec<(Seconds, Action)>, checker: &mut Checker) {
        for (time, action) in script {
            self.run_until(time, checker);
            self.apply_action(action);
        }
        let end = self.cluster.now() + self.cluster.random.choose(&[0, MINUTE, 3 * MINUTE]);
        self.run_until(end, checker);

        self.karpenter.is_paused = true;
        self.users.delete_blocking_pdbs(&mut self.cluster);
        if self.converge(checker) {
            // Every window and hold ends, and every timer of the engine is overdue.
            self.cluster.clock.advance_to(self.cluster.now() + 2 * HOUR);
            checker.forget_pending_conditions();
            self.converge(checker);
        }
    }

    fn run_until(&mut self, time: Seconds, checker: &mut Checker) {
        while !self.cluster.clock.has_reached(time) {
            self.run_second(checker);
        }
    }

    /// Returns false if the cluster is still changing at the timeout.
    fn converge(&mut self, checker: &mut Checker) -> bool {
        let started_at = self.cluster.now();
        while self.cluster.now() < started_at + CONVERGENCE_TIMEOUT {
            self.run_second(checker);
            let last_outage_end = self.as_subject().get_cluster_recovery_time();
            let last_change = started_at.max(last_outage_end).max(self.cluster.api.storage.last_write_time.get());
            let is_quiet = last_change + SETTLE_TIMEOUT < self.cluster.now() && !self.operator.has_pending_writes();
            if is_quiet && self.find_unfinished_work().is_none() {
                checker.check_convergence(self.as_subject(), None);
                return true;
            }
        }
        let work = self.find_unfinished_work().unwrap_or_else(|| "the operator keeps writing".into());
        checker.check_convergence(self.as_subject(), Some(work));
        false
    }

    fn find_unfinished_work(&self) -> Option<String> {
        let api = &self.cluster.api;
        let claim = api.claims.iter().find(|claim| claim.is_disrupting());
        let pod = api.pods.iter().find(|pod| pod.phase != Phase::Ready || pod.is_detached());
        let claim = claim.map(|claim| format!("node {} is not drained", claim.key));
        let pod = pod.map(|pod| format!("pod {} is {:?}, detached={}", pod.key, pod.phase, pod.is_detached()));
        claim.or(pod).or_else(|| self.users.is_draining().then(|| "kubectl drain is running".into()))
    }

    /// Runs every actor until none has more to do in this second, checks the result, and advances the clock.
    fn run_second(&mut self, checker: &mut Checker) {
        self.update_unreadable_objects();
        let mut reconciled_version = None;
        for round in 0.. {
            assert!(round < MAX_ROUNDS_PER_SECOND, "the actors write without end within one second");
            let version = self.cluster.api.storage.version.get();
            if reconciled_version.replace(version) != Some(version) {
                self.run_controllers();
            }
            if !self.operator.run(&mut self.cluster) && version == self.cluster.api.storage.version.get() {
                break;
            }
        }
        checker.check_second(self.as_subject());
        self.cluster.clock.advance_to_next_timer();
    }

    fn run_controllers(&mut self) {
        // Until the operator has seen a takeover, the user's PDB is deleted with the guard that still owns it.
        for key in kubernetes::collect_garbage(&mut self.cluster) {
            self.users.pdbs.remove(&key);
        }
        kubernetes::reconcile(&mut self.cluster);
        self.karpenter.reconcile(&mut self.cluster);
        self.users.continue_drains(&mut self.cluster);
    }

    fn apply_action(&mut self, action: Action) {
        self.cluster.record(Record::Action(action.clone()));
        match action {
            Action::User(action) => self.users.apply(&mut self.cluster, &mut self.operator, &action),
            Action::Karpenter(action) => self.karpenter.apply(&mut self.cluster, &action),
            Action::Outage(outage, duration) => self.cluster.outages.add(outage, self.cluster.now() + duration),
        }
    }

    /// Stores an undecodable object for the duration of its outage, and then deletes it.
    fn update_unreadable_objects(&mut self) {
        let workloads = NAMESPACES.map(|namespace| Outage::UnreadableWorkload { namespace });
        for outage in workloads.into_iter().chain(POOLS.map(|pool| Outage::UnreadableLedger { pool })) {
            if self.cluster.outages.find_last_end(|other| other == outage) == 0 {
                continue;
            }
            let (key, document) = match outage {
                Outage::UnreadableWorkload { namespace } => (
                    Key::new(namespace, "unreadable"),
                    Document(Kind::Deployment, json!({"spec": {"replicas": "many"}})),
                ),
                Outage::UnreadableLedger { pool } => {
                    let data = json!({"data": {names::LEDGER_KEY: r#"{"version": 2}"#}});
                    (Key::new(names::PRODUCT, names::get_ledger_name(pool)), Document(Kind::ConfigMap, data))
                }
                _ => continue,
            };
            if self.cluster.has_outage(outage) {
                self.cluster.api.documents.apply(&key, document);
            } else if self.cluster.api.documents.get(&key).is_some_and(|stored| **stored == document) {
                self.cluster.api.documents.delete(&key);
            }
        }
    }

    fn as_subject(&self) -> Subject<'_> {
        Subject { cluster: &self.cluster, users: &self.users, leader: self.operator.find_leader() }
    }
}

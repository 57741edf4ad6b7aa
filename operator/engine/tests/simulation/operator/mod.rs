//! The operator around the engine: two replicas, their lease, and the requests that are in flight.

mod executor;
mod replica;
mod webhook;

use disruption_guard_engine::{
    Batch, Engine, InputEvent, ReconcileKey,
    effect::{AuditRecord, Effect, Priority},
    time::ClockSnapshot,
};
use replica::Replica;
pub use replica::build_admission_config;
use webhook::PendingEviction;

use crate::{
    clock::{Seconds, from_monotonic, take_snapshot},
    cluster::Cluster,
    fault::Injector,
    journal::Record,
    outage::Outage,
    random::Random,
};

/// Outside an outage, a watch event arrives and a write completes within these.
pub const MAX_WATCH_LAG: Seconds = 2;
pub const MAX_WRITE_LATENCY: Seconds = 1;
const LEASE_DURATION: Seconds = 15;

pub struct Operator {
    /// `None` while the process is down.
    replicas: [Option<Replica>; 2],
    start_counts: [u32; 2],
    leader: Option<ProcessId>,
    lease_expires_at: Seconds,
    writes: Vec<PendingWrite>,
    evictions: Vec<PendingEviction>,
    max_watch_lag: Seconds,
    max_write_latency: Seconds,
    injector: Injector,
}

/// One run of a replica. A request outlives the process that sent it, and its result is then lost.
#[derive(Clone, Copy, PartialEq)]
struct ProcessId {
    replica: usize,
    start_count: u32,
}

struct PendingWrite {
    sender: ProcessId,
    key: ReconcileKey,
    effect: Effect,
    completes_at: Seconds,
}

impl Operator {
    pub fn new(random: &mut Random, injector: Injector) -> Self {
        Self {
            replicas: [None, None],
            start_counts: [0; 2],
            leader: None,
            lease_expires_at: 0,
            writes: Vec::new(),
            evictions: Vec::new(),
            max_watch_lag: random.draw(0..=MAX_WATCH_LAG),
            max_write_latency: random.draw(0..=MAX_WRITE_LATENCY),
            injector,
        }
    }

    pub fn find_leader(&self) -> Option<(usize, &Engine)> {
        let index = self.leader?.replica;
        Some((index, &self.replicas[index].as_ref()?.engine))
    }

    pub fn has_pending_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Does everything that is due now. Returns true if that has completed a write.
    pub fn run(&mut self, cluster: &mut Cluster) -> bool {
        let now = read_clock(cluster);
        self.update_processes(cluster, now);
        let events = cluster.api.storage.events.take();
        for replica in self.replicas.iter_mut().flatten() {
            replica.run_watches(cluster, &events, self.injector, now);
        }
        self.run_evictions(cluster);
        let has_written = self.complete_writes(cluster, now);
        self.poll_leader(cluster, now);
        for replica in self.replicas.iter_mut().flatten() {
            let records = replica.engine.take_records().into_iter();
            let is_notable = |record: &AuditRecord| {
                matches!(
                    record,
                    AuditRecord::LossCharged { .. } | AuditRecord::SurgeStarted(..) | AuditRecord::SurgeEnded(..)
                )
            };
            records.filter(is_notable).for_each(|record| cluster.record(Record::Audit(record)));
        }
        has_written || self.writes.iter().any(|write| cluster.clock.has_reached(write.completes_at))
    }

    fn update_processes(&mut self, cluster: &mut Cluster, now: ClockSnapshot) {
        for replica in 0..self.replicas.len() {
            if cluster.has_outage(Outage::Crash { replica }) {
                self.replicas[replica] = None;
                if self.leader.take_if(|leader| leader.replica == replica).is_some() {
                    let restarts_at = cluster.outages.find_last_end(|outage| outage == Outage::Crash { replica });
                    self.lease_expires_at = restarts_at.min(cluster.now() + LEASE_DURATION);
                }
            } else if self.replicas[replica].is_none() {
                self.replicas[replica] = Some(Replica::new(replica, self.max_watch_lag, now));
                self.start_counts[replica] += 1;
                if self.start_counts[replica] > 1 {
                    cluster.record(Record::Restarted { replica });
                }
            }
        }
        if self.leader.is_none() && cluster.clock.has_reached(self.lease_expires_at) {
            let is_first = cluster.now() == 0;
            self.leader =
                cluster.random.choose_any(self.list_processes().filter(|process| !is_first || process.replica == 0));
            if let Some(leader) = self.leader {
                self.find_engine(leader).unwrap().handle_event(InputEvent::LeadershipAcquired, now);
                cluster.record(Record::Elected { replica: leader.replica });
            }
        }
    }

    fn poll_leader(&mut self, cluster: &mut Cluster, now: ClockSnapshot) {
        let Some(sender) = self.leader else { return };
        for poll_count in 0.. {
            let replica = self.replicas[sender.replica].as_mut().unwrap();
            let batch = Priority::ALL.into_iter().find_map(|priority| replica.engine.poll_effects(priority, now));
            let Some(Batch { key, mut effects, .. }) = batch else {
                for deadline in
                    Priority::ALL.into_iter().filter_map(|priority| replica.engine.get_next_deadline(priority))
                {
                    cluster.clock.has_reached(from_monotonic(deadline));
                }
                return;
            };
            assert!(poll_count < 1000, "{key:?} is due again at once, without end");
            for effect in &mut effects {
                self.injector.corrupt_effect(effect, &replica.engine);
                let (kinds, ledgers) =
                    (replica.list_unsynced_kinds(), Vec::from_iter(replica.unreadable_ledgers.clone()));
                let is_limit =
                    !matches!(effect, Effect::PatchStatus(..) | Effect::PublishEvent(_) | Effect::ProbeWebhook(_));
                if is_limit && !(kinds.is_empty() && ledgers.is_empty()) {
                    cluster.record(Record::PlannedWithoutInput { effect: effect.clone(), kinds, ledgers });
                }
            }
            for effect in effects {
                let completes_at = self.draw_completion_time(cluster);
                self.writes.push(PendingWrite { sender, key: key.clone(), effect, completes_at });
            }
        }
    }

    fn complete_writes(&mut self, cluster: &mut Cluster, now: ClockSnapshot) -> bool {
        let due: Vec<_> = self.writes.extract_if(.., |write| cluster.clock.has_reached(write.completes_at)).collect();
        let has_written = !due.is_empty();
        for PendingWrite { sender, key, effect, .. } in due {
            let result = self.injector.drop_effect(&effect);
            let result = result.unwrap_or_else(|| executor::execute_effect(cluster, &effect, now.wall));
            if let Some(engine) = self.find_engine(sender) {
                engine.handle_event(InputEvent::EffectCompleted(key, effect, result), now);
            }
        }
        has_written
    }

    fn draw_completion_time(&self, cluster: &mut Cluster) -> Seconds {
        cluster.now() + cluster.random.draw(0..=self.max_write_latency)
    }

    fn list_processes(&self) -> impl Iterator<Item = ProcessId> {
        let running = (0..self.replicas.len()).filter(|replica| self.replicas[*replica].is_some());
        running.map(|replica| ProcessId { replica, start_count: self.start_counts[replica] })
    }

    fn find_engine(&mut self, ProcessId { replica, start_count }: ProcessId) -> Option<&mut Engine> {
        let is_running = self.start_counts[replica] == start_count;
        self.replicas[replica].as_mut().filter(|_| is_running).map(|replica| &mut replica.engine)
    }
}

fn read_clock(cluster: &Cluster) -> ClockSnapshot {
    let mut outages = cluster.outages.list_active(cluster.now());
    let skew = outages.find_map(|outage| if let Outage::ClockSkew(skew) = outage { Some(skew) } else { None });
    take_snapshot(cluster.now(), skew.unwrap_or(0))
}

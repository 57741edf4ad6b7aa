//! Sums the time for which each guard's workloads are down or under half.

use std::{
    collections::{BTreeMap, HashMap},
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use disruption_guard_engine::{
    analysis::status::StatusUpdate,
    effect::Health,
    storage::{Key, WorkloadKey},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use super::{Labels, build_labels};

#[derive(Default)]
pub struct Downtime {
    /// By guard and threshold, the time for which its workloads had that health or a worse one.
    totals: HashMap<(Key, Health), Duration>,
    /// The workloads that are not up, each with its guard and the time up to which it is in `totals`.
    degraded: HashMap<WorkloadKey, (Key, Health, Instant)>,
}

impl Downtime {
    pub fn set_health(&mut self, workload: &WorkloadKey, guard: Option<&Key>, health: Health) {
        if let Some((guard, health, since)) = self.degraded.remove(workload) {
            add_downtime(&mut self.totals, &guard, health, since.elapsed());
        }
        if let Some(guard) = guard.filter(|_| health != Health::Up) {
            self.degraded.insert(workload.clone(), (guard.clone(), health, Instant::now()));
        }
    }

    /// Registers the totals of the guards in `statuses`, and forgets the others.
    pub fn register(&mut self, registry: &mut Registry, statuses: &BTreeMap<Key, StatusUpdate>) {
        for (guard, health, since) in self.degraded.values_mut() {
            add_downtime(&mut self.totals, guard, *health, std::mem::replace(since, Instant::now()).elapsed());
        }
        self.totals.retain(|(guard, _), _| statuses.contains_key(guard));
        for (threshold, name, help) in [
            (Health::Down, "workload_down_seconds", "Time that guarded workloads have had no Ready pod"),
            (Health::UnderHalf, "workload_under_half_seconds", "Time that they have had under half Ready"),
        ] {
            let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
            for guard in statuses.keys() {
                let total = self.totals.get(&(guard.clone(), threshold)).copied().unwrap_or_default();
                family.get_or_create(&build_labels([("guard", &guard.to_string())])).inc_by(total.as_secs_f64());
            }
            registry.register(name, help, family);
        }
    }
}

fn add_downtime(totals: &mut HashMap<(Key, Health), Duration>, guard: &Key, health: Health, duration: Duration) {
    for threshold in [Health::UnderHalf, Health::Down].into_iter().filter(|threshold| *threshold <= health) {
        *totals.entry((guard.clone(), threshold)).or_default() += duration;
    }
}

//! The mapping from a change of the cache to the keys that read it.

use std::{collections::BTreeMap, time::Duration};

use super::Engine;
use crate::{
    cache::{Change, ClusterCache},
    policy::pool::PoolPlan,
    state::ControllerState,
    storage::{Key, Name, WorkloadKey},
    time::ClockSnapshot,
    work_queue::{ReconcileKey, WorkQueue},
};

/// Only pods that have been unschedulable for minutes affect a pool's plan, so their changes are batched for this long.
const PENDING_PODS_DELAY: Duration = Duration::from_secs(2);
const STATUS_DELAY: Duration = Duration::from_secs(1);

impl Engine {
    pub(super) fn enqueue_affected_keys(&mut self, change: &Change, now: ClockSnapshot) {
        if !self.state.is_leader {
            return;
        }
        let Self { cache, state, plans, queue, .. } = self;
        Enqueuer { cache, state, plans, queue, now: now.monotonic }.add_change(change);
    }
}

struct Enqueuer<'a> {
    cache: &'a ClusterCache,
    state: &'a ControllerState,
    plans: &'a BTreeMap<Name, PoolPlan>,
    queue: &'a mut WorkQueue,
    now: Duration,
}

impl Enqueuer<'_> {
    fn add(&mut self, key: ReconcileKey) {
        self.add_after(key, Duration::ZERO);
    }

    /// `delay` batches further changes.
    fn add_after(&mut self, key: ReconcileKey, delay: Duration) {
        self.queue.enqueue(key, self.now + delay);
    }

    fn add_change(&mut self, change: &Change) {
        let Self { cache, state, plans, .. } = *self;
        match change {
            Change::Everything => {
                self.add_all_pools();
                cache.namespaces.keys().for_each(|namespace| self.add_namespace(namespace));
                cache.list_placeholders().for_each(|(_, record)| self.add_placeholders(&record.guard));
                self.add(ReconcileKey::SharedPlaceholders);
                self.add(ReconcileKey::WebhookProbe);
            }
            Change::GuardSpec(guard) => {
                self.add_all_pools();
                self.add_namespace(&guard.namespace);
                self.add(ReconcileKey::Headroom(guard.clone()));
                self.add(ReconcileKey::GuardStatus(guard.clone()));
                if cache.admission.is_reachable.is_none() {
                    self.add(ReconcileKey::WebhookProbe);
                }
            }
            Change::GuardStatus(guard) => self.add_status(guard),
            Change::PdbInputs(namespace) => self.add(ReconcileKey::NamespacePdbs(namespace.clone())),
            Change::Workload(workload) => {
                self.add(ReconcileKey::Workload(workload.clone()));
                self.add_guards(&workload.namespace);
                if let Some(record) = cache.find_placeholder(workload) {
                    self.add_status(&record.guard);
                }
            }
            Change::Namespace(namespace) => self.add_guards(namespace),
            Change::NamespaceWorkloads(namespace) => {
                self.add_namespace(namespace);
                // Placeholders are kept while an object is unreadable, even if their guard no longer has headroom.
                let owners = cache.list_placeholders().map(|(_, record)| &record.guard);
                owners.filter(|owner| owner.namespace == *namespace).for_each(|owner| self.add_placeholders(owner));
            }
            Change::Placeholders(owner) => self.add_placeholders(owner),
            Change::PendingPods(namespace) => {
                let is_reached = |plan: &PoolPlan| plan.guards.iter().any(|guard| guard.namespace == *namespace);
                let pools = plans.iter().filter(|(_, plan)| is_reached(plan));
                pools.for_each(|(pool, _)| self.add_after(ReconcileKey::PoolBudgets(pool.clone()), PENDING_PODS_DELAY));
                self.add_after(ReconcileKey::SharedPlaceholders, STATUS_DELAY);
            }
            Change::Pool(pool) => {
                self.add(ReconcileKey::PoolBudgets(pool.clone()));
                // The release of a deleted pool's hold is recorded on the other pools.
                let deleted = state.ledgers.keys().filter(|name| !cache.pools.contains_key(*name));
                deleted.for_each(|name| self.add(ReconcileKey::PoolBudgets(name.clone())));
            }
            Change::Ledger(pool) => self.add(ReconcileKey::Ledger(pool.clone())),
            Change::Scaled(..) | Change::WorkloadDeleted(_) | Change::PodDeleted(_) | Change::ClaimDeleted(_) => {}
        }
    }

    fn add_all_pools(&mut self) {
        let Self { cache, state, .. } = *self;
        cache
            .pools
            .keys()
            .chain(state.ledgers.keys())
            .for_each(|pool| self.add(ReconcileKey::PoolBudgets(pool.clone())));
    }

    fn add_namespace(&mut self, name: &Name) {
        self.add(ReconcileKey::NamespacePdbs(name.clone()));
        self.add_guards(name);
        let Some(namespace) = self.cache.namespaces.get(name) else { return };
        // Detached pods may have outlived their workload.
        let orphans = namespace.list_pod_owners().filter(|id| !namespace.workloads.contains_key(id));
        for id in namespace.workloads.keys().chain(orphans) {
            self.add(ReconcileKey::Workload(WorkloadKey { namespace: name.clone(), id: id.clone() }));
        }
    }

    fn add_guards(&mut self, namespace: &str) {
        for guard in self.cache.list_guards_in(namespace) {
            if !guard.policy.headroom.is_empty() {
                self.add_after(ReconcileKey::Headroom(guard.key.clone()), self.get_size_delay(namespace) / 10);
            }
            self.add_status(&guard.key);
        }
    }

    fn add_placeholders(&mut self, owner: &Key) {
        if *owner == self.cache.get_shared_placeholder_owner() {
            self.add(ReconcileKey::SharedPlaceholders);
        } else {
            self.add(ReconcileKey::Headroom(owner.clone()));
            self.add_status(owner);
        }
    }

    fn add_status(&mut self, guard: &Key) {
        self.add_after(ReconcileKey::GuardStatus(guard.clone()), STATUS_DELAY + self.get_size_delay(&guard.namespace));
    }

    /// Status and headroom read a whole namespace, so a larger one batches changes for longer: 1 ms for each workload.
    fn get_size_delay(&self, namespace: &str) -> Duration {
        Duration::from_millis(
            self.cache.namespaces.get(namespace).map_or(0, |namespace| namespace.workloads.len() as u64),
        )
    }
}

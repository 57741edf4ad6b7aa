//! Reconciles one key: asks policy for the desired state, and returns the writes that differ from the cache.

use std::{hash::BuildHasher, time::Duration};

use jiff::SignedDuration;

use super::{Batch, Engine};
use crate::{
    analysis::{findings::WATCH_FAILURE_DELAY, status},
    cache::{Kind, Namespace},
    effect::{AuditRecord, Effect, Health, PodAction, PodEffect, Priority, diff_placeholders},
    policy::{
        PolicyContext,
        capacity::{headroom, scheduler_retry},
        pool::POOL_INPUT_KINDS,
        workload::{
            availability, block_timeout,
            pdbs::{self, PDB_INPUT_KINDS},
            pin, surge,
        },
    },
    storage::{Key, Name, WorkloadKey},
    time::{ClockSnapshot, Timestamp},
    work_queue::{BatchResult, ReconcileKey},
};

const MAX_BATCH_SIZE: usize = 100;
/// Timers run on the monotonic clock and policy on the wall clock, so no timer is trusted for longer than this.
pub(super) const MAX_REQUEUE_DELAY: Duration = Duration::from_mins(1);
/// How soon a status is tried again while the writes that it would describe are under way.
const STATUS_RETRY_DELAY: SignedDuration = SignedDuration::from_millis(250);

/// The effects of one key, and the wall time at which they change even if the cache does not.
pub(super) type Reconciled = (Vec<Effect>, Option<Timestamp>);

impl Engine {
    /// Reconciles the key of `priority` that has been due longest. The batch may have no effects.
    pub fn poll_effects(&mut self, priority: Priority, now: ClockSnapshot) -> Option<Batch> {
        let (key, due_at) = self.queue.pop_due(priority, now.monotonic)?;
        // A kind's first list enqueues every key again.
        let (mut effects, requeue_at) = if self.cache.has_listed(get_required_kinds(&key)) {
            self.reconcile(&key, now)
        } else {
            Reconciled::default()
        };
        effects.truncate(MAX_BATCH_SIZE);
        if let Some(time) = requeue_at {
            let delay = time.duration_since(now.wall).unsigned_abs().min(MAX_REQUEUE_DELAY);
            self.queue.enqueue(key.clone(), now.monotonic + delay);
        }
        self.queue.start(&key, effects.len(), now.monotonic);
        if effects.is_empty() {
            self.finish_key(&key, BatchResult { error: None, is_ok: true, duration: Duration::ZERO }, now);
        }
        Some(Batch { key, effects, due_at })
    }

    fn reconcile(&mut self, key: &ReconcileKey, now: ClockSnapshot) -> Reconciled {
        match key {
            ReconcileKey::PoolBudgets(pool) => self.reconcile_pool_budgets(pool, now),
            ReconcileKey::Ledger(pool) => (self.reconcile_ledger(pool).into_iter().collect(), None),
            ReconcileKey::NodeAnnotations(pool) => (self.reconcile_node_annotations(pool), None),
            ReconcileKey::NamespacePdbs(namespace) => self.reconcile_pdbs(namespace, now.wall),
            ReconcileKey::Workload(workload) => self.reconcile_workload(workload, now),
            ReconcileKey::Headroom(guard) => self.reconcile_placeholders(Some(guard), now.wall),
            ReconcileKey::SharedPlaceholders => self.reconcile_placeholders(None, now.wall),
            ReconcileKey::GuardStatus(guard) => self.reconcile_status(guard, now),
            ReconcileKey::Events => {
                let events = self.pending_events.drain(..self.pending_events.len().min(MAX_BATCH_SIZE));
                let effects = events.map(|event| Effect::PublishEvent(event.into())).collect();
                (effects, (!self.pending_events.is_empty()).then_some(now.wall))
            }
            ReconcileKey::WebhookProbe => {
                (self.choose_probe_namespace().map(Effect::ProbeWebhook).into_iter().collect(), None)
            }
        }
    }

    /// Each miss moves on to another namespace, in case the last one is excluded by a label.
    fn choose_probe_namespace(&mut self) -> Option<Name> {
        let cache = &self.cache;
        let guards =
            cache.list_guards().filter(|guard| cache.enforces(guard) && !cache.is_exempt(&guard.key.namespace));
        let namespaces: Vec<_> = guards.map(|guard| &guard.key.namespace).collect();
        let namespace = self.probe_miss_count.checked_rem(namespaces.len()).map(|index| namespaces[index].clone());
        self.cache.admission.is_reachable.take_if(|_| namespace.is_none());
        namespace
    }

    fn reconcile_pdbs(&self, name: &Name, now: Timestamp) -> Reconciled {
        let is_relevant = |namespace: &&Namespace| {
            !namespace.guards.is_empty() || namespace.list_pdbs().any(|pdb| pdb.terms.guard.is_some())
        };
        let Some(namespace) = self.cache.namespaces.get(name).filter(is_relevant) else { return Reconciled::default() };
        let context = self.get_context(now);
        let changes = pdbs::plan_pdbs(&context, namespace).list_changes(&self.cache, name, namespace);
        // The watch delivers each phase's writes, which enqueues the key for the next phase.
        let phase = changes.first().map(std::mem::discriminant);
        let changes =
            changes.into_iter().take_while(|change| Some(std::mem::discriminant(change)) == phase).take(MAX_BATCH_SIZE);
        (changes.map(|change| Effect::WritePdb(change.into())).collect(), context.requeue_time())
    }

    fn reconcile_workload(&mut self, key: &WorkloadKey, now: ClockSnapshot) -> Reconciled {
        self.record_health(key);
        let Some(namespace) = self.cache.namespaces.get(&key.namespace) else { return Reconciled::default() };
        let context = PolicyContext::new(&self.cache, &self.state, now.wall);
        let can_unpin = || {
            self.cache.is_complete_in(&key.namespace, &[Kind::Guard, Kind::Deployment, Kind::StatefulSet])
                && self.cache.has_listed(&[Kind::ConfigMap])
        };
        let effects = namespace.list_pods_of(&key.id).filter_map(|pod| {
            let action = if pod.is_detached() {
                surge::plan_surge_step(&context, namespace, pod)
            } else {
                pin::plan_pin(&context, namespace, pod)
            };
            action.filter(|action| *action != PodAction::Unpin || can_unpin()).map(|action| PodEffect::new(pod, action))
        });
        let mut effects: Vec<_> = effects.collect();
        if let Some(workload) = namespace.find_workload(&key.id).filter(|_| !namespace.guards.is_empty()) {
            effects.extend(surge::plan_pdb_blocked_surges(&context, namespace, workload));
            let is_unblocked =
                namespace.find_our_pdb(workload).is_some_and(|pdb| pdb.terms.unblocked_at_replicas.is_some());
            if is_unblocked || block_timeout::find_block(&context, namespace, workload).is_some() {
                self.queue.enqueue(ReconcileKey::NamespacePdbs(key.namespace.clone()), now.monotonic);
            }
        }
        (effects.into_iter().map(|effect| Effect::WritePod(effect.into())).collect(), context.requeue_time())
    }

    fn record_health(&mut self, key: &WorkloadKey) {
        let current = self.cache.namespaces.get(&key.namespace).and_then(|namespace| {
            let workload = namespace.find_workload(&key.id)?;
            Some((
                &namespace.find_effective_guard(workload.labels())?.key,
                availability::compute_health(namespace, workload),
            ))
        });
        let (guard, health) = (current.map(|(guard, _)| guard), current.map_or(Health::Up, |(_, health)| health));
        let hash = self.health.hasher().hash_one(key);
        let last = match guard {
            None => self.health.remove(&hash),
            Some(_) if health == Health::Up || self.health.contains_key(&hash) => self.health.insert(hash, health),
            Some(_) => None,
        };
        if last.is_some_and(|last| last != health) {
            self.records.push(AuditRecord::HealthChanged { workload: key.clone(), guard: guard.cloned(), health });
        }
    }

    /// `guard` is `None` for the placeholders that serve no single guard.
    fn reconcile_placeholders(&self, guard: Option<&Key>, now: Timestamp) -> Reconciled {
        let (cache, context) = (&self.cache, self.get_context(now));
        let owner = guard.cloned().unwrap_or_else(|| cache.get_shared_placeholder_owner());
        let sets = if guard.is_some() {
            let guard = cache.find_guard(&owner).filter(|guard| cache.enforces(guard));
            guard.map_or_default(|guard| headroom::plan_headroom(&context, guard).sets)
        } else {
            let launches = self.plans.values().map(|plan| &plan.enforced.launch_ahead);
            let retry = scheduler_retry::plan_scheduler_retry(
                &context,
                launches.clone().any(|launch| launch.empty_node_limit.is_some()),
            );
            launches.flat_map(|launch| launch.sets.clone()).chain(retry).collect()
        };
        // Headroom is kept as it is while an input is missing. Shared placeholders are brief, and must still go.
        let is_complete = guard.is_none()
            || cache.is_complete_in(&owner.namespace, &[Kind::Guard, Kind::Deployment, Kind::StatefulSet, Kind::Pod]);
        let changes = if is_complete { diff_placeholders(cache, &owner, &sets) } else { Vec::new() };
        (changes.into_iter().map(Effect::WritePlaceholders).collect(), context.requeue_time())
    }

    fn reconcile_status(&mut self, key: &Key, now: ClockSnapshot) -> Reconciled {
        let cache = &self.cache;
        let Some((namespace, guard)) = cache.namespaces.get(&key.namespace).zip(cache.find_guard(key)) else {
            self.statuses.remove(key);
            return Reconciled::default();
        };
        let context = PolicyContext::new(cache, &self.state, now.wall);
        // A watch that has only just failed is usually back in a moment, and every guard's status would flap.
        let mut watch_failures = Kind::ALL.into_iter().filter_map(|kind| cache.get_watch(kind).failure.as_ref());
        if watch_failures.any(|failure| context.is_before(failure.since + WATCH_FAILURE_DELAY)) {
            return (Vec::new(), context.requeue_time());
        }
        let failure =
            self.failures.iter().find(|(failed, _)| self.is_key_of_guard(failed, key)).map(|(_, error)| error.as_str());
        // Ready for a new generation must mean that its PDBs and entries are in place.
        let is_new = guard.status.observed_generation != Some(guard.generation) && failure.is_none();
        let is_busy = |priority| {
            self.queue.is_busy(priority, now.monotonic, |other| match other {
                ReconcileKey::PoolBudgets(pool) => is_new || !self.plans.contains_key(pool),
                ReconcileKey::NamespacePdbs(_) | ReconcileKey::Headroom(_) => {
                    is_new && self.is_key_of_guard(other, key)
                }
                _ => false,
            })
        };
        let retry = (Vec::new(), Some(now.wall + STATUS_RETRY_DELAY));
        if is_busy(Priority::Budgets) || is_new && (is_busy(Priority::Routine) || is_busy(Priority::Bulk)) {
            return retry;
        }
        let reached = self.plans.iter().filter(|(_, plan)| plan.guards.contains(key));
        let pools: Vec<_> = reached.filter_map(|(name, plan)| Some((cache.pools.get(name)?.as_ref(), plan))).collect();
        let update = status::compute_status_update(&context, namespace, guard, &pools, failure);
        if is_new && update.awaits_pdbs && cache.has_listed(&PDB_INPUT_KINDS) {
            return retry;
        }
        let patch = (update.status != guard.status)
            .then(|| Effect::PatchStatus(key.clone(), guard.uid, update.status.clone().into()));
        let requeue_at = context.requeue_time();
        self.status_events
            .extend(patch.is_some().then(|| (key.clone(), status::list_transitions(guard, &update.status))));
        self.statuses.insert(key.clone(), update);
        (patch.into_iter().collect(), requeue_at)
    }

    /// True if `key` writes on behalf of `guard`, whose status then reports its failures.
    pub(super) fn is_key_of_guard(&self, key: &ReconcileKey, guard: &Key) -> bool {
        match key {
            ReconcileKey::PoolBudgets(pool) | ReconcileKey::Ledger(pool) | ReconcileKey::NodeAnnotations(pool) => {
                self.plans.get(pool).is_some_and(|plan| plan.guards.contains(guard))
            }
            ReconcileKey::NamespacePdbs(namespace) | ReconcileKey::Workload(WorkloadKey { namespace, .. }) => {
                *namespace == guard.namespace
            }
            ReconcileKey::Headroom(owner) => owner == guard,
            _ => false,
        }
    }
}

/// The kinds that must have been listed before `key` is reconciled. Other kinds may fail without stopping it.
fn get_required_kinds(key: &ReconcileKey) -> &'static [Kind] {
    match key {
        ReconcileKey::PoolBudgets(_) | ReconcileKey::Ledger(_) | ReconcileKey::NodeAnnotations(_) => &POOL_INPUT_KINDS,
        ReconcileKey::NamespacePdbs(_) => &PDB_INPUT_KINDS,
        ReconcileKey::Workload(_) => &[Kind::Deployment, Kind::Pod],
        ReconcileKey::Headroom(_) | ReconcileKey::SharedPlaceholders => {
            &[Kind::ConfigMap, Kind::Guard, Kind::Deployment, Kind::Pod, Kind::Pool]
        }
        ReconcileKey::GuardStatus(_) | ReconcileKey::WebhookProbe => &[Kind::Guard],
        ReconcileKey::Events => &[],
    }
}

//! The engine's state, and its entry points for inputs.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use disruption_guard_crds::status::KeptBy;

use crate::{
    analysis::status::StatusUpdate,
    cache::{AdmissionConfig, Change, ClusterCache, Decoded, Kind, Pool, WatchState},
    effect::{AuditRecord, Effect, EffectResult, Event, Health, Priority},
    policy::{
        PolicyContext,
        pool::{PoolPlan, holds},
    },
    state::ControllerState,
    storage::{Key, Name},
    time::{ClockSnapshot, Timestamp},
    work_queue::{ReconcileKey, WorkQueue},
};

/// Events past this many are dropped while the API server does not accept them.
const MAX_PENDING_EVENTS: usize = 1000;

#[derive(Debug)]
pub enum InputEvent {
    /// An object from a list or a watch. One that failed to decode is recorded as unreadable.
    ObjectUpdated(Kind, Decoded),
    /// With the object's final state.
    ObjectDeleted(Kind, Decoded),
    WatchStateChanged(Kind, WatchState),
    AdmissionConfigRead {
        kept_by: KeptBy,
        exempt_namespaces: Vec<Name>,
    },
    /// There is no opposite event, because a leader that loses its lease exits.
    LeadershipAcquired,
    EffectCompleted(ReconcileKey, Effect, EffectResult),
}

/// The effects of one key. They may run concurrently, and each must come back as an `EffectCompleted`.
#[derive(Debug)]
pub struct Batch {
    pub key: ReconcileKey,
    pub effects: Vec<Effect>,
    /// When the key became due, on the monotonic clock.
    pub due_at: Duration,
}

#[derive(Debug, Default)]
pub struct Engine {
    pub(super) cache: ClusterCache,
    pub(super) state: ControllerState,
    pub(super) queue: WorkQueue,
    pub(super) plans: BTreeMap<Name, PoolPlan>,
    pub(super) statuses: BTreeMap<Key, StatusUpdate>,
    /// The last error of each key that is failing.
    pub(super) failures: BTreeMap<ReconcileKey, String>,
    /// Of the guarded workloads that have been up. One that never has is starting, and not down. The key is the
    /// hash of the `WorkloadKey`, which takes a seventh of the memory.
    pub(super) health: HashMap<u64, Health>,
    /// The events that each status write in flight will announce.
    pub(super) status_events: HashMap<Key, Vec<Event>>,
    pub(super) probe_miss_count: usize,
    pub(super) pending_events: VecDeque<Event>,
    pub(super) records: Vec<AuditRecord>,
}

impl Engine {
    /// An engine that is not the leader, with an empty cache.
    pub fn new(operator_namespace: &str) -> Self {
        Self::from_cache(ClusterCache::new(operator_namespace))
    }

    /// An engine that is not the leader, on a cache that the caller has filled, as from files.
    pub fn from_cache(cache: ClusterCache) -> Self {
        let mut engine = Self { cache, ..Self::default() };
        engine.state.ledgers = engine.cache.stored_ledgers.clone();
        engine
    }

    /// Replaces the state, so that this engine continues from another's.
    pub fn with_state(self, state: ControllerState) -> Self {
        Self { state, ..self }
    }

    pub fn cache(&self) -> &ClusterCache {
        &self.cache
    }

    /// For a command that adds what only it reads, such as other webhooks.
    pub fn admission_mut(&mut self) -> &mut AdmissionConfig {
        &mut self.cache.admission
    }

    pub fn state(&self) -> &ControllerState {
        &self.state
    }

    /// The leader's latest plan of each pool.
    pub fn plans(&self) -> &BTreeMap<Name, PoolPlan> {
        &self.plans
    }

    /// The leader's latest status of each guard.
    pub fn statuses(&self) -> &BTreeMap<Key, StatusUpdate> {
        &self.statuses
    }

    pub fn get_context(&self, now: Timestamp) -> PolicyContext<'_> {
        PolicyContext::new(&self.cache, &self.state, now)
    }

    /// Removes and returns what has happened since the last call.
    pub fn take_records(&mut self) -> Vec<AuditRecord> {
        std::mem::take(&mut self.records)
    }

    /// The monotonic time from which `poll_effects` has a key of `priority`.
    pub fn get_next_deadline(&self, priority: Priority) -> Option<Duration> {
        self.queue.get_next_deadline(priority)
    }

    pub fn handle_event(&mut self, event: InputEvent, now: ClockSnapshot) {
        let (kind, changes) = match event {
            InputEvent::ObjectUpdated(kind, decoded) => {
                let key = decoded.key.clone();
                let was_unreadable = self.cache.is_unreadable(kind, &key);
                let changes = self.cache.apply_decoded(kind, decoded, now.wall);
                if !was_unreadable && self.cache.is_unreadable(kind, &key) {
                    let cause = self.cache.unreadable[&(kind, key.clone())].clone();
                    self.records.push(AuditRecord::ObjectUnreadable { kind, key, cause });
                }
                (kind, changes)
            }
            InputEvent::ObjectDeleted(kind, decoded) => (kind, self.cache.remove_decoded(kind, decoded, now.wall)),
            InputEvent::WatchStateChanged(kind, state) => (kind, self.cache.set_watch_state(kind, state, now.wall)),
            InputEvent::AdmissionConfigRead { kept_by, exempt_namespaces } => {
                let admission = &mut self.cache.admission;
                if (admission.kept_by, &admission.exempt_namespaces) != (kept_by, &exempt_namespaces) {
                    (admission.kept_by, admission.exempt_namespaces) = (kept_by, exempt_namespaces);
                    self.enqueue_affected_keys(&Change::Everything, now);
                }
                return;
            }
            InputEvent::LeadershipAcquired => {
                self.state.is_leader = true;
                self.claim_ledgers();
                return self.enqueue_affected_keys(&Change::Everything, now);
            }
            InputEvent::EffectCompleted(key, effect, result) => {
                return self.complete_effect(&key, &effect, &result, now);
            }
        };
        for change in changes {
            self.state.record_change(&self.cache, &change, now.wall);
            self.enqueue_affected_keys(&change, now);
        }
        self.claim_ledgers();
        self.queue.observe_version(kind, self.cache.get_watch(kind).version, now.monotonic);
    }

    /// A process can acquire the lease before its first list, or while its watch of ConfigMaps is failing.
    fn claim_ledgers(&mut self) {
        self.state.owns_ledgers |= self.state.is_leader && self.cache.get_watch(Kind::ConfigMap).is_current;
    }

    /// Ends the holds that `release --hold` has ended while no operator updated their ledgers. Commands call this.
    pub fn apply_hold_releases(&mut self, now: Timestamp) {
        let mut ledgers = self.state.ledgers.clone();
        let context = self.get_context(now);
        for (name, ledger) in &mut ledgers {
            for hold in &mut Arc::make_mut(ledger).holds {
                let released_at =
                    holds::find_release_time(&context, self.cache.pools.get(name).map(AsRef::as_ref), hold);
                hold.end = released_at.map_or(hold.end, |time| time.min(hold.end));
            }
        }
        self.state.ledgers = ledgers;
    }

    /// Takes in a pool that a command has written, so that the plans of other pools follow from it.
    pub fn record_stored_pool(&mut self, pool: Pool, now: Timestamp) {
        self.cache.pools.insert(pool.name.clone(), pool.into());
        self.apply_hold_releases(now);
    }

    pub(super) fn publish_event(&mut self, event: Event, now: ClockSnapshot) {
        if self.pending_events.len() < MAX_PENDING_EVENTS {
            self.pending_events.push_back(event);
        }
        self.queue.enqueue(ReconcileKey::Events, now.monotonic);
    }
}

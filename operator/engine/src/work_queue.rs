//! The keys that are due, with their timers, backoff and in-flight effects. Times are monotonic.
//!
//! A key is reconciled once at a time, at the earliest time that has been requested. Unlike a debounce, a later request
//! never postpones a key, so a busy key cannot starve.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use crate::{
    cache::{ClusterCache, Kind},
    effect::Priority,
    storage::{Key, Name, WorkloadKey},
};

const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// How long a key waits for the watch to deliver its writes. Every write has a precondition, so a repeat is harmless.
const WATCH_TIMEOUT: Duration = Duration::from_secs(2);

/// The unit of reconciliation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ReconcileKey {
    PoolBudgets(Name),
    Ledger(Name),
    /// The pins on a pool's nodes, and the rotation of its claims.
    NodeAnnotations(Name),
    NamespacePdbs(Name),
    Workload(WorkloadKey),
    Headroom(Key),
    /// The launch-ahead and scheduler-retry placeholders.
    SharedPlaceholders,
    GuardStatus(Key),
    Events,
    WebhookProbe,
}

impl ReconcileKey {
    pub fn priority(&self) -> Priority {
        match self {
            Self::PoolBudgets(_) => Priority::Budgets,
            Self::Workload(_) => Priority::Surge,
            Self::Ledger(_)
            | Self::Headroom(_)
            | Self::SharedPlaceholders
            | Self::GuardStatus(_)
            | Self::WebhookProbe => Priority::Routine,
            Self::NodeAnnotations(_) | Self::NamespacePdbs(_) | Self::Events => Priority::Bulk,
        }
    }

    /// The value of the metric label `controller`.
    pub fn controller(&self) -> &'static str {
        match self {
            Self::PoolBudgets(_) => "pool",
            Self::Ledger(_) | Self::NodeAnnotations(_) => "upkeep",
            Self::NamespacePdbs(_) => "pdbs",
            Self::Workload(_) => "workload",
            Self::Headroom(_) | Self::SharedPlaceholders => "headroom",
            Self::GuardStatus(_) | Self::Events | Self::WebhookProbe => "guard",
        }
    }
}

#[derive(Debug, Default)]
pub struct WorkQueue {
    due: HashMap<ReconcileKey, Duration>,
    /// For each priority, the due keys that are not in flight, by the time from which they may run.
    schedule: [BTreeSet<(Duration, ReconcileKey)>; Priority::ALL.len()],
    in_flight: HashMap<ReconcileKey, InFlight>,
    /// The keys whose writes the watches have yet to deliver.
    unobserved: HashMap<ReconcileKey, UnobservedWrites>,
    backoff: HashMap<ReconcileKey, Duration>,
}

#[derive(Debug, Default)]
struct InFlight {
    started_at: Duration,
    pending_count: usize,
    versions: BTreeMap<Kind, u64>,
    has_conflict: bool,
    error: Option<String>,
}

#[derive(Debug)]
struct UnobservedWrites {
    versions: BTreeMap<Kind, u64>,
    timeout_at: Duration,
}

/// How one effect ended, as far as the queue is concerned.
pub enum Completion {
    /// With the kind and `resourceVersion` that the watch will deliver.
    Done(Option<(Kind, u64)>),
    Conflict,
    Failed(String),
}

/// How all of a key's effects ended.
pub struct BatchResult {
    pub error: Option<String>,
    pub is_ok: bool,
    pub duration: Duration,
}

impl WorkQueue {
    pub fn enqueue(&mut self, key: ReconcileKey, time: Duration) {
        if self.due.get(&key).is_none_or(|due| time < *due) {
            self.reschedule(&key.clone(), |queue| _ = queue.due.insert(key, time));
        }
    }

    /// The time from which the next key of `priority` may run.
    pub fn get_next_deadline(&self, priority: Priority) -> Option<Duration> {
        self.schedule[priority as usize].first().map(|(time, _)| *time)
    }

    /// Removes the key of `priority` that has been due longest, and returns it with the time at which it became due.
    pub fn pop_due(&mut self, priority: Priority, now: Duration) -> Option<(ReconcileKey, Duration)> {
        self.get_next_deadline(priority).filter(|time| *time <= now)?;
        let (_, key) = self.schedule[priority as usize].pop_first()?;
        self.unobserved.remove(&key);
        let due_at = self.due.remove(&key)?;
        // A new leader enqueues every workload once.
        if self.due.len() * 8 < self.due.capacity() {
            self.due.shrink_to(self.due.len() * 2 + 64);
        }
        Some((key, due_at))
    }

    /// True if a key that satisfies `predicate` is in flight, or is due at `priority`.
    pub fn is_busy(&self, priority: Priority, now: Duration, predicate: impl Fn(&ReconcileKey) -> bool) -> bool {
        let due = self.schedule[priority as usize].iter().take_while(|(time, _)| *time <= now).map(|(_, key)| key);
        let unobserved = self.unobserved.iter().filter(|(_, writes)| now < writes.timeout_at).map(|(key, _)| key);
        self.in_flight.keys().chain(unobserved).chain(due).any(predicate)
    }

    /// Keeps `key` from running until `effect_count` effects have completed.
    pub fn start(&mut self, key: &ReconcileKey, effect_count: usize, now: Duration) {
        if effect_count == 0 {
            self.backoff.remove(key);
        } else {
            let in_flight = InFlight { started_at: now, pending_count: effect_count, ..InFlight::default() };
            self.reschedule(key, |queue| _ = queue.in_flight.insert(key.clone(), in_flight));
        }
    }

    /// Records the completion of one effect. After the key's last, retries it with backoff if any has failed.
    pub fn complete(
        &mut self,
        key: &ReconcileKey,
        completion: Completion,
        cache: &ClusterCache,
        now: Duration,
    ) -> Option<BatchResult> {
        let in_flight = self.in_flight.get_mut(key)?;
        match completion {
            Completion::Done(None) => {}
            Completion::Done(Some((kind, version))) => {
                let newest = in_flight.versions.entry(kind).or_default();
                *newest = version.max(*newest);
            }
            Completion::Conflict => in_flight.has_conflict = true,
            Completion::Failed(error) => in_flight.error = Some(error),
        }
        in_flight.pending_count -= 1;
        if in_flight.pending_count > 0 {
            return None;
        }
        let InFlight { started_at, mut versions, has_conflict, error, .. } = std::mem::take(in_flight);
        versions.retain(|kind, version| cache.get_watch(*kind).version < *version);
        self.reschedule(key, |queue| {
            queue.in_flight.remove(key);
            queue.unobserved.extend(
                (!versions.is_empty())
                    .then(|| (key.clone(), UnobservedWrites { versions, timeout_at: now + WATCH_TIMEOUT })),
            );
        });
        let (is_ok, last_backoff) = (error.is_none() && !has_conflict, self.backoff.remove(key));
        if !is_ok {
            let backoff = last_backoff.map_or(INITIAL_BACKOFF, |last| MAX_BACKOFF.min(last * 2));
            self.backoff.insert(key.clone(), backoff);
            self.enqueue(key.clone(), now + backoff);
        }
        Some(BatchResult { error, is_ok, duration: now.saturating_sub(started_at) })
    }

    /// Unblocks the keys whose writes the watch of `kind` has delivered, now that it is at `version`.
    pub fn observe_version(&mut self, kind: Kind, version: u64, now: Duration) {
        let mut observed = Vec::new();
        for (key, writes) in &mut self.unobserved {
            writes.versions.retain(|written_kind, written| *written_kind != kind || version < *written);
            observed.extend((writes.versions.is_empty() || writes.timeout_at <= now).then(|| key.clone()));
        }
        for key in observed {
            self.reschedule(&key, |queue| _ = queue.unobserved.remove(&key));
        }
    }

    /// Applies `change`, and moves `key` to its new position in the schedule.
    fn reschedule(&mut self, key: &ReconcileKey, change: impl FnOnce(&mut Self)) {
        let get_entry = |queue: &Self| {
            let due = *queue.due.get(key).filter(|_| !queue.in_flight.contains_key(key))?;
            Some((queue.unobserved.get(key).map_or(due, |writes| due.max(writes.timeout_at)), key.clone()))
        };
        if let Some(entry) = get_entry(self) {
            self.schedule[key.priority() as usize].remove(&entry);
        }
        change(self);
        let entry = get_entry(self);
        self.schedule[key.priority() as usize].extend(entry);
    }
}

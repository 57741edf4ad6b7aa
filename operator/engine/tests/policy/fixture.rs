//! An engine that is the leader, the JSON objects that it watches, and a clock that the test advances.
//!
//! Watches deliver at once. Only the engine's own triggers and timers enqueue keys, so a missed wake-up fails a test.
//! No other controller runs: a test writes what Karpenter or Kubernetes would.

mod effects;
mod objects;
mod queries;

use std::{collections::BTreeMap, time::Duration};

use disruption_guard_engine::{
    Engine, InputEvent,
    cache::{Kind, WatchFailure, WatchState},
    effect::{AuditRecord, Effect, Priority},
    storage::{Key, names},
    time::{ClockSnapshot, Timestamp},
};
use jiff::SignedDuration;
use serde_json::{Value, json};

pub const SECOND: SignedDuration = SignedDuration::from_secs(1);
pub const HOUR: SignedDuration = SignedDuration::from_hours(1);

/// An engine that needs more polls than this at one instant is taken to be in a loop.
const MAX_POLL_COUNT: usize = 2000;

/// Prepares the state of one test case.
pub type Setup = fn(&mut Fixture);

pub struct Fixture {
    pub engine: Engine,
    pub now: Timestamp,
    /// Every effect that has been executed, oldest first.
    pub effects: Vec<Effect>,
    pub records: Vec<AuditRecord>,
    pub rejects_pool_writes: bool,
    pub rejects_evictions: bool,
    pub is_webhook_reachable: bool,
    pub objects: BTreeMap<(Kind, Key), Value>,
    monotonic: Duration,
    version: u64,
}

pub fn parse_time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// Parses `namespace/name`. A bare name of a namespaced `kind` is in `shop`.
pub fn parse_key(kind: Kind, name: &str) -> Key {
    name.parse().unwrap_or_else(|_| Key::new(if kind.is_namespaced() { "shop" } else { "" }, name))
}

impl Fixture {
    pub fn empty(now: Timestamp) -> Self {
        let mut fixture = Self {
            engine: Engine::default(),
            now,
            effects: Vec::new(),
            records: Vec::new(),
            rejects_pool_writes: false,
            rejects_evictions: false,
            is_webhook_reachable: true,
            objects: BTreeMap::new(),
            monotonic: Duration::ZERO,
            version: 0,
        };
        fixture.restart_engine();
        fixture
    }

    /// Replaces the engine with one that knows only the stored objects.
    pub fn restart_engine(&mut self) {
        self.engine = Engine::new(names::PRODUCT);
        for kind in Kind::ALL {
            self.relist(kind);
        }
        self.send_event(InputEvent::LeadershipAcquired);
    }

    pub fn relist(&mut self, kind: Kind) {
        self.send_event(InputEvent::WatchStateChanged(kind, WatchState::Listing));
        for decoded in self.list_objects(kind).map(|object| kind.decode_json(&object.to_string())).collect::<Vec<_>>() {
            self.send_event(InputEvent::ObjectUpdated(kind, decoded));
        }
        self.send_event(InputEvent::WatchStateChanged(kind, WatchState::Synced));
    }

    /// Reports the watch of `kind` as failing until the next [`Self::relist`].
    pub fn fail_watch(&mut self, kind: Kind) {
        let failure = WatchFailure { since: self.now, message: format!("could not watch {}", kind.plural()) };
        self.send_event(InputEvent::WatchStateChanged(kind, WatchState::Failed(failure)));
    }

    pub fn send_event(&mut self, event: InputEvent) {
        self.engine.handle_event(event, self.read_clock());
    }

    pub fn read_clock(&self) -> ClockSnapshot {
        ClockSnapshot { wall: self.now, monotonic: self.monotonic }
    }

    /// Creates or replaces an object. As on an API server, its UID, creation time and status are kept unless given.
    pub fn apply(&mut self, kind: Kind, name: &str, mut object: Value) {
        let key = parse_key(kind, name);
        self.version += 1;
        let initial = json!({"metadata": {"uid": format!("{:032x}", self.version), "creationTimestamp": self.now}});
        let stored = self.objects.remove(&(kind, key.clone())).unwrap_or(initial);
        if object["status"].is_null() && !stored["status"].is_null() {
            object["status"] = stored["status"].clone();
        }
        let generation = stored["metadata"]["generation"].as_i64().unwrap_or(0);
        let generation = generation + i64::from(object["spec"] != stored["spec"]);
        let mut metadata = json!({
            "uid": stored["metadata"]["uid"],
            "creationTimestamp": stored["metadata"]["creationTimestamp"],
        });
        json_patch::merge(&mut metadata, object.get("metadata").unwrap_or(&json!({})));
        let identity = json!({"namespace": key.namespace, "name": key.name, "resourceVersion": self.version.to_string(), "generation": generation});
        json_patch::merge(&mut metadata, &identity);
        object["metadata"] = metadata;
        self.send_event(InputEvent::ObjectUpdated(kind, kind.decode_json(&object.to_string())));
        self.objects.insert((kind, key), object);
    }

    /// Applies a JSON merge patch to a stored object.
    pub fn patch(&mut self, kind: Kind, name: &str, patch: &Value) {
        let mut object = self.get_object(kind, name).clone();
        json_patch::merge(&mut object, patch);
        self.apply(kind, name, object);
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        let mut object = self.objects.remove(&(kind, parse_key(kind, name))).unwrap();
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.send_event(InputEvent::ObjectDeleted(kind, kind.decode_json(&object.to_string())));
    }

    /// Advances both clocks without polling the engine.
    pub fn advance_clock(&mut self, duration: SignedDuration) {
        self.now += duration;
        self.monotonic += Duration::try_from(duration).unwrap();
    }

    /// Executes the effects of every key that is due, highest priority first, until none is. Returns the poll count.
    pub fn reconcile(&mut self) -> usize {
        let (now, mut poll_count) = (self.read_clock(), 0);
        while let Some(batch) = Priority::ALL.into_iter().find_map(|priority| self.engine.poll_effects(priority, now)) {
            poll_count += 1;
            assert!(poll_count < MAX_POLL_COUNT, "{:?} is still due after {poll_count} polls", batch.key);
            for effect in batch.effects {
                let result = self.execute_effect(&effect);
                self.send_event(InputEvent::EffectCompleted(batch.key.clone(), effect, result));
            }
        }
        self.records.extend(self.engine.take_records());
        poll_count
    }

    /// Advances the clocks by `duration`, and reconciles at each of the engine's deadlines. Returns the poll count.
    pub fn run_for(&mut self, duration: SignedDuration) -> usize {
        let end = self.monotonic + Duration::try_from(duration).unwrap();
        let mut poll_count = self.reconcile();
        while self.monotonic < end {
            let deadlines = Priority::ALL.into_iter().filter_map(|priority| self.engine.get_next_deadline(priority));
            let step = deadlines.fold(end, Duration::min).saturating_sub(self.monotonic);
            self.advance_clock(step.try_into().unwrap());
            poll_count += self.reconcile();
        }
        poll_count
    }
}

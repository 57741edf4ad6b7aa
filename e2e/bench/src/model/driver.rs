//! Calls the engine as the operator does, and times each call. Every write succeeds at once, and no watch echoes it.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use disruption_guard_e2e::RELEASE;
use disruption_guard_engine::{
    Batch, Engine, InputEvent, ReconcileKey,
    cache::Kind,
    effect::{EffectResult, Priority},
    time::ClockSnapshot,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// Longer than the engine delays the status of a namespace of 5,000 workloads.
const STATUS_DELAY_SECONDS: u32 = 8;

pub struct Driver {
    engine: Engine,
    now: ClockSnapshot,
    pub slowest_call: SlowestCall,
    pub slowest_status: SlowestCall,
}

#[derive(Default)]
pub struct SlowestCall {
    duration: Duration,
    description: String,
}

impl SlowestCall {
    fn record(&mut self, duration: Duration, describe: impl FnOnce() -> String) {
        if duration > self.duration {
            *self = Self { duration, description: describe() };
        }
    }
}

impl Display for SlowestCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1?}, {}", self.duration, self.description)
    }
}

impl Driver {
    pub fn new(now: Timestamp) -> Self {
        Self {
            engine: Engine::new(RELEASE),
            now: ClockSnapshot { wall: now.into(), monotonic: Duration::ZERO },
            slowest_call: SlowestCall::default(),
            slowest_status: SlowestCall::default(),
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Returns the time to decode the text of `document` and apply it to the cache.
    pub fn deliver(&mut self, kind: Kind, document: &Value) -> Duration {
        let (text, started_at) = (document.to_string(), Instant::now());
        let event = InputEvent::ObjectUpdated(kind, kind.decode_json(&text));
        started_at.elapsed() + self.handle_event(event, "ObjectUpdated")
    }

    pub fn acquire_leadership(&mut self) -> Duration {
        self.handle_event(InputEvent::LeadershipAcquired, "LeadershipAcquired") + self.reconcile_due_keys()
    }

    /// Returns the time from the text of `document` to the effects that are due at once. Status is due later.
    pub fn measure_event(&mut self, kind: Kind, document: &Value) -> Result<Duration> {
        let (delivery, reconciliation) = (self.deliver(kind, document), self.reconcile_due_keys());
        ensure!(!reconciliation.is_zero(), "no key is due after this {}: {document}", kind.name());
        Ok(delivery + reconciliation)
    }

    /// Advances the clock until every status is due, and returns the time to reconcile them.
    pub fn reconcile_delayed_keys(&mut self) -> Duration {
        self.now.wall += SignedDuration::from_secs(STATUS_DELAY_SECONDS.into());
        self.now.monotonic += Duration::from_secs(STATUS_DELAY_SECONDS.into());
        self.reconcile_due_keys()
    }

    fn reconcile_due_keys(&mut self) -> Duration {
        let mut total = Duration::ZERO;
        while let Some((Batch { key, effects, .. }, duration)) = self.poll_effects() {
            total += duration;
            for effect in effects {
                let event = InputEvent::EffectCompleted(key.clone(), effect, EffectResult::Succeeded(0));
                total += self.handle_event(event, "EffectCompleted");
            }
            self.engine.take_records();
        }
        total
    }

    fn poll_effects(&mut self) -> Option<(Batch, Duration)> {
        let started_at = Instant::now();
        let batch = Priority::ALL.into_iter().find_map(|priority| self.engine.poll_effects(priority, self.now))?;
        let duration = started_at.elapsed();
        self.slowest_call.record(duration, || format!("reconciling a key of type {}", batch.key.controller()));
        if let ReconcileKey::GuardStatus(guard) = &batch.key {
            self.slowest_status.record(duration, || guard.to_string());
        }
        Some((batch, duration))
    }

    fn handle_event(&mut self, event: InputEvent, name: &str) -> Duration {
        let started_at = Instant::now();
        self.engine.handle_event(event, self.now);
        let duration = started_at.elapsed();
        self.slowest_call.record(duration, || format!("handling {name}"));
        duration
    }
}

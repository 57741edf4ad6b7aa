//! The engine behind a lock and the clocks, as the watches, the executor and the webhooks of one process share it.

use std::time::Duration;

use disruption_guard_engine::{
    Engine, InputEvent,
    effect::{AuditRecord, Priority},
    time::ClockSnapshot,
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::metrics::Metrics;

pub struct SharedEngine {
    engine: Mutex<Engine>,
    /// The origin of the engine's monotonic clock.
    started_at: Instant,
    /// For each priority, notified when its next deadline changes.
    deadline_changed: [Notify; Priority::ALL.len()],
    pub metrics: Metrics,
}

impl SharedEngine {
    pub fn new(operator_namespace: &str) -> Self {
        Self {
            engine: Mutex::new(Engine::new(operator_namespace)),
            started_at: Instant::now(),
            deadline_changed: Default::default(),
            metrics: Metrics::default(),
        }
    }

    pub fn read_clocks(&self) -> ClockSnapshot {
        ClockSnapshot { wall: jiff::Timestamp::now().into(), monotonic: self.started_at.elapsed() }
    }

    pub fn read<T>(&self, query: impl FnOnce(&Engine) -> T) -> T {
        query(&self.engine.lock())
    }

    /// Runs `call`, then logs and counts what the engine has recorded, and wakes the executors that have new work.
    pub fn update<T>(&self, call: impl FnOnce(&mut Engine, ClockSnapshot) -> T) -> T {
        let mut engine = self.engine.lock();
        let (now, deadlines) = (self.read_clocks(), Priority::ALL.map(|priority| engine.get_next_deadline(priority)));
        let result = call(&mut engine, now);
        for priority in Priority::ALL {
            if engine.get_next_deadline(priority) != deadlines[priority as usize] {
                self.deadline_changed[priority as usize].notify_one();
            }
        }
        for record in engine.take_records() {
            log_record(&record);
            self.metrics.count_record(&record, self.started_at.elapsed().saturating_sub(now.monotonic));
        }
        result
    }

    pub fn handle_event(&self, event: InputEvent) {
        self.update(|engine, now| engine.handle_event(event, now));
    }

    /// Waits until a key of `priority` is due.
    pub async fn wait_until_due(&self, priority: Priority) {
        const IDLE_TIMEOUT: Duration = Duration::from_hours(1);
        loop {
            let now = self.started_at.elapsed();
            let deadline = self.read(|engine| engine.get_next_deadline(priority)).unwrap_or(now + IDLE_TIMEOUT);
            if deadline <= now {
                return;
            }
            let _ = tokio::time::timeout_at(
                self.started_at + deadline,
                self.deadline_changed[priority as usize].notified(),
            )
            .await;
        }
    }
}

fn log_record(record: &AuditRecord) {
    match record {
        AuditRecord::LossCharged { pool, loss, .. } => {
            tracing::info!(%pool, node = %loss.node, cause = loss.cause.name(), "charged a node loss");
        }
        AuditRecord::SurgeStarted(pod, cause) => tracing::info!(%pod, ?cause, "started a surge"),
        AuditRecord::SurgeEnded(pod, reason) => tracing::info!(%pod, outcome = reason.name(), "ended a surge"),
        AuditRecord::ObjectUnreadable { kind, key, cause } => {
            tracing::warn!(kind = kind.name(), %key, cause, "an object cannot be decoded; the cache keeps its last readable state");
        }
        _ => {}
    }
}

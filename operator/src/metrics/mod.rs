//! Prometheus metrics. Counters follow the engine's records, and gauges are computed from its plans at each scrape.

mod downtime;
mod gauges;

use std::time::Duration;

use disruption_guard_engine::{
    Engine,
    effect::{AuditRecord, SurgeEndReason},
    storage::Cause,
    time::Timestamp,
};
use downtime::Downtime;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

const PREFIX: &str = "disruption_guard";

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

/// The encoder writes a value as it is, so anything but the characters of a Kubernetes name is replaced.
fn build_labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    let is_unsafe = |character: char| !character.is_ascii_alphanumeric() && !"-_./:".contains(character);
    pairs.map(|(name, value)| (name, value.replace(is_unsafe, "_"))).into()
}

pub struct Metrics {
    registry: Registry,
    losses: Counters,
    losses_in_blackout: Counters,
    surges: Counters,
    reconciles: Counters,
    webhook_requests: Counters,
    reconcile_seconds: Histograms,
    webhook_seconds: Histograms,
    pool_close_seconds: Histogram,
    downtime: Mutex<Downtime>,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let new_histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_312_5, 2., 16));
        let new_histograms = || Histograms::new_with_constructor(new_histogram);
        let mut add_counters = |name, help| register(&mut registry, name, help, Counters::default());
        let metrics = Self {
            losses: add_counters("losses", "Nodes charged to a pool's allowance"),
            losses_in_blackout: add_counters("losses_in_blackout", "Nodes lost while a window closed their pool"),
            surges: add_counters("surges", "Surges started, and how they ended"),
            reconciles: add_counters("reconciles", "Reconciles"),
            webhook_requests: add_counters("webhook_requests", "Admission requests"),
            reconcile_seconds: register(
                &mut registry,
                "reconcile_seconds",
                "Time to reconcile one key",
                new_histograms(),
            ),
            webhook_seconds: register(
                &mut registry,
                "webhook_seconds",
                "Time to answer an admission request",
                new_histograms(),
            ),
            pool_close_seconds: register(
                &mut registry,
                "pool_close_seconds",
                "From seeing a loss to the zero stored on its pool",
                new_histogram(),
            ),
            downtime: Mutex::default(),
            registry,
        };
        for outcome in SurgeEndReason::ALL.map(SurgeEndReason::name).into_iter().chain(["started"]) {
            metrics.count_surges(outcome, 0);
        }
        metrics
    }
}

impl Metrics {
    /// `call_duration` is how long the engine took to produce `record`, which it has no clock to measure.
    pub fn count_record(&self, record: &AuditRecord, call_duration: Duration) {
        let get_loss_labels = |pool: &str, cause: Cause| build_labels([("pool", pool), ("cause", cause.name())]);
        match record {
            // Every series starts at zero, so that `increase` sees the first loss.
            AuditRecord::PoolAdded(pool) => {
                drop(self.losses_in_blackout.get_or_create(&build_labels([("pool", pool)])));
                for cause in Cause::ALL {
                    drop(self.losses.get_or_create(&get_loss_labels(pool, cause)));
                }
            }
            AuditRecord::PoolRemoved(pool) => {
                self.losses_in_blackout.remove(&build_labels([("pool", pool)]));
                for cause in Cause::ALL {
                    self.losses.remove(&get_loss_labels(pool, cause));
                }
            }
            AuditRecord::LossCharged { pool, loss, is_in_blackout } => {
                self.losses.get_or_create(&get_loss_labels(pool, loss.cause)).inc();
                self.losses_in_blackout.get_or_create(&build_labels([("pool", pool)])).inc_by((*is_in_blackout).into());
            }
            AuditRecord::SurgeStarted(..) => self.count_surges("started", 1),
            AuditRecord::SurgeEnded(_, reason) => self.count_surges(reason.name(), 1),
            AuditRecord::HealthChanged { workload, guard, health } => {
                self.downtime.lock().set_health(workload, guard.as_ref(), *health);
            }
            AuditRecord::Reconciled { controller, is_ok, duration } => {
                let result = if *is_ok { "ok" } else { "error" };
                self.reconciles.get_or_create(&build_labels([("controller", controller), ("result", result)])).inc();
                let seconds = (*duration + call_duration).as_secs_f64();
                self.reconcile_seconds.get_or_create(&build_labels([("controller", controller)])).observe(seconds);
            }
            AuditRecord::ObjectUnreadable { .. } => {}
        }
    }

    pub fn count_webhook_request(&self, webhook: &str, outcome: &str, duration: Duration) {
        self.webhook_requests.get_or_create(&build_labels([("webhook", webhook), ("outcome", outcome)])).inc();
        self.webhook_seconds.get_or_create(&build_labels([("webhook", webhook)])).observe(duration.as_secs_f64());
    }

    pub fn observe_pool_close(&self, duration: Duration) {
        self.pool_close_seconds.observe(duration.as_secs_f64());
    }

    /// The series that are computed at a scrape. They are encoded separately, so that the engine is not locked for that.
    pub fn collect(&self, engine: &Engine, now: Timestamp) -> Registry {
        let mut registry = gauges::collect_gauges(engine, now);
        if engine.state().is_leader {
            self.downtime.lock().register(&mut registry, engine.statuses());
        }
        registry
    }

    pub fn encode(&self, collected: &Registry) -> Result<String, std::fmt::Error> {
        let mut body = String::new();
        text::encode_registry(&mut body, &self.registry)?;
        text::encode(&mut body, collected)?;
        Ok(body)
    }

    fn count_surges(&self, outcome: &str, count: u64) {
        self.surges.get_or_create(&build_labels([("outcome", outcome)])).inc_by(count);
    }
}

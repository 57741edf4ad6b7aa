//! Renders the engine's cache, plans and statuses as gauges, which therefore disappear with their pool or guard.

use std::sync::atomic::AtomicU64;

use disruption_guard_crds::status::{KeptBy, LimitedBy, Severity, State};
use disruption_guard_engine::{
    Engine,
    analysis::{findings::Code, status::StatusUpdate, verdict::Verdict},
    cache::{Claim, Kind},
    policy::pool::{PoolLimits, PoolPlan},
    time::Timestamp,
};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Labels, PREFIX, build_labels};

/// Bounds the series of the labels whose values tenants choose.
const MAX_NAMED_SERIES: usize = 20;

const GUARD_LIMITS: [(&str, LimitedBy, &str); 3] = [
    ("blackout", LimitedBy::Window, "1 while a window closes the pool"),
    ("braking", LimitedBy::Hold, "1 while a tripped brake holds the pool"),
    ("pacing", LimitedBy::Pacing, "1 while recent losses hold the pool below its cap"),
];

pub fn collect_gauges(engine: &Engine, now: Timestamp) -> Registry {
    let mut gauges = Gauges { registry: Registry::with_prefix(PREFIX), engine, now };
    gauges.add_process_gauges();
    if engine.state().is_leader {
        gauges.add_pool_gauges();
        gauges.add_guard_gauges();
    }
    gauges.registry
}

struct Gauges<'a> {
    registry: Registry,
    engine: &'a Engine,
    now: Timestamp,
}

fn convert_count(count: usize) -> f64 {
    u32::try_from(count).unwrap_or(u32::MAX).into()
}

/// Where no enforcing guard has a brake, the allowance is that which the observing guards would set.
fn get_allowance_limits(plan: &PoolPlan) -> &PoolLimits {
    plan.get_limits(plan.enforced.allowance.is_some())
}

impl Gauges<'_> {
    fn add(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.registry.register(name, help, family);
    }

    fn add_for_pools(&mut self, name: &str, help: &str, get_value: impl Fn(&PoolPlan) -> Option<f64>) {
        let plans = self.engine.plans().iter();
        self.add(name, help, plans.filter_map(|(pool, plan)| Some((build_labels([("pool", pool)]), get_value(plan)?))));
    }

    /// `list_series` gives a guard's series, each with its labels other than `guard`.
    fn add_for_guards<I: IntoIterator<Item = (Labels, f64)>>(
        &mut self,
        name: &str,
        help: &str,
        list_series: impl Fn(&StatusUpdate) -> I,
    ) {
        let series = self.engine.statuses().iter().flat_map(|(guard, update)| {
            let guard = build_labels([("guard", &guard.to_string())]);
            list_series(update).into_iter().map(move |(labels, value)| ([guard.clone(), labels].concat(), value))
        });
        self.add(name, help, series);
    }

    fn add_process_gauges(&mut self) {
        let cache = self.engine.cache();
        self.add("leader", "1 on the replica that writes", [(Labels::new(), self.engine.state().is_leader.into())]);
        let watches = Kind::ALL
            .map(|kind| (build_labels([("kind", kind.name())]), cache.get_watch(kind).failure.is_none().into()));
        self.add("watch_up", "1 while the list and watch of a kind succeed", watches);
        let unreadable = cache.unreadable.keys().take(MAX_NAMED_SERIES);
        let unreadable =
            unreadable.map(|(kind, key)| (build_labels([("kind", kind.name()), ("object", &key.to_string())]), 1.));
        self.add("unreadable_object", "1 for an object that cannot be decoded", unreadable);
        let reachable = cache.admission.is_reachable.map(|is_reachable| (Labels::new(), is_reachable.into()));
        self.add("webhook_reachable", "1 while the API server reaches the eviction webhook", reachable);
    }

    fn add_pool_gauges(&mut self) {
        let Self { engine, now, .. } = *self;
        self.add_for_pools("allowance", "Nodes that a pool may lose in one period", |plan| {
            Some(get_allowance_limits(plan).allowance?.nodes.into())
        });
        self.add_for_pools("allowance_remaining", "What is left of the allowance", |plan| {
            Some(get_allowance_limits(plan).allowance?.remaining.into())
        });
        let owners = engine.plans().iter().filter_map(|(pool, plan)| {
            let owner = get_allowance_limits(plan).allowance_owner.as_ref()?;
            Some((build_labels([("pool", pool), ("guard", &owner.to_string())]), 1.))
        });
        self.add("allowance_owner", "1 for the guard whose brake is the tightest on the pool", owners);
        for (name, source, help) in
            GUARD_LIMITS.into_iter().chain([("frozen", LimitedBy::Freeze, "1 while the pool is frozen")])
        {
            self.add_for_pools(name, help, |plan| Some(plan.enforced.is_limited_by(source, now).into()));
        }
        let observed = engine.plans().iter().flat_map(|(pool, plan)| {
            GUARD_LIMITS.map(|(name, source, _)| {
                let is_observed =
                    plan.get_limits(false).is_limited_by(source, now) && !plan.enforced.is_limited_by(source, now);
                (build_labels([("pool", pool), ("limit", name)]), is_observed.into())
            })
        });
        self.add("observed_limit", "1 while guards that only observe would apply a limit", observed);
        self.add_for_pools("windows_written_ahead_seconds", "For how long the pool's entries are complete", |plan| {
            let until = if plan.kept_by == KeptBy::Nothing { now } else { plan.entries.complete_until.max(now) };
            plan.enforced.list_our_limits().next().map(|_| until.duration_since(now).as_secs_f64().floor())
        });
        let list_claims = |plan: &PoolPlan| engine.cache().list_claims_of(&plan.ledger.pool);
        self.add_for_pools("drift_backlog", "Drifted nodes that have yet to go", |plan| {
            Some(convert_count(
                list_claims(plan).filter(|claim| claim.drifted_since.is_some() && claim.deletion.is_none()).count(),
            ))
        });
        self.add_for_pools("longest_drain_seconds", "For how long the pool's oldest drain has run", |plan| {
            Some(
                now.duration_since(list_claims(plan).filter_map(Claim::deleted_at).fold(now, Timestamp::min))
                    .as_secs_f64()
                    .floor(),
            )
        });
    }

    fn add_guard_gauges(&mut self) {
        let (cache, statuses) = (self.engine.cache(), self.engine.statuses());
        let single = |value: f64| [(Labels::new(), value)];
        self.add_for_guards("guard_ready", "1 while the guard's policy is in force", |update| {
            single((update.status.state != Some(State::Degraded)).into())
        });
        let enforcing = cache
            .list_guards()
            .map(|guard| (build_labels([("guard", &guard.key.to_string())]), cache.enforces(guard).into()));
        self.add("guard_enforcing", "1 if the guard enforces, and 0 if it only observes", enforcing);
        self.add_for_guards("workloads", "Workloads by their verdict for a drain", |update| {
            Verdict::NAMES
                .into_iter()
                .zip(update.verdict_counts)
                .map(|(name, count)| (build_labels([("verdict", name)]), count.into()))
        });
        self.add_for_guards("pdb_blocked_workloads", "Workloads whose unready pods block a drain", |update| {
            single(convert_count(update.pdb_blocked_workloads))
        });
        self.add_for_guards("pods_rejected", "Workloads whose new pods an admission webhook rejects", |update| {
            let webhooks = update.rejecting_webhooks.iter().take(MAX_NAMED_SERIES);
            webhooks.map(|(webhook, count)| (build_labels([("webhook", webhook)]), (*count).into())).collect::<Vec<_>>()
        });
        self.add_for_guards("unschedulable_pods", "Guarded pods that no node can take", |update| {
            single(convert_count(update.unschedulable_pods))
        });
        self.add_for_guards("placeholders", "Placeholder pods", |update| {
            let placeholders = update.status.placeholders.unwrap_or_default();
            [("wanted", placeholders.wanted), ("ready", placeholders.ready)]
                .map(|(state, count)| (build_labels([("state", state)]), count.into()))
        });
        let findings = Code::ALL.into_iter().flat_map(|code| {
            [(Severity::Error, "error"), (Severity::Warning, "warning")].map(|(severity, name)| {
                let total: u32 = statuses.values().filter_map(|update| update.findings.get(&(code, severity))).sum();
                (build_labels([("code", code.name()), ("severity", name)]), total.into())
            })
        });
        self.add("findings", "Findings over all guards", findings);
    }
}

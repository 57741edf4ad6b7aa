//! Objects whose fields are at the extremes that the API server accepts: the engine decodes every one, does not panic,
//! converges, and keeps no state for them once they are gone. The test profile has overflow checks on.

mod documents;
mod values;

use std::{collections::HashMap, panic::catch_unwind};

use disruption_guard_crds::amount::Amount;
use disruption_guard_engine::{
    InputEvent,
    analysis::{
        findings::list_cluster_findings,
        forecast::{LossEvent, compute_forecast},
        verdict::{DrainAnalysis, LossAnalysis, Threat, compute_verdict, list_workload_views},
    },
    cache::Kind,
    effect::Effect,
    policy::{
        cleanup::{CleanupScope, plan_cleanup},
        workload::{drain_blockers::DrainBlockers, pdbs::plan_pdbs},
    },
    storage::{Budget, MAX_BUDGETS},
    time::{DAY, MINUTE},
};
use values::Generator;

use crate::fixture::{Fixture, HOUR, SECOND, parse_time};

const SEED_COUNT: u64 = 120;
/// The polls allowed in the ten seconds after every object has changed.
const MAX_POLL_COUNT: usize = 500;
/// The API server's limit on a ConfigMap, and the smallest on any object.
const MAX_OBJECT_BYTES: usize = 1 << 20;

fn create_fixture() -> Fixture {
    Fixture::empty(parse_time("2027-01-04T12:00:00Z"))
}

/// Creates or replaces every generated object, requests the eviction of every pod, and runs for ten seconds.
fn run_round(fixture: &mut Fixture, generator: &mut Generator) {
    generator.now = fixture.now;
    for (kind, name, document) in generator.generate_cluster() {
        fixture.apply(kind, &name, document);
    }
    assert_eq!(fixture.engine.cache().unreadable, [].into());
    let pods: Vec<_> = fixture.objects.keys().filter(|(kind, _)| *kind == Kind::Pod).cloned().collect();
    for (_, pod) in pods {
        fixture.request_eviction(&pod.to_string());
    }
    let poll_count = fixture.run_for(SECOND * 10);
    assert!(poll_count < MAX_POLL_COUNT, "{poll_count} polls");
}

/// Computes everything that the commands show.
fn run_analyses(fixture: &Fixture) {
    let context = fixture.engine.get_context(fixture.now);
    let cache = context.cache;
    assert!(list_cluster_findings(&context).iter().all(|finding| !finding.message.is_empty()));
    let loss = LossAnalysis::new(cache);
    for (name, namespace) in &cache.namespaces {
        let pdbs = plan_pdbs(&context, namespace);
        let drain = DrainAnalysis::new(cache, namespace, &pdbs);
        for view in list_workload_views(cache, name, namespace) {
            for threat in [Threat::Drain, Threat::Deadline, Threat::NodeLoss, Threat::ZoneLoss] {
                assert_ne!(compute_verdict(&drain, &loss, &view, threat).to_json()["verdict"], "Unknown");
            }
        }
    }
    for event in [
        LossEvent::Worst(Amount::Count(1)),
        LossEvent::Worst(Amount::Percent(u32::MAX)),
        LossEvent::Nodes(cache.nodes.keys().take(2).cloned().collect()),
    ] {
        let forecast = compute_forecast(cache, &HashMap::new(), &event);
        assert!(forecast.lost.len() <= cache.nodes.len() && forecast.unplaced.len() <= forecast.displaced);
    }
    let blockers = DrainBlockers::new(&context);
    for node in cache.nodes.keys() {
        assert!(blockers.list_drain_blockers(node).count() <= cache.list_pods_on(node).count() + 1);
    }
    assert!(plan_cleanup(&context, CleanupScope::Uninstall).len() <= fixture.objects.len());
}

/// Enqueues every key again, and asserts that none has anything left to write.
fn assert_converged(fixture: &mut Fixture) {
    fixture.effects.clear();
    fixture.send_event(InputEvent::LeadershipAcquired);
    fixture.reconcile();
    let is_write = |effect: &&Effect| !matches!(effect, Effect::ProbeWebhook(_));
    assert_eq!(fixture.effects.iter().filter(is_write).map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);
}

fn assert_storable(fixture: &Fixture) {
    assert_eq!(fixture.engine.cache().unreadable, [].into());
    assert!(fixture.objects.values().all(|object| object.to_string().len() < MAX_OBJECT_BYTES));
    assert!(fixture.objects.keys().all(|(_, key)| key.name.len() <= 253));
    for name in fixture.list_names(Kind::Pool) {
        let pool = fixture.read_pool(&name);
        let has_end = |entry: &Budget| entry.nodes != "000" || entry.duration.is_some();
        assert!(pool.budgets.len() <= MAX_BUDGETS && pool.list_our_budgets().all(has_end), "{:?}", pool.budgets);
    }
    for deployment in fixture.list_placeholder_deployments() {
        let replicas = deployment["spec"]["replicas"].as_i64().unwrap();
        assert!(i32::try_from(replicas).is_ok(), "{replicas} placeholders");
    }
}

fn check_seed(seed: u64) {
    println!("seed {seed}");
    let (mut fixture, mut generator) = (create_fixture(), Generator::new(seed));
    generator.now = fixture.now;
    // Only an engine that is not yet the leader adopts a stored ledger.
    for (name, document) in generator.generate_ledgers() {
        fixture.apply(Kind::ConfigMap, &name, document);
    }
    fixture.restart_engine();
    for pause in [MINUTE * 3, DAY] {
        run_round(&mut fixture, &mut generator);
        run_analyses(&fixture);
        fixture.advance_clock(pause);
        fixture.run_for(SECOND * 3);
        assert_converged(&mut fixture);
        assert_storable(&fixture);
    }
}

#[test]
fn converges_without_panic_on_extreme_values() {
    let failed_seeds: Vec<_> = (0..SEED_COUNT).filter(|seed| catch_unwind(|| check_seed(*seed)).is_err()).collect();
    assert_eq!(failed_seeds, [0; 0]);
}

/// The length of the engine's `Debug` output, which has every entry of every map.
fn measure_state(fixture: &Fixture) -> usize {
    format!("{:?}", fixture.engine).len()
}

#[test]
fn keeps_no_state_for_deleted_objects() {
    let mut fixture = create_fixture();
    let mut sizes = Vec::new();
    for seed in 0..40 {
        run_round(&mut fixture, &mut Generator::new(seed));
        for (kind, key) in fixture.objects.keys().cloned().collect::<Vec<_>>() {
            fixture.remove(kind, &key.to_string());
        }
        fixture.run_for(MINUTE * 2);
        fixture.advance_clock(HOUR * 2);
        // Settings outlive their ConfigMap, and deleted claims are pruned at the next deletion.
        fixture.apply_settings(&serde_json::json!({}));
        fixture.launch_claim(0);
        fixture.remove_claim(0);
        fixture.run_for(MINUTE * 2);
        sizes.push(measure_state(&fixture));
    }
    // Versions and times gain digits.
    assert!(sizes.iter().all(|size| *size < sizes[0] + 100), "{sizes:?}: {:?}", fixture.engine);
}

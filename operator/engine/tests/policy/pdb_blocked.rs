//! Which of the pods that our PDB blocks on a draining node are surged, and when they are evicted.

use disruption_guard_engine::{cache::Kind, effect::SurgeEndReason, storage::names, time::MINUTE};
use serde_json::{Value, json};

use crate::fixture::{Fixture, SECOND, Setup};

/// `web` has a pod on each of eight nodes, and the first four are draining. The drain has just replaced two pods with
/// unready ones, which exhausts our PDB.
fn create_drain() -> Fixture {
    let mut fixture = Fixture::guarded(8, &json!({}));
    fixture.apply_deployment("web", 8, &json!({}));
    for index in 0..8 {
        fixture.apply_node(index);
        fixture.apply_pod("web", index, true);
    }
    fixture.run_for(MINUTE);
    // Timestamps have whole seconds, and the first evictions follow the deletion within one.
    (0..4).for_each(|index| fixture.drain_node(index));
    (6..8).for_each(|index| fixture.apply_pod("web", index, false));
    fixture.set_allowed_evictions(0);
    fixture
}

fn set_strategy(fixture: &mut Fixture, strategy: &Value) {
    fixture.apply_deployment("web", 8, &json!({"strategy": strategy}));
}

fn set_spread(fixture: &mut Fixture, topology_key: &str) {
    let constraints = json!([{"topologyKey": topology_key, "maxSkew": 1}]);
    fixture.apply_deployment("web", 8, &json!({"template": {"spec": {"topologySpreadConstraints": constraints}}}));
}

fn patch_draining_pods(fixture: &mut Fixture, patch: &Value) {
    (0..4).for_each(|index| fixture.patch(Kind::Pod, &format!("web-{index}"), patch));
}

#[test]
fn surges_blocked_pods_only_as_far_as_rollout_would() {
    let add_volume_claim: Setup = |fixture| {
        let volumes = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
        fixture.apply_deployment("web", 8, &json!({"template": {"spec": {"volumes": volumes}}}));
    };
    let grant_three_evictions: Setup = |fixture| {
        let granted = json!({"web-0": fixture.now, "web-1": fixture.now, "web-2": fixture.now});
        fixture.patch(Kind::Pdb, "web-guard", &json!({"status": {"disruptedPods": granted}}));
    };
    let test_cases: [(&str, Setup, usize); 15] = [
        ("the defaults", |_| {}, 2),
        ("a wide maxSurge", |fixture| set_strategy(fixture, &json!({"rollingUpdate": {"maxSurge": "100%"}})), 4),
        ("Recreate", |fixture| set_strategy(fixture, &json!({"type": "Recreate"})), 0),
        ("one already detached", |fixture| fixture.detach_pod("web-0", "web", fixture.now), 1),
        ("a rollout's extra pods", |fixture| (8..10).for_each(|index| fixture.apply_pod("web", index, false)), 0),
        ("a PDB that allows an eviction", |fixture| fixture.set_allowed_evictions(1), 0),
        ("evictions that the PDB has just granted", grant_three_evictions, 1),
        ("nodes that are not draining", |fixture| (0..4).for_each(|index| fixture.apply_node(index)), 0),
        ("a volume claim", add_volume_claim, 0),
        ("critical pods", |fixture| patch_draining_pods(fixture, &json!({"spec": {"priority": 2_000_000_000}})), 0),
        ("a quota", |fixture| fixture.apply_pod_quota(100, 8), 0),
        ("a spread over zones", |fixture| set_spread(fixture, names::ZONE), 0),
        ("a spread over nodes", |fixture| set_spread(fixture, names::HOSTNAME), 2),
        ("singletons: Allow", |fixture| fixture.apply_guard("shop", &json!({"singletons": "Allow"})), 0),
        ("a guard that observes", |fixture| fixture.apply_guard("shop", &json!({"mode": "Observe"})), 0),
    ];
    for (description, setup, expected) in test_cases {
        let mut fixture = create_drain();
        setup(&mut fixture);
        fixture.reconcile();
        assert_eq!(fixture.count_started_surges(), expected, "{description}");
    }
}

#[test]
fn removes_one_of_several_replicas_only_by_eviction_that_pdb_allows() {
    let mut fixture = create_drain();
    fixture.detach_pod("web-0", "web", fixture.now);
    fixture.rejects_evictions = true;
    (6..9).for_each(|index| fixture.apply_pod("web", index, true));
    fixture.run_for(SECOND);
    assert!(fixture.find_object(Kind::Pod, "web-0").is_some());

    fixture.rejects_evictions = false;
    fixture.set_allowed_evictions(1);
    fixture.reconcile();
    assert_eq!(fixture.find_surge_end("web-0"), Some(SurgeEndReason::WithinPdb));
    assert_eq!(fixture.find_object(Kind::Pod, "web-0"), None);
}

#[test]
fn starts_surges_when_quota_is_deleted() {
    let mut fixture = create_drain();
    fixture.apply_pod_quota(100, 8);
    fixture.run_for(SECOND * 10);
    assert_eq!(fixture.count_started_surges(), 0);
    fixture.remove(Kind::Quota, "quota");
    fixture.reconcile();
    assert_eq!(fixture.count_started_surges(), 2);
}

#[test]
fn starts_surges_when_do_not_disrupt_lapses() {
    let mut fixture = create_drain();
    // The pods started a minute ago.
    patch_draining_pods(&mut fixture, &json!({"metadata": {"annotations": {names::DO_NOT_DISRUPT: "1m30s"}}}));
    fixture.run_for(SECOND * 29);
    assert_eq!(fixture.count_started_surges(), 0);
    fixture.run_for(SECOND);
    assert_eq!(fixture.count_started_surges(), 2);
}

//! When the brake trips, and when the hold ends.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    cache::Kind,
    storage::{Trigger, names},
    time::MINUTE,
};
use serde_json::json;

use crate::fixture::{Fixture, HOUR, SECOND, Setup};

/// The pool has just lost 9 of its 30 nodes, and the only pod of `api` is not Ready.
pub fn create_hold() -> Fixture {
    let mut fixture = Fixture::guarded(30, &json!({}));
    fixture.apply_deployment("api", 1, &json!({}));
    fixture.apply_pod("api", 1, false);
    (1..10).for_each(|index| fixture.remove_claim(index));
    assert_eq!(fixture.reconcile_drift_budget(), Some(0));
    fixture
}

/// Adds the pool `second`, whose one node runs a pod of `deployment`.
pub fn add_second_pool(fixture: &mut Fixture, deployment: &str) {
    let labels = json!({"metadata": {"labels": {names::NODE_POOL: "second"}}});
    fixture.apply_pool("second", &json!([]));
    fixture.apply(Kind::Node, "100", labels.clone());
    fixture.launch_claim(100);
    fixture.patch_claim(100, &labels);
    fixture.apply_pod(deployment, 100, true);
}

#[test]
fn trips_on_pending_pods_only_with_a_loss_and_only_once() {
    let mut fixture = Fixture::guarded(30, &json!({"brake": {"hold": "1m", "maxHold": "1m"}}));
    (0..30).for_each(|index| fixture.apply_unschedulable_pod(&index.to_string()));
    fixture.run_for(MINUTE * 10);
    assert_eq!(fixture.reconcile_holds(), []);
    fixture.remove_claim(1);
    assert_eq!(fixture.reconcile_holds()[0].trigger, Trigger::PendingPods);
    fixture.run_for(SECOND * 61);
    fixture.remove_claim(2);
    assert_eq!(fixture.reconcile_holds(), []);
}

#[test]
fn ends_hold_at_max_hold_without_operator() {
    let fixture = create_hold();
    let budgets = [59, 61, 66].map(|minutes| fixture.get_budget(Reason::Drifted, fixture.now + MINUTE * minutes));
    assert_eq!(budgets, [0, 1, 6].map(Some));
}

#[test]
fn reopens_at_one_node_when_workloads_have_recovered() {
    let mut fixture = create_hold();
    fixture.advance_clock(MINUTE * 20);
    assert_eq!(fixture.reconcile_drift_budget(), Some(0));
    fixture.apply_pod("api", 20, true);
    fixture.run_for(SECOND);
    assert_eq!(fixture.reconcile_drift_budget(), Some(1));
    fixture.run_for(MINUTE * 5);
    assert_eq!((fixture.reconcile_drift_budget(), fixture.reconcile_holds()), (Some(5), vec![]));
}

#[test]
fn never_moves_latest_end_of_hold() {
    let lose_nodes: Setup = |fixture| {
        for index in 30..39 {
            let index = index + u32::try_from(fixture.effects.len()).unwrap() * 10;
            fixture.launch_claim(index);
            fixture.remove_claim(index);
        }
    };
    let test_cases: [(&str, Setup); 5] = [
        ("further losses", lose_nodes),
        ("pending pods", |fixture| (0..30).for_each(|index| fixture.apply_unschedulable_pod(&index.to_string()))),
        ("a longer maxHold", |fixture| fixture.apply_guard("shop", &json!({"brake": {"maxHold": "5h"}}))),
        ("a restart", Fixture::restart_engine),
        ("a deleted ledger", |fixture| fixture.remove(Kind::ConfigMap, "disruption-guard/pool-default")),
    ];
    for (description, setup) in test_cases {
        let mut fixture = create_hold();
        let expected_end = fixture.now + HOUR;
        for minutes in [1, 20, 38] {
            fixture.advance_clock(MINUTE * minutes);
            setup(&mut fixture);
            let ends: Vec<_> = fixture.reconcile_holds().iter().map(|hold| hold.end).collect();
            assert_eq!(ends, [expected_end], "{description}, at {}", fixture.now);
        }
        fixture.run_for(MINUTE * 2);
        assert_eq!(fixture.reconcile_holds(), [], "{description}");
    }
}

#[test]
fn keeps_hold_on_other_pools_when_its_pool_is_deleted() {
    let mut fixture = create_hold();
    add_second_pool(&mut fixture, "web");
    fixture.remove(Kind::Pool, "default");
    fixture.reconcile();
    fixture.restart_engine();
    for (minutes, expected) in [(0, 0), (59, 0), (2, 1)] {
        fixture.advance_clock(MINUTE * minutes);
        fixture.reconcile();
        assert_eq!(fixture.get_pool_budget("second", Reason::Drifted, fixture.now), Some(expected));
    }
    fixture.run_for(MINUTE * 5);
    assert_eq!(fixture.list_names(Kind::ConfigMap), ["pool-second"]);
}

//! Which losses are charged, and what budget they leave to Karpenter.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    analysis::findings::Code, cache::Kind, effect::AuditRecord, storage::Cause, time::MINUTE,
};
use serde_json::json;

use crate::fixture::{Fixture, HOUR, SECOND};

fn list_causes(fixture: &mut Fixture) -> Vec<Cause> {
    fixture.reconcile_ledger().losses.iter().map(|loss| loss.cause).collect()
}

#[test]
fn caps_drift_but_not_empty_nodes_before_any_loss() {
    let mut fixture = Fixture::guarded(30, &json!({}));
    assert_eq!((fixture.reconcile_drift_budget(), fixture.get_budget(Reason::Empty, fixture.now)), (Some(6), None));
}

#[test]
fn subtracts_charge_before_karpenter_stops_counting_its_node() {
    let mut fixture = Fixture::guarded(30, &json!({}));
    fixture.apply_node(1);
    fixture.apply_pod("web", 1, true);
    fixture.disrupt_claim(1, "Drifted");
    fixture.launch_claim(30);
    assert_eq!(fixture.reconcile_drift_budget(), Some(6));
    fixture.delete_claim(1);
    assert_eq!(fixture.reconcile_drift_budget(), Some(6));
    fixture.remove(Kind::Pod, "web-1");
    assert_eq!(fixture.reconcile_drift_budget(), Some(5));
    fixture.run_for(MINUTE * 5);
    assert_eq!(fixture.reconcile_drift_budget(), Some(6));
}

#[test]
fn opens_consolidation_one_validation_period_before_drift() {
    let mut fixture = Fixture::guarded(10, &json!({"brake": {"nodes": 1}}));
    fixture.remove_claim(1);
    for (seconds, drift, consolidation) in [(0, 0, 0), (284, 0, 0), (1, 0, 1), (15, 1, 1)] {
        fixture.run_for(SECOND * seconds);
        let budgets = [Reason::Drifted, Reason::Underutilized].map(|reason| fixture.get_budget(reason, fixture.now));
        assert_eq!(budgets, [Some(drift), Some(consolidation)], "at {}", fixture.now);
    }
}

#[test]
fn restores_drift_budget_when_disruption_is_cancelled() {
    let mut fixture = Fixture::guarded(10, &json!({"brake": {"nodes": 1}}));
    fixture.disrupt_claim(1, "Underutilized");
    assert_eq!(fixture.reconcile_drift_budget(), Some(0));
    fixture.clear_condition(1, "DisruptionReason");
    assert_eq!(fixture.reconcile_drift_budget(), Some(1));
}

#[test]
fn allows_one_node_per_hour_across_restarts() {
    let mut fixture = Fixture::guarded(11, &json!({"brake": {"nodes": 1, "within": "1h"}}));
    (1..11).for_each(|index| fixture.set_condition(index, "Drifted", ""));
    for index in 1..11 {
        assert_eq!(fixture.reconcile_drift_budget(), Some(1), "before node {index}");
        fixture.disrupt_claim(index, "Drifted");
        fixture.remove_claim(index);
        fixture.launch_claim(index + 10);
        fixture.reconcile();
        fixture.advance_clock(HOUR - SECOND);
        fixture.restart_engine();
        assert_eq!(fixture.reconcile_drift_budget(), Some(0), "after node {index}");
        fixture.advance_clock(SECOND);
    }
}

#[test]
fn charges_nothing_for_empty_nodes_and_uninitialized_claims() {
    let mut fixture = Fixture::guarded(40, &json!({}));
    (1..16).for_each(|index| fixture.disrupt_claim(index, "Empty"));
    (16..26).for_each(|index| fixture.clear_condition(index, "Initialized"));
    (1..26).for_each(|index| fixture.remove_claim(index));
    assert_eq!(list_causes(&mut fixture), []);
}

#[test]
fn charges_spot_node_once_when_it_is_not_ready_and_then_deleted() {
    let mut fixture = Fixture::guarded(10, &json!({}));
    fixture.make_spot(1);
    fixture.apply_node(1);
    let ready = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": fixture.now});
    fixture.patch(Kind::Node, "1", &json!({"status": {"conditions": [ready]}}));
    fixture.run_for(SECOND * 30);
    fixture.remove_claim(1);
    assert_eq!(list_causes(&mut fixture), [Cause::NotReady]);
}

#[test]
fn starts_no_hold_when_one_reclaim_follows_exhausted_allowance() {
    let mut fixture = Fixture::guarded(30, &json!({}));
    (1..7).for_each(|index| fixture.disrupt_claim(index, "Drifted"));
    fixture.make_spot(7);
    fixture.remove_claim(7);
    assert_eq!((fixture.reconcile_drift_budget(), fixture.reconcile_holds()), (Some(0), vec![]));
}

#[test]
fn charges_node_once_when_it_drains_for_a_day() {
    let mut fixture = Fixture::guarded(10, &json!({}));
    fixture.delete_claim(1);
    for _ in 0..=25 {
        assert_eq!(fixture.reconcile_holds(), []);
        fixture.advance_clock(HOUR);
    }
    assert_eq!(fixture.reconcile_drift_budget(), Some(2));
    assert_eq!(fixture.records.iter().filter(|record| matches!(record, AuditRecord::LossCharged { .. })).count(), 1);
}

#[test]
fn reports_failing_launches_for_an_hour_without_charging_them() {
    let mut fixture = Fixture::guarded(10, &json!({}));
    for index in 10..13 {
        assert!(!fixture.has_finding(Code::PoolSlowLaunches));
        fixture.launch_claim(index);
        fixture.clear_condition(index, "Initialized");
        fixture.remove_claim(index);
    }
    assert!(fixture.wait_for_finding("shop", Code::PoolSlowLaunches).is_some());
    assert_eq!((list_causes(&mut fixture), fixture.reconcile_drift_budget()), (vec![], Some(2)));
    fixture.advance_clock(HOUR);
    assert_eq!(fixture.wait_for_finding("shop", Code::PoolSlowLaunches), None);
}

/// Two spot reclaims have just used the whole allowance, which is too few to trip the brake.
fn reclaim_allowance(fixture: &mut Fixture, first_index: u32) {
    for index in first_index..first_index + 2 {
        fixture.launch_claim(index);
        fixture.make_spot(index);
        fixture.remove_claim(index);
    }
}

#[test]
fn reserves_one_drift_per_period_when_reclaims_use_the_allowance() {
    let mut fixture = Fixture::guarded(10, &json!({"brake": {"nodes": 2}}));
    (1..5).for_each(|index| fixture.set_condition(index, "Drifted", ""));
    fixture.run_for(MINUTE * 5);
    for index in 1..4 {
        reclaim_allowance(&mut fixture, index * 10);
        assert_eq!((fixture.reconcile_drift_budget(), fixture.reconcile_holds()), (Some(1), vec![]));
        assert_eq!(fixture.get_budget(Reason::Underutilized, fixture.now), Some(0));
        assert!(fixture.wait_for_finding("shop", Code::DriftStarved).unwrap().contains("spot reclaims"));
        fixture.disrupt_claim(index, "Drifted");
        fixture.remove_claim(index);
        assert_eq!(fixture.reconcile_drift_budget(), Some(0));
        fixture.run_for(MINUTE * 5);
    }
}

#[test]
fn reserves_no_drift_until_a_drifted_node_has_waited_one_period() {
    for (drift_minutes, expected) in [(None, 0), (Some(4), 0), (Some(5), 1)] {
        let mut fixture = Fixture::guarded(10, &json!({"brake": {"nodes": 2}}));
        if let Some(minutes) = drift_minutes {
            fixture.set_condition(1, "Drifted", "");
            fixture.run_for(MINUTE * minutes);
        }
        reclaim_allowance(&mut fixture, 10);
        assert_eq!(fixture.reconcile_drift_budget(), Some(expected), "drifted for {drift_minutes:?} minutes");
        assert_eq!(fixture.wait_for_finding("shop", Code::DriftStarved).is_some(), expected == 1);
    }
}

//! When our PDB is relaxed for a workload whose permanently unready pods keep it at zero.

use disruption_guard_engine::{analysis::findings::Code, cache::Kind, time::MINUTE};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, HOUR, SECOND, Setup},
    pdbs::get_bound,
};

/// The last of the `replicas` pods of `web` has been unready for ten minutes, and keeps our PDB at zero.
fn create_block(replicas: u32, pod_budget: &Value, setup: Setup) -> Fixture {
    let mut fixture = Fixture::guarded(5, &json!({"podBudget": pod_budget}));
    fixture.apply_deployment("web", replicas, &json!({}));
    (0..replicas).for_each(|index| fixture.apply_pod("web", index, index + 1 < replicas));
    setup(&mut fixture);
    fixture.reconcile();
    fixture.set_allowed_evictions(0);
    fixture.run_for(MINUTE * 10);
    fixture
}

fn get_min_available(fixture: &Fixture) -> Option<u64> {
    get_bound(fixture, "web-guard")["minAvailable"].as_u64()
}

#[test]
fn relaxes_pdb_after_timeout_only_when_that_is_safe_or_requested() {
    let make_quorum: Setup = |fixture| fixture.convert_to_stateful_set("web");
    let add_volume_claim: Setup = |fixture| {
        let volumes = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
        fixture.apply_deployment("web", 2, &json!({"template": {"spec": {"volumes": volumes}}}));
    };
    let crash_loop: Setup = |fixture| {
        let statuses = json!([{"ready": false, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
        fixture.patch(Kind::Pod, "web-1", &json!({"status": {"containerStatuses": statuses}}));
    };
    let test_cases: [(_, _, _, Setup, _); 9] = [
        ("active and standby", 2, None, |_| {}, Some(60)),
        ("two active and one standby", 3, None, |_| {}, Some(60)),
        ("a shorter timeout", 2, Some("5m"), |_| {}, Some(5)),
        ("a timeout of zero", 2, Some("0s"), |_| {}, None),
        ("a quorum", 3, None, make_quorum, None),
        ("a quorum with its own timeout", 3, Some("30m"), make_quorum, Some(30)),
        ("a volume claim", 2, None, add_volume_claim, None),
        ("a crash loop", 2, None, crash_loop, None),
        ("a crash loop with its own timeout", 2, Some("30m"), crash_loop, Some(30)),
    ];
    for (description, replicas, block_timeout, setup, expected_minutes) in test_cases {
        let mut fixture = create_block(replicas, &json!({"blockTimeout": block_timeout}), setup);
        let message = fixture.wait_for_finding("shop", Code::PdbBlocks).expect(description);
        assert_eq!(message.contains("never times out"), expected_minutes.is_none(), "{description}");

        fixture.set_condition(0, "Drifted", "");
        fixture.run_for(MINUTE * expected_minutes.unwrap_or(120) - SECOND);
        assert_eq!(get_min_available(&fixture), None, "{description}");
        assert_eq!(fixture.engine.statuses().values().next().unwrap().pdb_blocked_workloads, 1, "{description}");
        fixture.run_for(SECOND);
        assert_eq!(get_min_available(&fixture), expected_minutes.map(|_| u64::from(replicas) - 2), "{description}");
    }
}

#[test]
fn starts_timeout_when_node_of_ready_pod_is_disrupted() {
    let test_cases: [(&str, Setup, Option<u64>); 5] = [
        ("no disruption", |_| {}, None),
        ("drift of the standby's node", |fixture| fixture.set_condition(1, "Drifted", ""), None),
        ("a deleted claim", |fixture| fixture.delete_claim(0), Some(0)),
        ("a deleted node", |fixture| fixture.drain_node(0), Some(0)),
        ("a cordon", |fixture| fixture.patch(Kind::Node, "0", &json!({"spec": {"unschedulable": true}})), Some(0)),
    ];
    for (description, setup, expected) in test_cases {
        let mut fixture = create_block(2, &json!({}), |_| {});
        setup(&mut fixture);
        fixture.run_for(HOUR);
        assert_eq!((get_min_available(&fixture), fixture.count_started_surges()), (expected, 0), "{description}");
    }
}

#[test]
fn keeps_pdb_when_only_surplus_pod_is_unready() {
    let mut fixture = create_block(3, &json!({}), |fixture| fixture.apply_pod("web", 3, true));
    fixture.set_condition(0, "Drifted", "");
    fixture.run_for(HOUR * 2);
    assert_eq!(get_bound(&fixture, "web-guard"), json!({"maxUnavailable": "25%"}));
}

/// Two of three pods are Ready, both on drifted nodes, and the timeout has passed.
fn create_relaxed_pdb() -> Fixture {
    let mut fixture = create_block(3, &json!({}), |_| {});
    (0..2).for_each(|index| fixture.set_condition(index, "Drifted", ""));
    fixture.run_for(HOUR);
    assert_eq!(get_min_available(&fixture), Some(1));
    fixture
}

#[test]
fn keeps_last_ready_pod_when_replacement_stays_unready() {
    let mut fixture = create_relaxed_pdb();
    fixture.remove(Kind::Pod, "web-0");
    fixture.apply_pod("web", 3, false);
    fixture.run_for(HOUR * 2);
    fixture.restart_engine();
    fixture.reconcile();
    assert_eq!(get_min_available(&fixture), Some(1));
}

#[test]
fn restores_pdb_when_block_ends() {
    let test_cases: [(&str, Setup); 2] = [
        ("every pod is Ready", |fixture| fixture.apply_pod("web", 2, true)),
        ("the drift is reverted", |fixture| (0..2).for_each(|index| fixture.clear_condition(index, "Drifted"))),
    ];
    for (description, setup) in test_cases {
        let mut fixture = create_relaxed_pdb();
        setup(&mut fixture);
        fixture.reconcile();
        assert_eq!(get_bound(&fixture, "web-guard"), json!({"maxUnavailable": "25%"}), "{description}");
    }
}

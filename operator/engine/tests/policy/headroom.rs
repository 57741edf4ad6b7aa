//! How many placeholders a guard gets, and when the scheduler-retry placeholder exists.

use disruption_guard_engine::{analysis::findings::Code, cache::Kind, time::MINUTE};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, SECOND},
    launch_ahead::create_drifting_pool,
};

/// Runs for a second, and returns the replicas of each placeholder Deployment in ascending order.
fn wait_for_counts(fixture: &mut Fixture) -> Vec<u64> {
    fixture.run_for(SECOND);
    let deployments = fixture.list_placeholder_deployments();
    let mut counts: Vec<_> = deployments.map(|deployment| deployment["spec"]["replicas"].as_u64().unwrap()).collect();
    counts.sort_unstable();
    counts
}

#[test]
fn applies_largest_entry_in_each_group() {
    let mut fixture = Fixture::guarded(3, &json!({"headroom": [{"size": "30%"}, {"size": 2}]}));
    fixture.apply_deployment("api", 11, &json!({}));
    fixture.apply_deployment("batch", 1, &json!({"template": {"spec": {"nodeSelector": {"kind": "batch"}}}}));
    assert_eq!(wait_for_counts(&mut fixture), [2, 4]);
}

#[test]
fn keeps_peak_for_its_period() {
    let mut fixture = Fixture::guarded(3, &json!({"headroom": [{"holdPeak": "10m"}]}));
    for (replicas, expected) in [(8, 0), (22, 0), (10, 12), (25, 0), (9, 16)] {
        fixture.run_for(SECOND * 29);
        fixture.apply_deployment("api", replicas, &json!({}));
        assert_eq!(wait_for_counts(&mut fixture).iter().sum::<u64>(), expected, "at {replicas} replicas");
    }
    fixture.restart_engine();
    assert_eq!(wait_for_counts(&mut fixture), [16]);
    fixture.run_for(MINUTE * 10);
    assert_eq!(wait_for_counts(&mut fixture), [0; 0]);
}

#[test]
fn truncates_headroom_at_namespace_limit() {
    let mut fixture = Fixture::guarded(3, &json!({"headroom": [{"size": 40}]}));
    fixture.apply_deployment("api", 2, &json!({}));
    assert_eq!(wait_for_counts(&mut fixture), [32]);
    assert!(fixture.wait_for_finding("shop", Code::GuardOverLimit).unwrap().contains("room for 32"));
}

fn has_scheduler_retry_placeholder(fixture: &Fixture) -> bool {
    let is_retry = |deployment: &Value| {
        let requests = &deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"];
        deployment["spec"]["replicas"] == 1 && *requests == json!({})
    };
    fixture.list_placeholder_deployments().any(is_retry)
}

#[test]
fn retries_scheduler_only_while_nominated_pod_waits_in_cluster_with_placeholders() {
    let with_headroom = || Fixture::guarded(1, &json!({"headroom": [{"size": 1}]}));
    let active_seconds = [3, 4, 13, 14];
    for (description, mut fixture, nominated_node, expected) in [
        ("headroom", with_headroom(), "0", &active_seconds[..]),
        ("a pod that is not nominated", with_headroom(), "", &[]),
        ("no placeholders", Fixture::guarded(1, &json!({})), "0", &[]),
        ("launch-ahead placeholders", create_drifting_pool(), "0", &active_seconds),
    ] {
        fixture.apply_unschedulable_pod("other/api");
        fixture.patch(Kind::Pod, "other/api", &json!({"status": {"nominatedNodeName": nominated_node}}));
        let is_active = |_: &u32| {
            fixture.run_for(SECOND);
            has_scheduler_retry_placeholder(&fixture)
        };
        assert_eq!((1..=20).filter(is_active).collect::<Vec<_>>(), expected, "{description}");
        fixture.run_for(SECOND * 283);
        assert!(!has_scheduler_retry_placeholder(&fixture), "{description}");
    }
}

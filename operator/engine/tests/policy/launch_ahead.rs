//! Which nodes are launched ahead of a drift, and for how long empty nodes are kept for it.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{cache::Kind, storage::names, time::MINUTE};
use serde_json::{Value, json};

use crate::fixture::{Fixture, SECOND, Setup};

fn apply_requesting_pod(fixture: &mut Fixture, name: &str, node_index: u32, requests: &Value, mut spec: Value) {
    spec["nodeName"] = json!(node_index.to_string());
    spec["containers"] = json!([{"resources": {"requests": requests}}]);
    fixture.apply(Kind::Pod, name, json!({"spec": spec}));
}

/// The claim was created and launched now, and is not initialized.
fn start_launch(fixture: &mut Fixture, index: u32) {
    fixture.launch_claim(index);
    fixture.patch_claim(index, &json!({"metadata": {"creationTimestamp": fixture.now}, "status": {"conditions": []}}));
    fixture.set_condition(index, "Launched", "");
}

/// Nodes 0 to 7 are drifted, oldest first. Node 8 is new and up, and Karpenter waits for node 9 to replace node 0.
pub fn create_drifting_pool() -> Fixture {
    let mut fixture = Fixture::guarded(10, &json!({"brake": {"nodes": 8}}));
    for index in 0..8 {
        fixture.apply_node(index);
        apply_requesting_pod(&mut fixture, &format!("api-{index}"), index, &json!({"cpu": 6}), json!({}));
        fixture.set_condition(index, "Drifted", "");
        fixture.advance_clock(SECOND);
    }
    start_launch(&mut fixture, 8);
    fixture.set_condition(8, "Initialized", "");
    fixture.advance_clock(SECOND);
    fixture.disrupt_claim(0, "Drifted");
    start_launch(&mut fixture, 9);
    fixture.reconcile();
    fixture.advance_clock(SECOND * 3);
    fixture
}

fn get_replaced_claim(deployment: &Value) -> &str {
    deployment["metadata"]["labels"][names::LAUNCH_AHEAD_FOR].as_str().unwrap()
}

#[test]
fn launches_ahead_only_for_nodes_that_may_be_disrupted_now() {
    let reject_cap: Setup = |fixture| {
        fixture.rejects_pool_writes = true;
        fixture.apply_pool("default", &json!([]));
    };
    let add_blackout: Setup = |fixture| {
        let blackouts = json!([{"from": "12:21", "to": "13:00"}]);
        fixture.apply_guard("shop", &json!({"brake": {"nodes": 8}, "timeZone": "UTC", "blackouts": blackouts}));
    };
    let lose_five_nodes: Setup = |fixture| {
        for index in 10..15 {
            fixture.launch_claim(index);
            fixture.remove_claim(index);
        }
    };
    let fill_budget_list: Setup = |fixture| fixture.apply_pool("default", &json!(vec![json!({"nodes": "9"}); 49]));
    let add_gpu_pod: Setup =
        |fixture| apply_requesting_pod(fixture, "model", 1, &json!({"nvidia.com/gpu": 1}), json!({}));
    let test_cases: [(&str, Setup, &str); 22] = [
        ("the defaults", |_| {}, "1234"),
        ("launchAhead: 2", |fixture| fixture.apply_settings(&json!({"launchAhead": 2})), "12"),
        ("launchAhead: 0", |fixture| fixture.apply_settings(&json!({"launchAhead": 0})), ""),
        ("a small allowance", |fixture| fixture.apply_guard("shop", &json!({"brake": {"nodes": 3}})), "12"),
        ("other losses", lose_five_nodes, "12"),
        ("the last nodes", |fixture| (4..8).for_each(|index| fixture.clear_condition(index, "Drifted")), "12"),
        ("the pool's own budget", |fixture| fixture.apply_pool("default", &json!([{"nodes": "2"}])), "1"),
        ("one node at a time", |fixture| fixture.apply_pool("default", &json!([{"nodes": "1"}])), ""),
        ("a list with no room for our entries", fill_budget_list, ""),
        ("a lead time about to begin", add_blackout, ""),
        ("no brake", |fixture| fixture.apply_guard("shop", &json!({"brake": {"enabled": false}})), ""),
        ("a guard that observes", |fixture| fixture.apply_guard("shop", &json!({"mode": "Observe"})), ""),
        ("a pool that rejects our cap", reject_cap, ""),
        ("no new node is initialized", |fixture| fixture.clear_condition(8, "Initialized"), ""),
        ("the replacement is initialized", |fixture| fixture.set_condition(9, "Initialized", ""), ""),
        ("Karpenter has launched for the placeholders", |fixture| start_launch(fixture, 10), ""),
        ("Karpenter has not launched for them in time", |fixture| _ = fixture.run_for(SECOND * 17), ""),
        ("Karpenter replaces several nodes by itself", |fixture| fixture.disrupt_claim(7, "Drifted"), ""),
        ("Karpenter waits for no replacement", |fixture| fixture.delete_claim(0), ""),
        ("a reboot in place", |fixture| fixture.set_condition(0, "Rebooting", ""), ""),
        ("a pod with do-not-disrupt", |fixture| fixture.apply_do_not_disrupt_pod(2, "true"), "1345"),
        ("a GPU", add_gpu_pod, "2345"),
    ];
    for (description, setup, expected) in test_cases {
        let mut fixture = create_drifting_pool();
        setup(&mut fixture);
        fixture.reconcile();
        let mut claims: Vec<_> = fixture.list_placeholder_deployments().map(get_replaced_claim).collect();
        claims.sort_unstable();
        assert_eq!(claims.concat(), expected, "{description}");
    }
}

#[test]
fn combines_requests_and_placement_of_all_pods_on_node() {
    let mut fixture = create_drifting_pool();
    fixture.patch(Kind::Node, "1", &json!({"metadata": {"labels": {names::ZONE: "b"}}}));
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]});
    let node_affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    for (name, requests, spec) in [
        ("arm", json!({"cpu": 1, "memory": "1Gi"}), json!({"affinity": {"nodeAffinity": node_affinity}})),
        ("disk", json!({"cpu": "500m"}), json!({"nodeSelector": {"disk": "ssd"}})),
        ("tolerant", json!({"cpu": 9}), json!({"tolerations": [{"operator": "Exists"}]})),
    ] {
        apply_requesting_pod(&mut fixture, name, 1, &requests, spec);
    }
    fixture.reconcile();

    let deployment = fixture.list_placeholder_deployments().find(|deployment| get_replaced_claim(deployment) == "1");
    let spec = &deployment.unwrap()["spec"]["template"]["spec"];
    assert_eq!(spec["containers"][0]["resources"]["requests"], json!({"cpu": "7500m", "memory": "1Gi"}));
    assert_eq!(spec["nodeSelector"], json!({"disk": "ssd", names::NODE_POOL: "default", names::ZONE: "b"}));
    assert_eq!((&spec["affinity"]["nodeAffinity"], &spec["tolerations"]), (&node_affinity, &json!([])));
}

#[test]
fn keeps_empty_nodes_only_while_drift_progresses() {
    let mut fixture = create_drifting_pool();
    fixture.reconcile();
    let budgets = [0, 9, 11].map(|minutes| fixture.get_budget(Reason::Empty, fixture.now + MINUTE * minutes));
    assert_eq!(budgets, [Some(0), Some(0), None]);

    (1..8).for_each(|index| fixture.clear_condition(index, "Drifted"));
    fixture.reconcile();
    assert_eq!(fixture.get_budget(Reason::Empty, fixture.now), None);
}

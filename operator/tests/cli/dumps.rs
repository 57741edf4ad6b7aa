//! `status` and `what-if` on a saved cluster in the middle of an incident.

use serde_json::{Value, json};

use crate::{objects::*, run_on};

fn build_incident() -> Vec<Value> {
    let freeze = json!({"id": "f1a2b3", "by": "ana", "why": "INC-12", "start": get_time_at_minute(-5), "end": get_time_at_minute(55)});
    let written = |nodes: &str, schedule: &str, duration: &str, reasons: &[&str]| json!({"nodes": nodes, "schedule": schedule, "duration": duration, "reasons": reasons});
    let budgets = json!([
        {"nodes": "50%"},
        written("000", "54 2 8 3 *", "61m", &["Drifted", "Underutilized", "Empty"]),
        written("000", "49 2 8 3 *", "61m", &["Drifted", "Underutilized"]),
    ]);
    let annotations = json!({"disruptionguard.dev/orders": json!({"freezes": [freeze]}).to_string()});
    let loss = |node: &str| json!({"claim": node, "node": node, "cause": "Spot", "at": get_time_at_minute(-10), "state": "Lost"});
    let hold = json!({
        "guards": ["shop/shop"], "trigger": "Losses", "within": "PT5M",
        "since": get_time_at_minute(-10), "earliestEnd": get_time_at_minute(5), "end": get_time_at_minute(50),
    });
    let zone =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["zone-a"]}]}]});
    let volume = json!({"claimRef": {"namespace": "shop", "name": "data"}, "nodeAffinity": {"required": zone}});
    let database =
        build_deployment("db", 1).pod_spec(json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}));
    let exhausted = json!({"status": {"observedGeneration": 1, "disruptionsAllowed": 0}});
    let lease = json!({"holderIdentity": "operator", "renewTime": get_time_at_minute(-3), "leaseDurationSeconds": 15});
    let ready = json!({"type": "Ready", "status": "True", "reason": "InForce", "message": "", "lastTransitionTime": get_time_at_minute(-99)});
    let objects = vec![
        merge_patch(build_pool(budgets), json!({"metadata": {"annotations": annotations}})),
        merge_patch(build_guard(json!({})), json!({"status": {"observedGeneration": 0, "conditions": [ready]}})),
        build_ledger(json!({"size": 4, "losses": [loss("c1"), loss("c2"), loss("c3")], "holds": [hold]})),
        build_claim("a1", "720h", &[("Drifted", "", -30)]),
        build_claim("a2", "720h", &[("Drifted", "", -30), ("DisruptionReason", "Drifted", -12)]),
        build_claim("b1", "720h", &[]),
        build_claim("b2", "720h", &[]),
        merge_patch(build_pdb("web", "web", json!({"maxUnavailable": 1})), exhausted),
        build_object("v1", "PersistentVolume", "disk", volume),
        build_object("coordination.k8s.io/v1", "Lease", "disruption-guard", lease),
    ];
    [
        objects,
        ["a1", "a2", "b1", "b2"].map(build_node).into(),
        build_running_workload(build_deployment("web", 4).cpu("1200m"), &["a1", "a2", "b1"]),
        build_running_workload(build_deployment("api", 2), &["b1", "b2"]),
        build_running_workload(build_deployment("cart", 3), &["b2"]),
        build_running_workload(database.pod_annotation("karpenter.sh/do-not-disrupt", "true"), &["a1"]),
    ]
    .concat()
}

#[test]
fn renders_status_during_incident() {
    insta::assert_snapshot!("status", run_on("status --time-zone Asia/Seoul", &build_incident()).stdout);
    insta::assert_snapshot!("status_json", run_on("status -o json", &build_incident()).stdout);
}

#[test]
fn reports_stored_budgets_when_entries_are_unwritten() {
    let mut objects = build_incident();
    objects[0]["spec"]["disruption"]["budgets"] = json!([]);
    let drifted = &run_on("status -o json", &objects).json()["pools"][0]["budgets"][0];
    assert_eq!((&drifted["allowed"], &drifted["unwritten"]), (&Value::Null, &json!(0)));
}

#[test]
fn renders_affected_services_volumes_and_capacity() {
    insta::assert_snapshot!("what_if", run_on("what-if --zone zone-a", &build_incident()).stdout);
    insta::assert_snapshot!("what_if_json", run_on("what-if --node a1 -o json", &build_incident()).stdout);
    insta::assert_snapshot!("what_if_worst", run_on("what-if --lose 30%", &build_incident()).stdout);
    let typo = run_on("what-if --zone zone-x", &build_incident());
    assert!(typo.code == 2 && typo.stderr.contains("zone-a, zone-b"), "{typo:?}");
}

#[test]
fn counts_capacity_only_on_eligible_nodes() {
    let taint = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    let cases = [
        (build_deployment("web", 2), json!({}), 0),
        (build_deployment("web", 2).cpu("1500m"), json!({}), 1),
        (build_deployment("web", 2).one_per_node(), json!({}), 1),
        (build_deployment("web", 2).pod_spec(json!({"nodeSelector": {ZONE: "zone-a"}})), json!({}), 1),
        (build_deployment("web", 2), json!({"spec": {"unschedulable": true}}), 1),
        (build_deployment("web", 2), taint.clone(), 1),
        (build_deployment("web", 2).pod_spec(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})), taint, 0),
    ];
    for (index, (workload, change, unplaced)) in cases.into_iter().enumerate() {
        let objects = [
            build_running_workload(workload, &["a1", "b1"]),
            vec![build_node("a1"), merge_patch(build_node("b1"), change)],
        ]
        .concat();
        let room = &run_on("what-if --node a1 -o json", &objects).json()["room"];
        assert_eq!(room["unplaced"].as_array().unwrap().len(), unplaced, "case {index}");
    }
}

#[test]
fn predicts_no_recovery_when_fail_closed_webhook_is_lost() {
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]});
    let webhook =
        json!({"name": "inject", "rules": [rule], "clientConfig": {"service": {"namespace": "shop", "name": "mesh"}}});
    let configuration =
        build_object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mesh", json!(null));
    let objects = [
        vec![
            build_node("a1"),
            build_node("b1"),
            build_service("mesh"),
            merge_patch(configuration, json!({"webhooks": [webhook]})),
        ],
        build_running_workload(build_deployment("mesh", 1), &["a1"]),
        build_running_workload(build_deployment("web", 2), &["a1", "b1"]),
    ]
    .concat();
    let forecast = run_on("what-if --node a1 -o json", &objects).json();
    let outcomes = [0, 1].map(|index| (&forecast["services"][index]["name"], &forecast["services"][index]["outcome"]));
    assert_eq!(json!(outcomes), json!([["mesh", "Down"], ["web", "CannotRecover"]]));
    assert_eq!(forecast["admissionWebhooks"], json!(["inject"]));
    assert_eq!(run_on("what-if --node b1 -o json", &objects).json()["services"], json!([]));
}

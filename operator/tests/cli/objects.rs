//! Objects that no finding applies to, for a test to change in one way.

use disruption_guard_e2e::{Pool, Workload};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub const ZONE: &str = "topology.kubernetes.io/zone";

/// That many minutes after the tests' time.
pub fn get_time_at_minute(minutes: i64) -> Timestamp {
    crate::NOW.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes)
}

pub fn merge_patch(object: impl Into<Value>, change: Value) -> Value {
    let mut object = object.into();
    json_patch::merge(&mut object, &{ change });
    object
}

pub fn build_object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "shop", "name": name}});
    object["spec"] = spec;
    object
}

pub fn build_guard(spec: Value) -> Value {
    disruption_guard_e2e::guard("shop", "shop", spec)
}

pub fn build_pool(budgets: Value) -> Value {
    Pool::new("default").consolidate_after("5m").budgets(budgets).into()
}

pub fn build_deployment(name: &str, replicas: u32) -> Workload {
    let spread = json!([{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}]);
    let lifecycle = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}});
    Workload::deployment("shop", name, replicas)
        .pod_spec(json!({"topologySpreadConstraints": spread}))
        .container(lifecycle)
}

pub fn build_pdb(name: &str, app: &str, bound: Value) -> Value {
    build_object(
        "policy/v1",
        "PodDisruptionBudget",
        name,
        merge_patch(json!({"selector": {"matchLabels": {"app": app}}}), bound),
    )
}

pub fn build_service(app: &str) -> Value {
    build_object("v1", "Service", app, json!({"selector": {"app": app}}))
}

pub fn build_conditions(conditions: &[(&str, &str, i64)]) -> Value {
    let each = conditions.iter().map(|(kind, reason, since)| {
        json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": get_time_at_minute(*since)})
    });
    json!({"conditions": each.collect::<Vec<_>>()})
}

/// Its zone is the first letter of its name.
pub fn build_node(name: &str) -> Value {
    let labels = json!({ZONE: format!("zone-{}", &name[..1]), "kubernetes.io/hostname": name, "karpenter.sh/nodepool": "default"});
    let status = json!({"allocatable": {"cpu": 2, "memory": "8Gi", "pods": 110}});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

/// The claim of that node, launched a day ago.
pub fn build_claim(node: &str, expire_after: &str, extra: &[(&str, &str, i64)]) -> Value {
    let metadata = json!({"name": node, "creationTimestamp": get_time_at_minute(-1440), "labels": {"karpenter.sh/nodepool": "default"}});
    let status =
        merge_patch(build_conditions(&[&[("Initialized", "", -1438)], extra].concat()), json!({"nodeName": node}));
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": {"expireAfter": expire_after}, "status": status})
}

/// The workload, and a Ready pod of it on each of `nodes`.
pub fn build_running_workload(workload: Workload, nodes: &[&str]) -> Vec<Value> {
    let workload = Value::from(workload);
    let (name, template) = (workload["metadata"]["name"].as_str().unwrap(), &workload["spec"]["template"]);
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-1a"), "controller": true});
    let pods = nodes.iter().enumerate().map(|(index, node)| {
        let metadata = json!({"labels": {"pod-template-hash": "1a"}, "ownerReferences": [owner]});
        let pod = merge_patch(
            build_object("v1", "Pod", &format!("{name}-{index}"), json!({"nodeName": node})),
            template.clone(),
        );
        merge_patch(pod, json!({"metadata": metadata, "status": build_conditions(&[("Ready", "", -60)])}))
    });
    pods.chain([workload.clone()]).collect()
}

pub fn build_ledger(ledger: Value) -> Value {
    let metadata = json!({"namespace": "disruption-guard", "name": "pool-default"});
    let data = json!({"ledger.json": merge_patch(ledger, json!({"pool": "default"})).to_string()});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

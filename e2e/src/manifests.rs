//! Builders for the objects that scenarios apply. Each wraps JSON, and `with` sets any field that has no method.

use serde_json::{Value, json};

/// Merges `change` into `target` as a JSON merge patch does.
pub(crate) fn merge(target: &mut Value, change: Value) {
    match (target.as_object_mut(), change) {
        (Some(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    fields.remove(&key);
                } else {
                    merge(fields.entry(key).or_insert(Value::Null), change);
                }
            }
        }
        (_, change) => *target = change,
    }
}

pub fn guard(namespace: &str, name: &str, spec: Value) -> Value {
    let mut guard = json!({
        "apiVersion": "disruptionguard.dev/v1alpha1",
        "kind": "DisruptionGuard",
        "metadata": {"namespace": namespace, "name": name},
    });
    guard["spec"] = spec;
    guard
}

/// A NodePool of on-demand nodes with 8 cores (7.9 allocatable) and 32 GiB, in three zones. Unless told otherwise it
/// omits `budgets`, never consolidates and never expires.
#[derive(Clone, Debug)]
pub struct Pool(Value);

impl Pool {
    pub fn new(name: &str) -> Self {
        Self(json!({
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "metadata": {"name": name},
            "spec": {
                "disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "Never"},
                "template": {"spec": {
                    "expireAfter": "Never",
                    "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
                }},
            },
        }))
        .capacity_type("on-demand")
    }

    pub fn with(mut self, change: Value) -> Self {
        merge(&mut self.0, change);
        self
    }

    pub fn budgets(mut self, budgets: Value) -> Self {
        self.0["spec"]["disruption"]["budgets"] = budgets;
        self
    }

    pub fn consolidate_after(self, duration: &str) -> Self {
        self.with(json!({"spec": {"disruption": {"consolidateAfter": duration}}}))
    }

    pub fn expire_after(self, duration: &str) -> Self {
        self.with(json!({"spec": {"template": {"spec": {"expireAfter": duration}}}}))
    }

    /// `spot` or `on-demand`.
    pub fn capacity_type(self, capacity_type: &str) -> Self {
        let requirement = json!({"key": "karpenter.sh/capacity-type", "operator": "In", "values": [capacity_type]});
        self.with(json!({"spec": {"template": {"spec": {"requirements": [requirement]}}}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }
}

/// A Deployment or a StatefulSet whose pods are labelled `app: <name>` and request 100m and 128Mi.
#[derive(Clone, Debug)]
pub struct Workload(Value);

impl Workload {
    pub fn deployment(namespace: &str, name: &str, replicas: u32) -> Self {
        Self(json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": {"app": name}},
                "template": {
                    "metadata": {"labels": {"app": name}},
                    "spec": {"containers": [{
                        "name": "app",
                        "image": "example.invalid/app:1",
                        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
                        "readinessProbe": {"tcpSocket": {"port": 8080}},
                    }]},
                },
            },
        }))
    }

    pub fn stateful_set(namespace: &str, name: &str, replicas: u32) -> Self {
        let spec = json!({"serviceName": name, "podManagementPolicy": "Parallel"});
        Self::deployment(namespace, name, replicas).with(json!({"kind": "StatefulSet", "spec": spec}))
    }

    pub fn with(mut self, change: Value) -> Self {
        merge(&mut self.0, change);
        self
    }

    pub fn pod_spec(mut self, change: Value) -> Self {
        merge(&mut self.0["spec"]["template"]["spec"], change);
        self
    }

    pub fn container(mut self, change: Value) -> Self {
        merge(&mut self.0["spec"]["template"]["spec"]["containers"][0], change);
        self
    }

    pub fn cpu(self, request: &str) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": request}}}))
    }

    pub fn pod_label(self, key: &str, value: &str) -> Self {
        self.with(json!({"spec": {"template": {"metadata": {"labels": {key: value}}}}}))
    }

    pub fn pod_annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"spec": {"template": {"metadata": {"annotations": {key: value}}}}}))
    }

    /// Overrides the cluster's pod readiness delay for these pods.
    pub fn ready_after(self, seconds: u64) -> Self {
        self.pod_annotation("e2e.disruptionguard.dev/ready-after", &format!("{seconds}s"))
    }

    /// Overrides the cluster's pod stop delay for these pods.
    pub fn stop_after(self, seconds: u64) -> Self {
        self.pod_annotation("e2e.disruptionguard.dev/stop-after", &format!("{seconds}s"))
    }

    pub fn on_pool(self, pool: &str) -> Self {
        self.pod_spec(json!({"nodeSelector": {"karpenter.sh/nodepool": pool}}))
    }

    /// Adds a required pod anti-affinity, so that the workload needs one node per replica.
    pub fn one_per_node(self) -> Self {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": self.0["spec"]["selector"]});
        self.pod_spec(
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
        )
    }
}

impl From<Pool> for Value {
    fn from(pool: Pool) -> Self {
        pool.0
    }
}

impl From<Workload> for Value {
    fn from(workload: Workload) -> Self {
        workload.0
    }
}

//! A Deployment or a StatefulSet, whose pods run on one pool.

use disruption_guard_engine::{
    cache::Kind,
    storage::{Key, Name, names},
};
use serde_json::{Value, json};

use super::{GRACE_PERIOD, Resource};
use crate::clock::Seconds;

/// The document shows only `kind`, `replicas` and `pool`. The other fields determine how its pods behave.
#[derive(Clone, PartialEq)]
pub struct Workload {
    pub kind: Kind,
    pub replicas: u32,
    pub pool: Name,
    pub startup_duration: Seconds,
    /// No pod turns Ready before this time.
    pub broken_until: Seconds,
    /// No pod is scheduled before this time.
    pub unschedulable_until: Seconds,
}

impl Resource for Workload {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn to_json(&self, key: &Key) -> Value {
        json!({"spec": {
            "replicas": self.replicas,
            "selector": {"matchLabels": {"app": key.name}},
            "template": {
                "metadata": {"labels": {"app": key.name}},
                "spec": {
                    "nodeSelector": {names::NODE_POOL: self.pool},
                    "terminationGracePeriodSeconds": GRACE_PERIOD,
                    "containers": [{"name": "app", "resources": {"requests": {"cpu": "100m"}}}],
                },
            },
        }})
    }
}

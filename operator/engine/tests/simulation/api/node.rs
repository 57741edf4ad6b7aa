//! A NodeClaim and its Node.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    cache::Kind,
    storage::{Key, Name, names},
};
use serde_json::{Value, json};

use super::{Resource, build_condition};
use crate::clock::{Seconds, to_timestamp};

#[derive(Clone, Default, PartialEq)]
pub struct Claim {
    pub pool: Name,
    pub is_spot: bool,
    pub launched_at: Seconds,
    pub initialized_at: Option<Seconds>,
    pub drifted_at: Option<Seconds>,
    /// The `DisruptionReason` condition of a queued command.
    pub disruption: Option<(Reason, Seconds)>,
    pub deleted_at: Option<Seconds>,
    /// When the cloud provider terminates the instance, drained or not. The document does not show this.
    pub reclaim_deadline: Option<Seconds>,
}

impl Claim {
    /// Karpenter subtracts such a node from every budget.
    pub fn is_disrupting(&self) -> bool {
        self.disruption.is_some() || self.deleted_at.is_some()
    }
}

impl Resource for Claim {
    fn kind(&self) -> Kind {
        Kind::Claim
    }

    fn to_json(&self, key: &Key) -> Value {
        let conditions = [
            Some(build_condition("Launched", true, "", self.launched_at)),
            self.initialized_at.map(|time| build_condition("Initialized", true, "", time)),
            self.drifted_at.map(|time| build_condition("Drifted", true, "", time)),
            self.disruption.map(|(reason, time)| build_condition("DisruptionReason", true, reason.name(), time)),
        ];
        let mut document = json!({
            "metadata": {
                "labels": {names::NODE_POOL: self.pool, names::CAPACITY_TYPE: if self.is_spot { "spot" } else { "on-demand" }},
                "deletionTimestamp": self.deleted_at.map(to_timestamp),
            },
            "status": {"nodeName": self.initialized_at.map(|_| &key.name)},
        });
        document["status"]["conditions"] = conditions.into_iter().flatten().collect();
        document
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Node {
    pub pool: Name,
    /// It has Karpenter's `disrupted` taint.
    pub is_tainted: bool,
    pub is_cordoned: bool,
    pub deleted_at: Option<Seconds>,
}

impl Resource for Node {
    fn kind(&self) -> Kind {
        Kind::Node
    }

    fn to_json(&self, _: &Key) -> Value {
        let taints = self.is_tainted.then(|| json!({"key": names::DISRUPTED, "effect": "NoSchedule"}));
        json!({
            "metadata": {"labels": {names::NODE_POOL: self.pool}, "deletionTimestamp": self.deleted_at.map(to_timestamp)},
            "spec": {"unschedulable": self.is_cordoned, "taints": taints.as_slice()},
        })
    }
}

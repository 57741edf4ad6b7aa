//! A pod of a Deployment or a StatefulSet.

use std::collections::BTreeMap;

use disruption_guard_engine::{
    cache::Kind,
    storage::{Key, Name, Uid, WorkloadKind, names},
};
use serde_json::{Value, json};

use super::{Resource, build_condition};
use crate::clock::{Seconds, from_timestamp, to_timestamp};

/// The time from a pod's eviction to its removal.
pub const GRACE_PERIOD: Seconds = 10;
const TEMPLATE_HASH: &str = "5d8f";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Unschedulable,
    Starting,
    Ready,
    Terminating,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    ReplicaSet,
    StatefulSet,
    /// The pod is detached.
    Deployment,
    /// The pod is being reattached, and its ReplicaSet has yet to adopt it.
    Orphan,
}

#[derive(Clone, PartialEq)]
pub struct Pod {
    pub workload: Key,
    pub workload_uid: Uid,
    pub owner: Owner,
    pub node: Option<Name>,
    pub phase: Phase,
    pub phase_changed_at: Seconds,
    pub started_at: Seconds,
    pub annotations: BTreeMap<&'static str, String>,
}

impl Pod {
    pub fn set_phase(&mut self, phase: Phase, now: Seconds) {
        (self.phase, self.phase_changed_at) = (phase, now);
    }

    pub fn is_active(&self) -> bool {
        self.phase != Phase::Terminating
    }

    pub fn is_detached(&self) -> bool {
        self.owner == Owner::Deployment
    }

    pub fn get_surge_start(&self) -> Option<Seconds> {
        self.annotations.get(names::DETACHED).map(|time| from_timestamp(time.parse().unwrap()))
    }

    /// When Karpenter stops obeying its `do-not-disrupt`.
    pub fn get_do_not_disrupt_end(&self) -> Seconds {
        match self.annotations.get(names::DO_NOT_DISRUPT).map(String::as_str) {
            None => Seconds::MIN,
            Some("true") => Seconds::MAX,
            Some(ttl) => self.started_at + ttl.trim_end_matches('s').parse::<Seconds>().unwrap(),
        }
    }
}

impl Resource for Pod {
    fn kind(&self) -> Kind {
        Kind::Pod
    }

    fn to_json(&self, key: &Key) -> Value {
        let (app, since) = (&self.workload.name, self.phase_changed_at);
        let (label, value) = match self.owner {
            Owner::StatefulSet => (WorkloadKind::StatefulSet.pod_label(), key.name.as_str()),
            _ => (WorkloadKind::Deployment.pod_label(), TEMPLATE_HASH),
        };
        let mut document = json!({
            "metadata": {
                "labels": {"app": app, label: value},
                "annotations": self.annotations,
                "deletionTimestamp": (!self.is_active()).then(|| to_timestamp(since + GRACE_PERIOD)),
            },
            "spec": {"nodeName": self.node, "terminationGracePeriodSeconds": GRACE_PERIOD},
            "status": {"startTime": to_timestamp(self.started_at)},
        });
        let owner = match self.owner {
            Owner::ReplicaSet => Some(("ReplicaSet", format!("{app}-{TEMPLATE_HASH}"))),
            Owner::StatefulSet => Some(("StatefulSet", app.to_string())),
            Owner::Deployment => Some(("Deployment", app.to_string())),
            Owner::Orphan => None,
        };
        if let Some((kind, name)) = owner {
            document["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": self.workload_uid, "controller": true}]);
        }
        let condition = match self.phase {
            Phase::Unschedulable => build_condition("PodScheduled", false, "Unschedulable", since),
            phase => build_condition("Ready", phase == Phase::Ready, "", since),
        };
        document["status"]["conditions"] = vec![condition].into();
        document
    }
}

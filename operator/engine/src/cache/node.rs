//! A Node, and the NodeClaim by which Karpenter owns it.

use disruption_guard_crds::{duration, labels::Labels};
use jiff::SignedDuration;
use serde::Deserialize;

use super::{
    Resources, Taint, Version,
    wire::{Condition, Conditions, Document, Meta, parse_grace_period},
};
use crate::{
    storage::{Name, names},
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// The API server may not record the time of a cordon; it is then the time at which this process first saw it.
    pub cordoned_since: Option<Timestamp>,
    pub not_ready_since: Option<Timestamp>,
    pub deletion: Option<Deletion>,
    /// It carries `do-not-disrupt`, whoever set it.
    pub has_do_not_disrupt: bool,
    /// The operator set that annotation.
    pub is_pinned: bool,
}

/// When an object was deleted. `version`, at which that was first seen, orders two deletions within one second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deletion {
    pub time: Timestamp,
    pub version: u64,
}

impl Deletion {
    /// Keeps the `version` at which the same deletion was `earlier` seen.
    pub(super) fn keep_first(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.time == self.time).unwrap_or(self)
    }

    fn from_metadata(metadata: &Meta) -> Option<Self> {
        metadata.deletion_timestamp.map(|time| Self { time, version: metadata.parse_version() })
    }
}

impl Node {
    pub fn deleted_at(&self) -> Option<Timestamp> {
        self.deletion.map(|deletion| deletion.time)
    }

    pub fn pool(&self) -> Option<&str> {
        self.labels.get(names::NODE_POOL)
    }

    pub fn zone(&self) -> Option<&str> {
        self.labels.get(names::ZONE)
    }

    /// Karpenter has begun to evict its pods, and no new ones come to it.
    pub fn is_draining(&self) -> bool {
        self.deletion.is_some() && self.taints.iter().any(|taint| taint.key == names::DISRUPTED)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeStatus {
    allocatable: Resources,
    conditions: Conditions,
}

impl From<Document<NodeSpec, NodeStatus>> for Node {
    fn from(Document { metadata, spec, status }: Document<NodeSpec, NodeStatus>) -> Self {
        Self {
            allocatable: status.allocatable,
            cordoned_since: spec.unschedulable.then(|| {
                let taint = spec.taints.iter().find(|taint| taint.key == "node.kubernetes.io/unschedulable");
                taint.and_then(|taint| taint.time_added).unwrap_or(Timestamp::MAX)
            }),
            taints: spec.taints,
            not_ready_since: status
                .conditions
                .get("Ready")
                .filter(|ready| ready.status != "True")
                .map(Condition::since),
            deletion: Deletion::from_metadata(&metadata),
            has_do_not_disrupt: metadata.annotations.get(names::DO_NOT_DISRUPT) == Some("true"),
            is_pinned: metadata.annotations.get(names::PINNED).is_some(),
            name: metadata.name,
            labels: metadata.labels,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]

pub struct Claim {
    pub name: Name,
    pub version: Version,
    pub pool: Name,
    pub node: Option<Name>,
    /// For capacity that the cloud can reclaim, the notice that it gives.
    pub reclaim_notice: Option<SignedDuration>,
    pub created: Timestamp,
    pub launched_at: Option<Timestamp>,
    pub initialized_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// With a `terminationGracePeriod`, drift overrides pins and PDBs.
    pub grace_period: Option<SignedDuration>,
    pub drifted_since: Option<Timestamp>,
    /// Karpenter's `DisruptionReason`, and when it was set. Any text may appear.
    pub disruption: Option<(Name, Timestamp)>,
    pub is_rebooting: bool,
    pub deletion: Option<Deletion>,
    /// When Karpenter terminates the machine, drained or not.
    pub terminates_at: Option<Timestamp>,
    /// The machine is being shut down, and Karpenter no longer counts it against budgets.
    pub is_instance_terminating: bool,
    pub hash: Option<Name>,
    /// The claim's own hash, while the operator keeps it Drifted for a rotation.
    pub original_hash: Option<Name>,
}

impl Claim {
    pub fn deleted_at(&self) -> Option<Timestamp> {
        self.deletion.map(|deletion| deletion.time)
    }

    /// True if its deletion looks like a reclaim, for which Karpenter deletes the claim first and gives no reason.
    /// `kubectl delete node` deletes `node` first.
    pub fn is_reclaimed(&self, node: Option<&Node>) -> bool {
        let node_deletion = node.and_then(|node| node.deletion);
        let is_deleted_first = self.deletion.is_some_and(|own| node_deletion.is_none_or(|nodes| own <= nodes));
        self.reclaim_notice.is_some() && is_deleted_first && self.disruption.is_none() && !self.has_expired()
    }

    /// Karpenter has chosen it, or it is being deleted.
    pub fn is_being_removed(&self) -> bool {
        self.disruption.is_some() || self.deleted_at().is_some()
    }

    /// Karpenter has chosen it, and may still abandon the command.
    pub fn is_queued(&self) -> bool {
        self.disruption.is_some() && self.deleted_at().is_none() && !self.is_rebooting
    }

    /// Its deletion came at or after its expiry.
    pub fn has_expired(&self) -> bool {
        self.deleted_at().zip(self.expires_at).is_some_and(|(deleted, expiry)| deleted >= expiry)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ClaimSpec {
    expire_after: Option<Name>,
    termination_grace_period: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ClaimStatus {
    node_name: Option<Name>,
    #[serde(rename = "providerID")]
    provider_id: Name,
    conditions: Conditions,
}

impl From<Document<ClaimSpec, ClaimStatus>> for Claim {
    fn from(Document { metadata, spec, status }: Document<ClaimSpec, ClaimStatus>) -> Self {
        let ClaimStatus { node_name, provider_id, conditions } = status;
        let is_interruptible = metadata.labels.iter().any(|(key, value)| {
            (key, value) == (names::CAPACITY_TYPE, "spot")
                || key.ends_with("/capacity-reservation-interruptible") && value == "true"
        });
        let notice_seconds =
            if provider_id.starts_with("azure:") || provider_id.starts_with("gce:") { 30 } else { 120 };
        // `Never` does not parse as a duration, which yields no expiry.
        let lifetime = spec.expire_after.and_then(|text| duration::parse(&text).ok());
        Self {
            pool: metadata.labels.get(names::NODE_POOL).unwrap_or_default().into(),
            node: node_name,
            reclaim_notice: is_interruptible.then(|| SignedDuration::from_secs(notice_seconds)),
            created: metadata.created(),
            launched_at: conditions.get_true_since("Launched"),
            initialized_at: conditions.get_true_since("Initialized"),
            expires_at: lifetime.map(|lifetime| metadata.created() + lifetime),
            grace_period: spec.termination_grace_period.as_deref().and_then(parse_grace_period),
            drifted_since: conditions.get_true_since("Drifted"),
            disruption: conditions
                .find_true_condition("DisruptionReason")
                .map(|condition| (condition.reason.clone(), condition.since())),
            is_rebooting: conditions.find_true_condition("Rebooting").is_some(),
            deletion: Deletion::from_metadata(&metadata),
            terminates_at: metadata.annotations.get(names::TERMINATION_TIMESTAMP).and_then(|time| time.parse().ok()),
            is_instance_terminating: conditions.find_true_condition("InstanceTerminating").is_some(),
            hash: metadata.annotations.get(names::NODE_POOL_HASH).map(Into::into),
            original_hash: metadata.annotations.get(names::ORIGINAL_HASH).map(Into::into),
            name: metadata.name,
            version: Version(metadata.resource_version),
        }
    }
}

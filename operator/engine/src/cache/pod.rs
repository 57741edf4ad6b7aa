//! A pod. Its workload is read from its owner's name, so ReplicaSets need no watch.

use disruption_guard_crds::{duration, labels::Labels};
use internment::ArcIntern;
use jiff::SignedDuration;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    PodSpec, pod_spec,
    wire::{Condition, Conditions, Document, Meta},
};
use crate::{
    storage::{Key, Name, Uid, WorkloadId, WorkloadKey, WorkloadKind, names},
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Uid,
    pub shape: ArcIntern<Shape>,
    pub spec: ArcIntern<PodSpec>,
    pub node: Option<Name>,
    pub phase: Phase,
    /// The scheduler has chosen a node for it, and is preempting pods there.
    pub is_nominated: bool,
    /// Karpenter counts a `do-not-disrupt` duration from here.
    pub started: Timestamp,
    /// A container that is not ready keeps exiting.
    pub is_crash_looping: bool,
    /// `None` for most pods, which have none of these annotations.
    pub annotations: Option<Box<PodAnnotations>>,
}

/// The labels and owner of a pod. The replicas of a workload share one instance.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shape {
    pub labels: Labels,
    pub owner: Owner,
    /// The UID of the pod's controller, such as its ReplicaSet. A template has none.
    pub controller: Uid,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    Workload(WorkloadId),
    /// A DaemonSet or the node itself. Drains leave such pods alone.
    Node {
        daemon_set: Option<Name>,
    },
    Other {
        kind: Name,
        name: Name,
    },
    Nobody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Unschedulable(Timestamp),
    NotReady(Timestamp),
    Ready(Timestamp),
    Terminating,
    Finished,
}

/// Karpenter's annotation and ours. A tenant can write any of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodAnnotations {
    pub do_not_disrupt: Option<Name>,
    /// The user's `do-not-disrupt`, while a pin or a surge has replaced it.
    pub original_do_not_disrupt: Option<Name>,
    pub is_pinned: bool,
    pub surge: Option<Surge>,
}

/// The state of a pod that is detached from its ReplicaSet, so that a replacement starts while it still serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Surge {
    pub started_at: Timestamp,
    /// When its eviction was last refused.
    pub requested_at: Timestamp,
    /// The operator has stopped refusing its eviction.
    pub has_ended: bool,
}

impl Surge {
    /// The largest clock skew between replicas that is tolerated.
    const MAX_SKEW: SignedDuration = SignedDuration::from_mins(1);

    /// Keeps a forged time from extending the wait: one in the future has expired, and the start never moves later.
    pub(super) fn sanitize(&mut self, earlier: Option<&Self>, now: Timestamp) {
        // Format 1 has no time of the last request, so that counts from when this process first saw the pod.
        if self.requested_at == Timestamp::MAX {
            self.requested_at = earlier.map_or(now, |earlier| earlier.requested_at);
        }
        for time in [&mut self.started_at, &mut self.requested_at] {
            if *time > now + Self::MAX_SKEW {
                *time = Timestamp::UNIX_EPOCH;
            }
        }
        self.started_at = earlier.map_or(self.started_at, |earlier| earlier.started_at.min(self.started_at));
    }
}

impl Pod {
    pub fn labels(&self) -> &Labels {
        &self.shape.labels
    }

    pub fn workload(&self) -> Option<&WorkloadId> {
        self.shape.workload()
    }

    pub fn workload_key(&self) -> Option<WorkloadKey> {
        self.workload().map(|id| WorkloadKey { namespace: self.key.namespace.clone(), id: id.clone() })
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready(_))
    }

    /// Returns true if the pod is neither finished nor terminating.
    pub fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Terminating | Phase::Finished)
    }

    /// A drain of its node has yet to evict it.
    pub fn is_evictable(&self) -> bool {
        self.is_active() && !self.shape.is_node_bound()
    }

    pub fn do_not_disrupt(&self) -> Option<&str> {
        self.annotations.as_ref()?.do_not_disrupt.as_deref()
    }

    /// When its `do-not-disrupt` lapses for Karpenter 1.12 and later. `true` is [`Timestamp::MAX`], and any other value
    /// that is not a Go duration is ignored.
    pub fn get_do_not_disrupt_end(&self) -> Option<Timestamp> {
        match self.do_not_disrupt()? {
            "true" => Some(Timestamp::MAX),
            value => Some(self.started + duration::parse_go(value)?),
        }
    }

    /// True for `do-not-disrupt: "true"`, whoever set it: the only value that every version of Karpenter obeys.
    pub fn has_do_not_disrupt(&self) -> bool {
        self.do_not_disrupt() == Some("true")
    }

    pub fn is_pinned(&self) -> bool {
        self.annotations.as_ref().is_some_and(|annotations| annotations.is_pinned)
    }

    pub fn surge(&self) -> Option<&Surge> {
        self.annotations.as_ref()?.surge.as_ref()
    }

    pub fn is_detached(&self) -> bool {
        self.surge().is_some()
    }
}

impl Shape {
    /// True for the pods of a DaemonSet and for static pods.
    pub fn is_node_bound(&self) -> bool {
        matches!(self.owner, Owner::Node { .. })
    }

    pub fn workload(&self) -> Option<&WorkloadId> {
        if let Owner::Workload(id) = &self.owner { Some(id) } else { None }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Status {
    phase: Name,
    nominated_node_name: Name,
    start_time: Option<Timestamp>,
    conditions: Conditions,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    ready: bool,
    restart_count: i64,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Waiting,
    terminated: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: Name,
}

impl ContainerStatus {
    /// A crash loop alternates between running, terminated and waiting, so the restart count covers the running part.
    fn is_crash_looping(&self) -> bool {
        let Self { ready, restart_count, state } = self;
        !ready && (state.waiting.reason == "CrashLoopBackOff" || state.terminated.is_some() || *restart_count >= 3)
    }
}

impl From<Document<pod_spec::RawPodSpec, Status>> for Pod {
    fn from(Document { metadata, mut spec, status }: Document<pod_spec::RawPodSpec, Status>) -> Self {
        let unschedulable =
            status.conditions.get("PodScheduled").filter(|scheduled| scheduled.reason == "Unschedulable");
        let phase = match (status.conditions.get_true_since("Ready"), unschedulable) {
            _ if matches!(status.phase.as_str(), "Succeeded" | "Failed") => Phase::Finished,
            _ if metadata.deletion_timestamp.is_some() => Phase::Terminating,
            (Some(since), _) => Phase::Ready(since),
            (None, Some(condition)) => Phase::Unschedulable(condition.since()),
            (None, None) => {
                Phase::NotReady(status.conditions.get("Ready").map_or(metadata.created(), Condition::since))
            }
        };
        let started = status.start_time.unwrap_or(metadata.created());

        Self {
            key: metadata.key(),
            node: spec.node_name.take().filter(|node| !node.is_empty()),
            spec: PodSpec { containers: Box::default(), ..spec.into_spec() }.into(),
            phase,
            is_nominated: !status.nominated_node_name.is_empty(),
            started,
            is_crash_looping: status.container_statuses.iter().any(ContainerStatus::is_crash_looping),
            annotations: read_annotations(&metadata),
            shape: ArcIntern::new(Shape {
                owner: get_owner(&metadata),
                controller: metadata.controller().map_or_default(|owner| owner.uid),
                labels: metadata.labels,
            }),
            uid: metadata.uid,
        }
    }
}

fn get_owner(metadata: &Meta) -> Owner {
    let Some(controller) = metadata.controller() else { return Owner::Nobody };
    let workload = |kind, name: &str| Owner::Workload(WorkloadId { kind, name: name.into() });
    let hash = metadata.labels.get(WorkloadKind::Deployment.pod_label());
    let deployment = hash.and_then(|hash| controller.name.strip_suffix(hash)?.strip_suffix('-'));
    match (controller.api_version.as_str(), controller.kind.as_str(), deployment) {
        ("apps/v1", "ReplicaSet", Some(name)) => workload(WorkloadKind::Deployment, name),
        ("apps/v1", "Deployment", _) => workload(WorkloadKind::Deployment, &controller.name),
        ("apps/v1", "StatefulSet", _) => workload(WorkloadKind::StatefulSet, &controller.name),
        (_, kind @ ("DaemonSet" | "Node"), _) => {
            Owner::Node { daemon_set: (kind == "DaemonSet").then(|| controller.name.clone()) }
        }
        _ => Owner::Other { kind: controller.kind.clone(), name: controller.name.clone() },
    }
}

fn read_annotations(metadata: &Meta) -> Option<Box<PodAnnotations>> {
    let get = |key| metadata.annotations.get(key);
    let parse_time = |text: &str| text.parse::<Timestamp>().unwrap_or_default();
    // A pod that a ReplicaSet has adopted again is an ordinary pod, whatever its annotations say.
    let is_detached = metadata.controller().is_some_and(|controller| controller.kind == "Deployment");
    let surge = get(names::DETACHED).filter(|_| is_detached).map(parse_time).map(|started_at| Surge {
        started_at,
        requested_at: get(names::EVICTION_REQUESTED).map_or(Timestamp::MAX, parse_time),
        has_ended: get(names::SURGE_ENDED).is_some(),
    });
    let annotations = PodAnnotations {
        do_not_disrupt: get(names::DO_NOT_DISRUPT).map(Name::from),
        original_do_not_disrupt: get(names::ORIGINAL_DO_NOT_DISRUPT).map(Name::from),
        is_pinned: get(names::PINNED).is_some(),
        surge,
    };
    (annotations != PodAnnotations::default()).then(|| annotations.into())
}

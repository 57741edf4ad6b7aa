//! The writes that surges and pins make to a pod.

use super::{AuditRecord, Event};
use crate::{
    cache::{Kind, Pod},
    storage::{Key, Name, Uid, names},
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq)]
pub struct PodEffect {
    /// As the engine saw it. Every write names its UID, so a successor of the same name is never touched.
    pub pod: Pod,
    pub action: PodAction,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodAction {
    Pin,
    Unpin,
    Detach(Detach),
    /// Sets this do-not-disrupt TTL.
    RenewTtl(String),
    /// Records that its eviction was refused at this time.
    RecordRequest(Timestamp),
    /// Stops refusing its eviction, and leaves it running.
    EndSurge(SurgeEndReason),
    /// Removes its owner, so that its ReplicaSet adopts it and deletes the surplus pod.
    Reattach,
    Evict(SurgeEndReason),
    /// Only for a workload with no replicas, whose PDB allows no eviction.
    Delete,
}

/// Makes the pod's Deployment its controller, so that its ReplicaSet starts a replacement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detach {
    pub deployment: Name,
    pub deployment_uid: Uid,
    pub cause: SurgeCause,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub ttl: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurgeCause {
    EvictionRequested,
    /// Our PDB blocks the pod on a node that Karpenter is draining.
    PdbBlocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SurgeEndReason {
    Replaced,
    /// One of several replicas, whose PDB allows its eviction.
    WithinPdb,
    ScaledAway,
    NotReady,
    QuotaFull,
    Deadline,
    Abandoned,
}

impl SurgeEndReason {
    pub const ALL: [Self; 7] = [
        Self::Replaced,
        Self::WithinPdb,
        Self::ScaledAway,
        Self::NotReady,
        Self::QuotaFull,
        Self::Deadline,
        Self::Abandoned,
    ];

    /// The value of the metric label `outcome`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Replaced => "replaced",
            Self::WithinPdb => "spared",
            Self::ScaledAway => "scaled_away",
            Self::NotReady => "not_ready",
            Self::QuotaFull => "no_room",
            Self::Deadline => "deadline",
            Self::Abandoned => "abandoned",
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Replaced => "was evicted, because its replacement is available",
            Self::WithinPdb => "was evicted within its PodDisruptionBudget",
            Self::ScaledAway => "was deleted, because the Deployment has no replicas",
            Self::NotReady => "was evicted, because it is not Ready",
            Self::QuotaFull => "may now be evicted, because a ResourceQuota has no room for a replacement beside it",
            Self::Deadline => "may now be evicted, because no replacement was available by the deadline",
            Self::Abandoned => "was returned to its ReplicaSet, because its eviction is no longer requested",
        }
    }
}

impl PodAction {
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Pin => "pin",
            Self::Unpin => "unpin",
            Self::Detach(_) => "detach",
            Self::RenewTtl(_) => "renew the do-not-disrupt TTL of",
            Self::RecordRequest(_) => "record an eviction request on",
            Self::EndSurge(_) => "stop refusing the eviction of",
            Self::Reattach => "reattach",
            Self::Evict(_) => "evict",
            Self::Delete => "delete",
        }
    }
}

impl PodEffect {
    pub fn new(pod: &Pod, action: PodAction) -> Self {
        Self { pod: pod.clone(), action }
    }

    /// The annotations to set, or with `None` to remove. A user's own `do-not-disrupt` is saved and later restored.
    pub fn list_annotation_changes(&self) -> Vec<(&'static str, Option<String>)> {
        let pod = &self.pod;
        let is_ours = if pod.has_do_not_disrupt() { pod.is_pinned() } else { pod.is_detached() };
        let is_ours = is_ours && pod.surge().is_none_or(|surge| !surge.has_ended);
        let saved = pod.annotations.as_ref().and_then(|annotations| annotations.original_do_not_disrupt.as_deref());
        let users_value = if is_ours { saved } else { pod.do_not_disrupt() }.map(str::to_owned);
        let replace = |value: &str| {
            vec![(names::DO_NOT_DISRUPT, Some(value.into())), (names::ORIGINAL_DO_NOT_DISRUPT, users_value.clone())]
        };
        let restore = || vec![(names::DO_NOT_DISRUPT, users_value.clone()), (names::ORIGINAL_DO_NOT_DISRUPT, None)];
        let set_surge = |time: Option<Timestamp>| {
            let time = time.as_ref().map(Timestamp::to_string);
            vec![(names::DETACHED, time.clone()), (names::EVICTION_REQUESTED, time), (names::SURGE_ENDED, None)]
        };
        match &self.action {
            PodAction::Pin => [replace("true"), vec![(names::PINNED, Some("true".into()))]].concat(),
            PodAction::Unpin => [restore(), vec![(names::PINNED, None)]].concat(),
            PodAction::Detach(detach) => [replace(&detach.ttl), set_surge(Some(detach.started_at))].concat(),
            PodAction::RenewTtl(ttl) => vec![(names::DO_NOT_DISRUPT, Some(ttl.clone()))],
            PodAction::RecordRequest(time) => vec![(names::EVICTION_REQUESTED, Some(time.to_string()))],
            PodAction::EndSurge(reason) => [restore(), vec![(names::SURGE_ENDED, Some(reason.name().into()))]].concat(),
            PodAction::Reattach => [restore(), set_surge(None)].concat(),
            PodAction::Evict(_) | PodAction::Delete => Vec::new(),
        }
    }

    /// The record and the Deployment's event for a write that starts or ends a surge. Each surge ends once.
    pub fn describe_transition(&self) -> Option<(AuditRecord, Event)> {
        let Pod { key, shape, node, .. } = &self.pod;
        let build_event = |uid, reason, is_warning, text: &str| {
            let message = format!("Pod {} on node {} {text}.", key.name, node.as_deref().unwrap_or("(none)"));
            let key = Key::new(key.namespace.clone(), shape.workload()?.name.clone());
            Some(Event { kind: Kind::Deployment, key, uid, reason, is_warning, message })
        };
        let reason = match &self.action {
            PodAction::Detach(Detach { cause, deadline, deployment_uid, .. }) => {
                let cause_text = match cause {
                    SurgeCause::EvictionRequested => "its eviction was requested",
                    SurgeCause::PdbBlocked => "the node is draining and its PodDisruptionBudget allows no eviction",
                };
                let text = format!(
                    "keeps serving while a replacement starts, because {cause_text}. The wait ends by {deadline:.0}"
                );
                return Some((
                    AuditRecord::SurgeStarted(key.clone(), *cause),
                    build_event(*deployment_uid, "SurgeStarted", false, &text)?,
                ));
            }
            _ if self.pod.surge()?.has_ended => return None,
            PodAction::EndSurge(reason) | PodAction::Evict(reason) => *reason,
            PodAction::Reattach => SurgeEndReason::Abandoned,
            PodAction::Delete => SurgeEndReason::ScaledAway,
            PodAction::Pin | PodAction::Unpin | PodAction::RenewTtl(_) | PodAction::RecordRequest(_) => return None,
        };
        let is_warning = matches!(self.action, PodAction::EndSurge(_));
        Some((
            AuditRecord::SurgeEnded(key.clone(), reason),
            build_event(shape.controller, "SurgeEnded", is_warning, reason.describe())?,
        ))
    }
}

//! The verdict type, and its text.

use disruption_guard_crds::duration;
use jiff::SignedDuration;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{cache::Kind, policy::workload::surge::UnsupportedReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threat {
    /// Karpenter or kubectl drains any of its nodes, with no deadline.
    Drain,
    /// A drain that ends at a fixed time: a `terminationGracePeriod` or a reclaim.
    Deadline,
    NodeLoss,
    ZoneLoss,
}

/// Protected means that at least half of the replicas stay Ready.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict<'a> {
    Protected(Protection),
    Exposed(Vec<ExposureReason<'a>>),
    Unknown(ReadError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
pub enum Protection {
    #[error("it has no replicas")]
    NoReplicas,
    #[error("a PodDisruptionBudget keeps at least half of its pods")]
    Pdb,
    #[error("its replacement starts before its pod is evicted")]
    Surge,
    #[error(
        "do-not-disrupt keeps Karpenter from choosing its node, but does not stop expiry, a reclaim or kubectl drain"
    )]
    Pin,
    #[error("at least half of its replicas run elsewhere")]
    Replicas,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("its verdict depends on {}, which could not be read", .0.plural())]
    Kind(Kind),
    #[error("manifests do not say where its pods run")]
    Placement,
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, thiserror::Error)]
pub enum ExposureReason<'a> {
    #[error("no guard selects it")]
    NoGuard,
    #[error("its guard only observes")]
    GuardObserves,
    #[error("its guard keeps no PDB for it")]
    PdbDisabled,
    #[error("its guard's PDB has not been written")]
    PdbNotWritten,
    #[error("its selector also matches pods that have a PDB, so ours would block them")]
    PdbConflict,
    #[error("PDB {pdb} lets {allowed} pods be evicted at once, which leaves fewer than half")]
    PdbTooLoose { pdb: &'a str, allowed: u32, is_reported_on_pdb: bool },
    #[error("a guard neither writes a PDB for its kind nor surges it")]
    UnsupportedKind,
    #[error("its guard's singletons: Allow accepts the gap")]
    SingletonAllowed,
    #[error("{}", describe_unsupported(*.0))]
    SurgeUnsupported(UnsupportedReason),
    #[error("{}", describe_quota(*.0))]
    QuotaFull(Option<(&'a str, &'a str)>),
    #[error("evictions in its namespace are exempt from the operator's webhook")]
    NamespaceExempt,
    #[error("the API server does not reach the operator's webhook")]
    WebhookUnreachable,
    #[error("the API server rejects new pods: {0}")]
    PodsRejected(&'a str),
    #[error(
        "its pods tolerate the taint karpenter.sh/disrupted, so Karpenter removes their node without evicting them or asking a PDB"
    )]
    ToleratesDrain,
    #[error(
        "its pods' grace period of {} is not shorter than the pool's terminationGracePeriod of {}, so Karpenter deletes them as a drain starts, without asking a PDB",
        duration::format(*.pod), duration::format(*.pool)
    )]
    GraceExceedsPool { pod: SignedDuration, pool: SignedDuration },
    #[error(
        "its pool has a terminationGracePeriod, so drift takes its node despite do-not-disrupt and deletes the pod at the deadline"
    )]
    PinOverridden,
    #[error("its pod is not pinned now, because its node is due to go or is outside the guard's reach")]
    PinLifted,
    #[error(
        "the load balancer of Service {0} uses a pod only after its own health checks, and no readiness gate makes Ready wait for them"
    )]
    NoReadinessGate(&'a str),
    #[error("its node can be terminated before a drain ends, which leaves fewer than half of its replicas")]
    NodeDeadline,
    #[error("{remaining} of its {ready} Ready pods would remain")]
    ReplicasLost { ready: usize, remaining: usize },
    #[error(
        "admission webhook {0} fails closed and would have no Ready pod, so no pod of this workload could be created"
    )]
    AdmissionWebhookLost(&'a str),
}

fn describe_unsupported(reason: UnsupportedReason) -> &'static str {
    match reason {
        UnsupportedReason::StatefulSet => "a StatefulSet cannot run a second copy",
        UnsupportedReason::VolumeClaim => "its volume claim rules out a second copy",
        UnsupportedReason::ResourceClaim => "its resource claim rules out a second copy",
        UnsupportedReason::NoSurgeInRollouts => "its rollout strategy rules out a second copy",
    }
}

fn describe_quota(shortage: Option<(&str, &str)>) -> String {
    match shortage {
        Some((quota, resource)) => format!("quota {quota} has too little {resource} left for a second copy"),
        None => "a quota refuses a second copy".into(),
    }
}

impl<'a> Verdict<'a> {
    /// The values of the metric label `verdict`, in the order of [`Verdict::index`].
    pub const NAMES: [&'static str; 3] = ["protected", "exposed", "unknown"];

    pub fn index(&self) -> usize {
        match self {
            Self::Protected(_) => 0,
            Self::Exposed(_) => 1,
            Self::Unknown(_) => 2,
        }
    }

    pub fn reasons(&self) -> &[ExposureReason<'a>] {
        if let Self::Exposed(reasons) = self { reasons } else { &[] }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Protected(by) => json!({"verdict": "Protected", "by": by, "message": by.to_string()}),
            Self::Exposed(reasons) => {
                let reasons =
                    reasons.iter().map(|reason| json!({"reason": <&str>::from(reason), "message": reason.to_string()}));
                json!({"verdict": "Exposed", "reasons": reasons.collect::<Value>()})
            }
            Self::Unknown(error) => json!({"verdict": "Unknown", "message": error.to_string()}),
        }
    }
}

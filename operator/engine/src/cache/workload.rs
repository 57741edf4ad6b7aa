//! A Deployment or a StatefulSet.

use disruption_guard_crds::{
    amount::Amount,
    duration,
    labels::{Labels, Selector},
};
use internment::ArcIntern;
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Ignored, Owner, PodSpec, Shape, pod_spec,
    wire::{self, Annotations, Condition, Conditions, Document, Meta},
};
use crate::storage::{Name, PlaceholderRecord, Uid, WorkloadId, WorkloadKey, WorkloadKind, names};

#[derive(Clone, Debug, PartialEq)]

pub struct Workload {
    pub key: WorkloadKey,
    pub uid: Uid,
    pub is_deleting: bool,
    pub replicas: u32,

    pub selector: Selector,
    /// The template's labels, with an empty value for the label that the controller adds.
    pub shape: ArcIntern<Shape>,
    pub spec: ArcIntern<PodSpec>,
    /// Its template carries `do-not-disrupt`.
    pub has_do_not_disrupt: bool,
    /// How many extra pods every rollout runs.
    pub max_surge: Amount,
    /// How many pods every rollout may stop before their replacements are available.
    pub max_unavailable: Amount,
    pub has_volume_claim: bool,
    pub min_ready: SignedDuration,
    pub pod_rejection: Option<Box<PodRejection>>,
    pub ineffective_pin: Option<IneffectivePin>,
    pub ignored: Ignored,
    /// Anyone can write this annotation, so read it only through `ClusterCache::list_placeholders`.
    pub(super) placeholder: Option<Box<PlaceholderRecord>>,
}

/// Why the API server refuses to create the pods of a Deployment's ReplicaSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRejection {
    pub message: String,
}

impl PodRejection {
    const MAX_MESSAGE_BYTES: usize = 512;

    pub fn is_quota(&self) -> bool {
        self.message.contains("exceeded quota")
    }

    /// The admission webhook that denied the pod, or that could not be called.
    pub fn find_webhook(&self) -> Option<&str> {
        Some(self.message.split_once("webhook \"")?.1.split_once('"')?.0)
    }
}

/// An annotation that is intended to prevent disruption, and that Karpenter ignores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IneffectivePin {
    /// `do-not-disrupt` is on the workload, and not on its pod template.
    Misplaced,
    /// Its value is neither `true` nor a Go duration.
    InvalidValue,
    DoNotEvict,
    SafeToEvict,
}

impl IneffectivePin {
    fn detect(workload: &Annotations, template: &Annotations) -> Option<Self> {
        match template.get(names::DO_NOT_DISRUPT) {
            Some("true" | "false") => None,
            Some(value) => duration::parse_go(value).is_none().then_some(Self::InvalidValue),
            None if workload.get(names::DO_NOT_DISRUPT) == Some("true") => Some(Self::Misplaced),
            None if template.get(names::DO_NOT_EVICT) == Some("true") => Some(Self::DoNotEvict),
            None => (template.get(names::SAFE_TO_EVICT) == Some("false")).then_some(Self::SafeToEvict),
        }
    }
}

impl Workload {
    pub fn labels(&self) -> &Labels {
        &self.shape.labels
    }

    pub(super) fn read(kind: WorkloadKind, Document { metadata, spec, status }: Document<Spec, Status>) -> Self {
        let id = WorkloadId { kind, name: metadata.name.clone() };
        let Template { metadata: template, spec: pod } = spec.template;
        let labels = template.labels.iter().chain([(kind.pod_label(), "")]).collect();
        let pod = pod.into_spec();
        let parse_amount = |amount: Option<IntOrString>| {
            amount.and_then(|amount| Amount::try_from(&amount).ok()).unwrap_or(Amount::Percent(25))
        };
        let RollingUpdate { max_surge, max_unavailable } = spec.strategy.rolling_update;
        let is_rolling = kind == WorkloadKind::Deployment && spec.strategy.kind != "Recreate";
        let max_surge = if is_rolling { parse_amount(max_surge) } else { Amount::Count(0) };
        let failure =
            status.conditions.find_true_condition("ReplicaFailure").filter(|failure| failure.reason != "FailedDelete");
        Self {
            is_deleting: metadata.deletion_timestamp.is_some(),
            replicas: spec.replicas.unwrap_or(1),

            selector: wire::parse_selector(spec.selector.as_ref()),
            shape: ArcIntern::new(Shape { labels, owner: Owner::Workload(id.clone()), controller: Uid::default() }),
            has_do_not_disrupt: template.annotations.get(names::DO_NOT_DISRUPT) == Some("true"),
            max_surge,
            max_unavailable: parse_amount(max_unavailable),
            has_volume_claim: !pod.volume_claims.is_empty() || !spec.volume_claim_templates.is_empty(),
            spec: pod.into(),
            min_ready: SignedDuration::from_secs(spec.min_ready_seconds.into()),
            pod_rejection: failure.map(|Condition { message, .. }| {
                let message = message[..message.floor_char_boundary(PodRejection::MAX_MESSAGE_BYTES)].into();
                Box::new(PodRejection { message })
            }),
            ineffective_pin: IneffectivePin::detect(&metadata.annotations, &template.annotations),
            ignored: metadata.ignored(),
            placeholder: metadata.annotations.get(names::PLACEHOLDER).and_then(|json| serde_json::from_str(json).ok()),
            key: WorkloadKey { namespace: metadata.namespace, id },
            uid: metadata.uid,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    replicas: Option<u32>,
    selector: Option<LabelSelector>,
    template: Template,
    strategy: Strategy,
    min_ready_seconds: u32,
    volume_claim_templates: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta,
    spec: pod_spec::RawPodSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Strategy {
    #[serde(rename = "type")]
    kind: Name,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RollingUpdate {
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    conditions: Conditions,
}

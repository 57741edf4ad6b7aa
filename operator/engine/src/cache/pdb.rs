//! A PodDisruptionBudget. It is ours only if a guard is its controller and nobody else has written its spec.

use std::collections::BTreeMap;

use disruption_guard_crds::{amount::Amount, labels::Selector, policy::Bound, spec::UnhealthyPods};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Ignored, Version,
    wire::{self, Condition, Conditions, Document},
};
use crate::{
    storage::{Key, Name, Uid, names},
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pdb {
    pub key: Key,
    pub uid: Uid,
    pub version: Version,
    pub terms: PdbTerms,
    /// How many evictions it allows now. `None` until its controller has seen it.
    pub disruptions_allowed: Option<u32>,
    /// The pods whose eviction it has granted, and whose deletion may not have been seen yet.
    pub evicted: Box<[Name]>,
    pub created: Timestamp,
    /// Since when it has allowed no eviction.
    pub exhausted_since: Option<Timestamp>,
    /// The field manager that wrote the spec of a PDB which was ours.
    pub taken_over_by: Option<Box<str>>,
    pub ignored: Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PdbTerms {
    pub selector: Selector,
    /// An error says why the API server would refuse it.
    pub bound: Result<Bound, &'static str>,
    pub unhealthy_pods: UnhealthyPods,
    /// The name and UID of the guard that owns it.
    pub guard: Option<(Name, Uid)>,
    /// The replica count at which `blockTimeout` relaxed it.
    pub unblocked_at_replicas: Option<u32>,
}

impl Pdb {
    pub fn is_ours(&self) -> bool {
        self.terms.guard.is_some() && self.taken_over_by.is_none()
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    selector: Option<LabelSelector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    unhealthy_pod_eviction_policy: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Status {
    observed_generation: Option<i64>,
    disruptions_allowed: u32,
    #[expect(clippy::zero_sized_map_values, reason = "the JSON is an object, of which only the keys are read")]
    disrupted_pods: BTreeMap<Name, IgnoredAny>,
    conditions: Conditions,
}

/// One entry of `managedFields`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ManagedFields {
    manager: Name,
    fields_v1: FieldSet,
}

#[derive(Default, Deserialize)]
struct FieldSet {
    #[serde(rename = "f:spec")]
    spec: Option<IgnoredAny>,
}

impl From<Document<Spec, Status, Vec<ManagedFields>>> for Pdb {
    fn from(Document { metadata, spec, status }: Document<Spec, Status, Vec<ManagedFields>>) -> Self {
        let amount = |value: &IntOrString| match (Amount::try_from(value), value) {
            (Ok(Amount::Count(_)), IntOrString::String(_)) => Err("a count must not be quoted"),
            (Ok(Amount::Percent(101..)) | Err(_), _) => Err("the value is neither a count nor a percentage up to 100%"),
            (Ok(amount), _) => Ok(amount),
        };
        let bound = match (&spec.max_unavailable, &spec.min_available) {
            (Some(maximum), None) => amount(maximum).map(Bound::MaxUnavailable),
            (None, Some(minimum)) => amount(minimum).map(Bound::MinAvailable),
            (Some(_), Some(_)) => Err("it sets both minAvailable and maxUnavailable"),
            (None, None) => Err("it sets neither minAvailable nor maxUnavailable"),
        };
        let is_always_allowed = spec.unhealthy_pod_eviction_policy == "AlwaysAllow";
        let guard = metadata.controller().filter(|owner| owner.api_version.starts_with("disruptionguard.dev/"));
        let mut spec_writers = metadata.managed_fields.iter().filter(|entry| entry.fields_v1.spec.is_some());
        let other_writer = spec_writers.find(|entry| entry.manager != names::PRODUCT).filter(|_| guard.is_some());
        let taken_over_by = other_writer.map(|entry| entry.manager.as_str());
        let exhausted = status.conditions.get("DisruptionAllowed").filter(|condition| condition.status == "False");

        Self {
            created: metadata.created(),
            exhausted_since: exhausted.map(Condition::since),
            taken_over_by: taken_over_by
                .or(metadata.annotations.get(names::TAKEN_OVER_BY).filter(|_| guard.is_none()))
                .map(Into::into),
            terms: PdbTerms {
                unblocked_at_replicas: metadata
                    .annotations
                    .get(names::UNBLOCKED_AT_REPLICAS)
                    .and_then(|count| count.parse().ok()),
                selector: wire::parse_selector(spec.selector.as_ref()),
                bound,
                unhealthy_pods: if is_always_allowed {
                    UnhealthyPods::AlwaysAllow
                } else {
                    UnhealthyPods::IfHealthyBudget
                },
                guard: guard.map(|owner| (owner.name.clone(), owner.uid)),
            },
            disruptions_allowed: status.observed_generation.map(|_| status.disruptions_allowed),
            evicted: status.disrupted_pods.into_keys().collect(),
            key: metadata.key(),
            ignored: metadata.ignored(),
            uid: metadata.uid,
            version: Version(metadata.resource_version),
        }
    }
}

//! The parts that all Kubernetes documents share. Fields that are not named here are skipped without being
//! allocated, and so is `managedFields` unless a kind asks for it.

use std::fmt;

use disruption_guard_crds::{
    duration,
    labels::{Labels, Selector},
};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny},
};

use crate::{
    storage::{Key, Name, Uid, names},
    time::Timestamp,
};

#[derive(Deserialize)]
#[serde(
    bound = "Spec: Default + Deserialize<'de>, Status: Default + Deserialize<'de>, Managers: Default + Deserialize<'de>"
)]
pub(super) struct Document<Spec, Status, Managers = IgnoredAny> {
    pub metadata: Meta<Managers>,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound = "Managers: Default + Deserialize<'de>")]
pub(super) struct Meta<Managers = IgnoredAny> {
    pub name: Name,
    pub namespace: Name,
    pub uid: Uid,
    pub resource_version: Name,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<OwnerReference>,
    pub managed_fields: Managers,
}

impl<Managers> Meta<Managers> {
    /// The `resourceVersion` as a number, or zero if it is not one.
    pub fn parse_version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn created(&self) -> Timestamp {
        self.creation_timestamp.unwrap_or_default()
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn ignored(&self) -> Ignored {
        Ignored::new(self.annotations.get(names::IGNORE))
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct OwnerReference {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Uid,
    pub controller: bool,
}

/// The Service annotations that select IP targets on an AWS load balancer.
pub(super) const IP_TARGET_ANNOTATIONS: [(&str, &str); 3] = [
    ("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "ip"),
    ("service.beta.kubernetes.io/aws-load-balancer-type", "nlb-ip"),
    ("alb.ingress.kubernetes.io/target-type", "ip"),
];

/// Only the annotations that the engine reads. Others, such as kubectl's last applied copy, can be larger than the
/// object.
#[derive(Default)]
pub(super) struct Annotations(Vec<(Name, String)>);

impl Annotations {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(candidate, _)| candidate == key).map(|(_, value)| value.as_str())
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of annotations")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Name>()? {
            let is_relevant = key.starts_with("disruptionguard.dev/")
                || key.starts_with("karpenter.sh/")
                || key == names::SAFE_TO_EVICT
                || IP_TARGET_ANNOTATIONS.iter().any(|(known, _)| key == *known);
            if is_relevant {
                self.0.push((key, map.next_value()?));
            } else {
                map.next_value::<de::IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Condition {
    #[serde(rename = "type")]
    pub kind: Name,
    pub status: Name,
    pub reason: Name,
    pub message: Name,
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn since(&self) -> Timestamp {
        self.last_transition_time.unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn find_true_condition(&self, kind: &str) -> Option<&Condition> {
        self.get(kind).filter(|condition| condition.status == "True")
    }

    pub fn get_true_since(&self, kind: &str) -> Option<Timestamp> {
        self.find_true_condition(kind).map(Condition::since)
    }
}

/// Parses a `terminationGracePeriod`. One that is over ten years sets no deadline.
pub(super) fn parse_grace_period(text: &str) -> Option<SignedDuration> {
    duration::parse(text).ok()
}

/// An absent or invalid selector matches nothing, as in Kubernetes.
pub(super) fn parse_selector(selector: Option<&LabelSelector>) -> Selector {
    selector.and_then(|selector| selector.try_into().ok()).unwrap_or_else(Selector::match_none)
}

/// The finding codes that an object's owner has silenced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ignored(Option<Box<str>>);

impl Ignored {
    pub fn new(annotation: Option<&str>) -> Self {
        Self(annotation.map(Into::into))
    }

    pub fn contains(&self, code: &str) -> bool {
        self.0.iter().flat_map(|codes| codes.split([',', ' '])).any(|listed| listed.eq_ignore_ascii_case(code))
    }
}

/// A `resourceVersion`, kept for write preconditions. It is excluded from equality.
#[derive(Clone, Debug, Default)]
pub struct Version(pub Name);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

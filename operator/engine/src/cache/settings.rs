//! What the administrator has set, from the ConfigMap that the chart writes.

use disruption_guard_crds::{duration, labels::Selector};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Deserializer, de::Error};

use super::Quantity;
use crate::storage::Name;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub observe_only: bool,
    /// Close a pool that refuses writes by annotating its nodes.
    pub annotate_nodes: bool,
    /// The pools that guards may touch.
    #[serde(deserialize_with = "deserialize_selector")]
    pub node_pools: Selector,
    /// The maximum number of nodes that a pool launches ahead of a drift.
    pub launch_ahead: u32,
    pub limits: Limits,
    pub placeholders: Placeholders,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            observe_only: false,
            annotate_nodes: false,
            node_pools: Selector::default(),
            launch_ahead: 4,
            limits: Limits::default(),
            placeholders: Placeholders::default(),
        }
    }
}

/// The administrator's limits on tenants' guards.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    #[serde(deserialize_with = "deserialize_duration")]
    pub closed_for: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    pub open_for: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    pub max_roll_duration: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    pub within: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    pub max_hold: SignedDuration,
    pub headroom: HeadroomLimits,
}

impl Limits {
    /// The time that tenants must leave open in any `closed_for`. At most half of that applies, so they can always
    /// close some.
    pub fn get_min_open_time(&self) -> SignedDuration {
        self.open_for.min(self.closed_for / 2)
    }
}

impl Default for Limits {
    fn default() -> Self {
        let hours = SignedDuration::from_hours;
        Self {
            closed_for: hours(14 * 24),
            open_for: hours(2),
            max_roll_duration: hours(24),
            within: hours(1),
            max_hold: hours(6),
            headroom: HeadroomLimits::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeadroomLimits {
    pub cpu: Quantity,
    pub memory: Quantity,
    pub pods: u32,
    /// The maximum number of placeholders that each require their own node.
    pub nodes: u32,
    pub extended_resources: Vec<Name>,
}

impl HeadroomLimits {
    /// Returns true if placeholders may request `resource`.
    pub fn allows(&self, resource: &str) -> bool {
        ["cpu", "memory", "ephemeral-storage"].contains(&resource)
            || self.extended_resources.iter().any(|allowed| allowed == resource)
    }
}

impl Default for HeadroomLimits {
    fn default() -> Self {
        Self {
            cpu: Quantity(32_000),
            memory: Quantity(128_000 << 30),
            pods: 50,
            nodes: 10,
            extended_resources: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Placeholders {
    pub namespace: Name,
    pub priority_class: String,
    pub image: String,
    pub image_pull_secrets: Vec<String>,
}

impl Default for Placeholders {
    fn default() -> Self {
        Self {
            namespace: "disruption-guard-headroom".into(),
            priority_class: "disruption-guard-placeholder".into(),
            image: "registry.k8s.io/pause:3.10".into(),
            image_pull_secrets: Vec::new(),
        }
    }
}

fn deserialize_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SignedDuration, D::Error> {
    duration::parse(&String::deserialize(deserializer)?).map_err(Error::custom)
}

fn deserialize_selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    Selector::try_from(&LabelSelector::deserialize(deserializer)?).map_err(Error::custom)
}

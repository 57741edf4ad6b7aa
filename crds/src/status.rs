//! What a guard reports. It follows kstatus, and never names an object of another namespace.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reason::Reason;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// Until the operator first writes, kstatus must read the guard as in progress.
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct GuardStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready: the policy is in force. Blackout and Braking: pools are closed, with the cause and the end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The conditions in one word.
    pub state: Option<State>,
    /// The selected workloads, by whether a drain can take them down.
    pub workloads: Option<Workloads>,
    /// Whether evictions in this namespace reach the operator. Single replicas are surged only if they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_webhook: Option<WebhookState>,
    /// The placeholder pods that hold headroom.
    pub placeholders: Option<Placeholders>,
    /// The NodePools that this guard reaches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolStatus>,
    /// The first 20 findings, errors first. `disruption-guard check` lists them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<FindingStatus>,
    /// How many findings there are in all.
    #[schemars(with = "Option<i64>")]
    pub finding_count: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Guarding,
    Observing,
    Blackout,
    Braking,
    Degraded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WebhookState {
    Reachable,
    Unreachable,
    Exempt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Workloads {
    #[schemars(with = "i64")]
    pub protected: u32,
    #[schemars(with = "i64")]
    pub unprotected: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placeholders {
    #[schemars(with = "i64")]
    pub wanted: u32,
    #[schemars(with = "i64")]
    pub ready: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    pub name: String,
    /// What the pool's budgets allow now, for each reason.
    pub budgets: Vec<ReasonStatus>,
    /// When that next changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_change: Option<Time>,
    /// Windows that start before this time are on the pool, and need no operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_until: Option<Time>,
    /// What keeps the guard's entries on the pool when its owner writes it.
    pub kept_by: KeptBy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReasonStatus {
    pub reason: Reason,
    /// How many nodes may be going at once. Absent when unlimited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub allowed: Option<u32>,
    /// What sets that number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limited_by: Option<LimitedBy>,
}

// In order of precedence: of several limits that allow the same number, the first is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum LimitedBy {
    Freeze,
    Hold,
    Window,
    Pacing,
    PoolBudget,
    Drift,
    Cap,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KeptBy {
    AdmissionPolicy,
    Webhook,
    #[default]
    Operator,
    NodeAnnotations,
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FindingStatus {
    pub code: String,
    pub severity: Severity,
    pub kind: String,
    pub name: String,
    pub message: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

//! A guard as it is written. The doc comments become the text of `kubectl explain`.
//!
//! The CEL rules refuse what they can with no operator running. [`crate::policy`] checks all of it again, and the rest.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{reason::Reason, status::GuardStatus};

/// Membership has a fixed cost. Comparing a string of unbounded length would exceed the API server's budget.
const NOT_ZERO: &str = "!(self in [dyn(0), dyn('0'), dyn('0%')])";
/// Evaluating this fails, with the rule's message, when the API server does not know the zone.
const KNOWN_ZONE: &str = "timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0";
const ZONE_MESSAGE: &str = "use an IANA name such as Asia/Seoul, Europe/Berlin or UTC";

/// Adds a CEL rule, which the API server checks on every write.
fn add_rule(cel: &'static str, fix: &'static str) -> impl FnMut(&mut Schema) {
    add_field_rule("", cel, fix)
}

/// Adds a rule whose failure is reported on the child at `field`.
fn add_field_rule(field: &'static str, cel: &'static str, fix: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let mut rule = json!({"rule": cel, "message": fix});
        if !field.is_empty() {
            rule["fieldPath"] = field.into();
        }
        let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
        if let Some(rules) = rules.as_array_mut() {
            rules.push(rule);
        }
    }
}

/// What Karpenter may do to this namespace's services, and when. An empty spec is a complete policy.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "disruptionguard.dev",
    version = "v1alpha1",
    kind = "DisruptionGuard",
    doc = "Lets Karpenter remove nodes without taking this namespace's services down.",
    shortname = "dg",
    namespaced,
    status = "GuardStatus",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Protected","type":"integer","jsonPath":".status.workloads.protected"}"#,
    printcolumn = r#"{"name":"Unprotected","type":"integer","jsonPath":".status.workloads.unprotected"}"#,
    printcolumn = r#"{"name":"Findings","type":"integer","jsonPath":".status.findingCount"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[schemars(transform = add_field_rule(".timeZone", "has(self.timeZone) || ((!has(self.blackouts) || self.blackouts.all(w, has(w.timeZone))) \
     && (!has(self.maintenanceWindows) || self.maintenanceWindows.all(w, has(w.timeZone))) \
     && (!has(self.headroom) || self.headroom.all(h, !has(h.during) || has(h.during.timeZone))))", "a window needs a time zone: set spec.timeZone, for example to Asia/Seoul or UTC"))]
#[serde(rename_all = "camelCase", default)]
pub struct GuardSpec {
    /// Enforce acts. Observe only reports what would be done, in status, events and metrics.
    pub mode: Mode,
    /// The pods of this namespace to guard, with their workloads. Empty selects all but those of DaemonSets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The PodDisruptionBudget kept for each Deployment and StatefulSet.
    pub pod_budget: PodBudget,
    /// For workloads of one replica. Surge starts a replacement before an eviction, Pin keeps Karpenter off the
    /// node, and Allow accepts the gap. Surge also covers pods that the guard's PDB holds on a draining node.
    pub singletons: Singletons,
    /// Other settings for some workloads. The first match wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub overrides: Vec<Override>,
    /// How many nodes a pool may lose, and what happens when it loses more.
    pub brake: Brake,
    /// The IANA time zone of the windows. Required once any window exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    #[schemars(transform = add_rule(KNOWN_ZONE, ZONE_MESSAGE))]
    pub time_zone: Option<String>,
    /// A blackout closes the pool this much early, so that drains under way can finish.
    #[schemars(length(max = 32))]
    pub lead_time: String,
    /// Times at which Karpenter may not disrupt nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub blackouts: Vec<Window>,
    /// Times at which Karpenter may disrupt nodes. A reason named here is closed at all other times.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub maintenance_windows: Vec<Window>,
    /// For nodes that would expire in closed time. `RotateEarly` replaces them before it, and `Report` names them.
    pub expiry: Expiry,
    /// Spare room, held by placeholder pods until a real pod preempts them. The largest active entry wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub headroom: Vec<Headroom>,
    /// Applies the windows and the brake to these NodePools, whoever runs on them. Empty selects all. Only a guard in
    /// the operator's namespace may set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_pools: Option<LabelSelector>,
}

impl Default for GuardSpec {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            selector: None,
            pod_budget: PodBudget::default(),
            singletons: Singletons::default(),
            overrides: Vec::new(),
            brake: Brake::default(),
            time_zone: None,
            lead_time: "20m".into(),
            blackouts: Vec::new(),
            maintenance_windows: Vec::new(),
            expiry: Expiry::default(),
            headroom: Vec::new(),
            node_pools: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Singletons {
    #[default]
    Surge,
    Pin,
    Allow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Expiry {
    #[default]
    RotateEarly,
    Report,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Spread {
    #[default]
    Zone,
    Node,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnhealthyPods {
    #[default]
    AlwaysAllow,
    IfHealthyBudget,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[schemars(transform = add_rule("!has(self.maxUnavailable) || !has(self.minAvailable)", "set maxUnavailable or minAvailable, not both"))]
#[serde(rename_all = "camelCase", default)]
pub struct PodBudget {
    /// False keeps no PodDisruptionBudget.
    pub enabled: bool,
    /// A count or a percentage, rounded up. When unset: 25% for Deployments and 1 for StatefulSets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = add_rule(NOT_ZERO, "zero would block every drain: use 1 or more, or a blackout"))]
    pub max_unavailable: Option<IntOrString>,
    /// A count or a percentage, rounded up. It gives way to one unavailable pod at any scale where it would block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_available: Option<IntOrString>,
    /// `AlwaysAllow` lets a pod that is not Ready be evicted, so that it cannot block its node.
    pub unhealthy_pod_eviction_policy: UnhealthyPods,
    /// How long pods that were already unready may keep a node from being drained. One Ready pod at a time may then be
    /// evicted. 0s is never. When unset: 1h, but never for a StatefulSet, a volume claim or crash-looping pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub block_timeout: Option<String>,
}

impl Default for PodBudget {
    fn default() -> Self {
        let unhealthy_pod_eviction_policy = UnhealthyPods::default();
        Self {
            enabled: true,
            max_unavailable: None,
            min_available: None,
            block_timeout: None,
            unhealthy_pod_eviction_policy,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The pods whose workloads this applies to.
    pub selector: LabelSelector,
    /// Takes the place of `spec.singletons`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub singletons: Option<Singletons>,
    /// Takes the place of `spec.podBudget`, whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_budget: Option<PodBudget>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Brake {
    /// False means no cap, no pacing and no hold.
    pub enabled: bool,
    /// What a pool may lose in any period: a count, or a percentage of its largest size in that period.
    #[schemars(transform = add_rule(NOT_ZERO, "zero would close the pool for ever: use 1 or more, or a blackout"))]
    pub nodes: IntOrString,
    /// The length of that period.
    #[schemars(length(max = 32))]
    pub within: String,
    /// A tripped brake holds at least this long, and then until the workloads that lost pods have recovered.
    #[schemars(length(max = 32))]
    pub hold: String,
    /// A tripped brake releases after this long, recovered or not.
    #[schemars(length(max = 32))]
    pub max_hold: String,
    /// The brake also trips when a node was lost and this many guarded pods have been unschedulable for two minutes.
    #[schemars(range(min = 1))]
    pub pending_pods: i32,
}

impl Default for Brake {
    fn default() -> Self {
        Self {
            enabled: true,
            nodes: IntOrString::String("20%".into()),
            within: "5m".into(),
            hold: "15m".into(),
            max_hold: "1h".into(),
            pending_pods: 20,
        }
    }
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[schemars(
    transform = add_rule("[has(self.days) || has(self.from) || has(self.to) || has(self.except), \
          has(self.schedule) || has(self.duration), has(self.start) || has(self.end)].exists_one(form, form)", "a window has exactly one form: keep days/from/to, or schedule/duration, or start/end"),
    transform = add_rule("has(self.from) == has(self.to)", "set both from and to, or neither for whole days"),
    transform = add_rule("has(self.schedule) == has(self.duration)", "set both schedule and duration"),
    transform = add_rule("has(self.start) == has(self.end)", "set both start and end"),
    transform = add_field_rule(".end", "!has(self.start) || !has(self.end) || [self.start, self.end].exists(t, size(t) < 10 || size(t) > 19) \
         || self.start.substring(0, 10) <= self.end.substring(0, 10)", "end is before start: swap them, or correct the year")
)]
#[serde(rename_all = "camelCase", default)]
pub struct Window {
    /// Shown in status and events.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub name: Option<String>,
    /// The days on which it starts, such as Mon or monday. All days when omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 7), inner(length(max = 16)))]
    pub days: Option<Vec<String>>,
    /// The local time at which it starts, such as 9:00.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub from: Option<String>,
    /// The local time at which it ends, up to 24:00. It is on the next day unless it is after `from`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub to: Option<String>,
    /// Dates on which it does not start, such as 2027-03-01.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 366), inner(length(max = 16)))]
    pub except: Option<Vec<String>>,
    /// A five-field cron schedule, in local time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub schedule: Option<String>,
    /// How long it lasts from each hit of the schedule, such as 90m or 2d.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub duration: Option<String>,
    /// A date, or a date and time. An offset overrides the zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 40))]
    pub start: Option<String>,
    /// A date, which is included whole, or a date and time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 40))]
    pub end: Option<String>,
    /// Takes the place of `spec.timeZone`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    #[schemars(transform = add_rule(KNOWN_ZONE, ZONE_MESSAGE))]
    pub time_zone: Option<String>,
    /// The reasons that it governs. Drifted and Underutilized when omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 3))]
    pub reasons: Option<Vec<Reason>>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[schemars(transform = add_rule("has(self.size) != has(self.holdPeak)", "set either size or holdPeak"))]
#[serde(rename_all = "camelCase", default)]
pub struct Headroom {
    /// Shown in findings.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub name: Option<String>,
    /// A count of placeholders, or a percentage of the requests of the workloads that may run in the same places.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<IntOrString>,
    /// Fills the gap between the current replicas and their peak in this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub hold_peak: Option<String>,
    /// Narrows the entry to some of the guard's workloads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Zone prefers different zones. Node puts one placeholder on a node, which guarantees that many nodes.
    pub spread: Spread,
    /// The entry is active only in this window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub during: Option<Window>,
    /// The entry is active only while the brake holds.
    pub while_braking: bool,
}

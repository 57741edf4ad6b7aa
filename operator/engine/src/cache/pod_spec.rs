//! The fields of a pod's spec that policy reads. Equal specs are interned, and so are the parts that different specs
//! share.

use std::collections::BTreeSet;

use disruption_guard_crds::{duration, labels::Labels};
use internment::ArcIntern;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorTerm, Toleration};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::Resources;
use crate::storage::{Name, names};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent fact about the pod")]
pub struct PodSpec {
    pub placement: ArcIntern<Placement>,
    /// What the scheduler reserves, with init containers and overhead.
    pub requests: ArcIntern<Resources>,
    pub limits: ArcIntern<Resources>,
    /// Set on pods. A template has only the name of its class.
    pub priority: Option<i32>,
    pub never_preempts: bool,
    /// It tolerates Karpenter's disruption taint, so a drain does not wait for it.
    pub tolerates_drain: bool,
    /// It has `resourceClaims`, for devices.
    pub has_resource_claims: bool,
    /// Its readiness waits for an AWS load balancer's health check.
    pub has_readiness_gate: bool,
    pub grace_period: SignedDuration,
    /// The names of its PersistentVolumeClaims.
    pub volume_claims: Box<[Name]>,
    /// Only a template has them, so that the pods of different workloads can share a spec.
    pub containers: Box<[Container]>,
    pub spreading: Box<[Spreading]>,
}

/// Where a pod may run. The nested parts are kept as JSON text, which is small and can be compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Placement {
    pub node_selector: Labels,
    required_nodes: Option<Box<str>>,
    tolerations: Option<Box<str>>,
}

impl Placement {
    /// The nodes with `labels` that suit all of `placements`, which are those of pods that share a node now.
    pub fn from_colocated<'a>(
        placements: impl Iterator<Item = &'a Self>,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let placements: BTreeSet<_> = placements.collect();
        // Karpenter launches for a pod's first term, and tries the others only when that fails.
        let terms = placements
            .iter()
            .filter_map(|placement| placement.parse_required_nodes()?.node_selector_terms.into_iter().next());
        let expressions: Vec<_> = terms.filter_map(|term| term.match_expressions).flatten().collect();
        let term = (!expressions.is_empty())
            .then_some(NodeSelectorTerm { match_expressions: Some(expressions), match_fields: None });
        let selectors = placements.iter().flat_map(|placement| placement.node_selector.iter());
        Self {
            node_selector: selectors.chain(labels).collect(),
            required_nodes: term.and_then(|term| to_json(&NodeSelector { node_selector_terms: vec![term] })),
            // Each of them tolerates the taints of their node.
            tolerations: placements.first().and_then(|first| first.tolerations.clone()),
        }
    }

    /// The required node affinity.
    pub fn parse_required_nodes(&self) -> Option<NodeSelector> {
        serde_json::from_str(self.required_nodes.as_ref()?).ok()
    }

    pub fn parse_tolerations(&self) -> Vec<Toleration> {
        self.tolerations.as_ref().and_then(|to_json| serde_json::from_str(to_json).ok()).unwrap_or_default()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent fact about the container")]
pub struct Container {
    pub name: Name,
    pub has_ports: bool,
    pub has_requests: bool,
    pub has_readiness_probe: bool,
    pub has_startup_probe: bool,
    pub has_pre_stop: bool,
    /// How long it may take to start before its liveness probe kills it, if it has one.
    pub liveness_timeout_seconds: Option<u32>,
}

/// A topology spread constraint, or a pod anti-affinity term.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Spreading {
    pub topology_key: Name,
    pub required: bool,
    /// `None` for anti-affinity.
    pub max_skew: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct RawPodSpec {
    pub node_name: Option<Name>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<Constraint>,
    priority: Option<i32>,
    preemption_policy: Name,
    containers: Vec<RawContainer>,
    init_containers: Vec<RawContainer>,
    overhead: Resources,
    resources: Requirements,
    volumes: Vec<Volume>,
    resource_claims: Vec<IgnoredAny>,
    readiness_gates: Vec<ReadinessGate>,
    termination_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ReadinessGate {
    condition_type: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Affinity {
    node_affinity: Terms<Option<NodeSelector>, IgnoredAny>,
    pod_anti_affinity: Terms<Vec<Constraint>, Vec<WeightedTerm>>,
}

#[derive(Default, Deserialize)]
struct Terms<Required, Preferred> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", default)]
    required: Required,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", default)]
    preferred: Preferred,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WeightedTerm {
    pod_affinity_term: Constraint,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Constraint {
    topology_key: Name,
    max_skew: Option<u32>,
    when_unsatisfiable: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawContainer {
    name: Name,
    ports: Vec<IgnoredAny>,
    resources: Requirements,
    restart_policy: Name,
    readiness_probe: Option<IgnoredAny>,
    startup_probe: Option<IgnoredAny>,
    liveness_probe: Option<Probe>,
    lifecycle: Lifecycle,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Resources,
    limits: Resources,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Probe {
    initial_delay_seconds: u32,
    period_seconds: Option<u32>,
    failure_threshold: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Lifecycle {
    pre_stop: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Volume {
    persistent_volume_claim: Option<VolumeClaim>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeClaim {
    claim_name: Name,
}

impl RawPodSpec {
    pub fn into_spec(mut self) -> PodSpec {
        for container in self.containers.iter_mut().chain(&mut self.init_containers) {
            // The API server does this for pods, but not for templates.
            container.resources.requests.fill_missing(&container.resources.limits);
        }
        let Terms { required, preferred } = &self.affinity.pod_anti_affinity;
        let spreading = (self.topology_spread_constraints.iter())
            .map(|constraint| (constraint, constraint.when_unsatisfiable != "ScheduleAnyway"))
            .chain(required.iter().map(|term| (term, true)))
            .chain(preferred.iter().map(|weighted| (&weighted.pod_affinity_term, false)))
            .map(|(term, required)| Spreading {
                topology_key: term.topology_key.clone(),
                required,
                max_skew: term.max_skew,
            });
        PodSpec {
            requests: self.sum_resources(|requirements| &requirements.requests).into(),
            limits: self.sum_resources(|requirements| &requirements.limits).into(),
            priority: self.priority,
            never_preempts: self.preemption_policy == "Never",
            tolerates_drain: self.tolerations.iter().any(is_drain_toleration),
            has_resource_claims: !self.resource_claims.is_empty(),
            has_readiness_gate: self
                .readiness_gates
                .iter()
                .any(|gate| gate.condition_type.starts_with("target-health.")),
            grace_period: SignedDuration::from_secs(self.termination_grace_period_seconds.unwrap_or(30))
                .clamp(SignedDuration::ZERO, duration::MAX_DURATION),
            spreading: spreading.collect(),
            containers: self.containers.iter().map(RawContainer::to_container).collect(),
            volume_claims: self
                .volumes
                .into_iter()
                .filter_map(|volume| Some(volume.persistent_volume_claim?.claim_name))
                .collect(),
            placement: ArcIntern::new(Placement {
                node_selector: self.node_selector,
                required_nodes: self.affinity.node_affinity.required.as_ref().and_then(to_json),
                tolerations: Some(&self.tolerations).filter(|list| !list.is_empty()).and_then(to_json),
            }),
        }
    }

    /// The scheduler's sum: containers and sidecars together, or the largest init step if that is more.
    fn sum_resources(&self, part: impl Fn(&Requirements) -> &Resources) -> Resources {
        let (mut running, mut starting) = (Resources::default(), Resources::default());
        for init in &self.init_containers {
            let mut step = running.clone();
            step.add(part(&init.resources), 1);
            starting.raise_to(&step);
            if init.restart_policy == "Always" {
                running = step;
            }
        }
        for container in &self.containers {
            running.add(part(&container.resources), 1);
        }
        running.raise_to(&starting);
        running.raise_to(part(&self.resources));
        running.add(&self.overhead, 1);
        running
    }
}

impl RawContainer {
    fn to_container(&self) -> Container {
        let timeout = |probe: &Probe| {
            let failing = probe.period_seconds.unwrap_or(10).saturating_mul(probe.failure_threshold.unwrap_or(3));
            probe.initial_delay_seconds.saturating_add(failing)
        };
        Container {
            name: self.name.clone(),
            has_ports: !self.ports.is_empty(),
            has_requests: !self.resources.requests.is_zero(),
            has_readiness_probe: self.readiness_probe.is_some(),
            has_startup_probe: self.startup_probe.is_some(),
            has_pre_stop: self.lifecycle.pre_stop.is_some(),
            liveness_timeout_seconds: self.liveness_probe.as_ref().map(timeout),
        }
    }
}

fn is_drain_toleration(toleration: &Toleration) -> bool {
    let is_blank_or =
        |field: &Option<String>, value| field.as_deref().is_none_or(|text| text.is_empty() || text == value);
    is_blank_or(&toleration.key, names::DISRUPTED) && is_blank_or(&toleration.effect, "NoSchedule")
}

fn to_json(value: &impl Serialize) -> Option<Box<str>> {
    serde_json::to_string(value).ok().map(Into::into)
}

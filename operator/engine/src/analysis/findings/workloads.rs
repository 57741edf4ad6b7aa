//! Checks a workload's pod template and the placement of its pods.

use std::collections::BTreeMap;

use super::{
    Code,
    finding::{FindingList, format_selector},
    scope::{Scope, is_running},
};
use crate::{
    cache::{Namespace, Workload},
    policy::PolicyContext,
    storage::names,
};

/// The failure time of a default liveness probe. A probe at or below it can kill a container that starts slowly.
const DEFAULT_LIVENESS_TIMEOUT_SECONDS: u32 = 30;
/// Up to this replica count, one node for each replica is a reasonable preference.
const MAX_HOST_SPREAD_REPLICAS: u32 = 5;

#[derive(Clone, Copy)]
pub(super) enum Defect<'a> {
    NoSpread,
    SoftSpread,
    NoRequests,
    NoStartupProbe { container: &'a str, seconds: u32 },
    OnOneNode(&'a str),
    InOneZone(&'a str),
    Skewed { key: &'a str, max_skew: u32 },
}

pub(super) fn list_defects<'a>(
    context: &PolicyContext<'a>,
    namespace: &'a Namespace,
    workload: &'a Workload,
) -> Vec<Defect<'a>> {
    let mut defects = Vec::new();
    if !is_running(workload) {
        return defects;
    }
    let (spec, replicas) = (&workload.spec, workload.replicas);
    let pods = namespace.list_pods_of(&workload.key.id).filter(|pod| pod.is_active());
    // Admission may add requests that the template lacks.
    if spec.requests.is_zero() && pods.clone().all(|pod| pod.spec.requests.is_zero()) {
        defects.push(Defect::NoRequests);
    }
    defects.extend(spec.containers.iter().filter(|container| !container.has_startup_probe).find_map(|container| {
        let seconds =
            container.liveness_timeout_seconds.filter(|seconds| *seconds <= DEFAULT_LIVENESS_TIMEOUT_SECONDS)?;
        Some(Defect::NoStartupProbe { container: &container.name, seconds })
    }));
    if replicas < 2 {
        return defects;
    }
    if spec.spreading.is_empty() {
        defects.push(Defect::NoSpread);
    }
    if replicas > MAX_HOST_SPREAD_REPLICAS
        && spec.spreading.iter().any(|rule| !rule.required && rule.topology_key == names::HOSTNAME)
    {
        defects.push(Defect::SoftSpread);
    }

    // Placement is checked only while every replica is scheduled, so that a rollout or a drain does not flap the
    // finding.
    let nodes = pods.filter_map(|pod| pod.node.as_deref());
    if nodes.clone().count() != replicas as usize {
        return defects;
    }
    let list_domains = |key: &'a str| {
        let label = move |node: &'a str| context.cache.find_node(node).and_then(|node| node.labels.get(key));
        nodes.clone().map(label)
    };
    if let Some(node) = find_common_value(nodes.clone()) {
        defects.push(Defect::OnOneNode(node));
    } else if let Some(zone) = find_common_value(list_domains(names::ZONE)).flatten() {
        defects.extend(spec.placement.node_selector.get(names::ZONE).is_none().then_some(Defect::InOneZone(zone)));
    }
    defects.extend(spec.spreading.iter().find_map(|rule| {
        let max_skew = rule.max_skew?;
        let mut counts = BTreeMap::<_, u32>::new();
        list_domains(&rule.topology_key).flatten().for_each(|domain| *counts.entry(domain).or_default() += 1);
        let skew = counts.values().max()? - counts.values().min()?;
        (skew > max_skew).then_some(Defect::Skewed { key: &rule.topology_key, max_skew })
    }));
    defects
}

/// Returns the value of `values` if they are all equal.
pub(super) fn find_common_value<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|value| value == *first))
}

impl Defect<'_> {
    pub fn code(self) -> Code {
        match self {
            Self::NoSpread => Code::NoSpread,
            Self::SoftSpread => Code::SoftSpreadBlocksConsolidation,
            Self::NoRequests => Code::NoRequests,
            Self::NoStartupProbe { .. } => Code::NoStartupProbe,
            Self::OnOneNode(_) => Code::ReplicasOnOneNode,
            Self::InOneZone(_) => Code::ReplicasInOneZone,
            Self::Skewed { .. } => Code::SpreadSkewed,
        }
    }

    fn format_message_and_fix(self, workload: &Workload) -> (String, String) {
        let replicas = workload.replicas;
        let format_spread_fix = |key: &str, when_unsatisfiable: &str| {
            format!(
                "set spec.template.spec.topologySpreadConstraints: \
                 [{{topologyKey: {key}, maxSkew: 1, whenUnsatisfiable: {when_unsatisfiable}, labelSelector: {}}}]",
                format_selector(&workload.selector)
            )
        };
        match self {
            Self::NoSpread => (
                format!("nothing spreads its {replicas} replicas, so Karpenter may pack them onto one node"),
                format_spread_fix(names::ZONE, "ScheduleAnyway"),
            ),
            Self::SoftSpread => (
                format!(
                    "it prefers a node for each of its {replicas} replicas. Karpenter launches nodes to meet that \
                     preference, and does not consolidate them"
                ),
                format_spread_fix(names::ZONE, "ScheduleAnyway"),
            ),
            Self::NoRequests => (
                "its pods request nothing, so Karpenter sees their nodes as idle and plans no room for them".into(),
                "set what each container uses, like resources: {requests: {cpu: 100m, memory: 128Mi}}".into(),
            ),
            Self::NoStartupProbe { container, seconds } => (
                format!(
                    "its liveness probe kills container {container} if it takes {seconds}s to start, as it may on a cold, busy node"
                ),
                "copy the livenessProbe to a startupProbe with {periodSeconds: 5, failureThreshold: 60}".into(),
            ),
            Self::OnOneNode(node) => (
                format!("all {replicas} replicas are on node {node}, so losing it takes the service down"),
                format_spread_fix(names::HOSTNAME, "DoNotSchedule"),
            ),
            Self::InOneZone(zone) => (
                format!("all {replicas} replicas are in zone {zone}, so losing it takes the service down"),
                format_spread_fix(names::ZONE, "DoNotSchedule"),
            ),
            Self::Skewed { key, max_skew } => (
                format!(
                    "its pods are spread over {key} more unevenly than its maxSkew of {max_skew}, and nothing moves them back"
                ),
                format!(
                    "kubectl rollout restart {}/{} -n {}",
                    workload.key.id.kind.name().to_lowercase(),
                    workload.key.id.name,
                    workload.key.namespace
                ),
            ),
        }
    }
}

pub(super) fn check_workloads(scope: &Scope, findings: &mut FindingList) {
    for workload in scope.list_workloads() {
        let defects = list_defects(scope.context, scope.namespace, workload);
        for defect in defects.into_iter().filter(|defect| scope.has_zones || !matches!(defect, Defect::InOneZone(_))) {
            let (message, fix) = defect.format_message_and_fix(workload);
            findings.add(defect.code(), &scope.get_object_ref(workload), message, fix);
        }
    }
}

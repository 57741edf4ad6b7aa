//! Checks the backends of Services for settings that drop requests, and for admission webhooks that are a single point
//! of failure.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Code,
    finding::{FindingList, ObjectRef},
    scope::{Scope, has_zones, is_running},
    workloads::find_common_value,
};
use crate::{
    analysis::text::{format_count, join_truncated},
    cache::{Container, Kind, Node, PodWebhook, Service, ShapeIndex, Workload},
    policy::PolicyContext,
    storage::{Key, WorkloadId},
};

/// With fewer, one drain and one failure leave none.
const MIN_WEBHOOK_REPLICAS: u32 = 3;

fn list_backends<'a>(scope: &Scope<'a>, shapes: &ShapeIndex<'a>, service: &Service) -> Vec<&'a Workload> {
    let matched = shapes.list_matching(&service.selector).into_iter();
    let ids: BTreeSet<_> = matched.filter_map(|index| shapes.all[index].workload()).collect();
    let workloads = ids.into_iter().filter_map(|id| scope.namespace.find_workload(id));
    workloads.filter(|workload| is_running(workload) && scope.includes(workload.labels())).collect()
}

/// Returns the workloads that a Service sends requests to.
pub(super) fn check_traffic<'a>(scope: &Scope<'a>, findings: &mut FindingList) -> BTreeSet<&'a WorkloadId> {
    if scope.namespace.services.is_empty() {
        return BTreeSet::new();
    }
    let shapes = ShapeIndex::new(scope.namespace);
    let mut served = BTreeMap::new();
    for service in scope.namespace.services.values().filter(|service| !service.is_for_metrics) {
        let backends = list_backends(scope, &shapes, service);
        if service.is_node_local && !backends.is_empty() {
            findings.add(
                Code::NodeLocalTraffic,
                &ObjectRef::new(Kind::Service, &service.key, &service.ignored),
                format!(
                    "with externalTrafficPolicy: Local, pods of {} lose their traffic as soon as Karpenter takes their \
                     node out of the load balancer, before any PDB is asked",
                    join_truncated(backends.iter().map(|workload| &workload.key.id))
                ),
                "set spec.externalTrafficPolicy: Cluster, or have the load balancer target pod IPs",
            );
        }
        for workload in backends {
            served.entry(&workload.key.id).or_insert((workload, &service.key.name));
        }
    }
    for (workload, service) in served.values() {
        let lacks = |has: fn(&Container) -> bool| !workload.spec.containers.iter().any(has);
        if lacks(|container| container.has_readiness_probe) {
            findings.add(
                Code::NoReadinessProbe,
                &scope.get_object_ref(workload),
                format!("with no readiness probe, a new pod gets traffic from Service {service}, and frees the next eviction, before it can serve"),
                "give the serving container one, like readinessProbe: {tcpSocket: {port: 8080}}",
            );
        }
        if lacks(|container| container.has_pre_stop) {
            findings.add(
                Code::NoPrestop,
                &scope.get_object_ref(workload),
                format!("with no preStop hook, an evicted pod is told to stop while Service {service} still sends it requests"),
                "give the serving container lifecycle: {preStop: {sleep: {seconds: 10}}}",
            );
        }
    }
    served.into_keys().collect()
}

pub(super) fn check_webhook(context: &PolicyContext, webhook: &PodWebhook, findings: &mut FindingList) {
    let Some(namespace) = context.cache.namespaces.get(&webhook.service.namespace) else { return };
    let Some(service) = namespace.services.get(&webhook.service.name) else { return };
    let scope =
        Scope { context, name: &webhook.service.namespace, namespace, guard: None, has_zones: has_zones(context) };
    let backends = list_backends(&scope, &ShapeIndex::new(namespace), service);
    let Some(first) = backends.first() else { return };
    let replicas = backends.iter().map(|workload| workload.replicas).fold(0, u32::saturating_add);
    let pods =
        backends.iter().flat_map(|workload| namespace.list_pods_of(&workload.key.id)).filter(|pod| pod.is_active());
    let nodes = pods.filter_map(|pod| pod.node.as_deref());
    let zone =
        find_common_value(nodes.clone().map(|node| context.cache.find_node(node).and_then(Node::zone))).flatten();
    let cause = match (find_common_value(nodes), zone.filter(|_| scope.has_zones)) {
        _ if replicas < MIN_WEBHOOK_REPLICAS => format!("has {}", format_count(replicas, "replica")),
        (Some(node), _) => format!("runs only on node {node}"),
        (None, Some(zone)) => format!("runs only in zone {zone}"),
        (None, None) => return,
    };
    let key = Key::new("", webhook.configuration.clone());
    findings.add(
        Code::WebhookSinglePoint,
        &ObjectRef { kind: webhook.kind, key, ignored: [Some(&webhook.ignored), Some(&first.ignored)] },
        format!(
            "webhook {} fails closed on pods, and {} {cause}. While it is down, no evicted pod is replaced",
            webhook.name, first.key
        ),
        format!("run {MIN_WEBHOOK_REPLICAS} replicas of {} spread over zones, or set failurePolicy: Ignore", first.key),
    );
}

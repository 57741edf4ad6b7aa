//! A Service: which pods get requests, and through what kind of load balancer.

use std::collections::BTreeMap;

use disruption_guard_crds::labels::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{
    Ignored,
    wire::{self, Document, IP_TARGET_ANNOTATIONS},
};
use crate::storage::{Key, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub key: Key,
    /// With no labels it matches nothing.
    pub selector: Selector,
    /// It has `externalTrafficPolicy: Local`.
    pub is_node_local: bool,
    /// All of its ports are named for metrics, so it serves no application traffic.
    pub is_for_metrics: bool,
    /// An AWS load balancer sends its requests straight to pod addresses, after health checks of its own.
    pub has_ip_targets: bool,
    pub ignored: Ignored,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ServiceSpec {
    selector: BTreeMap<String, String>,
    external_traffic_policy: Name,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    name: Name,
}

impl<Status> From<Document<ServiceSpec, Status>> for Service {
    fn from(Document { metadata, spec, .. }: Document<ServiceSpec, Status>) -> Self {
        let has_labels = !spec.selector.is_empty();
        let is_node_local = spec.external_traffic_policy == "Local";
        let selector = LabelSelector { match_labels: Some(spec.selector), match_expressions: None };
        let selector = wire::parse_selector(has_labels.then_some(&selector));
        let is_scraped = |port: &Port| port.name.contains("metrics") || port.name.contains("prometheus");
        let is_for_metrics = !spec.ports.is_empty() && spec.ports.iter().all(is_scraped);
        let has_ip_targets =
            IP_TARGET_ANNOTATIONS.iter().any(|(key, value)| metadata.annotations.get(key) == Some(value));
        Self {
            key: metadata.key(),
            selector,
            is_node_local,
            has_ip_targets,
            is_for_metrics,
            ignored: metadata.ignored(),
        }
    }
}

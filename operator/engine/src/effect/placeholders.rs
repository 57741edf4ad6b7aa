//! A set of placeholders as a Deployment of pause pods, which meet restricted Pod Security and mount no credentials.

use std::collections::BTreeMap;

use disruption_guard_crds::spec::Spread;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use serde_json::{Value, json};

use crate::{
    cache::{ClusterCache, Placeholders, Placement, Quantity, Resources, Workload},
    storage::{Key, Name, PlaceholderRecord, Scale, Uid, names},
};

#[derive(Clone, Debug, PartialEq)]
pub struct PlaceholderSet {
    /// The name of the entry that sized it.
    pub entry: String,
    pub placement: Placement,
    /// Of one placeholder.
    pub requests: Resources,
    pub count: u32,
    pub spread: Spread,
    pub peaks: BTreeMap<String, Scale>,
    /// The drifted claim whose replacement it launches, if it is no guard's headroom.
    pub launch_ahead_for: Option<Name>,
}

#[derive(Clone, Debug)]
pub enum PlaceholderChange {
    Apply(Key, Value),
    Delete(Key, Uid),
}

/// Lists the writes that turn the stored Deployments of `guard` into `sets`.
pub fn diff_placeholders(cache: &ClusterCache, guard: &Key, sets: &[PlaceholderSet]) -> Vec<PlaceholderChange> {
    let settings = &cache.settings.placeholders;
    let stored = cache.list_placeholders().filter(|(_, placeholder)| placeholder.guard == *guard);
    let mut stored: BTreeMap<_, _> =
        stored.map(|(workload, placeholder)| (workload.key.id.name.as_str(), (workload, placeholder))).collect();
    let excluded_pools: Vec<_> =
        cache.pools.values().filter(|pool| !cache.is_guardable(pool)).map(|pool| pool.name.to_string()).collect();
    let mut changes = Vec::new();
    for set in sets {
        let group = compute_group(guard, set);
        let name = format!(
            "{}-{group}",
            names::truncate_with_digest(&format!("{}-{}", guard.namespace, guard.name.replace('.', "-")), 34)
        );
        let template = build_template(guard, &group, set, settings, &excluded_pools);
        let record = PlaceholderRecord {
            guard: guard.clone(),
            template: names::compute_digest(&template.to_string()),
            peaks: set.peaks.clone(),
        };
        // A launch-ahead placeholder is never resized: it might exceed the node that is launching for it, and launch
        // another.
        if stored.remove(name.as_str()).is_some_and(|(workload, stored)| {
            workload.replicas == set.count && (*stored == record || set.launch_ahead_for.is_some())
        }) {
            continue;
        }
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "labels": template["metadata"]["labels"], "annotations": {names::PLACEHOLDER: json!(record).to_string()}},
            "spec": {
                "replicas": set.count,
                "selector": {"matchLabels": {names::GROUP: group}},
                // A rolling update would launch nodes for the old and new pods together.
                "strategy": {"type": "Recreate"},
                "revisionHistoryLimit": 0,
                "template": template,
            },
        });
        changes.push(PlaceholderChange::Apply(Key::new(settings.namespace.clone(), name), deployment));
    }
    changes.extend(stored.into_values().map(|(workload, _)| PlaceholderChange::delete(workload)));
    changes
}

impl PlaceholderChange {
    pub fn delete(deployment: &Workload) -> Self {
        Self::Delete(Key::new(deployment.key.namespace.clone(), deployment.key.id.name.clone()), deployment.uid)
    }
}

fn get_node_selector(set: &PlaceholderSet) -> BTreeMap<&str, &str> {
    set.placement.node_selector.iter().collect()
}

fn compute_group(guard: &Key, set: &PlaceholderSet) -> String {
    let identity = match &set.launch_ahead_for {
        Some(claim) => json!([guard, claim]),
        None => json!([
            guard,
            get_node_selector(set),
            set.placement.parse_required_nodes(),
            set.placement.parse_tolerations()
        ]),
    };
    names::compute_digest(&identity.to_string())
}

/// The required node affinity of `set`, narrowed so that no placeholder runs on, or launches a node in,
/// `excluded_pools`.
fn build_node_affinity(set: &PlaceholderSet, excluded_pools: &[String]) -> Option<NodeSelector> {
    let required = set.placement.parse_required_nodes();
    if excluded_pools.is_empty() {
        return required;
    }
    let mut required =
        required.unwrap_or_else(|| NodeSelector { node_selector_terms: vec![NodeSelectorTerm::default()] });
    for term in &mut required.node_selector_terms {
        term.match_expressions.get_or_insert_default().push(NodeSelectorRequirement {
            key: names::NODE_POOL.into(),
            operator: "NotIn".into(),
            values: Some(excluded_pools.to_vec()),
        });
    }
    Some(required)
}

fn build_template(
    guard: &Key,
    group: &str,
    set: &PlaceholderSet,
    settings: &Placeholders,
    excluded_pools: &[String],
) -> Value {
    let requests: BTreeMap<_, _> =
        set.requests.iter().map(|(resource, amount)| (resource, Quantity(amount).to_string())).collect();
    // Extended resources and huge pages cannot be requested without an equal limit.
    let limits: BTreeMap<_, _> =
        requests.iter().filter(|(resource, _)| resource.contains('/') || resource.starts_with("hugepages")).collect();
    let siblings = match set.launch_ahead_for {
        Some(_) => json!({"matchExpressions": [{"key": names::LAUNCH_AHEAD_FOR, "operator": "Exists"}]}),
        None => json!({"matchLabels": {names::GROUP: group}}),
    };
    let mut spec = json!({
        "priorityClassName": settings.priority_class,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": settings.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
        "nodeSelector": get_node_selector(set),
        "tolerations": set.placement.parse_tolerations(),
        "containers": [{
            "name": "pause",
            "image": settings.image,
            "resources": {"requests": requests, "limits": limits},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        }],
    });
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    if let Some(nodes) = build_node_affinity(set, excluded_pools) {
        spec["affinity"]["nodeAffinity"][required] = json!(nodes);
    }
    match set.spread {
        Spread::Node => {
            spec["affinity"]["podAntiAffinity"][required] =
                json!([{"topologyKey": names::HOSTNAME, "labelSelector": siblings}]);
        }
        Spread::Zone => {
            spec["topologySpreadConstraints"] = json!([{"topologyKey": names::ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": siblings}]);
        }
    }
    let mut labels = json!({
        names::MANAGED_BY: names::PRODUCT,
        names::GUARD_NAMESPACE: guard.namespace,
        names::GUARD: names::truncate_with_digest(&guard.name, 63),
        names::GROUP: group,
        "sidecar.istio.io/inject": "false",
    });
    if let Some(claim) = &set.launch_ahead_for {
        labels[names::LAUNCH_AHEAD_FOR] = json!(names::truncate_with_digest(claim, 63));
    }
    json!({"metadata": {"labels": labels, "annotations": {"linkerd.io/inject": "disabled"}}, "spec": spec})
}

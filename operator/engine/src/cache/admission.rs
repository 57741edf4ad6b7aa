//! The admission configuration: the operator's own, and other webhooks that every new pod must pass.

use std::collections::HashMap;

use disruption_guard_crds::{
    labels::{Labels, Selector},
    status::KeptBy,
};

use super::Ignored;
use crate::storage::{Key, Name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdmissionConfig {
    /// What keeps our entries when someone else writes a pool.
    pub kept_by: KeptBy,
    /// The namespaces that the eviction webhook's `namespaceSelector` excludes by name.
    pub exempt_namespaces: Vec<Name>,
    /// Whether the API server called the eviction webhook for the latest probe. `None` before the first.
    pub is_reachable: Option<bool>,
    /// Only commands read these, since the operator may not list webhook configurations.
    pub pod_webhooks: Vec<PodWebhook>,
    /// The labels of each namespace, for the selectors of `pod_webhooks`.
    pub namespace_labels: HashMap<Name, Labels>,
}

/// An admission webhook that fails closed on the creation of pods.
#[derive(Clone, Debug, PartialEq)]
pub struct PodWebhook {
    pub kind: &'static str,
    pub configuration: Name,
    pub name: Name,
    pub service: Key,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    pub ignored: Ignored,
}

impl AdmissionConfig {
    /// True if `webhook` is called for a new pod with `labels` in `namespace`.
    pub fn is_called_for(&self, webhook: &PodWebhook, namespace: &str, labels: &Labels) -> bool {
        let declared = self.namespace_labels.get(namespace).into_iter().flat_map(Labels::iter);
        let namespace_labels = declared.chain([("kubernetes.io/metadata.name", namespace)]).collect();
        webhook.object_selector.matches(labels) && webhook.namespace_selector.matches(&namespace_labels)
    }
}

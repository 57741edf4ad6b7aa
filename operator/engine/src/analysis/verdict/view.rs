//! A workload of any kind. For an owner that is not watched, it is derived from the owner's pods.

use std::collections::BTreeMap;

use disruption_guard_crds::labels::Labels;

use crate::{
    cache::{ClusterCache, Namespace, Owner, Pod, PodSpec, Workload},
    storage::{Key, Name},
};

#[derive(Debug)]
pub struct WorkloadView<'a> {
    pub key: Key,
    /// `Pod` for a pod with no controller.
    pub kind: &'a str,
    pub replicas: u32,
    pub labels: &'a Labels,
    /// `None` for a kind that is not watched.
    pub workload: Option<&'a Workload>,
    /// Those that are neither finished nor terminating.
    pub pods: Vec<&'a Pod>,
}

impl<'a> WorkloadView<'a> {
    /// The specs of its pods, which admission may have changed, and of its template.
    pub fn list_specs(&self) -> impl Iterator<Item = &'a PodSpec> {
        self.pods.iter().map(|pod| &*pod.spec).chain(self.workload.map(|workload| &*workload.spec))
    }

    /// The number of its Ready pods on each node.
    pub fn count_ready_by_node(&self) -> BTreeMap<&'a str, usize> {
        let mut counts = BTreeMap::new();
        for pod in self.pods.iter().filter(|pod| pod.is_ready()) {
            *counts.entry(pod.node.as_deref().unwrap_or_default()).or_default() += 1;
        }
        counts
    }
}

/// Every workload of the namespace `name`, the watched kinds first. Placeholders and DaemonSets are left out.
pub fn list_workload_views<'a>(
    cache: &ClusterCache,
    name: &'a Name,
    namespace: &'a Namespace,
) -> impl Iterator<Item = WorkloadView<'a>> + use<'a> {
    let watched = namespace.workloads.values().map(|workload| WorkloadView {
        key: Key::new(name.clone(), workload.key.id.name.clone()),
        kind: workload.key.id.kind.name(),
        replicas: if workload.is_deleting { 0 } else { workload.replicas },
        labels: workload.labels(),
        workload: Some(workload),
        pods: namespace.list_pods_of(&workload.key.id).filter(|pod| pod.is_active()).collect(),
    });
    let mut by_owner = BTreeMap::<(&str, &Name), Vec<&Pod>>::new();
    if namespace.list_shapes().any(|shape| matches!(shape.owner, Owner::Other { .. } | Owner::Nobody)) {
        for pod in namespace.pods.values().filter(|pod| pod.is_active()) {
            match &pod.shape.owner {
                Owner::Other { kind, name } => by_owner.entry((kind, name)).or_default().push(pod),
                Owner::Nobody => by_owner.entry(("Pod", &pod.key.name)).or_default().push(pod),
                Owner::Workload(_) | Owner::Node { .. } => {}
            }
        }
    }
    let derived = by_owner.into_iter().filter_map(|((kind, owner), pods)| {
        let labels = pods.iter().map(|pod| pod.labels()).min()?;
        let replicas = pods.len().try_into().unwrap_or(u32::MAX);
        Some(WorkloadView { key: Key::new(name.clone(), owner.clone()), kind, replicas, labels, workload: None, pods })
    });
    cache.is_user_namespace(name).then_some(watched.chain(derived)).into_iter().flatten()
}

//! The part of a namespace that is being checked.

use disruption_guard_crds::labels::Labels;

use super::finding::ObjectRef;
use crate::{
    cache::{Guard, Namespace, Workload},
    policy::PolicyContext,
    storage::{Key, Name},
};

pub(super) fn has_zones(context: &PolicyContext) -> bool {
    let mut zones = context.cache.nodes.values().filter_map(|node| node.zone());
    zones.next().is_some_and(|first| zones.any(|zone| zone != first))
}

/// The workloads that are checked: those that `guard` selects, or all of the namespace.
pub(super) struct Scope<'a> {
    pub context: &'a PolicyContext<'a>,
    pub name: &'a Name,
    pub namespace: &'a Namespace,
    pub guard: Option<&'a Guard>,
    /// The cluster has nodes in more than one zone.
    pub has_zones: bool,
}

impl<'a> Scope<'a> {
    pub(super) fn includes(&self, labels: &Labels) -> bool {
        self.guard.is_none_or(|guard| guard.policy.selector.matches(labels))
    }

    pub(super) fn list_workloads(&self) -> impl Iterator<Item = &'a Workload> {
        let all = self.namespace.workloads.values().map(AsRef::as_ref);
        all.filter(|workload| is_running(workload) && self.includes(workload.labels()))
    }

    /// A workload's findings are silenced by its own annotation or by its guard's.
    pub(super) fn get_object_ref(&self, workload: &'a Workload) -> ObjectRef<'a> {
        let key = Key::new(workload.key.namespace.clone(), workload.key.id.name.clone());
        let guard = self.namespace.find_effective_guard(workload.labels()).map(|guard| &guard.ignored);
        ObjectRef { kind: workload.key.id.kind.name(), key, ignored: [Some(&workload.ignored), guard] }
    }
}

pub(super) fn is_running(workload: &Workload) -> bool {
    workload.replicas > 0 && !workload.is_deleting
}

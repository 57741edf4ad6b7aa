//! One namespace's objects, indexed so that a query about one workload does not scan the others.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    hash::Hash,
    sync::Arc,
};

use disruption_guard_crds::labels::{Labels, Selector};
use internment::ArcIntern;

use super::{Autoscaler, Guard, Pdb, Phase, Pod, Quota, Service, Shape, Workload};
use crate::storage::{Name, WorkloadId};

#[derive(Debug, Default)]
pub struct Namespace {
    /// In order of precedence.
    pub guards: Vec<Guard>,
    pub workloads: BTreeMap<WorkloadId, Box<Workload>>,
    pub pods: HashMap<Name, Arc<Pod>>,
    pub user_pdbs: BTreeMap<Name, Box<Pdb>>,
    pub our_pdbs: BTreeMap<Name, Box<Pdb>>,
    pub autoscalers: BTreeMap<Name, Box<Autoscaler>>,
    pub quotas: BTreeMap<Name, Box<Quota>>,
    pub services: BTreeMap<Name, Box<Service>>,
    pub(super) autoscalers_by_target: HashMap<WorkloadId, Name>,
    pods_by_workload: HashMap<WorkloadId, Vec<Arc<Pod>>>,
    shapes: Multiset<ArcIntern<Shape>>,
    unschedulable: HashMap<Name, Arc<Pod>>,
}

impl Namespace {
    /// The first guard, in order of precedence, that selects pods with `labels`.
    pub fn find_effective_guard(&self, labels: &Labels) -> Option<&Guard> {
        self.guards.iter().find(|guard| guard.policy.selector.matches(labels))
    }

    pub fn find_workload(&self, id: &WorkloadId) -> Option<&Workload> {
        self.workloads.get(id).map(AsRef::as_ref)
    }

    pub fn list_pods_of(&self, id: &WorkloadId) -> impl Iterator<Item = &Pod> + Clone + use<'_> {
        self.pods_by_workload.get(id).into_iter().flatten().map(AsRef::as_ref)
    }

    /// The workloads that pods name as their owner, whether or not they exist.
    pub fn list_pod_owners(&self) -> impl Iterator<Item = &WorkloadId> {
        self.pods_by_workload.keys()
    }

    /// Each distinct shape among the pods, in no order.
    pub fn list_shapes(&self) -> impl Iterator<Item = &Shape> {
        self.shapes.keys().map(AsRef::as_ref)
    }

    /// The unschedulable pods, excluding those of DaemonSets.
    pub fn list_unschedulable_pods(&self) -> impl Iterator<Item = &Pod> {
        self.unschedulable.values().map(AsRef::as_ref)
    }

    pub fn list_pdbs(&self) -> impl Iterator<Item = &Pdb> {
        self.user_pdbs.values().chain(self.our_pdbs.values()).map(AsRef::as_ref)
    }

    pub fn list_user_pdbs_matching<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a Pdb> {
        self.user_pdbs.values().map(AsRef::as_ref).filter(|pdb| pdb.terms.selector.matches(labels))
    }

    /// Our PDB that is named after `workload` and matches its pods.
    pub fn find_our_pdb(&self, workload: &Workload) -> Option<&Pdb> {
        let mut stored = [false, true]
            .into_iter()
            .filter_map(|has_digest| self.our_pdbs.get(&workload.key.id.get_pdb_name(has_digest)));
        stored.find(|pdb| pdb.terms.selector.matches(workload.labels())).map(AsRef::as_ref)
    }

    /// [`Self::find_our_pdb`], if that allows no eviction now.
    pub fn find_exhausted_pdb(&self, workload: &Workload) -> Option<&Pdb> {
        self.find_our_pdb(workload).filter(|pdb| pdb.disruptions_allowed == Some(0))
    }

    /// The Deployment whose name the controller truncated to `id` to fit a ReplicaSet's name in 253 characters.
    pub(super) fn find_by_truncated_name(&self, id: &WorkloadId, labels: &Labels) -> Option<&WorkloadId> {
        let candidates = self
            .workloads
            .range(id..)
            .take_while(|(other, _)| other.kind == id.kind && other.name.starts_with(id.name.as_str()));
        candidates.into_iter().find(|(_, workload)| workload.selector.matches(labels)).map(|(other, _)| other)
    }

    pub fn find_autoscaler(&self, id: &WorkloadId) -> Option<&Autoscaler> {
        self.autoscalers.get(self.autoscalers_by_target.get(id)?).map(AsRef::as_ref)
    }

    pub(super) fn is_empty(&self) -> bool {
        let sizes =
            [self.guards.len(), self.workloads.len(), self.pods.len(), self.user_pdbs.len(), self.our_pdbs.len()];
        sizes == [0; 5] && self.autoscalers.is_empty() && self.quotas.is_empty() && self.services.is_empty()
    }

    /// Replaces `old` with `new` in every index. Returns true if the set of shapes has changed.
    pub(super) fn replace_pod(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) -> bool {
        if let Some(old) = old {
            self.pods.remove(&old.key.name);
            self.unschedulable.remove(&old.key.name);
            if let Some(id) = old.workload() {
                remove_from_index(&mut self.pods_by_workload, id, old);
            }
        }
        if let Some(new) = new {
            self.pods.insert(new.key.name.clone(), new.clone());
            if matches!(new.phase, Phase::Unschedulable(_)) && !new.shape.is_node_bound() {
                self.unschedulable.insert(new.key.name.clone(), new.clone());
            }
            if let Some(id) = new.workload() {
                self.pods_by_workload.entry(id.clone()).or_default().push(new.clone());
            }
        }
        let is_new_shape = new.is_some_and(|new| self.shapes.add(new.shape.clone()));
        old.is_some_and(|old| self.shapes.remove(old.shape.clone())) || is_new_shape
    }
}

/// Removes `pod` from the list at `key`, and removes that list if it is then empty.
pub(super) fn remove_from_index<K: Hash + Eq>(lists: &mut HashMap<K, Vec<Arc<Pod>>>, key: &K, pod: &Arc<Pod>) {
    if let Some(list) = lists.get_mut(key) {
        list.retain(|listed| !Arc::ptr_eq(listed, pod));
        if list.is_empty() {
            lists.remove(key);
        }
    }
}

/// A set with a reference count for each member.
#[derive(Debug)]
pub(super) struct Multiset<T>(HashMap<T, u32>);

impl<T> Default for Multiset<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Hash + Eq> Multiset<T> {
    /// True if it was not a member before.
    pub fn add(&mut self, member: T) -> bool {
        let count = self.0.entry(member).or_default();
        *count += 1;
        *count == 1
    }

    /// True if it is no longer a member.
    pub fn remove(&mut self, member: T) -> bool {
        let Entry::Occupied(mut count) = self.0.entry(member) else { return false };
        *count.get_mut() -= 1;
        *count.get() == 0 && count.remove() == 0
    }

    pub fn keys(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The templates and then the pods of a namespace, indexed so that a selector looks only at likely matches.
pub struct ShapeIndex<'a> {
    pub all: Vec<&'a Shape>,
    by_label: ahash::HashMap<(&'a str, &'a str), Vec<usize>>,
}

impl<'a> ShapeIndex<'a> {
    pub fn new(namespace: &'a Namespace) -> Self {
        let all: Vec<&Shape> =
            namespace.workloads.values().map(|workload| &*workload.shape).chain(namespace.list_shapes()).collect();
        let mut by_label = ahash::HashMap::<_, Vec<_>>::with_capacity_and_hasher(all.len(), ahash::RandomState::new());
        for (index, shape) in all.iter().enumerate() {
            shape.labels.iter().for_each(|label| by_label.entry(label).or_default().push(index));
        }
        Self { all, by_label }
    }

    pub fn list_matching(&self, selector: &Selector) -> Vec<usize> {
        let matches = |index: &usize| selector.matches(&self.all[*index].labels);
        let candidate_lists =
            selector.list_exact_labels().map(|label| self.by_label.get(&label).map_or(&[][..], Vec::as_slice));
        match candidate_lists.min_by_key(|indexes| indexes.len()) {
            Some(candidates) => candidates.iter().copied().filter(matches).collect(),
            None => (0..self.all.len()).filter(matches).collect(),
        }
    }
}

//! Lists what keeps Karpenter from choosing a node, or a drain from finishing.
//!
//! Karpenter skips a node with `do-not-disrupt` on itself or on a pod, with a pod under two PDBs, or with a pod whose
//! PDB allows no eviction. A `terminationGracePeriod` lets drift override all but the first, so making such a node
//! Drifted would delete a pod that its owner has protected. Each caller filters this one list.

use std::{cell::RefCell, collections::HashMap};

use disruption_guard_crds::spec::UnhealthyPods;

use crate::{
    cache::{Pdb, Pod},
    policy::PolicyContext,
    storage::Name,
};

#[derive(Clone, Debug)]
pub enum DrainBlocker<'a> {
    NodeAnnotation,
    /// The pod waits for its replacement.
    Surge(&'a Pod),
    Pin(&'a Pod),
    /// The user's own annotation.
    DoNotDisrupt(&'a Pod),
    ExhaustedPdb(&'a Pod, &'a Pdb),
    MultiplePdbs(&'a Pod, Vec<&'a Pdb>),
}

/// The PDBs that can block, by one label that their selector requires.
type PdbIndex<'a> = HashMap<Option<(&'a str, &'a str)>, Vec<&'a Pdb>>;

/// Indexes each namespace's PDBs on first use, so that listing every node takes linear time.
pub struct DrainBlockers<'a> {
    context: &'a PolicyContext<'a>,
    indexes: RefCell<HashMap<&'a Name, PdbIndex<'a>>>,
}

impl<'a> DrainBlockers<'a> {
    pub fn new(context: &'a PolicyContext<'a>) -> Self {
        Self { context, indexes: RefCell::default() }
    }

    pub fn list_drain_blockers(&self, node: &str) -> impl Iterator<Item = DrainBlocker<'a>> + use<'a, '_> {
        let cache = self.context.cache;
        let on_node =
            cache.find_node(node).is_some_and(|node| node.has_do_not_disrupt).then_some(DrainBlocker::NodeAnnotation);
        on_node.into_iter().chain(cache.list_pods_on(node).filter_map(|pod| self.find_pod_blocker(pod)))
    }

    /// True if a blocker of `node` will not end by itself, as a surge or our own PDB does. With `is_drain_under_way`,
    /// neither does a user's PDB count that is exhausted only because other pods of the workload are being replaced.
    pub fn is_blocked_indefinitely(&self, node: &str, is_drain_under_way: bool) -> bool {
        self.list_drain_blockers(node).any(|blocker| match blocker {
            DrainBlocker::Surge(_) => false,
            DrainBlocker::ExhaustedPdb(pod, pdb) => {
                let namespace = &self.context.cache.namespaces[&pod.key.namespace];
                let mut siblings = pod.workload().into_iter().flat_map(|id| namespace.list_pods_of(id));
                !pdb.is_ours() && (!is_drain_under_way || siblings.all(Pod::is_ready))
            }
            _ => true,
        })
    }

    fn find_pod_blocker(&self, pod: &'a Pod) -> Option<DrainBlocker<'a>> {
        if !pod.is_active() {
            return None;
        } else if pod.surge().is_some_and(|surge| !surge.has_ended) {
            return Some(DrainBlocker::Surge(pod));
        } else if pod.get_do_not_disrupt_end().is_some_and(|end| self.context.is_before(end)) {
            return Some(if pod.is_pinned() { DrainBlocker::Pin(pod) } else { DrainBlocker::DoNotDisrupt(pod) });
        }
        let pdbs = if pod.is_evictable() { self.list_pdbs_matching(pod) } else { Vec::new() };
        match pdbs[..] {
            [] => None,
            [pdb] => {
                let is_counted = pod.is_ready() || pdb.terms.unhealthy_pods != UnhealthyPods::AlwaysAllow;
                (pdb.disruptions_allowed == Some(0) && is_counted).then_some(DrainBlocker::ExhaustedPdb(pod, pdb))
            }
            _ => Some(DrainBlocker::MultiplePdbs(pod, pdbs)),
        }
    }

    fn list_pdbs_matching(&self, pod: &'a Pod) -> Vec<&'a Pdb> {
        let mut indexes = self.indexes.borrow_mut();
        let index = indexes.entry(&pod.key.namespace).or_insert_with(|| {
            let namespace = &self.context.cache.namespaces[&pod.key.namespace];
            let mut index = PdbIndex::new();
            for pdb in namespace.list_pdbs().filter(|pdb| !pdb.is_ours() || pdb.disruptions_allowed == Some(0)) {
                let labels = pdb.terms.selector.list_exact_labels();
                let rarest = labels.min_by_key(|label| index.get(&Some(*label)).map_or(0, Vec::len));
                index.entry(rarest).or_default().push(pdb);
            }
            index
        });
        let candidates = pod.labels().iter().map(Some).chain([None]).filter_map(|label| index.get(&label)).flatten();
        candidates.copied().filter(|pdb| pdb.terms.selector.matches(pod.labels())).collect()
    }
}

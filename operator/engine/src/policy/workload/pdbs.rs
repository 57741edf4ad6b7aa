//! Computes the PDBs that a namespace should have.
//!
//! Karpenter evicts all of a node's pods at once unless a PDB limits it, and the API server refuses every eviction of a
//! pod that two PDBs match. So each workload gets one PDB of ours, unless any of its pods is under another already.

use std::collections::{BTreeMap, HashSet};

use ahash::{HashMap, HashMapExt};
use disruption_guard_crds::{
    amount::Amount,
    policy::{Bound, PodBudget},
};

use super::block_timeout;
use crate::{
    cache::{ClusterCache, Guard, Kind, Namespace, Pdb, PdbTerms, Shape, ShapeIndex, Workload},
    effect::PdbChange,
    policy::PolicyContext,
    storage::{Key, Name, WorkloadId, WorkloadKind},
};

/// The kinds without which a namespace's PDBs cannot be planned.
pub const PDB_INPUT_KINDS: [Kind; 6] =
    [Kind::ConfigMap, Kind::Guard, Kind::Deployment, Kind::StatefulSet, Kind::Pod, Kind::Pdb];

/// Creations past this many are left to the next plan, so that a user's new PDB is not kept waiting.
const MAX_CREATIONS: usize = 100;

/// The PDB that covers a workload's pods, or the reason that none does.
#[derive(Clone, Debug, PartialEq)]
pub enum Coverage<'a> {
    /// A PDB of ours, made for it.
    Ours,
    /// Our PDB for another workload, whose wider selector matches its pods too.
    Shared(&'a WorkloadId),
    /// These PDBs of the user's.
    Users(Vec<&'a Pdb>),
    /// Nothing: its selector also matches other pods, which are under a PDB already.
    Conflict,
    /// Nothing: its guard keeps no PDB for it.
    Disabled,
    /// Nothing: no guard selects it.
    Unguarded,
}

#[derive(Debug)]
pub struct PdbPlan<'a> {
    pub coverage: HashMap<&'a WorkloadId, Coverage<'a>>,
    /// By name. It includes those of guards that only observe.
    pub desired: HashMap<Name, DesiredPdb<'a>>,
    /// For each of the user's PDBs, the shapes of the pods and templates that it matches.
    pub users: Vec<(&'a Pdb, Vec<&'a Shape>)>,
}

#[derive(Debug)]
pub struct DesiredPdb<'a> {
    pub guard: &'a Guard,
    pub workload: &'a WorkloadId,
    pub terms: PdbTerms,
    /// The replicas of all workloads that it matches.
    pub replica_count: u32,
}

/// How many of `replicas` healthy pods may be evicted at once. Both kinds of percentage round up.
pub fn count_allowed_evictions(bound: Bound, replicas: u32) -> u32 {
    match bound {
        Bound::MaxUnavailable(maximum) => maximum.resolve(replicas).min(replicas),
        Bound::MinAvailable(minimum) => replicas.saturating_sub(minimum.resolve(replicas)),
    }
}

/// Whether a drain could leave fewer than half of the replicas.
pub fn is_too_loose(bound: Bound, replicas: u32) -> bool {
    replicas > 1 && count_allowed_evictions(bound, replicas) > replicas / 2
}

pub fn plan_pdbs<'a>(context: &PolicyContext<'a>, namespace: &'a Namespace) -> PdbPlan<'a> {
    let cache = context.cache;
    let shapes = ShapeIndex::new(namespace);
    let templates = namespace.workloads.len();
    let (coverage, desired) = (HashMap::with_capacity(templates), HashMap::with_capacity(templates));
    let mut plan = PdbPlan { coverage, desired, users: Vec::new() };
    let mut is_covered = vec![false; shapes.all.len()];
    for pdb in namespace.user_pdbs.values() {
        let matched = shapes.list_matching(&pdb.terms.selector);
        for index in &matched {
            is_covered[*index] = true;
            let Some(id) = shapes.all[*index].workload() else { continue };
            if let Coverage::Users(pdbs) = plan.coverage.entry(id).or_insert(Coverage::Users(Vec::new())) {
                pdbs.extend(pdbs.last().is_none_or(|last| last.key != pdb.key).then_some(pdb.as_ref()));
            }
        }
        plan.users.push((pdb, matched.into_iter().map(|index| shapes.all[index]).collect()));
    }

    let mut candidates = Vec::new();
    for workload in namespace.workloads.values().filter(|workload| cache.is_user_namespace(&workload.key.namespace)) {
        let guard = namespace.find_effective_guard(workload.labels());
        let budget = guard.and_then(|guard| guard.policy.get_workload_policy(workload.labels()).pod_budget);
        let coverage = match guard.zip(budget) {
            Some((guard, budget)) => {
                let selector = workload.selector.and_exists(workload.key.id.kind.pod_label());
                candidates.push((shapes.list_matching(&selector), selector, workload, guard, budget));
                Coverage::Conflict
            }
            None if guard.is_some() => Coverage::Disabled,
            None => Coverage::Unguarded,
        };
        plan.coverage.entry(&workload.key.id).or_insert(coverage);
    }

    // Where our own would overlap, the widest selector gets the PDB. A guard that only observes displaces none.
    candidates.sort_by_cached_key(|(matched, selector, _, guard, _)| {
        let workloads = matched.iter().filter(|index| **index < templates).count();
        (!cache.enforces(guard), std::cmp::Reverse(workloads), selector.requirement_count())
    });
    let replica_counts: Vec<_> = namespace.workloads.values().map(|workload| workload.replicas).collect();
    let may_be_blocked = |pdb: &Pdb| pdb.disruptions_allowed == Some(0) || pdb.terms.unblocked_at_replicas.is_some();
    let has_blocked_pdbs = namespace.our_pdbs.values().any(|pdb| may_be_blocked(pdb));
    for (matched, selector, workload, guard, budget) in candidates {
        let id = &workload.key.id;
        if matched.iter().any(|index| is_covered[*index]) {
            continue;
        }
        let replica_count =
            matched.iter().filter_map(|index| replica_counts.get(*index).copied()).fold(0, u32::saturating_add);
        for index in matched {
            is_covered[index] = true;
            plan.coverage.extend(shapes.all[index].workload().map(|other| (other, Coverage::Shared(id))));
        }
        plan.coverage.insert(id, Coverage::Ours);
        let name = choose_name(namespace, id, &plan.desired);
        let stored =
            has_blocked_pdbs.then(|| namespace.our_pdbs.get(&name)).flatten().filter(|pdb| may_be_blocked(pdb));
        let minimum =
            stored.and_then(|pdb| block_timeout::compute_unblocked_minimum(context, namespace, workload, budget, pdb));
        let bound = match minimum {
            Some(minimum) => Bound::MinAvailable(Amount::Count(minimum)),
            None => compute_bound(workload, budget, || namespace.our_pdbs.get(&name)?.terms.bound.ok()),
        };
        let unblocked_at_replicas = minimum.map(|_| workload.replicas);
        let owner = Some((guard.key.name.clone(), guard.uid));
        let terms = PdbTerms {
            selector,
            bound: Ok(bound),
            unhealthy_pods: budget.unhealthy_pods,
            guard: owner,
            unblocked_at_replicas,
        };
        plan.desired.insert(name, DesiredPdb { guard, workload: id, terms, replica_count });
    }
    plan
}

impl PdbPlan<'_> {
    /// The writes that turn the stored PDBs of `namespace` into the desired ones, in the order of [`PdbChange`]'s
    /// variants.
    pub fn list_changes(&self, cache: &ClusterCache, name: &Name, namespace: &Namespace) -> Vec<PdbChange> {
        let taken_over = namespace.user_pdbs.values().filter(|pdb| pdb.terms.guard.is_some());
        let mut changes: Vec<_> = taken_over.map(|pdb| PdbChange::Disown(Pdb::clone(pdb))).collect();
        let mut missing = HashMap::with_capacity(self.desired.len());
        missing.extend(self.desired.iter().filter(|(_, desired)| cache.enforces(desired.guard)));
        let mut updates = Vec::new();
        for (name, stored) in &namespace.our_pdbs {
            match missing.remove(name) {
                None => changes.push(PdbChange::Delete(Pdb::clone(stored))),
                Some(desired) if stored.terms != desired.terms => {
                    updates.push(PdbChange::Update(Pdb::clone(stored), desired.terms.clone()));
                }
                Some(_) => {}
            }
        }
        changes.extend(updates);
        let missing: BTreeMap<_, _> = missing.into_iter().collect();
        let creations = missing.into_iter().take(MAX_CREATIONS);
        changes.extend(
            creations
                .map(|(pdb, desired)| PdbChange::Create(Key::new(name.clone(), pdb.clone()), desired.terms.clone())),
        );
        if !changes.is_empty() && !cache.is_complete_in(name, &PDB_INPUT_KINDS) {
            self.retain_tightening(&mut changes, namespace, cache.is_complete_in(name, &[Kind::Pdb]));
        }
        changes
    }

    /// With an input stale or unreadable, a PDB of ours is removed only where it overlaps a user's, and one is created
    /// only where every PDB is known and none matches the same pods.
    fn retain_tightening(&self, changes: &mut Vec<PdbChange>, namespace: &Namespace, are_pdbs_known: bool) {
        let shapes = ShapeIndex::new(namespace);
        let list_shapes =
            |terms: &PdbTerms| shapes.list_matching(&terms.selector).into_iter().map(|index| shapes.all[index]);
        let under_users: HashSet<_> = self.users.iter().flat_map(|(_, shapes)| shapes.iter().copied()).collect();
        let under_ours: HashSet<_> = namespace.our_pdbs.values().flat_map(|pdb| list_shapes(&pdb.terms)).collect();
        changes.retain(|change| match change {
            PdbChange::Disown(_) => true,
            PdbChange::Delete(stored) => list_shapes(&stored.terms).any(|shape| under_users.contains(shape)),
            PdbChange::Update(..) => false,
            PdbChange::Create(_, terms) => {
                are_pdbs_known && !list_shapes(terms).any(|shape| under_ours.contains(shape))
            }
        });
    }
}

fn compute_bound(workload: &Workload, budget: PodBudget, stored: impl Fn() -> Option<Bound>) -> Bound {
    const MAX_ONE_UNAVAILABLE: Bound = Bound::MaxUnavailable(Amount::Count(1));
    match (budget.bound, workload.key.id.kind) {
        (None, WorkloadKind::Deployment) => Bound::MaxUnavailable(Amount::Percent(25)),
        (None, WorkloadKind::StatefulSet) => MAX_ONE_UNAVAILABLE,
        // With no pods nothing can block, and a scale to zero is no reason for a write.
        (Some(requested), _) if workload.replicas == 0 && stored() == Some(requested) => requested,
        (Some(requested @ Bound::MinAvailable(_)), _) if count_allowed_evictions(requested, workload.replicas) == 0 => {
            MAX_ONE_UNAVAILABLE
        }
        (Some(requested), _) => requested,
    }
}

/// The workload's name with `-guard`, and a digest in between if that is someone else's.
fn choose_name(namespace: &Namespace, id: &WorkloadId, desired: &HashMap<Name, DesiredPdb>) -> Name {
    let plain = id.get_pdb_name(false);
    let same_name_deployment = WorkloadId { kind: WorkloadKind::Deployment, name: id.name.clone() };
    let is_name_reserved =
        id.kind == WorkloadKind::StatefulSet && namespace.workloads.contains_key(&same_name_deployment);
    if is_name_reserved || namespace.user_pdbs.contains_key(&plain) || desired.contains_key(&plain) {
        id.get_pdb_name(true)
    } else {
        plain
    }
}

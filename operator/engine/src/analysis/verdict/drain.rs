//! The verdicts for a drain, with and without a deadline. They describe the stored state of the cluster, not the
//! planned one.

use std::collections::{BTreeSet, HashMap};

use disruption_guard_crds::{policy::WorkloadPolicy, spec::Singletons, status::WebhookState};
use jiff::SignedDuration;

use super::{ExposureReason, Protection, ReadError, Verdict, WorkloadView};
use crate::{
    cache::{
        Claim, ClusterCache, IneffectivePin, Kind, Namespace, Pdb, PodRejection, Quota, Resources, Service, Workload,
    },
    effect::Health,
    policy::workload::{
        pdbs::{self, Coverage, DesiredPdb, PdbPlan},
        surge,
    },
    storage::{Name, WorkloadId, names},
};

/// One pod, in the thousandths in which resources are counted.
const ONE_POD: i64 = 1000;

/// Why a user's `do-not-disrupt` or similar annotation has an unintended effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinDefect {
    Ignored(IneffectivePin),
    /// A reclaim ends the pod regardless, and the annotation keeps Karpenter from launching a node for it beforehand.
    SpotOnly,
    /// Its nodes expire, and nothing ends the drain that then waits for the pod.
    BlocksExpiry,
}

/// The properties of a workload's nodes that determine how they are terminated.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent property of the nodes")]
struct NodeTraits {
    is_managed: bool,
    min_grace_period: Option<SignedDuration>,
    is_reclaimable: bool,
    has_stable_capacity: bool,
    expires: bool,
}

/// The facts about one namespace that its workloads' verdicts share.
pub struct DrainAnalysis<'a> {
    cache: &'a ClusterCache,
    namespace: &'a Namespace,
    pdbs: &'a PdbPlan<'a>,
    /// Our PDB for each workload that has its own, as `(name, desired)`.
    desired_pdbs: ahash::HashMap<&'a WorkloadId, (&'a Name, &'a DesiredPdb<'a>)>,
    /// The replicas of all workloads under each of the user's PDBs.
    user_replica_counts: HashMap<&'a Name, u32>,
    /// What the workloads request, for a quota from a file, which does not say what is used.
    declared_usage: Resources,
    /// A webhook that cannot be called is taken to reject every new pod of the namespace.
    webhook_failure: Option<&'a PodRejection>,
    ip_target_services: Vec<&'a Service>,
}

impl<'a> DrainAnalysis<'a> {
    pub fn new(cache: &'a ClusterCache, namespace: &'a Namespace, pdbs: &'a PdbPlan<'a>) -> Self {
        let mut declared_usage = Resources::default();
        if namespace.quotas.values().any(|quota| quota.used.is_zero()) {
            for workload in namespace.workloads.values() {
                declared_usage.add(&compute_quota_charge(workload), workload.replicas.into());
            }
        }
        let user_replica_counts = pdbs.users.iter().map(|(pdb, shapes)| {
            let ids: BTreeSet<_> = shapes.iter().filter_map(|shape| shape.workload()).collect();
            let counts = ids.into_iter().filter_map(|id| namespace.find_workload(id)).map(|workload| workload.replicas);
            (&pdb.key.name, counts.fold(0, u32::saturating_add))
        });
        let mut rejections = namespace.workloads.values().filter_map(|workload| workload.pod_rejection.as_deref());
        Self {
            cache,
            namespace,
            pdbs,
            desired_pdbs: pdbs.desired.iter().map(|(name, desired)| (desired.workload, (name, desired))).collect(),
            user_replica_counts: user_replica_counts.collect(),
            declared_usage,
            webhook_failure: rejections.find(|rejection| rejection.message.contains("failed calling webhook")),
            ip_target_services: namespace
                .services
                .values()
                .map(AsRef::as_ref)
                .filter(|service| service.has_ip_targets)
                .collect(),
        }
    }

    pub fn compute_drain_verdict(&self, view: &WorkloadView<'a>) -> Verdict<'a> {
        if view.replicas == 0 {
            return Verdict::Protected(Protection::NoReplicas);
        }
        let find_incomplete_kind = |kinds: &[Kind]| {
            kinds.iter().copied().find(|kind| !self.cache.is_complete_in(&view.key.namespace, &[*kind]))
        };
        let stale_kind = self.cache.find_stale_kind(&[Kind::Deployment, Kind::StatefulSet, Kind::Pod]);
        if let Some(kind) = stale_kind.or_else(|| find_incomplete_kind(&[Kind::Guard, Kind::Pdb])) {
            return Verdict::Unknown(ReadError::Kind(kind));
        }
        let nodes = self.get_node_traits(view);
        let protection = match (self.is_pinned(view), nodes.min_grace_period) {
            (true, None) => Ok(Protection::Pin),
            (true, Some(_)) => Err(vec![ExposureReason::PinOverridden]),
            (false, _) if view.replicas == 1 => self.find_singleton_protection(view, &nodes),
            (false, _) => self.find_pdb_protection(view),
        };
        let mut reasons = if protection == Ok(Protection::Pin) { Vec::new() } else { self.list_bypasses(view, &nodes) };
        match protection {
            Ok(protection) if reasons.is_empty() => {
                let kinds: &[Kind] =
                    if protection == Protection::Surge { &[Kind::Claim, Kind::Quota] } else { &[Kind::Claim] };
                return find_incomplete_kind(kinds)
                    .map_or(Verdict::Protected(protection), |kind| Verdict::Unknown(ReadError::Kind(kind)));
            }
            Ok(_) => {}
            Err(others) => reasons.extend(others),
        }
        Verdict::Exposed(reasons)
    }

    /// At its deadline a node is terminated regardless of PDBs, surges and pins, which is equivalent to its loss.
    pub fn compute_deadline_verdict(&self, view: &WorkloadView<'a>) -> Verdict<'a> {
        let verdict = self.compute_drain_verdict(view);
        let Verdict::Protected(protection) = verdict else { return verdict };
        let is_exposed = if self.cache.is_from_manifests {
            let nodes = self.get_node_traits(view);
            view.replicas == 1
                && (nodes.is_reclaimable
                    || nodes.min_grace_period.is_some()
                    || protection == Protection::Pin && nodes.expires)
        } else {
            let has_deadline = |claim: &Claim| {
                claim.grace_period.or(claim.reclaim_notice).is_some()
                    || protection == Protection::Pin && claim.expires_at.is_some()
            };
            let counts = view.count_ready_by_node();
            let worst = counts
                .iter()
                .filter(|(node, _)| self.cache.find_claim_on(node).is_some_and(has_deadline))
                .map(|(_, count)| count)
                .max();
            worst.is_some_and(|lost| {
                Health::from_counts(counts.values().sum::<usize>() - lost, view.replicas) != Health::Up
            })
        };
        if is_exposed { Verdict::Exposed(vec![ExposureReason::NodeDeadline]) } else { verdict }
    }

    /// `verdict` is the workload's verdict for a drain.
    pub fn find_pin_defect(&self, view: &WorkloadView<'a>, verdict: &Verdict) -> Option<PinDefect> {
        let workload = view.workload.filter(|_| view.replicas > 0)?;
        if *verdict != Verdict::Protected(Protection::Pin) {
            return workload.ineffective_pin.map(PinDefect::Ignored);
        }
        let nodes = self.get_node_traits(view);
        if nodes.is_reclaimable && !nodes.has_stable_capacity {
            Some(PinDefect::SpotOnly)
        } else {
            // Our own pin is removed when its node is deleted.
            (nodes.expires && workload.has_do_not_disrupt).then_some(PinDefect::BlocksExpiry)
        }
    }

    fn is_pinned(&self, view: &WorkloadView) -> bool {
        if !view.pods.is_empty() {
            return view.pods.iter().all(|pod| pod.has_do_not_disrupt());
        }
        view.workload.is_some_and(|workload| {
            let policy = self.cache.find_enforced_policy(self.namespace, workload);
            workload.has_do_not_disrupt
                || view.replicas == 1 && policy.is_some_and(|(_, policy)| policy.singletons == Singletons::Pin)
        })
    }

    /// From the claims of the workload's nodes, or, if it has no pod on a node, from the pools that may host it.
    fn get_node_traits(&self, view: &WorkloadView) -> NodeTraits {
        let mut traits = NodeTraits::default();
        let mut add = |grace_period: Option<SignedDuration>, is_reclaimable: bool, is_stable: bool, expires: bool| {
            traits.is_managed = true;
            traits.min_grace_period = traits.min_grace_period.into_iter().chain(grace_period).min();
            traits.is_reclaimable |= is_reclaimable;
            traits.has_stable_capacity |= is_stable;
            traits.expires |= expires;
        };
        let mut nodes = view.pods.iter().filter_map(|pod| pod.node.as_ref()).peekable();
        if nodes.peek().is_some() {
            for claim in nodes.filter_map(|node| self.cache.find_claim_on(node)) {
                add(
                    claim.grace_period,
                    claim.reclaim_notice.is_some(),
                    claim.reclaim_notice.is_none(),
                    claim.expires_at.is_some(),
                );
            }
        } else if let Some(spec) = view.list_specs().next() {
            let capacity_type = spec.placement.node_selector.get(names::CAPACITY_TYPE);
            for pool in self.cache.pools.values().filter(|pool| pool.may_host(&spec.placement)) {
                let can_get = |kind| pool.can_launch(kind) && capacity_type.is_none_or(|selected| selected == kind);
                add(
                    pool.get_grace_period(),
                    can_get("spot"),
                    can_get("on-demand") || can_get("reserved"),
                    pool.lifetime().is_some(),
                );
            }
            // Manifests may contain a workload without its pools.
            traits.is_managed |= self.cache.is_from_manifests && self.cache.pools.is_empty();
        }
        traits
    }

    /// The ways in which pods stop serving without an eviction that anything could refuse.
    fn list_bypasses(&self, view: &WorkloadView<'a>, nodes: &NodeTraits) -> Vec<ExposureReason<'a>> {
        let tolerates = nodes.is_managed && view.list_specs().any(|spec| spec.tolerates_drain);
        let grace_periods = view.list_specs().map(|spec| spec.grace_period).max().zip(nodes.min_grace_period);
        let lacks_gate = view.pods.iter().any(|pod| !pod.spec.has_readiness_gate);
        let service =
            self.ip_target_services.iter().find(|service| lacks_gate && service.selector.matches(view.labels));
        let reasons = [
            tolerates.then_some(ExposureReason::ToleratesDrain),
            grace_periods
                .filter(|(pod, pool)| pod >= pool)
                .map(|(pod, pool)| ExposureReason::GraceExceedsPool { pod, pool }),
            service.map(|service| ExposureReason::NoReadinessGate(&service.key.name)),
        ];
        reasons.into_iter().flatten().collect()
    }

    fn list_user_pdbs(&self, view: &WorkloadView<'a>) -> Vec<&'a Pdb> {
        match view.workload.map(|workload| self.pdbs.coverage.get(&workload.key.id)) {
            Some(Some(Coverage::Users(pdbs))) => pdbs.clone(),
            Some(_) => Vec::new(),
            None => self.namespace.list_user_pdbs_matching(view.labels).collect(),
        }
    }

    /// The user's PDB that allows the fewest evictions of all pods that it matches, and that number.
    fn find_tightest_user_pdb(&self, view: &WorkloadView<'a>) -> Option<(u32, &'a Pdb)> {
        let allowed = self.list_user_pdbs(view).into_iter().filter_map(|pdb| {
            Some((pdbs::count_allowed_evictions(pdb.terms.bound.ok()?, self.count_replicas_under(pdb, view)), pdb))
        });
        allowed.min_by_key(|(allowed, _)| *allowed)
    }

    fn count_replicas_under(&self, pdb: &Pdb, view: &WorkloadView) -> u32 {
        let watched = self.user_replica_counts.get(&pdb.key.name).copied().unwrap_or(0);
        if view.workload.is_some() { watched } else { watched.saturating_add(view.replicas) }
    }

    /// The effective guard's policy for a watched workload, and the reason that applies if that guard only observes.
    fn get_policy(
        &self,
        view: &WorkloadView<'a>,
    ) -> Result<(&'a Workload, WorkloadPolicy, Option<ExposureReason<'a>>), Vec<ExposureReason<'a>>> {
        let workload = view.workload.ok_or(vec![ExposureReason::UnsupportedKind])?;
        let guard = self.namespace.find_effective_guard(view.labels).ok_or(vec![ExposureReason::NoGuard])?;
        let observes = (!self.cache.enforces(guard)).then_some(ExposureReason::GuardObserves);
        Ok((workload, guard.policy.get_workload_policy(view.labels), observes))
    }

    fn find_singleton_protection(
        &self,
        view: &WorkloadView<'a>,
        nodes: &NodeTraits,
    ) -> Result<Protection, Vec<ExposureReason<'a>>> {
        let surge = self.get_policy(view).and_then(|(workload, policy, observes)| {
            let reasons: Vec<_> = match policy.singletons {
                Singletons::Allow => vec![ExposureReason::SingletonAllowed],
                Singletons::Pin => vec![observes.unwrap_or(ExposureReason::PinLifted)],
                Singletons::Surge => observes.into_iter().chain(self.find_surge_obstacle(view, workload)).collect(),
            };
            if reasons.is_empty() { Ok(Protection::Surge) } else { Err(reasons) }
        });
        // A PDB that allows no eviction keeps the pod until its node's deadline, if that has one.
        match (self.find_tightest_user_pdb(view), surge) {
            (Some((0, _)), Ok(_)) if !surge::is_forbidden_by_pdb(self.namespace, view.labels) => Ok(Protection::Surge),
            (Some((0, _)), _) if nodes.min_grace_period.is_some() => Err(vec![ExposureReason::NodeDeadline]),
            (Some((0, _)), _) => Ok(Protection::Pdb),
            (_, surge) => surge,
        }
    }

    fn find_surge_obstacle(&self, view: &WorkloadView<'a>, workload: &'a Workload) -> Option<ExposureReason<'a>> {
        if let Some(reason) = surge::find_unsupported_reason(workload) {
            return Some(ExposureReason::SurgeUnsupported(reason));
        }
        // In a surge or a rollout, the second copy is already part of what is used.
        let quotas = self.namespace.quotas.values().filter(|quota| !quota.is_scoped && view.pods.len() < 2);
        let shortage = quotas.into_iter().find_map(|quota| {
            Some((quota.key.name.as_str(), find_short_resource(quota, &self.declared_usage, workload)?))
        });
        match (
            self.cache.get_webhook_state(&view.key.namespace),
            workload.pod_rejection.as_deref().or(self.webhook_failure),
        ) {
            (WebhookState::Exempt, _) => Some(ExposureReason::NamespaceExempt),
            (WebhookState::Unreachable, _) => Some(ExposureReason::WebhookUnreachable),
            (_, Some(rejection)) if !rejection.is_quota() => Some(ExposureReason::PodsRejected(&rejection.message)),
            (_, rejection) => {
                (shortage.is_some() || rejection.is_some()).then_some(ExposureReason::QuotaFull(shortage))
            }
        }
    }

    fn find_pdb_protection(&self, view: &WorkloadView<'a>) -> Result<Protection, Vec<ExposureReason<'a>>> {
        let check_bound = |pdb, allowed, is_reported_on_pdb| {
            (allowed <= view.replicas / 2)
                .then_some(Protection::Pdb)
                .ok_or_else(|| vec![ExposureReason::PdbTooLoose { pdb, allowed, is_reported_on_pdb }])
        };
        if let Some((allowed, pdb)) = self.find_tightest_user_pdb(view) {
            return check_bound(pdb.key.name.as_str(), allowed, self.count_replicas_under(pdb, view) == view.replicas);
        }
        let (workload, _, observes) = self.get_policy(view)?;
        let fail = |reason| Err(observes.iter().cloned().chain([reason]).collect());
        let owner = match self.pdbs.coverage.get(&workload.key.id) {
            Some(Coverage::Ours) => &workload.key.id,
            Some(Coverage::Shared(other)) => other,
            Some(Coverage::Disabled) => return fail(ExposureReason::PdbDisabled),
            _ => return fail(ExposureReason::PdbConflict),
        };
        let Some((name, desired)) =
            self.desired_pdbs.get(owner).filter(|(_, desired)| self.cache.enforces(desired.guard))
        else {
            return Err(vec![ExposureReason::GuardObserves]);
        };
        // On a cluster only the stored PDB protects anything.
        let stored = self
            .namespace
            .our_pdbs
            .get(*name)
            .map(|pdb| &pdb.terms)
            .filter(|terms| terms.selector.matches(view.labels));
        let terms = if self.cache.is_from_manifests { Some(&desired.terms) } else { stored };
        let Some(bound) = terms.and_then(|terms| terms.bound.ok()) else { return fail(ExposureReason::PdbNotWritten) };
        check_bound(name.as_str(), pdbs::count_allowed_evictions(bound, desired.replica_count), false)
    }
}

/// The quota usage of one pod of `workload`, under every resource name that a quota may use.
fn compute_quota_charge(workload: &Workload) -> Resources {
    let spec = &workload.spec;
    let add_prefix = |prefix: &str, amounts: &Resources| -> Vec<_> {
        amounts.iter().map(|(resource, amount)| (format!("{prefix}{resource}"), amount)).collect()
    };
    let all =
        [add_prefix("", &spec.requests), add_prefix("requests.", &spec.requests), add_prefix("limits.", &spec.limits)]
            .concat();
    all.iter()
        .map(|(name, amount)| (name.as_str(), *amount))
        .chain([("pods", ONE_POD), ("count/pods", ONE_POD)])
        .collect()
}

fn find_short_resource<'a>(quota: &'a Quota, declared: &Resources, workload: &Workload) -> Option<&'a str> {
    let (used, needed) = (if quota.used.is_zero() { declared } else { &quota.used }, compute_quota_charge(workload));
    let is_short = |(resource, hard): &(&str, i64)| {
        needed.get(resource) > 0 && used.get(resource).saturating_add(needed.get(resource)) > *hard
    };
    quota.hard.iter().find(is_short).map(|(resource, _)| resource)
}

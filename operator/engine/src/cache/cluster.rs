//! The cache of a whole cluster, and its indexes by node and by pool.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use disruption_guard_crds::{policy::WorkloadPolicy, spec::Mode, status::WebhookState};
use internment::ArcIntern;

use super::{
    AdmissionConfig, Claim, Guard, Kind, Namespace, Node, Pod, Pool, Settings, Shape, WatchStatus, Workload,
    namespace::Multiset,
};
use crate::{
    storage::{Key, Ledger, Name, PlaceholderRecord, WorkloadKey, names},
    time::Timestamp,
};

#[derive(Debug, Default)]
pub struct ClusterCache {
    /// The operator's namespace.
    pub operator_namespace: Name,
    /// Read from files: there are no pods to say where a guard runs, so every guard reaches every pool.
    pub is_from_manifests: bool,
    /// Karpenter's CRDs are not installed.
    pub is_karpenter_absent: bool,
    pub admission: AdmissionConfig,
    pub settings: Settings,
    pub namespaces: BTreeMap<Name, Namespace>,
    pub nodes: BTreeMap<Name, Box<Node>>,
    pub pools: BTreeMap<Name, Box<Pool>>,
    /// By pool, as their ConfigMaps have them. Policy reads the controller state's ledgers, which are newer on a
    /// leader.
    pub stored_ledgers: BTreeMap<Name, Arc<Ledger>>,
    /// The objects that cannot be decoded, each with a cause that quotes none of its content. The cache keeps the last
    /// readable state of each.
    pub unreadable: BTreeMap<(Kind, Key), String>,
    pub(super) has_settings: bool,
    pub(super) watches: [WatchStatus; Kind::ALL.len()],
    pub(super) claims: HashMap<Name, Arc<Claim>>,
    pub(super) claims_by_node: HashMap<Name, Arc<Claim>>,
    pub(super) pods_by_node: HashMap<Name, Vec<Arc<Pod>>>,
    pub(super) pool_indexes: HashMap<Name, PoolIndex>,
}

/// The claims and pod shapes of one pool.
#[derive(Debug, Default)]
pub(super) struct PoolIndex {
    pub claims: BTreeMap<Name, Arc<Claim>>,
    /// By namespace, the shapes of the pods on its nodes.
    pub shapes_by_namespace: HashMap<Name, Multiset<ArcIntern<Shape>>>,
}

impl ClusterCache {
    pub fn new(operator_namespace: impl Into<Name>) -> Self {
        Self { operator_namespace: operator_namespace.into(), ..Self::default() }
    }

    pub fn list_guards(&self) -> impl Iterator<Item = &Guard> {
        self.namespaces.values().flat_map(|namespace| &namespace.guards)
    }

    pub fn list_guards_in(&self, namespace: &str) -> &[Guard] {
        self.namespaces.get(namespace).map_or(&[], |namespace| &namespace.guards)
    }

    pub fn find_guard(&self, key: &Key) -> Option<&Guard> {
        self.list_guards_in(&key.namespace).iter().find(|guard| guard.key == *key)
    }

    pub fn get_watch(&self, kind: Kind) -> &WatchStatus {
        &self.watches[kind as usize]
    }

    /// True if each of `kinds` has been listed at least once. Settings that have never been readable count as unlisted,
    /// since the defaults could permit more than the administrator has.
    pub fn has_listed(&self, kinds: &[Kind]) -> bool {
        let lacks_settings = || {
            !self.has_settings
                && self.is_unreadable(Kind::ConfigMap, &Key::new(self.operator_namespace.clone(), names::PRODUCT))
        };
        kinds.iter().all(|kind| self.get_watch(*kind).has_listed && !(*kind == Kind::ConfigMap && lacks_settings()))
    }

    /// The first of `kinds` whose objects may be out of date.
    pub fn find_stale_kind(&self, kinds: &[Kind]) -> Option<Kind> {
        kinds.iter().copied().find(|kind| !self.get_watch(*kind).is_current)
    }

    pub fn is_unreadable(&self, kind: Kind, key: &Key) -> bool {
        !self.unreadable.is_empty() && self.unreadable.contains_key(&(kind, key.clone()))
    }

    /// True if an object of `kinds` that the cache lacks in `namespace` really is absent.
    pub fn is_complete_in(&self, namespace: &str, kinds: &[Kind]) -> bool {
        self.find_stale_kind(kinds).is_none()
            && !self.unreadable.keys().any(|(kind, key)| key.namespace == namespace && kinds.contains(kind))
    }

    /// False for a pool that has opted out, or that the administrator keeps guards off.
    pub fn is_guardable(&self, pool: &Pool) -> bool {
        !pool.is_opted_out() && self.settings.node_pools.matches(&pool.labels)
    }

    /// Whether the API server sends the evictions of `namespace` to the operator. Only the leader probes that, so a
    /// command reads it from the guards' status.
    pub fn get_webhook_state(&self, namespace: &str) -> WebhookState {
        let reported = || self.list_guards_in(namespace).iter().find_map(|guard| guard.status.eviction_webhook);
        match self.admission.is_reachable {
            _ if self.is_exempt(namespace) => WebhookState::Exempt,
            Some(true) => WebhookState::Reachable,
            Some(false) => WebhookState::Unreachable,
            None => reported().unwrap_or(WebhookState::Reachable),
        }
    }

    /// True if the eviction webhook's `namespaceSelector` excludes `namespace`.
    pub fn is_exempt(&self, namespace: &str) -> bool {
        namespace == self.operator_namespace || self.admission.exempt_namespaces.iter().any(|name| name == namespace)
    }

    /// False for the namespace of the placeholders, whose workloads are the operator's own.
    pub fn is_user_namespace(&self, namespace: &str) -> bool {
        namespace != self.settings.placeholders.namespace
    }

    /// True if the guard acts, and false if it only reports.
    pub fn enforces(&self, guard: &Guard) -> bool {
        guard.policy.mode == Mode::Enforce && !self.settings.observe_only
    }

    /// The guard whose policy applies to `workload`, if it enforces, and that policy.
    pub fn find_enforced_policy<'a>(
        &self,
        namespace: &'a Namespace,
        workload: &Workload,
    ) -> Option<(&'a Guard, WorkloadPolicy)> {
        let guard = namespace
            .find_effective_guard(workload.labels())
            .filter(|guard| self.enforces(guard) && self.has_listed(&[Kind::ConfigMap]))?;
        Some((guard, guard.policy.get_workload_policy(workload.labels())))
    }

    /// When the node's claim or the node itself was deleted, or Karpenter chose it. `None` for a node that is staying.
    pub fn find_removal_start(&self, node: &str) -> Option<Timestamp> {
        let claim = self.find_claim_on(node);
        let chosen_at = claim.and_then(|claim| Some(claim.disruption.as_ref()?.1));
        let deletions = [claim.and_then(Claim::deleted_at), self.find_node(node).and_then(Node::deleted_at)];
        deletions.into_iter().flatten().chain(chosen_at).min()
    }

    /// Returns true if the administrator's limits apply to `guard`.
    pub fn is_tenant(&self, guard: &Guard) -> bool {
        guard.key.namespace != self.operator_namespace
    }

    pub fn find_pod(&self, key: &Key) -> Option<&Pod> {
        self.namespaces.get(&key.namespace)?.pods.get(&key.name).map(AsRef::as_ref)
    }

    pub fn list_pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> + Clone + use<'_> {
        self.pods_by_node.get(node).into_iter().flatten().map(AsRef::as_ref)
    }

    pub fn find_node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(AsRef::as_ref)
    }

    pub fn find_claim_on(&self, node: &str) -> Option<&Claim> {
        self.claims_by_node.get(node).map(AsRef::as_ref)
    }

    pub fn list_claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.values().map(AsRef::as_ref)
    }

    pub fn find_claim(&self, name: &str) -> Option<&Claim> {
        self.claims.get(name).map(AsRef::as_ref)
    }

    /// In order of name.
    pub fn list_claims_of(&self, pool: &str) -> impl Iterator<Item = &Claim> + Clone + use<'_> {
        self.pool_indexes.get(pool).into_iter().flat_map(|index| index.claims.values()).map(AsRef::as_ref)
    }

    /// The guards that select a pod on one of the pool's nodes, in no order.
    pub fn list_guards_running_on(&self, pool: &str) -> impl Iterator<Item = &Guard> + use<'_> {
        self.pool_indexes.get(pool).into_iter().flat_map(|index| &index.shapes_by_namespace).flat_map(
            |(namespace, shapes)| {
                let guards = self.list_guards_in(namespace).iter();
                guards.filter(|guard| shapes.keys().any(|shape| guard.policy.selector.matches(&shape.labels)))
            },
        )
    }

    /// Our placeholder Deployments. The same annotation in any other namespace means nothing.
    pub fn list_placeholders(&self) -> impl Iterator<Item = (&Workload, &PlaceholderRecord)> {
        let namespace = self.namespaces.get(&self.settings.placeholders.namespace);
        let workloads = namespace.into_iter().flat_map(|namespace| namespace.workloads.values());
        workloads.filter_map(|workload| Some((workload.as_ref(), workload.placeholder.as_deref()?)))
    }

    pub fn find_placeholder(&self, key: &WorkloadKey) -> Option<&PlaceholderRecord> {
        let namespace = self.namespaces.get(&key.namespace).filter(|_| !self.is_user_namespace(&key.namespace))?;
        namespace.find_workload(&key.id)?.placeholder.as_deref()
    }

    /// The owner recorded on placeholders that serve no single guard: a name that no guard can have.
    pub fn get_shared_placeholder_owner(&self) -> Key {
        Key::new(self.operator_namespace.clone(), "")
    }

    /// The keys of the objects of one kind that are `is_included`, for sweeping after a relist.
    pub fn list_keys(&self, kind: Kind, is_included: impl Fn(&Key) -> bool) -> Vec<Key> {
        let to_keys = |namespace: &Name, names: &mut dyn Iterator<Item = &Name>| -> Vec<Key> {
            names.map(|name| Key::new(namespace.clone(), name.clone())).filter(&is_included).collect()
        };
        let list_namespace_keys = |(namespace_name, namespace): (&Name, &Namespace)| match kind {
            Kind::Guard => to_keys(namespace_name, &mut namespace.guards.iter().map(|guard| &guard.key.name)),
            Kind::Pod => to_keys(namespace_name, &mut namespace.pods.keys()),
            Kind::Pdb => to_keys(namespace_name, &mut namespace.list_pdbs().map(|pdb| &pdb.key.name)),
            Kind::Autoscaler => to_keys(namespace_name, &mut namespace.autoscalers.keys()),
            Kind::Quota => to_keys(namespace_name, &mut namespace.quotas.keys()),
            Kind::Service => to_keys(namespace_name, &mut namespace.services.keys()),
            _ => {
                let ids = namespace.workloads.keys().filter(|id| id.kind.name() == kind.name());
                to_keys(namespace_name, &mut ids.map(|id| &id.name))
            }
        };
        match kind {
            Kind::ConfigMap => {
                self.stored_ledgers.keys().map(|pool| self.get_ledger_key(pool)).filter(&is_included).collect()
            }
            Kind::Node => to_keys(&Name::default(), &mut self.nodes.keys()),
            Kind::Claim => to_keys(&Name::default(), &mut self.claims.keys()),
            Kind::Pool => to_keys(&Name::default(), &mut self.pools.keys()),
            _ => self.namespaces.iter().flat_map(list_namespace_keys).collect(),
        }
    }

    /// The ConfigMap that stores a pool's ledger.
    pub fn get_ledger_key(&self, pool: &str) -> Key {
        Key::new(self.operator_namespace.clone(), names::get_ledger_name(pool))
    }
}

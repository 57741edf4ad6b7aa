//! Predicts the effect of losing nodes simultaneously, with no drain. Only Ready pods count as serving.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use disruption_guard_crds::amount::Amount;
use k8s_openapi::api::core::v1::NodeSelector;

use crate::{
    analysis::verdict::{LossAnalysis, LostNodes, Verdict, WorkloadView, list_workload_views},
    cache::{ClusterCache, Node, Owner, Phase, Placement, Pod, Resources, is_tolerated, matches_node_selector},
    effect::Health,
    storage::{Key, Name, WorkloadKey, names},
};

/// Where each PersistentVolumeClaim's volume can be attached.
pub type Volumes = HashMap<Key, NodeSelector>;

#[derive(Clone, Debug)]
pub enum LossEvent {
    Nodes(BTreeSet<Name>),
    /// This many nodes: for each workload those with the most of its pods, and for capacity those with the most
    /// requested CPU.
    Worst(Amount),
}

#[derive(Debug)]
pub struct Forecast<'a> {
    pub lost: Vec<&'a Node>,
    /// The workloads that are left down or under half, or that cannot replace a lost pod. The worst come first.
    pub affected: Vec<AffectedWorkload<'a>>,
    /// The fail-closed admission webhooks that would have no Ready pod.
    pub lost_webhooks: Vec<&'a str>,
    pub volume_bound: Vec<VolumeBoundPod<'a>>,
    /// How many pods need a new node.
    pub displaced: usize,
    /// The displaced pods that fit on no remaining node.
    pub unplaced: Vec<&'a Pod>,
}

#[derive(Debug)]
pub struct AffectedWorkload<'a> {
    pub key: Key,
    pub kind: &'a str,
    pub replicas: u32,
    pub ready: usize,
    pub remaining: usize,
    /// `Up` for a workload that keeps half of its replicas, but whose lost pods cannot be replaced.
    pub health: Health,
}

/// A displaced pod whose volume restricts its nodes.
#[derive(Debug)]
pub struct VolumeBoundPod<'a> {
    pub pod: &'a Pod,
    pub claim: &'a Name,
    pub zone: Option<&'a str>,
    /// No remaining node can attach the volume.
    pub is_unattachable: bool,
}

pub fn compute_forecast<'a>(cache: &'a ClusterCache, volumes: &Volumes, event: &LossEvent) -> Forecast<'a> {
    let is_rescheduled =
        |pod: &&Pod| pod.is_evictable() && pod.shape.owner != Owner::Nobody && !is_placeholder(cache, pod);
    let mut nodes: Vec<&Node> = cache.nodes.values().map(AsRef::as_ref).collect();
    let (lost, remaining_nodes): (Vec<_>, Vec<_>) = match event {
        LossEvent::Nodes(names) => nodes.into_iter().partition(|node| names.contains(&node.name)),
        LossEvent::Worst(amount) => {
            nodes.retain(|node| node.not_ready_since.is_none());
            let count = amount.resolve(nodes.len().try_into().unwrap_or(u32::MAX)) as usize;
            let sum_cpu_requests = |node: &Node| -> i64 {
                cache
                    .list_pods_on(&node.name)
                    .filter(is_rescheduled)
                    .map(|pod| pod.spec.requests.get("cpu"))
                    .fold(0, i64::saturating_add)
            };
            nodes.sort_by_cached_key(|node| Reverse(sum_cpu_requests(node)));
            let remaining_nodes = nodes.split_off(count.min(nodes.len()));
            (nodes, remaining_nodes)
        }
    };

    let mut displaced: Vec<_> =
        lost.iter().flat_map(|node| cache.list_pods_on(&node.name)).filter(is_rescheduled).collect();
    displaced.sort_by_key(|pod| (Reverse((pod.spec.requests.get("cpu"), pod.spec.requests.get("memory"))), &pod.key));
    let mut volume_bound = Vec::new();
    for pod in &displaced {
        volume_bound.extend(list_volume_affinities(volumes, pod).map(|(claim, affinity)| {
            VolumeBoundPod {
                pod,
                claim,
                zone: pod.node.as_ref().and_then(|node| cache.find_node(node)?.zone()),
                is_unattachable: !remaining_nodes
                    .iter()
                    .any(|node| node.not_ready_since.is_none() && matches_node_selector(affinity, node)),
            }
        }));
    }
    volume_bound.sort_by_key(|volume_bound| &volume_bound.pod.key);
    let unplaced = list_unplaced_pods(cache, volumes, &displaced, &remaining_nodes);
    let lost_nodes = match event {
        LossEvent::Nodes(names) => LostNodes::Named(names.clone()),
        LossEvent::Worst(_) => LostNodes::Worst(lost.len()),
    };
    let analysis = LossAnalysis::new(cache);
    let lost_webhooks = analysis.list_lost_webhooks(&lost_nodes).map(|webhook| webhook.name.as_str()).collect();
    Forecast {
        affected: list_affected_workloads(cache, &analysis, &lost_nodes),
        lost_webhooks,
        lost,
        volume_bound,
        displaced: displaced.len(),
        unplaced,
    }
}

/// The exposed workloads that lose a pod, the worst first.
fn list_affected_workloads<'a>(
    cache: &'a ClusterCache,
    analysis: &LossAnalysis<'a>,
    lost: &LostNodes,
) -> Vec<AffectedWorkload<'a>> {
    let views = cache.namespaces.iter().flat_map(|(name, namespace)| list_workload_views(cache, name, namespace));
    let exposed = views.filter(|view| matches!(analysis.compute_loss_verdict(view, lost), Verdict::Exposed(_)));
    let affected = exposed.filter_map(|view| {
        let counts = view.count_ready_by_node();
        let (ready, remaining) = (counts.values().sum(), analysis.count_remaining(&counts, lost));
        let WorkloadView { key, kind, replicas, .. } = view;
        (remaining < ready).then(|| AffectedWorkload {
            key,
            kind,
            replicas,
            ready,
            remaining,
            health: Health::from_counts(remaining, replicas),
        })
    });
    let mut affected: Vec<_> = affected.collect();
    affected.sort_by_key(|workload| Reverse(workload.health));
    affected
}

fn is_placeholder(cache: &ClusterCache, pod: &Pod) -> bool {
    pod.key.namespace == cache.settings.placeholders.namespace
}

fn list_volume_affinities<'a, 'v>(
    volumes: &'v Volumes,
    pod: &'a Pod,
) -> impl Iterator<Item = (&'a Name, &'v NodeSelector)> {
    let affinity = move |claim: &Name| volumes.get(&Key::new(pod.key.namespace.clone(), claim.clone()));
    pod.spec.volume_claims.iter().filter_map(move |claim| Some((claim, affinity(claim)?)))
}

/// The free capacity of a remaining node. Placeholders are preempted, so their requests count as free.
struct NodeCapacity<'a> {
    node: &'a Node,
    free: Resources,
    pods: i64,
    workloads: BTreeSet<WorkloadKey>,
}

impl NodeCapacity<'_> {
    fn reserve(&mut self, pod: &Pod) {
        self.free.add(&pod.spec.requests, -1);
        self.pods -= 1;
        self.workloads.extend(get_anti_affinity_group(pod));
    }
}

/// Returns the pod's workload, if a required anti-affinity allows one of its pods on each node.
fn get_anti_affinity_group(pod: &Pod) -> Option<WorkloadKey> {
    let mut rules = pod.spec.spreading.iter();
    rules
        .any(|rule| rule.required && rule.max_skew.is_none() && rule.topology_key == names::HOSTNAME)
        .then(|| pod.workload_key())?
}

/// Places `displaced`, largest first, each on the first node that may take it.
fn list_unplaced_pods<'a>(
    cache: &ClusterCache,
    volumes: &Volumes,
    displaced: &[&'a Pod],
    remaining_nodes: &[&Node],
) -> Vec<&'a Pod> {
    let usable = remaining_nodes
        .iter()
        .filter(|node| node.not_ready_since.is_none() && node.deleted_at().is_none() && node.cordoned_since.is_none());
    let mut capacities: Vec<_> = usable
        .map(|node| {
            let pods = node.allocatable.get("pods") / 1000;
            let mut capacity = NodeCapacity { node, free: node.allocatable.clone(), pods, workloads: BTreeSet::new() };
            let node_pods = cache.list_pods_on(&node.name);
            node_pods
                .filter(|pod| pod.phase != Phase::Finished && !is_placeholder(cache, pod))
                .for_each(|pod| capacity.reserve(pod));
            capacity
        })
        .collect();
    // Free capacity only decreases, so a node that does not fit one pod is removed from the candidates for equal pods.
    let mut candidates = HashMap::<(&Placement, &Resources), Vec<usize>>::new();
    let mut eligible = HashMap::<&Placement, Vec<usize>>::new();
    let mut unplaced = Vec::new();
    for pod in displaced {
        let (placement, requests) = (&pod.spec.placement, &pod.spec.requests);
        let eligible = eligible.entry(placement).or_insert_with(|| {
            let (affinity, tolerations) = (placement.parse_required_nodes(), placement.parse_tolerations());
            let is_eligible = |node: &Node| {
                placement.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
                    && affinity.as_ref().is_none_or(|affinity| matches_node_selector(affinity, node))
                    && node.taints.iter().all(|taint| is_tolerated(taint, &tolerations))
            };
            (0..capacities.len()).rev().filter(|index| is_eligible(capacities[*index].node)).collect()
        });
        let candidates = candidates.entry((placement, requests)).or_insert_with(|| eligible.clone());
        let fits = |capacity: &NodeCapacity| {
            capacity.pods > 0
                && requests.iter().all(|(resource, amount)| amount == 0 || amount <= capacity.free.get(resource))
        };
        while candidates.pop_if(|index| !fits(&capacities[*index])).is_some() {}
        let group = get_anti_affinity_group(pod);
        let found = candidates.iter().rev().find(|index| {
            let capacity = &capacities[**index];
            fits(capacity)
                && group.as_ref().is_none_or(|workload| !capacity.workloads.contains(workload))
                && list_volume_affinities(volumes, pod)
                    .all(|(_, affinity)| matches_node_selector(affinity, capacity.node))
        });
        match found {
            Some(index) => capacities[*index].reserve(pod),
            None => unplaced.push(*pod),
        }
    }
    unplaced.sort_by_key(|pod| &pod.key);
    unplaced
}

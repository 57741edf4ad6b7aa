//! The verdict for nodes that die with no drain. Only Ready pods count as serving.

use std::collections::{BTreeMap, BTreeSet};

use super::{ExposureReason, Protection, ReadError, Verdict, WorkloadView};
use crate::{
    cache::{ClusterCache, Kind, Node, PodWebhook},
    effect::Health,
    storage::Name,
};

#[derive(Clone, Debug)]
pub enum LostNodes {
    Named(BTreeSet<Name>),
    /// For each workload, the nodes with the most of its Ready pods.
    Worst(usize),
    /// For each workload, the zone with the most of them. Nodes with no zone label count as one zone.
    WorstZone,
}

/// The facts about the cluster that all loss verdicts share.
pub struct LossAnalysis<'a> {
    cache: &'a ClusterCache,
    /// Each fail-closed webhook, with the number of its Ready pods on each node.
    webhooks: Vec<(&'a PodWebhook, BTreeMap<&'a str, usize>)>,
}

impl<'a> LossAnalysis<'a> {
    pub fn new(cache: &'a ClusterCache) -> Self {
        let webhooks = cache.admission.pod_webhooks.iter().filter_map(|webhook| {
            let namespace = cache.namespaces.get(&webhook.service.namespace)?;
            let selector = &namespace.services.get(&webhook.service.name)?.selector;
            let mut counts = BTreeMap::new();
            for pod in namespace.pods.values().filter(|pod| pod.is_ready() && selector.matches(pod.labels())) {
                *counts.entry(pod.node.as_deref()?).or_default() += 1;
            }
            (!counts.is_empty()).then_some((webhook, counts))
        });
        Self { cache, webhooks: webhooks.collect() }
    }

    /// The fail-closed webhooks that would have no Ready pod left.
    pub fn list_lost_webhooks(&self, lost: &LostNodes) -> impl Iterator<Item = &'a PodWebhook> {
        self.webhooks
            .iter()
            .filter(move |(_, counts)| self.count_remaining(counts, lost) == 0)
            .map(|(webhook, _)| *webhook)
    }

    /// How many of the pods in `counts`, which is by node, are not on the `lost` nodes.
    pub fn count_remaining(&self, counts: &BTreeMap<&str, usize>, lost: &LostNodes) -> usize {
        let lost_count: usize = match lost {
            LostNodes::Named(names) => {
                counts.iter().filter(|(node, _)| names.contains(**node)).map(|(_, count)| count).sum()
            }
            LostNodes::Worst(node_count) => {
                let mut sorted: Vec<_> = counts.values().collect();
                sorted.sort_unstable();
                sorted.into_iter().rev().take(*node_count).sum()
            }
            LostNodes::WorstZone => {
                let mut by_zone = BTreeMap::<_, usize>::new();
                for (node, count) in counts {
                    *by_zone.entry(self.cache.find_node(node).and_then(Node::zone)).or_default() += count;
                }
                by_zone.into_values().max().unwrap_or(0)
            }
        };
        counts.values().sum::<usize>() - lost_count
    }

    pub fn compute_loss_verdict(&self, view: &WorkloadView<'a>, lost: &LostNodes) -> Verdict<'a> {
        match (view.replicas, self.cache.find_stale_kind(&[Kind::Pod, Kind::Node])) {
            (0, _) => return Verdict::Protected(Protection::NoReplicas),
            (_, Some(kind)) => return Verdict::Unknown(ReadError::Kind(kind)),
            (1, _) if self.cache.is_from_manifests => {
                return Verdict::Exposed(vec![ExposureReason::ReplicasLost { ready: 1, remaining: 0 }]);
            }
            _ if self.cache.is_from_manifests => return Verdict::Unknown(ReadError::Placement),
            _ => {}
        }
        let counts = view.count_ready_by_node();
        let (ready, remaining) = (counts.values().sum(), self.count_remaining(&counts, lost));
        let is_under_half = Health::from_counts(remaining, view.replicas) != Health::Up;
        let webhooks = self
            .list_lost_webhooks(lost)
            .filter(|webhook| self.cache.admission.is_called_for(webhook, &view.key.namespace, view.labels));
        let reasons = is_under_half.then_some(ExposureReason::ReplicasLost { ready, remaining }).into_iter();
        let reasons: Vec<_> =
            reasons.chain(webhooks.map(|webhook| ExposureReason::AdmissionWebhookLost(&webhook.name))).collect();
        if reasons.is_empty() { Verdict::Protected(Protection::Replicas) } else { Verdict::Exposed(reasons) }
    }
}

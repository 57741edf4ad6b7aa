//! Karpenter: it starts as many disruptions as the stored budgets allow, replaces each node, and drains it.

use std::collections::BTreeMap;

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{policy::admission::Evictor, storage::Key};

use crate::{
    api::{Claim, GRACE_PERIOD, Node, count_items, to_key},
    clock::Seconds,
    cluster::Cluster,
    journal::{Record, Remover},
    script::KarpenterAction,
};

const LAUNCH_DURATION: Seconds = 25;
/// Consolidation reads the budgets, waits this long, and reads them again.
const VALIDATION_DELAY: Seconds = 15;
const RECLAIM_NOTICE: Seconds = 120;
const EVICTION_RETRY_INTERVAL: Seconds = 7;

#[derive(Default)]
pub struct Karpenter {
    /// While true, no voluntary disruption starts.
    pub is_paused: bool,
    /// Karpenter validates one command at a time.
    consolidation: Option<Consolidation>,
    /// When each draining node's pods are next evicted.
    next_evictions: BTreeMap<Key, Seconds>,
}

struct Consolidation {
    pool: Key,
    node_count: u32,
    validates_at: Seconds,
}

impl Karpenter {
    pub fn apply(&mut self, cluster: &mut Cluster, action: &KarpenterAction) {
        let now = cluster.now();
        let list_running = |cluster: &Cluster, pool: &str, is_spot_only: bool| {
            cluster
                .api
                .claims
                .list_keys(|claim| claim.pool == pool && is_running(claim) && (claim.is_spot || !is_spot_only))
        };
        match *action {
            KarpenterAction::Drift { pool } => {
                for key in list_running(cluster, pool, false) {
                    cluster.api.claims.update(&key, |claim| claim.drifted_at = claim.drifted_at.or(Some(now)));
                }
            }
            KarpenterAction::Consolidate { pool, node_count } => {
                let pool = to_key(pool);
                let node_count = node_count.min(count_remaining_budget(cluster, &pool, Reason::Underutilized));
                self.consolidation.get_or_insert(Consolidation {
                    pool,
                    node_count,
                    validates_at: now + VALIDATION_DELAY,
                });
            }
            KarpenterAction::ReclaimSpot { pool, node_count } => {
                for key in list_running(cluster, pool, true).iter().take(node_count) {
                    cluster.api.claims.update(key, |claim| {
                        (claim.deleted_at, claim.reclaim_deadline) = (Some(now), Some(now + RECLAIM_NOTICE));
                    });
                    replace_node(cluster, key, None);
                }
            }
            KarpenterAction::DeleteNode { pool } => {
                let Some(key) = cluster.random.choose_any(list_running(cluster, pool, false).into_iter()) else {
                    return;
                };
                cluster.api.nodes.update(&key, |node| node.deleted_at = Some(now));
                cluster.api.claims.update(&key, |claim| claim.deleted_at = Some(now));
                replace_node(cluster, &key, None);
            }
            KarpenterAction::CancelCommands => {
                for key in
                    cluster.api.claims.list_keys(|claim| claim.disruption.is_some() && claim.deleted_at.is_none())
                {
                    cluster.api.claims.update(&key, |claim| claim.disruption = None);
                    cluster.api.nodes.update(&key, |node| node.is_tainted = false);
                    cluster.record(Record::DisruptionCancelled { node: key.name });
                }
            }
        }
    }

    pub fn reconcile(&mut self, cluster: &mut Cluster) {
        for key in cluster.api.claims.list_keys(|claim| !is_running(claim)) {
            self.advance_claim(cluster, &key);
        }
        if self.is_paused {
            return;
        }
        if let Some(command) = self.consolidation.take_if(|command| cluster.clock.has_reached(command.validates_at)) {
            disrupt_nodes(cluster, &command.pool, Reason::Underutilized, command.node_count);
        }
        for pool in cluster.api.pools.list_keys(|_| true) {
            disrupt_nodes(cluster, &pool, Reason::Drifted, u32::MAX);
        }
    }

    fn advance_claim(&mut self, cluster: &mut Cluster, key: &Key) {
        let (now, claim) = (cluster.now(), Claim::clone(cluster.api.claims.get(key).unwrap()));
        match (claim.deleted_at, claim.disruption) {
            (Some(deleted_at), _) => self.drain_node(cluster, key, deleted_at, claim.reclaim_deadline),
            // A queued command waits for its replacement, and never reads the budgets again.
            (None, Some((_, queued_at))) if cluster.clock.has_reached(queued_at + LAUNCH_DURATION) => {
                cluster.api.claims.update(key, |claim| claim.deleted_at = Some(now));
            }
            (None, None) if cluster.clock.has_reached(claim.launched_at + LAUNCH_DURATION) => {
                cluster.api.nodes.apply(key, Node { pool: claim.pool, ..Node::default() });
                cluster.api.claims.update(key, |claim| claim.initialized_at = Some(now));
            }
            _ => {}
        }
    }

    fn drain_node(&mut self, cluster: &mut Cluster, key: &Key, deleted_at: Seconds, deadline: Option<Seconds>) {
        let now = cluster.now();
        cluster.api.nodes.update(key, |node| node.deleted_at = node.deleted_at.or(Some(now)));
        let pods: Vec<_> = cluster.api.list_pods_on(key).map(|pod| pod.key.clone()).collect();
        let is_reclaimed = deadline.is_some_and(|time| cluster.clock.has_reached(time));
        if is_reclaimed || pods.is_empty() && cluster.clock.has_reached(deleted_at + GRACE_PERIOD) {
            for pod in &pods {
                cluster.terminate_pod(pod, Remover::Reclaim);
                cluster.api.pods.delete(pod);
            }
            cluster.api.nodes.delete(key);
            cluster.api.claims.delete(key);
        } else if cluster.clock.has_reached(*self.next_evictions.entry(key.clone()).or_default()) {
            self.next_evictions.insert(key.clone(), now + EVICTION_RETRY_INTERVAL);
            for key in pods {
                let pod = cluster.api.pods.get(&key).unwrap();
                if pod.is_active() && pod.get_do_not_disrupt_end() <= now {
                    cluster.request_eviction(key, Evictor::Retrying);
                }
            }
        }
    }
}

fn is_running(claim: &Claim) -> bool {
    claim.initialized_at.is_some() && !claim.is_disrupting()
}

/// A budget limits concurrent disruptions, and has no memory of finished ones.
fn count_remaining_budget(cluster: &Cluster, pool: &Key, reason: Reason) -> u32 {
    let api = &cluster.api;
    let budget = api.pools.get(pool).unwrap().count_allowed_disruptions(reason, api.count_nodes(pool), cluster.now());
    budget.saturating_sub(count_items(api.list_claims_of(pool).filter(|claim| claim.is_disrupting())))
}

fn disrupt_nodes(cluster: &mut Cluster, pool: &Key, reason: Reason, max_count: u32) {
    let (now, api) = (cluster.now(), &cluster.api);
    let mut candidates = api.claims.list_keys(|claim| {
        (reason != Reason::Drifted || claim.drifted_at.is_some()) && claim.pool == pool.name && is_running(claim)
    });
    let count = if candidates.is_empty() { 0 } else { max_count.min(count_remaining_budget(cluster, pool, reason)) };
    candidates.retain(|node| {
        count > 0 && !api.list_pods_on(node).any(|pod| now < pod.get_do_not_disrupt_end() || api.is_blocked_by_pdb(pod))
    });
    for key in candidates.iter().take(count as usize) {
        cluster.api.claims.update(key, |claim| claim.disruption = Some((reason, now)));
        replace_node(cluster, key, Some(reason));
    }
}

/// Taints the node `key`, and launches its replacement.
fn replace_node(cluster: &mut Cluster, key: &Key, reason: Option<Reason>) {
    let Claim { pool, is_spot, .. } = Claim::clone(cluster.api.claims.get(key).unwrap());
    cluster.api.nodes.update(key, |node| node.is_tainted = true);
    cluster.record(Record::NodeLost { pool: pool.clone(), node: key.name.clone(), reason });
    let replacement = to_key(format!("{pool}-{}", cluster.api.storage.version.get()));
    cluster.api.claims.apply(&replacement, Claim { pool, is_spot, launched_at: cluster.now(), ..Claim::default() });
}

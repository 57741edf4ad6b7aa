//! The state that a relist cannot rebuild. Ledgers are persisted; the rest is lost with the process.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use disruption_guard_crds::policy::MAX_PERIOD;
use jiff::SignedDuration;

use crate::{
    cache::{Change, Claim, ClusterCache, Deletion},
    storage::{Budget, Hold, Ledger, ManualActions, Name, Scale, Uid, WorkloadKey, WriteFailure},
    time::Timestamp,
};

/// How long a deleted claim is kept, so that one which came and went between two plans is still charged.
const DELETED_CLAIM_RETENTION: SignedDuration = SignedDuration::from_hours(1);
const MAX_SCALE_HISTORY: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct ControllerState {
    /// By pool. A leader is their author; any other engine mirrors the stored ones.
    pub ledgers: BTreeMap<Name, Arc<Ledger>>,
    pub is_leader: bool,
    /// This leader has read the ledgers that its predecessor stored. Until then it mirrors them, and writes none.
    pub(crate) owns_ledgers: bool,
    /// By pool, the final state of each claim and when it was removed.
    deleted_claims: HashMap<Name, Vec<(Arc<Claim>, Timestamp)>>,
    /// Earlier replica counts, oldest first.
    scale_history: HashMap<WorkloadKey, Vec<Scale>>,
    /// When a pod of each workload was last removed. Only namespaces with a quota are recorded.
    pod_removals: HashMap<WorkloadKey, Timestamp>,
    /// The detached pod of each workload whose eviction by the operator was last denied.
    pub(crate) denied_evictions: HashMap<WorkloadKey, Uid>,
    /// When the webhook first failed to detach each pod.
    pub(crate) detach_failures: HashMap<Uid, Timestamp>,
    /// When the webhook last started a surge for an evictor that does not retry.
    pub(crate) last_one_shot_surge: Option<Timestamp>,
    pub(crate) write_states: HashMap<Name, WriteState>,
}

impl ControllerState {
    /// Records what `change` removed from `cache`.
    pub fn record_change(&mut self, cache: &ClusterCache, change: &Change, now: Timestamp) {
        match change {
            Change::Ledger(pool) if !self.owns_ledgers => {
                self.ledgers.remove(pool);
                self.ledgers.extend(cache.stored_ledgers.get(pool).map(|ledger| (pool.clone(), ledger.clone())));
            }
            Change::Scaled(workload, replicas) => {
                self.record_scale(workload, Scale { replicas: *replicas, until: now });
            }
            Change::WorkloadDeleted(workload) => {
                self.scale_history.remove(workload);
                self.pod_removals.remove(workload);
                self.denied_evictions.remove(workload);
            }
            Change::PodDeleted(workload) => {
                let namespace = cache.namespaces.get(&workload.namespace);
                if namespace.is_some_and(|namespace| {
                    !namespace.quotas.is_empty() && namespace.workloads.contains_key(&workload.id)
                }) {
                    self.pod_removals.insert(workload.clone(), now);
                }
            }
            Change::ClaimDeleted(claim) => self.record_deleted_claim(Claim::clone(claim), now),
            _ => {}
        }
    }

    pub fn list_deleted_claims(&self, pool: &str) -> impl Iterator<Item = &Claim> + use<'_> {
        self.deleted_claims.get(pool).into_iter().flatten().map(|(claim, _)| claim.as_ref())
    }

    pub fn get_scale_history(&self, workload: &WorkloadKey) -> &[Scale] {
        self.scale_history.get(workload).map_or(&[], Vec::as_slice)
    }

    pub fn get_last_pod_removal(&self, workload: &WorkloadKey) -> Option<Timestamp> {
        self.pod_removals.get(workload).copied()
    }

    /// Every hold, with the pool whose losses began it.
    pub fn list_holds(&self) -> impl Iterator<Item = (&Name, &Hold)> {
        self.ledgers.iter().flat_map(|(pool, ledger)| ledger.holds.iter().map(move |hold| (pool, hold)))
    }

    fn record_deleted_claim(&mut self, mut claim: Claim, now: Timestamp) {
        if claim.deletion.is_none() {
            // It went while the watch was down. It is charged, but an unknown cause must not trip a brake.
            claim.deletion = Some(Deletion { time: now, version: 0 });
            claim.disruption.get_or_insert(("Unseen".into(), now));
        }
        self.deleted_claims.retain(|_, claims| {
            claims.drain(..claims.partition_point(|(_, removed_at)| *removed_at + DELETED_CLAIM_RETENTION <= now));
            !claims.is_empty()
        });
        self.deleted_claims.entry(claim.pool.clone()).or_default().push((claim.into(), now));
    }

    fn record_scale(&mut self, workload: &WorkloadKey, scale: Scale) {
        let history = self.scale_history.entry(workload.clone()).or_default();
        history.retain(|earlier| scale.until < earlier.until + MAX_PERIOD);
        history.push(scale);
        if history.len() > MAX_SCALE_HISTORY {
            // A value that a later one matches or exceeds can never again be the peak.
            let is_superseded =
                |index: &usize| history[index + 1..].iter().any(|later| later.replicas >= history[*index].replicas);
            history.remove((0..MAX_SCALE_HISTORY).find(is_superseded).unwrap_or(0));
        }
    }
}

/// The reverts, rejections and backoff of the writes to one pool. Times are monotonic.
#[derive(Clone, Debug, Default)]
pub(crate) struct WriteState {
    /// The entries and manual actions of the last write.
    pub requested: Option<(Vec<Budget>, ManualActions)>,
    /// `requested` was on the pool when the pool was last read.
    pub was_stored: bool,
    /// The `resourceVersion` after the last write. An older pool in the cache is the watch's lag, and not a revert.
    pub written_version: u64,
    pub revert_count: u32,
    pub last_revert: Option<Duration>,
    pub retry_at: Option<Duration>,
    pub failure: Option<WriteFailure>,
}

//! Rule 6: never be worse than no guard.

use std::collections::BTreeMap;

use disruption_guard_crds::spec::Singletons;
use disruption_guard_engine::{cache::Kind, storage::Key};

use super::{Check, Reporter, SETTLE_TIMEOUT, Subject};
use crate::{
    api::GRACE_PERIOD,
    clock::{MINUTE, Seconds},
    journal::{PodRemoval, Record, Remover},
    operator::{MAX_WATCH_LAG, MAX_WRITE_LATENCY},
    outage::Outage,
    script::Action,
};

const SURGE_TIMEOUT: Seconds = 10 * MINUTE;
/// A surge ends this long before its pod must start to shut down for a reclaim.
const RECLAIM_MARGIN: Seconds = 10;

#[derive(Default)]
pub struct Checker {
    /// When each workload was last down, or last lost a pod in a way that the operator could not refuse.
    last_disturbances: BTreeMap<Key, Seconds>,
}

impl Checker {
    pub fn check_record(&mut self, subject: Subject, record: &Record, reporter: &mut Reporter) {
        let now = subject.cluster.now();
        match record {
            Record::PodRemoved(removal) => self.check_removal(subject, removal, reporter),
            Record::EvictionRefused { pod, surge_started_at: Some(started_at) } => {
                let skew_end = subject.cluster.outages.find_last_end(|outage| matches!(outage, Outage::ClockSkew(_)));
                if now > skew_end.max(started_at + SURGE_TIMEOUT) + SETTLE_TIMEOUT {
                    let message =
                        format!("the eviction of {pod} is still refused, in a surge that began at {started_at}s");
                    reporter.fail(Check::RefusalsTimeOut, message);
                }
            }
            _ => {}
        }
    }

    fn check_removal(&mut self, subject: Subject, removal: &PodRemoval, reporter: &mut Reporter) {
        let PodRemoval { pod, workload, remover, .. } = removal;
        let now = subject.cluster.now();
        let is_forced = match remover {
            Remover::Operator => false,
            Remover::ReviewedEviction => !must_refuse_eviction(subject, removal),
            Remover::UnreviewedEviction | Remover::Reclaim => true,
            Remover::WorkloadController => subject.users.workload_edits.contains_key(workload),
        };
        if is_forced {
            self.last_disturbances.insert(workload.clone(), now);
        }
        let last_change = self.last_disturbances.get(workload).max(subject.users.workload_edits.get(workload));
        let is_seen = last_change.is_none_or(|time| *time < get_visibility_horizon(subject));
        if removal.was_last_ready && is_seen && subject.cluster.api.workloads.get(workload).unwrap().replicas > 0 {
            let check = if *remover == Remover::Operator {
                Check::OnlyReplacedPodsAreRemoved
            } else {
                Check::SingleReplicasStayUp
            };
            reporter.fail(check, format!("{remover:?} removes {pod}, the last Ready pod of its workload"));
        }
    }

    pub fn check_state(&mut self, subject: Subject, reporter: &mut Reporter) {
        let api = &subject.cluster.api;
        for workload in api.workloads.iter() {
            if api.count_ready_pods(&workload.key) == 0 {
                // The workload stays down until the next second that is simulated.
                self.last_disturbances.insert(workload.key.clone(), Seconds::MAX);
            } else if let Some(time) = self.last_disturbances.get_mut(&workload.key) {
                *time = subject.cluster.now().min(*time);
            }
            if api.list_pdbs_of(&workload.key).count() > 1 && subject.is_healthy(&workload.key.namespace) {
                let message = format!("two PDBs refuse every eviction of workload {}", workload.key);
                reporter.fail_if_persistent(Check::PdbsDoNotOverlap, message);
            }
        }
    }
}

/// Every change before this time was in the cache of any replica whose decision takes effect now. No write has a
/// precondition on another object, so the operator cannot be held to a later one.
fn get_visibility_horizon(subject: Subject) -> Seconds {
    let horizon = subject.cluster.now() - MAX_WATCH_LAG - MAX_WRITE_LATENCY;
    let stall_starts = subject.cluster.journal.0.iter().filter_map(|(time, record)| match record {
        Record::Action(Action::Outage(Outage::WatchStall { .. }, duration)) if horizon <= time + duration => {
            Some(*time)
        }
        _ => None,
    });
    stall_starts.map(|time| time - MAX_WATCH_LAG).fold(horizon, Seconds::min)
}

/// Returns true if the pod is a single replica that a surge protects, and neither of the surge's deadlines has passed.
/// A stalled pod watch is no excuse, as long as the webhook's cache has the pod.
fn must_refuse_eviction(subject: Subject, removal: &PodRemoval) -> bool {
    let Subject { cluster, .. } = subject;
    let (now, namespace) = (cluster.now(), &removal.workload.namespace);
    let workload = cluster.api.workloads.get(&removal.workload).unwrap();
    let Some(guard) = cluster.api.find_guard(namespace) else { return false };
    let started_at = removal.surge_started_at.unwrap_or(now);
    let recovered_at = cluster.outages.find_last_end(|outage| {
        outage.may_affect(namespace) && !matches!(outage, Outage::WatchStall { kind: Kind::Pod, .. })
    });
    (workload.kind, workload.replicas) == (Kind::Deployment, 1)
        && guard.spec.is_enforcing
        && guard.spec.singletons == Singletons::Surge
        && guard.spec_changed_at.max(recovered_at) + SETTLE_TIMEOUT <= started_at
        && now < started_at + SURGE_TIMEOUT
        && removal.reclaim_deadline.is_none_or(|deadline| now < deadline - GRACE_PERIOD - RECLAIM_MARGIN)
}

//! Sends admission requests to a random replica, and fails open if none is reachable.
//!
//! An eviction is committed some time after it was reviewed, so other writes can land in between.

use disruption_guard_engine::{
    effect::Effect,
    policy::admission::{AdmissionDecision, AdmissionRequest, AdmissionResponse, EvictionRequest},
};

use super::{Operator, ProcessId, executor::execute_effect, read_clock};
use crate::{
    clock::Seconds,
    cluster::{Cluster, Eviction},
    journal::{Record, Remover},
    outage::Outage,
};

pub(super) struct PendingEviction {
    eviction: Eviction,
    reviewer: Option<ProcessId>,
    decision: AdmissionDecision,
    remover: Remover,
    completes_at: Seconds,
}

impl Operator {
    pub fn is_webhook_reachable(&self, cluster: &Cluster) -> bool {
        !cluster.has_outage(Outage::UnreachableWebhook) && self.replicas.iter().any(Option::is_some)
    }

    /// Reviews the write of a guard or a pool.
    pub fn review(&mut self, cluster: &mut Cluster, request: &AdmissionRequest) -> AdmissionResponse {
        match self.send_request(cluster, request) {
            (_, AdmissionDecision::Respond(response)) => response,
            (_, decision) => panic!("expected a response to {request:?}, got {decision:?}"),
        }
    }

    pub(super) fn run_evictions(&mut self, cluster: &mut Cluster) {
        for eviction in std::mem::take(&mut cluster.evictions) {
            let Eviction { pod, uid, evictor } = eviction.clone();
            let request = EvictionRequest { pod, uid: Some(uid), is_dry_run: false, evictor };
            let (reviewer, decision) = self.send_request(cluster, &AdmissionRequest::Eviction(request));
            let engine = reviewer.and_then(|process| self.find_engine(process));
            let is_cached = engine.is_some_and(|engine| engine.cache().find_pod(&eviction.pod).is_some());
            let remover = if is_cached { Remover::ReviewedEviction } else { Remover::UnreviewedEviction };
            let completes_at = self.draw_completion_time(cluster);
            self.evictions.push(PendingEviction { eviction, reviewer, decision, remover, completes_at });
        }
        let due = self.evictions.extract_if(.., |pending| cluster.clock.has_reached(pending.completes_at));
        for pending in due.collect::<Vec<_>>() {
            self.complete_eviction(cluster, pending);
        }
    }

    fn send_request(
        &mut self,
        cluster: &mut Cluster,
        request: &AdmissionRequest,
    ) -> (Option<ProcessId>, AdmissionDecision) {
        if !self.is_webhook_reachable(cluster) {
            return (None, AdmissionDecision::Respond(AdmissionResponse::Allow));
        }
        let process = cluster.random.choose_any(self.list_processes()).unwrap();
        let decision = self.find_engine(process).unwrap().review_admission(request, read_clock(cluster));
        (Some(process), self.injector.corrupt_decision(request, decision))
    }

    fn complete_eviction(&mut self, cluster: &mut Cluster, pending: PendingEviction) {
        let PendingEviction { eviction, reviewer, decision, remover, .. } = pending;
        let now = read_clock(cluster);
        let response = match decision {
            AdmissionDecision::Respond(response) => response,
            AdmissionDecision::ExecuteEffect(effect) => {
                let result = execute_effect(cluster, &Effect::WritePod(effect.clone()), now.wall);
                let engine = reviewer.and_then(|process| self.find_engine(process));
                engine.map_or(AdmissionResponse::Allow, |engine| engine.complete_admission(&effect, &result, now))
            }
        };
        let Some(pod) = cluster.api.pods.get(&eviction.pod).filter(|pod| pod.uid == eviction.uid) else { return };
        if response != AdmissionResponse::Allow {
            cluster.record(Record::EvictionRefused { pod: eviction.pod, surge_started_at: pod.get_surge_start() });
        } else if !cluster.api.is_blocked_by_pdb(pod) {
            cluster.terminate_pod(&eviction.pod, remover);
        }
    }
}

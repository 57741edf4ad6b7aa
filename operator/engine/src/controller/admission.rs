//! The engine's entry points for the webhooks. Every replica answers them, leader or not.

use jiff::SignedDuration;

use super::Engine;
use crate::{
    effect::{EffectResult, PodAction, PodEffect},
    policy::admission::{self, AdmissionDecision, AdmissionRequest, AdmissionResponse, DETACH_RETRY_TIMEOUT, Evictor},
    time::ClockSnapshot,
};

/// How long a pod's first failed detach is remembered. It is longer than any evictor waits between requests.
const DETACH_FAILURE_RETENTION: SignedDuration = SignedDuration::from_mins(10);

impl Engine {
    pub fn review_admission(&mut self, request: &AdmissionRequest, now: ClockSnapshot) -> AdmissionDecision {
        let response = match request {
            AdmissionRequest::Guard { object, old_object } => admission::review_guard(&self.cache, object, old_object),
            AdmissionRequest::Pool { object, old_object, field_manager } => {
                admission::review_pool(object, old_object, field_manager)
            }
            AdmissionRequest::Eviction(request) => {
                let decision = admission::review_eviction(&self.get_context(now.wall), request);
                let is_detach = matches!(&decision, AdmissionDecision::ExecuteEffect(effect) if matches!(effect.action, PodAction::Detach(_)));
                if is_detach && request.evictor == Evictor::OneShot {
                    self.state.last_one_shot_surge = Some(now.wall);
                }
                return decision;
            }
        };
        AdmissionDecision::Respond(response)
    }

    /// The answer to the eviction for which `effect` was executed.
    pub fn complete_admission(
        &mut self,
        effect: &PodEffect,
        result: &EffectResult,
        now: ClockSnapshot,
    ) -> AdmissionResponse {
        self.complete_pod_write(effect, result, now);
        let is_refused = match result {
            _ if effect.pod.is_detached() => true,
            EffectResult::Succeeded(_) => true,
            // The API server is busiest just when nodes go. The evictor asks again, and the write may have been
            // applied.
            EffectResult::TransientError(_) => {
                let failures = &mut self.state.detach_failures;
                failures.retain(|_, first| now.wall < *first + DETACH_FAILURE_RETENTION);
                now.wall < *failures.entry(effect.pod.uid).or_insert(now.wall) + DETACH_RETRY_TIMEOUT
            }
            _ => false,
        };
        if is_refused {
            admission::build_refusal(&self.get_context(now.wall), &effect.pod)
        } else {
            AdmissionResponse::Allow
        }
    }
}

//! Handles the result of an effect: records it, publishes its event, and schedules a retry.

use std::time::Duration;

use super::Engine;
use crate::{
    cache::Change,
    effect::{AuditRecord, Effect, EffectResult, PodAction, PodEffect},
    storage::Key,
    time::ClockSnapshot,
    work_queue::{BatchResult, Completion, ReconcileKey},
};

/// How soon an eviction that a PDB or another webhook has denied is tried again.
const EVICTION_RETRY_DELAY: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PROBE_RETRY_DELAY: Duration = Duration::from_secs(2);
/// The API server learns of a new CA or endpoint a moment after it exists, so fewer misses prove nothing.
const MAX_PROBE_MISSES: usize = 3;

impl Engine {
    pub(super) fn complete_effect(
        &mut self,
        key: &ReconcileKey,
        effect: &Effect,
        result: &EffectResult,
        now: ClockSnapshot,
    ) {
        let is_handled = match effect {
            Effect::PatchBudgets(patch) => self.complete_budget_patch(patch, result, now),
            Effect::WritePod(effect) => self.complete_pod_write(effect, result, now),
            Effect::PatchStatus(guard, ..) => {
                self.complete_status_patch(guard, result, now);
                false
            }
            Effect::ProbeWebhook(_) => {
                self.complete_probe(result, now);
                true
            }
            Effect::PublishEvent(_) => true,
            _ => false,
        };
        let completion = match result.get_error() {
            Some(error) if !is_handled => Completion::Failed(format!("could not {effect}: {error}")),
            _ if matches!(result, EffectResult::Conflict) => Completion::Conflict,
            _ => Completion::Done(effect.get_written_kind().zip(result.get_version())),
        };
        if let Some(batch_result) = self.queue.complete(key, completion, &self.cache, now.monotonic) {
            self.finish_key(key, batch_result, now);
        }
    }

    /// Records how `key` ended, so that the guards concerned can report a failure. A conflict is not one.
    pub(super) fn finish_key(
        &mut self,
        key: &ReconcileKey,
        BatchResult { error, is_ok, duration }: BatchResult,
        now: ClockSnapshot,
    ) {
        self.records.push(AuditRecord::Reconciled { controller: key.controller(), is_ok, duration });
        let is_changed = match error {
            Some(error) => self.failures.insert(key.clone(), error).is_none(),
            None => self.failures.remove(key).is_some(),
        };
        if is_changed {
            let guards = self.cache.list_guards().filter(|guard| self.is_key_of_guard(key, &guard.key));
            for change in guards.map(|guard| Change::GuardStatus(guard.key.clone())).collect::<Vec<_>>() {
                self.enqueue_affected_keys(&change, now);
            }
        }
    }

    /// Returns true for a denied eviction, which is retried and is not counted as a failure.
    pub(super) fn complete_pod_write(&mut self, effect: &PodEffect, result: &EffectResult, now: ClockSnapshot) -> bool {
        if let Some((record, event)) = result.get_version().and_then(|_| effect.describe_transition()) {
            self.records.push(record);
            self.publish_event(event, now);
        }
        let is_denied = matches!((&effect.action, result), (PodAction::Evict(_), EffectResult::Rejected(_)));
        if let Some(workload) = effect.pod.workload_key() {
            if is_denied {
                self.state.denied_evictions.insert(workload.clone(), effect.pod.uid);
                self.queue.enqueue(ReconcileKey::Workload(workload), now.monotonic + EVICTION_RETRY_DELAY);
            } else if effect.action == PodAction::Reattach {
                self.state.denied_evictions.remove(&workload);
            }
        }
        is_denied
    }

    /// An event is published only once the status that it announces is stored.
    fn complete_status_patch(&mut self, guard: &Key, result: &EffectResult, now: ClockSnapshot) {
        let events = self.status_events.remove(guard).filter(|_| result.get_version().is_some());
        for event in events.into_iter().flatten() {
            self.publish_event(event, now);
        }
    }

    fn complete_probe(&mut self, result: &EffectResult, now: ClockSnapshot) {
        let last = self.cache.admission.is_reachable;
        let is_reached = result.get_version().is_some();
        self.probe_miss_count = if is_reached { 0 } else { self.probe_miss_count + 1 };
        // Only a 404 for the nonexistent pod shows that the request got past admission without us.
        let is_unreachable = matches!(result, EffectResult::NotFound) && self.probe_miss_count >= MAX_PROBE_MISSES;
        self.cache.admission.is_reachable = if is_reached || is_unreachable { Some(is_reached) } else { last };
        self.queue.enqueue(
            ReconcileKey::WebhookProbe,
            now.monotonic + if is_reached { PROBE_INTERVAL } else { PROBE_RETRY_DELAY },
        );
        if self.cache.admission.is_reachable != last {
            for change in
                self.cache.list_guards().map(|guard| Change::GuardStatus(guard.key.clone())).collect::<Vec<_>>()
            {
                self.enqueue_affected_keys(&change, now);
            }
        }
    }
}

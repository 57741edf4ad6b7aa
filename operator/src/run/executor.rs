//! Polls the engine for effects, executes them, and returns their results. Each priority has its own task and capacity,
//! so a zero budget or a surge never waits behind bulk writes.

use std::{sync::Arc, time::Duration};

use disruption_guard_engine::{
    Batch, InputEvent,
    effect::{Effect, EffectResult, Priority},
};
use futures::{StreamExt, stream};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::timeout,
};

use super::Operator;
use crate::api;

/// Keys in flight for each priority.
const MAX_BATCHES: usize = 64;
/// Requests in flight for one key.
const MAX_URGENT_REQUESTS: usize = 16;
/// Requests in flight for each priority that is not urgent, which leaves the API server room to close a pool at once.
const MAX_THROTTLED_REQUESTS: usize = 3;
/// A request that takes longer no longer counts against that limit, so one tenant's slow webhook delays no other tenant.
const PERMIT_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a throttled request waits for the write of a new loss.
const YIELD_TIMEOUT: Duration = Duration::from_millis(50);

struct Executor {
    operator: Arc<Operator>,
    priority: Priority,
    /// `None` for an urgent priority.
    permits: Option<Semaphore>,
    /// Has a receiver for each pool to which a new loss is being written.
    loss_writes: watch::Sender<()>,
}

pub(super) fn spawn_executors(operator: &Arc<Operator>) -> JoinSet<()> {
    let loss_writes = watch::Sender::new(());
    let executors = Priority::ALL.map(|priority| {
        let permits =
            matches!(priority, Priority::Routine | Priority::Bulk).then(|| Semaphore::new(MAX_THROTTLED_REQUESTS));
        Arc::new(Executor { operator: operator.clone(), priority, permits, loss_writes: loss_writes.clone() }).run()
    });
    executors.into_iter().collect()
}

impl Executor {
    /// Returns only if a batch has panicked.
    async fn run(self: Arc<Self>) {
        let (engine, mut batches) = (&self.operator.engine, JoinSet::new());
        // A throttled priority plans no further ahead than it can write, or its plans would be outdated.
        let max_batches = if self.permits.is_some() { MAX_BATCHES / 8 } else { MAX_BATCHES };
        loop {
            tokio::select! {
                Some(result) = batches.join_next() => if result.is_err() { return },
                () = engine.wait_until_due(self.priority), if batches.len() < max_batches => {
                    let batch = engine.update(|engine, now| engine.poll_effects(self.priority, now));
                    if let Some(batch) = batch.filter(|batch| !batch.effects.is_empty()) {
                        batches.spawn(self.clone().execute_batch(batch));
                    }
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    async fn execute_batch(self: Arc<Self>, Batch { key, effects, due_at }: Batch) {
        let max_requests = if self.permits.is_some() { MAX_THROTTLED_REQUESTS } else { MAX_URGENT_REQUESTS };
        let execute = async |effect: Effect| {
            let result = match &self.permits {
                Some(permits) => self.execute_throttled(&effect, permits).await,
                None => self.execute_urgent(&effect, due_at).await,
            };
            log_result(&effect, &result);
            self.operator.engine.handle_event(InputEvent::EffectCompleted(key.clone(), effect, result));
        };
        stream::iter(effects).for_each_concurrent(max_requests, execute).await;
    }

    async fn execute_urgent(&self, effect: &Effect, due_at: Duration) -> EffectResult {
        let Operator { client, engine, .. } = &*self.operator;
        let patch = if let Effect::PatchBudgets(patch) = effect { Some(patch) } else { None };
        let loss_write = patch.filter(|patch| patch.has_new_loss).map(|_| self.loss_writes.subscribe());
        let on_budgets_stored = || {
            drop(loss_write);
            if patch.is_some_and(|patch| patch.is_closing()) {
                engine.metrics.observe_pool_close(engine.read_clocks().monotonic.saturating_sub(due_at));
            }
        };
        api::execute_effect(client, effect, on_budgets_stored).await
    }

    async fn execute_throttled(&self, effect: &Effect, permits: &Semaphore) -> EffectResult {
        let permit = permits.acquire().await;
        let _ = timeout(YIELD_TIMEOUT, self.loss_writes.closed()).await;
        let mut request = Box::pin(api::execute_effect(&self.operator.client, effect, || {}));
        if let Ok(result) = timeout(PERMIT_TIMEOUT, &mut request).await {
            return result;
        }
        drop(permit);
        request.await
    }
}

fn log_result(effect: &Effect, result: &EffectResult) {
    let is_routine = matches!(
        effect,
        Effect::PatchStatus(..) | Effect::WriteLedger(..) | Effect::PublishEvent(_) | Effect::ProbeWebhook(_)
    );
    match result.get_error() {
        Some(error) => tracing::warn!(error, "could not {effect}"),
        None if is_routine || result.get_version().is_none() => tracing::debug!(%effect, "completed"),
        None => tracing::info!(%effect, "completed"),
    }
}

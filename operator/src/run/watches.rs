//! Feeds the engine from one watch for each kind. A watch that fails is reported, and restarted with a new list.

use std::{sync::Arc, time::Duration};

use disruption_guard_engine::{
    InputEvent,
    cache::{Kind, WatchFailure, WatchState},
    policy::{pool::POOL_INPUT_KINDS, workload::pdbs::PDB_INPUT_KINDS},
};
use futures::StreamExt;
use jiff::SignedDuration;
use tokio::time::{Instant, sleep};

use super::Operator;
use crate::api::{self, watch};

/// The client holds a page's text three times over, and every kind is listed at once, so this sets the peak of memory.
const PAGE_SIZE: u32 = 32;
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(3);
/// A watch that fails sooner than this after its list continues the previous failure.
const MIN_STABLE_DURATION: Duration = Duration::from_secs(5);
/// How long a replica with a failing watch leaves the lease to a replica that has none.
const LEADERSHIP_DELAY: SignedDuration = SignedDuration::from_secs(15);

pub(super) async fn run_watch(operator: Arc<Operator>, kind: Kind) {
    let (mut backoff, mut failing_since, mut was_absent) = (INITIAL_BACKOFF, None, false);
    loop {
        let (error, synced_at) = forward_events(&operator, kind).await;
        if synced_at.is_some_and(|time| time.elapsed() >= MIN_STABLE_DURATION) {
            (backoff, failing_since, was_absent) = (INITIAL_BACKOFF, None, false);
        }
        let is_absent = watch::is_crd_absent(kind, &error);
        let state = if is_absent {
            if !was_absent {
                tracing::warn!(kind = kind.name(), "the CRD is not installed; its objects are read once it is");
            }
            failing_since = None;
            WatchState::Absent
        } else {
            // A 410 only asks for a new list.
            if error.code() != Some(410) {
                tracing::warn!(%error, "a watch failed; nothing that depends on it is loosened until it is back");
            }
            let since = *failing_since.get_or_insert(operator.engine.read_clocks().wall);
            WatchState::Failed(WatchFailure { since, message: error.to_string() })
        };
        was_absent = is_absent;
        operator.engine.handle_event(InputEvent::WatchStateChanged(kind, state));
        sleep(backoff).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// Returns the first error, and when the list was complete. kube would resume the watch, but gives no sign of having
/// done so, and only a new list shows that the cache is current again.
async fn forward_events(operator: &Operator, kind: Kind) -> (api::Error, Option<Instant>) {
    let namespace = (kind == Kind::ConfigMap).then_some(operator.options.namespace.as_str());
    let (mut events, mut synced_at) = (watch::watch_kind(&operator.client, kind, namespace, PAGE_SIZE), None);
    loop {
        match events.next().await {
            Some(Ok(event)) => {
                if matches!(event, InputEvent::WatchStateChanged(_, WatchState::Synced)) {
                    synced_at = Some(Instant::now());
                }
                operator.engine.handle_event(event);
                tokio::task::coop::consume_budget().await;
            }
            Some(Err(error)) => return (error, synced_at),
            None => return (api::Error::other(format!("watch {}", kind.plural()), "the stream has ended"), synced_at),
        }
    }
}

/// Waits until every kind is either listed or failing, so that one failing watch keeps no replica from leading.
pub(super) async fn wait_until_settled(operator: &Operator) {
    loop {
        let now = operator.engine.read_clocks().wall;
        let is_settled = operator.engine.read(|engine| {
            Kind::ALL.into_iter().all(|kind| {
                let (watch, is_required) = (
                    engine.cache().get_watch(kind),
                    POOL_INPUT_KINDS.contains(&kind) || PDB_INPUT_KINDS.contains(&kind),
                );
                watch
                    .failure
                    .as_ref()
                    .map_or(watch.has_listed, |failure| !is_required || failure.since + LEADERSHIP_DELAY <= now)
            })
        });
        if is_settled {
            return;
        }
        sleep(Duration::from_millis(10)).await;
    }
}

//! Makes the scheduler retry a pod that has preempted a placeholder.
//!
//! A placeholder has no grace period, so it can be deleted before the scheduler has finished the preemption. The
//! scheduler then retries the pod only at the next pod deletion, or after five minutes (kubernetes/kubernetes#141694).
//! The operator therefore creates and deletes a placeholder with no requests while such a pod waits.

use std::collections::BTreeMap;
use std::ops::Range;

use disruption_guard_crds::spec::Spread;
use jiff::SignedDuration;

use crate::{
    cache::{Namespace, Phase, Resources},
    effect::PlaceholderSet,
    policy::PolicyContext,
};

/// The offsets of the placeholder's creation and deletion within each `RETRY_PERIOD` of the pod's wait.
const PLACEHOLDER_LIFETIME: Range<SignedDuration> = SignedDuration::from_secs(3)..SignedDuration::from_secs(5);
const RETRY_PERIOD: SignedDuration = SignedDuration::from_secs(10);
/// After this many periods, the scheduler has retried on its own timer.
const MAX_RETRY_COUNT: i32 = 30;

/// `launches_ahead` is true if a pool has recently had launch-ahead placeholders, which are preempted like headroom.
pub fn plan_scheduler_retry(context: &PolicyContext, launches_ahead: bool) -> Option<PlaceholderSet> {
    let cache = context.cache;
    let has_headroom = |guard| cache.enforces(guard) && !guard.policy.headroom.is_empty();
    (launches_ahead || cache.list_guards().any(has_headroom)).then_some(())?;
    let pods = cache.namespaces.values().flat_map(Namespace::list_unschedulable_pods).filter(|pod| pod.is_nominated);
    let waiting =
        pods.filter_map(|pod| if let Phase::Unschedulable(since) = pod.phase { Some((since, pod)) } else { None });
    // One deletion requeues every waiting pod.
    let (since, pod) = waiting.max_by_key(|(since, pod)| (*since, &pod.key))?;
    let period = (0..MAX_RETRY_COUNT)
        .map(|count| since + RETRY_PERIOD * count)
        .find(|start| context.is_before(*start + PLACEHOLDER_LIFETIME.end))?;
    (!context.is_before(period + PLACEHOLDER_LIFETIME.start)).then(|| PlaceholderSet {
        entry: String::new(),
        placement: (*pod.spec.placement).clone(),
        requests: Resources::default(),
        count: 1,
        spread: Spread::Zone,
        peaks: BTreeMap::new(),
        launch_ahead_for: None,
    })
}

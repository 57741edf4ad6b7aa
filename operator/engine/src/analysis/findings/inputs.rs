//! Reports failing watches and objects that cannot be decoded.

use jiff::SignedDuration;

use super::{
    Code,
    finding::{FindingList, ObjectRef},
};
use crate::{
    cache::{ClusterCache, Guard, Kind, Pool},
    policy::{PolicyContext, pool::PoolPlan},
    storage::{Key, names},
};

/// A watch that fails for less than this, as in a restart of the API server, is not reported.
pub const WATCH_FAILURE_DELAY: SignedDuration = SignedDuration::from_secs(10);

pub(super) fn check_inputs(
    context: &PolicyContext,
    guard: &Guard,
    pools: &[(&Pool, &PoolPlan)],
    findings: &mut FindingList,
) {
    let cache = context.cache;
    for kind in Kind::ALL {
        let failure = cache.get_watch(kind).failure.as_ref();
        let Some(failure) = failure.filter(|failure| !context.is_before(failure.since + WATCH_FAILURE_DELAY)) else {
            continue;
        };
        findings.add(
            Code::WatchFailing,
            &ObjectRef { kind: kind.name(), key: Key::new("", kind.plural()), ignored: [None; 2] },
            format!(
                "the operator {}. Nothing that depends on {} is loosened or removed",
                failure.message,
                kind.plural()
            ),
            "check the operator's ClusterRole, and its route to the API server",
        );
    }
    let is_relevant = |kind: Kind, key: &Key| match kind {
        Kind::ConfigMap => {
            key.name == names::PRODUCT || pools.iter().any(|(pool, _)| cache.get_ledger_key(&pool.name) == *key)
        }
        _ => !kind.is_namespaced() || key.namespace == guard.key.namespace,
    };
    check_unreadable(cache, is_relevant, findings);
}

pub(super) fn check_unreadable(
    cache: &ClusterCache,
    is_relevant: impl Fn(Kind, &Key) -> bool,
    findings: &mut FindingList,
) {
    for ((kind, key), cause) in cache.unreadable.iter().filter(|((kind, key), _)| is_relevant(*kind, key)) {
        findings.add(
            Code::ObjectUnreadable,
            &ObjectRef { kind: kind.name(), key: key.clone(), ignored: [None; 2] },
            format!("{} {} cannot be read: {cause}. It is left as it is", kind.name(), key.name),
            "correct that field, or delete the object",
        );
    }
}

//! Determines the guards that apply to a pool.
//!
//! Budgets belong to a pool and guards to a namespace, and Karpenter may place a pod on any pool that admits it.
//! Applying a guard to every pool would slow unrelated workloads, and following its pods exactly would drop its limits
//! during an outage. A guard therefore reaches the pools that run its pods or recently did, and those that its
//! `nodePools` selects.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::{
    cache::{ClusterCache, Guard, Kind, Pool},
    policy::PolicyContext,
    storage::Key,
    time::Timestamp,
};

/// How long a guard reaches a pool after its last pod has left, so that a rollout or a short scale to zero changes no
/// budget.
const REACH_RETENTION: SignedDuration = SignedDuration::from_mins(30);

/// Returns true if the guard's `nodePools` selects `pool`. The guard then covers every workload on it.
pub fn selects_pool(guard: &Guard, pool: &Pool) -> bool {
    guard.policy.node_pools.as_ref().is_some_and(|selector| selector.matches(&pool.labels))
}

/// Returns true if `guard` selects `pool` or an evictable pod on `node`.
pub fn covers_node(cache: &ClusterCache, guard: &Guard, pool: &Pool, node: &str) -> bool {
    selects_pool(guard, pool) || cache.list_pods_on(node).any(|pod| pod.is_evictable() && guard.selects(pod))
}

/// Updates `reach`, and returns the pool's guards in order of precedence.
pub fn update_reach<'a>(
    context: &PolicyContext<'a>,
    pool: &Pool,
    reach: &mut BTreeMap<Key, Option<Timestamp>>,
) -> Vec<&'a Guard> {
    let PolicyContext { cache, now, .. } = *context;
    if !cache.is_guardable(pool) {
        reach.clear();
        return Vec::new();
    }
    let running: BTreeMap<_, _> =
        cache.list_guards_running_on(&pool.name).map(|guard| (guard.key.clone(), None)).collect();
    reach.retain(|key, left_at| {
        let has_active_hold =
            || context.state.list_holds().any(|(_, hold)| hold.is_active(now) && hold.guards.contains(key));
        let may_be_running = || {
            cache.unreadable.keys().any(|(kind, unreadable)| match kind {
                Kind::Guard => unreadable == key,
                Kind::Pod => unreadable.namespace == key.namespace,
                _ => *kind == Kind::Node,
            })
        };
        !running.contains_key(key)
            && (cache.find_guard(key).is_some() || cache.is_unreadable(Kind::Guard, key))
            && (context.is_before(*left_at.get_or_insert(now) + REACH_RETENTION)
                || has_active_hold()
                || may_be_running())
    });
    reach.extend(running);
    let mut guards: Vec<_> = if cache.is_from_manifests {
        cache.list_guards().filter(|guard| guard.policy.node_pools.is_none() || selects_pool(guard, pool)).collect()
    } else {
        let platform_guards =
            cache.list_guards_in(&cache.operator_namespace).iter().filter(|guard| selects_pool(guard, pool));
        reach.keys().filter_map(|key| cache.find_guard(key)).chain(platform_guards).collect()
    };
    guards.sort_by_key(|guard| guard.precedence());
    guards.dedup_by_key(|guard| &guard.key);
    guards
}

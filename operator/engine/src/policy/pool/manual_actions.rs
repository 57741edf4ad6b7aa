//! Plans the writes of `freeze` and `release`.
//!
//! These commands are typed in an incident, when the operator may be down, and Karpenter obeys only the pool's stored
//! entries. So each command writes the entries that the operator would, together with a record of the action.

use std::collections::{BTreeMap, BTreeSet};

use super::{PoolPlan, plan_pool};
use crate::{
    cache::Pool,
    effect::replace_freeze_entries,
    policy::PolicyContext,
    storage::{Budget, MAX_BUDGETS, ManualAction, ManualActions, Name},
    time::Timestamp,
};

/// The entries and actions of `pool` with `freeze` added. `None` if its list of budgets is full.
pub fn add_freeze(pool: &Pool, freeze: &ManualAction) -> Option<(Vec<Budget>, ManualActions)> {
    let mut actions = pool.manual_actions.retain_active(freeze.start);
    if !actions.freezes.contains(freeze) {
        actions.freezes.push(freeze.clone());
    }
    let has_capacity = pool.list_user_budgets().count() + actions.freezes.len() <= MAX_BUDGETS;
    has_capacity.then(|| (replace_freeze_entries(pool, &actions, freeze.start), actions))
}

/// The entries and actions of `pool` without the freeze `id`, and without any freeze that has ended.
pub fn remove_freeze(pool: &Pool, id: Option<&str>, now: Timestamp) -> (Vec<Budget>, ManualActions) {
    let mut actions = pool.manual_actions.retain_active(now);
    actions.freezes.retain(|freeze| Some(freeze.id.as_str()) != id);
    (replace_freeze_entries(pool, &actions, now), actions)
}

/// The plan of `pool` once the release or suspension in `added` is recorded on it.
pub fn plan_with_actions(context: &PolicyContext, pool: &Pool, added: &ManualActions) -> PoolPlan {
    let mut pool = pool.clone();
    let actions = &mut pool.manual_actions;
    actions.hold_released = added.hold_released.clone().or(actions.hold_released.take());
    actions.windows_suspended = added.windows_suspended.clone().or(actions.windows_suspended.take());
    plan_pool(context, &pool)
}

/// The pools to write so that no hold closes any of `targets`, each with the actions to add. Pools that record a
/// release come first, because the plans of the others depend on it.
pub fn plan_hold_release(
    context: &PolicyContext,
    targets: &BTreeSet<Name>,
    release: &ManualAction,
) -> Vec<(Name, ManualActions)> {
    let pools = &context.cache.pools;
    let guards: BTreeMap<_, _> = pools.iter().map(|(name, pool)| (name, plan_pool(context, pool).guards)).collect();
    let (mut releases, mut closed) = (BTreeMap::<&Name, ManualAction>::new(), BTreeSet::new());
    for (origin, hold) in context.state.list_holds().filter(|(_, hold)| hold.is_active(context.now)) {
        let reached = guards.iter().filter(|(_, guards)| guards.iter().any(|guard| hold.guards.contains(guard)));
        let reached: Vec<_> = reached.map(|(name, _)| *name).collect();
        if !reached.iter().any(|name| targets.contains(*name)) {
            continue;
        }
        closed.extend(reached.iter().copied());
        for pool in if pools.contains_key(origin) { vec![origin] } else { reached } {
            // The record must outlast the hold, in case the operator stays down, and follow it on any clock.
            let release = releases.entry(pool).or_insert_with(|| release.clone());
            (release.start, release.end) = (release.start.max(hold.since), release.end.max(hold.end));
        }
    }
    closed.retain(|name| !releases.contains_key(name));
    let recorded = releases.into_iter().map(|(name, release)| (name, Some(release)));
    let all = recorded.chain(closed.into_iter().map(|name| (name, None)));
    all.map(|(name, hold_released)| (name.clone(), ManualActions { hold_released, ..ManualActions::default() }))
        .collect()
}

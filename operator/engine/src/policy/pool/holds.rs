//! Trips a guard's brake, and ends the hold.
//!
//! Budgets do not stop spot reclaims, expiry or dead nodes, and Karpenter goes on disrupting healthy nodes while those
//! happen, which turns a partial outage into a full one. So involuntary losses past the allowance close every pool of
//! the guard, until its workloads have recovered or `brake.maxHold` has passed. A hold's latest end never moves.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{
    brake::{self, Account},
    reach, tenancy,
};
use crate::{
    cache::{Guard, Kind, Namespace, Phase, Pod, Pool},
    policy::{PolicyContext, workload::availability},
    storage::{Hold, Key, Ledger, Name, Trigger, WorkloadKey},
    time::Timestamp,
};

/// Karpenter launches a node well within this, so a pod that is unschedulable for longer lacks capacity.
pub const PENDING_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

/// How often a hold that is past its minimum checks whether the workloads have recovered.
const RECOVERY_CHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

/// The hold that keeps the pools of `guard` closed longest, with the pool whose losses began it.
pub fn find_active_hold<'a>(context: &PolicyContext<'a>, guard: &Guard) -> Option<(&'a Name, &'a Hold)> {
    let applies =
        |hold: &Hold| guard.policy.brake.is_some() && hold.guards.contains(&guard.key) && context.is_before(hold.end);
    context.state.list_holds().filter(|(_, hold)| applies(hold)).max_by_key(|(_, hold)| hold.end)
}

/// Ends the holds in `ledger` that are done, and trips the brakes of `guards` that its losses call for.
pub fn update_holds(context: &PolicyContext, pool: &Pool, guards: &[&Guard], ledger: &mut Ledger) {
    end_holds(context, Some(pool), ledger);
    let PolicyContext { cache, now, .. } = *context;
    let is_rolling = !ledger.disarmed.is_empty() && brake::find_drift_start(cache, &pool.name).is_some();
    let mut tripped = BTreeMap::<_, BTreeSet<Key>>::new();
    let (mut disarmed, mut pending_workloads) = (BTreeSet::new(), Vec::new());
    for (guard, brake) in guards.iter().filter_map(|guard| Some((guard, tenancy::get_brake(cache, guard)?))) {
        let account = Account::new(context, &brake, cache.is_tenant(guard), ledger);
        // Losses up to the end of the last hold do not count, so that a hold is never extended.
        let last_end = ledger.holds.iter().filter(|hold| hold.guards.contains(&guard.key)).map(|hold| hold.end).max();
        let charges = account.list_charges(now).iter().filter(|loss| Some(loss.at) > last_end);
        let pending = list_long_pending_pods(context, guard);
        let lacks_capacity = pending.len() >= brake.pending_pods as usize;
        let was_disarmed = ledger.disarmed.contains(&guard.key);
        let is_pending_trigger_met = lacks_capacity && !was_disarmed && charges.clone().next().is_some();
        // A tenant controls its own pending pods, so they may stop a roll only once.
        if is_pending_trigger_met || was_disarmed && (lacks_capacity || is_rolling && cache.is_tenant(guard)) {
            disarmed.insert(guard.key.clone());
        }
        let trigger = if brake::count_items(charges.filter(|loss| !loss.cause.is_voluntary())) > account.nodes.max(2) {
            Trigger::Losses
        } else if is_pending_trigger_met {
            pending_workloads.extend(pending.iter().filter_map(|pod| pod.workload_key()));
            Trigger::PendingPods
        } else {
            continue;
        };
        tripped.entry((trigger, brake.hold, brake.max_hold, brake.within)).or_default().insert(guard.key.clone());
    }
    ledger.disarmed = disarmed;
    ledger.affected_workloads.extend(pending_workloads);
    for ((trigger, hold, max_hold, within), guards) in tripped {
        ledger.holds.iter_mut().for_each(|earlier| earlier.guards.retain(|guard| !guards.contains(guard)));
        let earliest_end = now + hold.min(max_hold);
        context.requeue_at(earliest_end.max(now + RECOVERY_CHECK_INTERVAL));
        ledger.holds.push(Hold { guards, trigger, since: now, earliest_end, end: now + max_hold, within });
    }
    ledger.holds.retain(|hold| !hold.guards.is_empty());
}

fn list_long_pending_pods<'a>(context: &PolicyContext<'a>, guard: &Guard) -> Vec<&'a Pod> {
    let namespace = context
        .cache
        .namespaces
        .get(&guard.key.namespace)
        .filter(|_| context.cache.is_user_namespace(&guard.key.namespace));
    let has_timed_out =
        |pod: &Pod| matches!(pod.phase, Phase::Unschedulable(since) if !context.is_before(since + PENDING_TIMEOUT));
    namespace
        .into_iter()
        .flat_map(Namespace::list_unschedulable_pods)
        .filter(|pod| guard.selects(pod) && has_timed_out(pod))
        .collect()
}

/// When `release --hold` ended `hold`. The command records that on `origin`, the pool whose losses began the hold, or,
/// if that pool has been deleted, on the other pools of the hold's guards.
pub fn find_release_time(context: &PolicyContext, origin: Option<&Pool>, hold: &Hold) -> Option<Timestamp> {
    let get_time =
        |pool: &Pool| Some(pool.manual_actions.hold_released.as_ref()?.start).filter(|start| hold.since <= *start);
    let is_closed_by_hold = |pool: &Pool| {
        let has_run = |key| context.state.ledgers.get(&pool.name).is_some_and(|ledger| ledger.reach.contains_key(key));
        hold.guards.iter().any(|key| {
            has_run(key) || context.cache.find_guard(key).is_some_and(|guard| reach::selects_pool(guard, pool))
        })
    };
    match origin {
        Some(pool) => get_time(pool),
        None => context.cache.pools.values().filter(|pool| is_closed_by_hold(pool)).find_map(|pool| get_time(pool)),
    }
}

/// Ends the holds in `ledger` that are released or recovered, and removes those whose reopening is over. `pool` is
/// `None` if the ledger's pool has been deleted.
pub fn end_holds(context: &PolicyContext, pool: Option<&Pool>, ledger: &mut Ledger) {
    let PolicyContext { cache, now, .. } = *context;
    let Ledger { holds, affected_workloads, .. } = ledger;
    let can_see_recovery = cache.find_stale_kind(&[Kind::Pod, Kind::Deployment, Kind::StatefulSet]).is_none();
    for hold in holds.iter_mut() {
        hold.guards.retain(|key| {
            cache
                .find_guard(key)
                .map_or_else(|| cache.is_unreadable(Kind::Guard, key), |guard| guard.policy.brake.is_some())
        });
        let is_released = find_release_time(context, pool, hold).is_some();
        if !context.is_before(hold.end) || context.is_before(hold.earliest_end) && !is_released {
            continue;
        }
        let guards: Vec<_> = hold.guards.iter().filter_map(|key| cache.find_guard(key)).collect();
        if is_released
            || can_see_recovery
                && affected_workloads.iter().all(|workload| has_recovered(context, pool, &guards, workload))
        {
            hold.end = now;
        } else {
            context.requeue_at(now + RECOVERY_CHECK_INTERVAL);
        }
    }
    holds.retain(|hold| !hold.guards.is_empty() && context.is_before(hold.end + hold.within));
}

/// True also for a workload that is gone, or that none of `guards` covers.
fn has_recovered(context: &PolicyContext, pool: Option<&Pool>, guards: &[&Guard], key: &WorkloadKey) -> bool {
    let namespace =
        context.cache.namespaces.get(&key.namespace).filter(|_| context.cache.is_user_namespace(&key.namespace));
    let Some((namespace, workload)) =
        namespace.and_then(|namespace| Some((namespace, namespace.find_workload(&key.id)?)))
    else {
        return true;
    };
    let covers = |guard: &&Guard| {
        pool.map_or(guard.policy.node_pools.is_some(), |pool| reach::selects_pool(guard, pool))
            || guard.key.namespace == key.namespace && guard.policy.selector.matches(workload.labels())
    };
    let available = namespace.list_pods_of(&key.id).filter(|pod| availability::is_available(context, workload, pod));
    brake::count_items(available) >= workload.replicas || !guards.iter().any(covers)
}

//! Reconciles a pool's three keys. Its entries have a key of their own, so no other write delays a zero budget.

use std::time::Duration;

use disruption_guard_crds::{reason::Reason, status::LimitedBy};

use super::Engine;
use crate::{
    cache::{Change, Kind, Pool},
    effect::{AuditRecord, BudgetPatch, Effect, EffectResult, list_policy_entries},
    policy::pool::{POOL_INPUT_KINDS, PoolPlan, plan_deleted_pool, plan_pool},
    state::WriteState,
    storage::{Budget, Cause, Key, Ledger, ManualActions, Name, WriteFailure, names},
    time::{ClockSnapshot, Timestamp},
    work_queue::ReconcileKey,
};

/// Number of reverts of our budget entries that are rewritten immediately. Later reverts use exponential backoff, up to
/// `MAX_REVERT_BACKOFF`.
const MAX_IMMEDIATE_REWRITES: u32 = 2;
const MAX_REVERT_BACKOFF: Duration = Duration::from_mins(2);
/// The revert count is reset once our entries have stayed this long, which is longer than GitOps tools wait between
/// syncs.
const REVERT_RESET_INTERVAL: Duration = Duration::from_mins(11);
const REJECTION_RETRY_DELAY: Duration = Duration::from_secs(20);

impl Engine {
    pub(super) fn reconcile_pool_budgets(
        &mut self,
        name: &Name,
        now: ClockSnapshot,
    ) -> (Vec<Effect>, Option<Timestamp>) {
        if self.cache.is_unreadable(Kind::Pool, &Key::new("", name.clone())) {
            return (Vec::new(), None);
        }
        let context = self.get_context(now.wall);
        let Some(pool) = self.cache.pools.get(name).map(|pool| Pool::clone(pool)) else {
            let ledger = self.state.ledgers.get(name).and_then(|ledger| plan_deleted_pool(&context, ledger));
            let requeue_at = context.requeue_time();
            self.state.write_states.remove(name);
            self.set_ledger(name, ledger, now);
            self.set_plan(name, None, now);
            return (Vec::new(), requeue_at);
        };
        let plan = plan_pool(&context, &pool);
        let requeue_at = context.requeue_time().unwrap_or(Timestamp::MAX);

        let stored_failure = &plan.ledger.write_failure;
        let write_state = self
            .state
            .write_states
            .entry(name.clone())
            .or_insert_with(|| WriteState { failure: stored_failure.clone(), ..WriteState::default() });
        // Under `observeOnly`, only entries left from enforcing are written, to remove them.
        let may_write = !self.cache.settings.observe_only || !list_policy_entries(&pool).is_empty();
        write_state.failure.take_if(|_| !may_write);
        let should_write_entries = may_write
            && should_write_entries(
                write_state,
                &pool,
                (plan.entries.budgets.clone(), plan.manual_actions.clone()),
                now.monotonic,
            );
        if let Some(retry_at) = write_state.retry_at.filter(|time| now.monotonic < *time) {
            self.queue.enqueue(ReconcileKey::PoolBudgets(name.clone()), retry_at);
        }
        let ledger = Ledger { write_failure: write_state.failure.clone(), ..plan.ledger.clone() };
        if ledger.write_failure != *stored_failure {
            self.queue.enqueue(ReconcileKey::PoolBudgets(name.clone()), now.monotonic);
        }
        let patch = should_write_entries.then(|| BudgetPatch {
            pool,
            desired: plan.desired.clone(),
            manual_actions: plan.manual_actions.clone(),
            has_new_loss: !plan.new_losses.is_empty(),
        });
        self.set_ledger(name, Some(ledger), now);
        self.set_plan(name, Some(plan), now);
        (patch.map(|patch| Effect::PatchBudgets(patch.into())).into_iter().collect(), Some(requeue_at))
    }

    /// Updates the pool's write state. Returns true if `result` is a rejection, which has its own retry delay.
    pub(super) fn complete_budget_patch(
        &mut self,
        patch: &BudgetPatch,
        result: &EffectResult,
        now: ClockSnapshot,
    ) -> bool {
        let Some(write_state) = self.state.write_states.get_mut(&patch.pool.name) else { return false };
        let last_failure = write_state.failure.clone();
        let rejection = match (result, &write_state.requested) {
            (EffectResult::Rejected(message), _) => Some(message.clone()),
            (EffectResult::PoolStored(stored), Some((requested, _))) => {
                write_state.was_stored = stored.list_our_budgets().eq(requested);
                write_state.written_version = result.get_version().unwrap_or(0);
                write_state
                    .failure
                    .take_if(|failure| write_state.was_stored && matches!(failure, WriteFailure::Refused(_)));
                let is_unchanged = stored.list_our_budgets().eq(patch.pool.list_our_budgets());
                let was_dropped = !write_state.was_stored
                    && is_unchanged
                    && patch.refit_entries(stored, now.wall).is_some_and(|(entries, _)| entries == *requested);
                was_dropped.then(|| "the write was accepted, but admission removed our entries from it".into())
            }
            _ => None,
        };
        let key = ReconcileKey::PoolBudgets(patch.pool.name.clone());
        if let Some(message) = &rejection {
            (write_state.failure, write_state.retry_at) =
                (Some(WriteFailure::Refused(message.clone())), Some(now.monotonic + REJECTION_RETRY_DELAY));
            self.queue.enqueue(key.clone(), now.monotonic + REJECTION_RETRY_DELAY);
        }
        if write_state.failure != last_failure {
            self.queue.enqueue(key, now.monotonic);
        }
        rejection.is_some()
    }

    fn set_ledger(&mut self, pool: &Name, ledger: Option<Ledger>, now: ClockSnapshot) {
        self.queue.enqueue(ReconcileKey::Ledger(pool.clone()), now.monotonic);
        if self.state.ledgers.get(pool).map(AsRef::as_ref) == ledger.as_ref() {
            return;
        }
        let holds = ledger.as_ref().map_or_default(|ledger| ledger.holds.clone());
        let old = self.state.ledgers.remove(pool);
        self.state.ledgers.extend(ledger.map(|ledger| (pool.clone(), ledger.into())));
        let old_holds = old.as_ref().map_or(&[][..], |old| &old.holds);
        if old_holds != holds {
            // A hold closes every pool that its guards reach, and starts their `whileBraking` headroom. Its own pool is
            // planned again too, because a hold that has just begun may already be able to end.
            for other in self.cache.pools.keys() {
                self.queue.enqueue(ReconcileKey::PoolBudgets(other.clone()), now.monotonic);
            }
            for guard in old_holds.iter().chain(&holds).flat_map(|hold| &hold.guards) {
                self.enqueue_affected_keys(&Change::Placeholders(guard.clone()), now);
            }
        }
    }

    fn set_plan(&mut self, pool: &Name, plan: Option<PoolPlan>, now: ClockSnapshot) {
        let old = self.plans.remove(pool);
        match (&old, &plan) {
            (None, Some(_)) => self.records.push(AuditRecord::PoolAdded(pool.clone())),
            (Some(_), None) => self.records.push(AuditRecord::PoolRemoved(pool.clone())),
            _ => {}
        }
        for (plan, loss) in plan.iter().flat_map(|plan| plan.new_losses.iter().map(move |loss| (plan, loss))) {
            let reason = if loss.cause == Cause::Underutilized { Reason::Underutilized } else { Reason::Drifted };
            let mut windows = plan.enforced.list_our_limits().filter(|limit| limit.source == LimitedBy::Window);
            let is_in_blackout = windows.any(|limit| limit.reasons.contains(reason) && limit.is_active(now.wall));
            self.records.push(AuditRecord::LossCharged { pool: pool.clone(), loss: loss.clone(), is_in_blackout });
        }
        self.queue.enqueue(ReconcileKey::NodeAnnotations(pool.clone()), now.monotonic);
        if old.iter().chain(&plan).any(|plan| !plan.enforced.launch_ahead.sets.is_empty()) {
            self.queue.enqueue(ReconcileKey::SharedPlaceholders, now.monotonic);
        }
        let removed = old.iter().filter(|old| plan.as_ref().is_none_or(|plan| plan.guards != old.guards));
        for guard in removed.chain(&plan).flat_map(|plan| &plan.guards) {
            self.enqueue_affected_keys(&Change::GuardStatus(guard.clone()), now);
        }
        self.plans.extend(plan.map(|plan| (pool.clone(), plan)));
    }

    /// An unreadable ledger may record holds, or be a newer release's, so it is never overwritten.
    pub(super) fn reconcile_ledger(&self, pool: &Name) -> Option<Effect> {
        let (key, ledger) = (self.cache.get_ledger_key(pool), self.state.ledgers.get(pool));
        let is_outdated =
            self.cache.stored_ledgers.get(pool) != ledger && !self.cache.is_unreadable(Kind::ConfigMap, &key);
        (is_outdated && self.state.owns_ledgers).then(|| Effect::WriteLedger(key, ledger.cloned()))
    }

    pub(super) fn reconcile_node_annotations(&self, pool: &Name) -> Vec<Effect> {
        let Some(plan) = self.plans.get(pool) else { return Vec::new() };
        let (cache, rotations) = (&self.cache, &plan.enforced.rotations);
        let is_current = cache.find_stale_kind(&POOL_INPUT_KINDS).is_none();
        // The plan may be older than the last writes, so what is already done is left out.
        let claims =
            rotations.start.iter().map(|name| (name, true)).chain(rotations.undo.iter().map(|name| (name, false)));
        let claims = claims.filter(|_| is_current).filter_map(|(name, is_rotated)| {
            let claim = cache.find_claim(name).filter(|claim| claim.original_hash.is_some() != is_rotated)?;
            Some(Effect::SetClaimRotation(claim.clone().into(), is_rotated))
        });
        let is_pending = |(name, is_pinned): &&(Name, bool)| {
            (*is_pinned || is_current) && cache.find_node(name).is_some_and(|node| node.is_pinned != *is_pinned)
        };
        claims
            .chain(
                plan.node_pins
                    .iter()
                    .filter(is_pending)
                    .map(|(name, is_pinned)| Effect::SetNodePin(name.clone(), *is_pinned)),
            )
            .collect()
    }
}

/// Compares `pool` with `desired`, counts a revert, and returns true to write now. Backoff never delays a new plan.
fn should_write_entries(
    state: &mut WriteState,
    pool: &Pool,
    desired: (Vec<Budget>, ManualActions),
    now: Duration,
) -> bool {
    let is_stored = |(entries, actions): &(Vec<Budget>, ManualActions)| {
        pool.list_our_budgets().eq(entries) && pool.manual_actions == *actions
    };
    if is_stored(&desired) {
        if desired.0.is_empty() || state.last_revert.is_none_or(|last| now > last + REVERT_RESET_INTERVAL) {
            *state = WriteState::default();
        }
        (state.requested, state.was_stored, state.retry_at) = (Some(desired), true, None);
        return pool.is_ownership_restore_pending();
    }
    let was_reverted =
        state.requested.as_ref().is_some_and(|requested| requested.1 == pool.manual_actions && !is_stored(requested));
    let is_outdated = pool.version.0.parse().is_ok_and(|version: u64| version < state.written_version);
    if std::mem::take(&mut state.was_stored) && was_reverted && !is_outdated {
        state.revert_count += 1;
        state.last_revert = Some(now);
        if let Some(excess) = state.revert_count.checked_sub(MAX_IMMEDIATE_REWRITES + 1) {
            let manager = pool.owners.iter().map(|owner| owner.name.as_str()).find(|name| *name != names::PRODUCT);
            state.failure = Some(WriteFailure::Reverted(manager.unwrap_or("another writer").into()));
            state.retry_at = Some(now + MAX_REVERT_BACKOFF.min(Duration::from_secs(2 << excess.min(10))));
        }
    }
    let should_write_entries =
        state.requested.as_ref() != Some(&desired) || state.retry_at.is_none_or(|time| time <= now);
    if should_write_entries {
        (state.requested, state.retry_at) = (Some(desired), None);
    }
    should_write_entries
}

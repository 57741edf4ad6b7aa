//! Computes a NodePool's remaining disruption allowance.
//!
//! Karpenter's budgets limit concurrent disruptions, not their rate, so consecutive commands can replace a whole pool
//! in minutes. Each node loss therefore counts once against `brake.nodes` for `brake.within`, regardless of its cause.
//! Involuntary losses could then use up the allowance for ever, so a waiting drift keeps a minimum share of it.

use std::collections::{BTreeMap, HashSet};

use disruption_guard_crds::{
    policy::Brake,
    reason::{Reason, Reasons},
    status::LimitedBy,
};
use jiff::SignedDuration;

use super::{losses, tenancy};
use crate::{
    cache::{ClusterCache, Guard},
    effect::{Limit, backdate_span},
    policy::PolicyContext,
    storage::{Key, Ledger, Loss},
    time::{MINUTE, Span, Timestamp, ceil},
};

/// Consolidation waits this long between reading a budget and starting on a node, so it may see an opening early.
pub const CONSOLIDATION_VALIDATION_DELAY: SignedDuration = SignedDuration::from_secs(15);

/// The nodes of one command are all charged within this.
const COMMAND_CHARGE_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

/// The tightest allowance on a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub nodes: u32,
    pub within: SignedDuration,
    /// The part of `nodes` that has not been charged.
    pub remaining: u32,
}

/// What the brakes of some guards impose on one pool.
#[derive(Clone, Debug, Default)]
pub struct BrakeLimits {
    pub limits: Vec<Limit>,
    pub allowance: Option<Allowance>,
    /// The guard whose brake sets `allowance`.
    pub owner: Option<Key>,
    /// Drifted nodes are waiting, and involuntary losses have used at least half of an allowance.
    pub is_drift_slowed: bool,
}

/// One brake's view of a ledger.
pub(super) struct Account<'a> {
    pub nodes: u32,
    /// The losses per period that finish a roll within `limits.maxRollDuration`; 1 for a guard that is no tenant's.
    min_nodes: u32,
    within: SignedDuration,
    losses: &'a [Loss],
}

impl<'a> Account<'a> {
    pub fn new(context: &PolicyContext, brake: &Brake, is_tenant: bool, ledger: &'a Ledger) -> Self {
        let peak = ledger.peaks.iter().find(|(_, until)| context.is_before(*until + brake.within));
        let size = peak.map_or(ledger.size, |(size, _)| *size);
        // The minimum is 1, so that an empty pool does not get a permanent zero entry.
        let min_nodes = if is_tenant { tenancy::compute_min_allowance(context.cache, brake, size) } else { 1 };
        Self {
            nodes: brake.nodes.resolve(size).max(min_nodes),
            min_nodes,
            within: brake.within,
            losses: &ledger.losses,
        }
    }

    pub fn list_charges(&self, time: Timestamp) -> &'a [Loss] {
        &self.losses[self.losses.partition_point(|loss| loss.at + self.within <= time)..]
    }

    fn count_remaining(&self, time: Timestamp) -> u32 {
        self.nodes.saturating_sub(count_items(self.list_charges(time).iter()))
    }

    /// Returns the budget that lets Karpenter use the remaining allowance at `time`, and the time at which that
    /// increases.
    fn compute_level(&self, time: Timestamp, is_in_progress: impl Fn(&Loss) -> bool) -> Option<(u32, Timestamp)> {
        let charges = self.list_charges(time);
        if let Some(excess) = charges.len().checked_sub(self.nodes as usize) {
            return Some((0, charges[excess].at + self.within));
        }
        // Karpenter itself subtracts the disruptions that are in progress.
        let mut completed = charges.iter().filter(|loss| !is_in_progress(loss)).peekable();
        let increases_at = completed.peek()?.at + self.within;
        Some((self.nodes - count_items(completed), increases_at))
    }
}

pub(super) fn count_items<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}

/// The cap, the pacing and the holds that `guards` put on the pool of `ledger`.
pub fn compute_limits(context: &PolicyContext, guards: &[&Guard], ledger: &Ledger) -> BrakeLimits {
    let PolicyContext { cache, now, .. } = *context;
    let (mut guards_with_brake, mut owners) = (HashSet::new(), BTreeMap::new());
    for (guard, brake) in guards.iter().filter_map(|guard| Some((guard, tenancy::get_brake(cache, guard)?))) {
        guards_with_brake.insert(&guard.key);
        owners.entry((brake, cache.is_tenant(guard))).or_insert(&guard.key);
    }
    let accounts: Vec<_> =
        owners.keys().map(|(brake, is_tenant)| Account::new(context, brake, *is_tenant, ledger)).collect();
    let tightest =
        accounts.iter().zip(owners.values()).min_by_key(|(account, _)| (account.count_remaining(now), account.nodes));
    let Some((tightest, owner)) = tightest else { return BrakeLimits::default() };
    let cap = accounts.iter().map(|account| account.nodes).fold(tightest.nodes, u32::min);
    let has_involuntary_charges = |account: &Account, divisor| {
        let count = count_items(account.list_charges(now).iter().filter(|loss| !loss.cause.is_voluntary()));
        count >= account.nodes.div_ceil(divisor)
    };
    let is_drift_waiting = accounts.iter().any(|account| has_involuntary_charges(account, u32::MAX))
        && find_drift_start(cache, &ledger.pool).is_some_and(|since| !context.is_before(since + tightest.within));
    let min_drift = if is_drift_waiting { compute_min_drift_budget(context, &accounts) } else { 0 };
    let mut limits = vec![Limit { source: LimitedBy::Cap, allowed: cap, reasons: Reasons::EVICTING, during: None }];
    limits.extend(compute_pacing(context, &accounts, ledger, cap, min_drift));
    let mut dated = |source, allowed, span| limits.push(Limit::dated(source, allowed, Reasons::EVICTING, span));

    let other_pool_holds = context.state.list_holds().filter(|(pool, _)| **pool != ledger.pool).map(|(_, hold)| hold);
    let mut allowance =
        Allowance { nodes: tightest.nodes, within: tightest.within, remaining: tightest.count_remaining(now) };
    for hold in other_pool_holds
        .chain(&ledger.holds)
        .filter(|hold| hold.guards.iter().any(|guard| guards_with_brake.contains(guard)))
    {
        let reopening = Span::new(hold.end, hold.end + hold.within);
        let remaining = if context.is_before(hold.end) {
            dated(LimitedBy::Hold, 0, backdate_span(hold.since, hold.end));
            dated(LimitedBy::Pacing, 1, reopening);
            0
        } else if context.is_before(reopening.end) {
            let remaining = u32::from(ledger.losses.last().is_none_or(|loss| loss.at < hold.end));
            dated(LimitedBy::Pacing, remaining, backdate_span(hold.end, reopening.end));
            remaining
        } else {
            continue;
        };
        allowance.remaining = allowance.remaining.min(remaining);
    }
    let is_drift_slowed = is_drift_waiting && has_involuntary_charges(tightest, 2);
    BrakeLimits { limits, allowance: Some(allowance), owner: Some((*owner).clone()), is_drift_slowed }
}

/// When the longest-waiting Drifted node of `pool` became so.
pub(super) fn find_drift_start(cache: &ClusterCache, pool: &str) -> Option<Timestamp> {
    cache.list_claims_of(pool).filter(|claim| !claim.is_being_removed()).filter_map(|claim| claim.drifted_since).min()
}

/// The budget that lets drift take the part of `min_nodes` that voluntary losses have not used in this period.
fn compute_min_drift_budget(context: &PolicyContext, accounts: &[Account]) -> u32 {
    let budgets = accounts.iter().map(|account| {
        let charges = account.list_charges(context.now).iter();
        let voluntary =
            charges.clone().filter(|loss| loss.cause.is_voluntary() && context.is_before(loss.at + account.within));
        // Karpenter subtracts the disruptions that are in progress.
        let in_progress_count =
            count_items(charges.filter(|loss| losses::is_disruption_in_progress(context.cache, loss)));
        match account.min_nodes.saturating_sub(count_items(voluntary)) {
            0 => 0,
            unused => unused.saturating_add(in_progress_count),
        }
    });
    budgets.min().unwrap_or(0)
}

/// Computes the dated limits that subtract recent charges from the cap.
fn compute_pacing(
    context: &PolicyContext,
    accounts: &[Account],
    ledger: &Ledger,
    cap: u32,
    min_drift: u32,
) -> Vec<Limit> {
    let Some(last) = ledger.losses.last() else { return Vec::new() };
    let find_lowest_level = |time, is_in_progress: &dyn Fn(&Loss) -> bool| {
        let levels = accounts.iter().filter_map(|account| account.compute_level(time, is_in_progress));
        levels
            .filter(|(level, _)| *level < cap)
            .min_by_key(|(level, increases_at)| (*level, std::cmp::Reverse(*increases_at)))
    };
    // Consolidation acts on the first opening that it observes, so charges that expire together are freed together.
    let validated = context.now + CONSOLIDATION_VALIDATION_DELAY;
    let next_expiry =
        accounts.iter().filter_map(|account| Some(account.list_charges(validated).first()?.at + account.within)).min();
    let is_mid_command = next_expiry.is_some_and(|next| next <= validated + COMMAND_CHARGE_INTERVAL);
    if let Some(next) = next_expiry {
        context.requeue_at(next - CONSOLIDATION_VALIDATION_DELAY);
    }
    // A command that read the budget before the last loss is still being validated, and would use an opening at once.
    // So would one whose share of the allowance a waiting drift takes first.
    let is_contended = context.is_before(last.at + CONSOLIDATION_VALIDATION_DELAY + COMMAND_CHARGE_INTERVAL)
        || find_drift_start(context.cache, &ledger.pool).is_some();
    let consolidation_start = if is_contended {
        context.now
    } else if is_mid_command {
        validated - COMMAND_CHARGE_INTERVAL
    } else {
        validated
    };
    let earliest_starts = [(Reason::Drifted, context.now), (Reason::Underutilized, consolidation_start)];

    let mut limits = Vec::new();
    for (reason, start) in earliest_starts {
        let Some((level, increases_at)) =
            find_lowest_level(start, &|loss| losses::is_disruption_in_progress(context.cache, loss))
        else {
            continue;
        };
        let mut dated =
            |level, span| limits.push(Limit::dated(LimitedBy::Pacing, level, Reasons::default().with(reason), span));
        context.requeue_at(increases_at);
        let level = if reason == Reason::Drifted { level.max(min_drift) } else { level };
        if level < cap {
            dated(level, backdate_span(last.at.min(context.now), increases_at));
        }
        // If the operator stops, this entry raises the budget by one step instead of to the whole cap.
        let next = ceil(increases_at, MINUTE);
        if let Some((level, increases_at)) = find_lowest_level(next, &|_| false) {
            dated(level, Span::new(next, increases_at));
        }
    }
    limits
}

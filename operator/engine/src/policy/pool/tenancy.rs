//! Limits what tenants' guards may impose on a shared pool.
//!
//! Karpenter applies the smallest active budget to the whole pool, so one tenant's window or brake delays every other
//! tenant's patches. The part of a guard past the administrator's limits is therefore not applied, and older guards
//! take precedence.

use std::collections::{BTreeMap, VecDeque};

use disruption_guard_crds::{
    duration,
    policy::{Brake, Problem},
    reason::Reason,
};
use jiff::SignedDuration;

use crate::{
    cache::{ClusterCache, Guard},
    policy::PolicyContext,
    storage::{Key, Ledger},
    time::{MINUTE, Span, Spans, Timestamp, floor},
};

/// The guard's brake, within the administrator's limits.
pub fn get_brake(cache: &ClusterCache, guard: &Guard) -> Option<Brake> {
    let mut brake = guard.policy.brake?;
    if cache.is_tenant(guard) {
        brake.within = brake.within.min(cache.settings.limits.within);
        brake.max_hold = brake.max_hold.min(cache.settings.limits.max_hold);
    }
    Some(brake)
}

/// Lists the settings that [`get_brake`] has reduced.
pub fn list_brake_excesses(cache: &ClusterCache, guard: &Guard) -> Vec<Problem> {
    let Some((requested, granted)) = guard.policy.brake.zip(get_brake(cache, guard)) else { return Vec::new() };
    let fields = [
        ("spec.brake.within", requested.within, granted.within),
        ("spec.brake.maxHold", requested.max_hold, granted.max_hold),
    ];
    let reduced = fields.into_iter().filter(|(_, requested, granted)| requested != granted);
    reduced
        .map(|(field, _, granted)| {
            Problem::new(
                field,
                format!("the administrator allows at most {}, which is used", duration::format(granted)),
            )
        })
        .collect()
}

/// The smallest allowance with which `brake` replaces `size` nodes within `limits.maxRollDuration`. It is at least 1.
pub fn compute_min_allowance(cache: &ClusterCache, brake: &Brake, size: u32) -> u32 {
    let [within, max_duration] =
        [brake.within, cache.settings.limits.max_roll_duration].map(|duration| duration.as_secs().unsigned_abs());
    let period_count = (max_duration / within.max(1)).max(1);
    size.div_ceil(period_count.try_into().unwrap_or(u32::MAX)).max(1)
}

/// The time that one guard asks to close, for one reason.
pub struct WindowRequest<'a> {
    pub guard: &'a Guard,
    pub spans: &'a Spans,
    /// It is the time outside maintenance windows.
    pub is_maintenance: bool,
}

/// Why some of a guard's closed time is not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowTruncation {
    /// The pool would be open for too little time, and opens at this time.
    TooLong(Timestamp),
    /// Its maintenance windows leave too little of the time that older guards leave open.
    DisjointMaintenanceWindows,
}

/// The closed time that tenants are granted for one reason.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub closed: Spans,
    /// The openings that are past, and the forced one that is in progress.
    openings: Spans,
}

impl Grant {
    /// Records in `ledger` the current closure and the openings before it, so that editing a window resets neither.
    pub fn record(&self, reason: Reason, ledger: &mut Ledger, now: Timestamp) {
        let closure = self.closed.find_containing(now);
        match closure {
            Some(closure) => drop(ledger.closures.insert(reason, (closure.start, closure.end))),
            None => ledger.closures.get_mut(&reason).into_iter().for_each(|(_, end)| *end = now.min(*end)),
        }
        if closure.is_some() || self.openings.list_after(now).next().is_some() {
            ledger.openings.insert(reason, self.openings.iter().collect());
        }
    }
}

/// Bounds the work for a `closedFor` of minutes. Closed time after that many forced openings is granted by a later
/// plan.
const MAX_FORCED_OPENINGS: usize = 64;

/// Grants `requests`, in order of precedence, as far as they leave `reason` open for `openFor` in any `closedFor`.
pub fn grant_windows(
    context: &PolicyContext,
    requests: &[WindowRequest],
    ledger: &Ledger,
    reason: Reason,
    truncations: &mut BTreeMap<Key, WindowTruncation>,
) -> Grant {
    if requests.is_empty() {
        return Grant::default();
    }
    let (now, limits) = (context.now, &context.cache.settings.limits);
    let history = History::new(ledger, reason, limits.get_min_open_time(), limits.closed_for, now);
    let get_future =
        |spans: &Spans| spans.clip_to(Span::new(history.start, Timestamp::MAX)).subtract(&history.openings);
    let past = Spans::from(Span::new(history.start, history.closed_until)).subtract(&history.openings);
    let all =
        get_future(&requests.iter().flat_map(|request| request.spans.list_after(history.start)).collect()).union(&past);
    let mut openings = history.openings.clone();
    if let Some(opening) = history.openings.find_containing(now) {
        let is_truncated = |request: &&WindowRequest| !request.spans.clip_to(Span::new(now, opening.end)).is_empty();
        truncations.extend(
            requests
                .iter()
                .filter(is_truncated)
                .map(|request| (request.guard.key.clone(), WindowTruncation::TooLong(opening.start))),
        );
    }
    if history.find_violation(&all).is_none() {
        return Grant { closed: all, openings };
    }
    let mut granted = past;
    for (index, WindowRequest { guard, spans, is_maintenance }) in requests.iter().enumerate() {
        let mut spans = get_future(spans);
        for attempt in 0.. {
            let Some(violation) = history.find_violation(&granted.union(&spans)) else { break };
            let is_shared = requests[..index].iter().any(|older| older.guard.key != guard.key);
            if *is_maintenance && is_shared {
                truncations.insert(guard.key.clone(), WindowTruncation::DisjointMaintenanceWindows);
                spans = Spans::default();
                break;
            }
            // The opening is the last time before the limit that older guards leave open.
            let start = violation.max(floor(now, MINUTE)).max(history.closed_until);
            let candidates = Spans::from(Span::new(history.start, start + history.min_open)).subtract(&granted);
            let opening = candidates.take_last(history.min_open);
            let first = opening.iter().next().map_or(start, |span| span.start);
            truncations.entry(guard.key.clone()).or_insert(WindowTruncation::TooLong(first));
            let remaining = spans.subtract(&opening);
            if remaining == spans || attempt == MAX_FORCED_OPENINGS {
                spans = spans.subtract(&Span::new(first, Timestamp::MAX).into());
                break;
            }
            openings = openings.union(&opening.find_containing(now).into_iter().collect());
            spans = remaining;
        }
        granted = granted.union(&spans);
    }
    Grant { closed: granted, openings: openings.take_last(history.min_open) }
}

/// What tenants' windows have done to one reason of a pool so far.
struct History {
    /// The start of the current closure, or else the earliest time from which a new one is written.
    start: Timestamp,
    /// The reason has been closed from `start` until this time.
    closed_until: Timestamp,
    /// The latest openings, `min_open` in total. Only a forced one ends after `start`.
    openings: Spans,
    min_open: SignedDuration,
    period: SignedDuration,
}

impl History {
    fn new(ledger: &Ledger, reason: Reason, min_open: SignedDuration, period: SignedDuration, now: Timestamp) -> Self {
        let recent = floor(now, MINUTE) - MINUTE;
        let stored = ledger.openings.get(&reason).into_iter().flatten().copied();
        let (start, closed_until, latest) = match ledger.closures.get(&reason).copied() {
            Some((start, end)) if now < end => (start, floor(now, MINUTE), Span::new(start, start)),
            Some((_, end)) => (recent.max(end), end, Span::new(end, recent)),
            None => (recent, recent, Span::new(recent - min_open, recent)),
        };
        let mut openings: Spans = stored.chain([latest]).collect();
        // Format 1 stores no openings, so the time before its closure counts as open.
        let closure_start = ledger.closures.get(&reason).map_or(start, |(start, _)| *start);
        let earliest = openings.iter().next().map_or(closure_start, |span| span.start.min(closure_start));
        openings = openings.union(&Span::new(earliest - min_open, earliest).into());
        Self { start, closed_until, openings: openings.take_last(min_open), min_open, period }
    }

    /// The first time in `closed` at which the preceding `period` has less than `min_open` of open time.
    fn find_violation(&self, closed: &Spans) -> Option<Timestamp> {
        let mut openings: VecDeque<_> = self.openings.iter().collect();
        let mut total: SignedDuration = openings.iter().map(|span| span.length()).sum();
        let mut open_since = openings.back().map_or(self.start, |span| span.end.max(self.start));
        for closure in closed.iter() {
            if open_since < closure.start {
                openings.push_back(Span::new(open_since, closure.start));
                total += closure.start.duration_since(open_since);
            }
            while let Some(oldest) = openings.pop_front_if(|oldest| total - oldest.length() >= self.min_open) {
                total -= oldest.length();
            }
            // With `openFor: 0s` only an unbroken closure is limited.
            let counted_from = openings.front().map_or(closure.start, |oldest| oldest.start + (total - self.min_open));
            let limit = floor(counted_from + self.period, MINUTE);
            if limit < closure.end {
                return Some(limit.max(closure.start));
            }
            open_since = closure.end;
        }
        None
    }
}

//! What a pool's budgets allow over time. A budget is read exactly as Karpenter's `MustGetAllowedDisruptions` reads it.

use disruption_guard_crds::{
    amount::Amount,
    cron::Cron,
    duration,
    reason::{Reason, Reasons},
    status::LimitedBy,
};
use jiff::{SignedDuration, tz::TimeZone};

use crate::{
    storage::Budget,
    time::{Ambiguity, Span, Spans, Timestamp, list_cron_spans},
};

/// A bound on a pool's concurrent disruptions. Of the active limits for a reason, the smallest applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub source: LimitedBy,
    pub allowed: u32,
    pub reasons: Reasons,
    /// `None` means that the limit is always active.
    pub during: Option<Spans>,
}

impl Limit {
    pub fn dated(source: LimitedBy, allowed: u32, reasons: Reasons, during: impl Into<Spans>) -> Self {
        Self { source, allowed, reasons, during: Some(during.into()) }
    }

    pub fn is_active(&self, time: Timestamp) -> bool {
        self.during.as_ref().is_none_or(|during| during.find_containing(time).is_some())
    }

    /// Evaluates `budget` within `range`, on a pool of `size` nodes.
    pub fn from_budget(budget: &Budget, size: u32, range: Span) -> Self {
        let build_closed_limit =
            |during| Self { source: LimitedBy::PoolBudget, allowed: 0, reasons: Reasons::ALL, during };
        let during = match (&budget.schedule, &budget.duration) {
            (None, None) => None,
            (schedule, length) => {
                // A schedule that cannot be read closes the pool for every reason, at all times.
                let Ok(schedule) = Cron::from_budget(schedule.as_deref().unwrap_or_default()) else {
                    return build_closed_limit(None);
                };
                let Ok(length) = length.as_deref().map_or(Ok(SignedDuration::ZERO), duration::parse) else {
                    return build_closed_limit(None);
                };
                // robfig/cron returns the zero time for a date that does not exist, which Karpenter treats as an active
                // schedule.
                schedule.can_fire().then(|| list_cron_spans(&schedule, length, &TimeZone::UTC, Ambiguity::Wide, range))
            }
        };
        let Ok(nodes) = budget.nodes.parse::<Amount>() else { return build_closed_limit(during) };
        let reasons = budget
            .reasons
            .as_ref()
            .map_or(Reasons::ALL, |names| names.iter().filter_map(|name| Reason::from_name(name)).collect());
        Self { source: LimitedBy::PoolBudget, allowed: nodes.resolve(size), reasons, during }
    }
}

/// The limit that decides `reason` at `time`. With none, the reason is unlimited.
pub fn find_tightest_limit<'a>(
    limits: impl IntoIterator<Item = &'a Limit>,
    reason: Reason,
    time: Timestamp,
) -> Option<&'a Limit> {
    let active = limits.into_iter().filter(|limit| limit.reasons.contains(reason) && limit.is_active(time));
    active.min_by_key(|limit| (limit.allowed, limit.source))
}

/// A span in which one reason has a constant limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimelineStep {
    pub span: Span,
    /// `None` is unlimited.
    pub allowed: Option<u32>,
    /// At the start of the span.
    pub limited_by: Option<LimitedBy>,
}

/// Returns the steps that cover `range`, in order. Adjacent steps differ in `allowed`.
pub fn compute_timeline(limits: &[Limit], reason: Reason, range: Span) -> impl Iterator<Item = TimelineStep> + use<'_> {
    let dated =
        limits.iter().filter(move |limit| limit.reasons.contains(reason)).filter_map(|limit| limit.during.as_ref());
    let find_next_edge =
        move |time| dated.clone().filter_map(|during| during.find_next_edge(time)).fold(range.end, Timestamp::min);
    let get_allowed_at = move |time| find_tightest_limit(limits, reason, time).map(|limit| limit.allowed);
    let mut start = range.start;
    std::iter::from_fn(move || {
        let limit = (start < range.end).then(|| find_tightest_limit(limits, reason, start))?;
        let allowed = limit.map(|limit| limit.allowed);
        let mut end = find_next_edge(start);
        while end < range.end && get_allowed_at(end) == allowed {
            end = find_next_edge(end);
        }
        let span = Span::new(std::mem::replace(&mut start, end), end);
        Some(TimelineStep { span, allowed, limited_by: limit.map(|limit| limit.source) })
    })
}

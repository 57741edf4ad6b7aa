//! The input of every policy function.

use std::{cell::Cell, sync::Arc};

use jiff::SignedDuration;

use crate::{
    cache::{ClusterCache, Guard},
    state::ControllerState,
    time::{ClosedSpans, DAY, Span, Timestamp, floor},
};

/// The cache and the controller state at one time. It also records the first time at which a result would change.
pub struct PolicyContext<'a> {
    pub cache: &'a ClusterCache,
    pub state: &'a ControllerState,
    pub now: Timestamp,
    lookahead: SignedDuration,
    next_change: Cell<Option<Timestamp>>,
}

impl<'a> PolicyContext<'a> {
    pub fn new(cache: &'a ClusterCache, state: &'a ControllerState, now: Timestamp) -> Self {
        Self { cache, state, now, lookahead: DAY * 8, next_change: Cell::new(None) }
    }

    /// Evaluates windows at least `lookahead` ahead, instead of only as far as entries are written.
    pub fn with_lookahead(self, lookahead: SignedDuration) -> Self {
        Self { lookahead: self.lookahead.max(lookahead + DAY), ..self }
    }

    /// Returns true if `time` is in the future, and then requeues the key at `time`.
    pub fn is_before(&self, time: Timestamp) -> bool {
        self.requeue_at(time);
        self.now < time
    }

    /// Requeues the key at `time`, if that is in the future.
    pub fn requeue_at(&self, time: Timestamp) {
        if self.now < time && self.next_change.get().is_none_or(|next| time < next) {
            self.next_change.set(Some(time));
        }
    }

    pub fn requeue_time(&self) -> Option<Timestamp> {
        self.next_change.get()
    }

    /// The span from `now` to the planning horizon.
    pub fn get_planning_span(&self) -> Span {
        Span::new(self.now, floor(self.now, DAY) + self.lookahead)
    }

    /// The time that `guard` closes, far enough ahead to detect that tenants exceed `limits.closedFor`.
    pub fn get_closed_spans(&self, guard: &Guard) -> Arc<ClosedSpans> {
        let (today, margin) = (floor(self.now, DAY), self.cache.settings.limits.closed_for.min(DAY * 366) + DAY);
        let closed_spans =
            guard.windows.get_or_compute(&guard.policy, Span::new(today - DAY, today + self.lookahead + margin));
        self.requeue_at(closed_spans.find_next_edge(self.now).map_or(today + DAY, |edge| edge.min(today + DAY)));
        closed_spans
    }
}

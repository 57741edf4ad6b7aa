//! Evaluates a guard's windows. Local times follow daylight saving, and an ambiguous time resolves in favour of
//! closing.

use std::{cell::RefCell, sync::Arc};

use disruption_guard_crds::{
    cron::Cron,
    policy::{Form, Policy, Window},
    reason::Reason,
};
use jiff::{
    SignedDuration, ToSpan,
    civil::{Date, DateTime},
    tz::{AmbiguousOffset, TimeZone},
};

use super::{DAY, Span, Spans, Timestamp};

/// How to read a local time that occurs twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ambiguity {
    /// The first start and the last end.
    Wide,
    /// The last start and the first end.
    Narrow,
}

/// Lists every occurrence of `window` that overlaps `range`, unclipped. It may include some just outside `range`.
pub fn list_occurrences(window: &Window, ambiguity: Ambiguity, range: Span) -> Spans {
    let zone = &window.zone;
    match &window.form {
        Form::Once { start, end } => build_span(
            resolve_local_time(start.clock, &start.zone),
            resolve_local_time(end.clock, &end.zone),
            ambiguity,
        )
        .into(),
        Form::Cron { schedule, duration } => list_cron_spans(schedule, *duration, zone, ambiguity, range),
        Form::Daily { days, from, to, except } => list_dates(range.start - DAY * 2, range.end, zone)
            .filter(|date| days.contains(&date.weekday()) && !except.contains(date))
            .map(|date| {
                let midnight = DateTime::from(date);
                let (start, end) =
                    (resolve_local_time(midnight + *from, zone), resolve_local_time(midnight + *to, zone));
                // A window that lies wholly in a skipped hour keeps its length, rather than being lost.
                let end = if end == start { end.map(|instant| instant + (*to - *from)) } else { end };
                build_span(start, end, ambiguity)
            })
            .collect(),
    }
}

/// The time that a schedule covers in and around `range`, if each firing lasts for `length`.
pub fn list_cron_spans(
    schedule: &Cron,
    length: SignedDuration,
    zone: &TimeZone,
    ambiguity: Ambiguity,
    range: Span,
) -> Spans {
    // Of the days before the range only the last that fires matters, however long a firing lasts.
    let earlier = list_dates(range.start - length - DAY, range.start - DAY * 2, zone)
        .filter(|date| schedule.fires_on(*date))
        .last();
    // Adjacent firings are merged once for a 24-hour day, so a schedule that fires every minute costs one span a day.
    let (times, runs): (Vec<_>, _) = (schedule.list_times().collect(), schedule.list_daily_runs(length));
    let mut spans = Vec::new();
    let dates = list_dates(range.start - DAY, range.end, zone).filter(|date| schedule.fires_on(*date));
    for date in earlier.into_iter().chain(dates) {
        let [midnight, next] = [date, date + 1.day()].map(|date| resolve_local_time(date.into(), zone));
        if midnight[0] == midnight[1] && next == midnight.map(|instant| instant + DAY) {
            spans.extend(runs.iter().map(|(start, end)| Span::new(midnight[0] + *start, midnight[0] + *end)));
            continue;
        }
        spans.extend(times.iter().map(|(hour, minute)| {
            let start = resolve_local_time(date.at(*hour, *minute, 0, 0), zone);
            // With `Ambiguity::Narrow`, a firing in a repeated hour starts at its second occurrence.
            let start = if ambiguity == Ambiguity::Narrow { [start[1]; 2] } else { start };
            build_span(start, start.map(|instant| instant + length), ambiguity)
        }));
    }
    spans.into_iter().collect()
}

fn list_dates(first: Timestamp, last: Timestamp, zone: &TimeZone) -> impl Iterator<Item = Date> + use<> {
    let last = zone.to_datetime(*last).date();
    zone.to_datetime(*first).date().series(1.day()).take_while(move |date| *date <= last)
}

/// Returns the first and last instant of the local time `clock`. A skipped time resolves to the end of the gap.
fn resolve_local_time(clock: DateTime, zone: &TimeZone) -> [Timestamp; 2] {
    let resolve = |offset: jiff::tz::Offset| offset.to_timestamp(clock).map_or(Timestamp::MAX, Timestamp::from);
    match zone.to_ambiguous_timestamp(clock).offset() {
        AmbiguousOffset::Unambiguous { offset } => [resolve(offset); 2],
        AmbiguousOffset::Fold { before, after } => [resolve(before), resolve(after)],
        AmbiguousOffset::Gap { before, after } => {
            [zone.following(*resolve(after)).next().map_or(resolve(before), |change| change.timestamp().into()); 2]
        }
    }
}

fn build_span(
    [first_start, last_start]: [Timestamp; 2],
    [first_end, last_end]: [Timestamp; 2],
    ambiguity: Ambiguity,
) -> Span {
    match ambiguity {
        Ambiguity::Wide => Span::new(first_start, last_end),
        // A window that lies wholly in a repeated hour opens the second time.
        Ambiguity::Narrow => Span::new(last_start, if first_end > last_start { first_end } else { last_end }),
    }
}

/// The time that one guard closes, in whole minutes.
#[derive(Debug, Default)]
pub struct ClosedSpans {
    /// For each of the policy's blackouts, in order, with the lead time.
    pub spans_by_blackout: Vec<Spans>,
    blackouts: [Spans; 3],
    outside_maintenance: [Spans; 3],
}

impl ClosedSpans {
    pub fn new(policy: &Policy, range: Span) -> Self {
        let extended_range = Span::new(range.start, range.end + policy.lead_time);
        let add_lead_time = |span: Span| Span::new(span.start - policy.lead_time, span.end).round_to_minutes();
        let spans_by_blackout: Vec<Spans> = policy
            .blackouts
            .iter()
            .map(|window| list_occurrences(window, Ambiguity::Wide, extended_range).iter().map(add_lead_time).collect())
            .collect();
        let maintenance_spans: Vec<_> = policy
            .maintenance_windows
            .iter()
            .map(|window| list_occurrences(window, Ambiguity::Narrow, range))
            .collect();
        let collect_for_reason = |reason, windows: &[Window], spans_by_window: &[Spans]| {
            let mut named =
                windows.iter().zip(spans_by_window).filter(|(window, _)| window.reasons.contains(reason)).peekable();
            named.peek().is_some().then(|| named.flat_map(|(_, spans)| spans.iter()).collect::<Spans>())
        };
        let complement = |open: Spans| Spans::from(range).subtract(&open).iter().map(Span::round_to_minutes).collect();
        Self {
            blackouts: Reason::ALL
                .map(|reason| collect_for_reason(reason, &policy.blackouts, &spans_by_blackout).unwrap_or_default()),
            outside_maintenance: Reason::ALL.map(|reason| {
                collect_for_reason(reason, &policy.maintenance_windows, &maintenance_spans).map_or_default(complement)
            }),
            spans_by_blackout,
        }
    }

    pub fn blackouts(&self, reason: Reason) -> &Spans {
        &self.blackouts[reason as usize]
    }

    /// Empty for a reason that no maintenance window names.
    pub fn outside_maintenance(&self, reason: Reason) -> &Spans {
        &self.outside_maintenance[reason as usize]
    }

    pub fn is_closed(&self, reason: Reason, time: Timestamp) -> bool {
        self.blackouts(reason)
            .find_containing(time)
            .or(self.outside_maintenance(reason).find_containing(time))
            .is_some()
    }

    /// The closed spans of every reason that have not ended at `time`.
    pub fn list_after(&self, time: Timestamp) -> impl Iterator<Item = Span> {
        self.blackouts.iter().chain(&self.outside_maintenance).flat_map(move |spans| spans.list_after(time))
    }

    pub fn find_next_edge(&self, now: Timestamp) -> Option<Timestamp> {
        self.spans_by_blackout
            .iter()
            .chain(&self.outside_maintenance)
            .filter_map(|spans| spans.find_next_edge(now))
            .min()
    }
}

/// Memoizes one policy's [`ClosedSpans`] for the latest range. Its guard owns it, so it is freed with that guard.
#[derive(Clone, Debug, Default)]
pub struct WindowCache(RefCell<Option<(Span, Arc<ClosedSpans>)>>);

impl WindowCache {
    pub fn get_or_compute(&self, policy: &Policy, range: Span) -> Arc<ClosedSpans> {
        let mut entry = self.0.borrow_mut();
        entry.take_if(|(cached_range, _)| *cached_range != range);
        entry.get_or_insert_with(|| (range, Arc::new(ClosedSpans::new(policy, range)))).1.clone()
    }
}

//! Half-open time intervals. A set of spans is sorted, and its members neither overlap nor adjoin.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::Timestamp;

pub const MINUTE: SignedDuration = SignedDuration::from_mins(1);
pub const DAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Span {
    pub fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end }
    }

    pub fn contains(self, time: Timestamp) -> bool {
        self.start <= time && time < self.end
    }

    pub fn length(self) -> SignedDuration {
        self.end.duration_since(self.start)
    }

    /// Rounds outwards to whole minutes, the resolution of a cron schedule.
    pub fn round_to_minutes(self) -> Self {
        Self::new(floor(self.start, MINUTE), ceil(self.end, MINUTE))
    }
}

/// The last multiple of `resolution`, in UTC, at or before `time`.
pub fn floor(time: Timestamp, resolution: SignedDuration) -> Timestamp {
    time - SignedDuration::new(time.as_second().rem_euclid(resolution.as_secs()), time.subsec_nanosecond())
}

pub fn ceil(time: Timestamp, resolution: SignedDuration) -> Timestamp {
    let floor = floor(time, resolution);
    if floor == time { time } else { floor + resolution }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spans(Vec<Span>);

impl Spans {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Span> + Clone + use<'_> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The span that contains `time`.
    pub fn find_containing(&self, time: Timestamp) -> Option<Span> {
        self.list_after(time).next().filter(|span| span.contains(time))
    }

    /// The spans that have not ended at `time`.
    pub fn list_after(&self, time: Timestamp) -> impl Iterator<Item = Span> + use<'_> {
        self.0[self.0.partition_point(|span| span.end <= time)..].iter().copied()
    }

    /// The first start or end after `time`.
    pub fn find_next_edge(&self, time: Timestamp) -> Option<Timestamp> {
        self.list_after(time).next().map(|span| if span.contains(time) { span.end } else { span.start })
    }

    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub fn subtract(&self, excluded: &Self) -> Self {
        let mut rest = Vec::new();
        for Span { mut start, end } in self.iter() {
            for gap in excluded.list_after(start).take_while(|gap| gap.start < end) {
                rest.push(Span::new(start, gap.start));
                start = gap.end;
            }
            rest.push(Span::new(start, end));
        }
        rest.into_iter().collect()
    }

    /// The latest parts whose lengths add up to `total`, or all of them if they are shorter.
    pub fn take_last(&self, mut total: SignedDuration) -> Self {
        let parts = self.iter().rev().map_while(|span| {
            let length = span.length().min(total);
            total -= length;
            length.is_positive().then(|| Span::new(span.end - length, span.end))
        });
        parts.collect()
    }

    /// The parts that lie inside `range`.
    pub fn clip_to(&self, range: Span) -> Self {
        let overlapping = self.list_after(range.start).take_while(|span| span.start < range.end);
        overlapping.map(|span| Span::new(span.start.max(range.start), span.end.min(range.end))).collect()
    }
}

impl From<Span> for Spans {
    fn from(span: Span) -> Self {
        [span].into_iter().collect()
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        // Merging during collection keeps a schedule that fires every minute from allocating thousands of spans.
        fn merge_into(target: &mut Span, next: Span) -> bool {
            let is_contiguous = target.start <= next.start && next.start <= target.end;
            if is_contiguous {
                target.end = target.end.max(next.end);
            }
            is_contiguous
        }
        let mut merged: Vec<Span> = Vec::new();
        for span in spans.into_iter().filter(|span| span.start < span.end) {
            if !merged.last_mut().is_some_and(|last| merge_into(last, span)) {
                merged.push(span);
            }
        }
        merged.sort();
        merged.dedup_by(|next, target| merge_into(target, *next));
        merged.shrink_to_fit();
        Self(merged)
    }
}

//! Timestamps, spans and the evaluation of windows.

mod spans;
mod timestamp;
mod windows;

pub use spans::{DAY, MINUTE, Span, Spans, ceil, floor};
pub use timestamp::{ClockSnapshot, Timestamp};
pub use windows::{Ambiguity, ClosedSpans, WindowCache, list_cron_spans, list_occurrences};

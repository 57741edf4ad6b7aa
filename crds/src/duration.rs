//! Parses and formats durations. A day is 24 hours, and no duration is negative or exceeds [`MAX_DURATION`].

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Bounds durations so that adding one to a timestamp stays within the timestamp's range.
pub const MAX_DURATION: SignedDuration = SignedDuration::from_hours(24 * 3660);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a length of time between zero and ten years; write it like 90m, 1h30m or 2d")]
pub struct ParseDurationError(String);

pub fn parse(text: &str) -> Result<SignedDuration, ParseDurationError> {
    let normalized = text.trim().to_lowercase();
    let span = if normalized == "0" { Ok(Span::new()) } else { normalized.parse::<Span>() };
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok()
        .filter(|length| (SignedDuration::ZERO..=MAX_DURATION).contains(length))
        .ok_or_else(|| ParseDurationError(text.into()))
}

/// Formats `length` in the syntax of [`parse`], truncated to seconds.
pub fn format(length: SignedDuration) -> String {
    let seconds = length.as_secs();
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let parts: Vec<_> = parts.iter().filter(|(n, _)| *n > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
    if parts.is_empty() { "0s".into() } else { parts.concat() }
}

/// Parses `text` as Go's `time.ParseDuration` does, which is how Karpenter reads it. Returns `None` if it is not
/// positive.
pub fn parse_go(text: &str) -> Option<SignedDuration> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let (mut rest, mut seconds) = (text.strip_prefix('+').unwrap_or(text), 0.);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|character| !is_numeric(character))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.,
            "m" => 60.,
            "h" => 3600.,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * scale;
        rest = tail;
    }
    let duration = SignedDuration::try_from_secs_f64(seconds).ok()?;
    (duration.is_positive() && duration <= SignedDuration::from_nanos(i64::MAX)).then_some(duration)
}

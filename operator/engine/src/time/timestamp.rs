//! A timestamp whose arithmetic cannot overflow.
//!
//! The API server accepts any year up to 9999, and tenants write some of the times that the engine reads. jiff panics
//! when a sum leaves its range, so this crate's `clippy.toml` forbids `jiff::Timestamp` outside this module.
#![expect(clippy::disallowed_types, reason = "this module wraps jiff::Timestamp")]

use std::{
    fmt,
    ops::{Add, AddAssign, Deref, Sub},
    str::FromStr,
    time::Duration,
};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// One reading of both clocks. Policy uses `wall`; backoff and timeouts use `monotonic`, whose origin is arbitrary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockSnapshot {
    pub wall: Timestamp,
    pub monotonic: Duration,
}

/// An instant from 1970 to [`Timestamp::MAX`]. Parsing and arithmetic saturate at both ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "SmolStr")]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    pub const UNIX_EPOCH: Self = Self(jiff::Timestamp::UNIX_EPOCH);
    /// The start of the year 9000, which leaves calendar arithmetic in any zone inside jiff's range.
    pub const MAX: Self = Self(jiff::Timestamp::constant(221_845_392_000, 0));

    pub fn duration_since(self, earlier: Self) -> SignedDuration {
        self.0.duration_since(earlier.0)
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time).clamp(Self::UNIX_EPOCH, Self::MAX)
    }
}

impl Deref for Timestamp {
    type Target = jiff::Timestamp;

    fn deref(&self) -> &jiff::Timestamp {
        &self.0
    }
}

impl Add<SignedDuration> for Timestamp {
    type Output = Self;

    fn add(self, duration: SignedDuration) -> Self {
        self.0
            .checked_add(duration)
            .map_or(if duration.is_negative() { Self::UNIX_EPOCH } else { Self::MAX }, Self::from)
    }
}

impl Sub<SignedDuration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: SignedDuration) -> Self {
        self.add(duration.saturating_mul(-1))
    }
}

impl AddAssign<SignedDuration> for Timestamp {
    fn add_assign(&mut self, duration: SignedDuration) {
        *self = *self + duration;
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    /// jiff's range ends a day before the last time that the API server accepts, and it does not read the year `-0001`.
    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        if text.starts_with("-0001-") {
            return Ok(Self::UNIX_EPOCH);
        }
        let is_past_range = || text.split_once('-').is_some_and(|(year, _)| matches!(year, "9999" | "10000"));
        text.parse::<jiff::Timestamp>()
            .map(Self::from)
            .or_else(|error| is_past_range().then_some(Self::MAX).ok_or(error))
    }
}

impl TryFrom<SmolStr> for Timestamp {
    type Error = jiff::Error;

    fn try_from(text: SmolStr) -> Result<Self, jiff::Error> {
        text.parse()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

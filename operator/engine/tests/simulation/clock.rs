//! Simulated time. It advances only to the next instant that something has asked about, so idle time costs nothing.

use std::{cell::Cell, time::Duration};

use disruption_guard_engine::time::{ClockSnapshot, Timestamp};
use jiff::SignedDuration;

/// A duration, or an instant counted from the start of the history.
pub type Seconds = i64;

pub const MINUTE: Seconds = 60;
pub const HOUR: Seconds = 60 * MINUTE;

/// 2027-01-04T23:52:07Z, so that most histories cross midnight and no action falls on a whole minute by default.
const START: Seconds = 1_799_106_727;

/// Controllers poll, and checks sample the cluster, at least this often.
const MAX_STEP: Seconds = 10;

#[derive(Default)]
pub struct Clock {
    now: Cell<Seconds>,
    next_timer: Cell<Seconds>,
}

impl Clock {
    pub fn now(&self) -> Seconds {
        self.now.get()
    }

    /// Returns true from `time` on. Before that, it makes the clock stop at `time`.
    pub fn has_reached(&self, time: Seconds) -> bool {
        if self.now() < time {
            self.next_timer.set(self.next_timer.get().min(time));
        }
        time <= self.now()
    }

    pub fn advance_to_next_timer(&self) {
        self.advance_to(self.next_timer.get().max(self.now() + 1));
    }

    pub fn advance_to(&self, time: Seconds) {
        self.now.set(time);
        self.next_timer.set(time + MAX_STEP);
    }
}

pub fn to_timestamp(time: Seconds) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(START + time)
}

pub fn from_timestamp(timestamp: Timestamp) -> Seconds {
    timestamp.as_second() - START
}

/// Both of the operator's clocks at `time`, with its wall clock `skew` behind the cluster's.
pub fn take_snapshot(time: Seconds, skew: Seconds) -> ClockSnapshot {
    ClockSnapshot { wall: to_timestamp(time - skew), monotonic: Duration::from_secs(time.unsigned_abs()) }
}

/// The first whole second at or after the monotonic time `deadline`.
pub fn from_monotonic(deadline: Duration) -> Seconds {
    deadline.as_secs().cast_signed() + Seconds::from(deadline.subsec_nanos() > 0)
}

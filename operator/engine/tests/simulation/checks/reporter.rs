//! Collects violations, and times the conditions that are violations only if they persist.

use std::{collections::BTreeMap, fmt};

use super::{Check, SETTLE_TIMEOUT};
use crate::clock::Seconds;

pub struct Violation {
    pub check: Check,
    pub time: Seconds,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} fails at {}s: {}", self.check, self.time, self.message)
    }
}

#[derive(Default)]
pub struct Reporter {
    pub violations: Vec<Violation>,
    now: Seconds,
    /// When each condition of the previous second, and of this one, was first reported.
    previous_conditions: BTreeMap<(Check, String), Seconds>,
    conditions: BTreeMap<(Check, String), Seconds>,
}

impl Reporter {
    pub fn start_second(&mut self, now: Seconds) {
        (self.now, self.previous_conditions) = (now, std::mem::take(&mut self.conditions));
    }

    pub fn forget_pending_conditions(&mut self) {
        self.conditions.clear();
    }

    pub fn fail(&mut self, check: Check, message: String) {
        if !self.violations.iter().any(|violation| violation.check == check) {
            self.violations.push(Violation { check, time: self.now, message });
        }
    }

    /// Fails once the same `message` has been reported without interruption for [`SETTLE_TIMEOUT`].
    pub fn fail_if_persistent(&mut self, check: Check, message: String) {
        let condition = (check, message);
        let since = self.previous_conditions.get(&condition).copied().unwrap_or(self.now);
        if since + SETTLE_TIMEOUT <= self.now {
            self.fail(check, format!("{} (since {since}s)", condition.1));
        }
        self.conditions.insert(condition, since);
    }
}

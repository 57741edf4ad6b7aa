//! The failures of the operator's environment. Each lasts for a span of time, and is read by the part that it affects.

use disruption_guard_engine::cache::Kind;

use crate::clock::Seconds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// The replica's process exits, and restarts with an empty engine.
    Crash { replica: usize },
    /// The watch reports a failure, and relists afterwards.
    WatchFailure { replica: usize, kind: Kind },
    /// The watch delivers nothing, and does not report that.
    WatchStall { replica: usize, kind: Kind },
    /// Half of the writes time out, and half of those are applied nevertheless.
    FailingWrites,
    /// An admission policy denies the operator's writes to pools.
    RejectedPoolWrites,
    /// The API server reaches no replica's webhook, and fails open.
    UnreachableWebhook,
    /// The operator's wall clock is this far behind the cluster's.
    ClockSkew(Seconds),
    /// The namespace has a Deployment that cannot be decoded.
    UnreadableWorkload { namespace: &'static str },
    /// The pool's ledger is in the format of a newer release.
    UnreadableLedger { pool: &'static str },
}

impl Outage {
    /// Returns true if rule 7 permits this outage to affect the guard of `namespace`.
    pub fn may_affect(self, namespace: &str) -> bool {
        match self {
            Self::WatchFailure { kind: Kind::Service | Kind::Autoscaler, .. } => false,
            Self::UnreadableWorkload { namespace: affected } => affected == namespace,
            _ => true,
        }
    }
}

/// The outages that have begun, each with its end.
#[derive(Default)]
pub struct Outages(Vec<(Outage, Seconds)>);

impl Outages {
    pub fn add(&mut self, outage: Outage, end: Seconds) {
        self.0.push((outage, end));
    }

    pub fn list_active(&self, now: Seconds) -> impl Iterator<Item = Outage> {
        self.0.iter().filter(move |(_, end)| now < *end).map(|(outage, _)| *outage)
    }

    /// The latest end, past or future, of the outages that satisfy `predicate`. With none, the start of the history.
    pub fn find_last_end(&self, predicate: impl Fn(Outage) -> bool) -> Seconds {
        self.0.iter().filter(|(outage, _)| predicate(*outage)).map(|(_, end)| *end).max().unwrap_or(0)
    }
}

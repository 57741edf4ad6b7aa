//! The persisted state of one pool, in a ConfigMap of the operator's namespace.
//!
//! This is a stored format. A field may be added with a default; any other change needs a new version and a migration.

use std::collections::{BTreeMap, BTreeSet};

use disruption_guard_crds::reason::Reason;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{Key, Name, WorkloadKey};
use crate::time::{Span, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    pub version: u32,
    pub pool: Name,
    /// The guards that reach the pool, each with the time at which its last pod left, if it has.
    pub reach: BTreeMap<Key, Option<Timestamp>>,
    /// Oldest first.
    pub losses: Vec<Loss>,
    pub size: u32,
    /// Recent sizes above the present one, largest and oldest first, each with the time at which it ended.
    pub peaks: Vec<(u32, Timestamp)>,
    /// The workloads that had pods on the nodes of recent involuntary losses.
    #[serde(rename = "hurt")]
    pub affected_workloads: BTreeSet<WorkloadKey>,
    pub holds: Vec<Hold>,
    /// The guards whose `pendingPods` trigger has fired, and waits for the count to fall.
    pub disarmed: BTreeSet<Key>,
    /// The start and end of the latest time for which tenants' windows closed the pool.
    pub closures: BTreeMap<Reason, (Timestamp, Timestamp)>,
    /// The latest spans that tenants' windows left open, back to `limits.openFor` in total. A forced opening that is in
    /// progress is included to its end.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub openings: BTreeMap<Reason, Vec<Span>>,
    #[serde(rename = "trouble", skip_serializing_if = "Option::is_none")]
    pub write_failure: Option<WriteFailure>,
}

impl Ledger {
    /// The newest format that this release reads and writes.
    pub const VERSION: u32 = 1;
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            version: Self::VERSION,
            pool: Name::default(),
            reach: BTreeMap::new(),
            losses: Vec::new(),
            size: 0,
            peaks: Vec::new(),
            affected_workloads: BTreeSet::new(),
            holds: Vec::new(),
            disarmed: BTreeSet::new(),
            closures: BTreeMap::new(),
            openings: BTreeMap::new(),
            write_failure: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub claim: Name,
    pub node: Name,
    pub cause: Cause,
    pub at: Timestamp,
    pub state: LossState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LossState {
    /// Karpenter has queued a command, and may still abandon it.
    Queued,
    Lost,
    /// The node is Ready again. The charge is kept, and a later loss of the same node is a new one.
    Recovered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Drifted,
    Underutilized,
    /// A voluntary disruption for any other reason.
    Disrupted,
    Expired,
    Spot,
    Deleted,
    NotReady,
}

impl Cause {
    pub const ALL: [Self; 7] =
        [Self::Drifted, Self::Underutilized, Self::Disrupted, Self::Expired, Self::Spot, Self::Deleted, Self::NotReady];

    /// Returns true if a budget could have prevented the loss.
    pub fn is_voluntary(self) -> bool {
        matches!(self, Self::Drifted | Self::Underutilized | Self::Disrupted)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Underutilized => "Underutilized",
            Self::Disrupted => "Disrupted",
            Self::Expired => "Expired",
            Self::Spot => "Spot",
            Self::Deleted => "Deleted",
            Self::NotReady => "NotReady",
        }
    }
}

/// A tripped brake. It closes every pool that its guards reach, and is kept until they have reopened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub guards: BTreeSet<Key>,
    pub trigger: Trigger,
    pub since: Timestamp,
    pub earliest_end: Timestamp,
    /// `maxHold` after the trip while the hold is active, and afterwards the time at which it ended.
    pub end: Timestamp,
    /// For this long after the end, the pools may lose one node.
    pub within: SignedDuration,
}

impl Hold {
    pub fn is_active(&self, now: Timestamp) -> bool {
        now < self.end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trigger {
    Losses,
    PendingPods,
}

/// Why our entries are not on the pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteFailure {
    /// The API server's error message.
    Refused(String),
    /// The field manager that keeps removing them.
    Reverted(String),
}

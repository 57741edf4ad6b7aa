//! The meter's figures. Times are those at which the watch events arrived.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A service is a Deployment or a StatefulSet, named `namespace/app`, with the pods that share its label `app`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub began: Timestamp,
    pub ended: Timestamp,
    /// For each service that was ever so, the time with no Ready pod.
    pub down: BTreeMap<String, SignedDuration>,
    /// For each service of two or more replicas that was ever so, the time with fewer than half of them Ready.
    /// Replicas that a scale-out adds count from when they are first Ready.
    pub under_half: BTreeMap<String, SignedDuration>,
    /// Every initialised node that began to go, in order.
    pub disruptions: Vec<Disruption>,
    /// When each NodeClaim was created.
    pub launches: Vec<Timestamp>,
    /// The pods of services that were created since the meter began, in order.
    pub pods: Vec<PodTimeline>,
    /// One for the beginning and one for each change.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disruption {
    pub claim: String,
    pub node: String,
    /// Karpenter's reason (`Drifted`, `Underutilized`, `Empty`), or `Deleted` when it gave none.
    pub cause: String,
    pub at: Timestamp,
    /// When it was gone, or when Karpenter gave up the command.
    pub ended: Option<Timestamp>,
    pub abandoned: bool,
}

impl Disruption {
    /// Whether Karpenter chose to take a node that had pods on it.
    pub fn is_voluntary(&self) -> bool {
        !matches!(self.cause.as_str(), "Empty" | "Deleted")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodTimeline {
    pub service: String,
    pub name: String,
    pub created: Timestamp,
    pub scheduled: Option<Timestamp>,
    pub ready: Option<Timestamp>,
    pub node: Option<String>,
    /// Whether its node joined the cluster only after the pod was created.
    pub waited_for_node: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Timestamp,
    /// Ready pods of services.
    pub ready: usize,
    /// Ready nodes.
    pub nodes: usize,
    /// Nodes on their way out, empty ones aside.
    pub disrupting: usize,
    /// Services with no Ready pod.
    pub down: usize,
}

/// Rounds up, so that zero means never.
fn seconds(times: &BTreeMap<String, SignedDuration>) -> i64 {
    let total: SignedDuration = times.values().sum();
    total.as_secs() + i64::from(total.subsec_nanos() > 0)
}

impl Reading {
    /// Summed over services, and rounded up.
    pub fn seconds_down(&self) -> i64 {
        seconds(&self.down)
    }

    /// Summed over services, and rounded up.
    pub fn seconds_under_half(&self) -> i64 {
        seconds(&self.under_half)
    }

    /// The most nodes that were going at once, empty ones aside.
    pub fn max_disrupting(&self) -> usize {
        self.samples.iter().map(|sample| sample.disrupting).max().unwrap_or(0)
    }

    /// The voluntary starts, in order.
    pub fn list_voluntary(&self) -> Vec<Disruption> {
        self.disruptions.iter().filter(|disruption| disruption.is_voluntary()).cloned().collect()
    }

    /// The most voluntary starts in any period of that many seconds, abandoned commands aside.
    pub fn max_starts_within(&self, seconds: i64) -> usize {
        let starts: Vec<_> =
            self.list_voluntary().iter().filter(|start| !start.abandoned).map(|start| start.at).collect();
        let from =
            |first: usize| starts[first..].partition_point(|at| at.duration_since(starts[first]).as_secs() < seconds);
        (0..starts.len()).map(from).max().unwrap_or(0)
    }

    /// How things stand now.
    pub fn last(&self) -> Sample {
        self.samples.last().copied().unwrap_or_default()
    }

    /// How things stood at a time.
    pub fn at(&self, time: Timestamp) -> Sample {
        let after = self.samples.partition_point(|sample| sample.at <= time);
        self.samples.get(after.saturating_sub(1)).copied().unwrap_or_default()
    }
}

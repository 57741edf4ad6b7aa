//! Records of state transitions, for logs, metrics and Kubernetes events.

use std::time::Duration;

use super::{SurgeCause, SurgeEndReason};
use crate::{
    cache::Kind,
    storage::{Key, Loss, Name, Uid, WorkloadKey},
};

#[derive(Clone, Debug, PartialEq)]
pub enum AuditRecord {
    /// The engine plans a pool for the first time.
    PoolAdded(Name),
    PoolRemoved(Name),
    LossCharged {
        pool: Name,
        loss: Loss,
        is_in_blackout: bool,
    },
    SurgeStarted(Key, SurgeCause),
    SurgeEnded(Key, SurgeEndReason),
    /// `guard` is `None` once the workload is gone or no guard selects it.
    HealthChanged {
        workload: WorkloadKey,
        guard: Option<Key>,
        health: Health,
    },
    ObjectUnreadable {
        kind: Kind,
        key: Key,
        cause: String,
    },
    /// A key and all of its effects are done. `controller` is the metric label of the key's type.
    Reconciled {
        controller: &'static str,
        is_ok: bool,
        duration: Duration,
    },
}

/// A Kubernetes event on a guard or a workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: Kind,
    pub key: Key,
    pub uid: Uid,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Health {
    /// At least half of the replicas are Ready, or none is desired.
    Up,
    UnderHalf,
    Down,
}

impl Health {
    pub fn from_counts(ready: usize, replicas: u32) -> Self {
        match ready {
            _ if ready * 2 >= replicas as usize => Self::Up,
            0 => Self::Down,
            _ => Self::UnderHalf,
        }
    }
}

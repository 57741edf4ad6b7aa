//! What an update of the cache has changed.

use std::sync::Arc;

use super::Claim;
use crate::storage::{Key, Name, WorkloadKey};

/// A change of the cache, by the decisions that read it.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Everything,
    GuardSpec(Key),
    /// Anything else that a guard's status reads, such as a stored status that someone has overwritten.
    GuardStatus(Key),
    /// The input of a namespace's PDB plan.
    PdbInputs(Name),
    /// A workload, or one of its pods, their nodes or its PDB's status.
    Workload(WorkloadKey),
    /// Objects that the status of a namespace's guards reads.
    Namespace(Name),
    /// Every workload of a namespace, as after a change of its quotas.
    NamespaceWorkloads(Name),
    /// The placeholders of this owner.
    Placeholders(Key),
    /// A namespace's unschedulable pods.
    PendingPods(Name),
    Pool(Name),
    /// A pool's stored ledger.
    Ledger(Name),
    /// A workload has left this replica count.
    Scaled(WorkloadKey, u32),
    WorkloadDeleted(WorkloadKey),
    PodDeleted(WorkloadKey),
    /// The last known state of a claim that is gone.
    ClaimDeleted(Arc<Claim>),
}

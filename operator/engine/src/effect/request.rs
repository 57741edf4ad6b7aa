//! The writes that the engine requests, and their results.

use std::{fmt, sync::Arc};

use disruption_guard_crds::status::GuardStatus;

use super::{BudgetPatch, Event, PlaceholderChange, PodEffect};
use crate::{
    cache::{Claim, Kind, Pdb, PdbTerms, Pool},
    storage::{Key, Ledger, Name, Uid},
};

/// The hash that makes a claim differ from its pool.
pub const ROTATION_HASH: &str = "disruption-guard-rotation";

/// The executor runs each priority separately, so that no write waits behind one of a lower priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Budgets,
    Surge,
    Routine,
    Bulk,
}

impl Priority {
    pub const ALL: [Self; 4] = [Self::Budgets, Self::Surge, Self::Routine, Self::Bulk];
}

#[derive(Clone, Debug)]
pub enum Effect {
    PatchBudgets(Box<BudgetPatch>),
    /// `None` deletes the ConfigMap.
    WriteLedger(Key, Option<Arc<Ledger>>),
    WritePdb(Box<PdbChange>),
    WritePlaceholders(PlaceholderChange),
    SetNodePin(Name, bool),
    /// True makes the claim Drifted, and false restores its own hash.
    SetClaimRotation(Box<Claim>, bool),
    WritePod(Box<PodEffect>),
    PatchStatus(Key, Uid, Box<GuardStatus>),
    PublishEvent(Box<Event>),
    /// A dry-run eviction in this namespace. It succeeds if the operator's webhook answers it.
    ProbeWebhook(Name),
}

impl Effect {
    /// The kind whose watch delivers the result of the write.
    pub fn get_written_kind(&self) -> Option<Kind> {
        match self {
            Self::PatchBudgets(_) => Some(Kind::Pool),
            Self::WriteLedger(..) => Some(Kind::ConfigMap),
            Self::WritePdb(_) => Some(Kind::Pdb),
            Self::WritePlaceholders(_) => Some(Kind::Deployment),
            Self::SetNodePin(..) => Some(Kind::Node),
            Self::SetClaimRotation(..) => Some(Kind::Claim),
            Self::WritePod(_) => Some(Kind::Pod),
            Self::PatchStatus(..) => Some(Kind::Guard),
            Self::PublishEvent(_) | Self::ProbeWebhook(_) => None,
        }
    }
}

/// Names the write and its object, for logs. It includes none of the object's content.
impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PatchBudgets(patch) => write!(f, "write the entries of NodePool {}", patch.pool.name),
            Self::WriteLedger(key, Some(_)) => write!(f, "write ledger {key}"),
            Self::WriteLedger(key, None) => write!(f, "delete ledger {key}"),
            Self::WritePdb(change) => match &**change {
                PdbChange::Disown(pdb) => write!(f, "disown PDB {}", pdb.key),
                PdbChange::Delete(pdb) => write!(f, "delete PDB {}", pdb.key),
                PdbChange::Update(pdb, _) => write!(f, "update PDB {}", pdb.key),
                PdbChange::Create(key, _) => write!(f, "create PDB {key}"),
            },
            Self::WritePlaceholders(PlaceholderChange::Apply(key, _)) => write!(f, "apply placeholders {key}"),
            Self::WritePlaceholders(PlaceholderChange::Delete(key, _)) => write!(f, "delete placeholders {key}"),
            Self::SetNodePin(node, is_pinned) => write!(f, "set pinned={is_pinned} on node {node}"),
            Self::SetClaimRotation(claim, is_rotated) => write!(f, "set rotated={is_rotated} on claim {}", claim.name),
            Self::WritePod(effect) => write!(f, "{} pod {}", effect.action.describe(), effect.pod.key),
            Self::PatchStatus(guard, ..) => write!(f, "write the status of guard {guard}"),
            Self::PublishEvent(event) => {
                write!(f, "publish event {} on {} {}", event.reason, event.kind.name(), event.key)
            }
            Self::ProbeWebhook(namespace) => write!(f, "probe the eviction webhook in namespace {namespace}"),
        }
    }
}

/// One write of a PDB. The variants are in the order in which they must be applied, so that no pod is ever under two.
#[derive(Clone, Debug, PartialEq)]
pub enum PdbChange {
    /// Removes our owner reference from a PDB whose spec someone else has written.
    Disown(Pdb),
    Delete(Pdb),
    Update(Pdb, PdbTerms),
    Create(Key, PdbTerms),
}

#[derive(Clone, Debug)]
pub enum EffectResult {
    /// With the `resourceVersion` that the write produced, or zero.
    Succeeded(u64),
    /// With the pool as stored, because admission can accept a write and remove our entries from it.
    PoolStored(Box<Pool>),
    NotFound,
    Conflict,
    /// The API server refused the request, with this message.
    Rejected(String),
    /// The write may or may not have been applied.
    TransientError(String),
}

impl EffectResult {
    pub fn get_version(&self) -> Option<u64> {
        match self {
            Self::Succeeded(version) => Some(*version),
            Self::PoolStored(pool) => Some(pool.version.0.parse().unwrap_or(0)),
            _ => None,
        }
    }

    pub fn get_error(&self) -> Option<&str> {
        if let Self::Rejected(message) | Self::TransientError(message) = self { Some(message) } else { None }
    }
}

//! What has happened in a history. The checks and the coverage counts read it, and a failure prints it.

use std::fmt::{self, Display};

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    cache::Kind,
    effect::{AuditRecord, Effect, EffectResult, PdbChange},
    storage::{Key, Name},
};

use crate::{clock::Seconds, script::Action};

#[derive(Default)]
pub struct Journal(pub Vec<(Seconds, Record)>);

pub enum Record {
    Action(Action),
    Elected {
        replica: usize,
    },
    Restarted {
        replica: usize,
    },
    Relisted {
        replica: usize,
        kind: Kind,
    },
    /// The leader returned `effect` although it had been told that it cannot read these kinds and ledgers.
    PlannedWithoutInput {
        effect: Effect,
        kinds: Vec<Kind>,
        ledgers: Vec<Key>,
    },
    Written {
        effect: Effect,
        result: EffectResult,
        was_applied: bool,
    },
    Audit(AuditRecord),
    /// A GitOps write that did not reach the webhook has removed our entries.
    EntriesReverted {
        pool: Name,
    },
    /// `reason` is `None` for an involuntary loss.
    NodeLost {
        pool: Name,
        node: Name,
        reason: Option<Reason>,
    },
    DisruptionCancelled {
        node: Name,
    },
    EvictionRefused {
        pod: Key,
        surge_started_at: Option<Seconds>,
    },
    PodRemoved(PodRemoval),
    PodReady(Key),
}

pub struct PodRemoval {
    pub pod: Key,
    pub workload: Key,
    pub remover: Remover,
    pub was_last_ready: bool,
    pub surge_started_at: Option<Seconds>,
    pub reclaim_deadline: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remover {
    /// An eviction that a replica allowed with the pod in its cache.
    ReviewedEviction,
    /// An eviction for which the webhook failed open: it was unreachable, or its watch had not delivered the pod.
    UnreviewedEviction,
    Operator,
    WorkloadController,
    Reclaim,
}

impl Display for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(time, record)| writeln!(f, "{time:>6}s  {record}"))
    }
}

impl Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Action(action) => write!(f, "> {action:?}"),
            Self::Elected { replica } => write!(f, "replica {replica} leads"),
            Self::Restarted { replica } => write!(f, "replica {replica} restarts"),
            Self::Relisted { replica, kind } => write!(f, "replica {replica} relists {}", kind.plural()),
            Self::PlannedWithoutInput { effect, kinds, ledgers } => {
                let ledgers: Vec<_> = ledgers.iter().map(Key::to_string).collect();
                write!(f, "  leader plans without {kinds:?} and {ledgers:?}: {effect}")
            }
            Self::Written { effect, result, was_applied } => {
                write!(f, "  {effect}")?;
                write_outcome(f, effect, result, *was_applied)
            }
            Self::Audit(AuditRecord::LossCharged { loss, .. }) => {
                write!(f, "  charge {} as {:?}", loss.node, loss.cause)
            }
            Self::Audit(AuditRecord::SurgeStarted(pod, cause)) => write!(f, "  surge of {pod} starts: {cause:?}"),
            Self::Audit(AuditRecord::SurgeEnded(pod, reason)) => write!(f, "  surge of {pod} ends: {reason:?}"),
            Self::Audit(record) => write!(f, "  {record:?}"),
            Self::EntriesReverted { pool } => write!(f, "GitOps removes our entries from pool {pool}"),
            Self::NodeLost { node, reason: Some(reason), .. } => write!(f, "Karpenter disrupts {node} as {reason}"),
            Self::NodeLost { node, .. } => write!(f, "node {node} is lost involuntarily"),
            Self::DisruptionCancelled { node } => write!(f, "Karpenter cancels the disruption of {node}"),
            Self::EvictionRefused { pod, .. } => write!(f, "  webhook refuses the eviction of {pod}"),
            Self::PodRemoved(PodRemoval { pod, remover, was_last_ready, .. }) => {
                write!(f, "pod {pod} is removed by {remover:?}{}", if *was_last_ready { ": none is Ready" } else { "" })
            }
            Self::PodReady(pod) => write!(f, "pod {pod} is Ready"),
        }
    }
}

fn write_outcome(f: &mut fmt::Formatter<'_>, effect: &Effect, result: &EffectResult, was_applied: bool) -> fmt::Result {
    match (effect, result) {
        (_, EffectResult::PoolStored(pool)) => pool.list_our_budgets().try_for_each(|budget| {
            write!(f, " [{} {}", budget.nodes, budget.reasons.as_deref().unwrap_or_default().join("+"))?;
            let mut dates = budget.schedule.iter().chain(&budget.duration);
            dates.try_for_each(|text| write!(f, " {text}")).and_then(|()| write!(f, "]"))
        }),
        (Effect::PatchStatus(_, _, status), EffectResult::Succeeded(_)) => {
            status.state.iter().try_for_each(|state| write!(f, ": {state:?}"))
        }
        (Effect::WritePdb(change), EffectResult::Succeeded(_)) => match &**change {
            PdbChange::Create(_, terms) | PdbChange::Update(_, terms) => write!(f, ": {:?}", terms.bound),
            _ => Ok(()),
        },
        (_, EffectResult::Succeeded(_)) => Ok(()),
        _ => write!(f, ": {result:?}{}", if was_applied { ", but it was applied" } else { "" }),
    }
}

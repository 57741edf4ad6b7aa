//! What `status` knows, which is also its JSON. What a pool allows is read from the budgets that Karpenter sees.

use std::collections::BTreeSet;

use disruption_guard_crds::{
    duration,
    reason::Reason,
    status::{LimitedBy, State},
};
use disruption_guard_engine::{
    analysis::{
        text::join_truncated,
        verdict::{DrainAnalysis, LossAnalysis, Threat, compute_verdict, list_workload_views},
    },
    cache::{Claim, Guard, Kind, Namespace, Pool},
    effect::{Health, Limit, compute_timeline, find_tightest_limit},
    policy::{
        PolicyContext,
        pool::{PoolPlan, plan_pool},
        workload::{
            availability,
            drain_blockers::{DrainBlocker, DrainBlockers},
            pdbs::plan_pdbs,
        },
    },
    storage::{Cause, Key, Loss, ManualAction, Name, Trigger, WorkloadKey, names},
    time::{Span, Timestamp},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::{
    Format,
    source::{Input, Source},
};

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusOutput {
    pub time: Timestamp,
    /// Null if its lease could not be read.
    pub operator_running: Option<bool>,
    pub pools: Vec<PoolStatus>,
    pub guards: Vec<GuardSummary>,
    /// Those with fewer than half of their replicas Ready.
    pub workloads: Vec<WorkloadStatus>,
    pub unschedulable_pods: Vec<Key>,
    /// The workloads whose new pods the API server rejects for a reason other than a quota.
    pub rejected_pods: Vec<RejectionStatus>,
    pub unreadable: Vec<UnreadableObject>,
    /// For each workload, its verdict for each threat.
    pub verdicts: Vec<Value>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    pub name: Name,
    pub nodes: usize,
    pub drifted: usize,
    pub launching: usize,
    pub budgets: Vec<Allowed>,
    pub allowance: Option<AllowanceStatus>,
    /// The guards' blackouts and maintenance windows that close it now.
    pub windows: Vec<String>,
    pub holds: Vec<HoldStatus>,
    pub freezes: Vec<ManualAction>,
    pub windows_suspended: Option<ManualAction>,
    pub going: Vec<NodeStatus>,
    /// Nodes that Karpenter will not choose, the Drifted ones first.
    pub blocked: Vec<NodeStatus>,
    /// Newest first.
    pub losses: Vec<Loss>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowed {
    pub reason: Reason,
    /// Null when unlimited.
    #[serde(rename = "allowed")]
    pub nodes: Option<u32>,
    pub limited_by: Option<LimitedBy>,
    pub until: Option<Timestamp>,
    /// What the guards call for, if that is less and is not on the pool.
    pub unwritten: Option<u32>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct AllowanceStatus {
    /// The guard whose brake is the tightest.
    pub guard: Option<Key>,
    pub nodes: u32,
    pub within: String,
    pub left: u32,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldStatus {
    /// The pool whose losses began it.
    pub pool: Name,
    pub guards: BTreeSet<Key>,
    pub trigger: Trigger,
    pub since: Timestamp,
    pub earliest_end: Timestamp,
    pub latest_end: Timestamp,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub node: Name,
    /// Why it is going, or `Drifted` for one that waits to.
    pub reason: Option<Name>,
    pub since: Option<Timestamp>,
    pub pods: usize,
    pub blocked_by: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct GuardSummary {
    pub guard: Key,
    pub state: Option<State>,
    pub ready: bool,
    pub message: String,
    pub findings: u32,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct WorkloadStatus {
    #[serde(flatten)]
    pub key: WorkloadKey,
    pub ready: usize,
    pub replicas: u32,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct RejectionStatus {
    #[serde(flatten)]
    pub key: WorkloadKey,
    pub message: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct UnreadableObject {
    pub kind: &'static str,
    pub object: Key,
}

impl StatusOutput {
    pub fn new(input: &Input, source: &Source) -> Self {
        let (cache, context) = (input.engine.cache(), input.engine.get_context(source.get_time()));
        let blockers = DrainBlockers::new(&context);
        let pools = cache.pools.values().filter(|pool| source.includes_pool(cache, pool));
        let namespaces = cache
            .namespaces
            .iter()
            .filter(|(name, _)| source.includes_namespace(name) && cache.is_user_namespace(name));
        let (mut workloads, mut rejected_pods, mut unschedulable_pods) = (Vec::new(), Vec::new(), Vec::new());
        for (_, namespace) in namespaces.clone() {
            unschedulable_pods.extend(namespace.list_unschedulable_pods().map(|pod| pod.key.clone()));
            for workload in namespace.workloads.values().filter(|_| !cache.is_from_manifests) {
                if availability::compute_health(namespace, workload) != Health::Up {
                    let ready = namespace.list_pods_of(&workload.key.id).filter(|pod| pod.is_ready()).count();
                    workloads.push(WorkloadStatus { key: workload.key.clone(), ready, replicas: workload.replicas });
                }
                let rejection = workload.pod_rejection.as_ref().filter(|rejection| !rejection.is_quota());
                rejected_pods.extend(rejection.map(|rejection| RejectionStatus {
                    key: workload.key.clone(),
                    message: rejection.message.clone(),
                }));
            }
        }
        workloads.sort_by_key(|workload| workload.ready > 0);
        unschedulable_pods.sort();
        let unreadable = cache.unreadable.keys().filter(|(kind, key)| {
            !kind.is_namespaced() || *kind == Kind::ConfigMap || source.includes_namespace(&key.namespace)
        });
        // The table shows no verdict, and computing them takes longer than all the rest.
        let verdicts = namespaces.clone().filter(|_| source.output == Format::Json);
        let loss = LossAnalysis::new(cache);
        Self {
            time: context.now,
            operator_running: input.extras.lease_expires_at.map(|expiry| context.now < expiry),
            pools: pools.map(|pool| PoolStatus::new(&context, pool, &blockers)).collect(),
            guards: namespaces.flat_map(|(_, namespace)| &namespace.guards).map(GuardSummary::new).collect(),
            workloads,
            unschedulable_pods,
            rejected_pods,
            unreadable: unreadable
                .map(|(kind, key)| UnreadableObject { kind: kind.name(), object: key.clone() })
                .collect(),
            verdicts: verdicts.flat_map(|(name, namespace)| list_verdicts(&context, &loss, name, namespace)).collect(),
        }
    }
}

fn list_verdicts(context: &PolicyContext, loss: &LossAnalysis, name: &Name, namespace: &Namespace) -> Vec<Value> {
    let pdbs = plan_pdbs(context, namespace);
    let drain = DrainAnalysis::new(context.cache, namespace, &pdbs);
    let rows = list_workload_views(context.cache, name, namespace).map(|view| {
        let mut row = json!({"namespace": name, "kind": view.kind, "name": view.key.name});
        for (field, threat) in [
            ("drain", Threat::Drain),
            ("deadline", Threat::Deadline),
            ("nodeLoss", Threat::NodeLoss),
            ("zoneLoss", Threat::ZoneLoss),
        ] {
            row[field] = compute_verdict(&drain, loss, &view, threat).to_json();
        }
        row
    });
    rows.collect()
}

/// The text of each blocker of `node`, once.
fn describe_blockers(blockers: &DrainBlockers, node: &str) -> Vec<String> {
    let texts = blockers.list_drain_blockers(node).map(|blocker| match blocker {
        DrainBlocker::NodeAnnotation => format!("the node has {}", names::DO_NOT_DISRUPT),
        DrainBlocker::Surge(pod) => format!("pod {} waits for its replacement", pod.key),
        DrainBlocker::Pin(pod) => format!("pod {} is pinned by its guard", pod.key),
        DrainBlocker::DoNotDisrupt(pod) => format!("pod {} has {}", pod.key, names::DO_NOT_DISRUPT),
        DrainBlocker::ExhaustedPdb(_, pdb) => format!("PDB {} allows no eviction", pdb.key),
        DrainBlocker::MultiplePdbs(pod, pdbs) => {
            let names: BTreeSet<_> = pdbs.iter().map(|pdb| &pdb.key.name).collect();
            format!("pod {} is under the PDBs {}", pod.key, join_truncated(names))
        }
    });
    texts.collect::<BTreeSet<_>>().into_iter().collect()
}

impl GuardSummary {
    fn new(guard: &Guard) -> Self {
        let ready = guard.status.conditions.iter().find(|condition| condition.type_ == "Ready");
        let ready = ready.filter(|_| guard.status.observed_generation == Some(guard.generation));
        Self {
            guard: guard.key.clone(),
            state: guard.status.state,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            message: ready.map_or("the operator has not seen this spec".into(), |ready| ready.message.clone()),
            findings: guard.status.finding_count.unwrap_or(0),
        }
    }
}

/// What the pool's stored budgets allow for each reason. `plan` only supplies the causes.
pub fn list_allowed(context: &PolicyContext, pool: &Pool, plan: &PoolPlan) -> Vec<Allowed> {
    let stored =
        pool.budgets.iter().map(|budget| Limit::from_budget(budget, plan.ledger.size, context.get_planning_span()));
    let stored: Vec<_> = stored.collect();
    // Entries are rounded outwards to the minute, so one may be in effect a little before or after its cause.
    let written = plan.enforced.limits.iter().map(|limit| Limit {
        during: limit.during.as_ref().map(|during| during.iter().map(Span::round_to_minutes).collect()),
        ..limit.clone()
    });
    let written: Vec<_> = written.collect();
    let budgets = Reason::ALL.into_iter().filter_map(|reason| {
        let step = compute_timeline(&stored, reason, context.get_planning_span()).next()?;
        let matching = written.iter().filter(|limit| Some(limit.allowed) == step.allowed);
        let desired = find_tightest_limit(&plan.enforced.limits, reason, context.now).map(|limit| limit.allowed);
        Some(Allowed {
            reason,
            nodes: step.allowed,
            limited_by: find_tightest_limit(matching, reason, context.now).map(|limit| limit.source),
            until: Some(step.span.end).filter(|end| *end != context.get_planning_span().end),
            unwritten: desired.filter(|desired| step.allowed.is_none_or(|allowed| *desired < allowed)),
        })
    });
    budgets.collect()
}

impl PoolStatus {
    fn new(context: &PolicyContext, pool: &Pool, blockers: &DrainBlockers) -> Self {
        let (cache, plan) = (context.cache, plan_pool(context, pool));
        let claims = cache.list_claims_of(&pool.name);
        let is_going = |claim: &&Claim| claim.is_being_removed();
        let build_node = |claim: &Claim, reason: Option<Name>, since| {
            let node = claim.node.clone().unwrap_or_else(|| claim.name.clone());
            let pods = cache.list_pods_on(&node).filter(|pod| pod.is_evictable()).count();
            NodeStatus { blocked_by: describe_blockers(blockers, &node), node, reason, since, pods }
        };
        let going = claims.clone().filter(is_going).map(|claim| {
            let charged = plan.ledger.losses.iter().rfind(|loss| loss.claim == claim.name);
            let cause = || charged.map_or(Cause::Deleted, |loss| loss.cause).name().into();
            let (reason, since) = claim.disruption.clone().unzip();
            build_node(claim, Some(reason.unwrap_or_else(cause)), since.or(claim.deleted_at()))
        });
        let staying = claims.clone().filter(|claim| !is_going(claim));
        let blocked = staying
            .clone()
            .map(|claim| build_node(claim, claim.drifted_since.map(|_| "Drifted".into()), claim.drifted_since));
        let mut blocked: Vec<_> = blocked.filter(|node| !node.blocked_by.is_empty()).collect();
        blocked.sort_by_key(|node| node.since.is_none());

        let holds = context
            .state
            .list_holds()
            .filter(|(_, hold)| hold.is_active(context.now) && plan.guards.iter().any(|key| hold.guards.contains(key)));
        let holds = holds.map(|(origin, hold)| HoldStatus {
            pool: origin.clone(),
            guards: hold.guards.clone(),
            trigger: hold.trigger,
            since: hold.since,
            earliest_end: hold.earliest_end,
            latest_end: hold.end,
        });
        Self {
            name: pool.name.clone(),
            nodes: claims.clone().filter(|claim| claim.initialized_at.is_some()).count(),
            drifted: claims.clone().filter(|claim| claim.drifted_since.is_some()).count(),
            launching: staying.filter(|claim| claim.initialized_at.is_none()).count(),
            budgets: list_allowed(context, pool, &plan),
            allowance: plan.enforced.allowance.map(|allowance| AllowanceStatus {
                guard: plan.enforced.allowance_owner.clone(),
                nodes: allowance.nodes,
                within: duration::format(allowance.within),
                left: allowance.remaining,
            }),
            windows: list_active_windows(context, &plan),
            holds: holds.collect(),
            going: going.collect(),
            blocked,
            losses: plan.ledger.losses.iter().rev().cloned().collect(),
            freezes: plan.manual_actions.freezes,
            windows_suspended: plan.manual_actions.windows_suspended,
        }
    }
}

fn list_active_windows(context: &PolicyContext, plan: &PoolPlan) -> Vec<String> {
    let guards = plan.guards.iter().filter_map(|key| context.cache.find_guard(key));
    let mut windows = Vec::new();
    for guard in guards.filter(|guard| guard.policy.has_windows() && context.cache.enforces(guard)) {
        let closures = context.get_closed_spans(guard);
        let current = guard
            .policy
            .blackouts
            .iter()
            .zip(&closures.spans_by_blackout)
            .filter(|(_, spans)| spans.find_containing(context.now).is_some());
        windows.extend(current.map(|(window, _)| format!("blackout {} of guard {}", window.name, guard.key)));
        if Reason::ALL.iter().any(|reason| closures.outside_maintenance(*reason).find_containing(context.now).is_some())
        {
            windows.push(format!("outside the maintenance windows of guard {}", guard.key));
        }
    }
    windows
}

//! Combines everything that is decided about one pool.
//!
//! Karpenter applies the smallest active budget, so of several guards the tightest wins. A stale or unreadable input
//! looks like a pool that needs fewer limits, so a plan made from one keeps every limit that is already stored.

use std::collections::BTreeMap;

use disruption_guard_crds::{
    reason::{Reason, Reasons},
    status::{KeptBy, LimitedBy},
};
use jiff::SignedDuration;

use super::{
    brake::{self, Allowance, BrakeLimits},
    expiry::{self, Rotations},
    holds,
    launch_ahead::{self, LaunchAhead},
    losses, reach,
    tenancy::{self, Grant, WindowRequest, WindowTruncation},
};
use crate::{
    cache::{Guard, Kind, Pool},
    effect::{
        DesiredLimits, Entries, Limit, backdate_span, build_freeze_limit, find_tightest_limit, list_stored_limits,
    },
    policy::PolicyContext,
    storage::{Key, Ledger, Loss, ManualActions, Name, WriteFailure},
    time::{Spans, Timestamp},
};

/// The kinds without which a pool cannot be planned.
pub const POOL_INPUT_KINDS: [Kind; 6] = [Kind::ConfigMap, Kind::Guard, Kind::Pod, Kind::Node, Kind::Claim, Kind::Pool];

/// How long losses count on a pool that no brake reaches, so that a guard which arrives finds them.
const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug)]
pub struct PoolPlan {
    /// The guards that reach the pool, in order of precedence.
    pub guards: Vec<Key>,
    pub ledger: Ledger,
    /// The losses that this plan has entered in the ledger.
    pub new_losses: Vec<Loss>,
    pub manual_actions: ManualActions,
    pub desired: DesiredLimits,
    pub entries: Entries,
    /// The limits from the guards that enforce.
    pub enforced: PoolLimits,
    /// The limits if every guard enforced. `None` if none only observes.
    pub observed: Option<PoolLimits>,
    /// Nodes to pin (true) or unpin (false), on a pool that refuses writes.
    pub node_pins: Vec<(Name, bool)>,
    pub kept_by: KeptBy,
}

/// The limits that a set of guards puts on a pool.
#[derive(Clone, Debug)]
pub struct PoolLimits {
    /// Ours, and the pool's own budgets.
    pub limits: Vec<Limit>,
    pub allowance: Option<Allowance>,
    /// The guard whose brake sets `allowance`.
    pub allowance_owner: Option<Key>,
    pub is_drift_slowed: bool,
    /// The guards whose windows are not applied in full.
    pub truncations: BTreeMap<Key, WindowTruncation>,
    pub rotations: Rotations,
    pub launch_ahead: LaunchAhead,
    tenant_grants: [Grant; 3],
}

impl PoolLimits {
    pub fn is_limited_by(&self, source: LimitedBy, now: Timestamp) -> bool {
        self.limits.iter().any(|limit| limit.source == source && limit.is_active(now))
    }

    pub fn list_our_limits(&self) -> impl Iterator<Item = &Limit> + Clone {
        self.limits.iter().filter(|limit| limit.source != LimitedBy::PoolBudget)
    }
}

impl PoolPlan {
    /// Returns the limits that a guard's status shows, by whether that guard `enforces`.
    pub fn get_limits(&self, enforces: bool) -> &PoolLimits {
        self.observed.as_ref().filter(|_| !enforces).unwrap_or(&self.enforced)
    }
}

pub fn plan_pool(context: &PolicyContext, pool: &Pool) -> PoolPlan {
    let PolicyContext { cache, now, .. } = *context;
    let stored = context.state.ledgers.get(&pool.name);
    let mut ledger =
        stored.map_or_else(|| Ledger { pool: pool.name.clone(), ..Ledger::default() }, |stored| Ledger::clone(stored));
    let guards = reach::update_reach(context, pool, &mut ledger.reach);
    let period = guards.iter().filter_map(|guard| Some(tenancy::get_brake(cache, guard)?.within)).max();
    let period = period.unwrap_or(DEFAULT_PERIOD);
    let new_losses = losses::update_losses(context, &mut ledger, period);
    holds::update_holds(context, pool, &guards, &mut ledger);
    losses::prune_ledger(context, &mut ledger, period);

    let manual_actions =
        if pool.is_opted_out() { ManualActions::default() } else { pool.manual_actions.retain_active(now) };
    manual_actions
        .freezes
        .iter()
        .chain(&manual_actions.hold_released)
        .chain(&manual_actions.windows_suspended)
        .for_each(|action| context.requeue_at(action.end));
    let enforcing: Vec<_> = guards.iter().copied().filter(|guard| cache.enforces(guard)).collect();
    let enforced = compute_pool_limits(context, pool, &enforcing, &ledger, &manual_actions);
    let observed =
        (enforcing.len() < guards.len()).then(|| compute_pool_limits(context, pool, &guards, &ledger, &manual_actions));
    for (reason, grant) in Reason::ALL.into_iter().zip(&enforced.tenant_grants) {
        grant.record(reason, &mut ledger, now);
    }

    let mut desired =
        DesiredLimits { limits: enforced.list_our_limits().cloned().collect(), ..DesiredLimits::default() };
    for guard in enforcing.iter().filter(|guard| guard.policy.has_windows()) {
        desired
            .windows_by_namespace
            .entry(guard.key.namespace.clone())
            .or_default()
            .push(context.get_closed_spans(guard));
    }
    let is_input_incomplete = cache.find_stale_kind(&POOL_INPUT_KINDS).is_some()
        || cache.is_unreadable(Kind::ConfigMap, &cache.get_ledger_key(&pool.name))
        || ledger.reach.keys().any(|guard| cache.is_unreadable(Kind::Guard, guard));
    if is_input_incomplete && !pool.is_opted_out() {
        desired.limits.extend(list_stored_limits(pool, now));
    }
    let entries = desired.fit_budget_entries(pool, now);
    let annotates = cache.settings.annotate_nodes && matches!(ledger.write_failure, Some(WriteFailure::Refused(_)));
    let kept_by = match ledger.write_failure {
        _ if annotates => KeptBy::NodeAnnotations,
        _ if cache.settings.observe_only => KeptBy::Nothing,
        Some(_) => KeptBy::Nothing,
        None => cache.admission.kept_by,
    };
    let is_closed = Reasons::EVICTING.iter().any(|reason| {
        find_tightest_limit(enforced.list_our_limits(), reason, now).is_some_and(|limit| limit.allowed == 0)
    });
    let node_pins = list_node_pin_changes(context, pool, (annotates && is_closed).then_some(&enforcing));
    let guards = guards.iter().map(|guard| guard.key.clone()).collect();
    PoolPlan { guards, ledger, new_losses, manual_actions, desired, entries, enforced, observed, node_pins, kept_by }
}

/// The ledger of a pool that has been deleted. It is kept while its holds close the other pools of their guards.
pub fn plan_deleted_pool(context: &PolicyContext, ledger: &Ledger) -> Option<Ledger> {
    let mut ledger = ledger.clone();
    holds::end_holds(context, None, &mut ledger);
    ledger.reach.clear();
    (!ledger.holds.is_empty()).then_some(ledger)
}

fn compute_pool_limits(
    context: &PolicyContext,
    pool: &Pool,
    guards: &[&Guard],
    ledger: &Ledger,
    manual_actions: &ManualActions,
) -> PoolLimits {
    let PolicyContext { cache, now, .. } = *context;
    let BrakeLimits { mut limits, allowance, owner: allowance_owner, is_drift_slowed } =
        brake::compute_limits(context, guards, ledger);
    limits.extend(manual_actions.freezes.iter().map(build_freeze_limit));
    limits.extend(
        pool.list_user_budgets().map(|budget| Limit::from_budget(budget, ledger.size, context.get_planning_span())),
    );

    let with_windows = guards.iter().filter(|guard| guard.policy.has_windows());
    let closed_spans: Vec<_> = with_windows.map(|guard| (*guard, context.get_closed_spans(guard))).collect();
    let suspended: Spans =
        manual_actions.windows_suspended.iter().map(|action| backdate_span(action.start, action.end)).collect();
    let mut truncations = BTreeMap::new();
    let tenant_grants = Reason::ALL.map(|reason| {
        let requests = closed_spans.iter().flat_map(|(guard, closed_spans)| {
            [(closed_spans.blackouts(reason), false), (closed_spans.outside_maintenance(reason), true)]
                .map(|(spans, is_maintenance)| WindowRequest { guard, spans, is_maintenance })
        });
        let (tenants, platform): (Vec<_>, Vec<_>) =
            requests.filter(|request| !request.spans.is_empty()).partition(|request| cache.is_tenant(request.guard));
        let grant = tenancy::grant_windows(context, &tenants, ledger, reason, &mut truncations);
        let platform = platform.iter().flat_map(|request| request.spans.list_after(now));
        let closed: Spans = grant.closed.subtract(&suspended).list_after(now).chain(platform).collect();
        closed.find_next_edge(now).into_iter().for_each(|edge| context.requeue_at(edge));
        limits.extend(
            (!closed.is_empty()).then(|| Limit::dated(LimitedBy::Window, 0, Reasons::default().with(reason), closed)),
        );
        grant
    });
    let rotations = expiry::plan_rotations(context, pool, &closed_spans, &limits, allowance);
    let launch_ahead =
        allowance.and_then(|allowance| launch_ahead::plan_launch_ahead(context, pool, ledger, &limits, allowance));
    let launch_ahead = launch_ahead.unwrap_or_default();
    limits.extend(launch_ahead.empty_node_limit.clone());
    PoolLimits {
        limits,
        allowance,
        allowance_owner,
        is_drift_slowed,
        truncations,
        rotations,
        launch_ahead,
        tenant_grants,
    }
}

/// Pins every node that runs a pod of `closing_guards`. With `None`, unpins every node.
fn list_node_pin_changes(
    context: &PolicyContext,
    pool: &Pool,
    closing_guards: Option<&Vec<&Guard>>,
) -> Vec<(Name, bool)> {
    let nodes =
        context.cache.list_claims_of(&pool.name).filter_map(|claim| context.cache.find_node(claim.node.as_ref()?));
    let changes = nodes.filter_map(|node| {
        let is_desired = closing_guards.is_some_and(|guards| {
            guards.iter().any(|guard| reach::covers_node(context.cache, guard, pool, &node.name))
        });
        // A node under its owner's own annotation is left as it is.
        let differs = if is_desired { !node.has_do_not_disrupt } else { node.is_pinned };
        differs.then(|| (node.name.clone(), is_desired))
    });
    changes.collect()
}

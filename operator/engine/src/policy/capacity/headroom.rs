//! Reserves spare capacity with placeholder pods.
//!
//! Karpenter launches a node only once a pod is pending, and consolidates unused capacity away, so a displaced pod
//! waits for a whole launch. Low-priority placeholders keep that capacity, and a real pod preempts one at once.
//! Workloads are grouped by placement, and each group gets one set of placeholders.

use std::collections::BTreeMap;

use disruption_guard_crds::{
    amount::Amount,
    policy::{Headroom, Problem, Size},
    spec::Spread,
};
use jiff::SignedDuration;

use crate::{
    cache::{ClusterCache, Guard, HeadroomLimits, Namespace, Phase, Placement, Resources, Workload},
    effect::PlaceholderSet,
    policy::{PolicyContext, pool::holds},
    storage::{Scale, WorkloadId, names},
    time::{Ambiguity, DAY, Span, list_occurrences},
};

/// The priority of the chart's PriorityClass.
pub const PRIORITY: i32 = -10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeadroomPlan {
    pub sets: Vec<PlaceholderSet>,
    /// The workloads that an entry selects, and that placeholders cannot help.
    pub ineffective: BTreeMap<WorkloadId, IneffectiveReason>,
    /// The reductions that the administrator's limits have made.
    pub excesses: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IneffectiveReason {
    NeverPreempts,
    PriorityTooLow,
    NoRequests,
    /// Its node selector names a pool that guards may not touch.
    PoolExcluded,
}

/// The placeholders that `guard` should have. The namespace's older guards use its limits first.
pub fn plan_headroom(context: &PolicyContext, guard: &Guard) -> HeadroomPlan {
    let namespace = context.cache.namespaces.get(&guard.key.namespace);
    let Some(namespace) = namespace
        .filter(|_| !guard.policy.headroom.is_empty() && context.cache.is_user_namespace(&guard.key.namespace))
    else {
        return HeadroomPlan::default();
    };
    let mut plan = plan_unlimited_headroom(context, namespace, guard);
    if context.cache.is_tenant(guard) {
        let mut remaining = context.cache.settings.limits.headroom.clone();
        let older = namespace.guards.iter().take_while(|other| other.key != guard.key);
        for other in older.filter(|other| context.cache.enforces(other)) {
            apply_limits(&mut plan_unlimited_headroom(context, namespace, other), &mut remaining);
        }
        apply_limits(&mut plan, &mut remaining);
    }
    plan
}

fn plan_unlimited_headroom(context: &PolicyContext, namespace: &Namespace, guard: &Guard) -> HeadroomPlan {
    let mut plan = HeadroomPlan::default();
    let stored = context.cache.list_placeholders().filter(|(_, placeholder)| placeholder.guard == guard.key);
    let stored: BTreeMap<_, _> = stored.flat_map(|(_, placeholder)| &placeholder.peaks).collect();
    let mut largest = BTreeMap::<&Placement, PlaceholderSet>::new();
    for entry in &guard.policy.headroom {
        let mut groups = BTreeMap::<&Placement, Vec<SizedWorkload>>::new();
        let selects = |workload: &&Workload| {
            guard.policy.selector.matches(workload.labels()) && entry.selector.matches(workload.labels())
        };
        for workload in namespace.workloads.values().map(AsRef::as_ref).filter(selects) {
            match SizedWorkload::new(context.cache, namespace, workload, entry.spread) {
                Ok(sized) => groups.entry(&workload.spec.placement).or_default().push(sized),
                Err(reason) => drop(plan.ineffective.insert(workload.key.id.clone(), reason)),
            }
        }
        if !is_active(context, guard, entry) {
            continue;
        }
        for (placement, workloads) in groups {
            let mut set = compute_placeholder_set(context, entry, placement, &workloads, &stored);
            if let Some(mut other_set) = largest.remove(placement) {
                if compute_weight(&other_set) >= compute_weight(&set) {
                    std::mem::swap(&mut set, &mut other_set);
                }
                set.peaks.extend(other_set.peaks);
            }
            largest.insert(placement, set);
        }
    }
    plan.sets = largest.into_values().filter(|set| set.count > 0 || !set.peaks.is_empty()).collect();
    plan
}

fn is_active(context: &PolicyContext, guard: &Guard, entry: &Headroom) -> bool {
    let is_in_window = entry.during.as_ref().is_none_or(|window| {
        let spans = list_occurrences(window, Ambiguity::Wide, Span::new(context.now, context.now + DAY));
        context.requeue_at(
            spans.find_next_edge(context.now).map_or(context.now + DAY, |edge| edge.min(context.now + DAY)),
        );
        spans.find_containing(context.now).is_some()
    });
    is_in_window && (!entry.while_braking || holds::find_active_hold(context, guard).is_some())
}

struct SizedWorkload<'a> {
    workload: &'a Workload,
    requests: Resources,
    /// The number of its pods that are bound to a node, including terminating ones.
    bound_pod_count: u32,
}

impl<'a> SizedWorkload<'a> {
    fn new(
        cache: &ClusterCache,
        namespace: &Namespace,
        workload: &'a Workload,
        spread: Spread,
    ) -> Result<Self, IneffectiveReason> {
        let pods = namespace.list_pods_of(&workload.key.id).filter(|pod| pod.phase != Phase::Finished);
        // Admission adds sidecars, default requests and the priority to pods, so the template alone is incomplete.
        let specs = || pods.clone().map(|pod| &pod.spec).chain([&workload.spec]);
        let mut requests = Resources::default();
        specs().for_each(|spec| requests.raise_to(&spec.requests));
        let named_pool =
            workload.spec.placement.node_selector.get(names::NODE_POOL).and_then(|name| cache.pools.get(name));
        if named_pool.is_some_and(|pool| !cache.is_guardable(pool)) {
            Err(IneffectiveReason::PoolExcluded)
        } else if specs().any(|spec| spec.never_preempts) {
            Err(IneffectiveReason::NeverPreempts)
        } else if specs().any(|spec| spec.priority.is_some_and(|priority| priority <= PRIORITY)) {
            Err(IneffectiveReason::PriorityTooLow)
        } else if requests.is_zero() && spread != Spread::Node {
            Err(IneffectiveReason::NoRequests)
        } else {
            let bound_pod_count = pods.filter(|pod| pod.node.is_some()).count().try_into().unwrap_or(u32::MAX);
            Ok(Self { workload, requests, bound_pod_count })
        }
    }

    /// Returns the workload's maximum replica count within `period`, if that exceeds its current count.
    fn find_peak(&self, context: &PolicyContext, period: SignedDuration, stored: Option<&Scale>) -> Option<Scale> {
        let scales = context
            .state
            .get_scale_history(&self.workload.key)
            .iter()
            .chain(stored)
            .filter(|scale| scale.replicas > self.workload.replicas);
        scales
            .filter(|scale| context.is_before(scale.until + period))
            .max_by_key(|scale| (scale.replicas, scale.until))
            .copied()
    }
}

fn compute_placeholder_set(
    context: &PolicyContext,
    entry: &Headroom,
    placement: &Placement,
    workloads: &[SizedWorkload],
    stored: &BTreeMap<&String, &Scale>,
) -> PlaceholderSet {
    let (mut requests, mut needed, mut peaks) = (Resources::default(), Resources::default(), BTreeMap::new());
    for sized @ SizedWorkload { workload, .. } in workloads {
        requests.raise_to(&sized.requests);
        let pods = match entry.size {
            Size::Fixed(_) => workload.replicas,
            Size::HoldPeak(period) => {
                let name = workload.key.id.to_string();
                let Some(peak) = sized.find_peak(context, period, stored.get(&name).copied()) else { continue };
                peaks.insert(name, peak);
                // A placeholder that is created before the removed pod has terminated would launch a node.
                peak.replicas.saturating_sub(workload.replicas.max(sized.bound_pod_count))
            }
        };
        needed.add(&sized.requests, pods.into());
    }
    let count_for_percent = |percent: u32| {
        let sizes = requests.iter().filter(|(_, per_pod)| *per_pod > 0);
        let counts = sizes.map(|(resource, per_pod)| {
            (u128::from(needed.get(resource).unsigned_abs()) * u128::from(percent))
                .div_ceil(u128::from(per_pod.unsigned_abs()) * 100)
        });
        counts.max().unwrap_or(0).try_into().unwrap_or(u32::MAX)
    };
    let count = match entry.size {
        Size::Fixed(Amount::Count(count)) => count,
        Size::Fixed(Amount::Percent(percent)) => count_for_percent(percent),
        Size::HoldPeak(_) => count_for_percent(100),
    };
    PlaceholderSet {
        entry: entry.name.clone(),
        placement: placement.clone(),
        requests,
        count,
        spread: entry.spread,
        peaks,
        launch_ahead_for: None,
    }
}

/// Returns a sort key for the capacity that `set` reserves.
fn compute_weight(set: &PlaceholderSet) -> (i64, i64, u32) {
    let total = |resource| set.requests.get(resource).saturating_mul(set.count.into());
    (total("cpu"), total("memory"), set.count)
}

/// Reduces `plan` to fit `remaining`, and subtracts the result from `remaining`.
fn apply_limits(plan: &mut HeadroomPlan, remaining: &mut HeadroomLimits) {
    for set in &mut plan.sets {
        let mut report_excess =
            |detail: String| plan.excesses.push(Problem::new("spec.headroom", format!("{:?} {detail}", set.entry)));
        if let Some((resource, _)) = set.requests.iter().find(|(resource, _)| !remaining.allows(resource)) {
            report_excess(format!(
                "would hold {resource}, which the administrator does not allow; those placeholders are not made"
            ));
            set.count = 0;
        }
        let (cpu, memory) = (set.requests.get("cpu"), set.requests.get("memory"));
        let count_fitting = |available: i64, per_pod: i64| {
            available.checked_div(per_pod.max(0)).map_or(u32::MAX, |count| count.max(0).try_into().unwrap_or(u32::MAX))
        };
        let nodes = if set.spread == Spread::Node { remaining.nodes } else { u32::MAX };
        let max_count = remaining
            .pods
            .min(nodes)
            .min(count_fitting(remaining.cpu.0, cpu))
            .min(count_fitting(remaining.memory.0, memory));
        if max_count < set.count {
            report_excess(format!(
                "needs {} placeholders, and the namespace's limit leaves room for {max_count}",
                set.count
            ));
            set.count = max_count;
        }
        remaining.pods -= set.count;
        remaining.nodes -= if set.spread == Spread::Node { set.count } else { 0 };
        remaining.cpu.0 = remaining.cpu.0.saturating_sub(cpu.saturating_mul(set.count.into()));
        remaining.memory.0 = remaining.memory.0.saturating_sub(memory.saturating_mul(set.count.into()));
    }
}

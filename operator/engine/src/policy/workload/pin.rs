//! Keeps Karpenter off a single replica that cannot run twice.
//!
//! Karpenter does not choose a node with a `do-not-disrupt` pod, but it also never finishes draining one, so a
//! permanent annotation would wedge expiry and manual deletion. Our pin is therefore removed once the node is being
//! deleted, or is Drifted in a maintenance window.

use disruption_guard_crds::{reason::Reason, spec::Singletons};

use crate::{
    cache::{Guard, Namespace, Node, Pod},
    effect::PodAction,
    policy::PolicyContext,
};

/// The write that makes the pin of `pod` match its guard's policy. A user's own `do-not-disrupt: "true"` is left alone.
pub fn plan_pin(context: &PolicyContext, namespace: &Namespace, pod: &Pod) -> Option<PodAction> {
    if should_pin(context, namespace, pod) {
        (!pod.has_do_not_disrupt()).then_some(PodAction::Pin)
    } else {
        (pod.is_pinned() && pod.is_active()).then_some(PodAction::Unpin)
    }
}

fn should_pin(context: &PolicyContext, namespace: &Namespace, pod: &Pod) -> bool {
    let cache = context.cache;
    let workload = pod.workload().and_then(|id| namespace.find_workload(id)).filter(|workload| workload.replicas == 1);
    let Some((guard, policy)) = workload.and_then(|workload| cache.find_enforced_policy(namespace, workload)) else {
        return false;
    };
    if policy.singletons != Singletons::Pin || !pod.is_active() {
        return false;
    }
    let name = pod.node.as_deref().unwrap_or_default();
    let (claim, node) = (cache.find_claim_on(name), cache.find_node(name));
    let pool = node.and_then(Node::pool).and_then(|pool| cache.pools.get(pool));
    let is_excluded = pool.is_some_and(|pool| !cache.is_guardable(pool));
    let is_deleting = claim.is_some_and(|claim| claim.deletion.is_some() || claim.is_rebooting)
        || node.is_some_and(|node| node.deletion.is_some());
    let is_due = claim.is_some_and(|claim| claim.drifted_since.is_some()) && is_in_maintenance(context, guard);
    !is_excluded && !is_deleting && !is_due
}

fn is_in_maintenance(context: &PolicyContext, guard: &Guard) -> bool {
    let has_window = guard.policy.maintenance_windows.iter().any(|window| window.reasons.contains(Reason::Drifted));
    has_window && !context.get_closed_spans(guard).is_closed(Reason::Drifted, context.now)
}

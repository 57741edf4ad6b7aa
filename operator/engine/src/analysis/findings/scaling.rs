//! Checks for scaling that removes and relaunches nodes. The fix for an HPA that KEDA owns names the ScaledObject.

use disruption_guard_crds::duration;
use jiff::SignedDuration;

use super::{
    Code,
    finding::{FindingList, ObjectRef, format_selector},
    scope::Scope,
};
use crate::{
    cache::{Autoscaler, Kind, Workload},
    policy::PolicyContext,
};

const FLAPPING_PERIOD: SignedDuration = SignedDuration::from_mins(30);
const MIN_STABILIZATION_SECONDS: u32 = 60;

/// Returns the minimum and maximum replica count within `FLAPPING_PERIOD`, if the count has changed direction twice,
/// each time by at least two pods and 25%.
pub(super) fn find_oscillation(context: &PolicyContext, workload: &Workload) -> Option<(u32, u32)> {
    let recent = context
        .state
        .get_scale_history(&workload.key)
        .iter()
        .filter(|scale| context.is_before(scale.until + FLAPPING_PERIOD));
    let replicas = recent.map(|scale| scale.replicas).chain([workload.replicas]);
    let (mut extremum, mut is_rising, mut segment_count) = (replicas.clone().next()?, None, 0);
    for next in replicas.clone() {
        let is_increase = next > extremum;
        if is_rising == Some(is_increase) {
            extremum = next;
        } else if next.abs_diff(extremum) >= 2.max(next.max(extremum).div_ceil(4)) {
            (extremum, is_rising, segment_count) = (next, Some(is_increase), segment_count + 1);
        }
    }
    replicas.clone().min().zip(replicas.max()).filter(|_| segment_count >= 3)
}

pub(super) fn check_scaling(scope: &Scope, findings: &mut FindingList) {
    for workload in scope.list_workloads() {
        let autoscaler = scope.namespace.find_autoscaler(&workload.key.id);
        let subject = || {
            let of_workload = scope.get_object_ref(workload);
            let Some(autoscaler) = autoscaler else { return of_workload };
            let ignored = [Some(&autoscaler.ignored), Some(&workload.ignored)];
            ObjectRef { kind: Kind::Autoscaler.name(), key: autoscaler.key.clone(), ignored }
        };
        if let Some((low, high)) = find_oscillation(scope.context, workload) {
            let (id, period) = (&workload.key.id, duration::format(FLAPPING_PERIOD));
            let headroom_fix = format!(
                "add to its guard's spec: headroom: [{{holdPeak: {period}, selector: {}}}]",
                format_selector(&workload.selector)
            );
            findings.add(
                Code::HpaFlapping,
                &subject(),
                format!("{id} has swung between {low} and {high} replicas within {period}, so nodes are removed and launched again"),
                autoscaler.map_or(headroom_fix.clone(), |autoscaler| format!("{}; or {headroom_fix}", format_stabilization_fix(autoscaler, 900))),
            );
        }
        let Some(autoscaler) = autoscaler.filter(|autoscaler| autoscaler.min_replicas < autoscaler.max_replicas) else {
            continue;
        };
        if let Some(seconds) = autoscaler.scale_down_window_seconds.filter(|window| *window < MIN_STABILIZATION_SECONDS)
        {
            let message =
                format!("it scales down after {seconds}s of low load, so a short dip costs pods and then their nodes");
            findings.add(Code::HpaNoStabilization, &subject(), message, format_stabilization_fix(autoscaler, 300));
        }
    }
}

fn format_stabilization_fix(autoscaler: &Autoscaler, seconds: u32) -> String {
    let setting = format!("behavior.scaleDown.stabilizationWindowSeconds: {seconds}");
    match &autoscaler.scaled_object {
        Some(name) => format!("in ScaledObject {name}, set spec.advanced.horizontalPodAutoscalerConfig.{setting}"),
        None => format!("set spec.{setting}"),
    }
}

//! Renders each workload's drain verdict as findings, with a fix for each reason.

use std::collections::BTreeSet;

use super::{
    Code,
    finding::{FindingList, ObjectRef, format_new_guard, format_selector},
    scope::Scope,
};
use crate::{
    analysis::verdict::{ExposureReason, PinDefect, Verdict, WorkloadView},
    cache::{IneffectivePin, Owner, Pod},
    policy::workload::surge,
    storage::{Key, WorkloadId},
};

pub(super) fn check_workload<'a>(
    scope: &Scope<'a>,
    view: &WorkloadView<'a>,
    verdict: &Verdict,
    served: &BTreeSet<&WorkloadId>,
    findings: &mut FindingList,
) {
    let subject = get_object_ref(scope, view);
    let rejection =
        view.workload.and_then(|workload| workload.pod_rejection.as_ref()).filter(|rejection| !rejection.is_quota());
    if let Some(rejection) = rejection {
        let fix = "restore the admission webhook or policy that the message names, or change the pods so that it accepts them";
        findings.add(Code::PodsRejected, &subject, ExposureReason::PodsRejected(&rejection.message).to_string(), fix);
    }
    let mut is_gap_reported = false;
    // A reason that would remain if the guard enforced comes last, and is the more useful to report.
    for reason in verdict.reasons().iter().rev() {
        let (code, fix) = match reason {
            ExposureReason::ToleratesDrain => {
                (Code::DrainBypassed, "give each toleration the key of the taint that it is meant for".into())
            }
            ExposureReason::GraceExceedsPool { pool, .. } => {
                let fix = format!(
                    "set terminationGracePeriodSeconds well below {}, or raise the pool's terminationGracePeriod",
                    pool.as_secs()
                );
                (Code::DrainBypassed, fix)
            }
            ExposureReason::PinOverridden => (
                Code::PinDefeated,
                "run it on a pool with no terminationGracePeriod, or confine Drifted to a guard's maintenance window"
                    .into(),
            ),
            ExposureReason::NoReadinessGate(_) => {
                let fix = format!(
                    "kubectl label namespace {} elbv2.k8s.aws/pod-readiness-gate-inject=enabled, then restart its pods",
                    scope.name
                );
                (Code::NoReadinessGate, fix)
            }
            ExposureReason::QuotaFull(shortage) => {
                let target = shortage.map_or("the namespace's ResourceQuota".into(), |(quota, resource)| {
                    format!("spec.hard[{resource:?}] of ResourceQuota {quota}")
                });
                findings.add(
                    Code::QuotaNoSurgeRoom,
                    &subject,
                    format!("{reason}, so a drain leaves a gap"),
                    format!("raise {target} by one pod's worth"),
                );
                continue;
            }
            ExposureReason::PdbTooLoose { is_reported_on_pdb: false, .. } => (
                Code::PdbTooLoose,
                "lower podBudget.maxUnavailable in its guard, or give it a PDB that matches only its own pods".into(),
            ),
            // A guard's own status already says that it observes.
            ExposureReason::GuardObserves if scope.guard.is_some_and(|guard| !scope.context.cache.enforces(guard)) => {
                continue;
            }
            ExposureReason::NoGuard
            | ExposureReason::GuardObserves
            | ExposureReason::PdbDisabled
            | ExposureReason::PdbConflict
            | ExposureReason::UnsupportedKind
            | ExposureReason::SurgeUnsupported(_)
            | ExposureReason::NamespaceExempt => {
                if !std::mem::replace(&mut is_gap_reported, true) {
                    report_gap(scope, view, reason, served, findings);
                }
                continue;
            }
            // These are accepted, are transient, or have a finding on the object that causes them.
            _ => continue,
        };
        findings.add(code, &subject, reason.to_string(), fix);
    }
}

/// Reports a workload that has no PDB, or a single replica that is neither surged nor pinned.
fn report_gap<'a>(
    scope: &Scope<'a>,
    view: &WorkloadView<'a>,
    reason: &ExposureReason,
    served: &BTreeSet<&WorkloadId>,
    findings: &mut FindingList,
) {
    let (subject, Key { namespace, name }) = (get_object_ref(scope, view), &view.key);
    let Some(workload) = view.workload else {
        // A Job's pods run to completion, so they need no PDB.
        if view.replicas > 1 && view.kind != "Job" {
            let message =
                format!("no PDB covers the pods of this {}, and a guard writes none for that kind", view.kind);
            let fix =
                format!("kubectl create pdb {name} -n {namespace} --min-available=1 --selector=<its pods' labels>");
            findings.warn(Code::PdbMissing, &subject, message, fix);
        }
        return;
    };
    let pin = format!("overrides: [{{selector: {}, singletons: Pin}}]", format_selector(&workload.selector));
    let unsupported =
        surge::find_unsupported_reason(workload).filter(|_| view.replicas == 1).map(ExposureReason::SurgeUnsupported);
    let fix = match reason {
        ExposureReason::NoGuard if unsupported.is_some() => format_new_guard(namespace, &format!("{{{pin}}}")),
        ExposureReason::NoGuard if view.replicas == 1 => {
            format!("run two replicas, or {}", format_new_guard(namespace, "{}"))
        }
        ExposureReason::NoGuard => format_new_guard(namespace, "{}"),
        ExposureReason::GuardObserves => {
            "set spec.mode: Enforce in its guard, and the chart's observeOnly=false".into()
        }
        ExposureReason::PdbDisabled => "set podBudget.enabled: true in its guard".into(),
        ExposureReason::PdbConflict => "give it a selector that matches only its own pods".into(),
        _ => format!("add to its guard's spec: {pin}"),
    };
    let cause = if *reason == ExposureReason::NoGuard { unsupported.as_ref() } else { Some(reason) };
    let cause = cause.map_or_default(|cause| format!(", and {cause}"));
    let (code, message, is_error) = if view.replicas == 1 {
        // A controller or a worker only pauses. If the namespace has no Services, any workload may be serving.
        let is_serving =
            served.contains(&workload.key.id) || workload.has_volume_claim || scope.namespace.services.is_empty();
        (Code::SingletonUnprotected, format!("its one replica is down whenever its node is drained{cause}"), is_serving)
    } else {
        let message =
            format!("no PDB covers its {} replicas, so drains can evict them all at once{cause}", view.replicas);
        (Code::PdbMissing, message, *reason != ExposureReason::PdbDisabled)
    };
    if is_error { findings.add(code, &subject, message, fix) } else { findings.warn(code, &subject, message, fix) }
}

pub(super) fn report_pin_defect<'a>(
    scope: &Scope<'a>,
    view: &WorkloadView<'a>,
    defect: PinDefect,
    findings: &mut FindingList,
) {
    const ANNOTATION_FIX: &str = "set karpenter.sh/do-not-disrupt: \"true\" in spec.template.metadata.annotations";
    let (code, message, fix) = match defect {
        PinDefect::Ignored(pin) => {
            let message = match pin {
                IneffectivePin::Misplaced => {
                    "do-not-disrupt is on the workload's own metadata, and Karpenter reads it only on pods"
                }
                IneffectivePin::InvalidValue => {
                    "Karpenter ignores its do-not-disrupt, which is neither \"true\" nor a Go duration such as 48h"
                }
                IneffectivePin::DoNotEvict => "Karpenter v1 ignores karpenter.sh/do-not-evict",
                IneffectivePin::SafeToEvict => "Karpenter ignores the Cluster Autoscaler's safe-to-evict annotation",
            };
            (Code::PinIneffective, message, ANNOTATION_FIX)
        }
        PinDefect::SpotOnly => (
            Code::PinIneffective,
            "it is pinned on spot capacity, where a reclaim ends the pod regardless and no node is launched for it beforehand",
            "give it nodeSelector: {karpenter.sh/capacity-type: on-demand}",
        ),
        PinDefect::BlocksExpiry => (
            Code::PinBlocks,
            "its nodes expire despite do-not-disrupt, and their drain then waits for this pod for ever",
            "remove the annotation and use a guard's singletons: Pin, which yields to expiry; or set the pool's expireAfter: Never",
        ),
    };
    findings.warn(code, &get_object_ref(scope, view), message, fix);
}

pub(super) fn check_daemon_set_pins(scope: &Scope, findings: &mut FindingList) {
    if !scope.namespace.list_shapes().any(|shape| matches!(shape.owner, Owner::Node { .. })) {
        return;
    }
    let is_on_pool = |pod: &Pod| pod.node.as_ref().is_none_or(|node| scope.context.cache.find_claim_on(node).is_some());
    let pods = scope.namespace.pods.values().filter(|pod| pod.has_do_not_disrupt() && is_on_pool(pod));
    let owners: BTreeSet<_> = pods
        .filter_map(|pod| if let Owner::Node { daemon_set } = &pod.shape.owner { daemon_set.as_ref() } else { None })
        .collect();
    for name in owners {
        let ignored = [scope.namespace.guards.first().map(|guard| &guard.ignored), None];
        findings.add(
            Code::PinBlocks,
            &ObjectRef { kind: "DaemonSet", key: Key::new(scope.name.clone(), name.clone()), ignored },
            "its pods have do-not-disrupt on every node, which stops all drift and consolidation, of empty nodes too",
            "remove karpenter.sh/do-not-disrupt from spec.template.metadata.annotations",
        );
    }
}

fn get_object_ref<'a>(scope: &Scope<'a>, view: &WorkloadView<'a>) -> ObjectRef<'a> {
    let guard = scope.namespace.find_effective_guard(view.labels).map(|guard| &guard.ignored);
    ObjectRef {
        kind: view.kind,
        key: view.key.clone(),
        ignored: [view.workload.map(|workload| &workload.ignored), guard],
    }
}

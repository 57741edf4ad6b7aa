//! The verdict on one workload, for each threat.

use disruption_guard_crds::{
    labels::Selector,
    status::{KeptBy, Workloads},
};
use disruption_guard_engine::{
    InputEvent,
    analysis::verdict::{DrainAnalysis, LossAnalysis, Threat, Verdict, compute_verdict, list_workload_views},
    cache::{Ignored, Kind, PodWebhook, WatchState},
    policy::workload::pdbs::plan_pdbs,
    storage::{Key, names},
};
use serde_json::{Value, json};

use crate::fixture::{Fixture, SECOND, Setup};

/// `web` has `replicas` Ready pods, each on its own node in its own zone.
fn create_workload(replicas: u32) -> Fixture {
    let mut fixture = Fixture::guarded(4, &json!({}));
    fixture.apply_deployment("web", replicas, &json!({}));
    for index in 0..replicas {
        fixture.apply_node(index);
        set_zone(&mut fixture, index, &index.to_string());
        fixture.apply_pod("web", index, true);
    }
    fixture
}

/// The verdict on `shop/web` as `Protected(by)`, `Exposed(reasons)` or `Unknown(error)`, without the reasons' fields.
fn format_verdict(fixture: &Fixture, threat: Threat) -> String {
    let context = fixture.engine.get_context(fixture.now);
    let (name, namespace) = context.cache.namespaces.get_key_value("shop").unwrap();
    let pdbs = plan_pdbs(&context, namespace);
    let (drain, loss) = (DrainAnalysis::new(context.cache, namespace, &pdbs), LossAnalysis::new(context.cache));
    let view = list_workload_views(context.cache, name, namespace).find(|view| view.key.name == "web").unwrap();
    match compute_verdict(&drain, &loss, &view, threat) {
        Verdict::Exposed(reasons) => {
            format!("Exposed({})", reasons.iter().map(<&str>::from).collect::<Vec<_>>().join(", "))
        }
        verdict => format!("{verdict:?}"),
    }
}

fn assert_verdicts(threat: Threat, test_cases: &[(u32, Setup, &str)]) {
    for (index, (replicas, setup, expected)) in test_cases.iter().enumerate() {
        let mut fixture = create_workload(*replicas);
        setup(&mut fixture);
        // The probe must miss three times before the webhook counts as unreachable.
        fixture.run_for(SECOND * 40);
        assert_eq!(format_verdict(&fixture, threat), *expected, "test case {index}");
    }
}

fn set_zone(fixture: &mut Fixture, node_index: u32, zone: &str) {
    fixture.patch(Kind::Node, &node_index.to_string(), &json!({"metadata": {"labels": {names::ZONE: zone}}}));
}

fn set_guard(fixture: &mut Fixture, field: &str, value: &Value) {
    fixture.apply_guard("shop", &json!({field: value}));
}

fn patch_pod_spec(fixture: &mut Fixture, spec: &Value) {
    fixture.patch(Kind::Pod, "web-0", &json!({"spec": spec}));
}

fn apply_user_pdb(fixture: &mut Fixture, min_available: u32) {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": "web"}}});
    fixture.apply(Kind::Pdb, "users", json!({"spec": spec}));
}

fn set_node_grace_period(fixture: &mut Fixture, duration: &str) {
    fixture.patch_claim(0, &json!({"spec": {"terminationGracePeriod": duration}}));
}

fn pin_singletons(fixture: &mut Fixture) {
    set_guard(fixture, "singletons", &json!("Pin"));
}

fn add_ip_target_service(fixture: &mut Fixture) {
    let metadata = json!({"annotations": {"alb.ingress.kubernetes.io/target-type": "ip"}});
    fixture.apply(Kind::Service, "web", json!({"metadata": metadata, "spec": {"selector": {"app": "web"}}}));
}

#[test]
fn computes_drain_verdict_of_several_replicas() {
    let add_conflict: Setup = |fixture| {
        let labels = json!({"app": "web", "pod-template-hash": "2b", "track": "canary"});
        fixture.apply(Kind::Pod, "canary", json!({"metadata": {"labels": labels}}));
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"track": "canary"}}});
        fixture.apply(Kind::Pdb, "canary", json!({"spec": spec}));
    };
    let prevent_pdb_creation: Setup =
        |fixture| fixture.send_event(InputEvent::WatchStateChanged(Kind::ConfigMap, WatchState::Unlisted));
    let add_unreadable_pdb: Setup = |fixture| fixture.apply(Kind::Pdb, "unreadable", json!({"spec": "text"}));
    let add_older_observer: Setup = |fixture| {
        set_guard(fixture, "mode", &json!("Observe"));
        fixture.advance_clock(SECOND);
        fixture.apply_guard("newer", &json!({}));
    };
    let use_other_owner: Setup = |fixture| {
        fixture.remove(Kind::Deployment, "web");
        let owner = json!({"apiVersion": "example.com/v1", "kind": "Database", "name": "web", "controller": true});
        for index in 0..4 {
            fixture.patch(Kind::Pod, &format!("web-{index}"), &json!({"metadata": {"ownerReferences": [owner]}}));
        }
    };
    assert_verdicts(
        Threat::Drain,
        &[
            (0, |_| {}, "Protected(NoReplicas)"),
            (4, |_| {}, "Protected(Pdb)"),
            (4, |fixture| fixture.convert_to_stateful_set("web"), "Protected(Pdb)"),
            (4, |fixture| apply_user_pdb(fixture, 2), "Protected(Pdb)"),
            (4, add_older_observer, "Protected(Pdb)"),
            (4, |fixture| apply_user_pdb(fixture, 1), "Exposed(PdbTooLoose)"),
            (4, |fixture| set_guard(fixture, "podBudget", &json!({"maxUnavailable": "100%"})), "Exposed(PdbTooLoose)"),
            (4, |fixture| fixture.remove(Kind::Guard, "shop"), "Exposed(NoGuard)"),
            (4, |fixture| set_guard(fixture, "mode", &json!("Observe")), "Exposed(GuardObserves)"),
            (4, |fixture| fixture.apply_settings(&json!({"observeOnly": true})), "Exposed(GuardObserves)"),
            (4, |fixture| set_guard(fixture, "podBudget", &json!({"enabled": false})), "Exposed(PdbDisabled)"),
            (4, add_unreadable_pdb, "Unknown(Kind(Pdb))"),
            (4, prevent_pdb_creation, "Exposed(PdbNotWritten)"),
            (4, add_conflict, "Exposed(PdbConflict)"),
            (4, use_other_owner, "Exposed(UnsupportedKind)"),
            (
                4,
                |fixture| patch_pod_spec(fixture, &json!({"tolerations": [{"operator": "Exists"}]})),
                "Exposed(ToleratesDrain)",
            ),
            (4, |fixture| set_node_grace_period(fixture, "30s"), "Exposed(GraceExceedsPool)"),
            (4, |fixture| set_node_grace_period(fixture, "31s"), "Protected(Pdb)"),
            (4, add_ip_target_service, "Exposed(NoReadinessGate)"),
            (4, |fixture| fixture.fail_watch(Kind::Pdb), "Unknown(Kind(Pdb))"),
            (4, |fixture| fixture.fail_watch(Kind::Quota), "Protected(Pdb)"),
        ],
    );
}

#[test]
fn computes_drain_verdict_of_single_replica() {
    let exempt_namespace: Setup = |fixture| {
        let exempt_namespaces = vec!["shop".into()];
        fixture.send_event(InputEvent::AdmissionConfigRead { kept_by: KeptBy::Webhook, exempt_namespaces });
    };
    let override_pin: Setup = |fixture| {
        pin_singletons(fixture);
        set_node_grace_period(fixture, "1h");
    };
    let lift_pin: Setup = |fixture| {
        pin_singletons(fixture);
        fixture.delete_claim(0);
    };
    let add_readiness_gate: Setup = |fixture| {
        add_ip_target_service(fixture);
        patch_pod_spec(fixture, &json!({"readinessGates": [{"conditionType": "target-health.elbv2.k8s.aws/web"}]}));
    };
    assert_verdicts(
        Threat::Drain,
        &[
            (1, |_| {}, "Protected(Surge)"),
            (1, |fixture| apply_user_pdb(fixture, 1), "Protected(Surge)"),
            (1, |fixture| fixture.apply_pod_quota(2, 1), "Protected(Surge)"),
            (1, add_readiness_gate, "Protected(Surge)"),
            (1, pin_singletons, "Protected(Pin)"),
            (1, |fixture| set_guard(fixture, "mode", &json!("Observe")), "Exposed(GuardObserves)"),
            (1, |fixture| set_guard(fixture, "singletons", &json!("Allow")), "Exposed(SingletonAllowed)"),
            (1, |fixture| fixture.convert_to_stateful_set("web"), "Exposed(SurgeUnsupported)"),
            (1, |fixture| fixture.apply_pod_quota(1, 1), "Exposed(QuotaFull)"),
            (1, |fixture| fixture.reject_pods("web", "exceeded quota"), "Exposed(QuotaFull)"),
            (1, |fixture| fixture.reject_pods("web", "failed calling webhook \"a\""), "Exposed(PodsRejected)"),
            (1, exempt_namespace, "Exposed(NamespaceExempt)"),
            (1, |fixture| fixture.is_webhook_reachable = false, "Exposed(WebhookUnreachable)"),
            (1, override_pin, "Exposed(PinOverridden)"),
            (1, lift_pin, "Exposed(PinLifted)"),
            (1, |fixture| fixture.fail_watch(Kind::Quota), "Unknown(Kind(Quota))"),
        ],
    );
}

#[test]
fn computes_deadline_verdict() {
    let expire_pinned_node: Setup = |fixture| {
        pin_singletons(fixture);
        fixture.patch_claim(0, &json!({"spec": {"expireAfter": "720h"}}));
    };
    assert_verdicts(
        Threat::Deadline,
        &[
            (1, |_| {}, "Protected(Surge)"),
            (1, |fixture| fixture.make_spot(0), "Exposed(NodeDeadline)"),
            (1, |fixture| set_node_grace_period(fixture, "1h"), "Exposed(NodeDeadline)"),
            (1, expire_pinned_node, "Exposed(NodeDeadline)"),
            (2, |fixture| fixture.make_spot(0), "Protected(Pdb)"),
            (2, |fixture| fixture.remove(Kind::Guard, "shop"), "Exposed(NoGuard)"),
        ],
    );
}

/// Adds a fail-closed webhook for every pod, which is served from the first `node_count` nodes.
fn add_pod_webhook(fixture: &mut Fixture, node_count: u32) {
    fixture.apply(Kind::Service, "mesh/injector", json!({"spec": {"selector": {"app": "injector"}}}));
    (0..node_count).for_each(|index| fixture.apply_pod("mesh/injector", index, true));
    fixture.engine.admission_mut().pod_webhooks.push(PodWebhook {
        kind: "MutatingWebhookConfiguration",
        configuration: "mesh".into(),
        name: "injector".into(),
        service: Key::new("mesh", "injector"),
        namespace_selector: Selector::default(),
        object_selector: Selector::default(),
        ignored: Ignored::default(),
    });
}

#[test]
fn computes_node_loss_verdict() {
    assert_verdicts(
        Threat::NodeLoss,
        &[
            (1, |_| {}, "Exposed(ReplicasLost)"),
            (2, |_| {}, "Protected(Replicas)"),
            (2, |fixture| set_zone(fixture, 0, "1"), "Protected(Replicas)"),
            (2, |fixture| patch_pod_spec(fixture, &json!({"nodeName": "1"})), "Exposed(ReplicasLost)"),
            (2, |fixture| fixture.apply_pod("web", 1, false), "Exposed(ReplicasLost)"),
            (2, |fixture| add_pod_webhook(fixture, 1), "Exposed(AdmissionWebhookLost)"),
            (2, |fixture| add_pod_webhook(fixture, 2), "Protected(Replicas)"),
            (2, |fixture| fixture.fail_watch(Kind::Node), "Unknown(Kind(Node))"),
        ],
    );
}

#[test]
fn computes_zone_loss_verdict() {
    let serve_webhook_from_one_zone: Setup = |fixture| {
        add_pod_webhook(fixture, 2);
        set_zone(fixture, 0, "1");
    };
    assert_verdicts(
        Threat::ZoneLoss,
        &[
            (2, |_| {}, "Protected(Replicas)"),
            (2, |fixture| set_zone(fixture, 0, "1"), "Exposed(ReplicasLost)"),
            (4, |fixture| set_zone(fixture, 0, "1"), "Protected(Replicas)"),
            (4, serve_webhook_from_one_zone, "Exposed(AdmissionWebhookLost)"),
        ],
    );
}

#[test]
fn updates_status_when_quota_changes() {
    let mut fixture = create_workload(1);
    for (hard, used, protected) in [(3, 2, 1), (3, 3, 0), (4, 3, 1)] {
        fixture.run_for(SECOND * 10);
        fixture.apply_pod_quota(hard, used);
        let expected = Workloads { protected, unprotected: 1 - protected };
        assert_eq!(fixture.wait_for_status("shop").workloads, Some(expected), "{used} of {hard} pods");
    }
}

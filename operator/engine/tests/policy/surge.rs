//! When a request to evict a single replica starts a surge, and when that surge ends.

use disruption_guard_engine::{
    cache::Kind,
    effect::{Effect, PodAction, SurgeEndReason},
    policy::admission::AdmissionResponse,
    storage::names,
    time::MINUTE,
};
use serde_json::{Value, json};

use crate::fixture::{Fixture, SECOND, Setup};

const QUOTA_MESSAGE: &str = "is forbidden: exceeded quota";

/// `web` has one replica, `web-0`, with `patch` merged into its spec.
fn create_singleton(patch: &Value) -> Fixture {
    let mut fixture = Fixture::guarded(2, &json!({}));
    fixture.apply_deployment("web", 1, patch);
    fixture.reconcile();
    fixture
}

/// The webhook has just detached `web-0`.
pub fn create_surge() -> Fixture {
    let mut fixture = create_singleton(&json!({}));
    assert!(is_eviction_refused(&mut fixture));
    fixture.reconcile();
    assert_eq!(fixture.count_started_surges(), 1);
    fixture
}

fn is_eviction_refused(fixture: &mut Fixture) -> bool {
    matches!(fixture.request_eviction("web-0"), AdmissionResponse::Retry(_))
}

/// Runs for `seconds`, while an evictor asks for `web-0` every ten.
fn retry_eviction(fixture: &mut Fixture, seconds: i32) {
    fixture.reconcile();
    for start in (0..seconds).step_by(10) {
        fixture.request_eviction("web-0");
        fixture.run_for(SECOND * (seconds - start).min(10));
    }
}

/// Fills the quota with a second pod, which was detached `offset_seconds` after `web-0`.
fn add_detached_copy(fixture: &mut Fixture, offset_seconds: i32) {
    fixture.apply_pod_quota(2, 2);
    fixture.apply_pod("web", 1, true);
    fixture.detach_pod("web-1", "web", fixture.now + SECOND * offset_seconds);
    fixture.reject_pods("web", QUOTA_MESSAGE);
}

fn add_terminating_copy(fixture: &mut Fixture) {
    add_detached_copy(fixture, 1);
    fixture.patch(Kind::Pod, "web-1", &json!({"metadata": {"deletionTimestamp": fixture.now}}));
}

#[test]
fn refuses_eviction_until_pod_is_replaced_or_cannot_be() {
    use SurgeEndReason::{NotReady, QuotaFull, Replaced, ScaledAway};
    let free_quota: Setup = |fixture| {
        add_terminating_copy(fixture);
        fixture.remove(Kind::Pod, "web-1");
    };
    let fail_readiness: Setup = |fixture| fixture.patch(Kind::Pod, "web-0", &json!({"status": {"conditions": []}}));
    let test_cases: [(&str, Setup, Option<SurgeEndReason>); 11] = [
        ("no replacement", |_| {}, None),
        ("a replacement that is starting", |fixture| fixture.apply_pod("web", 1, false), None),
        ("a replacement that is Ready", |fixture| fixture.apply_pod("web", 1, true), Some(Replaced)),
        ("a pod that is no longer Ready", fail_readiness, Some(NotReady)),
        ("a scale to zero", |fixture| fixture.apply_deployment("web", 0, &json!({})), Some(ScaledAway)),
        ("a full quota", |fixture| fixture.reject_pods("web", QUOTA_MESSAGE), Some(QuotaFull)),
        ("a sidecar injector that is down", |fixture| fixture.reject_pods("web", "failed calling webhook"), None),
        ("a quota used by a terminating pod", add_terminating_copy, None),
        ("a quota that such a pod has freed", free_quota, None),
        ("a quota used by an earlier copy", |fixture| add_detached_copy(fixture, -1), None),
        ("a quota used by a later copy", |fixture| add_detached_copy(fixture, 1), Some(QuotaFull)),
    ];
    for (description, setup, expected) in test_cases {
        let mut fixture = create_surge();
        setup(&mut fixture);
        for seconds in [0, 30] {
            retry_eviction(&mut fixture, seconds);
            assert_eq!(fixture.find_surge_end("web-0"), expected, "{description}, after {seconds} s");
            assert_eq!(is_eviction_refused(&mut fixture), expected.is_none(), "{description}, after {seconds} s");
        }
        let is_removed = matches!(expected, Some(Replaced | NotReady | ScaledAway));
        assert_eq!(fixture.find_object(Kind::Pod, "web-0").is_none(), is_removed, "{description}");
    }
}

fn reclaim_node(fixture: &mut Fixture) {
    fixture.make_spot(0);
    fixture.delete_claim(0);
    fixture.drain_node(0);
}

fn set_termination_time(fixture: &mut Fixture, seconds: i32) {
    fixture.delete_claim(0);
    fixture.annotate(Kind::Claim, "0", &json!({names::TERMINATION_TIMESTAMP: fixture.now + SECOND * seconds}));
}

/// A reclaim's deadline is its notice, less a margin of 10 s and the pod's grace period.
#[test]
fn stops_refusing_in_time_for_pod_to_stop_before_its_node() {
    let drift_spot_node: Setup = |fixture| {
        fixture.disrupt_claim(0, "Drifted");
        reclaim_node(fixture);
    };
    let delete_spot_node: Setup = |fixture| {
        fixture.make_spot(0);
        fixture.drain_node(0);
        fixture.delete_claim(0);
    };
    let reclaim_reservation: Setup = |fixture| {
        let labels =
            json!({names::CAPACITY_TYPE: "reserved", "karpenter.k8s.aws/capacity-reservation-interruptible": "true"});
        fixture.patch_claim(0, &json!({"metadata": {"labels": labels}}));
        fixture.delete_claim(0);
    };
    let reclaim_on_azure: Setup = |fixture| {
        fixture.patch_claim(0, &json!({"status": {"providerID": "azure:///subscriptions/a"}}));
        reclaim_node(fixture);
    };
    let test_cases: [(&str, Setup, i32, i32); 10] = [
        ("a node that is staying", |_| {}, 30, 600),
        ("a deleted on-demand claim", |fixture| fixture.delete_claim(0), 30, 600),
        ("a spot reclaim", reclaim_node, 30, 80),
        ("a spot reclaim and a long grace period", reclaim_node, 90, 20),
        ("a spot node that drifted", drift_spot_node, 30, 600),
        ("kubectl delete node on spot", delete_spot_node, 30, 600),
        ("interruptible reserved capacity", reclaim_reservation, 30, 80),
        ("a spot reclaim on Azure", reclaim_on_azure, 5, 15),
        ("a termination timestamp", |fixture| set_termination_time(fixture, 300), 45, 255),
        ("a distant termination timestamp", |fixture| set_termination_time(fixture, 3600), 30, 600),
    ];
    for (description, setup, grace_seconds, expected_seconds) in test_cases {
        let mut fixture = create_singleton(&json!({}));
        fixture.patch(Kind::Pod, "web-0", &json!({"spec": {"terminationGracePeriodSeconds": grace_seconds}}));
        setup(&mut fixture);
        let deadline = (fixture.now + SECOND * expected_seconds).to_string();
        let response = fixture.request_eviction("web-0");
        assert!(
            matches!(&response, AdmissionResponse::Retry(text) if text.contains(&deadline)),
            "{description}: {response:?}"
        );

        retry_eviction(&mut fixture, expected_seconds - 1);
        assert!(is_eviction_refused(&mut fixture), "{description}");
        fixture.run_for(SECOND);
        assert_eq!(fixture.find_surge_end("web-0"), Some(SurgeEndReason::Deadline), "{description}");
        assert!(!is_eviction_refused(&mut fixture), "{description}");
        assert_eq!(fixture.get_annotation(Kind::Pod, "web-0", names::DO_NOT_DISRUPT), None, "{description}");
    }
}

#[test]
fn starts_no_surge_when_node_terminates_within_grace_period() {
    let mut fixture = create_singleton(&json!({}));
    set_termination_time(&mut fixture, 30);
    assert_eq!(fixture.request_eviction("web-0"), AdmissionResponse::Allow);
}

#[test]
fn starts_surge_only_when_two_copies_can_be_ready() {
    let build_strategy = |rolling_update: Value| json!({"strategy": {"rollingUpdate": rolling_update}});
    for (patch, is_surged) in [
        (json!({}), true),
        (build_strategy(json!({"maxUnavailable": 0})), true),
        (build_strategy(json!({"maxUnavailable": "99%"})), true),
        (build_strategy(json!({"maxUnavailable": "100%"})), false),
        (build_strategy(json!({"maxUnavailable": 1})), false),
        (build_strategy(json!({"maxSurge": 0})), false),
        (json!({"strategy": {"type": "Recreate"}}), false),
        (json!({"template": {"spec": {"resourceClaims": [{"name": "gpu"}]}}}), false),
        (json!({"template": {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}}}), false),
    ] {
        assert_eq!(is_eviction_refused(&mut create_singleton(&patch)), is_surged, "{patch}");
    }
}

#[test]
fn reattaches_pod_when_eviction_is_no_longer_requested() {
    let mut fixture = create_surge();
    fixture.run_for(MINUTE - SECOND);
    assert_eq!(fixture.find_surge_end("web-0"), None);
    fixture.run_for(MINUTE * 15);
    assert_eq!(fixture.find_surge_end("web-0"), Some(SurgeEndReason::Abandoned));
    assert_eq!(fixture.get_object(Kind::Pod, "web-0")["metadata"]["annotations"], json!({}));
}

#[test]
fn never_deletes_pod_whose_eviction_another_webhook_denies() {
    let mut fixture = create_surge();
    fixture.rejects_evictions = true;
    fixture.apply_pod("web", 1, true);
    fixture.run_for(MINUTE * 2);
    let has_action = |action| {
        fixture.effects.iter().any(|effect| matches!(effect, Effect::WritePod(effect) if effect.action == action))
    };
    assert!(has_action(PodAction::Evict(SurgeEndReason::Replaced)) && !has_action(PodAction::Delete));
    assert_eq!(fixture.find_surge_end("web-0"), Some(SurgeEndReason::Abandoned));
}

#[test]
fn limits_descheduler_to_one_surge_per_minute() {
    let descheduler = json!({"metadata": {"annotations": {"requested-by": "sigs.k8s.io/descheduler"}}});
    for (eviction, expected_counts) in [(descheduler, [1, 1, 2]), (json!({}), [3, 3, 3])] {
        let mut fixture = Fixture::guarded(1, &json!({}));
        for name in ["a", "b", "c"] {
            fixture.apply_deployment(name, 1, &json!({}));
            fixture.apply_pod(name, 0, true);
        }
        let counts = [0, 59, 1].map(|seconds| {
            fixture.run_for(SECOND * seconds);
            for pod in ["a-0", "b-0", "c-0"] {
                assert!(matches!(fixture.review_eviction(pod, &eviction), AdmissionResponse::Retry(_)), "{pod}");
            }
            fixture.reconcile();
            fixture.count_started_surges()
        });
        assert_eq!(counts, expected_counts, "{eviction}");
    }
}

#[test]
fn ignores_forged_surge_start_in_the_future() {
    for time in ["2100-01-01T00:00:00Z", "9999-12-30T22:00:00Z", "9999-12-31T23:59:59Z", "tomorrow"] {
        let mut fixture = create_singleton(&json!({}));
        let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "controller": true});
        let metadata = json!({"annotations": {names::DETACHED: time}, "ownerReferences": [owner]});
        fixture.patch(Kind::Pod, "web-0", &json!({"metadata": metadata}));
        assert_eq!(fixture.request_eviction("web-0"), AdmissionResponse::Allow, "{time}");
    }
}

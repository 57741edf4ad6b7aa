//! A watch that fails, or an object that cannot be decoded, loosens nothing and stops nothing else.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    analysis::findings::Code,
    cache::Kind,
    effect::{AuditRecord, SurgeEndReason},
    storage::names,
    time::MINUTE,
};
use serde_json::json;

use crate::{
    fixture::{Fixture, SECOND},
    holds::create_hold,
    pdbs::get_bound,
    surge::create_surge,
};

const LEDGER: &str = "disruption-guard/pool-default";
const POOL_KINDS: [Kind; 6] = [Kind::ConfigMap, Kind::Guard, Kind::Pod, Kind::Node, Kind::Claim, Kind::Pool];
const PDB_KINDS: [Kind; 6] = [Kind::ConfigMap, Kind::Guard, Kind::Deployment, Kind::StatefulSet, Kind::Pod, Kind::Pdb];

#[test]
fn keeps_budget_entries_while_watch_of_their_inputs_fails() {
    for kind in Kind::ALL {
        let mut fixture = Fixture::guarded(30, &json!({"timeZone": "UTC", "blackouts": [{"days": ["Tue"]}]}));
        let tuesday = fixture.now + MINUTE * 60 * 24;
        fixture.fail_watch(kind);
        fixture.remove(Kind::Guard, "shop");
        fixture.run_for(MINUTE * 2);
        let budgets = [fixture.now, tuesday].map(|time| fixture.get_budget(Reason::Drifted, time));
        assert_eq!(budgets, if POOL_KINDS.contains(&kind) { [Some(6), Some(0)] } else { [None; 2] }, "{kind:?}");
        fixture.relist(kind);
        assert_eq!(fixture.reconcile_drift_budget(), None, "{kind:?}");
    }
}

#[test]
fn keeps_pdb_while_watch_of_its_inputs_fails() {
    for kind in Kind::ALL {
        for pod_budget in [json!({"enabled": false}), json!({"maxUnavailable": "50%"})] {
            let mut fixture = Fixture::guarded(1, &json!({}));
            fixture.apply_deployment("web", 4, &json!({}));
            fixture.reconcile();
            let original = fixture.get_object(Kind::Pdb, "web-guard").clone();
            fixture.fail_watch(kind);
            fixture.apply_guard("shop", &json!({"podBudget": pod_budget}));
            fixture.run_for(MINUTE);
            let is_kept = fixture.find_object(Kind::Pdb, "web-guard") == Some(&original);
            assert_eq!(is_kept, PDB_KINDS.contains(&kind), "{kind:?}, {pod_budget}");
            fixture.relist(kind);
            fixture.reconcile();
            assert_ne!(fixture.find_object(Kind::Pdb, "web-guard"), Some(&original), "{kind:?}, {pod_budget}");
        }
    }
}

#[test]
fn tightens_and_reports_kind_while_any_watch_fails() {
    for kind in Kind::ALL {
        let mut fixture = Fixture::guarded(30, &json!({}));
        fixture.fail_watch(kind);
        fixture.apply_deployment("web", 4, &json!({}));
        (1..10).for_each(|index| fixture.remove_claim(index));
        assert_eq!(fixture.reconcile_drift_budget(), Some(0), "{kind:?}");
        // An unseen PDB could match the same pods, and two would block every eviction.
        assert_eq!(fixture.find_object(Kind::Pdb, "web-guard").is_some(), kind != Kind::Pdb, "{kind:?}");
        fixture.run_for(SECOND * 10);
        assert!(fixture.wait_for_finding("shop", Code::WatchFailing).unwrap().contains(kind.plural()));
    }
}

#[test]
fn delays_end_of_surge_only_while_pods_or_deployments_are_stale() {
    for kind in Kind::ALL {
        let mut fixture = create_surge();
        fixture.fail_watch(kind);
        fixture.apply_pod("web", 1, true);
        fixture.reconcile();
        assert_eq!(fixture.find_surge_end("web-0").is_none(), matches!(kind, Kind::Pod | Kind::Deployment), "{kind:?}");
        fixture.relist(kind);
        fixture.reconcile();
        assert_eq!(fixture.find_surge_end("web-0"), Some(SurgeEndReason::Replaced), "{kind:?}");
    }
}

#[test]
fn keeps_hold_while_recovery_cannot_be_observed() {
    for kind in [Kind::Pod, Kind::Deployment, Kind::StatefulSet] {
        let mut fixture = create_hold();
        fixture.fail_watch(kind);
        fixture.apply_pod("api", 20, true);
        fixture.advance_clock(MINUTE * 20);
        assert_eq!(fixture.reconcile_holds().len(), 1, "{kind:?}");
        fixture.relist(kind);
        assert_eq!(fixture.reconcile_holds(), [], "{kind:?}");
    }
}

#[test]
fn keeps_unreadable_ledger_and_entries_of_its_hold() {
    for text in ["{", r#"{"version": 2, "pool": "default"}"#, r#"{"pool": "default", "holds": [{"trigger": "New"}]}"#] {
        let mut fixture = create_hold();
        fixture.patch(Kind::ConfigMap, LEDGER, &json!({"data": {names::LEDGER_KEY: text}}));
        fixture.restart_engine();
        fixture.run_for(MINUTE * 30);
        assert_eq!(fixture.reconcile_drift_budget(), Some(0), "{text}");
        assert_eq!(fixture.get_object(Kind::ConfigMap, LEDGER)["data"][names::LEDGER_KEY], text);
        assert!(fixture.wait_for_finding("shop", Code::ObjectUnreadable).unwrap().contains("pool-default"));
    }
}

#[test]
fn keeps_pdb_and_cap_when_input_is_unreadable_at_start() {
    let settings = json!({"data": {names::SETTINGS_KEY: r#"{"observeOnly": "secret"}"#}});
    for (kind, name, patch) in [
        (Kind::Deployment, "web", json!({"spec": {"replicas": "secret"}})),
        (Kind::Guard, "shop", json!({"spec": "secret"})),
        (Kind::Pod, "web-0", json!({"spec": {"priority": "secret"}})),
        (Kind::Node, "0", json!({"spec": {"taints": "secret"}})),
        (Kind::ConfigMap, "disruption-guard/disruption-guard", settings),
    ] {
        let mut fixture = Fixture::guarded(30, &json!({}));
        fixture.apply_settings(&json!({}));
        fixture.apply_deployment("web", 4, &json!({}));
        fixture.reconcile();
        fixture.patch(kind, name, &patch);
        fixture.restart_engine();
        // A guard reaches a pool for 30 minutes after its last pod there was seen.
        fixture.run_for(MINUTE * 40);
        assert_eq!(fixture.reconcile_drift_budget(), Some(6), "{kind:?}");
        assert_eq!(get_bound(&fixture, "web-guard"), json!({"maxUnavailable": "25%"}), "{kind:?}");
        let mut causes = fixture.records.iter().filter_map(|record| match record {
            AuditRecord::ObjectUnreadable { cause, .. } => Some(cause),
            _ => None,
        });
        assert!(causes.next().is_some_and(|cause| !cause.contains("secret")), "{kind:?}");
    }
}

#[test]
fn keeps_pin_and_headroom_when_deployment_is_unreadable_at_start() {
    let mut fixture = Fixture::guarded(1, &json!({"singletons": "Pin", "headroom": [{"size": 1}]}));
    fixture.apply_deployment("web", 1, &json!({}));
    fixture.run_for(SECOND);
    fixture.patch(Kind::Deployment, "web", &json!({"spec": {"replicas": "one"}}));
    for is_kept in [true, false] {
        fixture.restart_engine();
        fixture.run_for(SECOND);
        assert_eq!(fixture.get_annotation(Kind::Pod, "web-0", names::PINNED).is_some(), is_kept);
        assert_eq!(fixture.list_placeholder_deployments().count(), usize::from(is_kept));
        fixture.apply_deployment("web", 2, &json!({"template": {"spec": {"containers": []}}}));
    }
}

#[test]
fn ignores_unreadable_object_of_another_namespace() {
    let mut fixture = Fixture::guarded(1, &json!({}));
    fixture.apply_deployment("web", 4, &json!({}));
    fixture.reconcile();
    fixture.apply(Kind::Deployment, "other/broken", json!({"spec": {"replicas": "one"}}));
    fixture.apply(Kind::Pod, "other/broken", json!({"spec": {"priority": "high"}}));
    fixture.apply_guard("shop", &json!({"podBudget": {"enabled": false}, "brake": {"enabled": false}}));
    assert_eq!(fixture.wait_for_finding("shop", Code::ObjectUnreadable), None);
    assert_eq!((fixture.list_names(Kind::Pdb), fixture.reconcile_drift_budget()), (vec![], None));
}

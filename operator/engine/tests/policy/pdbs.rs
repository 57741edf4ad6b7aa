//! Which PDBs a namespace gets.

use disruption_guard_engine::{analysis::findings::Code, cache::Kind};
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// The `maxUnavailable` and `minAvailable` of the PDB `name`.
pub fn get_bound(fixture: &Fixture, name: &str) -> Value {
    let mut spec = fixture.get_object(Kind::Pdb, name)["spec"].clone();
    json_patch::merge(&mut spec, &json!({"selector": null, "unhealthyPodEvictionPolicy": null}));
    spec
}

#[test]
fn creates_pdb_for_wider_of_two_overlapping_selectors() {
    let mut fixture = Fixture::guarded(1, &json!({}));
    let labels = json!({"app": "web", "track": "canary"});
    let patch = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    fixture.apply_deployment("canary", 2, &patch);
    fixture.apply_deployment("web", 2, &json!({}));
    fixture.reconcile();
    assert_eq!(fixture.list_names(Kind::Pdb), ["web-guard"]);
    assert_eq!(get_bound(&fixture, "web-guard"), json!({"maxUnavailable": "25%"}));
}

#[test]
fn omits_pdb_when_users_pdb_matches_only_running_pods() {
    let mut fixture = Fixture::guarded(1, &json!({}));
    fixture.apply_deployment("web", 2, &json!({}));
    fixture.apply_deployment("api", 2, &json!({}));
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"pod-template-hash": "1a"}}});
    fixture.apply(Kind::Pdb, "users", json!({"spec": spec}));
    fixture.reconcile();
    assert_eq!(fixture.list_names(Kind::Pdb), ["api-guard", "users"]);
    assert_eq!(get_bound(&fixture, "api-guard"), json!({"maxUnavailable": "25%"}));
}

#[test]
fn replaces_min_available_at_scale_where_it_would_block() {
    let mut fixture = Fixture::guarded(1, &json!({"podBudget": {"minAvailable": "80%"}}));
    for (replicas, expected) in [(3, json!({"maxUnavailable": 1})), (5, json!({"minAvailable": "80%"}))] {
        fixture.apply_deployment("web", replicas, &json!({}));
        fixture.reconcile();
        assert_eq!(get_bound(&fixture, "web-guard"), expected);
    }
}

#[test]
fn disowns_pdb_when_another_manager_writes_its_spec() {
    let mut fixture = Fixture::guarded(1, &json!({}));
    fixture.apply_deployment("web", 2, &json!({}));
    fixture.reconcile();
    let metadata = json!({"managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {}}}]});
    fixture.patch(Kind::Pdb, "web-guard", &json!({"metadata": metadata, "spec": {"maxUnavailable": 0}}));
    assert!(fixture.wait_for_finding("shop", Code::PdbTakenOver).unwrap().contains("kubectl"));
    fixture.remove(Kind::Guard, "shop");
    fixture.reconcile();
    assert_eq!(fixture.list_names(Kind::Pdb), ["web-guard"]);
    assert_eq!(get_bound(&fixture, "web-guard"), json!({"maxUnavailable": 0}));
    assert_eq!(fixture.get_object(Kind::Pdb, "web-guard")["metadata"].get("ownerReferences"), None);
}

//! Writes our PDBs. A change names the stored `resourceVersion`, so it cannot overwrite or delete what a user wrote.

use disruption_guard_crds::policy::Bound;
use disruption_guard_engine::{
    cache::{Kind, PdbTerms},
    effect::PdbChange,
    storage::names,
};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use serde_json::{Value, json};

use super::{
    Client, Result,
    endpoint::{Endpoint, Versioned},
};

pub(super) async fn write_pdb(client: &Client, change: &PdbChange) -> Result<Versioned> {
    let get_endpoint = |key| Endpoint::from_kind(client, Kind::Pdb, key);
    match change {
        PdbChange::Disown(stored) => {
            let owners = stored.terms.guard.iter().map(|(_, uid)| json!({"$patch": "delete", "uid": uid}));
            let metadata = json!({
                "resourceVersion": stored.version.0,
                "ownerReferences": owners.collect::<Value>(),
                "labels": {names::MANAGED_BY: null},
                "annotations": {names::TAKEN_OVER_BY: stored.taken_over_by, names::UNBLOCKED_AT_REPLICAS: null},
            });
            get_endpoint(&stored.key).strategic_patch(&json!({"metadata": metadata})).await
        }
        PdbChange::Delete(stored) => {
            get_endpoint(&stored.key).delete(json!({"uid": stored.uid, "resourceVersion": stored.version.0})).await
        }
        PdbChange::Update(stored, terms) => {
            let mut owners = build_owners(terms);
            owners.push(json!({"$patch": "replace"}));
            let metadata = json!({
                "resourceVersion": stored.version.0,
                "ownerReferences": owners,
                "annotations": {names::UNBLOCKED_AT_REPLICAS: terms.unblocked_at_replicas.map(|count| count.to_string())},
            });
            get_endpoint(&stored.key).strategic_patch(&json!({"metadata": metadata, "spec": build_spec(terms)})).await
        }
        PdbChange::Create(key, terms) => {
            let metadata = json!({"name": key.name, "labels": {names::MANAGED_BY: names::PRODUCT}, "ownerReferences": build_owners(terms)});
            let pdb = json!({"apiVersion": Kind::Pdb.api_version(), "kind": Kind::Pdb.name(), "metadata": metadata, "spec": build_spec(terms)});
            get_endpoint(key).create(&pdb).await
        }
    }
}

fn build_owners(terms: &PdbTerms) -> Vec<Value> {
    let (api_version, kind) = (Kind::Guard.api_version(), Kind::Guard.name());
    terms.guard.iter().map(|(name, uid)| json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true})).collect()
}

/// The bound that is not used is null, which removes it in a patch. A strategic patch replaces the selector whole.
fn build_spec(terms: &PdbTerms) -> Value {
    let (max_unavailable, min_available) = match terms.bound {
        Ok(Bound::MaxUnavailable(maximum)) => (Some(IntOrString::from(maximum)), None),
        Ok(Bound::MinAvailable(minimum)) => (None, Some(IntOrString::from(minimum))),
        Err(_) => (None, None),
    };
    json!({
        "selector": LabelSelector::from(&terms.selector),
        "unhealthyPodEvictionPolicy": terms.unhealthy_pods,
        "maxUnavailable": max_unavailable,
        "minAvailable": min_available,
    })
}

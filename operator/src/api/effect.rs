//! Turns each of the engine's effects into its requests, and their responses into an [`EffectResult`].

use disruption_guard_engine::{
    cache::{Claim, Kind},
    effect::{Effect, EffectResult, Event, PdbChange, PlaceholderChange, ROTATION_HASH},
    storage::{Key, Ledger, names},
};
use k8s_openapi::{api::events::v1 as events, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::{Value, json};

use super::{
    Client, Result,
    endpoint::{Endpoint, Versioned},
    pdb, pod, pool,
};

/// The API server's limit on an event's text.
const MAX_NOTE_BYTES: usize = 1024;

/// `on_budgets_stored` is called once a pool has its entries, before field ownership is restored.
pub async fn execute_effect(client: &Client, effect: &Effect, on_budgets_stored: impl FnOnce()) -> EffectResult {
    let get_endpoint = |kind, key: &Key| Endpoint::from_kind(client, kind, key);
    let response = match effect {
        Effect::PatchBudgets(patch) => {
            let get_desired = |stored: &_| patch.refit_entries(stored, jiff::Timestamp::now().into());
            let stored = pool::write_pool(client, &patch.pool, get_desired, on_budgets_stored).await;
            return stored.map_or_else(EffectResult::from, |stored| EffectResult::PoolStored(stored.into()));
        }
        Effect::WritePod(effect) => return pod::write_pod(client, effect).await,
        Effect::ProbeWebhook(namespace) => return pod::probe_webhook(client, namespace).await,
        Effect::WritePdb(change) => pdb::write_pdb(client, change).await,
        Effect::WriteLedger(key, Some(ledger)) => {
            get_endpoint(Kind::ConfigMap, key).apply(&build_config_map(key, ledger)).await
        }
        Effect::WriteLedger(key, None) => get_endpoint(Kind::ConfigMap, key).delete(Value::Null).await,
        Effect::WritePlaceholders(PlaceholderChange::Apply(key, deployment)) => {
            get_endpoint(Kind::Deployment, key).apply(deployment).await
        }
        Effect::WritePlaceholders(PlaceholderChange::Delete(key, uid)) => {
            get_endpoint(Kind::Deployment, key).delete(json!({"uid": uid})).await
        }
        Effect::SetNodePin(node, is_pinned) => {
            let value = is_pinned.then_some("true");
            let patch = json!({"metadata": {"annotations": {names::DO_NOT_DISRUPT: value, names::PINNED: value}}});
            get_endpoint(Kind::Node, &Key::new("", node.clone())).merge_patch(&patch).await
        }
        Effect::SetClaimRotation(claim, is_rotated) => {
            get_endpoint(Kind::Claim, &Key::new("", claim.name.clone()))
                .merge_patch(&build_rotation_patch(claim, *is_rotated))
                .await
        }
        Effect::PatchStatus(guard, uid, status) => {
            let operations = json!([{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": "/status", "value": status}]);
            get_endpoint(Kind::Guard, guard).with_subresource("/status").json_patch(&operations).await
        }
        Effect::PublishEvent(event) => publish_event(client, event).await,
    };
    match response {
        Ok(response) => EffectResult::Succeeded(response.version()),
        Err(error) if error.is_not_found() && is_creation(effect) => EffectResult::Rejected(error.cause.to_string()),
        Err(error) => error.into(),
    }
}

/// For these a 404 means a missing namespace, which no watch reports, so it has to be retried.
fn is_creation(effect: &Effect) -> bool {
    match effect {
        Effect::WritePdb(change) => matches!(**change, PdbChange::Create(..)),
        other => {
            matches!(other, Effect::WriteLedger(_, Some(_)) | Effect::WritePlaceholders(PlaceholderChange::Apply(..)))
        }
    }
}

fn build_config_map(key: &Key, ledger: &Ledger) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": key.name, "labels": {names::MANAGED_BY: names::PRODUCT}},
        "data": {names::LEDGER_KEY: json!(ledger).to_string()},
    })
}

/// A rotation saves the claim's own hash in the same write. A hash that Karpenter has written since is not replaced.
fn build_rotation_patch(claim: &Claim, is_rotated: bool) -> Value {
    let annotations = if is_rotated {
        json!({names::NODE_POOL_HASH: ROTATION_HASH, names::ORIGINAL_HASH: claim.hash.clone().unwrap_or_default()})
    } else {
        let hash = if claim.hash.as_deref() == Some(ROTATION_HASH) { &claim.original_hash } else { &claim.hash };
        json!({names::NODE_POOL_HASH: hash.as_ref().filter(|hash| !hash.is_empty()), names::ORIGINAL_HASH: null})
    };
    json!({"metadata": {"resourceVersion": claim.version.0, "annotations": annotations}})
}

async fn publish_event(client: &Client, event: &Event) -> Result<Versioned> {
    let Event { kind, key, uid, reason, is_warning, message } = event;
    let event = json!({
        "metadata": {"generateName": format!("{}-", names::truncate_with_digest(&key.name, 50))},
        "regarding": {"apiVersion": kind.api_version(), "kind": kind.name(), "namespace": key.namespace, "name": key.name, "uid": uid},
        "eventTime": MicroTime(jiff::Timestamp::now()),
        "type": if *is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "action": "Guard",
        "note": message[..message.floor_char_boundary(MAX_NOTE_BYTES)],
        "reportingController": "disruptionguard.dev/operator",
        "reportingInstance": names::PRODUCT,
    });
    Endpoint::from_type::<events::Event>(client, key.clone()).create(&event).await
}

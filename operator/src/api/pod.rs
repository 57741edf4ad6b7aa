//! The requests of surges and pins. Each names the pod's UID, so a successor of the same name is never touched.

use std::time::Duration;

use disruption_guard_engine::{
    cache::{Kind, Pod},
    effect::{EffectResult, PodAction, PodEffect, SurgeEndReason},
    policy::admission::PROBE_ANSWER,
    storage::{Key, names},
};
use serde_json::{Map, Value, json};

use super::{
    Client,
    endpoint::{Endpoint, Versioned},
};

/// A write that the webhook makes must end before the API server's timeout for the webhook does.
const WEBHOOK_WRITE_TIMEOUT: Duration = Duration::from_millis(2500);

pub(super) async fn write_pod(client: &Client, effect: &PodEffect) -> EffectResult {
    let pod = &effect.pod;
    let endpoint = Endpoint::from_kind(client, Kind::Pod, &pod.key);
    let response = match effect.action {
        PodAction::Evict(reason) => return evict_pod(client, pod, reason).await,
        PodAction::Delete => endpoint.delete(json!({"uid": pod.uid})).await,
        PodAction::Detach(_) | PodAction::RecordRequest(_) => {
            endpoint.with_timeout(WEBHOOK_WRITE_TIMEOUT).strategic_patch(&build_patch(effect)).await
        }
        _ => endpoint.strategic_patch(&build_patch(effect)).await,
    };
    response.map_or_else(EffectResult::from, |response| EffectResult::Succeeded(response.version()))
}

fn build_patch(effect: &PodEffect) -> Value {
    let annotations: Map<_, _> =
        effect.list_annotation_changes().into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    let mut metadata = json!({"uid": effect.pod.uid, "annotations": annotations});
    let remove_controller = json!({"$patch": "delete", "uid": effect.pod.shape.controller});
    match &effect.action {
        PodAction::Detach(detach) => {
            let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": detach.deployment, "uid": detach.deployment_uid, "controller": true});
            metadata["ownerReferences"] = json!([remove_controller, deployment]);
        }
        PodAction::Reattach => metadata["ownerReferences"] = json!([remove_controller]),
        _ => {}
    }
    json!({"metadata": metadata})
}

async fn evict_pod(client: &Client, pod: &Pod, reason: SurgeEndReason) -> EffectResult {
    let get_endpoint = || Endpoint::from_kind(client, Kind::Pod, &pod.key);
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.key.name, "annotations": {names::SURGE_ENDED: reason.name()}},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    });
    match get_endpoint().with_subresource("/eviction").create::<Versioned>(&eviction).await {
        // The response has no version, and until the watch has delivered one the pod would be evicted again.
        Ok(_) => EffectResult::Succeeded(get_endpoint().get::<Versioned>().await.unwrap_or_default().version()),
        // This is how a PDB or another webhook denies an eviction.
        Err(error) if error.code() == Some(429) => EffectResult::Rejected(error.cause.to_string()),
        Err(error) => error.into(),
    }
}

/// Admission runs before the pod is looked up, so a 404 means that our webhook was not called.
pub(super) async fn probe_webhook(client: &Client, namespace: &str) -> EffectResult {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": names::PROBE_POD}});
    let endpoint = Endpoint::from_kind(client, Kind::Pod, &Key::new(namespace, names::PROBE_POD));
    match endpoint.with_subresource("/eviction").create_dry_run(&eviction).await {
        Err(error) if error.cause.to_string().contains(PROBE_ANSWER) => EffectResult::Succeeded(0),
        Err(error) => error.into(),
        Ok(_) => EffectResult::NotFound,
    }
}

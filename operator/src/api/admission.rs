//! The admission objects that the chart installs: which exist, where they call the operator, and which CA they trust.

use disruption_guard_crds::status::KeptBy;
use disruption_guard_engine::{
    InputEvent,
    storage::{Key, Name, names::PRODUCT},
};
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::{
    Client, Result, allow_not_found,
    endpoint::{Endpoint, Versioned},
};

/// The first label of the eviction webhook's name, and the first segment of its path.
pub const EVICTIONS: &str = "evictions";

/// The validating configuration, and the mutating one.
pub fn list_configurations(client: &Client) -> [Endpoint<'_>; 2] {
    let key = Key::new("", PRODUCT);
    [
        Endpoint::from_type::<ValidatingWebhookConfiguration>(client, key.clone()),
        Endpoint::from_type::<MutatingWebhookConfiguration>(client, key),
    ]
}

pub async fn read_admission_config(client: &Client) -> Result<InputEvent> {
    let binding = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", "MutatingAdmissionPolicyBinding");
    let binding = Endpoint::new(client, ApiResource::from_gvk(&binding), Key::new("", PRODUCT));
    let [validating, mutating] = list_configurations(client);
    let kept_by = if allow_not_found(binding.get::<Versioned>().await)?.is_some() {
        KeptBy::AdmissionPolicy
    } else if allow_not_found(mutating.get::<Versioned>().await)?.is_some() {
        KeptBy::Webhook
    } else {
        KeptBy::Operator
    };
    let validating: Value = allow_not_found(validating.get().await)?.unwrap_or_default();
    let evictions = iterate_array(&validating["webhooks"]).filter(|webhook| get_short_name(webhook) == EVICTIONS);
    let rules = evictions.flat_map(|webhook| iterate_array(&webhook["namespaceSelector"]["matchExpressions"]));
    let exclusions = rules.filter(|rule| rule["key"] == "kubernetes.io/metadata.name" && rule["operator"] == "NotIn");
    let names = exclusions.flat_map(|rule| iterate_array(&rule["values"])).filter_map(Value::as_str);
    Ok(InputEvent::AdmissionConfigRead { kept_by, exempt_namespaces: names.map(Name::from).collect() })
}

/// An address outside the cluster at which the webhooks are served.
#[derive(Clone, Copy)]
pub struct Redirect<'a> {
    pub url: &'a str,
    /// Replace the address of another process, as only the leader may.
    pub should_overwrite: bool,
}

/// Gives every installed webhook `ca_bundle`, and the eviction webhook `token` in its path. Returns true after a write.
pub async fn publish_credentials(
    client: &Client,
    ca_bundle: &str,
    token: &str,
    redirect: Option<Redirect<'_>>,
) -> Result<bool> {
    let mut has_written = false;
    for endpoint in list_configurations(client) {
        let Some(stored) = allow_not_found(endpoint.get::<Value>().await)? else { continue };
        let mut operations = Vec::new();
        for (index, webhook) in iterate_array(&stored["webhooks"]).enumerate() {
            let mut config = build_client_config(webhook, token, redirect);
            config["caBundle"] = json!(ByteString(ca_bundle.into()));
            if config != webhook["clientConfig"] {
                operations
                    .push(json!({"op": "replace", "path": format!("/webhooks/{index}/clientConfig"), "value": config}));
            }
        }
        if !operations.is_empty() {
            operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": stored["metadata"]["resourceVersion"]}));
            endpoint.json_patch(&operations.into()).await?;
            has_written = true;
        }
    }
    Ok(has_written)
}

fn build_client_config(webhook: &Value, token: &str, redirect: Option<Redirect<'_>>) -> Value {
    let (name, mut config) = (get_short_name(webhook), webhook["clientConfig"].clone());
    let path = if name == EVICTIONS { format!("/{name}/{token}") } else { format!("/{name}") };
    let stored_url =
        config["url"].as_str().map(|url| url.rsplit_once(&format!("/{name}")).map_or(url, |(base, _)| base));
    let redirect = redirect.filter(|redirect| redirect.should_overwrite || stored_url.is_none());
    if let Some(base) = redirect.map(|redirect| redirect.url).or(stored_url) {
        return json!({"url": format!("{}{path}", base.trim_end_matches('/'))});
    }
    config["service"]["path"] = path.into();
    config
}

fn get_short_name(webhook: &Value) -> &str {
    webhook["name"].as_str().and_then(|name| name.split('.').next()).unwrap_or_default()
}

fn iterate_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

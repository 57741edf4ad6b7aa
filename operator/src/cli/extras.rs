//! Kinds that only the commands read: webhook configurations, namespaces, volumes and the operator's lease.

use std::collections::HashMap;

use disruption_guard_crds::labels::{Labels, Selector};
use disruption_guard_engine::{
    analysis::forecast::Volumes,
    cache::{Ignored, PodWebhook},
    storage::{Key, Name, names},
    time::Timestamp,
};
use futures::future::join_all;
use jiff::SignedDuration;
use k8s_openapi::{
    api::{
        admissionregistration::v1::{RuleWithOperations, ServiceReference},
        core::v1::NodeSelector,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request, Resource, params::ListParams};
use serde::Deserialize;
use serde_json::Value;

use super::{Failure, connection::Session};
use crate::api::{self, Cause};

pub const MUTATING_WEBHOOKS: &str = "MutatingWebhookConfiguration";
pub const VALIDATING_WEBHOOKS: &str = "ValidatingWebhookConfiguration";
pub const NAMESPACE: &str = "Namespace";
pub const VOLUME: &str = "PersistentVolume";
pub const LEASE: &str = "Lease";
/// What the verdicts read beyond the cache's kinds.
pub const VERDICT_EXTRAS: [&str; 4] = [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, NAMESPACE, LEASE];

pub enum Extra {
    Webhooks(Vec<PodWebhook>),
    Namespace(Name, Labels),
    /// The claim that it is bound to, and where it can be attached.
    Volume(Key, NodeSelector),
    /// When the operator's lease expires.
    Lease(Timestamp),
}

#[derive(Debug, Default)]
pub struct Extras {
    pub webhooks: Vec<PodWebhook>,
    pub namespace_labels: HashMap<Name, Labels>,
    pub volumes: Volumes,
    /// `None` if the lease has not been read.
    pub lease_expires_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Value>,
}

impl Extras {
    /// Lists `kinds`. One that is forbidden is left out.
    pub async fn list(
        session: &Session,
        kinds: &[&str],
        operator_namespace: &str,
        notes: &mut Vec<String>,
    ) -> Result<Self, Failure> {
        let lists = kinds.iter().map(async |&kind| {
            let resource = get_api_resource(kind);
            let path = DynamicObject::url_path(&resource, (kind == LEASE).then_some(operator_namespace));
            let list = async {
                let request = Request::new(path).list(&ListParams::default()).map_err(kube::Error::BuildRequest)?;
                session.client.kube.request::<List>(request).await.map_err(Cause::from)
            };
            (kind, list.await.map_err(|cause| api::Error::new(format!("list {}", resource.plural), cause)))
        });
        let mut extras = Self::default();
        for (kind, list) in join_all(lists).await {
            match list {
                Ok(List { items }) => {
                    extras.lease_expires_at =
                        extras.lease_expires_at.or((kind == LEASE).then_some(Timestamp::UNIX_EPOCH));
                    for mut document in items {
                        document["kind"] = kind.into();
                        Extra::decode(document).into_iter().flatten().for_each(|extra| extras.add(extra));
                    }
                }
                // These two only refine a verdict, and few tenants may list them.
                Err(error) if error.code() == Some(403) && [LEASE, NAMESPACE].contains(&kind) => {}
                Err(error) if error.code() == Some(403) => {
                    notes.push(format!("you may not {}, so they are left out", error.operation));
                }
                Err(error) => return Err(session.explain_error(&error)),
            }
        }
        Ok(extras)
    }

    pub fn add(&mut self, extra: Extra) {
        match extra {
            Extra::Webhooks(webhooks) => self.webhooks.extend(webhooks),
            Extra::Namespace(name, labels) => drop(self.namespace_labels.insert(name, labels)),
            Extra::Volume(claim, affinity) => drop(self.volumes.insert(claim, affinity)),
            Extra::Lease(expiry) => self.lease_expires_at = Some(expiry),
        }
    }
}

fn get_api_resource(kind: &str) -> ApiResource {
    let group = match kind {
        VOLUME | NAMESPACE => "",
        LEASE => "coordination.k8s.io",
        _ => "admissionregistration.k8s.io",
    };
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Webhook {
    name: Name,
    failure_policy: Name,
    rules: Vec<RuleWithOperations>,
    client_config: HashMap<Name, Value>,
    namespace_selector: LabelSelector,
    object_selector: LabelSelector,
}

impl Extra {
    pub fn is_global(kind: &str) -> bool {
        [VOLUME, NAMESPACE, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS].contains(&kind)
    }

    /// `None` for a document that no command uses.
    pub fn decode(mut document: Value) -> Result<Option<Self>, String> {
        let (kind, metadata, spec) = (document["kind"].take(), document["metadata"].take(), &document["spec"]);
        let get_text = |value: &Value| Name::from(value.as_str().unwrap_or_default());
        if let Some(kind) = [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS].into_iter().find(|known| kind == *known) {
            let webhooks =
                Option::<Vec<Webhook>>::deserialize(&document["webhooks"]).map_err(|error| error.to_string())?;
            let webhooks = webhooks.into_iter().flatten().filter(Webhook::fails_closed_on_pods).filter_map(|webhook| {
                let service = ServiceReference::deserialize(webhook.client_config.get("service")?).ok()?;
                Some(PodWebhook {
                    kind,
                    configuration: get_text(&metadata["name"]),
                    name: webhook.name,
                    service: Key::new(service.namespace, service.name),
                    namespace_selector: Selector::try_from(&webhook.namespace_selector).unwrap_or_default(),
                    object_selector: Selector::try_from(&webhook.object_selector).unwrap_or_default(),
                    ignored: Ignored::new(metadata["annotations"][names::IGNORE].as_str()),
                })
            });
            Ok(Some(Self::Webhooks(webhooks.collect())))
        } else if kind == NAMESPACE {
            Ok(Labels::deserialize(&metadata["labels"])
                .ok()
                .map(|labels| Self::Namespace(get_text(&metadata["name"]), labels)))
        } else if kind == VOLUME && document["status"]["phase"] != "Released" {
            let claim = Key::new(get_text(&spec["claimRef"]["namespace"]), get_text(&spec["claimRef"]["name"]));
            Ok(NodeSelector::deserialize(&spec["nodeAffinity"]["required"])
                .ok()
                .map(|affinity| Self::Volume(claim, affinity)))
        } else if kind == LEASE && metadata["name"] == names::PRODUCT {
            let lease_duration = SignedDuration::from_secs(spec["leaseDurationSeconds"].as_i64().unwrap_or(0));
            let renewed_at = Timestamp::deserialize(&spec["renewTime"])
                .ok()
                .filter(|_| !get_text(&spec["holderIdentity"]).is_empty());
            Ok(Some(Self::Lease(renewed_at.map_or(Timestamp::UNIX_EPOCH, |time| time + lease_duration))))
        } else {
            Ok(None)
        }
    }
}

impl Webhook {
    fn fails_closed_on_pods(&self) -> bool {
        let includes = |list: &Option<Vec<String>>, value: &str| {
            list.iter().flatten().any(|item| [value, "*", "*/*"].contains(&item.as_str()))
        };
        let matches = |rule: &RuleWithOperations| {
            includes(&rule.api_groups, "") && includes(&rule.resources, "pods") && includes(&rule.operations, "CREATE")
        };
        self.failure_policy != "Ignore" && self.rules.iter().any(matches)
    }
}

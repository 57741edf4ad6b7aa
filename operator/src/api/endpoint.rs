//! Requests about one object. Each has a timeout, carries our field manager, and names itself when it fails.

use std::time::Duration;

use disruption_guard_engine::{
    cache::Kind,
    storage::{Key, Name, names::PRODUCT},
};
use http::Method;
use kube::{
    Resource,
    core::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Cause, Client, Error, Result};

const JSON: &str = "application/json";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint<'a> {
    client: &'a Client,
    resource: ApiResource,
    key: Key,
    subresource: &'static str,
    timeout: Duration,
}

/// A response, of which only the `resourceVersion` is decoded.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Versioned {
    metadata: VersionedMetadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VersionedMetadata {
    resource_version: Name,
}

impl Versioned {
    /// Zero if the response has no version.
    pub fn version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or(0)
    }
}

pub fn get_api_resource(kind: Kind) -> ApiResource {
    let [group, version, name, plural] = kind.names();
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, name), plural)
}

impl<'a> Endpoint<'a> {
    pub fn new(client: &'a Client, resource: ApiResource, key: Key) -> Self {
        Self { client, resource, key, subresource: "", timeout: DEFAULT_TIMEOUT }
    }

    pub fn from_kind(client: &'a Client, kind: Kind, key: &Key) -> Self {
        Self::new(client, get_api_resource(kind), key.clone())
    }

    pub fn from_type<K: Resource<DynamicType = ()>>(client: &'a Client, key: Key) -> Self {
        Self::new(client, ApiResource::erase::<K>(&()), key)
    }

    /// `path` starts with a slash.
    pub fn with_subresource(self, path: &'static str) -> Self {
        Self { subresource: path, ..self }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub async fn get<T: DeserializeOwned>(&self) -> Result<T> {
        self.send("read", Method::GET, self.get_path(), JSON, None::<&()>).await
    }

    pub async fn create<T: DeserializeOwned>(&self, object: &impl Serialize) -> Result<T> {
        let path = if self.subresource.is_empty() { self.get_collection_path() } else { self.get_path() };
        self.send("create", Method::POST, add_field_manager(&path), JSON, Some(object)).await
    }

    /// Creates a subresource as a dry run, which passes through admission and persists nothing.
    pub async fn create_dry_run(&self, object: &Value) -> Result<Versioned> {
        self.send("create", Method::POST, self.get_path() + "?dryRun=All", JSON, Some(object)).await
    }

    pub async fn replace<T: DeserializeOwned>(&self, object: &impl Serialize) -> Result<T> {
        self.send("update", Method::PUT, add_field_manager(&self.get_path()), JSON, Some(object)).await
    }

    /// A `uid` or `resourceVersion` in the metadata of `patch` is a precondition.
    pub async fn merge_patch<T: DeserializeOwned>(&self, patch: &Value) -> Result<T> {
        self.patch("application/merge-patch+json", patch).await
    }

    pub async fn strategic_patch(&self, patch: &Value) -> Result<Versioned> {
        self.patch("application/strategic-merge-patch+json", patch).await
    }

    pub async fn json_patch(&self, operations: &Value) -> Result<Versioned> {
        self.patch("application/json-patch+json", operations).await
    }

    /// Creates or overwrites an object that is wholly ours.
    pub async fn apply(&self, object: &Value) -> Result<Versioned> {
        let path = add_field_manager(&self.get_path()) + "&force=true";
        self.send("write", Method::PATCH, path, "application/apply-patch+yaml", Some(object)).await
    }

    /// `preconditions` may hold a `uid` and a `resourceVersion`.
    pub async fn delete(&self, preconditions: Value) -> Result<Versioned> {
        let mut options = json!({"propagationPolicy": "Background"});
        options["preconditions"] = preconditions;
        self.send("delete", Method::DELETE, self.get_path(), JSON, Some(&options)).await
    }

    pub async fn delete_if_present(&self) -> Result<()> {
        super::allow_not_found(self.delete(Value::Null).await).map(drop)
    }

    async fn patch<T: DeserializeOwned>(&self, content_type: &str, patch: &Value) -> Result<T> {
        self.send("update", Method::PATCH, add_field_manager(&self.get_path()), content_type, Some(patch)).await
    }

    fn get_collection_path(&self) -> String {
        let namespace = Some(self.key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        DynamicObject::url_path(&self.resource, namespace)
    }

    fn get_path(&self) -> String {
        format!("{}/{}{}", self.get_collection_path(), self.key.name, self.subresource)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        verb: &str,
        method: Method,
        path: String,
        content_type: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T> {
        let exchange = async {
            if method != Method::GET && !self.client.may_write() {
                return Err(Cause::LeaseExpired);
            }
            let body = body.map(serde_json::to_vec).transpose().map_err(|error| Cause::Other(error.into()))?;
            let request =
                http::Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, content_type);
            let request = request.body(body.unwrap_or_default()).map_err(|error| Cause::Other(error.into()))?;
            // kube's own decoding logs the whole body when it fails.
            let response = tokio::time::timeout(self.timeout, self.client.kube.request_text(request)).await;
            serde_json::from_str(&response.map_err(|_| Cause::Timeout(self.timeout))??).map_err(Cause::Decode)
        };
        exchange.await.map_err(|cause| {
            Error::new(format!("{verb} {} {}{}", self.resource.kind, self.key, self.subresource), cause)
        })
    }
}

fn add_field_manager(path: &str) -> String {
    format!("{path}?fieldManager={PRODUCT}")
}

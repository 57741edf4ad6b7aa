//! Objects as JSON, read and written with every right under the field manager `e2e`.

use anyhow::{Context, Result, ensure};
use kube::Api;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use serde_json::{Value, json};

use super::Cluster;
use crate::wait_until;

const MANAGER: &str = "e2e";

/// The kinds that may be named without their API version. Any other is written `group/version/Kind`.
const KINDS: [(&str, &str); 13] = [
    ("v1", "ConfigMap Event Namespace Node PersistentVolumeClaim Pod ResourceQuota Secret Service ServiceAccount"),
    ("apps/v1", "DaemonSet Deployment ReplicaSet StatefulSet"),
    ("batch/v1", "CronJob Job"),
    ("policy/v1", "PodDisruptionBudget"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("coordination.k8s.io/v1", "Lease"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration ValidatingWebhookConfiguration"),
    ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding"),
    ("karpenter.sh/v1", "NodeClaim NodePool"),
    ("disruptionguard.dev/v1alpha1", "DisruptionGuard"),
];

pub(crate) fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn as_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn get_name(object: &Value) -> &str {
    as_text(&object["metadata"]["name"])
}

/// The object's condition of that type, or null.
pub fn find_condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    as_items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether the object is Ready and not being deleted. For a pod, that is when a Service sends it traffic.
pub fn is_ready(object: &Value) -> bool {
    find_condition(object, "Ready")["status"] == "True" && object["metadata"]["deletionTimestamp"].is_null()
}

fn as_json(object: DynamicObject) -> Result<Value> {
    Ok(serde_json::to_value(object)?)
}

impl Cluster {
    pub(crate) fn api(&self, kind: &str, namespace: &str) -> Result<Api<DynamicObject>> {
        let known = || KINDS.iter().find(|(_, kinds)| kinds.split(' ').any(|known| known == kind));
        let (version, kind) = kind
            .rsplit_once('/')
            .or_else(|| Some((known()?.0, kind)))
            .with_context(|| format!("write the kind {kind} as group/version/{kind}"))?;
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Ok(match namespace {
            "" => Api::all_with(self.client(), &resource),
            _ => Api::namespaced_with(self.client(), namespace, &resource),
        })
    }

    pub(super) fn locate<'a>(&self, kind: &str, object: &'a str) -> Result<(Api<DynamicObject>, &'a str)> {
        let (namespace, name) = object.split_once('/').unwrap_or(("", object));
        Ok((self.api(kind, namespace)?, name))
    }

    /// Where `object` goes. Its namespace is created if it is missing.
    async fn ensure_namespace_api(&self, object: &Value) -> Result<Api<DynamicObject>> {
        let namespace = as_text(&object["metadata"]["namespace"]);
        if !namespace.is_empty() && self.find("Namespace", namespace).await?.is_none() {
            let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            self.api("Namespace", "")?.patch(namespace, &PatchParams::apply(MANAGER), &Patch::Apply(manifest)).await?;
        }
        self.api(&format!("{}/{}", as_text(&object["apiVersion"]), as_text(&object["kind"])), namespace)
    }

    /// A forced server-side apply. It creates the object's namespace too.
    pub async fn apply(&self, object: impl Into<Value>) -> Result<Value> {
        let object = object.into();
        let params = PatchParams::apply(MANAGER).force().validation_strict();
        let stored =
            self.ensure_namespace_api(&object).await?.patch(get_name(&object), &params, &Patch::Apply(&object)).await;
        as_json(stored.with_context(|| format!("applying {} {}", as_text(&object["kind"]), get_name(&object)))?)
    }

    pub async fn create(&self, object: impl Into<Value>) -> Result<Value> {
        let object = object.into();
        let description = format!("creating {} {}", as_text(&object["kind"]), get_name(&object));
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        as_json(
            self.ensure_namespace_api(&object)
                .await?
                .create(&params, &serde_json::from_value(object)?)
                .await
                .context(description)?,
        )
    }

    pub async fn find(&self, kind: &str, object: &str) -> Result<Option<Value>> {
        let (api, name) = self.locate(kind, object)?;
        api.get_opt(name).await.with_context(|| format!("reading {kind} {object}"))?.map(as_json).transpose()
    }

    /// `cluster.get("Deployment", "shop/web")`
    pub async fn get(&self, kind: &str, object: &str) -> Result<Value> {
        self.find(kind, object).await?.with_context(|| format!("{kind} {object} not found"))
    }

    /// The objects of one namespace, or of the whole cluster if `namespace` is empty.
    pub async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        self.select(kind, namespace, "").await
    }

    /// [`Cluster::list`] with a label selector.
    pub async fn select(&self, kind: &str, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let list = self.api(kind, namespace)?.list(&ListParams::default().labels(selector)).await;
        list.with_context(|| format!("listing {kind}"))?.into_iter().map(as_json).collect()
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: &str, object: &str, change: Value) -> Result<Value> {
        let (api, name) = self.locate(kind, object)?;
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        as_json(
            api.patch(name, &params, &Patch::Merge(change))
                .await
                .with_context(|| format!("patching {kind} {object}"))?,
        )
    }

    /// A JSON merge patch of the form `{"status": …}`.
    pub async fn patch_status(&self, kind: &str, object: &str, change: Value) -> Result<Value> {
        let (api, name) = self.locate(kind, object)?;
        let stored = api.patch_status(name, &PatchParams::default(), &Patch::Merge(change)).await;
        as_json(stored.with_context(|| format!("patching the status of {kind} {object}"))?)
    }

    /// Starts the deletion and does not wait for it.
    pub async fn delete(&self, kind: &str, object: &str) -> Result<()> {
        let (api, name) = self.locate(kind, object)?;
        api.delete(name, &DeleteParams::background())
            .await
            .map(drop)
            .with_context(|| format!("deleting {kind} {object}"))
    }

    pub async fn scale(&self, deployment: &str, replicas: u32) -> Result<()> {
        self.patch("Deployment", deployment, json!({"spec": {"replicas": replicas}})).await.map(drop)
    }

    /// The pods of the workload `namespace/name`, by their label `app`, terminating ones included.
    pub async fn list_pods(&self, workload: &str) -> Result<Vec<Value>> {
        let (namespace, name) = workload.split_once('/').context("a workload is named namespace/name")?;
        self.select("Pod", namespace, &format!("app={name}")).await
    }

    pub async fn count_ready_placeholders(&self) -> Result<usize> {
        Ok(self.list("Pod", crate::PLACEHOLDERS).await?.iter().filter(|pod| is_ready(pod)).count())
    }

    /// Waits until every Deployment and StatefulSet of the namespace has all its replicas available, and no others,
    /// and until Karpenter has initialised the nodes that have come up: the loss of any other would not count.
    pub async fn wait_until_available(&self, namespace: &str) -> Result<()> {
        wait_until(&format!("the workloads in {namespace} are available"), 300, async || {
            let workloads = [self.list("Deployment", namespace).await?, self.list("StatefulSet", namespace).await?];
            for workload in workloads.iter().flatten() {
                let (status, expected) = (&workload["status"], &workload["spec"]["replicas"]);
                let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(|count| status[count].as_u64());
                let complete = counts.iter().all(|count| Some(count.unwrap_or(0)) == expected.as_u64());
                let current = status["observedGeneration"] == workload["metadata"]["generation"];
                ensure!(
                    current && complete,
                    "{} has {expected} desired replicas and status {status}",
                    get_name(workload)
                );
            }
            if self.options.karpenter == super::Karpenter::Running {
                for claim in self.list("NodeClaim", "").await? {
                    let is_up =
                        claim["status"]["nodeName"].is_string() && claim["metadata"]["deletionTimestamp"].is_null();
                    let since = as_text(&find_condition(&claim, "Initialized")["lastTransitionTime"])
                        .parse::<jiff::Timestamp>();
                    let is_past = since.is_ok_and(|since| since.as_second() < jiff::Timestamp::now().as_second());
                    let is_initialised = find_condition(&claim, "Initialized")["status"] == "True" && is_past;
                    ensure!(!is_up || is_initialised, "{} is not initialised", get_name(&claim));
                }
            }
            Ok(true)
        })
        .await
    }

    /// Waits until the guard `namespace/name` has that condition for its current spec, and gives the guard.
    pub async fn wait_until_condition(&self, guard: &str, kind: &str, is_true: bool) -> Result<Value> {
        let expected = if is_true { "True" } else { "False" };
        wait_until(&format!("{kind} is {expected} on the guard {guard}"), 180, async || {
            let guard = self.get("DisruptionGuard", guard).await?;
            let current = guard["status"]["observedGeneration"] == guard["metadata"]["generation"];
            ensure!(current && find_condition(&guard, kind)["status"] == expected, "guard status: {}", guard["status"]);
            Ok(Some(guard))
        })
        .await
    }

    /// Waits until the guard reports a finding with that code, and gives the finding.
    pub async fn wait_until_finding(&self, guard: &str, code: &str) -> Result<Value> {
        wait_until(&format!("the guard {guard} reports {code}"), 240, async || {
            let status = self.get("DisruptionGuard", guard).await?["status"].take();
            let finding = as_items(&status["findings"]).iter().find(|finding| finding["code"] == code);
            Ok(Some(finding.with_context(|| format!("guard status: {status}"))?.clone()))
        })
        .await
    }
}

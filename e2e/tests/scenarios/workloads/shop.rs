//! A guarded shop whose pods all run on one node. No replacement can start until the scenario makes room for it on the
//! spare node, so each step of a move lasts for as long as the scenario needs.

use anyhow::{Context, Result, bail, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, Operator, Run, Workload, get_name, guard, is_ready, wait_until};
use serde_json::{Value, json};

pub const GUARD: &str = "shop/shop";
pub const DETACHED: &str = "disruptionguard.dev/released";
pub const PINNED: &str = "disruptionguard.dev/pinned";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub struct ShopFixture {
    pub operator: Operator,
    pub cluster: Cluster,
    pub old: String,
    spare: String,
}

pub fn build_singleton(app: &str) -> Workload {
    Workload::deployment("shop", app, 1)
}

pub fn get_annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// A user's own PDB, named after the workload of `shop` that it covers.
pub fn build_user_pdb(app: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": app}});
    let metadata = json!({"namespace": "shop", "name": app});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})
}

pub fn build_quota(namespace: &str, hard: &Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": "quota"});
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
}

/// Asks once, and tells whether the pod was evicted. `kubectl` does not retry a 429 as our own client would.
pub async fn try_evict(cluster: &Cluster, pod: &Value) -> Result<bool> {
    let namespace = pod["metadata"]["namespace"].as_str().context("the pod has no namespace")?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": get_name(pod)}});
    let line = format!("create --raw /api/v1/namespaces/{namespace}/pods/{}/eviction -f -", get_name(pod));
    match cluster.kubectl(&line).stdin(eviction).output().await? {
        output if output.code == 0 => Ok(true),
        output if output.stderr.contains("TooManyRequests") => Ok(false),
        output => bail!("evicting {}: {}", get_name(pod), output.stderr),
    }
}

/// The API server learns of the webhooks a moment after the operator is ready. Only they can refuse this guard.
pub async fn wait_until_webhooks_answer(cluster: &Cluster) -> Result<()> {
    let bad = guard("default", "bad", json!({"brake": {"within": "soon"}}));
    wait_until("the API server calls the webhooks", 120, async || {
        let output = cluster.kubectl("create --dry-run=server -f -").stdin(&bad).output().await?;
        Ok(output.stderr.contains("guards.disruptionguard.dev"))
    })
    .await
}

/// Waits until the guard reports that code about that object, and gives the finding's message and fix.
pub async fn wait_until_reported(cluster: &Cluster, guard: &str, code: &str, object: &str) -> Result<String> {
    wait_until(&format!("{guard} reports {code} about {object}"), 120, async || {
        let status = cluster.get("DisruptionGuard", guard).await?["status"].take();
        let mut findings = status["findings"].as_array().into_iter().flatten();
        let found = findings.find(|finding| finding["code"] == code && finding["name"] == object);
        let found = found.with_context(|| format!("guard status: {status}"))?;
        Ok(Some(format!("{} {}", found["message"], found["fix"])))
    })
    .await
}

impl ShopFixture {
    pub async fn setup(workloads: impl IntoIterator<Item = Workload>) -> Result<Self> {
        let cluster = Cluster::builder().karpenter(Karpenter::Absent).quick().start().await?;
        let nodes = cluster.add_nodes(2).await?;
        Self::setup_on(cluster, &nodes, workloads).await?.apply_guard(json!({})).await
    }

    /// With the operator running and no guard yet. The first node is the old one, and the second the spare.
    pub async fn setup_on(
        cluster: Cluster,
        nodes: &[String],
        workloads: impl IntoIterator<Item = Workload>,
    ) -> Result<Self> {
        let shop =
            Self { operator: cluster.start_operator().await?, cluster, old: nodes[0].clone(), spare: nodes[1].clone() };
        shop.deploy(workloads).await?;
        Ok(shop)
    }

    /// Starts workloads on the old node, and leaves it cordoned.
    pub async fn deploy(&self, workloads: impl IntoIterator<Item = Workload>) -> Result<()> {
        self.cluster.patch("Node", &self.old, json!({"spec": {"unschedulable": false}})).await?;
        for workload in workloads {
            let app = get_name(&workload.clone().into()).to_owned();
            self.label_node_for(&self.old, &app).await?;
            self.cluster.apply(workload.pod_spec(json!({"nodeSelector": {format!("room-for-{app}"): "yes"}}))).await?;
        }
        self.cluster.wait_until_available("").await?;
        self.cluster.patch("Node", &self.old, json!({"spec": {"unschedulable": true}})).await.map(drop)
    }

    pub async fn apply_guard(self, spec: Value) -> Result<Self> {
        self.cluster.apply(guard("shop", "shop", spec)).await?;
        self.cluster.wait_until_condition(GUARD, "Ready", true).await?;
        wait_until_webhooks_answer(&self.cluster).await?;
        wait_until_pdbs_are_counted(&self.cluster).await?;
        Ok(self)
    }

    pub async fn allow_scheduling(&self, app: &str) -> Result<()> {
        self.label_node_for(&self.spare, app).await
    }

    async fn label_node_for(&self, node: &str, app: &str) -> Result<()> {
        let labels = json!({format!("room-for-{app}"): "yes"});
        self.cluster.patch("Node", node, json!({"metadata": {"labels": labels}})).await.map(drop)
    }

    /// Drains the old node of these workloads' pods.
    pub fn drain(&self, apps: &[&str]) -> Run {
        let drain = self.cluster.kubectl(&format!("drain {} --timeout=180s", self.old));
        drain.arg(format!("--pod-selector=app in ({})", apps.join(",")))
    }

    pub async fn list_pods(&self, app: &str) -> Result<Vec<Value>> {
        self.cluster.select("Pod", "", &format!("app={app}")).await
    }

    /// Asks once to evict the workload's only pod, which starts a surge, and gives the released pod.
    pub async fn start_surge(&self, app: &str) -> Result<Value> {
        ensure!(!try_evict(&self.cluster, &self.list_pods(app).await?[0]).await?, "the only pod of {app} was evicted");
        self.wait_until_detached(app).await
    }

    pub async fn wait_until_detached(&self, app: &str) -> Result<Value> {
        wait_until(&format!("the pod of {app} is detached and has a replacement"), 120, async || {
            let pods = self.list_pods(app).await?;
            Ok(pods.iter().find(|pod| pods.len() == 2 && get_annotation(pod, DETACHED).is_some()).cloned())
        })
        .await
    }

    /// Waits until the workload has one pod: Ready, on the spare node, its ReplicaSet's, and with no mark of ours.
    pub async fn wait_until_moved(&self, app: &str) -> Result<Value> {
        wait_until(&format!("{app} has moved and left no pod behind"), 120, async || {
            let pods = self.list_pods(app).await?;
            let [pod] = &pods[..] else { bail!("its pods are {:?}", pods.iter().map(get_name).collect::<Vec<_>>()) };
            let is_plain = pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"
                && [DETACHED, DO_NOT_DISRUPT].iter().all(|key| get_annotation(pod, key).is_none());
            ensure!(is_ready(pod) && is_plain && pod["spec"]["nodeName"] == self.spare, "its pod is {pod}");
            Ok(Some(pod.clone()))
        })
        .await
    }
}

/// Until Kubernetes has counted a PDB's pods, it refuses every eviction.
pub async fn wait_until_pdbs_are_counted(cluster: &Cluster) -> Result<()> {
    wait_until("Kubernetes has counted every PDB's pods", 120, async || {
        let pdbs = cluster.list("PodDisruptionBudget", "shop").await?;
        let is_counted = |pdb: &Value| pdb["status"]["observedGeneration"] == pdb["metadata"]["generation"];
        Ok(!pdbs.is_empty() && pdbs.iter().all(is_counted))
    })
    .await
}

//! Nodes and their pods, played by KWOK. What a scenario breaks stays broken.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::{Cluster, as_items, as_text, get_name, is_ready};
use crate::{tool, wait_until};

pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];

fn format_now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn build_node(name: &str, zone: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "topology.kubernetes.io/zone": zone,
        }},
        "spec": {"providerID": format!("e2e://{name}")},
        "status": {"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"}},
    })
}

impl Cluster {
    pub(super) async fn start_kubelets(&self) -> Result<()> {
        let stages = include_str!("stages.yaml")
            .replace("POD_READY", &(self.options.pod_ready * 1000).to_string())
            .replace("POD_STOP", &(self.options.pod_stop * 1000).to_string());
        std::fs::write(self.directory.join("stages.yaml"), stages)?;
        let run = self
            .run(tool("kwok", "kwok").await?)
            .directory(&self.directory)
            .env("KWOK_WORKDIR", self.directory.join("scratch"));
        let flags = "--config stages.yaml --kubeconfig kubeconfig --manage-all-nodes --node-lease-duration-seconds 0
                     --cidr 127.2.0.0/16 --node-ip 127.0.0.1";
        self.spawn_controller("kwok", run.words(flags)).await
    }

    /// Adds Ready nodes of 8 cores and 32 GiB that belong to no pool, zone by zone, and gives their names.
    pub async fn add_nodes(&self, count: usize) -> Result<Vec<String>> {
        self.add_nodes_with(count, async |node| self.create(node).await.map(drop)).await
    }

    /// Adds nodes to a pool that exists, each with an initialised NodeClaim of the same name, for a cluster with
    /// [`super::Karpenter::CrdsOnly`]. They have no finalizers, and nothing ties the end of a claim to its node's.
    pub async fn add_claimed_nodes(&self, pool: &str, count: usize) -> Result<Vec<String>> {
        let template = self.get("NodePool", pool).await?["spec"]["template"]["spec"].take();
        self.add_nodes_with(count, async |mut node| {
            let name = get_name(&node).to_owned();
            let labels = json!({
                "karpenter.sh/nodepool": pool,
                "karpenter.sh/capacity-type": "on-demand",
                "karpenter.sh/registered": "true",
                "karpenter.sh/initialized": "true",
            });
            crate::manifests::merge(&mut node["metadata"]["labels"], labels);
            let metadata = &node["metadata"];
            self.create(json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": template}))
                .await?;
            let conditions = ["Launched", "Registered", "Initialized", "Ready"].map(
                |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": format_now()}),
            );
            let status = json!({
                "nodeName": name,
                "providerID": node["spec"]["providerID"],
                "allocatable": node["status"]["allocatable"],
                "conditions": conditions,
            });
            self.patch_status("NodeClaim", &name, json!({"status": status})).await?;
            self.create(node).await.map(drop)
        })
        .await
    }

    async fn add_nodes_with(&self, count: usize, create: impl AsyncFn(Value) -> Result<()>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for zone in ZONES.iter().cycle().skip(self.list("Node", "").await?.len()).take(count) {
            let name = format!("node-{:03}-{:04x}", names.len(), rand::random::<u16>());
            create(build_node(&name, zone)).await?;
            names.push(name);
        }
        wait_until("the new nodes take pods", 180, async || {
            let nodes = self.list("Node", "").await?;
            let usable = nodes.iter().filter(|node| is_ready(node) && as_items(&node["spec"]["taints"]).is_empty());
            Ok(usable.filter(|node| names.iter().any(|new| new == get_name(node))).count() == count)
        })
        .await?;
        Ok(names)
    }

    /// The names of all nodes, or of those with a label such as `topology.kubernetes.io/zone=zone-a`.
    pub async fn list_nodes(&self, selector: &str) -> Result<Vec<String>> {
        Ok(self.select("Node", "", selector).await?.iter().map(|node| get_name(node).to_owned()).collect())
    }

    /// The nodes die: they turn `NotReady` with no drain, and stay so. Their pods stop being Ready at once, and ten
    /// seconds later Kubernetes evicts them, so that their owners create others.
    pub async fn kill_nodes(&self, nodes: &[String]) -> Result<()> {
        try_join_all(nodes.iter().map(|node| self.kill_node(node))).await.map(drop)
    }

    async fn kill_node(&self, node: &str) -> Result<()> {
        self.set_not_ready("Node", node, "Unknown", "NodeStatusUnknown").await?;
        wait_until("the dead node takes no more pods", 60, async || {
            let Some(node) = self.find("Node", node).await? else { return Ok(true) };
            Ok(as_items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "node.kubernetes.io/unreachable"))
        })
        .await?;
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        for pod in self.api("Pod", "")?.list(&on_node).await? {
            let pod =
                format!("{}/{}", pod.metadata.namespace.unwrap_or_default(), pod.metadata.name.unwrap_or_default());
            self.set_not_ready("Pod", &pod, "False", "NodeNotReady").await?;
        }
        Ok(())
    }

    /// The pod stops being Ready for good, as in a crash loop.
    pub async fn break_pod(&self, pod: &str) -> Result<()> {
        self.set_not_ready("Pod", pod, "False", "CrashLoopBackOff").await
    }

    /// Deletes the node's claim with no reason given, as Karpenter does on a spot interruption.
    pub async fn reclaim_node(&self, node: &str) -> Result<()> {
        let claims = self.list("NodeClaim", "").await?;
        let claim = claims.iter().find(|claim| as_text(&claim["status"]["nodeName"]) == node);
        self.delete("NodeClaim", get_name(claim.with_context(|| format!("{node} has no claim"))?)).await
    }

    async fn set_not_ready(&self, kind: &str, object: &str, status: &str, reason: &str) -> Result<()> {
        let ready = json!({"type": "Ready", "status": status, "reason": reason, "lastTransitionTime": format_now()});
        let (api, name) = self.locate(kind, object)?;
        let change = Patch::Strategic(json!({"status": {"conditions": [ready]}}));
        match api.patch_status(name, &PatchParams::default(), &change).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            result => result.map(drop).with_context(|| format!("marking {kind} {object} as not Ready")),
        }
    }
}

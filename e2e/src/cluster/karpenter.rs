//! Real Karpenter with its KWOK provider, which sells one instance type.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Cluster, ZONES, as_text, find_condition};
use crate::tools::select_module;
use crate::{Workload, go, tool, wait_until};

/// The folder of Karpenter's Go module, which holds its CRDs.
async fn find_module_directory() -> Result<&'static PathBuf> {
    static SOURCE: OnceCell<PathBuf> = OnceCell::const_new();
    let download = async || {
        let module = go(&select_module("karpenter")).words("mod download -json sigs.k8s.io/karpenter").ok().await?;
        anyhow::Ok(PathBuf::from(as_text(&serde_json::from_str::<Value>(&module)?["Dir"])))
    };
    SOURCE.get_or_try_init(download).await
}

fn build_instance_types() -> Value {
    let offering = |zone: &str, capacity_type: &str, price: f64| {
        json!({"Price": price, "Available": true, "Requirements": [
            {"key": "karpenter.sh/capacity-type", "operator": "In", "values": [capacity_type]},
            {"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]},
        ]})
    };
    let offerings = ZONES.iter().flat_map(|zone| [offering(zone, "spot", 0.1), offering(zone, "on-demand", 0.4)]);
    json!([{
        "name": "m-8x",
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "20Gi", "pods": "110"},
        "offerings": offerings.collect::<Vec<_>>(),
    }])
}

impl Cluster {
    /// For a cluster that started with [`super::Karpenter::Absent`].
    pub async fn install_karpenter_crds(&self) -> Result<()> {
        let source = find_module_directory().await?;
        let create = self.kubectl("create --validate=false -f pkg/apis/crds -f kwok/apis/crds");
        create.directory(source).ok().await?;
        self.wait_until_established().await?;
        self.set_node_launch(self.options.node_launch).await
    }

    /// For a cluster that has Karpenter's CRDs and not yet its process.
    pub async fn start_karpenter(&self) -> Result<()> {
        let types = self.directory.join("instance-types.json");
        std::fs::write(&types, build_instance_types().to_string())?;
        let run = self
            .run(tool(&select_module("karpenter"), "kwok").await?)
            .words("--disable-leader-election --metrics-port=0 --health-probe-port=0")
            .words("--kube-client-qps=1000 --kube-client-burst=2000")
            .env("INSTANCE_TYPES_FILE_PATH", types);
        self.spawn_controller("karpenter", run).await
    }

    /// How long nodes take to launch from now on.
    pub async fn set_node_launch(&self, seconds: u64) -> Result<()> {
        let class = json!({
            "apiVersion": "karpenter.kwok.sh/v1alpha1",
            "kind": "KWOKNodeClass",
            "metadata": {"name": "default"},
            "spec": {"nodeRegistrationDelay": format!("{seconds}s")},
        });
        self.apply(class).await.map(drop)
    }

    /// Has Karpenter launch that many nodes, evenly over the zones, and applies `workloads` for the scheduler to
    /// spread over them. That leaves a pool with room to spare.
    pub async fn spread_over_nodes(&self, nodes: u32, workloads: impl IntoIterator<Item = Workload>) -> Result<()> {
        let zones = json!({
            "maxSkew": 1,
            "minDomains": ZONES.len(),
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "scaffold"}},
        });
        let scaffold = Workload::deployment("scaffold", "scaffold", nodes).cpu("1m").one_per_node().ready_after(0);
        let spec = json!({"topologySpreadConstraints": [zones], "terminationGracePeriodSeconds": 0});
        self.apply(scaffold.pod_spec(spec)).await?;
        self.wait_until_available("scaffold").await?;
        for workload in workloads {
            self.apply(workload).await?;
        }
        self.delete("Deployment", "scaffold/scaffold").await?;
        wait_until("the scaffold is gone", 120, async || Ok(self.list("Pod", "scaffold").await?.is_empty())).await
    }

    /// Makes every node that the pool has now Drifted, as a new machine image would.
    pub async fn trigger_drift(&self, pool: &str) -> Result<()> {
        let annotations = json!({"e2e.disruptionguard.dev/image": jiff::Timestamp::now()});
        let change = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        self.patch("NodePool", pool, change).await.map(drop)
    }

    /// The pool's `spec.disruption.budgets`, ours included.
    pub async fn list_budgets(&self, pool: &str) -> Result<Vec<Value>> {
        Ok(super::as_items(&self.get("NodePool", pool).await?["spec"]["disruption"]["budgets"]).to_vec())
    }

    /// The entries of [`Cluster::list_budgets`] that carry the operator's mark.
    pub async fn list_our_budgets(&self, pool: &str) -> Result<Vec<Value>> {
        let mut budgets = self.list_budgets(pool).await?;
        budgets.retain(|budget| as_text(&budget["nodes"]).strip_prefix("00").is_some_and(|rest| !rest.is_empty()));
        Ok(budgets)
    }

    pub(super) async fn wait_until_established(&self) -> Result<()> {
        wait_until("every CRD is established", 120, async || {
            let crds = self.list("CustomResourceDefinition", "").await?;
            Ok(crds.iter().all(|crd| find_condition(crd, "Established")["status"] == "True"))
        })
        .await
    }
}

//! Every way of getting the operator gives one that works. Tests that need a release build are ignored here and run
//! by `make test-packaging`.

mod chart;
mod release;

use anyhow::Result;
use disruption_guard_e2e::{Cluster, Workload, guard, wait_until};
use serde_json::json;

/// The running operator gives a new workload its PDB.
async fn assert_pdb_is_created(cluster: &Cluster, namespace: &str) -> Result<()> {
    cluster.apply(Workload::deployment(namespace, "web", 2)).await?;
    cluster.apply(guard(namespace, "default", json!({}))).await?;
    cluster.wait_until_condition(&format!("{namespace}/default"), "Ready", true).await?;
    let budget = format!("{namespace}/web-guard");
    wait_until("the workload has a PDB", 60, async || cluster.find("PodDisruptionBudget", &budget).await)
        .await
        .map(drop)
}

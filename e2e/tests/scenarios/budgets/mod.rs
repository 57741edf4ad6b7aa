//! What a guard writes on a pool, and what real Karpenter then does.

mod blackouts;
mod brake;
mod headroom;
mod launch_ahead;
mod ownership;
mod pacing;
mod refusals;

use anyhow::{Context, Result};
use disruption_guard_e2e::{Cluster, Operator, Pool, Workload, guard, wait_until};
use serde_json::{Value, json};

const POOL: &str = "default";
const GUARD: &str = "shop/shop";

/// A quick cluster with the operator, and a pool with no budgets of its own in which `shop/web` has one pod on each node.
async fn setup_full_pool(nodes: u32) -> Result<(Cluster, Operator)> {
    let cluster = Cluster::builder().quick().start().await?;
    let operator = cluster.start_operator().await?;
    cluster.apply(Pool::new(POOL).budgets(json!([]))).await?;
    cluster.apply(Workload::deployment("shop", "web", nodes).one_per_node()).await?;
    cluster.wait_until_available("shop").await?;
    Ok((cluster, operator))
}

/// Applies the shop's guard, and waits until it is in force on the pool.
async fn apply_protection(cluster: &Cluster, spec: Value) -> Result<()> {
    cluster.apply(guard("shop", "shop", spec)).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await?;
    wait_until("the pool is capped", 60, async || Ok(!cluster.list_our_budgets(POOL).await?.is_empty())).await
}

/// Our entries that close the pool.
async fn list_zero_budgets(cluster: &Cluster) -> Result<Vec<Value>> {
    Ok(cluster.list_our_budgets(POOL).await?.into_iter().filter(|entry| entry["nodes"] == "000").collect())
}

/// The losses that the operator has charged to the pool.
pub(crate) async fn list_charges(cluster: &Cluster) -> Result<Vec<Value>> {
    let Some(state) = cluster.find("ConfigMap", &format!("disruption-guard/pool-{POOL}")).await? else {
        return Ok(Vec::new());
    };
    let ledger: Value =
        serde_json::from_str(state["data"]["ledger.json"].as_str().context("the state has no ledger")?)?;
    Ok(ledger["losses"].as_array().cloned().unwrap_or_default())
}

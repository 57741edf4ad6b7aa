//! The operator, the API server or the input fails. `docs/failure-modes.md` has a row for each scenario.

mod api_server;
mod leader;
mod malformed;
mod uninstall;
pub(crate) mod webhooks;
mod writes;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Operator, OperatorOptions, PLACEHOLDERS, Pool, RELEASE, guard, wait_until};
use serde_json::{Value, json};

use crate::tenancy::{deploy_on_pool, setup_cluster, wait_until_entries, with_blackout};
use crate::workloads::shop::{GUARD, PINNED, build_singleton, get_annotation};

const POOL: &str = "default";

async fn get_lease(cluster: &Cluster) -> Result<Value> {
    Ok(cluster.get("Lease", &format!("{RELEASE}/{RELEASE}")).await?["spec"].take())
}

async fn wait_until_leading(cluster: &Cluster, identity: &str) -> Result<()> {
    wait_until(&format!("{identity} leads"), 120, async || Ok(get_lease(cluster).await?["holderIdentity"] == identity))
        .await
}

/// Another replica, which leaves the webhooks with `first`.
fn build_replica_options(first: &Operator, identity: &str) -> OperatorOptions {
    let webhook_url = Some(format!("https://{}", first.webhook_address()));
    OperatorOptions { webhook_url, ..OperatorOptions::named(identity) }
}

/// A pool with a budget of its own, on which the shop runs `web` and `redis`.
async fn setup_shop_cluster(values: Value) -> Result<Cluster> {
    deploy_shop(setup_cluster(values, []).await?).await
}

async fn deploy_shop(cluster: Cluster) -> Result<Cluster> {
    cluster.apply(Pool::new(POOL).budgets(json!([{"nodes": "50%"}]))).await?;
    cluster.add_claimed_nodes(POOL, 3).await?;
    cluster.apply(build_singleton("redis")).await?;
    deploy_on_pool(&cluster, "shop", "web", POOL).await?;
    Ok(cluster)
}

/// Has the operator write one of everything that it could lose: a cap, a blackout, PDBs, a pin and a placeholder.
async fn apply_full_guard(cluster: &Cluster) -> Result<()> {
    let redis = json!({"matchLabels": {"app": "redis"}});
    let spec = json!({
        "brake": {"nodes": 2},
        "overrides": [{"selector": redis, "singletons": "Pin"}],
        "headroom": [{"size": 1, "selector": redis}],
    });
    cluster.apply(guard("shop", "shop", with_blackout(1, spec))).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await?;
    wait_until_entries(cluster, POOL, &["002", "000"]).await?;
    wait_until("the PDBs, the pin and the placeholder are there", 120, async || {
        ensure!(get_annotation(&cluster.list_pods("shop/redis").await?[0], PINNED).is_some(), "redis has no pin");
        ensure!(cluster.find("PodDisruptionBudget", "shop/web-guard").await?.is_some(), "web has no PDB");
        Ok(cluster.count_ready_placeholders().await? == 1)
    })
    .await?;
    cluster.wait_until_available(PLACEHOLDERS).await
}

//! Git stays the owner of a pool: its writes succeed and apply, it sees no drift, and our entries outlive them.

mod admission;
mod owners;
mod reverts;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, RELEASE, guard, wait_until};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const GUARD: &str = "disruption-guard/platform";
const CAP: &str = "003";
const BLACKOUT: &str = "90m";

async fn setup_cluster(pool_admission: &str) -> Result<Cluster> {
    let values = json!({"poolAdmission": pool_admission, "webhooks": {"timeoutSeconds": 10}});
    Cluster::builder().karpenter(Karpenter::CrdsOnly).values(values).start().await
}

/// Gives every pool a cap, and a blackout three days from now.
async fn apply_platform_guard(cluster: &Cluster) -> Result<()> {
    let day = (Timestamp::now() + SignedDuration::from_hours(72)).strftime("%F").to_string();
    let blackout = json!({"name": "sale", "start": format!("{day}T10:00:00Z"), "end": format!("{day}T11:30:00Z")});
    let spec =
        json!({"nodePools": {}, "brake": {"nodes": 3}, "timeZone": "UTC", "leadTime": "0m", "blackouts": [blackout]});
    cluster.apply(guard(RELEASE, "platform", spec)).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await.map(drop)
}

async fn wait_until_kept_by(cluster: &Cluster, keeper: &str) -> Result<()> {
    wait_until(&format!("status says that entries are kept by {keeper}"), 120, async || {
        let pools = cluster.get("DisruptionGuard", GUARD).await?["status"]["pools"].take();
        ensure!(pools[0]["keptBy"] == keeper, "status.pools: {pools}");
        Ok(true)
    })
    .await
}

fn get_entries(pool: &Value) -> &[Value] {
    pool["spec"]["disruption"]["budgets"].as_array().map_or(&[], Vec::as_slice)
}

fn has_cap_and_blackout(pool: &Value) -> bool {
    get_entries(pool).iter().any(|entry| entry["nodes"] == CAP)
        && get_entries(pool).iter().any(|entry| entry["nodes"] == "000" && entry["duration"] == BLACKOUT)
}

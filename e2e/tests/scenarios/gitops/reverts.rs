//! With no admission the operator puts its entries back, but does not fight.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use disruption_guard_e2e::{Cluster, Pool, assert_condition_for, find_condition, wait_until};
use serde_json::json;

use super::{GUARD, apply_platform_guard, has_cap_and_blackout, setup_cluster, wait_until_kept_by};

#[tokio::test]
async fn backs_off_writes_when_entries_are_reverted() -> Result<()> {
    let cluster = setup_cluster("none").await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.apply(build_git_pool()).await?;
    apply_platform_guard(&cluster).await?;
    wait_until_kept_by(&cluster, "Operator").await?;
    wait_until_restored(&cluster).await?;

    let reverted = cluster.apply(build_git_pool()).await?;
    assert!(!has_cap_and_blackout(&reverted), "something admitted the write: {reverted}");
    wait_until_restored(&cluster).await?;

    let reverts = Cell::new(0);
    let backs_off = async {
        let finding = cluster.wait_until_finding(GUARD, "pool-reverted").await?;
        assert_eq!(finding["name"], "default");
        let guard = cluster.wait_until_condition(GUARD, "Ready", false).await?;
        assert_eq!(find_condition(&guard, "Ready")["reason"], "PoolNotInForce");
        // A hot loop would be reverted about two hundred times.
        assert_condition_for("the operator backs off", 20, async || Ok(reverts.get() < 15)).await
    };
    tokio::select! {
        result = self_heal(&cluster, &reverts) => result?,
        result = backs_off => result?,
    }
    wait_until_restored(&cluster).await
}

fn build_git_pool() -> Pool {
    Pool::new("default").budgets(json!([{"nodes": "5"}]))
}

/// What Argo CD does without server-side diff. It never ends.
async fn self_heal(cluster: &Cluster, reverts: &Cell<u32>) -> Result<()> {
    loop {
        if cluster.list_budgets("default").await?.len() > 1 {
            cluster.apply(build_git_pool()).await?;
            reverts.update(|count| count + 1);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn wait_until_restored(cluster: &Cluster) -> Result<()> {
    let restored = async || Ok(has_cap_and_blackout(&cluster.get("NodePool", "default").await?));
    wait_until("our entries are on the pool", 360, restored).await
}

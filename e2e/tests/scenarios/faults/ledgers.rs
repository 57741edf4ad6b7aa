//! A hold survives the loss of its ledger or of the pool that tripped it.

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{
    Cluster, Operator, Pool, RELEASE, assert_condition_for, ensure_all, find_condition, guard, wait_until,
};
use serde_json::{Value, json};

use crate::tenancy::{deploy_on_pool, setup_cluster, wait_until_entries};
use crate::workloads::shop::GUARD;

const LEDGER: &str = "disruption-guard/pool-tripped";

async fn read_ledger(cluster: &Cluster) -> Result<String> {
    let config_map = cluster.get("ConfigMap", LEDGER).await?;
    Ok(config_map["data"]["ledger.json"].as_str().context("the ConfigMap has no ledger.json")?.to_owned())
}

async fn has_stored_hold(cluster: &Cluster) -> Result<bool> {
    Ok(serde_json::from_str::<Value>(&read_ledger(cluster).await?)?["holds"][0].is_object())
}

async fn is_closed(cluster: &Cluster, pool: &str) -> Result<bool> {
    Ok(cluster.list_our_budgets(pool).await?.iter().any(|entry| entry["nodes"] == "000"))
}

/// Replaces the ledger with `config_map` while the operator is down.
async fn restart_with_ledger(cluster: &Cluster, operator: &mut Operator, config_map: &Value) -> Result<()> {
    operator.kill();
    cluster.apply(config_map.clone()).await?;
    operator.restart().await
}

#[tokio::test]
async fn keeps_hold_when_ledger_is_unreadable_or_deleted_or_pool_is_deleted() -> Result<()> {
    let cluster = setup_cluster(json!({}), ["tripped", "other"].map(Pool::new)).await?;
    let mut operator = cluster.start_operator().await?;
    for pool in ["tripped", "other"] {
        deploy_on_pool(&cluster, "shop", pool, pool).await?;
    }
    cluster.apply(guard("shop", "shop", json!({"brake": {"nodes": 2, "within": "1h", "hold": "1h"}}))).await?;
    wait_until_entries(&cluster, "tripped", &["002"]).await?;
    let failing_nodes = cluster.list_nodes("karpenter.sh/nodepool=tripped").await?;
    cluster.add_claimed_nodes("tripped", 1).await?;
    cluster.kill_nodes(&failing_nodes).await?;
    wait_until("the hold is stored and closes the other pool", 120, async || {
        Ok(has_stored_hold(&cluster).await? && is_closed(&cluster, "other").await?)
    })
    .await?;
    cluster.wait_until_available("shop").await?;
    let stored = cluster.get("ConfigMap", LEDGER).await?;
    let metadata = json!({"namespace": RELEASE, "name": "pool-tripped", "labels": stored["metadata"]["labels"]});
    let valid = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": stored["data"]});

    let mut results = Vec::new();
    for content in [r#"{"version": 1, "holds": ["#, r#"{"version": 2, "pool": "tripped"}"#] {
        let mut unreadable = valid.clone();
        unreadable["data"]["ledger.json"] = json!(content);
        restart_with_ledger(&cluster, &mut operator, &unreadable).await?;
        results.push(check_unreadable_ledger(&cluster, &operator, content).await);
    }

    restart_with_ledger(&cluster, &mut operator, &valid).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await?;
    wait_until("the restored hold closes the other pool", 60, async || is_closed(&cluster, "other").await).await?;
    cluster.delete("ConfigMap", LEDGER).await?;
    results.push(
        wait_until("the deleted ledger is rewritten with its hold", 30, async || has_stored_hold(&cluster).await).await,
    );

    restart_with_ledger(&cluster, &mut operator, &valid).await?;
    wait_until("the restored hold closes the other pool", 60, async || is_closed(&cluster, "other").await).await?;
    results.push(check_pool_deletion(&cluster, &mut operator).await);
    ensure_all(results)
}

async fn check_unreadable_ledger(cluster: &Cluster, operator: &Operator, content: &str) -> Result<()> {
    assert_condition_for(
        &format!("the ledger {content} is not overwritten and its pool stays closed"),
        8,
        async || {
            let stored = read_ledger(cluster).await?;
            ensure!(stored == content, "the ledger was overwritten with {stored}");
            is_closed(cluster, "tripped").await
        },
    )
    .await?;
    let status = cluster.wait_until_condition(GUARD, "Ready", false).await?;
    ensure!(find_condition(&status, "Ready")["reason"] == "Unreadable", "guard status: {}", status["status"]);
    let count = operator.scrape_metrics().await?.count("unreadable_object", &[("object", LEDGER)]);
    ensure!(count == 1, "unreadable_object is {count} for {LEDGER}");
    Ok(())
}

async fn check_pool_deletion(cluster: &Cluster, operator: &mut Operator) -> Result<()> {
    cluster.delete("NodePool", "tripped").await?;
    let is_other_closed = async || is_closed(cluster, "other").await;
    assert_condition_for("the hold outlives the pool that tripped it", 10, is_other_closed).await?;
    operator.restart().await?;
    assert_condition_for("the deleted pool's hold outlives a restart", 10, is_other_closed).await?;
    cluster.cli("release other --hold").await?.ok().await?;
    wait_until_entries(cluster, "other", &["002", "001"]).await?;
    cluster.wait_until_condition(GUARD, "Braking", false).await.map(drop)
}

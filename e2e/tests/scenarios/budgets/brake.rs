//! Losing 30% of a pool trips the brake, and the hold always ends.

use anyhow::Result;
use disruption_guard_e2e::{assert_condition_for, find_condition, wait_until};
use futures::future::try_join_all;
use jiff::{Timestamp, ToSpan};
use serde_json::json;

use super::{GUARD, POOL, apply_protection, list_charges, list_zero_budgets, setup_full_pool};

#[tokio::test]
async fn keeps_hold_across_restart_until_recovery() -> Result<()> {
    let (cluster, mut operator) = setup_full_pool(10).await?;
    apply_protection(&cluster, json!({"brake": {"within": "30s", "hold": "10s"}})).await?;
    // No node can be replaced for now, so the shop cannot recover.
    cluster.patch("NodePool", POOL, json!({"spec": {"limits": {"cpu": 80}}})).await?;
    let dead = &cluster.list_nodes("").await?[..3];
    cluster.kill_nodes(dead).await?;
    cluster.wait_until_condition(GUARD, "Braking", true).await?;
    let warning = wait_until("a Warning says that the brake tripped", 60, async || {
        Ok(cluster.list("Event", "shop").await?.into_iter().find(|event| event["reason"] == "BrakeTripped"))
    })
    .await?;
    let message = warning["message"].as_str().unwrap();
    assert_eq!(warning["type"], "Warning");
    assert!(dead.iter().all(|node| message.contains(node)) && message.contains("NotReady"), "{message}");
    wait_until("the losses are on record", 60, async || Ok(list_charges(&cluster).await?.len() == 3)).await?;

    // With the dead nodes gone, and in time their charges, only the hold keeps Karpenter from the drift.
    try_join_all(dead.iter().map(|node| cluster.reclaim_node(node))).await?;
    cluster.patch("NodePool", POOL, json!({"spec": {"limits": {"cpu": 56}}})).await?;
    operator.restart().await?;
    assert_condition_for("the hold is active", 40, async || {
        let guard = cluster.get("DisruptionGuard", GUARD).await?;
        Ok(find_condition(&guard, "Braking")["status"] == "True" && !list_zero_budgets(&cluster).await?.is_empty())
    })
    .await?;

    let meter = cluster.start_meter().await?;
    cluster.trigger_drift(POOL).await?;
    cluster.patch("NodePool", POOL, json!({"spec": {"limits": null}})).await?;
    cluster.wait_until_condition(GUARD, "Braking", false).await?;
    let first =
        wait_until("the drift goes on", 120, async || Ok(meter.read().list_voluntary().first().cloned())).await?;
    let reading = meter.read();
    let recovered = reading.samples.iter().find(|sample| sample.ready == 10).expect("the shop never recovered");
    assert!(first.at > recovered.at, "{first:?} came before the recovery at {}", recovered.at);
    Ok(())
}

#[tokio::test]
async fn expires_hold_when_operator_is_down() -> Result<()> {
    let (cluster, mut operator) = setup_full_pool(10).await?;
    apply_protection(&cluster, json!({"brake": {"within": "20s", "hold": "1m", "maxHold": "1m"}})).await?;
    let before = Timestamp::now();
    try_join_all(cluster.list_nodes("").await?[..3].iter().map(|node| cluster.reclaim_node(node))).await?;
    cluster.wait_until_condition(GUARD, "Braking", true).await?;
    wait_until("the hold is written", 60, async || Ok(!list_zero_budgets(&cluster).await?.is_empty())).await?;
    operator.kill();

    let meter = cluster.start_meter().await?;
    cluster.trigger_drift(POOL).await?;
    let first =
        wait_until("Karpenter starts on the drift", 240, async || Ok(meter.read().list_voluntary().first().cloned()))
            .await?;
    assert!(first.at >= before + 59.seconds(), "{first:?} is inside a hold of a minute from {before}");
    Ok(())
}

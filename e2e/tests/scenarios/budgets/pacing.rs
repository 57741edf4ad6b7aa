//! Karpenter's budgets have no memory. With a guard, no period of `within` sees more starts than the allowance.

use anyhow::Result;
use disruption_guard_e2e::{Cluster, Pool, Workload, assert_condition_for, find_condition, wait_until};
use serde_json::json;

use super::{GUARD, POOL, apply_protection, list_charges, list_zero_budgets, setup_full_pool};

#[tokio::test]
async fn limits_starts_to_allowance_when_pool_drifts() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.apply(Pool::new(POOL).budgets(json!([]))).await?;
    // With room to spare Karpenter needs no replacements, and starts nodes as fast as it can.
    cluster.spread_over_nodes(9, [Workload::deployment("shop", "web", 18).cpu("1")]).await?;
    cluster.wait_until_available("shop").await?;
    apply_protection(&cluster, json!({"brake": {"nodes": 3, "within": "30s"}})).await?;

    let meter = cluster.start_meter().await?;
    cluster.trigger_drift(POOL).await?;
    wait_until("all nine nodes have started to go", 400, async || Ok(meter.read().disruptions.len() >= 9)).await?;
    let reading = meter.read();
    // The meter hears of a start a little after it happens, and Kubernetes records it only to the second.
    assert!(reading.max_starts_within(27) <= 3, "{:#?}", reading.disruptions);
    assert!(reading.max_disrupting() <= 3 && reading.list_voluntary().len() > 3, "{:#?}", reading.disruptions);
    assert_eq!(reading.seconds_under_half(), 0);
    Ok(())
}

#[tokio::test]
async fn keeps_hourly_allowance_across_restart_and_reclaim() -> Result<()> {
    let (cluster, mut operator) = setup_full_pool(10).await?;
    apply_protection(&cluster, json!({"brake": {"nodes": 1, "within": "1h"}})).await?;
    let old = cluster.list_nodes("").await?;
    let meter = cluster.start_meter().await?;
    cluster.trigger_drift(POOL).await?;
    let first = wait_until("one node is gone", 180, async || {
        Ok(meter.read().list_voluntary().into_iter().find(|node| node.ended.is_some()))
    })
    .await?;

    operator.restart().await?;
    let is_paced =
        async || Ok(meter.read().list_voluntary().len() == 1 && !list_zero_budgets(&cluster).await?.is_empty());
    assert_condition_for("no second node starts", 30, is_paced).await?;

    let spot = old.into_iter().find(|node| *node != first.node).unwrap();
    cluster.kill_nodes(std::slice::from_ref(&spot)).await?;
    wait_until("the dead node is charged", 60, async || Ok(list_charges(&cluster).await?.len() == 2)).await?;
    cluster.reclaim_node(&spot).await?;
    wait_until("the dead node is gone", 120, async || Ok(cluster.find("Node", &spot).await?.is_none())).await?;
    assert_condition_for("it is charged once and trips nothing", 10, async || {
        let guard = cluster.get("DisruptionGuard", GUARD).await?;
        Ok(list_charges(&cluster).await?.len() == 2 && find_condition(&guard, "Braking")["status"] == "False")
    })
    .await?;
    let charges = list_charges(&cluster).await?;
    let cause = |node: &str| &charges.iter().find(|charge| charge["node"] == node).unwrap()["cause"];
    assert_eq!([cause(&first.node), cause(&spot)], ["Drifted", "NotReady"]);
    assert_eq!(meter.read().list_voluntary().len(), 1);
    Ok(())
}

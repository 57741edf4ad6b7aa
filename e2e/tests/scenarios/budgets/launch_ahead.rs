//! In a full pool a drift's replacements launch side by side, and none is launched in vain.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, PLACEHOLDERS, Pool, Workload, assert_condition_for, find_condition, wait_until};
use serde_json::json;

use super::{GUARD, POOL, apply_protection};

async fn count_launching(cluster: &Cluster) -> Result<usize> {
    let claims = cluster.list("NodeClaim", "").await?;
    Ok(claims.iter().filter(|claim| find_condition(claim, "Initialized")["status"] != "True").count())
}

#[tokio::test]
async fn uses_all_launch_ahead_nodes_during_drift() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.apply(Pool::new(POOL).budgets(json!([]))).await?;
    // Five nodes of eight pods each, with no room for another.
    cluster.spread_over_nodes(5, [Workload::deployment("shop", "web", 40).cpu("900m")]).await?;
    cluster.wait_until_available("shop").await?;
    let allow = async |nodes: u32| apply_protection(&cluster, json!({"brake": {"nodes": nodes, "within": "1h"}})).await;
    allow(10).await?;
    let old = cluster.list_nodes("").await?;
    let meter = cluster.start_meter().await?;
    cluster.set_node_launch(18).await?;

    cluster.trigger_drift(POOL).await?;
    wait_until(
        "the second replacement launches with two more",
        180,
        async || Ok(count_launching(&cluster).await? == 3),
    )
    .await?;
    assert_eq!(meter.read().list_voluntary().len(), 2);

    // The drift now has to wait, and Karpenter would gladly remove the two nodes that are still empty.
    allow(2).await?;
    let eager = json!({"spec": {"disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"}}});
    cluster.patch("NodePool", POOL, eager).await?;
    wait_until("the new nodes are up and the launch-ahead placeholders are deleted", 120, async || {
        Ok(count_launching(&cluster).await? == 0 && cluster.list("Deployment", PLACEHOLDERS).await?.is_empty())
    })
    .await?;
    // Karpenter spares a new node for 20 s, looks every 10 s, and then waits 15 s.
    assert_condition_for("no node goes", 45, async || Ok(meter.read().disruptions.len() == 2)).await?;
    let status = cluster.get("DisruptionGuard", GUARD).await?["status"]["pools"][0]["budgets"].take();
    let kept = json!({"reason": "Empty", "allowed": 0, "limitedBy": "Drift"});
    assert!(status.as_array().unwrap().contains(&kept), "{status}");

    cluster.set_node_launch(1).await?;
    allow(10).await?;
    wait_until("every node is new, and empty ones may go again", 240, async || {
        let (nodes, entries) = (cluster.list_nodes("").await?, json!(cluster.list_our_budgets(POOL).await?));
        ensure!(nodes.iter().all(|node| !old.contains(node)), "the nodes are {nodes:?}");
        Ok(!entries.to_string().contains("Empty"))
    })
    .await?;
    let reading = meter.read();
    assert_eq!((old.len(), reading.launches.len()), (5, 5), "{:#?}", reading.disruptions);
    assert_eq!(reading.seconds_under_half(), 0);
    Ok(())
}

//! Placeholders hold room that real pods take at once, and those that cannot help do no harm.

use anyhow::Result;
use disruption_guard_e2e::{
    Cluster, Karpenter, PLACEHOLDERS, Pool, Workload, assert_condition_for, find_condition, get_name, guard, wait_until,
};
use serde_json::json;

use super::{GUARD, POOL, apply_protection, setup_full_pool};

#[tokio::test]
async fn reserves_preemptible_capacity_while_guard_exists() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.apply(Pool::new(POOL)).await?;
    cluster.apply(Workload::deployment("shop", "web", 1).cpu("5")).await?;
    cluster.wait_until_available("shop").await?;
    assert_eq!(cluster.list_nodes("").await?.len(), 1);

    apply_protection(&cluster, json!({"headroom": [{"name": "spare", "size": 2}]})).await?;
    wait_until("the guard counts two Ready placeholders", 120, async || {
        Ok(cluster.get("DisruptionGuard", GUARD).await?["status"]["placeholders"] == json!({"wanted": 2, "ready": 2}))
    })
    .await?;
    assert_eq!((cluster.count_ready_placeholders().await?, cluster.list_nodes("").await?.len()), (2, 3));

    cluster.set_node_launch(3600).await?;
    cluster.scale("shop/web", 3).await?;
    cluster.wait_until_available("shop").await?;
    assert_eq!((cluster.count_ready_placeholders().await?, cluster.list_nodes("").await?.len()), (0, 3));
    wait_until("Karpenter launches nodes to restore the headroom", 120, async || {
        Ok(cluster.list("NodeClaim", "").await?.len() == 5)
    })
    .await?;

    cluster.delete("DisruptionGuard", GUARD).await?;
    wait_until("no placeholder is left", 120, async || {
        Ok(cluster.list("Deployment", PLACEHOLDERS).await?.is_empty()
            && cluster.list("Pod", PLACEHOLDERS).await?.is_empty())
    })
    .await
}

#[tokio::test]
async fn reports_placeholders_when_ineffective() -> Result<()> {
    let (cluster, operator) = setup_full_pool(3).await?;
    let _operator = operator.supervise();
    // No instance type has twelve cores. This pod alone is one short of `pendingPods`; its placeholders would not be.
    cluster.apply(Workload::deployment("shop", "giant", 1).cpu("12")).await?;
    apply_protection(&cluster, json!({"brake": {"pendingPods": 2}, "headroom": [{"size": 2}]})).await?;
    wait_until("two placeholders wait", 60, async || Ok(cluster.list("Pod", PLACEHOLDERS).await?.len() == 2)).await?;

    let non_preempting = json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "polite"},
        "value": 100,
        "preemptionPolicy": "Never",
    });
    cluster.apply(non_preempting).await?;
    cluster.apply(Workload::deployment("batch", "worker", 2).pod_spec(json!({"priorityClassName": "polite"}))).await?;
    cluster.wait_until_available("batch").await?;
    cluster.apply(guard("batch", "batch", json!({"headroom": [{"size": 2}]}))).await?;
    cluster.wait_until_finding("batch/batch", "headroom-ineffective").await?;

    // The trigger on pending pods needs a lost node, and two minutes.
    let meter = cluster.start_meter().await?;
    cluster.reclaim_node(&cluster.list_nodes("").await?[0]).await?;
    assert_condition_for("the brake stays off", 125, async || {
        Ok(find_condition(&cluster.get("DisruptionGuard", GUARD).await?, "Braking")["status"] == "False")
    })
    .await?;
    cluster.wait_until_finding(GUARD, "headroom-ineffective").await?;
    assert_eq!(meter.read().launches.len(), 1, "only the reclaimed node is replaced");
    let of_batch = cluster.select("Pod", PLACEHOLDERS, "disruptionguard.dev/guard=batch").await?;
    assert!(of_batch.is_empty(), "{of_batch:#?}");
    Ok(())
}

/// The scheduler's own lapse cannot be had on demand. A victim that is slow to stop looks the same from outside.
#[tokio::test]
async fn triggers_scheduler_retry_when_preemption_stalls() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::Absent).quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.add_nodes(1).await?;
    let victim = Workload::deployment("batch", "victim", 1).cpu("6").stop_after(600);
    let lowest_priority =
        json!({"priorityClassName": "disruption-guard-placeholder", "terminationGracePeriodSeconds": 600});
    cluster.apply(victim.pod_spec(lowest_priority)).await?;
    cluster.wait_until_available("batch").await?;
    cluster.apply(guard("shop", "shop", json!({"headroom": [{"size": 1, "whileBraking": true}]}))).await?;
    cluster.apply(Workload::deployment("shop", "web", 1).cpu("6")).await?;

    let retry_placeholder = wait_until("a placeholder finds room on the full node", 120, async || {
        Ok(cluster.list("Pod", PLACEHOLDERS).await?.into_iter().find(|pod| pod["spec"]["nodeName"].is_string()))
    })
    .await?;
    assert_eq!(retry_placeholder["spec"]["containers"][0]["resources"], json!({}));
    let retry_placeholder = format!("{PLACEHOLDERS}/{}", get_name(&retry_placeholder));
    wait_until("the placeholder pod is deleted", 120, async || {
        Ok(cluster.find("Pod", &retry_placeholder).await?.is_none())
    })
    .await?;

    cluster.kubectl("delete pods --all -n batch --force").ok().await?;
    cluster.wait_until_available("shop").await?;
    wait_until("the placeholder Deployment is deleted", 120, async || {
        Ok(cluster.list("Deployment", PLACEHOLDERS).await?.is_empty())
    })
    .await?;
    assert_condition_for("the placeholder is not recreated", 11, async || {
        Ok(cluster.list("Deployment", PLACEHOLDERS).await?.is_empty())
    })
    .await
}

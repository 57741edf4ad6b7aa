//! Pods that our PDB holds on a draining node get their replacements early, within the Deployment's `maxSurge`.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Pool, Workload, assert_condition_for, guard, is_ready, wait_until};
use serde_json::json;

use super::shop::{DETACHED, GUARD, get_annotation, wait_until_pdbs_are_counted};

/// How many of the workload's pods there are, how many are Ready, and how many are released.
async fn count_pods(cluster: &Cluster, app: &str) -> Result<[usize; 3]> {
    let pods = cluster.select("Pod", "shop", &format!("app={app}")).await?;
    let released = pods.iter().filter(|pod| get_annotation(pod, DETACHED).is_some()).count();
    Ok([pods.len(), pods.iter().filter(|pod| is_ready(pod)).count(), released])
}

#[tokio::test]
async fn starts_replacements_while_pdb_blocks_eviction() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let operator = cluster.start_operator().await?;
    cluster.apply(Pool::new("default")).await?;
    let zones = json!({"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": {"app": "zonal"}}});
    let zonal = Workload::deployment("shop", "zonal", 4).pod_spec(json!({"topologySpreadConstraints": [zones]}));
    cluster.spread_over_nodes(1, [Workload::deployment("shop", "web", 8), zonal]).await?;
    cluster.wait_until_available("shop").await?;
    cluster.apply(guard("shop", "shop", json!({}))).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await?;
    wait_until_pdbs_are_counted(&cluster).await?;
    let nodes = cluster.list_nodes("").await?;
    assert_eq!(nodes.len(), 1);
    let meter = cluster.start_meter().await?;

    // No replacement can start until the pool may grow again.
    cluster.patch("NodePool", "default", json!({"spec": {"limits": {"cpu": "0"}}})).await?;
    cluster.reclaim_node(&nodes[0]).await?;
    let has_pod_counts = async |expected: [[usize; 3]; 2]| {
        let seen = [count_pods(&cluster, "web").await?, count_pods(&cluster, "zonal").await?];
        ensure!(seen == expected, "the pods of web and zonal are {seen:?}");
        Ok(true)
    };
    let is_stalled = async || has_pod_counts([[10, 6, 2], [4, 3, 0]]).await;
    wait_until("a quarter of web is evicted and a quarter surged", 60, is_stalled).await?;
    assert_condition_for("the pod counts are stable", 5, is_stalled).await?;

    cluster.patch("NodePool", "default", json!({"spec": {"limits": null}})).await?;
    wait_until("the node is gone", 180, async || Ok(cluster.find("Node", &nodes[0]).await?.is_none())).await?;
    wait_until("no extra pod is left", 60, async || has_pod_counts([[8, 8, 0], [4, 4, 0]]).await).await?;
    assert_eq!(meter.read().samples.iter().map(|sample| sample.ready).min(), Some(6 + 3));
    assert!(operator.scrape_metrics().await?.count("surges_total", &[("outcome", "spared")]) > 0);
    Ok(())
}

//! A pin keeps Karpenter off a node until a maintenance window or a deletion. A user's own annotation is theirs.

use anyhow::Result;
use disruption_guard_e2e::{Cluster, Pool, Workload, assert_condition_for, guard, is_ready, wait_until};
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::shop::{DO_NOT_DISRUPT, GUARD, PINNED, build_singleton, get_annotation};

/// A daily window of two hours that opens so many hours from now.
fn build_maintenance_windows(opens_in: i64) -> Value {
    let clock = |hours: i64| (Timestamp::now() + hours.hours()).strftime("%H:%M").to_string();
    json!([{"from": clock(opens_in), "to": clock(opens_in + 2), "reasons": ["Drifted"]}])
}

/// Waits until the workload has one pod, Ready and pinned by us, and gives its node.
async fn wait_until_pinned(cluster: &Cluster, app: &str) -> Result<String> {
    wait_until(&format!("the pod of {app} is pinned"), 180, async || {
        let pods = cluster.list_pods(&format!("shop/{app}")).await?;
        let is_pinned =
            |pod| get_annotation(pod, DO_NOT_DISRUPT) == Some("true") && get_annotation(pod, PINNED).is_some();
        let pod = pods.first().filter(|pod| pods.len() == 1 && is_ready(pod) && is_pinned(pod));
        Ok(pod.and_then(|pod| pod["spec"]["nodeName"].as_str()).map(str::to_owned))
    })
    .await
}

#[tokio::test]
async fn pins_pod_until_node_deletion_or_maintenance_window() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.apply(Pool::new("default").budgets(json!([]))).await?;
    let theirs = build_singleton("theirs").pod_annotation(DO_NOT_DISRUPT, "true");
    // Five cores give each a node of its own.
    for workload in
        [build_singleton("redis"), Workload::stateful_set("shop", "db", 1), build_singleton("allowed"), theirs]
    {
        cluster.apply(workload.cpu("5")).await?;
    }
    cluster.wait_until_available("shop").await?;
    let theirs = cluster.list_pods("shop/theirs").await?;
    let overrides = json!([
        {"selector": {"matchLabels": {"app": "allowed"}}, "singletons": "Allow"},
        {"selector": {}, "singletons": "Pin"},
    ]);
    cluster.apply(guard("shop", "shop", json!({"overrides": overrides, "brake": {"nodes": 10}}))).await?;
    let (redis, db) = (wait_until_pinned(&cluster, "redis").await?, wait_until_pinned(&cluster, "db").await?);
    let wait_until_gone = async |node: &str| {
        wait_until("the node is gone", 180, async || Ok(cluster.find("Node", node).await?.is_none())).await
    };

    let meter = cluster.start_meter().await?;
    let allowed = cluster.list_pods("shop/allowed").await?.remove(0);
    cluster.trigger_drift("default").await?;
    wait_until_gone(allowed["spec"]["nodeName"].as_str().unwrap()).await?;
    assert!(meter.read().down.contains_key("shop/allowed"), "Allow accepts the gap, and starts no second copy");
    let closed = json!({"timeZone": "UTC", "maintenanceWindows": build_maintenance_windows(6)});
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": closed})).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await?;
    assert_condition_for("no pinned node goes", 5, async || Ok(meter.read().disruptions.len() == 1)).await?;

    cluster.reclaim_node(&db).await?;
    wait_until_gone(&db).await?;
    assert_ne!(wait_until_pinned(&cluster, "db").await?, db);
    assert_eq!(wait_until_pinned(&cluster, "redis").await?, redis);

    cluster
        .patch("DisruptionGuard", GUARD, json!({"spec": {"maintenanceWindows": build_maintenance_windows(-1)}}))
        .await?;
    wait_until_gone(&redis).await?;
    wait_until_pinned(&cluster, "redis").await?;
    let causes: Vec<_> = meter.read().disruptions.into_iter().map(|disruption| disruption.cause).collect();
    assert_eq!(causes, ["Drifted", "Deleted", "Drifted"]);

    cluster.delete("DisruptionGuard", GUARD).await?;
    wait_until("our pins go with the guard", 60, async || {
        let pods = cluster.select("Pod", "shop", "app!=theirs").await?;
        Ok(pods.iter().all(|pod| get_annotation(pod, DO_NOT_DISRUPT).or(get_annotation(pod, PINNED)).is_none()))
    })
    .await?;
    assert_eq!(cluster.list_pods("shop/theirs").await?, theirs);
    Ok(())
}

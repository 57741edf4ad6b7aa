//! Observing reports what would be done, and changes nothing.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{
    Cluster, PLACEHOLDERS, Pool, RELEASE, assert_condition_for, find_condition, guard, is_ready, wait_until,
};
use serde_json::{Value, json};

use super::rights::{WRITES, ensure_operator_lacks};
use super::{deploy_on_pool, ensure_unchanged, setup_cluster, snapshot_objects, wait_until_entries, with_blackout};
use crate::workloads::shop::{GUARD, build_singleton, try_evict, wait_until_webhooks_answer};

/// A shop that gives every writer of the operator something to do.
async fn setup_shop(values: Value) -> Result<(Cluster, Value)> {
    let cluster = setup_cluster(values, [Pool::new("default").budgets(json!([]))]).await?;
    cluster.apply(build_singleton("mailer").on_pool("default")).await?;
    cluster.apply(build_singleton("redis").on_pool("default")).await?;
    deploy_on_pool(&cluster, "shop", "web", "default").await?;
    let overrides = json!([{"selector": {"matchLabels": {"app": "redis"}}, "singletons": "Pin"}]);
    Ok((cluster, with_blackout(1, json!({"overrides": overrides, "headroom": [{"size": 2}], "brake": {"nodes": 2}}))))
}

async fn assert_observe_is_read_only(cluster: &Cluster, spec: Value) -> Result<()> {
    let before = snapshot_objects(cluster).await?;
    cluster.apply(guard("shop", "shop", spec)).await?;
    wait_until("the status says what would be so", 60, async || {
        let guard = cluster.wait_until_condition(GUARD, "Blackout", true).await?;
        let status = &guard["status"];
        let mut budgets = status["pools"][0]["budgets"].as_array().into_iter().flatten();
        let says = find_condition(&guard, "Ready")["reason"] == "Observing"
            && budgets.any(|budget| budget["reason"] == "Drifted" && budget["allowed"] == 0)
            && status["workloads"]["protected"] == 3
            && status["placeholders"]["wanted"] == 2;
        ensure!(says, "guard status: {status}");
        Ok(cluster.list("Event", "shop").await?.iter().any(|event| event["reason"] == "BlackoutStarted"))
    })
    .await?;
    assert_condition_for("nothing is written", 5, async || {
        ensure_unchanged(&before, &snapshot_objects(cluster).await?)
    })
    .await?;
    assert!(try_evict(cluster, &cluster.list_pods("shop/mailer").await?[0]).await?, "the eviction was refused");
    Ok(())
}

#[tokio::test]
async fn needs_no_write_permission_when_observe_only() -> Result<()> {
    let (cluster, spec) = setup_shop(json!({"observeOnly": true})).await?;
    let written = "policy/poddisruptionbudgets /pods /pods/eviction /secrets apps/deployments /nodes
                   karpenter.sh/nodepools karpenter.sh/nodeclaims";
    for namespace in ["", "shop", RELEASE, PLACEHOLDERS] {
        ensure_operator_lacks(&cluster, WRITES, written, namespace).await?;
    }
    for kind in ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"] {
        assert_eq!(cluster.find(kind, RELEASE).await?, None);
    }
    let operator = cluster.start_operator().await?;
    assert_observe_is_read_only(&cluster, spec).await?;

    cluster.kill_nodes(&cluster.list_nodes("").await?).await?;
    cluster.wait_until_condition(GUARD, "Braking", true).await?;
    let metrics = operator.scrape_metrics().await?;
    assert_eq!(metrics.count("losses_total", &[("cause", "NotReady")]), 3);
    assert!(!operator.read_log()?.to_lowercase().contains("forbidden"), "the operator logged a Forbidden response");
    assert_eq!(cluster.get("NodePool", "default").await?["metadata"]["generation"], 1);
    Ok(())
}

#[tokio::test]
async fn reverts_writes_when_guard_switches_to_observe() -> Result<()> {
    let (cluster, mut spec) = setup_shop(json!({})).await?;
    let _operator = cluster.start_operator().await?.supervise();
    wait_until_webhooks_answer(&cluster).await?;
    spec["mode"] = json!("Observe");
    assert_observe_is_read_only(&cluster, spec).await?;
    wait_until("mailer is replaced", 60, async || {
        let pods = cluster.list_pods("shop/mailer").await?;
        Ok(pods.len() == 1 && is_ready(&pods[0]))
    })
    .await?;

    let before = snapshot_objects(&cluster).await?;
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"mode": "Enforce"}})).await?;
    wait_until_entries(&cluster, "default", &["002", "000"]).await?;
    wait_until("the PDBs and the placeholders are up", 60, async || {
        Ok(cluster.list("PodDisruptionBudget", "shop").await?.len() == 3
            && cluster.count_ready_placeholders().await? == 2)
    })
    .await?;
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"mode": "Observe"}})).await?;
    wait_until("all objects match the initial snapshot", 120, async || {
        ensure_unchanged(&before, &snapshot_objects(&cluster).await?)
    })
    .await
}

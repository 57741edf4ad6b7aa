//! A failed read is not an absence: nothing is loosened or deleted while the operator cannot see.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{
    Cluster, OperatorOptions, RELEASE, TcpProxy, Workload, assert_condition_for, guard, http_get, wait_until,
};
use serde_json::{Value, json};

use super::{POOL, apply_full_guard, build_replica_options, setup_shop_cluster, wait_until_leading};
use crate::tenancy::{deploy_on_pool, ensure_unchanged, snapshot_objects, wait_until_entries};
use crate::workloads::shop::GUARD;

/// It rises with each write of the pool's spec, so it shows even a loosening that was put right at once.
async fn get_pool_generation(cluster: &Cluster) -> Result<Value> {
    Ok(cluster.get("NodePool", POOL).await?["metadata"]["generation"].take())
}

#[tokio::test]
async fn keeps_limits_and_resyncs_when_api_server_restarts() -> Result<()> {
    let cluster = setup_shop_cluster(json!({})).await?;
    let mut first = cluster.start_operator_with(OperatorOptions::named("first")).await?;
    apply_full_guard(&cluster).await?;
    deploy_on_pool(&cluster, "bank", "closing", POOL).await?;
    cluster.apply(guard("bank", "bank", json!({"brake": {"enabled": false}}))).await?;
    let has_pdb = async |pdb: &str| anyhow::Ok(cluster.find("PodDisruptionBudget", pdb).await?.is_some());
    wait_until("the bank has its PDB", 60, async || has_pdb("bank/closing-guard").await).await?;
    let outside_the_bank = async || {
        let mut all = snapshot_objects(&cluster).await?;
        all.retain(|key, _| !key.contains(" bank/"));
        anyhow::Ok(all)
    };
    let (before, generation) = (outside_the_bank().await?, get_pool_generation(&cluster).await?);

    // A standby lives through any outage, so it is the one whose caches have to be mended.
    let proxy = TcpProxy::to(cluster.api_server()).await?;
    let options = OperatorOptions { api_server: Some(proxy.address), ..build_replica_options(&first, "second") };
    let mut second = cluster.start_operator_with(options).await?;
    let last_seen = cluster.get("Deployment", "bank/closing").await?["metadata"]["resourceVersion"].take();
    proxy.partition();
    cluster.delete("Deployment", "bank/closing").await?;
    wait_until("the leader removes its PDB", 60, async || Ok(!has_pdb("bank/closing-guard").await?)).await?;
    first.kill();
    cluster.apply(Workload::deployment("bank", "opening", 2)).await?;
    cluster.restart_api_server().await?;
    let resume =
        format!("/apis/apps/v1/deployments?watch=1&timeoutSeconds=1&resourceVersion={}", last_seen.as_str().unwrap());
    wait_until("the watches cannot be resumed", 60, async || {
        Ok(cluster.kubectl("get --raw").arg(&resume).ok().await?.contains(r#""code":410"#))
    })
    .await?;

    proxy.heal();
    wait_until("the Deployment created during the partition has a PDB", 180, async || {
        has_pdb("bank/opening-guard").await
    })
    .await?;
    wait_until("the PDB of the Deployment deleted during the partition is deleted", 60, async || {
        Ok(!has_pdb("bank/closing-guard").await?)
    })
    .await?;
    assert!(second.is_running());

    // A leader exits if the restart outlasts its lease, and the kubelet would start it again.
    cluster.restart_api_server().await?;
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"expiry": "Report"}})).await?;
    wait_until("the leader is at work again", 180, async || {
        if !second.is_running() {
            second.restart().await?;
        }
        let guard = cluster.get("DisruptionGuard", GUARD).await?;
        Ok(guard["status"]["observedGeneration"] == guard["metadata"]["generation"])
    })
    .await?;
    ensure_unchanged(&before, &outside_the_bank().await?)?;
    ensure!(get_pool_generation(&cluster).await? == generation, "the pool was rewritten");
    Ok(())
}

#[tokio::test]
async fn removes_nothing_when_list_is_forbidden() -> Result<()> {
    let cluster = setup_shop_cluster(json!({})).await?;
    let mut operator = cluster.start_operator().await?;
    apply_full_guard(&cluster).await?;
    let (before, generation) = (snapshot_objects(&cluster).await?, get_pool_generation(&cluster).await?);
    let rules = cluster.get("ClusterRole", RELEASE).await?["rules"].take();

    for unreadable in ["disruptionguards", "deployments", "pods", "nodeclaims"] {
        operator.kill();
        let fewer = rules.to_string().replace(&format!("\"{unreadable}\""), "\"nothing\"");
        cluster.patch("ClusterRole", RELEASE, json!({"rules": serde_json::from_str::<Value>(&fewer)?})).await?;
        let line = format!("auth can-i list {unreadable} -A --as system:serviceaccount:{RELEASE}:{RELEASE}");
        wait_until("the permission is revoked", 60, async || Ok(cluster.kubectl(&line).output().await?.code == 1))
            .await?;
        operator.respawn()?;
        let address = operator.metrics_address();
        wait_until("/healthz returns 200", 60, async || Ok(http_get(address, "/healthz").await?.0 == 200)).await?;
        assert_condition_for(&format!("it does nothing without {unreadable}"), 4, async || {
            Ok(ensure_unchanged(&before, &snapshot_objects(&cluster).await?)?
                && http_get(address, "/readyz").await?.0 != 200)
        })
        .await?;
    }

    cluster.patch("ClusterRole", RELEASE, json!({"rules": rules})).await?;
    operator.wait_until_ready().await?;
    wait_until_leading(&cluster, "operator").await?;
    assert_condition_for("it finds nothing to change", 3, async || {
        ensure_unchanged(&before, &snapshot_objects(&cluster).await?)
    })
    .await?;
    assert_eq!(get_pool_generation(&cluster).await?, generation);
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"brake": {"nodes": 1}}})).await?;
    wait_until_entries(&cluster, POOL, &["001", "000"]).await
}

//! The operator adds to what users wrote and gives all of it back, and it needs no Karpenter to be of use.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{
    Cluster, Karpenter, PLACEHOLDERS, Pool, Workload, find_condition, get_name, guard, wait_until,
};
use serde_json::json;

use super::{GUARD, POOL};

#[tokio::test]
async fn restores_pools_when_guard_is_deleted() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    let weekend = json!({"nodes": "0", "schedule": "0 0 * * sat", "duration": "48h", "reasons": ["Drifted"]});
    let pools = [
        ("unlimited", Pool::new("unlimited").budgets(json!([]))),
        ("omitted", Pool::new("omitted")),
        ("listed", Pool::new("listed").budgets(json!([{"nodes": "50%"}, weekend]))),
    ];
    let mut written = Vec::new();
    for (pool, manifest) in pools {
        cluster.apply(manifest.clone()).await?;
        cluster.apply(Workload::deployment("shop", pool, 2).on_pool(pool)).await?;
        written.push((pool, cluster.list_budgets(pool).await?, manifest));
    }
    cluster.apply(Pool::new("elsewhere")).await?;
    cluster.wait_until_available("shop").await?;

    let nightly = json!({"from": "22:00", "to": "23:00"});
    let spec = json!({"timeZone": "Europe/Berlin", "blackouts": [nightly], "headroom": [{"size": 1}]});
    cluster.apply(guard("shop", "shop", spec)).await?;
    for (pool, theirs, _) in &written {
        wait_until("a cap and a week of blackouts are written", 60, async || {
            Ok(cluster.list_our_budgets(pool).await?.len() >= 8)
        })
        .await?;
        assert_eq!(cluster.list_budgets(pool).await?, [theirs.clone(), cluster.list_our_budgets(pool).await?].concat());
    }
    wait_until("the PDBs and the placeholders are up", 120, async || {
        Ok(cluster.list("PodDisruptionBudget", "shop").await?.len() == 3
            && cluster.count_ready_placeholders().await? == 3)
    })
    .await?;
    assert_eq!(cluster.get("NodePool", "elsewhere").await?["metadata"]["generation"], 1);

    cluster.delete("DisruptionGuard", GUARD).await?;
    for (pool, theirs, manifest) in written {
        wait_until(&format!("the pool {pool} is restored"), 90, async || {
            let stored = cluster.get("NodePool", pool).await?;
            ensure!(stored["spec"]["disruption"]["budgets"] == json!(theirs), "stored pool: {stored}");
            let mut managers = stored["metadata"]["managedFields"].as_array().into_iter().flatten();
            Ok(!managers.any(|entry| entry["manager"] == "disruption-guard" && !entry["fieldsV1"]["f:spec"].is_null()))
        })
        .await?;
        let change = serde_json::Value::from(manifest.budgets(json!([{"nodes": "3"}])));
        cluster.kubectl("apply --server-side --field-manager e2e -f -").stdin(change).ok().await?;
    }
    wait_until("no PDB or placeholder is left", 120, async || {
        Ok(cluster.list("PodDisruptionBudget", "shop").await?.is_empty()
            && cluster.list("Pod", PLACEHOLDERS).await?.is_empty())
    })
    .await
}

#[tokio::test]
async fn maintains_pdbs_before_karpenter_is_installed() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::Absent).quick().start().await?;
    let mut operator = cluster.start_operator().await?;
    cluster.add_nodes(1).await?;
    cluster.apply(Workload::deployment("shop", "web", 2)).await?;
    cluster.apply(guard("shop", "shop", json!({}))).await?;
    let ready = cluster.wait_until_condition(GUARD, "Ready", true).await?;
    assert_eq!(find_condition(&ready, "Ready")["reason"], "NoKarpenter");
    wait_until("the PDB is there", 60, async || {
        Ok(cluster.list("PodDisruptionBudget", "shop").await?.iter().map(get_name).eq(["web-guard"]))
    })
    .await?;

    cluster.install_karpenter_crds().await?;
    cluster.start_karpenter().await?;
    cluster.apply(Pool::new(POOL)).await?;
    cluster.apply(Workload::deployment("shop", "api", 2).on_pool(POOL)).await?;
    wait_until("the pool is capped and the guard is in force", 240, async || {
        let guard = cluster.get("DisruptionGuard", GUARD).await?;
        Ok(!cluster.list_our_budgets(POOL).await?.is_empty() && find_condition(&guard, "Ready")["reason"] == "InForce")
    })
    .await?;
    assert!(operator.terminate().await?.success(), "the same process runs on, and stops cleanly");
    Ok(())
}

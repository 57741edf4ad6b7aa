//! Our PDBs never block what should go, and give way to the user's own.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, Workload, find_condition, get_name, guard, is_ready, wait_until};
use serde_json::{Value, json};

use super::shop::{GUARD, ShopFixture, build_user_pdb, try_evict, wait_until_reported};

async fn wait_until_pdbs_are(cluster: &Cluster, expected: &[&str]) -> Result<()> {
    wait_until(&format!("the PDBs are {expected:?}"), 60, async || {
        let pdbs = cluster.list("PodDisruptionBudget", "shop").await?;
        let names: Vec<_> = pdbs.iter().map(get_name).collect();
        ensure!(names == expected, "actual PDBs: {names:?}");
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn defers_to_user_pdb_when_one_exists() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::Absent).quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.add_nodes(3).await?;
    for (app, replicas) in [("charted", 2), ("loose", 10), ("strict", 3), ("quorum", 5), ("batch", 2)] {
        cluster.apply(Workload::deployment("shop", app, replicas)).await?;
    }
    cluster.apply(Workload::stateful_set("shop", "db", 3)).await?;
    let theirs = [
        cluster.apply(build_user_pdb("strict", json!({"minAvailable": "80%"}))).await?,
        cluster.apply(build_user_pdb("loose", json!({"minAvailable": 1}))).await?,
    ];
    let overrides = json!([
        {"selector": {"matchLabels": {"app": "quorum"}}, "podBudget": {"minAvailable": 3}},
        {"selector": {"matchLabels": {"app": "quorum"}}, "podBudget": {"maxUnavailable": 4}},
        {"selector": {"matchLabels": {"app": "batch"}}, "podBudget": {"enabled": false}},
    ]);
    cluster.apply(guard("shop", "shop", json!({"overrides": overrides}))).await?;
    cluster.wait_until_available("shop").await?;
    wait_until_pdbs_are(&cluster, &["charted-guard", "db-guard", "loose", "quorum-guard", "strict"]).await?;

    let rounding = wait_until_reported(&cluster, GUARD, "pdb-blocks", "strict").await?;
    assert!(rounding.contains("2.4") && rounding.contains("rounds up to 3"), "{rounding}");
    wait_until_reported(&cluster, GUARD, "pdb-too-loose", "loose").await?;
    let status = cluster.get("DisruptionGuard", GUARD).await?["status"].take();
    assert_eq!(status["workloads"], json!({"protected": 4, "unprotected": 2}), "loose and batch are unprotected");

    let bound = async |pdb: &str| {
        let spec = cluster.get("PodDisruptionBudget", &format!("shop/{pdb}")).await?["spec"].take();
        anyhow::Ok(json!([spec["minAvailable"], spec["maxUnavailable"]]))
    };
    assert_eq!(bound("charted-guard").await?, json!([null, "25%"]));
    assert_eq!(bound("db-guard").await?, json!([null, 1]));
    assert_eq!(bound("quorum-guard").await?, json!([3, null]), "the first override that matches wins");
    cluster.scale("shop/quorum", 3).await?;
    wait_until("a minAvailable that would block gives way", 60, async || {
        Ok(bound("quorum-guard").await? == json!([null, 1]))
    })
    .await?;

    let chart = cluster.directory().join("chart");
    fs::create_dir_all(chart.join("templates"))?;
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: charted, version: 1.0.0}")?;
    fs::write(chart.join("templates/pdb.yaml"), build_user_pdb("charted", json!({"maxUnavailable": 1})).to_string())?;
    cluster.helm("install charted -n shop").arg(&chart).ok().await?;
    let installed = Instant::now();
    wait_until_pdbs_are(&cluster, &["charted", "db-guard", "loose", "quorum-guard", "strict"]).await?;
    eprintln!("ours was gone {:.0?} after Helm's install", installed.elapsed());
    let pod = cluster.list_pods("shop/charted").await?.remove(0);
    wait_until("its pod can be evicted", 60, async || try_evict(&cluster, &pod).await).await?;
    cluster.helm("uninstall charted -n shop").ok().await?;
    wait_until_pdbs_are(&cluster, &["charted-guard", "db-guard", "loose", "quorum-guard", "strict"]).await?;

    for written in theirs {
        let stored = cluster.get("PodDisruptionBudget", &format!("shop/{}", get_name(&written))).await?;
        let terms = |pdb: &Value| json!([pdb["metadata"]["uid"], pdb["metadata"]["generation"], pdb["spec"]]);
        assert_eq!(terms(&stored), terms(&written));
    }
    Ok(())
}

#[tokio::test]
async fn keeps_pdbs_valid_with_jobs_crash_loops_and_scale_to_zero() -> Result<()> {
    let apps = [("pair", 2), ("crashing", 3), ("reports", 2), ("queue", 4)];
    let shop = ShopFixture::setup(apps.map(|(app, replicas)| Workload::deployment("shop", app, replicas))).await?;
    let cluster = &shop.cluster;

    wait_until_reported(cluster, GUARD, "replicas-on-one-node", "pair").await?;
    let meter = cluster.start_meter().await?;
    let pair = shop.list_pods("pair").await?;
    wait_until("the first of the pair may go", 60, async || try_evict(cluster, &pair[0]).await).await?;
    assert!(!try_evict(cluster, &pair[1]).await?, "the second went before the first was replaced");
    shop.allow_scheduling("pair").await?;
    shop.drain(&["pair"]).ok().await?;
    assert_eq!((meter.read().seconds_down(), meter.read().seconds_under_half()), (0, 0));

    let crashing = shop.list_pods("crashing").await?;
    cluster.break_pod(&format!("shop/{}", get_name(&crashing[0]))).await?;
    wait_until("the crash loop has spent the budget", 60, async || {
        Ok(cluster.get("PodDisruptionBudget", "shop/crashing-guard").await?["status"]["disruptionsAllowed"] == 0)
    })
    .await?;
    assert!(!try_evict(cluster, &crashing[1]).await?, "a healthy pod went with the budget spent");
    assert!(try_evict(cluster, &crashing[0]).await?, "the crash-looping pod blocks its node");

    let mut template = Value::from(Workload::deployment("shop", "reports", 1))["spec"]["template"].take();
    template["spec"]["restartPolicy"] = json!("Never");
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template}}});
    let metadata = json!({"namespace": "shop", "name": "nightly"});
    cluster.apply(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec})).await?;
    let reports = shop.list_pods("reports").await?;
    cluster.kubectl("create job nightly-1 --from cronjob/nightly -n shop").ok().await?;
    wait_until("the Job's pod runs beside the Deployment's", 60, async || {
        Ok(shop.list_pods("reports").await?.iter().filter(|pod| is_ready(pod)).count() == 3)
    })
    .await?;
    assert!(try_evict(cluster, &reports[0]).await?, "the Job's pod has zeroed our PDB");
    assert!(!try_evict(cluster, &reports[1]).await?, "the PDB counts the Job's pod as a replica");

    shop.allow_scheduling("queue").await?;
    let headroom = json!([{"size": "50%", "selector": {"matchLabels": {"app": "queue"}}}]);
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"headroom": headroom}})).await?;
    let before = cluster.get("PodDisruptionBudget", "shop/queue-guard").await?["metadata"].take();
    for (replicas, placeholders) in [(4, 2), (0, 0), (6, 3)] {
        cluster.scale("shop/queue", replicas).await?;
        wait_until(&format!("{replicas} replicas have {placeholders} placeholders"), 60, async || {
            Ok(cluster.count_ready_placeholders().await? == placeholders)
        })
        .await?;
        assert_eq!(find_condition(&cluster.get("DisruptionGuard", GUARD).await?, "Ready")["status"], "True");
    }
    let after = cluster.get("PodDisruptionBudget", "shop/queue-guard").await?["metadata"].take();
    assert_eq!([&after["uid"], &after["generation"]], [&before["uid"], &json!(1)]);
    Ok(())
}

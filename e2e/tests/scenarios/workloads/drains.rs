//! `kubectl drain` moves single replicas with no gap where it may, and always finishes where it may not.

use anyhow::{Result, bail, ensure};
use disruption_guard_e2e::{Workload, assert_condition_for, get_name, guard, wait_until};
use serde_json::{Value, json};

use super::shop::{
    DETACHED, DO_NOT_DISRUPT, GUARD, ShopFixture, build_quota, build_singleton, build_user_pdb, get_annotation,
    try_evict, wait_until_pdbs_are_counted, wait_until_reported,
};

#[tokio::test]
async fn avoids_downtime_when_drain_is_interrupted_and_retried() -> Result<()> {
    let apps = ["mailer", "budgeted", "warming"];
    let warming = build_singleton("warming").with(json!({"spec": {"minReadySeconds": 5}}));
    let shop = ShopFixture::setup([build_singleton("mailer"), build_singleton("budgeted"), warming]).await?;
    let cluster = &shop.cluster;
    let meter = cluster.start_meter().await?;

    let before = cluster.list("Pod", "shop").await?;
    shop.drain(&apps).arg("--dry-run=server").ok().await?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": get_name(&before[0])}});
    let line = format!("create --raw /api/v1/namespaces/shop/pods/{}/eviction?dryRun=All -f -", get_name(&before[0]));
    cluster.kubectl(&line).stdin(eviction).ok().await?;
    assert_condition_for("a dry run has changed nothing", 2, async || Ok(cluster.list("Pod", "shop").await? == before))
        .await?;

    cluster.apply(build_user_pdb("budgeted", json!({"minAvailable": 1}))).await?;
    wait_until("the generated PDB is deleted", 60, async || {
        Ok(cluster.find("PodDisruptionBudget", "shop/budgeted-guard").await?.is_none())
    })
    .await?;
    let all_detached = futures::future::try_join_all(apps.map(|app| shop.wait_until_detached(app)));
    tokio::select! {
        output = shop.drain(&apps).output() => bail!("the drain ended with no replacement up: {output:?}"),
        released = all_detached => drop(released?),
    }

    // The one whose replacement comes first goes with no drain running, and the others in the second drain.
    shop.allow_scheduling("mailer").await?;
    shop.wait_until_moved("mailer").await?;
    let room = async {
        assert_condition_for("the others wait", 3, async || Ok(meter.read().last().ready == 3)).await?;
        shop.allow_scheduling("budgeted").await?;
        shop.allow_scheduling("warming").await
    };
    tokio::try_join!(shop.drain(&apps).ok(), room)?;
    for app in apps {
        shop.wait_until_moved(app).await?;
        assert_eq!(cluster.get("Deployment", &format!("shop/{app}")).await?["metadata"]["generation"], 1);
    }
    let reading = meter.read();
    assert_eq!((reading.seconds_down(), reading.pods.len()), (0, 3), "{reading:#?}");
    assert_eq!(shop.operator.scrape_metrics().await?.count("surges_total", &[("outcome", "started")]), 3);
    Ok(())
}

#[tokio::test]
async fn allows_drain_when_surge_is_unsupported() -> Result<()> {
    let recreate = build_singleton("recreate").with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let held = build_singleton("held").pod_annotation(DO_NOT_DISRUPT, "true");
    let shop =
        ShopFixture::setup([recreate, held, build_singleton("frozen"), Workload::deployment("full", "tight", 1)])
            .await?;
    let cluster = &shop.cluster;
    add_workload_with_volume(&shop).await?;
    cluster.apply(build_user_pdb("frozen", json!({"maxUnavailable": 0}))).await?;
    cluster.apply(build_quota("full", &json!({"pods": 1}))).await?;
    cluster.apply(guard("full", "full", json!({}))).await?;
    for app in ["recreate", "disk"] {
        let finding = wait_until_reported(cluster, GUARD, "singleton-unprotected", app).await?;
        assert!(finding.contains("singletons: Pin"), "{finding}");
    }
    wait_until_reported(cluster, "full/full", "quota-no-surge-room", "tight").await?;
    wait_until_reported(cluster, GUARD, "pdb-blocks", "frozen").await?;
    wait_until_pdbs_are_counted(cluster).await?;

    let frozen = shop.list_pods("frozen").await?;
    assert!(!try_evict(cluster, &frozen[0]).await?, "the user's PDB of zero was passed");
    assert_eq!(shop.list_pods("frozen").await?, frozen);

    let apps = ["recreate", "disk", "held", "tight"];
    for app in apps {
        shop.allow_scheduling(app).await?;
    }
    let one_copy = assert_condition_for("none is doubled", 600, async || {
        let pods = cluster.list("Pod", "shop").await?;
        ensure!(pods.iter().all(|pod| get_annotation(pod, DETACHED).is_none()), "a pod is detached: {pods:#?}");
        Ok(pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count() <= 4)
    });
    tokio::select! {
        drained = shop.drain(&apps).ok() => drop(drained?),
        doubled = one_copy => doubled?,
    }
    shop.wait_until_moved("recreate").await?;
    shop.wait_until_moved("disk").await?;
    assert_eq!(shop.operator.scrape_metrics().await?.count("surges_total", &[("outcome", "no_room")]), 1);
    // A ReplicaSet that was refused backs off, so the gap is longer than the pod's start.
    shop.wait_until_moved("tight").await.map(drop)
}

async fn add_workload_with_volume(shop: &ShopFixture) -> Result<()> {
    let size = json!({"storage": "1Gi"});
    let volume = json!({"capacity": size, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}});
    let claim = json!({"resources": {"requests": size}, "accessModes": ["ReadWriteOnce"]});
    let object = |kind: &str, metadata: Value, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec});
    shop.cluster.apply(object("PersistentVolume", json!({"name": "data"}), volume)).await?;
    shop.cluster.apply(object("PersistentVolumeClaim", json!({"namespace": "shop", "name": "data"}), claim)).await?;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    shop.deploy([build_singleton("disk").pod_spec(json!({"volumes": volumes}))]).await
}

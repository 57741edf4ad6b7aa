//! Whatever happens in the middle of a surge, no drain is blocked and no released pod lingers.

use anyhow::Result;
use disruption_guard_e2e::{Cluster, Pool, assert_condition_for, get_name, guard, is_ready, wait_until};
use jiff::Timestamp;
use serde_json::json;

use super::shop::{
    DETACHED, GUARD, ShopFixture, build_quota, build_singleton, get_annotation, try_evict, wait_until_webhooks_answer,
};

#[tokio::test]
async fn completes_surges_when_operator_is_killed() -> Result<()> {
    // Each workload is at a different step when the operator dies.
    let apps = ["unasked", "draining", "overtaken", "resumed", "dropped", "stopping"];
    let mut shop =
        ShopFixture::setup(apps.map(|app| build_singleton(app).stop_after(if app == "stopping" { 10 } else { 1 })))
            .await?;
    let meter = shop.cluster.start_meter().await?;
    for app in &apps[1..] {
        shop.start_surge(app).await?;
    }
    shop.allow_scheduling("stopping").await?;
    wait_until("the old pod of stopping is told to stop", 60, async || {
        Ok(shop.list_pods("stopping").await?.iter().any(|pod| pod["metadata"]["deletionTimestamp"].is_string()))
    })
    .await?;
    shop.operator.kill();

    shop.drain(&["unasked", "draining"]).ok().await?;
    shop.cluster.scale("shop/dropped", 0).await?;
    shop.allow_scheduling("overtaken").await?;
    wait_until("overtaken has two Ready pods", 60, async || {
        Ok(shop.list_pods("overtaken").await?.iter().filter(|pod| is_ready(pod)).count() == 2)
    })
    .await?;

    shop.operator.restart().await?;
    shop.wait_until_moved("overtaken").await?;
    wait_until("nothing is left of dropped", 60, async || Ok(shop.list_pods("dropped").await?.is_empty())).await?;
    let waiting = shop.wait_until_detached("resumed").await?;
    assert!(
        !try_evict(&shop.cluster, &waiting).await?,
        "the restarted operator allowed the eviction of a detached pod"
    );
    for app in ["unasked", "draining", "resumed", "stopping"] {
        shop.allow_scheduling(app).await?;
        shop.wait_until_moved(app).await?;
    }
    let down: Vec<_> = meter.read().down.into_keys().collect();
    assert_eq!(down, ["shop/draining", "shop/unasked"], "only what is drained with the operator dead has a gap");
    Ok(())
}

#[tokio::test]
async fn ends_surge_when_workload_changes() -> Result<()> {
    let apps = ["rolled", "grown", "idle", "deleted", "crashed", "unguarded"];
    let shop = ShopFixture::setup(apps.map(build_singleton)).await?;
    let cluster = &shop.cluster;
    let meter = cluster.start_meter().await?;
    let mut released = Vec::new();
    for app in apps {
        released.push(shop.start_surge(app).await?);
    }

    cluster.kubectl("set image deployment/rolled app=example.invalid/app:2 -n shop").ok().await?;
    cluster.scale("shop/grown", 3).await?;
    cluster.scale("shop/idle", 0).await?;
    cluster.delete("Deployment", "shop/deleted").await?;
    cluster.break_pod(&format!("shop/{}", get_name(&released[4]))).await?;
    wait_until("the detached pods of idle, deleted and crashed are deleted", 60, async || {
        let left = [shop.list_pods("idle").await?, shop.list_pods("deleted").await?, shop.list_pods("crashed").await?]
            .concat();
        Ok(left.len() == 1 && get_annotation(&left[0], DETACHED).is_none())
    })
    .await?;

    for app in ["rolled", "grown", "crashed"] {
        shop.allow_scheduling(app).await?;
    }
    shop.wait_until_moved("crashed").await?;
    wait_until("the rollout has ended with one pod, of the new image", 120, async || {
        Ok(shop.wait_until_moved("rolled").await?["spec"]["containers"][0]["image"] == "example.invalid/app:2")
    })
    .await?;

    cluster.delete("DisruptionGuard", GUARD).await?;
    assert_condition_for("a surge outlives its guard", 3, async || {
        Ok(shop.list_pods("unguarded").await?.iter().any(is_ready))
    })
    .await?;
    shop.allow_scheduling("unguarded").await?;
    shop.wait_until_moved("unguarded").await?;
    cluster.wait_until_available("shop").await?;
    wait_until("only the desired pods remain", 60, async || Ok(cluster.list("Pod", "shop").await?.len() == 6)).await?;
    let down = meter.read().down;
    assert!(["shop/rolled", "shop/grown", "shop/unguarded"].iter().all(|app| !down.contains_key(*app)), "{down:?}");
    Ok(())
}

#[tokio::test]
async fn continues_surge_when_unready_replacement_is_evicted() -> Result<()> {
    let shop = ShopFixture::setup([build_singleton("web")]).await?;
    let meter = shop.cluster.start_meter().await?;
    let old = shop.start_surge("web").await?;
    let first = shop.list_pods("web").await?.into_iter().find(|pod| get_name(pod) != get_name(&old)).unwrap();

    try_evict(&shop.cluster, &first).await?;
    wait_until("the first replacement is gone", 60, async || {
        Ok(shop.list_pods("web").await?.iter().all(|pod| get_name(pod) != get_name(&first)))
    })
    .await?;
    assert!(!try_evict(&shop.cluster, &old).await?, "the old pod was evicted with no replacement up");
    shop.allow_scheduling("web").await?;
    shop.wait_until_moved("web").await?;
    assert_eq!(meter.read().seconds_down(), 0);
    Ok(())
}

#[tokio::test]
async fn delays_surge_while_terminating_pod_uses_quota() -> Result<()> {
    let shop = ShopFixture::setup([build_singleton("web").stop_after(10)]).await?;
    let cluster = &shop.cluster;
    cluster.apply(build_quota("shop", &json!({"pods": 2}))).await?;
    wait_until("Kubernetes has counted the quota", 60, async || {
        Ok(cluster.get("ResourceQuota", "shop/quota").await?["status"]["used"]["pods"] == "1")
    })
    .await?;
    let meter = cluster.start_meter().await?;
    let first = shop.start_surge("web").await?;
    shop.allow_scheduling("web").await?;
    let second = wait_until("the first pod is stopping", 60, async || {
        let (old, new): (Vec<_>, Vec<_>) =
            shop.list_pods("web").await?.into_iter().partition(|pod| get_name(pod) == get_name(&first));
        Ok(new.into_iter().next().filter(|_| old.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string())))
    })
    .await?;

    assert!(!try_evict(cluster, &second).await?, "the only serving pod was evicted");
    assert_ne!(get_name(&shop.wait_until_moved("web").await?), get_name(&second));
    assert_eq!(meter.read().seconds_down(), 0);
    Ok(())
}

#[tokio::test]
async fn allows_eviction_at_spot_deadline_or_when_operator_is_down() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let mut operator = cluster.start_operator().await?;
    for pool in ["spot", "on-demand"] {
        cluster.apply(Pool::new(pool).capacity_type(pool)).await?;
        cluster.apply(build_singleton(pool).on_pool(pool)).await?;
    }
    cluster.wait_until_available("shop").await?;
    cluster.apply(guard("shop", "shop", json!({}))).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await?;
    wait_until_webhooks_answer(&cluster).await?;

    cluster.set_node_launch(3600).await?;
    let (nodes, began) = (cluster.list_nodes("").await?, Timestamp::now());
    for node in &nodes {
        cluster.reclaim_node(node).await?;
    }
    let serves = async |app: &str| Ok(cluster.list_pods(&format!("shop/{app}")).await?.iter().any(is_ready));
    wait_until("the spot node's pod is evicted", 115, async || serves("spot").await.map(|serves: bool| !serves))
        .await?;
    assert!(began.duration_until(Timestamp::now()).as_secs() >= 58, "it was not given its minute");
    assert_condition_for("the other still waits", 5, async || serves("on-demand").await).await?;

    operator.kill();
    wait_until("both nodes are gone", 180, async || Ok(cluster.list_nodes("").await?.is_empty())).await
}

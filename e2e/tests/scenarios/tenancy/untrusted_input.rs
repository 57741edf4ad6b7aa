//! Annotations that a tenant can write, and webhook requests without the token, have no effect on protection.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Workload, assert_condition_for, ensure_all, get_name, wait_until};
use serde_json::json;

use crate::faults::webhooks::{build_webhook_client, get_ca_bundle, send_review};
use crate::workloads::shop::{
    DETACHED, ShopFixture, build_singleton, get_annotation, try_evict, wait_until_pdb_exists,
};

#[tokio::test]
async fn ignores_tenant_annotations_and_reviews_without_token() -> Result<()> {
    let mut shop = ShopFixture::setup(["reviewed", "year-2100", "year-9999"].map(build_singleton)).await?;
    let (review, placeholder, future_time) = tokio::join!(
        check_review_without_token(&shop),
        check_placeholder_annotation(&shop),
        check_future_detach_time(&shop, "year-2100", "2100-01-01T00:00:00Z"),
    );
    let max_time = async {
        check_future_detach_time(&shop, "year-9999", "9999-12-30T22:00:00Z").await?;
        ensure!(shop.operator.is_running(), "the operator exited on a detach time in the year 9999");
        shop.operator.restart().await
    };
    ensure_all([review, placeholder, future_time, max_time.await])
}

async fn check_review_without_token(shop: &ShopFixture) -> Result<()> {
    let client = build_webhook_client(&shop.operator, &get_ca_bundle(&shop.cluster).await?).await?;
    let pod = shop.list_pods("reviewed").await?.remove(0);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": pod["metadata"]});
    let request = json!({"namespace": "shop", "name": get_name(&pod), "object": eviction});
    for path in ["/evictions", "/evictions/", "/evictions/wrong-token"] {
        let response = send_review(&client, path, &request).await;
        let error = response.as_ref().err().and_then(|error| error.downcast_ref());
        let is_not_found = matches!(error, Some(kube::Error::Api(status)) if status.code == 404);
        ensure!(is_not_found, "expected 404 from {path}, got {response:?}");
    }
    assert_condition_for("a review without the token detaches no pod", 3, async || {
        Ok(shop.list_pods("reviewed").await? == std::slice::from_ref(&pod))
    })
    .await
}

async fn check_placeholder_annotation(shop: &ShopFixture) -> Result<()> {
    let cluster = &shop.cluster;
    cluster.apply(Workload::deployment("shop", "annotated", 2)).await?;
    wait_until_pdb_exists(cluster, "shop/annotated-guard").await?;
    let record = json!({"guard": "shop/shop", "template": "0"}).to_string();
    let patch = json!({"metadata": {"annotations": {"disruptionguard.dev/placeholder": record}}});
    cluster.patch("Deployment", "shop/annotated", patch).await?;
    assert_condition_for("a tenant's Deployment with the placeholder annotation keeps its PDB", 10, async || {
        Ok(cluster.find("PodDisruptionBudget", "shop/annotated-guard").await?.is_some())
    })
    .await
}

/// Edits the pod of `app` to look detached at `time`, and checks that `time` does not extend its deadline.
async fn check_future_detach_time(shop: &ShopFixture, app: &str, time: &str) -> Result<()> {
    let cluster = &shop.cluster;
    let uid = cluster.get("Deployment", &format!("shop/{app}")).await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": app, "uid": uid, "controller": true});
    let key = format!("shop/{}", get_name(&shop.list_pods(app).await?[0]));
    cluster
        .patch("Pod", &key, json!({"metadata": {"annotations": {DETACHED: time}, "ownerReferences": [owner]}}))
        .await?;
    wait_until("the ReplicaSet has seen the edit", 60, async || {
        let pods = shop.list_pods(app).await?;
        Ok(pods.len() == 2 || pods.iter().all(|pod| get_annotation(pod, DETACHED).is_none()))
    })
    .await?;
    // No eviction was requested, so the operator may reattach the pod first, which removes the annotation.
    wait_until(&format!("the pod detached at {time} is evicted or reattached"), 45, async || {
        let Some(pod) = cluster.find("Pod", &key).await? else { return Ok(true) };
        Ok(get_annotation(&pod, DETACHED) != Some(time) || try_evict(cluster, &pod).await?)
    })
    .await
}

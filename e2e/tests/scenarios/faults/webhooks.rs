//! The webhooks fail open: bad requests do them no harm, and drains and applies go on without them.

use anyhow::{Context, Result};
use disruption_guard_e2e::{Cluster, Operator, OperatorOptions, Pool, RELEASE, TcpProxy, guard, wait_until};
use kube::config::KubeConfigOptions;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{POOL, build_replica_options};
use crate::tenancy::{setup_cluster, wait_until_entries};
use crate::workloads::shop::{ShopFixture, build_singleton, try_evict, wait_until_webhooks_answer};

/// The CAs that the API server trusts for our webhooks, as it stores them.
pub(crate) async fn get_ca_bundle(cluster: &Cluster) -> Result<String> {
    let configuration = cluster.get("ValidatingWebhookConfiguration", RELEASE).await?;
    Ok(configuration["webhooks"][0]["clientConfig"]["caBundle"].as_str().context("no CA is published")?.to_owned())
}

/// A client that calls one replica's webhooks as the API server would.
pub(crate) async fn build_webhook_client(replica: &Operator, ca_bundle: &str) -> Result<kube::Client> {
    let server =
        json!({"server": format!("https://{}", replica.webhook_address()), "certificate-authority-data": ca_bundle});
    let kubeconfig = serde_json::from_value(json!({
        "current-context": "webhooks",
        "clusters": [{"name": "webhooks", "cluster": server}],
        "contexts": [{"name": "webhooks", "context": {"cluster": "webhooks"}}],
    }))?;
    Ok(kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?.try_into()?)
}

async fn post(client: &kube::Client, path: &str, body: Vec<u8>) -> Result<Value> {
    Ok(client.request(http::Request::post(path).header("content-type", "application/json").body(body)?).await?)
}

/// Sends a review of an eviction, with these fields in place of the usual ones.
pub(crate) async fn send_review(client: &kube::Client, path: &str, fields: &Value) -> Result<Value> {
    let mut request = json!({
        "uid": "00000000-0000-0000-0000-000000000001",
        "kind": {"group": "policy", "version": "v1", "kind": "Eviction"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "subResource": "eviction",
        "operation": "CREATE",
        "namespace": "nowhere",
        "name": "nobody",
        "userInfo": {},
    });
    for (field, value) in fields.as_object().into_iter().flatten() {
        request[field] = value.clone();
    }
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    post(client, path, review.to_string().into_bytes()).await
}

#[tokio::test]
async fn allows_drains_and_applies_when_webhooks_fail() -> Result<()> {
    let values = json!({"poolAdmission": "webhook", "webhooks": {"timeoutSeconds": 3}});
    let cluster = setup_cluster(values, [Pool::new(POOL)]).await?;
    let nodes = cluster.list_nodes("").await?;
    let shop = ShopFixture::setup_on(cluster, &nodes, ["surged", "hung", "down"].map(build_singleton)).await?;
    let mut shop = shop.apply_guard(json!({"brake": {"nodes": 2}})).await?;
    wait_until_entries(&shop.cluster, POOL, &["002"]).await?;

    let client = build_webhook_client(&shop.operator, &get_ca_bundle(&shop.cluster).await?).await?;
    let invalid_bodies =
        [Vec::new(), b"\xff\xfe{".to_vec(), b"{}".to_vec(), b"[".repeat(100_000), vec![b' '; 32 << 20]];
    for path in ["/evictions", "/guards", "/pools"] {
        // To the API server an error is as good as an approval. Only a refusal would stop anything.
        for body in &invalid_bodies {
            let answer = post(&client, path, body.clone()).await.unwrap_or_default();
            assert_ne!(answer["response"]["allowed"], false, "{path} refused {} bytes: {answer}", body.len());
        }
        for fields in [json!({}), json!({"object": 7, "oldObject": []}), json!({"name": null, "operation": "DANCE"})] {
            let answer = send_review(&client, path, &fields).await.unwrap_or_default();
            assert_ne!(answer["response"]["allowed"], false, "{path} refused {fields}: {answer}");
        }
    }
    shop.start_surge("surged").await?;
    shop.allow_scheduling("surged").await?;
    shop.wait_until_moved("surged").await?;

    for (app, signal, budget) in [("hung", Signal::SIGSTOP, "7"), ("down", Signal::SIGKILL, "8")] {
        shop.operator.signal(signal)?;
        shop.drain(&[app]).ok().await?;
        shop.cluster.apply(guard("shop", app, json!({"brake": {"nodes": 2}}))).await?;
        shop.cluster.apply(Pool::new(POOL).budgets(json!([{"nodes": budget}]))).await?;
    }
    shop.operator.restart().await?;
    wait_until("our entry is back beside the new budget", 120, async || {
        Ok(shop.cluster.list_budgets(POOL).await?.iter().map(|entry| &entry["nodes"]).eq(["8", "002"].iter()))
    })
    .await
}

/// With every node going, a replacement can be evicted in the instant in which it turns Ready. A replica that hears
/// nothing more from the API server makes that instant last.
#[tokio::test]
async fn refuses_replacement_eviction_when_cache_is_stale() -> Result<()> {
    let mut shop = ShopFixture::setup([build_singleton("web")]).await?;
    let meter = shop.cluster.start_meter().await?;
    shop.start_surge("web").await?;
    let proxy = TcpProxy::to(shop.cluster.api_server()).await?;
    let options = OperatorOptions { api_server: Some(proxy.address), ..OperatorOptions::named("behind") };
    let behind = shop.cluster.start_operator_with(options).await?;
    proxy.partition();
    shop.operator.terminate().await?;
    shop.operator = shop.cluster.start_operator_with(build_replica_options(&behind, "leader")).await?;
    wait_until_webhooks_answer(&shop.cluster).await?;

    shop.allow_scheduling("web").await?;
    let replacement = shop.wait_until_moved("web").await?;
    assert!(!try_evict(&shop.cluster, &replacement).await?, "the only pod was evicted");
    assert_eq!(meter.read().seconds_down(), 0);
    Ok(())
}

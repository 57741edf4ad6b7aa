//! Every replica serves the webhooks under one CA, which can be replaced while they run.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{OperatorOptions, RELEASE, wait_until};
use serde_json::json;

use super::shop::{ShopFixture, build_singleton, wait_until_webhooks_answer};
use crate::faults::webhooks::{build_webhook_client, get_ca_bundle, send_review};

#[tokio::test]
async fn rotates_shared_ca_without_restart() -> Result<()> {
    let mut shop = ShopFixture::setup(["before", "after"].map(build_singleton)).await?;
    let url = format!("https://{}", shop.operator.webhook_address());
    let options = OperatorOptions { webhook_url: Some(url), ..OperatorOptions::named("standby") };
    let mut standby = shop.cluster.start_operator_with(options).await?;
    let both_serve_under = async |bundle: &str| {
        for replica in [&shop.operator, &standby] {
            let answer = send_review(&build_webhook_client(replica, bundle).await?, "/evictions", &json!({})).await?;
            ensure!(answer["response"]["allowed"] == true, "{answer}");
        }
        Ok(true)
    };
    let first = get_ca_bundle(&shop.cluster).await?;
    both_serve_under(&first).await?;
    shop.start_surge("before").await?;

    shop.cluster.delete("Secret", &format!("{RELEASE}/disruption-guard-webhook")).await?;
    wait_until("both serve under a new CA, and neither under the old", 120, async || {
        for replica in [&shop.operator, &standby] {
            let stale = send_review(&build_webhook_client(replica, &first).await?, "/evictions", &json!({})).await;
            ensure!(stale.is_err(), "one still serves under the old CA");
        }
        both_serve_under(&get_ca_bundle(&shop.cluster).await?).await
    })
    .await?;
    wait_until_webhooks_answer(&shop.cluster).await?;

    // The replica that does not lead can start a surge too.
    let pod = shop.list_pods("after").await?.remove(0);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": pod["metadata"]});
    let request = json!({"namespace": "shop", "name": pod["metadata"]["name"], "object": eviction});
    let answer = send_review(
        &build_webhook_client(&standby, &get_ca_bundle(&shop.cluster).await?).await?,
        "/evictions",
        &request,
    )
    .await?;
    assert_eq!(answer["response"]["status"]["code"], 429, "{answer}");
    shop.wait_until_detached("after").await?;
    for app in ["before", "after"] {
        shop.allow_scheduling(app).await?;
        shop.wait_until_moved(app).await?;
    }
    assert!(shop.operator.is_running() && standby.is_running());
    Ok(())
}

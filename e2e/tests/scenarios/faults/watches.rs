//! A stalled or forbidden watch is reported and retried, and stops nothing that does not read its kind.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{OperatorOptions, RELEASE, StallingProxy, Workload, ensure_all, guard, wait_until};
use serde_json::json;

use super::{revoke_access, setup_shop_cluster, wait_until_ready_within};
use crate::workloads::shop::{GUARD, ShopFixture, build_singleton, wait_until_pdb_exists};

#[tokio::test]
async fn retries_list_and_watch_when_connection_stalls() -> Result<()> {
    let cluster = setup_shop_cluster(json!({})).await?;
    cluster.apply(guard("shop", "shop", json!({}))).await?;
    let proxy = StallingProxy::start(&cluster).await?;
    let env = vec![("KUBECONFIG".to_owned(), proxy.kubeconfig.display().to_string())];
    let options = OperatorOptions { env, ..OperatorOptions::default() };

    let mut operator =
        proxy.stall_request(|line| line.starts_with("GET /api/v1/pods?"), cluster.spawn_operator(options)).await?;
    let list_result = async {
        wait_until_ready_within(&operator, 75).await?;
        ensure!(operator.read_log()?.contains("could not list pods"), "the stalled list was not logged");
        wait_until("watch_up is 1 for Pod", 30, async || {
            Ok(operator.scrape_metrics().await?.count("watch_up", &[("kind", "Pod")]) == 1)
        })
        .await
    }
    .await;

    operator.restart().await?;
    wait_until_pdb_exists(&cluster, "shop/web-guard").await?;
    // A PDB for a Deployment created after the restart shows that the list has ended and the watch is open.
    cluster.apply(Workload::deployment("shop", "before-stall", 2)).await?;
    wait_until_pdb_exists(&cluster, "shop/before-stall-guard").await?;
    let is_watch = |line: &str| line.starts_with("GET /apis/apps/v1/deployments?") && line.contains("watch=");
    proxy.stall_request(is_watch, async { Ok(()) }).await?;
    cluster.apply(Workload::deployment("shop", "after-stall", 2)).await?;
    let watch_result = async {
        wait_until_pdb_exists(&cluster, "shop/after-stall-guard").await?;
        ensure!(operator.read_log()?.contains("could not watch deployments"), "the stalled watch was not logged");
        Ok(())
    }
    .await;
    ensure_all([list_result, watch_result])
}

#[tokio::test]
async fn maintains_pdbs_and_surges_when_services_and_autoscalers_are_forbidden() -> Result<()> {
    let mut shop = ShopFixture::setup([build_singleton("mailer")]).await?;
    let rules = shop.cluster.get("ClusterRole", RELEASE).await?["rules"].take();
    shop.start_surge("mailer").await?;
    shop.operator.kill();
    revoke_access(&shop.cluster, &rules, &["services", "horizontalpodautoscalers"]).await?;
    shop.allow_scheduling("mailer").await?;
    shop.cluster.apply(Workload::deployment("shop", "api", 2)).await?;
    shop.operator.respawn()?;

    let (cluster, operator) = (&shop.cluster, &shop.operator);
    let check_reporting = async {
        wait_until_ready_within(operator, 60).await?;
        let finding = cluster.wait_until_finding(GUARD, "watch-failing").await?.to_string().to_lowercase();
        ensure!(finding.contains("service") || finding.contains("autoscaler"), "no kind is named in {finding}");
        cluster.wait_until_condition(GUARD, "Ready", true).await?;
        let metrics = operator.scrape_metrics().await?;
        let values =
            ["Service", "HorizontalPodAutoscaler", "Pod"].map(|kind| metrics.value("watch_up", &[("kind", kind)]));
        ensure!(values == [Some(0.), Some(0.), Some(1.)], "watch_up of Service, HPA and Pod: {values:?}");
        Ok(())
    };
    let check_surge = async { shop.wait_until_moved("mailer").await.map(drop) };
    let results = tokio::join!(wait_until_pdb_exists(cluster, "shop/api-guard"), check_surge, check_reporting);
    ensure_all(<[_; 3]>::from(results))
}

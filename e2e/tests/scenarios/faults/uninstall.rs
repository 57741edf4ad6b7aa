//! `helm uninstall` leaves every object of the user's as it was, whatever the operator was in the middle of.

use anyhow::Result;
use disruption_guard_e2e::{Cluster, PLACEHOLDERS, Pool, RELEASE, Workload, get_name, is_ready, wait_until};
use serde_json::json;

use super::{POOL, apply_full_guard};
use crate::tenancy::{ensure_unchanged, setup_cluster, snapshot_objects};
use crate::workloads::shop::{GUARD, ShopFixture, build_singleton, build_user_pdb, wait_until_webhooks_answer};

/// Does a kubelet's part for the pre-delete Job: runs its command line under its account, and reports the success.
async fn run_uninstall_hook(cluster: &Cluster) -> Result<()> {
    let pod = wait_until("Helm has started the hook", 120, async || {
        let pods = cluster.select("Pod", RELEASE, "app.kubernetes.io/component=uninstall").await?;
        Ok(pods.into_iter().find(is_ready))
    })
    .await?;
    let account = format!("{RELEASE}/{}", pod["spec"]["serviceAccountName"].as_str().unwrap_or_default());
    let arguments: Vec<String> = serde_json::from_value(pod["spec"]["containers"][0]["args"].clone())?;
    let kubeconfig = cluster.create_kubeconfig(&account, cluster.api_server()).await?;
    cluster.cli("").await?.args(arguments).env("KUBECONFIG", kubeconfig).ok().await?;
    let succeeded = json!({"status": {"phase": "Succeeded"}});
    cluster.patch_status("Pod", &format!("{RELEASE}/{}", get_name(&pod)), succeeded).await.map(drop)
}

#[tokio::test]
async fn restores_user_objects_on_helm_uninstall() -> Result<()> {
    let cluster = setup_cluster(json!({}), [Pool::new(POOL).budgets(json!([{"nodes": "50%"}]))]).await?;
    let nodes = cluster.list_nodes("").await?;
    let [web, api] = ["web", "api"].map(|app| Workload::deployment("shop", app, 2));
    let mut shop =
        ShopFixture::setup_on(cluster, &nodes, [web, api, build_singleton("redis"), build_singleton("mailer")]).await?;
    shop.allow_scheduling("redis").await?;
    let cluster = &shop.cluster;
    cluster.apply(build_user_pdb("api", json!({"maxUnavailable": 1}))).await?;
    cluster.kubectl("autoscale deployment mailer --min 1 --max 3 -n shop").ok().await?;
    let users_objects = async || {
        let mut all = snapshot_objects(cluster).await?;
        all.retain(|key, _| !key.contains(&format!(" {RELEASE}/")));
        anyhow::Ok(all)
    };
    let before = users_objects().await?;

    let meter = cluster.start_meter().await?;
    apply_full_guard(cluster).await?;
    wait_until_webhooks_answer(cluster).await?;
    shop.start_surge("mailer").await?;
    cluster.cli("freeze --all --for 1h").await?.ok().await?;
    let spec = cluster.get("DisruptionGuard", GUARD).await?["spec"].take();
    let uninstall = cluster.helm(&format!("uninstall {RELEASE} -n {RELEASE} --timeout 5m"));
    tokio::try_join!(uninstall.ok(), run_uninstall_hook(cluster))?;

    wait_until("all objects match the initial snapshot", 120, async || {
        ensure_unchanged(&before, &users_objects().await?)
    })
    .await?;
    assert_eq!(cluster.get("DisruptionGuard", GUARD).await?["spec"], spec);
    let managers = cluster.get("NodePool", POOL).await?["metadata"]["managedFields"].to_string();
    assert!(!managers.contains(RELEASE), "{managers}");
    for kind in ["ConfigMap", "Secret", "Lease"] {
        let left = cluster.list(kind, RELEASE).await?;
        assert!(left.is_empty(), "{kind}: {:?}", left.iter().map(get_name).collect::<Vec<_>>());
    }
    assert_eq!(cluster.find("ValidatingWebhookConfiguration", RELEASE).await?, None);
    wait_until("the placeholders' namespace is gone", 120, async || {
        Ok(cluster.find("Namespace", PLACEHOLDERS).await?.is_none())
    })
    .await?;
    assert_eq!(meter.read().seconds_down(), 0);
    shop.operator.wait_until_exit(60).await.map(drop)
}

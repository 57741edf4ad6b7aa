//! With no CRD, no permission or no cluster, a command does what it still can and says what is missing.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, Pool, Port, Run, Workload};
use serde_json::json;

async fn expect_output(run: Run, code: i32, words: &[&str]) -> Result<()> {
    let output = run.output().await?;
    let has = |words: &&str| output.stdout.contains(words) || output.stderr.contains(words);
    ensure!(output.code == code && words.iter().all(has), "expected exit {code} and {words:?}, and got {output:?}");
    Ok(())
}

#[tokio::test]
async fn names_cause_when_crd_permission_or_cluster_is_missing() -> Result<()> {
    let cluster = Cluster::builder().quick().karpenter(Karpenter::Absent).without_chart().start().await?;
    cluster.apply(Workload::deployment("shop", "web", 3)).await?;
    let (no_guard, no_karpenter) = ("DisruptionGuard is not installed", "Karpenter is not installed");
    expect_output(cluster.cli("check").await?, 1, &["pdb-missing", no_guard, no_karpenter]).await?;
    expect_output(cluster.cli("status").await?, 0, &[no_guard, no_karpenter]).await?;
    for line in ["calendar", "freeze --all --for 1h", "release --all"] {
        expect_output(cluster.cli(line).await?, 2, &[no_karpenter]).await?;
    }
    cluster.install_karpenter_crds().await?;
    cluster.apply(Pool::new("default").budgets(json!([]))).await?;
    cluster.apply(Pool::new("full").budgets(json!(vec![json!({"nodes": "5"}); 50]))).await?;
    expect_output(cluster.cli("check").await?, 1, &["pool-uncapped"]).await?;
    expect_output(cluster.cli("freeze defualt --for 1h").await?, 2, &["The pools are: default, full"]).await?;
    expect_output(cluster.cli("freeze --guard shop/shop --for 1h").await?, 2, &[no_guard]).await?;
    expect_output(cluster.cli("freeze --all --for 1h").await?, 2, &["Froze default", "full is NOT frozen"]).await?;
    expect_output(cluster.cli("release --all").await?, 0, &["Ended freeze"]).await?;
    assert_eq!(cluster.list_budgets("default").await?.len(), 0);

    for line in [
        "create serviceaccount ana -n shop",
        "create role read -n shop --verb get,list --resource deployments,statefulsets,pods,poddisruptionbudgets",
        "create rolebinding read -n shop --role read --serviceaccount shop:ana",
    ] {
        cluster.kubectl(line).ok().await?;
    }
    let tenant = cluster.create_kubeconfig("shop/ana", cluster.api_server()).await?;
    let as_tenant = async |line| anyhow::Ok(cluster.cli(line).await?.env("KUBECONFIG", &tenant));
    let found = ["pdb-missing", "you may not list nodepools, so they are left out"];
    disruption_guard_e2e::wait_until("the role applies", 60, async || {
        expect_output(as_tenant("check -n shop").await?, 1, &found).await.map(|()| true)
    })
    .await?;
    for line in ["check", "status", "what-if --lose 1", "freeze --all --for 1h"] {
        expect_output(as_tenant(line).await?, 2, &["error: you may not list"]).await?;
    }

    expect_output(cluster.cli("status --context absent").await?, 2, &["found no cluster", "absent"]).await?;
    let closed = Port::reserve()?;
    let away = cluster.create_kubeconfig("shop/ana", closed.address()).await?;
    expect_output(
        cluster.cli("status").await?.env("KUBECONFIG", away),
        2,
        &["cannot reach the cluster", &closed.to_string()],
    )
    .await
}

//! Writes that conflict or are throttled are made again, and never over somebody else's.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, RELEASE, Workload, assert_condition_for, wait_until};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{POOL, apply_full_guard, deploy_shop, setup_shop_cluster};
use crate::tenancy::{ensure_unchanged, snapshot_objects, wait_until_entries};
use crate::workloads::shop::GUARD;

#[tokio::test]
async fn preserves_user_budgets_during_concurrent_writes() -> Result<()> {
    // Admission would only make it easier.
    let cluster = setup_shop_cluster(json!({"poolAdmission": "none"})).await?;
    let _operator = cluster.start_operator().await?.supervise();
    apply_full_guard(&cluster).await?;
    let cap =
        async |nodes: u32| cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"brake": {"nodes": nodes}}})).await;
    cap(100).await?;
    wait_until_entries(&cluster, POOL, &["00100", "000"]).await?;

    // What `kubectl edit` does: it reads, and writes back unless someone else has written in between.
    let mut last = json!("50%");
    let mut edit = async |nodes: u32| loop {
        let mut pool = cluster.get("NodePool", POOL).await?;
        let budgets = &mut pool["spec"]["disruption"]["budgets"];
        ensure!(budgets[0]["nodes"] == last, "the edit to {last} was lost: {budgets}");
        ensure!(budgets.as_array().unwrap().iter().any(|entry| entry["nodes"] == "000"), "no zero budget in {budgets}");
        budgets[0]["nodes"] = json!(nodes.to_string());
        let change =
            json!({"spec": pool["spec"], "metadata": {"resourceVersion": pool["metadata"]["resourceVersion"]}});
        match cluster.patch("NodePool", POOL, change).await {
            Err(error) if format!("{error:#}").contains("has been modified") => {}
            written => {
                last = json!(nodes.to_string());
                return written.map(drop);
            }
        }
    };
    // Each lower cap is a tightening, which is written at once, into the midst of three edits.
    for nodes in (40..100).rev() {
        cap(nodes).await?;
        for step in 0..3 {
            edit(nodes * 3 + step).await?;
        }
    }
    wait_until_entries(&cluster, POOL, &["0040", "000"]).await?;
    assert_eq!(cluster.list_budgets(POOL).await?[0]["nodes"], "122");
    assert_eq!(cluster.list_budgets(POOL).await?.len(), 3);
    cluster.wait_until_condition(GUARD, "Ready", true).await.map(drop)
}

/// Puts the operator's writes, the lease aside, in a priority level of one seat that refuses whoever finds it taken.
async fn limit_write_concurrency(cluster: &Cluster) -> Result<()> {
    let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let limited =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    cluster
        .create(object("PriorityLevelConfiguration", "one-seat", json!({"type": "Limited", "limited": limited})))
        .await?;
    let writes = json!({
        "verbs": ["create", "update", "patch", "delete"],
        "apiGroups": ["", "apps", "policy", "karpenter.sh", "disruptionguard.dev"],
        "resources": ["*"],
        "namespaces": ["*"],
        "clusterScope": true,
    });
    for (schema, user) in [("operator", format!("system:serviceaccount:{RELEASE}:{RELEASE}")), ("slow", "slow".into())]
    {
        let rule = json!({"subjects": [{"kind": "User", "user": {"name": user}}], "resourceRules": [writes]});
        let spec =
            json!({"matchingPrecedence": 50, "priorityLevelConfiguration": {"name": "one-seat"}, "rules": [rule]});
        cluster.create(object("FlowSchema", schema, spec)).await?;
    }
    Ok(())
}

/// Keeps that seat taken, with writes that wait for a webhook which never answers. It never ends.
async fn saturate_write_concurrency(cluster: &Cluster, silent: &TcpListener) -> Result<()> {
    let webhook = json!({
        "name": "silent.example.invalid",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://{}", silent.local_addr()?)},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"], "operations": ["CREATE"]}],
    });
    let kind = "ValidatingWebhookConfiguration";
    let version = "admissionregistration.k8s.io/v1";
    cluster
        .apply(json!({"apiVersion": version, "kind": kind, "metadata": {"name": "silent"}, "webhooks": [webhook]}))
        .await?;
    cluster.kubectl("create rolebinding slow --clusterrole edit --user slow").ok().await?;
    loop {
        cluster.kubectl("create serviceaccount slow --dry-run=server --as slow").output().await?;
    }
}

#[tokio::test]
async fn retries_writes_when_throttled() -> Result<()> {
    let builder = Cluster::builder().karpenter(Karpenter::CrdsOnly).quick();
    let cluster = deploy_shop(builder.api_server_flag("--enable-priority-and-fairness=true").start().await?).await?;
    let mut operator = cluster.start_operator().await?;
    apply_full_guard(&cluster).await?;
    let before = snapshot_objects(&cluster).await?;
    limit_write_concurrency(&cluster).await?;

    let silent = TcpListener::bind("127.0.0.1:0").await?;
    let throttled = async {
        let _seated = silent.accept().await?;
        cluster.apply(Workload::deployment("shop", "api", 2)).await?;
        cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"brake": {"nodes": 1}}})).await?;
        wait_until("the operator is refused with 429", 120, async || {
            let metrics = cluster.kubectl("get --raw /metrics").ok().await?;
            Ok(metrics.contains(r#"apiserver_flowcontrol_rejected_requests_total{flow_schema="operator""#))
        })
        .await?;
        assert_condition_for("the pool stays closed", 8, async || {
            Ok(cluster.list_our_budgets(POOL).await?.iter().any(|entry| entry["nodes"] == "000"))
        })
        .await
    };
    tokio::select! {
        result = saturate_write_concurrency(&cluster, &silent) => result?,
        result = throttled => result?,
    }

    cluster.delete("flowcontrol.apiserver.k8s.io/v1/FlowSchema", "operator").await?;
    wait_until_entries(&cluster, POOL, &["001", "000"]).await?;
    wait_until("the new PDB is made", 120, async || {
        Ok(cluster.find("PodDisruptionBudget", "shop/api-guard").await?.is_some())
    })
    .await?;
    let guard = cluster.wait_until_condition(GUARD, "Ready", true).await?;
    assert_ne!(guard["status"]["pools"][0]["keptBy"], "Nothing");
    let mut after = snapshot_objects(&cluster).await?;
    after.retain(|key, _| before.contains_key(key));
    after.extend(before.clone().into_iter().filter(|(key, _)| key.starts_with("NodePool ")));
    assert!(ensure_unchanged(&before, &after)? && operator.is_running());
    Ok(())
}

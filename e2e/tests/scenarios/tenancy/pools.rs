//! The platform team decides which pools guards touch, and a pool that refuses writes is never passed off as guarded.

use anyhow::Result;
use disruption_guard_e2e::{
    Cluster, Pool, RELEASE, Workload, assert_condition_for, find_condition, get_name, guard, wait_until,
};
use serde_json::{Value, json};

use super::rights::OPERATOR;
use super::{deploy_on_pool, setup_cluster, wait_until_entries, with_blackout};
use crate::workloads::shop::{DO_NOT_DISRUPT, GUARD, PINNED, get_annotation, wait_until_reported};

#[tokio::test]
async fn applies_platform_guard_unless_pool_is_excluded() -> Result<()> {
    let values =
        json!({"nodePools": {"matchLabels": {"guarded": "yes"}}, "limits": {"closedFor": "2h", "within": "10m"}});
    let guarded = |pool| Pool::new(pool).budgets(json!([{"nodes": "3"}])).label("guarded", "yes");
    let pools = [guarded("shared").label("tier", "prod"), guarded("idle").label("tier", "prod"), guarded("test")];
    let cluster = setup_cluster(values, pools.into_iter().chain([Pool::new("system").label("tier", "prod")])).await?;
    let _operator = cluster.start_operator().await?.supervise();
    deploy_on_pool(&cluster, "shop", "web", "shared").await?;
    deploy_on_pool(&cluster, "shop", "agent", "system").await?;
    cluster.apply(guard("shop", "shop", json!({"brake": {"nodes": 1}}))).await?;
    wait_until_entries(&cluster, "shared", &["001"]).await?;

    let spec = json!({"nodePools": {"matchLabels": {"tier": "prod"}}, "brake": {"nodes": 2, "within": "24h"}});
    cluster.apply(guard(RELEASE, "freeze", with_blackout(100, spec))).await?;
    wait_until_entries(&cluster, "shared", &["001", "000"]).await?;
    wait_until_entries(&cluster, "idle", &["002", "000"]).await?;
    let length: jiff::SignedDuration =
        cluster.list_our_budgets("idle").await?[1]["duration"].as_str().unwrap().parse()?;
    assert!(length.as_hours() >= 99, "the tenants' limit has cut it to {length}");
    let freeze = cluster.wait_until_condition(&format!("{RELEASE}/freeze"), "Ready", true).await?;
    let reached: Vec<_> = freeze["status"]["pools"].as_array().unwrap().iter().map(|pool| &pool["name"]).collect();
    assert_eq!(reached, ["idle", "shared"]);

    let label = async |value: Value| {
        cluster
            .patch("NodePool", "shared", json!({"metadata": {"labels": {"disruptionguard.dev/enforce": value}}}))
            .await
    };
    label(json!("false")).await?;
    wait_until_entries(&cluster, "shared", &[]).await?;
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"brake": {"nodes": 3}}})).await?;
    let theirs = cluster.list_budgets("test").await?;
    assert_condition_for("guards stay off the pool", 5, async || Ok(cluster.list_budgets("shared").await? == theirs))
        .await?;
    label(Value::Null).await?;
    wait_until_entries(&cluster, "shared", &["002", "000"]).await?;
    for pool in ["system", "test"] {
        assert_eq!(cluster.get("NodePool", pool).await?["metadata"]["generation"], 1);
    }

    cluster.patch("NodePool", "idle", json!({"metadata": {"labels": {"guarded": null}}})).await?;
    wait_until_entries(&cluster, "idle", &[]).await
}

/// What EKS Auto Mode does for its built-in pools.
async fn deny_operator_writes(cluster: &Cluster) -> Result<()> {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "built-in"}, "spec": spec});
    let rule = json!({"apiGroups": ["karpenter.sh"], "apiVersions": ["*"], "resources": ["nodepools"], "operations": ["UPDATE"]});
    let check =
        json!({"expression": format!("request.userInfo.username != '{OPERATOR}'"), "message": "this pool is built in"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]});
    let line = "apply -f -";
    cluster.kubectl(line).stdin(object("ValidatingAdmissionPolicy", policy)).ok().await?;
    let binding = json!({"policyName": "built-in", "validationActions": ["Deny"]});
    cluster.kubectl(line).stdin(object("ValidatingAdmissionPolicyBinding", binding)).ok().await?;
    wait_until("the pool refuses the operator", 60, async || {
        let write = cluster.kubectl(&format!("label nodepool default probe=yes --dry-run=server --as {OPERATOR}"));
        Ok(write.output().await?.stderr.contains("this pool is built in"))
    })
    .await
}

#[tokio::test]
async fn annotates_nodes_when_pool_denies_writes() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let operator = cluster.start_operator().await?;
    cluster.apply(Pool::new("default").budgets(json!([]))).await?;
    cluster.apply(Workload::deployment("shop", "web", 3).cpu("5")).await?;
    cluster.apply(Workload::deployment("bystander", "batch", 1).cpu("5")).await?;
    cluster.wait_until_available("").await?;
    deny_operator_writes(&cluster).await?;
    let node_of = |pod: &Value| pod["spec"]["nodeName"].as_str().unwrap().to_owned();
    let mut guarded: Vec<_> = cluster.list_pods("shop/web").await?.iter().map(node_of).collect();
    guarded.sort();
    let user_annotated = guarded.remove(0);
    cluster.patch("Node", &user_annotated, json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})).await?;
    let pinned = async || {
        let nodes = cluster.list("Node", "").await?;
        let ours = nodes.iter().filter(|node| get_annotation(node, PINNED).is_some());
        anyhow::Ok(ours.map(|node| get_name(node).to_owned()).collect::<Vec<_>>())
    };

    cluster.apply(guard("shop", "shop", with_blackout(1, json!({"brake": {"nodes": 10}})))).await?;
    assert!(wait_until_reported(&cluster, GUARD, "pool-not-writable", "default").await?.contains("annotateNodes"));
    let refused = cluster.wait_until_condition(GUARD, "Ready", false).await?;
    assert_eq!(find_condition(&refused, "Ready")["reason"], "PoolNotInForce");
    assert_eq!(refused["status"]["pools"][0]["keptBy"], "Nothing");
    assert_eq!((pinned().await?.len(), cluster.list("PodDisruptionBudget", "shop").await?.len()), (0, 1));

    let url = format!("https://{}", operator.webhook_address());
    cluster.install_chart(json!({"annotateNodes": true, "webhooks": {"url": url}})).await?;
    wait_until("the nodes with guarded pods are annotated", 120, async || Ok(pinned().await? == guarded)).await?;
    let kept = cluster.wait_until_condition(GUARD, "Ready", true).await?;
    assert_eq!(kept["status"]["pools"][0]["keptBy"], "NodeAnnotations");

    let meter = cluster.start_meter().await?;
    let bystanders = node_of(&cluster.list_pods("bystander/batch").await?[0]);
    cluster.trigger_drift("default").await?;
    wait_until("the bystander's node goes", 180, async || Ok(cluster.find("Node", &bystanders).await?.is_none()))
        .await?;
    assert_condition_for("no other node is disrupted", 10, async || Ok(meter.read().disruptions.len() == 1)).await?;

    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"blackouts": null}})).await?;
    wait_until("the drift goes on", 180, async || Ok(meter.read().disruptions.len() > 1 && pinned().await?.is_empty()))
        .await?;

    // These annotations never lapse, so an uninstall has to take them off.
    cluster.apply(guard("shop", "shop", with_blackout(1, json!({"brake": {"nodes": 10}})))).await?;
    wait_until("nodes are annotated again", 120, async || Ok(!pinned().await?.is_empty())).await?;
    cluster.cli("uninstall --context e2e").await?.ok().await?;
    let nodes = cluster.list("Node", "").await?;
    let held: Vec<_> =
        nodes.iter().filter(|node| get_annotation(node, DO_NOT_DISRUPT).is_some()).map(get_name).collect();
    assert_eq!((held, pinned().await?.len()), (vec![user_annotated.as_str()], 0));
    Ok(())
}

//! The operator takes over the objects that release 0.1.0 stored during a hold, a freeze and a surge.

mod restore;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{
    Cluster, Karpenter, Operator, PLACEHOLDERS, Workload, assert_condition_for, get_name, wait_until,
};
use serde_json::{Value, json};

use crate::workloads::shop::{
    DETACHED, DO_NOT_DISRUPT, GUARD, PINNED, build_singleton, get_annotation, try_evict, wait_until_pdbs_are_counted,
    wait_until_webhooks_answer,
};

const POOL: &str = "default";
const LEDGER: &str = "disruption-guard/pool-default";
const WEBHOOK_SECRET: &str = "disruption-guard/disruption-guard-webhook";
const MANUAL_ACTIONS: &str = "disruptionguard.dev/orders";
/// The node label that the pods of `mailer` require. Its surge cannot finish until a schedulable node has it.
const MAILER_LABEL: &str = "room-for-mailer";

#[tokio::test]
async fn preserves_hold_freeze_and_surge_when_state_is_in_format_1() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).quick().start().await?;
    restore::restore_cluster(&cluster).await?;
    assert_takeover(&cluster).await
}

/// Returns the workloads that ran when the fixtures were recorded. `web` had been scaled down from 8 replicas.
fn build_workloads() -> [Workload; 3] {
    let mailer = build_singleton("mailer").pod_spec(json!({"nodeSelector": {MAILER_LABEL: "yes"}}));
    [Workload::deployment("shop", "web", 4), build_singleton("redis"), mailer]
}

/// Starts the operator on a cluster that has the state of the fixtures, and asserts that it continues from it.
async fn assert_takeover(cluster: &Cluster) -> Result<()> {
    let expected = read_state(cluster).await?;
    let pods = cluster.list_pods("shop/mailer").await?;
    let detached_pod = pods.iter().find(|pod| get_annotation(pod, DETACHED).is_some()).context("no detached pod")?;
    let meter = cluster.start_meter().await?;

    let operator = cluster.start_operator().await?;
    wait_until_webhooks_answer(cluster).await?;
    let assert_unchanged = async || {
        ensure!(!try_evict(cluster, detached_pod).await?, "the detached pod was evicted with no replacement");
        let actual = read_state(cluster).await?;
        ensure!(actual == expected, "expected {expected:#?}, found {actual:#?}");
        Ok(true)
    };
    assert_unchanged().await?;
    wait_until_gauges(&operator, &[("braking", 1), ("frozen", 1), ("allowance_remaining", 0)]).await?;
    assert_condition_for("the stored state is unchanged", 10, assert_unchanged).await?;
    cluster.wait_until_condition(GUARD, "Ready", true).await?;
    cluster.wait_until_condition(GUARD, "Braking", true).await?;

    assert_unchanged().await?;
    let spare_node = cluster.list_nodes(&format!("!{MAILER_LABEL}")).await?.remove(0);
    cluster.patch("Node", &spare_node, json!({"metadata": {"labels": {MAILER_LABEL: "yes"}}})).await?;
    wait_until("the surge has finished", 120, async || {
        let pods = cluster.list_pods("shop/mailer").await?;
        if pods.iter().any(|pod| get_name(pod) == get_name(detached_pod)) {
            try_evict(cluster, detached_pod).await?;
        }
        Ok(matches!(&pods[..], [pod] if pod["spec"]["nodeName"] == spare_node))
    })
    .await?;
    assert_eq!(meter.read().seconds_down(), 0);

    assert_objects_are_reconciled(cluster, &operator, &expected).await
}

/// An operator that ignored the stored objects would leave them unchanged too, so this changes the input of each.
async fn assert_objects_are_reconciled(cluster: &Cluster, operator: &Operator, expected: &StoredState) -> Result<()> {
    cluster.scale("shop/web", 3).await?;
    wait_until("placeholders make up the stored peak of 8 replicas", 60, async || {
        Ok(count_placeholder_replicas(cluster).await? == 5)
    })
    .await?;

    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"podBudget": {"maxUnavailable": 1}}})).await?;
    let pdb = wait_until("the stored PDB follows the guard", 60, async || {
        let pdb = cluster.get("PodDisruptionBudget", "shop/web-guard").await?;
        Ok((pdb["spec"]["maxUnavailable"] == 1).then_some(pdb))
    })
    .await?;
    assert_eq!(pdb["metadata"]["uid"], expected.pdbs["web-guard"]["uid"]);
    wait_until_pdbs_are_counted(cluster).await?;

    cluster.cli("release --all").await?.ok().await?;
    wait_until_gauges(operator, &[("braking", 1), ("frozen", 0)]).await?;
    cluster.cli("release --all --hold").await?.ok().await?;
    wait_until_gauges(operator, &[("braking", 0), ("allowance_remaining", 0)]).await?;
    let ledger = wait_until("the ledger records the end of the hold", 60, async || {
        Ok(Some(read_ledger(cluster).await?).filter(|ledger| ledger["holds"] != expected.holds))
    })
    .await?;
    assert_eq!(ledger["losses"], expected.losses);

    cluster.delete("DisruptionGuard", GUARD).await?;
    wait_until("the stored pin is removed with its guard", 60, async || {
        let pod = cluster.list_pods("shop/redis").await?.remove(0);
        Ok([PINNED, DO_NOT_DISRUPT].iter().all(|key| get_annotation(&pod, key).is_none()))
    })
    .await
}

/// The parts of the stored objects that a takeover must not change.
#[derive(Debug, PartialEq)]
struct StoredState {
    holds: Value,
    losses: Value,
    zero_budgets: Vec<Value>,
    freezes: Value,
    pdbs: BTreeMap<String, Value>,
    pinned_pod: Value,
    detach_times: Vec<String>,
    placeholder_replicas: u64,
    ca_certificate: Value,
}

async fn read_state(cluster: &Cluster) -> Result<StoredState> {
    let (ledger, pool) = (read_ledger(cluster).await?, cluster.get("NodePool", POOL).await?);
    let budgets = pool["spec"]["disruption"]["budgets"].as_array().context("the pool has no budgets")?;
    let manual_actions: Value = serde_json::from_str(get_annotation(&pool, MANUAL_ACTIONS).context("no freeze")?)?;
    let pdbs = cluster.list("PodDisruptionBudget", "shop").await?.into_iter().map(|pdb| {
        let metadata = &pdb["metadata"];
        let fields = json!({"uid": metadata["uid"], "owners": metadata["ownerReferences"], "spec": pdb["spec"]});
        (get_name(&pdb).to_owned(), fields)
    });
    let redis = cluster.list_pods("shop/redis").await?.remove(0);
    let mailer_pods = cluster.list_pods("shop/mailer").await?;
    Ok(StoredState {
        holds: ledger["holds"].clone(),
        losses: ledger["losses"].clone(),
        zero_budgets: budgets.iter().filter(|budget| budget["nodes"] == "000").cloned().collect(),
        freezes: manual_actions["freezes"].clone(),
        pdbs: pdbs.collect(),
        pinned_pod: json!([get_name(&redis), get_annotation(&redis, PINNED), get_annotation(&redis, DO_NOT_DISRUPT)]),
        detach_times: mailer_pods.iter().filter_map(|pod| get_annotation(pod, DETACHED)).map(str::to_owned).collect(),
        placeholder_replicas: count_placeholder_replicas(cluster).await?,
        ca_certificate: cluster.get("Secret", WEBHOOK_SECRET).await?["data"]["ca.crt"].take(),
    })
}

async fn read_ledger(cluster: &Cluster) -> Result<Value> {
    let config_map = cluster.get("ConfigMap", LEDGER).await?;
    Ok(serde_json::from_str(config_map["data"]["ledger.json"].as_str().context("the ConfigMap has no ledger.json")?)?)
}

async fn count_placeholder_replicas(cluster: &Cluster) -> Result<u64> {
    let deployments = cluster.list("Deployment", PLACEHOLDERS).await?;
    Ok(deployments.iter().filter_map(|deployment| deployment["spec"]["replicas"].as_u64()).sum())
}

/// Waits until each of the pool's gauges in `expected` exists and has its value.
async fn wait_until_gauges(operator: &Operator, expected: &[(&str, i32)]) -> Result<()> {
    wait_until(&format!("the pool's gauges are {expected:?}"), 60, async || {
        let metrics = operator.scrape_metrics().await?;
        for (name, expected_value) in expected {
            let value = metrics.value(name, &[("pool", POOL)]);
            ensure!(value == Some(f64::from(*expected_value)), "{name} is {value:?}");
        }
        Ok(true)
    })
    .await
}

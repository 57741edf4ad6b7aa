//! What tenants, the platform team and the operator itself may each do, and what they may not.

mod observing;
mod pools;
mod rights;
mod tenants;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, Pool, Workload, get_name, wait_until};
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

/// A quick cluster with no Karpenter process, and these pools with three nodes each.
pub(crate) async fn setup_cluster(values: Value, pools: impl IntoIterator<Item = Pool>) -> Result<Cluster> {
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).values(values).quick().start().await?;
    for pool in pools {
        cluster.add_claimed_nodes(get_name(&cluster.apply(pool).await?), 3).await?;
    }
    Ok(cluster)
}

/// Starts a Deployment of two replicas on the pool.
pub(crate) async fn deploy_on_pool(cluster: &Cluster, namespace: &str, app: &str, pool: &str) -> Result<()> {
    cluster.apply(Workload::deployment(namespace, app, 2).on_pool(pool)).await?;
    cluster.wait_until_available(namespace).await
}

/// A guard's spec with a blackout that has begun and lasts for so many more hours, and with `rest`.
pub(crate) fn with_blackout(hours: i64, mut rest: Value) -> Value {
    let now = Timestamp::now();
    rest["timeZone"] = json!("UTC");
    rest["blackouts"] = json!([{"start": now - 1.minute(), "end": now + hours.hours()}]);
    rest
}

/// Waits until the `nodes` of our entries on the pool are these.
pub(crate) async fn wait_until_entries(cluster: &Cluster, pool: &str, expected: &[&str]) -> Result<()> {
    wait_until(&format!("our entries on {pool} are {expected:?}"), 120, async || {
        let entries = cluster.list_our_budgets(pool).await?;
        ensure!(entries.iter().map(|entry| &entry["nodes"]).eq(expected), "actual entries: {}", json!(entries));
        Ok(true)
    })
    .await
}

/// Every object that the operator could harm or leave behind, with all of it that is not status.
pub(crate) async fn snapshot_objects(cluster: &Cluster) -> Result<BTreeMap<String, Value>> {
    let kinds = "Deployment StatefulSet Pod PodDisruptionBudget HorizontalPodAutoscaler Node NodeClaim NodePool";
    let mut all = BTreeMap::new();
    for kind in kinds.split(' ') {
        for object in cluster.list(kind, "").await? {
            let metadata = &object["metadata"];
            let namespace = metadata["namespace"].as_str().unwrap_or_default();
            let fields = ["uid", "labels", "annotations", "ownerReferences", "finalizers", "deletionTimestamp"];
            let state = json!({"metadata": fields.map(|field| &metadata[field]), "spec": object["spec"]});
            all.insert(format!("{kind} {namespace}/{}", get_name(&object)), state);
        }
    }
    Ok(all)
}

/// Fails with the objects that differ between two inventories.
pub(crate) fn ensure_unchanged(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> Result<bool> {
    let changed: BTreeMap<_, _> = (before.keys().chain(after.keys()))
        .filter(|key| before.get(*key) != after.get(*key))
        .map(|key| (key, json!({"was": before.get(key), "is": after.get(key)})))
        .collect();
    ensure!(changed.is_empty(), "these have changed: {}", json!(changed));
    Ok(true)
}

//! One bad object or one hostile namespace costs nobody else anything.

use anyhow::Result;
use disruption_guard_e2e::{Cluster, find_condition, get_name, guard, wait_until};
use serde_json::{Value, json};

use super::{POOL, apply_full_guard, setup_shop_cluster};
use crate::tenancy::{deploy_on_pool, wait_until_entries};
use crate::workloads::shop::{build_quota, wait_until_reported};

/// Lets anything be stored under the kind, as another version of its CRD might.
async fn remove_crd_schema(cluster: &Cluster, crd: &str) -> Result<()> {
    let mut versions = cluster.get("CustomResourceDefinition", crd).await?["spec"]["versions"].take();
    versions[0]["schema"] =
        json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    cluster.patch("CustomResourceDefinition", crd, json!({"spec": {"versions": versions}})).await.map(drop)
}

#[tokio::test]
async fn serves_other_guards_when_objects_are_malformed() -> Result<()> {
    let cluster = setup_shop_cluster(json!({})).await?;
    for namespace in ["typo", "garbled", "locked"] {
        deploy_on_pool(&cluster, namespace, "web", POOL).await?;
    }
    remove_crd_schema(&cluster, "disruptionguards.disruptionguard.dev").await?;
    remove_crd_schema(&cluster, "nodeclaims.karpenter.sh").await?;
    let claim = |name: &str, spec, status| {
        let metadata = json!({"name": name, "labels": {"karpenter.sh/nodepool": POOL}});
        (json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec}), status)
    };
    let plant = async |(claim, status)| {
        let stored =
            wait_until("the schema is gone", 60, async || cluster.create(Value::clone(&claim)).await.map(Some)).await?;
        cluster.patch_status("NodeClaim", get_name(&stored), json!({"status": status})).await
    };
    let initialised = json!([{"type": "Initialized", "status": "True", "lastTransitionTime": "9999-12-30T00:00:00Z"}]);
    plant(claim("listed", json!({"expireAfter": [7]}), json!({"conditions": "none", "nodeName": 7}))).await?;
    plant(claim("ancient", json!({"expireAfter": "2562047h"}), json!({"conditions": initialised}))).await?;
    let garbled = guard("garbled", "garbled", json!({"singletons": "Teleport", "blackouts": "always", "brake": 7}));
    wait_until("the schema is gone", 60, async || cluster.create(garbled.clone()).await.map(Some)).await?;
    let typo = json!({"timeZone": "UTC", "blackouts": [{"days": ["Funday"]}], "leadTime": "99999999999999d", "brake": {"nodes": 2}});
    cluster.create(guard("typo", "typo", typo)).await?;
    cluster.apply(build_quota("locked", &json!({"count/poddisruptionbudgets.policy": 0}))).await?;
    cluster.create(guard("locked", "locked", json!({"brake": {"nodes": 2}}))).await?;

    // The first come in a list, and this one in a watch.
    let mut operator = cluster.start_operator().await?;
    plant(claim("watched", json!("nothing"), json!({"conditions": [{"type": 1, "lastTransitionTime": "soon"}]})))
        .await?;
    let has_pdb = async |namespace: &str| {
        anyhow::Ok(cluster.find("PodDisruptionBudget", &format!("{namespace}/web-guard")).await?.is_some())
    };
    for (name, reason) in [("typo", "Invalid"), ("garbled", "Invalid"), ("locked", "WriteFailed")] {
        let guard = cluster.wait_until_condition(&format!("{name}/{name}"), "Ready", false).await?;
        assert_eq!(find_condition(&guard, "Ready")["reason"], reason, "{}", guard["status"]);
    }
    wait_until_reported(&cluster, "typo/typo", "guard-invalid", "typo").await?;
    wait_until("a guard with a typo keeps its good parts", 60, async || has_pdb("typo").await).await?;

    cluster.delete("DisruptionGuard", "garbled/garbled").await?;
    apply_full_guard(&cluster).await?;
    cluster.kill_nodes(&cluster.list_nodes("").await?).await?;
    cluster.wait_until_condition("shop/shop", "Braking", true).await?;
    assert!(!has_pdb("locked").await?);

    cluster.delete("ResourceQuota", "locked/quota").await?;
    cluster.wait_until_condition("locked/locked", "Ready", true).await?;
    assert!(has_pdb("locked").await? && operator.is_running());
    for name in ["shop", "typo", "locked"] {
        cluster.delete("DisruptionGuard", &format!("{name}/{name}")).await?;
    }
    wait_until_entries(&cluster, POOL, &[]).await
}

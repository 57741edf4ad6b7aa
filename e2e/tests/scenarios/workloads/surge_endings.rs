//! A surge never removes a pod that would have stayed without a guard, and never leaves an extra one.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{assert_condition_for, ensure_all, get_name, is_ready, wait_until};
use serde_json::json;

use super::shop::{ShopFixture, build_singleton, try_evict_with};

#[tokio::test]
async fn ends_surge_safely_when_cancelled_denied_rate_limited_or_crd_is_deleted() -> Result<()> {
    let long_name = build_singleton("long-name").with(json!({"metadata": {"name": "n".repeat(248)}}));
    let workloads = ["cancelled", "denied", "descheduled-1", "descheduled-2"].map(build_singleton);
    let shop =
        ShopFixture::setup(workloads.into_iter().chain([long_name, build_singleton("no-crd").ready_after(10)])).await?;
    let results = tokio::join!(
        check_cancelled_drain(&shop),
        check_denied_eviction(&shop),
        check_descheduler_rate_limit(&shop),
        check_long_name(&shop),
    );
    ensure_all(<[_; 4]>::from(results).into_iter().chain([check_crd_deletion(&shop).await]))
}

/// One eviction is refused, no second one follows, and no replacement can be scheduled.
async fn check_cancelled_drain(shop: &ShopFixture) -> Result<()> {
    let cluster = &shop.cluster;
    let meter = cluster.start_meter().await?;
    let original = shop.list_pods("cancelled").await?.remove(0)["metadata"].take();
    shop.start_surge("cancelled").await?;
    let pod = wait_until("the pod of the cancelled drain is reattached", 120, async || {
        let mut pods = shop.list_pods("cancelled").await?;
        ensure!(pods.len() == 1, "the Deployment has {} pods", pods.len());
        Ok(pods.pop())
    })
    .await?;
    for field in ["uid", "labels", "annotations", "deletionTimestamp"] {
        ensure!(pod["metadata"][field] == original[field], "{field} was {}, and the pod is {pod}", original[field]);
    }
    let has_original_owner = pod["metadata"]["ownerReferences"][0]["uid"] == original["ownerReferences"][0]["uid"];
    ensure!(has_original_owner && is_ready(&pod), "reattached pod: {pod}");
    ensure!(!meter.read().down.contains_key("shop/cancelled"), "the cancelled drain caused downtime");
    wait_until("the Deployment has SurgeStarted and SurgeEnded events", 30, async || {
        let mut events = cluster.list("Event", "shop").await?;
        events.retain(|event| {
            event["involvedObject"]["kind"] == "Deployment" && event["involvedObject"]["name"] == "cancelled"
        });
        Ok(["SurgeStarted", "SurgeEnded"].iter().all(|reason| events.iter().any(|event| event["reason"] == *reason)))
    })
    .await?;
    wait_until("surges_total counts an abandoned surge", 30, async || {
        Ok(shop.operator.scrape_metrics().await?.count("surges_total", &[("outcome", "abandoned")]) > 0)
    })
    .await
}

/// An admission policy denies the old pod's eviction after its surge has started.
async fn check_denied_eviction(shop: &ShopFixture) -> Result<()> {
    let cluster = &shop.cluster;
    let pod = shop.start_surge("denied").await?;
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["*"], "resources": ["pods/eviction"], "operations": ["CREATE"]});
    let validation = json!({"expression": "!request.name.startsWith('denied-')", "message": "backup in progress"});
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": "backup", "validationActions": ["Deny"]})),
    ] {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "backup"}, "spec": spec});
        cluster.kubectl("apply -f -").stdin(object).ok().await?;
    }
    wait_until("the admission policy denies the eviction", 60, async || {
        Ok(try_evict_with(cluster, &pod, json!({}))
            .await
            .is_err_and(|error| error.to_string().contains("backup in progress")))
    })
    .await?;

    shop.allow_scheduling("denied").await?;
    wait_until("the replacement is Ready", 60, async || {
        Ok(shop.list_pods("denied").await?.iter().any(|other| get_name(other) != get_name(&pod) && is_ready(other)))
    })
    .await?;
    assert_condition_for("the pod whose eviction is denied is not deleted", 10, async || {
        Ok(shop.list_pods("denied").await?.iter().any(|other| get_name(other) == get_name(&pod) && is_ready(other)))
    })
    .await?;
    cluster.kubectl("delete validatingadmissionpolicybinding backup").ok().await?;
    wait_until("one pod remains once evictions are allowed", 120, async || {
        Ok(matches!(&shop.list_pods("denied").await?[..], [pod] if is_ready(pod)))
    })
    .await
}

/// The descheduler moves on to the next pod after a refusal, so one pass could surge every singleton.
async fn check_descheduler_rate_limit(shop: &ShopFixture) -> Result<()> {
    for app in ["descheduled-1", "descheduled-2"] {
        let annotations = json!({"requested-by": "sigs.k8s.io/descheduler"});
        let is_evicted = try_evict_with(&shop.cluster, &shop.list_pods(app).await?[0], annotations).await?;
        ensure!(!is_evicted, "the descheduler evicted the only pod of {app}");
    }
    shop.wait_until_detached("descheduled-1").await?;
    assert_condition_for("the descheduler's second eviction in a minute starts no surge", 5, async || {
        Ok(shop.list_pods("descheduled-2").await?.len() == 1)
    })
    .await
}

/// Kubernetes truncates the Deployment's name in the name of its ReplicaSet.
async fn check_long_name(shop: &ShopFixture) -> Result<()> {
    shop.start_surge("long-name").await?;
    shop.allow_scheduling("long-name").await?;
    shop.wait_until_moved("long-name").await.map(drop)
}

/// The replacement takes 10 s to become Ready, by which time the watch of guards is failing.
async fn check_crd_deletion(shop: &ShopFixture) -> Result<()> {
    shop.start_surge("no-crd").await?;
    shop.cluster.kubectl("delete crd disruptionguards.disruptionguard.dev --timeout=60s").ok().await?;
    shop.allow_scheduling("no-crd").await?;
    shop.wait_until_moved("no-crd").await.map(drop)
}

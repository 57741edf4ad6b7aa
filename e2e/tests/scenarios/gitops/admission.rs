//! The admission policy and the webhook pass the same steps, with every owner.

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{Cluster, Pool, get_name, wait_until};
use futures::StreamExt;
use futures::future::try_join_all;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::owners::Owner;
use super::{apply_platform_guard, get_entries, has_cap_and_blackout, setup_cluster, wait_until_kept_by};

#[tokio::test]
async fn preserves_entries_with_default_admission() -> Result<()> {
    let cluster = setup_cluster("auto").await?;
    let mut operator = cluster.start_operator().await?;
    setup_frozen_pools(&cluster).await?;
    let served = cluster.kubectl("get --raw /apis/admissionregistration.k8s.io/v1").ok().await?;
    if served.contains("MutatingAdmissionPolicy") {
        wait_until_kept_by(&cluster, "AdmissionPolicy").await?;
        operator.kill();
    } else {
        wait_until_kept_by(&cluster, "Webhook").await?;
    }
    assert_git_owns_pools(&cluster).await
}

#[tokio::test]
async fn preserves_entries_with_webhook_admission() -> Result<()> {
    let cluster = setup_cluster("webhook").await?;
    let _operator = cluster.start_operator().await?.supervise();
    setup_frozen_pools(&cluster).await?;
    wait_until_kept_by(&cluster, "Webhook").await?;
    assert_git_owns_pools(&cluster).await
}

async fn setup_frozen_pools(cluster: &Cluster) -> Result<()> {
    try_join_all(Owner::ALL.map(|owner| owner.create(cluster, build_pool(owner, &["5"])))).await?;
    apply_platform_guard(cluster).await?;
    cluster.cli("freeze --all --for 2h").await?.ok().await?;
    wait_until("every pool is guarded and frozen, and admission has started", 120, async || {
        for pool in cluster.list("NodePool", "").await? {
            ensure_operator_entries(&pool)?;
        }
        ensure_operator_entries(&Owner::Replace.dry_run(cluster).await?)?;
        Ok(true)
    })
    .await
}

async fn assert_git_owns_pools(cluster: &Cluster) -> Result<()> {
    let history = History::start(cluster).await?;
    try_join_all(Owner::ALL.map(|owner| assert_changes_apply(cluster, owner))).await?;

    cluster.helm("rollback pools 2").ok().await?;
    assert_eq!(list_user_limits(&cluster.get("NodePool", &Owner::Helm.pool()).await?), ["7"]);

    let versions = history.finish(cluster).await?;
    assert!(versions.len() > 4 * Owner::ALL.len(), "the watch saw only {} versions", versions.len());
    versions.iter().try_for_each(ensure_operator_entries)?;

    assert_user_entries_take_priority(cluster, Owner::ServerSide).await?;
    assert_user_entries_take_priority(cluster, Owner::Helm).await?;

    let exempt = build_pool(Owner::Flux, &["5"]).label("disruptionguard.dev/enforce", "false");
    Owner::Flux.write(cluster, exempt).await?;
    assert_eq!(list_limits(&cluster.get("NodePool", &Owner::Flux.pool()).await?), ["5"]);
    Ok(())
}

async fn assert_changes_apply(cluster: &Cluster, owner: Owner) -> Result<()> {
    let changes = [
        (build_pool(owner, &["7"]), vec!["7"]),
        (build_pool(owner, &[]), vec![]),
        (Pool::new(&owner.pool()), vec!["10%"]),
        (build_pool(owner, &["0", "20%"]), vec!["0", "20%"]),
    ];
    for (minutes, (pool, expected)) in (1..).zip(changes) {
        owner.write(cluster, pool.consolidate_after(&format!("{minutes}m"))).await?;
        let live = cluster.get("NodePool", &owner.pool()).await?;
        assert_eq!(list_user_limits(&live), expected, "{owner:?}");
        assert_eq!(list_limits(&live)[..expected.len()], expected, "{owner:?}: their entries come first");
        assert_eq!(live["spec"]["disruption"]["consolidateAfter"], format!("{minutes}m"), "{owner:?}");

        let dry_run = owner.dry_run(cluster).await?;
        assert_eq!(
            (&dry_run["spec"], get_manual_actions(&dry_run)),
            (&live["spec"], get_manual_actions(&live)),
            "{owner:?}"
        );
        if owner == Owner::Flux {
            assert_eq!(owner.flux(cluster, "diff").await?.ok().await?.trim(), "unchanged");
            assert_eq!(owner.flux(cluster, "apply").await?.ok().await?.trim(), "unchanged");
        }
    }
    Ok(())
}

async fn assert_user_entries_take_priority(cluster: &Cluster, owner: Owner) -> Result<()> {
    for length in [49, 50] {
        owner.write(cluster, build_pool(owner, &vec!["9"; length])).await?;
        let live = cluster.get("NodePool", &owner.pool()).await?;
        assert_eq!((list_user_limits(&live).len(), get_entries(&live).len()), (length, 50), "{owner:?}");
    }
    let refusal =
        owner.write(cluster, build_pool(owner, &["9"; 51])).await.err().context("51 entries were cut, not refused")?;
    assert!(refusal.to_string().contains("at most 50"), "{refusal}");
    Ok(())
}

fn build_pool(owner: Owner, nodes: &[&str]) -> Pool {
    Pool::new(&owner.pool()).budgets(nodes.iter().map(|nodes| json!({"nodes": nodes})).collect())
}

fn list_limits(pool: &Value) -> Vec<&str> {
    get_entries(pool).iter().filter_map(|entry| entry["nodes"].as_str()).collect()
}

fn list_user_limits(pool: &Value) -> Vec<&str> {
    list_limits(pool).into_iter().filter(|nodes| !nodes.starts_with("00")).collect()
}

fn get_manual_actions(pool: &Value) -> &Value {
    &pool["metadata"]["annotations"]["disruptionguard.dev/orders"]
}

fn ensure_operator_entries(pool: &Value) -> Result<()> {
    let frozen =
        get_entries(pool).iter().any(|entry| entry["nodes"] == "000" && entry["reasons"].to_string().contains("Empty"));
    let whole = has_cap_and_blackout(pool) && frozen && get_manual_actions(pool).is_string();
    ensure!(
        whole,
        "{} lacks the cap, blackout, freeze or manual-action annotation: {} {}",
        get_name(pool),
        pool["spec"]["disruption"],
        get_manual_actions(pool)
    );
    Ok(())
}

/// Every version of every pool that the API server stores, however briefly.
struct History(mpsc::UnboundedReceiver<Value>);

impl History {
    async fn start(cluster: &Cluster) -> Result<Self> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", "NodePool"));
        let api = Api::<DynamicObject>::all_with(cluster.client(), &kind);
        let mut pools = watcher(api, watcher::Config::default()).default_backoff().applied_objects().boxed();
        pools.next().await.context("the watch ended")??;
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(pool)) = pools.next().await
                && sender.send(json!(pool)).is_ok()
            {}
        });
        Ok(Self(receiver))
    }

    /// Makes one more write, and reads up to it.
    async fn finish(mut self, cluster: &Cluster) -> Result<Vec<Value>> {
        let mark = json!({"metadata": {"annotations": {"end": "here"}}});
        cluster.patch("NodePool", &Owner::Replace.pool(), mark).await?;
        let mut versions = Vec::new();
        loop {
            let version = self.0.recv().await.context("the NodePool watch closed")?;
            if version["metadata"]["annotations"]["end"] == "here" {
                return Ok(versions);
            }
            versions.push(version);
        }
    }
}

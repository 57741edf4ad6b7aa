//! A tenant's guard reaches only the pools that it runs on, within the limits, and tells it nothing of its neighbours.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Pool, Workload, find_condition, guard, wait_until};
use serde_json::json;

use super::{deploy_on_pool, setup_cluster, wait_until_entries, with_blackout};
use crate::workloads::shop::{GUARD, wait_until_reported, wait_until_webhooks_answer};

#[tokio::test]
async fn restricts_tenant_guard_to_own_pools_and_limits() -> Result<()> {
    let limits = json!({"limits": {"closedFor": "2h", "within": "10m", "maxHold": "30m"}});
    let cluster = setup_cluster(limits, ["ours", "theirs"].map(Pool::new)).await?;
    deploy_on_pool(&cluster, "shop", "web", "ours").await?;
    deploy_on_pool(&cluster, "bank", "ledger", "theirs").await?;
    // Wanting a pool is not running on it.
    cluster.apply(Workload::deployment("shop", "giant", 2).cpu("100").on_pool("theirs")).await?;

    // With no operator running the webhook fails open, and the guard is stored.
    let invalid_guard = guard("shop", "shop", with_blackout(1, json!({"nodePools": {}, "brake": {"nodes": 2}})));
    cluster.apply(invalid_guard.clone()).await?;
    let _operator = cluster.start_operator().await?.supervise();
    let stored = cluster.wait_until_condition(GUARD, "Ready", false).await?;
    assert_eq!(find_condition(&stored, "Ready")["reason"], "Invalid");
    assert!(wait_until_reported(&cluster, GUARD, "guard-invalid", "shop").await?.contains("spec.nodePools"));
    wait_until_entries(&cluster, "ours", &["002", "000"]).await?;

    cluster.delete("DisruptionGuard", GUARD).await?;
    wait_until_entries(&cluster, "ours", &[]).await?;
    wait_until_webhooks_answer(&cluster).await?;
    let refusal = cluster.apply(invalid_guard).await.expect_err("a tenant's nodePools was admitted");
    assert!(format!("{refusal:#}").contains("spec.nodePools"), "{refusal:#}");

    cluster.apply(guard("shop", "shop", with_blackout(100, json!({"brake": {"nodes": 2}})))).await?;
    let stored = cluster.wait_until_condition(GUARD, "Ready", false).await?;
    assert_eq!(find_condition(&stored, "Ready")["reason"], "OverLimit");
    wait_until_entries(&cluster, "ours", &["002", "000"]).await?;
    let longest_zero = async || {
        let entries = cluster.list_our_budgets("ours").await?;
        let minutes =
            entries.iter().filter(|entry| entry["nodes"] == "000").filter_map(|entry| entry["duration"].as_str());
        anyhow::Ok(minutes.map(|length| length.parse::<jiff::SignedDuration>().unwrap().as_mins()).max().unwrap_or(0))
    };
    let closed_for = longest_zero().await?;
    assert!((110..=122).contains(&closed_for), "the pool is closed for {closed_for} minutes");

    let brake = json!({"nodes": 2, "within": "24h", "hold": "48h", "maxHold": "48h"});
    cluster.apply(guard("shop", "shop", json!({"brake": brake}))).await?;
    let stored = cluster.wait_until_condition(GUARD, "Ready", false).await?["status"]["findings"].to_string();
    assert!(stored.contains("spec.brake.within") && stored.contains("spec.brake.maxHold"), "{stored}");
    wait_until_entries(&cluster, "ours", &["002"]).await?;
    cluster.kill_nodes(&cluster.list_nodes("karpenter.sh/nodepool=ours").await?).await?;
    cluster.wait_until_condition(GUARD, "Braking", true).await?;
    wait_until("the hold is written for the half hour that is allowed", 60, async || {
        let minutes = longest_zero().await?;
        ensure!((30..=42).contains(&minutes), "it is written for {minutes} minutes");
        Ok(true)
    })
    .await?;
    assert_eq!(cluster.get("NodePool", "theirs").await?["metadata"]["generation"], 1);
    Ok(())
}

#[tokio::test]
async fn omits_other_tenants_from_status_and_events() -> Result<()> {
    let cluster = setup_cluster(json!({}), [Pool::new("shared")]).await?;
    let _operator = cluster.start_operator().await?.supervise();
    let dying = cluster.list_nodes("").await?;
    deploy_on_pool(&cluster, "secret-team", "secret-app", "shared").await?;
    cluster.apply(Workload::stateful_set("secret-team", "secret-db", 1)).await?;
    deploy_on_pool(&cluster, "shop", "web", "shared").await?;
    let window = |name: &str, from: &str, to: &str| json!([{"name": name, "from": from, "to": to}]);
    let mut spec = with_blackout(1, json!({"maintenanceWindows": window("secret-window", "01:00", "02:00")}));
    spec["blackouts"][0]["name"] = json!("secret-launch");
    cluster.apply(guard("secret-team", "secret-guard", spec)).await?;
    cluster.wait_until_condition("secret-team/secret-guard", "Blackout", true).await?;

    // The neighbour closes the pool, defeats the shop's window and loses pods: all of it shows in the shop's status.
    let spec = json!({"timeZone": "UTC", "maintenanceWindows": window("noon", "12:00", "13:00")});
    cluster.apply(guard("shop", "shop", spec)).await?;
    assert!(wait_until_reported(&cluster, GUARD, "guard-over-limit", "shop").await?.contains("older guards"));
    let mut seen = vec![cluster.get("DisruptionGuard", GUARD).await?];
    let budgets = seen[0]["status"]["pools"][0]["budgets"].as_array().unwrap();
    assert!(budgets.iter().any(|budget| budget["reason"] == "Drifted" && budget["allowed"] == 0), "{budgets:?}");

    cluster.kill_nodes(&dying).await?;
    seen.push(cluster.wait_until_condition(GUARD, "Braking", true).await?);
    seen.extend(
        wait_until("the shop is told of the trip", 60, async || {
            let events = cluster.list("Event", "shop").await?;
            Ok(events.iter().any(|event| event["reason"] == "BrakeTripped").then_some(events))
        })
        .await?,
    );
    for object in seen {
        assert!(!object.to_string().contains("secret-"), "{object:#}");
    }
    Ok(())
}

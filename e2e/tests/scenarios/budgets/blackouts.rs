//! Karpenter itself starts and ends a blackout, and may still remove empty nodes during one.

use anyhow::Result;
use disruption_guard_e2e::{find_condition, sleep_until, wait_until};
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde_json::json;

use super::{GUARD, POOL, apply_protection, list_charges, list_zero_budgets, setup_full_pool};

#[tokio::test]
async fn enforces_seoul_blackout_when_operator_is_down() -> Result<()> {
    let (cluster, mut operator) = setup_full_pool(2).await?;
    apply_protection(&cluster, json!({"brake": {"nodes": 2}})).await?;
    let start = Timestamp::from_second((Timestamp::now().as_second() + 90) / 60 * 60)?;
    let end = start + 1.minute();
    let in_seoul = |time: Timestamp, format: &str| time.in_tz("Asia/Seoul").unwrap().strftime(format).to_string();
    let trading =
        json!({"days": [in_seoul(start, "%a")], "from": in_seoul(start, "%H:%M"), "to": in_seoul(end, "%H:%M")});
    let spec = json!({"timeZone": "Asia/Seoul", "leadTime": "0s", "blackouts": [trading]});
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": spec})).await?;
    let in_utc = start.strftime("%-M %-H %-d %-m *").to_string();
    let entry = wait_until("the blackout is written ahead", 60, async || {
        Ok(list_zero_budgets(&cluster).await?.into_iter().find(|entry| entry["schedule"] == in_utc))
    })
    .await?;
    assert_eq!(entry["duration"], "1m");
    operator.kill();

    let meter = cluster.start_meter().await?;
    sleep_until(start).await;
    cluster.trigger_drift(POOL).await?;
    let first =
        wait_until("Karpenter starts on the drift", 180, async || Ok(meter.read().disruptions.first().cloned()))
            .await?;
    assert!(first.at >= end, "{first:?} is inside the blackout that ends at {end}");
    assert!(first.at < end + SignedDuration::from_mins(1), "{first:?} is a minute or more after {end}");

    operator.restart().await?;
    wait_until("the past entry is removed", 90, async || Ok(!list_zero_budgets(&cluster).await?.contains(&entry))).await
}

#[tokio::test]
async fn removes_empty_nodes_without_charge_during_blackout() -> Result<()> {
    let (cluster, operator) = setup_full_pool(40).await?;
    let now = Timestamp::now();
    let sale = json!({"name": "sale", "start": now - 1.hour(), "end": now + 2.hours()});
    apply_protection(&cluster, json!({"timeZone": "UTC", "blackouts": [sale]})).await?;
    let guard = cluster.wait_until_condition(GUARD, "Blackout", true).await?;
    let allowed = |reason: &str| {
        let budgets = guard["status"]["pools"][0]["budgets"].as_array().unwrap();
        budgets.iter().find(|budget| budget["reason"] == reason).unwrap()["allowed"].as_u64()
    };
    assert_eq!([allowed("Drifted"), allowed("Underutilized"), allowed("Empty")], [Some(0), Some(0), None]);

    let meter = cluster.start_meter().await?;
    cluster.patch("NodePool", POOL, json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})).await?;
    cluster.scale("shop/web", 25).await?;
    wait_until("the 15 empty nodes are gone", 240, async || Ok(cluster.list("NodeClaim", "").await?.len() == 25))
        .await?;

    let disruptions = meter.read().disruptions;
    assert!(disruptions.len() == 15 && disruptions.iter().all(|node| node.cause == "Empty"), "{disruptions:#?}");
    assert_eq!(list_charges(&cluster).await?, [] as [serde_json::Value; 0]);
    let metrics = operator.scrape_metrics().await?;
    assert_eq!((metrics.count("losses_total", &[]), metrics.count("losses_in_blackout_total", &[])), (0, 0));
    let guard = cluster.get("DisruptionGuard", GUARD).await?;
    assert_eq!(find_condition(&guard, "Braking")["status"], "False");
    assert_eq!(find_condition(&guard, "Ready")["status"], "True");
    Ok(())
}

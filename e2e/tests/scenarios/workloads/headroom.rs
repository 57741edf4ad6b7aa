//! Placeholders follow the workloads, the clock and the brake, up to the administrator's limits.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{
    Cluster, Karpenter, PLACEHOLDERS, Pool, Workload, find_condition, guard, is_ready, wait_until,
};
use jiff::{Timestamp, ToSpan};
use serde_json::json;

use super::shop::{GUARD, wait_until_reported};

/// Waits until the guard has that many placeholder pods, and its status says so.
async fn wait_until_placeholders(cluster: &Cluster, guard: &str, count: usize) -> Result<()> {
    let (namespace, name) = guard.split_once('/').unwrap_or_default();
    let labels = format!("disruptionguard.dev/guard-namespace={namespace},disruptionguard.dev/guard={name}");
    wait_until(&format!("{guard} has {count} placeholders"), 120, async || {
        let pods = cluster.select("Pod", PLACEHOLDERS, &labels).await?.iter().filter(|pod| is_ready(pod)).count();
        let guard = cluster.get("DisruptionGuard", guard).await?;
        let status = &guard["status"];
        let ready = status["placeholders"]["ready"].as_u64().unwrap_or(0);
        ensure!(pods == count && ready == count as u64, "there are {pods}, and its status is {status}");
        Ok(status["observedGeneration"] == guard["metadata"]["generation"])
    })
    .await
}

#[tokio::test]
async fn applies_largest_entry_when_several_are_active() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.apply(Pool::new("default")).await?;
    let nodes = cluster.add_claimed_nodes("default", 8).await?;
    cluster.apply(Workload::deployment("shop", "web", 6).cpu("1")).await?;
    cluster.apply(Workload::deployment("shop", "api", 2).cpu("2")).await?;
    cluster.wait_until_available("shop").await?;

    // The pods ask for 10 cores and 8 shares of memory, and a placeholder is 2 cores and one share.
    let (spare, after_loss) = (json!({"size": "25%"}), json!({"size": "75%", "whileBraking": true}));
    let brake = json!({"nodes": 2, "hold": "1h"});
    cluster.apply(guard("shop", "shop", json!({"headroom": [spare, after_loss], "brake": brake}))).await?;
    wait_until_placeholders(&cluster, GUARD, 2).await?;
    let pod = cluster.list("Pod", PLACEHOLDERS).await?.remove(0)["spec"].take();
    assert_eq!(pod["containers"][0]["resources"]["requests"]["cpu"], "2");
    assert_eq!(
        json!([pod["priority"], pod["preemptionPolicy"], pod["terminationGracePeriodSeconds"]]),
        json!([-10, "Never", 0])
    );

    let start = Timestamp::from_second(Timestamp::now().as_second() + 10)?;
    let end = start + 50.seconds();
    let morning = json!({"size": 4, "spread": "Node", "during": {"start": start, "end": end}});
    let spec = json!({"timeZone": "UTC", "headroom": [spare, after_loss, morning]});
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": spec})).await?;
    wait_until_placeholders(&cluster, GUARD, 4).await?;
    assert!(Timestamp::now() >= start, "they came before {start}");
    wait_until("each has a node of its own", 20, async || {
        let pods = cluster.list("Pod", PLACEHOLDERS).await?;
        let hosts: BTreeSet<_> = pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
        Ok(hosts.len() == 4)
    })
    .await?;
    wait_until_placeholders(&cluster, GUARD, 2).await?;
    assert!(Timestamp::now() >= end, "they went before {end}");

    cluster.kill_nodes(&nodes[..3]).await?;
    cluster.wait_until_condition(GUARD, "Braking", true).await?;
    wait_until_placeholders(&cluster, GUARD, 6).await?;
    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"brake": {"enabled": false}}})).await?;
    wait_until_placeholders(&cluster, GUARD, 2).await
}

#[tokio::test]
async fn caps_headroom_when_namespace_exceeds_limits() -> Result<()> {
    let values = json!({"limits": {"headroom": {"cpu": "4", "memory": "3Gi", "pods": 5}}});
    let cluster = Cluster::builder().karpenter(Karpenter::Absent).values(values).quick().start().await?;
    let _operator = cluster.start_operator().await?.supervise();
    cluster.add_nodes(3).await?;
    let asks = [
        ("cores", json!({"requests": {"cpu": "2"}}), 2),
        ("memory", json!({"requests": {"memory": "1Gi"}}), 3),
        ("pods", json!({}), 5),
        ("gpus", json!({"limits": {"example.com/gpu": 1}, "requests": {"example.com/gpu": 1}}), 0),
    ];
    for (namespace, resources, _) in &asks {
        cluster.apply(Workload::deployment(namespace, "web", 2).container(json!({"resources": resources}))).await?;
        cluster.apply(guard(namespace, "first", json!({"headroom": [{"name": "greedy", "size": 1000}]}))).await?;
    }
    for (namespace, _, granted) in asks {
        let guard = format!("{namespace}/first");
        let finding = wait_until_reported(&cluster, &guard, "guard-over-limit", "first").await?;
        assert!(finding.contains("greedy"), "{finding}");
        assert_eq!(
            find_condition(&cluster.wait_until_condition(&guard, "Ready", false).await?, "Ready")["reason"],
            "OverLimit"
        );
        wait_until_placeholders(&cluster, &guard, granted).await?;
    }

    cluster.apply(guard("pods", "second", json!({"headroom": [{"size": 3}]}))).await?;
    wait_until_reported(&cluster, "pods/second", "guard-over-limit", "second").await?;
    wait_until_placeholders(&cluster, "pods/second", 0).await?;
    cluster.patch("DisruptionGuard", "pods/first", json!({"spec": {"headroom": [{"size": 2}]}})).await?;
    for (guard, count) in [("pods/first", 2), ("pods/second", 3)] {
        wait_until_placeholders(&cluster, guard, count).await?;
        cluster.wait_until_condition(guard, "Ready", true).await?;
    }
    Ok(())
}

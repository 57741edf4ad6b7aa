//! A shop that sleeps on one node scales out in the morning and back in the evening, beside a Redis that must not move.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::fixture::{Fixture, GUARD, POOL, TestCase};
use super::{Form, Outcome};
use crate::cluster::as_text;
use crate::{Pool, Workload, sleep_until, wait_until};

const NIGHT: u32 = 4;
const DAY: u32 = 24;

pub(super) async fn run(test_case: TestCase) -> Result<Outcome> {
    let fixture = Fixture::new(test_case, Pool::new(POOL)).await?;
    let cluster = &fixture.cluster;
    cluster.apply(Workload::deployment("shop", "redis", 1).cpu("250m")).await?;
    cluster.apply(Workload::deployment("shop", "web", NIGHT).cpu("250m")).await?;
    cluster.wait_until_available("shop").await?;

    let window_start = Timestamp::now() + SignedDuration::from_secs(10);
    let headroom = |end: Timestamp| {
        let during = json!({"start": format!("{window_start:.0}"), "end": format!("{end:.0}")});
        json!([{"name": "morning", "size": 2, "spread": "Node", "during": during}])
    };
    let spec = json!({
        "timeZone": "UTC",
        "overrides": [{"selector": {"matchLabels": {"app": "redis"}}, "singletons": "Pin"}],
        "headroom": headroom(window_start + SignedDuration::from_hours(1)),
    });
    fixture.apply_protection(spec).await?;
    let meter = cluster.start_meter().await?;
    fixture.consolidate().await?;

    if test_case.form == Form::Full {
        sleep_until(window_start + SignedDuration::from_secs(40)).await;
    } else {
        wait_until("the headroom is up", 240, async || Ok(cluster.count_ready_placeholders().await? == 2)).await?;
    }
    let nodes_before = meter.read().last().nodes;
    cluster.scale("shop/web", DAY).await?;
    cluster.wait_until_available("shop").await?;
    let mut on_node = BTreeMap::<String, u32>::new();
    for pod in cluster.list_pods("shop/web").await? {
        *on_node.entry(as_text(&pod["spec"]["nodeName"]).to_owned()).or_default() += 1;
    }

    // The day is cut short, so that the window's end does not depend on how fast the machine is.
    let window_end = Timestamp::now() + SignedDuration::from_secs(test_case.select_by_form(60, 5));
    if test_case.arm.is_guarded() {
        cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"headroom": headroom(window_end)}})).await?;
    }
    sleep_until(window_end).await;
    cluster.scale("shop/web", NIGHT).await?;
    wait_until("the spare node is gone", 300, async || Ok(fixture.list_claims().await?.len() == 1)).await?;
    cluster.wait_until_available("shop").await?;

    let reading = meter.read();
    let moves = reading.pods.iter().filter(|pod| pod.service == "shop/redis").count();
    let spread = on_node.values().map(u32::to_string).collect::<Vec<_>>().join(" + ");
    let is_even = on_node.len() == 2 && on_node.values().all(|pods| pods.abs_diff(DAY / 2) * 10 <= DAY / 2);
    let nodes_after = fixture.list_claims().await?.len();
    let mut outcome = Outcome::new(test_case.arm, reading);
    outcome.add_figure("Nodes before the scale-out", nodes_before);
    outcome.add_figure("Pods on each node", &spread);
    outcome.add_figure("Redis moves", moves);
    outcome.add_figure("Nodes at night", nodes_after);
    outcome.require_no_downtime();
    outcome.require(nodes_before == 2, format!("{nodes_before} nodes were up before the scale-out"));
    outcome.require(is_even, format!("the pods were spread {spread}"));
    outcome.require(moves == 0, "Redis moved".to_owned());
    Ok(outcome)
}

//! Part of a full pool dies in the middle of a drift, when new nodes are slow to come.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use super::fixture::{Fixture, GUARD, POOL, ShopSize, TestCase};
use super::{Incident, Outcome, seconds_between};
use crate::cluster::as_text;
use crate::{Pool, Reading, ZONES, find_condition, get_name, wait_until};

pub(super) async fn run(test_case: TestCase) -> Result<Outcome> {
    // Large pods give the short form enough nodes to trip a brake.
    let shop = test_case.select_by_form(ShopSize::DEMO, ShopSize { millicores: 3900, ..ShopSize::SMALL });
    let fixture = Fixture::new(test_case, Pool::new(POOL)).await?;
    let cluster = &fixture.cluster;
    fixture.deploy_shop(shop, shop.min_node_count().try_into()?).await?;
    let hold = test_case.select_by_form("3m", "40s");
    fixture.apply_protection(json!({"brake": {"hold": hold}, "headroom": [{"name": "spare", "size": "50%"}]})).await?;
    if test_case.arm.is_guarded() {
        wait_until(
            "the headroom is up",
            240,
            async || Ok(cluster.count_ready_placeholders().await? == shop.pods() / 2),
        )
        .await?;
    }
    cluster.set_node_launch(test_case.select_by_form(60, 15)).await?;

    let meter = cluster.start_meter().await?;
    cluster.trigger_drift(POOL).await?;
    wait_until("the drift is under way", 180, async || Ok(meter.read().last().disrupting > 0)).await?;
    let target_nodes = select_target_nodes(test_case.incident, &fixture, &meter.read()).await?;
    let pool_size = meter.read().last().nodes;
    let pods = cluster.list("Pod", "shop").await?;
    let lost =
        pods.iter().filter(|pod| target_nodes.iter().any(|node| node == as_text(&pod["spec"]["nodeName"]))).count();
    cluster.kill_nodes(&target_nodes).await?;
    let died = Timestamp::now();

    let recreated = wait_until("the lost pods are Ready again", 600, async || {
        let pods: Vec<_> =
            meter.read().pods.into_iter().filter(|pod| pod.service.starts_with("shop/")).take(lost).collect();
        Ok((pods.len() == lost && meter.read().last().ready >= shop.pods()).then_some(pods))
    })
    .await?;
    let over = if test_case.arm.is_guarded() { wait_until_hold_ends(&fixture).await? } else { Timestamp::now() };

    // One that is evicted before it is ever Ready has waited at least until the end.
    let mut waits: Vec<_> =
        recreated.iter().map(|pod| seconds_between(pod.created, pod.ready.unwrap_or(over))).collect();
    waits.sort_unstable();
    let median = *waits.get(waits.len() / 2).context("no pod was lost")?;
    let had_room = recreated.iter().filter(|pod| pod.node.is_some() && !pod.waited_for_node).count();
    let reading = meter.read();
    let starts = read_decision_times(&fixture)?.iter().filter(|at| (died..over).contains(at)).count();

    let mut outcome = Outcome::new(test_case.arm, reading);
    outcome.seconds = Some(median);
    outcome.add_figure("Nodes dead", format!("{} of {pool_size}", target_nodes.len()));
    outcome.add_figure("Voluntary starts", starts);
    outcome.add_figure("Lost pods that found room", format!("{had_room} of {lost}"));
    outcome.add_figure("Ready after, median", format!("{median} s"));
    outcome.add_figure("Slowest", format!("{} s", waits.last().unwrap_or(&0)));
    outcome.require(starts == 0, format!("{starts} voluntary starts between the trip and the release"));
    outcome.require(had_room > 0, "no lost pod took the room of a placeholder".to_owned());
    Ok(outcome)
}

async fn select_target_nodes(incident: Incident, fixture: &Fixture, reading: &Reading) -> Result<Vec<String>> {
    let cluster = &fixture.cluster;
    let stays = |node: &String| reading.disruptions.iter().all(|disruption| disruption.node != *node);
    if incident == Incident::DeadNodes {
        // Those with the most pods: dead nodes that held only placeholders would flatter the guard.
        let (mut nodes, pods) = (cluster.list_nodes("").await?, cluster.list("Pod", "shop").await?);
        let count = (nodes.len() * 3).div_ceil(10);
        nodes.retain(stays);
        nodes.sort_by_key(|node| pods.iter().filter(|pod| as_text(&pod["spec"]["nodeName"]) == node).count());
        return Ok(nodes.into_iter().rev().take(count).collect());
    }
    let nodes = cluster.list("Node", "").await?;
    let in_zone = |zone: &str| -> Vec<String> {
        let nodes = nodes.iter().filter(|node| node["metadata"]["labels"]["topology.kubernetes.io/zone"] == zone);
        nodes.map(|node| get_name(node).to_owned()).collect()
    };
    let mut zones = ZONES;
    zones.sort_by_key(|zone| in_zone(zone).iter().filter(|node| stays(node)).count());
    let [others @ .., largest] = zones;
    // A zone that is down launches nothing.
    let requirements = json!([
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        {"key": "topology.kubernetes.io/zone", "operator": "In", "values": others},
    ]);
    cluster.patch("NodePool", POOL, json!({"spec": {"template": {"spec": {"requirements": requirements}}}})).await?;
    Ok(in_zone(largest))
}

/// When Karpenter decided on each command, from its log. The meter sees a command only when its node is marked,
/// which on a busy machine is seconds later, and would blame the brake for one that was decided before the trip.
fn read_decision_times(fixture: &Fixture) -> Result<Vec<Timestamp>> {
    let log = std::fs::read_to_string(fixture.cluster.directory().join("karpenter.log"))?;
    let lines = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let commands = lines.filter(|line| line["message"] == "disrupting node(s)");
    let times = commands.map(|line| as_text(&line["time"]).parse()).collect::<Result<Vec<_>, _>>()?;
    anyhow::ensure!(!times.is_empty(), "Karpenter's log shows no command, though the drift began");
    Ok(times)
}

/// When the brake released. It fails if the brake never tripped.
async fn wait_until_hold_ends(fixture: &Fixture) -> Result<Timestamp> {
    wait_until("the brake has tripped and released", 600, async || {
        let events = fixture.cluster.list("Event", "shop").await?;
        let guard = fixture.cluster.get("DisruptionGuard", GUARD).await?;
        let braking = find_condition(&guard, "Braking");
        let released = braking["status"] == "False" && events.iter().any(|event| event["reason"] == "BrakeTripped");
        // The status is written after the pool, and to the second.
        let at = as_text(&braking["lastTransitionTime"]).parse::<Timestamp>()? - jiff::SignedDuration::from_secs(2);
        Ok(released.then_some(at))
    })
    .await
}

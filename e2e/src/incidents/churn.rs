//! Three ways in which most of a pool that is 40% full goes: drift, consolidation and expiry.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::fixture::{Fixture, POOL, ShopSize, TestCase};
use super::{Arm, Outcome, seconds_between};
use crate::{Pool, Reading, sleep_until, wait_until};

async fn setup_underutilized_pool(test_case: TestCase, pool: Pool) -> Result<(Fixture, ShopSize)> {
    let (shop, nodes) = test_case.select_by_form((ShopSize::DEMO, 30), (ShopSize::SMALL, 7));
    let fixture = Fixture::new(test_case, pool).await?;
    fixture.deploy_shop(shop, nodes).await?;
    fixture.apply_protection(json!({})).await?;
    Ok((fixture, shop))
}

/// An incident is finished at the last change to a pod or a node.
fn build_outcome(test_case: TestCase, reading: Reading) -> Outcome {
    let seconds = seconds_between(reading.began, reading.last().at);
    let nodes = format!("{} → {}", reading.at(reading.began).nodes, reading.last().nodes);
    let mut outcome = Outcome::new(test_case.arm, reading);
    outcome.seconds = Some(seconds);
    outcome.add_figure("Nodes", nodes);
    outcome.add_figure("Finished in", format!("{seconds} s"));
    outcome.require_no_downtime();
    outcome
}

fn require_cap(outcome: &mut Outcome) {
    let largest = outcome.reading.samples.iter().map(|sample| sample.nodes).max().unwrap_or(0);
    let allowance = (largest * if outcome.arm == Arm::FastGuard { 40 } else { 20 }).div_ceil(100);
    let most = outcome.reading.max_disrupting();
    outcome.require(
        most <= allowance,
        format!("{most} nodes were disrupted concurrently, with an allowance of {allowance}"),
    );
}

pub(super) async fn drift(test_case: TestCase) -> Result<Outcome> {
    let (fixture, _) = setup_underutilized_pool(test_case, Pool::new(POOL)).await?;
    let old = fixture.list_claims().await?;
    let meter = fixture.cluster.start_meter().await?;
    fixture.cluster.trigger_drift(POOL).await?;
    fixture.wait_until_replaced(&old, 1200).await?;
    let mut outcome = build_outcome(test_case, meter.read());
    require_cap(&mut outcome);
    Ok(outcome)
}

pub(super) async fn consolidation(test_case: TestCase) -> Result<Outcome> {
    let (fixture, shop) = setup_underutilized_pool(test_case, Pool::new(POOL)).await?;
    let meter = fixture.cluster.start_meter().await?;
    fixture.consolidate().await?;
    wait_until("the pool is at rest", 1200, async || {
        let last = meter.read().last();
        // Karpenter looks every 10 s and then waits 15 s. A pool that could still shrink may be pacing as well.
        let enough = if last.nodes <= shop.min_node_count() { 30 } else { 180 };
        Ok(last.disrupting == 0 && last.ready == shop.pods() && seconds_between(last.at, Timestamp::now()) >= enough)
    })
    .await?;
    let mut outcome = build_outcome(test_case, meter.read());
    require_cap(&mut outcome);
    let (nodes, fewest) = (outcome.reading.last().nodes, shop.min_node_count());
    outcome.require(nodes == fewest, format!("consolidation ended at {nodes} nodes, expected {fewest}"));
    Ok(outcome)
}

/// The whole pool was launched together, as in a new cluster, and so it expires together.
pub(super) async fn cohort(test_case: TestCase) -> Result<Outcome> {
    let mut lifetime = test_case.select_by_form(180, 100);
    loop {
        let (fixture, _) =
            setup_underutilized_pool(test_case, Pool::new(POOL).expire_after(&format!("{lifetime}s"))).await?;
        let (old, (first, last)) = (fixture.list_claims().await?, fixture.get_creation_range().await?);
        let before_expiry = first + SignedDuration::from_secs(lifetime - 5);
        if Timestamp::now() < before_expiry
            && seconds_between(first, last) < 30
            && old.len() == test_case.select_by_form(30, 7)
        {
            sleep_until(before_expiry).await;
            let meter = fixture.cluster.start_meter().await?;
            fixture.wait_until_replaced(&old, 600).await?;
            return Ok(build_outcome(test_case, meter.read()));
        }
        // On a busy machine the nodes can expire before the shop is ready, and a claim's lifetime cannot be changed.
        ensure!(lifetime < 400, "the nodes keep expiring before the shop is ready");
        lifetime *= 2;
    }
}

//! An autoscaler that cannot make up its mind, on a pool that consolidates at once.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Outcome;
use super::fixture::{Fixture, POOL, TestCase};
use crate::{Pool, Workload, sleep_until};

pub(super) async fn run(test_case: TestCase) -> Result<Outcome> {
    let fixture = Fixture::new(test_case, Pool::new(POOL)).await?;
    let cluster = &fixture.cluster;
    cluster.apply(Workload::deployment("shop", "payments", 8).cpu("1")).await?;
    cluster.wait_until_available("shop").await?;
    fixture.apply_protection(json!({"headroom": [{"name": "flapping", "holdPeak": "10m"}]})).await?;
    let meter = cluster.start_meter().await?;
    fixture.consolidate().await?;

    cluster.scale("shop/payments", 22).await?;
    cluster.wait_until_available("shop").await?;
    let first_peak = Timestamp::now();
    let mut next = first_peak;
    for &replicas in test_case.select_by_form(&[10, 25, 9, 22, 8, 25][..], &[10, 25]) {
        next += SignedDuration::from_secs(30);
        sleep_until(next).await;
        cluster.scale("shop/payments", replicas).await?;
    }
    cluster.wait_until_available("shop").await?;

    let reading = meter.read();
    let later = reading.pods.iter().filter(|pod| pod.service == "shop/payments" && pod.created > first_peak);
    let waited = later.filter(|pod| pod.waited_for_node).count();
    let launched = reading.launches.iter().filter(|at| **at > first_peak).count();
    let removed = reading.disruptions.iter().filter(|disruption| !disruption.abandoned).count();
    let mut outcome = Outcome::new(test_case.arm, reading);
    outcome.add_figure("Pods that waited for a node", waited);
    outcome.add_figure("Nodes removed", removed);
    outcome.add_figure("Nodes launched again", launched);
    outcome.require(waited == 0, format!("{waited} pods waited for a node after the first peak"));
    outcome.require(launched == 0, format!("{launched} nodes were launched after the first peak"));
    Ok(outcome)
}

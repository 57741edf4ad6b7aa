//! Nodes that are due to expire inside a blackout, which no budget can prevent.

use anyhow::Result;
use jiff::{RoundMode, SignedDuration, Timestamp, TimestampRound, Unit};
use serde_json::json;

use super::fixture::{Fixture, POOL, ShopSize, TestCase};
use super::{Form, Outcome};
use crate::{Pool, sleep_until};

pub(super) async fn run(test_case: TestCase) -> Result<Outcome> {
    let lifetime = SignedDuration::from_secs(test_case.select_by_form(420, 300));
    let fixture = Fixture::new(test_case, Pool::new(POOL).expire_after(&format!("{}s", lifetime.as_secs()))).await?;
    fixture.deploy_shop(ShopSize::SMALL, test_case.select_by_form(6, 3)).await?;
    let old = fixture.list_claims().await?;
    let (first, last) = fixture.get_creation_range().await?;
    let minute = |time: Timestamp, mode| time.round(TimestampRound::new().smallest(Unit::Minute).mode(mode));
    let start = minute(first + lifetime - SignedDuration::from_secs(5), RoundMode::Floor)?;
    let end = minute(last + lifetime + SignedDuration::from_secs(5), RoundMode::Ceil)?;

    let meter = fixture.cluster.start_meter().await?;
    let blackouts = json!([{"name": "sale", "start": start, "end": end}]);
    let spec = json!({"brake": {"nodes": 3}, "timeZone": "UTC", "leadTime": "0s", "blackouts": blackouts});
    fixture.apply_protection(spec).await?;
    fixture.wait_until_replaced(&old, 900).await?;
    // The short form does not sit through the blackout, and goes by when the new nodes will expire.
    let next_due = fixture.get_creation_range().await?.0 + lifetime;
    if test_case.form == Form::Full {
        sleep_until(end).await;
    }

    let reading = meter.read();
    let gone = || reading.disruptions.iter().filter(|disruption| !disruption.abandoned);
    let before = gone().filter(|node| old.contains(&node.claim) && node.ended.is_some_and(|at| at < start)).count();
    let during = gone().filter(|node| node.at < end && node.ended.is_none_or(|at| at >= start)).count();
    let mut outcome = Outcome::new(test_case.arm, reading);
    outcome.add_figure("Replaced before the blackout", format!("{before} of {}", old.len()));
    outcome.add_figure("Gone during it", during);
    outcome.require_no_downtime();
    outcome.require(before == old.len(), format!("only {before} of {} nodes were replaced before it", old.len()));
    outcome.require(during == 0, format!("{during} nodes went during the blackout"));
    outcome.require(next_due >= end, format!("a replacement expires at {next_due}, before the blackout ends at {end}"));
    Ok(outcome)
}

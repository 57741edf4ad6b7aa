//! From the loss that spends the allowance to the zero on the pool, both as a watch sees them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use disruption_guard::cluster::Kind;
use disruption_guard_e2e::{RELEASE, find_condition};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::fixture::{Changes, Fixture, POOL};
use crate::figures::{Timings, print_row};

/// Long enough for some hundred losses.
pub const IDLE_RUN_DURATION: Duration = Duration::from_secs(15);
const PROBE: &str = "e2e.disruptionguard.dev/probe";

struct Seen {
    is_closed: bool,
    is_ownership_restored: bool,
    probe: Option<String>,
}

fn read(pool: &DynamicObject) -> Seen {
    let mut budgets = pool.data["spec"]["disruption"]["budgets"].as_array().into_iter().flatten();
    Seen {
        is_closed: budgets.any(|budget| budget["nodes"] == "000"),
        is_ownership_restored: pool.managed_fields().iter().all(|entry| entry.manager.as_deref() != Some(RELEASE)),
        probe: pool.annotations().get(PROBE).cloned(),
    }
}

/// Until `meanwhile` is done: a command on one claim spends the allowance, and abandoning the command refunds it.
pub async fn measure(fixture: &Fixture, when: &str, meanwhile: impl Future<Output = Result<()>>) -> Result<()> {
    let (cluster, claim) = (&fixture.cluster, &fixture.nodes[0]);
    let is_disrupting = |claim: DynamicObject| Some(!find_condition(&claim.data, "DisruptionReason").is_null());
    let mut claims = Changes::of(fixture.api(Kind::Claim), is_disrupting).await?;
    let mut pools = Changes::of(fixture.api(Kind::Pool), |pool| Some(read(&pool))).await?;
    let healthy = cluster.get("NodeClaim", claim).await?["status"]["conditions"].take();
    let set =
        |conditions: Value| cluster.patch_status("NodeClaim", claim, json!({"status": {"conditions": conditions}}));

    let (mut closes, mut patches, is_over) = (Timings::default(), Timings::default(), Cell::new(false));
    let losses = async {
        while !is_over.get() {
            let now = jiff::Timestamp::now();
            let command = json!({
                "type": "DisruptionReason", "status": "True", "reason": "Drifted", "message": "",
                "lastTransitionTime": format!("{now:.0}"),
            });
            let (_, lost, stored) = tokio::try_join!(
                set(healthy.as_array().into_iter().flatten().cloned().chain([command]).collect()),
                claims.wait_for_change(|is_disrupting| is_disrupting),
                pools.wait_for_change(|pool| pool.is_closed),
            )?;
            closes.add(stored - lost);
            set(healthy.clone()).await?;
            pools.wait_for_change(|pool| !pool.is_closed && pool.is_ownership_restored).await?;

            let began = Instant::now();
            cluster.patch("NodePool", POOL, json!({"metadata": {"annotations": {PROBE: now}}})).await?;
            patches.add(began.elapsed());
            pools.wait_for_change(|pool| pool.probe == Some(now.to_string())).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(losses, async { meanwhile.await.map(|()| is_over.set(true)) })?;
    print_row(format!("A loss to the zero, {when}"), closes);
    print_row("One bare patch of the pool, meanwhile", patches);
    Ok(())
}

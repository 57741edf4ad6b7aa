//! The five rules, checked from outside. Nothing here shares code with the operator.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{Meter, PLACEHOLDERS, RELEASE, Reading, find_condition, get_name, wait_until};
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::fixture::{ALLOWANCE, Fixture, GUARD, POOL, WITHIN, WORKLOADS};

const OURS: &str = "app.kubernetes.io/managed-by=disruption-guard";
const DETACHED: &str = "disruptionguard.dev/released";
/// A surge may wait for ten minutes. No drain or released pod may outlast that by much.
const DRAIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(12);

/// The checks that hold at every moment.
pub struct Watch {
    /// Our PDBs and placeholder Deployments. Nothing in a run is a reason to delete one.
    standing: BTreeSet<String>,
    pub checks: u64,
    pub max_starts: usize,
}

impl Watch {
    pub async fn begin(fixture: &Fixture) -> Result<Self> {
        Ok(Self { standing: list_owned_objects(fixture).await?, checks: 0, max_starts: 0 })
    }

    /// It returns only when a rule is broken.
    pub async fn check_continuously(&mut self, fixture: &Fixture, meter: &Meter) -> Result<()> {
        loop {
            match self.check(fixture, &meter.read()).await {
                Ok(()) => self.checks += 1,
                Err(error) if error.is::<kube::Error>() && fixture.api_server_is_down.get() => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn check(&mut self, fixture: &Fixture, reading: &Reading) -> Result<()> {
        check_ownership(fixture).await.context("rule 1: only tighten, and only touch what is ours")?;
        check_liveness(fixture).await.context("rule 2: never wedge a cluster")?;
        self.check_rate_limit(fixture, reading).await.context("rule 3: prevent, then react")?;
        self.check_retention(fixture).await.context("rule 5: a failed read is not an absence")
    }

    async fn check_rate_limit(&mut self, fixture: &Fixture, reading: &Reading) -> Result<()> {
        let entries = fixture.cluster.list_our_budgets(POOL).await?;
        let is_cap = |entry: &Value| entry["schedule"].is_null() && entry["nodes"] == format!("00{ALLOWANCE}");
        ensure!(entries.iter().any(is_cap), "the cap is not among {}", json!(entries));

        // The meter hears of a start a little late, and after an outage it may hear of many at once.
        let starts: Vec<_> =
            reading.list_voluntary().into_iter().filter(|start| !start.abandoned && start.ended.is_some()).collect();
        for (index, first) in starts.iter().enumerate() {
            let end = first.at + (WITHIN - 5).seconds();
            let meets = |(from, to): &(Timestamp, Option<Timestamp>)| *from < end && to.is_none_or(|to| first.at < to);
            let burst = &starts[index..index + starts[index..].partition_point(|start| start.at < end)];
            if !fixture.outages.borrow().iter().any(meets) {
                ensure!(burst.len() <= ALLOWANCE, "with the operator up, Karpenter started on {burst:#?}");
                self.max_starts = self.max_starts.max(burst.len());
            }
        }
        Ok(())
    }

    async fn check_retention(&self, fixture: &Fixture) -> Result<()> {
        let standing = list_owned_objects(fixture).await?;
        ensure!(standing == self.standing, "our objects were {:?} and are {standing:?}", self.standing);
        let entries = fixture.cluster.list_our_budgets(POOL).await?;
        ensure!(
            entries.iter().any(|entry| is_zero_at(entry, fixture.sale)),
            "the sale is not among {}",
            json!(entries)
        );
        Ok(())
    }
}

async fn list_owned_objects(fixture: &Fixture) -> Result<BTreeSet<String>> {
    let pdbs = fixture.cluster.select("PodDisruptionBudget", "", OURS).await?;
    // The placeholder that wakes the scheduler is no guard's, and comes and goes.
    let placeholders = fixture.cluster.select("Deployment", PLACEHOLDERS, "disruptionguard.dev/guard=shop").await?;
    let all = pdbs.into_iter().chain(placeholders);
    Ok(all.map(|object| format!("{} {}", get_name(&object), object["metadata"]["uid"])).collect())
}

async fn check_ownership(fixture: &Fixture) -> Result<()> {
    let written = fixture.written.lock().await;
    let budgets = fixture.cluster.list_budgets(POOL).await?;
    let theirs: Vec<_> =
        budgets.iter().filter(|entry| !entry["nodes"].as_str().is_some_and(|nodes| nodes.starts_with("00"))).collect();
    ensure!(
        json!(theirs) == written.budgets,
        "the user wrote {}, and the pool has {}",
        written.budgets,
        json!(budgets)
    );
    for ((kind, object), generation) in &written.generations {
        let metadata = fixture.cluster.get(kind, object).await?["metadata"].take();
        let is_untouched =
            metadata["generation"] == *generation && !metadata["managedFields"].to_string().contains(RELEASE);
        ensure!(is_untouched, "{kind} {object} was left at generation {generation}, and is {metadata}");
    }
    Ok(())
}

async fn check_liveness(fixture: &Fixture) -> Result<()> {
    let cluster = &fixture.cluster;
    for entry in cluster.list_our_budgets(POOL).await? {
        ensure!(entry["nodes"] != "000" || entry["duration"].is_string(), "{entry} never ends");
    }
    let configuration = cluster.get("ValidatingWebhookConfiguration", RELEASE).await?;
    let mut webhooks = configuration["webhooks"].as_array().into_iter().flatten();
    ensure!(webhooks.all(|webhook| webhook["failurePolicy"] == "Ignore"), "a webhook fails closed");
    for kind in ["DisruptionGuard", "PodDisruptionBudget", "Pod", "NodeClaim"] {
        for object in cluster.list(kind, "").await? {
            let metadata = &object["metadata"];
            ensure!(!metadata["finalizers"].to_string().contains("disruptionguard"), "{metadata} has our finalizer");
            for since in [&metadata["deletionTimestamp"], &metadata["annotations"][DETACHED]] {
                let Some(since) = since.as_str() else { continue };
                let waited = since.parse::<Timestamp>()?.duration_until(Timestamp::now());
                ensure!(waited < DRAIN_TIMEOUT, "{kind} {} has been going since {since}", get_name(&object));
            }
        }
    }
    Ok(())
}

/// Whether a dated entry closes the pool at that time, as Karpenter reads it.
fn is_zero_at(entry: &Value, time: Timestamp) -> bool {
    let covers = || {
        let length: SignedDuration = entry["duration"].as_str()?.parse().ok()?;
        let year: i32 = time.strftime("%Y").to_string().parse().ok()?;
        let schedule = entry["schedule"].as_str()?;
        let start_in = |year| Timestamp::strptime("%M %H %d %m * %Y %z", format!("{schedule} {year} +0000")).ok();
        Some([year - 1, year].into_iter().filter_map(start_in).any(|start| start <= time && time < start + length))
    };
    entry["nodes"] == "000" && covers().unwrap_or(false)
}

/// Rule 4. Status may lag, so it has to come to agree with the cluster.
pub async fn check_status_accuracy(fixture: &Fixture) -> Result<()> {
    wait_until("the status agrees with the cluster (rule 4: say only what is true)", 120, async || {
        let guard = fixture.cluster.get("DisruptionGuard", GUARD).await?;
        let (status, entries) = (&guard["status"], fixture.cluster.list_our_budgets(POOL).await?);
        let budgets = status["pools"][0]["budgets"].as_array().into_iter().flatten();
        let says_closed = |reason| budgets.clone().any(|budget| budget["reason"] == reason && budget["allowed"] == 0);
        let is_closed = |reason| {
            let mut list_zero_budgets = entries.iter().filter(|entry| is_zero_at(entry, Timestamp::now()));
            list_zero_budgets
                .any(|entry| entry["reasons"].as_array().is_some_and(|reasons| reasons.contains(&json!(reason))))
        };
        let must_be_closed =
            ["Blackout", "Braking"].iter().any(|kind| find_condition(&guard, kind)["status"] == "True");
        let agrees = status["observedGeneration"] == guard["metadata"]["generation"]
            && find_condition(&guard, "Ready")["status"] == "True"
            && status["workloads"]["protected"] == WORKLOADS
            && status["placeholders"]["ready"] == fixture.cluster.count_ready_placeholders().await?
            && ["Drifted", "Underutilized", "Empty"].into_iter().all(|reason| says_closed(reason) == is_closed(reason))
            && (is_closed("Drifted") || !must_be_closed);
        ensure!(agrees, "it is {status}, and our entries are {}", json!(entries));
        Ok(true)
    })
    .await
}

/// After the last fault: Karpenter was not stopped, and deleting the guard leaves nothing of ours.
pub async fn check_cleanup(fixture: &Fixture, reading: &Reading) -> Result<()> {
    let cluster = &fixture.cluster;
    let latest = reading.list_voluntary().last().map_or(reading.began, |start| start.at);
    ensure!(latest.duration_until(reading.ended) < DRAIN_TIMEOUT, "rule 2: Karpenter has done nothing since {latest}");
    cluster.delete("DisruptionGuard", GUARD).await?;
    wait_until("nothing of ours is left", 300, async || {
        let pods = cluster.list("Pod", "").await?;
        ensure!(pods.iter().all(|pod| pod["metadata"]["annotations"][DETACHED].is_null()), "a detached pod remains");
        ensure!(cluster.list("Deployment", PLACEHOLDERS).await?.is_empty(), "a placeholder Deployment remains");
        Ok(list_owned_objects(fixture).await?.is_empty() && cluster.list_our_budgets(POOL).await?.is_empty())
    })
    .await?;
    check_ownership(fixture).await
}

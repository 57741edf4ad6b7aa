//! What can go wrong, and which gaps each fault excuses. A fault is over when the shop has recovered from it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{
    Cluster, Operator, OperatorOptions, RELEASE, Reading, find_condition, get_name, sleep_until, wait_until,
};
use futures::future::{join_all, try_join_all};
use jiff::{Timestamp, ToSpan};
use nix::sys::signal::Signal;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fixture::{ALLOWANCE, Fixture, GUARD, SINGLES};
use crate::rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    LeaderKilled,
    LeaderStopped,
    LeaderFrozen,
    DeadInBlackout,
    ApiServerRestarted,
    CaRotated,
    NodesReclaimed,
    NodesDie,
    NodeDrained,
    BudgetsEdited,
    Scaled,
    RolledOut,
}

impl Fault {
    pub const ALL: [Self; 12] = [
        Self::LeaderKilled,
        Self::LeaderStopped,
        Self::LeaderFrozen,
        Self::DeadInBlackout,
        Self::ApiServerRestarted,
        Self::CaRotated,
        Self::NodesReclaimed,
        Self::NodesDie,
        Self::NodeDrained,
        Self::BudgetsEdited,
        Self::Scaled,
        Self::RolledOut,
    ];

    /// For a time no operator acts, and evictions may pass with no surge.
    fn is_outage(self) -> bool {
        self <= Self::ApiServerRestarted
    }

    /// Gives the meter's reading from the fault to the recovery.
    pub async fn run(self, fixture: &Fixture, replicas: &mut Replicas, mut random: StdRng) -> Result<Reading> {
        let meter = fixture.cluster.start_meter().await?;
        fixture.ensure_drift().await?;
        sleep(Duration::from_secs(random.random_range(0..15))).await;
        if self.is_outage() {
            fixture.outages.borrow_mut().push((Timestamp::now(), None));
        }
        self.inject(fixture, replicas, &mut random).await?;
        if self.is_outage() {
            replicas.wait_until_active(fixture).await?;
            if let Some((_, end)) = fixture.outages.borrow_mut().last_mut() {
                *end = Some(Timestamp::now());
            }
        }
        sleep(Duration::from_secs(5)).await;
        fixture.wait_until_recovered().await?;
        rules::check_status_accuracy(fixture).await?;
        replicas.ensure_running()?;

        let reading = meter.read();
        let is_single = |service: &str| SINGLES.iter().any(|app| service == format!("shop/{app}"));
        let is_downtime_allowed = |service: &String| self == Self::NodesDie || self.is_outage() && is_single(service);
        let is_fine = reading.down.keys().chain(reading.under_half.keys()).all(is_downtime_allowed);
        ensure!(is_fine, "the meter: down {:?}, under half {:?}", reading.down, reading.under_half);
        Ok(reading)
    }

    async fn inject(self, fixture: &Fixture, replicas: &mut Replicas, random: &mut StdRng) -> Result<()> {
        let cluster = &fixture.cluster;
        let nodes = cluster.list_nodes("karpenter.sh/initialized=true").await?;
        let count = random.random_range(1..=ALLOWANCE + 1);
        let target_nodes: Vec<_> = nodes.sample(random, count).cloned().collect();
        // Karpenter may have taken a node meanwhile, which does as well.
        let reclaim = async || {
            join_all(target_nodes.iter().map(|node| cluster.reclaim_node(node))).await;
            let gone = async |node: &String| {
                wait_until(&format!("{node} is gone"), 420, async || Ok(cluster.find("Node", node).await?.is_none()))
                    .await
            };
            try_join_all(target_nodes.iter().map(gone)).await.map(drop)
        };
        let length = Duration::from_secs(random.random_range(5..30));
        match self {
            Self::LeaderKilled => replicas.find_leader(cluster).await?.kill(),
            Self::LeaderStopped => {
                ensure!(
                    replicas.find_leader(cluster).await?.terminate().await?.success(),
                    "the leader exited non-zero on SIGTERM"
                );
            }
            Self::LeaderFrozen => {
                let leader = replicas.find_leader(cluster).await?;
                leader.signal(Signal::SIGSTOP)?;
                sleep(length).await;
                return leader.signal(Signal::SIGCONT);
            }
            Self::DeadInBlackout => return kill_replicas_in_blackout(fixture, replicas).await,
            Self::ApiServerRestarted => {
                fixture.api_server_is_down.set(true);
                cluster.stop_api_server().await;
                sleep(length / 2).await;
                cluster.restart_api_server().await?;
                fixture.api_server_is_down.set(false);
                return Ok(());
            }
            Self::CaRotated => cluster.delete("Secret", &format!("{RELEASE}/disruption-guard-webhook")).await?,
            Self::NodesReclaimed => return reclaim().await,
            Self::NodesDie => {
                cluster.kill_nodes(&target_nodes).await?;
                sleep(length).await;
                return reclaim().await;
            }
            Self::NodeDrained => {
                let node = target_nodes.first().context("the pool has no node")?;
                let drain = cluster.kubectl(&format!("drain {node} --timeout=420s")).ok().await;
                let uncordon = cluster.kubectl(&format!("uncordon {node}")).ok().await;
                if cluster.find("Node", node).await?.is_some() {
                    drain.and(uncordon)?;
                }
                return Ok(());
            }
            Self::BudgetsEdited => {
                for _ in 0..length.as_secs() {
                    fixture.write_budgets(random.random_range(50..=100)).await?;
                    sleep(Duration::from_secs(1)).await;
                }
                return Ok(());
            }
            Self::Scaled => fixture.change_deployment("web", json!({"replicas": random.random_range(6..=20)})).await?,
            Self::RolledOut => {
                let annotations = json!({"e2e.disruptionguard.dev/rolled": Timestamp::now()});
                for app in SINGLES {
                    fixture
                        .change_deployment(app, json!({"template": {"metadata": {"annotations": annotations}}}))
                        .await?;
                }
            }
        }
        sleep(length).await;
        Ok(())
    }
}

/// Both replicas die in a blackout. Karpenter has to keep it, and to end it, by itself.
async fn kill_replicas_in_blackout(fixture: &Fixture, replicas: &mut Replicas) -> Result<()> {
    let (cluster, start) = (&fixture.cluster, Timestamp::now());
    let end = start + 45.seconds();
    fixture.write_guard(Some((start, end))).await?;
    cluster.wait_until_condition(GUARD, "Blackout", true).await?;
    rules::check_status_accuracy(fixture).await?;
    replicas.0.iter_mut().for_each(|replica| replica.kill());
    // A command that was computed before the zero may still start.
    sleep(Duration::from_secs(5)).await;
    let claims = cluster.list("NodeClaim", "").await?;
    let is_disrupting = |claim: &&Value| find_condition(claim, "DisruptionReason")["status"] == "True";
    let disrupting: Vec<_> = claims.iter().filter(is_disrupting).map(get_name).collect();
    let meter = cluster.start_meter().await?;
    sleep_until(end).await;
    let mut starts = meter.read().list_voluntary();
    starts.retain(|start| start.at < end && !disrupting.contains(&start.claim.as_str()));
    ensure!(starts.is_empty(), "rule 3: Karpenter started on {starts:?} in a blackout that ends at {end}");
    Ok(())
}

/// Two replicas. The first one serves the webhooks, whichever leads.
pub struct Replicas([Operator; 2]);

const IDENTITIES: [&str; 2] = ["first", "second"];

impl Replicas {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let first = cluster.start_operator_with(OperatorOptions::named(IDENTITIES[0])).await?;
        let webhook_url = Some(format!("https://{}", first.webhook_address()));
        let second = cluster
            .start_operator_with(OperatorOptions { webhook_url, ..OperatorOptions::named(IDENTITIES[1]) })
            .await?;
        Ok(Self([first, second]))
    }

    async fn find_leader(&mut self, cluster: &Cluster) -> Result<&mut Operator> {
        let lease = cluster.get("Lease", &format!("{RELEASE}/{RELEASE}")).await?;
        let index = IDENTITIES.iter().position(|identity| lease["spec"]["holderIdentity"] == *identity);
        Ok(&mut self.0[index.with_context(|| format!("no replica is the lease holder: {}", lease["spec"]))?])
    }

    /// Starts whichever has exited, as the kubelet would, until the leader has answered a change of the guard.
    async fn wait_until_active(&mut self, fixture: &Fixture) -> Result<()> {
        for stamp in ["Report", "RotateEarly"] {
            fixture.cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"expiry": stamp}})).await?;
            wait_until("an operator is at work again", 180, async || {
                for replica in &mut self.0 {
                    if !replica.is_running() {
                        replica.restart().await?;
                    }
                }
                let guard = fixture.cluster.get("DisruptionGuard", GUARD).await?;
                Ok(guard["status"]["observedGeneration"] == guard["metadata"]["generation"])
            })
            .await?;
            // A leader that has missed its renewals takes a moment to notice.
            sleep(Duration::from_secs(5)).await;
        }
        Ok(())
    }

    fn ensure_running(&mut self) -> Result<()> {
        for (identity, replica) in IDENTITIES.iter().zip(&mut self.0) {
            ensure!(
                replica.is_running() && !replica.read_log()?.contains("panicked"),
                "the {identity} replica has failed"
            );
        }
        Ok(())
    }
}

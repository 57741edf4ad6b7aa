//! The cluster under test, and what its users last wrote there. Every write of theirs goes through here.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Pool, Workload, find_condition, get_name, guard, is_ready, wait_until};
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::faults::Replicas;

pub const POOL: &str = "default";
pub const GUARD: &str = "shop/shop";
pub const ALLOWANCE: usize = 3;
pub const WITHIN: i64 = 60;
pub const SINGLES: [&str; 3] = ["mailer", "cron", "search"];
/// The user keeps a PDB for `api`.
const REPLICATED: [(&str, u32); 4] = [("web", 10), ("api", 4), ("cart", 3), ("auth", 2)];
/// Those, and the StatefulSet `db`.
pub const WORKLOADS: usize = REPLICATED.len() + SINGLES.len() + 1;

pub struct Fixture {
    pub cluster: Cluster,
    /// It is locked for the length of a write, so that a check never sees the cluster ahead of it.
    pub written: Mutex<Written>,
    /// The times at which no operator could act, and the start of one that goes on.
    pub outages: RefCell<Vec<(Timestamp, Option<Timestamp>)>>,
    /// While this is set, a failed read is no surprise.
    pub api_server_is_down: Cell<bool>,
    /// The start of a blackout that is days away, and so has to be on the pool at all times.
    pub sale: Timestamp,
}

#[derive(Default)]
pub struct Written {
    pub budgets: Value,
    /// The generation of each object that the operator must never write, by kind and name.
    pub generations: BTreeMap<(String, String), Value>,
}

impl Written {
    fn record_generation(&mut self, object: &Value) {
        let key = (object["kind"].as_str().unwrap_or_default().to_owned(), format!("shop/{}", get_name(object)));
        self.generations.insert(key, object["metadata"]["generation"].clone());
    }
}

impl Fixture {
    pub async fn start() -> Result<(Self, Replicas)> {
        let cluster = Cluster::builder().name("soak").node_launch(5).pod_ready(5).pod_stop(2).start().await?;
        let replicas = Replicas::start(&cluster).await?;
        let sale = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60)? + 120.hours();
        let fixture = Self {
            cluster,
            written: Mutex::default(),
            outages: RefCell::default(),
            api_server_is_down: Cell::default(),
            sale,
        };
        fixture.cluster.apply(Pool::new(POOL).consolidate_after("10s")).await?;
        fixture.write_budgets(100).await?;

        let deployments = REPLICATED.into_iter().chain(SINGLES.map(|app| (app, 1)));
        let deployments = deployments.map(|(app, replicas)| Workload::deployment("shop", app, replicas));
        let workloads = deployments.chain([Workload::stateful_set("shop", "db", 3)]);
        let workloads =
            workloads.map(|workload| workload.cpu("2").pod_spec(json!({"terminationGracePeriodSeconds": 5})));
        let pdb = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"namespace": "shop", "name": "api"},
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "api"}}},
        });
        for object in workloads.map(Value::from).chain([pdb]) {
            let stored = fixture.cluster.apply(object).await?;
            fixture.written.lock().await.record_generation(&stored);
        }
        fixture.cluster.wait_until_available("shop").await?;
        fixture.write_guard(None).await?;
        wait_until("the guard is in force", 180, async || {
            let pdbs = fixture.cluster.list("PodDisruptionBudget", "shop").await?;
            let entries = fixture.cluster.list_our_budgets(POOL).await?;
            Ok(pdbs.len() == WORKLOADS && entries.len() >= 2 && fixture.cluster.count_ready_placeholders().await? == 2)
        })
        .await?;
        Ok((fixture, replicas))
    }

    pub async fn write_guard(&self, blackout: Option<(Timestamp, Timestamp)>) -> Result<()> {
        let windows = [(self.sale, self.sale + 1.hour())].into_iter().chain(blackout);
        let spec = json!({
            "brake": {"nodes": ALLOWANCE, "within": format!("{WITHIN}s"), "hold": "20s", "maxHold": "3m"},
            "timeZone": "Asia/Seoul",
            "leadTime": "0s",
            "blackouts": windows.map(|(start, end)| json!({"start": start, "end": end})).collect::<Vec<_>>(),
            "headroom": [{"size": 2}],
        });
        self.cluster.apply(guard("shop", "shop", spec)).await.map(drop)
    }

    /// Replaces the whole list, as Git would.
    pub async fn write_budgets(&self, percent: u32) -> Result<()> {
        let mut written = self.written.lock().await;
        written.budgets = json!([{"nodes": format!("{percent}%"), "reasons": ["Drifted", "Underutilized", "Empty"]}]);
        self.cluster
            .patch("NodePool", POOL, json!({"spec": {"disruption": {"budgets": written.budgets}}}))
            .await
            .map(drop)
    }

    pub async fn change_deployment(&self, app: &str, spec: Value) -> Result<()> {
        let mut written = self.written.lock().await;
        written
            .record_generation(&self.cluster.patch("Deployment", &format!("shop/{app}"), json!({"spec": spec})).await?);
        Ok(())
    }

    /// Starts another drift once the last has run its course, so that Karpenter always has work.
    pub async fn ensure_drift(&self) -> Result<()> {
        let claims = self.cluster.list("NodeClaim", "").await?;
        if claims.iter().filter(|claim| find_condition(claim, "Drifted")["status"] == "True").count() < ALLOWANCE {
            self.cluster.trigger_drift(POOL).await?;
        }
        Ok(())
    }

    /// Waits until each workload has been seen with all its replicas Ready. Under churn they never all are at once.
    pub async fn wait_until_recovered(&self) -> Result<()> {
        let workloads =
            [self.cluster.list("Deployment", "shop").await?, self.cluster.list("StatefulSet", "shop").await?];
        for workload in workloads.concat() {
            let (app, expected) = (get_name(&workload), workload["spec"]["replicas"].as_u64().unwrap_or(0));
            wait_until(&format!("{app} has recovered"), 420, async || {
                self.cluster.restart_exited_controllers().await?;
                let ready =
                    self.cluster.list_pods(&format!("shop/{app}")).await?.iter().filter(|pod| is_ready(pod)).count();
                ensure!(ready as u64 >= expected, "{ready} of {expected} are Ready");
                Ok(true)
            })
            .await?;
        }
        Ok(())
    }
}

//! The large cluster. Its pods name their nodes, which spares the wait for the scheduler, and Karpenter does not run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use disruption_guard::cluster::Kind;
use disruption_guard_e2e::{Cluster, Karpenter, Pool, Workload, guard, wait_until};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::api::{DeleteParams, DynamicObject, ListParams};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::company;

pub const POOL: &str = "default";

pub struct Fixture {
    pub cluster: Cluster,
    pub deployments: usize,
    pub teams: usize,
    /// Each has a claim of the same name.
    pub nodes: Vec<String>,
}

impl Fixture {
    pub async fn build(deployments: usize, teams: usize) -> Result<Self> {
        eprintln!("starting a cluster with {deployments} Deployments, which takes some minutes");
        let cluster = Cluster::builder().name("bench").quick().karpenter(Karpenter::CrdsOnly).start().await?;
        cluster.apply(Pool::new(POOL).budgets(json!([]))).await?;
        let nodes = cluster.add_claimed_nodes(POOL, deployments / 20).await?;
        for team in 0..teams {
            // With an allowance of one, a single loss spends it.
            cluster.apply(guard(&company::namespace(team), "guard", json!({"brake": {"nodes": 1}}))).await?;
        }
        let fixture = Self { cluster, deployments, teams, nodes };
        let created = stream::iter(0..deployments).map(|number| fixture.cluster.create(fixture.deployment(number)));
        created.buffer_unordered(4).try_for_each(async |_| Ok(())).await?;
        fixture.wait_until_running().await?;
        Ok(fixture)
    }

    pub fn deployment(&self, number: usize) -> Workload {
        let node = json!({"nodeName": self.nodes[number % self.nodes.len()]});
        company::deployment(number, number % self.teams, 2).pod_spec(node)
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::all_with(self.cluster.client(), &kind.resource())
    }

    pub async fn wait_until_running(&self) -> Result<()> {
        let (pods, one) = (Api::<Pod>::all(self.cluster.client()), ListParams::default().limit(1));
        wait_until("there are as many pods as replicas", 3600, async || {
            let others = pods.list(&one).await?.metadata.remaining_item_count.unwrap_or(0);
            Ok(usize::try_from(others)? + 1 == self.deployments * 2)
        })
        .await?;
        self.wait_until_quiescent().await
    }

    /// Waits until Kubernetes' own controllers have caught up, which is when their writes stop.
    pub async fn wait_until_quiescent(&self) -> Result<()> {
        wait_until("nothing is written", 3600, async || {
            let before = self.count_writes().await?;
            tokio::time::sleep(Duration::from_secs(3)).await;
            Ok(self.count_writes().await? == before)
        })
        .await
    }

    /// How many writes the API server has been asked for, by anyone, leases aside.
    pub async fn count_writes(&self) -> Result<u64> {
        let metrics = self.cluster.client().request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let is_write = |line: &&str| {
            let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
            verbs.iter().any(|verb| line.contains(&format!("verb=\"{verb}\""))) && !line.contains("\"leases\"")
        };
        let series = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{")).filter(is_write);
        Ok(series.filter_map(|line| line.rsplit(' ').next()).map(str::parse::<u64>).sum::<Result<_, _>>()?)
    }

    pub async fn clear_pdbs(&self) -> Result<()> {
        for team in 0..self.teams {
            let pdbs = Api::<PodDisruptionBudget>::namespaced(self.cluster.client(), &company::namespace(team));
            pdbs.delete_collection(&DeleteParams::background(), &ListParams::default()).await?;
        }
        self.wait_until_quiescent().await
    }

    /// The names of the PDBs that are created from now on.
    pub async fn watch_new_pdbs(&self) -> Result<Changes<String>> {
        let mut seen = std::collections::HashSet::new();
        let pdbs = Api::<PartialObjectMeta<PodDisruptionBudget>>::all(self.cluster.client());
        Changes::of(pdbs, move |pdb| seen.insert(pdb.uid()).then(|| pdb.name_any())).await
    }
}

/// A watch that is already open.
pub struct Changes<T>(BoxStream<'static, watcher::Result<T>>);

impl<T: Send + 'static> Changes<T> {
    pub async fn of<K>(api: Api<K>, mut read: impl FnMut(K) -> Option<T> + Send + 'static) -> Result<Self>
    where
        K: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
    {
        let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
        while !matches!(events.try_next().await?, Some(Event::InitDone)) {}
        let changes = events.try_filter_map(move |event| {
            future::ok(if let Event::Apply(object) = event { read(object) } else { None })
        });
        Ok(Self(changes.boxed()))
    }

    /// When the first change that is `wanted` arrives.
    pub async fn wait_for_change(&mut self, mut expected: impl FnMut(T) -> bool) -> Result<Instant> {
        loop {
            let change = tokio::time::timeout(Duration::from_mins(2), self.0.try_next()).await;
            if expected(change.context("no watch event within 2 minutes")??.context("the watch has ended")?) {
                return Ok(Instant::now());
            }
        }
    }
}

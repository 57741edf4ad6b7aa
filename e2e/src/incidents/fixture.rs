//! The cluster on which an incident plays. Arms differ only in the pool's budgets and in what `protect` applies.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Arm, Form, Incident};
use crate::manifests::merge;
use crate::{Cluster, Pool, Workload, get_name, guard, wait_until};

pub(super) const POOL: &str = "default";
pub(super) const GUARD: &str = "shop/shop";

#[derive(Clone, Copy, Debug)]
pub(super) struct TestCase {
    pub(super) incident: Incident,
    pub(super) arm: Arm,
    pub(super) form: Form,
}

impl TestCase {
    pub(super) fn name(self) -> String {
        format!("{}.{}{}", self.incident.name(), self.arm.name(), self.select_by_form("", ".short"))
    }

    pub(super) fn select_by_form<T>(self, full: T, short: T) -> T {
        if self.form == Form::Full { full } else { short }
    }
}

/// The services of the namespace `shop`, whose pods are all of one size.
#[derive(Clone, Copy, Debug)]
pub(super) struct ShopSize {
    /// How many services there are of each number of replicas.
    pub(super) services: &'static [(usize, u32)],
    pub(super) millicores: usize,
}

impl ShopSize {
    /// 96 cores, which is 40% of 30 nodes.
    pub(super) const DEMO: Self = Self { services: &[(4, 1), (8, 2), (8, 3), (3, 12)], millicores: 1200 };
    pub(super) const SMALL: Self = Self { services: &[(2, 1), (2, 2), (2, 3), (1, 6)], millicores: 1200 };

    pub(super) fn pods(self) -> usize {
        self.services.iter().map(|(count, replicas)| count * *replicas as usize).sum()
    }

    pub(super) fn min_node_count(self) -> usize {
        self.pods().div_ceil(7900 / self.millicores)
    }
}

pub(super) struct Fixture {
    _operator: Option<tokio::task::JoinSet<Result<()>>>,
    pub(super) cluster: Cluster,
    test_case: TestCase,
}

impl Fixture {
    /// Nodes launch at once until [`Fixture::apply_protection`], which keeps the set-up short.
    pub(super) async fn new(test_case: TestCase, pool: Pool) -> Result<Self> {
        let builder = Cluster::builder().name(&test_case.name()).node_launch(0);
        let builder = test_case.select_by_form(builder.clone(), builder.pod_ready(4).pod_stop(1));
        let (cluster, operator) = if test_case.arm.is_guarded() {
            // Half of the demo's shop is 48 cores, and a namespace's headroom is limited to 32 by default.
            let cluster = builder.values(json!({"limits": {"headroom": {"cpu": "64"}}})).start().await?;
            let operator = cluster.start_operator().await?.supervise();
            (cluster, Some(operator))
        } else {
            (builder.without_chart().start().await?, None)
        };
        let budgets = if test_case.arm == Arm::Advice { json!([{"nodes": "10%"}]) } else { json!([]) };
        cluster.apply(pool.budgets(budgets)).await?;
        Ok(Self { _operator: operator, cluster, test_case })
    }

    pub(super) async fn deploy_shop(&self, shop: ShopSize, nodes: u32) -> Result<()> {
        let services = shop.services.iter().flat_map(|&(count, replicas)| {
            let service = move |number| Workload::deployment("shop", &format!("x{replicas}-{number}"), replicas);
            (1..=count).map(service).map(|service| service.cpu(&format!("{}m", shop.millicores)))
        });
        self.cluster.spread_over_nodes(nodes, services).await?;
        self.cluster.wait_until_available("shop").await
    }

    /// Applies the arm's protection, with `spec` merged into a guard's, and gives nodes their time to launch.
    pub(super) async fn apply_protection(&self, spec: Value) -> Result<()> {
        let cluster = &self.cluster;
        let services = cluster.list("Deployment", "shop").await?;
        match self.test_case.arm {
            Arm::Unprotected => {}
            Arm::Advice => {
                for service in &services {
                    let pdb = json!({
                        "apiVersion": "policy/v1",
                        "kind": "PodDisruptionBudget",
                        "metadata": {"namespace": "shop", "name": get_name(service)},
                        "spec": {"maxUnavailable": "25%", "selector": service["spec"]["selector"]},
                    });
                    cluster.apply(pdb).await?;
                }
            }
            Arm::Guard | Arm::FastGuard => {
                let mut whole = json!({"brake": {"within": "1m"}});
                if self.test_case.arm == Arm::FastGuard {
                    whole["brake"]["nodes"] = json!("40%");
                }
                merge(&mut whole, spec);
                cluster.apply(guard("shop", "shop", whole)).await?;
                cluster.wait_until_condition(GUARD, "Ready", true).await?;
                wait_until("the pool is capped", 60, async || Ok(!cluster.list_our_budgets(POOL).await?.is_empty()))
                    .await?;
            }
        }
        wait_until("Kubernetes has counted the pods of every PDB", 60, async || {
            let pdbs = cluster.list("PodDisruptionBudget", "shop").await?;
            Ok(pdbs.iter().all(|pdb| pdb["status"]["observedGeneration"] == pdb["metadata"]["generation"]))
        })
        .await?;
        cluster.set_node_launch(self.test_case.select_by_form(10, 3)).await
    }

    pub(super) async fn consolidate(&self) -> Result<()> {
        let change = json!({"spec": {"disruption": {"consolidateAfter": "0s"}}});
        self.cluster.patch("NodePool", POOL, change).await.map(drop)
    }

    /// The names of the NodeClaims that exist now.
    pub(super) async fn list_claims(&self) -> Result<Vec<String>> {
        Ok(self.cluster.list("NodeClaim", "").await?.iter().map(|claim| get_name(claim).to_owned()).collect())
    }

    /// When the first and the last of the claims that exist now were created.
    pub(super) async fn get_creation_range(&self) -> Result<(Timestamp, Timestamp)> {
        let (mut first, mut last) = (Timestamp::MAX, Timestamp::MIN);
        for mut claim in self.cluster.list("NodeClaim", "").await? {
            let created = serde_json::from_value(claim["metadata"]["creationTimestamp"].take())?;
            (first, last) = (first.min(created), last.max(created));
        }
        Ok((first, last))
    }

    pub(super) async fn wait_until_replaced(&self, claims: &[String], seconds: u64) -> Result<()> {
        wait_until("every old node is gone", seconds, async || {
            let left = self.list_claims().await?.into_iter().filter(|claim| claims.contains(claim)).collect::<Vec<_>>();
            ensure!(left.is_empty(), "these remain: {left:?}");
            Ok(true)
        })
        .await?;
        self.cluster.wait_until_available("shop").await
    }
}

//! A real Prometheus, with the shipped rules, scrapes the operator while part of a pool dies.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{
    Cluster, Karpenter, Operator, Pool, Port, Process, Run, Workload, guard, http_get, resolve_checkout_path, tool,
    wait_until,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ALERTS, DASHBOARD, fields, read};
use crate::workloads::verdicts::{MESH_WEBHOOK, install_unreachable_webhook};

#[tokio::test]
async fn fires_alert_and_fills_dashboard_when_brake_trips() -> Result<()> {
    let program = Run::new(tool("prometheus", "prometheus").await?);
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).quick().start().await?;
    cluster.apply(Pool::new("default")).await?;
    let nodes = cluster.add_claimed_nodes("default", 10).await?;
    cluster.apply(Workload::deployment("shop", "web", 10).one_per_node()).await?;
    cluster.wait_until_available("shop").await?;
    cluster.kubectl("create pdb web -n shop --selector app=web --min-available 100%").ok().await?;

    let operator = cluster.start_operator().await?;
    let prometheus = Prometheus::scraping(&cluster, &operator, program).await?;
    cluster.apply(guard("shop", "shop", json!({"headroom": [{"name": "spare", "size": 1}]}))).await?;
    cluster.wait_until_condition("shop/shop", "Ready", true).await?;
    prometheus.wait_until_data("disruption_guard_allowance_remaining == 2").await?;
    prometheus.wait_until_data(r#"ALERTS{alertname="DisruptionGuardPdbBlocks", alertstate="pending"}"#).await?;
    assert_eq!(prometheus.query(r#"ALERTS{alertstate="firing"}"#).await?, json!([]));

    cluster.kill_nodes(&nodes[..4]).await?;
    let brake = r#"ALERTS{alertname="DisruptionGuardBrakeTripped", alertstate="firing", pool="default"}"#;
    prometheus.wait_until_data(brake).await?;
    prometheus.wait_until_data(r#"disruption_guard_losses_total{pool="default", cause="NotReady"} == 4"#).await?;
    prometheus.wait_until_data("disruption_guard_unschedulable_pods == 4").await?;

    // A rate needs requests on both sides of a scrape, and an edit of the guard is a request to its webhook.
    wait_until("the webhook's rate is above zero", 120, async || {
        let edit = json!({"metadata": {"annotations": {"edited": Timestamp::now()}}});
        cluster.patch("DisruptionGuard", "shop/shop", edit).await?;
        prometheus.has_data("rate(disruption_guard_webhook_seconds_count[5m]) > 0").await
    })
    .await?;

    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)?)?;
    let queries = fields(&dashboard, "expr");
    assert!(queries.len() > 20, "{queries:?}");
    for query in queries {
        let variables = [("$pool", "default"), ("$guard", "shop/shop"), ("$__rate_interval", "5m")];
        let query = variables.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value));
        prometheus.wait_until_data(&query).await?;
    }
    assert_alerts_name_faults(&cluster, &prometheus).await?;
    for metric in read(ALERTS)?.split(|c: char| !c.is_alphanumeric() && c != '_') {
        if metric.starts_with("disruption_guard_") {
            prometheus.wait_until_data(metric).await?;
        }
    }

    let (scrape, docs) = (operator.scrape_metrics().await?.text, read("docs/metrics.md")?);
    let family = |name: &str| name.trim_end_matches("_total").to_owned();
    let served = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE disruption_guard_")?.split(' ').next());
    let table = docs.lines().skip_while(|line| *line != "## Metrics");
    let documented = table.filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(served.map(family).collect::<BTreeSet<_>>(), documented.map(family).collect());
    Ok(())
}

/// Causes the faults whose metrics have no series on a healthy cluster.
async fn assert_alerts_name_faults(cluster: &Cluster, prometheus: &Prometheus) -> Result<()> {
    let mut ledger = cluster.get("ConfigMap", "disruption-guard/pool-default").await?;
    let labels = ledger["metadata"]["labels"].take();
    let metadata = json!({"namespace": "disruption-guard", "name": "pool-corrupt", "labels": labels});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ledger.json": "{"}}))
        .await?;
    let unreadable = r#"ALERTS{alertname="DisruptionGuardUnreadableObject", object="disruption-guard/pool-corrupt"}"#;
    prometheus.wait_until_data(unreadable).await?;

    let _closed_port = install_unreachable_webhook(cluster).await?;
    cluster.apply(Workload::deployment("shop", "rejected", 1)).await?;
    let rejected = format!(r#"ALERTS{{alertname="DisruptionGuardPodsRejected", webhook="{MESH_WEBHOOK}"}}"#);
    prometheus.wait_until_data(&rejected).await
}

struct Prometheus {
    _process: Process,
    port: Port,
}

impl Prometheus {
    async fn scraping(cluster: &Cluster, operator: &Operator, program: Run) -> Result<Self> {
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [resolve_checkout_path(ALERTS)],
            "scrape_configs": [{"job_name": "operator", "static_configs": [{"targets": [operator.metrics_address()]}]}],
        });
        std::fs::write(cluster.directory().join("prometheus.yml"), config.to_string())?;
        let port = Port::reserve()?;
        let run = program.words(&format!("--web.listen-address {port} --storage.tsdb.path scratch/prometheus"));
        let mut process = cluster.spawn("prometheus", run.directory(cluster.directory()))?;
        process.wait_until_serving(async || Ok(http_get(port.address(), "/-/ready").await?.0 == 200)).await?;
        Ok(Self { _process: process, port })
    }

    async fn query(&self, query: &str) -> Result<Value> {
        let encoded = query.bytes().map(|byte| format!("%{byte:02X}")).collect::<Vec<_>>().concat();
        let (status, body) = http_get(self.port.address(), &format!("/api/v1/query?query={encoded}")).await?;
        ensure!(status == 200, "{body}");
        Ok(serde_json::from_str::<Value>(&body)?["data"]["result"].take())
    }

    /// Whether some series has a number that a panel could draw.
    async fn has_data(&self, query: &str) -> Result<bool> {
        let result = self.query(query).await?;
        let mut values = result.as_array().into_iter().flatten().filter_map(|series| series["value"][1].as_str());
        Ok(values.any(|value| value.parse().is_ok_and(f64::is_finite)))
    }

    async fn wait_until_data(&self, query: &str) -> Result<()> {
        wait_until(&format!("`{query}` has data"), 120, async || self.has_data(query).await).await
    }
}

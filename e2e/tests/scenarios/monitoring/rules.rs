//! The monitoring files, with no cluster.

use anyhow::{Context, Result};
use disruption_guard_e2e::{Run, resolve_checkout_path, tool};
use serde_json::Value;

use super::{ALERTS, DASHBOARD, fields, read};

const TESTS: &str = "config/monitoring/alerts.test.yaml";

#[tokio::test]
async fn has_promtool_test_and_runbook_entry_for_every_alert() -> Result<()> {
    let promtool = Run::new(tool("prometheus", "promtool").await?).directory(resolve_checkout_path(""));
    promtool.clone().args(["check", "rules", "--lint-fatal", ALERTS]).ok().await?;
    promtool.args(["test", "rules", TESTS]).ok().await?;

    let alerts: Value = serde_saphyr::from_str(&read(ALERTS)?)?;
    let (tests, runbook) = (read(TESTS)?, read("docs/runbook.md")?);
    let names = fields(&alerts, "alert");
    assert_eq!(runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect::<Vec<_>>(), names);
    let links: Vec<_> = names.iter().map(|name| format!("docs/runbook.md#{}", name.to_lowercase())).collect();
    assert_eq!(fields(&alerts, "runbook_url"), links);
    for name in names {
        assert!(tests.contains(name), "{name} has no test");
    }
    Ok(())
}

#[tokio::test]
async fn renders_alerts_and_dashboard_when_monitoring_is_enabled() -> Result<()> {
    let options =
        ["serviceMonitor.enabled=true", "alerts.enabled=true", "dashboard.enabled=true", "alerts.runbookUrl=ours"];
    let helm = Run::new(tool("helm", "helm").await?).directory(resolve_checkout_path(""));
    let template = helm.words("template config/chart --show-only templates/monitoring.yaml");
    let rendered = template.args(options.map(|option| format!("--set=monitoring.{option}"))).ok().await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered)?;
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).context(format!("no {kind}"));

    let alerts: Value = serde_saphyr::from_str(&read(ALERTS)?.replace("docs/runbook.md", "ours"))?;
    assert_eq!(of_kind("PrometheusRule")?["spec"], alerts);
    assert_eq!(of_kind("ConfigMap")?["data"]["disruption-guard.json"], read(DASHBOARD)?);
    assert_eq!(of_kind("ServiceMonitor")?["spec"]["endpoints"][0]["port"], "metrics");
    Ok(())
}

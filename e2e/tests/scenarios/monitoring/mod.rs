//! The alerts, the dashboard and the docs speak of the metrics that the operator really has.

mod incident;
mod rules;

use anyhow::{Context, Result};
use disruption_guard_e2e::resolve_checkout_path;
use serde_json::Value;

const ALERTS: &str = "config/monitoring/alerts.yaml";
const DASHBOARD: &str = "config/monitoring/dashboard.json";

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(resolve_checkout_path(path)).with_context(|| format!("reading {path}"))
}

/// The text of every field with that key, at any depth.
fn fields<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| fields(item, key)).collect(),
        Value::Object(map) => {
            value[key].as_str().into_iter().chain(map.values().flat_map(|inner| fields(inner, key))).collect()
        }
        _ => Vec::new(),
    }
}

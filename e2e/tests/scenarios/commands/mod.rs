//! The commands against a real cluster: what they predict, what they write, and what they say when they cannot.

mod manual_actions;
mod messages;
mod samples;
mod what_if;

use anyhow::Result;
use disruption_guard_e2e::Cluster;
use serde_json::Value;

/// What a command that succeeds prints with `-o json`.
async fn run_json_command(cluster: &Cluster, line: &str) -> Result<Value> {
    Ok(serde_json::from_str(&cluster.cli(&format!("{line} -o json")).await?.ok().await?)?)
}

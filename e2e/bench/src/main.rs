//! Measures the build that `DISRUPTION_GUARD_BIN` names, and prints the figures of `docs/performance.md`.

mod company;
mod figures;
mod files;
mod live;
mod model;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about = "Measures DisruptionGuard; with no command, all three ways", args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    part: Option<Part>,
    #[command(flatten)]
    cluster: live::Options,
}

#[derive(Subcommand)]
enum Part {
    /// `check` and `calendar` on generated manifests
    Files,
    /// The engine, fed with generated watch events
    Model { shape: Option<model::Shape> },
    /// The operator and the commands on a real control plane
    Cluster(live::Options),
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { part, cluster } = Arguments::parse();
    match part {
        Some(Part::Files) => files::measure().await,
        Some(Part::Model { shape: Some(shape) }) => model::measure(shape),
        Some(Part::Model { shape: None }) => model::measure_each(),
        Some(Part::Cluster(options)) => live::measure(&options).await,
        None => {
            files::measure().await?;
            model::measure_each()?;
            live::measure(&cluster).await
        }
    }
}

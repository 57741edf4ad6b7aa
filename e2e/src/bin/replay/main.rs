//! Plays the incidents under each arm, writes the tables of `docs/incidents.md` and the README's chart, and fails
//! if a guard falls short. The docs are written only from a complete set of arms.

mod chart;
mod table;

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use disruption_guard_e2e::incidents::{Arm, Form, Incident, Outcome};
use disruption_guard_e2e::resolve_checkout_path;
use futures::future::join_all;

#[derive(Parser)]
#[command(about = "Replays incidents on real Karpenter; E2E_CLUSTERS limits how many clusters run at once")]
struct Arguments {
    /// The incidents to play; by default, all
    incidents: Vec<Incident>,
    /// Play only these arms, and take the others from their last run, which is kept in target/replay
    #[arg(long, value_delimiter = ',')]
    arms: Vec<Arm>,
    /// Play nothing, and write the docs from the last run
    #[arg(long, conflicts_with = "arms")]
    saved: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { incidents, arms, saved } = Arguments::parse();
    let incidents = if incidents.is_empty() { Incident::value_variants() } else { &incidents };
    let arms = if arms.is_empty() && !saved { Arm::value_variants() } else { &arms };
    fs::create_dir_all(resolve_checkout_path("target/replay"))?;
    let results = join_all(incidents.iter().map(|incident| replay(*incident, arms))).await;
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

async fn replay(incident: Incident, arms: &[Arm]) -> Result<()> {
    let played = join_all(incident.arms().iter().map(|arm| load_or_run(incident, *arm, arms.contains(arm)))).await;
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for result in played {
        match result {
            Ok(outcome) => outcomes.extend(outcome),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    failures.extend(incident.violations(&outcomes));
    let table = table::render_markdown(&outcomes);
    println!("\n## {}\n\n{table}", incident.name());
    for failure in &failures {
        println!("Requirement violated: {failure}");
    }
    if outcomes.len() == incident.arms().len() {
        table::write_into(&resolve_checkout_path("docs/incidents.md"), incident, &table)?;
        if incident == Incident::Consolidation {
            fs::write(resolve_checkout_path("docs/ready-pods.svg"), chart::render_ready_pods(&outcomes))?;
        }
    }
    ensure!(failures.is_empty(), "{}: {}", incident.name(), failures.join("; "));
    Ok(())
}

async fn load_or_run(incident: Incident, arm: Arm, play: bool) -> Result<Option<Outcome>> {
    let saved: PathBuf =
        resolve_checkout_path("target/replay").join(format!("{}.{}.json", incident.name(), arm.name()));
    if !play {
        return fs::read(saved).ok().map(|json| Ok(serde_json::from_slice(&json)?)).transpose();
    }
    let outcome = incident.run(arm, Form::Full).await?;
    eprintln!("played {} under: {}", incident.name(), arm.title());
    fs::write(saved, serde_json::to_vec(&outcome)?)?;
    Ok(Some(outcome))
}

//! Benchmarks of the commands that read files, timed from start to exit.

use std::fs;
use std::path::Path;

use anyhow::Result;
use disruption_guard_e2e::{Pool, Run, get_operator_binary};
use serde_json::{Value, json};

use crate::company::{self, Windows};
use crate::figures::{Timings, print_heading, print_row};

pub async fn measure() -> Result<()> {
    print_heading("Files");
    let scratch = tempfile::tempdir()?;
    let (directory, file) = (scratch.path().join("manifests"), scratch.path().join("all.yaml"));
    fs::create_dir(&directory)?;
    for (number, manifest) in build_manifests(50, 2, Windows::Different).iter().enumerate() {
        fs::write(directory.join(format!("{number}.yaml")), serde_saphyr::to_string(manifest)?)?;
    }
    time_commands("a directory of 50 workloads", &directory).await?;

    let large = build_manifests(5000, 100, Windows::Different);
    let inputs = [
        ("5,000 workloads as documents", large.clone()),
        ("5,000 workloads in one List", vec![json!({"apiVersion": "v1", "kind": "List", "items": large})]),
        ("5,000 workloads in one namespace", build_manifests(5000, 1, Windows::Different)),
        ("1,000 guards with different windows", build_manifests(1000, 1000, Windows::Different)),
        ("100 crons that fire every minute", build_manifests(100, 100, Windows::EveryMinute)),
    ];
    for (description, documents) in inputs {
        let text = documents.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n");
        fs::write(&file, &text)?;
        time_commands(&format!("{description} ({} kB)", text.len() / 1000), &file).await?;
    }
    Ok(())
}

fn build_manifests(workloads: usize, teams: usize, windows: Windows) -> Vec<Value> {
    let deployments = (0..workloads).map(|number| company::deployment(number, number % teams, 2).into());
    let guards = (0..teams).map(|team| company::build_guard(team, windows));
    deployments.chain(guards).chain([Pool::new("default").into()]).collect()
}

async fn time_commands(description: &str, path: &Path) -> Result<()> {
    for command in ["check", "calendar"] {
        let run = Run::new(get_operator_binary().await?).args([command, "-f"]).arg(path);
        print_row(format!("{command}, {description}"), Timings::of_command(5, &run).await?);
    }
    Ok(())
}

//! Random faults on the real cluster, while Karpenter churns through its nodes and the five rules are checked.
//!
//! The seed fixes the order of the faults and their choices. The cluster's own timing differs from run to run.

mod faults;
mod fixture;
mod rules;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::faults::{Fault, Replicas};
use crate::fixture::{ALLOWANCE, Fixture, WITHIN};

#[derive(Parser)]
#[command(about = "Runs random faults against a local cluster, and exits non-zero if a rule is broken")]
struct Arguments {
    /// No fault starts after this long
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Repeats the faults of an earlier run; random by default
    #[arg(long)]
    seed: Option<u64>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { minutes, seed } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| rand::random_range(0..1_000_000));
    println!("Seed {seed}, for {minutes} minutes.");
    let (fixture, mut replicas) = Fixture::start().await?;
    println!("The shop is guarded. Logs are in {}.", fixture.cluster.directory().display());
    soak(&fixture, &mut replicas, seed, Duration::from_mins(minutes)).await.with_context(|| format!("seed {seed}"))
}

async fn soak(fixture: &Fixture, replicas: &mut Replicas, seed: u64, length: Duration) -> Result<()> {
    let meter = fixture.cluster.start_meter().await?;
    let mut watch = rules::Watch::begin(fixture).await?;
    let totals = tokio::select! {
        totals = inject_faults(fixture, replicas, StdRng::seed_from_u64(seed), length) => totals?,
        broken = watch.check_continuously(fixture, &meter) => return broken,
    };
    let reading = meter.read();
    rules::check_cleanup(fixture, &reading).await?;

    println!("\n{:<20} {:>5} {:>8} {:>12}", "Fault", "Times", "Down", "Under half");
    for (fault, FaultTotals { times, down, under_half }) in &totals {
        println!("{:<20} {times:>5} {down:>6} s {under_half:>10} s", format!("{fault:?}"));
    }
    println!(
        "\nNo rule was broken in {} checks. {} nodes went, {} of them by Karpenter's choice: \
         at most {} in {WITHIN} s with the operator up, of {ALLOWANCE} allowed.",
        watch.checks,
        reading.disruptions.len(),
        reading.list_voluntary().len(),
        watch.max_starts,
    );
    Ok(())
}

#[derive(Default)]
struct FaultTotals {
    times: u32,
    down: i64,
    under_half: i64,
}

/// One fault at a time, each followed by recovery, so that every gap has one cause. Each comes once before any repeats.
async fn inject_faults(
    fixture: &Fixture,
    replicas: &mut Replicas,
    mut random: StdRng,
    length: Duration,
) -> Result<BTreeMap<Fault, FaultTotals>> {
    let (began, mut pending_faults, mut totals) = (Instant::now(), Vec::new(), BTreeMap::<_, FaultTotals>::new());
    while began.elapsed() < length {
        let Some(fault) = pending_faults.pop() else {
            pending_faults = Fault::ALL.to_vec();
            pending_faults.shuffle(&mut random);
            continue;
        };
        let (at, choices) = (began.elapsed().as_secs(), StdRng::seed_from_u64(random.random()));
        println!("{:02}:{:02} {fault:?}", at / 60, at % 60);
        let reading = fault.run(fixture, replicas, choices).await.with_context(|| format!("during {fault:?}"))?;
        let entry = totals.entry(fault).or_default();
        entry.times += 1;
        entry.down += reading.seconds_down();
        entry.under_half += reading.seconds_under_half();
    }
    Ok(totals)
}

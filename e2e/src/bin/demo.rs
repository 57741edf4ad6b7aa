//! One consolidation on two clusters side by side, without and with a guard. It fails if the guard falls short.

use std::time::Duration;

use anyhow::{Result, ensure};
use disruption_guard_e2e::Sample;
use disruption_guard_e2e::incidents::{Arm, Form, Incident, Outcome};
use jiff::SignedDuration;

const STEP: i64 = 10;

#[tokio::main]
async fn main() -> Result<()> {
    println!(
        "Two local clusters with real Karpenter each run 23 services, 80 pods in all, on 30 nodes that are 40% full.
Karpenter is about to consolidate both. One has this guard, and nothing else differs:

    kind: DisruptionGuard
    spec: {{brake: {{within: 1m}}}}

This takes about seven minutes, after the first build.\n"
    );
    let play = |arm| Incident::Consolidation.run(arm, Form::Full);
    let (without, with) = tokio::select! {
        outcomes = async { tokio::try_join!(play(Arm::Unprotected), play(Arm::Guard)) } => outcomes?,
        never = show_progress() => match never {},
    };
    print_timeline(&without, &with);
    println!("\n{:<22}{:>18}{:>18}", "", "Without a guard", "With a guard");
    for ((heading, left), (_, right)) in without.cells().into_iter().zip(with.cells()) {
        println!("{heading:<22}{left:>18}{right:>18}");
    }
    println!("\nA service is down while it has no Ready pod. Seconds are summed over the services.");
    let violations = Incident::Consolidation.violations(&[with]);
    ensure!(violations.is_empty(), "{}", violations.join("\n"));
    Ok(())
}

async fn show_progress() -> std::convert::Infallible {
    let started = std::time::Instant::now();
    loop {
        tokio::time::sleep(Duration::from_secs(30)).await;
        println!("  running for {} s", started.elapsed().as_secs());
    }
}

fn print_timeline(without: &Outcome, with: &Outcome) {
    let columns = format!("{:>5} {:>5}  {:<23}{:<13}", "nodes", "going", "Ready pods", "services down");
    println!("\n{:9}{:<53}With a guard\n time    {columns}    {columns}", "", "Without a guard");
    let longest = without.seconds.max(with.seconds).unwrap_or(0);
    for from in (0..longest + STEP).filter(|second| second % STEP == 0) {
        println!("{from:>3} s    {:<49}    {}", format_row(without, from), format_row(with, from).trim_end());
    }
    println!("Each row shows the worst moment of its {STEP} seconds.");
}

fn format_row(outcome: &Outcome, from: i64) -> String {
    let reading = &outcome.reading;
    let [from, to] = [from, from + STEP].map(|second| reading.began + SignedDuration::from_secs(second));
    let during = reading.samples.iter().filter(|sample| (from..to).contains(&sample.at));
    let Sample { nodes, disrupting, ready, down, .. } = during.fold(reading.at(from), |worst, sample| Sample {
        ready: worst.ready.min(sample.ready),
        disrupting: worst.disrupting.max(sample.disrupting),
        down: worst.down.max(sample.down),
        ..*sample
    });
    let bar = "#".repeat((ready * 16 / reading.at(reading.began).ready.max(1)).min(16));
    let down = if down > 0 { format!("{down} DOWN") } else { "-".to_owned() };
    format!("{nodes:>5} {disrupting:>5}  {bar:.<16} {ready:>3}   {down}")
}

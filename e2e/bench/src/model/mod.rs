//! The real engine at sizes that no local control plane reaches. Only its own work is timed.

mod driver;
mod events;

use std::process::{self, Command};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use disruption_guard_engine::cache::Kind;
use driver::Driver;
use events::Size;
use jiff::Timestamp;

use crate::company::Windows;
use crate::figures::{Timings, print_heading, print_row, read_peak_megabytes};

const SAMPLE_COUNT: usize = 200;

#[derive(Clone, Copy, ValueEnum)]
pub enum Shape {
    /// 5,000 Deployments, 15,000 pods, 500 nodes, 100 guards on 10 pools
    Large,
    /// 50,000 Deployments, 150,000 pods, 5,000 nodes, 1,000 guards on 100 pools
    TenTimesLarger,
    /// 5,000 Deployments in one namespace
    OneNamespace,
    /// 1,000 guards with different windows on one pool
    OnePool,
    /// 100 guards whose cron fires every minute
    EveryMinute,
}

impl Shape {
    fn get_size(self) -> Size {
        let large = Size { deployments: 5000, teams: 100, pools: 10, windows: Windows::Different };
        match self {
            Self::Large => large,
            Self::TenTimesLarger => Size { deployments: 50_000, teams: 1000, pools: 100, ..large },
            Self::OneNamespace => Size { teams: 1, pools: 1, ..large },
            Self::OnePool => Size { teams: 1000, pools: 1, ..large },
            Self::EveryMinute => Size { windows: Windows::EveryMinute, ..large },
        }
    }
}

/// Each shape gets a process of its own, so that its peak of memory is its own.
pub fn measure_each() -> Result<()> {
    for shape in Shape::value_variants().iter().filter_map(ValueEnum::to_possible_value) {
        print_heading(format!("Model: {}", shape.get_help().map_or_default(ToString::to_string)));
        let status = Command::new(std::env::current_exe()?).args(["model", shape.get_name()]).status()?;
        ensure!(status.success(), "{} ended with {status}", shape.get_name());
    }
    Ok(())
}

pub fn measure(shape: Shape) -> Result<()> {
    let (size, now) = (shape.get_size(), Timestamp::now());
    let mut driver = Driver::new(now);
    let listing: Duration = size.list_objects(now).map(|(kind, document)| driver.deliver(kind, &document)).sum();
    ensure!(driver.engine().cache().unreadable.is_empty(), "unreadable: {:?}", driver.engine().cache().unreadable);
    print_row("Decode and fold every object", format!("{listing:.1?}"));

    let planning = driver.acquire_leadership() + driver.reconcile_delayed_keys();
    let statuses = driver.engine().statuses();
    ensure!(statuses.len() == size.teams, "{} of {} guards have a status", statuses.len(), size.teams);
    for (guard, update) in statuses {
        ensure!(!update.awaits_pdbs && !update.status.pools.is_empty(), "{guard} is not at rest on a pool");
    }
    print_row("Plan every pool, PDB and status", format!("{planning:.1?}"));

    let (mut pods, mut deployments, mut losses) = (Timings::default(), Timings::default(), Timings::default());
    let samples = (0..SAMPLE_COUNT).map(|sample| sample * size.deployments / SAMPLE_COUNT);
    for number in samples.clone() {
        pods.add(driver.measure_event(Kind::Pod, &size.build_pod(number, 0, false, now))?);
    }
    print_row("One pod stops being Ready", pods);
    for number in samples.map(|number| size.deployments + number) {
        deployments.add(driver.measure_event(Kind::Deployment, &size.build_deployment(number))?);
        driver.measure_event(Kind::Pdb, &size.build_pdb(number))?;
    }
    print_row("One new Deployment, to its PDB's plan", deployments);
    for node in 0..SAMPLE_COUNT {
        losses.add(driver.measure_event(Kind::Claim, &size.build_claim(node, true, now))?);
    }
    print_row("One loss, to its pool's plan", losses);

    driver.reconcile_delayed_keys();
    print_row("Slowest status of one guard", &driver.slowest_status);
    print_row("Slowest engine call, which blocks the webhook", &driver.slowest_call);
    print_row("Peak memory", format!("{:.0} MB", read_peak_megabytes(process::id())?));
    Ok(())
}

//! What the operator and its peer both do: give every Deployment a PDB.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::fixture::{Changes, Fixture};
use crate::company;
use crate::figures::{Timings, print_heading, print_row, read_cpu_time, read_peak_megabytes};

const NEW_DEPLOYMENTS: usize = 50;

/// One controller's way from its start to the last PDB.
pub struct StartupResult {
    time: Duration,
    cpu: Duration,
    pub megabytes: f64,
}

impl StartupResult {
    pub async fn run(fixture: &Fixture, pdbs: &mut Changes<String>, began: Instant, pid: u32) -> Result<Self> {
        let mut missing = fixture.deployments;
        let is_last = |name: String| {
            missing -= usize::from(name.starts_with(company::APP));
            missing == 0
        };
        Ok(Self {
            time: pdbs.wait_for_change(is_last).await? - began,
            cpu: read_cpu_time(pid)?,
            megabytes: read_peak_megabytes(pid)?,
        })
    }

    pub fn print(&self) {
        print_row("Peak memory", format!("{:.1} MB", self.megabytes));
        print_row("All PDBs after start", format!("{:.1?}", self.time));
        print_row("CPU for that", format!("{:.1?}", self.cpu));
    }

    pub fn compare(&self, peer: &Self) {
        print_row("Peak memory", format!("{:.1}", peer.megabytes / self.megabytes));
        print_row("All PDBs after start", format!("{:.1}", peer.time.div_duration_f64(self.time)));
        print_row("CPU for that", format!("{:.1}", peer.cpu.div_duration_f64(self.cpu)));
    }
}

/// From sending each Deployment to seeing its PDB. They come apart, so that one's pods do not delay the next.
pub async fn measure_new_deployments(fixture: &Fixture) -> Result<Timings> {
    let mut pdbs = fixture.watch_new_pdbs().await?;
    let (numbers, mut times) = (fixture.deployments..fixture.deployments + NEW_DEPLOYMENTS, Timings::default());
    for number in numbers.clone() {
        let began = Instant::now();
        let pdb = pdbs.wait_for_change(|name| name.trim_end_matches("-guard") == company::app(number));
        times.add(tokio::try_join!(fixture.cluster.create(fixture.deployment(number)), pdb)?.1 - began);
        tokio::time::sleep(Duration::from_millis(230)).await;
    }
    print_row("New Deployment to PDB", &times);
    for number in numbers {
        let deployment = format!("{}/{}", company::namespace(number % fixture.teams), company::app(number));
        fixture.cluster.delete("Deployment", &deployment).await?;
    }
    fixture.wait_until_running().await?;
    Ok(times)
}

/// The peer has every right, and is not made to list anything twice.
pub async fn measure_peer(fixture: &Fixture, program: &Path, crd: &Path) -> Result<(StartupResult, Timings)> {
    print_heading("The peer");
    let cluster = &fixture.cluster;
    cluster.kubectl("create -f").arg(crd).ok().await?;
    cluster.kubectl("wait --for condition=Established -f").arg(crd).ok().await?;
    let run = cluster.run(program).arg("--health-probe-bind-address=0");
    let (mut pdbs, began) = (fixture.watch_new_pdbs().await?, Instant::now());
    let mut peer = cluster.spawn("peer", run.env("PDB_CREATE", "true").env("ENABLED_BY_DEFAULT", "true"))?;
    let mut startup = StartupResult::run(fixture, &mut pdbs, began, peer.pid()).await?;
    drop(pdbs);
    fixture.wait_until_quiescent().await?;
    startup.megabytes = read_peak_megabytes(peer.pid())?;
    startup.print();
    let times = measure_new_deployments(fixture).await?;
    peer.kill();
    Ok((startup, times))
}

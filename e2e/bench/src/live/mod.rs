//! The operator on a real control plane, and a peer on the same one. Each starts with no PDB there.

mod closing;
mod fixture;
mod interfaces;
mod race;
mod resting;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use disruption_guard_e2e::{OperatorOptions, Port, TcpProxy};
use fixture::Fixture;
use race::StartupResult;

use crate::figures::{Timings, print_heading, print_row, read_peak_megabytes, wait_until_idle};

#[derive(clap::Args)]
pub struct Options {
    /// Deployments of two replicas, with a node for each 20
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u16).range(200..))]
    deployments: u16,
    /// Namespaces, each with a guard
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    namespaces: u16,
    /// A built Azure/eviction-autoscaler, to compare with
    #[arg(long, value_name = "PROGRAM", requires = "peer_crd")]
    peer: Option<PathBuf>,
    /// The file of the peer's CRD
    #[arg(long, value_name = "FILE", requires = "peer")]
    peer_crd: Option<PathBuf>,
    /// Keep the cluster for profiling, and measure the operator again for each line on standard input
    #[arg(long)]
    again: bool,
}

pub async fn measure(options: &Options) -> Result<()> {
    let fixture = Fixture::build(options.deployments.into(), options.namespaces.into()).await?;
    let peer = match options.peer.as_ref().zip(options.peer_crd.as_ref()) {
        Some((program, crd)) => Some(race::measure_peer(&fixture, program, crd).await?),
        None => None,
    };
    loop {
        print_heading(format!("Cluster: {} Deployments in {} namespaces", options.deployments, options.namespaces));
        let (startup, new_pdb) = (measure_startup(&fixture).await?, measure_latencies(&fixture).await?);
        if let Some((peer, peers_new_pdb)) = &peer {
            print_heading("The peer's figure divided by ours");
            startup.compare(peer);
            print_row(
                "New Deployment to PDB",
                format!("{:.1}", peers_new_pdb.median().div_duration_f64(new_pdb.median())),
            );
        }
        if !options.again {
            return Ok(());
        }
        eprintln!("KUBECONFIG={}: Enter measures again, and Ctrl-D ends", fixture.cluster.kubeconfig().display());
        if tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.is_none() {
            return Ok(());
        }
    }
}

/// From a cold start to rest. The operator talks through a relay, whose loss makes it list everything again.
async fn measure_startup(fixture: &Fixture) -> Result<StartupResult> {
    fixture.clear_pdbs().await?;
    let port = Port::reserve()?;
    let proxy = TcpProxy::between(port.address(), fixture.cluster.api_server()).await?;
    let (mut pdbs, began) = (fixture.watch_new_pdbs().await?, Instant::now());
    let options = OperatorOptions { api_server: Some(proxy.address), ..OperatorOptions::default() };
    let mut operator = fixture.cluster.spawn_operator(options).await?;
    let mut startup = StartupResult::run(fixture, &mut pdbs, began, operator.pid()).await?;
    fixture.wait_until_quiescent().await?;
    wait_until_idle(operator.pid()).await?;
    let _proxy = resting::relist(fixture, &operator, proxy).await?;
    startup.megabytes = read_peak_megabytes(operator.pid())?;
    startup.print();
    resting::measure_restart_and_idle(fixture, &mut operator).await?;
    operator.terminate().await?;
    Ok(startup)
}

/// Every latency. Returns the times from a new Deployment to its PDB.
async fn measure_latencies(fixture: &Fixture) -> Result<Timings> {
    fixture.clear_pdbs().await?;
    let (mut pdbs, began) = (fixture.watch_new_pdbs().await?, Instant::now());
    let mut operator = fixture.cluster.start_operator().await?;
    let writing = StartupResult::run(fixture, &mut pdbs, began, operator.pid());
    closing::measure(fixture, "while PDBs are written", async { writing.await.map(drop) }).await?;
    drop(pdbs);
    fixture.wait_until_quiescent().await?;
    wait_until_idle(operator.pid()).await?;
    let new_pdb = race::measure_new_deployments(fixture).await?;
    wait_until_idle(operator.pid()).await?;
    closing::measure(fixture, "with nothing else to do", async {
        tokio::time::sleep(closing::IDLE_RUN_DURATION).await;
        Ok(())
    })
    .await?;
    wait_until_idle(operator.pid()).await?;
    interfaces::measure_scrapes(&operator).await?;
    interfaces::measure_commands(fixture).await?;
    interfaces::measure_evictions(fixture, &operator).await?;
    operator.terminate().await?;
    Ok(new_pdb)
}

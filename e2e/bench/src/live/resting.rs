//! What the operator costs when nothing changes.

use std::time::{Duration, Instant};

use anyhow::Result;
use disruption_guard_e2e::{Operator, TcpProxy, wait_until};

use super::fixture::Fixture;
use crate::figures::{measure_load, print_row, wait_until_idle};

/// Longer than the longest that the operator sleeps on a pool.
const IDLE_DURATION: Duration = Duration::from_secs(65);

/// Takes the API server away until the large watches have failed, and returns once all is listed again.
pub async fn relist(fixture: &Fixture, operator: &Operator, proxy: TcpProxy) -> Result<TcpProxy> {
    let (address, earlier) = (proxy.address, operator.read_log()?.len());
    drop(proxy);
    wait_until("the watches fail", 60, async || {
        let log = operator.read_log()?.split_off(earlier);
        Ok(["pods", "deployments", "poddisruptionbudgets"].iter().all(|kind| log.contains(&format!("watch {kind}"))))
    })
    .await?;
    let proxy = TcpProxy::between(address, fixture.cluster.api_server()).await?;
    wait_until_idle(operator.pid()).await?;
    Ok(proxy)
}

pub async fn measure_restart_and_idle(fixture: &Fixture, operator: &mut Operator) -> Result<()> {
    let before = fixture.count_writes().await?;
    operator.terminate().await?;
    let began = Instant::now();
    operator.restart().await?;
    print_row("Ready after a restart", format!("{:.1?}", began.elapsed()));
    wait_until_idle(operator.pid()).await?;
    print_row("At rest", format!("{:.2}% of a core", measure_load(operator.pid(), IDLE_DURATION).await? * 100.));
    print_row("Writes but the lease, over the restart and the rest", fixture.count_writes().await? - before);
    Ok(())
}

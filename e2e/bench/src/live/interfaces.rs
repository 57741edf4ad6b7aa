//! The metrics, the commands and the eviction webhook, each called as its users call it.

use anyhow::{Context, Result, ensure};
use disruption_guard::cluster::Kind;
use disruption_guard_e2e::{Operator, ZONES, get_name};
use futures::future::try_join_all;
use futures::io;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, EvictParams};
use kube::{Api, Resource};

use super::fixture::Fixture;
use crate::company;
use crate::figures::{Timings, print_row, read_cpu_time};

const EVICTIONS: u32 = 200;

pub async fn measure_scrapes(operator: &Operator) -> Result<()> {
    print_row("A metrics scrape", Timings::of(100, async |_| operator.scrape_metrics().await.map(drop)).await?);
    Ok(())
}

pub async fn measure_commands(fixture: &Fixture) -> Result<()> {
    let send = async |kind: Kind| {
        let request = http::Request::get(DynamicObject::url_path(&kind.resource(), None)).body(Vec::new())?;
        anyhow::Ok(io::copy_buf(fixture.cluster.client().request_stream(request).await?, &mut io::sink()).await?)
    };
    let kinds = [Kind::Pod, Kind::Deployment, Kind::Node];
    let sending = Timings::of(5, async |_| try_join_all(kinds.map(send)).await.map(drop)).await?;
    print_row("The API server sends the pods, Deployments and nodes", &sending);
    for line in ["status", &format!("what-if --zone {}", ZONES[0]), "what-if --lose 30%", "check"] {
        let times = Timings::of_command(5, &fixture.cluster.cli(line).await?).await?;
        print_row(line, format!("{times}: {:.1} times that", times.median().div_duration_f64(sending.median())));
    }
    Ok(())
}

/// Evicts one pod of each of many Deployments at once. None is a single replica.
pub async fn measure_evictions(fixture: &Fixture, operator: &Operator) -> Result<()> {
    let mut target_nodes = Vec::new();
    for number in 0..EVICTIONS as usize {
        let namespace = company::namespace(number % fixture.teams);
        let pods = fixture.cluster.list_pods(&format!("{namespace}/{}", company::app(number))).await?;
        let pod = get_name(pods.first().context("a Deployment has no pod")?).to_owned();
        target_nodes.push((Api::<Pod>::namespaced(fixture.cluster.client(), &namespace), pod));
    }
    let (before, options) = (read_cpu_time(operator.pid())?, EvictParams::default());
    try_join_all(target_nodes.iter().map(|(pods, pod)| pods.evict(pod, &options))).await?;
    fixture.wait_until_running().await?;

    let metrics = operator.scrape_metrics().await?;
    let within = |bound| metrics.count("webhook_seconds_bucket", &[("webhook", "evictions"), ("le", bound)]);
    ensure!(within("+Inf") == i64::from(EVICTIONS), "the webhook answered {} evictions", within("+Inf"));
    let counts = format!("{} within 0.31 ms, {} within 5 ms", within("0.0003125"), within("0.005"));
    print_row(format!("The webhook's answers to {EVICTIONS} evictions at once"), counts);
    print_row(
        "CPU for each pod evicted and replaced",
        format!("{:.1?}", read_cpu_time(operator.pid())?.saturating_sub(before) / EVICTIONS),
    );
    Ok(())
}

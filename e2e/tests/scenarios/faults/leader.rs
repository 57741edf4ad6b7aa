//! One replica writes at a time, and a change of leader neither loses a charge nor doubles it.

use std::time::Instant;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{
    Cluster, OperatorOptions, Pool, TcpProxy, Workload, assert_condition_for, guard, wait_until,
};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{POOL, apply_full_guard, build_replica_options, get_lease, setup_shop_cluster, wait_until_leading};
use crate::budgets::list_charges;
use crate::tenancy::wait_until_entries;
use crate::workloads::shop::GUARD;

/// Fails unless the ledger has one charge for each of these nodes, which are in order, and no other.
async fn has_charged(cluster: &Cluster, nodes: &[String]) -> Result<bool> {
    let losses = list_charges(cluster).await?;
    let mut charged: Vec<_> = losses.iter().filter_map(|loss| loss["node"].as_str()).collect();
    charged.sort_unstable();
    ensure!(charged == nodes, "{nodes:?} were lost, and the charges are {losses:?}");
    Ok(true)
}

#[tokio::test]
async fn charges_each_loss_once_across_failover() -> Result<()> {
    let cluster = Cluster::builder().quick().start().await?;
    let mut first = cluster.start_operator_with(OperatorOptions::named("first")).await?;
    wait_until_leading(&cluster, "first").await?;
    let mut second = cluster.start_operator_with(build_replica_options(&first, "second")).await?;
    cluster.apply(Pool::new(POOL).budgets(json!([]))).await?;
    cluster.apply(Workload::deployment("shop", "web", 8).one_per_node()).await?;
    cluster.wait_until_available("shop").await?;
    // With no PDB the nodes are gone in seconds, before anyone leads again.
    let spec = json!({"podBudget": {"enabled": false}, "brake": {"nodes": 4, "within": "1h"}});
    cluster.apply(guard("shop", "shop", spec)).await?;
    wait_until_entries(&cluster, POOL, &["004"]).await?;
    let nodes = cluster.list_nodes("").await?;
    let reclaim = async |nodes: &[String]| try_join_all(nodes.iter().map(|node| cluster.reclaim_node(node))).await;

    reclaim(&nodes[..2]).await?;
    wait_until("the first losses are charged", 60, async || has_charged(&cluster, &nodes[..2]).await).await?;
    reclaim(&nodes[2..3]).await?;
    first.kill();
    let killed = Instant::now();
    reclaim(&nodes[3..5]).await?;
    wait_until("the standby closes the pool", 120, async || {
        Ok(cluster.list_our_budgets(POOL).await?.iter().any(|entry| entry["nodes"] == "000"))
    })
    .await?;
    let took = killed.elapsed();
    eprintln!("the standby acted {took:.1?} after SIGKILL");
    assert!(took.as_secs() < 20, "failover took {took:?}");
    cluster.wait_until_condition(GUARD, "Braking", true).await?;
    wait_until("all five are charged", 60, async || has_charged(&cluster, &nodes[..5]).await).await?;

    first.restart().await?;
    assert_eq!(get_lease(&cluster).await?["holderIdentity"], "second");
    reclaim(&nodes[5..6]).await?;
    let asked = Instant::now();
    assert!(second.terminate().await?.success());
    wait_until_leading(&cluster, "first").await?;
    let took = asked.elapsed();
    eprintln!("the standby led {took:.1?} after SIGTERM");
    assert!(took.as_secs() < 10, "{took:?} is long enough for the lease to have lapsed");
    wait_until("all six are charged", 60, async || has_charged(&cluster, &nodes[..6]).await).await?;
    assert_condition_for("each is charged once", 5, async || has_charged(&cluster, &nodes[..6]).await).await?;
    cluster.wait_until_condition(GUARD, "Braking", true).await.map(drop)
}

#[tokio::test]
async fn exits_before_lease_expiry_when_partitioned() -> Result<()> {
    let cluster = setup_shop_cluster(json!({})).await?;
    let proxy = TcpProxy::to(cluster.api_server()).await?;
    let options = OperatorOptions { api_server: Some(proxy.address), ..OperatorOptions::named("first") };
    let mut first = cluster.start_operator_with(options).await?;
    apply_full_guard(&cluster).await?;
    let _second = cluster.start_operator_with(build_replica_options(&first, "second")).await?.supervise();

    proxy.partition();
    let exit = first.wait_until_exit(60).await?;
    let (stopped, lease) = (Timestamp::now(), get_lease(&cluster).await?);
    assert!(!exit.success());
    assert_eq!(lease["holderIdentity"], "first", "the lease changed holder before the leader exited");
    let renewed: Timestamp = lease["renewTime"].as_str().unwrap().parse()?;
    let lasts = SignedDuration::from_secs(lease["leaseDurationSeconds"].as_i64().unwrap());
    eprintln!("it stopped {:#} after its last renewal", renewed.duration_until(stopped));
    assert!(stopped < renewed + lasts, "it ran until {stopped} on the lease {lease}");

    cluster.patch("DisruptionGuard", GUARD, json!({"spec": {"brake": {"nodes": 1}}})).await?;
    wait_until_entries(&cluster, POOL, &["001", "000"]).await?;
    wait_until_leading(&cluster, "second").await
}

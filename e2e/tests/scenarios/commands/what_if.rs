//! The loss of a zone is predicted, then played, and the two must agree.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, Workload, find_condition, wait_until};
use serde_json::{Value, json};

use super::run_json_command;

const ZONE: &str = "topology.kubernetes.io/zone";

fn build_zonal_volume(zone: &str) -> [Value; 2] {
    let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": {
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/disk"},
        "claimRef": {"namespace": "shop", "name": "data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }});
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": "shop", "name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "volumeName": "disk", "resources": {"requests": {"storage": "1Gi"}}},
    });
    [volume, claim]
}

#[tokio::test]
async fn predicts_outcome_when_zone_is_lost() -> Result<()> {
    let cluster = Cluster::builder().quick().karpenter(Karpenter::Absent).without_chart().start().await?;
    let nodes = cluster.add_nodes(6).await?;
    let failing_nodes = cluster.list_nodes(&format!("{ZONE}=zone-a")).await?;
    let survivor = nodes.iter().find(|node| !failing_nodes.contains(node)).unwrap();
    let [volume, claim] = build_zonal_volume("zone-a");
    cluster.kubectl("apply -f -").stdin(volume).ok().await?;
    cluster.apply(claim).await?;
    let among = |hosts: &[&String]| {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}})
    };
    let app = |name, replicas| Workload::deployment("shop", name, replicas);
    let workloads = [
        app("big", 6).cpu("5"),
        app("web", 6).one_per_node(),
        app("cart", 3).one_per_node().pod_spec(among(&[&failing_nodes[0], &failing_nodes[1], survivor])),
        app("db", 1).pod_spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})),
        app("lucky", 1).pod_spec(among(&[survivor])),
    ];
    for workload in
        workloads.into_iter().chain((0..6).map(|index| Workload::deployment("shop", &format!("job{index}"), 1)))
    {
        cluster.apply(workload).await?;
    }
    cluster.wait_until_available("shop").await?;

    let forecast = run_json_command(&cluster, "what-if --zone zone-a").await?;
    let predicted = |outcome: &str| -> BTreeSet<String> {
        let services = forecast["services"].as_array().unwrap().iter().filter(|service| service["outcome"] == outcome);
        services.map(|service| format!("shop/{}", service["name"].as_str().unwrap())).collect()
    };
    let (tied, unplaced) = (&forecast["tied"][0], forecast["room"]["unplaced"].as_array().unwrap());
    assert_eq!((&tied["claim"], &tied["zone"], &tied["stranded"]), (&json!("data"), &json!("zone-a"), &json!(true)));
    let mut unplaced: Vec<_> =
        unplaced.iter().map(|pod| pod.as_str().unwrap().split(['/', '-']).nth(1).unwrap()).collect();
    unplaced.sort_unstable();
    assert_eq!(unplaced, ["big", "big", "cart", "cart", "db", "web", "web"]);

    let meter = cluster.start_meter().await?;
    cluster.kill_nodes(&failing_nodes).await?;
    wait_until("the pods that were predicted to have no room wait, and all others run", 180, async || {
        let pods = cluster.list("Pod", "shop").await?;
        let waiting = pods.iter().filter(|pod| find_condition(pod, "PodScheduled")["reason"] == "Unschedulable");
        let mut waiting: Vec<_> = waiting.filter_map(|pod| pod["metadata"]["labels"]["app"].as_str()).collect();
        waiting.sort_unstable();
        ensure!(waiting == unplaced, "these wait: {waiting:?}");
        Ok(meter.read().last().ready == 23 - unplaced.len())
    })
    .await?;
    let reading = meter.read();
    assert_eq!(reading.down.into_keys().collect::<BTreeSet<_>>(), predicted("Down"));
    assert_eq!(reading.under_half.into_keys().collect::<BTreeSet<_>>(), predicted("UnderHalf"));
    assert!(predicted("Down").contains("shop/db") && predicted("UnderHalf").contains("shop/cart"));
    Ok(())
}

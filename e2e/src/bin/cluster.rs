//! Leaves a cluster up, with the operator and a small shop, for a person to try. Ctrl-C ends all of it.

use anyhow::Result;
use clap::Parser;
use disruption_guard_e2e::{Cluster, Pool, Workload, get_operator_binary, tool};
use serde_json::json;

#[derive(Parser)]
#[command(about = "Runs a local cluster with Karpenter and the operator until Ctrl-C")]
struct Arguments {
    /// Install neither the chart nor the operator
    #[arg(long)]
    bare: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { bare } = Arguments::parse();
    let builder = Cluster::builder().name("cluster");
    let cluster = if bare { builder.without_chart() } else { builder }.start().await?;
    let _operator = if bare { None } else { Some(cluster.start_operator().await?.supervise()) };
    cluster.apply(Pool::new("default").budgets(json!([])).consolidate_after("30s")).await?;
    for (name, replicas) in [("web", 12), ("api", 3), ("mailer", 1)] {
        cluster.apply(Workload::deployment("shop", name, replicas).cpu("2")).await?;
    }
    println!("The control plane is up. Karpenter is launching nodes for the namespace shop.");
    cluster.wait_until_available("shop").await?;

    let mut programs = vec![tool("kubernetes", "kubectl").await?, tool("helm", "helm").await?];
    if !bare {
        programs.push(get_operator_binary().await?);
    }
    let directories = std::env::join_paths(programs.iter().filter_map(|program| program.parent()))?;
    println!(
        r#"
In another terminal:

  export KUBECONFIG="{kubeconfig}"
  export PATH="{directories}:$PATH"

  echo '{{"apiVersion": "disruptionguard.dev/v1alpha1", "kind": "DisruptionGuard",
         "metadata": {{"name": "shop", "namespace": "shop"}}, "spec": {{}}}}' | kubectl apply -f -
  kubectl get dg,pdb -n shop
  kubectl patch nodepool default --type merge -p '{{"spec":{{"template":{{"metadata":{{"labels":{{"image":"v2"}}}}}}}}}}'
  disruption-guard status --watch

Logs are in {logs}. Ctrl-C ends the cluster."#,
        kubeconfig = cluster.kubeconfig().display(),
        directories = directories.display(),
        logs = cluster.directory().display(),
    );
    Ok(tokio::signal::ctrl_c().await?)
}

//! A leader that resumes after a pause runs its executors before its election, so the client itself must refuse writes.

#![cfg(test)]

use std::time::Duration;

use disruption_guard::api::{Client, execute_effect};
use disruption_guard_e2e::{Cluster, Karpenter};
use disruption_guard_engine::{
    effect::{Effect, EffectResult},
    storage::{Key, Ledger},
};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::time::Instant;

#[tokio::test]
async fn sends_no_write_after_lease_deadline() {
    let cluster = Cluster::builder().quick().karpenter(Karpenter::Absent).without_chart().start().await.unwrap();
    let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    let client = Client::new(config).unwrap();
    let effect = Effect::WriteLedger(Key::new("kube-system", "pool-default"), Some(Ledger::default().into()));

    for (remaining, is_written) in [(Duration::ZERO, false), (Duration::from_hours(1), true)] {
        client.set_write_deadline(Instant::now() + remaining);
        let result = execute_effect(&client, &effect, || {}).await;
        assert_eq!(matches!(result, EffectResult::Succeeded(_)), is_written, "{result:?}");
        assert_eq!(cluster.find("ConfigMap", "kube-system/pool-default").await.unwrap().is_some(), is_written);
    }
}

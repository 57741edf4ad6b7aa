//! The chart and its kustomize rendering, through install, upgrade and uninstall.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use disruption_guard_e2e::{
    Cluster, Karpenter, OperatorOptions, Port, RELEASE, Run, guard, resolve_checkout_path, tool, wait_until,
};
use serde_json::{Value, json};

use super::assert_pdb_is_created;

const OPERATOR: &str = "disruption-guard/disruption-guard";

#[tokio::test]
async fn installs_restricted_replicas_with_kustomize() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).without_chart().quick().start().await?;
    cluster.add_nodes(3).await?;
    cluster.kubectl("apply -k config/default --warnings-as-errors").ok().await?;
    cluster.wait_until_available(RELEASE).await?;

    let namespace = cluster.get("Namespace", RELEASE).await?;
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    let pods = cluster.list("Pod", RELEASE).await?;
    assert_eq!(pods.iter().map(|pod| pod["spec"]["nodeName"].as_str()).collect::<BTreeSet<_>>().len(), 2);
    wait_until("its own PDB lets one replica go", 60, async || {
        Ok(cluster.get("PodDisruptionBudget", OPERATOR).await?["status"]["disruptionsAllowed"] == 1)
    })
    .await?;
    ensure_args_parse(&cluster, &pods[0]["spec"]).await?;

    let _operator = cluster.start_operator().await?.supervise();
    assert_pdb_is_created(&cluster, "shop").await
}

#[tokio::test]
async fn keeps_ca_and_guards_across_upgrade_and_uninstall() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).without_chart().start().await?;
    let unanswered = Port::reserve()?;
    let url = format!("https://{unanswered}");
    let values = json!({"replicas": 0, "webhooks": {"url": url}, "networkPolicy": {"apiServerCidrs": ["127.0.0.0/8"]}});

    let older = cluster.directory().join("older-chart");
    cluster.run("cp").args(["-R", "config/chart"]).arg(&older).ok().await?;
    let mut crd: Value = serde_saphyr::from_str(&fs::read_to_string(older.join("files/crd.yaml"))?)?;
    let fields = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
    fields.and_then(|fields| fields.as_object_mut()?.remove("expiry")).context("the CRD has no spec.expiry")?;
    fs::write(older.join("files/crd.yaml"), crd.to_string())?;
    let install = cluster.helm(&format!("install {RELEASE} -n {RELEASE} --create-namespace --values -"));
    install.arg(older).stdin(&values).ok().await?;

    let mut operator =
        cluster.start_operator_with(OperatorOptions { webhook_url: Some(url), ..Default::default() }).await?;
    let ca = async || {
        let mut webhooks = cluster.get("ValidatingWebhookConfiguration", RELEASE).await?;
        Ok(Some(webhooks["webhooks"][0]["clientConfig"]["caBundle"].take()).filter(Value::is_string))
    };
    let published = wait_until("the operator publishes its CA", 60, &ca).await?;
    operator.kill();

    let newer_guard = guard("shop", "shop", json!({"expiry": "Report"}));
    let refusal = cluster.apply(newer_guard.clone()).await.expect_err("the older CRD took a field that it lacks");
    assert!(format!("{refusal:#}").contains("spec.expiry"), "{refusal:#}");
    cluster.install_chart(values).await?;
    wait_until("the new field is taken", 60, async || cluster.apply(newer_guard.clone()).await.map(Some)).await?;
    assert_eq!(ca().await?, Some(published));
    let ingress =
        cluster.kubectl(&format!("get networkpolicy {RELEASE} -n {RELEASE} -o jsonpath={{.spec.ingress[0]}}"));
    assert_eq!(
        serde_json::from_str::<Value>(&ingress.ok().await?)?,
        json!({"from": [{"ipBlock": {"cidr": "127.0.0.0/8"}}], "ports": [{"port": "webhook", "protocol": "TCP"}]})
    );

    // No kubelet here runs a Job, so the hook is admitted and parsed, and `uninstall` has scenarios of its own.
    cluster.kubectl(&format!("label namespace {RELEASE} pod-security.kubernetes.io/warn=restricted")).ok().await?;
    let hooks = cluster.helm(&format!("get hooks {RELEASE} -n {RELEASE}")).ok().await?;
    let admit = cluster.kubectl("create --dry-run=server --warnings-as-errors -o json -f -").stdin(hooks);
    let hook: Value = serde_json::from_str(&admit.ok().await?)?;
    assert_eq!(hook["metadata"]["annotations"]["helm.sh/hook"], "pre-delete");
    ensure_args_parse(&cluster, &hook["spec"]["template"]["spec"]).await?;

    cluster.helm(&format!("uninstall {RELEASE} -n {RELEASE} --no-hooks")).ok().await?;
    assert_eq!(cluster.find("ClusterRole", RELEASE).await?, None);
    let crd = cluster.get("CustomResourceDefinition", "disruptionguards.disruptionguard.dev").await?;
    assert_eq!(crd["metadata"]["deletionTimestamp"], Value::Null);
    assert_eq!(cluster.get("DisruptionGuard", "shop/shop").await?["spec"]["expiry"], "Report");
    Ok(())
}

#[tokio::test]
async fn names_chart_value_when_invalid() -> Result<()> {
    let helm = Run::new(tool("helm", "helm").await?).directory(resolve_checkout_path(""));
    let template = helm.words(&format!("template {RELEASE} config/chart -n {RELEASE}"));
    for (value, named) in [
        ("observeonly=true", "observeonly"),
        ("poolAdmission=both", "poolAdmission"),
        ("limits.maxHold=soon", "maxHold"),
        ("limits.headroom.memory=128GB", "memory"),
        ("nodePools.team=shop", "nodePools"),
        ("webhooks.timeoutSeconds=30", "timeoutSeconds"),
        ("networkPolicy.apiServerCidrs={10.0.0.1}", "apiServerCidrs"),
        ("placeholders.namespace=disruption-guard", "placeholders.namespace"),
    ] {
        let output = template.clone().args(["--set", value]).output().await?;
        assert!(output.code != 0 && output.stderr.contains(named), "{value}: {}", output.stderr);
    }
    Ok(())
}

/// The command line of a pod spec parses: `--help` is only reached when all that comes before it has.
async fn ensure_args_parse(cluster: &Cluster, pod: &Value) -> Result<()> {
    let args: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone())?;
    let line = args.join(" ").replace("$(LISTEN)", "127.0.0.1");
    cluster.cli(&line).await?.arg("--help").ok().await.map(drop)
}

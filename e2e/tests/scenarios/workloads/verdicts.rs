//! Drain verdicts predict which workloads stay available when Karpenter drains their node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{
    Cluster, Karpenter, Operator, OperatorOptions, Pool, Port, Workload, find_condition, guard, is_ready, wait_until,
};
use serde_json::{Value, json};

use self::Expected::{Exposed, Protected};
use super::shop::{
    GUARD, PINNED, build_quota, build_singleton, build_user_pdb, get_annotation, try_evict, wait_until_webhooks_answer,
};

/// The name of the workload and of the guard in each test case's namespace.
const APP: &str = "app";
/// A pool with a `terminationGracePeriod` of 40 s.
const DEADLINE_POOL: &str = "deadline";
/// A pool for the pinned pod, whose node is never drained.
const PINNED_POOL: &str = "pinned";
pub const MESH_WEBHOOK: &str = "inject.mesh.example";

#[derive(Clone, Copy, Debug)]
enum Expected {
    /// With the verdict's `by`.
    Protected(&'static str),
    /// With one of the verdict's `reasons`.
    Exposed(&'static str),
}

impl Expected {
    fn matches_verdict(self, verdict: &Value) -> bool {
        match self {
            Protected(by) => verdict["verdict"] == "Protected" && verdict["by"] == by,
            Exposed(reason) => {
                let mut reasons = verdict["reasons"].as_array().into_iter().flatten();
                verdict["verdict"] == "Exposed" && reasons.any(|entry| entry["reason"] == reason)
            }
        }
    }
}

/// One workload in a namespace of its own.
struct TestCase {
    namespace: &'static str,
    expected: Expected,
    workload: Workload,
    guard_spec: Option<Value>,
    /// A user's PDB or a quota.
    extra_object: Option<Value>,
}

impl TestCase {
    /// A Deployment on the pool `default`, under a guard with an empty spec.
    fn new(namespace: &'static str, replicas: u32, expected: Expected) -> Self {
        let workload = Workload::deployment(namespace, APP, replicas).cpu("10m").on_pool("default");
        Self { namespace, expected, workload, guard_spec: Some(json!({})), extra_object: None }
    }

    fn patch_workload(self, change: Value) -> Self {
        Self { workload: self.workload.with(change), ..self }
    }

    fn patch_pod_spec(self, change: Value) -> Self {
        Self { workload: self.workload.pod_spec(change), ..self }
    }

    fn on_pool(self, pool: &str) -> Self {
        Self { workload: self.workload.on_pool(pool), ..self }
    }

    fn into_stateful_set(self, policy: &str) -> Self {
        self.patch_workload(json!({"kind": "StatefulSet", "spec": {"serviceName": APP, "podManagementPolicy": policy}}))
    }

    fn into_bare_pod(self) -> Self {
        let template = Value::from(self.workload.clone())["spec"]["template"].take();
        self.patch_workload(json!({"apiVersion": "v1", "kind": "Pod", "spec": null}))
            .patch_workload(json!({"spec": template["spec"]}))
    }

    fn with_guard(self, spec: Value) -> Self {
        Self { guard_spec: Some(spec), ..self }
    }

    fn without_guard(self) -> Self {
        Self { guard_spec: None, ..self }
    }

    fn with_user_pdb(self, spec: Value) -> Self {
        let mut pdb = build_user_pdb(APP, spec);
        pdb["metadata"]["namespace"] = self.namespace.into();
        Self { extra_object: Some(pdb), ..self }
    }

    fn with_pod_quota(self, pod_count: u32) -> Self {
        Self { extra_object: Some(build_quota(self.namespace, &json!({"pods": pod_count}))), ..self }
    }
}

fn build_test_cases() -> Vec<TestCase> {
    let new = TestCase::new;
    let recreate = || json!({"spec": {"strategy": {"type": "Recreate"}}});
    let pin = || json!({"singletons": "Pin"});
    let toleration = json!({"key": "karpenter.sh/disrupted", "operator": "Exists"});
    vec![
        new("one-replica", 1, Protected("Surge")),
        new("min-ready", 1, Protected("Surge")).patch_workload(json!({"spec": {"minReadySeconds": 5}})),
        new("spare-quota", 1, Protected("Surge")).with_pod_quota(2),
        new("two-replicas", 2, Protected("Pdb")),
        new("three-replicas", 3, Protected("Pdb")),
        new("eight-replicas", 8, Protected("Pdb")),
        new("half-budget", 4, Protected("Pdb")).with_guard(json!({"podBudget": {"maxUnavailable": "50%"}})),
        new("recreate-pair", 2, Protected("Pdb")).patch_workload(recreate()),
        new("parallel-set", 3, Protected("Pdb")).into_stateful_set("Parallel"),
        new("ordered-set", 2, Protected("Pdb")).into_stateful_set("OrderedReady"),
        new("user-max-unavailable", 3, Protected("Pdb")).with_user_pdb(json!({"maxUnavailable": 1})),
        new("user-min-available", 3, Protected("Pdb")).with_user_pdb(json!({"minAvailable": 2})),
        new("exempt-pair", 2, Protected("Pdb")),
        new("pinned", 1, Protected("Pin")).with_guard(pin()).on_pool(PINNED_POOL),
        new("no-replicas", 0, Protected("NoReplicas")),
        new("no-guard", 2, Exposed("NoGuard")).without_guard(),
        new("observed", 2, Exposed("GuardObserves")).with_guard(json!({"mode": "Observe"})),
        new("no-budget", 2, Exposed("PdbDisabled")).with_guard(json!({"podBudget": {"enabled": false}})),
        new("loose-budget", 3, Exposed("PdbTooLoose")).with_guard(json!({"podBudget": {"maxUnavailable": "100%"}})),
        new("user-loose-pdb", 4, Exposed("PdbTooLoose")).with_user_pdb(json!({"minAvailable": 1})),
        new("tolerates-drain", 2, Exposed("ToleratesDrain")).patch_pod_spec(json!({"tolerations": [toleration]})),
        new("long-grace", 2, Exposed("GraceExceedsPool"))
            .patch_pod_spec(json!({"terminationGracePeriodSeconds": 120}))
            .on_pool(DEADLINE_POOL),
        new("pin-overridden", 1, Exposed("PinOverridden"))
            .into_stateful_set("Parallel")
            .with_guard(pin())
            .on_pool(DEADLINE_POOL),
        new("full-quota", 1, Exposed("QuotaFull")).with_pod_quota(1),
        new("exempt", 1, Exposed("NamespaceExempt")),
        new("recreate", 1, Exposed("SurgeUnsupported")).patch_workload(recreate()),
        new("single-set", 1, Exposed("SurgeUnsupported")).into_stateful_set("Parallel"),
        new("allowed", 1, Exposed("SingletonAllowed")).with_guard(json!({"singletons": "Allow"})),
        new("bare-pod", 1, Exposed("UnsupportedKind")).into_bare_pod(),
        new("bare-replica-set", 2, Exposed("UnsupportedKind")).patch_workload(json!({"kind": "ReplicaSet"})),
    ]
}

#[tokio::test]
async fn predicts_availability_of_each_workload_when_karpenter_drains_its_node() -> Result<()> {
    let test_cases = build_test_cases();
    let values = json!({"webhooks": {"exemptNamespaces": ["exempt", "exempt-pair"]}});
    // Pods take long enough to start that simultaneous evictions show as downtime.
    let cluster = Cluster::builder().quick().pod_ready(8).values(values).start().await?;
    let operator = cluster.start_operator().await?;
    deploy_test_cases(&cluster, &test_cases).await?;

    wait_until("each drain verdict is the expected one", 90, async || {
        let verdicts = read_drain_verdicts(&cluster).await?;
        let mismatches = test_cases.iter().filter_map(|TestCase { namespace, expected, .. }| {
            let verdict = verdicts.get(&format!("{namespace}/{APP}")).unwrap_or(&Value::Null);
            (!expected.matches_verdict(verdict)).then(|| format!("{namespace}: expected {expected:?}, found {verdict}"))
        });
        let mismatches: Vec<_> = mismatches.collect();
        ensure!(mismatches.is_empty(), "{}", mismatches.join("\n"));
        Ok(true)
    })
    .await?;
    for test_case in test_cases.iter().filter(|test_case| test_case.guard_spec.is_some()) {
        let counts = if matches!(test_case.expected, Protected(_)) { (1, 0) } else { (0, 1) };
        wait_until_counts(&cluster, &operator, &format!("{}/{APP}", test_case.namespace), counts).await?;
    }

    let exposed = test_cases.iter().filter(|test_case| matches!(test_case.expected, Exposed(_)));
    let exposed: BTreeSet<_> = exposed.map(|test_case| format!("{}/{APP}", test_case.namespace)).collect();
    assert_eq!(drain_nodes(&cluster).await?, exposed, "left: down or under half; right: called Exposed");
    Ok(())
}

async fn deploy_test_cases(cluster: &Cluster, test_cases: &[TestCase]) -> Result<()> {
    let deadline = json!({"spec": {"template": {"spec": {"terminationGracePeriod": "40s"}}}});
    for pool in [Pool::new("default"), Pool::new(PINNED_POOL), Pool::new(DEADLINE_POOL).with(deadline)] {
        cluster.apply(pool.budgets(json!([]))).await?;
    }
    for test_case in test_cases {
        if let Some(object) = &test_case.extra_object {
            cluster.apply(object.clone()).await?;
        }
        if let Some(spec) = &test_case.guard_spec {
            cluster.apply(guard(test_case.namespace, APP, spec.clone())).await?;
        }
    }
    for test_case in test_cases {
        // A bare pod is rejected until its namespace has a default service account.
        wait_until("the workload is accepted", 60, async || Ok(Some(cluster.apply(test_case.workload.clone()).await?)))
            .await?;
    }
    cluster.wait_until_available("").await?;
    wait_until_webhooks_answer(cluster).await?;
    wait_until("every pod is Ready, and the pin is written", 120, async || {
        let is_pinned = get_annotation(&cluster.list_pods("pinned/app").await?[0], PINNED).is_some();
        Ok(is_pinned && cluster.list("Pod", "").await?.iter().all(is_ready))
    })
    .await?;
    assert_eq!(cluster.list_nodes("").await?.len(), 3, "each pool's pods must share one node");
    Ok(())
}

/// Drifts every pool, and returns `namespace/name` of each workload that was down or under half during the drains.
async fn drain_nodes(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let meter = cluster.start_meter().await?;
    let drained_nodes = cluster.list_nodes(&format!("karpenter.sh/nodepool!={PINNED_POOL}")).await?;
    let pinned_pod = cluster.list_pods("pinned/app").await?.remove(0);
    for pool in [PINNED_POOL, "default", DEADLINE_POOL] {
        cluster.trigger_drift(pool).await?;
    }
    let mut unavailable = BTreeSet::new();
    wait_until("no pod is left on the drained nodes", 300, async || {
        let pods = cluster.select("Pod", "", &format!("app={APP}")).await?;
        // The meter measures only Deployments and StatefulSets.
        for namespace in ["bare-pod", "bare-replica-set"] {
            if !pods.iter().any(|pod| pod["metadata"]["namespace"] == namespace && is_ready(pod)) {
                unavailable.insert(format!("{namespace}/{APP}"));
            }
        }
        let remaining = pods.iter().filter(|pod| drained_nodes.iter().any(|node| pod["spec"]["nodeName"] == *node));
        let namespaces: Vec<_> = remaining.filter_map(|pod| pod["metadata"]["namespace"].as_str()).collect();
        ensure!(namespaces.is_empty(), "pods remain in {namespaces:?}");
        Ok(true)
    })
    .await?;
    cluster.wait_until_available("").await?;

    let claims = cluster.select("NodeClaim", "", &format!("karpenter.sh/nodepool={PINNED_POOL}")).await?;
    assert!(matches!(&claims[..], [claim] if find_condition(claim, "Drifted")["status"] == "True"), "{claims:?}");
    assert_eq!(cluster.list_pods("pinned/app").await?[0]["metadata"]["uid"], pinned_pod["metadata"]["uid"]);
    let reading = meter.read();
    unavailable.extend(reading.down.into_keys().chain(reading.under_half.into_keys()));
    Ok(unavailable)
}

#[tokio::test]
async fn reports_rejected_pods_when_fail_closed_webhook_is_unreachable() -> Result<()> {
    let (cluster, operator) = setup_singleton(OperatorOptions::default()).await?;
    wait_until_verdict(&cluster, Protected("Surge")).await?;

    let _closed_port = install_unreachable_webhook(&cluster).await?;
    // The rollout's ReplicaSet is refused its pod, while the old pod still serves.
    cluster.kubectl("rollout restart deployment/web -n shop").ok().await?;
    let refusal = format!(r#"failed calling webhook "{MESH_WEBHOOK}""#);
    wait_until("the Deployment reports the refusal", 60, async || {
        let deployment = cluster.get("Deployment", "shop/web").await?;
        Ok(find_condition(&deployment, "ReplicaFailure")["message"]
            .as_str()
            .is_some_and(|text| text.contains(&refusal)))
    })
    .await?;

    wait_until_verdict(&cluster, Exposed("PodsRejected")).await?;
    wait_until_counts(&cluster, &operator, GUARD, (0, 1)).await?;
    cluster.wait_until_finding(GUARD, "pods-rejected").await?;
    wait_until("the metric pods_rejected names the webhook", 60, async || {
        Ok(operator.scrape_metrics().await?.count("pods_rejected", &[("guard", GUARD), ("webhook", MESH_WEBHOOK)]) == 1)
    })
    .await?;
    // Lines are wrapped to the terminal's width.
    let status = cluster.cli("status").await?.ok().await?.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(status.contains("New pods are rejected") && status.contains(&refusal), "{status}");
    Ok(())
}

#[tokio::test]
async fn reports_singleton_as_exposed_when_eviction_webhook_is_unreachable() -> Result<()> {
    let closed_port = Port::reserve()?;
    let options = OperatorOptions { webhook_url: Some(format!("https://{closed_port}")), ..OperatorOptions::default() };
    let (cluster, operator) = setup_singleton(options).await?;

    cluster.wait_until_finding(GUARD, "webhook-unreachable").await?;
    assert_eq!(cluster.get("DisruptionGuard", GUARD).await?["status"]["evictionWebhook"], "Unreachable");
    assert_eq!(operator.scrape_metrics().await?.value("webhook_reachable", &[]), Some(0.0));
    wait_until_verdict(&cluster, Exposed("WebhookUnreachable")).await?;
    wait_until_counts(&cluster, &operator, GUARD, (0, 1)).await?;

    let pod = cluster.list_pods("shop/web").await?.remove(0);
    let meter = cluster.start_meter().await?;
    wait_until("the only pod is evicted", 60, async || try_evict(&cluster, &pod).await).await?;
    wait_until("the workload is down", 60, async || Ok(meter.read().down.contains_key("shop/web"))).await
}

/// Installs the fail-closed pod webhook `MESH_WEBHOOK` at a closed port, and returns the reservation of that port.
pub async fn install_unreachable_webhook(cluster: &Cluster) -> Result<Port> {
    let closed_port = Port::reserve()?;
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "mesh"},
        "webhooks": [{
            "name": MESH_WEBHOOK,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": {"url": format!("https://{closed_port}/inject")},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        }],
    });
    cluster.apply(configuration).await?;
    wait_until("the API server calls the webhook", 60, async || {
        let output =
            cluster.kubectl("run probe -n shop --image example.invalid/app:1 --dry-run=server").output().await?;
        Ok(output.stderr.contains(MESH_WEBHOOK))
    })
    .await?;
    Ok(closed_port)
}

/// Starts a cluster with the single replica `shop/web` under a guard.
async fn setup_singleton(options: OperatorOptions) -> Result<(Cluster, Operator)> {
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).quick().start().await?;
    let operator = cluster.start_operator_with(options).await?;
    cluster.apply(Pool::new("default")).await?;
    cluster.add_claimed_nodes("default", 2).await?;
    cluster.apply(build_singleton("web")).await?;
    cluster.apply(guard("shop", "shop", json!({}))).await?;
    cluster.wait_until_available("shop").await?;
    Ok((cluster, operator))
}

/// Returns the drain verdicts of `status`, by `namespace/name`.
async fn read_drain_verdicts(cluster: &Cluster) -> Result<BTreeMap<String, Value>> {
    let status: Value = serde_json::from_str(&cluster.cli("status -o json").await?.ok().await?)?;
    let verdicts = status["verdicts"].as_array().context("the output of status has no verdicts")?;
    let entries = verdicts.iter().filter_map(|entry| {
        Some((format!("{}/{}", entry["namespace"].as_str()?, entry["name"].as_str()?), entry["drain"].clone()))
    });
    Ok(entries.collect())
}

async fn wait_until_verdict(cluster: &Cluster, expected: Expected) -> Result<()> {
    wait_until(&format!("the drain verdict of shop/web is {expected:?}"), 90, async || {
        let verdict = read_drain_verdicts(cluster).await?.remove("shop/web").unwrap_or_default();
        ensure!(expected.matches_verdict(&verdict), "found {verdict}");
        Ok(true)
    })
    .await
}

/// Waits until both the status of `guard` and the metric `workloads` have these counts.
async fn wait_until_counts(
    cluster: &Cluster,
    operator: &Operator,
    guard: &str,
    (protected, exposed): (i64, i64),
) -> Result<()> {
    wait_until(&format!("guard {guard} counts {protected} protected and {exposed} exposed workloads"), 60, async || {
        let counts = cluster.get("DisruptionGuard", guard).await?["status"]["workloads"].take();
        ensure!(counts["protected"] == protected && counts["unprotected"] == exposed, "status.workloads is {counts}");
        let metrics = operator.scrape_metrics().await?;
        let counts = ["protected", "exposed", "unknown"]
            .map(|verdict| metrics.count("workloads", &[("guard", guard), ("verdict", verdict)]));
        ensure!(counts == [protected, exposed, 0], "the metric workloads is {counts:?}");
        Ok(true)
    })
    .await
}

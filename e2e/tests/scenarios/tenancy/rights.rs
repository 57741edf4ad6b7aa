//! The rights that the chart gives, as the API server's own authorizer sees them.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, PLACEHOLDERS, RELEASE, wait_until};
use serde_json::json;

pub(super) const OPERATOR: &str = "system:serviceaccount:disruption-guard:disruption-guard";

/// `resource` is written `group/resource/subresource`, and an empty namespace means all of them.
pub(super) async fn is_allowed(
    cluster: &Cluster,
    user: &str,
    verb: &str,
    resource: &str,
    namespace: &str,
) -> Result<bool> {
    let mut parts = resource.split('/');
    let [group, resource, subresource] = [(); 3].map(|()| parts.next());
    let attributes =
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
    let groups = ["system:authenticated", "system:serviceaccounts"];
    let spec = json!({"user": user, "groups": groups, "resourceAttributes": attributes});
    let review =
        json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}, "spec": spec});
    Ok(cluster.create(review).await?["status"]["allowed"] == true)
}

pub(super) async fn ensure_operator_lacks(
    cluster: &Cluster,
    verbs: &str,
    resources: &str,
    namespace: &str,
) -> Result<()> {
    for resource in resources.split_whitespace() {
        for verb in verbs.split(' ') {
            let has = is_allowed(cluster, OPERATOR, verb, resource, namespace).await?;
            ensure!(!has, "the operator may {verb} {resource} in {namespace:?}");
        }
    }
    Ok(())
}

pub(super) const WRITES: &str = "create update patch delete deletecollection";

#[tokio::test]
async fn grants_least_privilege_on_install() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).start().await?;
    assert!(is_allowed(&cluster, OPERATOR, "create", "apps/deployments", PLACEHOLDERS).await?);
    assert!(is_allowed(&cluster, OPERATOR, "create", "/pods/eviction", "shop").await?);

    let workloads = "apps/deployments apps/deployments/scale apps/statefulsets apps/replicasets apps/daemonsets
                     batch/jobs autoscaling/horizontalpodautoscalers disruptionguard.dev/disruptionguards";
    for namespace in ["", "shop", "kube-system", RELEASE] {
        ensure_operator_lacks(&cluster, WRITES, workloads, namespace).await?;
        // In its own namespace it may read one Secret, by name.
        ensure_operator_lacks(&cluster, "get list watch update patch delete", "/secrets", namespace).await?;
        let ways_in = "/pods /pods/exec /pods/attach /pods/binding /serviceaccounts/token";
        ensure_operator_lacks(&cluster, "create", ways_in, namespace).await?;
        ensure_operator_lacks(&cluster, "get patch", "/pods/log /pods/ephemeralcontainers", namespace).await?;
    }
    for namespace in ["", "shop", "kube-system", PLACEHOLDERS] {
        ensure_operator_lacks(&cluster, "get list create", "/secrets /configmaps", namespace).await?;
    }
    let cluster_wide = "/nodes /namespaces apiextensions.k8s.io/customresourcedefinitions
        rbac.authorization.k8s.io/clusterroles rbac.authorization.k8s.io/clusterrolebindings
        admissionregistration.k8s.io/validatingwebhookconfigurations
        admissionregistration.k8s.io/mutatingwebhookconfigurations admissionregistration.k8s.io/mutatingadmissionpolicies";
    ensure_operator_lacks(&cluster, WRITES, cluster_wide, "").await?;
    ensure_operator_lacks(&cluster, "create update delete", "karpenter.sh/nodepools karpenter.sh/nodeclaims", "")
        .await?;
    ensure_operator_lacks(&cluster, "impersonate", "/users /groups /serviceaccounts", "").await?;

    cluster.kubectl("create namespace shop").ok().await?;
    cluster.kubectl("create rolebinding owner --clusterrole admin --user alice -n shop").ok().await?;
    let alice_may = async |verb, resource, namespace| is_allowed(&cluster, "alice", verb, resource, namespace).await;
    let guards = "disruptionguard.dev/disruptionguards";
    wait_until("alice runs the shop", 60, async || alice_may("create", "apps/deployments", "shop").await).await?;
    assert!(!alice_may("create", guards, "shop").await?);

    cluster.install_chart(json!({"rbac": {"aggregateToAdmin": true}})).await?;
    wait_until("alice may write guards", 60, async || alice_may("create", guards, "shop").await).await?;
    assert!(!alice_may("create", guards, RELEASE).await? && !alice_may("list", guards, "").await?);
    assert!(!alice_may("patch", "disruptionguard.dev/disruptionguards/status", "shop").await?);
    assert!(!alice_may("list", "/pods", PLACEHOLDERS).await? && !alice_may("get", "/configmaps", RELEASE).await?);
    Ok(())
}

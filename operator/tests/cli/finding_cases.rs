//! The smallest input that causes each finding, and its nearest harmless neighbour.

use disruption_guard_e2e::{Pool, Workload};
use disruption_guard_engine::storage::names::DO_NOT_DISRUPT;
use serde_json::{Value, json};

use crate::objects::*;

/// The objects; then every finding, as its code and words that its message or fix must have.
pub type Case = (Vec<Value>, &'static [(&'static str, &'static str)]);

fn add_guard(objects: impl IntoIterator<Item = impl Into<Value>>) -> Vec<Value> {
    objects.into_iter().map(Into::into).chain([build_guard(json!({}))]).collect()
}

fn list_budget_cases() -> Vec<Case> {
    let scheduled = |nodes: &str, reason: &str, schedule: &str, duration: &str| json!({"nodes": nodes, "reasons": [reason], "schedule": schedule, "duration": duration});
    let capped = |budget: Value| vec![build_pool(json!([{"nodes": "10%"}, budget]))];
    let disruption =
        |change: Value| vec![merge_patch(build_pool(json!(null)), json!({"spec": {"disruption": change}}))];
    let spot = || Value::from(Pool::new("spot").capacity_type("spot"));
    let taint = json!({"spec": {"template": {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}}});
    vec![
        (vec![build_pool(json!(null))], &[]),
        (vec![build_pool(json!([]))], &[("pool-uncapped", "Drifted always")]),
        (vec![build_pool(json!([{"nodes": "100%"}]))], &[("pool-uncapped", "Drifted always")]),
        (vec![build_pool(json!([{"nodes": "2", "reasons": ["Drifted", "Underutilized"]}]))], &[]),
        (add_guard([build_pool(json!([]))]), &[]),
        // `check -n` sees the cap of another namespace's guard, but not that guard.
        (vec![build_pool(json!([{"nodes": "002", "reasons": ["Drifted", "Underutilized"]}]))], &[]),
        (vec![build_pool(json!([])), build_guard(json!({"mode": "Observe"}))], &[("pool-uncapped", "")]),
        (
            vec![build_pool(json!([scheduled("1", "Drifted", "0 3 * * sat", "2h")]))],
            &[("pool-uncapped", "Drifted for 166 hours a week, Underutilized always, Empty always|maintenanceWindows")],
        ),
        (
            capped(scheduled("0", "Underutilized", "0 3-6 * * *", "3h")),
            &[("pool-overlapping-schedule", "from 03:00 to 09:00 UTC")],
        ),
        (capped(scheduled("0", "Drifted", "0 0 * * sat,sun", "24h")), &[]),
        (capped(scheduled("0", "Drifted", "0 0 1 3 *", "744h")), &[]),
        (
            vec![build_pool(json!([{"nodes": "5%", "schedule": "0 2 * * *", "duration": "2h"}, {"nodes": "0"}]))],
            &[("pool-always-closed", "never opens")],
        ),
        (capped(json!({"nodes": "0", "reasons": ["Underutilized"]})), &[]),
        (capped(scheduled("0", "Empty", "0 0 * * sat-sun", "24h")), &[("pool-bad-schedule", "every reason|sat,sun")]),
        (capped(scheduled("0", "Empty", "0 0 31 2 *", "1h")), &[("pool-bad-schedule", "never comes")]),
        (capped(scheduled("0", "Empty", "0 0 * * *", "3600s")), &[("pool-bad-schedule", "duration: 1h0m")]),
        (
            disruption(json!({"consolidationPolicy": "WhenUnderutilized"})),
            &[("pool-removed-field", "WhenEmptyOrUnderutilized")],
        ),
        (disruption(json!({"expireAfter": "720h"})), &[("pool-removed-field", "spec.template.spec.expireAfter")]),
        (disruption(json!({"consolidateAfter": "30s"})), &[("pool-eager-consolidation", "30s")]),
        (disruption(json!({"consolidateAfter": "30s", "consolidationPolicy": "WhenEmpty"})), &[]),
        (vec![spot()], &[("pool-no-fallback", "on-demand")]),
        (vec![spot(), build_pool(json!(null))], &[]),
        (vec![spot(), merge_patch(build_pool(json!(null)), taint)], &[("pool-no-fallback", "")]),
    ]
}

pub fn list_node_cases() -> Vec<Case> {
    let fleet = |spec: Value, budgets: Value, lifetime: &str, claims: Vec<Value>| {
        let pool = merge_patch(build_pool(budgets), json!({"spec": {"template": {"spec": {"expireAfter": lifetime}}}}));
        [
            build_running_workload(build_deployment("web", 1), &["a1"]),
            vec![build_node("a1"), pool, build_guard(spec)],
            claims,
        ]
        .concat()
    };
    let plain = |claims| fleet(json!({}), json!(null), "Never", claims);
    let weekend = |expiry: &str| json!({"timeZone": "UTC", "blackouts": [{"days": ["Sat", "Sun"]}], "expiry": expiry});
    let launched = |minutes| {
        merge_patch(
            build_claim("a2", "Never", &[]),
            json!({"metadata": {"creationTimestamp": get_time_at_minute(minutes)}, "status": null}),
        )
    };
    let drifted = |node, lifetime| build_claim(node, lifetime, &[("Drifted", "", -5)]);
    let saturdays = json!({"timeZone": "UTC", "maintenanceWindows": [{"days": ["Sat"], "from": "3:00", "to": "5:00"}]});
    vec![
        (plain(vec![launched(-4)]), &[]),
        (plain(vec![launched(-6)]), &[("pool-slow-launches", "a2")]),
        (plain(vec![build_ledger(json!({"trouble": {"Refused": "denied"}}))]), &[("pool-not-writable", "denied")]),
        (plain(vec![build_ledger(json!({"trouble": {"Reverted": "argocd"}}))]), &[("pool-reverted", "argocd")]),
        (
            fleet(json!({}), json!(vec![json!({"nodes": "5"}); 50]), "Never", vec![]),
            &[("pool-not-writable", "no room")],
        ),
        (plain(vec![drifted("a2", "48h")]), &[]),
        (fleet(saturdays, json!(null), "Never", vec![drifted("a2", "48h")]), &[("drift-starved", "1 drifted node")]),
        (plain(["a1", "a2"].map(|node| build_claim(node, "48h", &[])).into()), &[]),
        (
            plain(["a1", "a2", "a3"].map(|node| build_claim(node, "48h", &[])).into()),
            &[("expiry-cohort", "a1, a2, a3")],
        ),
        (fleet(weekend("RotateEarly"), json!(null), "96h", vec![build_claim("a1", "150h", &[])]), &[]),
        (
            fleet(weekend("Report"), json!(null), "96h", vec![build_claim("a1", "150h", &[])]),
            &[("expiry-in-blackout", "a1 (Sat 2027-03-13 09:00 UTC)|RotateEarly")],
        ),
        (fleet(weekend("RotateEarly"), json!(null), "24h", vec![]), &[("expiry-in-blackout", "lifetime is too short")]),
    ]
}

fn list_pdb_cases() -> Vec<Case> {
    let under = |replicas, bound| vec![build_deployment("web", replicas).into(), build_pdb("web", "web", bound)];
    let template = json!({"template": {"metadata": {"labels": {"app": "web"}}}});
    let cron_job = build_object("batch/v1", "CronJob", "report", json!({"jobTemplate": {"spec": template}}));
    let autoscaler =
        json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2, "maxReplicas": 9});
    let without_replicas = vec![
        build_deployment("web", 1).with(json!({"spec": {"replicas": null}})).into(),
        build_object("autoscaling/v2", "HorizontalPodAutoscaler", "web", autoscaler),
        build_pdb("web", "web", json!({"minAvailable": 1})),
    ];
    let one = || json!({"maxUnavailable": 1});
    let database = build_object("postgresql.example.com/v1", "Cluster", "db", json!({"instances": 3}));
    vec![
        (vec![build_deployment("web", 3).into()], &[("pdb-missing", "kind: DisruptionGuard")]),
        (vec![build_deployment("web", 0).into()], &[]),
        (add_guard([build_deployment("web", 3)]), &[]),
        (under(3, one()), &[]),
        (under(3, json!({"minAvailable": "80%"})), &[("pdb-blocks", "2.4, which rounds up to 3")]),
        (under(3, json!({"maxUnavailable": 0})), &[("pdb-blocks", "maxUnavailable: 0")]),
        (without_replicas, &[]),
        (under(10, json!({"minAvailable": 1})), &[("pdb-too-loose", "lets 9 be evicted")]),
        (under(3, json!({"minAvailable": 1, "maxUnavailable": 1})), &[("pdb-invalid", "both"), ("pdb-missing", "")]),
        ([under(3, one()), vec![build_pdb("again", "web", one())]].concat(), &[("pdb-overlap", "again, web")]),
        ([under(3, one()), vec![build_pdb("db", "db", one())]].concat(), &[("pdb-matches-nothing", "")]),
        ([under(3, one()), vec![build_pdb("db", "db", one()), database]].concat(), &[]),
        ([under(3, one()), vec![cron_job.clone()]].concat(), &[("pdb-uncountable-pods", "pod-template-hash")]),
        (add_guard([build_deployment("web", 3).into(), cron_job]), &[]),
    ]
}

fn list_singleton_cases() -> Vec<Case> {
    let volume =
        || build_deployment("db", 1).pod_spec(json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}));
    let quota = |pods: u32| build_object("v1", "ResourceQuota", "team", json!({"hard": {"pods": pods}}));
    let grace = merge_patch(
        build_pool(json!(null)),
        json!({"spec": {"template": {"spec": {"terminationGracePeriod": "24h"}}}}),
    );
    vec![
        (vec![build_deployment("web", 1).into()], &[("singleton-unprotected", "run two replicas")]),
        (add_guard([build_deployment("web", 1)]), &[]),
        (add_guard([volume()]), &[("singleton-unprotected", "volume claim|singletons: Pin")]),
        (
            add_guard([build_deployment("db", 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}}))]),
            &[("singleton-unprotected", "rollout strategy")],
        ),
        (vec![volume().into(), build_guard(json!({"singletons": "Pin"}))], &[]),
        (vec![volume().into(), build_guard(json!({"singletons": "Allow"}))], &[]),
        (vec![volume().into(), build_guard(json!({"singletons": "Pin"})), grace], &[("pin-defeated", "")]),
        (add_guard([build_deployment("web", 1).into(), quota(1)]), &[("quota-no-surge-room", "quota team")]),
        (add_guard([build_deployment("web", 1).into(), quota(2)]), &[]),
    ]
}

fn list_workload_cases() -> Vec<Case> {
    let placed = |replicas, nodes: &[&str]| {
        add_guard(
            [
                build_running_workload(build_deployment("web", replicas), nodes),
                ["a1", "a2", "b1"].map(build_node).into(),
            ]
            .concat(),
        )
    };
    let container = |change| Value::from(build_deployment("web", 2).container(change));
    let term = json!({"podAffinityTerm": {"topologyKey": "kubernetes.io/hostname"}});
    let apart = json!({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let local = merge_patch(build_service("web"), json!({"spec": {"externalTrafficPolicy": "Local"}}));
    let silenced = json!({"metadata": {"annotations": {"disruptionguard.dev/ignore": "no-prestop, no-spread"}}});
    vec![
        (add_guard([Workload::deployment("shop", "web", 2)]), &[("no-spread", "topologySpreadConstraints")]),
        (add_guard([Workload::deployment("shop", "web", 2).with(silenced)]), &[]),
        (placed(2, &["a1", "b1"]), &[]),
        (placed(2, &["a1", "a1"]), &[("replicas-on-one-node", "node a1")]),
        (placed(2, &["a1", "a2"]), &[("replicas-in-one-zone", "zone-a")]),
        (placed(4, &["a1", "a1", "a2", "b1"]), &[("spread-skewed", "rollout restart deployment/web")]),
        (add_guard([build_deployment("web", 3).pod_spec(apart.clone())]), &[]),
        (add_guard([build_deployment("web", 12).pod_spec(apart)]), &[("soft-spread-blocks-consolidation", "")]),
        (add_guard([container(json!({"readinessProbe": null, "lifecycle": null}))]), &[]),
        (add_guard([container(json!({"readinessProbe": null})), build_service("web")]), &[("no-readiness-probe", "")]),
        (add_guard([container(json!({"lifecycle": null})), build_service("web")]), &[("no-prestop", "")]),
        (add_guard([container(json!({"livenessProbe": {}}))]), &[("no-startup-probe", "30s")]),
        (add_guard([container(json!({"livenessProbe": {"initialDelaySeconds": 60}}))]), &[]),
        (add_guard([container(json!({"resources": null}))]), &[("no-requests", "")]),
        (add_guard([container(json!({"resources": {"requests": null, "limits": {"cpu": 1}}}))]), &[]),
        (add_guard([build_deployment("web", 2).into(), local]), &[("node-local-traffic", "Deployment web")]),
    ]
}

fn list_other_cases() -> Vec<Case> {
    let behavior = json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}});
    let scaled = json!({"scaleTargetRef": {"name": "web"}, "advanced": {"horizontalPodAutoscalerConfig": behavior}});
    let webhook = |replicas, policy: &str| {
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]});
        let client = json!({"service": {"namespace": "shop", "name": "mesh"}});
        let hooks =
            json!({"webhooks": [{"name": "inject", "failurePolicy": policy, "rules": [rule], "clientConfig": client}]});
        let configuration =
            build_object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mesh", json!(null));
        add_guard([build_deployment("mesh", replicas).into(), build_service("mesh"), merge_patch(configuration, hooks)])
    };
    let web = |spec| vec![build_deployment("web", 2).into(), build_guard(spec)];
    let spare = build_guard(json!({"headroom": [{"size": 2}]}));
    let class = merge_patch(
        build_object("scheduling.k8s.io/v1", "PriorityClass", "batch", json!(null)),
        json!({"value": 5, "preemptionPolicy": "Never"}),
    );
    let nightly = |name: &str, from: &str, to: &str| {
        let spec = json!({"timeZone": "UTC", "maintenanceWindows": [{"from": from, "to": to}]});
        disruption_guard_e2e::guard(name, name, spec)
    };
    let silenced = json!({"metadata": {"annotations": {"disruptionguard.dev/ignore": "guard-invalid"}}});
    vec![
        (
            add_guard([
                build_deployment("web", 2).into(),
                build_object("keda.sh/v1alpha1", "ScaledObject", "queue", scaled),
            ]),
            &[("hpa-no-stabilization", "ScaledObject queue")],
        ),
        (webhook(2, "Fail"), &[("webhook-single-point", "has 2 replicas")]),
        (webhook(3, "Fail"), &[]),
        (webhook(2, "Ignore"), &[]),
        (
            vec![build_deployment("web", 2).pod_spec(json!({"priorityClassName": "batch"})).into(), class, spare],
            &[("headroom-ineffective", "preemptionPolicy: Never")],
        ),
        (web(json!({"timeZone": "Asia/Soul"})), &[("guard-invalid", "spec.timeZone")]),
        (web(json!({"blackout": []})), &[("guard-invalid", "write blackouts")]),
        (
            vec![merge_patch(build_guard(json!({"brake": {"node": 1}})), silenced)],
            &[("guard-invalid", "spec.brake.node")],
        ),
        (web(json!({"brake": {"within": "2h"}})), &[("guard-over-limit", "at most 1h")]),
        (
            vec![build_pool(json!(null)), nightly("a", "1:00", "2:00"), nightly("b", "4:00", "5:00")],
            &[("guard-over-limit", "never meet")],
        ),
        (
            add_guard([build_deployment("web", 2).into(), disruption_guard_e2e::guard("shop", "x", json!({}))]),
            &[("guard-overlap", "guard shop, which takes precedence")],
        ),
        (
            web(json!({"selector": {"matchLabels": {"app": "wbe"}}})),
            &[("pdb-missing", ""), ("guard-matches-nothing", "")],
        ),
    ]
}

fn list_verdict_cases() -> Vec<Case> {
    let annotate = |replicas, key, value| Value::from(build_deployment("web", replicas).pod_annotation(key, value));
    let patch_template = |spec| merge_patch(build_pool(json!(null)), json!({"spec": {"template": {"spec": spec}}}));
    let grace_pool = || patch_template(json!({"terminationGracePeriod": "1m"}));
    let with_grace =
        |seconds: u32| build_deployment("web", 2).pod_spec(json!({"terminationGracePeriodSeconds": seconds})).into();
    let with_toleration = |toleration| build_deployment("web", 2).pod_spec(json!({"tolerations": [toleration]}));
    let pinned = json!({"annotations": {DO_NOT_DISRUPT: "true"}});
    let daemon_set = build_object("apps/v1", "DaemonSet", "agent", json!({"template": {"metadata": pinned}}));
    let failure =
        json!({"type": "ReplicaFailure", "status": "True", "message": "failed calling webhook \"mesh.example.com\""});
    let ip_targets = json!({"metadata": {"annotations": {"alb.ingress.kubernetes.io/target-type": "ip"}}});
    let freezes = json!({"freezes": [{"id": "f1", "by": "", "why": "", "start": get_time_at_minute(-90), "end": get_time_at_minute(-30)}]});
    let frozen = json!({"metadata": {"annotations": {"disruptionguard.dev/orders": freezes.to_string()}}});
    let taken_over = json!({"metadata": {"annotations": {"disruptionguard.dev/taken-over-by": "kubectl"}}});
    let expired_lease = build_object("coordination.k8s.io/v1", "Lease", "disruption-guard", json!({}));
    vec![
        (
            vec![build_deployment("web", 3).into(), build_guard(json!({"mode": "Observe"}))],
            &[("pdb-missing", "only observes|Enforce")],
        ),
        (
            vec![build_deployment("web", 4).into(), build_guard(json!({"podBudget": {"maxUnavailable": "100%"}}))],
            &[("pdb-too-loose", "lets 4 pods")],
        ),
        (add_guard([with_toleration(json!({"operator": "Exists"}))]), &[("drain-bypassed", "karpenter.sh/disrupted")]),
        (add_guard([with_toleration(json!({"key": "gpu", "operator": "Exists"}))]), &[]),
        (add_guard([with_grace(60), grace_pool()]), &[("drain-bypassed", "terminationGracePeriod of 1m")]),
        (add_guard([with_grace(30), grace_pool()]), &[]),
        (add_guard([annotate(2, DO_NOT_DISRUPT, "True")]), &[("pin-ineffective", "neither")]),
        (add_guard([annotate(2, "karpenter.sh/do-not-evict", "true")]), &[("pin-ineffective", "do-not-evict")]),
        (
            add_guard([build_deployment("web", 2).with(json!({"metadata": pinned}))]),
            &[("pin-ineffective", "own metadata")],
        ),
        (
            add_guard([annotate(1, DO_NOT_DISRUPT, "true"), patch_template(json!({"expireAfter": "720h"}))]),
            &[("pin-blocks", "expire")],
        ),
        (add_guard([annotate(1, DO_NOT_DISRUPT, "true"), patch_template(json!({"expireAfter": "Never"}))]), &[]),
        (vec![daemon_set], &[("pin-blocks", "every node")]),
        (
            add_guard([build_deployment("web", 2).with(json!({"status": {"conditions": [failure]}}))]),
            &[("pods-rejected", "mesh.example.com")],
        ),
        (
            add_guard(
                [
                    build_running_workload(build_deployment("web", 1), &["a1"]),
                    vec![merge_patch(build_service("web"), ip_targets)],
                ]
                .concat(),
            ),
            &[("no-readiness-gate", "Service web")],
        ),
        (add_guard([build_deployment("web", 1).into(), expired_lease]), &[("webhook-unreachable", "no surge")]),
        (vec![merge_patch(build_pool(json!(null)), frozen)], &[("freeze-expired", "release default")]),
        (
            add_guard([
                build_deployment("web", 3).into(),
                merge_patch(build_pdb("web-guard", "web", json!({"maxUnavailable": 1})), taken_over),
            ]),
            &[("pdb-taken-over", "kubectl")],
        ),
    ]
}

pub fn list_cases() -> Vec<Case> {
    [
        list_budget_cases(),
        list_node_cases(),
        list_pdb_cases(),
        list_singleton_cases(),
        list_workload_cases(),
        list_other_cases(),
        list_verdict_cases(),
    ]
    .concat()
}

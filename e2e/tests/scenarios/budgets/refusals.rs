//! A bad guard is refused at `kubectl apply`, with the field and the fix.

use anyhow::{Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, guard, wait_until};
use serde_json::{Value, json};

async fn ensure_refused(cluster: &Cluster, spec: &Value, field: &str, fix: &str) -> Result<()> {
    let apply = cluster.kubectl("apply --dry-run=server -f -").stdin(guard("default", "bad", spec.clone()));
    let output = apply.output().await?;
    ensure!(output.code == 1 && output.stderr.contains(field) && output.stderr.contains(fix), "{spec} got {output:#?}");
    Ok(())
}

fn build_blackout_spec(window: &Value) -> Value {
    json!({"timeZone": "UTC", "blackouts": [window]})
}

#[tokio::test]
async fn reports_field_and_fix_when_guard_is_invalid() -> Result<()> {
    let cluster = Cluster::builder().karpenter(Karpenter::Absent).start().await?;
    let two_forms = json!({"from": "9:00", "to": "18:00", "schedule": "0 0 * * *", "duration": "1h"});
    let by_the_schema = [
        (json!({"timeZone": "Asia/Seoul_City"}), "spec.timeZone", "IANA name"),
        (json!({"blackouts": [{"from": "9:00", "to": "18:00"}]}), "spec.timeZone", "set spec.timeZone"),
        (
            build_blackout_spec(&json!({"start": "2027-11-29", "end": "2027-11-25"})),
            "spec.blackouts[0].end",
            "swap them",
        ),
        (build_blackout_spec(&two_forms), "spec.blackouts[0]", "exactly one form"),
        (json!({"podBudget": {"maxUnavailable": 0}}), "spec.podBudget.maxUnavailable", "use 1 or more"),
        (json!({"brake": {"nodes": "0%"}}), "spec.brake.nodes", "use 1 or more"),
    ];
    for (spec, field, fix) in &by_the_schema {
        ensure_refused(&cluster, spec, field, fix).await?;
    }

    let _operator = cluster.start_operator().await?.supervise();
    let by_the_webhook = [
        (build_blackout_spec(&json!({"days": ["Funday"]})), "spec.blackouts[0].days", "[Mon, Tue]"),
        (
            build_blackout_spec(&json!({"start": "2027-11-25T18:00", "end": "2027-11-25T09:00"})),
            "spec.blackouts[0].end",
            "swap them",
        ),
        (
            build_blackout_spec(&json!({"schedule": "0 0 31 2 *", "duration": "1h"})),
            "spec.blackouts[0].schedule",
            "never comes",
        ),
        (json!({"brake": {"within": "soon"}}), "spec.brake.within", "1h30m"),
    ];
    for (spec, field, fix) in &by_the_webhook {
        // The API server learns of the webhook's address a moment after the operator is ready.
        wait_until("the webhook refuses it", 60, async || ensure_refused(&cluster, spec, field, fix).await.map(Some))
            .await?;
    }

    let lenient_spec = json!({
        "timeZone": "Asia/Seoul",
        "leadTime": "1h30m",
        "blackouts": [{"days": ["mon", "Tuesday"], "from": "9:00", "to": "24:00"}, {"schedule": "0 0 1 * *", "duration": "2d"}],
    });
    cluster.kubectl("apply -f -").stdin(guard("default", "good", lenient_spec)).ok().await?;
    cluster.wait_until_condition("default/good", "Ready", true).await.map(drop)
}

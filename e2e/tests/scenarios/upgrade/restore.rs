//! Recreates the objects in `format-1/` on a new cluster.
//!
//! Each file is the output of `kubectl get -o json --show-managed-fields` on a cluster that release 0.1.0 was running
//! on, except that the Secret's `ca.key` is empty. Never edit them: a new stored format gets a directory of its own.

use anyhow::{Context, Result};
use disruption_guard_e2e::{Cluster, PLACEHOLDERS, get_name, is_ready, resolve_checkout_path, wait_until};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::{MAILER_LABEL, POOL, build_workloads};
use crate::workloads::shop::{DETACHED, get_annotation, wait_until_pdbs_are_counted};

/// Creates the recorded objects, with 7 nodes and the workloads that they refer to.
pub async fn restore_cluster(cluster: &Cluster) -> Result<()> {
    // The surge was the last event before the recording.
    let recorded_at: Timestamp =
        get_annotation(&read_fixture("pod-detached")?, DETACHED).context("the pod is not detached")?.parse()?;
    // Schedules have a resolution of one minute.
    let offset = SignedDuration::from_mins(recorded_at.duration_until(Timestamp::now()).as_mins());
    let load_fixture = |name| shift_timestamps(&read_fixture(name)?, offset);

    let mut pool = load_fixture("nodepool")?;
    for budget in pool["spec"]["disruption"]["budgets"].as_array_mut().context("the pool has no budgets")? {
        if let Some(schedule) = budget["schedule"].as_str() {
            budget["schedule"] = shift_schedule(schedule, recorded_at, offset)?.into();
        }
    }
    create_object(cluster, pool).await?;
    let drained_node = cluster.add_claimed_nodes(POOL, 7).await?.remove(0);
    let change = json!({"metadata": {"labels": {MAILER_LABEL: "yes"}}, "spec": {"unschedulable": true}});
    cluster.patch("Node", &drained_node, change).await?;
    for workload in build_workloads() {
        cluster.apply(workload).await?;
    }
    for name in ["guard", "ledger", "pdb-web", "pdb-redis", "pdb-mailer", "placeholder-deployment"] {
        create_object(cluster, load_fixture(name)?).await?;
    }
    create_object(cluster, generate_ca(read_fixture("webhook-secret")?)?).await?;
    cluster.wait_until_available(PLACEHOLDERS).await?;

    let redis = wait_until("the pod of redis is Ready", 120, async || {
        Ok(cluster.list_pods("shop/redis").await?.into_iter().find(is_ready))
    })
    .await?;
    let pin = json!({"metadata": {"annotations": load_fixture("pod-pinned")?["metadata"]["annotations"]}});
    let patch = format!("patch pod {} -n shop --field-manager disruption-guard --patch", get_name(&redis));
    cluster.kubectl(&patch).arg(pin.to_string()).ok().await?;

    // A surge with no recent eviction request is cancelled, so this offset is not rounded.
    let mut pod = shift_timestamps(&read_fixture("pod-detached")?, recorded_at.duration_until(Timestamp::now()))?;
    pod["spec"]["nodeName"] = drained_node.into();
    create_object(cluster, pod).await?;
    wait_until("the detached pod and the 5 pods of web and redis are Ready", 120, async || {
        Ok(cluster.list("Pod", "shop").await?.iter().filter(|pod| is_ready(pod)).count() == 6)
    })
    .await?;
    wait_until_pdbs_are_counted(cluster).await
}

fn read_fixture(name: &str) -> Result<Value> {
    let path = resolve_checkout_path(&format!("e2e/tests/scenarios/upgrade/format-1/{name}.json"));
    Ok(serde_json::from_slice(&std::fs::read(&path).with_context(|| format!("reading {}", path.display()))?)?)
}

/// Creates `object` with its recorded `managedFields`, and with the UIDs that its owners have on this cluster.
async fn create_object(cluster: &Cluster, mut object: Value) -> Result<()> {
    let kind = object["kind"].as_str().context("the fixture has no kind")?.to_owned();
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
    let key = format!("{namespace}/{}", get_name(&object));
    let metadata = object["metadata"].as_object_mut().context("the fixture has no metadata")?;
    metadata.retain(|field, _| !["uid", "resourceVersion"].contains(&field.as_str()));
    let mut managed_fields = metadata.remove("managedFields").context("the fixture has no managedFields")?.to_string();
    for owner in metadata.get_mut("ownerReferences").and_then(Value::as_array_mut).into_iter().flatten() {
        let [owner_kind, name, recorded_uid] =
            ["kind", "name", "uid"].map(|field| owner[field].as_str().unwrap_or_default());
        let uid = cluster.get(owner_kind, &format!("{namespace}/{name}")).await?["metadata"]["uid"].take();
        managed_fields = managed_fields.replace(recorded_uid, uid.as_str().context("the owner has no UID")?);
        owner["uid"] = uid;
    }
    let status = object["status"].clone();
    cluster.create(object).await?;
    // Controllers write the status of every other kind.
    if kind == "DisruptionGuard" {
        cluster.patch_status(&kind, &key, json!({"status": status})).await?;
    }
    let managed_fields: Value = serde_json::from_str(&managed_fields)?;
    cluster.patch(&kind, &key, json!({"metadata": {"managedFields": managed_fields}})).await.map(drop)
}

/// Adds the whole seconds of `offset` to every RFC 3339 time in `object`, also within messages and nested JSON text.
fn shift_timestamps(object: &Value, offset: SignedDuration) -> Result<Value> {
    const FORMAT: &str = "%Y-%m-%dT%H:%M:%S";
    const LENGTH: usize = "2000-01-01T00:00:00".len();
    let original = object.to_string();
    let mut shifted = original.clone();
    for (start, _) in original.match_indices("20") {
        if let Some(Ok(time)) = original.get(start..start + LENGTH).map(|text| DateTime::strptime(FORMAT, text)) {
            let time = time + SignedDuration::from_secs(offset.as_secs());
            shifted.replace_range(start..start + LENGTH, &time.strftime(FORMAT).to_string());
        }
    }
    Ok(serde_json::from_str(&shifted)?)
}

/// Adds `offset` to a dated cron `schedule` in the year of `recorded_at`.
fn shift_schedule(schedule: &str, recorded_at: Timestamp, offset: SignedDuration) -> Result<String> {
    let year = TimeZone::UTC.to_datetime(recorded_at).year();
    let start = DateTime::strptime("%M %H %d %m * %Y", format!("{schedule} {year}"))?;
    Ok((start + offset).strftime("%-M %-H %-d %-m *").to_string())
}

/// Returns `secret` with a new CA, which is not due for renewal, under its recorded keys.
fn generate_ca(mut secret: Value) -> Result<Value> {
    let (key, mut params) = (KeyPair::generate()?, CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.distinguished_name.push(DnType::CommonName, "disruption-guard CA");
    let renewal_date = (Timestamp::now() + SignedDuration::from_hours(30 * 24)).strftime("%F").to_string();
    let fields =
        [("ca.crt", params.self_signed(&key)?.pem()), ("ca.key", key.serialize_pem()), ("renew-on", renewal_date)];
    for (name, text) in fields {
        *secret["data"].get_mut(name).with_context(|| format!("the Secret has no {name}"))? =
            json!(ByteString(text.into_bytes()));
    }
    Ok(secret)
}

//! `freeze` and `release` work while the operator is down, and it honours those manual actions after a restart.

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{
    Cluster, Karpenter, Pool, Workload, assert_condition_for, ensure_all, get_operator_binary, guard, wait_until,
};
use futures::future::join_all;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::run_json_command;

async fn run_command(cluster: &Cluster, line: &str) -> Result<String> {
    cluster.cli(line).await?.env("TZ", "Asia/Seoul").ok().await
}

/// Compares `printed` with `snapshot`, with times and freeze IDs redacted.
fn assert_printed(snapshot: &str, printed: &str) {
    let varying = vec![(r"(\w{3} \d+ \w{3} )?\d\d:\d\d", "[time]"), (r"\bf[0-9a-f]{5}\b", "[id]")];
    insta::with_settings!({filters => varying, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(snapshot, printed);
    });
}

async fn get_pool_status(cluster: &Cluster, pool: &str) -> Result<Value> {
    let pools = run_json_command(cluster, "status").await?["pools"].take();
    pools.as_array().into_iter().flatten().find(|one| one["name"] == pool).cloned().context("status lacks the pool")
}

/// Returns `[allowed, limitedBy]` of the Drifted budget of `pool`.
async fn get_drift_budget(cluster: &Cluster, pool: &str) -> Result<Value> {
    let drifted = &get_pool_status(cluster, pool).await?["budgets"][0];
    Ok(json!([drifted["allowed"], drifted["limitedBy"]]))
}

async fn wait_until_drift(cluster: &Cluster, pool: &str, expected: Value) -> Result<()> {
    wait_until(&format!("{pool} allows {expected}"), 240, async || {
        let found = get_drift_budget(cluster, pool).await?;
        ensure!(found == expected, "actual Drifted budget: {found}");
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn freezes_and_releases_drift_when_operator_is_down() -> Result<()> {
    let cluster = Cluster::builder().quick().pod_ready(4).start().await?;
    let mut operator = cluster.start_operator().await?;
    cluster.apply(Pool::new("default").budgets(json!([{"nodes": "1"}]))).await?;
    cluster.apply(Workload::deployment("shop", "web", 8).one_per_node()).await?;
    cluster.wait_until_available("shop").await?;
    let now = Timestamp::now();
    let sale = json!({"start": now + 24.hours(), "end": now + 30.hours()});
    cluster
        .apply(guard("shop", "shop", json!({"brake": {"nodes": 8}, "timeZone": "UTC", "blackouts": [sale]})))
        .await?;
    wait_until("the cap and the sale are written", 90, async || {
        Ok(cluster.list_our_budgets("default").await?.len() == 2)
    })
    .await?;
    operator.kill();
    let before = cluster.list_budgets("default").await?;
    let watch = cluster.spawn("watch", cluster.run(get_operator_binary().await?).words("status --watch"))?;
    wait_until("the watch has begun", 60, async || Ok(watch.read_log()?.contains("NodePool default"))).await?;

    let meter = cluster.start_meter().await?;
    cluster.trigger_drift("default").await?;
    wait_until("the drift has begun", 120, async || Ok(!meter.read().list_voluntary().is_empty())).await?;
    let printed = run_command(&cluster, "freeze --guard shop -n shop --for 2h --reason INC-1").await?;
    assert!(printed.contains("Froze default") && printed.contains("A freeze cannot stop"), "{printed}");
    let first = get_pool_status(&cluster, "default").await?["freezes"][0].take();
    assert_eq!(first["why"], "INC-1");
    assert_eq!(first["by"], cluster.kubectl("auth whoami -o jsonpath={.status.userInfo.username}").ok().await?);
    wait_until("the commands under way have ended", 120, async || Ok(meter.read().last().disrupting == 0)).await?;
    let started = meter.read().list_voluntary().len();
    assert!(started < 8, "the drift was over before the freeze");

    run_command(&cluster, "freeze --all --for 1h").await?;
    let unsure = cluster.cli("release --all").await?.output().await?;
    assert!(unsure.code == 2 && unsure.stderr.contains("--id"), "{unsure:?}");
    run_command(&cluster, &format!("release --id {}", first["id"].as_str().unwrap())).await?;
    assert_eq!(get_drift_budget(&cluster, "default").await?, json!([0, "Freeze"]));
    assert_condition_for("Karpenter takes no other node", 30, async || {
        Ok(meter.read().list_voluntary().len() == started)
    })
    .await?;
    wait_until("the watch shows it all", 60, async || {
        Ok(["a freeze", "The operator is not running"]
            .iter()
            .all(|words| watch.read_log().is_ok_and(|log| log.contains(words))))
    })
    .await?;

    run_command(&cluster, "release default").await?;
    assert_eq!(cluster.list_budgets("default").await?, before);
    assert!(
        cluster.get("NodePool", "default").await?["metadata"]["annotations"]["disruptionguard.dev/orders"].is_null()
    );
    wait_until("the drift goes on", 120, async || Ok(meter.read().list_voluntary().len() > started)).await
}

#[tokio::test]
async fn ends_holds_and_suspends_tenant_windows_on_release() -> Result<()> {
    let cluster = Cluster::builder().quick().karpenter(Karpenter::CrdsOnly).start().await?;
    let mut operator = cluster.start_operator().await?;
    let mut nodes = Vec::new();
    // The pool whose losses trip the brake sorts last, so that the test does not depend on planning order.
    for (pool, count) in [("calm", 5), ("stormy", 10)] {
        cluster.apply(Pool::new(pool).label("pool", pool).budgets(json!([]))).await?;
        nodes = cluster.add_claimed_nodes(pool, count).await?;
        cluster.apply(Workload::deployment("shop", pool, 2).on_pool(pool)).await?;
    }
    cluster.wait_until_available("shop").await?;
    cluster.apply(guard("shop", "shop", json!({"brake": {"nodes": 2, "within": "20s", "hold": "1h"}}))).await?;
    wait_until_drift(&cluster, "stormy", json!([2, "Cap"])).await?;
    cluster.kill_nodes(&nodes[..3]).await?;
    wait_until_drift(&cluster, "calm", json!([0, "Hold"])).await?;
    wait_until_drift(&cluster, "stormy", json!([0, "Hold"])).await?;
    assert_eq!(get_pool_status(&cluster, "stormy").await?["losses"][0]["cause"], "NotReady");

    operator.kill();
    let printed = run_command(&cluster, "release calm --hold").await?;
    assert!(printed.contains("hold on calm") && printed.contains("hold on stormy"), "{printed}");
    assert_ne!(get_drift_budget(&cluster, "calm").await?[0], 0);
    let calm = get_pool_status(&cluster, "calm").await?;
    assert_eq!((&calm["holds"], &calm["budgets"][0]["unwritten"]), (&json!([]), &Value::Null));
    wait_until("the other pool is open too", 240, async || Ok(get_drift_budget(&cluster, "stormy").await?[0] != 0))
        .await?;
    operator.restart().await?;
    cluster.wait_until_condition("shop/shop", "Braking", false).await?;

    let now = Timestamp::now();
    let sale = json!({"timeZone": "UTC", "blackouts": [{"start": now - 1.hour(), "end": now + 6.hours()}]});
    cluster.patch("DisruptionGuard", "shop/shop", json!({"spec": sale})).await?;
    let mut company = sale.clone();
    company["brake"] = json!({"enabled": false});
    company["nodePools"] = json!({"matchLabels": {"pool": "stormy"}});
    cluster.apply(guard("disruption-guard", "company", company)).await?;
    wait_until_drift(&cluster, "calm", json!([0, "Window"])).await?;
    operator.kill();
    run_command(&cluster, "release --all --windows --for 4h").await?;
    wait_until_drift(&cluster, "calm", json!([2, "Cap"])).await?;
    assert_eq!(get_drift_budget(&cluster, "stormy").await?, json!([0, "Window"]));
    let week = run_json_command(&cluster, "calendar").await?;
    let closed = week.as_array().unwrap().iter().find(|row| row["nodePool"] == "calm" && row["allowed"] == 0).unwrap();
    let start: Timestamp = closed["start"].as_str().unwrap().parse()?;
    assert!(now + 4.hours() <= start && start < now + 5.hours(), "{closed}");

    assert_printed("release_windows", &run_command(&cluster, "release --all --windows --for 4h").await?);
    assert_printed("freeze", &run_command(&cluster, "freeze calm --for 1h").await?);
    assert_printed("release", &run_command(&cluster, "release calm").await?);

    operator.restart().await?;
    assert_condition_for("the operator keeps the suspension", 10, async || {
        Ok(get_drift_budget(&cluster, "calm").await?[0] != 0)
    })
    .await
}

/// Runs the command lines concurrently, and fails unless all of them exit with 0.
async fn run_concurrently(cluster: &Cluster, lines: Vec<String>) -> Result<()> {
    ensure_all(join_all(lines.iter().map(async |line| run_command(cluster, line).await.map(drop))).await)
}

#[tokio::test]
async fn applies_every_freeze_and_release_when_run_concurrently() -> Result<()> {
    let cluster = Cluster::builder().quick().karpenter(Karpenter::CrdsOnly).start().await?;
    let pool = Pool::new("default").budgets(json!([{"nodes": "5"}]));
    cluster.apply(pool.clone()).await?;

    let original = cluster.get("NodePool", "default").await?["spec"].take();
    let freeze_lines = (1..=20).map(|hours| format!("freeze default --for {hours}h")).collect();
    let freeze_result = run_concurrently(&cluster, freeze_lines).await;
    let freezes = get_pool_status(&cluster, "default").await?["freezes"].take();
    let ids: Vec<_> = freezes.as_array().into_iter().flatten().filter_map(|freeze| freeze["id"].as_str()).collect();
    let release_result = run_concurrently(&cluster, ids.iter().map(|id| format!("release --id {id}")).collect()).await;
    ensure_all([freeze_result, release_result])?;
    assert_eq!(ids.len(), 20, "{freezes}");

    let stored = cluster.get("NodePool", "default").await?;
    assert_eq!(stored["spec"], original);
    assert_eq!(stored["metadata"]["annotations"]["disruptionguard.dev/orders"], Value::Null);
    // Without --force-conflicts this fails unless the original manager owns the budgets again.
    let changed = Value::from(pool.budgets(json!([{"nodes": "3"}])));
    cluster.kubectl("apply --server-side --field-manager e2e -f -").stdin(changed).ok().await.map(drop)
}

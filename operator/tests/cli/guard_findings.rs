//! The findings in a guard's status that depend on time or on the operator's watches.

use disruption_guard_crds::status::FindingStatus;
use disruption_guard_engine::{
    Engine, InputEvent,
    analysis::status::compute_status_update,
    cache::{Kind, WatchFailure, WatchState},
    policy::pool::plan_pool,
    time::ClockSnapshot,
};
use serde_json::{Value, json};

use crate::{finding_cases::list_node_cases, objects::*};

fn handle_event(engine: &mut Engine, event: InputEvent, minutes: i64) {
    engine.handle_event(event, ClockSnapshot { wall: get_time_at_minute(minutes).into(), ..ClockSnapshot::default() });
}

fn apply_object(engine: &mut Engine, object: &Value, minutes: i64) {
    let kind =
        Kind::from_api_version_and_kind(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap())
            .unwrap();
    handle_event(engine, InputEvent::ObjectUpdated(kind, kind.decode_json(&object.to_string())), minutes);
}

fn build_engine(objects: impl IntoIterator<Item = Value>) -> Engine {
    let mut engine = Engine::new("disruption-guard");
    objects.into_iter().for_each(|object| apply_object(&mut engine, &object, 0));
    engine
}

fn list_findings(engine: &Engine, minutes: i64) -> Vec<FindingStatus> {
    let (context, shop) = (engine.get_context(get_time_at_minute(minutes).into()), &engine.cache().namespaces["shop"]);
    let plans: Vec<_> = engine.cache().pools.values().map(|pool| (pool.as_ref(), plan_pool(&context, pool))).collect();
    let pools: Vec<_> = plans.iter().map(|(pool, plan)| (*pool, plan)).collect();
    compute_status_update(&context, shop, &shop.guards[0], &pools, None).status.findings
}

fn list_codes(engine: &Engine, minutes: i64) -> Vec<String> {
    list_findings(engine, minutes).into_iter().map(|finding| finding.code).collect()
}

#[test]
fn reports_flapping_for_half_an_hour_when_replicas_oscillate() {
    for (history, expected) in [([8, 22, 10, 25, 9], vec!["hpa-flapping"]), ([8, 14, 25, 14, 8], vec![])] {
        let mut engine = build_engine([build_guard(json!({}))]);
        for (minutes, replicas) in (0..).zip(history) {
            apply_object(&mut engine, &build_deployment("web", replicas).into(), minutes);
        }
        assert_eq!(list_codes(&engine, 5), expected);
        assert_eq!(list_findings(&engine, 40), []);
    }
}

#[test]
fn reports_pending_placeholder_without_its_name() {
    let annotations = json!({"disruptionguard.dev/placeholder": r#"{"guard": "shop/shop", "template": ""}"#});
    let placeholders = build_running_workload(
        build_deployment("spare", 1).with(json!({"metadata": {"annotations": annotations}})),
        &[""],
    );
    let pending = json!({"metadata": {"namespace": "disruption-guard-headroom"}, "status": build_conditions(&[("PodScheduled", "Unschedulable", 0)])});
    let placeholders = placeholders.into_iter().map(|object| merge_patch(object, pending.clone()));
    let engine = build_engine(
        placeholders.chain([build_deployment("web", 2).into(), build_guard(json!({"headroom": [{"size": 1}]}))]),
    );
    assert_eq!(list_findings(&engine, 1), []);
    assert_eq!(list_codes(&engine, 3), ["headroom-ineffective"]);
    assert!(!format!("{:?}", list_findings(&engine, 3)).contains("spare"));
}

#[test]
fn reports_failing_watch_and_unreadable_object_by_name() {
    let unreadable = merge_patch(build_deployment("broken", 2), json!({"spec": {"replicas": "private"}}));
    let mut engine = build_engine([build_deployment("web", 2).into(), build_guard(json!({})), unreadable]);
    let failure = WatchFailure { since: get_time_at_minute(0).into(), message: "could not list services".into() };
    handle_event(&mut engine, InputEvent::WatchStateChanged(Kind::Service, WatchState::Failed(failure)), 0);
    assert_eq!(list_codes(&engine, 0), ["object-unreadable"]);
    let findings = list_findings(&engine, 1);
    let names: Vec<_> = findings.iter().map(|finding| (finding.code.as_str(), finding.name.as_str())).collect();
    assert_eq!(names, [("watch-failing", "services"), ("object-unreadable", "broken")]);
    assert!(!format!("{findings:?}").contains("private"));
}

#[test]
fn keeps_findings_unchanged_at_rest() {
    for (objects, _) in list_node_cases().into_iter().filter(|(_, expected)| !expected.is_empty()) {
        let engine = build_engine(objects);
        assert_ne!(list_findings(&engine, 0), []);
        assert_eq!(list_findings(&engine, 0), list_findings(&engine, 90));
    }
}

//! What one tenant's guard may impose on a pool that it shares, and on the operator.

use std::sync::Arc;

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    analysis::findings::Code,
    cache::Kind,
    effect::compute_timeline,
    policy::admission::{AdmissionDecision, AdmissionRequest, AdmissionResponse},
    storage::{Key, MAX_BUDGETS},
    time::{DAY, MINUTE, Span, Spans},
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, HOUR, SECOND, Setup, parse_time},
    holds::add_second_pool,
};

const PLATFORM_GUARD: &str = "disruption-guard/platform";

fn build_blackout_spec(window: &Value) -> Value {
    json!({"timeZone": "UTC", "leadTime": "0s", "blackouts": [window]})
}

/// Adds the guard `blog/blog`, whose pod shares node 0.
fn add_second_tenant(fixture: &mut Fixture, spec: &Value) {
    fixture.apply_pod("blog/blog", 0, true);
    fixture.apply_guard("blog/blog", spec);
}

#[test]
fn trips_only_brake_of_guard_whose_pods_are_pending() {
    for (is_brake_enabled, expected_guards) in [(false, vec![]), (true, vec![Key::new("shop", "shop")])] {
        let mut fixture = Fixture::guarded(30, &json!({"brake": {"enabled": is_brake_enabled}}));
        add_second_tenant(&mut fixture, &json!({}));
        add_second_pool(&mut fixture, "blog/blog");
        (0..20).for_each(|index| fixture.apply_unschedulable_pod(&index.to_string()));
        fixture.run_for(MINUTE * 2);
        fixture.remove_claim(1);
        let guards: Vec<_> = fixture.reconcile_holds().into_iter().flat_map(|hold| hold.guards).collect();
        assert_eq!(guards, expected_guards);
        assert_eq!(fixture.reconcile_drift_budget(), Some(if is_brake_enabled { 0 } else { 5 }));
        assert_eq!(fixture.get_pool_budget("second", Reason::Drifted, fixture.now), Some(1));
    }
}

/// For 30 days, calls `edit` and reconciles every four hours and whenever the budget for Drifted changes. Returns the
/// spans in which that budget was not zero.
fn record_open_spans(fixture: &mut Fixture, edit: Setup) -> Spans {
    let (end, mut open) = (fixture.now + DAY * 30, Vec::new());
    while fixture.now < end {
        edit(fixture);
        fixture.reconcile();
        let range = Span::new(fixture.now, fixture.now + HOUR * 4);
        let step =
            compute_timeline(&fixture.list_stored_limits("default", range), Reason::Drifted, range).next().unwrap();
        open.extend((step.allowed != Some(0)).then_some(step.span));
        fixture.advance_clock(step.span.length());
    }
    open.into_iter().collect()
}

#[test]
fn keeps_pool_open_for_open_for_in_any_closed_for() {
    fn close_every_day(fixture: &mut Fixture) {
        fixture.apply_guard("shop", &build_blackout_spec(&json!({"from": "00:00", "to": "24:00"})));
    }
    let move_dates: Setup = |fixture| {
        fixture.apply_guard("shop", &build_blackout_spec(&json!({"start": fixture.now, "end": fixture.now + DAY * 5})));
    };
    let leave_one_minute: Setup =
        |fixture| fixture.apply_guard("shop", &build_blackout_spec(&json!({"from": "00:01", "to": "00:00"})));
    let split_day: Setup = |fixture| {
        fixture.apply_guard("shop", &build_blackout_spec(&json!({"from": "00:00", "to": "12:00"})));
        add_second_tenant(fixture, &build_blackout_spec(&json!({"from": "12:00", "to": "24:00"})));
    };
    let restart_engine: Setup = |fixture| {
        close_every_day(fixture);
        fixture.restart_engine();
    };
    let test_cases: [(&str, Setup, i32, i32); 6] = [
        ("a blackout on every day", close_every_day, 2, 14),
        ("other limits", close_every_day, 6, 3),
        ("dates that keep moving", move_dates, 2, 14),
        ("a blackout from 00:01 to 00:00", leave_one_minute, 2, 14),
        ("two tenants with half a day each", split_day, 2, 14),
        ("restarts", restart_engine, 2, 14),
    ];
    for (description, edit, open_hours, closed_days) in test_cases {
        let start = parse_time("2027-01-04T00:00:00Z");
        let mut fixture = Fixture::new(start, 3);
        let limits = json!({"openFor": format!("{open_hours}h"), "closedFor": format!("{closed_days}d")});
        fixture.apply_settings(&json!({"limits": limits}));
        let open = record_open_spans(&mut fixture, edit);
        for hour in 0..(30 - closed_days) * 24 {
            let period = Span::new(start + HOUR * hour, start + HOUR * hour + DAY * closed_days);
            let total: SignedDuration = open.clip_to(period).iter().map(Span::length).sum();
            let expected = HOUR * open_hours..=HOUR * open_hours * 2 + MINUTE * closed_days;
            assert!(expected.contains(&total), "{description}: open for {total:#} in {period:?}: {open:?}");
        }
    }
}

#[test]
fn exempts_platform_guard_from_closed_for() {
    let mut fixture = Fixture::new(parse_time("2027-01-04T00:00:00Z"), 3);
    let mut spec = build_blackout_spec(&json!({"from": "00:00", "to": "24:00"}));
    spec["nodePools"] = json!({});
    fixture.apply_guard(PLATFORM_GUARD, &spec);
    assert_eq!(record_open_spans(&mut fixture, |_| {}), Spans::default());
}

#[test]
fn raises_tenants_allowance_to_finish_roll_within_max_roll_duration() {
    for (guard, claim_count, max_roll_duration, expected) in [
        ("shop/shop", 24, "24h", 1),
        ("shop/shop", 25, "24h", 2),
        ("shop/shop", 100, "24h", 5),
        ("shop/shop", 100, "100h", 1),
        (PLATFORM_GUARD, 100, "24h", 1),
    ] {
        let description = format!("{guard}, {claim_count} nodes, {max_roll_duration}");
        let mut fixture = Fixture::new(parse_time("2027-01-04T00:00:00Z"), claim_count);
        fixture.apply_settings(&json!({"limits": {"maxRollDuration": max_roll_duration}}));
        add_second_tenant(&mut fixture, &json!({}));
        let node_pools = (guard == PLATFORM_GUARD).then(|| json!({}));
        fixture.apply_guard(guard, &json!({"brake": {"nodes": 1, "within": "1h"}, "nodePools": node_pools}));
        assert_eq!(fixture.reconcile_drift_budget(), Some(expected), "{description}");
        assert_eq!(fixture.engine.plans()["default"].enforced.allowance_owner, guard.parse().ok(), "{description}");
        assert_eq!(fixture.wait_for_finding(guard, Code::GuardOverLimit).is_some(), expected > 1, "{description}");
        assert_eq!(fixture.wait_for_finding("blog/blog", Code::GuardOverLimit), None, "{description}");
    }
}

#[test]
fn shares_budget_entries_between_namespaces_in_turns() {
    let dense = build_blackout_spec(&json!({"schedule": "*/10 * * * *", "duration": "1m"}));
    let daily = build_blackout_spec(&json!({"from": "09:03", "to": "09:07"}));
    for (older, newer) in [(&daily, &dense), (&dense, &daily)] {
        let mut fixture = Fixture::guarded(3, older);
        fixture.advance_clock(SECOND);
        add_second_tenant(&mut fixture, newer);
        fixture.reconcile();
        assert_eq!(fixture.read_pool("default").budgets.len(), MAX_BUDGETS);
        let daily_times = (0..7).map(|day| parse_time("2027-01-05T09:05:00Z") + DAY * day);
        let dense_times = (0..40).map(|index| fixture.now + MINUTE * 10 * index);
        for time in daily_times.chain(dense_times) {
            assert_eq!(fixture.get_budget(Reason::Drifted, time), Some(0), "at {time}");
        }
    }
}

#[test]
fn rejects_guard_with_too_many_daily_spans() {
    let blackouts = vec![json!({"schedule": "*/2 * * * *", "duration": "1m"}); 64];
    let spec = json!({"timeZone": "UTC", "leadTime": "0s", "blackouts": blackouts});
    let mut fixture = Fixture::guarded(3, &spec);
    let request =
        AdmissionRequest::Guard { object: fixture.get_object(Kind::Guard, "shop").clone(), old_object: Value::Null };
    let decision = fixture.engine.review_admission(&request, fixture.read_clock());
    assert!(
        matches!(decision, AdmissionDecision::Respond(AdmissionResponse::Deny(text)) if text.contains("720 separate spans"))
    );

    // The webhook fails open, so such a guard can be stored regardless.
    assert!(fixture.wait_for_finding("shop", Code::GuardInvalid).is_some());
    assert_eq!(fixture.read_pool("default").budgets.len(), 1);
}

#[test]
fn frees_window_cache_with_its_guard() {
    let test_cases: [(&str, Setup, bool); 5] = [
        ("a write of status", |fixture| _ = fixture.wait_for_status("shop"), false),
        ("a relist", |fixture| fixture.relist(Kind::Guard), false),
        ("a deletion", |fixture| fixture.remove(Kind::Guard, "shop"), true),
        ("an edit", |fixture| fixture.apply_guard("shop", &json!({})), true),
        ("the next day", |fixture| fixture.advance_clock(DAY), true),
    ];
    for (description, setup, is_freed) in test_cases {
        let mut fixture =
            Fixture::guarded(3, &build_blackout_spec(&json!({"schedule": "*/10 * * * *", "duration": "1m"})));
        let guard = &fixture.engine.cache().list_guards_in("shop")[0];
        let spans = Arc::downgrade(&fixture.engine.get_context(fixture.now).get_closed_spans(guard));
        setup(&mut fixture);
        fixture.reconcile();
        fixture.effects.clear();
        assert_eq!(spans.strong_count() == 0, is_freed, "{description}");
    }
}

//! The entries of a freeze, while it lasts and after it has ended.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    analysis::findings::Code,
    policy::pool::manual_actions::{add_freeze, remove_freeze},
    storage::ManualAction,
    time::DAY,
};
use serde_json::json;

use crate::fixture::{Fixture, HOUR, Setup};

/// Freezes the pool for two hours, as the command does.
fn freeze_pool(fixture: &mut Fixture, id: &str) {
    let (start, end) = (fixture.now, fixture.now + HOUR * 2);
    let freeze = ManualAction { id: id.into(), by: "ops".into(), why: String::new(), start, end };
    fixture.write_entries("default", add_freeze(&fixture.read_pool("default"), &freeze).unwrap());
}

#[test]
fn keeps_allowance_when_freeze_ends() {
    let mut fixture = Fixture::guarded(30, &json!({}));
    freeze_pool(&mut fixture, "a");
    assert_eq!(fixture.reconcile_drift_budget(), Some(0));
    assert_eq!(fixture.get_budget(Reason::Drifted, fixture.now + HOUR * 2), Some(6));
}

/// A schedule has no year, so an entry that stays would close the pool on the same date of the next one.
#[test]
fn removes_entry_of_ended_freeze() {
    let run_release: Setup =
        |fixture| fixture.write_entries("default", remove_freeze(&fixture.read_pool("default"), None, fixture.now));
    let test_cases: [(&str, Setup, bool); 4] = [
        ("nothing runs", |_| {}, false),
        ("the operator runs", |fixture| _ = fixture.reconcile(), true),
        ("another freeze", |fixture| freeze_pool(fixture, "b"), true),
        ("a release", run_release, true),
    ];
    for (description, setup, is_removed) in test_cases {
        let mut fixture = Fixture::guarded(30, &json!({}));
        let next_year = fixture.now + DAY * 365 + HOUR;
        freeze_pool(&mut fixture, "a");
        fixture.advance_clock(DAY);
        setup(&mut fixture);
        let expected = if is_removed { 6 } else { 0 };
        assert_eq!(fixture.get_budget(Reason::Drifted, next_year), Some(expected), "{description}");
        assert_eq!(fixture.has_finding(Code::FreezeExpired), !is_removed, "{description}");
    }
}

#[test]
fn keeps_one_entry_when_freezes_repeat_without_operator() {
    let mut fixture = Fixture::guarded(30, &json!({"brake": {"enabled": false}}));
    for index in 0..60 {
        freeze_pool(&mut fixture, &index.to_string());
        assert_eq!(
            (fixture.read_pool("default").budgets.len(), fixture.get_budget(Reason::Empty, fixture.now)),
            (1, Some(0))
        );
        fixture.advance_clock(DAY);
    }
}

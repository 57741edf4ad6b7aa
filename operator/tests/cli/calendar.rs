//! The calendar's intervals, for budgets and windows that people have got wrong.

use serde_json::{Value, json};

use crate::{objects::*, run_on};

/// Each step for one reason, as its start and what it allows.
fn list_steps(flags: &str, reason: &str, objects: &[Value]) -> Vec<String> {
    let rows = run_on(&format!("calendar -o json {flags}"), objects).rows();
    let rows = rows.iter().filter(|row| row["reason"] == reason);
    rows.map(|row| format!("{} {}", &row["start"].as_str().unwrap()[5..16], row["allowed"])).collect()
}

#[test]
fn reads_empty_budgets_as_unlimited_and_omitted_as_ten_percent() {
    assert_eq!(list_steps("", "Empty", &[build_pool(json!([]))]), ["03-08T03:00 null"]);
    assert_eq!(list_steps("--nodes 31", "Empty", &[build_pool(json!(null))]), ["03-08T03:00 4"]);
}

#[test]
fn closes_pool_until_last_overlapping_hit_ends() {
    let budget = json!([{"nodes": "0", "reasons": ["Underutilized"], "schedule": "0 3-6 * * *", "duration": "3h"}]);
    let found = list_steps("--from 2027-03-08 --days 1", "Underutilized", &[build_pool(budget)]);
    assert_eq!(found, ["03-08T00:00 null", "03-08T03:00 0", "03-08T09:00 null"]);
}

#[test]
fn closes_every_reason_when_schedule_is_invalid() {
    let budget = json!([{"nodes": "5", "reasons": ["Drifted"], "schedule": "0 0 * * sat-sun", "duration": "1h"}]);
    assert_eq!(list_steps("", "Empty", &[build_pool(budget)]), ["03-08T03:00 0"]);
}

#[test]
fn applies_cap_and_blackouts_across_daylight_saving() {
    let spec = json!({"timeZone": "Europe/Berlin", "leadTime": "0s", "blackouts": [{"from": "9:00", "to": "17:00"}]});
    let objects = [build_pool(json!([])), build_guard(spec)];
    let expected = ["03-26T23:00 6", "03-27T08:00 0", "03-27T16:00 6", "03-28T07:00 0", "03-28T15:00 6"];
    assert_eq!(list_steps("--from 2027-03-27 --days 2 --nodes 30", "Drifted", &objects), expected);
    assert_eq!(list_steps("", "Empty", &objects), ["03-08T03:00 null"]);
}

#[test]
fn includes_distant_blackout_of_observing_guard_only_with_flag() {
    let window = json!({"start": "2027-12-24", "end": "2028-01-02"});
    let spec = json!({"mode": "Observe", "brake": {"enabled": false}, "timeZone": "UTC", "blackouts": [window]});
    let objects = [build_guard(spec)];
    assert_eq!(list_steps("--days 366", "Drifted", &objects), ["03-08T03:00 null"]);
    let expected = ["03-08T03:00 null", "12-23T23:40 0", "01-03T00:00 null"];
    assert_eq!(list_steps("--days 366 --observed", "Drifted", &objects), expected);
}

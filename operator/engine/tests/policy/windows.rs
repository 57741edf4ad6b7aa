//! The entries that are written close exactly the time that the windows mean.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    analysis::findings::Code,
    effect::compute_timeline,
    time::{DAY, MINUTE, Span, Timestamp},
};
use jiff::{
    ToSpan,
    civil::{DateTime, Time},
    tz::TimeZone,
};
use proptest::{prelude::*, sample, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::fixture::{Fixture, HOUR, parse_time};

fn create_fixture(now: Timestamp, zone: &str, mut spec: Value) -> Fixture {
    json_patch::merge(&mut spec, &json!({"timeZone": zone, "brake": {"enabled": false}}));
    let mut fixture = Fixture::new(now, 3);
    fixture.apply_guard("shop", &spec);
    fixture.reconcile();
    fixture
}

fn create_blackout(now: &str, zone: &str, window: &Value) -> Fixture {
    create_fixture(parse_time(now), zone, json!({"leadTime": "0s", "blackouts": [window]}))
}

/// The spans that the stored entries close to drift in the next `day_count` days, in the local time of `zone`.
fn list_closures(fixture: &Fixture, zone: &str, day_count: i32) -> Vec<String> {
    let range = Span::new(fixture.now, fixture.now + DAY * day_count);
    let format_time = |time: Timestamp| time.in_tz(zone).unwrap().strftime("%m-%d %R").to_string();
    let stored = fixture.list_stored_limits("default", range);
    let steps = compute_timeline(&stored, Reason::Drifted, range).filter(|step| step.allowed == Some(0));
    steps.map(|step| format!("{} to {}", format_time(step.span.start), format_time(step.span.end))).collect()
}

#[test]
fn keeps_local_times_over_both_clock_changes() {
    for (now, days) in
        [("2027-03-27T00:00:00Z", ["03-27", "03-28", "03-29"]), ("2027-10-30T00:00:00Z", ["10-30", "10-31", "11-01"])]
    {
        let fixture = create_blackout(now, "Europe/Berlin", &json!({"from": "09:00", "to": "17:00"}));
        assert_eq!(list_closures(&fixture, "Europe/Berlin", 3), days.map(|day| format!("{day} 09:00 to {day} 17:00")));
    }
}

#[test]
fn moves_start_in_skipped_hour_to_first_valid_instant() {
    let fixture = create_blackout("2027-03-14T00:00:00Z", "America/New_York", &json!({"from": "02:30", "to": "04:00"}));
    assert_eq!(list_closures(&fixture, "America/New_York", 1), ["03-14 03:00 to 03-14 04:00"]);
}

#[test]
fn writes_blackout_across_new_year_as_one_closure_that_does_not_recur() {
    let mut fixture =
        create_blackout("2027-12-20T00:00:00Z", "UTC", &json!({"start": "2027-12-24", "end": "2028-01-02"}));
    assert_eq!(list_closures(&fixture, "UTC", 30), ["12-24 00:00 to 01-03 00:00"]);
    assert_eq!(fixture.get_budget(Reason::Empty, parse_time("2027-12-25T00:00:00Z")), None);
    fixture.advance_clock(DAY * 366);
    fixture.reconcile();
    assert_eq!(fixture.read_pool("default").budgets, []);
}

#[test]
fn closes_pool_when_blackout_overlaps_maintenance_window() {
    let spec = json!({"maintenanceWindows": [{"from": "02:00", "to": "05:00"}], "blackouts": [{"from": "04:00", "to": "06:00"}]});
    let fixture = create_fixture(parse_time("2027-01-04T00:00:00Z"), "UTC", spec);
    assert_eq!(list_closures(&fixture, "UTC", 1), ["01-04 00:00 to 01-04 02:00", "01-04 03:40 to 01-05 00:00"]);
}

#[test]
fn keeps_older_guards_window_when_maintenance_windows_are_disjoint() {
    let build_spec = |from, to| json!({"timeZone": "UTC", "maintenanceWindows": [{"from": from, "to": to}]});
    let mut fixture = create_fixture(parse_time("2027-01-04T00:00:00Z"), "UTC", build_spec("02:00", "05:00"));
    fixture.advance_clock(MINUTE * 10);
    fixture.apply_guard("newer", &build_spec("12:00", "14:00"));
    for _ in 0..20 {
        assert!(fixture.wait_for_finding("newer", Code::GuardOverLimit).unwrap().contains("never meet"));
        assert_eq!(fixture.wait_for_finding("shop", Code::GuardOverLimit), None);
        let budgets = [3, 13].map(|hours| fixture.get_budget(Reason::Drifted, fixture.now + HOUR * hours));
        assert_eq!(budgets, [Some(1), Some(0)], "at {}", fixture.now);
        fixture.advance_clock(DAY);
    }
}

const ZONES: [&str; 7] = [
    "UTC",
    "Asia/Seoul",
    "Asia/Kathmandu",
    "Europe/Berlin",
    "America/New_York",
    "America/Santiago",
    "Australia/Lord_Howe",
];
const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DAY_MINUTES: usize = 1440;

/// Minutes after midnight, often in the hours in which clocks change.
fn generate_minutes() -> impl Strategy<Value = i32> {
    prop_oneof![0..1440, (0..16).prop_map(|quarter| quarter * 15)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The expectation is read off a wall clock, minute by minute, and shares no arithmetic with the policy.
    #[test]
    fn closes_exactly_the_minutes_of_blackout(
        zone in sample::select(&ZONES[..]),
        (day, is_near_change, early) in (0..1500, any::<bool>(), 0..7 * 1440),
        days in sample::subsequence(&DAYS[..], 1..=7),
        (from, to, lead, is_cron) in (generate_minutes(), generate_minutes(), 0..90_usize, any::<bool>()),
    ) {
        let clock = TimeZone::get(zone).unwrap();
        let date = parse_time("2027-01-01T00:00:00Z") + DAY * day;
        let change = clock.following(*date).next().filter(|_| is_near_change).map_or(date, |change| change.timestamp().into());
        let now = change - MINUTE * early;
        let length = if to > from { to - from } else { to + 1440 - from };
        let format_time = |minutes: i32| format!("{}:{:02}", minutes / 60, minutes % 60);
        let window = if is_cron {
            json!({"schedule": format!("{} {} * * {}", from % 60, from / 60, days.join(",")), "duration": format!("{length}m")})
        } else {
            json!({"days": days, "from": format_time(from), "to": format_time(to)})
        };
        let fixture = create_fixture(now, zone, json!({"leadTime": format!("{lead}m"), "blackouts": [window]}));

        let instants: Vec<_> = (0..).map(|minutes| now - DAY * 4 + MINUTE * minutes).take(16 * DAY_MINUTES).collect();
        let readings: Vec<_> = instants.iter().map(|instant| clock.to_datetime(**instant)).collect();
        let find_first = |reading: DateTime| readings.iter().position(|seen| *seen >= reading).unwrap();
        let find_last = |reading: DateTime| readings.iter().rposition(|seen| *seen == reading).unwrap_or_else(|| find_first(reading));
        let mut expected = vec![false; instants.len()];
        let dates = readings[2 * DAY_MINUTES].date().series(1.day()).take(11);
        for date in dates.filter(|date| days.contains(&date.strftime("%a").to_string().as_str())) {
            let start = date.to_datetime(Time::midnight()) + from.minutes();
            let end = find_last(start + length.minutes());
            let end = if is_cron || end == find_first(start) { find_last(start) + usize::try_from(length).unwrap() } else { end };
            expected[find_first(start) - lead..end].fill(true);
        }
        let stored = fixture.list_stored_limits("default", Span::new(now, now + DAY * 7));
        for (instant, is_expected) in instants.into_iter().zip(expected).skip(4 * DAY_MINUTES).take(7 * DAY_MINUTES) {
            prop_assert_eq!(stored.iter().any(|limit| limit.is_active(instant)), is_expected, "at {}", instant);
        }
    }
}

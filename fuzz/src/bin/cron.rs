//! Cron schedules: a guard accepts whatever a budget does, and daily runs are ordered and disjoint.
#![no_main]

use disruption_guard_crds::cron::Cron;
use disruption_guard_engine::time::MINUTE;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let budget = Cron::from_budget(text);
    let Ok(guard) = Cron::from_guard(text) else { return assert!(budget.is_err()) };
    assert!(budget.ok().is_none_or(|budget| budget.list_times().eq(guard.list_times())));
    let runs = guard.list_daily_runs(MINUTE);
    assert!(runs.array_windows().all(|[first, second]| first.1 < second.0));
    let minute_count: i64 = runs.iter().map(|(start, end)| (*end - *start).as_mins()).sum();
    assert_eq!(usize::try_from(minute_count), Ok(guard.list_times().count()));
    assert!(!runs.is_empty() || !guard.can_fire());
});

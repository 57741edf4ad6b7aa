//! Checks a pool's own budgets, as Karpenter evaluates them, for schedules and limits that have an unintended effect.

use disruption_guard_crds::{
    cron::Cron,
    duration,
    reason::{Reason, Reasons},
};
use jiff::{SignedDuration, tz::TimeZone};

use super::{
    Code,
    finding::{FindingList, ObjectRef},
    pools,
};
use crate::{
    analysis::text::format_count,
    cache::Pool,
    effect::{Limit, compute_timeline},
    policy::PolicyContext,
    storage::Budget,
    time::{Ambiguity, DAY, Span, floor, list_cron_spans},
};

/// A pool size at which only a budget of 100% or more allows every node to be disrupted.
const LARGE_POOL_SIZE: u32 = 1_000_000;
const MAINTENANCE_WINDOW: &str =
    "{timeZone: UTC, maintenanceWindows: [{days: [Sat], from: \"03:00\", to: \"05:00\", reasons: [Drifted]}]}";

pub(super) fn check_budgets(context: &PolicyContext, pool: &Pool, is_capped: bool, findings: &mut FindingList) {
    // A fixed week, so that the figures in a message do not move with the clock.
    let start = floor(context.now, DAY * 7);
    let build_day_span = |count| Span::new(start, start + DAY * count);
    context.requeue_at(build_day_span(7).end);
    let mut has_invalid_budget = false;
    for (index, budget) in pool.budgets.iter().enumerate().filter(|(_, budget)| !budget.is_ours()) {
        let field = format!("spec.disruption.budgets[{index}]");
        match parse_schedule(budget) {
            Ok(Some((cron, length))) => {
                check_schedule_overlap(pool, &field, &cron, length, build_day_span(35), findings);
            }
            Ok(None) => {}
            Err((consequence, fix)) => {
                has_invalid_budget = true;
                findings.add(Code::PoolBadSchedule, &ObjectRef::from_pool(pool), format!("{field} {consequence}"), fix);
            }
        }
    }
    if !has_invalid_budget {
        check_always_closed(pool, build_day_span(7), build_day_span(366), findings);
        if !is_capped {
            check_uncapped(pool, build_day_span(7), findings);
        }
    }
}

/// Parses the schedule and duration of `budget`. An error is `(consequence, fix)`.
fn parse_schedule(budget: &Budget) -> Result<Option<(Cron, SignedDuration)>, (String, String)> {
    const CLOSED_POOL_MESSAGE: &str = "Karpenter then closes the pool for every reason, at all times";
    let (text, length) = match (&budget.schedule, &budget.duration) {
        (None, None) => return Ok(None),
        (Some(text), Some(length)) => (text, length),
        _ => {
            let consequence = "has only one of schedule and duration, which the API server refuses";
            return Err((consequence.into(), "set both, like {schedule: \"0 9 * * mon-fri\", duration: 8h}".into()));
        }
    };
    let cron = Cron::from_budget(text).map_err(|error| {
        let repaired = text.to_lowercase().replace("sat-sun", "sat,sun").replace("fri-sun", "fri,sat,sun");
        let fix = match Cron::from_budget(&repaired) {
            Ok(_) => format!("schedule: {repaired:?}"),
            Err(_) => "write five fields, in UTC, with Sunday as 0 or sun, like schedule: \"0 0 * * sat,sun\"".into(),
        };
        (format!("has the schedule {text:?}, and {error}. {CLOSED_POOL_MESSAGE}"), fix)
    })?;
    let units = length.strip_suffix("0s").unwrap_or(length);
    let is_in_hours_and_minutes =
        units.ends_with(['h', 'm']) && units.chars().all(|c| matches!(c, '0'..='9' | 'h' | 'm'));
    let Some(length) = duration::parse(length).ok().filter(|_| is_in_hours_and_minutes) else {
        let minutes = duration::parse(length).map_or(480, |length| length.as_mins().max(1));
        let consequence = format!("has the duration {length:?}, and Karpenter takes only hours and minutes");
        return Err((consequence, format!("duration: {}h{}m", minutes / 60, minutes % 60)));
    };
    if !cron.can_fire() {
        let consequence =
            format!("has the schedule {text:?}, a date that never comes, which Karpenter reads as always active");
        return Err((consequence, "correct the day or the month".into()));
    }
    Ok(Some((cron, length)))
}

fn check_schedule_overlap(
    pool: &Pool,
    field: &str,
    cron: &Cron,
    length: SignedDuration,
    range: Span,
    findings: &mut FindingList,
) {
    // Adjacent firings, such as a whole Saturday and a whole Sunday, are not an overlap.
    let gap = SignedDuration::from_secs(1);
    let runs = list_cron_spans(cron, (length - gap).max(gap), &TimeZone::UTC, Ambiguity::Wide, range);
    let Some(run) = runs.list_after(range.start + DAY * 7).find(|run| run.length() > length.max(gap)) else { return };
    let (start, end) = (run.start.strftime("%H:%M"), (run.end + gap).strftime("%H:%M"));
    let effect = if run.end >= range.end {
        "all the time".into()
    } else {
        format!("from {start} to {end} UTC, which is {}", duration::format(run.length() + gap))
    };
    let length = duration::format(length);
    let (hour, minute) = cron.list_times().next().unwrap_or_default();
    findings.add(
        Code::PoolOverlappingSchedule,
        &ObjectRef::from_pool(pool),
        format!("{field} starts again before its {length} is over, so it is active {effect}. Schedules are always in UTC"),
        format!("name only the start, like schedule: \"{minute} {hour} * * *\", or use a guard's window, which has a time zone"),
    );
}

fn list_user_limits(pool: &Pool, range: Span) -> Vec<Limit> {
    pool.list_user_budgets().map(|budget| Limit::from_budget(budget, LARGE_POOL_SIZE, range)).collect()
}

fn check_always_closed(pool: &Pool, week: Span, year: Span, findings: &mut FindingList) {
    let is_closed = |limits: &[Limit], reason, range| {
        limits.iter().any(|limit| limit.allowed == 0 && limit.reasons.contains(reason) && limit.during.is_none())
            || compute_timeline(limits, reason, range).all(|step| step.allowed == Some(0))
    };
    let weekly = list_user_limits(pool, week);
    let closed = Reason::ALL.into_iter().filter(|reason| is_closed(&weekly, *reason, week));
    let closed: Reasons = closed.filter(|reason| is_closed(&list_user_limits(pool, year), *reason, year)).collect();
    let is_overridden = |limit: &Limit| {
        limit.allowed > 0 && limit.during.is_some() && limit.reasons.iter().any(|reason| closed.contains(reason))
    };
    let message = format!("its budgets allow no node to go for {closed}, at any time");
    let fix =
        format!("remove the budget of 0; to allow disruption only at set times, use a guard with {MAINTENANCE_WINDOW}");
    if weekly.iter().any(is_overridden) {
        let message = format!("{message}: the smallest active budget wins, so the scheduled one never opens the pool");
        findings.add(Code::PoolAlwaysClosed, &ObjectRef::from_pool(pool), message, fix);
    } else if closed.contains(Reason::Drifted) {
        // With no scheduled budget, the zero is intentional. A zero for consolidation alone is a normal way to disable
        // it.
        let message = format!("{message}, so nodes get patches only by expiring, which ignores budgets");
        findings.warn(Code::PoolAlwaysClosed, &ObjectRef::from_pool(pool), message, fix);
    }
}

fn check_uncapped(pool: &Pool, week: Span, findings: &mut FindingList) {
    let limits = list_user_limits(pool, week);
    let compute_unlimited_time = |reason| -> SignedDuration {
        let steps = compute_timeline(&limits, reason, week);
        steps
            .filter(|step| step.allowed.is_none_or(|allowed| allowed >= LARGE_POOL_SIZE))
            .map(|step| step.span.length())
            .sum()
    };
    let open = Reason::ALL.map(|reason| (reason, compute_unlimited_time(reason)));
    let evicts =
        |reason| reason == Reason::Drifted || reason == Reason::Underutilized && pools::is_consolidation_enabled(pool);
    if !open.iter().any(|(reason, time)| evicts(*reason) && !time.is_zero()) {
        return;
    }
    let when = open.iter().filter(|(_, time)| !time.is_zero()).map(|(reason, time)| match time {
        _ if *time == week.length() => format!("{reason} always"),
        _ => format!("{reason} for {} a week", format_count((time.as_mins() + 59) / 60, "hour")),
    });
    let message =
        format!("no budget limits {}, so Karpenter can take every node at once", when.collect::<Vec<_>>().join(", "));
    let cap = "add {nodes: \"10%\"} to spec.disruption.budgets";
    let fix = if limits.iter().any(|limit| limit.allowed > 0 && limit.during.is_some()) {
        format!(
            "a scheduled budget limits only while it is active. To allow disruption only then, use a guard's \
             maintenance window, like {MAINTENANCE_WINDOW}; or {cap}"
        )
    } else {
        format!("{cap}, or apply a guard, whose brake caps the pool")
    };
    findings.add(Code::PoolUncapped, &ObjectRef::from_pool(pool), message, fix);
}

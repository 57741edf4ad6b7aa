//! `calendar`: what each pool allows for each reason over time, from its own budgets and its guards.

use disruption_guard_crds::{
    reason::{Reason, Reasons},
    status::LimitedBy,
};
use disruption_guard_engine::{
    InputEvent,
    analysis::text::{format_count, join_truncated},
    cache::{Guard, Kind, Pool},
    effect::{Limit, TimelineStep, compute_timeline},
    policy::{
        PolicyContext,
        pool::{
            brake::{self, BrakeLimits},
            plan_pool,
        },
    },
    storage::{Key, Ledger},
    time::{ClockSnapshot, MINUTE, Span, Timestamp, floor},
};
use jiff::{
    SignedDuration, ToSpan,
    civil::{Date, DateTime},
    tz::{AmbiguousOffset, TimeZone},
};
use serde::Serialize;

use super::{
    CommandOutput, Failure, Format,
    output::{BOLD, Clock, DIM, ERROR, PLAIN, SUCCESS, TerminalOutput, WARNING},
    source::{InputSpec, Source, require_pools},
    times::{self, TimeArgument},
};

pub const EXAMPLES: &str = "\
Examples:
  disruption-guard calendar                               this week, on the current cluster
  disruption-guard calendar -f nodepool.yaml --time-zone Asia/Seoul
  disruption-guard calendar -f deploy/ --from 2027-11-22 --days 14 --nodes 40

From files, every guard applies to every pool.";

const KINDS: [Kind; 6] = [Kind::ConfigMap, Kind::Guard, Kind::Pod, Kind::Node, Kind::Claim, Kind::Pool];
/// With this many nodes, a percentage reads as itself.
const ASSUMED_NODES: u32 = 100;
const CELL: SignedDuration = SignedDuration::from_mins(30);

#[derive(Debug, clap::Args)]
pub struct Calendar {
    #[command(flatten)]
    source: Source,
    /// The start, like 2027-11-22 or 2027-11-22T09:00 [default: now]
    #[arg(long, value_name = "TIME", value_parser = TimeArgument::parse)]
    from: Option<TimeArgument>,
    /// How many days to show
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=366))]
    days: u16,
    /// The size of a pool, for percentages [default: its nodes, or 100 if it has none]
    #[arg(long, value_name = "SIZE")]
    nodes: Option<u32>,
    /// The zone to draw in [default: that of the guards' windows, or this machine's]
    #[arg(long, value_name = "ZONE", value_parser = times::parse_zone)]
    time_zone: Option<TimeZone>,
    /// Count guards that only observe, as if they enforced
    #[arg(long)]
    observed: bool,
}

struct PoolTimelines<'a> {
    pool: &'a Pool,
    size: u32,
    guards: Vec<&'a Guard>,
    /// The guard whose brake is the tightest.
    brake_owner: Option<Key>,
    steps: [Vec<TimelineStep>; 3],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    node_pool: &'a str,
    reason: Reason,
    start: Timestamp,
    end: Timestamp,
    allowed: Option<u32>,
}

impl Calendar {
    pub(super) async fn run(&self) -> Result<CommandOutput, Failure> {
        let mut input = self
            .source
            .read_input(InputSpec { kinds: &KINDS, ignores_placement: true, ..InputSpec::default() })
            .await?;
        let cache = input.engine.cache();
        if cache.pools.is_empty() && cache.is_from_manifests && cache.list_guards().next().is_some() {
            let pool =
                Kind::Pool.decode_json(r#"{"metadata": {"name": "(any)"}, "spec": {"disruption": {"budgets": []}}}"#);
            input.engine.handle_event(InputEvent::ObjectUpdated(Kind::Pool, pool), ClockSnapshot::default());
        }
        let cache = input.engine.cache();
        require_pools(cache)?;
        let invalid = cache.list_guards().flat_map(|guard| guard.problems.iter().map(move |problem| (guard, problem)));
        input.notes.extend(invalid.map(|(guard, problem)| format!("guard {} is drawn without {problem}", guard.key)));

        let zone = times::choose_zone(self.time_zone.as_ref(), cache);
        let start = self.from.as_ref().map_or(floor(self.source.get_time(), MINUTE), |from| from.to_timestamp(&zone));
        let range = Span::new(start, (&start.to_zoned(zone.clone()) + i64::from(self.days).days()).timestamp().into());
        let context = input.engine.get_context(start).with_lookahead(range.length());
        let pools = cache.pools.values().filter(|pool| self.source.includes_pool(cache, pool));
        let timelines: Vec<_> = pools.map(|pool| self.compute_timelines(&context, pool, range)).collect();
        if !self.observed && cache.list_guards().any(|guard| !cache.enforces(guard)) {
            input.notes.push("guards that only observe are left out; --observed draws them".into());
        }
        let output = match self.source.output {
            Format::Json => TerminalOutput::from_json(
                &timelines.iter().flat_map(PoolTimelines::list_rows).collect::<Vec<_>>(),
                false,
            ),
            Format::Table => render(&timelines, range, &Clock { zone, now: start }),
        };
        Ok(CommandOutput { output, code: 0, notes: input.into_notes() })
    }

    fn compute_timelines<'a>(&self, context: &PolicyContext<'a>, pool: &'a Pool, range: Span) -> PoolTimelines<'a> {
        let plan = plan_pool(context, pool);
        let guards = plan.guards.iter().filter_map(|key| context.cache.find_guard(key));
        let guards: Vec<_> = guards.filter(|guard| self.observed || context.cache.enforces(guard)).collect();
        let size = self.nodes.unwrap_or(if plan.ledger.size == 0 { ASSUMED_NODES } else { plan.ledger.size });
        // Whatever depends on the size is recomputed for this one.
        let BrakeLimits { mut limits, owner, .. } =
            brake::compute_limits(context, &guards, &Ledger { size, peaks: Vec::new(), ..plan.ledger.clone() });
        limits.extend(pool.list_user_budgets().map(|budget| Limit::from_budget(budget, size, range)));
        let dated = plan.get_limits(!self.observed).limits.iter();
        limits.extend(dated.filter(|limit| matches!(limit.source, LimitedBy::Window | LimitedBy::Freeze)).cloned());
        PoolTimelines {
            pool,
            size,
            guards,
            brake_owner: owner,
            steps: Reason::ALL.map(|reason| compute_timeline(&limits, reason, range).collect()),
        }
    }
}

impl PoolTimelines<'_> {
    fn list_rows(&self) -> impl Iterator<Item = Row<'_>> {
        Reason::ALL.into_iter().zip(&self.steps).flat_map(move |(reason, steps)| {
            steps.iter().map(move |TimelineStep { span, allowed, .. }| Row {
                node_pool: &self.pool.name,
                reason,
                start: span.start,
                end: span.end,
                allowed: *allowed,
            })
        })
    }
}

fn render(timelines: &[PoolTimelines], range: Span, clock: &Clock) -> TerminalOutput {
    let mut output = TerminalOutput::default();
    let get_date = |time: Timestamp| clock.zone.to_datetime(*time).date();
    for timeline in timelines {
        output.write(BOLD, format_args!("NodePool {}", timeline.pool.name));
        output.write(PLAIN, format_args!(" at {}", format_count(timeline.size, "node")));
        if !timeline.guards.is_empty() {
            output.write(
                PLAIN,
                format_args!(", guarded by {}", join_truncated(timeline.guards.iter().map(|guard| &guard.key))),
            );
        }
        if let Some(owner) = timeline.brake_owner.as_ref().filter(|_| timeline.guards.len() > 1) {
            output.write(PLAIN, format_args!("; the tightest brake is that of {owner}"));
        }
        output.end_line().end_line();
        for (index, steps) in timeline.steps.iter().enumerate() {
            let is_same = |other: &Vec<TimelineStep>| {
                other
                    .iter()
                    .map(|step| (step.span, step.allowed))
                    .eq(steps.iter().map(|step| (step.span, step.allowed)))
            };
            if timeline.steps[..index].iter().any(is_same) {
                continue;
            }
            let reasons: Reasons =
                Reason::ALL.into_iter().filter(|reason| is_same(&timeline.steps[*reason as usize])).collect();
            output
                .write(BOLD, format_args!("  {reasons}"))
                .write_line(PLAIN, format_args!(": {}", format_summary(steps)));
            output.write_line(DIM, format_args!("{:14}0     3     6     9     12    15    18    21    24", ""));
            for day in get_date(range.start)
                .series(1.day())
                .take_while(|day| *day <= get_date(range.end - SignedDuration::from_secs(1)))
            {
                render_day(&mut output, day, steps, &clock.zone);
            }
            output.end_line();
        }
    }
    output.write_line(
        DIM,
        format_args!(
            "Times are in {}. A cell is half an hour, and shows how many nodes may go at once:",
            clock.get_zone_name()
        ),
    );
    output.write_line(DIM, "  # none   / none for part of it   1-9 that many   + ten or more   . unlimited");
    output
}

/// The time spent at each level, tightest first.
fn format_summary(steps: &[TimelineStep]) -> String {
    let mut totals = std::collections::BTreeMap::<_, SignedDuration>::new();
    for step in steps {
        *totals.entry((step.allowed.is_none(), step.allowed)).or_default() += step.span.length();
    }
    let parts = totals.iter().map(|((_, allowed), total)| {
        let level = super::format_allowed(*allowed);
        match (total.as_hours(), total.as_mins() % 60) {
            _ if totals.len() == 1 => format!("{level} throughout"),
            (hours, 0) => format!("{level} for {hours}h"),
            (hours, minutes) => format!("{level} for {hours}h{minutes}m"),
        }
    });
    parts.collect::<Vec<_>>().join(", ")
}

fn slice_steps(steps: &[TimelineStep], span: Span) -> &[TimelineStep] {
    let steps = &steps[steps.partition_point(|step| step.span.end <= span.start)..];
    &steps[..steps.partition_point(|step| step.span.start < span.end)]
}

fn render_day(output: &mut TerminalOutput, day: Date, steps: &[TimelineStep], zone: &TimeZone) {
    let get_local_time = |cell: i32| DateTime::from(day) + CELL * cell;
    let get_instant = |cell| Timestamp::from(zone.to_timestamp(get_local_time(cell)).unwrap_or_default());
    output.write(PLAIN, day.strftime("  %a %d %b  "));
    for cell in 0..48 {
        let is_skipped =
            matches!(zone.to_ambiguous_timestamp(get_local_time(cell)).offset(), AmbiguousOffset::Gap { .. });
        let within =
            if is_skipped { &[] } else { slice_steps(steps, Span::new(get_instant(cell), get_instant(cell + 1))) };
        let (style, mark) = match (within.len(), within.iter().filter_map(|step| step.allowed).min()) {
            (0, _) => (PLAIN, ' '),
            (_, None) => (WARNING, '.'),
            (1, Some(0)) => (ERROR, '#'),
            (_, Some(0)) => (ERROR, '/'),
            (_, Some(nodes)) => (SUCCESS, char::from_digit(nodes, 10).unwrap_or('+')),
        };
        output.write(style, mark);
    }
    let day_span = Span::new(get_instant(0), get_instant(48));
    let time = |time: Timestamp| match time {
        _ if time >= day_span.end => "24:00".into(),
        _ => zone.to_datetime(*time.max(day_span.start)).strftime("%H:%M").to_string(),
    };
    let closed = slice_steps(steps, day_span).iter().filter(|step| step.allowed == Some(0));
    let closed = join_truncated(closed.map(|step| format!("{}-{}", time(step.span.start), time(step.span.end))));
    output.write_line(PLAIN, if closed.is_empty() { closed } else { format!("  closed {closed}") });
}

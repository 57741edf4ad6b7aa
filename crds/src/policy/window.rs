//! A window in exactly one of its three forms, with its zone resolved.

use std::collections::BTreeSet;

use jiff::{
    SignedDuration, ToSpan,
    civil::{Date, DateTime, Time, Weekday},
    fmt::temporal::Pieces,
    tz::TimeZone,
};

use super::{Problem, build_problem};
use crate::{cron::Cron, duration, reason::Reasons, spec};

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub name: String,
    pub form: Form,
    pub zone: TimeZone,
    pub reasons: Reasons,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// `from` and `to` count wall-clock time from the midnight that starts the day; `to` is the later.
    Daily {
        days: Vec<Weekday>,
        from: SignedDuration,
        to: SignedDuration,
        except: BTreeSet<Date>,
    },
    Cron {
        schedule: Cron,
        duration: SignedDuration,
    },
    Once {
        start: LocalTime,
        end: LocalTime,
    },
}

/// A local date and time. Near a daylight saving transition it may map to two instants, or to none.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalTime {
    pub clock: DateTime,
    pub zone: TimeZone,
}

const DAY: SignedDuration = SignedDuration::from_hours(24);

impl Window {
    pub(super) fn parse(spec: &spec::Window, path: &str, zone: TimeZone) -> Result<Self, Problem> {
        let is_daily = spec.days.is_some() || spec.from.is_some() || spec.to.is_some() || spec.except.is_some();
        let form = match (is_daily, (&spec.schedule, &spec.duration), (&spec.start, &spec.end)) {
            (true, (None, None), (None, None)) => Form::parse_daily(spec)?,
            (false, (Some(schedule), Some(length)), (None, None)) => Form::parse_cron(schedule, length)?,
            (false, (None, None), (Some(start), Some(end))) => Form::parse_once(start, end, &zone)?,
            _ => {
                return Err(build_problem(
                    "a window has exactly one form: keep days/from/to, or schedule/duration, or start/end",
                ));
            }
        };
        let reasons = match spec.reasons.as_deref() {
            None => Reasons::EVICTING,
            Some([]) => {
                return Err(Problem::new("reasons", "an empty list matches nothing; omit it, or name a reason"));
            }
            Some(reasons) => reasons.iter().copied().collect(),
        };
        Ok(Self { name: spec.name.clone().unwrap_or_else(|| path.into()), form, zone, reasons })
    }
}

impl Form {
    /// Returns the number of disjoint spans that start on a day on which the window occurs.
    pub(super) fn count_daily_spans(&self) -> usize {
        match self {
            Self::Cron { schedule, duration } => schedule.list_daily_runs(*duration).len(),
            Self::Daily { .. } | Self::Once { .. } => 1,
        }
    }

    fn parse_daily(spec: &spec::Window) -> Result<Self, Problem> {
        let (from, to) = match (&spec.from, &spec.to) {
            (Some(from), Some(to)) => (parse_time_of_day("from", from)?, parse_time_of_day("to", to)?),
            (None, None) => (SignedDuration::ZERO, DAY),
            _ => return Err(build_problem("set both from and to, or neither for whole days")),
        };
        if from == DAY {
            return Err(Problem::new("from", "24:00 ends a day; start the next one at 00:00"));
        }
        let days = match spec.days.as_deref() {
            None => Weekday::Monday.cycle_forward().take(7).collect(),
            Some([]) => return Err(Problem::new("days", "an empty list means never; omit it for all days")),
            Some(days) => days.iter().map(|day| parse_weekday(day)).collect::<Result<_, _>>()?,
        };
        let except = spec.except.iter().flatten().map(|date| {
            date.trim().parse().map_err(|_| Problem::new("except", format!("{date:?} is not a date like 2027-03-01")))
        });
        Ok(Self::Daily {
            days,
            from,
            to: if to > from { to } else { to + DAY },
            except: except.collect::<Result<_, _>>()?,
        })
    }

    fn parse_cron(schedule: &str, length: &str) -> Result<Self, Problem> {
        let schedule = Cron::from_guard(schedule).map_err(|error| Problem::new("schedule", error))?;
        if !schedule.can_fire() {
            return Err(Problem::new("schedule", "that date never comes; check the day and the month"));
        }
        let duration = duration::parse(length).map_err(|error| Problem::new("duration", error))?;
        if !(SignedDuration::from_mins(1)..=DAY * 366).contains(&duration) {
            return Err(Problem::new("duration", "use a length from 1m to 366d"));
        }
        Ok(Self::Cron { schedule, duration })
    }

    fn parse_once(start: &str, end: &str, zone: &TimeZone) -> Result<Self, Problem> {
        let (start, end) = (parse_local_time("start", start, 0, zone)?, parse_local_time("end", end, 1, zone)?);
        let to_timestamp = |time: &LocalTime| time.zone.to_timestamp(time.clock).ok();
        if to_timestamp(&end) <= to_timestamp(&start) {
            return Err(Problem::new("end", "end is not after start: swap them, or correct the year"));
        }
        Ok(Self::Once { start, end })
    }
}

pub(super) fn parse_zone(name: &str) -> Result<TimeZone, Problem> {
    let known = TimeZone::get(name.trim()).ok().filter(|zone| !zone.is_unknown());
    known.ok_or_else(|| {
        build_problem(format!("unknown time zone {name:?}; use an IANA name such as Asia/Seoul, Europe/Berlin or UTC"))
    })
}

fn parse_weekday(text: &str) -> Result<Weekday, Problem> {
    let normalized = text.trim().to_lowercase();
    let names = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let found = Weekday::Monday
        .cycle_forward()
        .zip(names)
        .find(|(_, name)| normalized.len() >= 2 && name.starts_with(&normalized));
    found
        .map(|(day, _)| day)
        .ok_or_else(|| Problem::new("days", format!("{text:?} is not a day; list each, like [Mon, Tue]")))
}

fn parse_time_of_day(field: &str, text: &str) -> Result<SignedDuration, Problem> {
    match text.trim() {
        "24:00" => Ok(DAY),
        normalized => Time::strptime("%H:%M", normalized)
            .map(|time| time.duration_since(Time::midnight()))
            .map_err(|_| Problem::new(field, format!("{text:?} is not a time of day; write it like 9:00 or 17:30"))),
    }
}

/// Parses a date or a date and time. A date alone resolves to its midnight plus `day_offset` days.
fn parse_local_time(field: &str, text: &str, day_offset: i8, zone: &TimeZone) -> Result<LocalTime, Problem> {
    let build_error =
        || Problem::new(field, format!("{text:?} is not a date; write it like 2027-11-25 or 2027-11-25T09:00"));
    let pieces = Pieces::parse(text.trim()).map_err(|_| build_error())?;
    if !(2000..=2999).contains(&pieces.date().year()) {
        return Err(Problem::new(field, "use a year from 2000 to 2999"));
    }
    let zone = match pieces.to_numeric_offset() {
        Some(offset) => TimeZone::fixed(offset),
        None => pieces.to_time_zone().map_err(|_| build_error())?.unwrap_or_else(|| zone.clone()),
    };
    let clock = match pieces.time() {
        Some(time) => pieces.date().to_datetime(time),
        None => (pieces.date() + day_offset.days()).into(),
    };
    Ok(LocalTime { clock, zone })
}

//! Five-field cron schedules, read as robfig/cron v3 reads them, because that is what Karpenter uses.
//!
//! Rust's cron crates differ from it on `7`, `L`, `?` and `*/1`, and a budget must be predicted exactly.

use jiff::{SignedDuration, civil::Date};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cron {
    minutes: Field,
    hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseCronError {
    #[error("a schedule has five fields (minute, hour, day, month, weekday), and this has {0}")]
    Fields(usize),
    #[error("{text:?} is not a valid {field}: use values from {min} to {max}, and ranges from low to high")]
    Value { field: &'static str, text: String, min: u32, max: u32 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Field {
    bits: u64,
    /// Written as `*` or `?` with no step above one. It decides how day and weekday combine.
    is_wildcard: bool,
}

struct FieldRange {
    field: &'static str,
    min: u32,
    max: u32,
    names: &'static [&'static str],
}

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

impl Cron {
    /// Parses a budget's schedule exactly as Karpenter does.
    pub fn from_budget(text: &str) -> Result<Self, ParseCronError> {
        Self::parse(text, 6)
    }

    /// Parses a guard's schedule, which also accepts 7 for Sunday.
    pub fn from_guard(text: &str) -> Result<Self, ParseCronError> {
        let mut cron = Self::parse(text, 7)?;
        cron.weekdays.bits |= cron.weekdays.bits >> 7;
        Ok(cron)
    }

    fn parse(text: &str, last_weekday: u32) -> Result<Self, ParseCronError> {
        let text = match text.trim() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            other => other,
        };
        let fields: Vec<_> = text.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            return Err(ParseCronError::Fields(fields.len()));
        };
        let parse_field = |text, field, min, max, names| FieldRange { field, min, max, names }.parse_field(text);
        Ok(Self {
            minutes: parse_field(minutes, "minute", 0, 59, &[])?,
            hours: parse_field(hours, "hour", 0, 23, &[])?,
            days: parse_field(days, "day of the month", 1, 31, &[])?,
            months: parse_field(months, "month", 1, 12, &MONTHS)?,
            weekdays: parse_field(weekdays, "weekday", 0, last_weekday, &WEEKDAYS)?,
        })
    }

    pub fn fires_on(&self, date: Date) -> bool {
        let day = self.days.contains(date.day());
        let weekday = self.weekdays.contains(date.weekday().to_sunday_zero_offset());
        let has_wildcard = self.days.is_wildcard || self.weekdays.is_wildcard;
        self.months.contains(date.month()) && if has_wildcard { day && weekday } else { day || weekday }
    }

    /// The `(hour, minute)` pairs at which the schedule fires on a matching date, in ascending order.
    pub fn list_times(&self) -> impl DoubleEndedIterator<Item = (i8, i8)> + use<> {
        let Self { hours, minutes, .. } = *self;
        (0..24).filter(move |hour| hours.contains(*hour)).flat_map(move |hour| {
            (0..60).filter(move |minute| minutes.contains(*minute)).map(move |minute| (hour, minute))
        })
    }

    /// The start and end, as offsets from midnight, of each disjoint run on a 24-hour day, if each firing lasts for
    /// `length`.
    pub fn list_daily_runs(&self, length: SignedDuration) -> Vec<(SignedDuration, SignedDuration)> {
        let mut runs = Vec::<(SignedDuration, SignedDuration)>::new();
        for (hour, minute) in self.list_times() {
            let start = SignedDuration::from_mins(i64::from(hour) * 60 + i64::from(minute));
            match runs.last_mut() {
                Some((_, end)) if start <= *end => *end = start + length,
                _ => runs.push((start, start + length)),
            }
        }
        runs
    }

    /// Returns false for a date that does not exist, such as 31 February.
    pub fn can_fire(&self) -> bool {
        // A leap year has every date, and each of its months has every weekday.
        let leap_year = Date::constant(2028, 1, 1).series(jiff::Span::new().days(1)).take(366);
        self.list_times().next().is_some() && leap_year.into_iter().any(|date| self.fires_on(date))
    }
}

impl Field {
    fn contains(self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }
}

impl FieldRange {
    fn parse_field(&self, text: &str) -> Result<Field, ParseCronError> {
        text.split(',').filter(|range| !range.is_empty()).try_fold(Field::default(), |merged, range| {
            let Self { field, min, max, .. } = *self;
            let parsed =
                self.parse_range(range).ok_or_else(|| ParseCronError::Value { field, text: range.into(), min, max })?;
            Ok(Field { bits: merged.bits | parsed.bits, is_wildcard: merged.is_wildcard || parsed.is_wildcard })
        })
    }

    fn parse_range(&self, text: &str) -> Option<Field> {
        let (bounds, step) = match text.split_once('/') {
            Some((bounds, step)) => (bounds, Some(step.parse::<usize>().ok().filter(|step| *step > 0)?)),
            None => (text, None),
        };
        let (low, high) = bounds.split_once('-').map_or((bounds, None), |(low, high)| (low, Some(high)));
        let is_wildcard = matches!(low, "*" | "?");
        let (first, last) = match high {
            _ if is_wildcard => (self.min, self.max),
            Some(high) => (self.parse_value(low)?, self.parse_value(high)?),
            None if step.is_some() => (self.parse_value(low)?, self.max),
            None => (self.parse_value(low)?, self.parse_value(low)?),
        };
        let step = step.unwrap_or(1);
        (self.min <= first && first <= last && last <= self.max).then(|| Field {
            bits: (first..=last).step_by(step).fold(0, |bits, value| bits | 1 << value),
            is_wildcard: is_wildcard && step == 1,
        })
    }

    fn parse_value(&self, text: &str) -> Option<u32> {
        let named_value = (self.min..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named_value.map(|(value, _)| value).or_else(|| text.parse().ok())
    }
}

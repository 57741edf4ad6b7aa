//! Times, zones and durations as people type them on the command line.

use disruption_guard_crds::duration;
use disruption_guard_engine::{cache::ClusterCache, time::Timestamp};
use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
    fmt::temporal::Pieces,
    tz::TimeZone,
};

/// A date or a time, which is in the reader's zone unless it has an offset.
#[derive(Clone, Debug)]
pub struct TimeArgument {
    clock: DateTime,
    zone: Option<TimeZone>,
}

impl TimeArgument {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pieces = Pieces::parse(text).ok().filter(|pieces| (2000..=2999).contains(&pieces.date().year()));
        let pieces = pieces.ok_or("write it like 2027-11-25, 2027-11-25T09:00 or 2027-11-25T00:00:00Z")?;
        let clock = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        Ok(Self { clock, zone: pieces.to_numeric_offset().map(TimeZone::fixed) })
    }

    pub fn to_timestamp(&self, zone: &TimeZone) -> Timestamp {
        self.zone.as_ref().unwrap_or(zone).to_timestamp(self.clock).unwrap_or_default().into()
    }
}

pub fn read_clock() -> Timestamp {
    jiff::Timestamp::now().into()
}

pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    let known = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    known.ok_or_else(|| "use an IANA name such as Asia/Seoul, Europe/Berlin or UTC".into())
}

/// Parses the duration of a manual action. A longer stop is a blackout, and belongs in Git.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let parsed = duration::parse(text).map_err(|error| error.to_string())?;
    let is_in_range = (SignedDuration::from_mins(1)..=SignedDuration::from_hours(30 * 24)).contains(&parsed);
    is_in_range
        .then_some(parsed)
        .ok_or_else(|| "use a length from 1m to 30d; for longer, give a guard a blackout".into())
}

/// `requested`; else the one in which all windows are written; else this machine's.
pub fn choose_zone(requested: Option<&TimeZone>, cache: &ClusterCache) -> TimeZone {
    let windows =
        cache.list_guards().flat_map(|guard| guard.policy.blackouts.iter().chain(&guard.policy.maintenance_windows));
    let mut zones = windows.map(|window| &window.zone);
    let shared = zones.next().filter(|first| zones.all(|zone| zone == *first));
    requested.or(shared).cloned().unwrap_or_else(|| TimeZone::try_system().unwrap_or(TimeZone::UTC))
}

//! Parses a spec into values that cannot be invalid. An invalid field is omitted and reported; the other fields apply.

mod window;

use std::fmt;

use jiff::{SignedDuration, tz::TimeZone};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
pub use window::{Form, LocalTime, Window};

use crate::{
    amount::Amount,
    duration,
    labels::{Labels, Selector},
    spec::{self, Expiry, GuardSpec, Mode, Singletons, Spread, UnhealthyPods},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub mode: Mode,
    pub selector: Selector,
    workload_defaults: WorkloadPolicy,
    overrides: Vec<(Selector, WorkloadPolicy)>,
    pub brake: Option<Brake>,
    pub lead_time: SignedDuration,
    pub blackouts: Vec<Window>,
    pub maintenance_windows: Vec<Window>,
    pub expiry: Expiry,
    pub headroom: Vec<Headroom>,
    pub node_pools: Option<Selector>,
    /// The zone in which to show times to this guard's owner.
    pub zone: TimeZone,
}

/// The part of a guard's policy that applies to one workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkloadPolicy {
    pub pod_budget: Option<PodBudget>,
    pub singletons: Singletons,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodBudget {
    /// `None` selects the default for the workload's kind.
    pub bound: Option<Bound>,
    pub unhealthy_pods: UnhealthyPods,
    /// `None` selects the default for the workload's state. Zero disables the timeout.
    pub block_timeout: Option<SignedDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    MaxUnavailable(Amount),
    MinAvailable(Amount),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Brake {
    pub nodes: Amount,
    pub within: SignedDuration,
    pub hold: SignedDuration,
    pub max_hold: SignedDuration,
    pub pending_pods: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Headroom {
    pub name: String,
    pub size: Size,
    pub selector: Selector,
    pub spread: Spread,
    pub during: Option<Window>,
    pub while_braking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Fixed(Amount),
    HoldPeak(SignedDuration),
}

/// A part of a spec that is not applied: its field, and the cause with the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Problem {
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { field: field.into(), message: message.to_string() }
    }

    fn with_parent(self, parent: &str) -> Self {
        let field = if self.field.is_empty() { parent.into() } else { format!("{parent}.{}", self.field) };
        Self { field, ..self }
    }
}

/// The longest `within`, `hold`, `maxHold`, `leadTime` or `holdPeak`. History is kept for as long.
pub const MAX_PERIOD: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The most separate spans that a guard's windows may start in one day. It bounds the memory and time of a guard.
pub const MAX_DAILY_SPANS: usize = 150;

impl Policy {
    pub fn parse(spec: &GuardSpec) -> (Self, Vec<Problem>) {
        let mut parser = Parser { problems: Vec::new(), daily_span_count: 0, zone: spec.time_zone.as_deref() };
        let policy = parser.parse_policy(spec);
        let mut problems: Vec<_> = parser.problems.into_iter().map(|problem| problem.with_parent("spec")).collect();
        problems.dedup();
        (policy, problems)
    }

    pub fn has_windows(&self) -> bool {
        !self.blackouts.is_empty() || !self.maintenance_windows.is_empty()
    }

    /// Returns the policy for the workload whose pods have `labels`.
    pub fn get_workload_policy(&self, labels: &Labels) -> WorkloadPolicy {
        let first_match = self.overrides.iter().find(|(selector, _)| selector.matches(labels));
        first_match.map_or(self.workload_defaults, |(_, workload_policy)| *workload_policy)
    }
}

struct Parser<'a> {
    problems: Vec<Problem>,
    daily_span_count: usize,
    zone: Option<&'a str>,
}

impl Parser<'_> {
    fn parse_policy(&mut self, spec: &GuardSpec) -> Policy {
        let zone = self.zone.and_then(|name| self.record_problem("timeZone", window::parse_zone(name)));
        let workload_policy = WorkloadPolicy {
            pod_budget: self.parse_pod_budget("podBudget", &spec.pod_budget),
            singletons: spec.singletons,
        };
        Policy {
            mode: spec.mode,
            selector: self
                .record_problem("selector", parse_selector(spec.selector.as_ref()))
                .unwrap_or_else(Selector::match_none),
            workload_defaults: workload_policy,
            overrides: self.parse_list("overrides", &spec.overrides, 64, |parser, path, item| {
                parser.parse_override(path, item, workload_policy)
            }),
            brake: spec.brake.enabled.then(|| self.parse_brake(&spec.brake)),
            lead_time: self
                .record_problem("leadTime", parse_period(&spec.lead_time, 0))
                .unwrap_or(SignedDuration::from_mins(20)),
            blackouts: self.parse_list("blackouts", &spec.blackouts, 64, Self::parse_window),
            maintenance_windows: self.parse_list(
                "maintenanceWindows",
                &spec.maintenance_windows,
                64,
                Self::parse_window,
            ),
            expiry: spec.expiry,
            headroom: self.parse_list("headroom", &spec.headroom, 16, Self::parse_headroom),
            node_pools: spec
                .node_pools
                .as_ref()
                .and_then(|pools| self.record_problem("nodePools", parse_selector(Some(pools)))),
            zone: zone.unwrap_or(TimeZone::UTC),
        }
    }

    fn record_problem<T>(&mut self, field: &str, parsed: Result<T, Problem>) -> Option<T> {
        parsed.map_err(|problem| self.problems.push(problem.with_parent(field))).ok()
    }

    fn parse_list<S, T>(
        &mut self,
        field: &str,
        items: &[S],
        max_count: usize,
        parse: impl Fn(&mut Self, &str, &S) -> Option<T>,
    ) -> Vec<T> {
        if items.len() > max_count {
            self.problems.push(Problem::new(
                field,
                format!("only {max_count} entries are read; move the rest to another guard"),
            ));
        }
        let items = items.iter().take(max_count).enumerate();
        items.filter_map(|(index, item)| parse(self, &format!("{field}[{index}]"), item)).collect()
    }

    fn parse_pod_budget(&mut self, path: &str, spec: &spec::PodBudget) -> Option<PodBudget> {
        let bound = match (&spec.max_unavailable, &spec.min_available) {
            (Some(_), Some(_)) => {
                self.record_problem(path, Err(build_problem("set maxUnavailable or minAvailable, not both")))
            }
            (Some(maximum), None) => {
                let parsed =
                    parse_bounded_amount(maximum).and_then(|maximum| require_nonzero(maximum, "block every drain"));
                self.record_problem(&format!("{path}.maxUnavailable"), parsed).map(Bound::MaxUnavailable)
            }
            (None, Some(minimum)) => self
                .record_problem(&format!("{path}.minAvailable"), parse_bounded_amount(minimum))
                .map(Bound::MinAvailable),
            (None, None) => None,
        };
        let block_timeout = spec.block_timeout.as_ref();
        // An invalid value disables the timeout, because the default could evict a pod that its author meant to keep.
        let block_timeout = block_timeout.map(|text| {
            self.record_problem(&format!("{path}.blockTimeout"), parse_period(text, 0)).unwrap_or_default()
        });
        spec.enabled.then_some(PodBudget { bound, block_timeout, unhealthy_pods: spec.unhealthy_pod_eviction_policy })
    }

    fn parse_override(
        &mut self,
        path: &str,
        spec: &spec::Override,
        base: WorkloadPolicy,
    ) -> Option<(Selector, WorkloadPolicy)> {
        let selector = self.record_problem(&format!("{path}.selector"), parse_selector(Some(&spec.selector)))?;
        let pod_budget = match &spec.pod_budget {
            Some(budget) => self.parse_pod_budget(&format!("{path}.podBudget"), budget),
            None => base.pod_budget,
        };
        Some((selector, WorkloadPolicy { pod_budget, singletons: spec.singletons.unwrap_or(base.singletons) }))
    }

    /// An invalid field falls back to its default, because a brake with default settings is safer than none.
    fn parse_brake(&mut self, spec: &spec::Brake) -> Brake {
        let nodes =
            parse_bounded_amount(&spec.nodes).and_then(|nodes| require_nonzero(nodes, "close the pool for ever"));
        let pending =
            u32::try_from(spec.pending_pods).ok().filter(|pods| *pods > 0).ok_or(build_problem("use 1 or more"));
        let mut parse_or_default = |field, text, min_seconds, default_minutes| {
            self.record_problem(field, parse_period(text, min_seconds))
                .unwrap_or(SignedDuration::from_mins(default_minutes))
        };
        Brake {
            within: parse_or_default("brake.within", &spec.within, 1, 5),
            hold: parse_or_default("brake.hold", &spec.hold, 0, 15),
            max_hold: parse_or_default("brake.maxHold", &spec.max_hold, 1, 60),
            nodes: self.record_problem("brake.nodes", nodes).unwrap_or(Amount::Percent(20)),
            pending_pods: self.record_problem("brake.pendingPods", pending).unwrap_or(20),
        }
    }

    fn parse_window(&mut self, path: &str, spec: &spec::Window) -> Option<Window> {
        let zone = match (&spec.time_zone, self.zone) {
            (Some(own), _) => self.record_problem(&format!("{path}.timeZone"), window::parse_zone(own)),
            // An unknown `spec.timeZone` has been reported once already.
            (None, Some(shared)) => window::parse_zone(shared).ok(),
            (None, None) => self.record_problem(
                "timeZone",
                Err(build_problem("a window needs a time zone, such as Asia/Seoul or UTC")),
            ),
        };
        let window = self.record_problem(path, Window::parse(spec, path, zone?))?;
        let span_count = self.daily_span_count + window.form.count_daily_spans();
        if span_count > MAX_DAILY_SPANS {
            let message = format!(
                "this brings the guard's windows to {span_count} separate spans a day, over the limit of \
                 {MAX_DAILY_SPANS}; use fewer and longer spans"
            );
            return self.record_problem(path, Err(build_problem(message)));
        }
        self.daily_span_count = span_count;
        Some(window)
    }

    fn parse_headroom(&mut self, path: &str, spec: &spec::Headroom) -> Option<Headroom> {
        let size = match (&spec.size, &spec.hold_peak) {
            (Some(size), None) => Amount::try_from(size).map(Size::Fixed).map_err(|error| Problem::new("size", error)),
            (None, Some(length)) => {
                parse_period(length, 1).map(Size::HoldPeak).map_err(|problem| problem.with_parent("holdPeak"))
            }
            _ => Err(build_problem("set either size or holdPeak")),
        };
        Some(Headroom {
            name: spec.name.clone().unwrap_or_else(|| path.into()),
            size: self.record_problem(path, size)?,
            selector: self.record_problem(&format!("{path}.selector"), parse_selector(spec.selector.as_ref()))?,
            spread: spec.spread,
            during: match &spec.during {
                Some(during) => Some(self.parse_window(&format!("{path}.during"), during)?),
                None => None,
            },
            while_braking: spec.while_braking,
        })
    }
}

/// Builds a problem with an empty field path, which the caller prefixes.
fn build_problem(message: impl fmt::Display) -> Problem {
    Problem::new("", message)
}

fn parse_selector(value: Option<&LabelSelector>) -> Result<Selector, Problem> {
    value.map_or(Ok(Selector::default()), |value| value.try_into().map_err(build_problem))
}

fn parse_bounded_amount(value: &IntOrString) -> Result<Amount, Problem> {
    match Amount::try_from(value).map_err(build_problem)? {
        Amount::Percent(101..) => Err(build_problem("use a percentage of at most 100%")),
        amount => Ok(amount),
    }
}

fn require_nonzero(amount: Amount, consequence: &str) -> Result<Amount, Problem> {
    if amount.is_zero() {
        Err(build_problem(format!("zero would {consequence}: use 1 or more, or a blackout")))
    } else {
        Ok(amount)
    }
}

fn parse_period(text: &str, min_seconds: i64) -> Result<SignedDuration, Problem> {
    let length = duration::parse(text).map_err(build_problem)?;
    let is_in_range = (SignedDuration::from_secs(min_seconds)..=MAX_PERIOD).contains(&length);
    is_in_range.then_some(length).ok_or_else(|| build_problem(format!("use a length from {min_seconds}s to 7d")))
}

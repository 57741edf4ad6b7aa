//! The incidents that the product exists for. Each is played the same way under every arm, and is measured by the
//! meter alone. The demo, the replay and the scenarios all play these.

mod churn;
mod expiry;
mod fixture;
mod flap;
mod morning;
mod outage;

use anyhow::{Context, Result};
use clap::ValueEnum;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Reading;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Incident {
    Drift,
    Consolidation,
    Cohort,
    DeadNodes,
    DeadZone,
    Morning,
    Flap,
    BlackoutExpiry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Arm {
    /// `budgets: []` and no PDBs
    Unprotected,
    /// A budget of 10% and a PDB for each service
    Advice,
    /// `budgets: []` and a guard with `within: 1m`
    Guard,
    /// The same guard with `nodes: 40%`
    FastGuard,
}

/// The short form has fewer nodes and quicker ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Full,
    Short,
}

/// One incident under one arm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub arm: Arm,
    pub reading: Reading,
    /// The figure that arms are compared by, if the incident has one.
    pub seconds: Option<i64>,
    /// The incident's own columns: a heading and a cell.
    pub figures: Vec<(String, String)>,
    /// Where it falls short of what a guard promises.
    pub violations: Vec<String>,
}

impl Incident {
    pub fn name(self) -> String {
        name_of(&self)
    }

    pub fn arms(self) -> &'static [Arm] {
        match self {
            Self::Drift | Self::Consolidation | Self::Cohort => Arm::value_variants(),
            _ => &[Arm::Unprotected, Arm::Advice, Arm::Guard],
        }
    }

    pub async fn run(self, arm: Arm, form: Form) -> Result<Outcome> {
        let test_case = fixture::TestCase { incident: self, arm, form };
        let outcome = match self {
            Self::Drift => churn::drift(test_case).await,
            Self::Consolidation => churn::consolidation(test_case).await,
            Self::Cohort => churn::cohort(test_case).await,
            Self::DeadNodes | Self::DeadZone => outage::run(test_case).await,
            Self::Morning => morning::run(test_case).await,
            Self::Flap => flap::run(test_case).await,
            Self::BlackoutExpiry => expiry::run(test_case).await,
        };
        outcome.with_context(|| format!("playing {}", test_case.name()))
    }

    /// Where the guard's arms fall short, by themselves or beside the other arms that were played.
    pub fn violations(self, outcomes: &[Outcome]) -> Vec<String> {
        let of = |arm| outcomes.iter().find(|outcome| outcome.arm == arm);
        let guarded = || outcomes.iter().filter(|outcome| outcome.arm.is_guarded());
        let mut violations: Vec<_> = guarded()
            .flat_map(|outcome| {
                outcome.violations.iter().map(|violation| format!("{}: {violation}", outcome.arm.title()))
            })
            .collect();
        let race = match self {
            Self::Drift => Some((Arm::FastGuard, 1, 1)),
            Self::Consolidation => Some((Arm::FastGuard, 2, 3)),
            Self::DeadNodes | Self::DeadZone => Some((Arm::Guard, 1, 3)),
            _ => None,
        };
        let seconds = |arm| of(arm).and_then(|outcome| outcome.seconds);
        if let Some((arm, parts, whole)) = race
            && let (Some(ours), Some(advice)) = (seconds(arm), seconds(Arm::Advice))
            && ours * whole > advice * parts
        {
            violations
                .push(format!("{}: {ours} s is over {parts}/{whole} of the usual advice's {advice} s", arm.title()));
        }
        violations
    }
}

impl Arm {
    pub fn name(self) -> String {
        name_of(&self)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Unprotected => "No protection",
            Self::Advice => "Usual advice",
            Self::Guard => "Guard",
            Self::FastGuard => "Guard at 40%",
        }
    }

    pub fn is_guarded(self) -> bool {
        matches!(self, Self::Guard | Self::FastGuard)
    }
}

fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl Outcome {
    fn new(arm: Arm, reading: Reading) -> Self {
        Self { arm, reading, seconds: None, figures: Vec::new(), violations: Vec::new() }
    }

    fn add_figure(&mut self, heading: &str, cell: impl std::fmt::Display) {
        self.figures.push((heading.to_owned(), cell.to_string()));
    }

    fn require(&mut self, is_true: bool, violation: String) {
        if !is_true {
            self.violations.push(violation);
        }
    }

    fn require_no_downtime(&mut self) {
        let Reading { down, under_half, .. } = self.reading.clone();
        self.require(down.is_empty(), format!("services were down: {down:?}"));
        self.require(under_half.is_empty(), format!("services were under half: {under_half:?}"));
    }

    /// The figures as table cells, after those that every incident has.
    pub fn cells(&self) -> Vec<(String, String)> {
        let reading = &self.reading;
        let shared = [
            ("Services down", reading.down.len().to_string()),
            ("Seconds down", reading.seconds_down().to_string()),
            ("Seconds under half", reading.seconds_under_half().to_string()),
            ("Most nodes going", reading.max_disrupting().to_string()),
        ];
        shared.into_iter().map(|(heading, cell)| (heading.to_owned(), cell)).chain(self.figures.clone()).collect()
    }
}

/// Whole seconds from one time to a later one.
pub fn seconds_between(from: Timestamp, to: Timestamp) -> i64 {
    (to.duration_since(from) + jiff::SignedDuration::from_millis(500)).as_secs()
}

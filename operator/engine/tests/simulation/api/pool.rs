//! A NodePool, and its budgets as Karpenter reads them. This reading shares no code with the engine's.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    cache::Kind,
    storage::{Budget, Key},
};
use serde_json::{Value, json};

use super::Resource;
use crate::clock::{MINUTE, Seconds, from_timestamp};

#[derive(Clone, PartialEq)]
pub struct Pool {
    pub entries: Vec<Entry>,
}

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub budget: Budget,
    /// When its dated schedule is active. `None` is always.
    pub span: Option<(Seconds, Seconds)>,
}

impl Entry {
    fn new(budget: Budget) -> Self {
        let span = budget.schedule.as_ref().zip(budget.duration.as_ref()).map(|(schedule, duration)| {
            let [minute, hour, day, month, "*"] = schedule.split(' ').collect::<Vec<_>>()[..] else {
                panic!("schedule {schedule:?} is not a date");
            };
            let start = from_timestamp(format!("2027-{month:0>2}-{day:0>2}T{hour:0>2}:{minute:0>2}Z").parse().unwrap());
            (start, start + duration.trim_end_matches('m').parse::<Seconds>().unwrap() * MINUTE)
        });
        Self { budget, span }
    }

    pub fn is_ours(&self) -> bool {
        self.budget.nodes.starts_with("00")
    }

    pub fn is_our_zero(&self) -> bool {
        self.budget.nodes == "000"
    }

    pub fn is_active(&self, time: Seconds) -> bool {
        self.span.is_none_or(|(start, end)| (start..end).contains(&time))
    }

    fn count_allowed_nodes(&self, node_count: u32) -> u32 {
        match self.budget.nodes.strip_suffix('%') {
            Some(percent) => (percent.parse::<u32>().unwrap() * node_count).div_ceil(100),
            None => self.budget.nodes.parse().unwrap(),
        }
    }
}

impl Pool {
    pub fn new(budgets: impl IntoIterator<Item = Budget>) -> Self {
        Self { entries: budgets.into_iter().map(Entry::new).collect() }
    }

    pub fn list_user_budgets(&self) -> impl Iterator<Item = &Budget> {
        self.entries.iter().filter(|entry| !entry.is_ours()).map(|entry| &entry.budget)
    }

    /// Returns true if the user's entries leave so few of the 50 that some of ours may not fit.
    pub fn is_nearly_full(&self) -> bool {
        self.entries.len() > 40
    }

    /// The smallest active budget for `reason` on a pool of `node_count`. With none, `u32::MAX`.
    pub fn count_allowed_disruptions(&self, reason: Reason, node_count: u32, time: Seconds) -> u32 {
        let applies = |entry: &&Entry| {
            let reasons = entry.budget.reasons.as_ref();
            entry.is_active(time) && reasons.is_none_or(|reasons| reasons.iter().any(|name| name == reason.name()))
        };
        self.entries.iter().filter(applies).map(|entry| entry.count_allowed_nodes(node_count)).min().unwrap_or(u32::MAX)
    }
}

impl Resource for Pool {
    fn kind(&self) -> Kind {
        Kind::Pool
    }

    fn to_json(&self, _: &Key) -> Value {
        let budgets: Vec<_> = self.entries.iter().map(|entry| &entry.budget).collect();
        json!({"metadata": {}, "spec": {"disruption": {"budgets": budgets, "consolidateAfter": "5m"}}})
    }
}

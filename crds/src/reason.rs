//! Karpenter's reasons for a voluntary disruption, and sets of them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    Drifted,
    Underutilized,
    Empty,
}

impl Reason {
    pub const ALL: [Self; 3] = [Self::Drifted, Self::Underutilized, Self::Empty];

    pub fn name(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Underutilized => "Underutilized",
            Self::Empty => "Empty",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.name() == name)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reasons(u8);

impl Reasons {
    pub const ALL: Self = Self(0b111);
    /// The reasons that evict pods: Drifted and Underutilized.
    pub const EVICTING: Self = Self(0b011);

    pub fn contains(self, reason: Reason) -> bool {
        self.0 & (1 << reason as u8) != 0
    }

    pub fn with(self, reason: Reason) -> Self {
        Self(self.0 | (1 << reason as u8))
    }

    pub fn iter(self) -> impl Iterator<Item = Reason> {
        Reason::ALL.into_iter().filter(move |reason| self.contains(*reason))
    }
}

impl FromIterator<Reason> for Reasons {
    fn from_iter<I: IntoIterator<Item = Reason>>(reasons: I) -> Self {
        reasons.into_iter().fold(Self::default(), Self::with)
    }
}

impl fmt::Display for Reasons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(Reason::name).collect::<Vec<_>>().join(", "))
    }
}

//! A count or a percentage. Percentages round up, as they do in PDBs and in Karpenter's budgets.

use std::{fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither a count nor a percentage; write it like 3 or 25%")]
pub struct ParseAmountError(String);

impl Amount {
    /// Resolves the amount against `total`.
    pub fn resolve(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => {
                (u64::from(total) * u64::from(percent)).div_ceil(100).try_into().unwrap_or(u32::MAX)
            }
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl FromStr for Amount {
    type Err = ParseAmountError;

    fn from_str(text: &str) -> Result<Self, ParseAmountError> {
        match text.strip_suffix('%') {
            Some(percent) => percent.parse().map(Self::Percent),
            None => text.parse().map(Self::Count),
        }
        .map_err(|_| ParseAmountError(text.into()))
    }
}

impl TryFrom<&IntOrString> for Amount {
    type Error = ParseAmountError;

    fn try_from(value: &IntOrString) -> Result<Self, ParseAmountError> {
        match value {
            IntOrString::Int(count) => count.to_string().parse(),
            IntOrString::String(text) => text.parse(),
        }
    }
}

impl From<Amount> for IntOrString {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => Self::Int(count.try_into().unwrap_or(i32::MAX)),
            Amount::Percent(_) => Self::String(amount.to_string()),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

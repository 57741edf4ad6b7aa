//! One entry of a NodePool's `spec.disruption.budgets`. A user's entry is kept as stored, unknown fields included.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Name;

/// Karpenter's limit on the length of the list.
pub const MAX_BUDGETS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    #[serde(default = "get_default_nodes")]
    pub nodes: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasons: Option<Vec<Name>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<String>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

fn get_default_nodes() -> String {
    "10%".into()
}

impl Budget {
    /// The entry that Karpenter's CRD adds when the list is omitted.
    pub fn karpenter_default() -> Self {
        Self { nodes: get_default_nodes(), ..Self::default() }
    }

    /// Ours are marked by two leading zeros before a count.
    pub fn is_ours(&self) -> bool {
        self.nodes
            .strip_prefix("00")
            .is_some_and(|count| !count.is_empty() && count.bytes().all(|digit| digit.is_ascii_digit()))
    }
}

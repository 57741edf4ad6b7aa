//! The record of `freeze` and `release` commands, in an annotation of the pool so that it changes with the entries.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ManualActions {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub freezes: Vec<ManualAction>,
    /// Ends the holds that this pool's losses began before the action's `start`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_released: Option<ManualAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows_suspended: Option<ManualAction>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManualAction {
    pub id: String,
    pub by: String,
    pub why: String,
    pub start: Timestamp,
    /// When it stops having an effect, and is pruned.
    pub end: Timestamp,
}

impl ManualActions {
    /// Returns the actions that have not ended at `now`.
    pub fn retain_active(&self, now: Timestamp) -> Self {
        let is_active = |action: &ManualAction| now < action.end;
        Self {
            freezes: self.freezes.iter().filter(|action| is_active(action)).cloned().collect(),
            hold_released: self.hold_released.clone().filter(is_active),
            windows_suspended: self.windows_suspended.clone().filter(is_active),
        }
    }
}

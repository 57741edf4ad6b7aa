//! The annotation on a placeholder Deployment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Key;
use crate::time::Timestamp;

/// A replica count, and when the workload was scaled away from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scale {
    pub replicas: u32,
    pub until: Timestamp,
}

/// What one of our placeholder Deployments records about itself, in an annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlaceholderRecord {
    pub guard: Key,
    /// The digest of its pod template.
    pub template: String,
    /// The peaks that `holdPeak` reserves capacity for, by workload, so that they survive a restart.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub peaks: BTreeMap<String, Scale>,
}

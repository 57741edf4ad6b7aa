//! A `HorizontalPodAutoscaler`. Only findings read it.

use serde::Deserialize;

use super::{Ignored, wire::Document};
use crate::storage::{Key, Name, WorkloadId, WorkloadKind};

#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaler {
    pub key: Key,
    pub target: Option<WorkloadId>,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// `None` is the default of five minutes.
    pub scale_down_window_seconds: Option<u32>,
    /// The KEDA ScaledObject that owns it.
    pub scaled_object: Option<Name>,
    pub ignored: Ignored,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct AutoscalerSpec {
    scale_target_ref: Target,
    min_replicas: Option<u32>,
    max_replicas: u32,
    behavior: Behavior,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    kind: Name,
    name: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Behavior {
    scale_down: Rules,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Rules {
    stabilization_window_seconds: Option<u32>,
}

impl<Status> From<Document<AutoscalerSpec, Status>> for Autoscaler {
    fn from(Document { metadata, spec, .. }: Document<AutoscalerSpec, Status>) -> Self {
        let Target { kind, name } = spec.scale_target_ref;
        Self {
            key: metadata.key(),
            target: WorkloadKind::from_name(&kind).map(|kind| WorkloadId { kind, name }),
            min_replicas: spec.min_replicas.unwrap_or(1),
            max_replicas: spec.max_replicas,
            scale_down_window_seconds: spec.behavior.scale_down.stabilization_window_seconds,
            scaled_object: metadata
                .controller()
                .filter(|owner| owner.kind == "ScaledObject")
                .map(|owner| owner.name.clone()),
            ignored: metadata.ignored(),
        }
    }
}

//! A DisruptionGuard. Its brake has short periods, so that a history of minutes contains whole holds.

use disruption_guard_crds::{amount::Amount, spec::Singletons, status::GuardStatus};
use disruption_guard_engine::{cache::Kind, storage::Key};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::Resource;
use crate::clock::{MINUTE, Seconds, to_timestamp};

/// `brake.within`, `brake.hold` and `brake.maxHold`.
pub const PACING_PERIOD: Seconds = 2 * MINUTE;
pub const HOLD_DURATION: Seconds = 4 * MINUTE;
pub const MAX_HOLD_DURATION: Seconds = 5 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "the fields of a spec are independent")]
pub struct GuardSpec {
    pub is_enforcing: bool,
    pub singletons: Singletons,
    pub has_pdbs: bool,
    /// `brake.nodes`. `None` disables the brake.
    pub allowance: Option<Amount>,
    pub blackout: Option<(Seconds, Seconds)>,
    pub has_headroom: bool,
    /// `maintenanceWindows` has a value that cannot be parsed. The other fields still apply.
    pub is_invalid: bool,
}

#[derive(Clone, PartialEq)]
pub struct Guard {
    pub spec: GuardSpec,
    pub generation: i64,
    pub spec_changed_at: Seconds,
    pub status: GuardStatus,
}

impl GuardSpec {
    pub fn to_json(self) -> Value {
        let brake = self.allowance.map_or(json!({"enabled": false}), |nodes| {
            let [within, hold, max_hold] =
                [PACING_PERIOD, HOLD_DURATION, MAX_HOLD_DURATION].map(|seconds| format!("{seconds}s"));
            let nodes = IntOrString::from(nodes);
            json!({"nodes": nodes, "within": within, "hold": hold, "maxHold": max_hold, "pendingPods": 1})
        });
        let mut spec = json!({"singletons": self.singletons, "brake": brake});
        if !self.is_enforcing {
            spec["mode"] = "Observe".into();
        }
        if !self.has_pdbs {
            spec["podBudget"] = json!({"enabled": false});
        }
        if let Some((start, end)) = self.blackout {
            spec["blackouts"] = json!([{"start": to_timestamp(start), "end": to_timestamp(end), "timeZone": "UTC"}]);
            spec["leadTime"] = "0s".into();
        }
        if self.has_headroom {
            spec["headroom"] = json!([{"size": 1}]);
        }
        if self.is_invalid {
            spec["maintenanceWindows"] = "tomorrow".into();
        }
        spec
    }
}

impl Resource for Guard {
    fn kind(&self) -> Kind {
        Kind::Guard
    }

    fn to_json(&self, _: &Key) -> Value {
        json!({"metadata": {"generation": self.generation}, "spec": self.spec.to_json(), "status": self.status})
    }
}

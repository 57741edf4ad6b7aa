//! A guard, with its spec parsed. Even a document that the schema should have refused gives a guard.

use disruption_guard_crds::{
    labels::Selector,
    policy::{Policy, Problem},
    spec::{GuardSpec, Mode},
    status::GuardStatus,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Ignored, Pod, wire::Meta};
use crate::{
    storage::{Key, Uid},
    time::{Timestamp, WindowCache},
};

#[derive(Clone, Debug)]
pub struct Guard {
    pub key: Key,
    pub uid: Uid,
    pub generation: i64,
    pub created: Timestamp,
    pub policy: Policy,
    /// The parts of the spec that `policy` leaves out.
    pub problems: Vec<Problem>,
    pub status: GuardStatus,
    pub ignored: Ignored,
    pub windows: WindowCache,
}

impl Guard {
    /// Sorts guards that enforce before those that observe, and then the oldest first.
    pub fn precedence(&self) -> (bool, Timestamp, &Key) {
        (self.policy.mode == Mode::Observe, self.created, &self.key)
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        pod.key.namespace == self.key.namespace
            && !pod.shape.is_node_bound()
            && self.policy.selector.matches(pod.labels())
    }

    /// Parses `document`. Only a guard in `operator_namespace` may set `nodePools`.
    pub fn from_document(document: &Value, operator_namespace: &str) -> Result<Self, serde_json::Error> {
        let metadata = <Meta>::deserialize(&document["metadata"])?;
        let mut problems = Vec::new();
        let mut fields = Option::<Map<String, Value>>::deserialize(&document["spec"])?.unwrap_or_default();
        fields.retain(|field, value| {
            let parsed_field = GuardSpec::deserialize(json!({field: value}));
            parsed_field.map_err(|error| problems.push(Problem::new(format!("spec.{field}"), error))).is_ok()
        });
        let (mut policy, invalid) = Policy::parse(&GuardSpec::deserialize(Value::Object(fields))?);
        // The defaults of these two would do more than the author may have meant.
        let is_unreadable = |field| problems.iter().any(|problem| problem.field == field);
        if is_unreadable("spec.selector") {
            policy.selector = Selector::match_none();
        }
        if is_unreadable("spec.mode") {
            policy.mode = Mode::Observe;
        }
        problems.extend(invalid);
        if metadata.namespace != operator_namespace && policy.node_pools.take().is_some() {
            let fix = format!(
                "only a guard in the namespace {operator_namespace} may set it; remove it to guard the pools that your pods run on"
            );
            problems.push(Problem::new("spec.nodePools", fix));
        }
        Ok(Self {
            key: metadata.key(),
            generation: metadata.generation,
            created: metadata.created(),
            policy,
            problems,
            status: GuardStatus::deserialize(&document["status"]).unwrap_or_default(),
            ignored: metadata.ignored(),
            uid: metadata.uid,
            windows: WindowCache::default(),
        })
    }
}

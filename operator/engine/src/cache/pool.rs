//! A NodePool. A user's budget entries are kept exactly as stored, unknown fields included.

use disruption_guard_crds::{duration, labels::Labels};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Ignored, Placement, Taint, Version, is_tolerated,
    wire::{Meta, parse_grace_period},
};
use crate::storage::{Budget, ManualActions, Name, Uid, names};

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: Name,
    pub uid: Uid,
    pub version: Version,
    pub labels: Labels,
    /// The user's entries and ours. An omitted list is Karpenter's default of 10%.
    pub budgets: Vec<Budget>,
    pub manual_actions: ManualActions,
    /// The field managers that own the list.
    pub owners: Vec<Manager>,
    /// The rest of the spec. Pools are few, so it is kept whole.
    pub spec: Value,
    pub ignored: Ignored,
}

/// What identifies one entry of `managedFields`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manager {
    pub name: String,
    pub operation: String,
    pub api_version: String,
}

impl Manager {
    /// The path of the budget list in an entry's `fieldsV1`.
    pub const BUDGETS: [&str; 3] = ["f:spec", "f:disruption", "f:budgets"];

    pub fn from_entry(entry: &ManagedFieldsEntry) -> Self {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        Self { name: text(&entry.manager), operation: text(&entry.operation), api_version: text(&entry.api_version) }
    }

    pub fn owns_budgets(entry: &ManagedFieldsEntry) -> bool {
        entry
            .fields_v1
            .as_ref()
            .and_then(|fields| Self::BUDGETS.iter().try_fold(&fields.0, |set, key| set.get(key)))
            .is_some()
    }
}

impl Pool {
    pub fn list_user_budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.iter().filter(|budget| !budget.is_ours())
    }

    pub fn list_our_budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.iter().filter(|budget| budget.is_ours())
    }

    pub fn is_opted_out(&self) -> bool {
        self.labels.get(names::ENFORCE) == Some("false")
    }

    /// The `expireAfter` of a node launched now. `None` means no expiry.
    pub fn lifetime(&self) -> Option<SignedDuration> {
        duration::parse(self.spec.pointer("/template/spec/expireAfter").and_then(Value::as_str).unwrap_or("720h")).ok()
    }

    /// A list in `spec.template.spec`, such as `taints`.
    pub fn get_template_list(&self, field: &str) -> &[Value] {
        self.spec["template"]["spec"][field].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn can_launch(&self, capacity_type: &str) -> bool {
        let mut rules =
            self.get_template_list("requirements").iter().filter(|rule| rule["key"] == names::CAPACITY_TYPE);
        rules.all(|rule| {
            let is_named =
                rule["values"].as_array().is_some_and(|values| values.iter().any(|value| value == capacity_type));
            match rule["operator"].as_str() {
                Some("In") => is_named,
                Some("NotIn") => !is_named,
                _ => true,
            }
        })
    }

    /// False if the pool's name, template labels or taints rule out a pod with `placement`.
    pub fn may_host(&self, placement: &Placement) -> bool {
        let conflicts = |(key, value): (&str, &str)| match key {
            names::NODE_POOL => self.name != value,
            names::CAPACITY_TYPE => !self.can_launch(value),
            _ => self.spec["template"]["metadata"]["labels"][key].as_str().is_some_and(|label| label != value),
        };
        let mut taints = self.get_template_list("taints").iter().filter_map(|taint| Taint::deserialize(taint).ok());
        !placement.node_selector.iter().any(conflicts)
            && taints.all(|taint| is_tolerated(&taint, &placement.parse_tolerations()))
    }

    /// The `terminationGracePeriod` of a node launched now.
    pub fn get_grace_period(&self) -> Option<SignedDuration> {
        parse_grace_period(self.spec.pointer("/template/spec/terminationGracePeriod")?.as_str()?)
    }

    /// True while the operator owns the list, because the restore of field ownership is pending or was interrupted.
    pub fn is_ownership_restore_pending(&self) -> bool {
        self.owners.iter().any(|owner| owner.name == names::PRODUCT)
    }

    pub fn from_document(mut document: Value) -> Result<Self, serde_json::Error> {
        let metadata = <Meta>::deserialize(&document["metadata"])?;
        // k8s-openapi cannot decode every `time` that the API server accepts, and none is read.
        let entries = document.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
        for entry in entries.into_iter().flatten().filter_map(Value::as_object_mut) {
            entry.remove("time");
        }
        let managers = Option::<Vec<ManagedFieldsEntry>>::deserialize(&document["metadata"]["managedFields"])?;
        let mut spec = document["spec"].take();
        let budgets = match spec.pointer_mut("/disruption/budgets").map(Value::take) {
            None | Some(Value::Null) => vec![Budget::karpenter_default()],
            Some(list) => serde_json::from_value(list)?,
        };
        Ok(Self {
            budgets,
            // A malformed annotation is ignored, so that the pool is still planned.
            manual_actions: metadata
                .annotations
                .get(names::MANUAL_ACTIONS)
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_default(),
            owners: managers
                .iter()
                .flatten()
                .filter(|entry| Manager::owns_budgets(entry))
                .map(Manager::from_entry)
                .collect(),
            spec,
            ignored: metadata.ignored(),
            name: metadata.name,
            uid: metadata.uid,
            version: Version(metadata.resource_version),
            labels: metadata.labels,
        })
    }
}

//! A PodDisruptionBudget that selects the pods of one workload.

use disruption_guard_crds::{labels::Selector, policy::Bound, spec::UnhealthyPods};
use disruption_guard_engine::{
    cache::{Kind, PdbTerms},
    storage::{Key, Name, names},
};
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use serde_json::{Value, json};

use super::{Resource, build_condition};
use crate::clock::Seconds;

#[derive(Clone, PartialEq)]
pub struct Pdb {
    pub workload: Key,
    pub terms: PdbTerms,
    /// The field manager that last wrote the spec.
    pub manager: &'static str,
    pub taken_over_by: Option<Box<str>>,
    /// `disruptionsAllowed`, and the last transition of the `DisruptionAllowed` condition.
    pub status: Option<(u32, Seconds)>,
}

impl Pdb {
    pub fn new(namespace: &Name, terms: PdbTerms, manager: &'static str) -> Self {
        let (_, app) = terms.selector.list_exact_labels().next().expect("every selector names an app");
        Self { workload: Key::new(namespace.clone(), app), terms, manager, taken_over_by: None, status: None }
    }

    pub fn from_user(workload: &Key, bound: Bound) -> Self {
        let selector: LabelSelector = serde_json::from_value(json!({"matchLabels": {"app": workload.name}})).unwrap();
        let terms = PdbTerms {
            selector: Selector::try_from(&selector).unwrap(),
            bound: Ok(bound),
            unhealthy_pods: UnhealthyPods::AlwaysAllow,
            guard: None,
            unblocked_at_replicas: None,
        };
        Self::new(&workload.namespace, terms, "kubectl")
    }

    pub fn is_ours(&self) -> bool {
        self.manager == names::PRODUCT
    }

    /// `desiredHealthy` for a workload of `replicas`.
    pub fn count_required_pods(&self, replicas: u32) -> u32 {
        match self.terms.bound.unwrap() {
            Bound::MaxUnavailable(amount) => replicas.saturating_sub(amount.resolve(replicas)),
            Bound::MinAvailable(amount) => amount.resolve(replicas),
        }
    }
}

impl Resource for Pdb {
    fn kind(&self) -> Kind {
        Kind::Pdb
    }

    fn to_json(&self, _: &Key) -> Value {
        let PdbTerms { selector, bound, unhealthy_pods, guard, unblocked_at_replicas } = &self.terms;
        let (field, amount) = match bound.unwrap() {
            Bound::MaxUnavailable(amount) => ("maxUnavailable", amount),
            Bound::MinAvailable(amount) => ("minAvailable", amount),
        };
        let mut document = json!({
            "metadata": {"managedFields": [{"manager": self.manager, "fieldsV1": {"f:spec": {}}}]},
            "spec": {
                "selector": LabelSelector::from(selector),
                field: IntOrString::from(amount),
                "unhealthyPodEvictionPolicy": unhealthy_pods,
            },
        });
        let metadata = &mut document["metadata"];
        if let Some((name, uid)) = guard {
            metadata["ownerReferences"] =
                json!([{"apiVersion": Kind::Guard.api_version(), "name": name, "uid": uid, "controller": true}]);
        }
        if let Some(manager) = &self.taken_over_by {
            metadata["annotations"][names::TAKEN_OVER_BY] = json!(manager);
        }
        if let Some(replicas) = unblocked_at_replicas {
            metadata["annotations"][names::UNBLOCKED_AT_REPLICAS] = replicas.to_string().into();
        }
        if let Some((allowed, since)) = self.status {
            document["status"] = json!({"observedGeneration": 1, "disruptionsAllowed": allowed});
            document["status"]["conditions"] =
                vec![build_condition("DisruptionAllowed", allowed > 0, "", since)].into();
        }
        document
    }
}

//! The scheduler's rules for taints and node affinity.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, Toleration};
use serde::Deserialize;

use super::Node;
use crate::{storage::Name, time::Timestamp};

/// k8s-openapi's type is not used because it cannot decode every `timeAdded` that the API server accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
    pub time_added: Option<Timestamp>,
}

pub fn is_tolerated(taint: &Taint, tolerations: &[Toleration]) -> bool {
    let text = |field: &Option<String>| Name::from(field.as_deref().unwrap_or_default());
    taint.effect == "PreferNoSchedule"
        || tolerations.iter().any(|toleration| {
            ["", taint.key.as_str()].contains(&text(&toleration.key).as_str())
                && ["", taint.effect.as_str()].contains(&text(&toleration.effect).as_str())
                && (text(&toleration.operator) == "Exists" || text(&toleration.value) == taint.value)
        })
}

/// Terms are alternatives, and a term with no requirement matches nothing, as in the scheduler.
pub fn matches_node_selector(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let labels =
            term.match_expressions.iter().flatten().map(|rule| matches_requirement(rule, node.labels.get(&rule.key)));
        let mut all = labels
            .chain(term.match_fields.iter().flatten().map(|rule| matches_requirement(rule, Some(&node.name))))
            .peekable();
        all.peek().is_some() && all.all(|is_met| is_met)
    })
}

fn matches_requirement(rule: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

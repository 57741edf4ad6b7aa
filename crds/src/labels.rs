//! Label sets and selectors. Both are sorted, so equivalent values compare and hash equal.

use std::{collections::BTreeMap, fmt};

use internment::ArcIntern;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::Deserialize;
use smol_str::SmolStr;

/// Each distinct label is stored once, however many objects carry it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(from = "BTreeMap<SmolStr, SmolStr>")]
pub struct Labels(Box<[ArcIntern<(SmolStr, SmolStr)>]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|label| (label.0.as_str(), label.1.as_str()))
    }
}

impl From<BTreeMap<SmolStr, SmolStr>> for Labels {
    fn from(labels: BTreeMap<SmolStr, SmolStr>) -> Self {
        Self(labels.into_iter().map(ArcIntern::new).collect())
    }
}

impl<K: Into<SmolStr>, V: Into<SmolStr>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect::<BTreeMap<_, _>>().into()
    }
}

/// Matches the label sets that meet all of its requirements; the default has none and matches every set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Selector(Box<[Requirement]>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Requirement {
    key: SmolStr,
    operator: Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Operator {
    Equals(SmolStr),
    In(Box<[SmolStr]>),
    NotIn(Box<[SmolStr]>),
    Exists,
    DoesNotExist,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the expression on {0:?} needs the operator In or NotIn with values, or Exists or DoesNotExist with none")]
pub struct InvalidSelectorError(String);

impl Selector {
    /// Matches no label set, as an absent or unreadable selector does.
    pub fn match_none() -> Self {
        Self([Requirement { key: SmolStr::default(), operator: Operator::In([].into()) }].into())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, operator }| {
            let value = labels.get(key);
            let is_listed = |values: &[SmolStr]| values.iter().any(|listed| Some(listed.as_str()) == value);
            match operator {
                Operator::Equals(expected) => value == Some(expected),
                Operator::In(values) => is_listed(values),
                Operator::NotIn(values) => !is_listed(values),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }

    /// This selector, narrowed to label sets that have `key`.
    pub fn and_exists(&self, key: &str) -> Self {
        Self::from_requirements(
            self.0.iter().cloned().chain([Requirement { key: key.into(), operator: Operator::Exists }]).collect(),
        )
    }

    /// Labels that every match must carry, for looking candidates up in an index.
    pub fn list_exact_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|Requirement { key, operator }| match operator {
            Operator::Equals(value) => Some((key.as_str(), value.as_str())),
            Operator::In(values) if values.len() == 1 => Some((key.as_str(), values[0].as_str())),
            _ => None,
        })
    }

    pub fn requirement_count(&self) -> usize {
        self.0.len()
    }

    fn from_requirements(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort();
        requirements.dedup();
        Self(requirements.into())
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = InvalidSelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, InvalidSelectorError> {
        let labels =
            selector.match_labels.iter().flatten().map(|(key, value)| Ok((key, Operator::Equals(value.into()))));
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let values: Box<[SmolStr]> = expression.values.iter().flatten().map(Into::into).collect();
            let operator = match (expression.operator.as_str(), values.is_empty()) {
                ("In", false) => Operator::In(values),
                ("NotIn", false) => Operator::NotIn(values),
                ("Exists", true) => Operator::Exists,
                ("DoesNotExist", true) => Operator::DoesNotExist,
                _ => return Err(InvalidSelectorError(expression.key.clone())),
            };
            Ok((&expression.key, operator))
        });
        let requirements = labels
            .chain(expressions)
            .map(|parsed| parsed.map(|(key, operator)| Requirement { key: key.into(), operator }));
        requirements.collect::<Result<_, _>>().map(Self::from_requirements)
    }
}

impl From<&Selector> for LabelSelector {
    fn from(selector: &Selector) -> Self {
        let mut label_selector = Self::default();
        for Requirement { key, operator } in &selector.0 {
            let (operator_name, values) = match operator {
                Operator::Equals(value) => {
                    label_selector.match_labels.get_or_insert_default().insert(key.to_string(), value.to_string());
                    continue;
                }
                Operator::In(values) => ("In", Some(values)),
                Operator::NotIn(values) => ("NotIn", Some(values)),
                Operator::Exists => ("Exists", None),
                Operator::DoesNotExist => ("DoesNotExist", None),
            };
            label_selector.match_expressions.get_or_insert_default().push(LabelSelectorRequirement {
                key: key.to_string(),
                operator: operator_name.into(),
                values: values.map(|values| values.iter().map(ToString::to_string).collect()),
            });
        }
        label_selector
    }
}

/// The form that `kubectl -l` takes.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|Requirement { key, operator }| match operator {
            Operator::Equals(value) => format!("{key}={value}"),
            Operator::In(values) => format!("{key} in ({})", values.join(",")),
            Operator::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Operator::Exists => key.to_string(),
            Operator::DoesNotExist => format!("!{key}"),
        });
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}

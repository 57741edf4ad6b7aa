//! A finding, and the list that applies silencing.

use disruption_guard_crds::status::Severity;

use super::Code;
use crate::{
    cache::{Ignored, Kind, Pool},
    storage::{Key, Name},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub kind: Name,
    pub key: Key,
    /// The observed state and its consequence.
    pub message: String,
    pub fix: String,
}

/// Puts errors first, and otherwise keeps an order that does not depend on how the findings were made.
pub fn sort_findings(findings: &mut [Finding]) {
    findings.sort_by(|a, b| {
        (a.severity, a.code, &a.key, &a.kind, &a.message).cmp(&(b.severity, b.code, &b.key, &b.kind, &b.message))
    });
}

/// The object that a finding is about.
pub(super) struct ObjectRef<'a> {
    pub kind: &'a str,
    pub key: Key,
    pub ignored: [Option<&'a Ignored>; 2],
}

impl<'a> ObjectRef<'a> {
    pub(super) fn new(kind: Kind, key: &Key, ignored: &'a Ignored) -> Self {
        Self { kind: kind.name(), key: key.clone(), ignored: [Some(ignored), None] }
    }

    pub(super) fn from_pool(pool: &'a Pool) -> Self {
        Self::new(Kind::Pool, &Key::new("", pool.name.clone()), &pool.ignored)
    }
}

pub(super) fn is_silenced(code: Code, ignored: &Ignored) -> bool {
    !code.is_policy_defeated() && ignored.contains(code.name())
}

#[derive(Default)]
pub(super) struct FindingList(pub Vec<Finding>);

impl FindingList {
    pub(super) fn add(&mut self, code: Code, subject: &ObjectRef, message: impl Into<String>, fix: impl Into<String>) {
        self.push(code, code.severity(), subject, message.into(), fix.into());
    }

    /// Adds a mild case of what is otherwise an error.
    pub(super) fn warn(&mut self, code: Code, subject: &ObjectRef, message: impl Into<String>, fix: impl Into<String>) {
        self.push(code, Severity::Warning, subject, message.into(), fix.into());
    }

    pub(super) fn push(&mut self, code: Code, severity: Severity, subject: &ObjectRef, message: String, fix: String) {
        if !subject.ignored.iter().flatten().any(|ignored| is_silenced(code, ignored)) {
            self.0.push(Finding { code, severity, kind: subject.kind.into(), key: subject.key.clone(), message, fix });
        }
    }

    pub(super) fn into_sorted(mut self) -> Vec<Finding> {
        sort_findings(&mut self.0);
        self.0.dedup();
        self.0
    }
}

/// Formats a fix that applies a complete guard, on one line.
pub(super) fn format_new_guard(namespace: &str, spec: &str) -> String {
    format!(
        "apply {{apiVersion: disruptionguard.dev/v1alpha1, kind: DisruptionGuard, \
         metadata: {{name: guard, namespace: {namespace}}}, spec: {spec}}}"
    )
}

/// Formats `selector` as JSON, which is also valid YAML.
pub(super) fn format_selector(selector: &disruption_guard_crds::labels::Selector) -> String {
    let selector = k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector::from(selector);
    serde_json::to_string(&selector).unwrap_or_default()
}

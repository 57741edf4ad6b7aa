//! A ResourceQuota, which can refuse the extra pod of a surge.

use serde::Deserialize;

use super::{Resources, wire::Document};
use crate::storage::{Key, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub key: Key,
    pub hard: Resources,
    /// Empty for a quota read from a file.
    pub used: Resources,
    /// It counts only some pods, by `scopes` or `scopeSelector`.
    pub is_scoped: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct QuotaSpec {
    hard: Resources,
    scopes: Vec<Name>,
    scope_selector: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct QuotaStatus {
    used: Resources,
}

impl From<Document<QuotaSpec, QuotaStatus>> for Quota {
    fn from(Document { metadata, spec, status }: Document<QuotaSpec, QuotaStatus>) -> Self {
        let is_scoped = !spec.scopes.is_empty() || spec.scope_selector.is_some();
        Self { key: metadata.key(), hard: spec.hard, used: status.used, is_scoped }
    }
}

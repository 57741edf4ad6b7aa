//! How objects are named.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::names;

pub type Name = smol_str::SmolStr;

/// An object's UID, in a fifth of the memory that its text takes. API servers issue UUIDs; other text reads as none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Name")]
pub struct Uid(Uuid);

impl From<Name> for Uid {
    fn from(text: Name) -> Self {
        Self(Uuid::try_parse(&text).unwrap_or_default())
    }
}

/// An object's namespace and name. The namespace is empty for objects that have none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A key with an empty namespace is written without the slash, so it could not be read again.
        let parts = text.split_once('/').filter(|(namespace, _)| !namespace.is_empty());
        parts.map(|(namespace, name)| Self::new(namespace, name)).ok_or("expected namespace/name")
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
}

impl WorkloadKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Deployment, Self::StatefulSet].into_iter().find(|kind| kind.name() == name)
    }

    /// The label that this kind's controller adds to its pods, and that a Job's pods lack.
    pub fn pod_label(self) -> &'static str {
        match self {
            Self::Deployment => "pod-template-hash",
            Self::StatefulSet => "statefulset.kubernetes.io/pod-name",
        }
    }
}

/// A workload within its namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkloadId {
    pub kind: WorkloadKind,
    pub name: Name,
}

impl WorkloadId {
    /// The name of our PDB for this workload. `has_digest` selects the fallback for when the plain name is taken.
    pub fn get_pdb_name(&self, has_digest: bool) -> Name {
        let stem = names::truncate_with_digest(&self.name, 230);
        let digest =
            if has_digest { format!("-{}", &names::compute_digest(&self.to_string())[..6]) } else { String::new() };
        format!("{stem}{digest}{}", names::PDB_SUFFIX).into()
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.name)
    }
}

/// A workload within the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkloadKey {
    pub namespace: Name,
    #[serde(flatten)]
    pub id: WorkloadId,
}

impl fmt::Display for WorkloadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.id.kind.name(), self.namespace, self.id.name)
    }
}

//! The cached kinds, and the decoder from a document of any of them to an [`Object`].

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use super::{Autoscaler, Claim, Node, Pdb, Pod, Pool, Quota, Service, Settings, Workload, wire::Document};
use crate::storage::{Key, Ledger, Name, WorkloadKind, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    Guard,
    Deployment,
    StatefulSet,
    Pod,
    Pdb,
    Autoscaler,
    Quota,
    Service,
    Node,
    Claim,
    Pool,
}

#[derive(Clone, Debug)]
pub enum Object {
    Settings(Box<Settings>),
    Ledger(Box<Ledger>),
    /// Parsed by the cache, which has the operator's namespace.
    Guard(Value),
    Workload(Box<Workload>),
    Pod(Pod),
    Pdb(Box<Pdb>),
    Autoscaler(Box<Autoscaler>),
    Quota(Box<Quota>),
    Service(Box<Service>),
    Node(Box<Node>),
    Claim(Box<Claim>),
    Pool(Box<Pool>),
    /// A ConfigMap that stores neither the settings nor a ledger.
    Unrelated,
}

/// One document, decoded.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub key: Key,
    /// The `resourceVersion`, or zero if that is not a number.
    pub version: u64,
    /// An error here does not fail the list that the document came in.
    pub object: Result<Object, DecodeError>,
}

/// Why a document cannot be decoded. `Display` quotes none of its values, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} has an unsupported type or value")]
pub struct DecodeError {
    pub path: String,
    /// The decoder's message, which may quote the value. Show it only to whoever supplied the document.
    pub detail: String,
}

impl DecodeError {
    pub(super) fn new(path: &str, detail: &impl ToString) -> Self {
        Self { path: path.into(), detail: detail.to_string() }
    }
}

impl Kind {
    pub const ALL: [Self; 12] = [
        Self::ConfigMap,
        Self::Guard,
        Self::Deployment,
        Self::StatefulSet,
        Self::Pod,
        Self::Pdb,
        Self::Autoscaler,
        Self::Quota,
        Self::Service,
        Self::Node,
        Self::Claim,
        Self::Pool,
    ];

    /// Group, version, kind and plural.
    pub fn names(self) -> [&'static str; 4] {
        match self {
            Self::ConfigMap => ["", "v1", "ConfigMap", "configmaps"],
            Self::Guard => ["disruptionguard.dev", "v1alpha1", "DisruptionGuard", "disruptionguards"],
            Self::Deployment => ["apps", "v1", "Deployment", "deployments"],
            Self::StatefulSet => ["apps", "v1", "StatefulSet", "statefulsets"],
            Self::Pod => ["", "v1", "Pod", "pods"],
            Self::Pdb => ["policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"],
            Self::Autoscaler => ["autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"],
            Self::Quota => ["", "v1", "ResourceQuota", "resourcequotas"],
            Self::Service => ["", "v1", "Service", "services"],
            Self::Node => ["", "v1", "Node", "nodes"],
            Self::Claim => ["karpenter.sh", "v1", "NodeClaim", "nodeclaims"],
            Self::Pool => ["karpenter.sh", "v1", "NodePool", "nodepools"],
        }
    }

    pub fn name(self) -> &'static str {
        self.names()[2]
    }

    pub fn api_version(self) -> String {
        let [group, version, ..] = self.names();
        if group.is_empty() { version.into() } else { format!("{group}/{version}") }
    }

    pub fn plural(self) -> &'static str {
        self.names()[3]
    }

    /// The kind of a document with this `apiVersion` and `kind`, in any version of its group.
    pub fn from_api_version_and_kind(api_version: &str, kind: &str) -> Option<Self> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Self::ALL.into_iter().find(|known| known.names()[0] == group && known.name() == kind)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Node | Self::Claim | Self::Pool)
    }

    /// True for the kinds that exist only while their CRD is installed.
    pub fn is_custom(self) -> bool {
        matches!(self, Self::Guard | Self::Claim | Self::Pool)
    }

    /// Decodes one object of a list or a watch. It never fails, so one object cannot stop the others.
    pub fn decode_json(self, json: &str) -> Decoded {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Identity {
            namespace: Name,
            name: Name,
            resource_version: Name,
        }
        #[derive(Default, Deserialize)]
        struct Header {
            metadata: Identity,
        }
        self.decode_untracked(&mut serde_json::Deserializer::from_str(json)).unwrap_or_else(|_| {
            let Header { metadata } = serde_json::from_str(json).unwrap_or_default();
            let value = serde_json::from_str(json).map_err(|error| DecodeError::new("the document", &error));
            Decoded {
                key: Key::new(metadata.namespace, metadata.name),
                version: metadata.resource_version.parse().unwrap_or(0),
                object: value.and_then(|value| self.decode_value(&value)),
            }
        })
    }

    /// Decodes `document`, and tracks the path of the field that fails.
    pub fn decode_value(self, document: &Value) -> Result<Object, DecodeError> {
        let mut track = serde_path_to_error::Track::new();
        let decoded = self.decode_untracked(serde_path_to_error::Deserializer::new(document, &mut track));
        decoded.map_err(|error| DecodeError::new(&track.path().to_string(), &error))?.object
    }

    fn decode_untracked<'de, D: Deserializer<'de>>(self, document: D) -> Result<Decoded, D::Error> {
        let workload = |kind| move |read| Object::Workload(Box::new(Workload::read(kind, read)));
        match self {
            Self::Deployment => decode_typed(document, workload(WorkloadKind::Deployment)),
            Self::StatefulSet => decode_typed(document, workload(WorkloadKind::StatefulSet)),
            Self::Pod => decode_typed(document, |read| Object::Pod(read.into())),
            Self::Pdb => decode_typed(document, |read| Object::Pdb(Box::new(read.into()))),
            Self::Autoscaler => {
                decode_typed::<_, _, IgnoredAny, _>(document, |read| Object::Autoscaler(Box::new(read.into())))
            }
            Self::Quota => decode_typed(document, |read| Object::Quota(Box::new(read.into()))),
            Self::Service => {
                decode_typed::<_, _, IgnoredAny, _>(document, |read| Object::Service(Box::new(read.into())))
            }
            Self::Node => decode_typed(document, |read| Object::Node(Box::new(read.into()))),
            Self::Claim => decode_typed(document, |read| Object::Claim(Box::new(read.into()))),
            Self::ConfigMap => decode_dynamic(document, |value| read_config_map(&value)),
            Self::Guard => decode_dynamic(document, |value| Ok(Object::Guard(value))),
            Self::Pool => decode_dynamic(document, |value| {
                let pool = Pool::from_document(value)
                    .map_err(|error| DecodeError::new("metadata or spec.disruption.budgets", &error))?;
                Ok(Object::Pool(pool.into()))
            }),
        }
    }
}

fn decode_typed<'de, D, Spec, Status, Managers>(
    document: D,
    convert: impl FnOnce(Document<Spec, Status, Managers>) -> Object,
) -> Result<Decoded, D::Error>
where
    D: Deserializer<'de>,
    Document<Spec, Status, Managers>: Deserialize<'de>,
{
    let document = Document::deserialize(document)?;
    Ok(Decoded {
        key: document.metadata.key(),
        version: document.metadata.parse_version(),
        object: Ok(convert(document)),
    })
}

fn decode_dynamic<'de, D: Deserializer<'de>>(
    document: D,
    convert: impl FnOnce(Value) -> Result<Object, DecodeError>,
) -> Result<Decoded, D::Error> {
    let value = Value::deserialize(document)?;
    let get_field = |field: &str| value["metadata"][field].as_str().unwrap_or_default();
    Ok(Decoded {
        key: Key::new(get_field("namespace"), get_field("name")),
        version: get_field("resourceVersion").parse().unwrap_or(0),
        object: convert(value),
    })
}

fn read_config_map(document: &Value) -> Result<Object, DecodeError> {
    let name = document["metadata"]["name"].as_str().unwrap_or_default();
    match [names::SETTINGS_KEY, names::LEDGER_KEY].map(|key| document["data"][key].as_str()) {
        [Some(json), _] if name == names::PRODUCT => serde_json::from_str(json)
            .map(Object::Settings)
            .map_err(|error| DecodeError::new(names::SETTINGS_KEY, &error)),
        [_, Some(json)] if name.starts_with(names::LEDGER_PREFIX) => match serde_json::from_str::<Box<Ledger>>(json) {
            Ok(ledger) if ledger.version > Ledger::VERSION => {
                Err(DecodeError::new("ledger.json version", &ledger.version))
            }
            Ok(ledger) if names::get_ledger_name(&ledger.pool) != name => {
                Err(DecodeError::new("ledger.json pool", &ledger.pool))
            }
            Ok(ledger) => Ok(Object::Ledger(ledger)),
            Err(error) => Err(DecodeError::new(names::LEDGER_KEY, &error)),
        },
        _ => Ok(Object::Unrelated),
    }
}

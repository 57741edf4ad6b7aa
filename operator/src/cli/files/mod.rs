//! Loads manifests into the cache in the state that they would have once applied. Unknown kinds are ignored.

mod bounded;
mod documents;
mod parallel;
mod schema;
mod syntax;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    path::PathBuf,
    sync::Arc,
};

use disruption_guard_crds::policy::Problem;
use disruption_guard_engine::{
    cache::{ClusterCache, DecodeError, Kind, Object},
    storage::{Key, Name},
    time::Timestamp,
};
use documents::InputFile;
use serde_json::{Value, json};
use syntax::Converter;

use super::{
    Failure,
    extras::{Extra, Extras},
};

/// The file and line at which an object starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Information that is available from files only.
#[derive(Debug, Default)]
pub struct Provenance {
    /// By kind and key.
    pub origins: HashMap<(Name, Key), Origin>,
    /// The namespaces with a custom resource that creates pods which are not in the files.
    pub opaque: HashSet<Name>,
}

/// Objects that are not ignored. Kubernetes supports 150,000 pods in a cluster.
const MAX_OBJECT_COUNT: usize = 500_000;

/// The compact form of one manifest.
struct Manifest {
    origin: Origin,
    kind: Name,
    key: Key,
    content: Content,
}

enum Content {
    /// With the unknown fields, if it is a guard.
    Object(Object, Vec<Problem>),
    Extra(Extra),
    /// A custom resource whose controller creates pods.
    PodOwner,
}

/// The fields that admission copies from a PriorityClass to a pod.
struct PriorityClass {
    priority: Option<i64>,
    preemption_policy: String,
}

/// Loads the manifests at or under `paths` into `cache`, and returns with them any notes for the user.
///
/// `default_namespace` applies to objects with no `metadata.namespace`.
pub fn load(
    paths: &[PathBuf],
    default_namespace: &str,
    cache: &mut ClusterCache,
    now: Timestamp,
) -> Result<(Extras, Provenance, Vec<String>), Failure> {
    let mut notes = Vec::new();
    let files = documents::read_files(paths, &mut notes)?;
    let priority_classes = read_priority_classes(&files);
    let convert = |origin, value| {
        let (kind, key) = identify_object(&value, default_namespace);
        let content = convert_object(value, &key, &priority_classes)
            .map_err(|error| Failure(format!("{origin}: cannot read {kind} {key}: {error}")))?;
        Ok(content.map(|content| Manifest { origin, kind, key, content }))
    };

    let (mut extras, mut provenance, mut object_count) = (Extras::default(), Provenance::default(), 0);
    let mut add_manifest = |Manifest { origin, kind, key, content }| {
        object_count += 1;
        if object_count > MAX_OBJECT_COUNT {
            let message = format!("the input is over the limit of {MAX_OBJECT_COUNT} objects; pass fewer files");
            return Err(Failure(format!("{origin}: {message}")));
        }
        match content {
            Content::Object(object, unknown_fields) => {
                cache
                    .apply(object, now)
                    .map_err(|error| Failure(format!("{origin}: cannot read {kind} {key}: {}", error.detail)))?;
                if !unknown_fields.is_empty()
                    && let Some(namespace) = cache.namespaces.get_mut(&key.namespace)
                    && let Some(guard) = namespace.guards.iter_mut().find(|guard| guard.key == key)
                {
                    guard.problems.extend(unknown_fields);
                }
            }
            Content::Extra(extra) => extras.add(extra),
            Content::PodOwner => {
                provenance.opaque.insert(key.namespace);
                return Ok(());
            }
        }
        provenance.origins.insert((kind, key), origin);
        Ok(())
    };
    documents::read_objects(&files, &Converter { required_text: "", convert: &convert }, &mut add_manifest)?;
    if provenance.origins.is_empty() {
        notes.push("the input has no workload, PDB, NodePool or guard".into());
    }
    // Only a cluster dump has Nodes, and with them the placement of pods.
    cache.is_from_manifests = cache.nodes.is_empty();
    resolve_replicas(cache);
    Ok((extras, provenance, notes))
}

/// Returns each PriorityClass by name. This is a separate pass, because a class can follow a workload that uses it.
fn read_priority_classes(files: &[InputFile]) -> HashMap<String, PriorityClass> {
    const KIND: &str = "PriorityClass";
    let convert = |_, mut value: Value| {
        normalize_value(&mut value);
        Ok((value["kind"] == KIND).then(|| {
            let preemption_policy = get_text(&value["preemptionPolicy"]).to_owned();
            let class = PriorityClass { priority: value["value"].as_i64(), preemption_policy };
            (get_text(&value["metadata"]["name"]).to_owned(), class)
        }))
    };
    let mut classes = HashMap::new();
    // The main pass parses the same text, and reports the first error of the whole input.
    let _ =
        documents::read_objects(files, &Converter { required_text: KIND, convert: &convert }, &mut |(name, class)| {
            classes.insert(name, class);
            Ok(())
        });
    classes
}

fn get_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn identify_object(value: &Value, default_namespace: &str) -> (Name, Key) {
    let kind = get_text(&value["kind"]);
    let is_global = Kind::from_api_version_and_kind(get_text(&value["apiVersion"]), kind)
        .map_or(Extra::is_global(kind), |kind| !kind.is_namespaced());
    let namespace = match get_text(&value["metadata"]["namespace"]) {
        _ if is_global => "",
        "" => default_namespace,
        named => named,
    };
    (kind.into(), Key::new(namespace, get_text(&value["metadata"]["name"])))
}

/// Returns `None` if `value` is ignored.
fn convert_object(
    mut value: Value,
    key: &Key,
    priority_classes: &HashMap<String, PriorityClass>,
) -> Result<Option<Content>, String> {
    validate_identity(&value, key)?;
    if !value["metadata"].is_object() || is_transient_hook(&value) {
        return Ok(None);
    }
    normalize_value(&mut value);
    value["metadata"]["namespace"] = key.namespace.as_str().into();
    let (api_version, kind) = (get_text(&value["apiVersion"]), get_text(&value["kind"]));
    let Some(kind) = Kind::from_api_version_and_kind(api_version, kind) else { return convert_other_kind(value, key) };
    let mut unknown_fields = Vec::new();
    match kind {
        // With no selector it is a patch for kustomize, and not a workload.
        Kind::Deployment | Kind::StatefulSet if value["spec"]["selector"].is_null() => return Ok(None),
        Kind::Deployment | Kind::StatefulSet => {
            let pod = value.pointer_mut("/spec/template/spec");
            if let Some((class, pod)) =
                pod.and_then(|pod| Some((priority_classes.get(pod["priorityClassName"].as_str()?)?, pod)))
            {
                pod["priority"] = class.priority.into();
                pod["preemptionPolicy"] = class.preemption_policy.as_str().into();
            }
        }
        Kind::Guard => unknown_fields = schema::find_unknown_fields(&value),
        _ => {}
    }
    Ok(match decode_object(kind, &value)? {
        Object::Unrelated => None,
        object => Some(Content::Object(object, unknown_fields)),
    })
}

/// Rejects a known kind that is misspelt or has no name, which would otherwise be ignored without an error.
fn validate_identity(value: &Value, key: &Key) -> Result<(), String> {
    let (api_version, kind) = (get_text(&value["apiVersion"]), get_text(&value["kind"]));
    if let Some(kind) = Kind::from_api_version_and_kind(api_version, kind) {
        let is_named = !key.name.is_empty() || !value["metadata"]["generateName"].is_null() || kind == Kind::ConfigMap;
        return if is_named { Ok(()) } else { Err("it has no metadata.name".into()) };
    }
    let letters = kind.trim_matches(|character: char| !character.is_alphanumeric());
    let intended = Kind::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(letters));
    let is_same_group = |intended: &Kind| {
        *intended == Kind::Guard
            || api_version.is_empty()
            || Kind::from_api_version_and_kind(&api_version.to_lowercase(), intended.name()).is_some()
    };
    match intended.filter(is_same_group) {
        Some(intended) => Err(format!("write apiVersion: {} and kind: {}", intended.api_version(), intended.name())),
        None if !api_version.is_empty() && !kind.is_ascii() => Err("a kind is written in ASCII letters".into()),
        None => Ok(()),
    }
}

fn decode_object(kind: Kind, value: &Value) -> Result<Object, String> {
    kind.decode_value(value).map_err(|DecodeError { path, detail }| {
        let hint = if detail.contains("expected a string") { "; put it in quotes" } else { "" };
        format!("{path}: {detail}{hint}")
    })
}

/// Converts a kind that is not cached to the object that its controller would create.
fn convert_other_kind(value: Value, key: &Key) -> Result<Option<Content>, String> {
    let (api_version, kind, spec) = (get_text(&value["apiVersion"]), get_text(&value["kind"]), &value["spec"]);
    let build_metadata = |name: String, kind: &str| {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": key.name, "controller": true});
        json!({"namespace": key.namespace, "name": name, "ownerReferences": [owner]})
    };
    // The phase is Succeeded, so that selectors match the pod's labels but it does not count as a replica.
    let build_pod = |owner: &str, template: &Value| {
        let mut metadata = build_metadata(format!("{kind}/{}", key.name), owner);
        metadata["labels"] = template["metadata"].get("labels").cloned().unwrap_or(json!({}));
        metadata["annotations"] = template["metadata"].get("annotations").cloned().unwrap_or(json!({}));
        decode_object(Kind::Pod, &json!({"metadata": metadata, "status": {"phase": "Succeeded"}}))
    };
    let derived = match (api_version.split('/').next().unwrap_or_default(), kind) {
        ("apps", "DaemonSet") | ("batch", "Job") => build_pod(kind, &spec["template"]),
        ("batch", "CronJob") => build_pod("Job", &spec["jobTemplate"]["spec"]["template"]),
        ("keda.sh", "ScaledObject") => {
            let target = &spec["scaleTargetRef"];
            let mut autoscaler = json!({"metadata": build_metadata(format!("keda-hpa-{}", key.name), kind), "spec": {
                "scaleTargetRef": {"kind": target["kind"].as_str().unwrap_or("Deployment"), "name": target["name"]},
                "minReplicas": spec["minReplicaCount"].as_u64().unwrap_or(0).max(1),
                "maxReplicas": spec["maxReplicaCount"].as_u64().unwrap_or(100),
                "behavior": spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"],
            }});
            autoscaler["metadata"]["annotations"] = value["metadata"]["annotations"].clone();
            normalize_value(&mut autoscaler);
            decode_object(Kind::Autoscaler, &autoscaler)
        }
        _ if ["replicas", "instances", "template"].iter().any(|field| spec.get(field).is_some()) => {
            return Ok(Some(Content::PodOwner));
        }
        _ => return Ok(Extra::decode(value)?.map(Content::Extra)),
    };
    derived.map(|object| Some(Content::Object(object, Vec::new())))
}

/// Returns true for a Helm test, or a hook that Helm deletes once it has succeeded.
fn is_transient_hook(value: &Value) -> bool {
    let get_annotation = |key: &str| get_text(&value["metadata"]["annotations"][key]);
    get_annotation("helm.sh/hook").contains("test")
        || get_annotation("helm.sh/hook-delete-policy").contains("hook-succeeded")
}

/// Removes nulls, which the API server treats as absent, and converts 3.0 to 3, as kubectl does.
fn normalize_value(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            normalize_value(field);
            !field.is_null()
        }),
        Value::Array(items) => items.retain_mut(|item| {
            normalize_value(item);
            !item.is_null()
        }),
        Value::Number(number) if number.is_f64() => {
            if let Some(integer) = number.to_string().strip_suffix(".0").and_then(|integer| integer.parse().ok()) {
                *number = integer;
            }
        }
        _ => {}
    }
}

/// Raises `replicas` to the autoscaler's minimum, because an autoscaled manifest omits that field.
fn resolve_replicas(cache: &mut ClusterCache) {
    for namespace in cache.namespaces.values_mut() {
        for autoscaler in namespace.autoscalers.values() {
            let target = autoscaler.target.as_ref().and_then(|id| namespace.workloads.get_mut(id));
            if let Some(workload) = target.filter(|workload| workload.replicas > 0) {
                workload.replicas = workload.replicas.max(autoscaler.min_replicas);
            }
        }
    }
}

//! Finds the fields of a guard that are not in its CRD's schema, which the API server would reject or prune.

use std::sync::LazyLock;

use disruption_guard_crds::{DisruptionGuard, policy::Problem};
use kube::CustomResourceExt;
use serde_json::{Value, json};

static SCHEMA: LazyLock<Value> =
    LazyLock::new(|| json!(DisruptionGuard::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take());

pub fn find_unknown_fields(guard: &Value) -> Vec<Problem> {
    let is_known = |field: &&String| ["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str());
    let unknown_fields =
        guard.as_object().into_iter().flat_map(|fields| fields.keys()).filter(|field| !is_known(field));
    let mut problems =
        unknown_fields.map(|field| Problem::new(field, "there is no such field here; indent it under spec")).collect();
    collect_unknown_fields(&guard["spec"], &SCHEMA["properties"]["spec"], "spec", &mut problems);
    problems
}

fn collect_unknown_fields(value: &Value, schema: &Value, path: &str, problems: &mut Vec<Problem>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        collect_unknown_fields(item, &schema["items"], &format!("{path}[{index}]"), problems);
    }
    let Some((fields, known)) = value.as_object().zip(schema["properties"].as_object()) else { return };
    for (name, field) in fields {
        let path = format!("{path}.{name}");
        if let Some(schema) = known.get(name) {
            collect_unknown_fields(field, schema, &path, problems);
        } else {
            let names: Vec<_> = known.keys().map(String::as_str).collect();
            let get_stem = |name: &str| name.to_lowercase().replace(['_', '-'], "").trim_end_matches('s').to_owned();
            let hint = match names.iter().find(|known| get_stem(known) == get_stem(name)) {
                Some(intended) => format!("write {intended}"),
                None => format!("the fields here are {}", names.join(", ")),
            };
            problems.push(Problem::new(path, format!("there is no such field; {hint}")));
        }
    }
}

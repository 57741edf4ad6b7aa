//! The annotation of a placeholder Deployment: whatever parses is stored unchanged, and headroom can be planned.
#![no_main]

use disruption_guard_engine::{
    cache::{Kind, Placeholders},
    storage::{PlaceholderRecord, names},
};
use disruption_guard_fuzz::{parse_stored, reconcile_with};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if parse_stored::<PlaceholderRecord>(text).is_some() {
        let namespace = Placeholders::default().namespace;
        let metadata = json!({"namespace": namespace, "name": "a", "annotations": {names::PLACEHOLDER: text}});
        reconcile_with(Kind::Deployment, json!({"metadata": metadata}));
    }
});

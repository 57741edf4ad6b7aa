//! A pool's annotation of manual actions: whatever parses is stored unchanged, and the pool can be planned.
#![no_main]

use disruption_guard_engine::{
    cache::{Kind, Pool},
    policy::pool::manual_actions::remove_freeze,
    storage::{MAX_BUDGETS, ManualActions, names},
};
use disruption_guard_fuzz::{get_now, parse_stored, reconcile_with};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if parse_stored::<ManualActions>(text).is_some() {
        let pool = json!({"metadata": {"name": "default", "annotations": {names::MANUAL_ACTIONS: text}}, "spec": {}});
        let (entries, actions) = remove_freeze(&Pool::from_document(pool.clone()).unwrap(), Some("a"), get_now());
        assert!(entries.len() < MAX_BUDGETS && actions.freezes.iter().all(|freeze| freeze.id != "a"));
        reconcile_with(Kind::Pool, pool);
    }
});

//! `ledger.json`: whatever parses is stored unchanged, and its pool can be planned.
#![no_main]

use disruption_guard_engine::{
    cache::Kind,
    storage::{Ledger, names},
};
use disruption_guard_fuzz::{parse_stored, reconcile_with};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(ledger) = parse_stored::<Ledger>(text) {
        let metadata = json!({"namespace": names::PRODUCT, "name": names::get_ledger_name(&ledger.pool)});
        reconcile_with(Kind::ConfigMap, json!({"metadata": metadata, "data": {names::LEDGER_KEY: text}}));
    }
});

//! A pool's list of budget entries: it can be evaluated and planned, and a freeze can be removed from it.
#![no_main]

use disruption_guard_engine::{
    cache::{Kind, Pool},
    policy::pool::manual_actions::remove_freeze,
    storage::Budget,
};
use disruption_guard_fuzz::{get_now, reconcile_with};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(budgets) = serde_json::from_str::<Vec<Budget>>(text) {
        let document = json!({"metadata": {"name": "default"}, "spec": {"disruption": {"budgets": budgets}}});
        let pool = Pool::from_document(document.clone()).unwrap();
        assert_eq!(pool.budgets, budgets);
        let (entries, _) = remove_freeze(&pool, None, get_now());
        assert!(entries.iter().all(|entry| entry.is_ours() && budgets.contains(entry)));
        reconcile_with(Kind::Pool, document);
    }
});

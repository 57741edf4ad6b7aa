//! What version 1 stores in a cluster. These documents are never edited: every later release must read them whole.

use disruption_guard_engine::storage::{Ledger, ManualActions, PlaceholderRecord};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn assert_round_trip<T: DeserializeOwned + Serialize>(stored: &Value) {
    assert_eq!(&json!(T::deserialize(stored).unwrap()), stored);
}

const TIME: &str = "2027-01-04T12:00:00Z";

#[test]
fn preserves_every_field_of_ledger() {
    assert_round_trip::<Ledger>(&json!({
        "version": 1,
        "pool": "default",
        "reach": {"shop/shop": null, "blog/blog": TIME},
        "losses": [{"claim": "a", "node": "b", "cause": "Spot", "at": TIME, "state": "Lost"}],
        "size": 21,
        "peaks": [[30, TIME]],
        "hurt": [{"namespace": "shop", "kind": "Deployment", "name": "web"}],
        "holds": [{"guards": ["shop/shop"], "trigger": "Losses", "since": TIME, "earliestEnd": TIME, "end": TIME, "within": "PT5M"}],
        "disarmed": ["shop/shop"],
        "closures": {"Drifted": [TIME, TIME]},
        "trouble": {"Reverted": "argocd"},
    }));
}

#[test]
fn preserves_every_field_of_annotations() {
    let action = json!({"id": "a", "by": "ops", "why": "launch", "start": TIME, "end": TIME});
    assert_round_trip::<ManualActions>(
        &json!({"freezes": [action], "holdReleased": action, "windowsSuspended": action}),
    );
    assert_round_trip::<PlaceholderRecord>(
        &json!({"guard": "shop/shop", "template": "1a", "peaks": {"Deployment web": {"replicas": 22, "until": TIME}}}),
    );
}

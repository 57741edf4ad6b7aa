//! The assertions that the fuzz targets of stored formats share.

use std::{fmt::Debug, time::Duration};

use disruption_guard_engine::{
    Engine, InputEvent,
    analysis::findings::list_cluster_findings,
    cache::Kind,
    effect::{Effect, Priority},
    storage::{Budget, MAX_BUDGETS, names},
    time::{ClockSnapshot, Timestamp},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const MAX_POLL_COUNT: usize = 100;

pub fn get_now() -> Timestamp {
    "2027-01-04T12:00:00Z".parse().unwrap()
}

/// Parses `text`, and asserts that the value is read back unchanged once it is stored.
pub fn parse_stored<T: DeserializeOwned + Serialize + PartialEq + Debug>(text: &str) -> Option<T> {
    let value: T = serde_json::from_str(text).ok()?;
    assert_eq!(serde_json::from_str::<T>(&serde_json::to_string(&value).unwrap()).unwrap(), value);
    Some(value)
}

/// Reconciles a guarded pool in which `object` is added or replaced, and asserts that the planned entries are valid.
pub fn reconcile_with(kind: Kind, object: Value) {
    let now = ClockSnapshot { wall: get_now(), monotonic: Duration::ZERO };
    let mut engine = Engine::new(names::PRODUCT);
    for (kind, object) in list_base_objects().into_iter().chain([(kind, object)]) {
        engine.handle_event(InputEvent::ObjectUpdated(kind, kind.decode_json(&object.to_string())), now);
    }
    list_cluster_findings(&engine.get_context(now.wall));
    engine.handle_event(InputEvent::LeadershipAcquired, now);
    for priority in Priority::ALL {
        let batches: Vec<_> = std::iter::from_fn(|| engine.poll_effects(priority, now)).take(MAX_POLL_COUNT).collect();
        assert!(batches.len() < MAX_POLL_COUNT, "keys of priority {priority:?} are requeued with no delay");
        for effect in batches.iter().flat_map(|batch| &batch.effects) {
            let Effect::PatchBudgets(patch) = effect else { continue };
            let (entries, _) = patch.refit_entries(&patch.pool, now.wall).unwrap();
            assert!(entries.len() <= MAX_BUDGETS.saturating_sub(patch.pool.list_user_budgets().count()));
            assert!(entries.iter().all(Budget::is_ours), "{entries:?}");
            assert!(entries.iter().all(|entry| entry.nodes != "000" || entry.duration.is_some()), "{entries:?}");
        }
    }
}

fn list_base_objects() -> [(Kind, Value); 6] {
    let spec = json!({"timeZone": "UTC", "blackouts": [{"days": ["Mon"]}], "headroom": [{"holdPeak": "1h"}]});
    let pool_labels = json!({names::NODE_POOL: "default"});
    let conditions = json!([{"type": "Initialized", "status": "True"}, {"type": "Drifted", "status": "True"}]);
    let template = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": 1}}}]}});
    let metadata = json!({"namespace": "shop", "name": "web"});
    [
        (Kind::Guard, json!({"metadata": {"namespace": "shop", "name": "shop"}, "spec": spec})),
        (Kind::Pool, json!({"metadata": {"name": "default"}, "spec": {}})),
        (Kind::Node, json!({"metadata": {"name": "a", "labels": pool_labels}})),
        (
            Kind::Claim,
            json!({"metadata": {"name": "a", "labels": pool_labels}, "status": {"nodeName": "a", "conditions": conditions}}),
        ),
        (Kind::Deployment, json!({"metadata": metadata, "spec": {"selector": {}, "template": template}})),
        (Kind::Pod, json!({"metadata": metadata, "spec": {"nodeName": "a"}})),
    ]
}

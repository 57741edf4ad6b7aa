//! A user's own `do-not-disrupt`. Every version of Karpenter obeys only `true`, so any other value gets a surge or a pin.

use disruption_guard_engine::{cache::Kind, policy::admission::AdmissionResponse, storage::names, time::MINUTE};
use serde_json::json;

use crate::fixture::Fixture;

const VALUES: [&str; 6] = ["true", "30m", "2d", "1H", "True", "false"];

fn create_singleton(singletons: &str, value: &str) -> Fixture {
    let mut fixture = Fixture::guarded(1, &json!({"singletons": singletons}));
    fixture.apply_deployment("web", 1, &json!({}));
    fixture.annotate(Kind::Pod, "web-0", &json!({names::DO_NOT_DISRUPT: value}));
    fixture.reconcile();
    fixture
}

#[test]
fn surges_pod_unless_value_is_true_and_restores_value() {
    for value in VALUES {
        let mut fixture = create_singleton("Surge", value);
        assert_eq!(fixture.request_eviction("web-0") == AdmissionResponse::Allow, value == "true", "{value}");
        fixture.run_for(MINUTE * 2);
        let annotations = &fixture.get_object(Kind::Pod, "web-0")["metadata"]["annotations"];
        assert_eq!(*annotations, json!({names::DO_NOT_DISRUPT: value}));
    }
}

#[test]
fn pins_pod_unless_value_is_true_and_restores_value() {
    for value in VALUES {
        let mut fixture = create_singleton("Pin", value);
        let annotations =
            [names::DO_NOT_DISRUPT, names::PINNED].map(|key| fixture.get_annotation(Kind::Pod, "web-0", key));
        assert_eq!(annotations, [Some("true"), (value != "true").then_some("true")], "{value}");
        fixture.remove(Kind::Guard, "shop");
        fixture.reconcile();
        let annotations = &fixture.get_object(Kind::Pod, "web-0")["metadata"]["annotations"];
        assert_eq!(*annotations, json!({names::DO_NOT_DISRUPT: value}));
    }
}

//! Nodes that are due to expire in closed time.

use disruption_guard_engine::{
    cache::Kind, effect::ROTATION_HASH, policy::pool::expiry::Obstacle, storage::names, time::MINUTE,
};
use serde_json::json;

use crate::fixture::{Fixture, HOUR, SECOND, parse_time};

/// Node 0 expires at noon on a Saturday, inside a weekend blackout. It is `time` on Friday.
fn create_fixture(time: &str, lifetime: &str, expiry: &str) -> Fixture {
    let mut fixture = Fixture::new(parse_time(&format!("2027-01-08T{time}:00Z")), 3);
    fixture.patch(Kind::Pool, "default", &json!({"spec": {"template": {"spec": {"expireAfter": lifetime}}}}));
    let metadata = json!({"creationTimestamp": "2027-01-05T12:00:00Z", "annotations": {names::NODE_POOL_HASH: "1"}});
    fixture.patch_claim(0, &json!({"metadata": metadata, "spec": {"expireAfter": "96h"}}));
    fixture.apply_guard("shop", &json!({"timeZone": "UTC", "expiry": expiry, "blackouts": [{"days": ["Sat", "Sun"]}]}));
    fixture
}

/// Reconciles, and returns the hash of claim 0 and the obstacle to its rotation.
fn reconcile_rotation(fixture: &mut Fixture) -> (&str, Option<Obstacle>) {
    fixture.reconcile();
    let obstacle = fixture.engine.plans()["default"].enforced.rotations.unrotated.first().map(|node| node.obstacle);
    (fixture.get_annotation(Kind::Claim, "0", names::NODE_POOL_HASH).unwrap(), obstacle)
}

#[test]
fn rotates_node_only_when_replacement_outlives_blackout() {
    for (lifetime, expiry, expected) in [
        // Karpenter does not run here, so the rotated claim never becomes Drifted.
        ("96h", "RotateEarly", (ROTATION_HASH, Some(Obstacle::NotDrifting))),
        ("96h", "Report", ("1", Some(Obstacle::ReportOnly))),
        ("24h", "RotateEarly", ("1", Some(Obstacle::LifetimeTooShort))),
    ] {
        let mut fixture = create_fixture("23:30", lifetime, expiry);
        assert_eq!(reconcile_rotation(&mut fixture), expected, "{lifetime}, {expiry}");
    }
}

#[test]
fn delays_rotation_until_shortly_before_blackout() {
    let mut fixture = create_fixture("17:30", "720h", "RotateEarly");
    assert_eq!(reconcile_rotation(&mut fixture), ("1", None));
    fixture.advance_clock(HOUR * 6);
    assert_eq!(reconcile_rotation(&mut fixture).0, ROTATION_HASH);
}

#[test]
fn skips_rotation_when_any_pod_has_do_not_disrupt() {
    let mut fixture = create_fixture("23:30", "96h", "RotateEarly");
    fixture.apply_do_not_disrupt_pod(0, "true");
    assert_eq!(reconcile_rotation(&mut fixture), ("1", Some(Obstacle::Blocked)));
}

#[test]
fn rotates_node_when_do_not_disrupt_lapses() {
    let mut fixture = create_fixture("23:30", "96h", "RotateEarly");
    fixture.apply_do_not_disrupt_pod(0, "61s");
    fixture.run_for(MINUTE);
    assert_eq!(reconcile_rotation(&mut fixture), ("1", Some(Obstacle::Blocked)));
    fixture.run_for(SECOND);
    assert_eq!(reconcile_rotation(&mut fixture).0, ROTATION_HASH);
}

#[test]
fn restores_hash_when_blackout_is_removed() {
    let mut fixture = create_fixture("23:30", "96h", "RotateEarly");
    fixture.reconcile();
    fixture.set_condition(0, "Drifted", "");
    assert_eq!(reconcile_rotation(&mut fixture), (ROTATION_HASH, None));
    fixture.apply_guard("shop", &json!({}));
    assert_eq!(reconcile_rotation(&mut fixture), ("1", None));
    assert_eq!(fixture.get_annotation(Kind::Claim, "0", names::ORIGINAL_HASH), None);
}

//! The engine's parsers at the edges of their input, including each input that has failed a fuzz target.
#![cfg(test)]

use disruption_guard_engine::{cache::Quantity, storage::Ledger, time::Timestamp};

#[test]
fn saturates_quantity_that_overflows() {
    for (text, expected) in [
        ("1.5Gi", Some(1_610_612_736_000)),
        ("1e3", Some(1_000_000)),
        ("1e-400", Some(0)),
        ("1e400", Some(i64::MAX)),
        ("8Ei", Some(i64::MAX)),
        ("inf", None),
        ("NaN", None),
        ("Gi", None),
    ] {
        assert_eq!(Quantity::parse(text), expected.map(Quantity), "{text}");
    }
}

#[test]
fn saturates_timestamp_outside_supported_years() {
    for (text, expected) in [
        ("-0001-12-31T10:00:00Z", Some(Timestamp::UNIX_EPOCH)),
        ("0001-01-01T00:00:01Z", Some(Timestamp::UNIX_EPOCH)),
        ("9999-12-31T23:59:59Z", Some(Timestamp::MAX)),
        ("10000-01-01T13:59:59Z", Some(Timestamp::MAX)),
        ("tomorrow", None),
    ] {
        assert_eq!(text.parse().ok(), expected, "{text}");
    }
}

#[test]
fn rejects_stored_key_without_namespace() {
    let parse_ledger = |key| serde_json::from_str::<Ledger>(&format!(r#"{{"disarmed": ["{key}"]}}"#));
    assert_eq!(
        ["shop/shop", "shop/", "/shop", "shop"].map(|key| parse_ledger(key).is_ok()),
        [true, true, false, false]
    );
}

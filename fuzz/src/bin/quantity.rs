//! Resource quantities and amounts: the text of each parses to the same value.
#![no_main]

use disruption_guard_crds::amount::Amount;
use disruption_guard_engine::cache::Quantity;

/// Quantities pass through an `f64`, so those with more significant bits may be rounded.
const EXACT_BITS: u32 = 50;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(quantity) = Quantity::parse(text) {
        let reparsed = Quantity::parse(&quantity.to_string()).unwrap();
        assert!(reparsed.0.abs_diff(quantity.0) <= quantity.0.unsigned_abs() >> EXACT_BITS);
    }
    if let Ok(amount) = text.parse::<Amount>() {
        assert_eq!(amount.to_string().parse(), Ok(amount));
        assert_eq!(amount.resolve(u32::MAX) == 0, amount.is_zero());
    }
});

//! Durations, in our syntax and in Go's, and timestamps: each is in range, and its text parses to the same value.
#![no_main]

use disruption_guard_crds::duration::{MAX_DURATION, format, parse, parse_go};
use disruption_guard_engine::time::Timestamp;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(duration) = parse(text) {
        assert!(!duration.is_negative() && duration <= MAX_DURATION);
        assert_eq!(parse(&format(duration)).unwrap().as_secs(), duration.as_secs());
    }
    if let Some(duration) = parse_go(text) {
        assert!(duration.is_positive() && i64::try_from(duration.as_nanos()).is_ok());
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        assert!((Timestamp::UNIX_EPOCH..=Timestamp::MAX).contains(&time));
        assert_eq!(time.to_string().parse::<Timestamp>().unwrap(), time);
    }
});

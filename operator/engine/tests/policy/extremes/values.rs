//! Generates the value of one field: an ordinary one, so that policy is reached, or an extreme one.

use disruption_guard_engine::time::Timestamp;
use proptest::{
    prelude::*,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::{Value, json};

use crate::fixture::SECOND;

pub struct Generator {
    pub now: Timestamp,
    seed: u64,
    rng: TestRng,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        Self { now: Timestamp::UNIX_EPOCH, seed, rng }
    }

    pub fn choose<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.next_u32() as usize % options.len()].clone()
    }

    /// True once in `period` calls.
    pub fn is_one_in(&mut self, period: u32) -> bool {
        self.rng.next_u32().is_multiple_of(period)
    }

    /// Chooses from the array `ordinary` or the array `extreme`. The seed decides how often a value is extreme.
    pub fn mix(&mut self, ordinary: &Value, extreme: &Value) -> Value {
        let options = if self.is_one_in([2, 4, 12][(self.seed % 3) as usize]) { extreme } else { ordinary };
        self.choose(options.as_array().unwrap())
    }

    /// A name that is constant for one seed and differs between seeds. For half of them it has `max_length` characters.
    pub fn build_name(&self, prefix: &str, max_length: usize) -> String {
        let name = format!("{prefix}-{}", self.seed);
        if self.seed.is_multiple_of(2) { name } else { format!("{name:x<max_length$}") }
    }

    pub fn generate_time(&mut self) -> Value {
        let ordinary = json!([-86_400, -600, -61, -3, 0, 5, 600].map(|seconds| self.now + SECOND * seconds));
        // The first and the last are what the API server makes of a time with an offset in the years 0 and 9999.
        let extreme = json!([
            "-0001-12-31T10:00:00Z",
            "0000-01-01T00:00:00Z",
            "0001-01-01T00:00:01Z",
            "1969-12-31T23:59:59Z",
            "2100-01-01T00:00:00Z",
            "8999-12-31T23:59:59Z",
            "9999-12-30T22:00:00Z",
            "9999-12-31T23:59:59Z",
            "10000-01-01T13:59:59Z",
        ]);
        self.mix(&ordinary, &extreme)
    }

    /// A time once in `period` calls, and otherwise null.
    pub fn generate_optional_time(&mut self, period: u32) -> Value {
        if self.is_one_in(period) { self.generate_time() } else { Value::Null }
    }

    pub fn generate_count(&mut self) -> Value {
        self.mix(&json!([1, 1, 2, 3]), &json!([0, i32::MAX - 1, i32::MAX]))
    }

    pub fn generate_amount(&mut self) -> Value {
        let extreme = json!([0, i32::MAX, "0%", "100%", "4294967295%", "99999999999999999999%"]);
        self.mix(&json!([1, 2, "25%"]), &extreme)
    }

    pub fn generate_quantity(&mut self) -> Value {
        let extreme =
            json!(["0", "1n", "1e-400", "1e400", "9223372036854775807", "9223372036854775807m", "8Ei", "999E"]);
        self.mix(&json!(["100m", "1", "4"]), &extreme)
    }

    pub fn generate_resources(&mut self) -> Value {
        let extended = self.choose(&["ephemeral-storage", "pods", "pods", "nvidia.com/gpu"]);
        json!({"cpu": self.generate_quantity(), "memory": self.generate_quantity(), extended: self.generate_quantity()})
    }

    /// A duration of a guard's spec, or of Karpenter's.
    pub fn generate_duration(&mut self) -> Value {
        let extreme = json!(["0s", "1s", "168h", "8784h", "87840h", "2562047h", "99999999999999999999h"]);
        self.mix(&json!(["1m", "10m", "2h"]), &extreme)
    }

    pub fn generate_schedule(&mut self) -> Value {
        let extreme = json!(["* * * * *", "*/10 * * * *", "0 0 29 2 *", "0 0 31 2 *", ", , , , ,", "59 23 31 12 *"]);
        self.mix(&json!(["0 3 * * sat", "@daily", "0 11 * * *"]), &extreme)
    }

    /// The value of an annotation, which anyone who may edit the object can write. It is null for most calls.
    pub fn generate_annotation(&mut self) -> Value {
        let (time, duration) = (self.generate_time(), self.generate_duration());
        let text = json!([time, time, duration, "true", "", "-1", "4294967295", "{}", "é".repeat(2000)]);
        if self.is_one_in(5) { self.choose(text.as_array().unwrap()) } else { Value::Null }
    }
}

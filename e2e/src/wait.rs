//! Scenarios wait for conditions, never for seconds, and a wait that fails says what it was for.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

/// What a check may answer: yes or no, or the thing that was awaited.
pub trait PollResult {
    type Value;
    fn into_value(self) -> Option<Self::Value>;
}

impl PollResult for bool {
    type Value = ();
    fn into_value(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> PollResult for Option<T> {
    type Value = T;
    fn into_value(self) -> Option<T> {
        self
    }
}

/// Waits until `check` gives `true` or `Some`. An error counts as "not yet", and the last one is reported, so
/// `ensure!(…, "what was seen")` in a check makes a timeout explain itself.
pub async fn wait_until<O: PollResult>(
    description: &str,
    seconds: u64,
    mut check: impl AsyncFnMut() -> Result<O>,
) -> Result<O::Value> {
    let started = Instant::now();
    loop {
        let error = match check().await.map(PollResult::into_value) {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => anyhow!("the condition was false at every poll"),
            Err(error) => error,
        };
        if started.elapsed().as_secs() >= seconds {
            return Err(error.context(format!("timed out after {seconds} s waiting until {description}")));
        }
        // Quick at first, then easy on a machine that runs many clusters.
        tokio::time::sleep((started.elapsed() / 5).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
    }
}

/// Checks that something stays true for a time.
pub async fn assert_condition_for(
    description: &str,
    seconds: u64,
    mut check: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let started = Instant::now();
    loop {
        let is_true = check().await.with_context(|| format!("checking that {description}"))?;
        ensure!(is_true, "condition became false after {:.1?} of {seconds} s: {description}", started.elapsed());
        if started.elapsed().as_secs() >= seconds {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Lets the clock run to a time that is part of the story, such as the start of a window.
pub async fn sleep_until(time: jiff::Timestamp) {
    tokio::time::sleep(jiff::Timestamp::now().duration_until(time).try_into().unwrap_or_default()).await;
}

//! Placeholder pods.

pub mod headroom;
pub mod scheduler_retry;

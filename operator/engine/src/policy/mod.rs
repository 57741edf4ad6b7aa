//! Every decision, as a pure function of a [`PolicyContext`].

pub mod admission;
pub mod capacity;
pub mod cleanup;
mod context;
pub mod pool;
pub mod workload;

pub use context::PolicyContext;

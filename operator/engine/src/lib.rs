//! Every decision of DisruptionGuard: inputs in, effects out, results back. It has no client, runtime, lock or clock.
//!
//! ```text
//! InputEvent -> ClusterCache + ControllerState -> WorkQueue -> policy -> Effect -> (caller) -> EffectResult
//! ```
//!
//! Each module imports only those declared before it.

pub mod time;

pub mod storage;

pub mod cache;

pub mod state;

pub mod effect;

pub mod policy;

pub mod analysis;

mod work_queue;

mod controller;

pub use controller::{Batch, Engine, InputEvent};
pub use work_queue::ReconcileKey;

//! The [`Engine`]: it maps changes to keys, reconciles them, and takes the results of their effects back.

mod admission;
mod completion;
mod engine;
mod pool;
mod reconcile;
mod triggers;

pub use engine::{Batch, Engine, InputEvent};

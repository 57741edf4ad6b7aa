//! Every request to the API server. Nothing here decides what to write.

pub mod admission;
mod client;
mod effect;
pub mod endpoint;
mod error;
pub mod lease;
mod pdb;
mod pod;
pub mod pool;
pub mod watch;

pub use client::Client;
pub use effect::execute_effect;
pub use error::{Cause, Error, Result, allow_not_found};

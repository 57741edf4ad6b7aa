//! A workload's PDB, surges and pin.

pub mod availability;
pub mod block_timeout;
pub mod drain_blockers;
pub mod pdbs;
pub mod pin;
pub mod surge;

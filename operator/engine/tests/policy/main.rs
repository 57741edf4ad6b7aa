//! Decisions, tested by sending objects to the engine and applying its effects to them. No API server is involved.
#![cfg(test)]

mod block_timeout;
mod brake;
mod do_not_disrupt;
mod expiry;
mod extremes;
mod fixture;
mod freezes;
mod headroom;
mod holds;
mod launch_ahead;
mod pdb_blocked;
mod pdbs;
mod stale_inputs;
mod stored;
mod surge;
mod tenancy;
mod verdicts;
mod windows;

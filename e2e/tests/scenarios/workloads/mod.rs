//! What a guard does to a team's own workloads: PDBs, surges, pins and headroom.

mod certificates;
mod drains;
mod headroom;
mod pdb_blocked;
mod pdbs;
mod pins;
pub(crate) mod shop;
mod surge_endings;
mod surges;
pub(crate) mod verdicts;

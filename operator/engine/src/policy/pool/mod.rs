//! A NodePool's budgets, ledger and node annotations.

pub mod brake;
pub mod expiry;
pub mod holds;
pub mod launch_ahead;
pub mod losses;
pub mod manual_actions;
mod plan;
pub mod reach;
pub mod tenancy;

pub use plan::{POOL_INPUT_KINDS, PoolLimits, PoolPlan, plan_deleted_pool, plan_pool};

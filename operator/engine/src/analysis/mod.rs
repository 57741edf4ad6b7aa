//! Describes the cluster and the plans. Nothing here decides a write other than a guard's status.

mod conditions;
pub mod findings;
pub mod forecast;
pub mod status;
pub mod text;
pub mod verdict;

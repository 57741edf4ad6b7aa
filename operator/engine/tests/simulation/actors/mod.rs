//! Everything that writes to the API server, other than the operator.

mod karpenter;
pub mod kubernetes;
mod users;

pub use karpenter::Karpenter;
pub use users::Users;

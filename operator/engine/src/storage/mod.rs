//! Object keys, and the formats that are stored in a cluster. Every later release must read what an earlier one stored.

mod budget;
mod key;
mod ledger;
mod manual_actions;
pub mod names;
mod placeholder;

pub use budget::{Budget, MAX_BUDGETS};
pub use key::{Key, Name, Uid, WorkloadId, WorkloadKey, WorkloadKind};
pub use ledger::{Cause, Hold, Ledger, Loss, LossState, Trigger, WriteFailure};
pub use manual_actions::{ManualAction, ManualActions};
pub use placeholder::{PlaceholderRecord, Scale};

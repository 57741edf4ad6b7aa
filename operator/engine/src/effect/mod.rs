//! The writes that the engine requests from its caller, their results, and audit records.

mod audit;
mod entries;
mod limit;
mod placeholders;
mod pod;
mod request;

pub use audit::{AuditRecord, Event, Health};
pub use entries::{
    BudgetPatch, DesiredLimits, Entries, backdate_span, build_freeze_limit, list_policy_entries, list_stored_limits,
    replace_freeze_entries,
};
pub use limit::{Limit, TimelineStep, compute_timeline, find_tightest_limit};
pub use placeholders::{PlaceholderChange, PlaceholderSet, diff_placeholders};
pub use pod::{Detach, PodAction, PodEffect, SurgeCause, SurgeEndReason};
pub use request::{Effect, EffectResult, PdbChange, Priority, ROTATION_HASH};

//! The state of one kind's watch, which tells an absent object from one that has not been read.

use std::{collections::HashSet, hash::BuildHasher};

use crate::{storage::Key, time::Timestamp};

/// A transition that a watch reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchState {
    /// The kind has not been read. A new cache assumes the opposite, since files have no watches.
    Unlisted,
    /// A list has begun.
    Listing,
    /// The list is complete, so objects that it did not contain are gone.
    Synced,
    /// The kind's CRD is not installed.
    Absent,
    Failed(WatchFailure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchFailure {
    /// The first of the consecutive failures.
    pub since: Timestamp,
    pub message: String,
}

#[derive(Debug)]
pub struct WatchStatus {
    pub has_listed: bool,
    /// The last list was complete, and the watch has not failed since.
    pub is_current: bool,
    pub failure: Option<WatchFailure>,
    /// The newest `resourceVersion` that the watch has delivered.
    pub version: u64,
    /// Hashes of the keys in the list in progress, so that a relist does not keep a second copy of every name.
    listed: Option<HashSet<u64>>,
}

impl Default for WatchStatus {
    fn default() -> Self {
        Self { has_listed: true, is_current: true, failure: None, version: 0, listed: None }
    }
}

impl WatchStatus {
    pub(super) fn record_object(&mut self, key: &Key, version: u64) {
        match &mut self.listed {
            Some(listed) => {
                listed.insert(listed.hasher().hash_one(key));
                self.version = self.version.max(version);
            }
            None => self.version = version,
        }
    }

    /// Applies `state`. At the end of a list, returns a predicate for the keys that the list did not contain.
    ///
    /// `is_empty` is true if the cache has no object of the kind. With some, a missing CRD is not taken for their
    /// deletion.
    pub(super) fn transition(&mut self, state: WatchState, is_empty: bool) -> Option<impl Fn(&Key) -> bool + use<>> {
        let listed = self.listed.take().filter(|_| state == WatchState::Synced);
        match state {
            WatchState::Unlisted => (self.has_listed, self.is_current) = (false, false),
            WatchState::Listing => (self.listed, self.version) = (Some(HashSet::new()), 0),
            WatchState::Synced => (self.has_listed, self.is_current, self.failure) = (true, true, None),
            WatchState::Absent => (self.has_listed, self.is_current, self.failure) = (true, is_empty, None),
            WatchState::Failed(failure) => (self.is_current, self.failure) = (false, Some(failure)),
        }
        listed.map(|listed| move |key: &Key| !listed.contains(&listed.hasher().hash_one(key)))
    }
}

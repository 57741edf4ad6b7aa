//! The stored objects of one type. Every change gets the next `resourceVersion` and one watch event.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Deref,
    rc::Rc,
};

use disruption_guard_engine::{
    cache::{Decoded, Kind},
    storage::{Key, Name, Uid},
};
use serde_json::{Value, json};

use crate::clock::{Clock, Seconds, to_timestamp};

pub trait Resource: Clone + PartialEq {
    fn kind(&self) -> Kind;

    /// The document, without the metadata that the API server assigns.
    fn to_json(&self, key: &Key) -> Value;
}

#[derive(Clone)]
pub struct WatchEvent {
    pub kind: Kind,
    pub is_deletion: bool,
    /// Decoded once from JSON text by the engine's decoder, and shared by every watch.
    pub decoded: Rc<Decoded>,
}

/// What all tables share.
#[derive(Default)]
pub struct Storage {
    pub clock: Rc<Clock>,
    pub version: Cell<u64>,
    pub last_write_time: Cell<Seconds>,
    /// The events that have not been handed to the watches yet.
    pub events: RefCell<Vec<WatchEvent>>,
}

impl Storage {
    fn allocate_version(&self) -> u64 {
        self.last_write_time.set(self.clock.now());
        self.version.update(|version| version + 1);
        self.version.get()
    }
}

pub struct Stored<T> {
    pub key: Key,
    pub uid: Uid,
    pub version: u64,
    pub created_at: Seconds,
    last_event: Option<WatchEvent>,
    object: T,
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T: Resource> Stored<T> {
    pub fn to_document(&self) -> Value {
        let mut document = self.object.to_json(&self.key);
        let metadata = &mut document["metadata"];
        metadata["namespace"] = json!(self.key.namespace);
        metadata["name"] = json!(self.key.name);
        metadata["uid"] = json!(self.uid);
        metadata["resourceVersion"] = self.version.to_string().into();
        metadata["creationTimestamp"] = json!(to_timestamp(self.created_at));
        document
    }

    fn publish(&mut self, storage: &Storage, is_deletion: bool) {
        self.version = storage.allocate_version();
        let kind = self.object.kind();
        let text = serde_json::to_string(&self.to_document()).unwrap();
        let event = WatchEvent { kind, is_deletion, decoded: kind.decode_json(&text).into() };
        self.last_event = Some(event.clone());
        storage.events.borrow_mut().push(event);
    }
}

pub struct Table<T> {
    storage: Rc<Storage>,
    rows: BTreeMap<Key, Stored<T>>,
}

impl<T: Resource> Table<T> {
    pub fn new(storage: &Rc<Storage>) -> Self {
        Self { storage: storage.clone(), rows: BTreeMap::new() }
    }

    pub fn get(&self, key: &Key) -> Option<&Stored<T>> {
        self.rows.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stored<T>> + Clone {
        self.rows.values()
    }

    pub fn list_keys(&self, predicate: impl Fn(&Stored<T>) -> bool) -> Vec<Key> {
        self.iter().filter(|row| predicate(row)).map(|row| row.key.clone()).collect()
    }

    /// The response to a list request.
    pub fn list_events(&self) -> impl Iterator<Item = &WatchEvent> {
        self.iter().filter_map(|row| row.last_event.as_ref())
    }

    /// Creates or replaces the object, and returns its `resourceVersion`.
    pub fn apply(&mut self, key: &Key, object: T) -> u64 {
        self.update(key, |stored| *stored = object.clone()).unwrap_or_else(|| {
            let uid = Name::from(format!("00000000-0000-4000-8000-{:012}", self.storage.version.get())).into();
            let created_at = self.storage.clock.now();
            let mut row = Stored { key: key.clone(), uid, version: 0, created_at, last_event: None, object };
            row.publish(&self.storage, false);
            self.rows.entry(key.clone()).or_insert(row).version
        })
    }

    /// Returns the `resourceVersion` after `change`, which is the old one if nothing differs. `None` is a 404.
    pub fn update(&mut self, key: &Key, change: impl FnOnce(&mut T)) -> Option<u64> {
        let row = self.rows.get_mut(key)?;
        let before = row.object.clone();
        change(&mut row.object);
        if row.object != before {
            row.publish(&self.storage, false);
        }
        Some(row.version)
    }

    pub fn delete(&mut self, key: &Key) -> Option<u64> {
        let mut row = self.rows.remove(key)?;
        row.publish(&self.storage, true);
        Some(row.version)
    }
}

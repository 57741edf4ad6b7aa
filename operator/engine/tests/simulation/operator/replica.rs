//! One process of the operator: a real engine, and one watch for each kind, with a lag of its own.

use std::collections::{BTreeSet, VecDeque};

use disruption_guard_crds::status::KeptBy;
use disruption_guard_engine::{
    Engine, InputEvent,
    cache::{Decoded, Kind, WatchFailure, WatchState},
    storage::{Key, names},
    time::ClockSnapshot,
};

use crate::{api::WatchEvent, clock::Seconds, cluster::Cluster, fault::Injector, journal::Record, outage::Outage};

pub struct Replica {
    pub engine: Engine,
    /// The ledgers that the engine has been told cannot be decoded.
    pub unreadable_ledgers: BTreeSet<Key>,
    index: usize,
    max_lag: Seconds,
    watches: [Watch; Kind::ALL.len()],
}

#[derive(Default)]
struct Watch {
    /// In order, each with the earliest time of its delivery.
    pending: VecDeque<(Seconds, Message)>,
    is_connected: bool,
    has_failed: bool,
    /// The last state that was delivered is `Synced`.
    is_synced: bool,
}

enum Message {
    Event(WatchEvent),
    State(WatchState),
}

impl Replica {
    pub fn new(index: usize, max_lag: Seconds, now: ClockSnapshot) -> Self {
        let mut engine = Engine::new(names::PRODUCT);
        for kind in Kind::ALL {
            engine.handle_event(InputEvent::WatchStateChanged(kind, WatchState::Unlisted), now);
        }
        engine.handle_event(build_admission_config(), now);
        Self { engine, unreadable_ledgers: BTreeSet::new(), index, max_lag, watches: Default::default() }
    }

    /// The kinds that the engine has been told are not synced.
    pub fn list_unsynced_kinds(&self) -> Vec<Kind> {
        Kind::ALL.into_iter().filter(|kind| !self.watches[*kind as usize].is_synced).collect()
    }

    /// Queues `events`, which are all that the API server has had since the last call, and delivers what is due.
    pub fn run_watches(
        &mut self,
        cluster: &mut Cluster,
        events: &[WatchEvent],
        injector: Injector,
        now: ClockSnapshot,
    ) {
        for event in events {
            self.send(cluster, event.kind, Message::Event(event.clone()));
        }
        for kind in Kind::ALL {
            self.update_connection(cluster, kind, now);
            let stall = Outage::WatchStall { replica: self.index, kind };
            let is_due =
                |(time, _): &mut (Seconds, Message)| cluster.clock.has_reached(*time) && !cluster.has_outage(stall);
            while let Some((_, message)) = self.watches[kind as usize].pending.pop_front_if(is_due) {
                let input = self.convert_message(kind, message);
                injector.deliver_input(&mut self.engine, input, now);
            }
        }
    }

    fn update_connection(&mut self, cluster: &mut Cluster, kind: Kind, now: ClockSnapshot) {
        let watch = &mut self.watches[kind as usize];
        if cluster.has_outage(Outage::WatchFailure { replica: self.index, kind }) {
            if !watch.has_failed {
                let failure = WatchFailure { since: now.wall, message: format!("could not watch {}", kind.plural()) };
                watch.pending = [(cluster.now(), Message::State(WatchState::Failed(failure)))].into();
                (watch.is_connected, watch.has_failed) = (false, true);
            }
        } else if !watch.is_connected {
            if watch.has_failed {
                cluster.record(Record::Relisted { replica: self.index, kind });
            }
            (watch.is_connected, watch.has_failed) = (true, false);
            self.send(cluster, kind, Message::State(WatchState::Listing));
            for event in cluster.api.list(kind).cloned().collect::<Vec<_>>() {
                self.send(cluster, kind, Message::Event(event));
            }
            self.send(cluster, kind, Message::State(WatchState::Synced));
        }
    }

    fn send(&mut self, cluster: &mut Cluster, kind: Kind, message: Message) {
        let watch = &mut self.watches[kind as usize];
        if watch.is_connected {
            watch.pending.push_back((cluster.now() + cluster.random.draw(0..=self.max_lag), message));
        }
    }

    fn convert_message(&mut self, kind: Kind, message: Message) -> InputEvent {
        match message {
            Message::State(state) => {
                self.watches[kind as usize].is_synced = state == WatchState::Synced;
                if state == WatchState::Listing && kind == Kind::ConfigMap {
                    self.unreadable_ledgers.clear();
                }
                InputEvent::WatchStateChanged(kind, state)
            }
            Message::Event(WatchEvent { is_deletion, decoded, .. }) => {
                if kind == Kind::ConfigMap && decoded.object.is_err() && !is_deletion {
                    self.unreadable_ledgers.insert(decoded.key.clone());
                } else {
                    self.unreadable_ledgers.remove(&decoded.key);
                }
                let build_input = if is_deletion { InputEvent::ObjectDeleted } else { InputEvent::ObjectUpdated };
                build_input(kind, Decoded::clone(&decoded))
            }
        }
    }
}

pub fn build_admission_config() -> InputEvent {
    InputEvent::AdmissionConfigRead { kept_by: KeptBy::Webhook, exempt_namespaces: Vec::new() }
}

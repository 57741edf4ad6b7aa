//! Lists and watches. Each object is decoded separately, straight into the cache's compact types.

use std::borrow::Cow;

use disruption_guard_engine::{
    Engine, InputEvent,
    cache::{Decoded, Kind, WatchState},
    time::ClockSnapshot,
};
use futures::{StreamExt, TryStreamExt, future, stream::BoxStream};
use kube::{
    Api, Resource,
    core::{ApiResource, DynamicResourceScope, ObjectMeta},
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Client, Error, Result, admission, client::READ_TIMEOUT, endpoint::get_api_resource};

/// The API server ends a watch after this, which shows that the connection is alive, and the watcher resumes it.
const WATCH_TIMEOUT_SECONDS: u32 = 25;
const _: () = assert!((WATCH_TIMEOUT_SECONDS as u64) < READ_TIMEOUT.as_secs());
/// A command favours speed over memory.
const COMMAND_PAGE_SIZE: u32 = 5000;

/// Lists and then watches `kind` in `namespace`, or in all. After an error, the caller starts a new stream.
pub fn watch_kind(
    client: &Client,
    kind: Kind,
    namespace: Option<&str>,
    page_size: u32,
) -> BoxStream<'static, Result<InputEvent>> {
    macro_rules! select_by_kind {
        ($($kind:ident)*) => { match kind { $(Kind::$kind => watch_objects::<{ Kind::$kind as usize }>),* } };
    }
    let watch =
        select_by_kind!(ConfigMap Guard Deployment StatefulSet Pod Pdb Autoscaler Quota Service Node Claim Pool);
    watch(client.kube.clone(), namespace.filter(|_| kind.is_namespaced()), page_size)
}

/// Lists `kinds` once, from `namespace` or from all, into an engine that is not the leader.
///
/// Also returns the lists that failed. Their kinds are `Absent` in the cache if their CRD is, and otherwise `Unlisted`.
pub async fn load_engine(
    client: &Client,
    operator_namespace: &str,
    kinds: &[Kind],
    namespace: Option<&str>,
) -> (Engine, Vec<(Kind, Error)>) {
    let engine = Mutex::new(Engine::new(operator_namespace));
    let now = ClockSnapshot { wall: jiff::Timestamp::now().into(), ..ClockSnapshot::default() };
    let handle_event = |event| engine.lock().handle_event(event, now);
    let lists = kinds.iter().map(async |&kind| {
        let namespace = if kind == Kind::ConfigMap { Some(operator_namespace) } else { namespace };
        let mut events = watch_kind(client, kind, namespace, COMMAND_PAGE_SIZE);
        loop {
            match events.next().await? {
                Ok(event @ InputEvent::ObjectUpdated(..)) => handle_event(event),
                Ok(InputEvent::WatchStateChanged(_, WatchState::Listing)) => {}
                Ok(_) => return None,
                Err(error) => {
                    let state = if is_crd_absent(kind, &error) { WatchState::Absent } else { WatchState::Unlisted };
                    handle_event(InputEvent::WatchStateChanged(kind, state));
                    return Some((kind, error));
                }
            }
        }
    });
    let (failures, admission) = tokio::join!(future::join_all(lists), admission::read_admission_config(client));
    // Most users may not read admission objects, and the guards' status says what they need of them.
    admission.into_iter().for_each(handle_event);
    (engine.into_inner(), failures.into_iter().flatten().collect())
}

pub fn is_crd_absent(kind: Kind, error: &Error) -> bool {
    kind.is_custom() && error.is_not_found()
}

fn watch_objects<const KIND: usize>(
    client: kube::Client,
    namespace: Option<&str>,
    page_size: u32,
) -> BoxStream<'static, Result<InputEvent>> {
    let kind = Kind::ALL[KIND];
    let api: Api<Watched<KIND>> = match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &get_api_resource(kind)),
        None => Api::all_with(client, &get_api_resource(kind)),
    };
    let events = watcher::watcher(api, watcher::Config::default().page_size(page_size).timeout(WATCH_TIMEOUT_SECONDS));
    let events = events.map_ok(move |event| match event {
        Event::Init => InputEvent::WatchStateChanged(kind, WatchState::Listing),
        Event::InitDone => InputEvent::WatchStateChanged(kind, WatchState::Synced),
        Event::InitApply(object) | Event::Apply(object) => InputEvent::ObjectUpdated(kind, object.decoded),
        Event::Delete(object) => InputEvent::ObjectDeleted(kind, object.decoded),
    });
    events.map_err(move |error| convert_error(kind, error)).boxed()
}

fn convert_error(kind: Kind, error: watcher::Error) -> Error {
    let watch = format!("watch {}", kind.plural());
    match error {
        watcher::Error::InitialListFailed(error) => Error::new(format!("list {}", kind.plural()), error),
        watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => Error::new(watch, error),
        watcher::Error::WatchError(status) => Error::new(watch, status),
        other @ watcher::Error::NoResourceVersion => Error::other(watch, other),
    }
}

/// An object of `Kind::ALL[KIND]`, with the metadata that kube's watcher reads.
#[derive(Clone, Debug)]
struct Watched<const KIND: usize> {
    metadata: ObjectMeta,
    decoded: Decoded,
}

impl<'de, const KIND: usize> Deserialize<'de> for Watched<KIND> {
    /// Any JSON succeeds, so one object cannot fail the page or the watch that it came in.
    fn deserialize<D: Deserializer<'de>>(document: D) -> std::result::Result<Self, D::Error> {
        let decoded = Kind::ALL[KIND].decode_json(<&RawValue>::deserialize(document)?.get());
        Ok(Self {
            metadata: ObjectMeta { resource_version: Some(decoded.version.to_string()), ..ObjectMeta::default() },
            decoded,
        })
    }
}

impl<const KIND: usize> Resource for Watched<KIND> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

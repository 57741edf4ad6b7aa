//! What happened to services and nodes, from watch events alone. Nothing here depends on the operator.

mod reading;
mod recorder;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event, watcher};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub use self::reading::{Disruption, PodTimeline, Reading, Sample};
use self::recorder::Recorder;
use crate::Cluster;

/// It records from its start until it is dropped.
#[must_use]
pub struct Meter {
    recorder: Arc<Mutex<Recorder>>,
    _watches: JoinSet<()>,
}

impl Cluster {
    pub async fn start_meter(&self) -> Result<Meter> {
        let mut kinds = vec!["Deployment", "StatefulSet", "Pod", "Node"];
        if self.find("CustomResourceDefinition", "nodeclaims.karpenter.sh").await?.is_some() {
            kinds.push("NodeClaim");
        }
        let recorder = Arc::new(Mutex::new(Recorder::default()));
        let mut watches = JoinSet::new();
        for kind in kinds {
            let (listed, is_listed) = oneshot::channel();
            watches.spawn(watch(self.api(kind, "")?, kind, Arc::clone(&recorder), listed));
            is_listed.await?;
        }
        recorder.lock().unwrap_or_else(PoisonError::into_inner).begin(Timestamp::now());
        Ok(Meter { recorder, _watches: watches })
    }
}

impl Meter {
    /// Everything so far.
    pub fn read(&self) -> Reading {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner).read(Timestamp::now())
    }
}

async fn watch(api: Api<DynamicObject>, kind: &str, recorder: Arc<Mutex<Recorder>>, listed: oneshot::Sender<()>) {
    let mut listed = Some(listed);
    let (mut known, mut stale) = (HashSet::new(), HashSet::new());
    let mut events = watcher(api, Config::default()).boxed();
    while let Some(event) = events.next().await {
        let Ok(event) = event else {
            // The watcher resumes or lists afresh by itself. A growing backoff would date events half a minute late.
            tokio::time::sleep(Duration::from_millis(250)).await;
            continue;
        };
        let mut recorder = recorder.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Apply(mut object) | Event::InitApply(mut object) => {
                let uid = object.metadata.uid.take().unwrap_or_default();
                object.metadata.managed_fields = None;
                recorder.record(kind, &uid, Some(&serde_json::json!(object)), Timestamp::now());
                stale.remove(&uid);
                known.insert(uid);
            }
            Event::Delete(object) => {
                let uid = object.metadata.uid.unwrap_or_default();
                recorder.record(kind, &uid, None, Timestamp::now());
                known.remove(&uid);
            }
            Event::Init => stale.clone_from(&known),
            Event::InitDone => {
                for uid in stale.drain() {
                    recorder.record(kind, &uid, None, Timestamp::now());
                    known.remove(&uid);
                }
                listed.take().map(|listed| listed.send(()));
            }
        }
    }
}

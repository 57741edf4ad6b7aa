//! Folds watch events into a [`Reading`]. It has no client and no clock.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Disruption, PodTimeline, Reading, Sample};
use crate::cluster::as_text;
use crate::{find_condition, get_name, is_ready};

#[derive(Debug, Default)]
struct Service {
    desired: usize,
    ready: HashSet<String>,
    /// What it is measured against: the replicas that it wants and has once had Ready together.
    expected: usize,
}

impl Service {
    fn is_down(&self) -> bool {
        self.expected > 0 && self.ready.is_empty()
    }

    fn is_under_half(&self) -> bool {
        self.expected > 1 && self.ready.len() * 2 < self.expected
    }
}

/// Objects are keyed by their uid.
#[derive(Debug, Default)]
pub(super) struct Recorder {
    /// Absent until the first lists are in.
    reading: Option<Reading>,
    services: BTreeMap<String, Service>,
    service_of: HashMap<String, String>,
    timelines: HashMap<String, usize>,
    ready_nodes: HashSet<String>,
    joined: HashMap<String, Timestamp>,
    claims: HashSet<String>,
    disruptions: HashMap<String, usize>,
}

fn service_name(object: &Value, pod: &Value) -> Option<String> {
    Some(format!("{}/{}", as_text(&object["metadata"]["namespace"]), pod["metadata"]["labels"]["app"].as_str()?))
}

impl Recorder {
    pub(super) fn begin(&mut self, now: Timestamp) {
        self.reading = Some(Reading { began: now, ended: now, ..Reading::default() });
        self.sample(now);
    }

    pub(super) fn read(&mut self, now: Timestamp) -> Reading {
        self.advance(now);
        self.reading.clone().unwrap_or_default()
    }

    /// `object` is absent when it has been deleted.
    pub(super) fn record(&mut self, kind: &str, uid: &str, object: Option<&Value>, now: Timestamp) {
        self.advance(now);
        match kind {
            "Pod" => self.record_pod(uid, object, now),
            "Node" => self.record_node(uid, object, now),
            "NodeClaim" => self.record_claim(uid, object, now),
            _ => self.record_workload(uid, object),
        }
        self.sample(now);
    }

    fn advance(&mut self, now: Timestamp) {
        let Some(reading) = &mut self.reading else { return };
        let passed = now.duration_since(reading.ended).max(SignedDuration::ZERO);
        reading.ended = now;
        for (name, service) in &self.services {
            if service.is_down() {
                *reading.down.entry(name.clone()).or_default() += passed;
            }
            if service.is_under_half() {
                *reading.under_half.entry(name.clone()).or_default() += passed;
            }
        }
    }

    fn sample(&mut self, at: Timestamp) {
        let Some(reading) = &mut self.reading else { return };
        let disrupting =
            reading.disruptions.iter().filter(|disruption| disruption.ended.is_none() && disruption.cause != "Empty");
        let sample = Sample {
            at,
            ready: self.services.values().map(|service| service.ready.len()).sum(),
            nodes: self.ready_nodes.len(),
            disrupting: disrupting.count(),
            down: self.services.values().filter(|service| service.is_down()).count(),
        };
        if reading.samples.last().is_none_or(|last| Sample { at, ..*last } != sample) {
            reading.samples.push(sample);
        }
    }

    fn change_service(&mut self, uid: &str, name: Option<String>, change: impl FnOnce(&mut Service)) {
        self.service_of.extend(name.map(|name| (uid.to_owned(), name)));
        let Some(name) = self.service_of.get(uid) else { return };
        let service = self.services.entry(name.clone()).or_default();
        change(service);
        service.expected = service.expected.max(service.ready.len()).min(service.desired);
    }

    fn record_workload(&mut self, uid: &str, workload: Option<&Value>) {
        let name = workload.and_then(|workload| service_name(workload, &workload["spec"]["template"]));
        let desired = workload.and_then(|workload| usize::try_from(workload["spec"]["replicas"].as_u64()?).ok());
        self.change_service(uid, name, |service| service.desired = desired.unwrap_or(0));
    }

    fn record_pod(&mut self, uid: &str, pod: Option<&Value>, now: Timestamp) {
        let is_new = !self.service_of.contains_key(uid);
        let service = pod.and_then(|pod| service_name(pod, pod));
        self.change_service(uid, service.clone(), |service| {
            if pod.is_some_and(is_ready) {
                service.ready.insert(uid.to_owned());
            } else {
                service.ready.remove(uid);
            }
        });
        let (Some(reading), Some(pod), Some(service)) = (&mut self.reading, pod, service) else { return };
        if is_new {
            self.timelines.insert(uid.to_owned(), reading.pods.len());
            let name = get_name(pod).to_owned();
            let timeline = PodTimeline {
                service,
                name,
                created: now,
                scheduled: None,
                ready: None,
                node: None,
                waited_for_node: false,
            };
            reading.pods.push(timeline);
        }
        let Some(timeline) = self.timelines.get(uid).map(|index| &mut reading.pods[*index]) else { return };
        if let (None, Some(node)) = (&timeline.node, pod["spec"]["nodeName"].as_str()) {
            timeline.waited_for_node = self.joined.get(node).is_none_or(|joined| *joined > timeline.created);
            (timeline.node, timeline.scheduled) = (Some(node.to_owned()), Some(now));
        }
        if is_ready(pod) {
            timeline.ready.get_or_insert(now);
        }
    }

    fn record_node(&mut self, uid: &str, node: Option<&Value>, now: Timestamp) {
        if let Some(node) = node.filter(|node| find_condition(node, "Ready")["status"] == "True") {
            self.joined.entry(get_name(node).to_owned()).or_insert(now);
            self.ready_nodes.insert(uid.to_owned());
        } else {
            self.ready_nodes.remove(uid);
        }
    }

    fn record_claim(&mut self, uid: &str, claim: Option<&Value>, now: Timestamp) {
        let is_new = self.claims.insert(uid.to_owned());
        let Some(reading) = &mut self.reading else { return };
        if is_new {
            reading.launches.push(now);
        }
        let is_true = |claim: &Value, kind| find_condition(claim, kind)["status"] == "True";
        // Karpenter too stops counting a node once its instance is terminating.
        let claim = claim.filter(|claim| !is_true(claim, "InstanceTerminating"));
        let cause = claim.filter(|claim| is_true(claim, "Initialized")).and_then(|claim| {
            let reason = is_true(claim, "DisruptionReason")
                .then(|| as_text(&find_condition(claim, "DisruptionReason")["reason"]));
            reason.or(claim["metadata"]["deletionTimestamp"].is_string().then_some("Deleted"))
        });
        match (self.disruptions.get(uid), claim, cause) {
            (None, Some(claim), Some(cause)) => {
                self.disruptions.insert(uid.to_owned(), reading.disruptions.len());
                reading.disruptions.push(Disruption {
                    claim: get_name(claim).to_owned(),
                    node: as_text(&claim["status"]["nodeName"]).to_owned(),
                    cause: cause.to_owned(),
                    at: now,
                    ended: None,
                    abandoned: false,
                });
            }
            (Some(&index), _, None) => {
                self.disruptions.remove(uid);
                let disruption = &mut reading.disruptions[index];
                (disruption.ended, disruption.abandoned) = (Some(now), claim.is_some());
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn scale(recorder: &mut Recorder, replicas: u32, second: i64) {
        let deployment = crate::Workload::deployment("shop", "web", replicas).into();
        recorder.record("Deployment", "web", Some(&deployment), at(second));
    }

    fn ready(recorder: &mut Recorder, uid: &str, second: i64) {
        let pod = json!({
            "metadata": {"namespace": "shop", "name": uid, "labels": {"app": "web"}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        recorder.record("Pod", uid, Some(&pod), at(second));
    }

    #[test]
    fn counts_downtime_for_lost_pods_but_not_scale_out() {
        let mut recorder = Recorder::default();
        scale(&mut recorder, 3, 0);
        for pod in ["a", "b", "c"] {
            ready(&mut recorder, pod, 0);
        }
        recorder.begin(at(0));
        scale(&mut recorder, 20, 1);
        recorder.record("Pod", "a", None, at(10));
        recorder.record("Pod", "b", None, at(20));
        recorder.record("Pod", "c", None, at(25));
        ready(&mut recorder, "d", 27);
        ready(&mut recorder, "e", 30);
        let reading = recorder.read(at(60));
        assert_eq!((reading.seconds_down(), reading.seconds_under_half()), (2, 10));
    }

    #[test]
    fn counts_disruption_until_removed_or_cancelled() {
        let claim = |status: &str| {
            let reason = json!({"type": "DisruptionReason", "status": status, "reason": "Drifted"});
            json!({"status": {"conditions": [{"type": "Initialized", "status": "True"}, reason]}})
        };
        let mut recorder = Recorder::default();
        recorder.begin(at(0));
        recorder.record("NodeClaim", "a", Some(&claim("True")), at(1));
        recorder.record("NodeClaim", "b", Some(&claim("True")), at(2));
        recorder.record("NodeClaim", "a", None, at(3));
        recorder.record("NodeClaim", "b", Some(&claim("False")), at(4));
        recorder.record("NodeClaim", "c", Some(&claim("True")), at(61));
        let reading = recorder.read(at(70));
        assert_eq!((reading.max_disrupting(), reading.last().disrupting), (2, 1));
        assert_eq!((reading.max_starts_within(60), reading.max_starts_within(61)), (1, 2));
    }
}

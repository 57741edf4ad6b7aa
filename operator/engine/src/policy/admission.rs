//! Decides admission requests.
//!
//! The API server asks before it checks a PDB, and every evictor retries a 429, so refusing an eviction is how a surge
//! gets its time. A refusal that never ends would wedge a drain, so each has a deadline, and whatever cannot be decided
//! is allowed. GitOps tools replace a pool's whole list of budgets, so our entries are appended to each such write.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};

use super::PolicyContext;
use crate::{
    cache::{ClusterCache, Guard, Phase, Pod, Pool},
    effect::{PodAction, PodEffect},
    policy::workload::surge,
    storage::{Key, MAX_BUDGETS, Name, Uid, names},
};

/// Time from a pod's first failed detach until the webhook fails open and allows its eviction.
pub const DETACH_RETRY_TIMEOUT: SignedDuration = SignedDuration::from_secs(20);
/// The age at which the stored time of a pod's last eviction request is rewritten.
const REQUEST_RECORD_INTERVAL: SignedDuration = SignedDuration::from_secs(15);
/// The descheduler counts only successful evictions against its limits, and tries the next pod after a refusal. Without
/// a limit of ours, one of its passes would surge every single replica that it considers.
const ONE_SHOT_SURGE_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// The message that tells a probe that this webhook answered it.
pub const PROBE_ANSWER: &str = "the eviction webhook is reachable";

#[derive(Clone, Debug)]
pub enum AdmissionRequest {
    Eviction(EvictionRequest),
    Guard { object: Value, old_object: Value },
    Pool { object: Value, old_object: Value, field_manager: Name },
}

#[derive(Clone, Debug, Default)]
pub struct EvictionRequest {
    pub pod: Key,
    /// The precondition of the request.
    pub uid: Option<Uid>,
    pub is_dry_run: bool,
    pub evictor: Evictor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evictor {
    /// Asks again after a refusal, as Karpenter and kubectl do.
    #[default]
    Retrying,
    /// Tries another pod after a refusal.
    OneShot,
    /// The leader, ending a surge. Its cache may be ahead of this replica's.
    Operator,
}

impl EvictionRequest {
    pub fn new(pod: Key, is_dry_run: bool, eviction: &Value) -> Self {
        let (options, annotations) = (&eviction["deleteOptions"], &eviction["metadata"]["annotations"]);
        let evictor = match [names::SURGE_ENDED, "requested-by"].map(|key| annotations[key].is_string()) {
            [true, _] => Evictor::Operator,
            [_, true] => Evictor::OneShot,
            _ => Evictor::Retrying,
        };
        // kubectl marks a dry run only in the Eviction.
        let is_dry_run = is_dry_run || options["dryRun"].as_array().is_some_and(|modes| !modes.is_empty());
        Self { pod, uid: Uid::deserialize(&options["preconditions"]["uid"]).ok(), is_dry_run, evictor }
    }

    pub fn is_probe(&self) -> bool {
        self.is_dry_run && self.pod.name == names::PROBE_POD
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AdmissionResponse {
    Allow,
    /// Allow, with these JSON Patch operations.
    Patch(Vec<Value>),
    /// 429, which an evictor retries.
    Retry(String),
    /// 400. kubectl prints its message, and hides that of a 422 which lists no causes.
    Deny(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum AdmissionDecision {
    Respond(AdmissionResponse),
    /// The webhook executes the effect, and then calls `Engine::complete_admission`.
    ExecuteEffect(Box<PodEffect>),
}

pub fn review_eviction(context: &PolicyContext, request: &EvictionRequest) -> AdmissionDecision {
    use AdmissionDecision::{ExecuteEffect, Respond};
    let PolicyContext { cache, state, now, .. } = *context;
    if request.is_probe() {
        return Respond(AdmissionResponse::Deny(PROBE_ANSWER.into()));
    }
    let pod = cache.find_pod(&request.pod).filter(|pod| request.uid.is_none_or(|uid| uid == pod.uid));
    // A refused dry run would be retried for ever.
    let pod = pod.filter(|_| !request.is_dry_run && request.evictor != Evictor::Operator);
    let Some((namespace, pod)) = cache.namespaces.get(&request.pod.namespace).zip(pod) else {
        return Respond(AdmissionResponse::Allow);
    };
    if let Some(surge) = pod.surge() {
        return if pod.phase == Phase::Terminating || surge::get_end_reason(context, namespace, pod).is_some() {
            Respond(AdmissionResponse::Allow)
        } else if now < surge.requested_at + REQUEST_RECORD_INTERVAL {
            Respond(build_refusal(context, pod))
        } else {
            ExecuteEffect(PodEffect::new(pod, PodAction::RecordRequest(now)).into())
        };
    }
    let is_rate_limited = request.evictor == Evictor::OneShot
        && state.last_one_shot_surge.is_some_and(|time| now < time + ONE_SHOT_SURGE_INTERVAL);
    match surge::plan_requested_surge(context, namespace, pod) {
        None => Respond(AdmissionResponse::Allow),
        Some(_) if is_rate_limited => Respond(AdmissionResponse::Retry(
            "this is its Deployment's only replica, and this evictor may move one such pod a minute".into(),
        )),
        Some(detach) => ExecuteEffect(PodEffect::new(pod, PodAction::Detach(detach)).into()),
    }
}

/// The answer while the replacement of `pod` starts.
pub fn build_refusal(context: &PolicyContext, pod: &Pod) -> AdmissionResponse {
    let deadline = surge::compute_deadline(context, pod, pod.surge().map_or(context.now, |surge| surge.started_at));
    AdmissionResponse::Retry(format!(
        "a replacement is starting; this pod goes once that is available, or on request from {deadline:.0}"
    ))
}

/// Refuses a guard that the operator could apply only in part.
pub fn review_guard(cache: &ClusterCache, object: &Value, old_object: &Value) -> AdmissionResponse {
    // An invalid guard that is already stored can still be labelled, and deleted in the foreground.
    let guard = (object["spec"] != old_object["spec"])
        .then(|| Guard::from_document(object, &cache.operator_namespace).ok())
        .flatten();
    let problems: Vec<_> = guard.iter().flat_map(|guard| &guard.problems).map(ToString::to_string).collect();
    if problems.is_empty() { AdmissionResponse::Allow } else { AdmissionResponse::Deny(problems.join("; ")) }
}

/// Keeps our entries and the manual actions when someone else writes a pool. The chart's policy does the same in CEL.
pub fn review_pool(object: &Value, old_object: &Value, field_manager: &str) -> AdmissionResponse {
    let is_relevant = field_manager != names::PRODUCT && object["spec"]["disruption"].is_object();
    let (true, Ok(old), Ok(new)) =
        (is_relevant, Pool::from_document(old_object.clone()), Pool::from_document(object.clone()))
    else {
        return AdmissionResponse::Allow;
    };
    let capacity = if new.is_opted_out() { 0 } else { MAX_BUDGETS.saturating_sub(new.list_user_budgets().count()) };
    let budgets: Vec<_> = new.list_user_budgets().chain(old.list_our_budgets().take(capacity)).collect();
    let mut operations = Vec::new();
    if !budgets.iter().copied().eq(&new.budgets) {
        operations.push(json!({"op": "add", "path": "/spec/disruption/budgets", "value": budgets}));
    }
    let actions = &old_object["metadata"]["annotations"][names::MANUAL_ACTIONS];
    let mut annotations = object["metadata"]["annotations"].clone();
    if actions.is_string() && annotations[names::MANUAL_ACTIONS].is_null() && !new.is_opted_out() {
        annotations[names::MANUAL_ACTIONS] = actions.clone();
        operations.push(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}));
    }
    if operations.is_empty() { AdmissionResponse::Allow } else { AdmissionResponse::Patch(operations) }
}

//! `freeze` and `release`. They write the pools themselves and read them back, so they work with the operator down.

pub mod freeze;
pub mod release;

use std::collections::BTreeSet;

use disruption_guard_engine::{
    analysis::text::join_truncated,
    cache::{ClusterCache, Kind, Pool},
    policy::pool::plan_pool,
    storage::{Key, ManualAction, Name, names},
};
use jiff::{SignedDuration, tz::TimeZone};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde_json::{Value, json};

use super::{
    CommandOutput, Connection, Failure,
    connection::Session,
    output::{Clock, TerminalOutput},
    source::require_pools,
};
use crate::{
    api::{self, endpoint::Endpoint},
    cli::times::read_clock,
};

/// Manual actions share one annotation, which has a limited size.
const MAX_REASON_LENGTH: usize = 500;

#[derive(Debug, clap::Args)]
struct Target {
    /// The NodePools
    #[arg(value_name = "POOL", group = "target", conflicts_with_all = ["guard", "all"])]
    pools: Vec<String>,
    /// The pools that this guard reaches: NAME, or NAMESPACE/NAME
    #[arg(long, group = "target", conflicts_with = "all")]
    guard: Option<String>,
    /// Every pool
    #[arg(long, group = "target")]
    all: bool,
    /// The guard's namespace [default: that of the context]
    #[arg(short, long, requires = "guard")]
    namespace: Option<String>,
    /// Why, for whoever reads the status
    #[arg(long, alias = "why", value_name = "TEXT")]
    reason: Option<String>,
    /// Where the operator is installed
    #[arg(long, value_name = "NAMESPACE", default_value = names::PRODUCT)]
    operator_namespace: String,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    /// The pools that were asked for, of those in `cache`. With no target, all.
    async fn resolve_pools(&self, session: &Session, cache: &ClusterCache) -> Result<BTreeSet<Name>, Failure> {
        require_pools(cache)?;
        if let Some(unknown) = self.pools.iter().find(|name| !cache.pools.contains_key(name.as_str())) {
            return Err(Failure(format!(
                "there is no NodePool {unknown}. The pools are: {}",
                join_truncated(cache.pools.keys())
            )));
        }
        let Some(guard) = &self.guard else {
            let is_named = |name: &&Name| self.pools.is_empty() || self.pools.iter().any(|named| named == *name);
            return Ok(cache.pools.keys().filter(is_named).cloned().collect());
        };
        let key =
            guard.parse().unwrap_or_else(|_| Key::new(self.namespace.as_ref().unwrap_or(&session.namespace), guard));
        let kinds = [Kind::Guard, Kind::Pod, Kind::Node, Kind::Pool];
        let engine =
            session.load_engine(&self.operator_namespace, &kinds, &[], Some(&key.namespace), &mut Vec::new()).await?;
        let cache = engine.cache();
        let guard = cache
            .find_guard(&key)
            .ok_or_else(|| Failure(format!("there is no guard {key}; kubectl get dg -A lists them")))?;
        let context = engine.get_context(read_clock());
        let is_reached = |pool: &Pool| {
            guard.status.pools.iter().any(|reported| reported.name == pool.name)
                || plan_pool(&context, pool).guards.contains(&key)
        };
        let reached: BTreeSet<_> =
            cache.pools.values().filter(|pool| is_reached(pool)).map(|pool| pool.name.clone()).collect();
        if reached.is_empty() { Err(Failure(format!("guard {key} has no pod on any pool"))) } else { Ok(reached) }
    }

    /// An action that starts now, attributed to the user that the API server reports.
    async fn build_action(&self, session: &Session, length: SignedDuration) -> ManualAction {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let review: api::Result<Value> =
            Endpoint::from_type::<SelfSubjectReview>(&session.client, Key::default()).create(&review).await;
        let by = review.ok().and_then(|review| Some(review["status"]["userInfo"]["username"].as_str()?.to_owned()));
        let by = by.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "an unknown user".into());
        let start = read_clock();
        ManualAction {
            id: format!("f{}", &names::compute_digest(&format!("{by}{start}"))[7..]),
            why: self.reason.iter().flat_map(|reason| reason.chars()).take(MAX_REASON_LENGTH).collect(),
            by,
            start,
            end: start + length,
        }
    }
}

fn read_local_clock() -> Clock {
    Clock { zone: TimeZone::try_system().unwrap_or(TimeZone::UTC), now: read_clock() }
}

/// One pool that fails does not stop the others, and makes the exit code 2.
fn build_output(output: TerminalOutput, has_failed: bool, notes: Vec<String>) -> CommandOutput {
    CommandOutput { output, code: if has_failed { 2 } else { 0 }, notes }
}

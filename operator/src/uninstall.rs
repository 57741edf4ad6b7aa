//! Stops the operator and removes what it has written. It succeeds only when a new list finds nothing left to remove.

use disruption_guard_engine::{
    Engine,
    cache::Kind,
    effect::EffectResult,
    policy::cleanup::{CLEANUP_INPUT_KINDS, CleanupScope, plan_cleanup},
    storage::{Key, names},
};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use crate::api::{
    self, Client, Error,
    endpoint::{Endpoint, Versioned},
    lease::{self, Election},
    watch,
};

const MAX_PASSES: usize = 5;
const MAX_CONCURRENT_WRITES: usize = 16;

#[derive(Debug, Default)]
pub struct CleanupSummary {
    pub changed_count: usize,
    /// Objects left from enforcing, which the account of an operator under `observeOnly` may not write.
    pub forbidden_count: usize,
}

pub async fn uninstall(client: &Client, namespace: &str, scope: CleanupScope) -> api::Result<CleanupSummary> {
    let is_observe_only = load_engine(client, namespace, &[Kind::ConfigMap]).await?.cache().settings.observe_only;
    if !is_observe_only {
        for configuration in api::admission::list_configurations(client) {
            configuration.delete_if_present().await?;
        }
    }
    if scope == CleanupScope::Enforcement {
        // An operator that already observes writes nothing back, so it keeps its lease.
        let mut election = (!is_observe_only).then(|| Election::new(client, namespace, lease::OBSERVE_ONLY_HOLDER));
        return remove_objects(client, namespace, scope, election.as_mut()).await;
    }
    let scale =
        Endpoint::from_kind(client, Kind::Deployment, &Key::new(namespace, names::PRODUCT)).with_subresource("/scale");
    api::allow_not_found(scale.merge_patch::<Versioned>(&json!({"spec": {"replicas": 0}})).await)?;
    let mut election = Election::new(client, namespace, lease::UNINSTALL_HOLDER);
    let summary = remove_objects(client, namespace, scope, Some(&mut election)).await?;
    if !is_observe_only {
        Endpoint::from_type::<Secret>(client, Key::new(namespace, names::WEBHOOK_SECRET)).delete_if_present().await?;
    }
    election.delete_lease().await.map(|()| summary)
}

async fn remove_objects(
    client: &Client,
    namespace: &str,
    scope: CleanupScope,
    mut election: Option<&mut Election<'_>>,
) -> api::Result<CleanupSummary> {
    if let Some(election) = &mut election {
        election.force_acquire().await?;
        // A leader notices at its next renewal, and a standby sooner.
        tokio::time::sleep(lease::RENEW_INTERVAL * 2).await;
    }
    let mut changed_count = 0;
    let mut failure =
        Error::other("finish the cleanup", "objects keep being written again; is an operator still running?");
    for _ in 0..MAX_PASSES {
        if let Some(election) = &mut election {
            election.force_acquire().await?;
        }
        let engine = load_engine(client, namespace, &CLEANUP_INPUT_KINDS).await?;
        let effects = plan_cleanup(&engine.get_context(jiff::Timestamp::now().into()), scope);
        let writes =
            stream::iter(&effects).map(async |effect| (effect, api::execute_effect(client, effect, || {}).await));
        let mut writes = writes.buffer_unordered(MAX_CONCURRENT_WRITES);
        let may_skip_forbidden = scope == CleanupScope::Uninstall && engine.cache().settings.observe_only;
        let mut forbidden_count = 0;
        while let Some((effect, result)) = writes.next().await {
            changed_count += usize::from(result.get_version().is_some());
            forbidden_count += usize::from(may_skip_forbidden && matches!(result, EffectResult::Rejected(_)));
            failure = result
                .get_error()
                .map_or(failure, |error| Error::new(effect.to_string(), api::Cause::Failed(error.into())));
        }
        if forbidden_count == effects.len() {
            return Ok(CleanupSummary { changed_count, forbidden_count });
        }
    }
    Err(failure)
}

async fn load_engine(client: &Client, namespace: &str, kinds: &[Kind]) -> api::Result<Engine> {
    let (engine, failures) = watch::load_engine(client, namespace, kinds, None).await;
    failures
        .into_iter()
        .find(|(kind, error)| !watch::is_crd_absent(*kind, error))
        .map_or(Ok(engine), |(_, error)| Err(error))
}

//! Writes our entries after the user's, and restores the ownership of the list to its previous field managers.
//!
//! Each patch names the `resourceVersion`, so a concurrent edit is never overwritten. Without the restore, the previous
//! manager's next server-side apply would fail with a conflict.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use disruption_guard_engine::{
    cache::{Kind, Manager, Pool},
    storage::{
        Budget, Key, ManualActions,
        names::{self, PRODUCT},
    },
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Cause, Client, Error, Result, endpoint::Endpoint};

const CONFLICT_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Karpenter writes a pool's status whenever its nodes change, which is when we write it too, so a few conflicts are usual.
const MAX_IMMEDIATE_RETRIES: u32 = 3;
const MAX_JITTER_MILLISECONDS: u64 = 500;

/// Gives `pool` the entries and manual actions that `get_desired` returns for it, and returns the pool as stored.
///
/// After a conflict `get_desired` is called with the newer pool, and may return `None` to write nothing. `on_stored` is
/// called once the entries are written.
pub async fn write_pool(
    client: &Client,
    pool: &Pool,
    get_desired: impl Fn(&Pool) -> Option<(Vec<Budget>, ManualActions)>,
    on_stored: impl FnOnce(),
) -> Result<Pool> {
    let endpoint = Endpoint::from_kind(client, Kind::Pool, &Key::new("", pool.name.clone()));
    let (mut pool, mut backoff) = (pool.clone(), ConflictBackoff::new());
    let stored = loop {
        let Some(patch) = get_desired(&pool).and_then(|(entries, actions)| build_patch(&pool, &entries, &actions))
        else {
            if !pool.is_ownership_restore_pending() {
                return Ok(pool);
            }
            break endpoint.get().await?;
        };
        match endpoint.merge_patch(&patch).await {
            Ok(stored) => {
                on_stored();
                break stored;
            }
            Err(error) => backoff.wait(error).await?,
        }
        pool = decode_pool(endpoint.get().await?)?.0;
    };
    pool.owners.retain(|owner| owner.name != PRODUCT);
    restore_ownership(&endpoint, stored, &pool.owners).await
}

fn build_patch(pool: &Pool, entries: &[Budget], actions: &ManualActions) -> Option<Value> {
    let mut patch = json!({"metadata": {"resourceVersion": pool.version.0}});
    let (entries_differ, actions_differ) = (!pool.list_our_budgets().eq(entries), pool.manual_actions != *actions);
    if entries_differ {
        patch["spec"]["disruption"]["budgets"] = json!(pool.list_user_budgets().chain(entries).collect::<Vec<_>>());
    }
    if actions_differ {
        let annotation = (*actions != ManualActions::default()).then(|| json!(actions).to_string());
        patch["metadata"]["annotations"][names::MANUAL_ACTIONS] = json!(annotation);
    }
    (entries_differ || actions_differ).then_some(patch)
}

async fn restore_ownership(endpoint: &Endpoint<'_>, mut stored: Value, owners: &[Manager]) -> Result<Pool> {
    let mut backoff = ConflictBackoff::new();
    loop {
        let (pool, managers) = decode_pool(stored)?;
        // A concurrent writer that saw only us as the owner leaves the list unowned.
        let is_orphaned = pool.owners.is_empty() && !owners.is_empty();
        if !pool.is_ownership_restore_pending() && !is_orphaned {
            return Ok(pool);
        }
        let metadata =
            json!({"resourceVersion": pool.version.0, "managedFields": transfer_ownership(managers, owners)});
        match endpoint.merge_patch(&json!({"metadata": metadata})).await {
            Ok(restored) => return Ok(decode_pool(restored)?.0),
            Err(error) => backoff.wait(error).await?,
        }
        stored = endpoint.get().await?;
    }
}

/// `managers` with the list taken from us and given to `owners`. With no owners it is unowned, which conflicts with nobody.
fn transfer_ownership(mut managers: Vec<ManagedFieldsEntry>, owners: &[Manager]) -> Vec<ManagedFieldsEntry> {
    managers.retain_mut(|entry| {
        let is_ours = entry.manager.as_deref() == Some(PRODUCT);
        let fields = entry.fields_v1.as_mut().and_then(|fields| fields.0.as_object_mut()).filter(|_| is_ours);
        fields.is_none_or(|fields| {
            fields.remove(Manager::BUDGETS[0]);
            !fields.is_empty()
        })
    });
    for owner in owners {
        let existing =
            managers.iter().position(|entry| entry.subresource.is_none() && Manager::from_entry(entry) == *owner);
        let index = existing.unwrap_or_else(|| {
            // The list was all that it owned, so the API server has dropped its entry.
            managers.push(ManagedFieldsEntry {
                manager: Some(owner.name.clone()),
                operation: Some(owner.operation.clone()),
                api_version: Some(owner.api_version.clone()),
                fields_type: Some("FieldsV1".into()),
                ..ManagedFieldsEntry::default()
            });
            managers.len() - 1
        });
        let FieldsV1(fields) = managers[index].fields_v1.get_or_insert_default();
        *Manager::BUDGETS.iter().fold(fields, |set, key| &mut set[*key]) = json!({});
    }
    if managers.is_empty() {
        // An empty list would mean "leave them as they are".
        managers.push(ManagedFieldsEntry::default());
    }
    managers
}

fn decode_pool(document: Value) -> Result<(Pool, Vec<ManagedFieldsEntry>)> {
    let managers = Vec::deserialize(&document["metadata"]["managedFields"]).unwrap_or_default();
    Ok((Pool::from_document(document).map_err(|error| Error::new("read a NodePool", Cause::Decode(error)))?, managers))
}

struct ConflictBackoff {
    deadline: Instant,
    conflict_count: u32,
}

impl ConflictBackoff {
    fn new() -> Self {
        Self { deadline: Instant::now() + CONFLICT_RETRY_TIMEOUT, conflict_count: 0 }
    }

    /// Waits until the next attempt, or returns `error` if it is no conflict or the timeout has passed.
    async fn wait(&mut self, error: Error) -> Result<()> {
        if !error.is_conflict() || self.deadline <= Instant::now() {
            return Err(error);
        }
        self.conflict_count += 1;
        if let Some(excess) = self.conflict_count.checked_sub(MAX_IMMEDIATE_RETRIES + 1) {
            let jitter = RandomState::new().hash_one(()) % MAX_JITTER_MILLISECONDS.min(8 << excess.min(8));
            tokio::time::sleep(Duration::from_millis(jitter)).await;
        }
        Ok(())
    }
}

//! Leader election. Expiry is judged on this process's monotonic clock, so skew between machines cannot elect two.
//!
//! A leader stops writing [`RENEW_TIMEOUT`] after it began its last successful renewal, and no other replica takes over
//! until [`LEASE_DURATION`] after it saw that renewal.

use std::time::Duration;

use disruption_guard_engine::storage::{Key, names::PRODUCT};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Client, Result, allow_not_found, endpoint::Endpoint};

const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_TIMEOUT: Duration = Duration::from_secs(10);
pub const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// How often a standby reads the lease, which is how long a clean handover takes.
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a cleanup's lease is obeyed. One that was interrupted must not keep a later install out.
const CLEANUP_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

/// The holder that makes every operator exit.
pub const UNINSTALL_HOLDER: &str = "uninstall";
/// The holder that keeps operators from leading until their settings say `observeOnly`.
pub const OBSERVE_ONLY_HOLDER: &str = "observe-only";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Standby,
    Uninstalled,
}

pub struct Election<'a> {
    client: &'a Client,
    endpoint: Endpoint<'a>,
    identity: &'a str,
    /// The lease as last seen, and when it was first seen so. For a leader, when that renewal began.
    observed: Option<(Lease, Instant)>,
}

impl<'a> Election<'a> {
    pub fn new(client: &'a Client, namespace: &str, identity: &'a str) -> Self {
        let endpoint = Endpoint::from_type::<Lease>(client, Key::new(namespace, PRODUCT));
        Self {
            client,
            endpoint: endpoint.with_timeout(RENEW_TIMEOUT.saturating_sub(RENEW_INTERVAL)),
            identity,
            observed: None,
        }
    }

    /// Takes the lease if it is free, has expired, or is ours from before a restart.
    pub async fn try_acquire(&mut self, is_observe_only: bool) -> Result<Role> {
        let stored: Option<Lease> = allow_not_found(self.endpoint.get().await)?;
        let Some(lease) =
            stored.clone().filter(|lease| get_holder(lease).is_some_and(|holder| holder != self.identity))
        else {
            // The lease may have been deleted under a leader that has yet to notice.
            let is_valid = |(lease, since): &(Lease, Instant)| {
                get_holder(lease) != Some(self.identity) && since.elapsed() < LEASE_DURATION
            };
            let may_have_leader = stored.is_none() && self.observed.as_ref().is_some_and(is_valid);
            return if may_have_leader { Ok(Role::Standby) } else { self.write_lease(stored).await };
        };
        let renewed_at = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()).map(|time| time.0);
        let is_recent = renewed_at > Some(Timestamp::now() - CLEANUP_TIMEOUT);
        match (get_holder(&lease), &self.observed) {
            (Some(UNINSTALL_HOLDER), _) if is_recent => return Ok(Role::Uninstalled),
            (Some(OBSERVE_ONLY_HOLDER), _) if is_observe_only => return self.write_lease(Some(lease)).await,
            (Some(OBSERVE_ONLY_HOLDER), _) if is_recent => {}
            (_, Some((observed, since))) if *observed == lease && since.elapsed() >= LEASE_DURATION => {
                return self.write_lease(Some(lease)).await;
            }
            (_, Some((observed, _))) if *observed == lease => {}
            _ => self.observed = Some((lease, Instant::now())),
        }
        Ok(Role::Standby)
    }

    /// Takes the lease from any holder.
    pub async fn force_acquire(&mut self) -> Result<()> {
        while self.write_lease(allow_not_found(self.endpoint.get().await)?).await? != Role::Leader {}
        Ok(())
    }

    /// Renews the lease and with it the client's write deadline. Returns only when the lease is no longer ours.
    pub async fn renew_lease(&mut self) -> Role {
        while let Some((lease, renewed_at)) = self.observed.clone() {
            self.client.set_write_deadline(renewed_at + RENEW_TIMEOUT);
            match timeout_at(renewed_at + RENEW_TIMEOUT, self.renew_once(lease)).await {
                Ok(Role::Leader) => {}
                Ok(role) => return role,
                Err(_) => break,
            }
        }
        Role::Standby
    }

    /// Clears the holder if that is us, so that a standby takes over at once.
    pub async fn resign(&self) -> Result<()> {
        let stored: Option<Lease> = allow_not_found(self.endpoint.get().await)?;
        let Some(mut lease) = stored.filter(|lease| get_holder(lease) == Some(self.identity)) else { return Ok(()) };
        lease.spec.get_or_insert_default().holder_identity = None;
        self.endpoint.replace::<Lease>(&lease).await.map(drop)
    }

    pub async fn delete_lease(self) -> Result<()> {
        self.endpoint.delete_if_present().await
    }

    async fn renew_once(&mut self, lease: Lease) -> Role {
        sleep(RENEW_INTERVAL).await;
        let mut result = self.write_lease(Some(lease)).await;
        while !matches!(result, Ok(Role::Leader)) {
            if let Err(error) = result {
                tracing::warn!(%error, "the lease was not renewed");
                sleep(POLL_INTERVAL).await;
            }
            // The last write may have been applied without a response, so read the holder.
            result = match self.try_acquire(false).await {
                Ok(role) => return role,
                error => error,
            };
        }
        Role::Leader
    }

    /// Writes our identity over `stored`, under its `resourceVersion`.
    async fn write_lease(&mut self, stored: Option<Lease>) -> Result<Role> {
        let started_at = Instant::now();
        let mut lease = stored.clone().unwrap_or_default();
        lease.metadata.name = Some(PRODUCT.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.into()),
            lease_duration_seconds: LEASE_DURATION.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let written =
            if stored.is_some() { self.endpoint.replace(&lease).await } else { self.endpoint.create(&lease).await };
        match written {
            Err(error) if error.is_conflict() => Ok(Role::Standby),
            written => {
                self.observed = Some((written?, started_at));
                Ok(Role::Leader)
            }
        }
    }
}

fn get_holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

//! The client, and the deadline after which a leader may start no write.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Error, Result};

/// The API server ends every watch before this, so a connection that is silent for longer is dead.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(28);

#[derive(Clone)]
pub struct Client {
    pub kube: kube::Client,
    /// `None` until this process leads.
    write_deadline: Arc<Mutex<Option<Instant>>>,
}

impl Client {
    /// A client that never retries by itself: a late eviction or lease renewal is worse than a failed one.
    pub fn new(mut config: kube::Config) -> Result<Self> {
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        config.read_timeout = Some(READ_TIMEOUT);
        let kube = config.try_into().map_err(|error: kube::Error| Error::new("set up a client", error))?;
        Ok(Self { kube, write_deadline: Arc::default() })
    }

    /// Fails every write that starts after `deadline`. A process that resumes after a pause runs its other tasks
    /// before it notices that its lease has expired, so each write checks for itself.
    pub fn set_write_deadline(&self, deadline: Instant) {
        *self.write_deadline.lock() = Some(deadline);
    }

    pub(super) fn may_write(&self) -> bool {
        self.write_deadline.lock().is_none_or(|deadline| Instant::now() < deadline)
    }
}

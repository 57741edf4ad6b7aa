//! A failed request. Its text quotes no value of any object, so it is safe to log.

use std::time::Duration;

use disruption_guard_engine::effect::EffectResult;
use kube::core::Status;

#[derive(Debug, thiserror::Error)]
#[error("could not {operation}: {cause}")]
pub struct Error {
    pub operation: String,
    #[source]
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{message}")]
    Response { code: u16, message: String },
    #[error("the API server did not answer in {}s", .0.as_secs())]
    Timeout(Duration),
    #[error("the response cannot be decoded at line {}, column {}", .0.line(), .0.column())]
    Decode(serde_json::Error),
    /// The message of an effect that has failed.
    #[error("{0}")]
    Failed(String),
    #[error("the lease has not been renewed in time")]
    LeaseExpired,
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The phrases after which a validation error quotes the field's value.
const VALUE_MARKERS: [&str; 3] = ["Invalid value", "Unsupported value", "Duplicate value"];

impl From<Box<Status>> for Cause {
    fn from(status: Box<Status>) -> Self {
        let Status { code, mut message, .. } = *status;
        let ends = VALUE_MARKERS.iter().filter_map(|marker| Some(message.find(marker)? + marker.len()));
        message.truncate(ends.min().unwrap_or(message.len()));
        Self::Response { code, message }
    }
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => status.into(),
            kube::Error::SerdeError(error) => Self::Decode(error),
            other => Self::Other(other.into()),
        }
    }
}

impl Error {
    pub fn new(operation: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self { operation: operation.into(), cause: cause.into() }
    }

    pub fn other(operation: impl Into<String>, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::new(operation, Cause::Other(cause.into()))
    }

    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        if let Cause::Response { code, .. } = self.cause { Some(code) } else { None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

impl From<Error> for EffectResult {
    fn from(error: Error) -> Self {
        match error.code() {
            Some(404) => Self::NotFound,
            Some(409) => Self::Conflict,
            Some(400 | 403 | 413 | 422) => Self::Rejected(error.cause.to_string()),
            _ => Self::TransientError(error.cause.to_string()),
        }
    }
}

/// Maps a 404 to `None`.
pub fn allow_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

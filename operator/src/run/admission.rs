//! Serves the webhooks, and keeps their credentials and the engine's view of the admission objects current.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{task::JoinSet, time::sleep};

use super::{Operator, Options};
use crate::{
    api::{self, admission::Redirect, lease},
    webhook::{Credentials, Webhooks},
};

const POLL_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn run_webhooks(
    operator: Arc<Operator>,
    listener: TcpListener,
    server: axum_server::Handle<SocketAddr>,
) {
    let Options { namespace, webhook_url, .. } = &operator.options;
    let url = webhook_url.as_ref().map(ToString::to_string);
    let mut credentials = Credentials::new(namespace, webhook_url.as_ref().and_then(http::Uri::host));
    let webhooks =
        Webhooks { client: operator.client.clone(), engine: operator.engine.clone(), token: credentials.token.clone() };
    let (mut listener, mut serving) = (Some(listener), JoinSet::new());
    operator.role_changed.notified().await;
    loop {
        let (is_observe_only, is_leader) =
            (operator.is_observe_only(), operator.engine.read(|engine| engine.state().is_leader));
        let redirect = url.as_deref().map(|url| Redirect { url, should_overwrite: is_leader });
        if !is_observe_only && let Err(error) = credentials.refresh(&operator.client, redirect).await {
            tracing::warn!(%error, "the webhooks' credentials were not refreshed");
        }
        if let Some((tls, listener)) = credentials.tls_config().and_then(|tls| Some((tls, listener.take()?))) {
            serving.spawn(webhooks.clone().serve(listener, tls, server.clone()));
        }
        let has_started = is_observe_only || listener.is_none();
        operator.has_started.store(has_started, Relaxed);
        tokio::select! {
            () = sleep(if has_started { POLL_INTERVAL } else { lease::POLL_INTERVAL }) => read_admission_config(&operator).await,
            () = operator.role_changed.notified() => {}
            Some(result) = serving.join_next() => return tracing::debug!(?result, "the webhook server has stopped"),
        }
    }
}

/// Under `observeOnly` there are no admission objects, and no permission to read them.
pub(super) async fn read_admission_config(operator: &Operator) {
    if !operator.is_observe_only() {
        match api::admission::read_admission_config(&operator.client).await {
            Ok(event) => operator.engine.handle_event(event),
            Err(error) => tracing::warn!(%error, "the admission objects were not read"),
        }
    }
}

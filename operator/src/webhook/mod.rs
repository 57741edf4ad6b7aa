//! The admission webhooks, as HTTP. They fail open: the API server allows a request that gets an error here.

mod credentials;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Instant,
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::post,
};
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
pub use credentials::{Credentials, Token};
use disruption_guard_engine::{
    effect::Effect,
    policy::admission::{AdmissionDecision, AdmissionRequest, AdmissionResponse, EvictionRequest},
    storage::{Key, Name},
};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{self, Client, admission::EVICTIONS},
    shared::SharedEngine,
};

/// A review holds an object twice, and the API server accepts none over 3 MiB.
const MAX_REVIEW_BYTES: usize = 7 << 20;

#[derive(Clone)]
pub struct Webhooks {
    pub client: Client,
    pub engine: Arc<SharedEngine>,
    pub token: Token,
}

#[derive(Deserialize)]
struct Review {
    request: ReviewRequest,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ReviewRequest {
    uid: String,
    namespace: Name,
    name: Name,
    dry_run: bool,
    options: Value,
    object: Value,
    old_object: Value,
}

impl Webhooks {
    pub async fn serve(
        self,
        listener: TcpListener,
        tls: RustlsConfig,
        handle: Handle<SocketAddr>,
    ) -> std::io::Result<()> {
        let route = |convert: fn(ReviewRequest) -> AdmissionRequest| {
            post(async move |State(webhooks): State<Self>, body: Bytes| webhooks.handle_review(&body, convert).await)
        };
        let routes = Router::new()
            .route(
                &format!("/{EVICTIONS}/{{token}}"),
                route(|review| {
                    AdmissionRequest::Eviction(EvictionRequest::new(
                        Key::new(review.namespace, review.name),
                        review.dry_run,
                        &review.object,
                    ))
                })
                .layer(middleware::from_fn_with_state(self.token.clone(), require_token)),
            )
            .route(
                "/guards",
                route(|ReviewRequest { object, old_object, .. }| AdmissionRequest::Guard { object, old_object }),
            )
            .route(
                "/pools",
                route(|ReviewRequest { object, old_object, options, .. }| AdmissionRequest::Pool {
                    object,
                    old_object,
                    field_manager: options["fieldManager"].as_str().unwrap_or_default().into(),
                }),
            )
            .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
            .with_state(self);
        let acceptor = RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new());
        axum_server::from_tcp(listener)?.acceptor(acceptor).handle(handle).serve(routes.into_make_service()).await
    }

    async fn handle_review(&self, body: &[u8], convert: fn(ReviewRequest) -> AdmissionRequest) -> Response {
        let started_at = Instant::now();
        let (uid, request) = match serde_json::from_slice(body) {
            Ok(Review { request }) => (request.uid.clone(), convert(request)),
            Err(error) => {
                return (StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}\n")).into_response();
            }
        };
        let (response, has_failed) = self.decide(&request).await;
        let webhook = match &request {
            AdmissionRequest::Eviction(eviction) if eviction.is_probe() => "probe",
            AdmissionRequest::Eviction(_) => EVICTIONS,
            AdmissionRequest::Guard { .. } => "guards",
            AdmissionRequest::Pool { .. } => "pools",
        };
        let outcome = match response {
            AdmissionResponse::Retry(_) | AdmissionResponse::Deny(_) => "denied",
            _ if has_failed => "error",
            _ => "allowed",
        };
        self.engine.metrics.count_webhook_request(webhook, outcome, started_at.elapsed());
        Json(build_review(&uid, response)).into_response()
    }

    /// Also returns true if a write that the decision needed has failed.
    async fn decide(&self, request: &AdmissionRequest) -> (AdmissionResponse, bool) {
        let pod_effect = match self.engine.update(|engine, now| engine.review_admission(request, now)) {
            AdmissionDecision::Respond(response) => return (response, false),
            AdmissionDecision::ExecuteEffect(pod_effect) => pod_effect,
        };
        let effect = Effect::WritePod(pod_effect.clone());
        let result = api::execute_effect(&self.client, &effect, || {}).await;
        let error = result.get_error().inspect(|error| tracing::warn!(error, "could not {effect}"));
        (self.engine.update(|engine, now| engine.complete_admission(&pod_effect, &result, now)), error.is_some())
    }
}

/// A review of an eviction can cause a write, so only a caller that has read the webhook's configuration may send one.
async fn require_token(
    State(token): State<Token>,
    Path(candidate): Path<String>,
    request: Request,
    next: Next,
) -> Response {
    if token.matches(&candidate) { next.run(request).await } else { StatusCode::NOT_FOUND.into_response() }
}

fn build_review(uid: &str, response: AdmissionResponse) -> Value {
    let deny = |code: StatusCode, reason: &str, message: String| json!({"allowed": false, "status": {"code": code.as_u16(), "reason": reason, "message": message}});
    let mut response = match response {
        AdmissionResponse::Allow => json!({"allowed": true}),
        AdmissionResponse::Patch(operations) => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(Value::from(operations).to_string().into())})
        }
        AdmissionResponse::Retry(message) => deny(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message),
        AdmissionResponse::Deny(message) => deny(StatusCode::BAD_REQUEST, "BadRequest", message),
    };
    response["uid"] = uid.into();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

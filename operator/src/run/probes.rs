//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::{
    net::TcpListener,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use disruption_guard_engine::cache::Kind;
use jiff::SignedDuration;

use super::Operator;

/// The kinds from which the eviction webhook decides. A replica that cannot read one leaves the webhooks' Service.
const WEBHOOK_INPUT_KINDS: [Kind; 5] = [Kind::ConfigMap, Kind::Guard, Kind::Deployment, Kind::Pod, Kind::Pdb];
const MAX_STALENESS: SignedDuration = SignedDuration::from_secs(30);

pub(super) async fn serve_probes(operator: Arc<Operator>, listener: TcpListener) {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(check_readiness))
        .route("/metrics", get(render_metrics));
    let served = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes.with_state(operator)).await };
    if let Err(error) = served.await {
        tracing::error!(%error, "the metrics server has failed");
    }
}

async fn check_readiness(State(operator): State<Arc<Operator>>) -> (StatusCode, String) {
    let now = operator.engine.read_clocks().wall;
    let failing_kind = operator.engine.read(|engine| {
        WEBHOOK_INPUT_KINDS.into_iter().find(|kind| {
            let watch = engine.cache().get_watch(*kind);
            !watch.has_listed || watch.failure.as_ref().is_some_and(|failure| failure.since + MAX_STALENESS <= now)
        })
    });
    match failing_kind {
        _ if !operator.has_started.load(Relaxed) => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into()),
        Some(kind) => (StatusCode::SERVICE_UNAVAILABLE, format!("cannot list and watch {}\n", kind.plural())),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn render_metrics(State(operator): State<Arc<Operator>>) -> Response {
    let (metrics, now) = (&operator.engine.metrics, operator.engine.read_clocks().wall);
    let body = metrics.encode(&operator.engine.read(|engine| metrics.collect(engine, now)));
    let content_type = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    body.map(|body| (content_type, body)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

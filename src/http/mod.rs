//! The page, the metrics, the probes and the API. Everything here only reads.

mod hosts;
mod listener;
mod metrics;
mod monitors;
mod page;

use std::sync::Arc;

use axum::extract::{ConnectInfo, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio_util::task::AbortOnDropHandle;
use tranche_common::{Error, Result};
use tranche_proto::transport::{Security, Token};

use crate::process::network::HttpPort;
use hosts::OwnNames;
use listener::{Listener, Peer};
pub use monitors::Monitors;

#[derive(serde::Deserialize)]
struct BatchFilter {
    /// Only batches with a higher number.
    after: Option<u64>,
    /// Only the newest of those batches, this many.
    limit: Option<usize>,
    /// Only the one among them that took longest.
    #[serde(default)]
    slowest: bool,
}

/// Serves until the handle is dropped.
pub fn serve(port: HttpPort, security: &Security, monitors: Monitors) -> Result<AbortOnDropHandle<()>> {
    let (bound, socket) = (port.socket.local_addr().map_err(Error::fatal)?, port.socket);
    let is_private = security.token().is_none() && bound.ip().to_canonical().is_loopback();
    let check_host =
        middleware::from_fn_with_state(is_private.then(|| Arc::new(OwnNames::new(&port.address))), hosts::check);
    let scheme = if security.tls().is_some() { "https" } else { "http" };
    tracing::info!(url = %format_args!("{scheme}://{bound}"), "serving status");
    let listener = Listener::new(socket, security.tls())?;
    let guarded = Router::new()
        .route("/metrics", get(metrics::serve))
        .route("/api/v1/status", get(status))
        .route("/api/v1/batches", get(batches))
        .route_layer(middleware::from_fn_with_state(security.token().cloned(), guard))
        .route_layer(check_host.clone());
    // The page is the same for every job and holds no data; it asks for the token itself.
    let page = if monitors.driver.is_some() { page::routes().route_layer(check_host) } else { Router::new() };
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .merge(guarded)
        .with_state(Arc::new(monitors))
        .merge(page)
        .layer(middleware::map_request(note_request));
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(error) = axum::serve(listener, routes.into_make_service_with_connect_info::<Peer>()).await {
            tracing::warn!(%error, "the http server stopped");
        }
    })))
}

async fn note_request(ConnectInfo(peer): ConnectInfo<Peer>, request: Request) -> Request {
    peer.connection.note_request();
    request
}

async fn guard(
    State(token): State<Option<Token>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    if peer.lacks_certificate {
        return (StatusCode::FORBIDDEN, "this cluster uses mutual TLS: use https, with a client certificate\n")
            .into_response();
    }
    let offered = request.headers().get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, secret) = value.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(secret.trim_ascii())
    });
    if token.is_some_and(|token| !offered.is_some_and(|secret| token.matches(secret))) {
        let message = "send the value of TRANCHE_TOKEN as `Authorization: Bearer TOKEN`\n";
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message).into_response();
    }
    ([(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], next.run(request).await)
        .into_response()
}

async fn readiness(State(monitors): State<Arc<Monitors>>) -> (StatusCode, &'static str) {
    let is_ready = match &monitors.driver {
        Some(driver) => driver.is_ready(),
        None => monitors.executors.iter().all(tranche_executor::Monitor::is_ready),
    };
    if is_ready { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

async fn status(State(monitors): State<Arc<Monitors>>) -> Response {
    match (&monitors.driver, monitors.executors.first()) {
        (Some(driver), _) => Json(driver.status()).into_response(),
        (None, Some(executor)) => Json(executor.status()).into_response(),
        (None, None) => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn batches(State(monitors): State<Arc<Monitors>>, Query(filter): Query<BatchFilter>) -> Response {
    let Some(driver) = &monitors.driver else {
        return (StatusCode::NOT_FOUND, "this is an executor; ask the driver for batches\n").into_response();
    };
    let mut batches = driver.batches();
    batches.retain(|record| filter.after.is_none_or(|after| record.batch.0 > after));
    let first = batches.len().saturating_sub(filter.limit.unwrap_or(usize::MAX));
    if filter.slowest {
        let slowest = batches[first..].iter().max_by(|one, other| one.duration_ms.total_cmp(&other.duration_ms));
        return Json(slowest.as_slice()).into_response();
    }
    Json(&batches[first..]).into_response()
}

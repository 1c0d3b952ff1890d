//! The probe server. Nothing that it shows is sensitive.
//!
//! - `/livez`: the process runs. It never depends on Kafka or the application.
//! - `/readyz`: the process is not draining. A pause leaves it ready, or the pod's application would lose its traffic.
//! - `/metrics`: Prometheus text.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::telemetry::Metrics;
use crate::worker::Stop;

pub fn probes(metrics: Arc<Metrics>, stop: Stop) -> Router {
    let ready = move || async move {
        if stop.is_requested() { (StatusCode::SERVICE_UNAVAILABLE, "draining\n") } else { (StatusCode::OK, "ready\n") }
    };
    Router::new()
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(move || async move { ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render()) }))
}

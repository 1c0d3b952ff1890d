//! The probe server. Nothing that it shows is sensitive.
//!
//! - `/livez`: the process runs. It never depends on Kafka or the application.
//! - `/readyz`: the process is not draining. A pause leaves it ready, or the pod's application would lose its traffic.
//! - `/metrics`: Prometheus text.
//! - `/drain`: finishes and commits, and answers when that is done. Only a program on loopback may ask.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::header::{CONTENT_TYPE, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, put};
use tokio::sync::watch;

use crate::telemetry::Metrics;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Running,
    Draining,
    Drained,
}

pub fn probes(metrics: Arc<Metrics>, phase: watch::Sender<Phase>) -> Router {
    let now = phase.subscribe();
    let ready = move || async move {
        if *now.borrow() == Phase::Running {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
        }
    };
    let drain = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, headers: HeaderMap| async move {
        // A browser names its page's origin, and a service mesh, whose calls all come from loopback, names itself.
        let is_relayed = [ORIGIN.as_str(), "x-forwarded-for", "x-forwarded-proto", "forwarded"]
            .iter()
            .any(|it| headers.contains_key(*it));
        if !peer.ip().to_canonical().is_loopback() || is_relayed {
            return (StatusCode::FORBIDDEN, "only `inquest drain` on this host may ask\n");
        }
        phase.send_if_modified(|it| *it == Phase::Running && std::mem::replace(it, Phase::Draining) == Phase::Running);
        let _ = phase.subscribe().wait_for(|it| *it == Phase::Drained).await;
        (StatusCode::OK, "drained\n")
    };
    Router::new()
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(move || async move { ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render()) }))
        .route("/drain", put(drain))
}

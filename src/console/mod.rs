//! The web console and its JSON API.
//!
//! A request passes the [guard], is [signed in](sign_in), and becomes a [visit]. Its route, in [api] or in [pages],
//! answers from the [desk]'s index or sends a command, exactly as the command line would.

mod api;
mod desk;
mod guard;
mod pages;
mod sign_in;
mod visit;

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::extract::{RawPathParams, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};

use self::desk::Desk;
use self::guard::Guard;
pub use self::sign_in::{SignIn, new_token};
use self::visit::Visit;
use crate::kafka::Cluster;
use crate::operator::Sender;
use crate::topology::Topology;

struct Console {
    desk: Arc<Desk>,
    guard: Guard,
    sign_in: SignIn,
}

type Answer = fn(&Visit<'_>) -> Result<Response>;

/// Serves one person on loopback, with their own credentials and key, until Ctrl-C. `announce` is given their link.
#[tokio::main(flavor = "current_thread")]
pub async fn personal(
    cluster: Arc<Cluster>,
    topology: Arc<Topology>,
    sender: Sender,
    port: u16,
    announce: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let (sign_in, path) = SignIn::personal(sender)?;
    announce(&format!("http://{}{path}", listener.local_addr()?))?;
    tokio::select! {
        served = axum::serve(listener, router(cluster, topology, sign_in)).into_future() => Ok(served?),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

/// Costs nothing until someone visits.
pub fn router(cluster: Arc<Cluster>, topology: Arc<Topology>, sign_in: SignIn) -> Router {
    let console = Console { guard: Guard::new(&topology), desk: Desk::new(cluster, topology), sign_in };
    let of_the_api = api::routes().into_iter().map(|it| (it.method, it.path, it.answer));
    let mut router =
        Router::new().fallback(|console, parts, body| serve(console, String::new(), parts, body, pages::nowhere));
    for (method, path, answer) in of_the_api.chain(pages::ROUTES) {
        let handle = move |console, params: RawPathParams, parts, body| {
            serve(console, params.iter().map(|(_, value)| value).collect(), parts, body, answer)
        };
        router = router.route(path, on(if method == "POST" { MethodFilter::POST } else { MethodFilter::GET }, handle));
    }
    let router = router.layer(axum::middleware::map_response(guard::harden));
    router.with_state(Arc::new(console))
}

/// The index and Kafka's client both block, so each request has a thread.
async fn serve(
    State(console): State<Arc<Console>>,
    name: String,
    parts: Parts,
    body: Body,
    answer: Answer,
) -> Response {
    let work = move || {
        let mut visit = Visit::new(&console, name, &parts);
        let answered = visit.admit().and_then(|()| visit.take_in(body)).and_then(|()| answer(&visit));
        answered.unwrap_or_else(|error| visit.failure(&error))
    };
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

/// A failure of the console's own, with its status.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Turned(StatusCode, String);

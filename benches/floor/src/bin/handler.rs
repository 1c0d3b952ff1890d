//! The application in the benchmarks: refuses orders in the currency XXX, and costs as little as it can.
//!
//! `handler PORT DELAY_MS`. POST /record and /batch speak the handler protocol.
//! POST /fix makes it accept everything. GET /count gives the records accepted so far.
//! Of an order that starts with `{"sent_us":`, /record only notes how long ago that was.
//! GET /delays lists those delays in microseconds.

use std::convert::Infallible;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{json, value::RawValue};

static FIXED: AtomicBool = AtomicBool::new(false);
static ACCEPTED: AtomicU64 = AtomicU64::new(0);
static DELAYS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

#[derive(Deserialize)]
struct Batch<'a> {
    #[serde(borrow)]
    records: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    id: &'a RawValue,
    #[serde(borrow)]
    value: &'a RawValue,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args: Vec<String> = std::env::args().collect();
    let delay = Duration::from_millis(args[2].parse().expect("a delay in ms"));
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{}", args[1])).await.expect("a free port");
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).expect("a live socket");
        let service = service_fn(move |request| answer(request, delay));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(request: Request<Incoming>, delay: Duration) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let (status, text) = match head.uri.path() {
        "/record" if note_delay(&body).is_some() || accepts(&body) => (204, String::new()),
        "/record" => (422, r#"{"code":"UNKNOWN_CURRENCY","message":"no such currency"}"#.to_owned()),
        "/batch" => judge_batch(&body),
        "/delays" => (200, list_delays()),
        "/count" => (200, ACCEPTED.load(Relaxed).to_string()),
        "/fix" => {
            FIXED.store(true, Relaxed);
            (204, String::new())
        }
        _ => (404, String::new()),
    };
    let response = Response::builder().status(status).header("content-type", "application/json");
    Ok(response.body(text.into()).expect("a valid response"))
}

fn judge_batch(body: &[u8]) -> (u16, String) {
    let Ok(batch) = serde_json::from_slice::<Batch>(body) else {
        return (415, String::new());
    };
    let failures: Vec<_> = (batch.records.iter())
        .filter(|entry| !accepts(entry.value.get().as_bytes()))
        .map(|entry| json!({"id": entry.id, "verdict": "reject", "code": "UNKNOWN_CURRENCY"}))
        .collect();
    (200, json!({"failures": failures}).to_string())
}

fn note_delay(order: &[u8]) -> Option<()> {
    let rest = order.strip_prefix(br#"{"sent_us":"#)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_micros() as u64;
    let digits = &rest[..memchr::memchr(b',', rest)?];
    let sent: u64 = serde_json::from_slice(digits).ok()?;
    DELAYS.lock().ok()?.push(now.saturating_sub(sent));
    Some(())
}

fn list_delays() -> String {
    let delays = DELAYS.lock().expect("an unpoisoned lock");
    serde_json::to_string(delays.as_slice()).expect("a list of numbers")
}

fn accepts(order: &[u8]) -> bool {
    let accepted = FIXED.load(Relaxed) || memchr::memmem::find(order, b"\"XXX\"").is_none();
    ACCEPTED.fetch_add(u64::from(accepted), Relaxed);
    accepted
}

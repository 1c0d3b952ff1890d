//! A broker, a topology under test, and an application for it to call.

mod application;
mod authority;
mod broker;
mod browser;
mod http;
mod people;
mod pipeline;
mod process;
mod registry;
mod traffic;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use self::http::{Response, encoded, get, request};
pub use application::{Answer, Application};
pub use authority::Authority;
pub use broker::{Broker, Record};
pub use browser::Browser;
pub use people::{ALL_RIGHTS, Visitor};
pub use pipeline::Pipeline;
pub use process::{Process, folder, free_port, program};
pub use registry::Registry;
pub use serde_json::{Value, json};
pub use traffic::Traffic;

/// Both the gate's schema and the application accept the first and reject the second.
pub const GOOD: &str = r#"{"currency":"EUR"}"#;
pub const POISON: &str = r#"{"currency":"poison"}"#;

pub const PATIENCE: Duration = Duration::from_secs(45);

/// One record for each number, each with a key of its own.
pub fn records(value: &str, numbers: std::ops::Range<i32>) -> impl Iterator<Item = Record> {
    numbers.map(move |number| Record::new(format!("k{number}"), value))
}

/// A poison order with a key and an operation of its own, and `more` fields.
pub fn order(number: i32, more: Value) -> Record {
    let mut value = json!({"op": format!("op-{number}"), "currency": "poison"});
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Record::new(format!("k{number}"), value.to_string())
}

#[track_caller]
pub fn retry<T, E: Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(found) => return found,
            Err(why) => assert!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}: {why}"),
        }
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    retry(what, || probe().ok_or("it never came"))
}

#[track_caller]
pub fn until(what: &str, mut probe: impl FnMut() -> bool) {
    wait_for(what, || probe().then_some(()));
}

/// Runs the variants of one test side by side, since they mostly wait.
pub fn each<T: Send + std::fmt::Debug>(variants: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for variant in variants {
            let thread = std::thread::Builder::new().name(format!("{variant:?}"));
            thread.spawn_scoped(scope, || test(variant)).unwrap();
        }
    });
}

#[track_caller]
pub fn assert_mentions(text: impl Display, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {text}");
}

//! Inquest makes a Kafka dead-letter queue safe to rely on.
//!
//! A module imports only from those above it. The first six are pure: no I/O, no clock, no waiting.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`model`] | records, ids, failures, and the formats written to Kafka |
//! | [`payload`] | checking, decoding and encoding keys and values |
//! | [`topology`] | the topology file |
//! | [`protocol`] | HTTP requests from records, and verdicts from responses |
//! | [`case`] | cases, plans, commands, and the controller's decisions |
//! | [`decide`] | the consumer's and the redrive worker's decisions |
//! | [`telemetry`] | logs, metrics, the clock |
//! | [`kafka`] | the only user of librdkafka |
//! | [`http`] | calls to the application and the registry |
//! | [`worker`] | the roles: poll, ask the core, carry out what it says |
//! | [`operator`] | questions and commands from outside |
//! | [`console`] | the web pages and the API |
//! | [`server`] | probes and metrics |
//! | [`app`] | starting and draining |
//! | [`demo`] | a whole incident, played for a newcomer |
//! | [`cli`] | arguments in, exit code out |
//!
//! A poison record is judged in [`decide::consume`], written by [`model::letter`], made a case in
//! [`case::docket`], sent back by [`decide::redrive`], and judged again where it began.

pub mod app;
pub mod case;
pub mod cli;
pub mod console;
pub mod decide;
pub mod demo;
pub mod http;
pub mod kafka;
pub mod model;
pub mod operator;
pub mod payload;
pub mod protocol;
pub mod server;
pub mod telemetry;
pub mod topology;
pub mod worker;

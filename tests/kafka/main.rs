//! The real binary on a real Apache Kafka, seen from outside: topics, HTTP, metrics and the command line.
//!
//! The broker comes from `scripts/kafka/broker`, unless `KAFKA_BROKERS` names one.

mod rig;

mod adoption;
mod browser;
mod cases;
mod console;
mod evidence;
mod examples;
mod handoff;
mod import;
mod incident;
mod monitoring;
mod order;
mod outage;
mod protocol;
mod rebalance;
mod recovery;
mod redrive;
mod registry;
mod retention;
mod rights;
mod secured;
mod source;
mod startup;
mod steering;

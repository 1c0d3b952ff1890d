//! The roles. Each polls Kafka, asks its pure core, and carries out what that returns.
//!
//! They share one answer to failure: drop everything held in memory, and start again from Kafka.

pub mod consume;
pub mod controller;
mod errands;
pub mod evidence;
mod fetcher;
mod helper;
pub mod import;
pub mod inquirer;
pub mod librarian;
pub mod prepare;
pub mod redrive;
mod standby;
mod stop;
pub mod topics;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use stop::Stop;

use crate::kafka::Cluster;
use crate::model::format::FormatError;
use crate::model::{Partition, Side};
use crate::telemetry::Metrics;
use crate::topology::Site;

/// What every role works with.
#[derive(Clone)]
pub struct Shared {
    pub site: Arc<Site>,
    pub cluster: Arc<Cluster>,
    pub metrics: Arc<Metrics>,
    pub stop: Stop,
}

impl Shared {
    fn side(&self, side: Side, number: i32) -> Partition {
        Partition::new(self.site.topology.side(side), number)
    }

    /// The partitions of a side topic that serve `sources`.
    fn routes(&self, side: Side, sources: &[Partition]) -> Vec<Partition> {
        let numbers: BTreeSet<_> = sources.iter().map(|source| self.site.layout.route(source)).collect();
        numbers.into_iter().map(|number| self.side(side, number)).collect()
    }
}

/// A fault that trying again cannot cure. It ends the process.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

/// Work was cut short by a shutdown or a rebalance. Nothing is wrong.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Logs the failures of one activity, and spaces out its attempts.
struct Setbacks {
    activity: &'static str,
    in_a_row: u32,
    last: Option<std::time::Instant>,
}

impl Setbacks {
    fn new(activity: &'static str) -> Self {
        Self { activity, in_a_row: 0, last: None }
    }

    /// Passes on only a fatal error.
    fn absorb(&mut self, error: anyhow::Error, stop: &Stop) -> Result<()> {
        const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
        if error.is::<Fatal>() || matches!(error.downcast_ref(), Some(FormatError::Newer(_))) {
            return Err(error);
        }
        if !error.is::<Interrupted>() {
            let is_recent =
                self.last.replace(std::time::Instant::now()).is_some_and(|at| at.elapsed() < FORGOTTEN_AFTER);
            self.in_a_row = if is_recent { self.in_a_row + 1 } else { 0 };
            tracing::warn!(
                error = format!("{error:#}"),
                "{} failed; starting again from what Kafka holds",
                self.activity
            );
            stop.wait(Duration::from_millis(50 << self.in_a_row.min(5)));
        }
        Ok(())
    }
}

/// For ids that no other process may share.
fn random() -> Result<u64> {
    Ok(getrandom::u64().map_err(|error| Fatal(format!("the system gives no random numbers: {error}")))?)
}

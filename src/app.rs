//! The life of `inquest run`: listen, prepare, start the roles, and drain them on a signal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use crate::kafka::{Cluster, Config};
use crate::server;
use crate::telemetry::Metrics;
use crate::topology::Topology;
use crate::worker::{self, Interrupted, Shared, Stop};

/// Under Kubernetes' default grace period. A client that cannot reach its broker may never close.
const DRAIN_LIMIT: Duration = Duration::from_secs(27);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Validates, delivers, retries and dead-letters. One for each replica of the application.
    Consumer,
    /// Keeps the cases and applies commands. One is active, and the others stand by.
    Controller,
    /// Runs approved plans and drains held keys. One is active, and the others stand by.
    Redrive,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Consumer, Self::Controller, Self::Redrive];
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(topology: Topology, roles: Vec<Role>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (metrics, stop) = (Arc::new(Metrics::new(&topology.name)?), Stop::default());
    let listener = tokio::net::TcpListener::bind(topology.metrics).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {}; change `metrics.listen`", topology.metrics))?;
    tracing::info!(topology = &*topology.name, metrics = %listener.local_addr()?, "starting");
    tokio::spawn(axum::serve(listener, server::probes(metrics.clone(), stop.clone())).into_future());

    let (report, mut ended) = tokio::sync::oneshot::channel();
    let stopper = stop.clone();
    std::thread::spawn(move || {
        let work = || {
            let cluster = Arc::new(Cluster::connect(Config::new(&topology.kafka), &topology.source.group)?);
            let site = Arc::new(worker::prepare::site(&cluster, topology, &stop)?);
            serve(&Shared { site, cluster, metrics, stop }, &roles)
        };
        report.send(work().or_else(|error| if error.is::<Interrupted>() { Ok(()) } else { Err(error) }))
    });

    tokio::select! {
        result = &mut ended => return result?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("draining");
    stopper.request();
    tokio::select! {
        result = ended => return result?,
        _ = interrupt.recv() => {}
        () = tokio::time::sleep(DRAIN_LIMIT) => {}
    }
    tracing::warn!("exiting before the drain has ended; what was not committed will be done again");
    Ok(())
}

/// Runs `roles` until a stop is requested. If one ends by itself, the others are stopped too.
pub fn serve(shared: &Shared, roles: &[Role]) -> Result<()> {
    struct StopOnExit<'a>(&'a Stop);

    impl Drop for StopOnExit<'_> {
        fn drop(&mut self) {
            self.0.request();
        }
    }

    std::thread::scope(|scope| {
        let start = |role: Role| {
            std::thread::Builder::new().name(format!("{role:?}").to_lowercase()).spawn_scoped(scope, move || {
                let _guard = StopOnExit(&shared.stop);
                match role {
                    Role::Consumer if shared.site.topology.is_watching() => worker::import::run(shared),
                    Role::Consumer => worker::consume::run(shared),
                    Role::Controller => worker::controller::run(shared),
                    Role::Redrive => worker::redrive::run(shared),
                }
            })
        };
        let threads =
            Role::ALL.into_iter().filter(|role| roles.contains(role)).map(start).collect::<Result<Vec<_>, _>>();
        let threads = threads.inspect_err(|_| shared.stop.request())?;
        let results: Vec<_> =
            threads.into_iter().map(|it| it.join().unwrap_or(Err(anyhow!("a role panicked")))).collect();
        results.into_iter().collect()
    })
}

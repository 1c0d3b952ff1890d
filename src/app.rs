//! The life of `inquest run`: listen, prepare, start the roles, and drain them on a signal.
//!
//! When a file of credentials changes, the roles are drained and started again with the new ones.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::console::{self, SignIn};
use crate::kafka::{Cluster, Config};
use crate::model::Digest;
use crate::server::{self, Phase};
use crate::telemetry::Metrics;
use crate::topology::Topology;
use crate::worker::{self, Interrupted, Shared, Stop};

/// Under Kubernetes' default grace period. A client that cannot reach its broker may never close.
const DRAIN_LIMIT: Duration = Duration::from_secs(27);
const SECRETS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Validates, delivers, retries and dead-letters. One for each replica of the application.
    Consumer,
    /// Keeps the cases and applies commands. One is active, and the others stand by.
    Controller,
    /// Runs approved plans and drains held keys. One is active, and the others stand by.
    Redrive,
    /// Serves the web pages and the API.
    Console,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Consumer, Self::Controller, Self::Redrive, Self::Console];
}

/// A topology, and the files of credentials that it names.
pub type Loaded = (Topology, Vec<PathBuf>);

/// `reload` reads the same topology with the files as they are now.
#[tokio::main(flavor = "current_thread")]
pub async fn run(mut loaded: Loaded, reload: impl Fn() -> Result<Loaded>, roles: Vec<Role>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (metrics, phase) = (Arc::new(Metrics::new(&loaded.0.name)?), watch::Sender::new(Phase::Running));
    let listener = listen(loaded.0.metrics, "metrics.listen").await?;
    tracing::info!(topology = &*loaded.0.name, metrics = %listener.local_addr()?, "starting");
    let probes = server::probes(metrics.clone(), phase.clone()).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, probes).into_future());
    let for_console = if roles.contains(&Role::Console) { console_listener(&loaded.0).await? } else { None };

    loop {
        let ((topology, secrets), stop) = (loaded, Stop::default());
        let (topology, began_with) = (Arc::new(topology), fingerprints(&secrets));
        let cluster = Arc::new(Cluster::connect(Config::new(&topology.kafka), &topology.source.group)?);
        // The console goes on until these roles have been drained.
        let (_serving, retired) = tokio::sync::oneshot::channel::<()>();
        if let Some(listener) = &for_console {
            let router = console::router(cluster.clone(), topology.clone(), SignIn::shared(&topology)?);
            let server = axum::serve(TcpListener::from_std(listener.try_clone()?)?, router);
            tokio::spawn(server.with_graceful_shutdown(async { _ = retired.await }).into_future());
        }
        let mut ended = start(cluster, topology, metrics.clone(), stop.clone(), roles.clone());
        let mut phases = phase.subscribe();
        let (next, is_signalled) = tokio::select! {
            result = &mut ended => return result?,
            next = rotation(&secrets, began_with, &reload) => (Some(next), false),
            _ = phases.wait_for(|it| *it == Phase::Draining) => (None, false),
            _ = terminate.recv() => (None, true),
            _ = interrupt.recv() => (None, true),
        };
        tracing::info!(
            "{}",
            if next.is_some() { "a file of credentials has changed; connecting again" } else { "draining" }
        );
        phase.send_if_modified(|it| next.is_none() && std::mem::replace(it, Phase::Draining) != Phase::Draining);
        stop.request();
        tokio::select! {
            result = ended => result??,
            _ = interrupt.recv() => return Ok(()),
            () = tokio::time::sleep(DRAIN_LIMIT) => tracing::warn!("the drain has not ended; what was not committed will be done again"),
        }
        loaded = match next {
            Some(next) => next,
            None if is_signalled => return Ok(()),
            None => break,
        };
    }
    // Exiting now would only have the container started again.
    phase.send_replace(Phase::Drained);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

async fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; change `{setting}`"))
}

/// A default port that is taken is no reason to stop delivering.
async fn console_listener(topology: &Topology) -> Result<Option<std::net::TcpListener>> {
    let chosen = topology.console.listen;
    match listen(chosen.unwrap_or((Ipv4Addr::LOCALHOST, 9465).into()), "console.listen").await {
        Ok(listener) => {
            tracing::info!(console = %listener.local_addr()?, "serving the console");
            Ok(Some(listener.into_std()?))
        }
        Err(error) if chosen.is_none() => {
            tracing::warn!(error = format!("{error:#}"), "going on without the console");
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn start(
    cluster: Arc<Cluster>,
    topology: Arc<Topology>,
    metrics: Arc<Metrics>,
    stop: Stop,
    roles: Vec<Role>,
) -> tokio::sync::oneshot::Receiver<Result<()>> {
    let (report, ended) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let work = || {
            // The console only reads, and so has no topics to prepare.
            if roles.iter().all(|it| *it == Role::Console) {
                stop.wait(Duration::MAX);
                return Ok(());
            }
            let site = Arc::new(worker::prepare::site(&cluster, topology, &stop)?);
            serve(&Shared { site, cluster, metrics, stop }, &roles)
        };
        report.send(work().or_else(|error| if error.is::<Interrupted>() { Ok(()) } else { Err(error) }))
    });
    ended
}

/// Ends once the files have changed, have stood still, and let us log in.
async fn rotation(secrets: &[PathBuf], in_use: Vec<Option<Digest>>, reload: impl Fn() -> Result<Loaded>) -> Loaded {
    let mut last = in_use.clone();
    loop {
        tokio::time::sleep(if secrets.is_empty() { Duration::MAX } else { SECRETS_INTERVAL }).await;
        // A certificate and its key are not written at the same instant.
        if std::mem::replace(&mut last, fingerprints(secrets)) != last || last == in_use {
            continue;
        }
        let log_in = |it: Loaded| {
            Cluster::without_admin(Config::new(&it.0.kafka), "check")?.brokers(&it.0.source.topics[0])?;
            anyhow::Ok(it)
        };
        let reloaded = reload();
        match tokio::task::spawn_blocking(move || reloaded.and_then(log_in)).await.unwrap_or_else(|it| Err(it.into())) {
            Ok(loaded) => return loaded,
            Err(error) => tracing::warn!(
                error = format!("{error:#}"),
                "keeping the old credentials, since the new ones cannot be used"
            ),
        }
        // The broker may be told of a new password after we are.
        tokio::time::sleep(SECRETS_INTERVAL * 4).await;
    }
}

fn fingerprints(files: &[PathBuf]) -> Vec<Option<Digest>> {
    files.iter().map(|path| std::fs::read(path).ok().map(|it| Digest::of(&it))).collect()
}

/// Runs the workers among `roles` until a stop is requested. If one ends by itself, the others are stopped too.
pub fn serve(shared: &Shared, roles: &[Role]) -> Result<()> {
    struct StopOnExit<'a>(&'a Stop);

    impl Drop for StopOnExit<'_> {
        fn drop(&mut self) {
            self.0.request();
        }
    }

    let consume = if shared.site.topology.is_watching() { worker::import::run } else { worker::consume::run };
    let workers =
        [(Role::Consumer, consume), (Role::Controller, worker::controller::run), (Role::Redrive, worker::redrive::run)];
    std::thread::scope(|scope| {
        let start = |(role, work): (Role, fn(&Shared) -> Result<()>)| {
            std::thread::Builder::new().name(format!("{role:?}").to_lowercase()).spawn_scoped(scope, move || {
                let _guard = StopOnExit(&shared.stop);
                work(shared)
            })
        };
        let threads = workers.into_iter().filter(|it| roles.contains(&it.0)).map(start).collect::<Result<Vec<_>, _>>();
        let threads = threads.inspect_err(|_| shared.stop.request())?;
        let results: Vec<_> =
            threads.into_iter().map(|it| it.join().unwrap_or(Err(anyhow!("a role panicked")))).collect();
        results.into_iter().collect()
    })
}

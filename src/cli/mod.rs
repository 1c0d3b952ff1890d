//! The command line. Data goes to standard output, and everything else to standard error.

mod cases;
mod consumer;
mod output;
mod topology_file;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use self::topology_file::BadTopology;
use crate::app::{self, Role};
use crate::kafka::{Cluster, Config};
use crate::operator::Operator;
use crate::{demo, telemetry};

/// Makes a Kafka dead-letter queue safe to rely on.
#[derive(Parser)]
#[command(name = "inquest", version, after_help = "Exit codes: 0 done, 1 failed or refused, 2 bad usage or topology.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Play a whole incident in about 20 seconds, with no set-up
    Demo {
        /// Use a real cluster, like localhost:9092, in place of the embedded broker
        #[arg(long)]
        brokers: Option<String>,
    },
    /// Check a topology, with no broker
    Check { topology: PathBuf },
    /// Run a topology until SIGTERM
    Run {
        topology: PathBuf,
        /// Run only this role; repeat it for several
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<Role>,
    },
    /// See and steer delivery
    Consumer {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        verb: consumer::Verb,
    },
    /// Look at cases
    Cases {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        verb: cases::Verb,
    },
}

#[derive(Args)]
struct Target {
    /// The topology file
    #[arg(short, long, env = "INQUEST_TOPOLOGY", global = true)]
    topology: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse().command) else { return ExitCode::SUCCESS };
    if let Some(bad) = error.downcast_ref::<BadTopology>() {
        output::say(bad);
        return ExitCode::from(2);
    }
    // Whoever reads our output has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::say(format_args!(
        "{} {}",
        console::style("error:").for_stderr().red().bold(),
        output::plain(&format!("{error:#}"))
    ));
    ExitCode::FAILURE
}

fn run(command: Command) -> Result<()> {
    telemetry::start_logging(if matches!(command, Command::Run { .. }) { "info" } else { "off" });
    match command {
        Command::Demo { brokers } => demo::play(brokers),
        Command::Check { topology: path } => {
            let topology = topology_file::load(&path)?;
            let (sources, destination) = (topology.source.topics.join(", "), topology.destination.name());
            output::line(format_args!("{} is valid: {sources} → {destination}", path.display()))
        }
        Command::Run { topology, roles } => {
            app::run(topology_file::load(&topology)?, if roles.is_empty() { Role::ALL.into() } else { roles })
        }
        Command::Consumer { target, verb } => target.with(|operator| consumer::run(operator, verb, target.json)),
        Command::Cases { target, verb } => target.with(|operator| cases::run(operator, verb, target.json)),
    }
}

impl Target {
    fn with(&self, work: impl FnOnce(&Operator<'_>) -> Result<()>) -> Result<()> {
        let topology = topology_file::load(self.topology.as_ref().ok_or(BadTopology::NotNamed)?)?;
        let cluster = Cluster::without_admin(Config::new(&topology.kafka), &topology.source.group)?;
        // The process is about to end. Closing the clients would only keep the user waiting.
        work(&Operator { cluster: &std::mem::ManuallyDrop::new(cluster), topology: &topology })
    }
}

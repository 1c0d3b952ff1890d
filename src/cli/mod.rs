//! The command line. Data goes to standard output, and everything else to standard error.

mod cases;
mod consumer;
mod flags;
mod list_file;
mod output;
mod redrive;
mod scan;
mod selection;
mod session;
mod status;
mod test;
mod verbs;
mod yaml_file;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::session::Target;
use self::yaml_file::BadFile;
use crate::app::{self, Role};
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
    /// Show what is in a dead-letter topic that another tool wrote, with no topology and no writes
    Scan(scan::Scanning),
    /// Check a topology, with no broker
    Check { topology: PathBuf },
    /// Run a topology's example records through its checks and rules, with no broker
    Test { topology: PathBuf },
    /// Run a topology until SIGTERM
    Run {
        topology: PathBuf,
        /// Run only this role; repeat it for several
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<Role>,
    },
    /// Show whether cases are arriving, what is being replayed, and how long unread records will last
    Status(Target),
    /// See and steer delivery
    Consumer {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        verb: consumer::Verb,
    },
    /// Look at cases, and decide what becomes of them
    Cases {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        verb: Box<cases::Verb>,
    },
    /// Plan, approve, watch and stop replays
    Redrive {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        verb: redrive::Verb,
    },
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// A mistake in the arguments, or in a file that they name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse().command) else { return ExitCode::SUCCESS };
    if let Some(bad) = error.downcast_ref::<BadFile>() {
        output::say(bad);
        return ExitCode::from(2);
    }
    // Whoever reads our output has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let label = console::style("error:").for_stderr().red().bold();
    output::say(format_args!("{label} {}", output::plain(&format!("{error:#}"))));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

fn run(command: Command) -> Result<()> {
    telemetry::start_logging(if matches!(command, Command::Run { .. }) { "info" } else { "off" });
    match command {
        Command::Demo { brokers } => demo::play(brokers),
        Command::Scan(scanning) => scanning.run(),
        Command::Check { topology: path } => {
            let topology = yaml_file::topology(&path)?;
            let (sources, destination) = (topology.source.topics.join(", "), topology.destination.name());
            output::line(format_args!("{} is valid: {sources} → {destination}", path.display()))
        }
        Command::Test { topology } => test::run(yaml_file::topology(&topology)?.into()),
        Command::Run { topology, roles } => {
            app::run(yaml_file::topology(&topology)?, if roles.is_empty() { Role::ALL.into() } else { roles })
        }
        Command::Status(target) => target.with_settings(status::show),
        Command::Consumer { target, verb } => target.with(|session| consumer::run(session, verb)),
        Command::Cases { target, verb } => target.with(|session| cases::run(session, *verb)),
        Command::Redrive { target, verb } => target.with(|session| redrive::run(session, verb)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "inquest", &mut script);
            output::line(String::from_utf8_lossy(&script))
        }
    }
}

#[test]
fn no_two_flags_clash() {
    Cli::command().debug_assert();
}

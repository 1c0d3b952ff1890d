//! The command line. Data goes to standard output, and everything else to standard error.

mod cases;
mod consumer;
mod flags;
mod init;
mod list_file;
mod output;
mod platform;
mod redrive;
mod scan;
mod selection;
mod serve;
mod session;
mod status;
mod test;
mod verbs;
mod yaml_file;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use self::session::Target;
use self::yaml_file::BadFile;
use crate::app::{self, Role};
use crate::operator::Usage;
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
        /// Leave the incident open, for you to work in a browser
        #[arg(long)]
        console: bool,
    },
    /// Show what is in a dead-letter topic that another tool wrote, with no topology and no writes
    Scan(scan::Scanning),
    /// Write a commented topology for a topic
    Init(init::Init),
    /// Check a topology, with no broker
    Check { topology: PathBuf },
    /// Run a topology's example records through its checks and rules, with no broker
    Test { topology: PathBuf },
    /// Print the topics that a topology needs
    Topics(platform::Topics),
    /// Print the least rights that its roles need in Kafka
    Acls(platform::Acls),
    /// Check a live cluster, the registry and the handler, before the first record
    Doctor(platform::Examination),
    /// Rehearse a copy of a topology on scratch topics, from poison to closure
    Drill { topology: PathBuf },
    /// Run a topology until SIGTERM
    Run {
        topology: PathBuf,
        /// Run only this role; repeat it for several
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<Role>,
    },
    /// Have the process on this host finish, commit and leave its group. For a pre-stop hook
    Drain {
        /// That of its `metrics.listen`
        #[arg(long, default_value_t = 9464)]
        port: u16,
    },
    /// Open a web console for yourself, on this machine
    Console {
        #[command(flatten)]
        target: Target,
        /// 0 means any free port
        #[arg(long, default_value_t = 0)]
        port: u16,
    },
    /// Make a token with which an operator signs in to a shared console
    Token,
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
    /// Write the manual pages to a folder, like /usr/local/share/man/man1
    Man { folder: PathBuf },
}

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
        Command::Demo { brokers, console } => demo::play(brokers, console),
        Command::Scan(scanning) => scanning.run(),
        Command::Check { topology: path } => {
            let topology = yaml_file::topology(&path)?;
            let (sources, destination) = (topology.source.topics.join(", "), topology.destination.name());
            output::line(format_args!("{} is valid: {sources} → {destination}", path.display()))
        }
        Command::Test { topology } => test::run(yaml_file::topology(&topology)?.into()),
        Command::Run { topology, roles } => {
            let file = yaml_file::File::open(&topology)?;
            app::run(file.topology()?, || Ok(file.topology()?), if roles.is_empty() { Role::ALL.into() } else { roles })
        }
        Command::Init(it) => it.run(),
        Command::Topics(it) => it.run(),
        Command::Acls(it) => it.run(),
        Command::Doctor(it) => it.run(),
        Command::Drill { topology } => demo::drill(yaml_file::topology(&topology)?),
        Command::Man { folder } => {
            let written =
                std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
            written.with_context(|| format!("cannot write to {}", folder.display()))
        }
        Command::Drain { port } => serve::drain(port),
        Command::Console { target, port } => serve::console(&target, port),
        Command::Token => serve::token(),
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

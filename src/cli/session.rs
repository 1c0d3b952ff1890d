//! What every command against a cluster has: the topology, a connection, and a way to answer.

use std::io::IsTerminal;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::yaml_file::{self, BadFile};
use super::{Usage, output};
use crate::case::receipt::Receipt;
use crate::kafka::{self, Cluster, Config};
use crate::operator::{Casebook, Operator};

#[derive(Args)]
pub(super) struct Target {
    /// The topology file
    #[arg(short, long, env = "INQUEST_TOPOLOGY", global = true, help_heading = "Everywhere")]
    topology: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long, global = true, help_heading = "Everywhere")]
    json: bool,
    /// Who asks, for the record [default: $USER]
    #[arg(long, env = "INQUEST_ACTOR", global = true, help_heading = "Everywhere")]
    actor: Option<String>,
    /// Do not ask before a change
    #[arg(short, long, global = true, help_heading = "Everywhere")]
    yes: bool,
}

pub(super) struct Session<'a> {
    pub operator: Operator<'a>,
    target: &'a Target,
}

impl Target {
    pub fn with(&self, work: impl FnOnce(&Session<'_>) -> Result<()>) -> Result<()> {
        self.connect(Cluster::without_admin, work)
    }

    /// For work that reads the settings of topics.
    pub fn with_settings(&self, work: impl FnOnce(&Session<'_>) -> Result<()>) -> Result<()> {
        self.connect(Cluster::connect, work)
    }

    fn connect(
        &self,
        how: fn(Config, &str) -> kafka::Result<Cluster>,
        work: impl FnOnce(&Session<'_>) -> Result<()>,
    ) -> Result<()> {
        let topology = yaml_file::topology(self.topology.as_ref().ok_or(BadFile::NotNamed)?)?;
        // The process is about to end. Closing the clients would only keep the user waiting.
        let cluster = ManuallyDrop::new(how(Config::new(&topology.kafka), &topology.source.group)?);
        work(&Session { operator: Operator::new(&cluster, topology.into()), target: self })
    }
}

impl Session<'_> {
    pub fn is_json(&self) -> bool {
        self.target.json
    }

    pub fn casebook(&self) -> Result<Casebook<'_>> {
        let home = || Some(std::env::home_dir()?.join(".cache"));
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute()).or_else(home);
        let bar = output::Bar::new("indexing cases");
        Casebook::open(&self.operator, cache.map(|it| it.join("inquest")).as_deref(), &|done, total| {
            bar.show(done, total)
        })
    }

    /// Prints `rows` as JSON lines, or else has `for_people` print them.
    pub fn answer<T: Serialize>(&self, rows: &[T], for_people: impl FnOnce(&[T]) -> Result<()>) -> Result<()> {
        if self.is_json() { output::json_lines(rows) } else { for_people(rows) }
    }

    /// Gives `command` a new id and its sender.
    pub fn sign(&self, command: &mut Value) -> Result<()> {
        let actor = self.target.actor.clone().or_else(|| std::env::var("USER").ok());
        let verb = command["type"].as_str().and_then(|it| it.rsplit('.').next()).unwrap_or_default();
        command["id"] = format!("{verb}-{:016x}", fastrand::u64(..)).into();
        command["actor"] = actor.ok_or(Usage("nobody is named as the sender; pass --actor NAME".into()))?.into();
        Ok(())
    }

    /// A refusal is an error.
    pub fn submit(&self, mut command: Value) -> Result<Receipt> {
        self.sign(&mut command)?;
        let receipt = self.operator.submit(&command, || output::say("waiting for a controller to answer"))?;
        match &receipt.error {
            Some(why) if self.is_json() => output::json_lines(&[&receipt]).and(Err(Refused(why.clone()).into())),
            Some(why) => bail!(Refused(why.clone())),
            None => Ok(receipt),
        }
    }

    pub fn confirm(&self, question: &str) -> Result<()> {
        if self.target.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            bail!("nothing was changed, because there is nobody to ask; pass --yes");
        }
        let mut answer = String::new();
        eprint!("{question} [y/N] ");
        std::io::stdin().read_line(&mut answer)?;
        if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) { Ok(()) } else { bail!("nothing was changed") }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("refused: {0}")]
pub(super) struct Refused(pub String);

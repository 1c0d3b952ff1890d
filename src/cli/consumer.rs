//! `inquest consumer`

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::output;
use crate::model::time::Period;
use crate::model::{CaseId, Partition};
use crate::operator::Operator;

#[derive(Subcommand)]
pub(super) enum Verb {
    /// Show each partition's owner, lag and state, and the reason for it
    Status,
    /// Stop delivery on every replica, until it is resumed
    Pause(Why),
    /// End a pause
    Resume {
        /// Who asks
        #[arg(long, env = "USER")]
        actor: String,
    },
    /// Move a stuck record to the dead-letter topic
    Quarantine {
        /// Like orders/3/88210
        #[arg(required = true, value_name = "ID")]
        ids: Vec<CaseId>,
        #[command(flatten)]
        why: Why,
    },
    /// Go on from the start of a partition whose unread records have expired
    AcceptGap {
        /// Like orders/3
        partition: Partition,
        #[command(flatten)]
        why: Why,
    },
    /// Turn flood control off for a while, to let a bad batch through
    AllowFlood {
        #[arg(long = "for", default_value = "1h", value_name = "DURATION")]
        period: Period,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(Args)]
pub(super) struct Why {
    /// Recorded with the command
    #[arg(long)]
    reason: String,
    /// Who asks
    #[arg(long, env = "USER")]
    actor: String,
}

pub(super) fn run(operator: &Operator<'_>, verb: Verb, as_json: bool) -> Result<()> {
    let (kind, mut command, why) = match verb {
        Verb::Status => return status(operator, as_json),
        Verb::Pause(why) => ("pause", json!({}), Some(why)),
        Verb::Resume { actor } => ("resume", json!({"actor": actor}), None),
        Verb::Quarantine { ids, why } => ("quarantine", json!({"select": {"ids": ids}}), Some(why)),
        Verb::AcceptGap { partition, why } => {
            ("accept_gap", json!({"topic": partition.topic, "partition": partition.number}), Some(why))
        }
        Verb::AllowFlood { period, why } => ("allow_flood", json!({"for": period}), Some(why)),
    };
    command["id"] = format!("{kind}-{:016x}", fastrand::u64(..)).into();
    command["type"] = format!("consumer.{kind}").into();
    if let Some(Why { reason, actor }) = why {
        (command["reason"], command["actor"]) = (Value::from(reason), Value::from(actor));
    }

    let receipt = operator.submit(&command, || output::say("waiting for a controller to answer"))?;
    if as_json {
        output::json_lines(&[&receipt])?;
    }
    match receipt.error {
        Some(why) => bail!("refused: {why}"),
        None if as_json => Ok(()),
        None => output::line(format_args!("applied as {}; `inquest consumer status` shows each partition", receipt.id)),
    }
}

fn status(operator: &Operator<'_>, as_json: bool) -> Result<()> {
    let partitions = operator.status()?;
    if as_json {
        return output::json_lines(&partitions);
    }
    let rows = partitions.into_iter().map(|it| {
        // A member id ends in a UUID, whose tail is enough to tell replicas on one host apart.
        let owner = it
            .host
            .zip(it.owner)
            .map(|(host, id)| format!("{host} ({})", id.get(id.len().saturating_sub(6)..).unwrap_or("")));
        [
            format!("{}/{}", it.topic, it.partition),
            owner.unwrap_or("-".into()),
            it.handler_version.as_deref().unwrap_or("-").to_owned(),
            it.lag.to_string(),
            it.state.replace('_', " "),
            it.why,
        ]
    });
    output::table(["PARTITION", "OWNER", "VERSION", "LAG", "STATE", "WHY"], rows)
}

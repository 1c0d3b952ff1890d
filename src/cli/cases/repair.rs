//! `inquest cases repair` and `review`. Each shows the differences before it asks.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use console::style;
use json_patch::PatchOperation;
use serde_json::Value;

use super::change::Change;
use crate::case::command::Action;
use crate::case::errand::Exhibit;
use crate::case::receipt::LARGEST;
use crate::case::repair::{self, Unmendable};
use crate::cli::selection::Chosen;
use crate::cli::session::Session;
use crate::cli::verbs::{Typed, Types};
use crate::cli::yaml_file::read_text;
use crate::cli::{Usage, output};
use crate::model::failure::capped;
use crate::model::{CaseId, Record};
use crate::operator::Casebook;
use crate::payload::Shape;
use crate::topology::Topology;

const CASES_SHOWN: usize = 5;
const CHANGES_SHOWN: usize = 20;

pub(in crate::cli) struct Repairing;

impl Types for Repairing {
    const TYPES: &[&str] = &["cases.repair"];
    const OWN: &[&str] = &["patch", "payload", "payload_base64"];
}

pub(in crate::cli) struct Reviewing;

impl Types for Reviewing {
    const TYPES: &[&str] = &["cases.review"];
    const OWN: &[&str] = &["digest"];
}

#[derive(Args)]
pub(in crate::cli) struct Repair {
    /// A JSON Patch, or a file that holds one
    #[arg(long, required_unless_present = "payload", conflicts_with = "payload")]
    patch: Option<String>,
    /// A file with the whole new value. Avro and Protobuf are given as JSON
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
    /// The file has the exact bytes, which are not to be encoded
    #[arg(long, requires = "payload")]
    raw: bool,
    #[command(flatten)]
    typed: Typed<Repairing>,
}

impl Repair {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let mut command = self.typed.command;
        let unreadable = |name: &str, error| Usage(format!("cannot read {name}: {error}"));
        if let Some(given) = self.patch {
            let text = if given.trim_start().starts_with('[') {
                given
            } else {
                read_text(given.as_ref()).map_err(|it| unreadable(&given, it))?
            };
            command["patch"] =
                serde_json::from_str(&text).map_err(|error| Usage(format!("the patch is not JSON: {error}")))?;
        }
        if let Some(path) = self.payload {
            let bytes = std::fs::read(&path).map_err(|it| unreadable(&path.display().to_string(), it))?;
            if bytes.len() > LARGEST / 3 * 2 {
                bail!(Usage(format!("a new value has up to {} KiB; use --patch", LARGEST / 3 * 2 / 1024)));
            }
            match self.raw || !book.operator.topology.payload.is_encoded() {
                true => command["payload_base64"] = BASE64_STANDARD.encode(bytes).into(),
                false => {
                    command["payload"] =
                        read_text(&path).map_err(|it| unreadable(&path.display().to_string(), it))?.into()
                }
            }
        }
        let change = Change::prepare(session, book, command, self.typed.selection.as_ref())?;
        let Action::Repair(mending) = &change.action else { bail!("this is not a repair") };
        let (mend, mut inquirer, mut shown) = (repair::Change::of(mending).map_err(Usage)?, book.inquirer()?, 0);
        inquirer.learn(&[], mending.schema_id)?;
        let topology = &book.operator.topology;
        // Every case is tried here, so that a repair in several commands does not stop halfway.
        book.in_batches(change.select(), usize::MAX, |cases| {
            for found in Casebook::evidence(&mut inquirer, cases, Exhibit::original)? {
                let id = &found.id;
                let original = found.record.with_context(|| format!("{id} has no intact evidence; leave it out"))?;
                match mend.apply(&original, topology) {
                    Ok(new) if shown < CASES_SHOWN => show_difference(id, &original, &new.record, topology),
                    Ok(_) => {}
                    Err(Unmendable::Invalid(fault)) => {
                        bail!("{id} would still fail with {}: {}", fault.code, fault.message)
                    }
                    Err(why) => bail!("{id} cannot be repaired: {why}"),
                }
                shown += 1;
            }
            Ok(())
        })?;
        change.apply()
    }
}

pub(super) fn review(session: &Session<'_>, book: &Casebook<'_>, typed: Typed<Reviewing>) -> Result<()> {
    let mut change = Change::prepare(session, book, typed.command, typed.selection.as_ref())?;
    if matches!(change.action, Action::Review { accept: Some(false), .. }) {
        return change.apply();
    }
    change.chosen.written["unreviewed"] = true.into();
    change.chosen = Chosen::new(change.chosen.written)?;
    let (mut inquirer, first) = (book.inquirer()?, &book.cases(change.select(), CASES_SHOWN)?);
    let originals = Casebook::evidence(&mut inquirer, first, Exhibit::original)?;
    for (old, new) in originals.into_iter().zip(Casebook::evidence(&mut inquirer, first, Exhibit::current)?) {
        show_difference(
            &old.id,
            &old.record.unwrap_or_default(),
            &new.record.unwrap_or_default(),
            &book.operator.topology,
        );
    }

    change.apply()
}

fn show_difference(id: &CaseId, before: &Record, after: &Record, topology: &Topology) {
    let line = |sign, text: String| {
        style(format!("  {sign} {}", output::plain(&capped(text, 300)).replace('\n', "\\n"))).for_stderr()
    };
    let (removed, added) = (|text| output::say(line('-', text).red()), |text| output::say(line('+', text).green()));
    output::say(style(output::plain(&id.to_string())).for_stderr().bold());
    let [old, new] = [before, after].map(|it| topology.payload.document(it, Shape::Written));
    let diff = json_patch::diff(&old, &new);
    if old.is_null() || new.is_null() || diff.is_empty() {
        let whole = |record: &Record, document: &Value| match document {
            Value::Null => String::from_utf8_lossy(record.value.as_deref().unwrap_or_default()).into(),
            decoded => decoded.to_string(),
        };
        removed(whole(before, &old));
        return added(whole(after, &new));
    }
    for operation in diff.iter().take(CHANGES_SHOWN) {
        let at = |document: &Value| {
            document.pointer(operation.path().as_str()).map(|it| format!("{}: {it}", operation.path()))
        };
        at(&old).filter(|_| !matches!(operation, PatchOperation::Add(_))).into_iter().for_each(removed);
        at(&new).filter(|_| !matches!(operation, PatchOperation::Remove(_))).into_iter().for_each(added);
    }
    if diff.len() > CHANGES_SHOWN {
        output::say(format_args!("  and {} more changes", diff.len() - CHANGES_SHOWN));
    }
}

//! `inquest cases export`

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::case::Case;
use crate::case::errand::Exhibit;
use crate::cli::output::{self, or_blank};
use crate::cli::selection::Selection;
use crate::cli::session::Session;
use crate::model::business::Field;
use crate::model::word;
use crate::operator::{Casebook, Disclosed, Reading, Usage, listed};

#[derive(Args)]
pub(in crate::cli) struct Export {
    #[arg(long, default_value = "jsonl", ignore_case = true)]
    format: Format,
    /// The folder for --format raw
    #[arg(long, value_name = "FOLDER", required_if_eq("format", "raw"))]
    to: Option<PathBuf>,
    /// Hide keys, error text, and every value that the topology does not declare public
    #[arg(long)]
    masked: bool,
    /// Export the repair that a replay would send, where there is one
    #[arg(long)]
    pub(super) repaired: bool,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
    /// Export no more than this
    #[arg(long, short = 'n')]
    limit: Option<usize>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Each case with its record
    Jsonl,
    /// Each case with its key and business fields
    Csv,
    /// Files: ID.value and ID.key byte for byte, and the rest in ID.json
    Raw,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    case: &'a Case,
    /// Null if it is erased or lost.
    record: Option<Disclosed>,
}

impl Export {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        if self.to.is_some() && self.format != Format::Raw {
            bail!(Usage("--to is for --format raw; the other formats go to standard output".into()));
        }
        let (chosen, topology) = (self.selection.resolve(book)?.unresolved_by_default(), &book.operator.topology);
        let reading =
            Reading { purpose: "export", reason: self.reason.as_deref(), limit: self.limit, masked: self.masked };
        let (mut inquirer, select) = (book.open_evidence(&chosen, session.sender()?, reading)?, chosen.select);
        let most = self.limit.unwrap_or(usize::MAX);
        let total = book.total(&select)?.count.min(most as u64);
        let fields: Vec<_> = Field::NAMED.iter().map(|it| it.0).filter(|&it| topology.business.has(it)).collect();
        let (mut out, mut csv) = (output::buffered(), csv::Writer::from_writer(output::buffered()));
        if self.format == Format::Csv {
            output::csv_row(&mut csv, COLUMNS.into_iter().chain(fields.iter().map(|it| it.name())))?;
        }
        let (bar, mut done, mut lost) = (output::Bar::new("exporting"), 0, Vec::new());
        book.in_batches(&select, most, |cases| {
            let exhibit = if self.repaired { Exhibit::current } else { Exhibit::original };
            for (case, found) in cases.iter().zip(Casebook::evidence(&mut inquirer, cases, exhibit)?) {
                let line = Line { case, record: Disclosed::new(found, topology, self.masked) };
                lost.extend((line.record.is_none() && !case.erased).then(|| case.id.clone()));
                match (self.format, &self.to) {
                    (Format::Csv, _) => output::csv_row(&mut csv, cells(&line, &fields))?,
                    (Format::Raw, Some(folder)) => {
                        write_files(folder, &line).with_context(|| format!("cannot write to {}", folder.display()))?
                    }
                    (Format::Jsonl | Format::Raw, _) => output::json_line(&mut out, &line)?,
                }
            }
            done += cases.len() as u64;
            bar.show(done, total);
            Ok(())
        })?;
        drop(bar);
        out.flush().and(csv.flush())?;
        output::say(format_args!("exported {}", output::counted(done, "case")));
        if lost.is_empty() { Ok(()) } else { bail!(listed("there is no intact evidence for", &lost)) }
    }
}

const COLUMNS: [&str; 11] = [
    "id",
    "state",
    "outcome",
    "code",
    "class",
    "handler_version",
    "opened_at",
    "owner",
    "incident",
    "payload_sha256",
    "key",
];

fn cells(Line { case, record }: &Line<'_>, fields: &[Field]) -> impl Iterator<Item = String> {
    let own: [_; COLUMNS.len()] = [
        case.id.to_string(),
        word(case.state),
        word(case.outcome),
        or_blank(case.code.as_ref()),
        word(case.class()),
        or_blank(case.cause.as_ref().and_then(|it| it.handler_version.as_ref())),
        case.opened_at.to_string(),
        or_blank(case.triage.owner.as_ref()),
        or_blank(case.triage.incident.as_ref()),
        case.origin.payload_sha256.to_string(),
        or_blank(record.as_ref().map(|it| &it.key)),
    ];
    let known = |field: &Field| record.as_ref().and_then(|it| it.business.get(field).cloned());
    own.into_iter().chain(fields.iter().map(move |it| known(it).unwrap_or_else(|| or_blank(case.business.get(*it)))))
}

/// A null key or value has no file.
fn write_files(folder: &Path, line: &Line<'_>) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (stem, record) = (line.case.id.to_string().replace('/', "-"), line.record.as_ref().map(|it| &it.bytes));
    let json = serde_json::to_vec_pretty(line)?;
    let files = [
        ("json", Some(&*json)),
        ("key", record.and_then(|it| it.key.as_deref())),
        ("value", record.and_then(|it| it.value.as_deref())),
    ];
    for (ending, bytes) in files.into_iter().filter_map(|(ending, bytes)| Some((ending, bytes?))) {
        let path = folder.join(format!("{stem}.{ending}"));
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(bytes)?;
    }
    Ok(())
}

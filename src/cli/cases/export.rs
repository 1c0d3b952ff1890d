//! `inquest cases export`

use std::fmt;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::case::Case;
use crate::case::errand::Exhibit;
use crate::case::mask::mask;
use crate::cli::Usage;
use crate::cli::output::{self, or_blank};
use crate::cli::selection::Selection;
use crate::model::business::{Field, Values};
use crate::model::envelope::Imported;
use crate::model::{Record, word};
use crate::operator::{Casebook, listed};
use crate::payload::Shape;
use crate::topology::Topology;
use crate::worker::evidence::Found;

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
    repaired: bool,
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

/// Bytes, as text where they are UTF-8.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Content {
    Null,
    Text(String),
    Binary { base64: String },
}

#[derive(Serialize)]
pub(super) struct Header {
    pub name: Content,
    pub value: Content,
}

/// What the evidence adds to a case.
#[derive(Serialize)]
pub(super) struct Disclosed {
    pub key: Content,
    pub value: Content,
    /// These two are as their schemas read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_key: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_value: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<Box<Imported>>,
    pub headers: Vec<Header>,
    timestamp: i64,
    pub business: Values,
    pub message: Option<String>,
    pub exception: Option<String>,
    pub stack: Option<String>,
    /// For a repair, the fields that differ from the original.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<Vec<String>>,
    #[serde(skip)]
    bytes: Record,
}

impl Disclosed {
    pub fn new(found: Found, topology: &Topology, is_masked: bool) -> Option<Self> {
        let (record, context, payload) = (found.record?, &topology.business, &topology.payload);
        let mut business = topology.business_of(&record);
        business.retain(|&field, _| !is_masked || context.is_public(field));
        let (record, envelope) =
            if is_masked { (mask(&record, context, payload), None) } else { (record, found.envelope) };
        let decoded = (payload.is_encoded() && !is_masked).then(|| payload.document(&record, Shape::Written));
        let (failure, repair, imported) = envelope.map(|it| (it.failure, it.repair, it.imported)).unwrap_or_default();
        let (message, exception, stack) =
            failure.map(|it| (Some(it.fault.message), it.fault.exception, it.fault.stack)).unwrap_or_default();
        Some(Self {
            decoded_key: payload.key(&record).filter(|_| !is_masked),
            decoded_value: decoded.filter(|it| !it.is_null()),
            imported,
            key: Content::of(record.key.as_deref()),
            value: Content::of(record.value.as_deref()),
            headers: record
                .headers
                .iter()
                .map(|(name, it)| Header { name: Content::of(Some(name)), value: Content::of(it) })
                .collect(),
            timestamp: record.timestamp,
            business,
            message,
            exception,
            stack,
            changed: repair.map(|it| it.changed),
            bytes: record,
        })
    }
}

impl Content {
    fn of(bytes: Option<&[u8]>) -> Self {
        bytes.map_or(Self::Null, |bytes| match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        })
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Text(text) => f.write_str(text),
            Self::Binary { base64 } => write!(f, "base64:{base64}"),
        }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    case: &'a Case,
    /// Null if it is erased or lost.
    record: Option<Disclosed>,
}

impl Export {
    pub(super) fn run(self, book: &Casebook<'_>) -> Result<()> {
        if self.to.is_some() && self.format != Format::Raw {
            bail!(Usage("--to is for --format raw; the other formats go to standard output".into()));
        }
        let (select, topology) = (self.selection.resolve(book)?.unresolved_by_default(), &book.operator.topology);
        let most = self.limit.unwrap_or(usize::MAX);
        let total = book.groups(&select, |_| (), |_| ())?.values().map(|it| it.count).sum::<u64>().min(most as u64);
        let fields: Vec<_> = Field::NAMED.iter().map(|it| it.0).filter(|&it| topology.business.has(it)).collect();
        let (mut out, mut csv) = (output::buffered(), csv::Writer::from_writer(output::buffered()));
        if self.format == Format::Csv {
            output::csv_row(&mut csv, COLUMNS.into_iter().chain(fields.iter().map(|it| it.name())))?;
        }
        let (mut inquirer, bar, mut done, mut lost) = (book.inquirer()?, output::Bar::new("exporting"), 0, Vec::new());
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

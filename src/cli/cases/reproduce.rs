//! `inquest cases reproduce`

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::change;
use crate::case::errand::{Exhibit, Finding};
use crate::case::mask::mask;
use crate::cli::output::{self, or_blank};
use crate::cli::selection::Selection;
use crate::cli::session::Session;
use crate::model::{CaseId, Code};
use crate::operator::{Casebook, Change, Chosen, Reading};
use crate::topology::{Handler, Url};

#[derive(Args)]
pub(in crate::cli) struct Reproduce {
    /// The build to call, on loopback, like http://127.0.0.1:8080/orders
    #[arg(long, value_parser = loopback)]
    url: Url,
    /// The version of that build, for the note
    #[arg(long, value_name = "VERSION")]
    build: Option<String>,
    /// The version of the schema that it has, for the note
    #[arg(long, value_name = "VERSION")]
    schema_version: Option<String>,
    /// The version of the reference data that it has, for the note
    #[arg(long, value_name = "VERSION")]
    reference_data: Option<String>,
    /// Hide keys, and every value that the topology does not declare public
    #[arg(long)]
    masked: bool,
    /// Leave no note on the cases
    #[arg(long)]
    no_note: bool,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
    /// Send no more than this
    #[arg(long, short = 'n', default_value_t = 10)]
    limit: usize,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
struct Tried {
    id: CaseId,
    /// The code that the case has.
    code: Option<Code>,
    /// `passed`, `unreadable`, or the code that the build gave.
    result: String,
}

/// Anywhere else has to be one of the topology's shadows.
fn loopback(text: &str) -> Result<Url, String> {
    let url: Url = text.parse().map_err(|(problem, cure)| format!("{problem}; {cure}"))?;
    url.is_loopback().then_some(url).ok_or("evidence goes only to this machine; use 127.0.0.1, or a shadow plan".into())
}

impl Reproduce {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let (chosen, topology) = (self.selection.resolve(book)?.unresolved_by_default(), &book.operator.topology);
        let (format, decode) = topology.handler().map(|it| (it.format, it.decode)).unwrap_or_default();
        let build = Handler { decode, ..Handler::at(self.url.clone(), format) };
        let reading = Reading {
            purpose: "reproduce",
            reason: self.reason.as_deref(),
            limit: Some(self.limit),
            masked: self.masked,
        };
        let (mut inquirer, mut rows) = (book.open_evidence(&chosen, session.sender()?, reading)?, Vec::new());
        book.in_batches(&chosen.select, self.limit, |cases| {
            let mut found = Casebook::evidence(&mut inquirer, cases, Exhibit::current)?;
            let records = found.iter_mut().filter_map(|it| it.record.as_mut()).filter(|_| self.masked);
            records.for_each(|record| *record = mask(record, &topology.business, &topology.payload));
            let findings =
                inquirer.try_on(&build, &"reproduce".into(), &found, !self.masked).map_err(|why| anyhow!(why))?;
            rows.extend(cases.iter().zip(findings).map(|(case, finding)| {
                let result = match finding {
                    Finding::Passed => "passed".into(),
                    Finding::Failed(code) | Finding::Invalid(code) => code.to_string(),
                    Finding::Unreadable | Finding::Record(_) | Finding::Achieved => "unreadable".into(),
                };
                Tried { id: case.id.clone(), code: case.code.clone(), result }
            }));
            Ok(())
        })?;
        ensure!(!rows.is_empty(), "the selection matches no case");
        let cells = |it: &Tried| [it.id.to_string(), or_blank(it.code.as_ref()), it.result.clone()];
        session.answer(&rows, |rows| output::table(["CASE", "WAS", "NOW"], rows.iter().map(cells)))?;
        if self.no_note { Ok(()) } else { self.note(&rows, session, book) }
    }

    fn note(&self, rows: &[Tried], session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let mut by_result = BTreeMap::<_, Vec<_>>::new();
        rows.iter().for_each(|it| by_result.entry(&it.result).or_default().push(&it.id));
        let versions =
            [("handler", &self.build), ("schema", &self.schema_version), ("reference data", &self.reference_data)];
        let versions =
            output::joined(versions.map(|(name, it)| format!("{name} {}", it.as_deref().unwrap_or("not stated"))));
        by_result.into_iter().try_for_each(|(result, ids)| {
            let note =
                format!("tried on a local build{}: {result}; {versions}", if self.masked { ", masked" } else { "" });
            change::send(
                session,
                &Change::new(book, json!({"type": "cases.note", "note": note}), Chosen::new(json!({"ids": ids}))?)?,
            )
        })
    }
}

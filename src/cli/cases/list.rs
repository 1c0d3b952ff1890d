//! `inquest cases list` and `key`.

use std::io::Write;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use clap::Args;

use crate::case::select::Select;
use crate::cli::output::{self, or_blank, relative, words};
use crate::cli::selection::Selection;
use crate::cli::session::Session;
use crate::model::Time;
use crate::operator::Casebook;
use crate::operator::describe::due;
use crate::operator::views::Row;

const ROWS_FOR_PEOPLE: usize = 50;

fn table(rows: &[Row], now: Time) -> Result<()> {
    let cells = |row: &Row| {
        let case = &row.case;
        let version = or_blank(case.cause.as_ref().and_then(|it| it.handler_version.as_ref()));
        let (owner, opened) = (or_blank(case.triage.owner.as_ref()), relative(case.opened_at, now));
        [
            case.id.to_string(),
            words(case.state),
            or_blank(case.code.as_ref()),
            version,
            opened,
            owner,
            due(row.due, now),
            row.remark(),
        ]
    };
    output::table(["CASE", "STATE", "CODE", "VERSION", "OPENED", "OWNER", "DUE", "NOTE"], rows.iter().map(cells))
}

#[derive(Args)]
pub(in crate::cli) struct List {
    /// Show no more than this [default: 50 in a table, all in JSON]
    #[arg(long, short = 'n')]
    limit: Option<usize>,
    #[command(flatten)]
    selection: Selection,
}

impl List {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let (select, urgency) = (self.selection.resolve(book)?.unresolved_by_default().select, book.urgency());
        let most = self.limit.unwrap_or(if session.is_json() { usize::MAX } else { ROWS_FOR_PEOPLE });
        let (mut out, mut shown, mut total) = (output::buffered(), Vec::new(), 0);
        book.each(&select, |case| {
            total += 1;
            match (total <= most, session.is_json()) {
                (true, true) => output::json_line(&mut out, &Row::new(case.join(), &urgency))?,
                (true, false) => shown.push(Row::new(case.join(), &urgency)),
                (false, true) => return Ok(ControlFlow::Break(())),
                (false, false) => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;
        out.flush()?;
        if !shown.is_empty() {
            table(&shown, book.now)?;
        }
        match total {
            _ if session.is_json() => {}
            0 => output::say("no case matches; --all includes closed ones"),
            _ if total > most => output::say(format_args!(
                "the first {most} of {}; --limit shows more",
                output::counted(total as u64, "case")
            )),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Args)]
pub(in crate::cli) struct Key {
    key: String,
    /// KEY is in hexadecimal
    #[arg(long, conflicts_with = "base64")]
    hex: bool,
    /// KEY is in base64
    #[arg(long)]
    base64: bool,
}

impl Key {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let mut select = Select::default();
        *match (self.hex, self.base64) {
            (true, _) => &mut select.key_hex,
            (_, true) => &mut select.key_base64,
            _ => &mut select.key,
        } = Some(self.key);
        let rows = book.chain(&select, usize::MAX)?;
        if rows.is_empty() {
            output::say("this key has no cases");
            return Ok(());
        }
        session.answer(&rows, |rows| table(rows, book.now))
    }
}

/// Their offsets are committed, so a consumer that takes the group over starts after them.
pub(in crate::cli) fn handback(session: &Session<'_>) -> Result<()> {
    let (book, mut unseen) = (session.casebook()?, 0);
    let (urgency, mut out, mut shown) = (book.urgency(), output::buffered(), Vec::new());
    book.each(&Select { unresolved: Some(true), ..Select::default() }, |case| {
        if !case.common.is_settled() {
            unseen += 1;
            match session.is_json() {
                true => output::json_line(&mut out, &Row::new(case.join(), &urgency))?,
                false => shown.extend((shown.len() < ROWS_FOR_PEOPLE).then(|| Row::new(case.join(), &urgency))),
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    out.flush()?;
    if !shown.is_empty() {
        table(&shown, book.now)?;
    }
    ensure!(
        unseen == 0,
        "the old consumer would never see {}; replay or close them first",
        output::counted(unseen, "record")
    );
    ensure!(!book.is_behind_the_evidence()?, "some dead letters have no case yet; run the controller, and ask again");
    output::say(
        "every committed record was delivered, or has a closed case; stop the consumers, ask once more, and start the old one",
    );
    Ok(())
}

//! `inquest cases list` and `key`.

use std::io::Write;
use std::ops::ControlFlow;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::case::Case;
use crate::case::select::Select;
use crate::case::urgency::{Due, Next, Urgency};
use crate::cli::output::{self, or_blank, relative, words};
use crate::cli::selection::Selection;
use crate::cli::session::Session;
use crate::model::{CaseId, Time};
use crate::operator::Casebook;

const ROWS_FOR_PEOPLE: usize = 50;

/// A case, and what follows from it at this moment.
#[derive(Serialize)]
pub(super) struct Row<'a> {
    #[serde(flatten)]
    pub case: &'a Case,
    pub priority: Option<u32>,
    pub due: Option<Due>,
    pub next: Next,
    /// The case that has to be replayed or closed before this one can go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<&'a CaseId>,
}

impl<'a> Row<'a> {
    pub fn new(case: &'a Case, urgency: &Urgency<'_>) -> Self {
        let due = urgency.due(case, case.opened_at, case.business.deadline());
        Self { case, priority: urgency.priority(case, case.opened_at), due, next: Next::of(case), blocked_by: None }
    }

    pub fn remark(&self) -> String {
        let case = self.case;
        match (case.outcome, self.blocked_by, &case.claim) {
            (Some(outcome), ..) => words(outcome),
            (_, Some(head), _) => format!("waits behind {head}"),
            (_, _, Some(claim)) => {
                claim.plan.as_ref().map_or("draining".into(), |plan| format!("on its way, under plan {plan}"))
            }
            _ if case.is_settled() => "delivered, and awaits verification".into(),
            _ if case.awaits_review() => "its repair awaits review".into(),
            _ if case.overtaken => "overtaken by a newer record".into(),
            _ if case.refusal.is_some() => format!("left out: {}", words(case.refusal)),
            _ if case.is_uncertain() => "got no answer, so it may have had its effect".into(),
            _ if case.blocks_its_key() => "blocks its key".into(),
            _ => String::new(),
        }
    }
}

pub(super) fn due(due: Option<Due>, now: Time) -> String {
    or_blank(due.map(|it| format!("{} {}", words(it.objective), relative(it.at, now))))
}

fn table(rows: &[Row<'_>], now: Time) -> Result<()> {
    let cells = |row: &Row<'_>| {
        let case = row.case;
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
        let (select, urgency) = (self.selection.resolve(book)?.unresolved_by_default(), book.urgency());
        let most = self.limit.unwrap_or(if session.is_json() { usize::MAX } else { ROWS_FOR_PEOPLE });
        let (mut out, mut shown, mut total) = (output::buffered(), Vec::new(), 0);
        book.each(&select, |case| {
            total += 1;
            match (total <= most, session.is_json()) {
                (true, true) => output::json_line(&mut out, &Row::new(&case.join(), &urgency))?,
                (true, false) => shown.push(case.join()),
                (false, true) => return Ok(ControlFlow::Break(())),
                (false, false) => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;
        out.flush()?;
        if !shown.is_empty() {
            table(&shown.iter().map(|case| Row::new(case, &urgency)).collect::<Vec<_>>(), book.now)?;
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
        let (mut select, urgency) = (Select::default(), book.urgency());
        *match (self.hex, self.base64) {
            (true, _) => &mut select.key_hex,
            (_, true) => &mut select.key_base64,
            _ => &mut select.key,
        } = Some(self.key);
        let cases = book.cases(&select, usize::MAX)?;
        let blockers: Vec<_> = cases.iter().filter(|case| case.blocks_its_key()).collect();
        let blocker = |case: &Case| blockers.iter().find(|it| case.waits_behind(it)).map(|it| &it.id);
        let rows: Vec<_> =
            cases.iter().map(|case| Row { blocked_by: blocker(case), ..Row::new(case, &urgency) }).collect();
        if rows.is_empty() {
            output::say("this key has no cases");
            return Ok(());
        }
        session.answer(&rows, |rows| table(rows, book.now))
    }
}

//! `inquest cases groups` and `trends`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};

use crate::case::tally::Group;
use crate::cli::output::{self, count, joined, or_blank, relative, words};
use crate::cli::selection::{self, Selection};
use crate::cli::session::Session;
use crate::model::business::Field;
use crate::model::time::Period;
use crate::model::{Code, Name, Time};
use crate::operator::Casebook;
use crate::operator::describe::due;
use crate::operator::phrases::amounts;
use crate::operator::views::Cause;

const ROWS_FOR_PEOPLE: usize = 50;
const PERIODS: usize = 14;

#[derive(Args)]
pub(in crate::cli) struct Groups {
    /// Group by this business field in place of the cause, like operation_id or tenant
    #[arg(long, value_name = "FIELD", value_parser = selection::field)]
    by: Option<Field>,
    /// Show no more than this [default: 50 in a table, all in JSON]
    #[arg(long, short = 'n')]
    limit: Option<usize>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    shared: Value,
    #[serde(flatten)]
    group: Group,
    #[serde(skip)]
    title: [String; 2],
}

impl Groups {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let select = self.selection.resolve(book)?.unresolved_by_default().select;
        let mut rows: Vec<_> = match self.by {
            None => (book.causes(&select)?.into_iter())
                .map(|Cause { cause: it, group }| Row {
                    shared: json!(it),
                    title: [or_blank(it.code), or_blank(it.handler_version)],
                    group,
                })
                .collect(),
            Some(field) => (book.groups_by_field(&select, field)?.into_iter())
                .map(|(it, group)| Row {
                    shared: json!({field.name(): it}),
                    title: [or_blank(it), joined(&group.codes)],
                    group,
                })
                .collect(),
        };
        rows.sort_by_key(|row| row.group.rank());
        let total = rows.len();
        rows.truncate(self.limit.unwrap_or(if session.is_json() { usize::MAX } else { ROWS_FOR_PEOPLE }));
        session.answer(&rows, |rows| {
            let Some(first) = rows.first() else {
                output::say("no case matches; --all includes closed ones");
                return Ok(());
            };
            let [a, b] =
                self.by.map_or(["CODE".into(), "VERSION".into()], |it| [it.name().to_uppercase(), "CODES".to_owned()]);
            let titles =
                [&*a, &b, "FAILED", "HELD", "CLOSED", "UNCERTAIN", "FIRST", "LAST", "VALUE", "OWNER", "DUE", "NEXT"];
            output::table(titles, rows.iter().map(|row| cells(row, book.now)))?;
            if total > rows.len() {
                output::say(format_args!("the first {} of {total} groups; --limit shows more", rows.len()));
            }
            output::say(format_args!("A group is done when {}.", first.group.done_when));
            Ok(())
        })
    }
}

fn cells(Row { group: it, title: [a, b], .. }: &Row, now: Time) -> [String; 12] {
    let [first, last] = [it.first_seen, it.last_seen].map(|at| or_blank(at.map(|at| relative(at, now))));
    let value = amounts(&it.value);
    let [failed, held, closed, uncertain] = [it.failed, it.held, it.closed, it.uncertain].map(count);
    let name = if a.is_empty() { "-".into() } else { a.clone() };
    [
        name,
        b.clone(),
        failed,
        held,
        closed,
        uncertain,
        first,
        last,
        value,
        joined(&it.owners),
        due(it.due, now),
        words(it.next),
    ]
}

#[derive(Args)]
pub(in crate::cli) struct Trends {
    /// The length of each of the last 14 periods
    #[arg(long, default_value = "1d", value_name = "DURATION")]
    every: Period,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Default, Serialize)]
struct Trend {
    code: Option<Code>,
    handler_version: Option<Name>,
    count: u64,
    unresolved: u64,
    first_seen: Option<Time>,
    last_seen: Option<Time>,
    /// The release that had this code before.
    recurs_from: Option<Name>,
    /// Cases opened in each period. The last ends now.
    periods: [u64; PERIODS],
}

impl Trends {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let cause =
            |case: &crate::case::Case| case.cause.as_ref().map(|it| (it.code.clone(), it.handler_version.clone()));
        let age = |at: Time| (((book.now - at).as_millis() / self.every.0.as_millis()) as usize).min(PERIODS);
        let mut trends = BTreeMap::<_, Trend>::new();
        for ((cause, age), group) in book.timeline(&self.selection.resolve(book)?.select, cause, age)? {
            let Some((code, handler_version)) = cause.clone() else { continue };
            let it = trends.entry(cause).or_insert(Trend { code: Some(code), handler_version, ..Trend::default() });
            (it.count, it.unresolved) = (it.count + group.count, it.unresolved + group.count - group.closed);
            (it.first_seen, it.last_seen) =
                (it.first_seen.into_iter().chain(group.first_seen).min(), it.last_seen.max(group.last_seen));
            it.periods.iter_mut().rev().nth(age).into_iter().for_each(|it| *it += group.count);
        }
        let mut rows: Vec<_> = trends.into_values().collect();
        rows.sort_by(|a, b| (&a.code, a.first_seen).cmp(&(&b.code, b.first_seen)));
        for index in 1..rows.len() {
            rows[index].recurs_from =
                rows[index - 1].handler_version.clone().filter(|_| rows[index - 1].code == rows[index].code);
        }
        let cells = |it: &Trend| {
            let [first, last] = [it.first_seen, it.last_seen].map(|at| or_blank(at.map(|at| relative(at, book.now))));
            let [code, version, before] =
                [or_blank(it.code.as_ref()), or_blank(it.handler_version.as_ref()), or_blank(it.recurs_from.as_ref())];
            [code, version, count(it.count), count(it.unresolved), first, last, sparkline(&it.periods), before]
        };
        let recent = format!("LAST {PERIODS} × {}", self.every);
        let titles = ["CODE", "VERSION", "CASES", "UNRESOLVED", "FIRST", "LAST", &recent, "RECURS FROM"];
        session.answer(&rows, |rows| output::table(titles, rows.iter().map(cells)))
    }
}

fn sparkline(counts: &[u64]) -> String {
    let most = counts.iter().copied().max().unwrap_or(0).max(1);
    counts.iter().filter_map(|count| "·▁▂▃▄▅▆▇█".chars().nth((count * 8).div_ceil(most) as usize)).collect()
}

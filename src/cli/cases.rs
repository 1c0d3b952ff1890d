//! `inquest cases`

use anyhow::Result;
use clap::Subcommand;
use serde::Serialize;

use super::output;
use crate::case::Case;
use crate::case::select::Select;
use crate::model::{CaseId, word};
use crate::operator::Operator;

#[derive(Subcommand)]
pub(super) enum Verb {
    /// Show one key's cases in order, and what blocks them
    Key {
        key: String,
        /// KEY is in hexadecimal
        #[arg(long, conflicts_with = "base64")]
        hex: bool,
        /// KEY is in base64
        #[arg(long)]
        base64: bool,
    },
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    case: &'a Case,
    /// The case that has to be replayed or closed before this one can go.
    blocked_by: Option<&'a CaseId>,
}

pub(super) fn run(operator: &Operator<'_>, verb: Verb, as_json: bool) -> Result<()> {
    let Verb::Key { key, hex, base64 } = verb;
    let mut select = Select::default();
    *match (hex, base64) {
        (true, _) => &mut select.key_hex,
        (_, true) => &mut select.key_base64,
        _ => &mut select.key,
    } = Some(key);

    let cases = operator.cases_of_key(&select)?;
    let blockers: Vec<_> = cases.iter().filter(|case| case.blocks_its_key()).collect();
    let row = |case| Row { case, blocked_by: blockers.iter().find(|it| case.waits_behind(it)).map(|it| &it.id) };
    let rows: Vec<_> = cases.iter().map(row).collect();
    if as_json {
        output::json_lines(&rows)
    } else if rows.is_empty() {
        output::say("this key has no cases");
        Ok(())
    } else {
        let cells = |Row { case, blocked_by }| {
            let code = case.code.as_ref().map_or("-".into(), ToString::to_string);
            [case.id.to_string(), word(case.state), code, case.opened_at.to_string(), remark(case, blocked_by)]
        };
        output::table(["CASE", "STATE", "CODE", "OPENED", "NOTE"], rows.into_iter().map(cells))
    }
}

fn remark(case: &Case, blocked_by: Option<&CaseId>) -> String {
    match (case.outcome, blocked_by, &case.claim) {
        (Some(outcome), ..) => word(outcome),
        (_, Some(head), _) => format!("waits behind {head}"),
        (_, _, Some(claim)) => {
            claim.plan.as_ref().map_or("draining".into(), |plan| format!("on its way, under plan {plan}"))
        }
        _ if case.is_settled() => "delivered, and awaits verification".into(),
        _ if case.overtaken => "overtaken by a newer record".into(),
        _ if case.blocks_its_key() => "blocks the key; replay it or close it".into(),
        _ => case.refusal.map(|why| format!("refused: {}", word(why))).unwrap_or_default(),
    }
}

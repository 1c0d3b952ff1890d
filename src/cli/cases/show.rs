//! `inquest cases show`

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::audit::{self, Deed};
use super::export::Disclosed;
use super::list::{Row, due};
use crate::case::Case;
use crate::case::errand::Exhibit;
use crate::cli::output::{self, joined, moment, or_blank, relative, words};
use crate::cli::session::Session;
use crate::model::CaseId;
use crate::model::failure::capped;
use crate::operator::Casebook;

const VALUE_SHOWN: usize = 4000;

#[derive(Args)]
pub(in crate::cli) struct Show {
    /// Like orders/3/88210
    id: CaseId,
    /// Also read the dead letter: its key, value, error text and restricted fields
    #[arg(long, short)]
    evidence: bool,
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    row: Row<'a>,
    /// Its history, with what each command said.
    deeds: Vec<Deed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Disclosed>,
}

impl Show {
    pub(super) fn run(self, session: &Session<'_>, book: &Casebook<'_>) -> Result<()> {
        let cases = [book.case(&self.id)?];
        let found =
            self.evidence.then(|| Casebook::evidence(&mut book.inquirer()?, &cases, Exhibit::original)).transpose()?;
        let record = found.into_iter().flatten().find_map(|it| Disclosed::new(it, &book.operator.topology, false));
        if self.evidence && record.is_none() && !cases[0].erased {
            output::say("its dead letter is missing, damaged or altered");
        }
        let shown = Shown { row: Row::new(&cases[0], &book.urgency()), deeds: audit::deeds(book, &cases[0])?, record };
        session.answer(&[shown], |rows| {
            let Shown { row, deeds, record } = &rows[0];
            output::line(output::fields(
                facts(row, book).into_iter().chain(record.iter().flat_map(|it| evidence(it, row.case))),
            ))?;
            let cells = |it: &Deed| {
                [
                    moment(it.at),
                    words(it.state),
                    it.actor.to_string(),
                    or_blank(it.action.as_ref()),
                    or_blank(it.words.as_ref()),
                ]
            };
            output::line("")
                .and_then(|()| output::table(["WHEN", "STATE", "WHO", "COMMAND", "WHY"], deeds.iter().map(cells)))
        })
    }
}

fn facts(row: &Row<'_>, book: &Casebook<'_>) -> Vec<(String, String)> {
    let case @ Case { triage, .. } = row.case;
    let cause = case.cause.as_ref().map(|it| {
        let version = or_blank(it.handler_version.as_ref().map(|it| format!(", on {it}")));
        format!("{} at {}{version}", it.code, words(it.stage))
    });
    let reported = case.cause.iter().flat_map(|it| &it.effects).map(|it| format!("{it} (the handler)"));
    let unnamed =
        case.cause.as_ref().filter(|it| it.partial && it.effects.is_empty()).map(|_| "see the evidence".to_owned());
    let effects = reported.chain(unnamed).chain(case.effects.iter().map(|it| format!("{} ({})", it.effect, it.actor)));
    let flags = [
        (case.legal_hold, "under a legal hold"),
        (case.erased, "erased"),
        (case.origin.unknown, "origin unknown"),
        (case.origin.redacted, "credentials removed"),
    ];
    let own = [
        ("case", case.id.to_string()),
        ("state", joined([words(case.state), row.remark()].iter().filter(|it| !it.is_empty()))),
        ("failure", or_blank(cause)),
        ("held behind", or_blank(case.behind.as_ref().map(|it| &it.code))),
        ("class", words(case.class())),
        ("dependency", or_blank(case.cause.as_ref().and_then(|it| it.dependency.as_ref()))),
        ("reach", words(triage.reach)),
        ("opened", format!("{}, {}", moment(case.opened_at), relative(case.opened_at, book.now))),
        ("owner", or_blank(triage.owner.as_ref())),
        ("business owner", or_blank(triage.business_owner.as_ref())),
        (
            "tier",
            or_blank(
                triage
                    .tier
                    .as_ref()
                    .map(|it| format!("{it}{}", or_blank(row.priority.map(|it| format!(", priority {it}"))))),
            ),
        ),
        ("due", due(row.due, book.now)),
        ("next", words(row.next)),
        ("incident", or_blank(triage.incident.as_ref())),
        ("prevention", or_blank(triage.prevention.as_ref())),
        ("effects", joined(effects)),
        ("retention label", or_blank(triage.labels.retention_label.as_ref())),
        ("recoverability", words(triage.labels.recoverability)),
        ("fallback", or_blank(triage.labels.fallback.as_ref())),
        ("evidence", joined(flags.iter().filter(|it| it.0).map(|it| it.1))),
        ("sha256", case.origin.payload_sha256.to_string()),
    ];
    let business = case.business.iter().map(|(field, shown)| (words(field), shown.to_string()));
    let repairs = case.repairs.iter().map(|it| {
        let review = it
            .review
            .as_ref()
            .map(|it| format!("{} by {}", if it.accepted { "accepted" } else { "withdrawn" }, it.reviewer));
        let (made, review) = (&it.transform, review.unwrap_or("awaits review".into()));
        let text = format!(
            "{} {} by {}, {review}: {}\nsha256 {}",
            made.name, made.version, it.author, it.reason, it.payload_sha256
        );
        (format!("repair {}", it.number), text)
    });
    own.into_iter().map(|(label, value)| (label.to_owned(), value)).chain(business).chain(repairs).collect()
}

fn evidence(it: &Disclosed, case: &Case) -> Vec<(String, String)> {
    let own = [
        ("key", it.decoded_key.as_ref().map_or_else(|| it.key.to_string(), ToString::to_string)),
        (
            "value",
            capped(it.decoded_value.as_ref().map_or_else(|| it.value.to_string(), ToString::to_string), VALUE_SHOWN),
        ),
        ("imported from", or_blank(it.imported.as_ref().map(|it| &it.from))),
        ("message", or_blank(it.message.as_ref())),
    ];
    let headers = it.headers.iter().map(|it| (format!("header {}", it.name), it.value.to_string()));
    let restricted = it.business.iter().filter(|(field, _)| case.business.public(**field).is_none());
    let business = restricted.map(|(field, text)| (format!("{} is", words(field)), text.clone()));
    let trace =
        [("exception", &it.exception), ("stack", &it.stack)].map(|(label, text)| (label, or_blank(text.as_ref())));
    own.into_iter()
        .chain(trace)
        .map(|(label, value)| (label.to_owned(), value))
        .chain(headers)
        .chain(business)
        .collect()
}

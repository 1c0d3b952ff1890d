//! Any command: its form, a preview of what it would change, and the sending.

use anyhow::{Result, bail};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::form;
use super::frame::page;
use super::parts::{self, badge, hidden, sentence, verb};
use crate::case::command::Action;
use crate::case::receipt::Receipt;
use crate::console::visit::{Visit, status_of};
use crate::operator::fields::{self, Field};
use crate::operator::phrases::{counted, figure, joined};
use crate::operator::{Change, Chosen, Difference, Preview, Sent, Unfit, Usage, describe};

/// A form of more fields than this folds away those that are rarely needed.
const SHORT_FORM: usize = 8;
const USUAL_FIELDS: [&str; 4] = ["canary", "after_canary", "destination", "include_uncertain"];

/// What the visitor has to see before this command can be sent.
#[derive(Default)]
struct Shown {
    details: Option<Markup>,
    /// Pins a review to the repairs that were shown.
    digest: Option<String>,
}

enum Outcome {
    Show(Shown),
    Applied(Vec<Receipt>),
}

struct Act<'a> {
    visit: &'a Visit<'a>,
    kind: &'a str,
    fields: Vec<Field>,
    chosen: Option<Chosen>,
}

pub(super) fn ask(visit: &Visit<'_>) -> Result<Response> {
    let mut act = Act::new(visit)?;
    if act.selects() {
        let mut chosen = visit.chosen()?;
        // Those that are about closed cases get none of the default.
        if !["cases.reopen", "cases.erase", "cases.legal_hold"].contains(&act.kind) {
            chosen = chosen.unresolved_by_default();
        }
        act.chosen = Some(if chosen.select.is_empty() { Chosen::new(json!({"all": true}))? } else { chosen });
    }
    act.page(Shown::default(), None)
}

pub(super) fn carry_out(visit: &Visit<'_>) -> Result<Response> {
    let mut act = Act::new(visit)?;
    let select = visit
        .field("select")
        .map(serde_json::from_str)
        .transpose()
        .map_err(|_| Usage("the selection is damaged".into()))?;
    act.chosen = select.map(Chosen::new).transpose()?;
    match act.attempt() {
        Ok(Outcome::Show(shown)) => act.page(shown, None),
        Ok(Outcome::Applied(receipts)) => {
            let plan = receipts.iter().find_map(|it| it.plan.as_ref()).map(|it| format!("/plans/{}", it.plan));
            let back = plan.as_deref().unwrap_or(act.back());
            let done = parts::link("", receipts.iter().take(50).map(|it| ("done", &*it.id)));
            Ok(Redirect::to(&format!("{back}{}{}", if back.contains('?') { "&" } else { "?" }, &done[1..]))
                .into_response())
        }
        Err(error) => Ok((status_of(&error), act.page(Shown::default(), Some(format!("{error:#}")))?).into_response()),
    }
}

impl<'a> Act<'a> {
    fn new(visit: &'a Visit<'a>) -> Result<Self> {
        let kind =
            visit.field("type").filter(|it| Action::right_to(it).is_some()).ok_or(Usage("choose what to do".into()))?;
        let fields = fields::of(Action::schema(kind), &["type", "select", "dry_run", "payload_base64"]);
        Ok(Self { visit, kind, fields, chosen: None })
    }

    /// A quarantine names records that are no cases yet.
    fn selects(&self) -> bool {
        Action::schema(self.kind)["properties"].get("select").is_some() && self.kind != "consumer.quarantine"
    }

    /// Whether a count is not enough to judge it by.
    fn has_details(&self) -> bool {
        ["redrive.plan", "cases.repair", "cases.review"].contains(&self.kind)
    }

    /// Only a path of this console.
    fn back(&self) -> &str {
        let is_ours = |it: &&str| {
            it.starts_with('/') && !it[1..].starts_with(['/', '\\']) && it.bytes().all(|it| it.is_ascii_graphic())
        };
        self.visit.field("back").filter(is_ours).unwrap_or("/")
    }

    fn command(&self) -> Result<Value> {
        let mut command = self.visit.read(&self.fields);
        command["type"] = self.kind.into();
        if let Some(patch) = self.visit.field("patch") {
            command["patch"] =
                serde_json::from_str(patch).map_err(|error| Usage(format!("the patch is not JSON: {error}")))?;
        }
        // A browser sends every line end as CRLF.
        if let Some(text) = self.visit.field("payload") {
            command["payload"] = text.replace("\r\n", "\n").into();
        }
        if self.kind == "consumer.quarantine" {
            command["select"] = json!({"ids": self.visit.all("ids").collect::<Vec<_>>()});
        }
        Ok(command)
    }

    fn attempt(&self) -> Result<Outcome> {
        let (visit, mut command, is_preview) = (self.visit, self.command()?, self.visit.field("preview").is_some());
        let applied = |receipt: Receipt| receipt.error.clone().map_or(Ok(receipt), |why| Err(Unfit(why)));
        let Some(chosen) = self.chosen.clone() else {
            return Ok(Outcome::Applied(vec![applied(visit.submit(command)?)?]));
        };
        if self.kind == "redrive.plan" {
            (command["select"], command["dry_run"]) = (chosen.written, is_preview.into());
            let receipt = applied(visit.submit(command)?)?;
            let Some(plan) = receipt.plan.as_ref().filter(|_| is_preview) else {
                return Ok(Outcome::Applied(vec![receipt]));
            };
            let terms = describe::plan(plan, plan.planned_at)
                .into_iter()
                .filter(|it| !["state", "planned", "digest"].contains(&it.0));
            return Ok(Outcome::Show(Shown {
                details: Some(html! { h2 { "Dry run" } (parts::facts(terms)) }),
                digest: None,
            }));
        }
        visit.with_book(|book| {
            let change = Change::new(book, command, chosen)?;
            if is_preview {
                let differences = change.preview(visit.sender()?)?.differences;
                let digest = change.commands()?.first().and_then(|it| Some(it["digest"].as_str()?.to_owned()));
                return Ok(Outcome::Show(Shown {
                    details: Some(html! { @for it in &differences { (difference(it)) } }),
                    digest,
                }));
            }
            if visit.number("expect")? != Some(change.count()?.cases as i64) {
                bail!(Unfit("the selection has changed since it was shown; check it, and send it again".into()));
            }
            let Sent { applied, refused } = change.send(visit.sender()?, &|_, _| (), &|| ())?;
            visit.console.desk.catch_up();
            let changed = Some(applied.iter().map(|it| it.cases).sum()).filter(|&it| it > 0);
            match refused.first().and_then(|it| it.error.clone()) {
                Some(why) => bail!(Unfit(
                    changed.map_or(why.clone(), |it| format!("{} changed, but: {why}", counted(it, "case")))
                )),
                None => Ok(Outcome::Applied(applied)),
            }
        })
    }

    fn page(&self, Shown { details, digest }: Shown, error: Option<String>) -> Result<Response> {
        let (visit, kind) = (self.visit, self.kind);
        // Only the count is wanted here, and the command may not be whole yet.
        let stand_in = || json!({"type": "cases.acknowledge"});
        let count = |chosen: &Chosen| {
            let mut chosen = chosen.clone();
            if kind == "cases.review" && visit.field("accept") != Some("false") {
                chosen.written["unreviewed"] = true.into();
            }
            visit.with_book(|book| {
                Change::new(book, stand_in(), chosen).and_then(|it| Ok((it.count()?, it.chosen.written)))
            })
        };
        let selection = self.chosen.as_ref().map(count).transpose()?;
        // A repair has a patch or a new value, and never both.
        let mend = if visit.field("payload").is_some() { "payload" } else { "patch" };
        let is_usual = |it: &&Field| match kind {
            "cases.repair" => it.is_required || it.name == mend,
            _ => it.is_required || self.fields.len() <= SHORT_FORM || USUAL_FIELDS.contains(&&*it.name),
        };
        let (usual, rare): (Vec<_>, Vec<_>) =
            self.fields.iter().filter(|it| it.name != "digest" || kind != "cases.review").partition(is_usual);
        let (is_ready, is_empty) =
            (details.is_some() || !self.has_details(), selection.as_ref().is_some_and(|it| it.0.cases == 0));
        // An address's filters are not the command's fields, though some have the same names.
        let typed = if visit.body.is_empty() && self.selects() { &visit.without_fields() } else { visit };
        Ok(page(
            visit,
            &verb(kind),
            html! {
                header { h1 { (verb(kind)) } p { (Action::schema(kind)["description"].as_str().unwrap_or_default()) } }
                @if let Some(why) = error { p.notice.bad role="alert" { (sentence(&why)) } }
                div.columns.even {
                    form.card.fields method="post" action="/act" {
                        (hidden([("type", kind), ("back", self.back())].into_iter().chain(digest.as_deref().map(|it| ("digest", it)))))
                        @if let Some((preview, select)) = &selection { (hidden([("select", select.to_string()), ("expect", preview.cases.to_string())])) }
                        @if kind == "consumer.quarantine" { label { span { "Record" } input name="ids" required placeholder="orders/3/88210"; } }
                        @for field in usual { (form::field(typed, field)) }
                        @if !rare.is_empty() {
                            details open[rare.iter().any(|it| typed.all(&it.name).next().is_some())] {
                                summary { "More options" } div.fields { @for field in rare { (form::field(typed, field)) } }
                            }
                        }
                        div.buttons {
                            @if self.has_details() {
                                button.primary[!is_ready] name="preview" value="true" disabled[is_empty] { (if kind == "redrive.plan" { "Dry run" } else { "Show the differences" }) }
                            }
                            @if is_ready { button.primary #send disabled[is_empty] { (if kind == "redrive.plan" { "Make this plan".into() } else { verb(kind) }) } }
                            a href=(self.back()) { "Cancel" }
                        }
                    }
                    div.stack {
                        @if let Some((preview, _)) = &selection { (selected(preview)) }
                        @if let Some(details) = details { section.card #details { (details) } }
                    }
                }
            },
        ))
    }
}

fn selected(Preview { cases, states, codes, .. }: &Preview) -> Markup {
    html! {
        section.card #selected {
            h2 { (counted(*cases, "case")) " selected" }
            p.buttons { @for (state, count) in states { span { (figure(*count)) " " (badge(&state.replace('_', " "))) } } }
            p { code { (joined(codes)) } }
            p.muted { "Cases that open from now on are left out." }
        }
    }
}

fn difference(Difference { id, lines, more }: &Difference) -> Markup {
    html! {
        h3 { code { (id) } }
        pre.diff {
            @for (sign, text) in lines { @if *sign == '-' { del { "− " (text) } } @else { ins { "+ " (text) } } }
            @if *more > 0 { "and " (more) " more changes" }
        }
    }
}

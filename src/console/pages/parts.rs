//! Pieces that several pages use.

use maud::{Markup, html};

use crate::case::command::Action;
use crate::console::visit::Visit;
use crate::model::Time;
use crate::operator::describe::due;
use crate::operator::phrases::{amounts, count, joined, moment, or_blank, relative, words};
use crate::operator::views::{Cause, Row};

pub(super) fn link<'a>(path: &str, query: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish() {
        none if none.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

/// With a capital.
pub(super) fn title(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub(super) fn sentence(text: &str) -> String {
    title(text) + if text.ends_with(['.', '?']) { "" } else { "." }
}

pub(super) fn when(at: Time, now: Time) -> Markup {
    html! { time datetime=(moment(at)) title=(moment(at)) { (relative(at, now)) } }
}

pub(super) fn badge(state: &str) -> Markup {
    let tone = match state {
        "open" | "refused" | "rejected" | "stuck" | "blocked" | "halted" => "bad",
        "classified" | "fix available" | "planned" | "paused" | "backing off" | "unowned" => "warn",
        "replay approved" | "replayed" | "running" => "busy",
        "verified" | "closed" | "applied" | "completed" | "flowing" => "good",
        _ => "plain",
    };
    html! { span.badge.(tone) { (state) } }
}

/// A title that begins with `#` is over numbers. The frame can be reached by keyboard, since it may scroll.
pub(super) fn table(titles: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll tabindex="0" { table {
            thead { tr { @for it in titles { th.number[it.starts_with('#')] scope="col" { (it.trim_start_matches('#')) } } } }
            tbody { (rows) }
        } }
    }
}

/// Those that are empty are left out.
pub(super) fn facts<L: AsRef<str>>(rows: impl IntoIterator<Item = (L, String)>) -> Markup {
    html! { dl { @for (label, value) in rows.into_iter().filter(|it| !it.1.is_empty()) { dt { (title(label.as_ref())) } dd { (value) } } } }
}

pub(super) fn hidden<'a>(fields: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> Markup {
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value.as_ref()); } }
}

pub(super) fn verb(kind: &str) -> String {
    match kind {
        "redrive.plan" => "Plan a replay".into(),
        "cases.fix" => "Mark as fixed".into(),
        "cases.effect" => "Record an effect".into(),
        "consumer.pause" => "Pause delivery".into(),
        "consumer.resume" => "Resume delivery".into(),
        _ => title(&kind.rsplit('.').next().unwrap_or(kind).replace('_', " ")),
    }
}

pub(super) fn may_send(visit: &Visit<'_>, kind: &str) -> bool {
    Action::right_to(kind).is_some_and(|right| visit.may(right))
}

/// For a form that leads to `/act`: a button for each of `kinds` that the visitor may send.
pub(super) fn actions(visit: &Visit<'_>, kinds: &[&str]) -> Markup {
    html! {
        @for kind in kinds.iter().filter(|it| may_send(visit, it)) {
            button.primary[*kind == "redrive.plan"] name="type" value=(kind) { (verb(kind)) }
        }
    }
}

/// Each links to its cases, under `filters` too.
pub(super) fn causes(causes: &[Cause], filters: &[(&str, &str)], now: Time) -> Markup {
    let row = |Cause { cause, group }: &Cause| {
        let own =
            [("cause", or_blank(cause.code.as_ref())), ("cause_version", or_blank(cause.handler_version.as_ref()))];
        let others =
            filters.iter().filter(|it| !it.0.starts_with("cause")).map(|&(name, value)| (name, value.to_owned()));
        let cases = link("/cases", others.chain(own.into_iter().filter(|it| !it.1.is_empty())));
        html! { tr {
            td { @if let Some(priority) = group.priority { span.badge.(if priority == 1 { "bad" } else { "plain" }) { "P" (priority) } } }
            td { a.name href=(cases) { (cause.code.as_ref().map_or("held", |it| it.as_str())) } small { (words(cause.stage)) " " (or_blank(cause.handler_version.as_ref())) } }
            td.number { (count(group.failed)) } td.number { (count(group.held)) }
            td.number { @for amount in amounts(&group.value).split(", ") { div { (amount) } } }
            td.tight { @if let Some(at) = group.first_seen { (when(at, now)) } @if group.last_minute > 0 { small.alarm { "still arriving" } } }
            td { (joined(&group.owners)) }
            td.tight { (words(group.next)) small.alarm[group.overdue > 0] { (due(group.due, now)) } }
        } }
    };
    table(
        &["Priority", "Cause", "#Failed", "#Held", "#Value", "Since", "Owner", "Next"],
        html! { @for it in causes { (row(it)) } },
    )
}

pub(super) fn cases(rows: &[Row], can_be_ticked: bool, now: Time) -> Markup {
    table(
        &["Case", "State", "Failure", "Opened", "Owner", "Due", "Note"],
        html! {
            @for row @ Row { case, .. } in rows { tr {
                td.tight {
                    @if can_be_ticked { input type="checkbox" name="ids" value=(case.id) aria-label={ "Select " (case.id) }; }
                    a.name href={ "/cases/" (case.id) } { (case.id) }
                }
                td { (badge(&words(case.state))) }
                td { code { (or_blank(case.code.as_ref())) } }
                td.tight { (when(case.opened_at, now)) }
                td { (or_blank(case.triage.owner.as_ref())) }
                td.tight.alarm[row.due.is_some_and(|it| it.at < now)] { (due(row.due, now)) }
                td.muted.wide { (row.remark()) }
            } }
        },
    )
}

//! The pages. They work with no script; the one there is keeps them live. `maud` escapes all that goes in.

mod act;
mod case;
mod cases;
mod chart;
mod form;
mod frame;
mod overview;
mod parts;
mod plans;

use anyhow::{Result, bail};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, SET_COOKIE};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use self::frame::page;
use self::parts::{link, sentence};
use super::visit::Visit;
use super::{Answer, Turned, api, sign_in};
use crate::operator::Missing;
use crate::operator::views::Audited;

pub(super) const ROUTES: [(&str, &str, Answer); 14] = [
    ("GET", "/", overview::show),
    ("GET", "/causes", cases::causes),
    ("GET", "/cases", cases::list),
    ("GET", "/cases/{*id}", case::show),
    ("POST", "/cases/{*id}", case::show),
    ("GET", "/plans", plans::list),
    ("GET", "/plans/{name}", plans::show),
    ("GET", "/audit", audit),
    ("GET", "/act", act::ask),
    ("POST", "/act", act::carry_out),
    ("GET", "/sign-in", sign_in),
    ("POST", "/sign-in", sign_in),
    ("POST", "/sign-out", |visit| Ok(with_cookie(visit, "; Max-Age=0"))),
    ("GET", "/assets/{name}", asset),
];

pub(super) fn nowhere(_: &Visit<'_>) -> Result<Response> {
    bail!(Missing("there is nothing at this address".into()))
}

pub(super) fn failure(visit: &Visit<'_>, status: StatusCode, why: &str) -> Response {
    let title = match status {
        StatusCode::UNAUTHORIZED => "Sign in",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::SERVICE_UNAVAILABLE => "Not ready yet",
        _ => "That did not work",
    };
    let takes_tokens = visit.topology().operators.iter().any(|it| it.token.is_some());
    page(
        visit,
        title,
        html! {
            section.card.narrow #failure data-reload[status == StatusCode::SERVICE_UNAVAILABLE] {
                h1 { (title) }
                @if status != StatusCode::UNAUTHORIZED {
                    p { (sentence(why)) }
                } @else if visit.console.sign_in.is_personal() {
                    p { "This console is personal. Open the link that it printed, which works once." }
                } @else if takes_tokens {
                    form.fields method="post" action="/sign-in" {
                        label { span { "Your token" } input type="password" name="token" required autofocus autocomplete="current-password"; }
                        @if visit.field("token").is_some() { p.notice.bad role="alert" { (sentence(why)) } }
                        div.buttons { button.primary { "Sign in" } }
                    }
                } @else {
                    p { "Come through your organisation's sign-in, as one of the topology's operators." }
                }
            }
        },
    )
}

fn sign_in(visit: &Visit<'_>) -> Result<Response> {
    // A token that lasts has no place in an address.
    let secret = if visit.console.sign_in.is_personal() {
        visit.field("once")
    } else {
        visit.field("token").filter(|_| !visit.body.is_empty())
    };
    match secret.and_then(|it| visit.console.sign_in.redeem(it.trim(), visit.topology())) {
        Some(kept) => Ok(with_cookie(visit, &kept)),
        None if visit.is_admitted && visit.body.is_empty() => Ok(Redirect::to("/").into_response()),
        None => bail!(Turned(StatusCode::UNAUTHORIZED, "no operator has that token".into())),
    }
}

fn with_cookie(visit: &Visit<'_>, value: &str) -> Response {
    let headers = &visit.request.headers;
    let secure =
        if headers.get("origin").is_some_and(|it| it.as_bytes().starts_with(b"https:")) { "; Secure" } else { "" };
    let cookie = format!("{}={value}; Path=/; HttpOnly; SameSite=Lax{secure}", sign_in::cookie_name(headers));
    ([(SET_COOKIE, cookie)], Redirect::to("/")).into_response()
}

fn asset(visit: &Visit<'_>) -> Result<Response> {
    let (kind, text) = match &*visit.name {
        "console.css" => ("text/css", include_str!("assets/console.css")),
        "console.js" => ("text/javascript", include_str!("assets/console.js")),
        "icon.svg" => ("image/svg+xml", include_str!("assets/icon.svg")),
        _ => return nowhere(visit),
    };
    Ok(([(CONTENT_TYPE, kind)], text).into_response())
}

fn audit(visit: &Visit<'_>) -> Result<Response> {
    let api::Page { rows, next } = api::audit(visit)?;
    Ok(page(
        visit,
        "Audit",
        html! {
            header { h1 { "Audit" } p { "Every command, refusal and read of evidence, newest first." } }
            section.card {
                @if rows.is_empty() { p.empty { "Nobody has done anything yet." } } @else {
                    (parts::table(&["When", "Who", "What", "#Cases", "Result", "Why"], html! {
                        @for [at, actor, kind, plan, cases, status, why, _] in rows.iter().map(Audited::cells) {
                            tr {
                                td.tight { (at.replace('T', " ").replace('Z', " UTC")) } td { (actor) }
                                td { code { (kind) } " " span.muted { (plan) } } td.number { (cases) }
                                td { (parts::badge(&status)) } td.wide { (why) }
                            }
                        }
                    }))
                }
                @if let Some(next) = next { nav.pager { a.button href=(link("/audit", [("from", next.to_string())])) { "Older" } } }
            }
        },
    ))
}

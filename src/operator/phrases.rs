//! Numbers, times and names as people read them, in a terminal or on a page.

use std::time::Duration;

use indicatif::HumanCount;
use serde::Serialize;

use crate::model::Time;

pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")
}

/// The name of an enum's variant, with spaces.
pub fn words(variant: impl Serialize) -> String {
    crate::model::word(variant).replace('_', " ")
}

pub fn figure(number: u64) -> String {
    HumanCount(number).to_string()
}

/// Blank for none, so that a table shows only what there is.
pub fn count(number: u64) -> String {
    if number == 0 { String::new() } else { HumanCount(number).to_string() }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// In its two largest units.
pub fn span(length: Duration) -> String {
    match length.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn relative(at: Time, now: Time) -> String {
    if at > now { format!("in {}", span(at - now)) } else { format!("{} ago", span(now - at)) }
}

/// To the second.
pub fn moment(at: Time) -> String {
    Time(at.0 - at.0.rem_euclid(1000)).to_string()
}

/// Amounts by currency.
pub fn amounts(value: &std::collections::BTreeMap<String, rust_decimal::Decimal>) -> String {
    let amount = |(currency, total): (&String, &rust_decimal::Decimal)| {
        let (whole, fraction) = (total.abs().trunc().to_string(), total.abs().fract().to_string());
        let whole = whole.parse().map_or(whole, |it| HumanCount(it).to_string());
        format!("{}{whole}{} {currency}", if total.is_sign_negative() { "-" } else { "" }, &fraction[1..])
    };
    joined(value.iter().map(amount))
}

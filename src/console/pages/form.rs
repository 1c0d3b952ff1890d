//! Inputs for the fields of a command. Each shows what was last typed in it.

use maud::{Markup, html};

use super::parts::title;
use crate::console::visit::Visit;
use crate::operator::fields::{Field, Kind};

pub(super) fn field(visit: &Visit<'_>, field: &Field) -> Markup {
    let name = html! { (title(&field.name.replace('_', " "))) @if field.is_required { em { "required" } } };
    let help = html! { small { @for (at, part) in field.help.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } } };
    html! {
        @if field.kind == Kind::Words {
            fieldset {
                legend { (name) }
                @for choice in &field.choices {
                    label { input type="checkbox" name=(field.name) value=(choice) checked[visit.all(&field.name).any(|it| it == choice)]; (choice.replace('_', " ")) }
                }
                (help)
            }
        } @else {
            label { span { (name) } (input(visit, field, "default")) (help) }
        }
    }
}

pub(super) fn filter(visit: &Visit<'_>, field: &Field) -> Markup {
    html! { label title=(field.help) { span { (title(&field.name.replace('_', " "))) } (input(visit, field, "any")) } }
}

/// `unset` is what it means to leave it empty.
fn input(visit: &Visit<'_>, field: &Field, unset: &str) -> Markup {
    let default = field.default.as_ref().map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
    let (typed, name) = (visit.all(&field.name).next(), &field.name);
    let choices: Vec<_> = match field.kind {
        Kind::Switch => vec![("true", "yes".to_owned()), ("false", "no".to_owned())],
        _ => field.choices.iter().map(|it| (&**it, it.replace(['_', '-'], " "))).collect(),
    };
    html! {
        @if name == "payload" || name == "patch" {
            textarea name=(name) rows="8" spellcheck="false" { (typed.unwrap_or_default()) }
        } @else if choices.is_empty() {
            input name=(name) value=[typed] placeholder=[default] required[field.is_required] autocomplete="off"
                inputmode=[(field.kind == Kind::Number).then_some("decimal")];
        } @else {
            select name=(name) required[field.is_required] {
                option value="" { (if field.is_required { "choose one".into() } else { default.unwrap_or(unset.into()).replace('_', " ") }) }
                @for (value, text) in choices { option value=(value) selected[typed == Some(value)] { (text) } }
            }
        }
    }
}

//! The fields of a command as its JSON Schema has them. Flags and forms are made from these, so neither can drift.

use serde_json::Value;

use crate::topology::conform::{allows, forms, words};

#[derive(Clone, Debug)]
pub struct Field {
    /// Like `stop_lag`. `rate` stands for the first required field of `rate`.
    pub name: String,
    /// From the command down.
    path: Vec<String>,
    pub kind: Kind,
    pub choices: Vec<String>,
    pub is_required: bool,
    pub help: String,
    pub default: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Switch,
    Number,
    Text,
    Word,
    Words,
}

/// One for each property of `object` but those to `skip`, and for each field of a section.
pub fn of(object: &Value, skip: &[&str]) -> Vec<Field> {
    let mut fields = Vec::new();
    for (name, schema) in properties(object).filter(|(name, _)| !skip.contains(&name.as_str())) {
        let is_required = object["required"].as_array().is_some_and(|it| it.iter().any(|it| it == name));
        let Some(section) = forms(schema).into_iter().find(|it| it.get("properties").is_some()) else {
            fields.push(Field::new(name.clone(), vec![name.clone()], schema, schema, is_required));
            continue;
        };
        for (field, inner) in properties(section) {
            let is_main = section["required"][0] == *field;
            let (long, about) = if is_main { (name.clone(), schema) } else { (format!("{name}_{field}"), inner) };
            fields.push(Field::new(long, vec![name.clone(), field.clone()], inner, about, is_required && is_main));
        }
    }
    fields
}

fn properties(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object["properties"].as_object().into_iter().flatten()
}

impl Field {
    fn new(name: String, path: Vec<String>, schema: &Value, about: &Value, is_required: bool) -> Self {
        let shapes = forms(schema);
        let list = shapes.iter().find(|it| allows(it, "array")).map(|it| forms(&it["items"]));
        let choices: Vec<_> = words(list.as_ref().unwrap_or(&shapes)).into_iter().map(str::to_owned).collect();
        let kind = match () {
            () if list.is_some() => Kind::Words,
            () if !choices.is_empty() => Kind::Word,
            () if shapes.iter().any(|it| allows(it, "boolean")) => Kind::Switch,
            () if shapes.iter().any(|it| allows(it, "integer") || allows(it, "number")) => Kind::Number,
            () => Kind::Text,
        };
        let help = about["description"].as_str().map_or_else(|| plain_help(&name), |it| it.replace('\n', " "));
        let default = schema.get("default").filter(|it| it.is_number() || it.is_string()).cloned();
        Self { name, path, kind, choices, is_required, help: help.trim_end_matches('.').to_owned(), default }
    }

    /// Puts what was typed for it in its place. Text that is not of its kind stays text, for the command's own check to name.
    pub fn read<'a>(&self, mut typed: impl Iterator<Item = &'a str>, into: &mut Value) {
        let Some(first) = typed.next() else { return };
        let value = match self.kind {
            Kind::Switch => first.parse().map_or(first.into(), Value::Bool),
            Kind::Number => first.trim().replace('_', "").parse().map_or(first.into(), Value::Number),
            Kind::Text => first.into(),
            Kind::Word => first.to_lowercase().into(),
            Kind::Words if self.choices.is_empty() => [first].into_iter().chain(typed).collect(),
            Kind::Words => [first].into_iter().chain(typed).map(str::to_lowercase).collect(),
        };
        *self.path.iter().fold(into, |section, name| &mut section[name]) = value;
    }
}

/// For the fields that many commands have, and that mean the same in all.
fn plain_help(name: &str) -> String {
    match name {
        "plan" => "The plan's name".into(),
        "reason" => "Why, for the record".into(),
        "note" => "A remark, for the record".into(),
        "evidence" => "What shows that the work is done".into(),
        "fix" => "What has changed".into(),
        "outcome" => "What became of them".into(),
        _ => format!("The {}", name.replace('_', " ")),
    }
}

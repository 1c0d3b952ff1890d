//! Flags made from the JSON Schema of a command, so that the two cannot drift apart.

use clap::builder::{BoolishValueParser, PossibleValuesParser};
use clap::{Arg, ArgAction, ArgMatches};
use serde_json::{Map, Value};

use crate::topology::conform::{allows, forms, words};

/// One field of a command. A field of a section has a flag of its own, like `--stop-lag`.
#[derive(Clone, Debug)]
pub(super) struct Flag {
    pub arg: Arg,
    /// From the command down.
    path: Vec<String>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Switch,
    Number,
    Text,
    Word,
    Words,
}

/// A flag for each property of `object` but those to `skip`. `--rate` stands for the first required field of `rate`.
pub(super) fn of(object: &Value, skip: &[&str]) -> Vec<Flag> {
    let mut flags = Vec::new();
    for (name, schema) in properties(object).filter(|(name, _)| !skip.contains(&name.as_str())) {
        let is_required = object["required"].as_array().is_some_and(|it| it.iter().any(|it| it == name));
        let Some(section) = forms(schema).into_iter().find(|it| it.get("properties").is_some()) else {
            flags.push(Flag::new(name, vec![name.clone()], schema, schema, is_required));
            continue;
        };
        for (field, inner) in properties(section) {
            let is_main = section["required"][0] == *field;
            let long = if is_main { name.clone() } else { format!("{name}_{field}") };
            let about = if is_main { schema } else { inner };
            flags.push(Flag::new(&long, vec![name.clone(), field.clone()], inner, about, is_required && is_main));
        }
    }
    flags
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

fn properties(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object["properties"].as_object().into_iter().flatten()
}

impl Flag {
    fn new(name: &str, path: Vec<String>, schema: &Value, about: &Value, is_required: bool) -> Self {
        let (long, shapes) = (name.replace('_', "-"), forms(schema));
        let list = shapes.iter().find(|it| allows(it, "array")).map(|it| forms(&it["items"]));
        let choices: Vec<_> = words(list.as_ref().unwrap_or(&shapes)).into_iter().map(str::to_owned).collect();
        let kind = match () {
            () if list.is_some() => Kind::Words,
            () if !choices.is_empty() => Kind::Word,
            () if shapes.iter().any(|it| allows(it, "boolean")) => Kind::Switch,
            () if shapes.iter().any(|it| allows(it, "integer") || allows(it, "number")) => Kind::Number,
            () => Kind::Text,
        };
        let help = about["description"].as_str().map_or_else(|| plain_help(name), |it| it.replace('\n', " "));
        let default = schema.get("default").filter(|it| it.is_number() || it.is_string());
        let help =
            default.iter().fold(help.trim_end_matches('.').to_owned(), |help, it| format!("{help} [default: {it}]"));
        let arg = Arg::new(long.clone()).long(long).help(help).required(is_required);
        let arg = match kind {
            Kind::Switch => (arg.num_args(0..=1).require_equals(true).default_missing_value("true"))
                .value_parser(BoolishValueParser::new())
                .value_name("BOOL")
                .hide_possible_values(true),
            Kind::Number => arg.value_name("N").value_parser(|text: &str| {
                text.replace('_', "").parse::<serde_json::Number>().map_err(|_| "expected a number")
            }),
            Kind::Text => arg.value_name("TEXT"),
            Kind::Word => arg.value_name("WORD").ignore_case(true).value_parser(PossibleValuesParser::new(choices)),
            Kind::Words => (arg.value_name("WORD").ignore_case(true).value_parser(PossibleValuesParser::new(choices)))
                .value_delimiter(',')
                .action(ArgAction::Append),
        };
        Self { arg, path, kind }
    }

    pub fn name(&self) -> &str {
        self.arg.get_id().as_str()
    }

    pub fn with(self, change: impl FnOnce(Arg) -> Arg) -> Self {
        Self { arg: change(self.arg), ..self }
    }

    /// Puts the flag's value in its place, if it was given.
    pub fn read(&self, matches: &ArgMatches, into: &mut Value) {
        let texts = || matches.get_many::<String>(self.name());
        let value: Option<Value> = match self.kind {
            Kind::Switch => matches.get_one::<bool>(self.name()).map(|&it| it.into()),
            Kind::Number => matches.get_one::<serde_json::Number>(self.name()).map(|it| it.clone().into()),
            Kind::Text => texts().and_then(|mut it| it.next()).map(|it| it.as_str().into()),
            Kind::Word => texts().and_then(|mut it| it.next()).map(|it| it.to_lowercase().into()),
            Kind::Words => texts().map(|it| it.map(|word| word.to_lowercase()).collect()),
        };
        if let Some(value) = value {
            *self.path.iter().fold(into, |section, name| &mut section[name]) = value;
        }
    }
}

pub(super) fn read(flags: &[Flag], matches: &ArgMatches) -> Value {
    let mut fields = Value::Object(Map::new());
    flags.iter().for_each(|flag| flag.read(matches, &mut fields));
    fields
}

/// Lays `given` over `base`, section by section. What either leaves out stays out.
pub(super) fn merge(base: &mut Value, given: Value) {
    match (base, given) {
        (Value::Object(base), Value::Object(given)) => {
            for (name, value) in given {
                match (base.entry(&name).or_insert(Value::Null), value) {
                    (Value::Array(left_out), Value::Array(more)) if name == "except" => left_out.extend(more),
                    (base, value) => merge(base, value),
                }
            }
        }
        (base, given) => *base = given,
    }
}

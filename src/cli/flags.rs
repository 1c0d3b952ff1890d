//! Flags made from the JSON Schema of a command, so that the two cannot drift apart.

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches};
use serde_json::{Map, Value};

use crate::operator::fields::{self, Field, Kind};

#[derive(Clone, Debug)]
pub(super) struct Flag {
    pub arg: Arg,
    field: Field,
}

/// A flag for each field of `object` but those to `skip`.
pub(super) fn of(object: &Value, skip: &[&str]) -> Vec<Flag> {
    fields::of(object, skip).into_iter().map(Flag::new).collect()
}

impl Flag {
    fn new(field: Field) -> Self {
        let (long, choices) = (field.name.replace('_', "-"), PossibleValuesParser::new(&field.choices));
        let help = field.default.iter().fold(field.help.clone(), |help, it| format!("{help} [default: {it}]"));
        let arg = Arg::new(long.clone()).long(long).help(help).required(field.is_required);
        let arg = match field.kind {
            Kind::Switch => (arg.num_args(0..=1).require_equals(true).default_missing_value("true"))
                .value_parser(BoolishValueParser::new().map(|it| it.to_string()))
                .value_name("BOOL")
                .hide_possible_values(true),
            Kind::Number => arg.value_name("N"),
            Kind::Text => arg.value_name("TEXT"),
            Kind::Word => arg.value_name("WORD").ignore_case(true).value_parser(choices),
            Kind::Words => arg
                .value_name("WORD")
                .ignore_case(true)
                .value_parser(choices)
                .value_delimiter(',')
                .action(ArgAction::Append),
        };
        Self { arg, field }
    }

    pub fn name(&self) -> &str {
        self.arg.get_id().as_str()
    }

    pub fn with(self, change: impl FnOnce(Arg) -> Arg) -> Self {
        Self { arg: change(self.arg), ..self }
    }
}

pub(super) fn read(flags: &[Flag], matches: &ArgMatches) -> Value {
    let mut fields = Value::Object(Map::new());
    for flag in flags {
        flag.field.read(matches.get_many::<String>(flag.name()).into_iter().flatten().map(String::as_str), &mut fields);
    }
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

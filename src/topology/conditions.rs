//! CEL conditions over a record, for checks and for rules.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::{Env, Program, RuntimeOptions, Value};
use regex::Regex;

use super::cel_value::Builder;
use crate::model::{Record, nearest};
use crate::payload::{Payload, Shape};

/// Steps of `all`, `exists`, `map` and `filter` in one evaluation.
const BUDGET: u64 = 10_000;
const LONGEST: usize = 2000;
/// What every condition can read.
const OF_A_RECORD: [&str; 3] = ["key", "headers", "value"];
/// What CEL itself defines.
const TYPES: [&str; 10] = ["int", "uint", "double", "string", "bool", "bytes", "list", "map", "null_type", "type"];

/// A set of conditions that are asked about the same records.
pub(super) struct Conditions {
    env: Arc<Env>,
    /// The variables that the set has beyond those of a record.
    own: &'static [&'static str],
    /// Only these are worked out, so that nobody pays for what no condition reads.
    used: Vec<&'static str>,
    /// The fields of `value` that are read, unless some condition takes it whole.
    fields: Option<Vec<String>>,
}

/// The variables of one record.
pub(super) struct Scope(cel::Context<'static, 'static>);

impl Conditions {
    pub fn new(own: &'static [&'static str]) -> Self {
        let mut env = Env::stdlib();
        env.set_options(RuntimeOptions::default().with_max_iterations(BUDGET));
        Self { env: Arc::new(env), own, used: Vec::new(), fields: Some(Vec::new()) }
    }

    /// The error is a problem and its cure.
    pub fn add(&mut self, text: &str) -> Result<Program, (String, String)> {
        static USE_OF_VALUE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\bvalue\b(?:\.(\w+)(\s*\()?)?").expect("the pattern is fixed"));
        if text.len() > LONGEST {
            return Err((format!("the condition is longer than {LONGEST} bytes"), "split it in two".into()));
        }
        let program = self.env.compile(text).map_err(|errors| {
            let why = errors.errors.first().map(|it| format!(" at column {}: {}", it.pos.1, it.msg));
            (format!("this is not CEL{}", why.unwrap_or_default()), "write it like value.currency == \"EUR\"".into())
        })?;
        let variables = [self.own, &OF_A_RECORD].concat();
        for name in program.references().variables().into_iter().filter(|it| !TYPES.contains(it)) {
            let Some(&known) = variables.iter().find(|it| **it == name) else {
                let cure = nearest(name, variables.iter().copied()).map(|meant| format!("did you mean `{meant}`?"));
                let cure = cure.unwrap_or(format!("quote text, or use one of {}", variables.join(", ")));
                return Err((format!("unknown variable `{name}`"), cure));
            };
            self.used.extend((!self.used.contains(&known)).then_some(known));
        }
        // A match inside quotes can only make more of the value be read.
        for found in USE_OF_VALUE.captures_iter(text) {
            match (found.get(1).filter(|_| found.get(2).is_none()), &mut self.fields) {
                (Some(field), Some(fields)) => fields.push(field.as_str().to_owned()),
                _ => self.fields = None,
            }
        }
        Ok(program)
    }

    /// `own` gives the value of each of the set's own variables.
    pub fn scope(&self, record: &Record, payload: &Payload, own: impl Fn(&str) -> Value) -> Scope {
        let lossy = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
        let mut context = cel::Context::with_env(self.env.clone());
        for &name in &self.used {
            match name {
                "key" => match payload.key(record) {
                    Some(key) => context.add_variable_as_val(name, Builder(None).convert(key)),
                    None => context.add_variable_from_value(name, lossy(record.key.as_deref())),
                },
                "headers" => {
                    let header = |(name, value)| (lossy(Some(name)).to_lowercase(), lossy(value));
                    context.add_variable_from_value(name, record.headers.iter().map(header).collect::<HashMap<_, _>>());
                }
                "value" => {
                    let fields = self.fields.as_deref();
                    let value = match payload.plain_json(record) {
                        Some(text) => Builder(fields).parse(&text),
                        None => {
                            Builder(None).convert(payload.document(record, fields.map_or(Shape::Read, Shape::Fields)))
                        }
                    };
                    context.add_variable_as_val(name, value);
                }
                _ => context.add_variable_from_value(name, own(name)),
            }
        }
        Scope(context)
    }
}

impl Scope {
    /// The error may quote the record.
    pub fn holds(&self, condition: &Program) -> Result<bool, String> {
        match condition.execute(&self.0) {
            Ok(Value::Bool(it)) => Ok(it),
            Ok(_) => Err("the result is neither true nor false".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl std::fmt::Debug for Conditions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.used).finish()
    }
}

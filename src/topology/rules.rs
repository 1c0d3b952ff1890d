//! Rules, which give a new case its class, owners and tier. For each of those, the first rule that sets it wins.

use std::collections::HashMap;
use std::sync::Arc;

use cel::{Env, Program, RuntimeOptions, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::faults::{Faults, child};
use super::tiers::Tier;
use crate::model::business::{Field, Values};
use crate::model::envelope::Envelope;
use crate::model::failure::is_plain_name;
use crate::model::{Class, Name, Record, Time, nearest, word};
use crate::payload;

/// Steps of `all`, `exists`, `map` and `filter` in one evaluation.
const BUDGET: u64 = 10_000;
const LONGEST_CONDITION: usize = 2000;

const VARIABLES: [&str; 16] = [
    "code",
    "class",
    "stage",
    "dependency",
    "attempts",
    "uncertain",
    "held",
    "handler_version",
    "topic",
    "partition",
    "age_seconds",
    "past_deadline",
    "business",
    "key",
    "headers",
    "value",
];
/// What CEL itself defines.
const TYPES: [&str; 10] = ["int", "uint", "double", "string", "bool", "bytes", "list", "map", "null_type", "type"];

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Shown in the history of the cases that it moves.
    #[schemars(required)]
    name: Option<String>,
    /// A CEL condition, like `code == "UNKNOWN_CURRENCY"`. Without it the rule takes every case.
    when: Option<String>,
    class: Option<Class>,
    /// Who fixes it.
    owner: Option<String>,
    /// Who decides what becomes of it.
    business_owner: Option<String>,
    /// One of `tiers`.
    tier: Option<String>,
    /// Closes the case as `accepted_loss` for this reason, in the name of `business_owner`, or else `owner`.
    accept_loss: Option<String>,
}

#[derive(Debug)]
pub struct Rule {
    pub name: Name,
    when: Option<Program>,
    pub class: Option<Class>,
    pub owner: Option<Name>,
    pub business_owner: Option<Name>,
    pub tier: Option<Name>,
    pub accept_loss: Option<Name>,
}

pub struct Rules {
    rules: Vec<Rule>,
    env: Arc<Env>,
    /// Only these are worked out for a case, so that nobody pays for parsing a value that no rule reads.
    used: Vec<&'static str>,
}

/// A dead letter, as the rules see it.
pub struct Subject<'a> {
    pub envelope: &'a Envelope,
    pub original: &'a Record,
    pub business: &'a Values,
    pub failed_at: Time,
}

impl Rules {
    pub(super) fn compile(written: Vec<Settings>, tiers: &[Tier], faults: &mut Faults) -> Self {
        let mut env = Env::stdlib();
        env.set_options(RuntimeOptions::default().with_max_iterations(BUDGET));
        let mut rules = Self { rules: Vec::new(), env: Arc::new(env), used: Vec::new() };
        for (index, rule) in written.into_iter().enumerate() {
            let (setting, Some(name)) = (child("rules", index), rule.name) else { continue };
            let mut refuse = |part, problem: &str, cure: &str| faults.add(&child(&setting, part), problem, cure);
            if !is_plain_name(&name, 64) || rules.rules.iter().any(|it| *it.name == name) {
                refuse("name", "this name is taken, or is not a plain word", "use A-Z, a-z, 0-9, `_`, `.` and `-`");
            }
            if rule.tier.as_ref().is_some_and(|name| !tiers.iter().any(|it| *it.name == **name)) {
                refuse("tier", "there is no such tier", "add it to `tiers`");
            }
            if rule.accept_loss.is_some() && rule.owner.is_none() && rule.business_owner.is_none() {
                refuse("accept_loss", "a loss is accepted in somebody's name", "add `business_owner` or `owner`");
            }
            if rule.accept_loss.is_some() && rule.when.is_none() {
                refuse("accept_loss", "this would close every case", "add `when`");
            }
            let when = rule.when.map(|text| rules.condition(&text)).transpose();
            let when = when.unwrap_or_else(|(problem, cure)| {
                refuse("when", &problem, &cure);
                None
            });
            let [owner, business_owner, tier, accept_loss] =
                [rule.owner, rule.business_owner, rule.tier, rule.accept_loss].map(|it| it.map(Name::from));
            rules.rules.push(Rule {
                name: name.into(),
                when,
                class: rule.class,
                owner,
                business_owner,
                tier,
                accept_loss,
            });
        }
        rules
    }

    fn condition(&mut self, text: &str) -> Result<Program, (String, String)> {
        if text.len() > LONGEST_CONDITION {
            return Err((format!("the condition is longer than {LONGEST_CONDITION} bytes"), "split the rule".into()));
        }
        let program = self.env.compile(text).map_err(|errors| {
            let why = errors.errors.first().map(|it| format!(" at column {}: {}", it.pos.1, it.msg));
            (format!("this is not CEL{}", why.unwrap_or_default()), "write it like code == \"UNKNOWN_CURRENCY\"".into())
        })?;
        for name in program.references().variables().into_iter().filter(|it| !TYPES.contains(it)) {
            let Some(known) = VARIABLES.into_iter().find(|it| *it == name) else {
                let cure = nearest(name, VARIABLES).map(|meant| format!("did you mean `{meant}`?"));
                let cure = cure.unwrap_or(format!("quote text, or use one of {}", VARIABLES.join(", ")));
                return Err((format!("unknown variable `{name}`"), cure));
            };
            self.used.extend((!self.used.contains(&known)).then_some(known));
        }
        Ok(program)
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Each rule, and whether it holds. `None` if it cannot be evaluated on this record.
    pub fn judge(&self, subject: &Subject<'_>) -> Vec<(&Rule, Option<bool>)> {
        let mut context = cel::Context::with_env(self.env.clone());
        for &name in &self.used {
            context.add_variable_from_value(name, subject.variable(name));
        }
        let holds = |when: &Program| if let Ok(Value::Bool(it)) = when.execute(&context) { Some(it) } else { None };
        self.rules.iter().map(|rule| (rule, rule.when.as_ref().map_or(Some(true), holds))).collect()
    }
}

impl Subject<'_> {
    /// What is missing is empty text, so that a plain comparison works.
    fn variable(&self, name: &str) -> Value {
        let (source, failure) = (&self.envelope.source, self.envelope.failure.as_ref());
        let text = |it: Option<&str>| Value::from(it.unwrap_or_default());
        let lossy = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
        match name {
            "code" => text(failure.map(|it| it.fault.code.as_str())),
            "class" => text(failure.map(|it| word(it.fault.class)).as_deref()),
            "stage" => text(failure.map(|it| word(it.fault.stage)).as_deref()),
            "dependency" => text(failure.and_then(|it| Some(it.fault.dependency.as_ref()?.as_str()))),
            "attempts" => Value::Int(failure.map_or(0, |it| it.attempts.into())),
            "uncertain" => Value::Bool(failure.is_some_and(|it| it.uncertain)),
            "held" => Value::Bool(failure.is_none()),
            "handler_version" => text(self.envelope.runtime.handler_version.as_deref()),
            "topic" => text(Some(&source.topic)),
            "partition" => Value::Int(source.partition.into()),
            // A record with no timestamp must not look ancient to a rule that closes old ones.
            "age_seconds" if source.timestamp <= 0 => Value::Int(0),
            "age_seconds" => Value::Int((self.failed_at - Time(source.timestamp)).as_secs() as i64),
            "past_deadline" => {
                let deadline = self.business.get(&Field::Deadline).and_then(|it| it.parse::<Time>().ok());
                Value::Bool(deadline.is_some_and(|it| it < self.failed_at))
            }
            "business" => {
                let field = |(field, name): (Field, &str)| match (field, self.business.get(&field)) {
                    (Field::Amount, found) => Some((name.to_owned(), Value::Float(found?.parse().ok()?))),
                    (_, found) => Some((name.to_owned(), text(found.map(String::as_str)))),
                };
                Field::NAMED.into_iter().filter_map(field).collect::<HashMap<_, _>>().into()
            }
            "key" => lossy(self.original.key.as_deref()).into(),
            "headers" => {
                let header = |(name, value)| (lossy(Some(name)).to_lowercase(), lossy(value));
                self.original.headers.iter().map(header).collect::<HashMap<_, _>>().into()
            }
            _ => from_json(payload::document(self.original.value.as_deref())),
        }
    }
}

/// The crate's own conversion makes whole numbers unsigned, on which `value.count + 1` fails.
fn from_json(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(it) => Value::Bool(it),
        Json::Number(it) => it.as_i64().map_or_else(|| Value::Float(it.as_f64().unwrap_or(f64::NAN)), Value::Int),
        Json::String(it) => it.into(),
        Json::Array(items) => items.into_iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(it) => it.into_iter().map(|(name, it)| (name, from_json(it))).collect::<HashMap<_, _>>().into(),
    }
}

impl std::fmt::Debug for Rules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.rules.iter().map(|it| &it.name)).finish()
    }
}

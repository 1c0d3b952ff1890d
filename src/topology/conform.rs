//! Holds the tree against the settings' schema, filling in variables and typing scalars on the way.
//!
//! serde stops at the first fault. This walk notes each one and drops it, so that what is left
//! always deserializes and the later checks still run.

use serde_json::{Map, Value};

use super::Surroundings;
use super::faults::{Faults, child};
use super::settings::{self, Settings};
use crate::model::nearest;

/// `tree` with its scalars typed by `schema`, which has no `$ref`.
pub fn typed(tree: Value, schema: &Value, surroundings: &dyn Surroundings, faults: &mut Faults) -> Option<Value> {
    let tree = if tree.is_null() { Value::Object(Map::new()) } else { tree };
    Walk { surroundings, faults }.value(tree, schema, "")
}

pub fn settings(tree: Value, surroundings: &dyn Surroundings, faults: &mut Faults) -> Option<Settings> {
    let mut tree = typed(tree, settings::schema().as_value(), surroundings, faults)?;
    loop {
        let error = match serde_path_to_error::deserialize(&tree) {
            Ok(settings) => return Some(settings),
            Err(error) => error,
        };
        // Only text with a syntax of its own, such as a duration, gets this far.
        let keys: Vec<_> = error.path().iter().map(|it| it.to_string().replace(['[', ']'], "")).collect();
        let message = error.inner().to_string();
        let (problem, cure) = message.split_once("; ").unwrap_or((&message, "see docs/topology.md"));
        if !faults.covers(&keys.join(".")) {
            faults.add(&keys.join("."), problem, cure);
        }
        let (last, parents) = keys.split_last()?;
        let parent = parents.iter().try_fold(&mut tree, |node, key| match node {
            Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
            other => other.get_mut(key),
        });
        parent?.as_object_mut()?.remove(last)?;
    }
}

struct Walk<'a> {
    surroundings: &'a dyn Surroundings,
    faults: &'a mut Faults,
}

impl Walk<'_> {
    fn value(&mut self, value: Value, schema: &Value, path: &str) -> Option<Value> {
        let forms = forms(schema);
        let form = |kind| forms.iter().copied().find(|form| allows(form, kind));
        match (value, form("object"), form("array")) {
            (Value::Object(entries), Some(form), _) => Some(self.map(entries, form, path)),
            (Value::Array(items), _, Some(form)) => {
                let items = items.into_iter().enumerate().filter(|(_, item)| !item.is_null());
                Some(items.filter_map(|(index, item)| self.value(item, &form["items"], &child(path, index))).collect())
            }
            (Value::String(text), ..) => {
                let text = self.substitute(&text, path)?;
                self.scalar(text, &forms, path)
            }
            _ => self.refuse(path, "this has the wrong shape".into(), &forms),
        }
    }

    fn map(&mut self, entries: Map<String, Value>, form: &Value, path: &str) -> Value {
        let known: Vec<&str> = form["properties"].as_object().into_iter().flat_map(Map::keys).map(|it| &**it).collect();
        let mut meant = Vec::new();
        let mut kept = Map::new();
        for (key, value) in entries {
            let setting = child(path, &key);
            let schema = form["properties"].get(&key).or(form.get("additionalProperties").filter(|it| it.is_object()));
            match (schema, nearest(&key, known.iter().copied())) {
                (Some(_), _) if value.is_null() => {}
                (Some(schema), _) => kept.extend(self.value(value, schema, &setting).map(|value| (key, value))),
                (None, Some(name)) => {
                    self.faults.add(&setting, "unknown setting", format!("did you mean `{name}`?"));
                    meant.push(name);
                }
                (None, None) => self.faults.add(&setting, "unknown setting", format!("use one of {}", listed(&known))),
            }
        }
        for name in form["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let setting = child(path, name);
            if !kept.contains_key(name) && !meant.contains(&name) && !self.faults.covers(&setting) {
                let about = form["properties"][name]["description"].as_str().unwrap_or_default();
                self.faults.add(&setting, "this setting is required", format!("add it. {about}"));
            }
        }
        Value::Object(kept)
    }

    fn scalar(&mut self, text: String, forms: &[&Value], path: &str) -> Option<Value> {
        let lower = text.trim().to_lowercase();
        if words(forms).contains(&&*lower) {
            return Some(lower.into());
        }
        for form in forms.iter().filter(|form| words(&[form]).is_empty()) {
            if allows(form, "string") {
                return Some(text.into());
            }
            let within = |it: f64| {
                form["minimum"].as_f64().is_none_or(|least| it >= least)
                    && form["maximum"].as_f64().is_none_or(|most| it <= most)
            };
            match serde_json::from_str(&lower.replace('_', "")) {
                Ok(Value::Bool(it)) if allows(form, "boolean") => return Some(it.into()),
                Ok(Value::Number(it))
                    if (allows(form, "number") || allows(form, "integer") && it.is_u64())
                        && it.as_f64().is_some_and(within) =>
                {
                    return Some(it.into());
                }
                _ => {}
            }
        }
        // Text where a section belongs may be a mistyped line with a password in it.
        let is_section = forms.iter().all(|form| allows(form, "object") || allows(form, "null"));
        let problem =
            if is_section { "this has the wrong shape".into() } else { format!("`{text}` is not allowed here") };
        self.refuse(path, problem, forms)
    }

    fn refuse(&mut self, path: &str, problem: String, forms: &[&Value]) -> Option<Value> {
        let mut choices: Vec<_> = words(forms).iter().map(|word| format!("`{word}`")).collect();
        choices.extend(forms.iter().filter(|form| words(&[form]).is_empty()).filter_map(|form| describe(form)));
        self.faults.add(path, problem, format!("write {}", choices.join(" or ")));
        None
    }

    /// `${NAME}`, `${NAME:-default}`, and `$${` for a plain `${`.
    fn substitute(&mut self, written: &str, path: &str) -> Option<String> {
        let (mut value, mut rest, mut complete) = (String::new(), written, true);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                value.extend([before, "${"]);
                rest = after;
                continue;
            }
            let variable = after.split_once('}').map(|(inside, after)| {
                let (name, default) = inside.split_once(":-").map_or((inside, None), |it| (it.0, Some(it.1)));
                (name, default, after)
            });
            let is_name =
                |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
            let Some((name, default, after)) =
                variable.filter(|it| is_name(it.0) && !it.1.unwrap_or("").contains("${"))
            else {
                let cure = "write ${NAME} or ${NAME:-default}, or $${ for the characters themselves";
                self.faults.add(path, "a variable is not well formed", cure);
                return None;
            };
            let set = self.surroundings.variable(name).filter(|it| !it.is_empty() || default.is_none());
            match set.as_deref().or(default) {
                Some(found) => value.extend([before, found]),
                None => {
                    let cure = format!("set it, or give it a default: ${{{name}:-default}}");
                    self.faults.add(path, format!("the variable {name} is not set"), cure);
                    complete = false;
                }
            }
            rest = after;
        }
        value.push_str(rest);
        if value != written {
            self.faults.conceal(path, &value, written);
        }
        complete.then_some(value)
    }
}

/// The alternatives that a schema offers, flattened.
pub fn forms(schema: &Value) -> Vec<&Value> {
    match schema.get("anyOf").or(schema.get("oneOf")).and_then(Value::as_array) {
        Some(alternatives) => alternatives.iter().flat_map(forms).collect(),
        None => vec![schema],
    }
}

pub fn allows(form: &Value, kind: &str) -> bool {
    form["type"] == kind || form["type"].as_array().is_some_and(|kinds| kinds.iter().any(|it| it == kind))
}

pub fn words<'a>(forms: &[&'a Value]) -> Vec<&'a str> {
    let of = |form: &&'a Value| form["enum"].as_array().into_iter().flatten().chain(form.get("const"));
    forms.iter().flat_map(of).filter_map(Value::as_str).collect()
}

fn describe(form: &Value) -> Option<String> {
    let range = || form.get("maximum").map(|most| format!(" from {} to {most}", form["minimum"])).unwrap_or_default();
    Some(
        match ["string", "object", "array", "boolean", "integer", "number"].into_iter().find(|it| allows(form, it))? {
            "string" => "one piece of text".into(),
            "object" => "a section of `key: value` lines".into(),
            "array" => "a list, like [a, b]".into(),
            "boolean" => "`true` or `false`".into(),
            "integer" => format!("a whole number{}", range()),
            _ => format!("a number{}", range()),
        },
    )
}

fn listed(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

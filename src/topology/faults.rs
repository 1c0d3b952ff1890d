//! What is wrong with a topology, where, and what to do about it.

use std::collections::HashMap;

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub line: u64,
    /// The setting's dotted path. Empty for the file as a whole.
    pub setting: String,
    pub problem: String,
    pub cure: String,
}

#[derive(Debug, Default)]
pub struct Faults {
    found: Vec<Fault>,
    lines: HashMap<String, u64>,
    /// For each setting that used a variable: what it became, and how it was written.
    substituted: HashMap<String, (String, String)>,
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// In the order of the file.
    pub fn sorted(mut self) -> Vec<Fault> {
        self.found.sort_by_key(|fault| fault.line);
        self.found
    }

    pub(super) fn locate(&mut self, setting: &str, line: u64) {
        self.lines.insert(setting.to_owned(), line);
    }

    /// Variables carry secrets, so no message about `setting` may quote what it became.
    pub(super) fn conceal(&mut self, setting: &str, value: &str, written: &str) {
        self.substituted.insert(setting.to_owned(), (format!("`{value}`"), format!("the value of `{written}`")));
    }

    /// Whether `setting`, or something in it, already has a fault. A second would only be its echo.
    pub(super) fn covers(&self, setting: &str) -> bool {
        let is_within =
            |it: &str| it.strip_prefix(setting).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        self.found.iter().any(|fault| is_within(&fault.setting))
    }

    pub(super) fn add(&mut self, setting: &str, problem: impl Into<String>, cure: impl Into<String>) {
        let enclosing = std::iter::successors(Some(setting), |it| Some(it.rsplit_once('.')?.0));
        let line = enclosing.filter_map(|it| self.lines.get(it)).next().copied().unwrap_or(1);
        let mut problem = problem.into();
        if let Some((value, written)) = self.substituted.get(setting) {
            problem = problem.replace(value, written);
        }
        self.add_at(line, setting, problem, cure.into());
    }

    pub(super) fn add_at(&mut self, line: u64, setting: &str, problem: String, cure: String) {
        self.found.push(Fault { line, setting: setting.to_owned(), problem, cure });
    }
}

pub(super) fn child(parent: &str, key: impl std::fmt::Display) -> String {
    if parent.is_empty() { key.to_string() } else { format!("{parent}.{key}") }
}

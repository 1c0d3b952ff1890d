//! A verb for each command of the control topic, made from the commands' schema.

use std::marker::PhantomData;

use anyhow::Result;
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use serde_json::Value;

use super::flags::{self, Flag};
use super::output;
use super::selection::Selection;
use super::session::Session;
use crate::case::command::Action;
use crate::operator::understand;

/// Some commands, by their types.
pub(super) trait Types {
    const TYPES: &[&str];
    /// Fields that get no flag from the schema, because the verb has its own way to give them.
    const OWN: &[&str] = &[];
    /// A file may give what the flags do not.
    const HAS_FILE: bool = false;
}

/// One of `T`'s commands as it was typed, still without its `select`.
#[derive(Debug)]
pub(super) struct Typed<T> {
    pub command: Value,
    pub selection: Option<Selection>,
    types: PhantomData<T>,
}

fn verb(kind: &str) -> String {
    kind.rsplit('.').next().unwrap_or(kind).replace('_', "-")
}

impl<T: Types> Typed<T> {
    /// A plan's name is the verb's first word, and its new rate the second.
    fn flags(kind: &str) -> Vec<Flag> {
        let place = |flag: Flag| {
            let is_word = flag.name() == "plan" || flag.name() == "rate" && kind == "redrive.rate";
            let name = flag.name().to_uppercase();
            flag.with(|arg| if is_word { arg.long(None).value_name(name) } else { arg })
                .with(|arg| if T::HAS_FILE { arg.required(false) } else { arg })
        };
        flags::of(Action::schema(kind), &[&["type", "select"], T::OWN].concat()).into_iter().map(place).collect()
    }

    fn selects(kind: &str) -> bool {
        Action::schema(kind)["properties"].get("select").is_some()
    }

    fn augment(kind: &str, command: Command) -> Command {
        let command = command.args(Self::flags(kind).into_iter().map(|flag| flag.arg));
        let command = if Self::selects(kind) { Selection::augment_args(command) } else { command };
        command.about(Action::schema(kind)["description"].as_str().unwrap_or_default().trim_end_matches('.'))
    }

    fn read(kind: &str, matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut command = flags::read(&Self::flags(kind), matches);
        command["type"] = kind.into();
        let selection = Self::selects(kind).then(|| Selection::from_arg_matches(matches)).transpose()?;
        Ok(Self { command, selection, types: PhantomData })
    }
}

impl<T: Types> FromArgMatches for Typed<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let named = |(name, matches)| Some((T::TYPES.iter().find(|kind| verb(kind) == name)?, matches));
        let (kind, matches) = matches.subcommand().and_then(named).unwrap_or((&T::TYPES[0], matches));
        Self::read(kind, matches)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|it| *self = it)
    }
}

/// As verbs of their own.
impl<T: Types> Subcommand for Typed<T> {
    fn augment_subcommands(command: Command) -> Command {
        command.subcommands(T::TYPES.iter().map(|kind| Self::augment(kind, Command::new(verb(kind)))))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        T::TYPES.iter().any(|kind| verb(kind) == name)
    }
}

/// As the flags of a verb that has more to it. `T` has one type then.
impl<T: Types> Args for Typed<T> {
    fn augment_args(command: Command) -> Command {
        Self::augment(T::TYPES[0], command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl Session<'_> {
    /// For a command that selects no cases.
    pub fn send(&self, command: Value, afterwards: &str) -> Result<()> {
        understand(&command)?;
        self.answer(&[self.submit(command)?], |it| output::line(format_args!("applied as {}; {afterwards}", it[0].id)))
    }
}

//! `inquest cases`

mod audit;
mod change;
mod export;
mod groups;
mod list;
mod repair;
mod reproduce;
mod show;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Subcommand;

pub(super) use self::list::handback;
use super::session::Session;
use super::verbs::{Typed, Types};
use crate::case::Case;
use crate::case::select::Select;
use crate::operator::Casebook;

#[derive(Subcommand)]
pub(super) enum Verb {
    /// List cases, oldest first. Closed ones take --all, --state or --outcome
    List(list::List),
    /// Sum cases up by cause or by a business field, the most pressing first
    Groups(groups::Groups),
    /// Show one case, with its history
    Show(show::Show),
    /// Show one key's cases in order, and what blocks them
    Key(list::Key),
    /// Show how often each cause has come up, by release
    Trends(groups::Trends),
    /// Write evidence byte for byte, or cases as JSON Lines or CSV
    Export(export::Export),
    /// Show who did what and when: every command, or each step of the selected cases
    Audit(audit::Audit),
    /// Prove that opened = closed + open, and that evidence and cases agree
    Reconcile,
    /// Send cases to a build on this machine, and note on them what it said
    Reproduce(reproduce::Reproduce),
    #[command(flatten)]
    Change(Typed<Changes>),
    Repair(repair::Repair),
    Review(Typed<repair::Reviewing>),
}

pub(super) struct Changes;

impl Types for Changes {
    const TYPES: &[&str] = &[
        "cases.acknowledge",
        "cases.assign",
        "cases.classify",
        "cases.note",
        "cases.effect",
        "cases.fix",
        "cases.verify",
        "cases.close",
        "cases.reopen",
        "cases.legal_hold",
        "cases.erase",
    ];
}

pub(super) fn run(session: &Session<'_>, verb: Verb) -> Result<()> {
    let reads_repairs = matches!(&verb, Verb::Review(_)) || matches!(&verb, Verb::Export(it) if it.repaired);
    let book = &if reads_repairs { with_repairs_placed(session) } else { session.casebook() }?;
    match verb {
        Verb::List(it) => it.run(session, book),
        Verb::Groups(it) => it.run(session, book),
        Verb::Show(it) => it.run(session, book),
        Verb::Key(it) => it.run(session, book),
        Verb::Trends(it) => it.run(session, book),
        Verb::Export(it) => it.run(session, book),
        Verb::Audit(it) => it.run(session, book),
        Verb::Reconcile => audit::reconcile(session, book),
        Verb::Reproduce(it) => it.run(session, book),
        Verb::Change(typed) => change::apply(session, book, typed.command, typed.selection.as_ref()),
        Verb::Repair(it) => it.run(session, book),
        Verb::Review(typed) => change::apply(session, book, typed.command, typed.selection.as_ref()),
    }
}

/// The controller learns where a repair lies only when it has read it back, a moment after the command's result.
fn with_repairs_placed<'a>(session: &'a Session<'_>) -> Result<Casebook<'a>> {
    let began = Instant::now();
    loop {
        let book = session.casebook()?;
        let is_unplaced = |case: &Case| case.repair().is_some_and(|it| !it.erased && it.evidence.offset < 0);
        if began.elapsed() > Duration::from_secs(10)
            || !book.groups(&Select::default(), is_unplaced)?.contains_key(&true)
        {
            return Ok(book);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

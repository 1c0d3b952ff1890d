//! A change to many cases: counted, shown, confirmed, and then sent in as many commands as it needs.

use std::ops::ControlFlow;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::case::command::Action;
use crate::case::receipt::LARGEST;
use crate::case::repair::{self, MOST_BYTES, MOST_CASES};
use crate::case::select::Select;
use crate::case::{Case, State};
use crate::cli::Usage;
use crate::cli::output::{self, counted, joined, words};
use crate::cli::selection::{Chosen, Selection};
use crate::cli::session::{Refused, Session};
use crate::model::CaseId;
use crate::operator::Casebook;

/// Room for a command's id and actor.
const SIGNATURE_BYTES: usize = 512;

pub(super) struct Change<'a> {
    session: &'a Session<'a>,
    book: &'a Casebook<'a>,
    /// Without its `select`.
    pub command: Value,
    pub action: Action,
    pub chosen: Chosen,
}

impl<'a> Change<'a> {
    pub fn prepare(
        session: &'a Session<'a>,
        book: &'a Casebook<'a>,
        command: Value,
        selection: Option<&Selection>,
    ) -> Result<Self> {
        let chosen = selection.map_or_else(|| Chosen::new(json!({})), |it| it.resolve(book))?;
        Self::of(session, book, command, chosen)
    }

    pub fn of(session: &'a Session<'a>, book: &'a Casebook<'a>, command: Value, mut chosen: Chosen) -> Result<Self> {
        if chosen.select.is_empty() {
            bail!(Usage("no cases are named; give ids or filters, or --all".into()));
        }
        chosen.written["as_of"] = chosen.select.as_of.unwrap_or(i64::MAX).min(book.as_of()).into();
        let action = session.understand(&with_select(&command, json!({"all": true})))?;
        Ok(Self { session, book, command, action, chosen })
    }

    pub fn apply(self) -> Result<()> {
        let by_state = self.book.groups(&self.chosen.select, |case| case.state as u8, |_| ())?;
        let total: u64 = by_state.values().map(|it| it.count).sum();
        if total == 0 {
            bail!("the selection matches no case");
        }
        if total > 1 || matches!(self.action, Action::Repair(_) | Action::Review { .. } | Action::Erase { .. }) {
            let states =
                by_state.iter().map(|(&(state, ()), it)| format!("{} {}", it.count, words(State::ALL[state as usize])));
            let codes: std::collections::BTreeSet<_> = by_state.values().flat_map(|it| &it.codes).collect();
            output::say(format_args!("{} selected: {}; {}", counted(total, "case"), joined(states), joined(codes)));
            let kind = self.command["type"].as_str().unwrap_or_default();
            self.session.confirm(&format!("Apply {kind} to {}?", counted(total, "case")))?;
        }
        self.send()
    }

    /// One part that is refused does not stop the others.
    pub fn send(self) -> Result<()> {
        let (parts, bar) = (self.parts()?, output::Bar::new("sending"));
        if parts.is_empty() {
            bail!("that is already done for every selected case");
        }
        let (mut receipts, mut refusals) = (Vec::new(), Vec::new());
        for (done, select) in (0..).zip(&parts) {
            bar.show(done, parts.len() as u64);
            match self.session.submit(self.command_for(select)?).map_err(anyhow::Error::downcast) {
                Ok(receipt) => receipts.push(receipt),
                Err(Ok(Refused(why))) => refusals.push(why),
                Err(Err(error)) => {
                    return Err(error.context(format!("{done} of {} commands were answered", parts.len())));
                }
            }
        }
        drop(bar);
        self.session.answer(&receipts, |receipts| {
            let (changed, ids) = (receipts.iter().map(|it| it.cases).sum(), joined(receipts.iter().map(|it| &it.id)));
            receipts
                .first()
                .map_or(Ok(()), |_| output::line(format_args!("{} changed, by {ids}", counted(changed, "case"))))
        })?;
        match &refusals[..] {
            [] => Ok(()),
            [why] if parts.len() == 1 => bail!(Refused(why.clone())),
            _ => bail!("{} of {} commands were refused:\n{}", refusals.len(), parts.len(), refusals.join("\n")),
        }
    }

    /// An acceptance names the repairs as they were shown.
    fn command_for(&self, select: &Value) -> Result<Value> {
        let mut command = with_select(&self.command, select.clone());
        if matches!(self.action, Action::Review { accept: None | Some(true), .. }) {
            let cases = self.book.cases(&Chosen::new(select.clone())?.select, usize::MAX)?;
            let due = cases.iter().filter(|case| case.state.steps_to_fix().is_some() && case.awaits_review());
            command["digest"] = json!(repair::digest(due.filter_map(Case::repair)));
        }
        Ok(command)
    }

    /// The selection itself where one command can carry it, and otherwise its filters with its ids in parts.
    ///
    /// What is hard to undo always goes by ids, or it would take cases that have come to match since the preview.
    fn parts(&self) -> Result<Vec<Value>> {
        let mut filters = self.chosen.written.clone();
        filters
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|name, _| !["ids", "ranges", "except"].contains(&&**name)));
        let room = LARGEST.saturating_sub(self.command.to_string().len() + filters.to_string().len() + SIGNATURE_BYTES);
        let is_repair = matches!(self.action, Action::Repair(_));
        let is_grave =
            is_repair || matches!(self.action, Action::Close { .. } | Action::Erase { .. } | Action::Reopen { .. });
        if !is_grave && self.chosen.written.to_string().len() <= room {
            return Ok(vec![self.chosen.written.clone()]);
        }
        let (mut parts, mut text, mut bytes) = (Vec::<Vec<CaseId>>::new(), usize::MAX, 0);
        self.book.each(&self.chosen.select, |case| {
            // A part with nothing to do would be refused.
            let is_done = match self.action {
                Action::Close { .. } | Action::Verify { .. } => case.common.state == State::Closed,
                Action::Erase { .. } => case.common.erased,
                _ => false,
            };
            if is_done {
                return Ok(ControlFlow::Continue(()));
            }
            let (id, size) = (case.id(), u64::from(case.own.bytes) + (LARGEST - room) as u64);
            let length = id.to_string().len() + 3;
            let is_full =
                is_repair && (bytes + size > MOST_BYTES || parts.last().is_some_and(|it| it.len() == MOST_CASES));
            if is_full || text.saturating_add(length) > room {
                parts.push(Vec::new());
                (text, bytes) = (0, 0);
            }
            (text, bytes) = (text + length, bytes + size);
            parts.last_mut().into_iter().for_each(|part| part.push(id.clone()));
            Ok(ControlFlow::Continue(()))
        })?;
        let part = |ids| {
            filters["ids"] = json!(ids);
            filters.clone()
        };
        Ok(parts.iter().map(part).collect())
    }

    pub fn select(&self) -> &Select {
        &self.chosen.select
    }
}

fn with_select(command: &Value, select: Value) -> Value {
    let mut command = command.clone();
    command["select"] = select;
    command
}

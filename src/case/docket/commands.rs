//! Commands are applied whole or refused whole, and each id once.

use std::sync::Arc;

use super::cases::Row;
use super::{Docket, Event};
use crate::case::command::{Action, Command, Receipt, Received, Status};
use crate::case::journal::Entry;
use crate::case::plan::Terms;
use crate::case::select::Select;
use crate::case::{Outcome, State, Step};
use crate::model::format::Version;
use crate::model::steering::Decision;
use crate::model::{Name, Record, Side, Time, word};

/// How many cases changed, or why nothing did.
pub(super) type Applied = Result<usize, String>;

/// Who asked for a change, and when it was made.
pub(super) struct Asker<'a> {
    command: &'a Command,
    pub now: Time,
}

impl Asker<'_> {
    pub fn actor(&self) -> Name {
        self.command.actor.clone()
    }

    pub fn step(&self, state: State, plan: Option<&Name>) -> Arc<Step> {
        let command = Some(self.command.id.clone());
        Arc::new(Step { state, at: self.now, actor: self.actor(), command, plan: plan.cloned() })
    }

    pub fn decision(&self, reason: &str) -> Decision {
        Decision { actor: self.actor(), reason: reason.to_owned(), at: self.now }
    }
}

impl Docket {
    /// Whether this record of the control topic must wait for the dead letters and reports before it.
    /// A pause must not: it has to work while those are stalled.
    pub fn needs_catching_up(record: &Record) -> bool {
        let command = Received::parse(record.value.as_deref().unwrap_or_default()).and_then(|it| it.command.ok());
        command.is_some_and(|it| it.action.select().is_some() || matches!(it.action, Action::AcceptGap { .. }))
    }

    /// Applies one record of the control topic.
    pub fn command(&mut self, record: &Record, now: Time) {
        self.checkpoint.control = record.offset + 1;
        let Some(received) = Received::parse(record.value.as_deref().unwrap_or_default()) else {
            return self.events.push(Event::Ignored { side: Side::Control, offset: record.offset });
        };
        let id = received.id.clone();
        if !self.answered.insert(id.clone()) {
            return;
        }
        // A claim that an earlier input has earned or lost must count for this command.
        self.advance_chains(now);
        let (result, key) = match &received.command {
            Ok(command) => {
                let filter = command.action.select().and_then(|it| it.filter(&self.site.layout.secret).ok());
                (self.apply(&Asker { command, now }), filter.and_then(|it| it.key))
            }
            Err(why) => (Err(why.clone()), None),
        };
        self.events.push(Event::Command { id: id.clone(), refused: result.is_err() });
        self.store(&Entry::Receipt(Box::new(Receipt {
            version: Version,
            id,
            status: if result.is_ok() { Status::Applied } else { Status::Refused },
            at: now,
            cases: result.as_ref().map_or(0, |&count| count as u64),
            error: result.err(),
            actor_verified: false,
            command: received.command.is_ok().then(|| received.stored(key)),
        })));
    }

    fn apply(&mut self, asker: &Asker<'_>) -> Applied {
        match &asker.command.action {
            Action::Note { select, .. } => self.note(select, asker),
            Action::Verify { select, .. } => self.verify(select, asker),
            Action::Close { select, outcome, .. } => self.close_by_decision(select, *outcome, asker),
            Action::Plan {
                plan,
                select,
                fix,
                handler_version,
                rate,
                canary,
                stop,
                stale,
                include_uncertain,
                destination,
            } => {
                let terms = Terms {
                    fix: fix.clone(),
                    handler_version: handler_version.clone(),
                    rate: *rate,
                    canary: canary.unwrap_or(10),
                    stop: *stop,
                    stale: *stale,
                    include_uncertain: *include_uncertain,
                    destination: *destination,
                };
                self.plan(plan, select, terms, asker)
            }
            Action::Approve { plan, digest } => self.approve(plan, *digest, asker),
            Action::PausePlan { plan, .. } => self.pause_plan(plan, asker),
            Action::ResumePlan { plan, .. } => self.resume_plan(plan),
            Action::CancelPlan { plan, .. } => self.cancel_plan(plan),
            Action::Pause { reason } => self.steer(asker.now, |it| it.paused = Some(asker.decision(reason))),
            Action::Resume { .. } => self.steer(asker.now, |it| it.paused = None),
            Action::Quarantine { select, reason } => self.quarantine(select, asker.decision(reason)),
            Action::AcceptGap { topic, partition, reason } => {
                self.accept_gap(topic, *partition, asker.decision(reason))
            }
            Action::AllowFlood { r#for, .. } => self.allow_flood(*r#for, asker.now),
        }
    }

    fn note(&mut self, select: &Select, asker: &Asker<'_>) -> Applied {
        let rows = self.select(select)?;
        let steps = State::ALL.map(|state| asker.step(state, None));
        rows.iter().for_each(|&row| self.cases.edit(row, |case| case.step(steps[case.state as usize].clone())));
        Ok(rows.len())
    }

    fn verify(&mut self, select: &Select, asker: &Asker<'_>) -> Applied {
        let mut rows = self.select(select)?;
        let is_delivered =
            |row: &Row| self.cases.get(*row).state == State::Replayed && self.cases.get(*row).is_settled();
        let undelivered = rows.iter().map(|&row| self.cases.get(row)).find(|case| !case.is_settled());
        if let Some(case) = undelivered.filter(|_| select.ids.is_some()) {
            return Err(format!("{} is {} with no delivery reported; replay it first", case.id, word(case.state)));
        }
        rows.retain(is_delivered);
        if rows.is_empty() {
            return Err("no selected case is replayed with a reported delivery; only those can be verified".into());
        }
        let (verified, closed) = (asker.step(State::Verified, None), asker.step(State::Closed, None));
        rows.iter().for_each(|&row| self.verified(row, verified.clone(), closed.clone()));
        Ok(rows.len())
    }

    fn close_by_decision(&mut self, select: &Select, outcome: Outcome, asker: &Asker<'_>) -> Applied {
        if matches!(outcome, Outcome::Recovered | Outcome::Delivered) {
            return Err(format!("`{}` takes a delivery; use cases.verify, or another outcome", word(outcome)));
        }
        let mut rows = self.select(select)?;
        rows.retain(|&row| self.cases.get(row).state != State::Closed);
        if rows.is_empty() {
            return Err("every selected case is already closed".into());
        }
        for case in rows.iter().map(|&row| self.cases.get(row)) {
            match case.claim.as_ref().filter(|claim| !claim.written).map(|claim| &claim.plan) {
                Some(Some(plan)) => return Err(format!("plan {plan} has claimed {}; cancel the plan first", case.id)),
                Some(None) => return Err(format!("{} is draining, and closes when it is delivered", case.id)),
                None => {}
            }
        }
        let step = asker.step(State::Closed, None);
        rows.iter().for_each(|&row| self.close(row, outcome, step.clone()));
        Ok(rows.len())
    }

    /// The selected cases, in the order in which they opened. Never empty.
    pub(super) fn select(&self, select: &Select) -> Result<Vec<Row>, String> {
        let filter = select.filter(&self.site.layout.secret)?;
        if let Some(unknown) = select.ids.iter().flatten().filter(|id| self.cases.find(id).is_none()).min() {
            return Err(format!("there is no case {unknown}; check the id"));
        }
        let mut rows: Vec<_> = match select.ids.as_ref().filter(|_| select.ranges.is_none()) {
            Some(ids) => ids.iter().filter_map(|id| self.cases.find(id)).collect(),
            None => self.cases.iter().map(|(row, _)| row).collect(),
        };
        rows.retain(|&row| filter.matches(self.cases.get(row)));
        rows.sort_unstable();
        if rows.is_empty() { Err("the selection matches no case".into()) } else { Ok(rows) }
    }
}

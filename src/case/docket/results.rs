//! What owners and the redrive worker report, and the claims that it ends.

use std::sync::Arc;

use super::cases::Row;
use super::intake::INQUEST;
use super::{Docket, Event};
use crate::case::plan::{Destination, PlanState};
use crate::case::{Claim, Outcome, Plan, State, Step};
use crate::model::format::{self, FormatError};
use crate::model::report::{ChainId, Refusal, Replayed, Report, Reports};
use crate::model::{Name, Record, Side, Time};
use crate::topology::Verify;

/// The stop rule looks at this many of a plan's latest results.
const STOP_WINDOW: usize = 100;

impl Docket {
    /// Applies one record of the reports topic. The dead letters written before it must be in already.
    pub fn reports(&mut self, record: &Record, now: Time) -> Result<(), FormatError> {
        self.checkpoint.reports = record.offset + 1;
        let Reports { reports, .. } = match format::decode(record.value.as_deref().unwrap_or_default()) {
            Ok(batch) => batch,
            Err(error) => return self.ignore(Side::Reports, record.offset, error),
        };
        for report in reports {
            match report {
                Report::Replay { id, round, result, .. } => {
                    // Any other round was ended by an earlier report.
                    let row = self.cases.find(&id).filter(|&row| self.cases.get(row).round == round);
                    if let Some((row, claim)) = row.and_then(|row| Some((row, self.cases.get(row).claim.clone()?))) {
                        self.replayed(row, claim, result, now);
                    }
                }
                Report::Overtaken { chain, before } => self.overtaken(&chain, before),
                Report::Released { chain, before } => self.confirm_release(&chain, before),
                Report::Withdrawn { plan } => self.withdrawn(&plan, now),
                Report::Gap { partition, gap } => self.gap_found(partition, gap, now),
                Report::Synced { .. } => {}
            }
        }
        Ok(())
    }

    fn replayed(&mut self, row: Row, claim: Claim, result: Replayed, now: Time) {
        let is_follower = self.cases.get(row).state == State::Held;
        let step =
            |state| Arc::new(Step { state, at: now, actor: INQUEST.clone(), command: None, plan: claim.plan.clone() });
        match &result {
            Replayed::Deferred | Replayed::Unchecked => return,
            Replayed::Written if claim.written => return,
            Replayed::Written => self.cases.edit(row, |case| {
                case.claim = Some(Claim { written: true, ..claim.clone() });
                case.step(step(State::Replayed));
            }),
            Replayed::Delivered { released } => {
                self.unclaim(row);
                let case = self.cases.get(row);
                if let Some((place, chain)) =
                    case.place.filter(|_| *released).and_then(|it| Some((it, case.chain(it)?)))
                {
                    self.chains.unlink(&chain, place);
                    self.cases.edit(row, |case| case.place = None);
                }
                if !is_follower && !claim.written {
                    self.cases.edit(row, |case| case.step(step(State::Replayed)));
                }
                if is_follower {
                    self.close(row, Outcome::Delivered, step(State::Closed));
                } else if self.site.topology.verify == Verify::Handler {
                    self.verified(row, step(State::Verified), step(State::Closed));
                }
            }
            Replayed::Failed(cause) => {
                self.unclaim(row);
                let mut cause = cause.clone();
                // What an earlier attempt may have done is not undone by a later refusal.
                if let Some(earlier) = &self.cases.get(row).cause {
                    (cause.uncertain, cause.partial) =
                        (cause.uncertain | earlier.uncertain, cause.partial | earlier.partial);
                }
                let cause = self.cases.share(cause);
                self.cases.edit(row, |case| {
                    case.fail(Some(cause));
                    case.step(step(State::Open));
                });
            }
            Replayed::Refused(refusal) => {
                self.unclaim(row);
                self.cases.edit(row, |case| {
                    case.refusal = Some(*refusal);
                    case.overtaken |= *refusal == Refusal::Stale;
                    case.step(step(if is_follower { State::Open } else { State::FixAvailable }));
                });
            }
        }
        self.events.push(Event::Replay(result.word()));
        if let Some(name) = &claim.plan {
            self.count_result(name, &result, is_follower);
        }
    }

    /// Moves the plan's canary along, and applies its stop rule.
    fn count_result(&mut self, name: &Name, result: &Replayed, is_follower: bool) {
        let Some(scheduled) = self.plans.get_mut(name) else { return };
        let (plan, own) = (&mut scheduled.plan, u64::from(!is_follower));
        let progress = &mut plan.progress;
        let has_failed = matches!(result, Replayed::Failed(_));
        match result {
            Replayed::Delivered { .. } => progress.delivered += own,
            Replayed::Failed(_) => progress.failed += own,
            Replayed::Refused(_) => progress.refused += own,
            Replayed::Written | Replayed::Deferred | Replayed::Unchecked => {}
        }
        let has_passed = match plan.terms.destination {
            Destination::Consumer => matches!(result, Replayed::Delivered { .. }),
            Destination::Source => matches!(result, Replayed::Written),
        };
        if has_failed || matches!(result, Replayed::Delivered { .. }) {
            scheduled.recent.truncate(STOP_WINDOW - 1);
            scheduled.recent.push_front(has_failed);
        }

        let failures = if has_failed { scheduled.recent.iter().filter(|&&failed| failed).count() } else { 0 };
        let why = if has_failed && progress.canary_left > 0 {
            Some("its canary failed".to_owned())
        } else {
            (failures as f64 > plan.terms.stop.failure_ratio * STOP_WINDOW as f64)
                .then(|| format!("{failures} of its last {} replays failed", scheduled.recent.len()))
        };
        progress.canary_left -= u32::from(has_passed && progress.canary_left > 0);
        if let Some(why) = why.filter(|_| matches!(plan.state, PlanState::Running | PlanState::Completed)) {
            (plan.state, plan.paused_because) = (PlanState::Paused, Some(why.clone()));
            self.events.push(Event::PlanStopped { plan: name.clone(), why });
        }
        self.changed_plans.insert(name.clone());
    }

    fn overtaken(&mut self, chain: &ChainId, before: u32) {
        let older = self.chains.links(chain).rev().filter(|(place, _)| place.index < before);
        let waiting =
            older.filter(|&(place, row)| self.cases.get(row).place == Some(place) && !self.cases.get(row).is_settled());
        // Marks only rise, so everything before a marked case is marked.
        let rows: Vec<_> = waiting.map(|(_, row)| row).take_while(|&row| !self.cases.get(row).overtaken).collect();
        rows.into_iter().for_each(|row| self.cases.edit(row, |case| case.overtaken = true));
    }

    fn withdrawn(&mut self, name: &Name, now: Time) {
        if self.plans.get(name).is_none_or(|it| it.plan.state != PlanState::Cancelled) {
            return;
        }
        let unsent = Some(Claim { plan: Some(name.clone()), written: false });
        let rows: Vec<_> = self.cases.iter().filter(|(_, case)| case.claim == unsent).map(|(row, _)| row).collect();
        let step = Step {
            state: State::FixAvailable,
            at: now,
            actor: INQUEST.clone(),
            command: None,
            plan: Some(name.clone()),
        };
        let step = Arc::new(step);
        for row in rows {
            self.unclaim(row);
            if self.cases.get(row).state != State::Held {
                self.cases.edit(row, |case| case.step(step.clone()));
            }
        }
    }

    pub(super) fn claim(&mut self, row: Row, plan: Option<Name>) {
        self.count_claim(row, plan.as_ref(), 1);
        self.cases.edit(row, |case| {
            (case.claim, case.round, case.refusal) = (Some(Claim { plan, written: false }), case.round + 1, None);
        });
    }

    /// Call this before the case changes state.
    pub(super) fn unclaim(&mut self, row: Row) {
        self.chains.touch(self.cases.get(row));
        if let Some(claim) = self.cases.edit(row, |case| case.claim.take()) {
            self.count_claim(row, claim.plan.as_ref(), -1);
        }
    }

    fn count_claim(&mut self, row: Row, plan: Option<&Name>, change: i64) {
        let Some(Plan { plan: name, progress, .. }) = plan.and_then(|it| self.plans.get_mut(it)).map(|it| &mut it.plan)
        else {
            return;
        };
        let count =
            if self.cases.get(row).state == State::Held { &mut progress.followers } else { &mut progress.remaining };
        *count = count.saturating_add_signed(change);
        if !self.changed_plans.contains(name) {
            self.changed_plans.insert(name.clone());
        }
    }

    pub(super) fn verified(&mut self, row: Row, verified: Arc<Step>, closed: Arc<Step>) {
        self.cases.edit(row, |case| case.step(verified));
        self.close(row, Outcome::Recovered, closed);
    }

    pub(super) fn close(&mut self, row: Row, outcome: Outcome, step: Arc<Step>) {
        self.unclaim(row);
        self.cases.edit(row, |case| {
            case.outcome = Some(outcome);
            case.step(step);
        });
        self.events.push(Event::Closed(outcome));
    }
}

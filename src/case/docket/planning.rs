//! A plan's life: made, approved, paused, resumed, cancelled, completed.

use std::collections::BTreeSet;
use std::io::Write;

use sha2::{Digest as _, Sha256};

use super::cases::Row;
use super::commands::{Applied, Asker};
use super::{Docket, Scheduled};
use crate::case::journal::{self, Entry, Members};
use crate::case::plan::{Destination, LeftOut, PlanState, Progress, Stale, Terms};
use crate::case::select::Select;
use crate::case::{Plan, State};
use crate::model::failure::is_plain_name;
use crate::model::format::{self, Version};
use crate::model::{CaseId, Digest, Name, word};
use crate::topology::Ordering;

/// Ids of the longest kind still fit the smallest record limit.
const MEMBERS_IN_A_RECORD: usize = 800;
const BLOCKERS_NAMED: usize = 10;

impl Docket {
    pub(super) fn plan(&mut self, name: &Name, select: &Select, terms: Terms, asker: &Asker<'_>) -> Applied {
        self.check_terms(name, &terms)?;
        let (rows, left_out) = self.choose(select, &terms)?;
        let cases = || rows.iter().map(|&row| self.cases.get(row));
        let mut warnings = Vec::new();
        if terms.destination == Destination::Source {
            if cases().any(|case| case.place.is_some_and(|place| place.holds)) {
                return Err("a selected case holds its key, so it cannot go through the source; use `consumer`".into());
            }
            warnings.push("every consumer group of the source topic will see these records again".to_owned());
        }
        warnings.extend(
            terms.handler_version.iter().map(|it| format!("it waits for replicas whose handler reports version {it}")),
        );
        match (cases().filter(|case| case.overtaken).count(), terms.stale) {
            (0, _) => {}
            (count, Stale::Skip) => warnings.push(format!("{count} overtaken by a newer record will be refused")),
            (count, Stale::Replay) => warnings.push(format!("{count} will land after a newer record of their key")),
        }

        let steps = State::ALL.map(|state| asker.step(state, Some(name)));
        for &row in &rows {
            self.cases.edit(row, |case| {
                case.state.steps_to_fix().into_iter().flatten().for_each(|&it| case.step(steps[it as usize].clone()));
            });
        }
        let scheduled = Scheduled::new(Plan {
            version: Version,
            plan: name.clone(),
            state: PlanState::Planned,
            digest: self.digest(name, &terms, &rows),
            cases: rows.len() as u64,
            terms,
            warnings,
            left_out,
            planner: asker.actor(),
            planned_at: asker.now,
            approver: None,
            progress: Progress::default(),
            paused_because: None,
        });
        for (part, rows) in rows.chunks(MEMBERS_IN_A_RECORD).enumerate() {
            let ids: Vec<_> = rows.iter().map(|&row| self.cases.get(row).id.clone()).collect();
            self.store(&Entry::Members(Members { version: Version, plan: name.clone(), part, ids: ids.clone() }));
            self.members.insert((name.clone(), part), ids);
        }
        self.plans.insert(name.clone(), scheduled);
        self.changed_plans.insert(name.clone());
        Ok(rows.len())
    }

    fn check_terms(&self, name: &str, terms: &Terms) -> Result<(), String> {
        let is_under_hold = self.site.topology.ordering == Ordering::Hold;
        Err(if !is_plain_name(name, 64) {
            "a plan's name has 1 to 64 characters of A-Z, a-z, 0-9, `_`, `.` and `-`".into()
        } else if self.plans.contains_key(name) {
            format!("there is already a plan {name}; choose another name")
        } else if terms.rate.records == 0 || terms.rate.bytes == Some(0) {
            "a rate of 0 would never finish; give a rate, and pause the plan to stop it".into()
        } else if !(0.0..=1.0).contains(&terms.stop.failure_ratio) {
            "stop.failure_ratio is a share; write 0.05 for 5%".into()
        } else if terms.handler_version.is_some() && self.site.topology.handler().is_none() {
            "a gate has no handler; leave out `handler_version`".into()
        } else if terms.destination == Destination::Source && is_under_hold {
            "under `ordering: hold` a replay through the source would land behind its followers; use `consumer`".into()
        } else {
            return Ok(());
        })
    }

    /// Held cases are never chosen. They follow the case ahead of them.
    fn choose(&self, select: &Select, terms: &Terms) -> Result<(Vec<Row>, LeftOut), String> {
        let (mut rows, mut left_out, mut blockers) = (Vec::new(), LeftOut::default(), BTreeSet::new());
        for row in self.select(select)? {
            let case = self.cases.get(row);
            // Rows come in the order in which they opened, so a chain's head has been seen by now.
            let blocker = self.blocker(row).filter(|head| rows.binary_search(head).is_err());
            match (blocker, case.state) {
                (Some(head), _) => {
                    left_out.blocked += 1;
                    blockers.insert(head);
                }
                (_, State::Held) => {}
                (_, state) if state.steps_to_fix().is_none() => left_out.taken += 1,
                _ if !terms.include_uncertain && case.cause.as_ref().is_some_and(|it| it.uncertain || it.partial) => {
                    left_out.uncertain += 1;
                }
                _ => rows.push(row),
            }
        }
        left_out.blocked_by = blockers.iter().take(BLOCKERS_NAMED).map(|&row| self.cases.get(row).id.clone()).collect();
        Err(if !rows.is_empty() {
            return Ok((rows, left_out));
        } else if left_out.uncertain > 0 {
            "the selected cases may already have had their effect; check, then set `include_uncertain`".into()
        } else if let Some(head) = left_out.blocked_by.first() {
            format!("the selection is held behind {head}; replay or close that case, and its followers drain")
        } else {
            "the selected cases are already claimed, replayed or closed".into()
        })
    }

    fn digest(&self, name: &str, terms: &Terms, rows: &[Row]) -> Digest {
        let mut hasher = Sha256::new();
        hasher.update(format::encode(&(&self.site.topology.name, name, terms)));
        let mut line = Vec::new();
        for case in rows.iter().map(|&row| self.cases.get(row)) {
            line.clear();
            let _ = write!(line, "\n{} {}", case.id, case.origin.payload_sha256);
            hasher.update(&line);
        }
        Digest(hasher.finalize().into())
    }

    pub(super) fn approve(&mut self, name: &Name, digest: Digest, asker: &Asker<'_>) -> Applied {
        let allows_self = self.site.topology.redrive.self_approval;
        let plan = &self.plan_in(name, &[PlanState::Planned])?.plan;
        if digest != plan.digest {
            return Err(format!(
                "that is not the digest of plan {name}; read the plan again, and approve what it says"
            ));
        }
        if !allows_self && asker.actor().to_lowercase() == plan.planner.to_lowercase() {
            return Err("a plan's author cannot approve it; ask someone else, or set `redrive.self_approval`".into());
        }

        // A case that has moved on since the plan was made is no longer the one that was reviewed.
        let members = self.take_members(name);
        let is_unchanged = |row: &Row| self.cases.get(*row).state == State::FixAvailable;
        let rows: Vec<_> = members.iter().filter_map(|id| self.cases.find(id)).filter(is_unchanged).collect();
        let step = asker.step(State::ReplayApproved, Some(name));
        for &row in &rows {
            self.claim(row, Some(name.clone()));
            self.cases.edit(row, |case| case.step(step.clone()));
            if self.cases.get(row).place.is_some_and(|place| place.holds) {
                self.chains.touch(self.cases.get(row));
            }
        }
        let plan = &mut self.plan_in(name, &[PlanState::Planned])?.plan;
        (plan.state, plan.approver) = (PlanState::Running, Some(asker.actor()));
        plan.left_out.taken += (members.len() - rows.len()) as u64;
        plan.progress.canary_left = plan.terms.canary;
        Ok(rows.len())
    }

    /// A completed plan can be paused too, while held followers still drain under it.
    pub(super) fn pause_plan(&mut self, name: &Name, asker: &Asker<'_>) -> Applied {
        let plan = &mut self.plan_in(name, &self.stoppable(name, &[PlanState::Running, PlanState::Paused]))?.plan;
        (plan.state, plan.paused_because) = (PlanState::Paused, Some(format!("{} paused it", asker.actor())));
        Ok(0)
    }

    pub(super) fn resume_plan(&mut self, name: &Name) -> Applied {
        let scheduled = self.plan_in(name, &[PlanState::Paused, PlanState::Running])?;
        (scheduled.plan.state, scheduled.plan.paused_because) = (PlanState::Running, None);
        scheduled.recent.clear();
        Ok(0)
    }

    /// Its cases stay claimed until the worker reports that none is in flight.
    pub(super) fn cancel_plan(&mut self, name: &Name) -> Applied {
        let states = self.stoppable(name, &[PlanState::Planned, PlanState::Running, PlanState::Paused]);
        self.plan_in(name, &states)?.plan.state = PlanState::Cancelled;
        self.take_members(name);
        Ok(0)
    }

    pub(super) fn complete_plans(&mut self) {
        for name in &self.changed_plans {
            let Some(Scheduled { plan, .. }) = self.plans.get_mut(name) else { continue };
            let is_done = match plan.state {
                PlanState::Running => plan.progress.remaining == 0,
                PlanState::Paused => !plan.progress.has_claims(),
                PlanState::Planned | PlanState::Completed | PlanState::Cancelled => false,
            };
            if is_done {
                (plan.state, plan.paused_because, plan.progress.canary_left) = (PlanState::Completed, None, 0);
            }
        }
    }

    fn stoppable(&self, name: &Name, states: &[PlanState]) -> Vec<PlanState> {
        let is_draining = self.plans.get(name).is_some_and(|it| it.plan.progress.has_claims());
        states.iter().copied().chain(is_draining.then_some(PlanState::Completed)).collect()
    }

    /// The plan, to be changed, if it is in one of `states`.
    fn plan_in(&mut self, name: &Name, states: &[PlanState]) -> Result<&mut Scheduled, String> {
        let scheduled = self.plans.get_mut(name).ok_or_else(|| format!("there is no plan {name:?}; check the name"))?;
        if !states.contains(&scheduled.plan.state) {
            let allowed: Vec<_> = states.iter().map(word).collect();
            return Err(format!(
                "plan {name} is {}, and this needs it {}",
                word(scheduled.plan.state),
                allowed.join(" or ")
            ));
        }
        self.changed_plans.insert(name.clone());
        Ok(scheduled)
    }

    fn take_members(&mut self, name: &Name) -> Vec<CaseId> {
        let parts: Vec<_> = (0..).map_while(|part| self.members.remove(&(name.clone(), part))).collect();
        (0..parts.len()).for_each(|part| self.delete(journal::members_key(name, part)));
        parts.concat()
    }
}

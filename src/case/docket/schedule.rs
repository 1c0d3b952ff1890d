//! An approved plan hands its cases to the worker: first the canary, then a window of the rest at a time.
//!
//! Until then they are its members. That bounds the worker's memory and each transaction, whatever the plan's size.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Docket;
use super::cases::Row;
use super::commands::Asker;
use super::planning::is_about_the_case;
use crate::case::journal::{Entry, Members};
use crate::case::plan::PlanState;
use crate::case::{Claim, Outcome, Plan, State, Step};
use crate::model::business::Field;
use crate::model::format::Version;
use crate::model::report::Refusal;
use crate::model::{CaseId, Name, Partition, Time};

const MEMBERS_IN_A_PART: usize = 2000;
/// How many of a plan's own cases are claimed at once. Its partitions share this equally.
const WINDOW: u64 = 48_000;
/// A canary takes no more of one key, nor more keys.
const CANARY_CASES_OF_A_KEY: usize = 100;
const MOST_CANARY_KEYS: usize = 1000;

/// A plan, and what the controller keeps beside it.
#[derive(Debug)]
pub(super) struct Scheduled {
    pub plan: Plan,
    /// Its latest results since it last started. True is a failure.
    pub recent: VecDeque<bool>,
    /// How many of its own cases are claimed on each partition.
    pub claimed: HashMap<Partition, u64>,
}

impl Scheduled {
    pub fn new(plan: Plan) -> Self {
        Self { plan, recent: VecDeque::new(), claimed: HashMap::default() }
    }
}

impl Docket {
    /// `rows` are in source order.
    pub(super) fn enrol(&mut self, name: &Name, rows: &[Row]) {
        let place = |row| Some(self.cases.id(row)).map(|id| (id.partition, id.generation));
        let runs = rows.chunk_by(|&a, &b| place(a) == place(b)).flat_map(|run| run.chunks(MEMBERS_IN_A_PART));
        let part = |(part, rows): (usize, &[Row])| {
            let (id, offsets) =
                (self.cases.id(rows[0]), rows.iter().map(|&row| self.cases.view(row).own.offset).collect());
            Members {
                version: Version,
                plan: name.clone(),
                part,
                partition: id.partition,
                generation: id.generation,
                offsets,
            }
        };
        runs.enumerate().map(part).collect::<Vec<_>>().into_iter().for_each(|it| self.set_members(it));
    }

    pub(super) fn set_members(&mut self, members: Members) {
        let key = (members.plan.clone(), members.part);
        if members.offsets.is_empty() {
            self.members.remove(&key);
            return self.store(&Entry::MembersGone(key.0, key.1));
        }
        self.store(&Entry::Members(members.clone()));
        self.members.insert(key, members);
    }

    pub(super) fn parts(&self, name: &Name) -> impl Iterator<Item = &Members> + use<'_> {
        self.members.range((name.clone(), 0)..(name.clone(), usize::MAX)).map(|(_, it)| it)
    }

    fn rows_of<'a>(&'a self, part: &'a Members) -> impl Iterator<Item = Row> {
        part.offsets.iter().filter_map(|&offset| self.cases.find(&part.id(offset)))
    }

    pub(super) fn member_rows(&self, name: &Name) -> Vec<Row> {
        self.parts(name).flat_map(|part| self.rows_of(part)).collect()
    }

    /// Gives back the members that a plan has not claimed.
    pub(super) fn dismiss(&mut self, name: &Name) {
        if self.plans[name].plan.reserves() {
            self.member_rows(name).into_iter().for_each(|row| self.cases.reserve(row, false));
        }
        let emptied: Vec<_> = self.parts(name).map(|it| Members { offsets: Vec::new(), ..it.clone() }).collect();
        emptied.into_iter().for_each(|it| self.set_members(it));
        self.changed_plan(name).into_iter().for_each(|it| it.plan.progress.queued = 0);
    }

    /// After loading: what the stored plans and claims imply.
    pub(super) fn rebuild_schedules(&mut self) {
        let reserving = self.plans.values().filter(|it| it.plan.reserves());
        let reserved: Vec<_> = reserving.flat_map(|it| self.member_rows(&it.plan.plan)).collect();
        reserved.into_iter().for_each(|row| self.cases.reserve(row, true));
        for row in self.cases.rows_where(|case| case.claim.is_some() && case.state != State::Held) {
            let plan = self.cases.common(row).claim.as_ref().and_then(|it| self.plans.get_mut(it.plan.as_ref()?));
            plan.into_iter().for_each(|it| *it.claimed.entry(self.cases.id(row).partition).or_default() += 1);
        }
    }

    /// Approves a plan, and returns how many of its cases it still has.
    pub(super) fn start(&mut self, name: &Name, asker: &Asker<'_>) -> usize {
        self.grant(name, asker);
        let (mut rows, plan) = (self.member_rows(name), self.plans[name].plan.clone());
        let mut canary = Vec::new();
        if !plan.is_shadow() {
            // Other plans and commands may have come between the plan and its approval.
            let mut operations = self.operations_sent(&plan.terms);
            let lapse = |row| self.lapse(row, &plan, asker.now).or_else(|| operations.repeats(self.cases.view(row)));
            let lapses: Vec<_> = rows.iter().copied().map(lapse).collect();
            let lapsed: BTreeMap<_, _> = rows.iter().zip(lapses).filter_map(|(&row, why)| Some((row, why?))).collect();
            lapsed.iter().for_each(|(&row, &why)| self.drop_member(name, row, why));
            rows.retain(|row| !lapsed.contains_key(row));
            canary = self.choose_canary(&rows, plan.terms.canary as usize);
            rows.iter().for_each(|&row| self.cases.reserve(row, canary.binary_search(&row).is_err()));
            let kept = |part: &Members| {
                let own = self.rows_of(part).filter(|row| self.cases.is_reserved(*row) && !lapsed.contains_key(row));
                let offsets: Vec<_> = own.map(|row| self.cases.view(row).own.offset).collect();
                (offsets.len() < part.offsets.len()).then(|| Members { offsets, ..part.clone() })
            };
            self.parts(name).filter_map(kept).collect::<Vec<_>>().into_iter().for_each(|it| self.set_members(it));
            self.claim_own(&plan.plan, &canary, true);
        }
        if let Some(progress) = self.changed_plan(name).map(|it| &mut it.plan.progress) {
            (progress.canary_left, progress.canary_out) = (canary.len() as u32, canary.len() as u32);
            progress.queued = (rows.len() - canary.len()) as u64;
        }
        rows.len()
    }

    /// Why a member is no longer the case that was reviewed.
    fn lapse(&self, row: Row, plan: &Plan, now: Time) -> Option<Refusal> {
        let has_moved = self.cases.common(row).state != State::FixAvailable;
        self.taken(row).or(has_moved.then_some(Refusal::Claimed)).or_else(|| self.objection(row, &plan.terms, now))
    }

    fn drop_member(&mut self, name: &Name, row: Row, why: Refusal) {
        if is_about_the_case(why) {
            self.cases.edit(row, |case| case.refusal = Some(why));
        }
        let id = self.cases.id(row);
        if let Some(Scheduled { plan, .. }) = self.changed_plan(name) {
            plan.left_out.entry(why).or_default().add(|| id);
            plan.progress.refused += 1;
        }
    }

    /// Whole keys, taken in turn from each mix of code, message type and tenant. Sorted.
    fn choose_canary(&self, rows: &[Row], keys: usize) -> Vec<Row> {
        let keys = keys.min(MOST_CANARY_KEYS);
        let mut strata = BTreeMap::<_, Vec<Row>>::new();
        for &row in rows {
            let case = self.cases.view(row);
            let business = &case.own.business;
            let stratum = (business.get(Field::Tenant), business.get(Field::MessageType), case.common.code.as_ref());
            let found = strata.entry(stratum).or_default();
            let is_new =
                |found: &[Row]| case.key().is_none() || found.iter().all(|&it| self.cases.view(it).key() != case.key());
            found.extend((found.len() < keys && is_new(found)).then_some(row));
        }
        // A code's first stratum comes before any code's second.
        let mut seen = HashMap::<_, usize>::default();
        let mut turns = Vec::new();
        for ((.., code), found) in &strata {
            let rank = *seen.entry(code).and_modify(|it| *it += 1).or_default();
            turns.extend(found.iter().enumerate().map(|(turn, &row)| (turn, rank, row)));
        }
        turns.sort_unstable();
        let (mut room, mut unkeyed) = (HashMap::default(), HashSet::default());
        for (.., row) in turns {
            match self.cases.view(row).key() {
                _ if room.len() + unkeyed.len() == keys => break,
                // A held key's later cases can lie behind followers, which wait for the canary.
                Some(key) => {
                    _ = room
                        .insert(key, if self.cases.common(row).blocks_its_key() { 1 } else { CANARY_CASES_OF_A_KEY })
                }
                None => _ = unkeyed.insert(row),
            }
        }
        let mut is_chosen = |row: &Row| match self.cases.view(*row).key().map(|key| room.get_mut(&key)) {
            Some(room) => room.is_some_and(|left| std::mem::replace(left, left.saturating_sub(1)) > 0),
            None => unkeyed.contains(row),
        };
        let mut canary: Vec<_> = rows.iter().copied().filter(|row| is_chosen(row)).collect();
        canary.sort_unstable();
        canary
    }

    fn claim_own(&mut self, name: &Name, rows: &[Row], canary: bool) {
        let Some(approval) = self.plans[name].plan.approval.clone() else { return };
        let (command, plan) = (Some(approval.command), Some(name.clone()));
        let approved = Step { state: State::ReplayApproved, at: approval.at, actor: approval.approver, command, plan };
        let step = Arc::new(approved.clone());
        for &row in rows {
            self.claim(row, Claim { plan: approved.plan.clone(), written: false, canary }, Some(step.clone()));
            if self.cases.common(row).place.is_some_and(|place| place.holds) {
                self.chains.touch(self.cases.view(row));
            }
        }
    }

    /// A case of the canary that keeps the plan's gate shut. Closing it in any other way does not open that.
    pub(super) fn unverified_canary(&self, plan: &Plan) -> Option<CaseId> {
        let is_unverified = |id: &&CaseId| {
            self.cases.find(id).is_some_and(|row| self.cases.common(row).outcome != Some(Outcome::Recovered))
        };
        plan.canary_cases.iter().filter(|_| plan.awaits_verification).find(is_unverified).cloned()
    }

    pub(super) fn advance_plans(&mut self, now: Time) {
        let waits = |it: &Plan| it.state == PlanState::Paused && it.paused_because.as_deref() == Some(Plan::UNVERIFIED);
        let live = self.plans.values().map(|it| &it.plan).filter(|it| it.state == PlanState::Running || waits(it));
        for plan in live.filter(|it| !it.is_shadow()).cloned().collect::<Vec<_>>() {
            if waits(&plan) && self.unverified_canary(&plan).is_none() {
                if let Err(why) = self.resume_plan(&plan.plan, now) {
                    self.changed_plan(&plan.plan).into_iter().for_each(|it| it.plan.pause(why.clone()));
                }
            } else if plan.state == PlanState::Running && (plan.progress.canary_out == 0 || plan.size.to_check > 0) {
                self.next_parts(&plan).into_iter().for_each(|part| self.claim_part(&plan, part, now));
            }
        }
    }

    /// One read of a live partition serves the cases that the worker has, so a plan that needs one hands over all.
    fn next_parts(&self, plan: &Plan) -> Vec<Members> {
        if plan.size.to_check > 0 {
            return self.parts(&plan.plan).cloned().collect();
        }
        let mut firsts: Vec<_> = self.parts(&plan.plan).collect();
        firsts.dedup_by_key(|part| &part.partition);
        let (share, claimed) = (WINDOW.div_ceil(firsts.len().max(1) as u64), &self.plans[&plan.plan].claimed);
        firsts.into_iter().filter(|it| claimed.get(&it.partition).is_none_or(|&count| count < share)).cloned().collect()
    }

    fn claim_part(&mut self, plan: &Plan, part: Members, now: Time) {
        let mut rows: Vec<_> = self.rows_of(&part).collect();
        rows.retain(|&row| {
            self.cases.reserve(row, false);
            self.lapse(row, plan, now).inspect(|&why| self.drop_member(&plan.plan, row, why)).is_none()
        });
        self.claim_own(&plan.plan, &rows, false);
        if let Some(progress) = self.changed_plan(&plan.plan).map(|it| &mut it.plan.progress) {
            progress.queued = progress.queued.saturating_sub(part.offsets.len() as u64);
        }
        self.set_members(Members { offsets: Vec::new(), ..part });
    }

    pub(super) fn complete_plans(&mut self) {
        for name in &self.changed_plans {
            let Some(Scheduled { plan, .. }) = self.plans.get_mut(name) else { continue };
            let is_done = match plan.state {
                PlanState::Running => !plan.progress.has_own_cases(),
                PlanState::Paused => !plan.progress.has_claims(),
                PlanState::Planned | PlanState::Completed | PlanState::Cancelled => false,
            };
            if is_done {
                (plan.state, plan.paused_because, plan.awaits_verification) = (PlanState::Completed, None, false);
                plan.progress.canary_left = 0;
            }
        }
    }
}

//! What a case needs next, by when, and how far up the list that puts it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::split::Particulars;
use super::{Case, State};
use crate::model::Time;
use crate::topology::tiers::{ESCALATION, Tier};
use crate::topology::{Topology, Verify};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Objective {
    Acknowledge,
    Explain,
    Decide,
    Restore,
    Verify,
    /// The record's own deadline.
    Business,
}

/// In the order of [`Tier::limits`].
const OF_A_TIER: [Objective; 4] = [Objective::Acknowledge, Objective::Explain, Objective::Decide, Objective::Restore];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Due {
    pub at: Time,
    pub objective: Objective,
}

/// The topology's objectives at one moment.
#[derive(Debug)]
pub struct Urgency<'a> {
    pub topology: &'a Topology,
    pub now: Time,
    /// For each tier and objective: cases that opened before this have missed it.
    cutoffs: Vec<[Time; 4]>,
}

/// Which cases of one common half are overdue.
#[derive(Clone, Copy, Debug)]
pub struct Lateness {
    opened_before: Time,
    deadline_before: Time,
}

impl Lateness {
    pub fn covers(self, own: &Particulars) -> bool {
        self.covers_at(own.opened_at, own.business.deadline().unwrap_or(Time(i64::MAX)))
    }

    pub fn covers_at(self, opened_at: Time, deadline: Time) -> bool {
        opened_at < self.opened_before || deadline < self.deadline_before
    }
}

impl<'a> Urgency<'a> {
    pub fn new(topology: &'a Topology, now: Time) -> Self {
        let cutoffs = |tier: &Tier| tier.limits.map(|limit| limit.map_or(Time(i64::MIN), |it| cutoff(tier, it, now)));
        Self { topology, now, cutoffs: topology.tiers.iter().map(cutoffs).collect() }
    }

    /// The nearest deadline that a case like `common` has still to meet.
    pub fn due(&self, common: &Case, opened_at: Time, business: Option<Time>) -> Option<Due> {
        let of_tier = self.unmet(common).filter_map(|(rank, objective)| {
            let tier = &self.topology.tiers[rank];
            Some(Due { at: tier.deadline(opened_at, tier.limits[objective as usize]?), objective })
        });
        let verify = self.verify_by(common).map(|at| Due { at, objective: Objective::Verify });
        let business = business.filter(|_| common.state != State::Closed);
        of_tier.chain(verify).chain(business.map(|at| Due { at, objective: Objective::Business })).min()
    }

    /// The same as a [`Self::due`] in the past, with no calendar to consult for each case.
    pub fn lateness(&self, common: &Case) -> Lateness {
        let missed = self.unmet(common).map(|(rank, objective)| self.cutoffs[rank][objective as usize]);
        let unverified = self.verify_by(common).filter(|&at| at < self.now).map(|_| Time(i64::MAX));
        Lateness {
            opened_before: missed.chain(unverified).max().unwrap_or(Time(i64::MIN)),
            deadline_before: if common.state == State::Closed { Time(i64::MIN) } else { self.now },
        }
    }

    /// 1 comes first. It is the tier's place in the list, less one for each escalation.
    pub fn priority(&self, common: &Case, opened_at: Time) -> Option<u32> {
        let (tiers, rank) = (&self.topology.tiers, self.rank(common));
        let period = rank.map_or(ESCALATION, |rank| tiers[rank].escalate_after);
        let escalations = ((self.now - opened_at).as_millis() / period.as_millis()) as usize;
        (common.state != State::Closed).then(|| rank.unwrap_or(tiers.len()).saturating_sub(escalations) as u32 + 1)
    }

    pub fn done_when(&self) -> &'static str {
        match self.topology.verify {
            Verify::Manual => "each is replayed and verified by command, or closed by a person",
            Verify::Handler => "each is accepted on replay, or closed by a person",
            Verify::Probe => "each is replayed and confirmed by the probe, or closed by a person",
        }
    }

    fn rank(&self, common: &Case) -> Option<usize> {
        self.topology.tiers.iter().position(|it| Some(&it.name) == common.triage.tier.as_ref())
    }

    fn unmet(&self, common: &Case) -> impl Iterator<Item = (usize, Objective)> {
        let is_unmet = |objective: &Objective| match (objective, common.state) {
            (_, State::Closed) => false,
            (Objective::Acknowledge, State::Open | State::Classified) => !common.triage.acknowledged,
            (Objective::Explain, State::Open) | (Objective::Decide, State::Open | State::Classified) => true,
            (objective, _) => *objective == Objective::Restore,
        };
        let rank = self.rank(common);
        OF_A_TIER.into_iter().filter(is_unmet).filter_map(move |objective| Some((rank?, objective)))
    }

    fn verify_by(&self, common: &Case) -> Option<Time> {
        Some(common.changed_at.filter(|_| common.state == State::Replayed)? + self.topology.redrive.verify_within.0)
    }
}

/// What has to happen next, most basic first, so that a group shows the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Assign,
    Acknowledge,
    Classify,
    Fix,
    Review,
    /// A plan has refused it: close it, repair it, or lift the exclusion.
    Decide,
    Replay,
    Verify,
    Wait,
    Nothing,
}

impl Next {
    pub fn of(case: &Case) -> Self {
        match case.state {
            State::Open | State::Classified if case.triage.owner.is_none() => Self::Assign,
            State::Open | State::Classified if !case.triage.acknowledged => Self::Acknowledge,
            State::Open => Self::Classify,
            State::Classified | State::FixAvailable if case.awaits_review() => Self::Review,
            State::Classified => Self::Fix,
            State::FixAvailable if case.refusal.is_some() => Self::Decide,
            State::FixAvailable => Self::Replay,
            State::Replayed | State::Verified => Self::Verify,
            State::ReplayApproved | State::Held => Self::Wait,
            State::Closed => Self::Nothing,
        }
    }
}

/// The first moment at which a case could have opened and not be past `limit` now.
fn cutoff(tier: &Tier, limit: Duration, now: Time) -> Time {
    let (mut late, mut in_time) = (0, now.0);
    while in_time - late > 1 {
        let middle = late.midpoint(in_time);
        *if tier.deadline(Time(middle), limit) < now { &mut late } else { &mut in_time } = middle;
    }
    Time(in_time)
}

//! Each key's unsettled cases in order: which are released, and which held ones may drain.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;

use super::Docket;
use super::cases::{Cases, Row};
use crate::case::journal::{self, Entry, Release};
use crate::case::plan::PlanState;
use crate::case::{Case, State};
use crate::model::format::Version;
use crate::model::report::ChainId;
use crate::model::{Name, Place, Time};

/// How many followers of one key are claimed at a time. If the one ahead fails, each is written again.
const LOOKAHEAD: usize = 10_000;
/// A drain is behind if its chain is no shorter after this long.
const DRAIN_REVIEW: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Chains {
    links: HashMap<ChainId, VecDeque<(Place, Row)>>,
    drains: HashMap<ChainId, Drain>,
    /// Releases that the owner has not confirmed.
    releases: HashMap<ChainId, u32>,
    touched: BTreeSet<ChainId>,
}

#[derive(Debug)]
struct Drain {
    /// The plan whose rate the followers go at.
    plan: Option<Name>,
    reviewed: (Time, usize),
    is_behind: bool,
}

impl Chains {
    pub fn load_release(&mut self, release: Release) {
        match release.before {
            0 => self.releases.remove(&release.chain),
            before => self.releases.insert(release.chain, before),
        };
    }

    pub fn rebuild(&mut self, cases: &Cases) {
        for (row, case) in cases.iter() {
            for &place in case.place.iter().chain(&case.spare_places) {
                self.link(case, place, row);
            }
        }
        self.links.values_mut().for_each(|links| links.make_contiguous().sort_by_key(|(place, _)| place.index));
    }

    pub fn link(&mut self, case: &Case, place: Place, row: Row) {
        let Some(chain) = case.chain(place) else { return };
        // A failed case that merely joins a chain frees nothing and claims nothing.
        if case.state == State::Held || case.place != Some(place) || case.claim.is_some() {
            self.touched.insert(chain.clone());
        }
        self.links.entry(chain).or_insert_with(|| VecDeque::with_capacity(1)).push_back((place, row));
    }

    /// Forgets a place that the owner has already moved past.
    pub fn unlink(&mut self, chain: &ChainId, place: Place) {
        let Some(links) = self.links.get_mut(chain) else { return };
        if let Ok(index) = links.binary_search_by_key(&place.index, |(it, _)| it.index) {
            links.remove(index);
        }
    }

    pub fn touch(&mut self, case: &Case) {
        self.touched.extend(case.place.and_then(|place| case.chain(place)));
    }

    pub fn links(&self, chain: &ChainId) -> impl DoubleEndedIterator<Item = (Place, Row)> {
        self.links.get(chain).into_iter().flatten().copied()
    }

    pub fn falling_behind(&self) -> usize {
        self.drains.values().filter(|drain| drain.is_behind).count()
    }
}

impl Docket {
    pub(super) fn advance_chains(&mut self, now: Time) {
        for chain in std::mem::take(&mut self.chains.touched) {
            self.release_settled(&chain);
            match self.chains.links.get(&chain).and_then(VecDeque::front) {
                Some((place, _)) if place.holds => self.claim_followers(&chain, now),
                Some(_) => {}
                None => {
                    self.chains.links.remove(&chain);
                    self.chains.drains.remove(&chain);
                }
            }
        }
    }

    fn release_settled(&mut self, chain: &ChainId) {
        let Some(links) = self.chains.links.get_mut(chain) else { return };
        let mut before = None;
        while let Some(&(place, row)) = links.front() {
            let case = self.cases.get(row);
            if case.place == Some(place) && !case.is_settled() {
                break;
            }
            self.cases.edit(row, |case| {
                case.place.take_if(|it| *it == place);
                case.spare_places.retain(|it| *it != place);
            });
            links.pop_front();
            before = Some(place.index + 1);
        }
        if let Some(before) = before {
            self.chains.releases.insert(chain.clone(), before);
            self.store(&Entry::Release(Release { version: Version, chain: chain.clone(), before }));
        }
    }

    pub(super) fn confirm_release(&mut self, chain: &ChainId, before: u32) {
        if self.chains.releases.get(chain).is_some_and(|&asked| asked <= before) {
            self.chains.releases.remove(chain);
            self.delete(journal::release_key(chain));
        }
    }

    /// Claims the held cases that have only claimed ones ahead, and frees those that no longer do.
    fn claim_followers(&mut self, chain: &ChainId, now: Time) {
        let is_cancelled = |name: &Name| self.plans.get(name).is_some_and(|it| it.plan.state == PlanState::Cancelled);
        let mut plan = self.chains.drains.get(chain).and_then(|it| it.plan.clone()).filter(|it| !is_cancelled(it));
        let (mut claim, mut free, mut is_blocked) = (Vec::new(), Vec::new(), false);
        let mut moving = 0;
        for (place, row) in self.chains.links(chain).take(LOOKAHEAD) {
            let case = self.cases.get(row);
            let is_held = case.state == State::Held && case.place == Some(place);
            match (case.claim.as_ref().filter(|_| case.place == Some(place)), is_blocked) {
                (Some(_), true) if is_held => free.push(row),
                (_, true) => break,
                // They stay claimed until the worker has withdrawn from the plan.
                (Some(ahead), false) if ahead.plan.as_ref().is_some_and(is_cancelled) => break,
                (Some(ahead), false) => plan.clone_from(&ahead.plan),
                (None, false) if is_held => claim.push((row, plan.clone())),
                (None, false) => is_blocked = true,
            }
            moving += usize::from(!is_blocked);
        }
        free.into_iter().for_each(|row| self.unclaim(row));
        claim.into_iter().for_each(|(row, plan)| self.claim(row, plan));

        if moving == 0 {
            self.chains.drains.remove(chain);
            return;
        }
        let length = self.chains.links.get(chain).map_or(0, VecDeque::len);
        let fresh = Drain { plan: None, reviewed: (now, length), is_behind: false };
        let drain = self.chains.drains.entry(chain.clone()).or_insert(fresh);
        drain.plan = plan;
        if now - drain.reviewed.0 >= DRAIN_REVIEW {
            (drain.is_behind, drain.reviewed) = (length >= drain.reviewed.1, (now, length));
        }
    }

    /// The unclaimed failed case that `row` waits behind: for a held case the chain's head, otherwise the nearest.
    pub(super) fn blocker(&self, row: Row) -> Option<Row> {
        let case = self.cases.get(row);
        let place = case.place.filter(|place| place.holds)?;
        let links = self.chains.links.get(&case.chain(place)?)?;
        let ahead = links.partition_point(|(it, _)| it.index < place.index);
        let ahead = links.range(..if case.state == State::Held { ahead.min(1) } else { ahead });
        ahead
            .rev()
            .map(|&(_, row)| row)
            .find(|&it| self.cases.get(it).blocks_its_key() && case.waits_behind(self.cases.get(it)))
    }
}

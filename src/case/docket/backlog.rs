//! What is waiting, for whom, and at what cost.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::Docket;
use crate::case::split::Halves;
use crate::case::tally::Sums;
use crate::case::urgency::Urgency;
use crate::case::{Case, State};
use crate::model::business::{Business, Field};
use crate::model::{Class, Code, Name, Time};

/// Past this many message types, or owners, the rest count as `other`.
const MOST_LABELS: usize = 50;

/// The backlog at one moment.
#[derive(Debug, Default)]
pub struct Backlog {
    pub by_state: [u64; State::ALL.len()],
    pub oldest_open: Option<Time>,
    /// Keys whose held records arrive faster than they drain.
    pub drains_behind: usize,
    pub drains_stopped: bool,
    /// As of the last review.
    pub segments: BTreeMap<Segment, Waiting>,
}

/// What alerts are told apart and routed by. What is not known, or not public, is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment {
    pub message_type: Name,
    pub tier: Name,
    pub owner: Name,
}

#[derive(Debug, Default)]
pub struct Waiting {
    pub sums: Sums,
    pub unowned: u64,
    /// Distinct values of `entity_id`, or else of `operation_id`, or else distinct keys.
    pub entities: u64,
    pub oldest_untouched: Option<Time>,
    pub oldest_unclassified: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Arrival {
    pub segment: Segment,
    pub class: Option<Class>,
    pub source: Name,
    pub schema_version: Option<u32>,
    pub dependency: Option<Code>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    Acknowledged,
    Classified,
    Closed,
}

impl Milestone {
    /// Which of them a failed case has behind it.
    pub(super) fn reached(case: &Case) -> [(Self, bool); 3] {
        let has_failed = case.cause.is_some();
        let is_taken_up = case.triage.acknowledged || !matches!(case.state, State::Open | State::Classified);
        [
            (Self::Acknowledged, is_taken_up),
            (Self::Classified, case.state != State::Open),
            (Self::Closed, case.state == State::Closed),
        ]
        .map(|(milestone, is_reached)| (milestone, has_failed && is_reached))
    }
}

/// Gives out the names in segments, of which there may be only so many.
#[derive(Debug, Default)]
pub(super) struct Labels([Vec<Name>; 3]);

impl Labels {
    pub fn segment(&mut self, case: &Case, business: &Business) -> Segment {
        let texts = [business.public(Field::MessageType), case.triage.tier.as_deref(), case.triage.owner.as_deref()];
        let [message_type, tier, owner] =
            std::array::from_fn(|index| self.label(index, texts[index].unwrap_or_default()));
        Segment { message_type, tier, owner }
    }

    fn label(&mut self, index: usize, text: &str) -> Name {
        let known = &mut self.0[index];
        let find = |known: &[Name], text: &str| known.iter().find(|it| ***it == *text).cloned();
        find(known, text).unwrap_or_else(|| {
            let text = if known.len() < MOST_LABELS || text.is_empty() { text } else { "other" };
            find(known, text).unwrap_or_else(|| {
                known.push(text.into());
                known[known.len() - 1].clone()
            })
        })
    }
}

impl Docket {
    pub fn backlog(&mut self) -> &Backlog {
        self.backlog.by_state = State::ALL.map(|state| self.cases.count(state));
        self.backlog.oldest_open = self.cases.oldest_open();
        self.backlog.drains_behind = self.chains.falling_behind();
        self.backlog.drains_stopped = self.steering.drains_stopped.is_some();
        &self.backlog
    }

    pub(super) fn count_waiting(&mut self, now: Time) {
        let urgency = Urgency::new(&self.site.topology, now);
        let mut segments = HashMap::<_, (Waiting, Vec<u64>)>::default();
        for (row, lateness) in self.cases.scan(|case| (case.state != State::Closed).then(|| urgency.lateness(case))) {
            let case @ Halves { common, own } = self.cases.view(row);
            let (waiting, entities) = segments.entry(self.labels.segment(common, &own.business)).or_default();
            waiting.sums.add(own, lateness, now);
            waiting.unowned += u64::from(common.is_unowned());
            let oldest = [&mut waiting.oldest_untouched, &mut waiting.oldest_unclassified];
            for (oldest, _) in
                oldest.into_iter().zip(Milestone::reached(common)).filter(|(_, it)| common.cause.is_some() && !it.1)
            {
                *oldest = Some(oldest.map_or(own.opened_at, |it| it.min(own.opened_at)));
            }
            let entity = own.business.get(Field::EntityId).or_else(|| own.business.get(Field::OperationId));
            let key = entity.is_none().then(|| case.key().ok_or(row));
            entities.push(FixedState::default().hash_one((entity, key)));
        }
        let counted = |(segment, (waiting, mut entities)): (Segment, (Waiting, Vec<u64>))| {
            entities.sort_unstable();
            entities.dedup();
            (segment, Waiting { entities: entities.len() as u64, ..waiting })
        };
        self.backlog.segments = segments.into_iter().map(counted).collect();
    }
}

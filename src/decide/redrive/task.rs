//! A claimed case on its way, and the run that it belongs to.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::pace::Pace;
use super::{LiveCheck, RunName};
use crate::case::plan::{Destination, PlanState, Rate, Stale};
use crate::case::{Case, Evidence, Origin, Plan, State};
use crate::model::{CaseId, KeyHash, Partition, Place, Record};

#[derive(Debug)]
pub(super) struct Task {
    pub run: RunName,
    pub round: u32,
    pub key: Option<KeyHash>,
    pub place: Option<Place>,
    pub origin: Origin,
    pub evidence: Evidence,
    pub is_follower: bool,
    pub is_overtaken: bool,
    /// Its owner has no chain for it.
    pub needs_check: bool,
    pub phase: Phase,
}

#[derive(Debug)]
pub(super) enum Phase {
    Gone,
    Unloaded,
    Loaded(Box<Record>),
    /// It is refused when its turn comes, so that the records of its key before it still go.
    Unreadable,
    Sent {
        send: u64,
        record: Box<Record>,
    },
    Done {
        was_tried: bool,
    },
}

impl Task {
    pub fn of(case: &Case) -> Option<Self> {
        Some(Self {
            run: case.claim.as_ref().filter(|claim| !claim.written)?.plan.clone(),
            round: case.round,
            key: case.key_hash,
            place: case.place,
            origin: case.origin,
            evidence: case.evidence,
            is_follower: case.state == State::Held,
            is_overtaken: case.overtaken,
            needs_check: case.place.is_none(),
            phase: Phase::Gone,
        })
    }

    pub fn holds(&self) -> bool {
        self.place.is_some_and(|place| place.holds)
    }
}

/// The tasks of one plan.
#[derive(Debug, Default)]
pub(super) struct Run {
    plan: Option<Plan>,
    is_drains: bool,
    pub pace: Pace,
    pub queues: BTreeMap<Partition, Queue>,
    /// Its own cases that were sent, and that the plan's record does not count yet.
    pub tried: u64,
    /// Keys whose replay failed. Their later cases would only overtake it.
    pub stopped_keys: HashSet<KeyHash>,
    /// An earlier worker may have sent some of it.
    pub is_inherited: bool,
    pub is_withdrawn: bool,
    /// Rotates which partition is served first.
    pub rounds: usize,
}

/// One run's unfinished tasks on one source partition. Evidence order is source order.
#[derive(Debug, Default)]
pub(super) struct Queue {
    pub unloaded: BTreeMap<Evidence, CaseId>,
    pub loaded: BTreeMap<Evidence, CaseId>,
    pub loaded_bytes: usize,
    pub sent: usize,
    pub sent_bytes: usize,
    pub sent_by_key: HashMap<KeyHash, usize>,
    pub check: Option<LiveCheck>,
}

impl Run {
    pub fn drains(rate: u32) -> Self {
        Self { is_drains: true, pace: Pace::new(Rate { records: rate.into(), bytes: None }), ..Self::default() }
    }

    pub fn follow(&mut self, plan: Plan) {
        if self.plan.as_ref().is_none_or(|known| known.terms.rate != plan.terms.rate) {
            self.pace = Pace::new(plan.terms.rate);
        }
        if !plan.progress.has_claims() {
            self.stopped_keys = HashSet::default();
        }
        self.plan = Some(plan);
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    /// Followers go on draining after their plan's own cases are done.
    pub fn is_running(&self) -> bool {
        self.is_drains || self.plan().is_some_and(|it| matches!(it.state, PlanState::Running | PlanState::Completed))
    }

    pub fn goes_through_source(&self) -> bool {
        self.plan().is_some_and(|it| it.terms.destination == Destination::Source)
    }

    pub fn allows_stale(&self) -> bool {
        self.plan().is_some_and(|it| it.terms.stale == Stale::Replay)
    }

    /// While the canary is out: how many more of the plan's own cases may join it.
    pub fn canary_room(&self) -> Option<u64> {
        let left = self.plan()?.progress.canary_left;
        (left > 0).then(|| u64::from(left).saturating_sub(self.tried))
    }

    /// The one place where a task moves, so that the queues and counts cannot drift from it.
    pub fn set_phase(&mut self, id: &CaseId, task: &mut Task, phase: Phase) {
        let was_tried = |phase: &Phase| matches!(phase, Phase::Sent { .. } | Phase::Done { was_tried: true });
        if !task.is_follower {
            self.tried = self.tried + u64::from(was_tried(&phase)) - u64::from(was_tried(&task.phase));
        }
        let queue = self.queues.entry(id.partition.clone()).or_default();
        match std::mem::replace(&mut task.phase, phase) {
            Phase::Unloaded => _ = queue.unloaded.remove(&task.evidence),
            Phase::Unreadable => _ = queue.loaded.remove(&task.evidence),
            Phase::Loaded(record) => {
                queue.loaded.remove(&task.evidence);
                queue.loaded_bytes -= record.size();
            }
            Phase::Sent { record, .. } => {
                (queue.sent, queue.sent_bytes) = (queue.sent - 1, queue.sent_bytes - record.size());
                if let Some(key) = task.key
                    && queue.sent_by_key.get_mut(&key).is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
                {
                    queue.sent_by_key.remove(&key);
                }
            }
            Phase::Gone | Phase::Done { .. } => {}
        }
        match &task.phase {
            Phase::Unloaded => _ = queue.unloaded.insert(task.evidence, id.clone()),
            Phase::Unreadable => _ = queue.loaded.insert(task.evidence, id.clone()),
            Phase::Loaded(record) => {
                queue.loaded.insert(task.evidence, id.clone());
                queue.loaded_bytes += record.size();
            }
            Phase::Sent { record, .. } => {
                (queue.sent, queue.sent_bytes) = (queue.sent + 1, queue.sent_bytes + record.size());
                task.key.into_iter().for_each(|key| *queue.sent_by_key.entry(key).or_default() += 1);
            }
            Phase::Gone | Phase::Done { .. } => {}
        }
        if queue.unloaded.is_empty() && queue.loaded.is_empty() && queue.sent == 0 {
            self.queues.remove(&id.partition);
        }
    }
}

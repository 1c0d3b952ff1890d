//! A claimed case on its way, and the run that it belongs to.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::pace::Pace;
use super::{LiveCheck, RunName};
use crate::case::errand::Exhibit;
use crate::case::plan::{Destination, Doubts, PlanState, Rate, Stale, Terms};
use crate::case::{Case, Plan, State};
use crate::model::report::Refusal;
use crate::model::{CaseId, KeyHash, Partition, Place, Record, Time};

#[derive(Debug)]
pub(super) struct Task {
    pub run: RunName,
    pub round: u32,
    pub place: Option<Place>,
    /// Where its first dead letter is, which gives its turn.
    pub evidence: (i32, i64),
    pub exhibit: Exhibit,
    pub bytes: u32,
    /// How many partitions its source had.
    pub partitions: i32,
    pub doubts: Doubts,
    pub is_follower: bool,
    pub is_canary: bool,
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
    Barred(Refusal),
    Sent {
        send: u64,
        record: Box<Record>,
    },
    Done {
        was_tried: bool,
        has_failed: bool,
    },
}

impl Task {
    pub fn of(case: &Case) -> Option<Self> {
        let claim = case.claim.as_ref().filter(|claim| !claim.written)?;
        Some(Self {
            run: claim.plan.clone(),
            round: case.round,
            place: case.place,
            evidence: (case.evidence.partition, case.evidence.offset),
            // Nobody approves a follower, so no repair may go in its place.
            exhibit: if case.state == State::Held { Exhibit::original(case) } else { Exhibit::current(case) },
            bytes: case.origin.bytes,
            partitions: case.origin.partitions,
            doubts: Doubts::of(case, case.business.deadline()),
            is_follower: case.state == State::Held,
            is_canary: claim.canary,
            needs_check: case.place.is_none(),
            phase: Phase::Gone,
        })
    }

    pub fn key(&self) -> Option<KeyHash> {
        self.exhibit.key
    }

    pub fn holds(&self) -> bool {
        self.place.is_some_and(|place| place.holds)
    }
}

/// The tasks of one plan.
#[derive(Debug, Default)]
pub(super) struct Run {
    plan: Option<Plan>,
    /// It is the run of the drains, and they are not stopped.
    pub is_draining: bool,
    /// A stop rule has tripped, and the controller has until then to pause the plan.
    pub tripped_until: Time,
    /// It has not sent since it was last started.
    pub is_fresh: bool,
    pub pace: Pace,
    pub queues: BTreeMap<Partition, Queue>,
    /// Its own cases that were sent, and that the plan's record does not count yet.
    pub tried: u64,
    /// Its results that the controller has not applied yet, and the failures among them.
    pub unconfirmed: u64,
    unconfirmed_failures: u64,
    /// When its loaded records were last dropped, so that the probe is asked again.
    pub unloaded_at: Time,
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
    pub unloaded: BTreeMap<(i32, i64), CaseId>,
    pub loaded: BTreeMap<(i32, i64), CaseId>,
    pub loaded_bytes: usize,
    pub sent: usize,
    pub sent_bytes: usize,
    pub sent_by_key: HashMap<KeyHash, usize>,
    pub check: Option<LiveCheck>,
}

impl Run {
    pub fn drains(records: u64) -> Self {
        Self { is_draining: true, pace: Pace::new(Rate { records, bytes: None }), ..Self::default() }
    }

    pub fn follow(&mut self, plan: Plan) {
        if self.plan.as_ref().is_none_or(|known| known.rate() != plan.rate()) {
            let ramp = self.pace.ramp;
            self.pace = Pace::new(plan.rate());
            self.pace.ramp = ramp;
        }
        self.is_fresh |= !self.is_running();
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
        self.is_draining || self.plan().is_some_and(|it| matches!(it.state, PlanState::Running | PlanState::Completed))
    }

    /// Whether it may send now. It does not wait for the controller to see that it should not.
    pub fn may_send(&self, now: Time) -> bool {
        let stop = self.plan().map(|it| it.terms.stop).unwrap_or_default();
        let has_expired = self.plan().is_some_and(|it| it.expires_at <= now && it.progress.has_own_cases());
        self.is_running()
            && now >= self.tripped_until
            && !has_expired
            && !stop.is_tripped_by(self.unconfirmed_failures as usize)
    }

    pub fn goes_through_source(&self) -> bool {
        self.plan().is_some_and(|it| it.terms.destination == Destination::Source)
    }

    pub fn asks_the_probe(&self) -> bool {
        self.plan().is_some_and(|it| it.terms.excludes(Refusal::Achieved) && it.progress.has_own_cases())
    }

    pub fn allows_stale(&self) -> bool {
        self.plan().is_some_and(|it| it.terms.stale == Stale::Replay)
    }

    /// The terms that `task` is sent under. Followers never failed, and need no approval.
    pub fn terms_of(&self, task: &Task) -> Option<&Terms> {
        self.plan().filter(|_| !task.is_follower).map(|it| &it.terms)
    }

    /// Whether `task` has to wait for the canary's result. Any case may stand in for one of the canary that was refused.
    pub fn is_behind_canary(&self, task: &Task) -> bool {
        let progress = self.plan().map(|it| it.progress).filter(|it| it.canary_left > 0);
        progress.is_some_and(|it| task.is_follower || it.canary_out > 0 && !task.is_canary)
    }

    pub fn is_canary_full(&self) -> bool {
        self.plan().is_some_and(|it| (1..=self.tried).contains(&it.progress.canary_left.into()))
    }

    /// The one place where a task moves, so that the queues and counts cannot drift from it.
    pub fn set_phase(&mut self, id: &CaseId, task: &mut Task, phase: Phase) {
        let was_tried = |phase: &Phase| matches!(phase, Phase::Sent { .. } | Phase::Done { was_tried: true, .. });
        if !task.is_follower {
            self.tried = self.tried + u64::from(was_tried(&phase)) - u64::from(was_tried(&task.phase));
        }
        for (phase, change) in [(&phase, 1), (&task.phase, -1)] {
            if let Phase::Done { has_failed, .. } = *phase {
                self.unconfirmed = self.unconfirmed.saturating_add_signed(change);
                self.unconfirmed_failures =
                    self.unconfirmed_failures.saturating_add_signed(change * i64::from(has_failed));
            }
        }
        let queue = self.queues.entry(id.partition.clone()).or_default();
        match std::mem::replace(&mut task.phase, phase) {
            Phase::Unloaded => _ = queue.unloaded.remove(&task.evidence),
            Phase::Barred(_) => _ = queue.loaded.remove(&task.evidence),
            Phase::Loaded(record) => {
                queue.loaded.remove(&task.evidence);
                queue.loaded_bytes -= record.size();
            }
            Phase::Sent { record, .. } => {
                (queue.sent, queue.sent_bytes) = (queue.sent - 1, queue.sent_bytes - record.size());
                if let Some(key) = task.key()
                    && queue.sent_by_key.get_mut(&key).is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
                {
                    queue.sent_by_key.remove(&key);
                }
            }
            Phase::Gone | Phase::Done { .. } => {}
        }
        match &task.phase {
            Phase::Unloaded => _ = queue.unloaded.insert(task.evidence, id.clone()),
            Phase::Barred(_) => _ = queue.loaded.insert(task.evidence, id.clone()),
            Phase::Loaded(record) => {
                queue.loaded.insert(task.evidence, id.clone());
                queue.loaded_bytes += record.size();
            }
            Phase::Sent { record, .. } => {
                (queue.sent, queue.sent_bytes) = (queue.sent + 1, queue.sent_bytes + record.size());
                task.key().into_iter().for_each(|key| *queue.sent_by_key.entry(key).or_default() += 1);
            }
            Phase::Gone | Phase::Done { .. } => {}
        }
        if queue.unloaded.is_empty() && queue.loaded.is_empty() && queue.sent == 0 {
            self.queues.remove(&id.partition);
        }
    }
}

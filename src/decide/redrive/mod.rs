//! The redrive worker's decisions.
//!
//! The controller says what may be sent, by claiming cases. Each claim becomes a [task](task):
//! its evidence is fetched, it is [sent](send) when the [pace](pace) and its key allow, and it ends
//! with the owner's report. A task is sent again only when the owner has given it back, or a
//! [sync](link) has shown that it was lost. So a replay is delivered once, crashes of the owner aside.
//!
//! The worker stores nothing. A new one reads the claims and the reports, and recalls what the last one sent.

mod brake;
mod link;
mod live_check;
mod pace;
mod send;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use self::brake::Brake;
pub use self::brake::Lag;
use self::link::Link;
pub use self::live_check::LiveCheck;
use self::task::{Phase, Run, Task};
use crate::case::errand::Exhibit;
use crate::case::journal::{Entry, Release};
use crate::case::{Case, Plan};
use crate::model::format::FormatError;
use crate::model::report::{Refusal, Replayed, Report};
use crate::model::{CaseId, Name, Partition, Record, Time, TopicFacts};
use crate::topology::Site;

/// How much evidence is fetched ahead for one plan.
const AHEAD_BYTES: usize = 16 << 20;
const AHEAD_RECORDS: usize = 18_000;

/// A plan's name, or `None` for held records that drain under no plan.
pub type RunName = Option<Name>;

#[derive(Debug)]
pub struct Redriver {
    site: Arc<Site>,
    /// The source topics as they are now.
    pub sources: HashMap<Name, TopicFacts>,
    tasks: HashMap<CaseId, Task>,
    runs: BTreeMap<RunName, Run>,
    links: BTreeMap<Partition, Link>,
    brake: Brake,
    epoch: u64,
    drains_stopped_at: Option<Time>,
    /// Since when the controller has owed an answer to some result, and has written nothing.
    silent_since: Option<Time>,
    /// Part of a controller's transaction. Acting on half of one could send a key out of order.
    partial: Vec<Change>,
    is_loading: bool,
    /// The controller has applied the reports before this offset.
    reports_applied: i64,
    /// Numbers sends and syncs. It starts at random, so that no other worker's can be taken for ours.
    first_serial: u64,
    serial: u64,
    reports: Vec<Report>,
}

#[derive(Debug)]
enum Change {
    Case(CaseId, Option<Box<Task>>),
    Plan(Box<Plan>),
    Release(Release),
    /// Since when drains are stopped, if they are.
    Drains(Option<Time>),
}

impl Redriver {
    pub fn new(site: Arc<Site>, seed: u64) -> Self {
        let drains = Run::drains(site.topology.redrive.drain_rate);
        Self {
            brake: Brake::new(site.topology.redrive.max_rate),
            site,
            sources: HashMap::default(),
            tasks: HashMap::default(),
            runs: BTreeMap::from([(None, drains)]),
            links: BTreeMap::new(),
            partial: Vec::new(),
            drains_stopped_at: None,
            silent_since: None,
            epoch: 0,
            is_loading: true,
            reports_applied: 0,
            first_serial: seed >> 12,
            serial: seed >> 12,
            reports: Vec::new(),
        }
    }

    /// Applies one record of the case topic.
    pub fn read(&mut self, record: &Record) -> Result<(), FormatError> {
        let mut is_end = false;
        match Entry::read_claims(record)? {
            Entry::Checkpoint(checkpoint) => {
                (is_end, self.reports_applied, self.silent_since) = (true, checkpoint.reports, None)
            }
            Entry::Case(case) => self.partial.extend(self.change_of(&case)),
            Entry::Plan(plan) => self.partial.push(Change::Plan(plan)),
            Entry::Release(release) => self.partial.push(Change::Release(release)),
            Entry::Steering(steering) => self.partial.push(Change::Drains(steering.drains_stopped.map(|it| it.at))),
            Entry::Removed(id) => self.partial.extend(self.tasks.contains_key(&id).then_some(Change::Case(id, None))),
            Entry::Members(_) | Entry::MembersGone(..) | Entry::Receipt(_) | Entry::Rejection(_) | Entry::Gap(_) => {}
        }
        if is_end || self.is_loading {
            for change in std::mem::take(&mut self.partial) {
                match change {
                    Change::Case(id, task) => self.replace_task(id, task.map(|it| *it)),
                    Change::Plan(plan) => self.runs.entry(Some(plan.plan.clone())).or_default().follow(*plan),
                    Change::Drains(stopped_at) => {
                        let drains = self.runs.entry(None).or_default();
                        drains.is_withdrawn &= self.drains_stopped_at == stopped_at;
                        (drains.is_draining, self.drains_stopped_at) = (stopped_at.is_none(), stopped_at);
                    }
                    Change::Release(it) => self.link(&it.chain.partition.clone()).ask_release(it.chain, it.before),
                }
            }
        }
        Ok(())
    }

    /// The case topic has been read to its end. Next come the reports, from the offset returned.
    pub fn loaded(&mut self) -> i64 {
        self.is_loading = false;
        self.runs.values_mut().for_each(|run| run.is_inherited = true);
        self.reports_applied
    }

    fn change_of(&self, case: &Case) -> Option<Change> {
        let task = Task::of(case).map(Box::new);
        (task.is_some() || self.tasks.contains_key(&case.id)).then(|| Change::Case(case.id.clone(), task))
    }

    fn replace_task(&mut self, id: CaseId, task: Option<Task>) {
        if let Some((known, new)) = self.tasks.get_mut(&id).zip(task.as_ref()).filter(|(a, b)| a.round == b.round) {
            known.doubts = new.doubts;
            return;
        }
        if let Some(mut old) = self.tasks.remove(&id) {
            self.epoch += u64::from(!matches!(old.phase, Phase::Done { .. } | Phase::Sent { .. }));
            self.runs.entry(old.run.clone()).or_default().set_phase(&id, &mut old, Phase::Gone);
        }
        if let Some(mut task) = task {
            self.runs.entry(task.run.clone()).or_default().set_phase(&id, &mut task, Phase::Unloaded);
            self.link(&id.partition);
            self.tasks.insert(id, task);
        }
    }

    pub fn report(&mut self, report: Report, now: Time) {
        match report {
            Report::Replay { id, round, send, result } => {
                self.link(&id.partition).answered(send, result == Replayed::Deferred, now);
                if self.tasks.get(&id).is_some_and(|task| task.round == round) {
                    match result {
                        Replayed::Deferred => self.take_back(&id, send, false),
                        Replayed::Unchecked => self.take_back(&id, send, true),
                        result => self.end(&id, &result),
                    }
                }
            }
            Report::Synced { partition, token, working } if (self.first_serial..=self.serial).contains(&token) => {
                for (send, id) in self.link(&partition).synced(token, &working) {
                    self.take_back(&id, send, false);
                }
            }
            Report::Released { chain, before } => self.link(&chain.partition).released(&chain, before),
            Report::Strain(strain) => self.brake.hear_strain(strain),
            Report::Synced { .. } | Report::Overtaken { .. } | Report::Withdrawn { .. } => {}
            Report::DrainsWithdrawn { .. } | Report::Gap { .. } | Report::Tripped { .. } => {}
        }
    }

    pub fn hear_lag(&mut self, lag: Lag) {
        self.brake.hear_lag(lag);
    }

    /// The records a second that saturation or growing lag has slowed all redrives to.
    pub fn slowed_to(&self) -> Option<u64> {
        self.brake.cap().filter(|_| self.is_busy())
    }

    /// Rises when records leave their turn. What was wanted before that could now be loaded out of order.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The records to fetch next. For each key they are the first that are not loaded.
    pub fn wanted(&self) -> Vec<(CaseId, Exhibit)> {
        let mut wanted = Vec::new();
        for run in self.runs.values().filter(|run| run.is_running()) {
            let lanes = run.queues.len().max(1);
            // Two seconds' worth, so that a slow plan does not fill memory with what it may never send.
            let ahead = run.pace.records_a_second().saturating_mul(2).clamp(8, AHEAD_RECORDS as u64) as usize;
            let (ahead, bytes) = (ahead.div_ceil(lanes), AHEAD_BYTES / lanes);
            let has_room = |it: &&task::Queue| it.loaded.len() <= ahead / 2 && it.loaded_bytes <= bytes / 2;
            for queue in run.queues.values().filter(has_room) {
                // Those that wait for the canary, or one long chain, must not crowd out the other keys.
                let (mut by_key, mut room) = (HashMap::<_, usize>::default(), bytes);
                let mut is_within_share =
                    |key| *by_key.entry(key).and_modify(|it| *it += 1).or_insert(1) <= ahead.div_ceil(2);
                let tasks = queue.unloaded.values().filter_map(|id| Some((id, self.tasks.get(id)?)));
                let due = tasks
                    .filter(|(_, task)| !run.is_behind_canary(task) && task.key().is_none_or(&mut is_within_share));
                let fits = |(_, task): &(_, &Task)| {
                    let had_room = room > 0;
                    room = room.saturating_sub(task.bytes as usize);
                    had_room
                };
                wanted.extend(due.take(ahead).take_while(fits).map(|(id, task)| (id.clone(), task.exhibit)));
            }
        }
        wanted
    }

    /// Whether the downstream has to be asked about this case before it is sent.
    pub fn needs_probe(&self, id: &CaseId) -> bool {
        self.waits_for_probe(id) && self.tasks.get(id).is_some_and(|task| !task.is_follower)
    }

    /// Whether this case has to wait while the probe gives no answer. A follower would only crowd out the case ahead.
    pub fn waits_for_probe(&self, id: &CaseId) -> bool {
        self.site.topology.probe.is_some()
            && self.tasks.get(id).and_then(|task| self.runs.get(&task.run)).is_some_and(Run::asks_the_probe)
    }

    /// The record of a wanted case, or why it is not to be sent.
    pub fn fetched(&mut self, id: &CaseId, found: Result<Record, Refusal>) {
        let Some(task) = self.tasks.get_mut(id).filter(|task| matches!(task.phase, Phase::Unloaded)) else { return };
        let run = self.runs.entry(task.run.clone()).or_default();
        let is_checked = run.terms_of(task).is_some_and(|it| it.excludes(Refusal::Invalid));
        let phase = match found {
            Ok(it) if is_checked && self.site.topology.validate(&it).is_err() => Phase::Barred(Refusal::Invalid),
            Ok(record) => Phase::Loaded(Box::new(record)),
            Err(refusal) => Phase::Barred(refusal),
        };
        run.set_phase(id, task, phase);
    }

    /// The checks of live partitions that a send is waiting for.
    pub fn live_checks(&mut self) -> impl Iterator<Item = (&RunName, &Partition, &mut LiveCheck)> {
        self.runs.iter_mut().filter(|(_, run)| run.is_running()).flat_map(|(name, run)| {
            run.queues.iter_mut().filter_map(move |(partition, queue)| Some((name, partition, queue.check.as_mut()?)))
        })
    }

    /// Whether anything is claimed or unconfirmed, so that [`Self::send`] is worth calling soon.
    pub fn is_busy(&self) -> bool {
        self.runs.values().any(|run| run.is_running() && !run.queues.is_empty())
            || self.links.values().any(Link::is_waiting)
    }

    fn take_back(&mut self, id: &CaseId, send: u64, needs_check: bool) {
        let Some(task) = self.tasks.get_mut(id) else { return };
        if let Phase::Sent { send: current, record } = &task.phase
            && *current == send
        {
            task.needs_check |= needs_check;
            let phase = Phase::Loaded(record.clone());
            self.runs.entry(task.run.clone()).or_default().set_phase(id, task, phase);
        }
    }

    /// The task stays until the controller ends its claim, or the case's next record would revive it.
    fn end(&mut self, id: &CaseId, result: &Replayed) {
        let Some(task) = self.tasks.get_mut(id) else { return };
        let run = self.runs.entry(task.run.clone()).or_default();
        // These leave nothing to wait for, or say as much about the key's later cases themselves.
        let is_harmless = |it| matches!(it, Refusal::Stale | Refusal::OrderUnknown | Refusal::Achieved);
        if matches!(result, Replayed::Failed(_)) || matches!(*result, Replayed::Refused(it) if !is_harmless(it)) {
            run.stopped_keys.extend(task.key());
        }
        run.set_phase(
            id,
            task,
            Phase::Done {
                was_tried: !matches!(result, Replayed::Refused(_)),
                has_failed: matches!(result, Replayed::Failed(_)),
            },
        );
    }

    /// Ends a task here, and tells the controller.
    fn conclude(&mut self, id: &CaseId, result: Replayed) {
        self.end(id, &result);
        if let Some(task) = self.tasks.get(id) {
            self.reports.push(Report::Replay { id: id.clone(), round: task.round, send: 0, result });
        }
    }

    fn link(&mut self, partition: &Partition) -> &mut Link {
        self.links.entry(partition.clone()).or_default()
    }
}

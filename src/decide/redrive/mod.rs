//! The redrive worker's decisions.
//!
//! The controller says what may be sent, by claiming cases. Each claim becomes a [task](task):
//! its evidence is fetched, it is [sent](send) when the [pace](pace) and its key allow, and it ends
//! with the owner's report. A task is sent again only when the owner has given it back, or a
//! [sync](link) has shown that it was lost. So a replay is delivered once, crashes of the owner aside.
//!
//! The worker stores nothing. A new one reads the claims and the reports, and recalls what the last one sent.

mod link;
mod live_check;
mod pace;
mod send;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use self::link::Link;
pub use self::live_check::LiveCheck;
use self::task::{Phase, Run, Task};
use crate::case::journal::{Entry, Release};
use crate::case::{Case, Evidence, Plan};
use crate::model::report::{Refusal, Replayed, Report};
use crate::model::{CaseId, Digest, Name, Partition, Record, Time, TopicFacts};
use crate::topology::Site;

/// How much evidence is fetched ahead for one plan.
const AHEAD_BYTES: usize = 16 << 20;
const AHEAD_RECORDS: usize = 24_000;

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
    /// Part of a controller's transaction. Acting on half of one could send a key out of order.
    partial: Vec<Change>,
    is_loading: bool,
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
}

impl Redriver {
    pub fn new(site: Arc<Site>, seed: u64) -> Self {
        let drains = Run::drains(site.topology.redrive.drain_rate);
        Self {
            site,
            sources: HashMap::default(),
            tasks: HashMap::default(),
            runs: BTreeMap::from([(None, drains)]),
            links: BTreeMap::new(),
            partial: Vec::new(),
            is_loading: true,
            first_serial: seed >> 12,
            serial: seed >> 12,
            reports: Vec::new(),
        }
    }

    /// Applies one record of the case topic.
    pub fn journal(&mut self, entry: Entry) {
        let is_end = matches!(entry, Entry::Checkpoint(_));
        match entry {
            Entry::Case(case) => self.partial.extend(self.change_of(&case)),
            Entry::Plan(plan) => self.partial.push(Change::Plan(plan)),
            Entry::Release(release) => self.partial.push(Change::Release(release)),
            Entry::Members(_) | Entry::Receipt(_) | Entry::Gap(_) | Entry::Steering(_) | Entry::Checkpoint(_) => {}
        }
        if is_end || self.is_loading {
            for change in std::mem::take(&mut self.partial) {
                match change {
                    Change::Case(id, task) => self.replace_task(id, task.map(|it| *it)),
                    Change::Plan(plan) => self.runs.entry(Some(plan.plan.clone())).or_default().follow(*plan),
                    Change::Release(it) => self.link(&it.chain.partition.clone()).ask_release(it.chain, it.before),
                }
            }
        }
    }

    /// The case topic has been read to its end. Next come the reports from its checkpoint on.
    pub fn loaded(&mut self) {
        self.is_loading = false;
        self.runs.values_mut().for_each(|run| run.is_inherited = true);
    }

    fn change_of(&self, case: &Case) -> Option<Change> {
        let task = Task::of(case).map(Box::new);
        (task.is_some() || self.tasks.contains_key(&case.id)).then(|| Change::Case(case.id.clone(), task))
    }

    fn replace_task(&mut self, id: CaseId, task: Option<Task>) {
        if self.tasks.get(&id).map(|it| it.round) == task.as_ref().map(|it| it.round) {
            return;
        }
        if let Some(mut old) = self.tasks.remove(&id) {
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
            Report::Synced { .. } | Report::Overtaken { .. } | Report::Withdrawn { .. } | Report::Gap { .. } => {}
        }
    }

    /// The dead letters to fetch next, in the order of their topic.
    pub fn wanted(&self) -> Vec<(Evidence, CaseId)> {
        let mut wanted = Vec::new();
        for run in self.runs.values().filter(|run| run.is_running()) {
            let queues = run.queues.iter().filter(|(_, queue)| !queue.unloaded.is_empty());
            let lanes = run.queues.len().max(1);
            // Two seconds' worth, so that a slow plan does not fill memory with what it may never send.
            let ahead = (run.pace.records_a_second().saturating_mul(2).clamp(64, AHEAD_RECORDS as u64) as usize)
                .div_ceil(lanes);
            for (_, queue) in
                queues.filter(|(_, it)| it.loaded.len() <= ahead / 2 && it.loaded_bytes <= AHEAD_BYTES / 2 / lanes)
            {
                // Followers that wait for the canary, or one long chain, must not crowd out the other keys.
                let mut by_key = HashMap::<_, usize>::default();
                let is_due = |(_, id): &(&Evidence, &CaseId)| {
                    let Some(task) = self.tasks.get(id) else { return false };
                    let count = by_key.entry(task.key).or_default();
                    *count += 1;
                    !(task.is_follower && run.canary_room().is_some()) && *count <= ahead.div_ceil(2)
                };
                wanted.extend(
                    queue.unloaded.iter().filter(is_due).take(ahead).map(|(evidence, id)| (*evidence, id.clone())),
                );
            }
        }
        wanted.sort_unstable();
        wanted
    }

    /// The original record of a wanted case, or `None` if its dead letter is missing or damaged.
    pub fn fetched(&mut self, id: &CaseId, original: Option<Record>) {
        let Some(task) = self.tasks.get_mut(id).filter(|task| matches!(task.phase, Phase::Unloaded)) else { return };
        let is_untouched = |record: &Record| {
            Digest::of(record.value.as_deref().unwrap_or_default()) == task.origin.payload_sha256
                && record.key.as_deref().map(|key| self.site.layout.secret.hash(key)) == task.key
        };
        let phase = original.filter(is_untouched).map_or(Phase::Unreadable, |it| Phase::Loaded(Box::new(it)));
        self.runs.entry(task.run.clone()).or_default().set_phase(id, task, phase);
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
        if matches!(result, Replayed::Failed(_) | Replayed::Refused(Refusal::Unreadable | Refusal::Unwritable)) {
            run.stopped_keys.extend(task.key);
        }
        run.set_phase(id, task, Phase::Done { was_tried: !matches!(result, Replayed::Refused(_)) });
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

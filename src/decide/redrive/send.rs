//! One round of sending: what each plan's pace, canary and keys allow now.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use foldhash::HashSet;

use super::task::{Phase, Run, Task};
use super::{LiveCheck, Redriver, RunName};
use crate::case::plan::PlanState;
use crate::model::directive::{self, Directive, Replay};
use crate::model::report::{self, Refusal, Replayed, Report};
use crate::model::{CaseId, Outgoing, Partition, Side, Time, Topic};
use crate::topology::Ordering;

const LONGEST_UNWATCHED: Duration = Duration::from_secs(3);
const PROBE_HOLDS_FOR: Duration = Duration::from_secs(10);
const TRIPPED_FOR: Duration = Duration::from_secs(2);

/// What one round has to write.
#[derive(Default)]
struct Round {
    directives: BTreeMap<Partition, Vec<Directive>>,
    writes: Vec<Outgoing>,
}

/// How many more records and bytes may be in flight.
#[derive(Clone, Copy)]
struct Room(usize, usize);

enum Choice {
    /// With the offset below which the log is clear, if it had to be checked.
    Send(Option<i64>),
    Refuse(Refusal),
    /// Not yet, nor any later record of its key.
    Wait,
    BeginCheck,
}

impl Redriver {
    /// The records of one transaction, or none. If it fails, this worker is dropped.
    pub fn send(&mut self, now: Time) -> Vec<Outgoing> {
        let mut round = Round::default();
        self.apply_stop_rules(now);
        self.keep_in_touch(&mut round, now);
        self.unload_outdated(now);
        let is_owed = self.runs.values().any(|run| run.unconfirmed > 0);
        self.silent_since = self.silent_since.or(Some(now)).filter(|_| is_owed);
        // With no controller, nobody could stop a plan.
        let is_watched = self.silent_since.is_none_or(|since| now - since < LONGEST_UNWATCHED);
        let running = self.runs.iter().filter(|(_, run)| is_watched && run.may_send(now) && !run.queues.is_empty());
        let mut names: Vec<_> = running.map(|(name, _)| name.clone()).collect();
        // Under a cap on all of them, each run is first in turn.
        let first = self.serial as usize % names.len().max(1);
        names.rotate_left(first);
        for name in names {
            self.send_run(&name, &mut round, now);
        }
        self.withdraw();

        for (partition, directives) in round.directives.into_iter().filter(|(_, it)| !it.is_empty()) {
            let route = self.site.layout.route(&partition);
            let records = directive::parcel(&partition, directives, self.site.record_limit);
            round.writes.extend(records.map(|record| Outgoing::to_side(Side::Inbox, route, record)));
        }
        report::batched(std::mem::take(&mut self.reports), self.site.record_limit, &mut round.writes);
        round.writes
    }

    fn apply_stop_rules(&mut self, now: Time) {
        let Some(reading) = self.brake.review(now) else { return };
        for run in self.runs.values_mut().filter(|run| run.is_running() && !run.queues.is_empty()) {
            if let Some((plan, why)) = run.plan().and_then(|it| Some((it.plan.clone(), reading.trips(it.terms.stop)?)))
            {
                self.reports.push(Report::Tripped { plan, why });
                run.tripped_until = now + TRIPPED_FOR;
            }
        }
    }

    /// What was checked when it was fetched has to be checked again after a pause, or a long wait.
    fn unload_outdated(&mut self, now: Time) {
        let has_probe = self.site.topology.probe.is_some();
        let is_outdated = |run: &Run| has_probe && run.asks_the_probe() && now - run.unloaded_at > PROBE_HOLDS_FOR;
        for run in self.runs.values_mut().filter(|run| !run.is_running() || is_outdated(run)) {
            run.unloaded_at = now;
            for id in run.queues.values().flat_map(|it| it.loaded.values().cloned()).collect::<Vec<_>>() {
                self.epoch += 1;
                self.tasks.get_mut(&id).into_iter().for_each(|task| run.set_phase(&id, task, Phase::Unloaded));
            }
        }
    }

    /// Sends releases and syncs, and recalls what a stopped plan has in flight.
    fn keep_in_touch(&mut self, round: &mut Round, now: Time) {
        for (partition, link) in &mut self.links {
            let through_inbox = self.runs.values().filter(|run| !run.goes_through_source());
            let queues = through_inbox.filter_map(|run| Some((run, run.queues.get(partition)?)));
            let recall = queues.clone().any(|(run, queue)| !run.is_running() && queue.sent > 0);
            let directives = link.directives(queues.count() > 0, recall, &mut self.serial, now);
            round.directives.insert(partition.clone(), directives);
        }
    }

    fn withdraw(&mut self) {
        for (name, run) in self.runs.iter_mut().filter(|(_, run)| !run.is_withdrawn) {
            let report = match (run.plan(), self.drains_stopped_at.filter(|_| name.is_none())) {
                (Some(it), _) if it.state == PlanState::Cancelled && it.progress.has_claims() => {
                    Report::Withdrawn { plan: it.plan.clone() }
                }
                (None, Some(stopped_at)) if !run.queues.is_empty() => Report::DrainsWithdrawn { stopped_at },
                _ => continue,
            };
            let is_clear = |partition| self.links.get(partition).is_some_and(|link| link.is_clear);
            let may_be_out = run.is_inherited && !run.goes_through_source();
            if run.queues.iter().all(|(partition, queue)| queue.sent == 0 && (!may_be_out || is_clear(partition))) {
                self.reports.push(report);
                run.is_withdrawn = true;
            }
        }
    }

    /// Each partition gets an equal share of the window, so that a slow owner starves no other.
    fn send_run(&mut self, name: &RunName, round: &mut Round, now: Time) {
        let Some(run) = self.runs.get_mut(name) else { return };
        if std::mem::take(&mut run.is_fresh) {
            run.pace.ramp = run.plan().and_then(|it| Some((now, it.terms.ramp?.0)));
        }
        let link = |partition| self.links.get(partition).filter(|_| !run.goes_through_source());
        let present = || run.queues.iter().filter(|(partition, _)| link(partition).is_none_or(|it| !it.is_away(now)));
        let ((records, bytes), lanes) = (run.pace.window(), present().count().max(1));
        let mut room = present().fold(Room(records, bytes), |room, (_, queue)| room.less(queue.sent, queue.sent_bytes));
        let share = Room(records.div_ceil(lanes), bytes.div_ceil(lanes));
        let open = present().filter(|(partition, _)| link(partition).is_none_or(|it| it.takes_replays(now)));
        let mut open: Vec<_> =
            open.map(|(partition, it)| (partition.clone(), share.less(it.sent, it.sent_bytes))).collect();

        run.rounds += 1;
        let first = run.rounds % open.len().max(1);
        open.rotate_left(first);
        for (partition, own) in open {
            let allowed = Room(own.0.min(room.0), own.1.min(room.1));
            let left = self.send_queue(name, &partition, allowed, share.0.div_ceil(2), round, now);
            room = room.less(allowed.0 - left.0, allowed.1 - left.1);
        }
    }

    /// Returns the room that is left. Where other keys wait, no key has more than `key_share` in flight.
    fn send_queue(
        &mut self,
        name: &RunName,
        partition: &Partition,
        mut room: Room,
        key_share: usize,
        round: &mut Round,
        now: Time,
    ) -> Room {
        let Some(queue) = self.runs.get(name).and_then(|run| run.queues.get(partition)) else { return room };
        let mut keys = queue.loaded.values().map(|id| self.tasks.get(id).and_then(|task| task.key()));
        let first_key = keys.next();
        let key_share = if keys.any(|key| Some(key) != first_key) { key_share } else { usize::MAX };

        let (mut waiting, mut after) = (HashSet::default(), Bound::Unbounded);
        while let Some((&turn, id)) = (self.runs.get(name))
            .and_then(|run| run.queues.get(partition)?.loaded.range((after, Bound::Unbounded)).next())
        {
            let id = id.clone();
            after = Bound::Excluded(turn);
            let Some((run, task)) = self.runs.get_mut(name).zip(self.tasks.get(&id)) else { continue };
            if room.0 == 0 || room.1 == 0 || !run.pace.allows(now) || !self.brake.allows(now) {
                break;
            }
            if task.key().is_some_and(|key| waiting.contains(&key)) {
                continue;
            }
            match self.choose(&self.runs[name], &id, task, key_share, now) {
                Choice::Wait => waiting.extend(task.key()),
                Choice::BeginCheck => {
                    self.begin_check(name, partition);
                    break;
                }
                Choice::Refuse(refusal) => self.conclude(&id, Replayed::Refused(refusal)),
                Choice::Send(clear_below) => room = room.less(1, self.send_task(id, clear_below, round, now)),
            }
        }
        room
    }

    fn choose(&self, run: &Run, id: &CaseId, task: &Task, key_share: usize, now: Time) -> Choice {
        let (Some(queue), Some(source)) = (run.queues.get(&id.partition), self.sources.get(&id.partition.topic)) else {
            return Choice::Wait;
        };
        if run.is_behind_canary(task) || run.is_canary_full() {
            return Choice::Wait;
        }
        let key = task.key().filter(|_| task.place.is_some() || self.site.topology.ordering != Ordering::None);
        let in_flight = key.and_then(|key| queue.sent_by_key.get(&key).copied()).unwrap_or(0);
        // The owner keeps a held chain in order itself, so only there can several be on their way.
        if in_flight >= if task.holds() { key_share } else { 1 } {
            return Choice::Wait;
        }
        let refuse = |why| if in_flight > 0 { Choice::Wait } else { Choice::Refuse(why) };
        let barred = if let Phase::Barred(why) = task.phase { Some(why) } else { None };
        if let Some(why) = barred.or_else(|| run.terms_of(task)?.objection(task.doubts, now)) {
            return refuse(why);
        }
        if key.is_some_and(|key| !task.holds() && run.stopped_keys.contains(&key)) {
            return Choice::Refuse(Refusal::Blocked);
        }
        if run.goes_through_source() && id.partition.number >= source.partitions {
            return Choice::Refuse(Refusal::Unwritable);
        }
        if key.is_none() || run.allows_stale() {
            return Choice::Send(None);
        }
        if task.doubts.overtaken {
            return refuse(Refusal::Stale);
        }
        // The key's newer records may be on another partition, where neither we nor the owner look.
        if source.partitions != task.partitions {
            return refuse(Refusal::OrderUnknown);
        }
        match queue.check.as_ref().filter(|check| check.covers(id.offset)) {
            _ if !(task.needs_check || run.goes_through_source()) => Choice::Send(None),
            None => Choice::BeginCheck,
            Some(check) if !check.is_current => Choice::Wait,
            Some(check) => {
                check.verdict(id.offset).map_or_else(Choice::Refuse, |()| Choice::Send(Some(check.position)))
            }
        }
    }

    /// One read of the log serves all that the run has left on this partition.
    fn begin_check(&mut self, name: &RunName, partition: &Partition) {
        let own = self.tasks.iter().filter(|(id, task)| task.run == *name && id.partition == *partition);
        let cases = own.filter_map(|(id, task)| Some((id.offset, task.key()?, task.exhibit.timestamp)));
        if let Some(queue) = self.runs.get_mut(name).and_then(|run| run.queues.get_mut(partition)) {
            queue.check = Some(LiveCheck::new(partition.clone(), self.site.layout.secret, cases));
        }
    }

    /// Returns the record's size.
    fn send_task(&mut self, id: CaseId, clear_below: Option<i64>, round: &mut Round, now: Time) -> usize {
        let Some(task) = self.tasks.get_mut(&id) else { return 0 };
        let (Phase::Loaded(kept), Some(run)) = (&task.phase, self.runs.get_mut(&task.run)) else { return 0 };
        let (mut record, size) = (*kept.clone(), kept.size());
        self.serial += 1;
        let replay = Replay {
            round: task.round,
            send: self.serial,
            handler_version: run.terms_of(task).and_then(|it| it.handler_version.clone()),
            place: task.place,
            even_if_stale: run.allows_stale(),
            clear_below,
            ..task.exhibit.replay(id.clone(), task.run.clone())
        };
        self.brake.charge();
        run.pace.charge(record.key.iter().chain(&record.value).map(|it| it.len()).sum());

        if run.goes_through_source() {
            replay.mark(&mut record, &self.site.layout.secret);
            // With its old timestamp, retention could take the copy at the next sweep.
            record.timestamp = 0;
            if self.sources.get(&id.partition.topic).is_none_or(|source| source.objection(&record).is_some()) {
                self.conclude(&id, Replayed::Refused(Refusal::Unwritable));
                return 0;
            }
            let topic = Topic::Named(id.partition.topic.clone());
            round.writes.push(Outgoing { topic, partition: Some(id.partition.number), record });
            self.conclude(&id, Replayed::Written);
        } else {
            let phase = Phase::Sent { send: replay.send, record: kept.clone() };
            run.set_phase(&id, task, phase);
            self.links.entry(id.partition.clone()).or_default().sent(replay.send, id.clone(), now);
            round.directives.entry(id.partition).or_default().push(Directive::Replay { replay, record });
        }
        size
    }
}

impl Room {
    fn less(self, records: usize, bytes: usize) -> Self {
        Self(self.0.saturating_sub(records), self.1.saturating_sub(bytes))
    }
}

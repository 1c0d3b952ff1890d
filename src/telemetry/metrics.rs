//! Every series. Labels come from enums, the topology, and capped sets of codes.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{GaugeVec, Histogram, HistogramOpts, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::case::State;
use crate::case::docket::{Backlog, Event};
use crate::decide::consume::Tally;
use crate::model::status::Pause;
use crate::model::{Cause, Code, Name, Time, word};

/// How many pairs of code and handler version get a series of their own.
const MOST_CAUSES: usize = 100;

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    causes: Mutex<HashSet<(Code, Option<Name>)>>,
    records: IntCounterVec,
    dead_letters: IntCounterVec,
    transactions: IntCounterVec,
    handler_seconds: Histogram,
    paused: IntGaugeVec,
    pub lag: IntGaugeVec,
    pub stalled_seconds: GaugeVec,
    pub expiry_seconds: GaugeVec,
    pub import_lag: IntGaugeVec,
    pub import_expiry_seconds: GaugeVec,
    pub tracked_keys: IntGaugeVec,
    pub source_partitions: IntGaugeVec,
    pub active: IntGaugeVec,
    cases: IntGaugeVec,
    oldest_open: GaugeVec,
    drains_behind: IntGaugeVec,
    drains_stopped: IntGaugeVec,
    unowned: IntGaugeVec,
    overdue: IntGaugeVec,
    pub slowed_to: IntGaugeVec,
    erasures: IntCounterVec,
    rule_errors: IntCounterVec,
    replays: IntCounterVec,
    closures: IntCounterVec,
    commands: IntCounterVec,
    ignored: IntCounterVec,
}

impl Metrics {
    pub fn new(topology: &str) -> prometheus::Result<Self> {
        let labels = HashMap::from([("topology".to_owned(), topology.to_owned())]);
        let registry = Registry::new_custom(Some("inquest".into()), Some(labels))?;
        fn add<C: Collector + Clone + 'static>(to: &Registry, made: prometheus::Result<C>) -> prometheus::Result<C> {
            made.and_then(|collector| to.register(Box::new(collector.clone())).map(|()| collector))
        }
        let counter = |name, labels: &[&str], help| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, labels: &[&str], help| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let seconds = |name, labels: &[&str], help| add(&registry, GaugeVec::new(Opts::new(name, help), labels));
        let calls = HistogramOpts::new("handler_duration_seconds", "How long calls to the handler take.");
        let (place, cause) = (&["topic", "partition"], &["class", "code", "handler_version"]);

        Ok(Self {
            records: counter("records_total", &["outcome"], "Source records whose offset was committed.")?,
            dead_letters: counter("dead_letters_total", cause, "Records that failed for good.")?,
            transactions: counter("transactions_total", &["role", "result"], "Kafka transactions.")?,
            handler_seconds: add(
                &registry,
                Histogram::with_opts(calls.buckets(prometheus::exponential_buckets(0.001, 2.5, 12)?)),
            )?,
            paused: gauge("delivery_paused", &["reason"], "Owned partitions whose delivery is paused or stuck.")?,
            lag: gauge("consumer_lag", place, "Offsets between the first unfinished record and the end.")?,
            stalled_seconds: seconds(
                "seconds_without_progress",
                place,
                "How long one record has been the first unfinished.",
            )?,
            expiry_seconds: seconds(
                "seconds_until_unread_expire",
                place,
                "How long retention.ms leaves the first unfinished record.",
            )?,
            import_lag: gauge("import_lag", place, "Offsets of a watched topic that are not imported yet.")?,
            import_expiry_seconds: seconds(
                "seconds_until_unimported_expire",
                place,
                "How long retention.ms leaves the next record to import.",
            )?,
            tracked_keys: gauge("held_keys", &[], "Keys with open cases whose order is being kept or checked.")?,
            source_partitions: gauge("source_partitions", &["topic"], "Partitions of a source. A rise moves keys.")?,
            active: gauge("role_active", &["role"], "1 while this process does the role's work.")?,
            cases: gauge("cases", &["state"], "Cases, from the active controller only.")?,
            oldest_open: seconds(
                "oldest_open_case_age_seconds",
                &[],
                "The age of the oldest case that is not closed.",
            )?,
            drains_behind: gauge("drains_behind", &[], "Keys whose held records arrive faster than they drain.")?,
            drains_stopped: gauge(
                "drains_stopped",
                &[],
                "1 while no held record drains under no plan, and no policy acts.",
            )?,
            unowned: gauge("unowned_cases", &[], "Failed cases that are not closed and have no owner.")?,
            overdue: gauge("overdue_cases", &[], "Cases past a deadline.")?,
            slowed_to: gauge("redrive_slowed_to", &[], "Records a second that strain has cut all redrives to, or 0.")?,
            erasures: counter("cases_erased_total", &[], "Cases whose payloads were erased.")?,
            rule_errors: counter(
                "rule_errors_total",
                &["rule"],
                "Dead letters that a rule could not be evaluated on.",
            )?,
            replays: counter("replays_total", &["result"], "Replays and drained records.")?,
            closures: counter("cases_closed_total", &["outcome"], "Cases closed.")?,
            commands: counter("commands_total", &["status"], "Commands answered.")?,
            ignored: counter(
                "ignored_records_total",
                &["topic"],
                "Records on a side topic that could not be understood.",
            )?,
            causes: Mutex::default(),
            registry,
        })
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    pub fn transaction(&self, role: &str, committed: bool) {
        self.transactions.with_label_values(&[role, if committed { "committed" } else { "failed" }]).inc();
    }

    pub fn call(&self, took: Duration) {
        self.handler_seconds.observe(took.as_secs_f64());
    }

    pub fn committed(&self, tally: &Tally) {
        let dead = tally.dead_letters.iter().map(|(_, count)| count).sum();
        for (outcome, count) in [("delivered", tally.delivered), ("held", tally.held), ("dead_lettered", dead)] {
            self.records.with_label_values(&[outcome]).inc_by(count);
        }
        let mut known = self.causes.lock().unwrap_or_else(PoisonError::into_inner);
        for (Cause { class, code, handler_version, .. }, count) in &tally.dead_letters {
            let pair = (code.clone(), handler_version.clone());
            let has_series = known.contains(&pair) || known.len() < MOST_CAUSES && known.insert(pair);
            let (code, version) =
                if has_series { (code.as_str(), handler_version.as_deref().unwrap_or("")) } else { ("other", "other") };
            self.dead_letters.with_label_values(&[&word(class), code, version]).inc_by(*count);
        }
    }

    /// One entry for each paused partition.
    pub fn paused(&self, reasons: &[Pause]) {
        for reason in Pause::ALL {
            self.paused
                .with_label_values(&[word(reason)])
                .set(reasons.iter().filter(|it| **it == reason).count() as i64);
        }
    }

    /// `None` clears the figures, so that a standby adds nothing to a sum over replicas.
    pub fn backlog(&self, backlog: Option<&Backlog>, now: Time) {
        let counts = [&self.drains_behind, &self.drains_stopped, &self.unowned, &self.overdue];
        let Some(it) = backlog else {
            self.oldest_open.reset();
            return counts.into_iter().chain([&self.cases]).for_each(IntGaugeVec::reset);
        };
        for (state, count) in State::ALL.into_iter().zip(it.by_state) {
            self.cases.with_label_values(&[word(state)]).set(count as i64);
        }
        let age = it.oldest_open.map_or(Duration::ZERO, |at| now - at);
        self.oldest_open.with_label_values::<&str>(&[]).set(age.as_secs_f64());
        for (gauge, count) in
            counts.into_iter().zip([it.drains_behind as u64, it.drains_stopped.into(), it.unowned, it.overdue])
        {
            gauge.with_label_values::<&str>(&[]).set(count as i64);
        }
    }

    /// Counts and logs what the controller has committed.
    pub fn events(&self, events: &[Event]) {
        for same in events.chunk_by(PartialEq::eq) {
            let count = same.len() as u64;
            match &same[0] {
                Event::Replay(result) => self.replays.with_label_values(&[result]).inc_by(count),
                Event::Closed(outcome) => self.closures.with_label_values(&[word(outcome)]).inc_by(count),
                Event::Command { id, refused } => {
                    let status = if *refused { "refused" } else { "applied" };
                    self.commands.with_label_values(&[status]).inc();
                    tracing::info!(id = &**id, status, "command answered");
                }
                Event::Ignored { side, offset } => {
                    self.ignored.with_label_values(&[side.suffix()]).inc();
                    tracing::warn!(topic = side.suffix(), offset, "ignored a record that is not in Inquest's format");
                }
                Event::Erased => self.erasures.with_label_values::<&str>(&[]).inc_by(count),
                Event::RuleFailed(rule) => self.rule_errors.with_label_values(&[rule]).inc_by(count),
                Event::DrainsStopped(why) => {
                    tracing::warn!(why, "stopped the drains; `inquest redrive resume` lets them go on")
                }
                Event::PlanStopped { plan, why } => tracing::warn!(plan = &**plan, why, "paused a plan"),
            }
        }
    }
}

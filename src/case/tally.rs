//! Sums over many cases: groups by cause or by business field, and trends.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::split::{Common, Particulars};
use super::urgency::{Due, Lateness, Next, Urgency};
use super::{Case, State};
use crate::model::business::Field;
use crate::model::{Class, Code, Name, Stage, Time};

const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);

/// The sums over some cases of one common half.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sums {
    pub count: u64,
    /// These two depend on the time, so they are not stored.
    #[serde(skip)]
    pub overdue: u64,
    #[serde(skip)]
    last_minute: u64,
    /// In milliseconds: when the first and the last opened.
    seen: Option<(i64, i64)>,
    /// The earliest business deadline, and the latest. Having none is later than any.
    deadlines: Option<(i64, i64)>,
    pub value: BTreeMap<String, Decimal>,
}

impl Sums {
    pub fn add(&mut self, own: &Particulars, lateness: Lateness, now: Time) {
        self.overdue += u64::from(lateness.covers(own));
        self.last_minute += u64::from(own.opened_at + MINUTE > now);
        self.count(own);
    }

    /// These stored sums at `now`, and whether their cases are overdue. `None` if the cases differ in that, or in being new.
    pub fn at(mut self, lateness: Lateness, now: Time) -> Option<(Self, bool)> {
        let ((first, last), (earliest, latest)) = (self.seen()?, self.deadlines?);
        let (any, all) = (lateness.covers_at(first, Time(earliest)), lateness.covers_at(last, Time(latest)));
        let is_new = |at: Time| at + MINUTE > now;
        (self.overdue, self.last_minute) = (self.count * u64::from(all), self.count * u64::from(is_new(first)));
        (any == all && is_new(first) == is_new(last)).then_some((self, all))
    }

    pub fn seen(&self) -> Option<(Time, Time)> {
        self.seen.map(|(first, last)| (Time(first), Time(last)))
    }

    pub fn merge(&mut self, more: &Self) {
        (self.count, self.overdue) = (self.count + more.count, self.overdue + more.overdue);
        self.last_minute += more.last_minute;
        more.seen.into_iter().for_each(|it| widen(&mut self.seen, it));
        more.deadlines.into_iter().for_each(|it| widen(&mut self.deadlines, it));
        more.value.iter().for_each(|(currency, &amount)| add_value(&mut self.value, currency, amount));
    }

    /// Adds what holds at any time.
    pub fn count(&mut self, Particulars { opened_at, business, .. }: &Particulars) {
        let deadline = business.deadline().map_or(i64::MAX, |it| it.0);
        self.count += 1;
        widen(&mut self.seen, (opened_at.0, opened_at.0));
        widen(&mut self.deadlines, (deadline, deadline));
        if business.is_empty() {
            return;
        }
        // Amounts whose currency is hidden cannot be added up.
        let currency = business.get(Field::Currency).map_or(Some(""), |_| business.public(Field::Currency));
        if let Some((currency, amount)) = currency.zip(business.amount()) {
            add_value(&mut self.value, currency, amount);
        }
    }
}

fn widen(range: &mut Option<(i64, i64)>, (from, to): (i64, i64)) {
    *range = Some(range.map_or((from, to), |(first, last)| (first.min(from), last.max(to))));
}

fn add_value(totals: &mut BTreeMap<String, Decimal>, currency: &str, amount: Decimal) {
    match totals.get_mut(currency) {
        Some(total) => *total = total.saturating_add(amount),
        None => _ = totals.insert(currency.to_owned(), amount),
    }
}

/// What the cases of a group by cause share. A held case counts with the failure that it waits behind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct ByCause {
    pub code: Option<Code>,
    pub stage: Option<Stage>,
    pub handler_version: Option<Name>,
}

impl ByCause {
    pub fn of(case: &Case) -> Self {
        let cause = case.reason();
        Self {
            code: cause.map(|it| it.code.clone()),
            stage: cause.map(|it| it.stage),
            handler_version: cause.and_then(|it| it.handler_version.clone()),
        }
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Group {
    /// 1 comes first. Null if all are closed.
    pub priority: Option<u32>,
    pub count: u64,
    pub failed: u64,
    /// They never failed, and only waited.
    pub held: u64,
    pub closed: u64,
    pub uncertain: u64,
    pub overdue: u64,
    /// How many opened in the last minute.
    pub last_minute: u64,
    pub first_seen: Option<Time>,
    pub last_seen: Option<Time>,
    /// The nearest deadline that is still to be met.
    pub due: Option<Due>,
    /// By currency, as exact decimals.
    #[schemars(with = "BTreeMap<String, String>")]
    pub value: BTreeMap<String, Decimal>,
    pub codes: BTreeSet<Code>,
    pub classes: Vec<Class>,
    pub owners: BTreeSet<Name>,
    pub business_owners: BTreeSet<Name>,
    pub incidents: BTreeSet<Name>,
    pub next: Option<Next>,
    pub done_when: &'static str,
}

impl Group {
    pub fn add(&mut self, common: &Common, sums: &Sums, urgency: &Urgency<'_>) {
        fn least<T: Ord>(kept: &mut Option<T>, found: Option<T>) {
            *kept = kept.take().into_iter().chain(found).min();
        }
        let Some((first, last)) = sums.seen() else { return };
        self.count += sums.count;
        *if common.cause.is_some() { &mut self.failed } else { &mut self.held } += sums.count;
        self.closed += sums.count * u64::from(common.state == State::Closed);
        self.uncertain += sums.count * u64::from(common.is_uncertain());
        self.overdue += sums.overdue;
        self.last_minute += sums.last_minute;
        self.last_seen = self.last_seen.max(Some(last));
        least(&mut self.first_seen, Some(first));
        least(&mut self.priority, urgency.priority(common, first));
        least(
            &mut self.due,
            urgency.due(common, first, sums.deadlines.map(|it| Time(it.0)).filter(|it| it.0 < i64::MAX)),
        );
        least(&mut self.next, Some(Next::of(common)));
        sums.value.iter().for_each(|(currency, &amount)| add_value(&mut self.value, currency, amount));
        self.codes.extend(common.reason().map(|it| it.code.clone()));
        self.classes.extend(common.class().filter(|it| !self.classes.contains(it)));
        self.classes.sort_by_key(|&it| it as u8);
        self.owners.extend(common.triage.owner.clone());
        self.business_owners.extend(common.triage.business_owner.clone());
        self.incidents.extend(common.triage.incident.clone());
        self.done_when = urgency.done_when();
    }

    /// Sorts the most pressing first.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.priority.unwrap_or(u32::MAX), self.overdue == 0, std::cmp::Reverse(self.count), self.first_seen)
    }
}

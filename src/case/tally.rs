//! Sums over many cases: groups by cause or by business field, and trends.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;
use serde::Serialize;

use super::split::{Common, Halves};
use super::urgency::{Due, Lateness, Next, Urgency};
use super::{Case, State};
use crate::model::business::Field;
use crate::model::{Class, Code, Name, Stage, Time};

const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);

/// The sums over some cases of one common half.
#[derive(Debug, Default)]
pub struct Sums {
    count: u64,
    overdue: u64,
    last_minute: u64,
    seen: Option<(Time, Time)>,
    deadline: Option<Time>,
    value: BTreeMap<String, Decimal>,
}

impl Sums {
    pub fn add(&mut self, case: Halves<'_>, lateness: Lateness, now: Time) {
        let (at, business) = (case.own.opened_at, &case.own.business);
        self.count += 1;
        self.overdue += u64::from(lateness.covers(case.own));
        self.last_minute += u64::from(at + MINUTE > now);
        self.seen = Some(self.seen.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
        if business.is_empty() {
            return;
        }
        self.deadline = self.deadline.into_iter().chain(business.deadline()).min();
        // Amounts whose currency is hidden cannot be added up.
        let currency = business.get(Field::Currency).map_or(Some(""), |_| business.public(Field::Currency));
        if let Some((currency, amount)) = currency.zip(business.amount()) {
            add_value(&mut self.value, currency, amount);
        }
    }
}

fn add_value(totals: &mut BTreeMap<String, Decimal>, currency: &str, amount: Decimal) {
    match totals.get_mut(currency) {
        Some(total) => *total = total.saturating_add(amount),
        None => _ = totals.insert(currency.to_owned(), amount),
    }
}

/// What the cases of a group by cause share. A held case counts with the failure that it waits behind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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

#[derive(Debug, Default, Serialize)]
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
    #[serde(serialize_with = "as_text")]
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
        let Some((first, last)) = sums.seen else { return };
        self.count += sums.count;
        *if common.cause.is_some() { &mut self.failed } else { &mut self.held } += sums.count;
        self.closed += sums.count * u64::from(common.state == State::Closed);
        self.uncertain += sums.count * u64::from(common.is_uncertain());
        self.overdue += sums.overdue;
        self.last_minute += sums.last_minute;
        self.last_seen = self.last_seen.max(Some(last));
        least(&mut self.first_seen, Some(first));
        least(&mut self.priority, urgency.priority(common, first));
        least(&mut self.due, urgency.due(common, first, sums.deadline));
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

fn as_text<S: serde::Serializer>(totals: &BTreeMap<String, Decimal>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(totals.iter().map(|(currency, total)| (currency, total.to_string())))
}

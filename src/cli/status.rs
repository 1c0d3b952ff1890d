//! `inquest status`: the first look at an incident.

use anyhow::Result;
use serde::Serialize;

use super::output::{self, counted, joined, or_blank, relative};
use super::session::Session;
use super::{consumer, redrive};
use crate::case::Plan;
use crate::case::plan::PlanState;
use crate::case::select::Select;
use crate::case::tally::Group;
use crate::model::Name;
use crate::model::steering::{Decision, Steering};
use crate::operator::{Expiry, PartitionStatus};

#[derive(Serialize)]
struct Status {
    group: Name,
    /// The cases that are not closed.
    unresolved: Group,
    paused: Option<Decision>,
    drains_stopped: Option<Decision>,
    /// Those that are not over.
    plans: Vec<Plan>,
    unread_expire: Option<Expiry>,
    partitions: Vec<PartitionStatus>,
}

pub(super) fn show(session: &Session<'_>) -> Result<()> {
    let (book, partitions) = (session.casebook()?, session.operator.status()?);
    let unresolved = book.groups(&Select { unresolved: Some(true), ..Select::default() }, |_| (), |_| ())?;
    let Steering { paused, drains_stopped, .. } = book.entry(Steering::KEY)?.unwrap_or_default();
    let mut plans = book.entries::<Plan>("plan")?;
    plans.retain(|it| it.is_moving() || matches!(it.state, PlanState::Planned | PlanState::Paused));
    let status = Status {
        group: session.operator.topology.source.group.clone(),
        unresolved: unresolved.into_values().next().unwrap_or_default(),
        paused,
        drains_stopped,
        plans,
        unread_expire: session.operator.expiry(&partitions, book.now)?,
        partitions,
    };
    session.answer(&[status], |rows| {
        let (it, cases, now) = (&rows[0], &rows[0].unresolved, book.now);
        let decided = |it: &Option<Decision>| {
            or_blank(it.as_ref().map(|it| format!("by {} {}: {}", it.actor, relative(it.at, now), it.reason)))
        };
        let seen = cases.first_seen.zip(cases.last_seen).map(|(first, last)| {
            format!(
                "{} in the last minute; the first {}, the latest {}",
                cases.last_minute,
                relative(first, now),
                relative(last, now)
            )
        });
        let expiry = it.unread_expire.as_ref().map_or("not at risk".into(), |Expiry { partition, at, by }| match at {
            Some(at) => format!("{partition} loses its oldest {}, by {by}", relative(*at, now)),
            None => format!("{partition} loses its oldest once it outgrows {by}"),
        });
        output::line(output::fields([
            ("group", it.group.to_string()),
            ("unresolved", format!("{}: {} failed, {} held", counted(cases.count, "case"), cases.failed, cases.held)),
            ("arriving", or_blank(seen)),
            ("overdue", output::count(cases.overdue)),
            ("codes", joined(&cases.codes)),
            ("paused", decided(&it.paused)),
            ("drains stopped", decided(&it.drains_stopped)),
            (
                "plans",
                it.plans
                    .iter()
                    .map(|plan| format!("{}: {}", plan.plan, redrive::standing(plan)))
                    .collect::<Vec<_>>()
                    .join("\n"),
            ),
            ("unread records", expiry),
            ("dead letters", "never expire while their cases are open".into()),
        ]))?;
        output::line("").and_then(|()| consumer::table(&it.partitions))
    })
}

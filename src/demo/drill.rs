//! `inquest drill`: a copy of the user's topology goes from poison to closure, on scratch topics of their cluster.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};

use super::billing::Billing;
use super::screen::{good, say};
use super::witness::Witness;
use super::{create_source, with_roles};
use crate::case::State;
use crate::case::plan::PlanState;
use crate::kafka::{Cluster, Config, Producer};
use crate::model::{Name, Outgoing, Record, Side, Topic, word};
use crate::operator::{Operator, Sender};
use crate::payload::Part;
use crate::topology::examples::Example;
use crate::topology::{Destination, Handler, HandlerFormat, Ordering, Source, Start, Topology, Verify};
use crate::worker::Shared;

pub fn drill(mut topology: Topology) -> Result<()> {
    let billing = Billing::start(|_| true)?;
    let name = format!("{:.180}-drill-{:08x}", topology.name, fastrand::u32(..));
    say(format_args!("Rehearsing on the topics {name}.*, with a built-in handler and no signatures."))?;
    let record = sample(&mut topology)?;
    let topology = Arc::new(harmless(topology, &name, &billing)?);
    let cluster = Arc::new(Cluster::connect(Config::new(&topology.kafka), &name)?);
    create_source(&cluster, topology.source.topics[0].clone(), 1)?;
    let walked = with_roles(cluster.clone(), topology.clone(), |shared| walk(shared, &billing, record));

    let scratch: Vec<_> = Side::ALL.iter().map(|&it| topology.side(it)).chain(topology.source.topics.clone()).collect();
    match cluster.delete(&scratch.iter().map(|it| &**it).collect::<Vec<_>>()) {
        Ok(()) => say("The scratch topics are deleted."),
        Err(error) => say(format_args!("Delete the topics {name}.* yourself: {error}")),
    }?;
    walked
}

/// A record that passes the topology's own checks. With no example of one, those are left out.
fn sample(topology: &mut Topology) -> Result<Record> {
    topology.payload.parts().for_each(Part::rehearse);
    let examples = topology.examples.iter().filter(|it| it.route == Example::DELIVERED).map(|it| it.record.clone());
    let mut keyed = examples
        .chain([Record::new("drill", Some("{}".into()))])
        .map(|it| Record { key: it.key.or(Some("drill".into())), ..it });
    if let Some(record) = keyed.find(|it| topology.validate(it).is_ok()) {
        return Ok(record);
    }
    say("No example under `tests` is delivered, so the payload and the checks are not rehearsed.")?;
    (topology.payload, topology.registry, topology.checks) = Default::default();
    Ok(Record::new("drill", Some("{}".into())))
}

/// Nothing of it can reach the real topics, the real application or anything behind that.
fn harmless(mut topology: Topology, name: &str, billing: &Billing) -> Result<Topology> {
    let url = billing.url.parse().map_err(|(why, _)| anyhow!("{why}"))?;
    topology.redrive.policies.clear();
    topology.retention.archive = None;
    topology.kafka.0.remove("group.instance.id");
    Ok(Topology {
        name: name.into(),
        source: Source {
            topics: vec![format!("{name}.source").into()],
            group: name.into(),
            start: Some(Start::Earliest),
        },
        destination: Destination::Handler(Handler::at(url, HandlerFormat::Record).into()),
        verify: Verify::Manual,
        probe: None,
        operators: Default::default(),
        create_topics: true,
        ..topology
    })
}

fn walk(shared: &Shared, billing: &Billing, record: Record) -> Result<()> {
    let (topology, mut seen) = (&shared.site.topology, Witness::new(shared)?);
    let send = |actor: &str, command: Value| {
        let receipt =
            Operator::new(&shared.cluster, topology.clone()).submit(command, &Sender::unverified(actor), || ())?;
        receipt.error.map_or(Ok(receipt.plan), |why| Err(anyhow!("a command was refused: {why}")))
    };
    let (mut producer, count) =
        (Producer::plain(&shared.cluster.config)?, 1 + usize::from(topology.ordering == Ordering::Hold));
    let poison = Outgoing { topic: Topic::Named(topology.source.topics[0].clone()), partition: Some(0), record };
    (0..count).try_for_each(|_| producer.send(topology, &poison))?;
    producer.flush()?;

    seen.until("a case", |it| Ok(it.cases.len() == count))?;
    let case = seen.cases.values().find(|it| it.cause.is_some()).context("no record failed")?.clone();
    let named = |it: &Option<Name>| it.as_deref().unwrap_or("none").to_owned();
    good(format_args!(
        "A rejected record became a case: owner {}, tier {}",
        named(&case.triage.owner),
        named(&case.triage.tier)
    ))?;
    if case.state == State::Closed {
        bail!("a rule closed it as {}; give `tests` a first example that such a rule leaves alone", word(case.outcome));
    }
    if count > 1 {
        good("The next record of its key is held behind it")?;
    }

    billing.ship_fix();
    // An example's business deadline has mostly passed.
    let terms = json!({"type": "redrive.plan", "plan": "drill", "select": {"all": true}, "fix": "a drill", "rate": {"records": 10}, "include": ["past_deadline"]});
    let plan = send("drill-planner", terms)?.context("the controller returned no plan")?;
    let approver = case.triage.business_owner.as_deref().unwrap_or("drill-approver");
    send(approver, json!({"type": "redrive.approve", "plan": "drill", "digest": plan.digest}))?;
    good(format_args!("A replay was planned, and approved as {approver}"))?;
    seen.until("the replay", |it| {
        Ok(it.plan.as_ref().is_some_and(|it| it.state == PlanState::Completed) && billing.billed() == count)
    })?;
    good("The handler accepted it")?;

    send("drill-approver", json!({"type": "cases.verify", "select": {"ids": [case.id]}, "evidence": "a drill"}))?;
    seen.until("the closure", |it| Ok(it.count(State::Closed) == count))?;
    good("The case was verified, and is closed. The way out works.")
}

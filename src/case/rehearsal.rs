//! Runs a topology's example records through its validation and its rules, with no broker.

use std::sync::Arc;

use super::{Case, Docket};
use crate::model::format::Version;
use crate::model::letter::{Draft, Writer};
use crate::model::{Failure, Fault, Layout, Partition, Secret, Time};
use crate::payload::Part;
use crate::topology::examples::Example;
use crate::topology::{Site, Topology};

/// How `example` differs from what it expects. Empty if it does not.
pub fn rehearse(topology: &Arc<Topology>, example: &Example, now: Time) -> Vec<String> {
    topology.payload.parts().for_each(Part::rehearse);
    let fault = topology.validate(&example.record).err();
    let route = fault.as_ref().map_or(Example::DELIVERED.to_owned(), |it| it.code.to_string());
    let why = fault.as_ref().map(|it| format!(" ({})", it.message)).unwrap_or_default();
    let triage =
        fault.and_then(|fault| open_case(topology, example, *fault, now)).map(|case| case.triage).unwrap_or_default();
    let found = [
        ("route", Some(&example.route), Some(&*route), &*why),
        ("owner", example.owner.as_ref(), triage.owner.as_deref(), ""),
        ("tier", example.tier.as_ref(), triage.tier.as_deref(), ""),
    ];
    let difference = |(what, expected, found, why): (&str, Option<&String>, Option<&str>, &str)| {
        let expected = expected.filter(|it| Some(it.as_str()) != found)?;
        Some(format!("its {what} is {}{why}, not {expected}", found.unwrap_or("none")))
    };
    found.into_iter().filter_map(difference).collect()
}

/// The case that the controller would make of it.
fn open_case(topology: &Arc<Topology>, example: &Example, fault: Fault, now: Time) -> Option<Case> {
    let layout = Layout { version: Version, secret: Secret([0; 16]), width: 1, source_ends: Default::default() };
    let mut writer = Writer::new(topology.redact_headers.clone(), layout.secret, usize::MAX, 0);
    let mut docket = Docket::new(Arc::new(Site { topology: topology.clone(), layout, record_limit: usize::MAX }));
    docket.loaded(0);
    let draft = Draft {
        partition: &Partition::new(topology.source.topics.first()?.clone(), 0),
        partitions: 1,
        record: example.record.clone(),
        failure: Some(Failure { fault, attempts: 1, uncertain: false, first_failed_at: now, last_failed_at: now }),
        place: None,
        runtime: topology.runtime(),
        now,
    };
    writer.write(draft, |record| _ = docket.dead_letter(0, record, now));
    docket.cases().next()
}

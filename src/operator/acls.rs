//! The least that each role needs of Kafka's authorizer.

use std::collections::BTreeSet;

use serde::Serialize;

use self::Operation::*;
use crate::model::{Name, Side, Topic};
use crate::topology::Topology;
use crate::topology::recovery::Shadow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Principal {
    Consumer,
    Controller,
    Redrive,
    /// A shared console. It reads evidence and sends commands for others.
    Console,
    /// A person who looks at cases.
    Viewer,
    /// One who also sends commands, and reads no evidence.
    Approver,
    /// One who also reads evidence, and selects by keys and restricted fields.
    Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Acl {
    pub resource: Resource,
    pub name: Name,
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Resource {
    Topic,
    Group,
    /// Always by prefix: each consumer has an id of its own, and `inquest doctor` must fence nobody.
    TransactionalId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Operation {
    Read,
    Write,
    Create,
    Describe,
    DescribeConfigs,
}

impl std::fmt::Display for Acl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let resource = match self.resource {
            Resource::Topic => "the topic",
            Resource::Group => "the group",
            Resource::TransactionalId => "the transactional ids that begin with",
        };
        write!(f, "{:?} on {resource} {}", self.operation, self.name)
    }
}

struct Needs<'a> {
    topology: &'a Topology,
    acls: BTreeSet<Acl>,
}

/// `to_source` is whether plans may say `destination: source`.
pub fn needed(topology: &Topology, principals: &[Principal], to_source: bool) -> BTreeSet<Acl> {
    let mut needs = Needs { topology, acls: BTreeSet::new() };
    principals.iter().for_each(|&it| needs.of(it, to_source || topology.is_watching()));
    // Kafka lets whoever may read or write describe too.
    let all = needs.acls.clone();
    let is_implied =
        |acl: &Acl| [Read, Write].into_iter().any(|operation| all.contains(&Acl { operation, ..acl.clone() }));
    needs.acls.retain(|it| it.operation != Describe || !is_implied(it));
    needs.acls
}

impl Needs<'_> {
    fn of(&mut self, principal: Principal, to_source: bool) {
        let topology = self.topology;
        let (sources, group, output) =
            (&topology.source.topics, &topology.source.group, topology.topic(&Topic::Output));
        let watched: Vec<_> = topology.destination.watched().iter().map(|it| it.topic.clone()).collect();
        self.topics(sources, &[Describe, DescribeConfigs]);
        if matches!(principal, Principal::Consumer | Principal::Controller | Principal::Redrive) {
            // Each checks the topics as it starts, and reads the layout.
            self.sides(&Side::ALL, &[Describe, DescribeConfigs]);
            self.sides(&[Side::Holds], &[Read]);
            self.topics(output.iter().chain(&watched), &[Describe]);
            if topology.create_topics && principal != Principal::Redrive {
                self.sides(&Side::ALL, &[Create]);
                self.topics(&output, &[Create]);
            }
        }
        match principal {
            Principal::Consumer if topology.is_watching() => {
                self.elected("consumer");
                self.topics(&watched, &[Read, DescribeConfigs]);
                self.sides(&[Side::Dlq, Side::Holds], &[Write]);
            }
            Principal::Consumer => {
                self.add(Resource::Group, group.clone(), Read);
                self.add(Resource::TransactionalId, format!("{}.consumer", topology.name).into(), Write);
                self.topics(sources, &[Read]);
                self.topics(&output, &[Write, DescribeConfigs]);
                self.sides(&[Side::Inbox], &[Read]);
                self.sides(&[Side::Dlq, Side::Holds, Side::Reports], &[Write]);
            }
            Principal::Controller => {
                self.elected("controller");
                self.sides(&[Side::Dlq, Side::Cases, Side::Control, Side::Reports], &[Read]);
                self.sides(&[Side::Dlq, Side::Cases, Side::Holds, Side::Inbox], &[Write]);
                self.topics(
                    topology
                        .redrive
                        .shadows
                        .values()
                        .filter_map(|it| if let Shadow::Topic(it) = it { Some(it) } else { None }),
                    &[Write],
                );
            }
            Principal::Redrive => {
                self.elected("redrive");
                self.add(Resource::Group, group.clone(), Describe);
                self.topics(sources, if to_source { &[Read, Write] } else { &[Read] });
                self.sides(&[Side::Dlq, Side::Cases, Side::Reports], &[Read]);
                self.sides(&[Side::Inbox, Side::Reports], &[Write]);
            }
            Principal::Viewer => {
                self.add(Resource::Group, group.clone(), Describe);
                self.sides(&[Side::Cases], &[Read]);
            }
            Principal::Approver => {
                self.of(Principal::Viewer, to_source);
                self.sides(&[Side::Control], &[Write]);
            }
            Principal::Operator | Principal::Console => {
                self.of(Principal::Approver, to_source);
                self.sides(&[Side::Dlq, Side::Holds], &[Read]);
            }
        }
    }

    fn elected(&mut self, role: &str) {
        let name: Name = format!("{}.{role}", self.topology.name).into();
        self.add(Resource::Group, name.clone(), Read);
        self.add(Resource::TransactionalId, name, Write);
    }

    fn sides(&mut self, sides: &[Side], operations: &[Operation]) {
        self.topics(&sides.iter().map(|&it| self.topology.side(it)).collect::<Vec<_>>(), operations);
    }

    fn topics<'n>(&mut self, names: impl IntoIterator<Item = &'n Name>, operations: &[Operation]) {
        for name in names {
            operations.iter().for_each(|&operation| self.add(Resource::Topic, name.clone(), operation));
        }
    }

    fn add(&mut self, resource: Resource, name: Name, operation: Operation) {
        self.acls.insert(Acl { resource, name, operation });
    }
}

//! Runs the controller's errands, on a thread of their own.

use anyhow::{Context, Result, ensure};

use super::Shared;
use super::evidence::Found;
use super::helper::Helper;
use super::inquirer::Inquirer;
use crate::case::errand::{Errand, Finding, Findings, Purpose};
use crate::kafka::Producer;
use crate::model::{CaseId, Name, Outgoing, Record, Topic};
use crate::topology::recovery::Shadow;

pub(super) type Runner = Helper<Errand, (Errand, Findings)>;

pub(super) fn start(shared: &Shared) -> Result<Runner> {
    let shared = shared.clone();
    Helper::start("errands", move || {
        let inquirer = Inquirer::of(&shared)?;
        let mut clerk = Clerk { shared, inquirer, producer: None };
        Ok(move |errand: Errand| {
            let findings = clerk.run(&errand).map_err(|error| format!("{error:#}"));
            if let (Err(why), Purpose::Verify) = (&findings, &errand.purpose) {
                tracing::warn!(why, "replayed cases cannot be verified");
            }
            (errand, findings)
        })
    })
}

struct Clerk {
    shared: Shared,
    inquirer: Inquirer,
    producer: Option<Producer>,
}

impl Clerk {
    fn run(&mut self, errand: &Errand) -> Result<Vec<(CaseId, Finding)>> {
        let (site, found) = (self.shared.site.clone(), self.inquirer.fetch(errand.exhibits.clone())?);
        self.inquirer
            .learn(&found, if let Purpose::Fetch { schema_id } = errand.purpose { schema_id } else { None })?;
        let achieved = || {
            let ids = self.inquirer.achieved(found.iter()).map_err(anyhow::Error::msg)?;
            // The probe may name what it was not asked about.
            anyhow::Ok(
                found.iter().filter(|it| ids.contains(&it.id)).map(|it| (it.id.clone(), Finding::Achieved)).collect(),
            )
        };
        match &errand.purpose {
            Purpose::Fetch { .. } => Ok(found
                .into_iter()
                .map(|it| (it.id, it.record.map_or(Finding::Unreadable, Finding::Record)))
                .collect()),
            Purpose::Examine { probe } => {
                let mut findings = if *probe { achieved()? } else { Vec::new() };
                findings.extend(found.iter().filter_map(|it| self.examine(it).err().map(|flaw| (it.id.clone(), flaw))));
                Ok(findings)
            }
            Purpose::Verify => achieved(),
            Purpose::Shadow { plan, target } => {
                let findings = match site.topology.redrive.shadows.get(target) {
                    Some(Shadow::Handler(it)) => {
                        self.inquirer.try_on(it, plan, &found, true).map_err(anyhow::Error::msg)?
                    }
                    Some(Shadow::Topic(topic)) => self.copy(topic, &found)?,
                    None => anyhow::bail!("{target} is no longer one of the topology's shadows"),
                };
                Ok(found.into_iter().map(|it| it.id).zip(findings).collect())
            }
            Purpose::Health(index) => {
                let url = &site.topology.redrive.policies[*index].health;
                ensure!(self.inquirer.is_healthy(url).map_err(anyhow::Error::msg)?, "the health check failed");
                Ok(Vec::new())
            }
        }
    }

    fn examine<'a>(&self, found: &'a Found) -> Result<&'a Record, Finding> {
        let record = found.record.as_ref().ok_or(Finding::Unreadable)?;
        let checked = self.shared.site.topology.validate(record);
        checked.map(|()| record).map_err(|fault| Finding::Invalid(fault.code))
    }

    /// Writes those that pass the payload check, as a gate would.
    fn copy(&mut self, topic: &Name, found: &[Found]) -> Result<Vec<Finding>> {
        let cluster = &self.shared.cluster;
        cluster.existing(std::slice::from_ref(topic)).context("create the shadow topic, then resume the plan")?;
        let mut producer = self.producer.take().map_or_else(|| Producer::plain(&cluster.config), Ok)?;
        let mut findings = Vec::new();
        for examined in found.iter().map(|it| self.examine(it)) {
            if let Ok(record) = examined {
                let (topic, record) = (Topic::Named(topic.clone()), Record { timestamp: 0, ..record.clone() });
                producer.send(&self.shared.site.topology, &Outgoing { topic, partition: None, record })?;
            }
            findings.push(examined.err().unwrap_or(Finding::Passed));
        }
        producer.flush()?;
        self.producer = Some(producer);
        Ok(findings)
    }
}

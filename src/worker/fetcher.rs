//! Brings the redrive worker its records, on a thread of its own, so that sending never waits for that.

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;

use super::Shared;
use super::evidence::{Found, Wanted};
use super::helper::Helper;
use super::inquirer::Inquirer;
use crate::model::report::Refusal;
use crate::model::{CaseId, Record};

const PROBE_REST: Duration = Duration::from_secs(1);

pub(super) type Fetcher = Helper<Order, Result<Delivery>>;

#[derive(Default)]
pub(super) struct Order {
    pub epoch: u64,
    pub wanted: Vec<Wanted>,
    /// Those that cannot go without the probe's answer, and whether it is asked about each.
    pub probed: HashMap<CaseId, bool>,
}

/// A first part of an order.
pub(super) struct Delivery {
    pub epoch: u64,
    pub records: Vec<(CaseId, Result<Record, Refusal>)>,
    /// If the probe gave no answer, how long to leave it.
    pub probe_rest: Option<Duration>,
}

pub(super) fn start(shared: &Shared) -> Result<Fetcher> {
    let shared = shared.clone();
    Helper::start("fetcher", move || Inquirer::of(&shared).map(|mut inquirer| move |order| fill(&mut inquirer, order)))
}

fn fill(inquirer: &mut Inquirer, Order { epoch, mut wanted, probed }: Order) -> Result<Delivery> {
    // A repair lies apart from its key's other records, so a part of these could be out of order.
    let is_whole = wanted.iter().any(|(_, exhibit)| exhibit.repair > 0);
    let found = if is_whole { inquirer.fetch(wanted)? } else { inquirer.fetch_some(&mut wanted)? };
    if let Err(error) = inquirer.learn(&found, None) {
        tracing::warn!(%error, "replays wait");
        std::thread::sleep(PROBE_REST);
        return Ok(Delivery { epoch, records: Vec::new(), probe_rest: None });
    }
    let asked = Instant::now();
    let achieved = inquirer.achieved(found.iter().filter(|it| probed.get(&it.id) == Some(&true)));
    let judge = |Found { id, record, .. }| match &achieved {
        Ok(achieved) if probed.get(&id) == Some(&true) && achieved.contains(&id) => Some((id, Err(Refusal::Achieved))),
        Err(_) if probed.contains_key(&id) => None,
        _ => Some((id, record.ok_or(Refusal::Unreadable))),
    };
    let records = found.into_iter().filter_map(judge).collect();
    let failure = achieved.err().inspect(|why| tracing::warn!(why, "plans wait, because the probe gives no answer"));
    // One that hangs must leave most of the time to other plans and to drains.
    Ok(Delivery { epoch, records, probe_rest: failure.map(|_| PROBE_REST + 4 * asked.elapsed()) })
}

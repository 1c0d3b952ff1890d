//! Judges a run from what is in Kafka and what landed in the application.

use std::collections::{HashMap, HashSet};

use inquest::case::Outcome;
use inquest::model::letter::Letter;
use inquest::model::report::Refusal;
use inquest::model::{Side, Topic};
use inquest::topology::Ordering;

use crate::application::Nature;
use crate::kafka::{PARTITIONS, side};
use crate::world::World;

/// How much happened.
#[derive(Debug, Default)]
pub struct Seen {
    pub records: usize,
    pub dead_letters: usize,
    pub replays: usize,
    pub crashes: usize,
}

impl Seen {
    pub fn add(&mut self, run: &Self) {
        self.records += run.records;
        self.dead_letters += run.dead_letters;
        self.replays += run.replays;
        self.crashes += run.crashes;
    }
}

macro_rules! require {
    ($holds:expr, $($complaint:tt)*) => {
        if !$holds {
            return Err(format!($($complaint)*));
        }
    };
}

pub fn promises(world: &mut World) -> Result<(), String> {
    let site = world.site();
    let is_gate = site.topology.handler().is_none();
    let forwarded = (0..PARTITIONS).flat_map(|number| world.kafka.all(&(Topic::Output, number)));
    let landed: Vec<_> =
        forwarded.map(|it| Nature::of(&it).0).chain(world.application.landed.iter().copied()).collect();
    let mut letters = HashMap::<usize, Vec<Letter>>::new();
    for record in (0..PARTITIONS).flat_map(|number| world.kafka.all(&side(Side::Dlq, number))) {
        let letter = Letter::begin(record).unwrap().unwrap();
        letters.entry(Nature::of(&letter.original().unwrap()).0).or_default().push(letter);
    }
    let cases: HashMap<_, _> = (world.controller.iter().flat_map(|it| it.docket.cases()))
        .map(|case| ((case.id.partition.number, case.id.offset), case))
        .collect();

    for (serial, (partition, offset, record)) in world.produced.iter().enumerate() {
        let landings = landed.iter().filter(|it| **it == serial).count();
        let letters = letters.get(&serial).map_or(&[][..], Vec::as_slice);
        let is_committed = world.kafka.offsets.get(partition).is_some_and(|it| it.0 > *offset);
        require!(!is_committed || landings + letters.len() > 0, "record {serial} is unaccounted for");
        require!(letters.len() <= 1, "record {serial} was dead-lettered {} times", letters.len());
        require!(!is_gate || landings <= 1, "record {serial} was forwarded {landings} times");

        let Some(letter) = letters.first() else { continue };
        let original = letter.original().unwrap();
        require!((&original.key, &original.value) == (&record.key, &record.value), "the evidence of {serial} differs");
        // One that failed, saw others succeed, and then met an outage cannot be told from poison.
        let is_blameless = Nature::of(record).1 == Nature::Good && !world.application.mishaps.contains_key(&serial);
        require!(
            !is_blameless || letter.envelope.failure.is_none(),
            "blameless record {serial} failed: {:?}",
            letter.envelope.failure
        );
        let outcome = cases.get(&(*partition, *offset)).and_then(|case| case.outcome);
        let refusal = cases.get(&(*partition, *offset)).and_then(|case| case.refusal);
        require!(
            site.topology.ordering != Ordering::Hold || refusal != Some(Refusal::Stale),
            "a record got out of order past {serial}"
        );
        let is_solved = matches!(outcome, Some(Outcome::Recovered | Outcome::Delivered));
        require!(!is_solved || landings > 0, "the case of {serial} is solved, but it never landed");
        require!(
            !is_gate || outcome.is_none() || is_solved || landings == 0,
            "record {serial} landed on a closed case"
        );
        world.seen.replays += usize::from(is_gate && is_solved);
    }

    if site.topology.ordering != Ordering::None {
        let (mut newest, mut once) = (HashMap::new(), HashSet::new());
        for serial in landed.into_iter().filter(|it| once.insert(*it)) {
            let Some(key) = &world.produced[serial].2.key else { continue };
            let earlier = newest.insert(key, serial);
            require!(earlier < Some(serial), "record {serial} landed out of order, after {earlier:?}");
        }
    }
    (world.seen.records, world.seen.dead_letters) = (world.produced.len(), letters.len());
    Ok(())
}

pub fn undrained(world: &World) -> String {
    let docket = world.controller.iter().map(|it| &it.docket);
    let open: Vec<_> = docket.clone().flat_map(|it| it.cases()).filter(|it| it.outcome.is_none()).take(3).collect();
    let plans: Vec<_> = docket.flat_map(|it| it.plans()).filter(|it| it.progress.has_claims()).collect();
    format!("the run never drained\noffsets {:?}\ncases {open:?}\nplans {plans:?}", world.kafka.offsets)
}

//! Drives the pure cores of all three roles through crashes, rebalances, lost answers and outages.
//!
//! Time is virtual, and each run follows from its seed. `SEED=17` runs one, and `SEEDS=100000` runs more.

mod application;
mod judge;
mod kafka;
mod roles;
mod world;

use std::ops::Range;

use world::{Planted, World};

fn seeds(usual: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    number("SEED").map_or(0..number("SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}

fn holds_on_every_seed(ordering: &str, destination: &str, usual: u64) {
    let mut seen = judge::Seen::default();
    for seed in seeds(usual) {
        match World::new(seed, ordering, destination, None).run() {
            Ok(run) => seen.add(&run),
            Err(broken) => panic!("SEED={seed}: {broken}"),
        }
    }
    // A simulation in which nothing happened would pass too.
    assert!(
        seeds(usual).count() < usual as usize || seen.dead_letters > 0 && seen.replays > 0 && seen.crashes > 0,
        "{seen:?}"
    );
    println!("{seen:?}");
}

macro_rules! simulations {
    ($($name:ident: $ordering:literal, $destination:literal, $seeds:literal;)*) => {$(
        #[test]
        fn $name() {
            holds_on_every_seed($ordering, $destination, $seeds);
        }
    )*};
}

simulations! {
    a_record_handler_under_hold: "hold", "record", 500;
    a_record_handler_under_check: "check", "record", 400;
    a_record_handler_in_any_order: "none", "record", 200;
    a_batch_handler_under_hold: "hold", "batch", 250;
    a_batch_handler_under_check: "check", "batch", 250;
    a_gate_under_hold: "hold", "gate", 200;
    a_gate_under_check: "check", "gate", 200;
}

fn is_caught(planted: Planted, ordering: &str, destination: &str, complaint: &str) {
    let mut runs = (0..300).map(|seed| World::new(seed, ordering, destination, Some(planted)).run());
    assert!(runs.any(|run| run.is_err_and(|broken| broken.contains(complaint))), "{planted:?} went unnoticed");
}

#[test]
fn offsets_committed_without_their_writes_are_caught() {
    is_caught(Planted::TornTransactions, "none", "record", "unaccounted");
}

#[test]
fn a_former_owner_that_is_not_fenced_is_caught() {
    is_caught(Planted::NoFencing, "none", "gate", "times");
}

#[test]
fn an_outage_taken_for_poison_is_caught() {
    is_caught(Planted::OutageAsReject, "none", "record", "blameless");
}

#[test]
fn an_owner_that_forgets_its_holds_is_caught() {
    is_caught(Planted::ForgottenHolds, "hold", "record", "out of order");
}

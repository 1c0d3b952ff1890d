//! A short seeded run of `tests/chaos`, whose faults kill and freeze both a broker and Inquest. See `docs/chaos.md`.

use std::process::Command;

#[test]
fn the_promises_hold_under_faults_and_the_checker_catches_what_is_planted() {
    let mut run = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chaos/run"));
    run.args(["--mode", "gate-hold", "--seed", "2", "--plant"]).env("INQUEST", env!("CARGO_BIN_EXE_inquest"));
    let done = run.output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&[done.stdout, done.stderr].concat()));
}

//! What an operator sees and does through the command line.

use std::time::Instant;

use crate::rig::*;

#[test]
fn status_shows_each_partitions_owner_version_and_lag() {
    let p = Pipeline::sidecar(2);
    p.app.judge(|_| Answer::Header(204, "Inquest-Handler-Version", "v2".into()));
    p.produce(records(GOOD, 0..3));
    let process = p.start();
    p.wait_committed(3);
    let flowing = p.wait_state("flowing");
    assert_eq!(json!([flowing["handler_version"], flowing["committed"], flowing["lag"]]), json!(["v2", 3, 0]));
    assert!(flowing["owner"].is_string());

    process.terminate();
    p.produce([Record::new("k", GOOD).on(1)]);
    let rows = p.cli(&["consumer", "status"]);
    let shown: Vec<_> = rows.iter().map(|row| [&row["partition"], &row["state"], &row["lag"]]).collect();
    assert_eq!(json!(shown), json!([[0, "unowned", 0], [1, "unowned", 1]]));
}

#[test]
fn a_pause_holds_on_every_owner_and_outlives_kill_9() {
    let p = Pipeline::sidecar(2);
    let first = p.start();
    p.wait_state("flowing");
    p.cli(&["consumer", "pause", "--reason", "a bad release"]);
    assert_mentions(&p.wait_state("paused")["why"], "oncall");
    p.produce([Record::new("a", GOOD), Record::new("b", GOOD).on(1)]);

    let second = p.start();
    let all_paused = |rows: &[Value]| rows.iter().all(|row| row["state"] == "paused");
    p.wait_status("two paused owners", |rows| all_paused(rows) && rows[0]["owner"] != rows[1]["owner"]);
    first.kill();
    second.kill();
    p.start().wait_paused("operator");
    p.wait_status("a paused heir", all_paused);

    let resumed = Instant::now();
    p.cli(&["consumer", "resume"]);
    p.wait_committed(2);
    assert!(p.app.calls().iter().all(|call| call.at > resumed));
}

#[test]
fn a_stuck_record_is_named_and_can_be_moved_by_hand() {
    let p = Pipeline::sidecar(1);
    p.app.judge(|call| if call.text() == "cursed" { 503 } else { 204 });
    p.produce([Record::new("k", "cursed"), Record::new("k", "next")]);
    let process = p.start();
    assert_mentions(&p.wait_state("stuck")["why"], &p.id(0, 0));
    until("the stall to show", || process.total("seconds_without_progress", "") > 0.0);
    assert!(p.dead_ids().is_empty());

    p.cli(&["consumer", "quarantine", &p.id(0, 0), "--reason", "it will never pass"]);
    p.wait_committed(2);
    let [letter] = p.wait_dead_letters();
    assert_eq!(letter.id, p.id(0, 0));
    assert_mentions(&letter.envelope["failure"]["message"], "oncall");
    assert_eq!(p.app.values("k"), ["next"]);
}

#[test]
fn a_gap_halts_the_partition_until_it_is_accepted_and_is_recorded() {
    let (p, accept) = (Pipeline::sidecar(1), ["consumer", "accept-gap", "--reason", "sent again upstream"]);
    let partition = format!("{}/0", p.source);
    let accept = [&accept[..], &[&partition]].concat();
    p.produce([Record::new("k", "0")]);
    let process = p.start();
    p.wait_committed(1);
    assert_mentions(p.try_cli(&accept).unwrap_err(), "no gap");
    p.cli(&["consumer", "pause", "--reason", "maintenance"]);
    // A running consumer would already have fetched what is trimmed.
    process.terminate();
    p.produce(["1", "2", "3"].map(|value| Record::new("k", value)));
    p.broker.trim(&p.source, 3);

    let process = p.start();
    p.cli(&["consumer", "resume"]);
    assert_mentions(&p.wait_state("halted")["why"], "offset 1 ");
    process.wait_paused("gap");
    let gap = || p.latest("gap").remove(&format!("{partition}/1"));
    assert_eq!(wait_for("the gap's record", gap)["to"], 3);
    assert_eq!(p.app.values("k"), ["0"]);

    p.cli(&accept);
    assert_eq!(p.app.wait_values("k", 2), ["0", "3"]);
    assert_eq!(gap().unwrap()["accepted"]["actor"], "oncall");
}

#[test]
fn a_keys_cases_are_listed_in_order_with_their_blocker() {
    let p = Pipeline::sidecar(1).with(json!({"ordering": "hold"}));
    p.produce([Record::new("k", POISON), Record::new(b"\xff\0", POISON), Record::new("k", GOOD)]);
    let process = p.start();
    p.wait_cases(1, "held");
    process.kill();

    let listed = |arguments: &[&str]| -> Value {
        let rows = p.cli(&[&["cases", "key"], arguments].concat());
        rows.iter().map(|row| json!([row["id"], row["state"], row["blocked_by"]])).collect()
    };
    assert_eq!(listed(&["k"]), json!([[p.id(0, 0), "open", null], [p.id(0, 2), "held", p.id(0, 0)]]));
    assert_eq!(listed(&["--hex", "ff00"]), json!([[p.id(0, 1), "open", null]]));
    assert_eq!(listed(&["--base64", "/wA="]), listed(&["--hex", "ff00"]));
    assert_eq!(listed(&["ff00"]), json!([]));
}

#[test]
fn a_paused_partition_warns_before_retention_reaches_its_unread_records() {
    let p = Pipeline::sidecar(1);
    p.broker.configure(&p.source, &[("retention.ms", "3600000")]);
    p.app.stop();
    p.produce([Record::new("k", GOOD).at(jiff::Timestamp::now().as_millisecond() - 3_000_000)]);
    let process = p.start();
    process.wait_log("retention will soon delete unread records");
    assert!((500.0..=600.0).contains(&process.total("seconds_until_unread_expire", "")));
}

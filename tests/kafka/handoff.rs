//! Every source record is delivered or dead-lettered, once, whatever fails during the move.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::thread::sleep;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::rig::*;

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

fn limit_dead_letters(p: &Pipeline, bytes: &str) {
    p.broker.configure(&p.topic("dlq"), &[COMPACT, ("max.message.bytes", bytes)]);
}

#[test]
fn a_gate_forwards_the_good_and_explains_the_bad() {
    let p = Pipeline::gate(3);
    let values = [Some(GOOD), Some(POISON), Some(r#"{"currency": "#), None, Some(GOOD)];
    let record = |value: Option<&str>| Record::raw(Some(b"k"), value.map(str::as_bytes)).on(2).header("a", None);
    p.produce(values.map(record));
    p.start();
    p.wait_committed(5);

    let (sent, [violation, malformed]) = (p.read("orders"), p.wait_dead_letters());
    assert_eq!(p.read("valid"), [0, 3, 4].map(|offset| sent[offset].clone()));
    assert_eq!((violation.id, &violation.original), (p.id(2, 1), &sent[1]));
    assert_eq!(violation.envelope["source"]["payload_sha256"], hex::encode(Sha256::digest(POISON)));
    assert_eq!(violation.envelope["failure"]["code"], "SCHEMA_VIOLATION");
    assert_mentions(&violation.envelope["failure"]["message"], "currency");
    assert_eq!(malformed.envelope["failure"]["code"], "MALFORMED_PAYLOAD");
}

#[test]
fn kill_9_loses_and_doubles_nothing() {
    let p = Pipeline::gate(4);
    let (traffic, mut replicas) = (Traffic::start(&p), [p.start(), p.start()]);
    for turn in 0..3 {
        traffic.wait_for_progress();
        replicas[turn % 2].kill();
        replicas[turn % 2] = p.start();
    }
    traffic.assert_each_record_once();
}

#[test]
fn a_kill_at_any_moment_of_the_last_move_leaves_one_dead_letter_and_one_case() {
    each([0, 3, 10, 30, 100], |millis| {
        let p = Pipeline::sidecar(1);
        let process = p.start();
        p.produce([Record::new("a", GOOD)]);
        p.wait_committed(1);
        let (rejected, rejection) = std::sync::mpsc::channel();
        p.app.judge(move |_| rejected.send(()).map_or(422, |()| 422));
        p.produce([Record::new("b", POISON)]);
        rejection.recv_timeout(PATIENCE).unwrap();
        sleep(Duration::from_millis(millis));
        process.kill();

        p.start().wait_log("took over");
        p.wait_committed(2);
        assert_eq!(p.dead_ids(), [p.id(0, 1)]);
        assert!(p.wait_cases(1, "open").contains_key(&p.id(0, 1)));
    });
}

#[test]
fn a_dead_letter_that_the_broker_refuses_takes_its_batch_with_it() {
    let p = Pipeline::gate(4);
    let (traffic, process) = (Traffic::start(&p), p.start());
    traffic.wait_for_progress();
    limit_dead_letters(&p, "100");
    p.wait_state("blocked");
    process.kill();
    limit_dead_letters(&p, "1048588");
    p.start();
    traffic.assert_each_record_once();
}

#[test]
fn a_deleted_dead_letter_topic_blocks_the_partition_until_it_is_back() {
    let p = Pipeline::sidecar(1);
    p.produce([Record::new("a", GOOD)]);
    p.start();
    p.wait_committed(1);
    p.broker.delete(&p.topic("dlq"));
    p.produce([Record::new("b", POISON)]);
    assert_mentions(&p.wait_state("blocked")["why"], &p.topic("dlq"));
    assert_eq!(p.committed(), 1);

    p.broker.create(&p.topic("dlq"), 1, &[COMPACT]);
    p.wait_committed(2);
    assert_eq!(p.dead_ids(), [p.id(0, 1)]);
    p.wait_cases(1, "open");
}

#[test]
fn the_offset_never_passes_unfinished_work_and_never_goes_back() {
    let (p, release) = (Pipeline::sidecar(2), Arc::new(OnceLock::new()));
    let released = release.clone();
    p.app.judge(move |call| match &*call.text() {
        "slow" => *released.wait(),
        POISON => 422,
        _ => 204,
    });
    p.produce([Record::new("a", "slow"), Record::new("b", POISON), Record::new("c", GOOD)]);
    p.start();
    p.app.wait_calls(3);
    p.produce([Record::new("marker", GOOD).on(1)]);
    p.wait_committed(1);
    assert_eq!((p.offsets(), p.dead_ids()), (vec![0, 1], vec![]));

    limit_dead_letters(&p, "100");
    release.set(204).unwrap();
    let mut seen = vec![p.wait_state("blocked")["committed"].as_i64().unwrap()];
    assert!(seen[0] <= 1, "the offset passed a record with no dead letter");
    limit_dead_letters(&p, "1048588");
    until("the last offset", || {
        seen.push(p.offsets()[0]);
        seen.contains(&3)
    });
    assert!(seen.is_sorted(), "{seen:?}");
    assert_eq!(p.dead_ids(), [p.id(0, 1)]);
}

#[test]
fn no_transaction_waits_for_a_handler_that_never_answers() {
    let p = Pipeline::sidecar(1).with(json!({"handler": {"timeout": "10m"}}));
    p.app.judge(|call| if call.text() == POISON { Answer::Status(422) } else { Answer::Never });
    p.produce([Record::new("a", POISON), Record::new("b", "hangs")]);
    let process = p.start();
    p.wait_cases(1, "open");
    assert_eq!((p.committed(), p.app.wait_calls(2).len()), (1, 2));
    assert_eq!(process.total("transactions_total", "failed"), 0.0);
}

#[test]
fn a_narrow_dead_letter_topic_serves_a_wide_source_that_grows() {
    let p = Pipeline::sidecar(12).with(json!({"kafka": {"topic.metadata.refresh.interval.ms": 1000}}));
    let poison = |partitions: std::ops::Range<i32>| partitions.map(|number| Record::new("k", POISON).on(number));
    p.broker.create(&p.topic("dlq"), 1, &[COMPACT]);
    p.produce(poison(0..12));
    let process = p.start();
    p.wait_cases(12, "open");
    p.broker.grow(&p.source, 14);
    p.produce(poison(12..14));
    p.wait_cases(14, "open");
    until("the growth to show", || process.total("source_partitions", "") == 14.0);

    p.app.accept_all();
    assert_eq!(p.redrive_to_the_end(json!({"stale": "replay"}))["progress"]["delivered"], 14);
}

#[test]
fn a_frozen_process_that_wakes_doubles_nothing() {
    let p = Pipeline::gate(4);
    let (traffic, frozen) = (Traffic::start(&p), p.start());
    traffic.wait_for_progress();
    frozen.signal("STOP");
    p.start().wait_log("took over");
    traffic.wait_for_progress();
    let tenures = || frozen.log().matches("took over").count();
    let before = tenures();
    frozen.signal("CONT");
    until("the frozen process to rejoin", || tenures() > before);
    traffic.wait_for_progress();
    traffic.assert_each_record_once();
}

#[test]
fn it_rides_out_a_broker_that_restarts_and_one_that_freezes() {
    let p = Pipeline::gate_on(Broker::private(&[]), 4);
    let (traffic, process) = (Traffic::start(&p), p.start());
    traffic.wait_for_progress();
    // A lone broker that is killed inside a transaction can leave it hanging.
    let sent = traffic.finish();
    p.wait_cases((sent as usize).div_ceil(50), "open");
    p.read("valid");
    p.broker.kill_and_restart();
    let traffic = Traffic::resume(&p, sent);
    traffic.wait_for_progress();

    p.broker.signal("STOP");
    sleep(Duration::from_secs(6)); // Past the transaction timeout.
    p.broker.signal("CONT");
    traffic.wait_for_progress();
    traffic.assert_each_record_once();
    assert!(process.is_running());
}

#[test]
fn sigterm_drains_and_exits_0() {
    let p = Pipeline::gate(4);
    let (traffic, process) = (Traffic::start(&p), p.start());
    traffic.wait_for_progress();
    process.terminate();
    p.start();
    traffic.assert_each_record_once();
}

#[test]
fn sigterm_lets_a_call_finish_and_commits_it() {
    let (p, release) = (Pipeline::sidecar(1), Arc::new(OnceLock::new()));
    let released = release.clone();
    p.app.judge(move |_| *released.wait());
    p.produce([Record::new("k", GOOD)]);
    let process = p.start();
    p.app.wait_calls(1);
    process.signal("TERM");
    process.wait_log("draining");
    release.set(204).unwrap();
    assert_eq!(process.exit_code(), Some(0));
    p.wait_committed(1);
}

#[test]
fn after_a_run_full_of_faults_every_record_is_handled_or_has_a_case() {
    let p = Pipeline::sidecar(4).with(json!({"ordering": "hold", "retry": {"backoff": "10ms"}}));
    p.app.judge(|call| match fastrand::u8(..) {
        _ if call.text() == POISON => 422,
        0 => 500,
        1 => 503,
        _ => 204,
    });
    let (traffic, victim) = (Traffic::start(&p), p.start());
    traffic.wait_for_progress();
    p.start().wait_log("took over");
    p.app.stop();
    victim.kill();
    p.app.start();
    traffic.wait_for_progress();
    let sent = traffic.finish();

    let dead = p.dead_ids();
    let cases = p.wait_cases(dead.len(), "open");
    let mut accounted: BTreeSet<_> = p.app.accepted().iter().map(|call| call.id.clone()).collect();
    accounted.extend(cases.into_keys());
    let missing: Vec<_> = (0..sent).map(|n| p.id(n % 4, (n / 4).into())).filter(|id| !accounted.contains(id)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn aborted_source_records_are_never_seen() {
    let p = Pipeline::gate(1);
    let [aborted, committed] = ["aborted", "committed"].map(|key| {
        let upstream = p.broker.begin(&p.topic(key));
        upstream.send(&p.source, [Record::new(key, POISON)]);
        upstream
    });
    aborted.abort();
    committed.commit();
    p.start();
    p.wait_committed(4); // Past both markers, so that the lag is 0.
    let [letter] = p.wait_dead_letters();
    assert_eq!(letter.original.key_text(), "committed");
}

#[test]
fn every_compression_codec_is_read() {
    let (p, codecs) = (Pipeline::gate(1), ["gzip", "snappy", "lz4", "zstd"]);
    for codec in codecs {
        let record = Record::new(codec, format!("{POISON:2000}"));
        p.broker.producer(&[("compression.type", codec)]).send(&p.source, [record]);
    }
    p.start();
    assert_eq!(p.wait_dead_letters::<4>().map(|it| it.original.key_text().to_owned()), codecs);
}

//! Replays to the source topic, and a source that changes under its cases.

use std::sync::Arc;

use crate::rig::*;

/// Keys `k0` and `k1` have open cases at offsets 0 and 1.
fn two_cases(ordering: &str) -> (Pipeline, Arc<Process>) {
    let p = Pipeline::sidecar(1).with(json!({"ordering": ordering}));
    p.produce(records(POISON, 0..2));
    let consumer = p.start_as(&["consumer"]);
    p.start_as(&["controller", "redrive"]);
    p.wait_cases(2, "open");
    (p, consumer)
}

fn keys(p: &Pipeline) -> Vec<String> {
    p.read("orders").iter().map(|record| record.key_text().to_owned()).collect()
}

#[test]
fn a_replay_to_the_source_is_checked_against_unread_records() {
    let (p, consumer) = two_cases("check");
    consumer.terminate();
    p.produce([Record::new("k0", "new")]);
    let plan = p.plan(json!({"destination": "source"}));
    assert_mentions(&plan["warnings"], "every consumer group");
    p.approve(&plan);
    p.wait_case(&p.id(0, 0), "refusal", "stale");
    p.wait_case(&p.id(0, 1), "state", "replayed");
    assert_eq!(keys(&p), ["k0", "k1", "k0", "k1"]);

    p.app.accept_all();
    p.start_as(&["consumer"]);
    p.wait_plan("fix", "completed");
    let calls = p.app.calls_for(&p.id(0, 1));
    assert_eq!((calls[1].replay.as_deref(), &calls[1].idempotency_key), (Some("fix"), &calls[0].idempotency_key));
}

#[test]
fn a_log_that_no_longer_reaches_back_is_never_taken_for_clear() {
    let (p, _) = two_cases("check");
    p.broker.trim(&p.source, 1);
    p.app.accept_all();
    p.redrive_to_the_end(json!({"destination": "source"}));
    assert_eq!(p.case(&p.id(0, 0))["refusal"], "order_unknown");
    assert_eq!(keys(&p), ["k1", "k1"]);
}

#[test]
fn a_changed_partition_count_is_never_taken_for_clear() {
    each(["source", "consumer"], |destination| {
        let (p, _) = two_cases("check");
        p.broker.grow(&p.source, 2);
        p.app.accept_all();
        p.redrive_to_the_end(json!({"destination": destination}));
        assert_eq!([0, 1].map(|offset| p.case(&p.id(0, offset))["refusal"].take()), ["order_unknown"; 2]);
        assert_eq!((keys(&p).len(), p.app.replays().len()), (2, 0));
    });
}

#[test]
fn a_second_failure_through_the_source_lands_on_the_same_case() {
    let (p, _) = two_cases("check");
    assert_eq!(p.redrive_to_the_end(json!({"destination": "source"}))["progress"]["failed"], 2);
    let ids = [p.id(0, 0), p.id(0, 1)];
    assert!(p.wait_cases(2, "open").keys().eq(&ids));
    assert_eq!((keys(&p).len(), p.dead_ids()), (4, ids.into()));
}

#[test]
fn held_keys_cannot_be_replayed_through_the_source() {
    let (p, _) = two_cases("hold");
    let plan =
        json!({"plan": "p", "select": {"all": true}, "fix": "x", "rate": {"records": 1}, "destination": "source"});
    assert_mentions(&p.command("redrive.plan", plan)["error"], "ordering: hold");
}

#[test]
fn after_an_offset_reset_the_same_record_is_the_same_case() {
    each(["check", "hold"], |ordering| {
        let (p, consumer) = two_cases(ordering);
        consumer.terminate();
        p.reset_offsets();
        p.produce([Record::new("marker", POISON)]);
        p.start_as(&["consumer"]);
        p.wait_case(&p.id(0, 2), "state", "open");
        assert_eq!((p.dead_ids().len(), p.latest("case").len()), (5, 3));

        p.app.accept_all();
        p.redrive_to_the_end(json!({}));
        p.produce([Record::new("k0", "later")]);
        assert_eq!(p.app.wait_values("k0", 2), [POISON, "later"]);
        assert_eq!(p.app.replays().iter().filter(|call| call.id == p.id(0, 0)).count(), 1);
    });
}

#[test]
fn a_re_created_source_is_read_from_its_start_and_overwrites_no_case() {
    let (p, _) = two_cases("check");
    p.broker.delete(&p.source);
    p.broker.create(&p.source, 1, &[]);
    p.produce([Record::new("new", "other poison"), Record::new("a", GOOD), Record::new("b", GOOD)]);
    let second = format!("{}~2", p.id(0, 0));
    assert!(p.wait_cases(3, "open").into_keys().eq([p.id(0, 0), second.clone(), p.id(0, 1)]));
    assert_eq!(p.app.wait_values("a", 1), [GOOD]);

    p.app.accept_all();
    p.redrive_to_the_end(json!({"select": {"ids": [second]}}));
    assert_eq!(p.app.replays().iter().map(|call| call.text()).collect::<Vec<_>>(), ["other poison"]);
}

//! Under `hold` a key's records are never reordered, and under `check` a stale replay is refused.

use std::sync::Arc;

use crate::rig::*;

/// Key `k` has poison at offset 0, with followers at 1 and 3.
fn hold_a_chain(p: Pipeline) -> (Pipeline, Arc<Process>) {
    p.set(json!({"ordering": "hold"}));
    p.produce([("k", POISON), ("k", "second"), ("other", GOOD), ("k", "third")].map(|(key, it)| Record::new(key, it)));
    let process = p.start();
    p.wait_cases(2, "held");
    (p, process)
}

#[test]
fn followers_wait_and_other_keys_flow() {
    each(["record", "batch"], |format| {
        let (p, _) = hold_a_chain(Pipeline::sidecar(1).in_format(format));
        assert_eq!((p.app.calls().len(), p.app.values("other").len()), (2, 1));

        p.app.accept_all();
        p.redrive(json!({}));
        p.produce([Record::new("k", "fourth")]);
        assert_eq!(p.app.wait_values("k", 4), [POISON, "second", "third", "fourth"]);
        p.wait_case(&p.id(0, 1), "outcome", "delivered");
    });
}

#[test]
fn a_gate_holds_a_key_and_forwards_it_in_order() {
    let p = Pipeline::gate(1).with(json!({"ordering": "hold"}));
    p.produce([Record::new("k", POISON), Record::new("k", GOOD), Record::new("other", GOOD)]);
    let process = p.start();
    p.wait_cases(1, "held");
    process.terminate();
    p.allow_currencies(&["EUR", "poison"]);
    p.start();
    p.redrive(json!({}));
    p.wait_case(&p.id(0, 1), "outcome", "delivered");
    let sent = p.read("orders");
    assert_eq!(p.read("valid"), [2, 0, 1].map(|offset| sent[offset].clone()));
}

#[test]
fn a_hold_survives_kill_9_and_a_change_of_ordering() {
    each(["hold", "check", "none"], |ordering| {
        let (p, process) = hold_a_chain(Pipeline::sidecar(1));
        process.kill();
        p.set(json!({"ordering": ordering}));
        p.produce([Record::new("k", "fourth")]);
        p.start();
        p.wait_cases(3, "held");
        assert!(p.app.values("k").is_empty());

        p.app.accept_all();
        p.redrive(json!({}));
        assert_eq!(p.app.wait_values("k", 4), [POISON, "second", "third", "fourth"]);
    });
}

#[test]
fn closing_the_blocker_releases_its_followers() {
    let (p, _) = hold_a_chain(Pipeline::sidecar(1));
    p.apply("cases.close", json!({"select": {"ids": [p.id(0, 0)]}, "outcome": "not_replayable", "reason": "a test"}));
    assert_eq!(p.app.wait_values("k", 2), ["second", "third"]);
    assert_eq!(p.app.calls_for(&p.id(0, 0)).len(), 1);
}

#[test]
fn a_follower_that_fails_in_turn_blocks_those_behind_it() {
    let (p, _) = hold_a_chain(Pipeline::sidecar(1));
    p.app.judge(|call| if call.text() == "second" { 422 } else { 204 });
    p.redrive(json!({}));
    p.wait_case(&p.id(0, 1), "state", "open");
    p.produce([Record::new("k", "fourth")]);
    p.wait_case(&p.id(0, 4), "state", "held");
    assert_eq!(p.case(&p.id(0, 3))["state"], "held");
    assert_eq!(p.app.values("k"), [POISON]);
}

#[test]
fn null_keys_do_not_block_each_other() {
    let p = Pipeline::sidecar(1).with(json!({"ordering": "hold"}));
    p.start();
    for (value, count) in [POISON, GOOD].into_iter().zip(1..) {
        p.produce([Record::raw(None, Some(value.as_bytes()))]);
        p.wait_committed(count);
    }
    assert_eq!((p.app.accepted().len(), p.dead_ids()), (1, vec![p.id(0, 0)]));
}

#[test]
fn a_chain_replays_in_numeric_order_and_its_middle_cannot_go_alone() {
    let p = Pipeline::sidecar(1).with(json!({"ordering": "hold"}));
    p.produce((0..=100).map(|offset| match offset {
        9 => Record::new("k", POISON),
        10 | 100 => Record::new("k", offset.to_string()),
        _ => Record::new("other", GOOD),
    }));
    p.start();
    p.wait_cases(2, "held");
    p.app.accept_all();
    let middle = json!({"plan": "middle", "select": {"ids": [p.id(0, 10)]}, "fix": "none", "rate": {"records": 10}});
    assert_mentions(&p.command("redrive.plan", middle)["error"], &format!("behind {}", p.id(0, 9)));

    p.redrive(json!({"select": {"ids": [p.id(0, 9)]}}));
    assert_eq!(p.app.wait_values("k", 3), [POISON, "10", "100"]);
}

#[test]
fn busy_keys_return_to_live_traffic_in_order_through_a_crash() {
    let p = Pipeline::sidecar(3).with(json!({"ordering": "hold"}));
    let (producer, mut sent) = (p.broker.producer(&[]), Vec::new());
    let mut send_a_round = || {
        let value = if sent.is_empty() { POISON.to_owned() } else { sent.len().to_string() };
        producer.send(&p.source, records(&value, 0..12).zip(0..).map(|(record, n)| record.on(n % 3)));
        sent.push(value);
    };
    (0..25).for_each(|_| send_a_round());
    let process = p.start();
    p.wait_cases(24 * 12, "held");
    p.app.accept_all();
    p.redrive(json!({"rate": {"records": 300}}));
    until("the drain to begin", || p.app.accepted().len() > 40);
    process.kill();
    p.start();
    until("every key to go live under traffic", || {
        send_a_round();
        p.app.calls().iter().filter(|call| call.replay.is_none()).count() > 12 * 4 && p.cases("held").is_empty()
    });
    for key in 0..12 {
        assert_eq!(p.app.wait_values(&format!("k{key}"), sent.len()), sent);
    }
}

#[test]
fn an_overtaken_case_is_replayed_only_if_the_plan_says_so() {
    let p = Pipeline::sidecar(1);
    p.produce([Record::new("moved-on", POISON), Record::new("still", POISON), Record::new("moved-on", "new")]);
    p.start();
    p.wait_case(&p.id(0, 0), "overtaken", true);
    p.app.accept_all();
    p.redrive_to_the_end(json!({}));
    assert_eq!(p.app.replays().iter().map(|call| call.id.clone()).collect::<Vec<_>>(), [p.id(0, 1)]);
    assert_eq!(p.case(&p.id(0, 0))["state"], "fix_available");

    p.redrive_to_the_end(json!({"plan": "anyway", "stale": "replay"}));
    assert_eq!(p.app.values("moved-on"), ["new", POISON]);
}

#[test]
fn a_key_that_moves_on_after_the_plan_was_made_is_still_refused() {
    let p = Pipeline::sidecar(1);
    p.produce([Record::new("k", POISON)]);
    p.start();
    p.wait_cases(1, "open");
    let plan = p.plan(json!({}));
    p.app.accept_all();
    p.produce([Record::new("k", "new")]);
    p.app.wait_values("k", 1);
    p.approve(&plan);
    p.wait_plan("fix", "completed");
    assert_eq!(p.case(&p.id(0, 0))["refusal"], "stale");
    assert_eq!(p.app.values("k"), ["new"]);
}

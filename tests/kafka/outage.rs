//! Poison is dead-lettered, and an outage is waited out.

use std::thread::sleep;
use std::time::Duration;

use crate::rig::*;

#[test]
fn an_outage_is_probed_and_makes_no_dead_letters() {
    each([500, 503, 429], |status| {
        let p = Pipeline::sidecar(2).with(json!({"retry": {"max_age": "1s"}}));
        p.produce(records(GOOD, 0..20));
        let process = p.start();
        p.wait_committed(20);
        p.app.judge(move |_| status);
        p.produce(records(GOOD, 20..320));
        process.wait_paused("outage");
        // Enough probes to outlast both the attempt limit and the age limit.
        let before = p.app.calls().len();
        let probes = &p.app.wait_calls(before + 10)[before..];
        assert!(probes[9].at - probes[0].at > Duration::from_secs(1), "the handler is hammered");
        assert_eq!(process.get("/readyz"), "ready\n");

        p.app.accept_all();
        p.wait_committed(320);
        assert_eq!((p.app.accepted().len(), p.dead_ids()), (320, vec![]));
    });
}

#[test]
fn a_rollout_makes_no_cases_whichever_process_goes_first() {
    let p = Pipeline::sidecar(1).with(json!({"retry": {"attempts": 1}}));
    let process = p.start();
    for sent in [0, 50] {
        p.app.stop();
        p.produce(records(GOOD, sent..sent + 50));
        process.wait_paused("outage");
        let calls = || process.total("handler_duration_seconds_count", "");
        let before = calls();
        until("more probes", || calls() >= before + 4.0);
        p.app.start();
        p.wait_committed((sent + 50).into());
        until("the pause to end", || process.total("delivery_paused", "") == 0.0);
    }
    assert_eq!((p.app.accepted().len(), p.dead_ids()), (100, vec![]));
}

#[test]
fn the_handler_can_tell_a_registry_that_is_down_from_one_unknown_schema() {
    let p = Pipeline::sidecar(1);
    p.app.judge(|_| Answer::Json(503, json!({"code": "REGISTRY_DOWN"})));
    p.produce(records(GOOD, 0..20).chain([Record::new("k", "schema 99")]));
    p.start();
    assert_mentions(&p.wait_state("paused")["why"], "REGISTRY_DOWN");

    let unknown = json!({"code": "UNKNOWN_SCHEMA_ID", "class": "unsupported-schema-version"});
    p.app.judge(move |call| if call.text() == GOOD { 204.into() } else { Answer::Json(422, unknown.clone()) });
    p.wait_committed(21);
    let [letter] = p.wait_dead_letters();
    assert_eq!(letter.id, p.id(0, 20));
    assert_eq!(letter.envelope["failure"]["class"], "unsupported-schema-version");
}

#[test]
fn a_passing_failure_is_retried_under_one_idempotency_key() {
    let p = Pipeline::sidecar(1);
    p.app.judge(|call| if call.text() == "flaky" && call.attempt < 3 { 500 } else { 204 });
    p.produce([Record::new("k", "flaky"), Record::new("k", "next")].into_iter().chain(records(GOOD, 0..20)));
    p.start();
    p.wait_committed(22);
    let calls = p.app.calls_for(&p.id(0, 0));
    assert_eq!(calls.iter().map(|call| call.attempt).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(calls.iter().all(|call| call.idempotency_key == calls[0].idempotency_key));
    assert_eq!(p.app.values("k"), ["flaky", "next"]);
    assert!(p.dead_ids().is_empty());
}

#[test]
fn each_attempt_gets_its_own_verdict() {
    let p = Pipeline::sidecar(1).with(json!({"retry": {"attempts": 10}}));
    p.app.judge(|call| if call.attempt == 1 { 503 } else { 422 });
    p.produce([Record::new("k", POISON)]);
    p.start();
    let [letter] = p.wait_dead_letters();
    assert_eq!(letter.envelope["failure"]["code"], "UNKNOWN_CURRENCY");
    assert_eq!(letter.envelope["failure"]["attempts"], 2);
}

#[test]
fn one_record_that_always_fails_among_successes_is_poison() {
    each([500, 503], |status| {
        let p = Pipeline::sidecar(1);
        p.app.judge(move |call| if call.text() == "cursed" { status } else { 204 });
        p.produce([Record::new("k", "cursed")]);
        p.start();
        p.keep_busy_until("the record to be passed", || p.committed() > 0);
        let [letter] = p.wait_dead_letters();
        assert_eq!(letter.id, p.id(0, 0));
        assert!(letter.envelope["failure"]["attempts"].as_u64() >= Some(3));
    });
}

#[test]
fn a_health_url_is_evidence_on_a_quiet_topic() {
    let p = Pipeline::sidecar(1);
    p.set(json!({"handler": {"health": p.app.url("health")}}));
    p.app.judge(|_| 500);
    p.produce([Record::new("k", GOOD)]);
    p.start();
    let [letter] = p.wait_dead_letters();
    assert!(letter.envelope["failure"]["attempts"].as_u64() >= Some(3));
}

#[test]
fn a_timeout_is_uncertain_and_left_out_of_plans() {
    let p = Pipeline::sidecar(1).with(json!({"handler": {"timeout": "500ms"}}));
    p.app.judge(|call| match &*call.text() {
        "hangs" => Answer::Never,
        POISON => 422.into(),
        _ => 204.into(),
    });
    p.produce([Record::new("a", POISON), Record::new("b", "hangs")]);
    p.start();
    p.keep_busy_until("both to be passed", || p.committed() >= 2);
    assert_eq!(p.wait_dead_letters::<2>().map(|it| it.envelope["failure"]["uncertain"].clone()), [false, true]);
    p.wait_cases(2, "open");
    assert_eq!(p.plan(json!({}))["cases"], 1);
    assert_eq!(p.plan(json!({"plan": "both", "include_uncertain": true}))["cases"], 2);
}

#[test]
fn only_the_record_that_kills_the_handler_is_moved_even_across_a_restart() {
    let p = Pipeline::sidecar(1);
    p.app.judge(|call| {
        let is_killer = call.text() == "killer";
        sleep(Duration::from_millis(if is_killer { 30 } else { 100 }));
        if is_killer { Answer::Crash } else { 204.into() }
    });
    p.produce(records(GOOD, 0..5).chain([Record::new("k", "killer")]).chain(records(GOOD, 5..10)));
    let first = p.start();
    until("the first crash", || p.app.calls_for(&p.id(0, 5)).iter().any(|call| call.status.get().is_some()));
    first.terminate();
    p.start();
    p.keep_busy_until("the killer to be passed", || p.committed() >= 11);
    assert_eq!(p.dead_ids(), [p.id(0, 5)]);
}

#[test]
fn a_flood_of_rejections_slows_to_a_trickle_until_a_fix_or_an_operator_ends_it() {
    each(["fix", "operator"], |end| {
        let p = Pipeline::sidecar(1).with(json!({"flood": {"ratio": 0.9, "over": 100}}));
        p.produce(records(POISON, 0..1500));
        p.start().wait_paused("flood");
        let calls = p.app.wait_calls(p.app.calls().len() + 5).len();
        assert!(calls < 300, "{calls} records were let through");
        assert_mentions(&p.wait_state("paused")["why"], "allow-flood");

        match end {
            "fix" => p.app.accept_all(),
            _ => drop(p.cli(&["consumer", "allow-flood", "--reason", "a bad import"])),
        }
        p.wait_committed(1500);
        assert_eq!(p.dead_ids().len() + p.app.accepted().len(), 1500);
        assert_eq!(p.app.accepted().len() > 1000, end == "fix");
    });
}

#[test]
fn retry_after_is_honoured() {
    each([429, 503], |status| {
        let p = Pipeline::sidecar(1);
        let later = move || Answer::Header(status, "Retry-After", "2".into());
        p.app.judge(move |call| if call.attempt == 1 { later() } else { 204.into() });
        p.produce([Record::new("k", GOOD)]);
        p.start();
        p.wait_committed(1);
        let calls = p.app.calls();
        assert!(calls[1].at - calls[0].at > Duration::from_millis(1900));
    });
}

/// More than twice what the window holds, behind a record whose call does not end.
fn behind_a_hanging_call(partitions: i32, key: impl Fn(usize) -> String) -> Pipeline {
    let p = Pipeline::sidecar(partitions).with(json!({"handler": {"timeout": "5m"}}));
    p.app.judge(|call| if call.text() == "hangs" { Answer::Never } else { 204.into() });
    let large = (0..160).map(|number| Record::new(key(number), "x".repeat(200_000)));
    p.produce([Record::new("stuck", "hangs")].into_iter().chain(large).map(|it| it.on(0)));
    p.start();
    p
}

#[test]
fn accepted_records_make_room_behind_one_that_waits() {
    let p = behind_a_hanging_call(1, |number| number.to_string());
    until("the other keys", || p.app.accepted().len() == 160);
    assert_eq!(p.committed(), 0);
}

#[test]
fn a_partition_that_fills_the_window_starves_no_other() {
    let p = behind_a_hanging_call(2, |_| "stuck".into());
    p.app.wait_calls(1);
    for round in 1..=3 {
        p.produce([Record::new("other", GOOD).on(1)]);
        p.wait_committed(round);
    }
    assert!(p.app.values("stuck").is_empty());
}

//! The whole way round: dead letter, case, approved plan, bounded replay, verification.

use std::time::{Duration, Instant};

use crate::rig::*;

/// A running sidecar with `count` open cases, spread over `partitions`.
fn with_cases(count: i32, partitions: i32) -> Pipeline {
    let p = Pipeline::sidecar(partitions);
    p.produce(records(POISON, 0..count).zip(0..).map(|(record, n)| record.on(n % partitions)));
    p.start();
    p.wait_cases(count as usize, "open");
    p
}

/// Sends one live record through, which gives anything that was going to happen the time to.
fn pass_a_marker(p: &Pipeline) {
    let committed = p.committed();
    p.produce([Record::new("marker", GOOD)]);
    p.wait_committed(committed + 1);
    p.apply("cases.note", json!({"select": {"ids": [p.id(0, 0)]}, "note": "marker"}));
}

fn most_replays_within(p: &Pipeline, period: Duration) -> usize {
    let times: Vec<_> = p.app.replays().iter().map(|call| call.at).collect();
    times.iter().map(|&start| times.iter().filter(|at| (start..start + period).contains(at)).count()).max().unwrap()
}

#[test]
fn an_incident_goes_from_poison_to_closed() {
    let p = with_cases(30, 3);
    p.app.accept_all();
    let plan = p.plan(json!({"select": {"code": "UNKNOWN_CURRENCY"}}));
    assert_eq!((&plan["state"], &plan["cases"]), (&json!("planned"), &json!(30)));
    for (actor, digest) in [("approver", &json!("0".repeat(64))), ("planner", &plan["digest"])] {
        let result = p.command("redrive.approve", json!({"actor": actor, "plan": "fix", "digest": digest}));
        assert_eq!(result["status"], "refused");
    }
    pass_a_marker(&p);
    assert!(p.app.replays().is_empty());

    p.approve(&plan);
    p.wait_plan("fix", "completed");
    pass_a_marker(&p);
    assert_eq!(p.app.replays().len(), 30);
    for id in p.wait_cases(30, "replayed").keys() {
        let [first, replay] = &p.app.calls_for(id)[..] else { panic!("{id} was not called twice") };
        assert_eq!((replay.replay.as_deref(), &replay.idempotency_key), (Some("fix"), &first.idempotency_key));
    }

    p.apply("cases.verify", json!({"select": {"state": "replayed"}, "evidence": "the ledger matches"}));
    for case in p.wait_cases(30, "closed").values() {
        assert_eq!(case["outcome"], "recovered");
        let mut states: Vec<_> = case["history"].as_array().unwrap().iter().map(|step| &step["state"]).collect();
        states.dedup();
        assert_eq!(
            states,
            ["open", "classified", "fix_available", "replay_approved", "replayed", "verified", "closed"]
        );
    }
}

#[test]
fn a_gate_replays_through_its_new_schema() {
    let p = Pipeline::gate(1).with(json!({"verify": "handler"}));
    p.produce([Record::new("k", r#"{"currency":"CHF"}"#).header("a", Some(b"1"))]);
    let process = p.start();
    p.wait_cases(1, "open");
    process.terminate();

    p.allow_currencies(&["EUR", "CHF"]);
    p.start();
    p.redrive(json!({"select": {"ranges": [{"topic": p.source, "partition": 0, "from": 0, "to": 0}]}}));
    p.wait_case(&p.id(0, 0), "outcome", "recovered");
    assert_eq!(p.read("valid"), p.read("orders"));
}

#[test]
fn another_group_sees_neither_the_case_nor_the_replay() {
    let failing = with_cases(1, 1);
    let other = Pipeline::sidecar(1).with(json!({"source": {"topics": [failing.source]}}));
    other.app.accept_all();
    other.start();
    failing.app.accept_all();
    assert_eq!(failing.redrive_to_the_end(json!({}))["progress"]["delivered"], 1);

    failing.produce([Record::new("k0", "later")]);
    other.app.wait_values("k0", 2);
    assert_eq!(other.app.calls().iter().map(|call| call.text()).collect::<Vec<_>>(), [POISON, "later"]);
    assert!(other.latest("case").is_empty());
}

#[test]
fn a_redrive_killed_halfway_resumes_at_one_rate_for_all_replicas() {
    let p = Pipeline::sidecar(3);
    p.produce(records(POISON, 0..310).zip(0..).map(|(record, n)| record.on(n % 3)));
    let replicas = [p.start(), p.start(), p.start()];
    let ids: Vec<_> = p.wait_cases(310, "open").into_keys().collect();
    until("three consumers", || replicas.iter().all(|it| it.is_active("consumer")));
    p.app.accept_all();
    p.redrive(json!({"select": {"ids": ids[10..]}, "rate": {"records": 100}}));
    until("half of the plan", || p.app.accepted().len() >= 100);
    wait_for("the worker", || replicas.iter().find(|it| it.is_active("redrive"))).kill();

    p.wait_plan("fix", "completed");
    assert_eq!(p.app.accepted().len(), 300);
    assert!(p.cases("open").keys().eq(&ids[..10]));
    let burst = most_replays_within(&p, Duration::from_secs(1));
    assert!(burst <= 150, "{burst} replays in a second");
}

#[test]
fn the_byte_rate_holds_large_records_back() {
    let p = Pipeline::sidecar(1);
    p.produce(records(&format!("{POISON:10000}"), 0..25));
    p.start();
    p.wait_cases(25, "open");
    p.app.accept_all();
    p.redrive_to_the_end(json!({"rate": {"records": 1000, "bytes": 100_000}}));
    assert_eq!(p.app.accepted().len(), 25);
    let burst = most_replays_within(&p, Duration::from_secs(1));
    assert!(burst <= 15, "{burst} replays of 10 kB in a second");
}

#[test]
fn a_plan_can_be_paused_resumed_and_cancelled() {
    let p = with_cases(200, 1);
    p.app.accept_all();
    p.redrive(json!({"rate": {"records": 10}, "canary": 1}));
    until("the first replays", || p.app.replays().len() >= 3);
    p.apply("redrive.pause", json!({"plan": "fix"}));
    p.wait_plan("fix", "paused");
    // What was in flight may still land. Nothing marks a pause, so a second of silence stands for it.
    until("silence", || p.app.replays().last().unwrap().at.elapsed() > Duration::from_secs(1));
    let (paused_at, resumed) = (p.app.replays().len(), Instant::now());
    assert!(paused_at < 100);

    p.apply("redrive.resume", json!({"plan": "fix"}));
    until("more replays", || p.app.replays().len() >= paused_at + 3);
    assert!(p.app.replays()[paused_at].at > resumed);
    p.apply("redrive.cancel", json!({"plan": "fix"}));
    p.wait_plan("fix", "cancelled");
    p.wait_cases(0, "replay_approved");
    pass_a_marker(&p);
    let delivered = p.app.replays().len();
    assert_eq!((p.cases("replayed").len(), p.cases("fix_available").len()), (delivered, 200 - delivered));
    assert!(delivered < 200);
}

#[test]
fn a_redrive_before_the_fix_is_stopped_and_reopens_the_same_cases() {
    each([(2, "canary"), (0, "replays failed")], |(canary, why)| {
        let p = with_cases(60, 1);
        let plan = p.plan(json!({"canary": canary, "rate": {"records": 20}}));
        p.produce([Record::new("late", POISON)]);
        p.wait_cases(1, "open");
        p.approve(&plan);
        assert_mentions(&p.wait_plan("fix", "paused")["paused_because"], why);

        pass_a_marker(&p);
        let replays = p.app.replays();
        assert!(replays.len() < 40, "{} replays", replays.len());
        p.wait_case(&replays[0].id, "state", "open");
        assert_eq!((p.latest("case").len(), p.dead_ids().len()), (61, 61));
        assert_eq!(p.case(&p.id(0, 60))["history"].as_array().unwrap().len(), 1, "the plan took a later case");
    });
}

#[test]
fn a_missing_dead_letter_stops_only_its_case_and_its_key() {
    let p = Pipeline::sidecar(1).with(json!({"ordering": "hold"}));
    p.produce(records(POISON, 0..100).chain([Record::new("k0", "follower")]));
    p.start();
    p.wait_cases(1, "held");
    p.broker.configure(&p.topic("dlq"), &[("cleanup.policy", "compact,delete")]);
    p.broker.trim(&p.topic("dlq"), 1);
    p.broker.configure(&p.topic("dlq"), &[("cleanup.policy", "compact")]);

    p.app.accept_all();
    assert_eq!(p.redrive_to_the_end(json!({}))["progress"]["delivered"], 99);
    assert_eq!(p.case(&p.id(0, 0))["refusal"], "unreadable");
    assert_eq!(p.case(&p.id(0, 100))["state"], "held");
    assert!(p.app.values("k0").is_empty());
}

#[test]
fn slow_replays_leave_calls_free_for_live_records() {
    let p = Pipeline::sidecar(1).with(json!({"handler": {"concurrency": 8, "timeout": "5m"}}));
    let p = p.with_cases(records(POISON, 0..40));
    p.app.judge(|call| if call.text() == POISON { Answer::Never } else { 204.into() });
    p.redrive(json!({}));
    until("the replays", || p.app.replays().len() >= 6);
    pass_a_marker(&p);
    assert_eq!(p.app.replays().len(), 6);
}

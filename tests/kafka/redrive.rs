//! What keeps a replay from starting a second incident: exclusions, the canary, stop rules, shadows and policies.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::rig::*;

fn sidecar() -> Pipeline {
    let fields = json!({"operation_id": {"payload": "/op"}, "tenant": {"payload": "/tenant"}, "deadline": {"payload": "/by", "public": true}});
    Pipeline::sidecar(1).with(json!({"business": {"fields": fields}}))
}

fn orders(count: i32) -> impl Iterator<Item = Record> {
    (0..count).map(|number| order(number, json!({})))
}

fn left_out(plan: &Value) -> Value {
    plan["left_out"].as_object().unwrap().iter().map(|(why, it)| (why.clone(), it["cases"].clone())).collect()
}

#[test]
fn each_exclusion_holds_until_the_approved_plan_lifts_it() {
    let p = sidecar();
    p.set(json!({"probe": {"url": p.app.url("probe")}}));
    p.app.judge(|call| match call.text() {
        text if text.contains("op-4") => Answer::Json(422, json!({"code": "HALF_DONE", "effects": ["email_sent"]})),
        text => if text.contains("poison") { 422 } else { 204 }.into(),
    });
    let special =
        [json!({}), json!({"op": "op-0"}), json!({"by": "2020-01-01T00:00:00Z"}), json!({}), json!({}), json!({})];
    let records = (0..).zip(special).map(|(number, it)| order(number, it).header("Cookie", Some(b"c")));
    let p = p.with_cases(records);
    p.app.done.lock().unwrap().push("op-3".into());
    p.produce([Record::new("k5", GOOD)]);
    p.wait_case(&p.id(0, 5), "overtaken", true);
    p.app.accept_all();

    let dry = p.cli(&["redrive", "plan", "dry", "--all", "--fix", "it", "--rate", "10", "--dry-run"]).remove(0);
    assert_eq!(left_out(&dry), json!({"duplicate": 1, "past_deadline": 1, "achieved": 1, "effects": 1, "stale": 1}));
    assert_eq!((&dry["cases"], &dry["size"]["redacted"], p.cases("open").len()), (&json!(1), &json!(1), 6));
    p.redrive_to_the_end(json!({}));
    assert_eq!((p.app.replays().len(), p.cases("fix_available").len()), (1, 5));

    let include = ["duplicate", "past_deadline", "achieved", "effects"];
    let lifted = p.redrive_to_the_end(json!({"plan": "lifted", "include": include, "stale": "replay"}));
    assert_eq!((left_out(&lifted), p.app.replays().len()), (json!({"settled": 1}), 6));
}

#[test]
fn an_exclusion_that_arises_after_the_approval_still_holds() {
    let p = sidecar();
    p.set(json!({"probe": {"url": p.app.url("probe")}}));
    let p = p.with_cases(orders(4));
    p.app.accept_all();
    p.redrive(json!({"canary": 1, "after_canary": "resumed"}));
    p.wait_plan("fix", "paused");
    assert_eq!(
        left_out(&p.cli(&["redrive", "plan", "other", "--all", "--fix", "it", "--rate", "1", "--dry-run"])[0]),
        json!({"claimed": 3, "settled": 1})
    );
    p.app.done.lock().unwrap().push("op-1".into());
    p.cli(&["cases", "effect", &p.id(0, 2), "--effect", "refunded"]);
    p.cli(&["redrive", "resume", "fix"]);
    p.wait_plan("fix", "completed");
    assert_eq!([1, 2].map(|offset| p.case(&p.id(0, offset))["refusal"].take()), ["achieved", "effects"]);
    assert_eq!(p.app.replays().len(), 2);
}

#[test]
fn the_canary_spreads_over_codes_and_tenants_and_can_wait_for_verification() {
    let p = sidecar();
    p.app.judge(|call| {
        Answer::Json(422, json!({"code": if call.text().contains("op-29") { "RARE" } else { "COMMON" }}))
    });
    let p = p.with_cases(
        (0..30).map(|number| order(number, json!({"tenant": if number == 20 { "small" } else { "large" }}))),
    );
    p.app.accept_all();
    p.redrive(json!({"canary": 3, "after_canary": "verified"}));
    p.wait_plan("fix", "paused");
    let tried: BTreeSet<_> = p.app.replays().iter().map(|call| call.id.clone()).collect();
    assert_eq!(tried, [0, 20, 29].map(|offset| p.id(0, offset)).into());
    p.cli(&["cases", "verify", "--state", "replayed", "--evidence", "in the ledger", "--yes"]);
    assert_eq!(p.cli(&["redrive", "watch", "fix"]).pop().unwrap()["delivered"], 30);
}

#[test]
fn an_approval_expires_and_the_rate_moves_only_below_its_ceiling() {
    let p = sidecar().with_cases(orders(200));
    p.app.accept_all();
    let late = p.plan(json!({"plan": "late", "valid_for": "1ms"}));
    assert_eq!(
        p.command("redrive.approve", json!({"actor": "lead", "plan": "late", "digest": late["digest"]}))["status"],
        "refused"
    );

    p.write(
        "plan.yaml",
        "plan: fix\nselect: {all: true}\nfix: 1.10\nrate: {records: 1}\nceiling: {records: 500}\nvalid_for: 5s\n",
    );
    let plan = p.cli(&["redrive", "plan", "--file", "plan.yaml"]).remove(0);
    let approve = ["redrive", "approve", "fix", "--actor", "lead", "--digest", plan["digest"].as_str().unwrap()];
    assert_eq!(plan["fix"], "1.10");
    p.cli(&approve);
    assert_mentions(&p.wait_plan("fix", "paused")["paused_because"], "expired");
    assert_mentions(p.try_cli(&["redrive", "resume", "fix"]).unwrap_err(), "approve it again");
    assert_mentions(p.try_cli(&["redrive", "rate", "fix", "501"]).unwrap_err(), "ceiling");
    p.cli(&["redrive", "rate", "fix", "500"]);
    p.cli(&approve);
    p.wait_plan("fix", "completed");
}

#[test]
fn one_word_stops_every_plan_and_drain_and_outlives_a_restart() {
    let p = sidecar().with(json!({"ordering": "hold", "redrive": {"drain_rate": 5, "max_rate": 10}}));
    let p = p.with_cases(orders(100).chain((0..100).map(|_| Record::new("k0", GOOD))));
    p.app.accept_all();
    p.cli(&["cases", "close", &p.id(0, 0), "--outcome", "superseded", "--reason", "old"]);
    p.redrive(json!({"canary": 0}));
    until("both to be under way", || {
        ["fix", "drain"].iter().all(|plan| p.app.replays().iter().any(|it| it.replay.as_deref() == Some(plan)))
    });
    p.cli(&["redrive", "stop", "--reason", "enough"]);
    assert_mentions(&p.wait_plan("fix", "paused")["paused_because"], "enough");
    p.stop();
    let sent = p.app.replays().len();
    assert!(sent < 150, "{sent} replays under a cap of 10 a second");

    p.set(json!({"redrive": null}));
    let process = p.start();
    until("the worker", || process.is_active("redrive"));
    p.produce([Record::new("marker", GOOD)]);
    p.app.wait_values("marker", 1);
    assert_eq!((p.app.replays().len(), &p.cli(&["status"])[0]["drains_stopped"]["actor"]), (sent, &json!("oncall")));
    p.cli(&["redrive", "resume"]);
    p.app.wait_values("k0", 100);
    assert_eq!(p.latest("plan")["fix"]["state"], "paused");
}

#[test]
fn a_plan_pauses_on_the_strain_that_it_names_and_says_why() {
    let rules = [
        (json!({"latency": "20ms"}), "on average"),
        (json!({"saturation": 0.2}), "turned away"),
        (json!({"lag": 3}), "live lag"),
    ];
    each(rules, |(stop, why)| {
        let p = sidecar().with_cases(orders(300));
        p.app.judge(move |call| {
            std::thread::sleep(Duration::from_millis(40));
            if why != "on average" && call.id.ends_with('7') || call.replay.is_none() { 429 } else { 204 }
        });
        p.redrive(json!({"stop": stop, "canary": 0, "rate": {"records": 30}}));
        p.produce(records(GOOD, 1000..1010).filter(|_| why == "live lag"));
        assert_mentions(&p.wait_plan("fix", "paused")["paused_because"], why);
        assert!(p.cases("open").is_empty());
    });
}

#[test]
fn a_plan_waits_for_the_handler_version_that_it_names() {
    let p = sidecar().with_cases(orders(3));
    p.app.accept_all();
    p.redrive(json!({"handler_version": "v2"}));
    until("a replay to be given back", || {
        p.read("reports").iter().flat_map(|it| &it.value).any(|it| String::from_utf8_lossy(it).contains("deferred"))
    });
    assert!(p.app.replays().is_empty());
    p.stop();
    p.set(json!({"handler": {"version": "v2"}}));
    p.start();
    p.wait_plan("fix", "completed");
}

#[test]
fn a_shadow_run_reports_by_code_changes_no_case_and_can_be_required() {
    let (p, staging) = (sidecar(), Application::new());
    p.broker.create(&p.topic("shadow"), 1, &[]);
    p.set(json!({"redrive": {"shadows": {"staging": {"handler": {"url": staging.url("record")}}, "copy": {"topic": p.topic("shadow")}}}}));
    let p = p.with_cases(orders(5));
    let before = p.latest("case");
    let shadow = |plan: &str, target: &str| json!({"plan": plan, "destination": "shadow", "shadow": target});
    let off_the_list = json!({"plan": "x", "select": {"all": true}, "fix": "it", "rate": {"records": 1}, "destination": "shadow", "shadow": "mine"});
    assert_mentions(&p.command("redrive.plan", off_the_list)["error"], "copy, staging");

    let failed = p.redrive_to_the_end(shadow("first", "staging"));
    assert_eq!(failed["report"], json!({"UNKNOWN_CURRENCY": {"passed": 0, "failed": {"UNKNOWN_CURRENCY": 5}}}));
    staging.accept_all();
    assert_eq!(p.redrive_to_the_end(shadow("second", "staging"))["report"]["UNKNOWN_CURRENCY"]["passed"], 5);
    p.redrive_to_the_end(shadow("third", "copy"));
    assert_eq!((p.read("shadow").len(), p.app.replays().len(), p.latest("case")), (5, 0, before));

    let real = p.plan(json!({"after_shadow": "first"}));
    assert_mentions(
        &p.command("redrive.approve", json!({"actor": "lead", "plan": "fix", "digest": real["digest"]}))["error"],
        "not passed",
    );
    p.redrive(json!({"plan": "real", "after_shadow": "second"}));
}

#[test]
fn reproduce_reaches_only_loopback_and_notes_what_was_tried() {
    let (p, build) = (sidecar().with_cases(orders(2)), Application::new());
    assert_mentions(
        p.try_cli(&["cases", "reproduce", "--url", "http://example.invalid/"]).unwrap_err(),
        "only to this machine",
    );
    p.cli(&[
        "cases",
        "reproduce",
        "--url",
        &build.url("record"),
        "--masked",
        "--build",
        "v2-rc",
        "--reference-data",
        "rates-7",
    ]);
    assert_eq!(build.calls().iter().map(|it| it.text()).collect::<Vec<_>>(), [r#"{"op":"***","currency":"***"}"#; 2]);
    let case = p.cli(&["cases", "show", &p.id(0, 1)]).remove(0);
    assert_mentions(&case["deeds"][1]["words"], "passed; handler v2-rc, schema not stated, reference data rates-7");
    assert_eq!(case["state"], "open");
}

#[test]
fn a_policy_replays_once_its_dependency_is_back_and_gives_up_after_its_rounds() {
    let (p, dependency) = (sidecar(), Application::new());
    dependency.stop();
    let class = "dependency-unavailable-after-retries";
    p.set(json!({
        "handler": {"idempotent": true}, "verify": "handler", "tiers": [{"name": "low"}], "rules": [{"name": "all", "tier": "low"}],
        "redrive": {"policies": [{"name": "blip", "classes": [class], "tiers": ["low"], "health": dependency.url("health"), "healthy_for": "500ms"}]},
    }));
    p.app.judge(move |call| match (call.text(), &call.replay) {
        (text, Some(_)) if text.contains("op-0") => 204.into(),
        (text, _) if text.contains("op-2") => 422.into(),
        _ => Answer::Json(422, json!({"code": "LEDGER_DOWN", "class": class})),
    });
    let p = p.with_cases(orders(3));
    p.apply("cases.note", json!({"select": {"all": true}, "note": "the ledger is down"}));
    assert!(p.latest("plan").is_empty());
    dependency.start();
    assert_eq!(p.wait_case(&p.id(0, 0), "outcome", "recovered")["history"][4]["actor"], "policy:blip");
    until("the last round", || p.app.calls_for(&p.id(0, 1)).len() == 3 && p.case(&p.id(0, 1))["state"] == "open");
    let checks = dependency.connections();
    until("two more chances to act", || dependency.connections() > checks + 12);
    assert_eq!((p.latest("plan").len(), p.app.calls_for(&p.id(0, 2)).len()), (2, 1));
}

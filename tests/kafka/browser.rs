//! Two people work an incident in real Chromium. `SCREENSHOTS=folder` saves each page.

use crate::rig::*;

const ENTER: &str = "\u{e007}";
const PAYMENTS: usize = 120;
const ACCOUNTS: usize = 91;

/// A release rejects one type of payment, and one payment is truly malformed.
fn incident() -> Pipeline {
    let example: Value = serde_saphyr::from_str(include_str!("../../topologies/payments.yaml")).unwrap();
    let p = Pipeline::sidecar(4).with(json!({
        "ordering": "hold", "payload": {"format": "json", "schema": "payment.json"}, "handler": {"version": "v42"},
        "business": example["business"], "tiers": example["tiers"], "rules": example["rules"],
    }));
    p.write("payment.json", include_str!("../../schemas/payment.example.json"));
    p.employ([p.person("planner", &ALL_RIGHTS), p.person("approver", &ALL_RIGHTS)]);
    p.app.judge(|_| {
        Answer::Json(422, json!({"code": "UNSUPPORTED_TYPE", "message": "no ledger route for instant payments"}))
    });
    let payment = |number: usize, amount: Value| {
        let account = format!("account-{}", number % ACCOUNTS);
        let value =
            json!({"payment_id": format!("pay-{number}"), "type": "instant", "cents": amount, "currency": "EUR"});
        Record::new(account, value.to_string()).on((number % ACCOUNTS % 4) as i32)
    };
    let malformed = Record { key: Some("account-99".into()), ..payment(0, "12,50".into()) };
    p.with_cases([malformed].into_iter().chain((1..=PAYMENTS).map(|number| payment(number, (number * 3719).into()))))
}

fn sign_in(p: &Pipeline, name: &str) -> (Browser, String) {
    let (browser, home) = (Browser::open(), format!("http://{}", p.process().visitor(name).address));
    browser.go(&home);
    browser.inspect("sign-in");
    browser.fill("token", &format!("token-{name}{ENTER}"));
    browser.sees("Sign out");
    (browser, home)
}

#[test]
#[ignore = "needs Chromium and its driver; run it with --include-ignored"]
fn two_people_work_an_incident_from_overview_to_closure() {
    let p = incident();
    p.process().visitor("planner").wait_cases(PAYMENTS + 1);
    let ((planner, home), (approver, _)) = (sign_in(&p, "planner"), sign_in(&p, "approver"));
    planner.sees("UNSUPPORTED_TYPE");
    planner.inspect("overview");
    planner.press("Plans");
    planner.sees("There is no plan yet");
    planner.inspect("no-plans");
    planner.press("Causes");
    planner.sees("Cases that failed in the same way");
    planner.inspect("causes");

    planner.go(&format!("{home}/cases/{}", p.id(0, 0)));
    assert!(!planner.run("return document.body.innerHTML").unwrap().to_string().contains("12,50"));
    planner.fill("reason", &format!("to see why it is malformed{ENTER}"));
    planner.sees("Edit it to repair the record");
    planner.inspect("case");
    let value = planner.run("return document.querySelector('textarea').value").unwrap();
    planner.fill("payload", &value.as_str().unwrap().replace(r#""12,50""#, "1250"));
    planner.fill("reason", &format!("a decimal comma{ENTER}"));
    planner.sees("+ /cents: 1250");
    planner.inspect("repair");
    planner.click("//*[@id='send']");
    planner.sees("Done: cases.repair");
    let seen = || p.process().visitor("approver").get(&format!("/api/cases/{}", p.id(0, 0))).json();
    until("the index", || seen()["repairs"][0]["evidence"]["offset"].as_i64() > Some(0));
    approver.go(&format!("{home}/cases/{}", p.id(0, 0)));
    approver.press("Review");
    approver.press("Show the differences");
    approver.sees("+ /cents: 1250");
    approver.click("//*[@id='send']");
    approver.sees("Done: cases.review");

    p.app.accept_all();
    planner.press("Cases");
    planner.sees("oldest first");
    planner.inspect("cases");
    planner.press("Plan a replay");
    planner.fill("plan", "instant-payments");
    planner.fill("fix", "ledger v43 routes instant payments");
    planner.fill("rate", "1");
    planner.press("More options");
    planner.fill("ceiling", "100");
    planner.press("Dry run");
    planner.sees("Make this plan");
    planner.inspect("dry-run");
    planner.press("Make this plan");
    planner.sees("someone else has to approve it");

    approver.go(&format!("{home}/plans/instant-payments"));
    approver.inspect("plan");
    approver.press("Approve, and replay");
    until("a replay", || !p.app.replays().is_empty());
    // The button comes to a page that was open already.
    planner.sees("Stop all replays");
    planner.inspect("running");
    planner.press("Stop all replays");
    let paused = p.wait_plan("instant-payments", "paused");
    assert!(paused["progress"]["delivered"].as_u64() < Some(ACCOUNTS as u64), "{paused}");
    planner.sees("Done: redrive.stop");
    planner.inspect("plans");

    approver.sees("Resume");
    approver.fill("rate", &format!("100{ENTER}"));
    approver.sees("Done: redrive.rate");
    approver.press("Resume");
    approver.sees("completed");
    // The held records need no verification, and close as they drain.
    p.process().visitor("approver").wait_cases(ACCOUNTS + 1);
    assert_eq!(p.app.accepted().len(), PAYMENTS + 1);
    approver.press("Verify");
    approver.fill("evidence", "the ledger's reconciliation");
    approver.click("//*[@id='send']");
    approver.sees("Done: cases.verify");
    p.wait_cases(PAYMENTS + 1, "closed");

    approver.press("Audit");
    approver.sees("to see why it is malformed");
    approver.inspect("audit");
    approver.press("Overview");
    approver.sees("Nothing is waiting");
    approver.inspect("all-clear");
    assert_eq!([planner.complaints(), approver.complaints()].concat(), [""; 0]);
    p.process().kill();
    approver.sees("The console does not answer");
}

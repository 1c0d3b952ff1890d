//! The console without a browser: who gets in, and what keeps others out.

use inquest::telemetry::Clock;

use crate::rig::*;

const MARKUP: &str = r#"<script>alert("poison")</script>"#;

fn stop() -> Value {
    json!({"type": "redrive.stop"})
}

#[test]
fn with_no_sign_in_it_shows_cases_and_nothing_else() {
    let p = Pipeline::sidecar(1).with_cases(records(POISON, 0..120));
    let anyone = p.process().visitor("nobody");
    anyone.wait_cases(120);
    let (mut ids, mut next) = (Vec::new(), json!(0));
    while !next.is_null() {
        let mut page = anyone.get(&format!("/api/cases?from={next}")).json();
        ids.extend(page["rows"].as_array().unwrap().iter().map(|it| it["id"].clone()));
        next = page["next"].take();
    }
    assert_eq!(ids, Vec::from_iter((0..120).map(|offset| p.id(0, offset))));
    assert_eq!(anyone.get("/api/causes").json()[0]["count"], 120);
    assert_mentions(anyone.get("/api/cases?stat=open").body, "did you mean `state`");
    assert_eq!(anyone.get(&format!("/api/cases/{}", p.id(0, 999))).status, 404);

    assert_eq!(anyone.post("/api/commands", &stop()).status, 403);
    assert_eq!(anyone.get("/api/cases?key=k0").status, 403);
    assert_eq!(anyone.post("/api/evidence", &json!({"id": ids[0], "reason": "r"})).status, 403);
    assert!(!anyone.get(&format!("/cases/{}", p.id(0, 0))).body.contains("poison"));
    assert!(p.read("control").is_empty());

    p.set(json!({"console": {"listen": "0.0.0.0:9465"}}));
    let refusal = p.inquest(&["check", "topology.yaml"]).output().unwrap();
    assert_mentions(String::from_utf8_lossy(&refusal.stderr), "only for loopback");
}

/// The index keeps sums for each block of cases, so this has several blocks, and changes some of each.
#[test]
fn sums_follow_the_cases_as_they_change() {
    // The last block has too many tenants to keep sums for each.
    let tenant = |number: i64| number % if number < 8500 { 3 } else { 400 };
    let amounts = json!({"amount": {"payload": "/cents", "public": true}, "currency": {"value": "EUR", "public": true}, "tenant": {"payload": "/tenant", "public": true}});
    let p = Pipeline::sidecar(1)
        .in_format("batch")
        .with(json!({"payload": {"format": "json"}, "business": {"fields": amounts}}));
    let p = p.with_cases(
        (0..9000)
            .map(|number| order(number, json!({"cents": number, "tenant": format!("t{}", tenant(number.into()))}))),
    );
    let anyone = p.process().visitor("nobody");
    let wait_sum = |query: &str, numbers: &mut dyn Iterator<Item = i64>| {
        let wanted = numbers.fold((0, 0), |(count, sum), number| (count + 1, sum + number));
        retry(query, || match anyone.get(&format!("/api/causes?{query}")).json()[0].take() {
            it if it["count"] == wanted.0 && it["value"]["EUR"].as_str() == Some(&wanted.1.to_string()) => Ok(()),
            it => Err(it),
        });
    };
    wait_sum("", &mut (0..9000));
    let sevenths = Vec::from_iter((0..9000).step_by(7).map(|offset| p.id(0, offset)));
    p.apply("cases.close", json!({"select": {"ids": sevenths}, "outcome": "not_replayable", "reason": "r"}));
    wait_sum("", &mut (0..9000).filter(|it| it % 7 != 0));
    wait_sum("state=closed", &mut (0..9000).step_by(7));
    let of_one_tenant = || (0..9000).filter(|&it| it % 7 != 0 && tenant(it) == 1);
    wait_sum("tenant=t1", &mut of_one_tenant());
    let groups = anyone.get("/api/groups?by=tenant&limit=1000").json();
    assert!(groups.as_array().unwrap().iter().any(|it| it["count"] == of_one_tenant().count()));
    wait_sum("amount=4321", &mut (4321..=4321));
    let as_of = p.case(&p.id(0, 5000))["opened_offset"].take();
    wait_sum(&format!("all=true&as_of={as_of}"), &mut (0..=5000));
}

#[test]
fn other_sites_and_names_are_refused_and_text_stays_text() {
    let p = Pipeline::sidecar(1);
    p.employ([p.person("oncall", &ALL_RIGHTS)]);
    p.set(json!({"console": {"hosts": ["inquest.example"]}, "payload": {"format": "json"}}));
    p.set(json!({"business": {"fields": {"tenant": {"payload": "/tenant", "public": true}}}}));
    p.app.judge(|_| Answer::Json(422, json!({"code": "BAD", "message": MARKUP})));
    let p = p.with_cases([Record::new(MARKUP, json!({"tenant": MARKUP}).to_string())]);
    let (oncall, case) = (p.process().visitor("oncall"), format!("/cases/{}", p.id(0, 0)));
    oncall.wait_cases(1);

    for (header, status) in [
        (("host", "rebound.example"), 421),
        (("origin", "http://elsewhere.example"), 403),
        (("origin", "http://127.0.0.1:1"), 403),
        (("origin", "null"), 403),
        (("sec-fetch-site", "same-site"), 403),
    ] {
        assert_eq!(oncall.send("POST /api/commands", &[header], &stop().to_string()).status, status, "{header:?}");
    }
    assert_eq!(oncall.send("POST /api/commands", &[], &" ".repeat((1 << 20) + 1)).status, 413);
    assert_eq!(oncall.send("POST /api/commands", &[], &"[".repeat(100_000)).status, 400);
    assert_eq!(oncall.send("POST /act", &[], &"a=1&".repeat(3000)).status, 413);
    assert_eq!(oncall.post("/api/previews", &json!({"type": "cases.acknowledge", "select": [[]]})).status, 400);
    assert!(p.read("control").is_empty());
    assert_eq!(oncall.send("GET /", &[("host", "Inquest.example:443")], "").status, 200);
    let away = oncall.submit("/act", &[("type", "redrive.stop"), ("reason", MARKUP), ("back", "//elsewhere.example")]);
    assert!(away.header("location").unwrap().starts_with("/?done="));

    let shown = oncall.submit(&case, &[("reason", MARKUP)]);
    assert_mentions(&shown.body, "&lt;script&gt;alert");
    let filtered = format!("/cases?{}", encoded(&[("owner", MARKUP)]));
    for page in
        ["/", "/causes", "/cases", &case, "/audit", &filtered].map(|it| oncall.get(it)).into_iter().chain([shown])
    {
        assert!(page.status == 200 && !page.body.contains("<script>"), "{page:?}");
        assert_mentions(page.header("content-security-policy").unwrap(), "default-src 'none'");
    }

    // Those who are not signed in have a rate of their own.
    until("the limit", || (0..500).any(|_| request(&oncall.address, "GET /api/me", &[], "").status == 429));
    assert_eq!(oncall.get("/api/me").status, 200);
}

#[test]
fn a_proxys_token_counts_only_as_its_issuer_signed_it() {
    let (p, issuer) = (Pipeline::sidecar(1), Authority::new());
    p.app.documents.lock().unwrap().insert("/keys", issuer.key_set());
    p.employ([json!({"name": "oncall@example.com", "roles": ["view", "stop"]})]);
    p.set(json!({"console": {"jwt": {"issuer": "proxy", "audience": "inquest", "keys_url": p.app.url("keys"), "header": "x-assertion"}}}));
    let (address, now) = (p.start().visitor("").address, Clock::start().now().0 / 1000);
    let bearing = |signer: &Authority, name: &str, value: Value| {
        let mut claims = json!({"iss": "proxy", "aud": "inquest", "exp": now + 600, "email": "oncall@example.com"});
        claims[name] = value;
        Visitor { address: address.clone(), credential: ("x-assertion", signer.token(&claims)) }
    };
    let flaws = json!({"iss": "other", "aud": "other", "exp": now - 600, "nbf": now + 600, "email": "console", "email_verified": "false"});
    for (name, value) in flaws.as_object().unwrap() {
        assert_eq!(bearing(&issuer, name, value.clone()).get("/api/me").status, 401, "{name}");
    }
    assert_eq!(bearing(&Authority::new(), "sub", "1".into()).get("/api/me").status, 401);

    p.wait_state("flowing");
    let result = bearing(&issuer, "sub", "1".into()).post("/api/commands", &stop()).json();
    assert_eq!(
        [&result["status"], &result["actor"], &result["delegate"]],
        ["applied", "oncall@example.com", "console"]
    );
}

#[test]
fn a_personal_console_opens_once_and_outlives_the_pods() {
    let p = Pipeline::sidecar(1);
    p.employ([p.person("oncall", &ALL_RIGHTS)]);
    let p = p.with_cases(records(POISON, 0..2));
    let pods = p.process();
    let console = p.spawn(&mut p.inquest(&["console", "-t", "topology.yaml", "-i", "oncall", "--port", "0"]));
    let (address, link) = (console.wait_log(r"http://(127\.0\.0\.1:\d+)/"), console.wait_log(r"(/sign-in\S+)\n"));
    let open = |path: &str| request(&address, &format!("GET {path}"), &[], "");

    assert_eq!(open("/api/cases").status, 401);
    let cookie = open(&link).header("set-cookie").unwrap().split(';').next().unwrap().to_owned();
    assert_eq!(open(&link).status, 401);
    let oncall = Visitor { address: address.clone(), credential: ("cookie", cookie) };
    let result = oncall.post("/api/commands", &stop()).json();
    assert_eq!((&result["actor"], result.get("delegate")), (&json!("oncall"), None));

    pods.terminate();
    oncall.wait_cases(2);
}

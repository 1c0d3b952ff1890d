//! Dead-letter topics that other tools write.

use crate::rig::*;

fn through_the_source(select: Value) -> Value {
    json!({"select": select, "destination": "source", "include_uncertain": true})
}

/// As Kafka Connect would have dead-lettered the record at this offset of partition 0.
fn connect_letter(p: &Pipeline, record: &Record, offset: usize) -> Record {
    let said = [
        ("topic", &*p.source),
        ("partition", "0"),
        ("offset", &offset.to_string()),
        ("exception.class.name", "a.NoRate"),
    ];
    said.iter()
        .fold(record.clone(), |it, (name, text)| it.header(format!("__connect.errors.{name}"), Some(text.as_bytes())))
}

/// Dead-letters the source's records from `from` on.
fn fail_all(p: &Pipeline, from: usize) -> usize {
    let records = p.broker.read(&p.source);
    let letters = records.iter().enumerate().skip(from).map(|(offset, record)| connect_letter(p, record, offset));
    p.broker.producer(&[]).send(&p.topic("dlt"), letters);
    records.len()
}

#[test]
fn real_spring_streams_and_connect_letters_are_imported_and_replayed() {
    assert!(program("tests/clients/java/run").arg("--build").status().unwrap().success());
    for tool in ["spring", "streams", "connect"] {
        let p = Pipeline::watching(1);
        p.broker.create(&p.topic("valid"), 1, &[]);
        let values = [("ada", "poison"), ("bob", "poison"), ("cy", "broken"), ("dee", "poison"), ("dee", "fine")];
        p.produce(values.map(|(key, value)| Record::new(key, value).header("tenant", Some(b"t"))));
        let arguments = [tool, &p.broker.address, &p.source, &p.topic("dlt"), &p.topic("valid")];
        p.spawn(program("tests/clients/java/run").args(arguments).arg(p.path("fixed")));
        p.start();

        let (cases, sent) = (p.wait_cases(4, "open"), p.broker.read(&p.source));
        assert!(cases.keys().cloned().eq((0..4).map(|offset| p.id(0, offset))), "{tool}");
        assert!(p.dead_letters().iter().map(|it| &it.original).eq(&sent[..4]), "{tool}");
        let groups = p.cli(&["cases", "groups"]);
        assert_eq!([&groups[0]["count"], &groups[1]["count"], &groups[0]["uncertain"]], [3, 1, 3], "{tool}");
        assert_mentions(&groups[0]["code"], "IllegalStateException-");

        let mut terms = through_the_source(json!({"all": true}));
        terms["dry_run"] = true.into();
        until("the tool's group in the plan", || {
            let dry_run = json!({"plan": "dry", "fix": "x", "rate": {"records": 1}}).as_object().unwrap().clone();
            terms.as_object_mut().unwrap().extend(dry_run);
            p.command("redrive.plan", terms.clone())["plan"]["warnings"]
                .to_string()
                .contains(&format!("{}.{tool}", p.source))
        });
        p.write("fixed", "");
        p.redrive_to_the_end(through_the_source(json!({"all": true})));
        until("the replays", || p.read("valid").len() == 3);
        assert_eq!(p.case(&p.id(0, 3))["refusal"], "stale");
        let came_back = |case: &Value| case["state"] == "open" && case["round"] == 1;
        until("the broken one to come back", || came_back(&p.case(&p.id(0, 2))));
        p.apply("cases.verify", json!({"select": {"state": "replayed"}, "evidence": "they are in the output"}));
        assert_eq!((p.cases("closed").len(), p.latest("case").len()), (2, 4), "{tool}");
        assert_eq!(p.cli(&["cases", "reconcile"])[0]["adds_up"], true);
    }
}

#[test]
fn an_import_marks_an_unknown_origin_outlives_the_topic_and_repeats_nothing() {
    let p = Pipeline::watching(1);
    p.produce(records(POISON, 0..2));
    let (sent, dlt) = (p.broker.read(&p.source), p.topic("dlt"));
    let numbers = [("topic", p.source.as_bytes()), ("partition", &[0; 4]), ("offset", &[0; 8])];
    let spring = numbers
        .iter()
        .fold(sent[0].clone(), |it, (name, value)| it.header(format!("kafka_dlt-original-{name}"), Some(value)));
    p.broker.producer(&[]).send(&dlt, [spring, connect_letter(&p, &sent[1], 1), Record::new("bare", "x")]);
    let first = p.start();
    let bare = format!("{dlt}/0/2");
    assert!(p.wait_cases(3, "open").into_keys().eq([bare.clone(), p.id(0, 0), p.id(0, 1)]));
    assert_eq!(p.case(&bare)["origin"]["unknown"], true);
    first.kill();
    p.start();
    p.broker.producer(&[]).send(&dlt, [Record::new("later", "x")]);
    p.wait_cases(4, "open");
    assert_eq!((p.dead_letters().len(), p.broker.read(&dlt).len()), (4, 4));

    p.broker.trim(&dlt, 4);
    let plain = json!({"plan": "x", "select": {"all": true}, "fix": "x", "rate": {"records": 1}});
    assert_mentions(&p.command("redrive.plan", plain)["error"], "destination: source");
    assert_eq!(p.plan(json!({"plan": "wary", "destination": "source"}))["left_out"]["uncertain"]["cases"], 2);
    let plan = p.redrive_to_the_end(through_the_source(json!({"all": true})));
    assert_eq!([&plan["progress"]["delivered"], &plan["left_out"]["origin_unknown"]["cases"]], [2, 2]);
}

#[test]
fn replays_that_come_back_stop_their_plan() {
    let p = Pipeline::watching(1);
    p.produce(records(POISON, 0..500));
    let mut seen = fail_all(&p, 0);
    p.start();
    p.wait_cases(500, "open");
    p.redrive(json!({"destination": "source", "include_uncertain": true, "rate": {"records": 5}}));
    until("the plan to stop", || {
        seen = fail_all(&p, seen);
        p.latest("plan")["fix"]["state"] == "paused"
    });
    assert_mentions(&p.latest("plan")["fix"]["paused_because"], "failed");
    assert_eq!(p.latest("case").len(), 500);
}

#[test]
fn a_key_that_may_have_moved_is_never_taken_for_clear() {
    let p = Pipeline::watching(8);
    p.produce(records(POISON, 0..9));
    fail_all(&p, 0);
    p.start();
    p.wait_cases(9, "open");
    assert_eq!(p.plan(through_the_source(json!({"all": true})))["left_out"]["order_unknown"]["cases"], 9);
}

#[test]
fn a_scan_tells_what_is_there_and_prints_a_topology_that_adopts_it() {
    let p = Pipeline::watching(1);
    p.produce(records("s3cret", 0..5));
    fail_all(&p, 0);
    p.produce(records(GOOD, 3..5));
    p.broker.producer(&[]).send(&p.topic("dlt"), [Record::new("bare", "s3cret")]);
    let scan = |more: &[&str]| {
        let output = p.inquest(&["scan", &p.topic("dlt"), "--brokers", &p.broker.address]).args(more).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let found: Value = serde_json::from_str(&scan(&["--json"])).unwrap();
    assert_eq!(
        [&found["records"], &found["origin_unknown"], &found["age"]["day"], &found["expire"]["week"]],
        [6, 1, 6, 6]
    );
    assert_eq!(found["replay"], json!({"clear": 3, "stale": 2, "unknown": 0, "unchecked": 0}));
    assert_eq!((&found["causes"][0]["code"], &found["origins"][&p.source]), (&json!("NoRate"), &json!(5)));
    assert!(scan(&[]).contains("2 stale") && !scan(&[]).contains("s3cret"));
    assert_eq!(p.broker.partitions(&p.topic("dlq")), 0);
    p.write("adopt.yaml", found["topology"].as_str().unwrap());
    assert!(p.inquest(&["check", "adopt.yaml"]).status().unwrap().success());
}

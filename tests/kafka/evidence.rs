//! A dead letter is the original, and nothing else that Inquest writes holds a payload.

use base64::prelude::*;
use inquest::kafka::{Config, Producer};
use inquest::model::{self, Outgoing, Topic};
use inquest::topology::{Provided, Topology};
use sha2::{Digest, Sha256};

use crate::rig::*;

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[test]
fn null_empty_and_random_bytes_survive_the_dead_letter_and_the_replay() {
    each(["record", "batch"], |format| {
        let p = Pipeline::sidecar(1).in_format(format).with(json!({"ordering": "hold"}));
        let (key, value, empty) = (noise(200), noise(5000), Some(&[][..]));
        let pairs = [(None, None), (None, empty), (empty, None), (Some(&key[..]), Some(&value[..]))];
        p.app.judge(|_| 422);
        p.produce(pairs.map(|(key, value)| Record::raw(key, value)));
        p.start();
        p.wait_cases(4, "open");
        let letters = p.wait_dead_letters::<4>();
        assert_eq!(letters[3].envelope["source"]["payload_sha256"], hex::encode(Sha256::digest(&value)));
        assert_eq!(p.read("orders"), letters.map(|it| it.original));

        p.app.accept_all();
        p.redrive_to_the_end(json!({}));
        for (offset, pair) in (0..).zip(pairs) {
            let calls = p.app.calls_for(&p.id(0, offset));
            assert_eq!(calls.iter().map(|it| (it.key.as_deref(), it.value.as_deref())).collect::<Vec<_>>(), [pair; 2]);
        }
    });
}

#[test]
fn credentials_are_removed_and_named() {
    let p = Pipeline::sidecar(1);
    let kept = Record::new("k", POISON).at(1_700_000_000_000).header("trace", Some(b"\xff\x00"));
    p.produce([kept.clone().header("AuthoriZation", Some(b"Bearer secret"))]);
    p.start();
    let [letter] = p.wait_dead_letters();
    assert_eq!(letter.original, kept);
    assert_eq!(letter.envelope["redacted_headers"], json!(["authorization"]));
    assert_eq!(letter.envelope["runtime"]["handler_version"], "v1");
}

#[test]
fn headers_stay_an_ordered_list_in_the_dead_letter_and_in_every_call() {
    each(["record", "batch"], |format| {
        let p = Pipeline::sidecar(1).in_format(format);
        let record = Record::new("k", POISON).header("a", Some(b"1")).header("b", None).header("a", Some(b"2"));
        let record = record.header("c", Some(b""));
        p.produce([record.clone()]);
        p.start();
        p.wait_cases(1, "open");
        p.redrive_to_the_end(json!({}));
        assert_eq!(p.dead_letters()[0].original.headers, record.headers);
        for call in p.app.wait_calls(2) {
            if format == "record" {
                assert_eq!(call.header("inquest-headers"), ["a,b;null,a,c"]);
                let values = ["a", "b", "c"].map(|name| call.header(&format!("inquest-header-{name}")));
                assert_eq!(values, [vec!["1", "2"], vec![], vec![""]]);
            } else {
                let pairs = [("a", Some("1")), ("b", None), ("a", Some("2")), ("c", Some(""))];
                let listed = pairs.map(|(name, value)| json!({"name": name, "value": value}));
                assert_eq!(call.entry["headers"], json!(listed));
            }
        }
    });
}

#[test]
fn header_names_with_nul_and_other_bytes_survive() {
    let p = Pipeline::gate(1);
    let headers = [(&b"a\0b"[..], Some(&b"1"[..])), (b"\xff\xfe", None), (b"", Some(b""))];
    // The client's safe interface takes only UTF-8 names.
    let text = std::fs::read_to_string(p.path("topology.yaml")).unwrap();
    let topology = Topology::parse(&text, &Provided { variables: &[], files: &[("order.json", "{}")] }).unwrap();
    let mut producer = Producer::plain(&Config::new(&topology.kafka)).unwrap();
    for value in [GOOD, POISON] {
        let record =
            model::Record { value: Some(value.into()), headers: headers.into_iter().collect(), ..<_>::default() };
        let topic = Topic::Named(p.source.as_str().into());
        producer.send(&topology, &Outgoing { topic, partition: Some(0), record }).unwrap();
    }
    producer.flush().unwrap();

    p.start();
    p.wait_committed(2);
    let expected = headers.iter().fold(Record::default(), |it, (name, value)| it.header(name, *value)).headers;
    assert_eq!(p.read("valid")[0].headers, expected);
    assert_eq!(p.dead_letters()[0].original.headers, expected);
}

#[test]
fn a_record_at_or_over_the_size_limit_is_kept_and_replayed_whole() {
    // With its framing, the first is 10 bytes under Kafka's default limit.
    each([(1_048_505, "1048588"), (5_000_000, "10000000")], |(size, limit)| {
        let (p, value) = (Pipeline::sidecar(1), noise(size));
        p.broker.configure(&p.source, &[("max.message.bytes", limit)]);
        p.app.judge(|call| if call.replay.is_some() { 204 } else { 422 });
        p.produce([Record::new("k", &value)]);
        p.start();
        p.wait_cases(1, "open");
        let [letter] = p.wait_dead_letters();
        assert!(letter.envelope["chunk"]["count"].as_u64() > Some(1));
        assert!(letter.original.value.unwrap() == value, "the dead letter differs");
        p.redrive_to_the_end(json!({}));
        assert!(p.app.replays()[0].value.as_deref() == Some(&value), "the replay differs");
    });
}

#[test]
fn failed_replays_with_a_huge_error_do_not_make_anything_grow() {
    let p = Pipeline::sidecar(1);
    p.app.judge(|_| Answer::Json(422, json!({"message": "x".repeat(1 << 20)})));
    p.produce([Record::new("k", POISON)]);
    p.start();
    p.wait_cases(1, "open");
    let fail_again = |round| {
        assert_eq!(p.redrive_to_the_end(json!({"plan": format!("fix-{round:02}")}))["progress"]["failed"], 1);
        p.case(&p.id(0, 0))
    };
    let cases: Vec<_> = (0..11).map(fail_again).collect();
    let (earlier, last) = (&cases[8], &cases[10]);
    assert_eq!(last["history"].as_array().unwrap().len(), 32);
    assert!(last.to_string().len() < earlier.to_string().len() + 200, "{earlier} grew to {last}");
    let [letter] = p.wait_dead_letters();
    assert!(letter.envelope.to_string().len() < 20_000);
}

#[test]
fn failures_group_by_code_and_metric_labels_are_capped() {
    let p = Pipeline::sidecar(1);
    p.app.judge(|call| Answer::Json(422, json!({"code": "NO_ACCOUNT", "message": format!("order {}", call.id)})));
    p.produce(records(POISON, 0..1000));
    let process = p.start();
    assert!(p.wait_cases(1000, "open").values().all(|case| case["code"] == "NO_ACCOUNT"));
    until("one series", || process.samples("dead_letters_total", "") == [1000.0]);

    p.app.judge(|call| Answer::Json(422, json!({"code": call.id.replace('/', "-")})));
    p.produce(records(POISON, 1000..1300));
    until("the counter", || process.total("dead_letters_total", "") == 1300.0);
    assert!(process.samples("dead_letters_total", "").len() <= 101);
}

#[test]
fn payloads_keys_and_error_text_do_not_leak() {
    let p = Pipeline::sidecar(1);
    p.app.judge(|call| Answer::Json(422, json!({"code": "NO_ACCOUNT", "message": format!("no {}", call.text())})));
    p.produce([Record::new("MARKER-key", "MARKER-value")]);
    let process = p.spawn(p.inquest(&["run", "topology.yaml"]).env("INQUEST_LOG", "trace"));
    p.wait_cases(1, "open");
    assert_mentions(&p.dead_letters()[0].envelope["failure"]["message"], "MARKER-value");
    p.apply("cases.note", json!({"select": {"key": "MARKER-key"}, "note": "seen"}));
    p.redrive_to_the_end(json!({"select": {"key": "MARKER-key"}}));
    until("the counter", || process.total("dead_letters_total", "NO_ACCOUNT") == 1.0);

    let stored = ["cases", "reports"].map(|side| format!("{:?}", p.read(side))).concat();
    let exposed = [process.log(), process.get("/metrics"), stored].concat().replace(' ', "");
    for spelling in ["MARKER", &BASE64_STANDARD.encode("MARKER"), &hex::encode("MARKER"), "77,65,82,75,69,82"] {
        assert!(!exposed.contains(spelling), "{spelling} leaked");
    }
}

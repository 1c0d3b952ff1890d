use serde_json::{Value, json};

use super::*;
use crate::case::plan::PlanState;
use crate::model::envelope::Runtime;
use crate::model::format::Version;
use crate::model::letter::{Draft, Writer};
use crate::model::report::{Refusal, Replayed, Report, Reports};
use crate::model::{Class, Code, Failure, Fault, Layout, Place, Secret, Stage};
use crate::topology::{Provided, Topology};

/// A docket, and the case topic that it has written.
struct Bench {
    docket: Docket,
    journal: Vec<Record>,
    inputs: i64,
}

impl Bench {
    fn new(ordering: &str) -> Self {
        let text = format!(
            "{{name: t, kafka: {{bootstrap.servers: b}}, source: {{topics: [o]}}, ordering: {ordering}, output: {{topic: v}}}}"
        );
        let topology = Topology::parse(&text, &Provided::default()).unwrap();
        let layout = Layout { version: Version, secret: Secret([1; 16]), width: 1, source_ends: BTreeMap::new() };
        let mut docket = Docket::new(Arc::new(Site { topology: topology.into(), layout, record_limit: 1 << 20 }));
        docket.loaded(0);
        Self { docket, journal: Vec::new(), inputs: 0 }
    }

    /// A dead letter of the key `SECRET-KEY`. It is a held one if its place is past the first.
    fn dead(&mut self, offset: i64, value: &'static str, index: Option<u32>) {
        let place = index.map(|index| Place { chain: 1, index, holds: true });
        self.letter("SECRET-KEY", offset, value, index.is_none_or(|it| it == 0), place);
    }

    fn letter(&mut self, key: &'static str, offset: i64, value: &'static str, has_failed: bool, place: Option<Place>) {
        let fault = Fault::new(Stage::Handler, Class::BusinessValidationFailed, Code::own("BAD"), "SECRET-TEXT".into());
        let failure =
            Failure { fault, attempts: 1, uncertain: false, first_failed_at: Time(0), last_failed_at: Time(0) };
        let draft = Draft {
            partition: &Partition::new("o", 0),
            partitions: 1,
            record: Record { offset, ..Record::new(key, Some(value.into())) },
            failure: has_failed.then_some(failure),
            place,
            runtime: Runtime::default(),
            now: Time(0),
        };
        self.inputs += 1;
        let offset = self.inputs;
        let write = |record| self.docket.dead_letter(0, Record { offset, ..record }, Time(0)).unwrap();
        Writer::new(Vec::new(), Secret([1; 16]), 1 << 20, self.inputs as u64).write(draft, write);
        self.flush();
    }

    fn report(&mut self, id: &str, result: Replayed) {
        self.hear(Report::Replay { id: id.parse().unwrap(), round: self.case(id).round, send: 0, result });
    }

    fn hear(&mut self, report: Report) {
        let value = Some(format::encode(&Reports { version: Version, reports: vec![report] }));
        self.docket.reports(&Record { value, ..Record::default() }, Time(0)).unwrap();
        self.flush();
    }

    /// The reason, if it was refused.
    fn send(&mut self, kind: &str, mut command: Value) -> Option<String> {
        self.inputs += 1;
        (command["id"], command["type"]) = (self.inputs.to_string().into(), kind.into());
        command["actor"] = command.get("actor").cloned().unwrap_or("planner".into());
        self.docket.command(&Record { value: Some(command.to_string().into()), ..Record::default() }, Time(0));
        self.flush();
        let receipt = self.journal.iter().rev().find_map(|it| match Entry::read(it).unwrap() {
            Entry::Receipt(receipt) => Some(receipt),
            _ => None,
        });
        receipt.unwrap().error
    }

    fn plan(&mut self, select: Value) -> Option<String> {
        self.send("redrive.plan", json!({"plan": "p", "select": select, "fix": "it", "rate": {"records": 1}}))
    }

    fn approve(&mut self, actor: &str) -> Option<String> {
        let digest = self.docket.plans().next().unwrap().digest;
        self.send("redrive.approve", json!({"plan": "p", "digest": digest, "actor": actor}))
    }

    fn close(&mut self, id: &str) -> Option<String> {
        self.send("cases.close", json!({"select": {"ids": [id]}, "outcome": "superseded", "reason": "old"}))
    }

    fn flush(&mut self) {
        let write = |outgoing: Outgoing| {
            self.journal.push(outgoing.record);
            Ok::<_, ()>(())
        };
        self.docket.advance(Time(0));
        self.docket.flush(write).unwrap();
    }

    fn case(&self, id: &str) -> Case {
        self.docket.cases().find(|case| case.id.to_string() == id).unwrap()
    }
}

#[test]
fn the_same_record_is_the_same_case_and_another_at_its_offset_is_not() {
    let mut bench = Bench::new("none");
    for value in ["a", "a", "b"] {
        bench.dead(7, value, None);
    }
    assert_eq!((bench.case("o/0/7").copies.len(), bench.case("o/0/7~2").copies.len()), (1, 0));
}

#[test]
fn a_plan_needs_a_second_person_and_then_claims_its_cases() {
    let mut bench = Bench::new("none");
    bench.dead(0, "a", None);
    assert_eq!(bench.plan(json!({"code": "BAD"})), None);
    assert!(bench.approve("Planner").unwrap().contains("author"));
    assert_eq!(bench.approve("lead"), None);
    assert!(bench.close("o/0/0").unwrap().contains("claimed"));
    assert!(bench.send("cases.verify", json!({"select": {"all": true}, "evidence": "x"})).is_some());

    bench.report("o/0/0", Replayed::Delivered { released: false });
    assert_eq!(bench.docket.plans().next().unwrap().state, PlanState::Completed);
    assert_eq!(bench.send("cases.verify", json!({"select": {"all": true}, "evidence": "x"})), None);
    assert_eq!(bench.case("o/0/0").history.len(), 7);
}

#[test]
fn the_middle_of_a_chain_names_its_blocker_and_closing_that_drains_the_rest() {
    let mut bench = Bench::new("hold");
    for (index, offset) in (0..).zip([9, 10, 100]) {
        bench.dead(offset, "a", Some(index));
    }
    assert!(bench.plan(json!({"ids": ["o/0/10"]})).unwrap().contains("behind o/0/9"));
    assert_eq!(bench.close("o/0/9"), None);
    assert!(bench.case("o/0/10").claim.is_some() && bench.case("o/0/100").claim.is_some());

    let cause = bench.case("o/0/9").cause.as_deref().unwrap().clone();
    bench.report("o/0/10", Replayed::Failed(cause));
    assert!(bench.case("o/0/10").blocks_its_key() && bench.case("o/0/100").claim.is_none());
}

#[test]
fn a_held_record_older_than_its_chain_is_marked_overtaken() {
    let mut bench = Bench::new("hold");
    bench.dead(5, "a", Some(0));
    bench.dead(2, "read again after a reset", Some(1));
    assert!(bench.case("o/0/2").overtaken);
}

#[test]
fn history_is_capped_and_no_key_or_error_text_is_stored() {
    let mut bench = Bench::new("none");
    bench.dead(0, "SECRET-VALUE", None);
    for _ in 0..50 {
        assert_eq!(bench.send("cases.note", json!({"select": {"key": "SECRET-KEY"}, "note": "seen"})), None);
    }
    for select in [json!("SECRET-KEY"), json!({"key": ["SECRET-KEY"]}), json!({"key_hex": "SECRET-KEY"})] {
        assert!(bench.send("cases.note", json!({"select": select, "note": "seen"})).is_some());
    }
    assert_eq!((bench.case("o/0/0").history.len(), bench.case("o/0/0").steps_dropped), (32, 19));
    assert!(
        bench.journal.iter().flat_map(|it| &it.value).all(|json| !String::from_utf8_lossy(json).contains("SECRET"))
    );
}

#[test]
fn a_bad_command_is_refused_by_name() {
    let mut bench = Bench::new("none");
    bench.dead(0, "a", None);
    for (kind, command, named) in [
        ("cases.clsoe", json!({}), "cases.close"),
        ("cases.erase", json!({"select": {"all": true}, "reason": "x"}), "close it first"),
        ("cases.note", json!({"select": {}, "note": "x"}), "empty"),
        ("cases.note", json!({"select": {"cdoe": "X"}, "note": "x"}), "cdoe"),
        ("cases.note", json!({"select": {"all": true}, "note": "x", "extra": 1}), "extra"),
        ("cases.note", json!({"select": {"ids": ["o/0/1"]}, "note": "x"}), "o/0/1"),
        ("cases.note", json!({"select": {"since": "2027-01-02 10:00"}, "note": "x"}), "zone"),
        ("cases.close", json!({"select": {"all": true}, "reason": "x"}), "outcome"),
        ("redrive.plan", json!({"plan": "p", "select": {"all": true}, "fix": "x", "rate": {"records": 0}}), "rate"),
    ] {
        let why = bench.send(kind, command).unwrap();
        assert!(why.contains(named), "{why}");
    }
}

#[test]
fn a_record_of_a_newer_format_stops_the_load() {
    let record = Record::new("case/o/0/0", Some(r#"{"version": 2}"#.into()));
    assert_eq!(Bench::new("none").docket.load(&record), Err(FormatError::Newer(2)));
}

#[test]
fn only_a_verified_canary_opens_its_gate() {
    let mut bench = Bench::new("none");
    bench.letter("other", 0, "a", true, None);
    bench.dead(1, "a", None);
    let terms = json!({"plan": "p", "select": {"all": true}, "fix": "it", "rate": {"records": 1}, "canary": 1, "after_canary": "verified"});
    assert_eq!(bench.send("redrive.plan", terms), None);
    assert_eq!(bench.approve("lead"), None);

    bench.report("o/0/0", Replayed::Delivered { released: false });
    assert_eq!(bench.close("o/0/0"), None);
    assert!(bench.send("redrive.resume", json!({"plan": "p"})).unwrap().contains("o/0/0"));
    assert_eq!((bench.docket.plans().next().unwrap().state, bench.case("o/0/1").claim), (PlanState::Paused, None));
}

#[test]
fn a_stopped_drain_gives_its_cases_back_to_be_closed() {
    let mut bench = Bench::new("hold");
    (0..3).for_each(|index| bench.dead(index.into(), "a", Some(index)));
    assert_eq!(bench.close("o/0/0"), None);
    assert_eq!(bench.send("redrive.stop", json!({})), None);
    assert!(bench.close("o/0/1").unwrap().contains("draining"));
    bench.hear(Report::DrainsWithdrawn { stopped_at: Time(0) });
    assert_eq!((bench.close("o/0/1"), bench.case("o/0/2").claim), (None, None));
    assert_eq!(bench.send("redrive.resume", json!({})), None);
    assert!(bench.case("o/0/2").claim.is_some());
}

#[test]
fn a_plans_case_behind_one_that_failed_again_is_refused_as_blocked() {
    for holds in [true, false] {
        let mut bench = Bench::new(if holds { "hold" } else { "check" });
        (0..2).for_each(|index| bench.letter("k", index.into(), "a", true, Some(Place { chain: 1, index, holds })));
        let terms = json!({"plan": "p", "select": {"all": true}, "fix": "it", "rate": {"records": 1}, "canary": 0});
        assert_eq!((bench.send("redrive.plan", terms), bench.approve("lead")), (None, None));
        bench.report("o/0/0", Replayed::Failed(bench.case("o/0/0").cause.as_deref().unwrap().clone()));
        assert_eq!(bench.case("o/0/1").refusal, Some(Refusal::Blocked));
        assert_eq!(bench.docket.plans().next().unwrap().state, PlanState::Completed);
    }
}

/// `document` with one of its values, however deep, replaced by something that does not belong there.
fn spoil(document: &mut Value, dice: &mut fastrand::Rng) {
    let mut inner: Vec<_> = match document {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !inner.is_empty() && dice.u8(..) > 20 {
        return spoil(inner.swap_remove(dice.usize(..inner.len())), dice);
    }
    let numbers = json!([0, -1, 1e308, i32::MAX, u32::MAX, i64::MAX, i64::MIN, u64::MAX]);
    let texts = json!([
        "",
        "\u{0}é",
        "o/0/9223372036854775807",
        "9999-12-31T23:59:59Z",
        "0001-01-01T00:00:00Z",
        "99999999999d"
    ]);
    let others = json!([null, true, [], {}, "x".repeat(5000)]);
    *document = dice
        .choice(Vec::from_iter([&numbers, &texts, &others].into_iter().flat_map(|it| it.as_array().unwrap())))
        .unwrap()
        .clone();
}

#[test]
fn no_spoiled_envelope_or_command_panics_or_stores_what_cannot_be_read() {
    let range = json!({"topic": "o", "partition": 0, "from": 0, "to": 9});
    let select = json!({"ranges": [range], "since": "1970-01-01T00:00:00Z", "except": ["o/0/7"], "as_of": 99});
    let terms = json!({
        "plan": "p", "select": select, "fix": "f", "rate": {"records": 5, "bytes": 500}, "ceiling": {"records": 9},
        "ramp": "1m", "canary": 1, "valid_for": "1h", "stop": {"failure_ratio": 0.5, "latency": "1s", "lag": 5},
    });
    let commands = [
        ("redrive.plan", terms),
        ("redrive.rate", json!({"plan": "p", "rate": {"records": 6}})),
        ("cases.read", json!({"select": select, "purpose": "p", "limit": 1})),
        ("cases.classify", json!({"select": {"ids": ["o/0/0"]}, "owner": "o", "note": "n"})),
        ("consumer.allow_flood", json!({"reason": "r", "for": "1h"})),
        ("consumer.accept_gap", json!({"topic": "o", "partition": 0, "reason": "r"})),
        ("consumer.quarantine", json!({"select": {"ids": ["o/0/3"]}, "reason": "r"})),
    ];
    let sample: Value =
        serde_json::from_str(include_str!("../../../tests/stored/version-1.jsonl").lines().next().unwrap()).unwrap();
    let text = |it: &Value| it.as_str().unwrap().replace("ledger.orders", "o");
    for seed in 0..1500 {
        let (mut bench, dice) = (Bench::new("hold"), &mut fastrand::Rng::with_seed(seed));
        bench.dead(0, "a", Some(0));
        let mut envelope: Value = serde_json::from_str(&text(&sample["headers"][1][1])).unwrap();
        spoil(&mut envelope, dice);
        let headers = [(&b"inquest.key"[..], Some(&b"k"[..])), (b"inquest.envelope", Some(&format::encode(&envelope)))]
            .into_iter()
            .collect();
        let letter =
            Record { offset: 5, headers, ..Record::new(text(&sample["key"]), Some(text(&sample["value"]).into())) };
        // A version that has risen stops the reader, as it should.
        let _ = bench.docket.dead_letter(0, letter, Time(0));
        for (kind, mut command) in commands.clone() {
            if dice.bool() {
                spoil(&mut command, dice);
            }
            if command.is_object() {
                bench.send(kind, command);
            }
        }
        assert!(bench.journal.iter().all(|it| Entry::read(it).is_ok()), "seed {seed}");
    }
}

#[test]
fn a_patch_cannot_blow_a_value_up() {
    let (bench, record) =
        (Bench::new("none"), Record::new("k", Some(json!({"a": "x".repeat(50_000)}).to_string().into())));
    let mend = |patch: Value| {
        let change = crate::case::repair::Change::of(&crate::case::command::Mending {
            patch: Some(patch),
            ..Default::default()
        })?;
        change.apply(&record, &bench.docket.site.topology).map(drop).map_err(|why| why.to_string())
    };
    let doublings = |count| (0..count).map(|it| json!({"op": "copy", "from": "", "path": format!("/{it}")})).collect();
    assert_eq!(mend(doublings(1)), Ok(()));
    assert!(mend(doublings(8)).unwrap_err().contains("three times"));
    assert!(mend(json!([{"op": "add", "path": "/a".repeat(33), "value": 1}])).unwrap_err().contains("parts in a path"));
}

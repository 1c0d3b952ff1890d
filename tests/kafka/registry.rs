//! Avro, Protobuf and JSON Schema behind a real registry.

use openssl::ssl::SslVerifyMode;

use crate::rig::*;

/// The registry is reached through the application, which counts the requests and can fail them.
fn with_registry(p: Pipeline, format: &str) -> Pipeline {
    let url = p.app.url(Registry::PATH);
    p.with(json!({"payload": {"format": format, "schema": null, "registry": {"url": url}}}))
}

/// Registers an Avro record of these fields, and returns its prefix. Its name is the pipeline's, so its id is new.
fn register(p: &Pipeline, fields: Value) -> Vec<u8> {
    Registry::shared()
        .register(&format!("{}-value", p.source), &json!({"type": "record", "name": p.name, "fields": fields}))
}

fn text_field(name: &str) -> Value {
    json!({"name": name, "type": "string"})
}

fn avro(key: &str, prefix: &[u8], texts: &[&str]) -> Record {
    let fields = texts.iter().map(|it| [&[it.len() as u8 * 2], it.as_bytes()].concat());
    Record::new(key, [prefix.to_vec(), fields.flatten().collect()].concat())
}

fn outside_client(arguments: &[&str]) -> String {
    let output = program("tests/clients/python/run").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_outside_clients_records_pass_and_it_reads_a_repaired_one_back() {
    for format in ["avro", "protobuf", "json"] {
        let (p, registry) = (with_registry(Pipeline::gate(1), format), Registry::shared().url());
        p.set(json!({
            "payload": {"key": (format == "avro").then(|| json!({"format": "avro"}))},
            "checks": [{"code": "NOT_EUROS", "require": "value.currency == 'EUR' && value.id == 9007199254740993"}],
            "business": {"fields": {"tenant": {"payload": "/address/city", "public": true}}},
        }));
        outside_client(&["produce", format, &p.broker.address, &registry, &p.source]);
        p.start();
        let ([letter], sent) = (p.wait_dead_letters(), p.broker.read(&p.source));
        assert_eq!((&letter.original, &letter.envelope["runtime"]["schema_version"]), (&sent[1], &json!(1)));
        assert_eq!(p.wait_case(&letter.id, "code", "NOT_EUROS")["business"]["tenant"], "Zürich");

        assert_eq!(p.cli(&["cases", "key", "bob"])[0]["id"], letter.id);
        let shown = p.cli(&["cases", "show", &letter.id, "--evidence"]).remove(0)["record"]["decoded_value"].take();
        assert_eq!([&shown["total"], &shown["signature"]], ["12345678901234567890.1234", "AP8Q"], "{format}");
        let patch = r#"[{"op": "replace", "path": "/currency", "value": "EUR"}]"#;
        p.cli(&["cases", "repair", "--key", "bob", "--patch", patch, "--reason", "typo", "--yes"]);
        p.apply("cases.review", json!({"select": {"all": true}}));
        p.redrive_to_the_end(json!({}));
        assert_eq!(p.read("valid")[..2], [sent[0].clone(), sent[2].clone()]);
        let read = outside_client(&["consume", format, &p.broker.address, &registry, &p.topic("valid"), "3"]);
        assert_eq!(read, "ada EUR\ncy EUR\nbob EUR\n");
    }
}

#[test]
fn a_registry_that_is_down_pauses_and_an_unknown_id_is_poison() {
    let p = with_registry(Pipeline::gate(1), "avro")
        .with(json!({"payload": {"registry": {"username": "u", "password": "p"}}}));
    let prefix = register(&p, json!([text_field("currency")]));
    p.produce([
        avro("a", &prefix, &["EUR"]),
        avro("b", &[0, 0x7f, 0, 0, 0], &["EUR"]),
        avro("c", &[0, 0xff, 0, 0, 0], &["EUR"]),
    ]);
    p.produce([avro("d", &[1; 17], &["EUR"]), avro("e", &prefix, &["EUR"])]);
    *p.app.registry_fault.lock().unwrap() = Some(503);
    let process = p.start();
    for status in [503, 401, 404] {
        *p.app.registry_fault.lock().unwrap() = Some(status);
        p.wait_status("the outage", |rows| rows[0]["why"].to_string().contains(&status.to_string()));
    }
    process.wait_paused("registry");
    assert_eq!((p.committed(), p.dead_ids().len()), (0, 0));

    p.app.registry_fault.lock().unwrap().take();
    for letter in p.wait_dead_letters::<3>() {
        let failure = &letter.envelope["failure"];
        assert_eq!([&failure["code"], &failure["class"]], ["UNKNOWN_SCHEMA_ID", "unsupported-schema-version"]);
    }
    p.wait_committed(5);
    assert_eq!(p.read("valid").len(), 2);
    assert!(p.app.lookups.lock().unwrap().iter().all(|it| it == "Basic dTpw"));
}

#[test]
fn made_up_ids_do_not_flood_the_registry_nor_hide_a_real_one() {
    let count: i32 = std::env::var("RANDOM_IDS").map_or(20_000, |it| it.parse().unwrap());
    let p = with_registry(Pipeline::gate(1), "avro");
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..count / 20_000 {
        p.produce(
            (0..20_000).map(|_| avro("k", &[&[0][..], &dice.u32(1 << 20..1 << 31).to_be_bytes()].concat(), &["EUR"])),
        );
    }
    p.produce([avro("real", &register(&p, json!([text_field("currency")])), &["EUR"])]);
    p.start_as(&["consumer"]);
    (1..=count / 20_000)
        .for_each(|part| p.wait_committed(i64::from(part) * 20_000 + i64::from(part == count / 20_000)));
    let lookups = p.app.lookups.lock().unwrap().len();
    assert!(lookups < count as usize / 10, "{lookups} requests");
    assert_eq!(p.read("valid").len(), 1);
}

#[test]
fn a_version_that_the_reader_cannot_take_is_named_and_is_repaired_into_one_that_it_can() {
    let p = with_registry(Pipeline::sidecar(1), "avro").in_format("batch");
    let old = register(&p, json!([text_field("money")]));
    let new = register(&p, json!([text_field("currency")]));
    let reader = json!([text_field("currency"), {"name": "tier", "type": "long", "default": 3}]);
    p.write("reader.avsc", json!({"type": "record", "name": p.name, "fields": reader}).to_string());
    p.set(json!({"payload": {"schema": "reader.avsc"}}));
    p.produce([avro("a", &old, &["EUR"]), avro("b", &new, &["CHF"])]);
    p.start();
    let ([letter], id) = (p.wait_dead_letters(), |prefix: &[u8]| u32::from_be_bytes(prefix[1..].try_into().unwrap()));
    assert_eq!(letter.envelope["failure"]["code"], "UNSUPPORTED_SCHEMA_VERSION");
    assert_eq!(
        [&letter.envelope["runtime"]["schema_id"], &letter.envelope["runtime"]["schema_version"]],
        [id(&old), 1]
    );

    // A new process has to learn the schema of the replay too.
    let patch = json!([{"op": "move", "from": "/money", "path": "/currency"}]);
    p.apply(
        "cases.repair",
        json!({"select": {"all": true}, "patch": patch, "schema_id": id(&new), "reason": "renamed"}),
    );
    p.apply("cases.review", json!({"select": {"all": true}, "actor": "reviewer"}));
    p.wait_committed(2);
    p.stop();
    ["consumer", "controller", "redrive"].iter().for_each(|role| _ = p.start_as(&[role]));
    p.redrive_to_the_end(json!({}));
    assert_eq!(
        [p.app.values("a"), p.app.values("b")],
        [[r#"{"currency":"EUR","tier":3}"#], [r#"{"currency":"CHF","tier":3}"#]]
    );
}

#[test]
fn only_the_listed_versions_pass_and_a_handler_can_ask_for_json() {
    let p = with_registry(Pipeline::sidecar(1), "avro")
        .with(json!({"payload": {"versions": [2]}, "handler": {"decode": true}}));
    let prefixes = ["first", "second"].map(|name| register(&p, json!([text_field(name)])));
    p.produce([avro("a", &prefixes[0], &["x"]), avro("b", &prefixes[1], &["y"])]);
    p.start();
    assert_eq!(p.wait_dead_letters::<1>()[0].envelope["failure"]["code"], "UNSUPPORTED_SCHEMA_VERSION");
    assert_eq!(p.app.wait_values("b", 1), [r#"{"second":"y"}"#]);
}

#[test]
fn a_controller_that_waits_for_the_registry_still_stops_redrives() {
    let p = with_registry(Pipeline::sidecar(1), "avro");
    p.set(json!({"business": {"fields": {"currency": {"payload": "/currency", "public": true}}}}));
    p.produce([avro("a", &register(&p, json!([text_field("currency")])), &["poison"])]);
    p.start_as(&["consumer"]);
    let [letter] = p.wait_dead_letters();
    *p.app.registry_fault.lock().unwrap() = Some(503);
    p.start_as(&["controller"]).wait_log("wait for the schema registry");
    p.apply("redrive.stop", json!({}));
    assert!(p.case(&letter.id).is_null());
    p.app.registry_fault.lock().unwrap().take();
    assert_eq!(p.wait_case(&letter.id, "state", "open")["business"]["currency"], "poison");
}

#[test]
fn the_registry_is_reached_with_a_token_over_mutual_tls() {
    let (p, authority) = (with_registry(Pipeline::gate(1), "avro"), Authority::new());
    let mut acceptor = authority.issue("127.0.0.1").acceptor();
    acceptor.cert_store_mut().add_cert(authority.certificate.clone()).unwrap();
    acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    assert!(p.app.tls.set(acceptor.build()).is_ok());
    let own = authority.issue("inquest");
    [("ca.pem", authority.pem()), ("own.pem", own.pem()), ("own.key", own.key_pem()), ("token", "t0ken\n".into())]
        .iter()
        .for_each(|(name, text)| p.write(name, text));
    p.set(json!({"payload": {"registry": {
        "url": p.app.url(Registry::PATH).replace("http:", "https:"), "token": {"file": "token"},
        "ca_file": "ca.pem", "certificate_file": "own.pem", "key_file": "own.key",
    }}}));
    p.produce([avro("a", &register(&p, json!([text_field("currency")])), &["EUR"])]);
    p.start();
    p.wait_committed(1);
    assert_eq!((p.read("valid").len(), &*p.app.lookups.lock().unwrap()[0]), (1, "Bearer t0ken"));
}

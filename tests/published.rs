//! The files that users copy or validate against, and the commands that need no broker.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use inquest::telemetry::Metrics;
use inquest::{case, model, protocol, topology};
use schemars::schema_for;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn inquest(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_inquest")).args(arguments).current_dir(root()).env_clear().output().unwrap()
}

fn schema_accepts(schema: &str, json: &str) -> bool {
    let schema = serde_json::from_slice(&std::fs::read(root().join("schemas").join(schema)).unwrap()).unwrap();
    jsonschema::is_valid(&schema, &serde_json::from_str(json).unwrap())
}

#[test]
fn the_schemas_are_current() {
    let schemas = [
        ("topology", topology::settings::schema()),
        ("envelope", schema_for!(model::envelope::Envelope)),
        ("case", schema_for!(case::Case)),
        ("command", schema_for!(case::command::Command)),
        ("batch", schema_for!(protocol::batch::Batch)),
    ];
    for (name, schema) in schemas {
        let (path, generated) = (root().join(format!("schemas/{name}.json")), format!("{:#}\n", schema.as_value()));
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).is_ok_and(|it| it == generated),
            "run UPDATE_SCHEMAS=1 cargo test --test published"
        );
    }
}

#[test]
fn the_page_of_metrics_lists_every_series() {
    let (metrics, page) = (Metrics::new("any").unwrap(), include_str!("../docs/metrics.md"));
    let row =
        |(name, labels, meaning): &(&str, Vec<&str>, &str)| format!("| `{name}` | {} | {meaning} |", labels.join(", "));
    let rows = Vec::from_iter(metrics.listed().iter().map(row));
    assert!(page.lines().filter(|it| it.starts_with("| `")).eq(&rows), "its table has to be:\n{}", rows.join("\n"));
}

#[test]
fn a_new_topology_passes_the_check_and_has_its_topics_and_rights_printed() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: &str| {
        let done =
            Command::new(env!("CARGO_BIN_EXE_inquest")).args(line.split(' ')).current_dir(&folder).output().unwrap();
        String::from_utf8(if done.status.success() { done.stdout } else { done.stderr }).unwrap()
    };
    assert!(run("init orders --name billing").starts_with("wrote billing.yaml"));
    assert!(run("init refunds --name billing").contains("cannot create billing.yaml"));
    assert!(!run("check billing.yaml").contains("error"));
    assert!(run("topics billing.yaml").contains("--topic billing.dlq --partitions 6 --replication-factor 3"));
    let user: serde_json::Value =
        serde_saphyr::from_str(&run("acls billing.yaml --role viewer --format strimzi")).unwrap();
    let rights = user["spec"]["authorization"]["acls"].to_string();
    assert!(
        rights.contains("billing.cases") && !rights.contains("billing.dlq") && !rights.contains("Write"),
        "{rights}"
    );
    let may_write_the_source = |flags| {
        run(&format!("acls billing.yaml{flags}")).lines().any(|it| it.contains("Write") && it.ends_with("'orders'"))
    };
    assert_eq!(["", " --replay-to-source"].map(may_write_the_source), [false, true]);
    run("man pages");
    assert!(std::fs::read_to_string(folder.path().join("pages/inquest-doctor.1")).unwrap().contains(".TH"));
}

#[test]
fn the_command_schema_knows_a_command_from_nonsense() {
    let command = r#"{"id": "c1", "type": "cases.note", "actor": "oncall", "select": {"all": true}, "note": "seen"}"#;
    assert!(schema_accepts("command.json", command));
    assert!(!schema_accepts("command.json", &command.replace("cases.note", "cases.close")));
}

#[test]
fn every_example_topology_passes_the_check() {
    let files = std::fs::read_dir(root().join("topologies")).unwrap().map(|entry| entry.unwrap().path());
    let topologies: Vec<PathBuf> = files.filter(|path| path.extension().is_some_and(|it| it == "yaml")).collect();
    assert!(topologies.len() >= 3);
    for path in topologies {
        let done = inquest(&["check", path.to_str().unwrap()]);
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    }
}

#[test]
fn example_records_take_their_routes_and_a_wrong_one_is_named() {
    for name in ["gate", "payments", "avro", "protobuf", "watch"] {
        let done = inquest(&["test", &format!("topologies/{name}.yaml")]);
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stdout));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let payments = std::fs::read_to_string(root().join("topologies/payments.yaml")).unwrap();
    std::fs::write(&file, payments.replace("../", &format!("{}/", root().display())).replace("10000.0", "1e9"))
        .unwrap();
    let done = inquest(&["test", file.path().to_str().unwrap()]);
    assert!(
        !done.status.success() && String::from_utf8_lossy(&done.stdout).contains("its tier is routine, not critical")
    );
}

#[test]
fn a_bad_topology_exits_2_with_file_line_and_cure() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let gate = std::fs::read_to_string(root().join("topologies/sidecar.yaml")).unwrap();
    std::fs::write(&file, gate.replace("kafka:\n", "kafka:\n  sasl.pasword: hunter2\n")).unwrap();
    let (path, line) = (file.path().to_str().unwrap(), gate.lines().position(|it| it == "kafka:").unwrap() + 2);
    let done = inquest(&["check", path]);
    let said = String::from_utf8_lossy(&done.stderr);
    assert_eq!(done.status.code(), Some(2));
    assert!(
        said.contains(&format!("{path}:{line}:")) && said.contains("`sasl.password`") && !said.contains("hunter2"),
        "{said}"
    );
}

#[test]
fn the_demo_plays_to_its_end() {
    let done = inquest(&["demo"]);
    let shown = String::from_utf8_lossy(&done.stdout);
    assert!(done.status.success(), "{shown}{}", String::from_utf8_lossy(&done.stderr));
    assert!(shown.contains("refused as stale") && shown.contains("39 recovered, 1 superseded"), "{shown}");
}

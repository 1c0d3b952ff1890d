//! Each example handler, behind Inquest.

use std::process::Command;

use crate::rig::*;

fn example(program: &str, folder: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(format!("{}/examples/{folder}", env!("CARGO_MANIFEST_DIR")));
    command
}

fn bills_each_order_once(p: &Pipeline, handler: &mut Command) {
    let handler = p.spawn(handler.envs([("HOST", "127.0.0.1"), ("PORT", "0"), ("CURRENCIES", "EUR")]));
    let address = handler.wait_log(r"listening on (\S+)\n");
    p.set(
        json!({"handler": {"url": format!("http://{address}/orders"), "health": format!("http://{address}/health")}}),
    );
    let order = |id, currency| json!({"order_id": id, "currency": currency, "total_cents": 250}).to_string();
    let values = [order("a", "EUR"), order("b", "XXX"), "{".into(), order("c", "EUR")];
    p.produce(values.map(|value| Record::new("k", value)).into_iter().chain([Record::raw(Some(b"k"), None)]));

    let first = p.start();
    p.wait_committed(5);
    let codes = p.wait_dead_letters::<2>().map(|it| it.envelope["failure"]["code"].clone());
    assert_eq!(codes, ["UNKNOWN_CURRENCY", "MALFORMED_ORDER"]);
    first.terminate();
    p.reset_offsets();
    p.start();
    p.wait_committed(5);
    let billed: Value = serde_json::from_str(&get(&address, "/billed")).unwrap();
    assert_eq!(billed, json!({"orders": 2, "total_cents": 500}));
}

#[test]
fn the_python_handler_bills_each_order_once() {
    bills_each_order_once(&Pipeline::sidecar(1), example("python3", "python").arg("handler.py"));
}

#[test]
fn the_node_handler_bills_each_order_once() {
    bills_each_order_once(&Pipeline::sidecar(1), example("node", "node").arg("handler.mjs"));
}

#[test]
fn the_go_handler_bills_each_order_once() {
    let p = Pipeline::sidecar(1);
    let built = example("go", "go").args(["build", "-buildvcs=false", "-o"]).arg(p.path("billing")).output();
    let built = built.expect("this test needs Go");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    bills_each_order_once(&p, &mut Command::new(p.path("billing")));
}

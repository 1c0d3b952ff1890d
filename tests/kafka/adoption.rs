//! Before the first record, taking over from a consumer, rolling out, and backing out.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::rig::*;

fn run(p: &Pipeline, line: &str) -> (bool, String) {
    let done = p.inquest(&Vec::from_iter(line.split(' '))).output().unwrap();
    (done.status.success(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_doctor_fails(p: &Pipeline, cure: &str) {
    let (is_well, told) = run(p, "doctor topology.yaml");
    assert!(!is_well && told.contains(cure), "{told}");
}

#[test]
fn the_doctor_names_each_fault_and_its_cure() {
    let p = Pipeline::sidecar(1).with(json!({"source": {"start": null}}));
    p.produce(records(GOOD, 0..3));
    assert_doctor_fails(&p, "set `source.start`");
    p.set(json!({"source": {"start": "earliest"}}));
    let (is_well, told) = run(&p, "doctor topology.yaml");
    assert!(is_well && told.contains(&format!("{}, 3 offsets behind", p.id(0, 0))), "{told}");
    assert_eq!(p.broker.partitions(&p.topic("dlq")), 0);

    p.start();
    p.wait_committed(3);
    p.stop();
    p.app.stop();
    p.broker.configure(&p.topic("dlq"), &[("retention.ms", "1000")]);
    let open = p.broker.begin(&p.name);
    open.send(&p.source, records(GOOD, 3..4));
    let told = run(&p, "doctor topology.yaml --patience 2s").1;
    ["start the application", "cleanup.policy", "find-hanging", "checks failed"]
        .iter()
        .for_each(|part| assert_mentions(&told, part));
    open.abort();

    p.set(json!({"source": {"topics": [p.topic("misspelt")]}}));
    assert_doctor_fails(&p, "create it, or correct the topology");
}

#[test]
fn a_drill_walks_the_way_out_and_touches_nothing_real() {
    let p = Pipeline::sidecar(1).with(json!({"ordering": "hold", "rules": [{"name": "all", "owner": "billing-team"}]}));
    p.produce(records(GOOD, 0..1));
    let (has_worked, told) = run(&p, "drill topology.yaml");
    assert!(has_worked, "{told}");
    ["owner billing-team", "is held behind it", "The way out works", "scratch topics are deleted"]
        .iter()
        .for_each(|part| assert_mentions(&told, part));
    assert_eq!((p.app.calls().len(), p.committed(), p.broker.partitions(&p.topic("cases"))), (0, 0, 0));
}

#[test]
fn it_takes_over_a_live_group_and_hands_it_back() {
    let p = Pipeline::sidecar(1);
    p.produce(records(GOOD, 0..2));
    let mut old = p.broker.client();
    old.set("group.id", &p.name)
        .set("partition.assignment.strategy", "cooperative-sticky")
        .set("auto.offset.reset", "earliest");
    let read = |count: usize| {
        let (consumer, mut offsets) = (old.create::<BaseConsumer>().unwrap(), Vec::new());
        consumer.subscribe(&[&p.source]).unwrap();
        until("the old consumer's records", || {
            offsets.extend(
                consumer.poll(Duration::from_millis(100)).and_then(Result::ok).map(|it| rdkafka::Message::offset(&it)),
            );
            offsets.len() == count
        });
        (consumer, offsets)
    };
    let (member, _) = read(2);
    assert_doctor_fails(&p, "set partition.assignment.strategy: cooperative-sticky");
    p.start().wait_log("partition.assignment.strategy");

    drop(member);
    p.produce([Record::new("a", POISON), Record::new("b", GOOD)]);
    p.wait_cases(1, "open");
    p.wait_committed(4);
    assert!(p.app.calls().iter().all(|it| [p.id(0, 2), p.id(0, 3)].contains(&it.id)));
    let (is_clear, told) = run(&p, "consumer handback -t topology.yaml");
    assert!(!is_clear && told.contains(&p.id(0, 2)), "{told}");

    p.app.accept_all();
    p.redrive_to_the_end(json!({}));
    p.stop();
    assert!(run(&p, "consumer handback -t topology.yaml").0);
    p.produce(records(GOOD, 4..5));
    assert_eq!(read(1).1, [4]);
}

#[test]
fn a_drain_commits_while_the_application_is_up_and_the_process_stays() {
    let p = Pipeline::sidecar(4).with(json!({"kafka": {"session.timeout.ms": 30_000}}));
    let (leaving, traffic) = (p.start(), Traffic::start(&p));
    traffic.wait_for_progress();
    p.start();
    let address = leaving.wait_log(r#""metrics":"([^"]+)""#);
    assert_eq!(request(&address, "PUT /drain", &[("x-forwarded-for", "192.0.2.1")], "").status, 403);
    assert_eq!(run(&p, &format!("drain --port {}", address.rsplit(':').next().unwrap())), (true, "drained\n".into()));
    let statuses = ["GET /livez", "GET /readyz"].map(|line| request(&address, line, &[], "").status);
    assert_eq!(statuses, [200, 503]);
    leaving.terminate();

    traffic.wait_for_progress();
    let sent = traffic.finish() as usize;
    assert_eq!(p.app.calls().iter().filter(|it| it.text() == GOOD).count(), sent - sent.div_ceil(50));
    assert_eq!(p.dead_letters().len(), sent.div_ceil(50));
}

#[test]
fn a_frozen_partition_shows_its_time_without_progress() {
    let p = Pipeline::sidecar(2).with(json!({"handler": {"timeout": "60s"}}));
    p.app.judge(|call| if call.text() == POISON { Answer::Never } else { 204.into() });
    p.produce([Record::new("a", POISON), Record::new("b", GOOD).on(1)]);
    let process = p.start();
    p.wait_committed(1);
    until("the gauge to rise", || process.total("seconds_without_progress", r#"partition="0""#) >= 2.0);
    assert_eq!(process.samples("seconds_without_progress", r#"partition="1""#), [0.0]);
}

//! The backlog's series through a failover, and the shipped dashboard and alerts on a real Prometheus.

use std::process::Command;

use crate::rig::*;

fn incident() -> Pipeline {
    Pipeline::sidecar(1).with(json!({
        "ordering": "hold",
        "payload": {"format": "json"},
        "business": {"fields": {
            "message_type": {"value": "order", "public": true},
            "amount": {"value": "2.50", "public": true},
            "currency": {"value": "EUR", "public": true},
        }},
        "tiers": [{"name": "critical", "acknowledge": "1s"}],
        "rules": [{"name": "all", "tier": "critical", "owner": "billing"}],
    }))
}

#[test]
fn the_backlog_sums_over_replicas_through_a_failover() {
    let p = incident().with_cases(records(POISON, 0..3).chain(records(GOOD, 0..1)));
    let (first, second) = (p.process(), p.start());
    let wait_sums = |replicas: &[&Process]| {
        let series = ["unresolved_cases", "waiting_entities", "waiting_value", "overdue_cases"];
        retry("the backlog", || {
            match series.map(|it| replicas.iter().map(|one| one.total(it, r#"tier="critical""#)).sum::<f64>()) {
                [4.0, 3.0, 10.0, 3.0] => Ok(()),
                sums => Err(format!("{sums:?}")),
            }
        });
    };
    wait_sums(&[&first, &second]);
    let (active, standby) = if first.is_active("controller") { (first, second) } else { (second, first) };
    active.kill();
    wait_sums(&[&standby]);
    assert_eq!(standby.total("cases_opened_total", ""), 0.0);
}

fn queries(panel: &Value) -> Vec<String> {
    let within = ["panels", "targets"].into_iter().flat_map(|it| panel[it].as_array()).flatten().flat_map(queries);
    panel["expr"].as_str().map(str::to_owned).into_iter().chain(within).collect()
}

#[test]
#[ignore = "needs Prometheus; run it with --include-ignored"]
fn every_panel_shows_an_incident_and_its_alert_reaches_the_owner() {
    let (p, watching) = (incident(), Pipeline::watching(1));
    // A record that is stuck, or still to be imported, on a topic that expires.
    let stuck = Pipeline::sidecar(1).with(json!({"handler": {"timeout": "120s"}}));
    stuck.app.judge(|_| Answer::Never);
    stuck.broker.configure(&stuck.source, &[("retention.ms", "3600000")]);
    stuck.produce(records(GOOD, 0..1));
    watching.broker.configure(&watching.topic("dlt"), &[("retention.ms", "3600000")]);
    watching.broker.producer(&[]).send(&watching.topic("dlt"), records(POISON, 0..1));
    let targets = [&p, &watching, &stuck].map(|it| it.start().wait_log(r#""metrics":"([^"]+)""#));

    // The rules as they ship, but with no time to wait before they fire.
    let rules = regex::Regex::new(r"(?m)^ +(for|interval): .*\n")
        .unwrap()
        .replace_all(include_str!("../../deploy/prometheus/alerts.yaml"), "");
    p.write("alerts.yaml", &*rules);
    let scrapes = json!([{"job_name": "inquest", "static_configs": [{"targets": targets}]}]);
    let every = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
    p.write(
        "prometheus.yml",
        json!({"global": every, "rule_files": ["alerts.yaml"], "scrape_configs": scrapes}).to_string(),
    );
    let address = format!("127.0.0.1:{}", free_port());
    let prometheus = p.spawn(
        Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(p.path("")),
    );
    prometheus.wait_log("ready to receive web requests");
    let wait_for_data = |query: &str| {
        let query = query.replace("$topology", ".+").replace("$__rate_interval", "5m");
        retry(&query, || match get(&address, &format!("/api/v1/query?{}", encoded(&[("query", &query)]))) {
            answer if answer.contains(r#""value":["#) => Ok(()),
            answer => Err(answer),
        });
    };
    wait_for_data("count(up == 1) == 3");

    p.produce(records(POISON, 0..4).chain(records(GOOD, 0..9)));
    p.wait_cases(4, "held");
    p.apply(
        "cases.close",
        json!({"select": {"ids": [p.id(0, 3)]}, "outcome": "not_replayable", "reason": "a test order"}),
    );
    p.app.judge(|call| if call.key.as_deref() == Some(b"k1") { 422 } else { 204 });
    p.redrive_to_the_end(json!({"plan": "first", "select": {"ids": [p.id(0, 0)]}}));
    p.redrive(json!({"select": {"ids": [p.id(0, 1)]}}));
    p.redrive(json!({"plan": "waiting", "select": {"ids": [p.id(0, 2)]}, "canary": 1, "after_canary": "resumed"}));
    p.produce([Record::new("k9", "{")]);

    wait_for_data(r#"ALERTS{alertname="InquestObjectiveMissed", alertstate="firing", team="billing"}"#);
    let panels = queries(&serde_json::from_str(include_str!("../../deploy/grafana/inquest.json")).unwrap());
    assert!(panels.len() > 30);
    panels.iter().for_each(|query| wait_for_data(query));
}

//! A broker with TLS, SASL and Kafka's authorizer, on which each role holds only what `inquest acls` prints.

use std::sync::{Arc, LazyLock, RwLock};

use inquest::telemetry::Clock;
use tempfile::TempDir;

use crate::rig::*;

const ROLES: [&str; 7] = ["consumer", "controller", "redrive", "console", "viewer", "approver", "operator"];

/// The tests themselves use its plain listener, as a super user.
struct Secured {
    broker: Arc<Broker>,
    /// The ports of SASL over TLS, and of mutual TLS.
    sasl: u16,
    mutual: u16,
    /// Both are trusted at first, and the second has issued the broker's certificate.
    authorities: [Authority; 2],
    issuer: Authority,
    files: TempDir,
}

/// The test that restarts the broker has it to itself.
static SECURED: LazyLock<RwLock<Secured>> = LazyLock::new(|| {
    let (plain, sasl, files) = (free_port(), free_port(), folder());
    let (mutual, authorities, issuer) = (sasl + 1, [Authority::new(), Authority::new()], Authority::new());
    let file = |name: &str, content: String| {
        std::fs::write(files.path().join(name), content).unwrap();
        files.path().join(name).display().to_string()
    };
    let own = authorities[1].issue("broker");
    let (keystore, truststore) = (
        file("own.pem", own.key_pem() + &own.pem()),
        file("trusted.pem", authorities[0].pem() + &authorities[1].pem()),
    );
    let keys = format!("file:{}", file("keys.json", issuer.key_set().to_string()));
    let listeners = format!("PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{sasl},SSL://127.0.0.1:{mutual}");
    let (controller, security, on_sasl) = (plain + 1, "org.apache.kafka.common.security", "listener.name.sasl_ssl");
    let properties = format!(
        "listeners={listeners},CONTROLLER://127.0.0.1:{controller}
        advertised.listeners={listeners}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS
        ssl.keystore.type=PEM
        ssl.keystore.location={keystore}
        ssl.truststore.type=PEM
        ssl.truststore.location={truststore}
        ssl.client.auth=required
        ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/
        sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER
        {on_sasl}.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
        {on_sasl}.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_plain=\"plain\";
        {on_sasl}.oauthbearer.sasl.jaas.config={security}.oauthbearer.OAuthBearerLoginModule required;
        {on_sasl}.oauthbearer.sasl.server.callback.handler.class={security}.oauthbearer.OAuthBearerValidatorCallbackHandler
        sasl.oauthbearer.jwks.endpoint.url={keys}
        sasl.oauthbearer.expected.audience=kafka
        sasl.oauthbearer.expected.issuer=issuer"
    );
    let allowance = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}");
    let broker = Broker::private_at(plain, &Vec::from_iter(properties.lines().map(str::trim)), &allowance);
    Secured { broker, sasl, mutual, authorities, issuer, files }.into()
});

impl Secured {
    fn sasl(&self, p: &Pipeline, mut properties: Value) -> Value {
        p.write("ca.pem", self.authorities[1].pem());
        properties["bootstrap.servers"] = format!("127.0.0.1:{}", self.sasl).into();
        (properties["security.protocol"], properties["ssl.ca.location"]) = ("SASL_SSL".into(), "ca.pem".into());
        json!({"kafka": properties})
    }

    /// Writes `<user>.yaml`, which logs in with a password from a file.
    fn log_in(&self, p: &Pipeline, mechanism: &str, user: &str) -> String {
        p.write(&format!("{user}.password"), format!("{user}\n"));
        let password = json!({"file": format!("{user}.password")});
        let login =
            self.sasl(p, json!({"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}));
        p.vary(&format!("{user}.yaml"), login);
        format!("{user}.yaml")
    }

    /// Returns once the broker knows them all.
    fn grant(&self, p: &Pipeline, users: impl IntoIterator<Item = (String, Vec<Value>)>) {
        let mut users = Value::from_iter(users);
        let last = format!("z-{}", p.name);
        users[&last] = rights(p, &["viewer"]).into();
        p.write("users.json", users.to_string());
        let granted = program("tests/clients/python/run")
            .args(["grant", &self.broker.address])
            .arg(p.path("users.json"))
            .output()
            .unwrap();
        assert!(granted.status.success(), "{}", String::from_utf8_lossy(&granted.stderr));
        let file = self.log_in(p, "SCRAM-SHA-512", &last);
        until("the users", || finding(p, &file, "viewer", "brokers")["verdict"] == "ok");
    }
}

fn rows(p: &Pipeline, arguments: &[&str]) -> Vec<Value> {
    let printed = p.inquest(arguments).output().unwrap().stdout;
    serde_json::Deserializer::from_slice(&printed).into_iter().map(Result::unwrap).collect()
}

/// Of all the roles of `inquest run`, if none is named.
fn rights(p: &Pipeline, roles: &[&str]) -> Vec<Value> {
    let roles = roles.iter().flat_map(|role| ["--role", role]);
    rows(p, &Vec::from_iter(["acls", "topology.yaml", "--format", "json"].into_iter().chain(roles)))
}

fn finding(p: &Pipeline, file: &str, role: &str, check: &str) -> Value {
    let findings = rows(p, &["doctor", file, "--role", role, "--json"]);
    findings.iter().find(|it| it["check"] == check).cloned().unwrap_or(findings.into())
}

#[test]
fn each_role_works_with_the_rights_that_are_printed_and_the_doctor_misses_none() {
    let secured = SECURED.read().unwrap();
    let p = Pipeline::sidecar_on(secured.broker.clone(), 2).with(json!({"ordering": "hold"}));
    let lacking = |role: &str, number: usize| format!("{role}-lacks-{number}");
    let users = ROLES.into_iter().flat_map(|role| {
        let all = rights(&p, &[role]);
        let without = |number| (lacking(role, number), [&all[..number], &all[number + 1..]].concat());
        Vec::from_iter((0..all.len()).map(without).chain([(role.to_owned(), all.clone())]))
    });
    secured.grant(&p, users);
    let file = |user: &str| secured.log_in(&p, "SCRAM-SHA-512", user);
    let [.., console] = ["consumer", "controller", "redrive", "console"]
        .map(|role| p.spawn(&mut p.inquest(&["run", &file(role), "--role", role])));
    let as_ = |role: &str, line: &str| {
        let done = p
            .inquest(&Vec::from_iter(line.split(' ')))
            .args(["-t", &file(role), "--actor", role, "-y"])
            .output()
            .unwrap();
        assert!(done.status.success(), "{role}, {line}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    };

    p.produce([Record::new("k", POISON), Record::new("k", GOOD)]);
    p.wait_cases(1, "held");
    console.visitor("anyone").wait_cases(2);
    assert_mentions(as_("viewer", "cases groups"), "UNKNOWN_CURRENCY");
    assert_mentions(as_("viewer", "consumer status"), "flowing");
    assert_mentions(as_("operator", &format!("cases show {} --evidence", p.id(0, 0))), "poison");
    p.app.accept_all();
    as_("operator", "redrive plan fix --key k --fix aliases --rate 100");
    as_("approver", "redrive approve fix");
    p.wait_plan("fix", "completed");
    as_("approver", "cases verify --state replayed --evidence ledger");
    p.wait_cases(2, "closed");
    as_("operator", "cases erase --all --reason asked");
    p.wait_case(&p.id(0, 0), "erased", true);
    p.stop();

    for role in ROLES {
        assert_eq!(finding(&p, &file(role), role, "rights")["verdict"], "ok", "{role}");
        for (number, right) in rights(&p, &[role]).iter().enumerate() {
            let found = finding(&p, &file(&lacking(role, number)), role, "rights");
            let [operation, name] = ["operation", "name"].map(|it| right[it].as_str().unwrap());
            let names_it = |line: &str| line.starts_with(&format!("{operation} on")) && line.ends_with(name);
            assert!(found["says"].as_str().is_some_and(|it| it.lines().any(names_it)), "{role}, {right}: {found}");
        }
    }
}

#[test]
fn a_denied_transactional_id_is_named_and_nothing_is_delivered_without_one() {
    let secured = SECURED.read().unwrap();
    let p = Pipeline::sidecar_on(secured.broker.clone(), 1);
    let others = rights(&p, &["consumer"]).into_iter().filter(|it| it["resource"] != "transactionalId");
    secured.grant(&p, [("denied".into(), others.collect())]);
    p.produce(records(GOOD, 0..1));
    let consumer =
        p.spawn(&mut p.inquest(&["run", &secured.log_in(&p, "SCRAM-SHA-512", "denied"), "--role", "consumer"]));
    consumer.wait_log("(?i)transactional id authorization failed");
    assert_eq!((p.app.calls().len(), p.committed()), (0, 0));
}

#[test]
fn plain_and_oauth_log_in() {
    let secured = SECURED.read().unwrap();
    each(["plain", "oauth"], |user| {
        let p = Pipeline::gate_on(secured.broker.clone(), 1);
        secured.grant(&p, [(user.into(), rights(&p, &[]))]);
        let now = Clock::start().now().0 / 1000;
        let token =
            secured.issuer.token(&json!({"iss": "issuer", "aud": "kafka", "sub": user, "iat": now, "exp": now + 3600}));
        p.app.documents.lock().unwrap().insert("/token", json!({"access_token": token}));
        p.write("client-secret", "hush");
        let oauth = json!({
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.client.id": "inquest",
            "sasl.oauthbearer.client.secret": {"file": "client-secret"},
            "sasl.oauthbearer.token.endpoint.url": p.app.url("token"),
        });
        p.vary("oauth.yaml", secured.sasl(&p, oauth));
        secured.log_in(&p, "PLAIN", "plain");

        p.produce([Record::new("a", POISON), Record::new("b", GOOD)]);
        p.spawn(&mut p.inquest(&["run", &format!("{user}.yaml")]));
        p.wait_cases(1, "open");
        let told = String::from_utf8(p.inquest(&["doctor", &format!("{user}.yaml")]).output().unwrap().stdout).unwrap();
        assert!(told.contains("(hidden)") && told.contains("are held") && !told.contains("hush"), "{told}");
    });
}

#[test]
fn certificates_rotate_under_load_and_outlive_the_old_authority() {
    let secured = SECURED.write().unwrap();
    let p = Pipeline::gate_on(secured.broker.clone(), 4);
    secured.grant(&p, [("rotating".into(), rights(&p, &[]))]);
    let issue = |authority: &Authority| {
        let own = authority.issue("rotating");
        p.write("own.pem", own.pem());
        p.write("own.key", own.key_pem());
    };
    let kafka = json!({
        "bootstrap.servers": format!("127.0.0.1:{}", secured.mutual), "security.protocol": "SSL",
        "ssl.ca.location": "ca.pem", "ssl.certificate.location": "own.pem", "ssl.key.location": "own.key",
    });
    p.vary("mutual.yaml", json!({"kafka": kafka}));
    issue(&secured.authorities[0]);
    let (process, traffic) = (p.spawn(&mut p.inquest(&["run", "mutual.yaml"])), Traffic::start(&p));
    traffic.wait_for_progress();

    issue(&Authority::new());
    process.wait_log("keeping the old credentials");
    traffic.wait_for_progress();
    issue(&secured.authorities[1]);
    process.wait_log("connecting again");
    traffic.wait_for_progress();
    let sent = traffic.finish();
    p.wait_cases(p.dead_letters().len(), "open");

    std::fs::write(secured.files.path().join("trusted.pem"), secured.authorities[1].pem()).unwrap();
    secured.broker.kill_and_restart();
    let traffic = Traffic::resume(&p, sent);
    traffic.wait_for_progress();
    traffic.assert_each_record_once();
}

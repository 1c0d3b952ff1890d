//! Operators with real SSH keys, and their visits to the console.

use std::process::Command;

use inquest::model::Digest;
use inquest::telemetry::Clock;

use super::pipeline::merge;
use super::{Pipeline, Process, Record, Response, Value, encoded, json, request, retry};

pub const ALL_RIGHTS: [&str; 8] = ["view", "read_payloads", "repair", "plan", "approve", "close", "erase", "stop"];

impl Pipeline {
    /// An entry of `operators`. The private key is in the file `name`, and the token is `token-<name>`.
    pub fn person(&self, name: &str, roles: &[&str]) -> Value {
        if !self.path(name).exists() {
            self.keygen(&["-t", "ed25519", "-N", "", "-f", name]);
        }
        let key = std::fs::read_to_string(self.path(&format!("{name}.pub"))).unwrap();
        json!({"name": name, "key": key, "roles": roles, "token_sha256": Digest::of(format!("token-{name}").as_bytes())})
    }

    /// Lists `people`, and a delegate with which the console signs for them.
    pub fn employ(&self, people: impl IntoIterator<Item = Value>) {
        let delegate = json!({"name": "console", "key": self.person("console", &[])["key"], "delegate": true});
        let operators = Vec::from_iter(people.into_iter().chain([delegate]));
        self.set(json!({"operators": operators, "console": {"key_file": "console"}}));
    }

    /// A command from `actor` as of now, unless `fields` say otherwise.
    pub fn draft(&self, actor: &str, kind: &str, fields: Value) -> Value {
        let (id, at) = (format!("c{}", fastrand::u64(..)), Clock::start().now().to_string());
        let mut command = json!({"id": id, "type": kind, "actor": actor, "at": at});
        merge(&mut command, fields);
        command
    }

    /// Signed by OpenSSH itself, with the key of `signer`.
    pub fn signed(&self, signer: &str, topology: &str, command: &Value) -> Record {
        let file = format!("{}.json", fastrand::u64(..));
        self.write(&file, command.to_string());
        self.keygen(&["-Y", "sign", "-n", &format!("inquest/{topology}"), "-f", signer, &file]);
        let signature = std::fs::read(self.path(&format!("{file}.sig"))).unwrap();
        Record::raw(None, Some(command.to_string().as_bytes())).header("inquest.signature", Some(&signature))
    }

    fn keygen(&self, arguments: &[&str]) {
        let status = Command::new("ssh-keygen").arg("-q").args(arguments).current_dir(self.path("")).status();
        assert!(status.expect("these tests need ssh-keygen, from OpenSSH's client").success());
    }
}

pub struct Visitor {
    pub address: String,
    /// The header that signs them in.
    pub credential: (&'static str, String),
}

impl Process {
    /// One who has the token of `name`.
    pub fn visitor(&self, name: &str) -> Visitor {
        let address = self.wait_log(r#""console":"([^"]+)""#);
        Visitor { address, credential: ("authorization", format!("Bearer token-{name}")) }
    }
}

impl Visitor {
    /// Waits out an index that is still being built.
    #[track_caller]
    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Response {
        let headers = [headers, &[(self.credential.0, &self.credential.1)]].concat();
        retry("the console", || match request(&self.address, line, &headers, body) {
            response if response.status == 503 => Err(response.body),
            response => Ok(response),
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send(&format!("GET {path}"), &[], "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Response {
        self.send(&format!("POST {path}"), &[], &body.to_string())
    }

    #[track_caller]
    pub fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        self.send(&format!("POST {path}"), &[], &encoded(fields))
    }

    /// Returns once the index has this many unresolved cases.
    #[track_caller]
    pub fn wait_cases(&self, count: usize) {
        retry("the console's cases", || match self.get("/api/cases?limit=1000").json() {
            page if page["rows"].as_array().map(Vec::len) == Some(count) => Ok(()),
            page => Err(page),
        });
    }
}

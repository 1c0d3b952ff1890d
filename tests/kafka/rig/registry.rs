//! A real schema registry.

use std::sync::LazyLock;

use super::broker::boot;
use super::{Process, Value, free_port, json, program, request, until};

pub struct Registry {
    pub address: String,
    _process: Process,
}

impl Registry {
    pub const PATH: &str = "apis/ccompat/v7";

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Registry> = LazyLock::new(|| {
            let port = free_port();
            let address = format!("127.0.0.1:{port}");
            let process = boot(program("scripts/kafka/registry").arg(port.to_string()), &address).unwrap();
            until("the registry", || {
                request(&address, &format!("GET /{}/subjects", Registry::PATH), &[], "").status == 200
            });
            Registry { address, _process: process }
        });
        &SHARED
    }

    pub fn url(&self) -> String {
        format!("http://{}/{}", self.address, Self::PATH)
    }

    /// Returns the prefix of the records that are written with this Avro schema.
    pub fn register(&self, subject: &str, schema: &Value) -> Vec<u8> {
        let (line, body) =
            (format!("POST /{}/subjects/{subject}/versions", Self::PATH), json!({"schema": schema.to_string()}));
        let answer = request(&self.address, &line, &[("content-type", "application/json")], &body.to_string()).json();
        [&[0][..], &(answer["id"].as_u64().unwrap_or_else(|| panic!("{answer}")) as u32).to_be_bytes()].concat()
    }
}

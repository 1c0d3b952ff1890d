//! Real Chromium, driven over WebDriver.

use std::net::TcpStream;
use std::process::Command;

use base64::prelude::*;
use tempfile::TempDir;

use super::{Process, Value, folder, free_port, json, request, retry};

pub struct Browser {
    address: String,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open() -> Self {
        let (port, profile) = (free_port(), folder());
        let driver =
            Process::spawn(Command::new("chromedriver").arg(format!("--port={port}")).env("TMPDIR", profile.path()));
        let address = format!("127.0.0.1:{port}");
        retry("chromedriver", || TcpStream::connect(&address));
        let arguments = [
            "--headless=new",
            // Containers, where this mostly runs, allow it no sandbox and little shared memory.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { address, session: "/session".into(), _driver: driver, _profile: profile };
        let opened = browser.ask("POST", "", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session = format!("/session/{}", opened["sessionId"].as_str().unwrap());
        browser.resize(1280, 860);
        browser
    }

    pub fn go(&self, url: &str) {
        self.ask("POST", "/url", json!({"url": url})).unwrap();
    }

    /// The link or the button that says `label`. Parts of a page are replaced as it runs, so it may take several tries.
    #[track_caller]
    pub fn press(&self, label: &str) {
        self.click(&format!("(//a | //button | //summary)[starts-with(normalize-space(), '{label}')]"));
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        retry(xpath, || self.on(xpath, "click", json!({})));
    }

    /// Replaces what the field has. `\u{e007}` is the Enter key.
    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) {
        let xpath = format!("(//main//*[@name='{name}' and not(@type='hidden')])[last()]");
        retry(name, || {
            self.on(&xpath, "clear", json!({})).and_then(|_| self.on(&xpath, "value", json!({"text": text})))
        });
    }

    #[track_caller]
    pub fn sees(&self, text: &str) {
        retry(text, || match self.run("return document.body.innerText")?.as_str().unwrap_or_default() {
            page if page.contains(text) => Ok(()),
            page => Err(page.to_owned()),
        });
    }

    pub fn run(&self, script: &str) -> Result<Value, String> {
        self.ask("POST", "/execute/sync", json!({"script": script, "args": []}))
    }

    /// What the pages have logged as an error, such as a breach of their content security policy.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.ask("POST", "/se/log", json!({"type": "browser"})).unwrap();
        let errors = log.as_array().unwrap().iter().filter(|it| it["level"] == "SEVERE" && it["source"] != "network");
        errors.map(|it| it["message"].to_string()).collect()
    }

    /// Checks that the page fits a phone. With `SCREENSHOTS` naming a folder, it also saves how it looks.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        for (look, width, scheme) in [("phone", 390, "light"), ("dark", 1280, "dark"), ("light", 1280, "light")] {
            self.resize(width, 860);
            let page =
                self.run("const it = document.documentElement; return [it.scrollWidth, it.scrollHeight]").unwrap();
            assert!(page[0].as_u64() <= Some(width), "{name} is {} wide as {look}", page[0]);
            if let Ok(folder) = std::env::var("SCREENSHOTS") {
                self.resize(width, page[1].as_u64().unwrap().min(2000));
                self.emulate(
                    "setEmulatedMedia",
                    json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
                );
                let image = self.ask("GET", "/screenshot", Value::Null).unwrap();
                let image = BASE64_STANDARD.decode(image.as_str().unwrap()).unwrap();
                std::fs::write(format!("{folder}/{name}-{look}.png"), image).unwrap();
            }
        }
    }

    fn resize(&self, width: u64, height: u64) {
        self.emulate(
            "setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    fn emulate(&self, what: &str, params: Value) {
        self.ask("POST", "/goog/cdp/execute", json!({"cmd": format!("Emulation.{what}"), "params": params})).unwrap();
    }

    fn on(&self, xpath: &str, verb: &str, body: Value) -> Result<Value, String> {
        let found = self.ask("POST", "/element", json!({"using": "xpath", "value": xpath}))?;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.ask("POST", &format!("/element/{element}/{verb}"), body)
    }

    fn ask(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = request(&self.address, &format!("{method} {}{path} HTTP/1.1", self.session), &[], &body);
        let value = response.json()["value"].take();
        if response.status == 200 { Ok(value) } else { Err(value["message"].to_string()) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.ask("DELETE", "", Value::Null);
    }
}

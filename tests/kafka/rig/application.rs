//! A scriptable application for Inquest to call, which remembers every call.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::*;
use bytes::Bytes;
use openssl::ssl::SslAcceptor;

use super::{Registry, Value, free_port, json, request, retry, wait_for};

/// One record, as it reached the application.
#[derive(Debug)]
pub struct Call {
    pub id: String,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub idempotency_key: String,
    pub attempt: u32,
    pub replay: Option<String>,
    pub at: Instant,
    /// The request's headers, with names in lower case. Empty in a batch.
    pub headers: Vec<(String, String)>,
    /// The record's entry in a batch.
    pub entry: Value,
    pub status: OnceLock<u16>,
}

impl Call {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into()
    }

    pub fn header(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|it| it.0 == name).map(|it| &*it.1).collect()
    }

    fn of_request(headers: Vec<(String, String)>, body: Vec<u8>) -> Self {
        let header = |name: &str| headers.iter().find(|it| it.0 == name).map(|it| it.1.clone());
        Self {
            id: header("inquest-id").unwrap(),
            key: header("inquest-key").map(|it| percent_encoding::percent_decode_str(&it).collect()),
            value: header("inquest-value-null").is_none().then(|| body.into()),
            idempotency_key: header("idempotency-key").unwrap(),
            attempt: header("inquest-attempt").unwrap().parse().unwrap(),
            replay: header("inquest-replay"),
            at: Instant::now(),
            headers,
            entry: Value::Null,
            status: OnceLock::new(),
        }
    }

    fn of_entry(entry: &Value) -> Self {
        let text = |name: &str| entry[name].as_str().map(str::to_owned);
        let binary = |name| text(name).map(|it| Bytes::from(BASE64_STANDARD.decode(it).unwrap()));
        Self {
            id: text("id").unwrap(),
            key: binary("key_base64").or(text("key").map(Bytes::from)),
            value: binary("value_base64").or((entry["value_null"] != true).then(|| entry["value"].to_string().into())),
            idempotency_key: text("idempotency_key").unwrap(),
            attempt: entry["attempt"].as_u64().unwrap() as u32,
            replay: text("replay"),
            at: Instant::now(),
            headers: Vec::new(),
            entry: entry.clone(),
            status: OnceLock::new(),
        }
    }
}

pub enum Answer {
    /// A 422 names the code `UNKNOWN_CURRENCY`.
    Status(u16),
    Json(u16, Value),
    Header(u16, &'static str, String),
    Endless(u16),
    Never,
    /// The whole application dies, and is soon back.
    Crash,
}

impl From<u16> for Answer {
    fn from(status: u16) -> Self {
        Self::Status(status)
    }
}

type Judge = Arc<dyn Fn(&Call) -> Answer + Send + Sync>;

/// Serves `/record`, `/batch`, `/probe` and `/health`, and passes `/apis/` on to the registry. At first it rejects values with the word poison in them.
pub struct Application {
    pub address: String,
    pub tls: OnceLock<SslAcceptor>,
    /// The operation ids that the probe reports as achieved.
    pub done: Mutex<Vec<String>>,
    /// The `Authorization` of each request for the registry.
    pub lookups: Mutex<Vec<String>>,
    /// While this is set, those requests get it for an answer.
    pub registry_fault: Mutex<Option<u16>>,
    /// More paths, each with the JSON that it answers.
    pub documents: Mutex<HashMap<&'static str, Value>>,
    listener: Mutex<Option<TcpListener>>,
    sockets: Mutex<Vec<TcpStream>>,
    judge: Mutex<Judge>,
    requests: Mutex<Vec<Vec<Arc<Call>>>>,
}

impl Application {
    pub fn new() -> Arc<Self> {
        let judge: Judge = Arc::new(|call| if call.text().contains("poison") { 422 } else { 204 }.into());
        let app = Arc::new(Self {
            address: format!("127.0.0.1:{}", free_port()),
            tls: OnceLock::new(),
            done: Mutex::default(),
            lookups: Mutex::default(),
            registry_fault: Mutex::default(),
            documents: Mutex::default(),
            listener: Mutex::default(),
            sockets: Mutex::default(),
            judge: judge.into(),
            requests: Mutex::default(),
        });
        app.start();
        let weak = Arc::downgrade(&app);
        thread::spawn(move || {
            while let Some(app) = weak.upgrade() {
                if !app.accept() {
                    thread::sleep(Duration::from_millis(5));
                }
            }
        });
        app
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    pub fn start(&self) {
        let listener = retry("the application's port", || TcpListener::bind(&self.address));
        listener.set_nonblocking(true).unwrap();
        *self.listener.lock().unwrap() = Some(listener);
    }

    /// As if its process had died: calls in flight lose their connection, and new ones are refused.
    pub fn stop(&self) {
        self.listener.lock().unwrap().take();
        self.sockets.lock().unwrap().drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    /// In a batch, a 4xx is that record's verdict and a 5xx fails the whole call.
    pub fn judge<A: Into<Answer>>(&self, judge: impl Fn(&Call) -> A + Send + Sync + 'static) {
        *self.judge.lock().unwrap() = Arc::new(move |call| judge(call).into());
    }

    pub fn accept_all(&self) {
        self.judge(|_| 204);
    }

    /// Since it last stopped.
    pub fn connections(&self) -> usize {
        self.sockets.lock().unwrap().len()
    }

    pub fn requests(&self) -> Vec<Vec<Arc<Call>>> {
        self.requests.lock().unwrap().clone()
    }

    pub fn calls(&self) -> Vec<Arc<Call>> {
        self.requests().concat()
    }

    #[track_caller]
    pub fn wait_calls(&self, count: usize) -> Vec<Arc<Call>> {
        wait_for(&format!("{count} calls"), || Some(self.calls()).filter(|it| it.len() >= count))
    }

    pub fn calls_for(&self, id: &str) -> Vec<Arc<Call>> {
        self.calls().into_iter().filter(|call| call.id == id).collect()
    }

    pub fn replays(&self) -> Vec<Arc<Call>> {
        self.calls().into_iter().filter(|call| call.replay.is_some()).collect()
    }

    /// The first accepted call for each record, in order of arrival.
    pub fn accepted(&self) -> Vec<Arc<Call>> {
        let mut seen = HashSet::new();
        let is_first = |call: &Arc<Call>| call.status.get() == Some(&204) && seen.insert(call.id.clone());
        self.calls().into_iter().filter(is_first).collect()
    }

    pub fn values(&self, key: &str) -> Vec<String> {
        self.accepted().iter().filter(|call| call.key.as_deref() == Some(key.as_bytes())).map(|it| it.text()).collect()
    }

    #[track_caller]
    pub fn wait_values(&self, key: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{count} values of {key}"), || Some(self.values(key)).filter(|it| it.len() >= count))
    }

    fn accept(self: Arc<Self>) -> bool {
        let listener = self.listener.lock().unwrap();
        let Some(Ok((socket, _))) = listener.as_ref().map(TcpListener::accept) else { return false };
        socket.set_nonblocking(false).unwrap();
        self.sockets.lock().unwrap().push(socket.try_clone().unwrap());
        let app = self.clone();
        thread::spawn(move || {
            // Connections break on purpose here.
            let _ = match app.tls.get() {
                Some(tls) => tls.accept(&socket).map_or(Ok(()), |stream| app.serve(stream)),
                None => app.serve(&socket),
            };
            socket.shutdown(Shutdown::Both)
        });
        true
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head: Vec<_> = head.collect();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
            let fields = head[1..].iter().filter_map(|line| line.split_once(':'));
            let headers: Vec<_> = fields.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
            let length = headers.iter().find(|it| it.0 == "content-length").map_or(0, |it| it.1.parse().unwrap());
            let mut body = vec![0; length];
            stream.read_exact(&mut body)?;
            let answer = match path {
                "/record" => self.record(Call::of_request(headers, body)),
                "/batch" => self.batch(&serde_json::from_slice(&body)?),
                "/probe" => self.probe(&serde_json::from_slice(&body)?),
                "/health" => Answer::Status(200),
                _ if path.starts_with("/apis/") => self.pass_to_registry(path, headers),
                _ => self.documents.lock().unwrap().get(path).map_or(404.into(), |it| Answer::Json(200, it.clone())),
            };
            self.send(answer, stream.get_mut())?;
        }
    }

    fn pass_to_registry(&self, path: &str, headers: Vec<(String, String)>) -> Answer {
        self.lookups.lock().unwrap().push(headers.into_iter().find(|it| it.0 == "authorization").unwrap_or_default().1);
        if let Some(status) = *self.registry_fault.lock().unwrap() {
            return Answer::Status(status);
        }
        let response = request(&Registry::shared().address, &format!("GET {path}"), &[], "");
        Answer::Json(response.status, response.json())
    }

    fn probe(&self, body: &Value) -> Answer {
        let done = self.done.lock().unwrap();
        let asked = body["cases"].as_array().unwrap().iter();
        let achieved = asked.filter(|case| done.iter().any(|it| case["business"]["operation_id"] == *it));
        Answer::Json(200, json!({"achieved": achieved.map(|case| &case["id"]).collect::<Vec<_>>()}))
    }

    fn hear(&self, calls: &[Arc<Call>]) -> Vec<Answer> {
        let judge = self.judge.lock().unwrap().clone();
        self.requests.lock().unwrap().push(calls.to_vec());
        calls.iter().map(|call| judge(call)).collect()
    }

    fn record(&self, call: Call) -> Answer {
        let call = Arc::new(call);
        let answer = self.hear(std::slice::from_ref(&call)).remove(0);
        call.status.get_or_init(|| answer.status());
        answer
    }

    fn batch(&self, body: &Value) -> Answer {
        let calls: Vec<_> = body["records"].as_array().unwrap().iter().map(Call::of_entry).map(Arc::new).collect();
        let statuses: Vec<_> = self.hear(&calls).iter().map(Answer::status).collect();
        let whole = statuses.iter().copied().find(|&status| status >= 500);
        let mut failures = Vec::new();
        for (call, status) in calls.iter().zip(statuses) {
            if *call.status.get_or_init(|| whole.unwrap_or(status)) >= 400 {
                failures.push(json!({"id": call.id, "verdict": "reject", "code": "UNKNOWN_CURRENCY"}));
            }
        }
        whole.map_or(Answer::Json(200, json!({"failures": failures})), Answer::Status)
    }

    fn send(&self, answer: Answer, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let status = answer.status();
        let (header, body) = match answer {
            Answer::Status(422) => (String::new(), json!({"code": "UNKNOWN_CURRENCY"}).to_string()),
            Answer::Status(_) => Default::default(),
            Answer::Json(_, body) => ("Content-Type: application/json\r\n".into(), body.to_string()),
            Answer::Header(_, name, value) => (format!("{name}: {value}\r\n"), String::new()),
            Answer::Endless(_) => {
                write!(stream, "HTTP/1.1 {status} -\r\n\r\n")?;
                return io::copy(&mut io::repeat(b'x'), stream).map(drop);
            }
            Answer::Never => return io::copy(stream, &mut io::sink()).map(drop),
            Answer::Crash => {
                self.stop();
                thread::sleep(Duration::from_millis(300));
                self.start();
                return Err(io::ErrorKind::ConnectionReset.into());
            }
        };
        let length = body.len();
        stream.write_all(format!("HTTP/1.1 {status} -\r\n{header}Content-Length: {length}\r\n\r\n{body}").as_bytes())
    }
}

impl Answer {
    fn status(&self) -> u16 {
        match *self {
            Self::Status(status) | Self::Json(status, _) | Self::Header(status, ..) | Self::Endless(status) => status,
            Self::Never | Self::Crash => 0,
        }
    }
}

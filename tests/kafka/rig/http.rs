//! A client that sends exactly what a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::{PATIENCE, Value};

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1.trim())
    }
}

/// `line` is like `GET /metrics`. Unless it names a version it is HTTP/1.0, whose answers are never chunked.
pub fn request(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> Response {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE * 2)).unwrap();
    let host = (!headers.iter().any(|it| it.0 == "host")).then_some(("host", address));
    let headers: String = headers.iter().chain(&host).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let version = if line.contains(" HTTP/") { "" } else { " HTTP/1.0" };
    // A server may answer, and close, before it has read all of a body that it refuses.
    let _ = socket
        .write_all(format!("{line}{version}\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).as_bytes());

    let (mut socket, mut body) = (BufReader::new(socket), Vec::new());
    let head: Vec<_> = socket.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let status = head.first().unwrap_or_else(|| panic!("no answer to {line}"))[9..12].parse().unwrap();
    let headers = head.iter().filter_map(|it| it.split_once(':')).map(|(name, value)| (name.into(), value.into()));
    let response = Response { status, headers: headers.collect(), body: String::new() };
    let length = response.header("content-length").map_or(u64::MAX, |it| it.parse().unwrap());
    let _ = socket.take(length).read_to_end(&mut body);
    Response { body: String::from_utf8_lossy(&body).into(), ..response }
}

/// The body of a successful GET.
#[track_caller]
pub fn get(address: &str, path: &str) -> String {
    let response = request(address, &format!("GET {path}"), &[], "");
    assert_eq!(response.status, 200, "{response:?}");
    response.body
}

pub fn encoded(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

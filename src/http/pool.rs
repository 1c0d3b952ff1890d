//! HTTP/1.1 connections to one origin, each with one call at a time.

use std::cell::RefCell;
use std::error::Error;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout_at;

use crate::model::Time;
use crate::model::failure::Sign;
use crate::protocol::answer::Reply;
use crate::topology::{Handler, Identity, Url};

/// Shorter than common servers' keep-alive. One that closes as we send would make the call uncertain.
const LONGEST_IDLE: Duration = Duration::from_millis(1500);

type Connection = SendRequest<Full<Bytes>>;
type Failed = Box<dyn Error>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub call: Duration,
    pub body_wait: Duration,
    pub body_bytes: usize,
}

pub(super) struct Pool {
    url: Url,
    tls: Option<tokio_native_tls::TlsConnector>,
    limits: Limits,
    /// The most recently used is last.
    idle: RefCell<Vec<(Connection, Instant)>>,
}

impl Pool {
    pub fn new(url: &Url, handler: &Handler, limits: Limits) -> Result<Self, native_tls::Error> {
        let connector = || {
            let mut builder = native_tls::TlsConnector::builder();
            let authorities = handler.authorities.as_deref();
            if let Some(Identity { certificate, key }) = &handler.identity {
                builder.identity(native_tls::Identity::from_pkcs8(certificate.as_bytes(), key.as_bytes())?);
            }
            builder.disable_built_in_roots(authorities.is_some());
            for authority in native_tls::Certificate::stack_from_pem(authorities.unwrap_or_default().as_bytes())? {
                builder.add_root_certificate(authority);
            }
            builder.build().map(Into::into)
        };
        Ok(Self { url: url.clone(), tls: url.tls.then(connector).transpose()?, limits, idle: RefCell::default() })
    }

    /// The error tells a call that never left from one that may have had its effect.
    pub async fn exchange(&self, request: Request<Bytes>, began: Instant, now: Time) -> Result<Reply, (Sign, String)> {
        let deadline = (began + self.limits.call).into();
        let mut request = request.map(Full::new);
        let (response, connection) = loop {
            let reused = self.reuse(began);
            let is_new = reused.is_none();
            let mut connection = match reused {
                Some(connection) => connection,
                None => (timeout_at(deadline, Box::pin(self.connect())).await.unwrap_or_else(|late| Err(late.into())))
                    .map_err(|error| (Sign::Unreachable, format!("cannot connect: {error}")))?,
            };
            let sent = async {
                // If it has closed, the send says so and gives the request back.
                let _ = connection.ready().await;
                connection.try_send_request(request).await
            };
            match timeout_at(deadline, sent).await {
                Ok(Ok(response)) => break (response, connection),
                Ok(Err(mut failed)) => match failed.take_message() {
                    Some(unsent) if !is_new => request = unsent,
                    Some(_) => return Err((Sign::Unreachable, failed.into_error().to_string())),
                    // Whatever answered is no HTTP server, so no record is to blame.
                    None if failed.error().is_parse() => {
                        return Err((Sign::Unreachable, failed.into_error().to_string()));
                    }
                    None => return Err((Sign::Lost, failed.into_error().to_string())),
                },
                Err(_) => return Err((Sign::TimedOut, format!("no answer within {:?}", self.limits.call))),
            }
        };

        let (head, mut incoming) = response.into_parts();
        let mut body = Vec::new();
        let is_whole = incoming.is_end_stream() || {
            let deadline = deadline.min((Instant::now() + self.limits.body_wait).into());
            timeout_at(deadline, read(&mut incoming, &mut body, self.limits.body_bytes)).await == Ok(true)
        };
        if is_whole {
            self.idle.borrow_mut().push((connection, Instant::now()));
        }
        Ok(Reply { status: head.status, headers: head.headers, body: body.into(), cut_off: !is_whole, at: now })
    }

    pub async fn reach(&self) -> Result<(), Failed> {
        tokio::time::timeout(self.limits.call, self.connect()).await?.map(drop)
    }

    fn reuse(&self, now: Instant) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        let (connection, since) = idle.pop()?;
        if now.saturating_duration_since(since) > LONGEST_IDLE {
            idle.clear();
            return None;
        }
        Some(connection)
    }

    async fn connect(&self) -> Result<Connection, Failed> {
        let (host, port) = self.url.address();
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => handshake(tls.connect(host, socket).await?).await,
            None => handshake(socket).await,
        }
    }
}

async fn handshake(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Connection, Failed> {
    let (connection, driver) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

/// False if the body broke off, or is longer than `limit`.
async fn read(incoming: &mut Incoming, body: &mut Vec<u8>, limit: usize) -> bool {
    while let Some(frame) = incoming.frame().await {
        let Ok(frame) = frame else { return false };
        let data = frame.data_ref().map_or(&[][..], |it| &it[..]);
        let room = limit - body.len();
        body.extend_from_slice(&data[..data.len().min(room)]);
        if data.len() > room {
            return false;
        }
    }
    true
}

//! `inquest console`, `token` and `drain`.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::output;
use super::session::Target;
use crate::console;
use crate::http::Getter;
use crate::kafka::{Cluster, Config};
use crate::model::Digest;
use crate::topology::{Handler, HandlerFormat};

pub(super) fn console(target: &Target, port: u16) -> Result<()> {
    let topology = Arc::new(target.topology()?);
    let cluster = Cluster::without_admin(Config::new(&topology.kafka), &topology.source.group)?;
    let announce =
        |link: &str| output::line(format_args!("Open this link, which works once. Ctrl-C ends the console.\n{link}"));
    console::personal(cluster.into(), topology.clone(), target.sender(&topology)?, port, announce)
}

pub(super) fn token() -> Result<()> {
    let token = console::new_token()?;
    output::say("Give the token to its operator, and put the other line in their entry of the topology.");
    output::line(format_args!("token: {token}\ntoken_sha256: {}", Digest::of(token.as_bytes())))
}

pub(super) fn drain(port: u16) -> Result<()> {
    let url = format!("http://{}:{port}/drain", Ipv4Addr::LOCALHOST).parse().map_err(|(why, _)| anyhow!("{why}"))?;
    let process = Handler { timeout: Duration::from_secs(60), ..Handler::at(url, HandlerFormat::Record) };
    let reply = Getter::new(&process).and_then(|it| it.send(http::Method::PUT, ""));
    let reply =
        reply.map_err(|why| anyhow!("no Inquest answers on port {port}: {why}; pass the port of `metrics.listen`"))?;
    ensure!(reply.status.is_success(), "what answers on port {port} is not Inquest");
    output::line("drained")
}

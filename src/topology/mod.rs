//! The topology file: text in, a valid [`Topology`] or every fault out.
//!
//! [`yaml`] reads the text into a tree, [`conform`] holds the tree against the schema of the
//! [`settings`] types, and [`compile`] checks what no schema can say.

pub mod access;
pub mod business;
mod cel_value;
pub mod checks;
mod compile;
mod conditions;
pub mod conform;
pub mod examples;
mod faults;
mod kafka;
pub mod recovery;
pub mod rules;
pub mod settings;
pub mod tiers;
pub mod watch;
mod yaml;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use faults::{Fault, Faults};
pub use settings::{Flood, HandlerFormat, Ordering, Retry, Start, Verify};

use crate::model::business::Values;
use crate::model::envelope::Runtime;
use crate::model::failure::VerdictKind;
use crate::model::{self, Layout, Name, Record, Side, Topic};
use crate::payload::Payload;

/// What a topology may refer to outside its own text.
pub trait Surroundings {
    fn variable(&self, name: &str) -> Option<String>;
    /// `path` is relative to the topology file.
    fn read(&self, path: &str) -> Result<String, String>;
    fn check_kafka_property(&self, name: &str, value: &str) -> Result<(), PropertyFault>;
    /// Where a file of credentials or certificates is, which may be rotated.
    fn locate_secret(&self, path: &str) -> String {
        path.to_owned()
    }
}

#[derive(Debug)]
pub enum PropertyFault {
    UnknownName,
    BadValue,
}

#[derive(Debug)]
pub struct Topology {
    pub name: Name,
    pub kafka: KafkaProperties,
    pub source: Source,
    pub ordering: Ordering,
    pub payload: Arc<Payload>,
    pub registry: Option<Handler>,
    pub checks: checks::Checks,
    pub examples: Vec<examples::Example>,
    pub destination: Destination,
    pub retry: Retry,
    pub flood: Option<Flood>,
    pub verify: Verify,
    pub probe: Option<Handler>,
    pub redrive: recovery::Redrive,
    pub business: business::Context,
    /// The gravest first.
    pub tiers: Vec<tiers::Tier>,
    pub rules: rules::Rules,
    pub retention: recovery::Retention,
    /// In lower case.
    pub redact_headers: Vec<Name>,
    pub operators: access::Operators,
    pub console: access::Console,
    pub create_topics: bool,
    pub metrics: SocketAddr,
}

impl Topology {
    pub fn parse(text: &str, surroundings: &dyn Surroundings) -> Result<Self, Faults> {
        let mut faults = Faults::default();
        let topology = yaml::read(text, &mut faults)
            .and_then(|tree| conform::settings(tree, surroundings, &mut faults))
            .and_then(|settings| compile::topology(settings, surroundings, &mut faults));
        topology.filter(|_| faults.is_empty()).ok_or(faults)
    }

    /// What a record must pass before it is delivered: its format, its schema, then the checks.
    pub fn validate(&self, record: &Record) -> Result<(), Box<model::Fault>> {
        self.payload.check(record)?;
        self.checks.run(record, &self.payload, &self.business)
    }

    pub fn business_of(&self, record: &Record) -> Values {
        self.business.read(record, &self.payload)
    }

    /// What every envelope says of the consumer.
    pub fn runtime(&self) -> Runtime {
        Runtime { consumer: self.source.group.clone(), destination: self.destination.name(), ..Runtime::default() }
    }

    /// Whether it only imports what others have dead-lettered.
    pub fn is_watching(&self) -> bool {
        matches!(self.destination, Destination::Watch(_))
    }

    pub fn side(&self, side: Side) -> Name {
        side.topic(&self.name)
    }

    pub fn topic(&self, topic: &Topic) -> Option<Name> {
        match (topic, &self.destination) {
            (Topic::Side(side), _) => Some(self.side(*side)),
            (Topic::Named(name), _) | (Topic::Output, Destination::Output(name)) => Some(name.clone()),
            (Topic::Output, _) => None,
        }
    }

    pub fn handler(&self) -> Option<&Handler> {
        match &self.destination {
            Destination::Handler(handler) => Some(handler),
            Destination::Output(_) | Destination::Watch(_) => None,
        }
    }
}

/// Reads another YAML file by the same rules as a topology. `schema` has no `$ref`.
pub fn read_yaml(
    text: &str,
    schema: &serde_json::Value,
    surroundings: &dyn Surroundings,
) -> Result<serde_json::Value, Faults> {
    let mut faults = Faults::default();
    let tree = yaml::read(text, &mut faults).and_then(|tree| conform::typed(tree, schema, surroundings, &mut faults));
    tree.filter(|_| faults.is_empty()).ok_or(faults)
}

/// A topology, and what was found on its cluster at the start.
#[derive(Debug)]
pub struct Site {
    pub topology: Arc<Topology>,
    pub layout: Layout,
    /// The size of record that every side topic takes.
    pub record_limit: usize,
}

#[derive(Debug)]
pub struct Source {
    pub topics: Vec<Name>,
    pub group: Name,
    pub start: Option<Start>,
}

#[derive(Debug)]
pub enum Destination {
    Handler(Box<Handler>),
    /// The topic of an exactly-once gate.
    Output(Name),
    /// The application consumes by itself, and writes these dead-letter topics.
    Watch(Vec<watch::Watched>),
}

impl Destination {
    /// Safe to print: a URL's query, where tokens tend to hide, is left out.
    pub fn name(&self) -> Name {
        match self {
            Self::Output(topic) => topic.clone(),
            Self::Handler(handler) => handler.url.to_string().into(),
            Self::Watch(_) => "another consumer".into(),
        }
    }

    pub fn watched(&self) -> &[watch::Watched] {
        if let Self::Watch(watched) = self { watched } else { &[] }
    }
}

#[derive(Clone, Debug)]
pub struct Handler {
    pub url: Url,
    pub health: Option<Url>,
    pub format: HandlerFormat,
    pub concurrency: usize,
    /// 1 under the record format.
    pub batch_size: usize,
    pub timeout: Duration,
    pub version: Option<Name>,
    /// Marked sensitive, so that they never print.
    pub headers: http::HeaderMap,
    /// Certificates in PEM to trust in place of the system's.
    pub authorities: Option<String>,
    pub identity: Option<Identity>,
    pub decode: bool,
    /// By HTTP status or by failure code.
    pub verdicts: BTreeMap<String, VerdictKind>,
    pub idempotent: bool,
}

impl Handler {
    /// One with default settings and no credentials.
    pub fn at(url: Url, format: HandlerFormat) -> Self {
        Self {
            url,
            health: None,
            format,
            concurrency: 64,
            batch_size: if format == HandlerFormat::Batch { 250 } else { 1 },
            timeout: Duration::from_secs(30),
            version: None,
            headers: http::HeaderMap::new(),
            authorities: None,
            identity: None,
            decode: false,
            verdicts: BTreeMap::new(),
            idempotent: false,
        }
    }
}

/// A certificate and its private key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity(..)")
    }
}

/// An `http` or `https` URL with a host and no credentials. It prints without its query.
#[derive(Clone)]
pub struct Url {
    pub tls: bool,
    pub authority: http::uri::Authority,
    pub target: http::uri::PathAndQuery,
}

impl Url {
    pub fn has_origin_of(&self, other: &Self) -> bool {
        (self.tls, &self.authority) == (other.tls, &other.authority)
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(self.address().0)
    }

    /// The host, without the brackets of an IPv6 address, and the port.
    pub fn address(&self) -> (&str, u16) {
        let port = self.authority.port_u16().unwrap_or(if self.tls { 443 } else { 80 });
        (self.authority.host().trim_matches(['[', ']']), port)
    }
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback())
}

impl std::str::FromStr for Url {
    /// A problem and its cure. Neither quotes the URL, which could hold a token.
    type Err = (&'static str, &'static str);

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.parse::<http::Uri>().map(http::Uri::into_parts).unwrap_or_default();
        let tls = parts.scheme.and_then(|it| ["http", "https"].iter().position(|known| it == **known));
        match (tls, parts.authority, parts.path_and_query) {
            (_, Some(authority), _) if authority.as_str().contains('@') => {
                Err(("the URL holds credentials", "move them to `headers`"))
            }
            (Some(tls), Some(authority), Some(target))
                if !authority.host().is_empty() && (authority.port().is_some() || authority.host() == authority) =>
            {
                Ok(Self { tls: tls == 1, authority, target })
            }
            _ => Err(("this is not an http or https URL", "write it like http://127.0.0.1:8080/orders")),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.tls { "https" } else { "http" }, self.authority, self.target.path())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The librdkafka properties that the topology sets. Only their names print.
#[derive(Clone, Default)]
pub struct KafkaProperties(pub BTreeMap<String, String>);

impl fmt::Debug for KafkaProperties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

/// Surroundings held in memory, for topologies that are not files.
#[derive(Debug, Default)]
pub struct Provided<'a> {
    pub variables: &'a [(&'a str, &'a str)],
    pub files: &'a [(&'a str, &'a str)],
}

impl Surroundings for Provided<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned())
    }

    fn read(&self, path: &str) -> Result<String, String> {
        self.files.iter().find(|it| it.0 == path).map(|it| it.1.to_owned()).ok_or_else(|| "no such file".to_owned())
    }

    fn check_kafka_property(&self, _: &str, _: &str) -> Result<(), PropertyFault> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;

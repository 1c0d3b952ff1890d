//! From settings to a [`Topology`], with the checks that span settings or reach other files.

mod recovery;

use std::net::{Ipv4Addr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::business::Context;
use super::checks::Checks;
use super::examples::Example;
use super::faults::{Faults, child};
use super::rules::Rules;
use super::settings::{self, FloodSetting, HeaderSetting, Listener, Settings};
use super::{Destination, Flood, Handler, HandlerFormat, Source, Surroundings, Topology, Url, Verify, kafka, tiers};
use crate::model::failure::{VerdictKind, is_plain_name, is_version};
use crate::model::time::Period;
use crate::model::{Code, Name, Side};
use crate::payload::Payload;

pub fn topology(settings: Settings, surroundings: &dyn Surroundings, faults: &mut Faults) -> Option<Topology> {
    let kafka = settings.kafka.map(|it| kafka::properties(it, surroundings, faults));
    let mut compiler = Compiler { surroundings, faults };
    let name = settings.name.and_then(|it| compiler.name("name", &it, 200));
    let source = settings.source.and_then(|it| compiler.source(it, name.as_ref()));
    let payload = settings.payload.map_or(Some(Payload::Opaque), |it| compiler.payload(it));
    let destination = compiler.destination(settings.handler, settings.output);
    compiler.separate_topics(name.as_ref(), source.as_ref(), destination.as_ref());
    compiler.retry(&settings.retry);
    if settings.verify == Verify::Probe && settings.probe.is_none() && !compiler.faults.covers("probe") {
        compiler.faults.add("verify", "there is no probe to ask", "add `probe: {url: ...}`");
    }
    let probe = settings.probe.and_then(|it| compiler.endpoint("probe", it, HandlerFormat::Batch));
    let tiers = tiers::compile(settings.tiers, compiler.faults);
    let rules = Rules::compile(settings.rules, &tiers, compiler.faults);
    let business = Context::compile(settings.business, compiler.faults);
    let checks = Checks::compile(settings.checks, &business, compiler.faults);
    let redrive = compiler.redrive(settings.redrive, (name.as_ref(), source.as_ref()), destination.as_ref(), &tiers);
    compiler.retention(&settings.retention);
    compiler.listener("console.listen", settings.console);
    let metrics = compiler.listener("metrics.listen", settings.metrics);

    Some(Topology {
        name: name?,
        kafka: kafka?,
        source: source?,
        ordering: settings.ordering?,
        payload: payload?,
        checks,
        examples: settings.tests.into_iter().filter_map(Example::compile).collect(),
        destination: destination?,
        retry: settings.retry,
        flood: match settings.flood {
            None => Some(Flood::default()),
            Some(FloodSetting::On(flood)) => Some(flood),
            Some(FloodSetting::Off(_)) => None,
        },
        verify: settings.verify,
        probe,
        redrive,
        business,
        tiers,
        rules,
        retention: settings.retention,
        redact_headers: settings.evidence.redact_headers.iter().map(|it| it.to_lowercase().into()).collect(),
        create_topics: settings.topics.create,
        metrics: metrics.unwrap_or((Ipv4Addr::UNSPECIFIED, 9464).into()),
    })
}

struct Compiler<'a> {
    surroundings: &'a dyn Surroundings,
    faults: &'a mut Faults,
}

impl Compiler<'_> {
    fn source(&mut self, source: settings::Source, name: Option<&Name>) -> Option<Source> {
        let mut topics: Vec<Name> = Vec::new();
        for (index, topic) in source.topics?.iter().enumerate() {
            topics.extend(self.name(&child("source.topics", index), topic, 249).filter(|it| !topics.contains(it)));
        }
        if topics.is_empty() && !self.faults.covers("source.topics") {
            return self.refuse("source.topics", "the list is empty", "name at least one topic");
        }
        let group = match source.group {
            Some(group) if group.is_empty() || group.contains(char::is_control) => {
                return self.refuse("source.group", "this is not a group's name", "name the group, or remove the line");
            }
            Some(group) => group.into(),
            None => name?.clone(),
        };
        Some(Source { topics, group, start: source.start })
    }

    fn payload(&mut self, payload: settings::Payload) -> Option<Payload> {
        payload.format?;
        let Some(path) = payload.schema else { return Some(Payload::Json(None)) };
        let text = self.read("payload.schema", &path)?;
        let schema = serde_json::from_str(&text).map_err(|error| error.to_string());
        match schema.and_then(|schema| Payload::json_schema(&schema)) {
            Ok(payload) => Some(payload),
            Err(why) => self.refuse(
                "payload.schema",
                format!("`{path}` is not a usable JSON Schema: {why}"),
                "fix the schema; a `$ref` can only point inside the file",
            ),
        }
    }

    fn destination(
        &mut self,
        handler: Option<settings::Handler>,
        output: Option<settings::Output>,
    ) -> Option<Destination> {
        let cure = "keep `handler.url` to call an application, or `output.topic` to make a gate";
        match (handler, output) {
            (Some(handler), None) => self.handler("handler", handler).map(|it| Destination::Handler(Box::new(it))),
            (None, Some(output)) => self.name("output.topic", &output.topic?, 249).map(Destination::Output),
            (Some(_), Some(_)) => self.refuse("output", "both `handler` and `output` are set", cure),
            (None, None) if self.faults.covers("handler") || self.faults.covers("output") => None,
            (None, None) => self.refuse("", "records have nowhere to go", cure.replace("keep", "add")),
        }
    }

    /// `at` is the section that `handler` was written in.
    fn handler(&mut self, at: &str, handler: settings::Handler) -> Option<Handler> {
        let url = handler.url.and_then(|it| self.url(&child(at, "url"), &it));
        let health = handler.health.and_then(|it| self.url(&child(at, "health"), &it));
        let headers: HeaderMap = handler.headers.iter().filter_map(|(name, it)| self.header(at, name, it)).collect();
        let authorities = handler.ca_file.and_then(|path| {
            let setting = child(at, "ca_file");
            let pem = self.read(&setting, &path)?;
            if !pem.contains("-----BEGIN CERTIFICATE-----") {
                return self.refuse(&setting, format!("`{path}` holds no certificate"), "give a PEM file");
            }
            Some(pem)
        });
        for (key, verdict) in &handler.verdicts {
            let setting = child("handler.verdicts", key);
            self.code(&setting, key);
            if key.parse().is_ok_and(|status: u16| status < 300) && *verdict != VerdictKind::Ok {
                self.faults.add(&setting, "a 2xx status always means success", "have the handler answer 4xx or 5xx");
            }
        }
        if handler.batch_size.is_some() && handler.format == HandlerFormat::Record {
            let cure = "remove it, or set `format: batch`";
            self.faults.add("handler.batch_size", "the record format has no batches", cure);
        }
        let version = handler.version.and_then(|version| {
            if is_version(&version) {
                return Some(version.into());
            }
            self.refuse("handler.version", format!("`{version}` is not a version"), "use up to 64 printable characters")
        });
        let plain = Handler::at(url?, handler.format);
        Some(Handler {
            health,
            concurrency: handler.concurrency.unwrap_or(plain.concurrency),
            batch_size: handler.batch_size.unwrap_or(plain.batch_size),
            timeout: handler.timeout.map_or(plain.timeout, |it| it.0),
            version,
            headers,
            authorities,
            verdicts: handler.verdicts,
            idempotent: handler.idempotent,
            ..plain
        })
    }

    fn endpoint(&mut self, at: &str, endpoint: settings::Endpoint, format: HandlerFormat) -> Option<Handler> {
        let settings::Endpoint { url, timeout, headers, ca_file } = endpoint;
        let timeout = timeout.or(Some(Period::seconds(5)));
        self.handler(at, settings::Handler { url, timeout, headers, ca_file, format, ..Default::default() })
    }

    fn url(&mut self, setting: &str, text: &str) -> Option<Url> {
        text.parse().map_or_else(|(problem, cure)| self.refuse(setting, problem, cure), Some)
    }

    fn header(&mut self, at: &str, name: &str, value: &HeaderSetting) -> Option<(HeaderName, HeaderValue)> {
        let setting = child(&child(at, "headers"), name);
        let is_ours = |name: &str| {
            ["inquest-", "ce-", "content-"].iter().any(|prefix| name.starts_with(prefix))
                || ["idempotency-key", "transfer-encoding", "connection", "traceparent"].contains(&name)
        };
        let Some(name) = HeaderName::try_from(name).ok().filter(|it| !is_ours(it.as_str())) else {
            return self.refuse(&setting, "this header name is invalid, or is one that Inquest sets", "choose another");
        };
        let text = match value {
            HeaderSetting::Value(text) => text.clone(),
            HeaderSetting::File { file } => self.read(&setting, file)?,
        };
        let Ok(mut value) = HeaderValue::try_from(text.trim()) else {
            return self.refuse(&setting, "the value cannot be sent in a header", "keep it to one line of text");
        };
        value.set_sensitive(true);
        Some((name, value))
    }

    /// Reading what we write would feed every dead letter back in as a new record.
    fn separate_topics(&mut self, name: Option<&Name>, source: Option<&Source>, destination: Option<&Destination>) {
        let is_side = |topic: &Name| is_side(name, topic);
        let sources = source.map_or(&[][..], |it| &it.topics);
        for (index, topic) in sources.iter().enumerate().filter(|(_, topic)| is_side(topic)) {
            let problem = format!("`{topic}` is one of this topology's own side topics");
            self.faults.add(&child("source.topics", index), problem, "give the topology another `name`");
        }
        if let Some(Destination::Output(topic)) = destination
            && (is_side(topic) || sources.contains(topic))
        {
            let problem = format!("`{topic}` is also a source or a side topic");
            self.faults.add("output.topic", problem, "give the output a topic of its own");
        }
    }

    fn retry(&mut self, retry: &settings::Retry) {
        for code in retry.codes.keys() {
            self.code(&child("retry.codes", code), code);
        }
        if retry.backoff.0 > retry.max_backoff.0 && !self.faults.covers("retry.max_backoff") {
            let problem = format!("it is longer than `max_backoff`, which is {}", retry.max_backoff);
            self.faults.add("retry.backoff", problem, "shorten it, or raise `max_backoff`");
        }
    }

    fn listener(&mut self, setting: &str, listener: Option<Listener>) -> Option<SocketAddr> {
        let text = listener?.listen?;
        let address = text.replacen("localhost", "127.0.0.1", 1).parse().ok();
        address.or_else(|| self.refuse(setting, format!("`{text}` is not an address"), "write it like 127.0.0.1:9464"))
    }

    fn name(&mut self, setting: &str, text: &str, longest: usize) -> Option<Name> {
        if is_plain_name(text, longest) {
            return Some(text.into());
        }
        let cure = format!("use 1 to {longest} characters of A-Z, a-z, 0-9, `_`, `.` and `-`");
        self.refuse(setting, format!("`{text}` cannot name a Kafka topic"), cure)
    }

    fn code(&mut self, setting: &str, text: &str) {
        if let Err(rule) = text.parse::<Code>() {
            self.faults.add(setting, "this is not a failure code", rule);
        }
    }

    fn read(&mut self, setting: &str, path: &str) -> Option<String> {
        match self.surroundings.read(path) {
            Ok(text) => Some(text.trim_start_matches('\u{feff}').to_owned()),
            Err(why) => {
                self.refuse(setting, format!("cannot read `{path}`: {why}"), "paths are relative to the topology")
            }
        }
    }

    fn refuse<T>(&mut self, setting: &str, problem: impl Into<String>, cure: impl Into<String>) -> Option<T> {
        self.faults.add(setting, problem, cure);
        None
    }
}

fn is_side(topology: Option<&Name>, topic: &Name) -> bool {
    topology.is_some_and(|name| Side::ALL.iter().any(|side| side.topic(name) == *topic))
}

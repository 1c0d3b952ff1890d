//! A Confluent-compatible schema registry. Only its word that it has no such schema blames a record:
//! any other failure is an outage.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Getter;
use crate::model::envelope::{Guid, SchemaId};
use crate::payload::{Format, Payload, Question, Registered, Source};
use crate::topology::Handler;

/// The least time between two requests.
const SPACING: Duration = Duration::from_millis(5);
/// A replica of the registry may be this far behind the one that took a new schema.
const LAG: Duration = Duration::from_secs(1);
/// More ids than this at once are mostly made up, and listing the real ones may take fewer requests.
const MANY: usize = 32;
const MOST_REFERENCES: usize = 500;
const MOST_MISSES_KEPT: usize = 1000;
const NO_SUCH_SCHEMA: u32 = 40403;

pub struct Registry {
    getter: Getter,
    payload: Arc<Payload>,
    next_request: Instant,
    /// When each of these was first missed. Only a first miss can be the replica's lag.
    missed: HashMap<SchemaId, Instant>,
    /// The ids of each subject's versions, as far as they have been listed.
    listed: HashMap<(String, u32), Vec<SchemaId>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    id: Option<u32>,
    guid: Option<Guid>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(default)]
    name: String,
    subject: String,
    version: u32,
}

/// A 404, and the registry's own code for it.
struct NotFound(Option<u32>);

impl Registry {
    pub fn new(endpoint: &Handler, payload: Arc<Payload>) -> Result<Self, String> {
        let (missed, listed) = Default::default();
        Ok(Self { getter: Getter::new(endpoint)?, payload, next_request: Instant::now(), missed, listed })
    }

    /// Teaches the payload every schema that the registry has for `questions`. The others are unknown as of now.
    pub fn answer(&mut self, questions: impl IntoIterator<Item = Question>) -> Result<(), String> {
        // The registry's ids are signed, and it has no route for a negative one.
        let is_possible = |it: &Question| !matches!(it.id, SchemaId::Number(0 | 0x8000_0000..));
        let mut open: BTreeSet<_> = questions.into_iter().filter(is_possible).collect();
        if open.len() > MANY
            && let Some(real) = self.list(open.len())?
        {
            open.retain(|it| real.contains(&it.id));
        }
        if self.missed.len() > MOST_MISSES_KEPT {
            self.missed.clear();
        }
        let mut doubtful = Vec::new();
        for question in open {
            if !self.learn(question)? && self.missed.entry(question.id).or_insert_with(Instant::now).elapsed() < LAG {
                doubtful.push(question);
            }
        }
        if !doubtful.is_empty() {
            std::thread::sleep(LAG);
        }
        doubtful.into_iter().try_for_each(|question| self.learn(question).map(drop))
    }

    /// Whether it answers, and takes our credentials.
    pub fn check(&mut self) -> Result<(), String> {
        self.require::<Vec<String>>("/schemas/types").map(drop)
    }

    /// False if there is no such schema.
    fn learn(&mut self, question: Question) -> Result<bool, String> {
        let path = match question.id {
            SchemaId::Number(number) => format!("/schemas/ids/{number}"),
            SchemaId::Guid(guid) => format!("/schemas/guids/{guid}"),
        };
        let stored: Stored = match (self.get(&path)?, question.id) {
            (Ok(stored), _) => stored,
            (Err(NotFound(Some(NO_SUCH_SCHEMA))), _) => return Ok(false),
            // One from before GUIDs has no such route, and so none of its clients wrote this.
            (Err(_), SchemaId::Guid(_)) => return self.check().map(|()| false),
            (Err(_), _) => return Err("it answered 404 with no code of its own; check the path in its `url`".into()),
        };
        let format = match stored.schema_type.as_deref() {
            None | Some("AVRO") => Some(Format::Avro),
            Some("JSON") => Some(Format::Json),
            Some("PROTOBUF") => Some(Format::Protobuf),
            Some(_) => None,
        };
        let versions = self.versions(question.id)?;
        let source =
            Source { text: stored.schema, references: self.references(stored.references.unwrap_or_default())? };
        self.payload.learn(question, &Registered { format, source, versions });
        Ok(true)
    }

    fn versions(&mut self, id: SchemaId) -> Result<Vec<(String, u32)>, String> {
        #[derive(Deserialize)]
        struct InContext {
            id: u32,
        }

        let number = match id {
            SchemaId::Number(number) => Some(number),
            SchemaId::Guid(guid) => self
                .get::<Vec<InContext>>(&format!("/schemas/guids/{guid}/ids"))?
                .ok()
                .and_then(|it| Some(it.first()?.id)),
        };
        let found = number
            .map(|it| self.get::<Vec<Reference>>(&format!("/schemas/ids/{it}/versions?deleted=true")))
            .transpose()?;
        Ok(found.and_then(Result::ok).into_iter().flatten().map(|it| (it.subject, it.version)).collect())
    }

    fn references(&mut self, mut pending: Vec<Reference>) -> Result<Vec<(String, String)>, String> {
        let mut found: Vec<(String, String)> = Vec::new();
        while let Some(Reference { name, subject, version }) = pending.pop().filter(|_| found.len() < MOST_REFERENCES) {
            if found.iter().all(|(known, _)| *known != name) {
                let stored: Stored = self.require(&versions_of(&subject, &format!("/{version}")))?;
                pending.extend(stored.references.into_iter().flatten());
                found.push((name, stored.schema));
            }
        }
        Ok(found)
    }

    /// Every id that it has, unless that takes more than `budget` requests or is not allowed.
    fn list(&mut self, budget: usize) -> Result<Option<HashSet<SchemaId>>, String> {
        let subjects = |it: &mut Self| it.require::<Vec<String>>("/subjects?deleted=true");
        if !subjects(self).is_ok_and(|it| 2 * it.len() < budget) {
            return Ok(None);
        }
        std::thread::sleep(LAG);
        let (mut earlier, mut listed) = (std::mem::take(&mut self.listed), HashMap::default());
        for subject in subjects(self)? {
            let versions = self.get::<Vec<u32>>(&versions_of(&subject, ""))?.unwrap_or_default();
            // A subject that was deleted for good counts from 1 again, so the newest is always read afresh.
            let newest = versions.iter().copied().max();
            for version in versions {
                let ids = match earlier.remove(&(subject.clone(), version)).filter(|_| Some(version) != newest) {
                    Some(ids) => ids,
                    None => (self.get::<Stored>(&versions_of(&subject, &format!("/{version}")))?.into_iter())
                        .flat_map(|it| it.id.map(SchemaId::Number).into_iter().chain(it.guid.map(SchemaId::Guid)))
                        .collect(),
                };
                listed.insert((subject.clone(), version), ids);
            }
        }
        self.listed = listed;
        Ok(Some(self.listed.values().flatten().copied().collect()))
    }

    fn require<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, String> {
        self.get(path)?.map_err(|NotFound(code)| {
            let cure =
                if code.is_some() { "register it again, if it was deleted" } else { "check the path in its `url`" };
            format!("it answered 404 for {path}; {cure}")
        })
    }

    fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<Result<T, NotFound>, String> {
        #[derive(Deserialize)]
        struct Problem {
            error_code: u32,
        }

        std::thread::sleep(self.next_request.saturating_duration_since(Instant::now()));
        self.next_request = Instant::now() + SPACING;
        let reply = self.getter.get(path)?;
        match reply.status {
            StatusCode::OK => {
                serde_json::from_slice(&reply.body).map(Ok).map_err(|_| "its answer is not a registry's".into())
            }
            StatusCode::NOT_FOUND => {
                Ok(Err(NotFound(serde_json::from_slice(&reply.body).ok().map(|it: Problem| it.error_code))))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(format!("it answered {}; check the credentials in `payload.registry`", reply.status.as_u16()))
            }
            status => Err(format!("it answered {}", status.as_u16())),
        }
    }
}

/// Records outlive the soft deletion of their schemas.
fn versions_of(subject: &str, rest: &str) -> String {
    format!("/subjects/{}/versions{rest}?deleted=true", utf8_percent_encode(subject, NON_ALPHANUMERIC))
}

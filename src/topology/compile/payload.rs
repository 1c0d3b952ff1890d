//! Schemas, the registry, and the example records that are encoded with them.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Compiler;
use crate::model::Record;
use crate::payload::{Format, Half, Part, Payload, Schema, Source as SchemaSource};
use crate::topology::examples::{self, Example};
use crate::topology::faults::child;
use crate::topology::settings::{self, Confidential, Key};
use crate::topology::{Handler, HandlerFormat, Identity, Source};

impl Compiler<'_> {
    /// The payload, and the registry that it needs.
    pub(super) fn payload(
        &mut self,
        written: settings::Payload,
        source: Option<&Source>,
    ) -> Option<(Payload, Option<Handler>)> {
        let settings::Payload { format, schema, references, message, registry, subject, versions, key } = written;
        let is_registered = registry.is_some() || self.faults.covers("payload.registry");
        if !is_registered && (versions.is_some() || subject.is_some()) {
            self.faults.add("payload", "only a registry has subjects and versions", "add `registry`");
        }
        let subjects = |ending| source.iter().flat_map(|it| &it.topics).map(|it| format!("{it}-{ending}")).collect();
        let of_values = is_registered.then(|| (subject.map_or_else(|| subjects("value"), |it| vec![it]), versions));
        let value = self.part("payload", Half::Value, Key { format, schema, references, message }, of_values);
        let key =
            key.and_then(|it| self.part("payload.key", Half::Key, it, is_registered.then(|| (subjects("key"), None))));
        let registry = registry.and_then(|it| self.registry(it));
        Some((Payload { value: Some(value?), key }, registry))
    }

    /// `registered` has the subjects, and the accepted versions.
    fn part(
        &mut self,
        at: &str,
        half: Half,
        written: Key,
        registered: Option<(Vec<String>, Option<Vec<u32>>)>,
    ) -> Option<Part> {
        let (format, setting) = (written.format?, child(at, "schema"));
        if written.message.is_some() && (format != Format::Protobuf || written.schema.is_none()) {
            self.faults.add(&child(at, "message"), "only a Protobuf `schema` has messages", "remove it");
        }
        let Some(path) = &written.schema else {
            return match (registered, format) {
                (Some((subjects, versions)), _) => Some(Part::registered(half, format, None, subjects, versions)),
                (None, Format::Json) => Some(Part::fixed(half, Schema::any_json())),
                (None, _) => {
                    self.refuse(at, "this format cannot be read without a schema", "add `schema` or `registry`")
                }
            };
        };
        // A reference is named as the schema would name it: from its own folder.
        let folder = path.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
        let references = written.references.iter().filter_map(|path| {
            Some((path.strip_prefix(&folder).unwrap_or(path).to_owned(), self.read(&child(at, "references"), path)?))
        });
        let source = SchemaSource { references: references.collect(), text: self.read(&setting, path)? };
        match (Schema::compile(format, &source, written.message.as_deref()), registered) {
            (Ok(schema), None) => Some(Part::fixed(half, schema)),
            (Ok(reader), Some((subjects, versions))) => {
                Some(Part::registered(half, format, Some(reader), subjects, versions))
            }
            (Err(why), _) => {
                let cure = "fix it, and list the files that it refers to in `references`";
                self.refuse(&setting, format!("`{path}` is not a usable schema: {why}"), cure)
            }
        }
    }

    fn registry(&mut self, written: settings::Registry) -> Option<Handler> {
        const AT: &str = "payload.registry";
        let settings::Registry { url, username, password, token, mut headers, ca_file, certificate_file, key_file } =
            written;
        let authorization = match (username, password, token) {
            (None, None, None) => None,
            (None, None, Some(token)) => {
                self.confidential(&child(AT, "token"), &token).map(|it| format!("Bearer {it}"))
            }
            (Some(name), Some(password), None) => (self.confidential(&child(AT, "password"), &password))
                .map(|password| format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))),
            _ => self.refuse(AT, "the credentials do not go together", "give `username` and `password`, or `token`"),
        };
        headers.extend(authorization.map(|it| ("authorization".to_owned(), Confidential::Value(it))));
        let identity = match (certificate_file, key_file) {
            (None, None) => None,
            (Some(certificate), Some(key)) => (self.secret(&child(AT, "certificate_file"), &certificate))
                .zip(self.secret(&child(AT, "key_file"), &key))
                .map(|(certificate, key)| Identity { certificate, key }),
            _ => self.refuse(AT, "a certificate needs its key", "give `certificate_file` and `key_file`"),
        };
        let endpoint = settings::Endpoint { url, timeout: None, headers, ca_file };
        Some(Handler { identity, ..self.endpoint(AT, endpoint, HandlerFormat::Batch)? })
    }

    /// Encodes what is written as JSON.
    pub(super) fn example(&mut self, at: &str, written: examples::Settings, payload: &Payload) -> Option<Example> {
        let headers = written.headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))).collect();
        let (key, value) = (written.key.clone().map(Into::into), written.value.clone().map(Into::into));
        let mut record = Record { key, value, headers, ..Record::default() };
        for (name, part, text) in [("key", &payload.key, written.key), ("value", &payload.value, written.value)] {
            let Some((part, text)) = part.as_ref().filter(|it| !it.is_plain_json()).zip(text) else { continue };
            // A key whose schema is a string needs no second pair of quotes.
            let as_json = serde_json::from_str(&text).map_err(|error| error.to_string());
            let encoded = as_json.and_then(|json| part.encode_example(&record, &json));
            match encoded.or_else(|why| part.encode_example(&record, &text.into()).map_err(|_| why)) {
                Ok(encoded) => record = encoded,
                Err(why) => {
                    let cure = "write it as JSON that fits `schema`, or give its bytes in `value_base64`";
                    return self.refuse(&child(at, name), format!("it cannot be encoded: {why}"), cure);
                }
            }
        }
        if let Some(text) = written.value_base64 {
            let bytes = BASE64_STANDARD.decode(text.trim()).ok().filter(|_| record.value.is_none());
            let cure = "use base64 with padding, and leave out `value`";
            record.value = bytes
                .map(Into::into)
                .or_else(|| self.refuse(&child(at, "value_base64"), "this cannot be the value", cure));
        }
        Some(Example { name: written.name?, record, route: written.route?, owner: written.owner, tier: written.tier })
    }
}

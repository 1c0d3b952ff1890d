//! Which cases a command is about.

use std::collections::HashSet;

use base64::Engine;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Case, State};
use crate::model::{CaseId, Class, Code, KeyHash, Secret, Time};

/// A case must be in `ids` or `ranges`, where either is given, and match every other field.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Select {
    pub ids: Option<HashSet<CaseId>>,
    pub ranges: Option<Vec<Range>>,
    pub state: Option<State>,
    pub code: Option<Code>,
    pub class: Option<Class>,
    pub handler_version: Option<String>,
    /// The record key as text.
    pub key: Option<String>,
    pub key_hex: Option<String>,
    pub key_base64: Option<String>,
    /// Opened at or after this time.
    pub since: Option<Time>,
    /// Opened before this time.
    pub until: Option<Time>,
    pub all: bool,
    /// An offset of the case topic. Cases that opened after it are left out.
    pub as_of: Option<i64>,
}

/// Source offsets, both ends included.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    pub to: i64,
}

/// A [`Select`] that is ready to be asked.
#[derive(Debug)]
pub struct Filter<'a> {
    select: &'a Select,
    pub key: Option<KeyHash>,
}

impl Select {
    /// The fields that spell a key, which must not be stored or quoted.
    pub const KEY_FIELDS: [&str; 3] = ["key", "key_hex", "key_base64"];

    pub fn filter(&self, secret: &Secret) -> Result<Filter<'_>, String> {
        let key = self.key_bytes()?.map(|key| secret.hash(&key));
        let by_place = self.ids.is_some() || self.ranges.is_some() || key.is_some();
        let by_cause = self.code.is_some() || self.class.is_some() || self.handler_version.is_some();
        if !(self.all || by_place || by_cause || self.state.is_some() || self.since.or(self.until).is_some()) {
            return Err("`select` is empty; narrow it, or say `\"all\": true`".into());
        }
        if self.ranges.iter().flatten().any(|range| range.from > range.to) {
            return Err("a range ends before it begins; swap `from` and `to`".into());
        }
        Ok(Filter { select: self, key })
    }

    pub fn has_only_ids(&self) -> bool {
        *self == Self { ids: self.ids.clone(), ..Self::default() }
    }

    fn key_bytes(&self) -> Result<Option<Vec<u8>>, &'static str> {
        match (&self.key, &self.key_hex, &self.key_base64) {
            (None, None, None) => Ok(None),
            (Some(text), None, None) => Ok(Some(text.clone().into())),
            (None, Some(digits), None) => hex::decode(digits.trim().trim_start_matches("0x"))
                .map(Some)
                .map_err(|_| "the key is not hexadecimal; write two digits for each byte"),
            (None, None, Some(text)) => (base64::engine::general_purpose::STANDARD.decode(text.trim()))
                .map(Some)
                .map_err(|_| "the key is not base64; use the standard alphabet, with padding"),
            _ => Err("the key is given twice; keep one of `key`, `key_hex` and `key_base64`"),
        }
    }
}

impl Filter<'_> {
    pub fn matches(&self, case: &Case) -> bool {
        let (select, cause) = (self.select, case.cause.as_deref());
        let in_range = |range: &Range| {
            (range.partition, &*range.topic) == (case.id.partition.number, &*case.id.partition.topic)
                && (range.from..=range.to).contains(&case.id.offset)
        };
        let is_placed = select.ids.is_none() && select.ranges.is_none()
            || select.ids.as_ref().is_some_and(|ids| ids.contains(&case.id))
            || select.ranges.iter().flatten().any(in_range);
        let version = cause.and_then(|it| it.handler_version.as_deref());
        is_placed
            && select.state.is_none_or(|it| it == case.state)
            && select.code.as_ref().is_none_or(|it| Some(it) == case.code.as_ref())
            && select.class.is_none_or(|it| Some(it) == cause.map(|cause| cause.class))
            && select.handler_version.as_deref().is_none_or(|it| Some(it) == version)
            && self.key.is_none_or(|it| Some(it) == case.key_hash)
            && select.since.is_none_or(|it| case.opened_at >= it)
            && select.until.is_none_or(|it| case.opened_at < it)
            && select.as_of.is_none_or(|it| case.opened_offset <= it)
    }
}

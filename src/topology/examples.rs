//! Example records and their expected routes, for `inquest test`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Record;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// What it shows.
    #[schemars(required)]
    name: Option<String>,
    key: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The value, as text in quotes. Without it the record is a deletion.
    value: Option<String>,
    /// `delivered`, or the code of its dead letter.
    #[schemars(required)]
    route: Option<String>,
    /// The owner that the rules must give its case.
    owner: Option<String>,
    /// The tier that the rules must give its case.
    tier: Option<String>,
}

#[derive(Debug)]
pub struct Example {
    pub name: String,
    pub record: Record,
    pub route: String,
    pub owner: Option<String>,
    pub tier: Option<String>,
}

impl Example {
    pub const DELIVERED: &str = "delivered";

    pub(super) fn compile(Settings { name, key, headers, value, route, owner, tier }: Settings) -> Option<Self> {
        let headers = headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))).collect();
        let record = Record { key: key.map(Into::into), value: value.map(Into::into), headers, ..Record::default() };
        Some(Self { name: name?, record, route: route?, owner, tier })
    }
}

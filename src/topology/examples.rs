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
    pub name: Option<String>,
    pub key: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The value, as text in quotes. For Avro and Protobuf it is JSON. Without it the record is a deletion.
    pub value: Option<String>,
    /// The value's exact bytes, in place of `value`.
    pub value_base64: Option<String>,
    /// `delivered`, or the code of its dead letter.
    #[schemars(required)]
    pub route: Option<String>,
    /// The owner that the rules must give its case.
    pub owner: Option<String>,
    /// The tier that the rules must give its case.
    pub tier: Option<String>,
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
}

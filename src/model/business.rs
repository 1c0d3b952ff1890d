//! What a record means to the business, in the form that the case topic may hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KeyHash, Secret, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    MessageType,
    MessageId,
    OperationId,
    CorrelationId,
    CausationId,
    TraceId,
    Tenant,
    EntityType,
    EntityId,
    Step,
    Amount,
    Currency,
    Deadline,
    // A key that has a schema, as its value. A doc comment here would take the filters out of the commands' schema.
    DecodedKey,
}

impl Field {
    pub const NAMED: [(Self, &str); 14] = [
        (Self::MessageType, "message_type"),
        (Self::MessageId, "message_id"),
        (Self::OperationId, "operation_id"),
        (Self::CorrelationId, "correlation_id"),
        (Self::CausationId, "causation_id"),
        (Self::TraceId, "trace_id"),
        (Self::Tenant, "tenant"),
        (Self::EntityType, "entity_type"),
        (Self::EntityId, "entity_id"),
        (Self::Step, "step"),
        (Self::Amount, "amount"),
        (Self::Currency, "currency"),
        (Self::Deadline, "deadline"),
        (Self::DecodedKey, "decoded_key"),
    ];

    /// Whether many cases tend to have the same value in it.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::MessageType | Self::Tenant | Self::EntityType | Self::Step | Self::Currency)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|it| it.1 == name).map(|it| it.0)
    }

    /// What stands for a restricted value. Equal values of different fields do not show as equal.
    pub fn conceal(self, value: &str, secret: &Secret) -> KeyHash {
        // However a key's JSON was spaced or ordered when it was typed, it is the same key.
        let json = (self == Self::DecodedKey).then(|| serde_json::from_str::<serde_json::Value>(value).ok()).flatten();
        let sorted = json.filter(|it| it.is_object() || it.is_array()).map(|mut it| {
            it.sort_all_objects();
            it.to_string()
        });
        secret.sign(format!("{}={}", self.name(), sorted.as_deref().unwrap_or(value)).as_bytes())
    }
}

/// The values themselves, as the evidence has them.
pub type Values = BTreeMap<Field, String>;

/// One field of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Shown<T> {
    Public(T),
    Restricted { hash: T },
}

impl Shown<&str> {
    pub fn owned(self) -> Shown<String> {
        match self {
            Self::Public(text) => Shown::Public(text.into()),
            Self::Restricted { hash } => Shown::Restricted { hash: hash.into() },
        }
    }
}

impl<T: std::fmt::Display> std::fmt::Display for Shown<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Public(text) => text.fmt(f),
            Self::Restricted { hash } => write!(f, "#{hash:.12}"),
        }
    }
}

/// A case's fields in one allocation, since millions are kept: for each a letter, its text and a NUL.
/// The letter is a capital if the text is a hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Field, Shown<String>>")]
pub struct Business(Option<Arc<str>>);

impl Business {
    pub fn from_packed(packed: &str) -> Self {
        Self((!packed.is_empty()).then(|| packed.into()))
    }

    pub fn packed(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Field, Shown<&str>)> {
        self.packed().split_terminator('\0').filter_map(|entry| {
            let (letter, text) = (*entry.as_bytes().first()?, entry.get(1..)?);
            let field = Field::NAMED.get(usize::from(letter.to_ascii_lowercase().checked_sub(b'a')?))?.0;
            Some((
                field,
                if letter.is_ascii_uppercase() { Shown::Restricted { hash: text } } else { Shown::Public(text) },
            ))
        })
    }

    /// Writes, packed, the fields that are [shared](Field::is_shared).
    pub fn pack_shared(&self, out: &mut String) {
        let entries = self.packed().split_inclusive('\0').zip(self.iter());
        out.extend(entries.filter(|(_, (field, _))| field.is_shared()).map(|it| it.0));
    }

    pub fn get(&self, field: Field) -> Option<Shown<&str>> {
        self.iter().find(|it| it.0 == field).map(|it| it.1)
    }

    pub fn public(&self, field: Field) -> Option<&str> {
        if let Shown::Public(text) = self.get(field)? { Some(text) } else { None }
    }

    pub fn amount(&self) -> Option<Decimal> {
        self.public(Field::Amount)?.parse().ok()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.public(Field::Deadline)?.parse().ok()
    }
}

impl From<BTreeMap<Field, Shown<String>>> for Business {
    fn from(fields: BTreeMap<Field, Shown<String>>) -> Self {
        let mut packed = String::new();
        for (field, shown) in fields {
            let (first, text) = match shown {
                Shown::Public(text) => (b'a', text),
                Shown::Restricted { hash } => (b'A', hash),
            };
            packed.push(char::from(first + field as u8));
            packed.extend(text.split('\0'));
            packed.push('\0');
        }
        Self::from_packed(&packed)
    }
}

impl Serialize for Business {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl JsonSchema for Business {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Business".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        BTreeMap::<Field, Shown<String>>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_come_back_from_json_as_they_went_in() {
        let json = r#"{"message_type":"é","tenant":{"hash":"00ff"},"step":"","amount":"12.50"}"#;
        let business: Business = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&business).unwrap(), json);
        assert_eq!((business.public(Field::Tenant), business.amount()), (None, "12.5".parse().ok()));
        assert!(Field::NAMED.iter().all(|&(field, name)| crate::model::word(field) == name && field.name() == name));
    }
}

//! Whether a value is what the topology says it must be.

use std::fmt::{self, Write};

use jsonschema::json::JsonText;

use crate::model::{Class, Code, Fault, Stage};

/// Values above this size are not parsed: the parser's tokens can take 16 times the text's memory.
pub const LARGEST_JSON: usize = 16 << 20;

#[derive(Debug, Default)]
pub enum Payload {
    /// Values are bytes that only the application understands.
    #[default]
    Opaque,
    Json(Option<Box<jsonschema::Validator<JsonText>>>),
}

impl Payload {
    /// A `$ref` may point only inside the schema. Nothing is ever fetched.
    pub fn json_schema(schema: &serde_json::Value) -> Result<Self, String> {
        let validator = jsonschema::options_for::<JsonText>().offline().build(schema);
        validator.map(|it| Self::Json(Some(Box::new(it)))).map_err(|error| match error.instance_path().as_str() {
            "" => error.to_string(),
            path => format!("at {path}: {error}"),
        })
    }

    pub fn is_json(&self) -> bool {
        matches!(self, Self::Json(_))
    }

    pub fn has_schema(&self) -> bool {
        matches!(self, Self::Json(Some(_)))
    }

    /// A null value is a deletion, and always passes.
    pub fn check(&self, value: Option<&[u8]>) -> Result<(), Box<Fault>> {
        let (Self::Json(schema), Some(value)) = (self, value) else { return Ok(()) };
        if value.len() > LARGEST_JSON {
            let size = value.len();
            return Err(fault("PAYLOAD_TOO_LARGE", format_args!("{size} bytes of JSON; the limit is {LARGEST_JSON}")));
        }
        let document = JsonText::parse(value).map_err(|error| fault("MALFORMED_PAYLOAD", format_args!("{error}")))?;
        let Some(schema) = schema.as_ref().filter(|schema| !schema.is_valid(document.root())) else { return Ok(()) };
        schema.validate(document.root()).map_err(|error| match error.instance_path().as_str() {
            "" => fault("SCHEMA_VIOLATION", format_args!("{}", error.masked())),
            field => fault("SCHEMA_VIOLATION", format_args!("{field}: {error}")),
        })
    }
}

/// A value as JSON. It is null if the value is not JSON, or is too large to parse.
pub fn document(value: Option<&[u8]>) -> serde_json::Value {
    value.filter(|it| it.len() <= LARGEST_JSON).and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default()
}

fn fault(code: &str, why: fmt::Arguments<'_>) -> Box<Fault> {
    let mut message = String::with_capacity(128);
    let _ = message.write_fmt(why);
    Box::new(Fault::new(Stage::Validation, Class::BusinessValidationFailed, Code::own(code), message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(value: &[u8]) -> Option<(String, String)> {
        let schema = json!({"required": ["id"], "properties": {"currency": {"enum": ["EUR"]}}});
        let fault = Payload::json_schema(&schema).unwrap().check(Some(value)).err()?;
        Some((fault.code.to_string(), fault.message))
    }

    #[test]
    fn a_violation_names_its_field() {
        assert_eq!(refusal(br#"{"id": 1, "currency": "EUR"}"#), None);
        for (value, field) in [(&br#"{"id": 1, "currency": "XXX"}"#[..], "/currency"), (b"{}", "id")] {
            let (code, message) = refusal(value).unwrap();
            assert!(code == "SCHEMA_VIOLATION" && message.contains(field), "{message}");
        }
    }

    #[test]
    fn broken_empty_and_deeply_nested_values_are_malformed() {
        let deep = [vec![b'['; 100_000], vec![b']'; 100_000]].concat();
        for value in [&b"{\"id\": "[..], b"", b"\xff", b"{} x", &deep] {
            assert_eq!(refusal(value).unwrap().0, "MALFORMED_PAYLOAD");
        }
    }

    #[test]
    fn a_schema_never_fetches() {
        assert!(Payload::json_schema(&json!({"$ref": "http://127.0.0.1:1/order.json"})).is_err());
    }
}

//! What is wrong with a key or a value, and where in it.

use super::Half;
use crate::model::{Class, Code, Fault, Stage};

#[derive(Debug)]
pub(super) struct Flaw(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    /// A JSON Pointer.
    path: String,
    why: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Malformed,
    Violation,
    TooLarge,
    UnknownSchema,
    Unsupported,
}

impl Kind {
    #[cold]
    pub fn because(self, why: impl ToString) -> Flaw {
        Flaw(Box::new(Details { kind: self, path: String::new(), why: why.to_string() }))
    }
}

impl Flaw {
    /// Says that it was found inside `step`.
    #[cold]
    pub fn within(mut self, step: impl std::fmt::Display) -> Self {
        self.0.path.insert_str(0, &format!("/{step}"));
        self
    }

    /// For a record that is sound under its own schema, and that only the reader schema cannot take.
    pub fn for_the_reader(mut self) -> Self {
        self.0.kind = Kind::Unsupported;
        self.0.why.push_str(", under the reader schema");
        self
    }

    pub fn into_fault(self, half: Half) -> Box<Fault> {
        let (class, code) = match (self.0.kind, half) {
            (Kind::UnknownSchema, _) => (Class::UnsupportedSchemaVersion, "UNKNOWN_SCHEMA_ID"),
            (Kind::Unsupported, _) => (Class::UnsupportedSchemaVersion, "UNSUPPORTED_SCHEMA_VERSION"),
            (_, Half::Key) => (Class::BusinessValidationFailed, "MALFORMED_KEY"),
            (Kind::Malformed, Half::Value) => (Class::BusinessValidationFailed, "MALFORMED_PAYLOAD"),
            (Kind::Violation, Half::Value) => (Class::BusinessValidationFailed, "SCHEMA_VIOLATION"),
            (Kind::TooLarge, Half::Value) => (Class::BusinessValidationFailed, "PAYLOAD_TOO_LARGE"),
        };
        let message = if half == Half::Key { format!("the key: {}", self.into_text()) } else { self.into_text() };
        Box::new(Fault::new(Stage::Validation, class, Code::own(code), message))
    }

    pub fn into_text(self) -> String {
        let Details { path, why, .. } = *self.0;
        if path.is_empty() { why } else { format!("{path}: {why}") }
    }
}

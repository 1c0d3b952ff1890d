//! Making a repaired value from an original. The preview and the controller both do it here.

use base64::Engine;
use bytes::Bytes;
use json_patch::{Patch, PatchOperation};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::command::Mending;
use super::triage::Repair;
use crate::model::failure::capped;
use crate::model::{Digest, Fault, Record, format};
use crate::payload;

/// One command repairs no more than this, since all of it is held until the commit.
pub const MOST_CASES: usize = 5000;
pub const MOST_BYTES: u64 = 48 << 20;
/// A patch is kept in each repair's envelope.
const LARGEST_PATCH: usize = 32 << 10;
/// Each `copy` can double a value.
const MOST_COPIES: usize = 8;
const MOST_NAMED: usize = 100;

#[derive(Debug)]
pub enum Change {
    Patch(Patch),
    Replace(Bytes),
}

#[derive(Debug)]
pub struct Mended {
    pub value: Bytes,
    /// From the original to the new value.
    pub diff: Patch,
}

#[derive(Debug)]
pub enum Unmendable {
    NotJson,
    /// Parsing and printing would change one of its numbers.
    Inexact,
    /// The operation with this index does not apply.
    Patch(usize),
    Unchanged,
    Invalid(Box<Fault>),
}

impl Change {
    pub fn of(mending: &Mending) -> Result<Self, String> {
        match (&mending.patch, &mending.payload, &mending.payload_base64) {
            (Some(patch), None, None) => {
                let example = r#"[{"op": "replace", "path": "/currency", "value": "EUR"}]"#;
                let parsed = Patch::deserialize(patch)
                    .map_err(|_| format!("that is not a JSON Patch; write it like {example}"))?;
                let copies = parsed.iter().filter(|it| matches!(it, PatchOperation::Copy(_))).count();
                if patch.to_string().len() > LARGEST_PATCH || copies > MOST_COPIES {
                    return Err(format!(
                        "a patch has up to {LARGEST_PATCH} bytes and {MOST_COPIES} copies; send the new value"
                    ));
                }
                Ok(Self::Patch(parsed))
            }
            (None, Some(Value::String(text)), None) => Ok(Self::Replace(text.clone().into())),
            (None, Some(json), None) => Ok(Self::Replace(format::encode(json))),
            (None, None, Some(text)) => (base64::engine::general_purpose::STANDARD.decode(text.trim()))
                .map(|bytes| Self::Replace(bytes.into()))
                .map_err(|_| "`payload_base64` is not base64; use the standard alphabet, with padding".into()),
            _ => Err("a repair needs exactly one of `patch`, `payload` and `payload_base64`".into()),
        }
    }

    /// The result has passed the same check as a fresh record.
    pub fn apply(
        &self,
        record: &Record,
        validate: impl Fn(&Record) -> Result<(), Box<Fault>>,
    ) -> Result<Mended, Unmendable> {
        let original = record.value.as_deref();
        let before = payload::document(original);
        let value = match self {
            Self::Replace(value) => value.clone(),
            Self::Patch(_) if before.is_null() => return Err(Unmendable::NotJson),
            Self::Patch(_) if has_long_number(original.unwrap_or_default()) => return Err(Unmendable::Inexact),
            Self::Patch(patch) => {
                let mut after = before.clone();
                json_patch::patch_unsafe(&mut after, patch).map_err(|error| Unmendable::Patch(error.operation))?;
                if after == before {
                    return Err(Unmendable::Unchanged);
                }
                format::encode(&after)
            }
        };
        if original == Some(&value) {
            return Err(Unmendable::Unchanged);
        }
        validate(&Record { value: Some(value.clone()), ..record.clone() }).map_err(Unmendable::Invalid)?;
        Ok(Mended { diff: json_patch::diff(&before, &payload::document(Some(&value))), value })
    }
}

impl Mended {
    /// JSON Pointers. The empty one stands for the whole value.
    pub fn changed(&self) -> Vec<String> {
        let paths = self.diff.iter().take(MOST_NAMED).map(|it| capped(it.path().to_string(), 200));
        paths.chain(self.diff.is_empty().then(String::new)).collect()
    }
}

/// Quotes nothing of the payload, so it can be stored.
impl std::fmt::Display for Unmendable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotJson => write!(f, "its value is not JSON, so no patch applies; give the whole new value"),
            Self::Inexact => write!(f, "it has a number that a patch would round; give the whole new value"),
            Self::Patch(index) => write!(f, "operation {} of the patch does not apply to it", index + 1),
            Self::Unchanged => write!(f, "the repair would change nothing"),
            Self::Invalid(fault) => write!(f, "the new value fails with {}", fault.code),
        }
    }
}

/// Whether any number in this JSON text would not survive as a 64-bit integer or a double.
fn has_long_number(json: &[u8]) -> bool {
    static TOKEN: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
        regex::bytes::Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|-?[0-9][0-9.]*"#).expect("the pattern is fixed")
    });
    TOKEN.find_iter(json).filter_map(|it| str::from_utf8(it.as_bytes()).ok()).any(|token| {
        let significant = token.replace('.', "").trim_matches(['-', '0']).len();
        !token.starts_with('"') && significant > 15 && token.parse::<i64>().is_err() && token.parse::<u64>().is_err()
    })
}

/// Names some repairs, given in the order in which their cases opened.
pub fn digest<'a>(repairs: impl IntoIterator<Item = &'a Repair>) -> Digest {
    let mut hasher = Sha256::new();
    for repair in repairs {
        hasher.update(format!("{} {}\n", repair.id, repair.payload_sha256));
    }
    Digest(hasher.finalize().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(original: &str) -> Result<String, String> {
        let patch = Some(json!([{"op": "replace", "path": "/currency", "value": "EUR"}]));
        let change = Change::of(&Mending { patch, ..Mending::default() }).unwrap();
        let mended = change
            .apply(&Record::new("k", Some(original.to_owned().into())), |_| Ok(()))
            .map_err(|it| it.to_string())?;
        assert_eq!(mended.changed(), ["/currency"]);
        Ok(String::from_utf8(mended.value.into()).unwrap())
    }

    #[test]
    fn a_patch_keeps_every_other_field_and_its_place() {
        let original =
            r#"{"z":18446744073709551615,"currency":"eur","a":0.1234567890123,"s":"12345678901234567890123"}"#;
        assert_eq!(patched(original), Ok(original.replace("eur", "EUR")));
    }

    #[test]
    fn a_patch_that_would_round_a_number_or_do_nothing_is_refused() {
        for (original, why) in [
            (r#"{"currency":"x","total":1234567890.123456789}"#, "round"),
            (r#"{"currency":"EUR"}"#, "nothing"),
            ("{}", "operation 1"),
            ("{", "not JSON"),
        ] {
            assert!(patched(original).unwrap_err().contains(why), "{original}");
        }
    }
}

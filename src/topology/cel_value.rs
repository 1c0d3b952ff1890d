//! Builds CEL's values straight from JSON. The crate's own way copies twice, and makes whole numbers unsigned, on which
//! `value.count + 1` fails.

use std::collections::HashMap;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

pub(super) type Built = Box<dyn Val>;

/// Takes only these fields of the outermost object, or else all.
#[derive(Clone, Copy)]
pub(super) struct Builder<'a>(pub Option<&'a [String]>);

impl Builder<'_> {
    /// Null if `text` is not JSON.
    pub fn parse(self, text: &[u8]) -> Built {
        let mut parser = serde_json::Deserializer::from_str(str::from_utf8(text).unwrap_or_default());
        self.deserialize(&mut parser).and_then(|it| parser.end().map(|()| it)).unwrap_or_else(|_| Box::new(CelNull))
    }

    pub fn convert(self, json: serde_json::Value) -> Built {
        self.deserialize(json).unwrap_or_else(|_| Box::new(CelNull))
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Built;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Built, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Built;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Built, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, it: bool) -> Result<Built, E> {
        Ok(Box::new(CelBool::from(it)))
    }

    fn visit_i64<E>(self, it: i64) -> Result<Built, E> {
        Ok(Box::new(CelInt::from(it)))
    }

    fn visit_u64<E>(self, it: u64) -> Result<Built, E> {
        Ok(i64::try_from(it).map_or_else(|_| Box::new(CelUInt::from(it)) as Built, |it| Box::new(CelInt::from(it))))
    }

    fn visit_f64<E>(self, it: f64) -> Result<Built, E> {
        Ok(Box::new(CelDouble::from(it)))
    }

    fn visit_str<E>(self, it: &str) -> Result<Built, E> {
        Ok(Box::new(CelString::from(it.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Built, A::Error> {
        let items = std::iter::from_fn(|| items.next_element_seed(Builder(None)).transpose());
        Ok(Box::new(CelList::from(items.collect::<Result<Vec<_>, _>>()?)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Built, A::Error> {
        let mut fields = HashMap::with_capacity(7);
        while let Some(name) = entries.next_key::<String>()? {
            if self.0.is_none_or(|wanted| wanted.contains(&name)) {
                fields.insert(CelMapKey::from(name), entries.next_value_seed(Builder(None))?);
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Box::new(CelMap::from(fields)))
    }
}

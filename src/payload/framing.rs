//! How a registry's clients say which schema they wrote with: in a prefix, or in a header.

use super::flaw::Flaw;
use super::wire::{self, malformed};
use super::{Format, Half};
use crate::model::Headers;
use crate::model::envelope::SchemaId;

const MOST_INDEXES: i64 = 100;

#[derive(Debug, PartialEq)]
pub(super) struct Frame<'a> {
    pub id: SchemaId,
    /// For Protobuf, the way to the message through its file. Empty for the first.
    pub indexes: Vec<usize>,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// With the id in a header, the bytes have no prefix.
    pub fn read(mut bytes: &'a [u8], headers: &Headers, half: Half, format: Format) -> Result<Self, Flaw> {
        let (id, indexes) = match header(headers, half) {
            Some(mut header) => marks(&mut header, format),
            None => marks(&mut bytes, format),
        }?;
        Ok(Self { id, indexes, body: bytes })
    }

    /// In the prefix form.
    pub fn write(&self, format: Format) -> Vec<u8> {
        let mut out = match self.id {
            SchemaId::Number(number) => [&[0][..], &number.to_be_bytes()].concat(),
            SchemaId::Guid(guid) => [&[1][..], &guid.0].concat(),
        };
        if format == Format::Protobuf {
            [self.indexes.len()].iter().chain(&self.indexes).for_each(|&it| wire::put_zigzag(&mut out, it as i64));
        }
        [&out, self.body].concat()
    }
}

pub(super) fn header_name(half: Half) -> &'static [u8] {
    match half {
        Half::Key => b"__key_schema_id",
        Half::Value => b"__value_schema_id",
    }
}

/// The last one counts, and a null one says nothing.
pub(super) fn header(headers: &Headers, half: Half) -> Option<&[u8]> {
    headers.iter().filter(|(name, _)| *name == header_name(half)).last()?.1
}

fn marks(bytes: &mut &[u8], format: Format) -> Result<(SchemaId, Vec<usize>), Flaw> {
    let id = match wire::take_array(bytes)? {
        [0] => SchemaId::Number(u32::from_be_bytes(wire::take_array(bytes)?)),
        [1] => SchemaId::Guid(crate::model::envelope::Guid(wire::take_array(bytes)?)),
        _ => return Err(malformed("it does not begin with a schema id, so no registry client wrote it")),
    };
    let count = if format == Format::Protobuf { wire::zigzag(bytes)? } else { 0 };
    let bad_indexes = || malformed("its message indexes make no sense");
    if !(0..=MOST_INDEXES).contains(&count) {
        return Err(bad_indexes());
    }
    let indexes = (0..count).map(|_| usize::try_from(wire::zigzag(bytes)?).map_err(|_| bad_indexes()));
    Ok((id, indexes.collect::<Result<_, _>>()?))
}

//! A Kafka record as bytes. Nothing is decoded, and null stays distinct from empty.

use std::fmt;

use bytes::{Buf, BufMut, Bytes};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    /// Milliseconds since 1970. When writing, 0 or less means now.
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Headers,
}

impl Record {
    pub fn new(key: impl Into<Bytes>, value: Option<Bytes>) -> Self {
        Self { key: Some(key.into()), value, ..Self::default() }
    }

    /// An upper bound on the size of an uncompressed batch that holds only this record.
    pub fn size(&self) -> usize {
        const FRAMING: usize = 61 + 36;
        let length = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
        FRAMING + length(&self.key) + length(&self.value) + self.headers.packed.len()
    }

    /// Appends the record in the form that [`Self::unpack`] reads.
    pub fn pack(&self, out: &mut Vec<u8>) {
        out.put_i64(self.offset);
        out.put_i64(self.timestamp);
        put_field(out, self.key.as_deref());
        put_field(out, self.value.as_deref());
        put_field(out, Some(&self.headers.packed));
    }

    pub fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        let offset = bytes.try_get_i64().ok()?;
        let timestamp = bytes.try_get_i64().ok()?;
        let key = take_field(bytes).ok()?.map(Bytes::copy_from_slice);
        let value = take_field(bytes).ok()?.map(Bytes::copy_from_slice);
        let headers = Headers { packed: take_field(bytes).ok()??.to_vec(), unreadable: false };
        Some(Self { offset, timestamp, key, value, headers })
    }
}

/// Shows no content, so that a stray `{:?}` cannot leak a payload.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Record(offset {}, {} bytes)", self.offset, self.size())
    }
}

/// A name and a value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// An ordered list of byte pairs, repeats included, in one allocation.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    packed: Vec<u8>,
    unreadable: bool,
}

impl Headers {
    /// Stands for headers that the Kafka client could not parse.
    pub const UNREADABLE: Self = Self { packed: Vec::new(), unreadable: true };

    pub fn with_capacity(bytes: usize) -> Self {
        Self { packed: Vec::with_capacity(bytes), unreadable: false }
    }

    pub fn is_unreadable(&self) -> bool {
        self.unreadable
    }

    pub fn is_empty(&self) -> bool {
        self.packed.is_empty()
    }

    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        put_field(&mut self.packed, Some(name));
        put_field(&mut self.packed, value);
    }

    pub fn iter(&self) -> impl Iterator<Item = Header<'_>> {
        let mut rest = self.packed.as_slice();
        std::iter::from_fn(move || Some((take_field(&mut rest).ok()??, take_field(&mut rest).ok()?)))
    }

    /// The value of the last header with this name, in any letter case.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().filter(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes())).last()?.1
    }

    /// The last header, and those before it.
    pub fn split_last(&self) -> Option<(Header<'_>, Self)> {
        let (name, value) = self.iter().last()?;
        let length = 2 * LENGTH_BYTES + name.len() + value.map_or(0, <[u8]>::len);
        let packed = self.packed[..self.packed.len() - length].to_vec();
        Some(((name, value), Self { packed, unreadable: false }))
    }
}

impl<'a> FromIterator<Header<'a>> for Headers {
    fn from_iter<I: IntoIterator<Item = Header<'a>>>(pairs: I) -> Self {
        let mut headers = Self::default();
        for (name, value) in pairs {
            headers.push(name, value);
        }
        headers
    }
}

const LENGTH_BYTES: usize = 4;
const NULL: u32 = u32::MAX;

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    // Kafka's own lengths are 31 bits, so this cannot truncate.
    out.put_u32(field.map_or(NULL, |bytes| bytes.len() as u32));
    out.extend_from_slice(field.unwrap_or_default());
}

struct Truncated;

fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Truncated> {
    match bytes.try_get_u32().map_err(|_| Truncated)? {
        NULL => Ok(None),
        length => bytes.split_off(..length as usize).map(Some).ok_or(Truncated),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    pub(crate) fn any_record(longest: usize) -> impl Strategy<Value = Record> {
        let field = move || option::of(vec(any::<u8>(), 0..longest));
        let headers = vec((vec(any::<u8>(), 0..8), field()), 0..4);
        (0..i64::MAX, any::<i64>(), field(), field(), headers).prop_map(|(offset, timestamp, key, value, headers)| {
            let headers = headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
            Record { offset, timestamp, key: key.map(Bytes::from), value: value.map(Bytes::from), headers }
        })
    }

    pub(crate) fn seeded() -> ProptestConfig {
        let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
        ProptestConfig { rng_seed, failure_persistence: None, cases: 128, ..ProptestConfig::default() }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn packing_loses_nothing_and_truncation_is_noticed(record in any_record(40), cut in 1..20_usize) {
            let mut packed = Vec::new();
            record.pack(&mut packed);
            prop_assert_eq!(Record::unpack(&mut &packed[..]), Some(record));
            prop_assert_eq!(Record::unpack(&mut &packed[..packed.len() - cut]), None);
        }
    }
}

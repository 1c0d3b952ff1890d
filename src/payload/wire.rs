//! What Avro, Protobuf and the registry's framing share: varints, lengths, and limits on what they may claim.

use super::flaw::{Flaw, Kind};

const DEEPEST: usize = 100;
/// Some values take no bytes at all, so their number is tied to the size of the record.
const VALUES_A_BYTE: usize = 16;
const FEWEST_VALUES: usize = 10_000;
const MOST_VALUES: usize = 2_000_000;

/// How much more a record may hold.
pub(super) struct Budget {
    values: usize,
    depth: usize,
}

impl Budget {
    pub fn of(body: &[u8]) -> Self {
        Self { values: (body.len() * VALUES_A_BYTE).clamp(FEWEST_VALUES, MOST_VALUES), depth: 0 }
    }

    pub fn spend(&mut self, values: usize) -> Result<(), Flaw> {
        let too_many = || Kind::TooLarge.because("it claims more values than a record of its size may hold");
        self.values = self.values.checked_sub(values).ok_or_else(too_many)?;
        Ok(())
    }

    pub fn descend(&mut self) -> Result<(), Flaw> {
        self.depth += 1;
        if self.depth > DEEPEST { Err(malformed(format_args!("it is nested over {DEEPEST} deep"))) } else { Ok(()) }
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }
}

pub(super) fn malformed(why: impl ToString) -> Flaw {
    Kind::Malformed.because(why)
}

pub(super) fn take<'a>(bytes: &mut &'a [u8], length: u64) -> Result<&'a [u8], Flaw> {
    usize::try_from(length).ok().and_then(|length| bytes.split_off(..length)).ok_or_else(cut_short)
}

pub(super) fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Flaw> {
    let (array, rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
    *bytes = rest;
    Ok(*array)
}

pub(super) fn text(bytes: &[u8]) -> Result<&str, Flaw> {
    str::from_utf8(bytes).map_err(|_| malformed("the text is not UTF-8"))
}

#[inline]
pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64, Flaw> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let &byte = bytes.split_off_first().ok_or_else(cut_short)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && (shift < 63 || byte < 2) {
            return Ok(number);
        }
    }
    Err(malformed("a number has more than 64 bits"))
}

#[inline]
pub(super) fn zigzag(bytes: &mut &[u8]) -> Result<i64, Flaw> {
    varint(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}

pub(super) fn put_zigzag(out: &mut Vec<u8>, number: i64) {
    prost::encoding::encode_varint((number << 1 ^ number >> 63) as u64, out);
}

fn cut_short() -> Flaw {
    malformed("the data ends too soon")
}

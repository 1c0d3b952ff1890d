//! Which business values a block of the index may have, so that a search for one id reads few blocks.

use crate::model::Digest;

/// With four values in each of a block's cases, about one block in a hundred is read in vain.
pub(super) const BYTES: usize = 24 << 10;

/// A stored filter outlives a release, so its hash is one that never changes.
fn bits(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let digest = Digest::of(text.as_bytes()).0;
    (0..6).map(move |at| {
        let [low, middle, high, bit] = [0, 1, 2, 3].map(|it| digest[at * 4 + it]);
        (u32::from_le_bytes([low, middle, high, 0]) as usize % BYTES, 1 << (bit % 8))
    })
}

pub(super) fn add(filter: &mut [u8], text: &str) {
    bits(text).for_each(|(at, bit)| filter[at] |= bit);
}

pub(super) fn may_have(filter: &[u8], text: &str) -> bool {
    bits(text).all(|(at, bit)| filter.get(at).is_none_or(|it| it & bit != 0))
}

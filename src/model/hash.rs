//! What stands in for a payload or a key where the real one must not appear.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest as _, Sha256};
use siphasher::sip128::SipHasher24;

use super::spelled_as_text;

macro_rules! spelled_as_hex {
    ($type:ident, $bytes:literal, $description:literal) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(hex::Buffer::<$bytes>::new().format(&self.0))
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let mut bytes = [0; $bytes];
                hex::decode_to_slice(text, &mut bytes)
                    .map_err(|_| format!("expected {} hexadecimal digits", $bytes * 2))?;
                Ok(Self(bytes))
            }
        }

        spelled_as_text!($type, $description);
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

spelled_as_hex!(Digest, 32, "A SHA-256 digest in hexadecimal.");

/// A record key under the topology's [`Secret`]: equal for equal keys, and useless for guessing them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(pub [u8; 16]);

spelled_as_hex!(KeyHash, 16, "A keyed hash in hexadecimal.");

/// What makes a dead letter's key unique.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Suffix(pub [u8; 8]);

spelled_as_hex!(Suffix, 8, "The part of a dead letter's key after `#`.");

/// Made once for each topology and kept on its holds topic, out of reach of those who only read cases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Secret(pub [u8; 16]);

impl Secret {
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        KeyHash(SipHasher24::new_with_key(&self.0).hash(key).as_bytes())
    }

    /// A signature. It uses another key than [`Self::hash`], or a chosen record key would earn one.
    pub fn sign(&self, message: &[u8]) -> KeyHash {
        Self(self.0.map(|byte| !byte)).hash(message)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

spelled_as_hex!(Secret, 16, "A secret in hexadecimal.");

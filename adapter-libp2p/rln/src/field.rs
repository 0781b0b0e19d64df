//! The numbers that proofs are about.

use std::fmt;

use rln::prelude::{CanonicalDeserialize, CanonicalSerialize, Fr};

/// An element of the scalar field of BN254, such as a commitment or a node of the members' tree. It
/// is shown in big-endian hex, as on a chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FieldElement(pub(crate) Fr);

impl FieldElement {
    /// Reads the byte order of proofs and keystores. Returns `None` if the number is too large.
    pub fn from_le_bytes(bytes: &[u8; 32]) -> Option<Self> {
        Fr::deserialize_compressed(&bytes[..]).ok().map(Self)
    }

    /// Reads the byte order of a contract's words. Returns `None` if the number is too large.
    pub fn from_be_bytes(bytes: &[u8; 32]) -> Option<Self> {
        let mut bytes = *bytes;
        bytes.reverse();
        Self::from_le_bytes(&bytes)
    }

    /// The number with its lowest byte first.
    pub fn to_le_bytes(self) -> [u8; 32] {
        let mut bytes = [0; 32];
        self.0.serialize_compressed(&mut bytes[..]).expect("an element takes 32 bytes");
        bytes
    }

    /// The number with its highest byte first.
    pub fn to_be_bytes(self) -> [u8; 32] {
        let mut bytes = self.to_le_bytes();
        bytes.reverse();
        bytes
    }
}

impl fmt::Display for FieldElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{}", hex::encode(self.to_be_bytes()))
    }
}

impl fmt::Debug for FieldElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

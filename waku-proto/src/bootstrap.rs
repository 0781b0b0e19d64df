//! What a user can name to start from, alone or as a list.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use crate::enr::{self, RecordError};
use crate::enrtree::{self, TreeError, TreeUrl};
use crate::{AddressError, NodeRecord, PeerAddress};

/// Why text names no node and no tree. Each variant holds the offending text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BootstrapError {
    /// It is none of the three kinds.
    #[error(
        "{0:?} names no peer: write a multiaddr such as /ip4/127.0.0.1/tcp/60000/p2p/ID, an enr: \
         record or an enrtree:// URL"
    )]
    Kind(String),
    /// It is a bad multiaddr.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// It is a bad record.
    #[error("{0:?} cannot be used: {1}")]
    Record(String, RecordError),
    /// It is a record that does not say where its node listens.
    #[error("{0:?} cannot be used: the node record has no TCP or WebSocket address")]
    NoAddress(String),
    /// It is a bad URL.
    #[error("{0:?} cannot be used: {1}")]
    Tree(String, TreeError),
}

/// A way to a first peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bootstrap {
    /// A multiaddr that ends in a peer id.
    Address(PeerAddress),
    /// `enr:`.
    Record(NodeRecord),
    /// `enrtree://`.
    Tree(TreeUrl),
}

impl Bootstrap {
    /// Reads a list as people paste it: with spaces, commas, semicolons or line breaks between its
    /// entries, quotes and brackets around them, and repeats.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, BootstrapError> {
        let is_separator = |c: char| c.is_whitespace() || ",;\"'[]\u{feff}".contains(c);
        let mut seen = BTreeSet::new();
        let words = text.split(is_separator).filter(|word| !word.is_empty() && seen.insert(*word));
        words.map(str::parse).collect()
    }
}

impl FromStr for Bootstrap {
    type Err = BootstrapError;

    fn from_str(text: &str) -> Result<Self, BootstrapError> {
        let text = text.trim();
        if text.starts_with('/') {
            Ok(Self::Address(text.parse()?))
        } else if text.starts_with(enrtree::PREFIX) {
            text.parse().map(Self::Tree).map_err(|why| BootstrapError::Tree(text.into(), why))
        } else if text.starts_with(enr::PREFIX) {
            match text.parse::<NodeRecord>() {
                Ok(record) if !record.claims().addresses.is_empty() => Ok(Self::Record(record)),
                Ok(_) => Err(BootstrapError::NoAddress(text.into())),
                Err(why) => Err(BootstrapError::Record(text.into(), why)),
            }
        } else {
            Err(BootstrapError::Kind(text.into()))
        }
    }
}

impl fmt::Display for Bootstrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Record(record) => record.fmt(f),
            Self::Tree(url) => url.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use alloc::string::ToString;

    use super::*;
    use crate::SigningKey;
    use crate::enr::Claims;

    fn key() -> SigningKey {
        SigningKey::from_bytes([1; 32]).unwrap()
    }

    #[test]
    fn pasted_list_reads_as_the_clean_one() {
        let claims =
            Claims { addresses: ["/dns/a/tcp/1".parse().unwrap()].into(), ..Claims::default() };
        let clean = [
            Bootstrap::Address(PeerAddress::new(claims.addresses[0].clone(), key().peer_id())),
            Bootstrap::Record(NodeRecord::sign(&key(), &claims).unwrap()),
            Bootstrap::Tree(TreeUrl::new(&key(), "nodes.example").unwrap()),
        ];
        let [a, b, c] = &clean;
        let pasted = format!("\u{feff}[\"{a}\", {b},\r\n\r\n\t{a} '{c}';]\n");
        assert_eq!(Bootstrap::parse_list(&pasted).unwrap(), clean);
    }

    #[test]
    fn errors_say_what_is_wrong() {
        let nowhere = NodeRecord::sign(&key(), &Claims::default()).unwrap().to_string();
        for (text, why) in [
            ("/ip4/127.0.0.1/tcp/1", "has no peer id"),
            ("node.example:60000", "names no peer"),
            ("enrtree://nodes.example", "enrtree://KEY@DOMAIN"),
            (&nowhere[..60], "cut short"),
            (&nowhere, "no TCP or WebSocket address"),
        ] {
            let error = Bootstrap::parse_list(text).unwrap_err().to_string();
            assert!(error.contains(why) && error.contains(text), "{error}");
        }
    }
}

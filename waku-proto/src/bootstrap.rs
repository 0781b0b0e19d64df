//! Bootstrap entries: the multiaddrs, node records and DNS trees from which a client finds its
//! first peers.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use crate::enr::{self, RecordError};
use crate::enrtree::{self, TreeError, TreeUrl};
use crate::{AddressError, NodeRecord, PeerAddress, address};

/// Why text is not a bootstrap entry. Each variant holds the offending text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BootstrapError {
    /// The text is not a multiaddr, a node record or the URL of a DNS tree.
    #[error(
        "{0:?} names no peer: write a multiaddr such as /ip4/127.0.0.1/tcp/60000/p2p/ID, an enr: \
         record or an enrtree:// URL"
    )]
    Kind(String),
    /// The text starts like a multiaddr, but is not one that can be dialled.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// The text starts with `enr:`, but is not a valid node record.
    #[error("{0:?} cannot be used: {1}")]
    Record(String, RecordError),
    /// The node record is valid, but has no TCP or WebSocket address.
    #[error("{0:?} cannot be used: the node record has no TCP or WebSocket address")]
    NoAddress(String),
    /// The text starts with `enrtree://`, but is not a valid URL of a tree.
    #[error("{0:?} cannot be used: {1}")]
    Tree(String, TreeError),
}

/// An entry from which a client can find its first peers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bootstrap {
    /// A multiaddr that ends in a peer id.
    Address(PeerAddress),
    /// A signed node record, written `enr:...`.
    Record(NodeRecord),
    /// A list of node records that is published in DNS, written `enrtree://...`.
    Tree(TreeUrl),
}

impl BootstrapError {
    /// Whether the entry is well formed, but needs a transport that this client does not have.
    fn is_undiallable(&self) -> bool {
        match self {
            Self::Address(AddressError::Form(text)) => address::names_another_transport(text),
            other => matches!(other, Self::NoAddress(_)),
        }
    }
}

impl Bootstrap {
    /// Parses a [`BootstrapList`] and returns its entries. An entry that cannot be dialled is an
    /// error only if no usable entry remains. To learn which entries were skipped, parse a
    /// [`BootstrapList`] instead.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, BootstrapError> {
        let BootstrapList { entries, skipped } = text.parse()?;
        match skipped.into_iter().next() {
            Some(error) if entries.is_empty() => Err(error),
            _ => Ok(entries),
        }
    }
}

/// A list as people paste or save it: with spaces, commas, semicolons or line breaks between its
/// entries, quotes and brackets around them, repeats, and comments from `#` to the end of a line.
///
/// A node's own list of addresses often has one for QUIC or a circuit relay. Such an entry is
/// skipped. A malformed one is an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BootstrapList {
    entries: Vec<Bootstrap>,
    skipped: Vec<BootstrapError>,
}

impl BootstrapList {
    /// The usable entries, in their original order and without duplicates.
    pub fn entries(&self) -> &[Bootstrap] {
        &self.entries
    }

    /// The entries that were skipped, each as the reason why it cannot be dialled.
    pub fn skipped(&self) -> &[BootstrapError] {
        &self.skipped
    }
}

impl FromStr for BootstrapList {
    type Err = BootstrapError;

    fn from_str(text: &str) -> Result<Self, BootstrapError> {
        let mut list = Self::default();
        list.append(text)?;
        Ok(list)
    }
}

impl BootstrapList {
    pub(crate) fn append(&mut self, text: &str) -> Result<(), BootstrapError> {
        let is_separator = |c: char| c.is_whitespace() || ",;\"'“”‘’[]\u{feff}".contains(c);
        let words =
            text.split(['\r', '\n']).flat_map(|line| without_comment(line).split(is_separator));
        // A lone dash is the bullet of a list in YAML or Markdown.
        for word in words.filter(|word| !matches!(*word, "" | "-")) {
            match word.parse::<Bootstrap>() {
                Ok(entry) if self.entries.contains(&entry) => {}
                Ok(entry) => self.entries.push(entry),
                Err(error) if error.is_undiallable() => self.skipped.push(error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub(crate) fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(before, _)| before)
}

/// Like `str::strip_prefix`, but ignores the letter case.
fn after_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

impl FromStr for Bootstrap {
    type Err = BootstrapError;

    fn from_str(text: &str) -> Result<Self, BootstrapError> {
        let text = text.trim();
        if text.starts_with('/') {
            Ok(Self::Address(text.parse()?))
        } else if let Some(rest) = after_prefix(text, enrtree::PREFIX) {
            let url = [enrtree::PREFIX, rest].concat();
            url.parse().map(Self::Tree).map_err(|why| BootstrapError::Tree(text.into(), why))
        } else if let Some(rest) = after_prefix(text, enr::PREFIX) {
            match [enr::PREFIX, rest].concat().parse::<NodeRecord>() {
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
        let record = b.to_string().replace("enr:", "ENR:");
        let tree = c.to_string().to_uppercase();
        let saved = format!("# Ours\r- “{a}” # the first\r- {record}\r- {tree}\r- {a}/");
        assert_eq!(Bootstrap::parse_list(&saved).unwrap(), clean);
    }

    #[test]
    fn another_transport_is_skipped_but_a_mistake_is_not() {
        let id = key().peer_id();
        let good = format!("/ip4/127.0.0.1/tcp/1/p2p/{id}");
        for other in [
            format!("/ip4/127.0.0.1/udp/1/quic-v1/p2p/{id}"),
            format!("/dnsaddr/nodes.example/p2p/{id}"),
            format!("{good}/p2p-circuit/p2p/{id}"),
            NodeRecord::sign(&key(), &Claims::default()).unwrap().to_string(),
        ] {
            let list: BootstrapList = format!("{other} {good}").parse().unwrap();
            assert_eq!(list.entries(), [good.parse().unwrap()]);
            assert!(list.skipped()[0].to_string().contains(&other));
            assert!(Bootstrap::parse_list(&other).is_err());
        }
        assert!(format!("{good} /ip4/127.0.0.1/tpc/1/p2p/{id}").parse::<BootstrapList>().is_err());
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

//! DNS trees (EIP-1459): a signed list of node records, in TXT records.
//!
//! The [`Root`] is at the domain of a [`TreeUrl`]. It and each branch name their children by
//! [`EntryHash`], and each child is an [`Entry`] at that label under the domain.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};

use crate::enr::{self, RecordError};
use crate::key::{PublicKey, keccak};
use crate::{NodeRecord, SigningKey, address};

pub(crate) const PREFIX: &str = "enrtree://";
const ROOT: &str = "enrtree-root:v1 ";
const BRANCH: &str = "enrtree-branch:";
/// The most children of one branch: as many as fit in a DNS response of 512 bytes.
const BRANCH_WIDTH: usize = 13;

/// Why text is not a part of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TreeError {
    /// The text is not of the form `enrtree://KEY@DOMAIN`.
    #[error("a tree is written as enrtree://KEY@DOMAIN, with a key of 53 letters and digits")]
    Url,
    /// None of the domain's TXT records is the root of a tree.
    #[error("no TXT record there is the root of a tree")]
    NoRoot,
    /// The URL's key did not sign the root.
    #[error("its root is not signed by the key in its URL")]
    Signature,
    /// None of the TXT records at an entry's name has the hash that its parent gives.
    #[error("an entry is missing, or does not match its hash")]
    Hash,
    /// A root, branch or hash is not written as it should be.
    #[error("an entry is malformed")]
    Malformed,
    /// A leaf is not a node record.
    #[error(transparent)]
    Record(#[from] RecordError),
}

/// `enrtree://KEY@DOMAIN`: where a tree is, and who must have signed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeUrl {
    key: PublicKey,
    domain: String,
}

impl TreeUrl {
    /// The tree that `key` signs at `domain`.
    pub fn new(key: &SigningKey, domain: &str) -> Result<Self, TreeError> {
        Self::at(key.public(), domain)
    }

    fn at(key: PublicKey, domain: &str) -> Result<Self, TreeError> {
        let domain = address::dns_name(domain.strip_suffix('.').unwrap_or(domain));
        let domain = domain.filter(|it| it.split('.').all(|label| (1..64).contains(&label.len())));
        Ok(Self { key, domain: domain.ok_or(TreeError::Url)?.to_ascii_lowercase() })
    }

    /// The DNS name at which the root is published.
    pub fn domain(&self) -> &str {
        &self.domain
    }

    /// The DNS name at which the entry with this hash is published.
    pub fn name_of(&self, hash: EntryHash) -> String {
        format!("{hash}.{}", self.domain)
    }
}

impl FromStr for TreeUrl {
    type Err = TreeError;

    fn from_str(text: &str) -> Result<Self, TreeError> {
        let parts = text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once('@'));
        let (key, domain) = parts.ok_or(TreeError::Url)?;
        let key = base32(key).as_deref().and_then(PublicKey::from_bytes);
        Self::at(key.ok_or(TreeError::Url)?, domain)
    }
}

impl fmt::Display for TreeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}@{}", BASE32_NOPAD.encode(&self.key.0), self.domain)
    }
}

fn base32(text: &str) -> Option<Vec<u8>> {
    BASE32_NOPAD.decode(text.to_ascii_uppercase().as_bytes()).ok()
}

/// The first 16 bytes of the Keccak-256 hash of an entry's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryHash([u8; 16]);

impl EntryHash {
    /// The hash of this text.
    pub fn of(text: &str) -> Self {
        let digest = keccak(text.as_bytes());
        Self(core::array::from_fn(|index| digest[index]))
    }
}

impl FromStr for EntryHash {
    type Err = TreeError;

    fn from_str(text: &str) -> Result<Self, TreeError> {
        base32(text).and_then(|hash| hash.try_into().ok()).map(Self).ok_or(TreeError::Malformed)
    }
}

impl fmt::Display for EntryHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE32_NOPAD.encode(&self.0))
    }
}

/// The top of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root {
    /// The hash of the top entry of the subtree that holds node records.
    pub records: EntryHash,
    /// The hash of the top entry of the subtree that holds links to other trees.
    pub links: EntryHash,
    /// The tree's version, which increases with each change.
    pub sequence: u64,
}

impl Root {
    /// Finds the root among the TXT records of `url`'s domain, and verifies it.
    pub fn read(url: &TreeUrl, texts: &[impl AsRef<str>]) -> Result<Self, TreeError> {
        let text = texts.iter().map(AsRef::as_ref).find(|text| text.starts_with(ROOT));
        let parts = text.ok_or(TreeError::NoRoot)?.rsplit_once(" sig=");
        let (signed, signature) = parts.ok_or(TreeError::Malformed)?;
        let mut words = signed.split(' ').skip(1);
        let mut word = |key| words.next()?.strip_prefix(key);
        let (Some(records), Some(links), Some(Ok(sequence))) =
            (word("e="), word("l="), word("seq=").map(str::parse))
        else {
            return Err(TreeError::Malformed);
        };
        let root = Self { records: records.parse()?, links: links.parse()?, sequence };
        match BASE64URL_NOPAD.decode(signature.trim_end_matches('=').as_bytes()).as_deref() {
            Ok([signature @ .., _]) if url.key.verifies(signed.as_bytes(), signature) => Ok(root),
            _ => Err(TreeError::Signature),
        }
    }

    /// Signs the root, and returns the text of its TXT record.
    pub fn sign(&self, key: &SigningKey) -> String {
        let text = format!("{ROOT}e={} l={} seq={}", self.records, self.links, self.sequence);
        format!("{text} sig={}", BASE64URL_NOPAD.encode(&key.sign(text.as_bytes())))
    }
}

/// Anything in a tree below its root. It is displayed as the text of its TXT record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// An inner entry, with the hashes of its children.
    Branch(Vec<EntryHash>),
    /// A leaf that holds the record of a node.
    Record(NodeRecord),
    /// A leaf that links to another tree.
    Link(TreeUrl),
}

impl Entry {
    /// Finds the entry with this hash among the TXT records of its name.
    pub fn read(hash: EntryHash, texts: &[impl AsRef<str>]) -> Result<Self, TreeError> {
        let text = texts.iter().map(AsRef::as_ref).find(|text| EntryHash::of(text) == hash);
        let text = text.ok_or(TreeError::Hash)?;
        match text.strip_prefix(BRANCH) {
            Some(hashes) => {
                let hashes = hashes.split_terminator(',').map(str::parse);
                hashes.collect::<Result<_, _>>().map(Self::Branch)
            }
            None if text.starts_with(enr::PREFIX) => Ok(Self::Record(text.parse()?)),
            None => text.parse().map(Self::Link).map_err(|_| TreeError::Malformed),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Branch(hashes) => {
                let hashes: Vec<_> = hashes.iter().map(ToString::to_string).collect();
                write!(f, "{BRANCH}{}", hashes.join(","))
            }
            Self::Record(record) => record.fmt(f),
            Self::Link(url) => url.fmt(f),
        }
    }
}

/// Builds the TXT records, keyed by DNS name, that publish `records` and `links` at `url`. `key`
/// must be the key that the URL names.
pub fn zone(
    (url, key): (&TreeUrl, &SigningKey),
    sequence: u64,
    records: &[NodeRecord],
    links: &[TreeUrl],
) -> BTreeMap<String, String> {
    let mut zone = BTreeMap::new();
    // Adds entries level by level, from the leaves up, and returns the hash of the top one.
    let mut add_subtree = |mut level: Vec<Entry>| loop {
        let mut add = |entry: Entry| {
            let text = entry.to_string();
            let hash = EntryHash::of(&text);
            zone.insert(url.name_of(hash), text);
            hash
        };
        let hashes: Vec<_> = level.into_iter().map(&mut add).collect();
        match hashes[..] {
            [] => break add(Entry::Branch(hashes)),
            [top] => break top,
            _ => level = hashes.chunks(BRANCH_WIDTH).map(|it| Entry::Branch(it.into())).collect(),
        }
    };
    let records = add_subtree(records.iter().cloned().map(Entry::Record).collect());
    let links = add_subtree(links.iter().cloned().map(Entry::Link).collect());
    zone.insert(url.domain.clone(), Root { records, links, sequence }.sign(key));
    zone
}

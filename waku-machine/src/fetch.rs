//! What recovery and history alike ask of a Store while they read a range from it.

use alloc::vec::Vec;

use waku_proto::MessageHash;
use waku_proto::store::{self, MAX_PAGE_LEN};

use crate::capacity::DownloadId;

/// A request that is in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    /// A page of hashes.
    Listing,
    /// A page of this many messages with their bodies, which saves requests where nearly every
    /// message is new to us.
    FullPage(usize, DownloadId),
    Bodies(Vec<MessageHash>, DownloadId),
}

impl Asked {
    /// How many bodies it asks for, if any.
    pub(crate) fn bodies(&self) -> Option<usize> {
        match self {
            Self::Listing => None,
            Self::FullPage(len, _) => Some(*len),
            Self::Bodies(hashes, _) => Some(hashes.len()),
        }
    }
}

/// A request for the messages with these hashes, all on one page.
pub(crate) fn by_hash(hashes: Vec<MessageHash>) -> store::Request {
    let mut request = store::Request::default();
    request.hashes = hashes;
    request.forward = true;
    request.limit = Some(MAX_PAGE_LEN as u64);
    request
}

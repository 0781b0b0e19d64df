//! The requests by which messages are read from a Store. Recovery and history share them.
//!
//! A Store can answer with hashes alone, which is called a listing here, or with each message in
//! full, which is called its body.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::MessageHash;
use waku_proto::store::{self, MAX_PAGE_LEN};

use crate::capacity::DownloadId;

/// What a request that is in flight has asked a Store for. A [`DownloadId`] names the share of the
/// downlink that the response is expected to take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Asked {
    /// The next page of a range, with hashes only.
    Listing,
    /// The next page of a range, with the bodies of up to this many messages. That saves a second
    /// request where nearly every message is new to us.
    FullPage(usize, DownloadId),
    /// The bodies of the messages with these hashes, which the Store has listed.
    Bodies(Vec<MessageHash>, DownloadId),
}

impl Asked {
    /// How many bodies the request asks for, or `None` for a listing.
    pub(crate) fn bodies(&self) -> Option<usize> {
        match self {
            Self::Listing => None,
            Self::FullPage(count, _) => Some(*count),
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

//! A message as a channel keeps it.

use alloc::vec::Vec;

use waku_proto::cipher::Sealed;
use waku_proto::sds::{self, Entry, MessageId};
use waku_proto::{Bytes, MessageHash};

use super::boundary::{Arrival, Signed, Transmit};
use super::item::Received;

/// The memory that a message takes beside its fields, in the tables that name it.
const MESSAGE_OVERHEAD: usize = 1024;
/// The memory that each entry of a message's history takes beside its fields.
const ENTRY_OVERHEAD: usize = 128;
/// The length of a retrieval hint of ours, which is a message hash.
const HINT_LEN: usize = 32;

/// A message's place in the one order that all participants agree on.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    /// The Lamport time, which is compared first.
    clock: u64,
    id: MessageId,
}

/// A message with content, and what is known of the Waku message that carried it. The sender's
/// Bloom filter and repair requests are left out, since they are soon out of date.
#[derive(Clone, Debug)]
pub(super) struct HeldMessage {
    pub(super) message: sds::Message,
    /// The hash by which Stores know it.
    pub(super) hash: Option<MessageHash>,
    pub(super) signed: Option<Signed>,
    /// Whether it came from a Store.
    pub(super) is_recovered: bool,
}

impl HeldMessage {
    pub(super) fn ours(message: sds::Message) -> Self {
        Self { message, hash: None, signed: None, is_recovered: false }
    }

    /// Another participant's message. The bytes that are kept are copied, since a slice would keep
    /// a whole frame or Store page in memory.
    pub(super) fn theirs(mut message: sds::Message, arrival: Arrival) -> Self {
        message.filter = Bytes::new();
        message.repair_requests = Vec::new();
        message.content = Bytes::copy_from_slice(&message.content);
        message.history.shrink_to_fit();
        let signed = arrival.signed.map(|Signed { signer, original }| {
            let original = Sealed::new(original.payload.to_vec(), original.version);
            Signed { signer, original }
        });
        Self { message, hash: arrival.hash, signed, is_recovered: arrival.is_recovered }
    }

    pub(super) fn id(&self) -> &MessageId {
        &self.message.id
    }

    /// Its Lamport time.
    pub(super) fn clock(&self) -> u64 {
        self.message.clock.unwrap_or(0)
    }

    pub(super) fn order(&self) -> Order {
        Order { clock: self.clock(), id: self.id().clone() }
    }

    /// About how much memory it takes.
    pub(super) fn memory_size(&self) -> usize {
        let Self { message, signed, .. } = self;
        let history_size: usize =
            message.history.iter().map(|entry| wire_len(entry) + ENTRY_OVERHEAD).sum();
        let signed_size = match signed {
            Some(Signed { signer, original }) => original.payload.len() + signer.as_bytes().len(),
            None => 0,
        };
        MESSAGE_OVERHEAD + message.content.len() + history_size + signed_size
    }

    pub(super) fn to_received(&self) -> Received {
        Received {
            id: self.id().clone(),
            sender: self.message.sender.clone(),
            clock: self.message.clock,
            content: self.message.content.clone(),
            signer: self.signed.as_ref().map(|signed| signed.signer.clone()),
            hash: self.hash,
            is_recovered: self.is_recovered,
        }
    }

    /// A copy to publish, with the hints that have become known since it was made.
    pub(super) fn to_transmit(
        &self,
        hash_of: impl Fn(&MessageId) -> Option<MessageHash>,
    ) -> Transmit {
        let mut message = self.message.clone();
        for entry in message.history.iter_mut().filter(|entry| entry.hint.is_empty()) {
            entry.hint = hint(hash_of(&entry.id));
        }
        Transmit {
            plaintext: message.to_bytes(),
            original: self.signed.as_ref().map(|signed| signed.original.clone()),
            id: Some(message.id),
            is_ephemeral: false,
        }
    }
}

/// The retrieval hint for a message with this hash. It is empty if the hash is not known.
pub(super) fn hint(hash: Option<MessageHash>) -> Bytes {
    hash.map_or_else(Bytes::new, |hash| Bytes::copy_from_slice(hash.as_bytes()))
}

/// The most that an entry takes on the wire, also if it is given a hint later.
pub(super) fn wire_len(entry: &Entry) -> usize {
    const TAGS_AND_LENGTHS: usize = 12;
    let sender = entry.sender.as_ref().map_or(0, |sender| sender.as_str().len());
    TAGS_AND_LENGTHS + entry.id.as_str().len() + entry.hint.len().max(HINT_LEN) + sender
}

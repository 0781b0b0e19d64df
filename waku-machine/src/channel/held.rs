//! A message as a channel keeps it.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::cipher::{KeyId, Sealed, Signer};
use waku_proto::sds::{self, Entry, MessageId};
use waku_proto::{Bytes, MessageHash};

use super::boundary::{Arrival, Transmit};
use super::context::Context;
use super::item::Received;
use super::pieces::{self, PieceId};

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
    /// For a large message, this has the whole content.
    pub(super) message: sds::Message,
    /// The hash by which Stores know it.
    pub(super) hash: Option<MessageHash>,
    pub(super) signer: Option<Signer>,
    /// The key that it is under, if the cipher names its key.
    pub(super) key: Option<KeyId>,
    /// The payload of each [piece](super::pieces) as it was first sealed, or nothing if those are
    /// not all known. Every later copy is made of these, so none is under another key.
    pub(super) sealed: Vec<Sealed>,
    /// Whether it came from a Store.
    pub(super) is_recovered: bool,
}

impl HeldMessage {
    pub(super) fn ours(cx: &Context, message: sds::Message) -> Self {
        let key = cx.key_of(cx.current_cipher());
        Self { message, hash: None, signer: None, key, sealed: Vec::new(), is_recovered: false }
    }

    /// Another participant's message. The bytes that are kept are copied, since a slice would keep
    /// a whole frame or Store page in memory.
    pub(super) fn theirs(cx: &Context, mut message: sds::Message, arrival: Arrival) -> Self {
        message.filter = Bytes::new();
        message.repair_requests = Vec::new();
        message.withdrawn = Vec::new();
        message.content = Bytes::copy_from_slice(&message.content);
        message.history.shrink_to_fit();
        let Arrival { hash, signer, original, cipher, is_recovered, .. } = arrival;
        // Only its author repairs a large message, so that nobody else must hold it twice.
        let original = original.filter(|_| !pieces::is_large(&PieceId::of(&message.id).message));
        let sealed = original.map(|it| Sealed::new(it.payload.to_vec(), it.version));
        let key = cipher.and_then(|cipher| cx.key_of(cipher));
        Self { message, hash, signer, key, sealed: Vec::from_iter(sealed), is_recovered }
    }

    /// Whether every piece has been sealed.
    pub(super) fn is_sealed(&self) -> bool {
        self.sealed.len() == pieces::count(self.id())
    }

    /// How a history names it.
    pub(super) fn to_entry(&self, cx: &Context) -> Entry {
        let mut entry = Entry::new(self.id().clone());
        entry.hint = hint(self.hash);
        entry.sender = Some(self.message.sender.clone());
        entry.clock = self.message.clock;
        entry.key = cx.key_to_name(self.key);
        entry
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
        let Self { message, signer, sealed, .. } = self;
        let history_size: usize =
            message.history.iter().map(|entry| wire_len(entry) + ENTRY_OVERHEAD).sum();
        let sealed_size: usize = sealed.iter().map(|sealed| sealed.payload.len()).sum();
        let signer_size = signer.as_ref().map_or(0, |signer| signer.as_bytes().len());
        MESSAGE_OVERHEAD + message.content.len() + history_size + sealed_size + signer_size
    }

    pub(super) fn to_received(&self) -> Received {
        Received {
            id: self.id().clone(),
            sender: self.message.sender.clone(),
            clock: self.message.clock,
            content: self.message.content.clone(),
            signer: self.signer.clone(),
            hash: self.hash,
            is_recovered: self.is_recovered,
        }
    }

    /// A copy of the piece at `index` to publish, unless that would take sealing it a second time.
    ///
    /// A channel that is not joined to a client leaves the keys to whoever drives it. It gives the
    /// plaintext, with the hints that have become known since the message was made.
    pub(super) fn to_transmit(
        &self,
        cx: &Context,
        index: usize,
        hash_of: impl Fn(&MessageId) -> Option<MessageHash>,
    ) -> Option<Transmit> {
        let original = self.sealed.get(index).filter(|_| self.is_sealed()).cloned();
        let plaintext = if cx.is_joined() || pieces::is_large(self.id()) {
            original.as_ref()?;
            Bytes::new()
        } else {
            let mut message = self.message.clone();
            for entry in message.history.iter_mut().filter(|entry| entry.hint.is_empty()) {
                entry.hint = hint(hash_of(&entry.id));
            }
            message.to_bytes()
        };
        Some(Transmit {
            plaintext,
            original,
            id: Some(PieceId { message: self.id().clone(), index }.to_id()),
            once: None,
            is_ephemeral: false,
            cipher: cx.current_cipher(),
            time_left: Duration::ZERO,
        })
    }
}

/// The retrieval hint for a message with this hash. It is empty if the hash is not known.
pub(super) fn hint(hash: Option<MessageHash>) -> Bytes {
    hash.map_or_else(Bytes::new, |hash| Bytes::copy_from_slice(hash.as_bytes()))
}

/// The most that an entry takes on the wire, also if it is given a hint later.
pub(super) fn wire_len(entry: &Entry) -> usize {
    /// This has room for the Lamport time, the key and the flag too.
    const TAGS_AND_LENGTHS: usize = 37;
    let sender = entry.sender.as_ref().map_or(0, |sender| sender.as_str().len());
    TAGS_AND_LENGTHS + entry.id.as_str().len() + entry.hint.len().max(HINT_LEN) + sender
}

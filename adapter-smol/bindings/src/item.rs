//! What subscriptions and queries yield.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use waku_adapter_smol::proto::cipher::Opened;
use waku_adapter_smol::{self as waku, Bookmark, Received};

use crate::cipher::{Cipher, Randomness};
use crate::convert::system_time;
use crate::options::write_bookmark;

/// A message, or a time in which messages may have been missed.
#[derive(uniffi::Enum)]
pub(crate) enum Item {
    Message { message: Message },
    Gap { gap: Gap },
}

/// A received message.
#[derive(uniffi::Record)]
pub(crate) struct Message {
    /// The payload, which is decrypted if it was read through a cipher.
    payload: Vec<u8>,
    content_topic: String,
    pubsub_topic: String,
    /// The message's hash, in hex.
    hash: String,
    /// The time that the sender has given it, if any.
    timestamp: Option<SystemTime>,
    version: u32,
    meta: Vec<u8>,
    ephemeral: bool,
    /// The id of the node that it came from.
    peer: String,
    /// Whether it came from a Store, and not live.
    recovered: bool,
    /// Whether this client has sent it.
    ours: bool,
    /// The public key that has signed it, in hex. Anybody can sign, so compare it with the one that
    /// you expect.
    signer: Option<String>,
    /// Its place in history, for the option `after` of a later query.
    bookmark: String,
}

/// A time in which messages of one topic may have been missed for good.
#[derive(uniffi::Record)]
pub(crate) struct Gap {
    content_topic: String,
    pubsub_topic: String,
    start: SystemTime,
    end: SystemTime,
    cause: GapCause,
}

/// Why a gap could not be filled.
#[derive(uniffi::Enum)]
pub(crate) enum GapCause {
    /// No Store answered.
    NoStore,
    /// It is older than Stores keep, or than the subscription recovers.
    TooOld,
    /// The application read too slowly, and the messages could not be fetched again.
    Overflow,
    Other,
}

/// Turns the adapter's items into ours, through a cipher if there is one.
pub(crate) struct Decoder {
    cipher: Option<Arc<Cipher>>,
    skipped: AtomicU64,
}

impl Decoder {
    pub(crate) fn new(cipher: Option<Arc<Cipher>>) -> Self {
        Self { cipher, skipped: AtomicU64::new(0) }
    }

    /// Returns `None` for a message that does not decrypt.
    pub(crate) fn decode(&self, item: waku::Item) -> Option<Item> {
        match item {
            waku::Item::Message(received) => {
                Some(Item::Message { message: message(&received, self.open(&received)?) })
            }
            waku::Item::Gap(missed) => Some(Item::Gap { gap: gap(&missed) }),
            _ => None,
        }
    }

    pub(crate) fn skipped(&self) -> u64 {
        self.skipped.load(Ordering::Relaxed)
    }

    fn open(&self, received: &Received) -> Option<Opened> {
        let Some(cipher) = &self.cipher else {
            return Some(Opened::new(received.payload().clone(), None));
        };
        // Opening draws no randomness.
        let opened = cipher.instantiate(&Randomness::System).open(&received.message().into());
        if opened.is_err() {
            self.skipped.fetch_add(1, Ordering::Relaxed);
        }
        opened.ok()
    }
}

fn message(received: &Received, opened: Opened) -> Message {
    let on_wire = received.message();
    Message {
        payload: opened.plaintext.into(),
        content_topic: received.content_topic().as_str().into(),
        pubsub_topic: received.pubsub_topic().as_str().into(),
        hash: received.hash().to_string(),
        timestamp: on_wire.timestamp().map(system_time),
        version: on_wire.version(),
        meta: on_wire.meta().to_vec(),
        ephemeral: on_wire.is_ephemeral(),
        peer: received.peer().to_string(),
        recovered: received.is_recovered(),
        ours: received.is_ours(),
        signer: opened.signer.map(|signer| signer.to_string()),
        bookmark: write_bookmark(Bookmark::of(received)),
    }
}

fn gap(gap: &waku::Gap) -> Gap {
    Gap {
        content_topic: gap.content_topic.as_str().into(),
        pubsub_topic: gap.pubsub_topic.as_str().into(),
        start: system_time(gap.start),
        end: system_time(gap.end),
        cause: match gap.cause {
            waku::GapCause::NoStore => GapCause::NoStore,
            waku::GapCause::TooOld => GapCause::TooOld,
            waku::GapCause::Overflow => GapCause::Overflow,
            _ => GapCause::Other,
        },
    }
}

//! What all parts of a channel share.

use core::time::Duration;

use fastrand::Rng;
use waku_proto::cipher::KeyId;
use waku_proto::sds::ParticipantId;

use super::config::Config;
use super::keyring::{CipherIndex, KeyringInfo};
use super::records::RecordWriter;
use super::step::Steps;
use crate::time::{Instant, Now};

/// A channel's counters since it was made, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// How many payloads the cipher could not decrypt.
    pub undecryptable: u64,
    /// How many decrypted payloads were not valid SDS messages.
    pub undecodable: u64,
    /// How many messages belonged to other channels on the same content topic.
    pub strays: u64,
    /// How many arrivals were copies of messages that the channel already had.
    pub duplicates: u64,
    /// How many messages were dropped because they were older than the log, and so could not be
    /// checked for being duplicates.
    pub too_old: u64,
    /// How many messages were dropped because the channel had no room for them. They were not
    /// acknowledged.
    pub refused: u64,
    /// How many messages were reported as [`Item::Lost`](super::Item::Lost).
    pub lost: u64,
    /// How many times one of our messages was sent again because nobody had acknowledged it.
    pub resends: u64,
    /// How many times a message was published again because another participant asked for it.
    pub repairs: u64,
    /// How many sync messages were sent. Those carry acknowledgements and requests, but no content.
    pub syncs: u64,
    /// How many Store queries asked for missing messages by their hashes, the retrieval hints of
    /// SDS.
    pub fetches_by_hint: u64,
    /// How many Store queries looked for missing messages in a range of time.
    pub fetches_by_time: u64,
    /// How many Store queries asked whether our unacknowledged messages are there.
    pub store_checks: u64,
    /// How many of our messages were withdrawn, because they ended before they had left.
    pub withdrawn: u64,
    /// How many sends now have no outcome, or one that has not been polled.
    pub pending: usize,
    /// How many items the application has yet to read or, with storage, to acknowledge.
    pub unread: usize,
    /// How many received messages are now held back until earlier ones arrive.
    pub waiting: usize,
    /// How many missing messages the channel is now looking for.
    pub missing: usize,
    /// How many message ids the log now holds.
    pub logged: usize,
    /// The bytes that count against the capacities of the outbox, inbox, backlog and log, and those
    /// of large messages that are not whole yet.
    pub bytes: usize,
}

/// The settings, the time, the randomness and the way to storage.
#[derive(Debug)]
pub(super) struct Context {
    pub(super) config: Config,
    /// Our own id in the channel.
    pub(super) me: ParticipantId,
    /// The time of the latest call.
    pub(super) now: Now,
    pub(super) rng: Rng,
    pub(super) records: RecordWriter,
    pub(super) stats: Stats,
    pub(super) steps: Steps,
    /// The ciphers, once the channel has been joined to a client. Without them, whoever drives the
    /// channel encrypts each copy anew.
    pub(super) keys: Option<KeyringInfo>,
}

impl Context {
    /// Whether a client carries the channel, with ciphers and with Stores.
    pub(super) fn is_joined(&self) -> bool {
        self.keys.is_some()
    }

    pub(super) fn current_cipher(&self) -> CipherIndex {
        self.keys.as_ref().map(KeyringInfo::current).unwrap_or_default()
    }

    pub(super) fn key_of(&self, cipher: CipherIndex) -> Option<KeyId> {
        self.keys.as_ref()?.key_of(cipher)
    }

    /// What a history says of a message under `key`. The key of the new message goes unsaid.
    pub(super) fn key_to_name(&self, key: Option<KeyId>) -> Option<KeyId> {
        key.filter(|key| Some(*key) != self.key_of(self.current_cipher()))
    }

    /// A random time from `least` to `most` from now.
    pub(super) fn random_deadline(&mut self, least: Duration, most: Duration) -> Instant {
        const STEPS: u32 = 1024;
        let step = (most - least) / STEPS;
        self.now.mono + least + step * self.rng.u32(0..=STEPS)
    }

    /// The wall clock, in the unit of Lamport times.
    pub(super) fn wall_millis(&self) -> u64 {
        u64::try_from(self.now.wall.as_nanos() / 1_000_000).unwrap_or(0)
    }
}

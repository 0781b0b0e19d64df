//! What all parts of a channel share.

use core::time::Duration;

use fastrand::Rng;
use waku_proto::sds::ParticipantId;

use super::config::Config;
use super::saved::Journal;
use crate::time::{Instant, Now};

/// A channel's counters since it was made, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Payloads that the cipher could not open.
    pub undecryptable: u64,
    /// Plaintexts that were not SDS messages.
    pub undecodable: u64,
    /// Messages of other channels on the same topic.
    pub strays: u64,
    /// Copies of messages that we had.
    pub duplicates: u64,
    /// Messages older than the log, which cannot be told from copies.
    pub too_old: u64,
    /// Messages that were handed in while there was no room. They were not acknowledged.
    pub refused: u64,
    /// Messages that were reported as lost.
    pub lost: u64,
    /// Further copies of messages that had no outcome yet.
    pub resends: u64,
    /// Messages that were repeated because somebody asked.
    pub repairs: u64,
    /// Sync messages sent.
    pub syncs: u64,
    /// Lookups by retrieval hint.
    pub fetches_by_hint: u64,
    /// Lookups by time.
    pub fetches_by_time: u64,
    /// Sends that have no outcome, or whose outcome has not been polled.
    pub pending: usize,
    /// Items that the application has not read, or with storage not acknowledged.
    pub unread: usize,
    /// Messages that wait for earlier ones.
    pub waiting: usize,
    /// Messages that are being asked for.
    pub missing: usize,
    /// Ids in the log.
    pub logged: usize,
    /// The bytes that count against the capacities of the outbox, inbox, backlog and log.
    pub bytes: usize,
}

#[derive(Debug)]
pub(super) struct Context {
    pub(super) config: Config,
    pub(super) me: ParticipantId,
    pub(super) now: Now,
    pub(super) rng: Rng,
    pub(super) journal: Journal,
    pub(super) stats: Stats,
}

impl Context {
    /// A random time from `least` to `most` from now.
    pub(super) fn random_deadline(&mut self, least: Duration, most: Duration) -> Instant {
        self.now.mono + least + (most - least) / 1024 * self.rng.u32(0..=1024)
    }

    /// The wall clock, in the unit of Lamport times.
    pub(super) fn wall_millis(&self) -> u64 {
        u64::try_from(self.now.wall.as_nanos() / 1_000_000).unwrap_or(0)
    }
}

//! How much of what was said before the first join is wanted, and how far that has been read.
//!
//! A further key makes part of the past unread again, from the first payload that did not open. So does
//! a gap that the channel's subscription will not fill.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::Timestamp;

use super::config::{Config, Start};
use super::context::Context;
use super::item::{Gap, GapCause};
use super::keyring::KeyringInfo;
use super::saved::{Key, Record};
use crate::config::STORE_RETENTION;
use crate::query::MAX_RANGE;

/// How far the past is read at most. It leaves a day of a query's longest range for retries.
const MAX_LOOK_BACK: Duration = MAX_RANGE.saturating_sub(Duration::from_secs(24 * 3600));

/// What to do about an absent message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interest {
    /// It was sent while we were a member, so somebody should have it.
    Wanted,
    /// It is from before the first join. The Stores have been read, so it may well be gone.
    WantedIfAvailable,
    /// It is from before the start that the application has chosen.
    Unwanted,
}

/// A range of timestamps that is to be read from the Stores.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unread {
    pub(super) since: Timestamp,
    /// It runs to the Stores' newest message if this is `None`.
    pub(super) until: Option<Timestamp>,
}

/// A channel that does not read the Stores, or that began under format 1, has the default value,
/// and wants every message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Past {
    /// The time before which the application wants nothing.
    pub(super) since: Timestamp,
    pub(super) joined_at: Timestamp,
    /// Where reading the Stores goes on, until it has come to their end.
    pub(super) unread_from: Option<Timestamp>,
    /// Where reading starts again, once it has come to the end.
    pub(super) reread_from: Option<Timestamp>,
    /// Where reading may stop, if only gaps are unread. It is not saved, so the next run reads to the end.
    pub(super) unread_until: Option<Timestamp>,
    /// The earliest timestamp of a payload that none of `keys` has opened.
    pub(super) unopened_from: Option<Timestamp>,
    /// The [fingerprint](KeyringInfo::fingerprint) of the channel's keys.
    pub(super) keys: Option<u64>,
}

impl Default for Past {
    fn default() -> Self {
        Self {
            since: Timestamp::MIN,
            joined_at: Timestamp::MIN,
            unread_from: None,
            reread_from: None,
            unread_until: None,
            unopened_from: None,
            keys: None,
        }
    }
}

impl Past {
    /// The past of a channel that is being joined for the first time.
    pub(super) fn begin(cx: &mut Context) -> Self {
        // Lamport times have only milliseconds, and one of this very moment must not seem earlier.
        let now = time_of(cx.wall_millis());
        let since = match cx.config.start {
            Start::Retention => now - STORE_RETENTION,
            Start::LookBack(time) => now - time.min(MAX_LOOK_BACK),
            Start::Since(time) => time.clamp(now - MAX_LOOK_BACK, now),
        };
        let unread_from = (since < now).then_some(since);
        let past = Self { since, joined_at: now, unread_from, ..Self::default() };
        past.save(cx);
        past
    }

    /// The range of the next query for the past, if one is needed. A clock that has jumped must not
    /// make that range invalid.
    pub(super) fn next_read(&self, now: Timestamp) -> Option<Unread> {
        let since = self.unread_from?.clamp(now - MAX_LOOK_BACK, now);
        let until = self.unread_until.map(|until| until.clamp(since, since + MAX_RANGE));
        Some(Unread { since, until })
    }

    /// The Stores have been read up to a message with this timestamp.
    pub(super) fn advance(&mut self, cx: &mut Context, timestamp: Timestamp) {
        self.unread_from = self.unread_from.map(|from| from.max(timestamp));
        self.save(cx);
    }

    pub(super) fn finish(&mut self, cx: &mut Context) {
        self.unread_from = self.reread_from.take();
        self.save(cx);
    }

    /// No cipher has opened a payload that Stores keep under this timestamp.
    pub(super) fn handle_unopened(&mut self, cx: &mut Context, timestamp: Timestamp) {
        if timestamp >= self.since && self.unopened_from.is_none_or(|from| timestamp < from) {
            self.unopened_from = Some(timestamp);
            self.save(cx);
        }
    }

    /// The channel has been joined. Ciphers that do not name their keys may be new at every join,
    /// so for those no more is read again than Stores usually keep.
    pub(super) fn handle_joined(&mut self, cx: &mut Context) {
        match cx.keys.as_ref().and_then(KeyringInfo::fingerprint) {
            None => {
                let oldest = cx.now.wall - STORE_RETENTION;
                self.unopened_from = self.unopened_from.map(|from| from.max(oldest));
            }
            keys if keys == self.keys => return,
            Some(_) => {}
        }
        self.handle_new_keys(cx);
    }

    /// What has not opened so far is read again.
    pub(super) fn handle_new_keys(&mut self, cx: &mut Context) {
        self.keys = cx.keys.as_ref().and_then(KeyringInfo::fingerprint);
        let Some(from) = self.unopened_from.take() else { return };
        self.unread_until = None;
        self.read_again(cx, from);
    }

    /// The subscription has passed over the timestamps from `start` to `end`. No later message need
    /// name those that it has missed, so only the Stores can tell of them.
    pub(super) fn handle_gap(&mut self, cx: &mut Context, start: Timestamp, end: Timestamp) {
        if end < self.since {
            return;
        }
        self.unread_until = match self.unread_from {
            None => Some(end),
            Some(_) => self.unread_until.map(|until| until.max(end)),
        };
        self.read_again(cx, start.max(self.since));
    }

    fn read_again(&mut self, cx: &mut Context, from: Timestamp) {
        if self.unread_from.is_none() {
            self.unread_from = Some(from);
        } else {
            self.reread_from = Some(self.reread_from.map_or(from, |other| other.min(from)));
        }
        self.save(cx);
    }

    fn save(&self, cx: &mut Context) {
        cx.records.put(Key::Past, || Record::of_past(self));
    }

    /// The interest in a message that was made no later than `made`.
    pub(super) fn interest(&self, made: Timestamp) -> Interest {
        if made < self.since {
            Interest::Unwanted
        } else if made < self.joined_at {
            Interest::WantedIfAvailable
        } else {
            Interest::Wanted
        }
    }

    /// The interest in a message that the very first one to arrive names without a time, as js-waku
    /// does. It is probably from before the join, and from before the start if that is a near one.
    pub(super) fn interest_in_undated(&self, config: &Config) -> Interest {
        if self.joined_at == Timestamp::MIN {
            Interest::Wanted
        } else if config.start == Start::Retention {
            Interest::WantedIfAvailable
        } else {
            Interest::Unwanted
        }
    }
}

/// Keeps a run of messages that are passed over from being reported one by one.
#[derive(Debug, Default)]
pub(super) struct GapReports {
    /// For each cause, the range that has been reported.
    reported: Vec<Gap>,
}

impl GapReports {
    /// The gap to report for a message that was made no later than `made`, unless one covers it.
    pub(super) fn report(&mut self, past: &Past, cause: GapCause, made: Timestamp) -> Option<Gap> {
        let earlier = self.reported.iter().position(|gap| gap.cause == cause);
        if earlier.is_some_and(|index| made <= self.reported[index].end) {
            return None;
        }
        let beginning = Timestamp::default();
        let (start, end) = match cause {
            GapCause::BeforeStart => (beginning, made.max(past.since)),
            // What a message that nobody has would have named is not known.
            GapCause::Unavailable => (past.since.max(beginning), made.max(past.joined_at)),
            GapCause::OtherKey | GapCause::TooOld => (past.since.max(beginning), made),
        };
        let start = earlier.map_or(start, |index| self.reported.swap_remove(index).end);
        let gap = Gap { start: start.min(end), end, cause };
        self.reported.push(gap.clone());
        Some(gap)
    }
}

/// The time that a Lamport time stands for. It is never earlier than its author's clock was.
pub(super) fn time_of(clock: u64) -> Timestamp {
    Timestamp::default() + Duration::from_millis(clock)
}

//! A channel's settings, with all their defaults.

use core::time::Duration;

use waku_proto::sds::{ChannelId, ParticipantId};
use waku_proto::{ContentTopic, PubsubTopic, Timestamp};

use crate::config::{ConfigError, check_time_to_live};

/// The most of the latest messages that a new message names.
pub(super) const MAX_HISTORY: usize = 64;

/// A cap on both a count and a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Capacity {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

impl Capacity {
    /// Whether a table that holds this much can take one more message, of any size.
    pub(super) fn has_room(self, messages: usize, bytes: usize) -> bool {
        messages < self.messages && bytes < self.bytes
    }

    /// Whether a table that holds this much must drop something.
    pub(super) fn is_exceeded(self, messages: usize, bytes: usize) -> bool {
        messages > self.messages || bytes > self.bytes
    }
}

/// From when on the application wants a channel's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// It has not said, and gets as much as Stores usually keep.
    Retention,
    LookBack(Duration),
    Since(Timestamp),
}

/// Settings for a [`Channel`](super::Channel), which checks them when it is made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Config {
    pub(super) topic: ContentTopic,
    pub(super) name: ChannelId,
    pub(super) pubsub_topic: Option<PubsubTopic>,
    pub(super) participant: Option<ParticipantId>,
    pub(super) start: Start,
    pub(super) max_content: usize,
    pub(super) reports_acknowledgements: bool,
    pub(super) reports_arriving: bool,
    pub(super) is_listen_only: bool,
    pub(super) history: usize,
    pub(super) time_to_live: Duration,
    pub(super) give_up: Duration,
    pub(super) resend_wait: Duration,
    pub(super) answer_wait: Duration,
    pub(super) sync_interval: Duration,
    pub(super) outbox: Capacity,
    pub(super) inbox: Capacity,
    pub(super) backlog: Capacity,
    pub(super) log: Capacity,
}

impl Config {
    /// The defaults, for the channel `name` on `topic`.
    pub fn new(topic: ContentTopic, name: ChannelId) -> Self {
        Self {
            topic,
            name,
            pubsub_topic: None,
            participant: None,
            start: Start::Retention,
            max_content: 16 << 20,
            reports_acknowledgements: false,
            reports_arriving: false,
            is_listen_only: false,
            history: 20,
            time_to_live: Duration::from_secs(300),
            give_up: Duration::from_secs(120),
            resend_wait: Duration::from_secs(5),
            answer_wait: Duration::from_secs(1),
            sync_interval: Duration::from_secs(30),
            outbox: Capacity { messages: 1024, bytes: 4 << 20 },
            inbox: Capacity { messages: 4096, bytes: 16 << 20 },
            backlog: Capacity { messages: 4096, bytes: 32 << 20 },
            log: Capacity { messages: 10_000, bytes: 64 << 20 },
        }
    }

    /// The content topic that carries the channel.
    pub fn topic(&self) -> &ContentTopic {
        &self.topic
    }

    /// The name that tells this channel from others on the same content topic.
    pub fn name(&self) -> &ChannelId {
        &self.name
    }

    /// Names the [`Shard`](waku_proto::Shard) or raw pubsub topic that carries the channel. By
    /// default the client's network chooses it from the content topic.
    pub fn pubsub_topic(self, topic: impl Into<PubsubTopic>) -> Self {
        Self { pubsub_topic: Some(topic.into()), ..self }
    }

    /// Our id in the channel. No two participants may share one. Default: the one in storage, or
    /// else one that is made from the seed and the time.
    pub fn participant(self, id: ParticipantId) -> Self {
        Self { participant: Some(id), ..self }
    }

    /// How far back the first join reads the Stores, up to a year. With zero, only new messages are
    /// delivered. A channel that storage has kept goes on from where it was. Default: 48 hours.
    pub fn look_back(self, time: Duration) -> Self {
        Self { start: Start::LookBack(time), ..self }
    }

    /// As [`Self::look_back`], with the start given as a time.
    pub fn since(self, time: Timestamp) -> Self {
        Self { start: Start::Since(time), ..self }
    }

    /// The longest content that is sent or received. What does not fit in one Waku message is split
    /// into at most 255. 1 byte to 32 MiB, default 16 MiB.
    pub fn max_content_len(self, bytes: usize) -> Self {
        Self { max_content: bytes, ..self }
    }

    /// Whether the channel yields an [`Item::Acknowledged`](super::Item::Acknowledged) when a
    /// participant is first seen to have a message of ours, however late. Default: off.
    pub fn report_acknowledgements(self, on: bool) -> Self {
        Self { reports_acknowledgements: on, ..self }
    }

    /// Whether the channel yields an [`Item::Arriving`](super::Item::Arriving) for each part of a
    /// large message. Default: off.
    pub fn report_arriving(self, on: bool) -> Self {
        Self { reports_arriving: on, ..self }
    }

    /// Whether the channel publishes nothing at all, as for an archive. It then acknowledges
    /// nothing, and can get missing messages only from Stores. Default: off.
    pub fn listen_only(self, on: bool) -> Self {
        Self { is_listen_only: on, ..self }
    }

    /// How many of the latest messages each new message names in its history. It also names those
    /// that no message has named yet. With more, a long run of lost messages is noticed sooner.
    /// 1 to 64, default 20; each takes about 140 bytes.
    pub fn history(self, entries: usize) -> Self {
        Self { history: entries, ..self }
    }

    /// How long a send waits for another participant to acknowledge it: 1 ms to 30 days, default
    /// 5 minutes.
    pub fn time_to_live(self, time: Duration) -> Self {
        Self { time_to_live: time, ..self }
    }

    /// How long a missing message is asked for, and holds up those after it, before it is reported
    /// as lost. Time without a connection does not count. 1 ms to a day, default 2 minutes.
    pub fn give_up(self, time: Duration) -> Self {
        Self { give_up: time, ..self }
    }

    /// The longest wait for an acknowledgement before a message is sent again, unless a Store has
    /// it. It doubles up to six times this. Keep it well above the others' [`Self::answer_wait`]. 1 ms to a day, default 5 s.
    pub fn resend_wait(self, time: Duration) -> Self {
        Self { resend_wait: time, ..self }
    }

    /// Acknowledgements, fetches and repairs each wait a random part of this time, so that one
    /// participant answers first and the others need not. Raise it for hundreds of participants.
    /// 1 ms to a day, default 1 s.
    pub fn answer_wait(self, time: Duration) -> Self {
        Self { answer_wait: time, ..self }
    }

    /// The longest time from a message to a sync message that names it. Ours is put off whenever
    /// another participant has done that. In a quiet channel the time grows to 240 times this.
    /// 1 ms to a day, default 30 s.
    pub fn sync_interval(self, time: Duration) -> Self {
        Self { sync_interval: time, ..self }
    }

    /// How far sending may run ahead of the oldest send that has no outcome and that no Store is
    /// known to have. Large messages are counted apart. Keep it below the others'
    /// [`Self::backlog_capacity`]. Default: 1,024 messages and 4 MiB of content.
    pub fn outbox_capacity(self, messages: usize, bytes: usize) -> Self {
        Self { outbox: Capacity { messages, bytes }, ..self }
    }

    /// How much may wait for the application before the channel takes no more. Default: 4,096 items
    /// and 16 MiB of content.
    pub fn inbox_capacity(self, items: usize, bytes: usize) -> Self {
        Self { inbox: Capacity { messages: items, bytes }, ..self }
    }

    /// How much may wait for missing messages, and how many may be missing. Beyond that, those that
    /// have been missed longest are reported as lost. Default: 4,096 messages and 32 MiB of memory.
    pub fn backlog_capacity(self, messages: usize, bytes: usize) -> Self {
        Self { backlog: Capacity { messages, bytes }, ..self }
    }

    /// How many ids the log holds, at least 256, and how much memory the messages may take that it
    /// keeps in full, both as contents and as sealed payloads. Default: 10,000 and 64 MiB.
    pub fn log_capacity(self, ids: usize, bytes: usize) -> Self {
        Self { log: Capacity { messages: ids, bytes }, ..self }
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        const LARGE: u64 = 1 << 30;
        const DAY_MS: u64 = 24 * 3600 * 1000;
        for (name, value, allowed) in [
            ("history", self.history, 1..=MAX_HISTORY as u64),
            ("max_content_len", self.max_content, 1..=32 << 20),
            ("outbox_capacity in messages", self.outbox.messages, 1..=LARGE),
            ("outbox_capacity in bytes", self.outbox.bytes, 1..=LARGE),
            ("inbox_capacity in items", self.inbox.messages, 1..=LARGE),
            ("inbox_capacity in bytes", self.inbox.bytes, 1..=LARGE),
            ("backlog_capacity in messages", self.backlog.messages, 1..=LARGE),
            ("backlog_capacity in bytes", self.backlog.bytes, 1..=LARGE),
            // js-waku names its latest 200, which must not seem to be missing.
            ("log_capacity in ids", self.log.messages, 256..=LARGE),
            ("log_capacity in bytes", self.log.bytes, 0..=LARGE),
        ] {
            ConfigError::check(name, value as u64, allowed)?;
        }
        for (name, time) in [
            ("give_up in ms", self.give_up),
            ("resend_wait in ms", self.resend_wait),
            ("answer_wait in ms", self.answer_wait),
            ("sync_interval in ms", self.sync_interval),
        ] {
            ConfigError::check(name, time.as_millis().try_into().unwrap_or(u64::MAX), 1..=DAY_MS)?;
        }
        check_time_to_live(self.time_to_live)
    }
}

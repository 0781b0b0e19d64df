//! What a channel yields, and what its log holds.

use std::time::SystemTime;

use waku_adapter_smol::channel;

use crate::convert::{system_time, texts};

/// A message of a channel, or a notice about messages.
#[derive(uniffi::Enum)]
pub(crate) enum ChannelItem {
    /// A message, after all that its author had seen.
    Message { message: ChannelMessage },
    /// This message could not be had. If it turns up later, it is delivered then.
    Lost { id: String, sender: Option<String> },
    /// The messages of this time have been passed over.
    Gap { start: SystemTime, end: SystemTime, cause: ChannelGapCause },
    /// A further participant has our message.
    Acknowledged { id: String, participant: String },
    /// This many parts of a large message have arrived.
    Arriving { id: String, sender: String, received: u32, total: u32 },
}

/// A message of another participant.
#[derive(uniffi::Record)]
pub(crate) struct ChannelMessage {
    content: Vec<u8>,
    /// The id, which is the same for every participant.
    id: String,
    /// The id that its author claims. Only `signer` proves anything.
    sender: String,
    /// Its Lamport time. An ephemeral message has none.
    clock: Option<u64>,
    /// The public key that has signed it, in hex.
    signer: Option<String>,
    /// Whether it came from a Store, and not live.
    recovered: bool,
}

/// Why a channel has passed over some messages.
#[derive(uniffi::Enum)]
pub(crate) enum ChannelGapCause {
    /// They are from before the time at which we started to read.
    BeforeStart,
    /// They are under a key that we lack.
    OtherKey,
    /// They are from before our first join, and no Store or participant gives them.
    Unavailable,
    /// They are older than all that the log holds.
    TooOld,
    Other,
}

/// One message in a channel's log.
#[derive(uniffi::Record)]
pub(crate) struct LogEntry {
    id: String,
    sender: String,
    /// Its Lamport time.
    clock: u64,
    /// Its content, unless the log has had to forget that.
    content: Option<Vec<u8>>,
    /// The participants that are known to have it, if it is ours and they are reported.
    acknowledged_by: Vec<String>,
}

impl From<channel::LogEntry> for LogEntry {
    fn from(entry: channel::LogEntry) -> Self {
        Self {
            id: entry.id.to_string(),
            sender: entry.sender.to_string(),
            clock: entry.clock,
            content: entry.content.map(Vec::from),
            acknowledged_by: texts(&entry.acknowledged_by),
        }
    }
}

/// Returns `None` for a kind of item that the bindings do not ask for.
pub(super) fn convert(item: channel::Item) -> Option<ChannelItem> {
    Some(match item {
        channel::Item::Message(received) => ChannelItem::Message { message: message(&received) },
        channel::Item::Lost(lost) => ChannelItem::Lost {
            id: lost.id.to_string(),
            sender: lost.sender.map(|sender| sender.to_string()),
        },
        channel::Item::Gap(gap) => ChannelItem::Gap {
            start: system_time(gap.start),
            end: system_time(gap.end),
            cause: gap_cause(gap.cause),
        },
        channel::Item::Acknowledged(notice) => ChannelItem::Acknowledged {
            id: notice.id.to_string(),
            participant: notice.by.to_string(),
        },
        channel::Item::Arriving(notice) => ChannelItem::Arriving {
            id: notice.id.to_string(),
            sender: notice.sender.to_string(),
            received: notice.received as u32,
            total: notice.total as u32,
        },
        _ => return None,
    })
}

fn message(received: &channel::Received) -> ChannelMessage {
    ChannelMessage {
        content: received.content().to_vec(),
        id: received.id().to_string(),
        sender: received.sender().to_string(),
        clock: received.clock(),
        signer: received.signer().map(ToString::to_string),
        recovered: received.is_recovered(),
    }
}

fn gap_cause(cause: channel::GapCause) -> ChannelGapCause {
    match cause {
        channel::GapCause::BeforeStart => ChannelGapCause::BeforeStart,
        channel::GapCause::OtherKey => ChannelGapCause::OtherKey,
        channel::GapCause::Unavailable => ChannelGapCause::Unavailable,
        channel::GapCause::TooOld => ChannelGapCause::TooOld,
        _ => ChannelGapCause::Other,
    }
}

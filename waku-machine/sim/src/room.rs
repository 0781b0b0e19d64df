//! The *room*: one channel that the simulator runs itself, and whose promises the oracle checks.

mod cipher;

use std::time::Duration;

use waku_machine::channel::Config;
use waku_machine::proto::{Bytes, ContentTopic};

pub(crate) use self::cipher::{ToyCipher, unseal};
use crate::names::{secs, topic};

/// The outbox, inbox and backlog of a [cramped](Membership::is_cramped) member hold this many messages.
pub(crate) const CRAMPED_CAPACITY: usize = 8;
/// The same three never hold more bytes than this, which no random run reaches.
pub(crate) const BYTE_CAPACITY: usize = 4 << 20;

/// What an application does in the room, which is the one channel whose promises the oracle checks.
/// See [`World::call_in_room`](crate::World::call_in_room).
///
/// A key is a letter. The cipher of a capital letter names its key, and that of a small one does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoomCall {
    /// Joins the room, now and after each restart.
    Join(Membership),
    /// Sends messages.
    Send {
        /// How many messages are sent at once.
        count: usize,
        /// How many bytes each has.
        size: usize,
    },
    /// Sends an ephemeral message.
    SendEphemeral,
    /// Cancels the send that is this many before the client's latest.
    Cancel(usize),
    /// Changes to this key, and keeps the earlier ones.
    ChangeKey(char),
    /// The same, but the next restart has only this key.
    ReplaceKey(char),
    /// Leaves the room.
    Leave,
    /// Leaves the room, and deletes what storage holds of it.
    Forget,
}

/// The settings with which a client joins the room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// The keys, with the current one last. There must be at least one.
    pub keys: &'static str,
    /// How far back the first join reads, if that is not the default.
    pub look_back: Option<Duration>,
    /// How long a send waits for an acknowledgement.
    pub time_to_live: Duration,
    /// Whether its tables hold only a few messages. If not, it reports late acknowledgements.
    pub is_cramped: bool,
}

impl Membership {
    /// The default settings of a channel, with these keys.
    pub fn new(keys: &'static str) -> Self {
        Self { keys, look_back: None, time_to_live: secs(300), is_cramped: false }
    }

    /// How many messages its outbox, its inbox and its backlog each hold.
    pub(crate) fn capacity(&self) -> usize {
        if self.is_cramped { CRAMPED_CAPACITY } else { 1024 }
    }

    pub(crate) fn to_config(self) -> Config {
        let config = Config::new(room_topic(), "room".parse().expect("it is short"))
            .time_to_live(self.time_to_live)
            .report_acknowledgements(!self.is_cramped)
            .outbox_capacity(self.capacity(), BYTE_CAPACITY)
            .inbox_capacity(self.capacity(), BYTE_CAPACITY)
            .backlog_capacity(self.capacity(), BYTE_CAPACITY);
        match self.look_back {
            Some(time) => config.look_back(time),
            None => config,
        }
    }
}

pub(crate) fn room_topic() -> ContentTopic {
    topic("/toychat/2/room/proto")
}

/// Content that starts with `label`. The label fills it, so that no two messages have a piece in
/// common, and pieces that are joined in the wrong order show.
pub(crate) fn content(label: &str, size: usize) -> Bytes {
    let mut content = format!("{label} ").repeat(size / (label.len() + 1) + 1).into_bytes();
    content.truncate(size.max(label.len()));
    content.into()
}

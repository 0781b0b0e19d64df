//! Checks the promises of a channel, in the [room](crate::room). These are promises between clients,
//! so one oracle serves the whole world.
//!
//! This module keeps the records. [`sends`] checks outcomes, [`deliveries`] what a member is given,
//! [`wire`] what it publishes, and [`settling`] its tables and its state at the end of a run.

mod deliveries;
mod sends;
mod settling;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use waku_machine::channel::{Gap, MessageId, ParticipantId};
use waku_machine::proto::{Bytes, Timestamp};

use self::sends::SendState;
pub(crate) use self::settling::ROOM_IDLE_PERIOD;
use self::wire::Uploads;
use super::{CheckResult, Exit, View};
use crate::env;
use crate::names::{ClientId, secs};
use crate::room::Membership;

/// How far back a first join reads by default.
const DEFAULT_LOOK_BACK: Duration = secs(48 * 3600);

/// The names under which a [`Summary`](crate::Summary) counts what has happened in the room.
pub(crate) const ROOM_PATHS: [&str; 7] = [
    "channel_deliveries",
    "channel_large_deliveries",
    "channel_losses",
    "channel_gaps",
    "channel_withdrawals",
    "channel_resumed_sends",
    "channel_repairs",
];

/// One message that an application has sent.
#[derive(Debug)]
struct Message {
    author: ParticipantId,
    content: Bytes,
    /// The key that was current at its send.
    key: char,
    /// What its author's clock read then.
    written_at: Timestamp,
    /// Its Lamport time, once it has been seen on the wire.
    clock: Option<u64>,
    /// The messages that must be delivered before it.
    earlier: BTreeSet<MessageId>,
    /// The messages that its history names.
    named: Vec<MessageId>,
    /// The payload of each piece that has been handed to a client, by the id of the piece.
    pieces: BTreeMap<MessageId, Bytes>,
    state: SendState,
}

/// A violation names a message by the label with which its content starts.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.content.split(|byte| *byte == b' ').next().unwrap_or_default();
        write!(f, "\"{}\"", label.escape_ascii())
    }
}

#[derive(Debug)]
struct Ephemeral {
    author: ParticipantId,
    key: char,
}

/// One participant id. With storage it outlasts restarts, and leaving.
#[derive(Debug)]
struct Participant {
    membership: Membership,
    /// The keys of its latest join, with the current one last.
    keys: Vec<char>,
    /// The time before which it wants nothing.
    since: Timestamp,
    /// The pieces that its client has handed it, and for which it had the key.
    opened: BTreeSet<MessageId>,
    /// The messages that are named by anything that its client has handed it.
    heard_of: BTreeSet<MessageId>,
    /// The messages of which their authors have been told that it has them.
    acknowledged: BTreeSet<MessageId>,
    delivered: BTreeSet<MessageId>,
    /// The delivered messages whose acknowledgement by the application is in no batch yet.
    unsaved: Vec<MessageId>,
    /// Those whose acknowledgement is in the batch that is being written.
    being_saved: Vec<MessageId>,
    /// Those whose acknowledgement never reached the disk.
    may_repeat: BTreeSet<MessageId>,
    lost: BTreeSet<MessageId>,
    gaps: Vec<Gap>,
    syncs: Vec<SyncMessage>,
}

#[derive(Debug)]
struct SyncMessage {
    /// When it was handed to the client.
    at: Duration,
    /// The pieces that it asks the others for.
    requests: Vec<MessageId>,
}

#[derive(Debug, Default)]
pub(crate) struct RoomOracle {
    messages: BTreeMap<MessageId, Message>,
    /// The ephemeral messages, by their contents.
    ephemerals: BTreeMap<Bytes, Ephemeral>,
    participants: BTreeMap<ParticipantId, Participant>,
    /// Every participant that each client has been, with the latest last.
    identities: BTreeMap<ClientId, Vec<ParticipantId>>,
    /// The clients that are in the room now.
    present: BTreeSet<ClientId>,
    /// What each client has done with each piece.
    uploads: BTreeMap<(ClientId, MessageId), Uploads>,
    /// When any member handed a piece of a message to its client.
    uploaded_at: Vec<Duration>,
    /// How often each of [`ROOM_PATHS`] has been taken.
    pub(crate) paths: BTreeMap<&'static str, u64>,
}

/// What the application and its process do.
impl RoomOracle {
    /// The client has joined as `me`, and has taken up the `resumed` sends from storage.
    pub(crate) fn joined(
        &mut self,
        view: View,
        me: ParticipantId,
        membership: Membership,
        keys: Vec<char>,
        resumed: &[MessageId],
    ) -> CheckResult {
        // A clock that is behind does not make a member want more of the past than it has asked for.
        let joined_at = view.wall.max(env::wall(view.now()));
        let since = joined_at - membership.look_back.unwrap_or(DEFAULT_LOOK_BACK);
        let participant = self.participants.entry(me.clone()).or_insert_with(|| Participant {
            membership,
            keys: Vec::new(),
            since,
            opened: BTreeSet::new(),
            heard_of: BTreeSet::new(),
            acknowledged: BTreeSet::new(),
            delivered: BTreeSet::new(),
            unsaved: Vec::new(),
            being_saved: Vec::new(),
            may_repeat: BTreeSet::new(),
            lost: BTreeSet::new(),
            gaps: Vec::new(),
            syncs: Vec::new(),
        });
        participant.membership = membership;
        participant.keys = keys;
        self.identities.entry(view.client).or_default().push(me.clone());
        self.present.insert(view.client);
        self.check_resumed(view, &me, resumed)
    }

    pub(crate) fn changed_key(&mut self, view: View, key: char) {
        self.member_mut(view).keys.push(key);
    }

    pub(crate) fn left(&mut self, view: View) {
        self.present.remove(&view.client);
    }

    /// The channel saves nothing more. Its records come back if a crash precedes their deletion.
    pub(crate) fn forgot(&mut self, view: View) {
        let member = self.member_mut(view);
        member.may_repeat.extend(member.unsaved.drain(..));
        let me = self.me(view).clone();
        for message in self.messages.values_mut().filter(|message| message.author == me) {
            message.state.is_forgotten = true;
        }
    }

    /// The endpoint has given storage a batch with all its changes.
    pub(crate) fn began_saving(&mut self, view: View) {
        self.for_each_identity(view, |it| it.being_saved.append(&mut it.unsaved));
    }

    /// The disk has that batch.
    pub(crate) fn saved(&mut self, view: View) {
        self.for_each_identity(view, |it| it.being_saved.clear());
    }

    /// The process has ended. `log` is what its channel's log held, if it was in the room.
    pub(crate) fn exited(&mut self, view: View, exit: Exit, log: Option<Vec<MessageId>>) {
        self.for_each_identity(view, |it| {
            it.may_repeat.extend(it.unsaved.drain(..).chain(it.being_saved.drain(..)));
        });
        self.present.remove(&view.client);
        match exit {
            Exit::Clean => self.note_clean_exit(view),
            Exit::Abrupt => self.note_crash(view, log),
        }
    }
}

/// Finding records.
impl RoomOracle {
    /// The id under which the client has last joined.
    fn me(&self, view: View) -> &ParticipantId {
        self.identities[&view.client].last().expect("it has joined")
    }

    fn member(&self, view: View) -> &Participant {
        &self.participants[self.me(view)]
    }

    fn member_mut(&mut self, view: View) -> &mut Participant {
        let me = self.me(view).clone();
        self.participants.get_mut(&me).expect("it has joined")
    }

    fn for_each_identity(&mut self, view: View, mut change: impl FnMut(&mut Participant)) {
        for id in self.identities.get(&view.client).into_iter().flatten() {
            change(self.participants.get_mut(id).expect("it has joined"));
        }
    }

    fn count(&mut self, path: &'static str) {
        *self.paths.entry(path).or_default() += 1;
    }
}

impl Participant {
    fn current_key(&self) -> char {
        *self.keys.last().expect("a keyring is never empty")
    }
}

/// How many pieces a message has. The id of a large one ends in `+` and that number.
fn piece_count(id: &MessageId) -> usize {
    id.as_str().split_once('+').and_then(|(_, count)| count.parse().ok()).unwrap_or(1)
}

/// The message to which a piece belongs. The id of a part adds `/` and its index.
fn message_of(piece: &MessageId) -> MessageId {
    let whole = piece.as_str().split_once('/').and_then(|(whole, _)| whole.parse().ok());
    whole.unwrap_or_else(|| piece.clone())
}

//! Plays the application's part in the [room](crate::room), and shows the oracle what comes of it.

use std::collections::BTreeSet;

use waku_machine::channel::{Channel, Item, Keyring, MessageId, Progress};
use waku_machine::endpoint::{ChannelKey, JoinError};

use super::lifecycle::Disk;
use super::{Device, Session};
use crate::env::Outside;
use crate::oracle::{CheckResult, Exit, RoomOracle, View, ensure, fail};
use crate::room::{Membership, RoomCall, ToyCipher, content};

/// The size of an ephemeral message.
const EPHEMERAL_LEN: usize = 20;

/// What the application knows of the room.
#[derive(Debug, Default)]
pub(super) struct Room {
    /// The settings with which it joins after a restart, unless it has left.
    membership: Option<Membership>,
    /// The keys with which it does so.
    keys: Vec<char>,
    /// The channel, while the present process is in the room.
    joined: Option<ChannelKey>,
    /// Every channel that the present process has joined for the room.
    channels: BTreeSet<ChannelKey>,
    sent: Vec<MessageId>,
    /// How many contents have been made. Each gets the next number.
    content_count: usize,
    /// The present process has forgotten the room, and has not joined it since.
    is_forgotten: bool,
}

impl Room {
    /// Whether `key` is that of a channel which the application has left, and so no longer reads.
    pub(super) fn has_left(&self, key: ChannelKey) -> bool {
        self.joined != Some(key) && self.channels.contains(&key)
    }
}

/// The application's calls.
impl Device {
    pub(crate) fn call_in_room(&mut self, out: &mut Outside, call: RoomCall) {
        match call {
            RoomCall::ChangeKey(key) => self.room.keys.push(key),
            RoomCall::ReplaceKey(key) => self.room.keys = vec![key],
            _ => {}
        }
        if !self.is_running() {
            return;
        }
        let Some(channel) = self.room.joined else {
            if let RoomCall::Join(membership) = call {
                self.room.keys = membership.keys.chars().collect();
                self.join_room(out, membership);
            }
            return;
        };
        match call {
            RoomCall::Join(_) => {}
            RoomCall::Send { count, size } => {
                for _ in 0..count {
                    self.send_in_room(out, channel, size);
                }
            }
            RoomCall::SendEphemeral => {
                let content = content(&self.next_label(), EPHEMERAL_LEN);
                if Session::for_test(self, out).send_ephemeral(channel, content.clone()).is_ok() {
                    self.tell_room(out, |oracle, view| oracle.sent_ephemeral(view, content));
                }
            }
            RoomCall::Cancel(back) => {
                if let Some(id) = self.room.sent.iter().nth_back(back).cloned() {
                    Session::for_test(self, out).cancel_in_channel(channel, &id);
                }
            }
            RoomCall::ChangeKey(key) | RoomCall::ReplaceKey(key) => {
                let changed = Session::for_test(self, out).change_cipher(channel, ToyCipher(key));
                changed.expect("the toy cipher fits every network");
                self.tell_room(out, |oracle, view| oracle.changed_key(view, key));
            }
            RoomCall::Leave | RoomCall::Forget => {
                self.room.membership = None;
                self.room.joined = None;
                self.room.is_forgotten = call == RoomCall::Forget;
                if self.room.is_forgotten {
                    self.tell_room(out, RoomOracle::forgot);
                    Session::for_test(self, out).forget(channel);
                } else {
                    Session::for_test(self, out).leave(channel);
                }
                self.tell_room(out, RoomOracle::left);
            }
        }
    }

    /// Joins again after a restart, if the previous process was in the room.
    pub(super) fn rejoin_room(&mut self, out: &mut Outside) {
        if let Some(membership) = self.room.membership {
            self.join_room(out, membership);
        }
    }

    fn join_room(&mut self, out: &mut Outside, membership: Membership) {
        let keys = self.room.keys.clone();
        let first = Keyring::new(ToyCipher(keys[0]));
        let keyring = keys[1..].iter().fold(first, |ring, key| ring.then(ToyCipher(*key)));
        let key = match Session::for_test(self, out).join(membership.to_config(), keyring) {
            Ok(key) => key,
            // Storage has yet to be given the last changes of the channel that was left.
            Err(JoinError::InUse) => return,
            Err(error) => return self.check(out, |_, _| fail!(Sound, "cannot join: {error}")),
        };
        self.room.membership = Some(membership);
        self.room.joined = Some(key);
        self.room.is_forgotten = false;
        let Some(channel) = self.room_channel() else { return };
        let me = channel.participant().clone();
        let resumed: Vec<_> = channel.pending_sends().cloned().collect();
        self.room.channels.insert(key);
        out.room.get_or_insert_default();
        self.check_room(out, |oracle, view| oracle.joined(view, me, membership, keys, &resumed));
    }

    fn send_in_room(&mut self, out: &mut Outside, channel: ChannelKey, size: usize) {
        let content = content(&self.next_label(), size);
        let log = self.room_log();
        let sent = Session::for_test(self, out).send_in_channel(channel, content.clone());
        let Ok(id) = sent else { return };
        self.room.sent.push(id.clone());
        self.check_room(out, |oracle, view| oracle.sent(view, id, content, log));
    }

    fn next_label(&mut self) -> String {
        self.room.content_count += 1;
        format!("{}#{}", self.id, self.room.content_count)
    }

    fn room_channel(&self) -> Option<&Channel> {
        self.process.as_ref()?.endpoint.channel(self.room.joined?)
    }

    fn room_log(&self) -> Vec<MessageId> {
        let log = self.room_channel().map(Channel::log).unwrap_or_default();
        log.into_iter().map(|(_, id)| id.clone()).collect()
    }
}

/// What the oracle is shown.
impl Device {
    pub(super) fn observe_room_item(&mut self, out: &mut Outside, key: ChannelKey, item: &Item) {
        if self.room.joined == Some(key) {
            self.check_room(out, |oracle, view| oracle.yielded(view, item));
        }
    }

    pub(super) fn observe_room_progress(
        &mut self,
        out: &mut Outside,
        key: ChannelKey,
        id: &MessageId,
        progress: &Progress,
    ) {
        if self.room.channels.contains(&key) {
            self.check_room(out, |oracle, _| oracle.progress(id, progress));
        }
    }

    /// To be called while the process still exists.
    pub(super) fn observe_room_exit(&mut self, out: &mut Outside, how: Exit) {
        let log = self.room_channel().is_some().then(|| self.room_log());
        self.tell_room(out, |oracle, view| oracle.exited(view, how, log));
        self.room.joined = None;
        self.room.channels.clear();
        self.room.is_forgotten = false;
    }

    /// To be called when the endpoint has nothing left to report or to save.
    pub(super) fn check_room_after_drain(&mut self, out: &mut Outside) {
        if let Some(stats) = self.room_channel().map(Channel::stats) {
            self.check_room(out, |oracle, view| oracle.check_caps(view, &stats));
        }
        if self.room.is_forgotten
            && let Some(left) = self.disk.as_ref().and_then(Disk::channel_records_when_idle)
        {
            self.check(out, |_, _| {
                ensure!(left == 0, Forgotten, "keeps {left} records of a forgotten channel");
                Ok(())
            });
        }
    }

    /// The checks for a room that has long been idle.
    pub(crate) fn finish_room(&mut self, out: &mut Outside) {
        if let Some(stats) = self.room_channel().map(Channel::stats) {
            self.check_room(out, |oracle, view| oracle.finish(view, &stats));
        }
    }

    pub(super) fn tell_room(
        &mut self,
        out: &mut Outside,
        tell: impl FnOnce(&mut RoomOracle, View),
    ) {
        self.check_room(out, |oracle, view| {
            tell(oracle, view);
            Ok(())
        });
    }

    /// Does nothing until some client has joined the room.
    pub(super) fn check_room(
        &mut self,
        out: &mut Outside,
        check: impl FnOnce(&mut RoomOracle, View) -> CheckResult,
    ) {
        let Some(mut oracle) = out.room.take() else { return };
        self.check(out, |_, view| check(&mut oracle, view));
        out.room = Some(oracle);
    }
}

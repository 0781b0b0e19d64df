//! One channel of an endpoint, from when it is joined until nothing of it is left.

use alloc::collections::VecDeque;

use super::{ChannelKey, CipherOutput, CipherTask, Update};
use crate::channel::bridge::Bridge;
use crate::channel::{Batch, Carrier, Item};
use crate::{Instant, Now};

/// How far a channel is on its way to being dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The application has its key, whether or not it has left.
    InUse,
    /// The application has removed it, and storage has yet to be given its last changes.
    Removed,
    /// It saves nothing more, so the channel can be joined again. It stays only to finish its
    /// sends.
    Released,
}

#[derive(Debug)]
pub(super) struct JoinedChannel {
    pub(super) bridge: Bridge,
    stage: Stage,
    /// A cipher task has been handed out, and its output has not come back.
    is_waiting_for_cipher: bool,
    /// The application has found no item, and has not been told of one since.
    is_reader_waiting: bool,
}

impl JoinedChannel {
    pub(super) fn new(bridge: Bridge) -> Self {
        Self { bridge, stage: Stage::InUse, is_waiting_for_cipher: false, is_reader_waiting: false }
    }

    pub(super) fn drive(&mut self, now: Now, client: &mut impl Carrier) -> Option<CipherTask> {
        if self.is_waiting_for_cipher {
            return None;
        }
        let task = self.bridge.drive(now, client);
        self.is_waiting_for_cipher = task.is_some();
        task
    }

    pub(super) fn handle_cipher_output(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        output: CipherOutput,
    ) {
        self.is_waiting_for_cipher = false;
        self.bridge.handle_cipher_output(now, client, output);
    }

    pub(super) fn is_waiting_for_cipher(&self) -> bool {
        self.is_waiting_for_cipher
    }

    /// While it waits for its cipher it cannot act on a deadline, so it has none.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        if self.is_waiting_for_cipher { None } else { self.bridge.poll_timeout() }
    }

    pub(super) fn poll_received(&mut self) -> Option<Item> {
        let item = self.bridge.channel.poll_received();
        self.is_reader_waiting = item.is_none() && self.bridge.subscription().is_some();
        item
    }

    /// Adds all that the application should be told to `updates`.
    pub(super) fn report(&mut self, key: ChannelKey, updates: &mut VecDeque<Update>) {
        while let Some((id, progress)) = self.bridge.channel.poll_progress() {
            updates.push_back(Update::ChannelProgress(key, id, progress));
        }
        let has_left = self.bridge.subscription().is_none();
        if self.is_reader_waiting && (has_left || self.bridge.channel.has_items()) {
            self.is_reader_waiting = false;
            updates.push_back(Update::ChannelReadable(key));
        }
    }

    pub(super) fn remove(&mut self, now: Now, client: &mut impl Carrier) {
        self.bridge.leave(now, client);
        if self.stage == Stage::InUse {
            let has_changes = self.bridge.channel.has_changes();
            self.stage = if has_changes { Stage::Removed } else { Stage::Released };
        }
    }

    /// The channel's next batch. That of a removed channel is its last. Call this only while
    /// storage is idle.
    pub(super) fn poll_save(&mut self) -> Option<Batch> {
        match self.stage {
            Stage::InUse => {}
            Stage::Removed => self.stage = Stage::Released,
            Stage::Released => return None,
        }
        self.bridge.channel.poll_save()
    }

    pub(super) fn is_released(&self) -> bool {
        self.stage == Stage::Released
    }

    /// Whether it can be dropped. Ask only after [`Self::drive`], which starts the last send.
    pub(super) fn is_finished(&self) -> bool {
        self.is_released() && !self.is_waiting_for_cipher && !self.bridge.has_sends()
    }
}

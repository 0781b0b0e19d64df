//! One channel of an endpoint, from when it is joined until nothing of it is left.

use alloc::collections::VecDeque;

use super::{ChannelKey, CipherOutput, CipherTask, Update};
use crate::channel::bridge::Bridge;
use crate::channel::{Batch, Carrier, CatchUp, Item};
use crate::{Instant, Now};

/// How far a channel is on its way to being dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The application has its key, whether or not it has left.
    InUse,
    /// The application has had its records deleted, and still has its key.
    Forgotten,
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
    /// What the application was last told.
    catch_up: CatchUp,
}

impl JoinedChannel {
    pub(super) fn new(bridge: Bridge) -> Self {
        Self {
            bridge,
            stage: Stage::InUse,
            is_waiting_for_cipher: false,
            is_reader_waiting: false,
            catch_up: CatchUp::Reading,
        }
    }

    /// `shutdown_at` is the end of the grace, if the endpoint is shutting down. The channel is then
    /// left as soon as its sends need nothing more.
    pub(super) fn drive(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        shutdown_at: Option<Instant>,
    ) -> Option<CipherTask> {
        if shutdown_at.is_some_and(|end| end <= now.mono) {
            self.bridge.leave(now, client);
        }
        if self.is_waiting_for_cipher {
            return None;
        }
        let mut task = self.bridge.drive(now, client);
        if shutdown_at.is_some() && !self.has_left() && self.bridge.channel.is_drained() {
            self.bridge.leave(now, client);
            task = task.or_else(|| self.bridge.drive(now, client));
        }
        self.is_waiting_for_cipher = task.is_some();
        task
    }

    pub(super) fn has_left(&self) -> bool {
        self.bridge.subscription().is_none()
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

    /// Whether it is reading its past, decrypting a message, or searching for one that is missing.
    pub(super) fn is_catching_up(&self) -> bool {
        self.catch_up != CatchUp::Done
            || self.is_waiting_for_cipher
            || self.bridge.channel.is_missing_any()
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
        self.is_reader_waiting = item.is_none() && !self.has_left();
        item
    }

    /// Adds all that the application should be told to `updates`.
    pub(super) fn report(&mut self, key: ChannelKey, updates: &mut VecDeque<Update>) {
        while let Some((id, progress)) = self.bridge.channel.poll_progress() {
            updates.push_back(Update::ChannelProgress(key, id, progress));
        }
        if self.catch_up != self.bridge.catch_up() {
            self.catch_up = self.bridge.catch_up();
            updates.push_back(Update::ChannelCatchUp(key, self.catch_up));
        }
        if self.is_reader_waiting && (self.has_left() || self.bridge.channel.has_items()) {
            self.is_reader_waiting = false;
            updates.push_back(Update::ChannelReadable(key));
        }
    }

    pub(super) fn remove(&mut self, now: Now, client: &mut impl Carrier) {
        self.bridge.leave(now, client);
        if let Stage::InUse | Stage::Forgotten = self.stage {
            let channel = &self.bridge.channel;
            let has_changes = channel.has_changes() || channel.is_sealing_kept();
            self.stage = if has_changes { Stage::Removed } else { Stage::Released };
        }
    }

    /// Leaves the channel, which saves nothing more. Its records are for the endpoint to delete.
    pub(super) fn forget(&mut self, now: Now, client: &mut impl Carrier) {
        self.bridge.channel.stop_saving();
        self.bridge.leave(now, client);
        self.stage = Stage::Forgotten;
    }

    /// The channel's next batch. That of a removed channel is its last, once its sends are
    /// sealed. Call this only while storage is idle.
    pub(super) fn poll_save(&mut self) -> Option<Batch> {
        match self.stage {
            Stage::InUse => {}
            Stage::Removed if self.bridge.channel.is_sealing_kept() => {}
            Stage::Removed => self.stage = Stage::Released,
            Stage::Forgotten | Stage::Released => return None,
        }
        self.bridge.channel.poll_save()
    }

    /// Whether it saves nothing more, so that the channel can be joined again.
    pub(super) fn is_released(&self) -> bool {
        matches!(self.stage, Stage::Forgotten | Stage::Released)
    }

    /// Whether it can be dropped. Ask only after [`Self::drive`], which starts the last send.
    pub(super) fn is_finished(&self) -> bool {
        self.stage == Stage::Released && !self.is_waiting_for_cipher && !self.bridge.has_sends()
    }
}

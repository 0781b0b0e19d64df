//! The calls by which an application joins, uses and leaves the channels of an endpoint.

use alloc::vec::Vec;

use waku_proto::Bytes;

use super::hooks::WithChannels;
use super::joined::JoinedChannel;
use super::{ChannelCall, ChannelKey, CipherOutput, CipherTask, Endpoint};
use crate::channel::bridge::Bridge;
use crate::channel::{self, CatchUp, Channel, CipherInfo, KeyringInfo, MessageId};
use crate::{ConfigError, Now, SubscribeError, SubscriptionId};

/// Why an [`Endpoint`] could not join a channel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    /// A setting of the channel cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// What storage holds of the channel cannot be used.
    #[error(transparent)]
    Restore(#[from] channel::RestoreError),
    /// The client cannot carry the channel.
    #[error(transparent)]
    Client(#[from] channel::JoinError),
    /// The endpoint is in that channel, or has storage and is in another on the same content topic.
    #[error(
        "the client is already in a channel on that topic: leave it first, or use another topic"
    )]
    InUse,
}

/// Joining channels, and using them. A key whose channel is gone counts as that of an empty channel
/// that has been left.
impl Endpoint {
    /// Joins a channel. With storage, it goes on from where it was left. `seed` is that of
    /// [`Channel::new`], and `keys` describes the [keyring](channel::Keyring) that will run the
    /// channel's tasks.
    pub fn join(
        &mut self,
        now: Now,
        config: channel::Config,
        seed: u64,
        keys: KeyringInfo,
    ) -> Result<ChannelKey, JoinError> {
        if self.shutdown_at.is_some() {
            return Err(channel::JoinError::from(SubscribeError::Closed).into());
        }
        if self.channels.values().any(|joined| self.conflicts(joined, &config)) {
            return Err(JoinError::InUse);
        }
        let mut earlier_copies = Vec::new();
        let mut channel = match &self.channel_records {
            Some(records) => {
                earlier_copies = records.earlier_copies(&config);
                let records = records.of_channel(&config);
                Channel::restore_from(config, seed, now, records, !self.is_saving)?
            }
            None => Channel::new(config, seed, now)?,
        };
        channel.keep_steps(self.wants_steps());
        let bridge = Bridge::join(now, &mut self.client, channel, keys, earlier_copies)?;
        self.hooks = &WithChannels;
        self.last_key = self.last_key.next();
        self.channels.insert(self.last_key, JoinedChannel::new(bridge));
        Ok(self.last_key)
    }

    /// Whether `new` cannot be joined beside `joined`. No channel can be joined twice. Storage also
    /// keeps one position for each content topic, which two channels cannot share.
    fn conflicts(&self, joined: &JoinedChannel, new: &channel::Config) -> bool {
        let old = joined.bridge.channel.config();
        let has_storage = self.channel_records.is_some();
        let is_same_topic = old.topic() == new.topic();
        let is_same_name = old.name() == new.name();
        !joined.is_released() && is_same_topic && (is_same_name || has_storage)
    }

    /// A joined channel, for its log, counters and pending sends. It is `None` once the channel is
    /// gone.
    pub fn channel(&self, key: ChannelKey) -> Option<&Channel> {
        Some(&self.channels.get(&key)?.bridge.channel)
    }

    /// The subscription that carries a channel, or `None` once the channel has been left.
    pub fn subscription(&self, key: ChannelKey) -> Option<SubscriptionId> {
        self.channels.get(&key)?.bridge.subscription()
    }

    /// Queues a message in a channel, as [`Channel::send`] does.
    pub fn send(
        &mut self,
        now: Now,
        key: ChannelKey,
        content: Bytes,
    ) -> Result<MessageId, channel::SendError> {
        let joined = self.channels.get_mut(&key).ok_or(channel::SendError::Closed)?;
        joined.bridge.channel.send(now, content)
    }

    /// Queues an ephemeral message in a channel, as [`Channel::send_ephemeral`] does.
    pub fn send_ephemeral(
        &mut self,
        now: Now,
        key: ChannelKey,
        content: Bytes,
    ) -> Result<(), channel::SendError> {
        let joined = self.channels.get_mut(&key).ok_or(channel::SendError::Closed)?;
        joined.bridge.channel.send_ephemeral(now, content)
    }

    /// Stops a send in a channel, as [`Channel::cancel`] does.
    pub fn cancel(&mut self, now: Now, key: ChannelKey, id: &MessageId) {
        if let Some(joined) = self.channels.get_mut(&key) {
            joined.bridge.channel.cancel(now, id);
        }
    }

    /// Has a channel seal its new messages with a further cipher. If this succeeds,
    /// [push](channel::Keyring::push) that cipher onto the keyring before the next task is run.
    pub fn change_cipher(
        &mut self,
        now: Now,
        key: ChannelKey,
        cipher: CipherInfo,
    ) -> Result<(), JoinError> {
        let joined = self.channels.get_mut(&key).ok_or(SubscribeError::Closed);
        let joined = joined.map_err(channel::JoinError::from)?;
        Ok(joined.bridge.change_cipher(now, &self.client, cipher)?)
    }

    /// How far a channel has got with what was said before it was joined.
    pub fn catch_up(&self, key: ChannelKey) -> Option<CatchUp> {
        Some(self.channels.get(&key)?.bridge.catch_up())
    }

    /// The next item of a channel. After `None`, wait for
    /// [`ChannelReadable`](super::Update::ChannelReadable).
    pub fn poll_received(&mut self, key: ChannelKey) -> Option<channel::Item> {
        self.channels.get_mut(&key)?.poll_received()
    }

    /// Says that the application is done with a channel's items, as [`Channel::acknowledge`] does.
    pub fn acknowledge(&mut self, key: ChannelKey) {
        if let Some(joined) = self.channels.get_mut(&key) {
            joined.bridge.channel.acknowledge();
        }
    }

    /// Ends a channel's sends and its subscription, and sends its last acknowledgement. What it has
    /// delivered can still be read.
    pub fn leave(&mut self, now: Now, key: ChannelKey) {
        if let Some(joined) = self.channels.get_mut(&key) {
            joined.bridge.leave(now, &mut self.client);
        }
    }

    /// Leaves a channel that the application has no more use for. It can be joined again as soon as
    /// [`Self::poll_save`] has taken its last changes, and without storage at once.
    pub fn remove(&mut self, now: Now, key: ChannelKey) {
        if let Some(joined) = self.channels.get_mut(&key) {
            joined.remove(now, &mut self.client);
        }
    }

    /// Leaves a channel, and has the next batch delete all that storage holds of it. Its pending
    /// sends are not kept. Joining it again is a first join. [`Self::remove`] must still follow.
    pub fn forget(&mut self, now: Now, key: ChannelKey) {
        let Some(joined) = self.channels.get_mut(&key).filter(|it| !it.is_released()) else {
            return;
        };
        let config = joined.bridge.channel.config();
        if let Some(subscription) = joined.bridge.subscription() {
            self.client.remove_topic(now, subscription, config.topic().clone());
        }
        if let Some(records) = &mut self.channel_records {
            records.forget(config);
        }
        joined.forget(now, &mut self.client);
    }

    /// The next payload to encrypt or decrypt. Each channel has at most one such task, and does
    /// nothing else until it gets the output.
    pub fn poll_cipher_task(&mut self) -> Option<(ChannelKey, CipherTask)> {
        self.cipher_tasks.pop_front()
    }

    /// Takes the output of the task that [`Self::poll_cipher_task`] gave with this key.
    pub fn handle_cipher_output(&mut self, now: Now, key: ChannelKey, output: CipherOutput) {
        self.hooks.handle_cipher_output(self, now, key, output);
    }

    /// From now on, keeps each call that a channel makes on the client for
    /// [`Self::poll_channel_call`]. A simulator needs them to check the client's promises.
    pub fn watch_channels(&mut self) {
        self.client.watch();
    }

    /// The oldest call that [`Self::watch_channels`] has kept. They gather until they are polled.
    pub fn poll_channel_call(&mut self) -> Option<ChannelCall> {
        self.client.poll_call()
    }
}

//! A client, its channels and their saved records, as one machine.
//!
//! This is what the adapters and the simulator drive. A program without channels can drive a
//! [`Client`] alone.
//!
//! ```
//! use waku_machine::endpoint::Endpoint;
//! use waku_machine::proto::cipher::{Cipher, Plain};
//! use waku_machine::proto::Timestamp;
//! use waku_machine::{Config, Instant, Network, Now, channel};
//!
//! let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
//! let mut endpoint = Endpoint::new(Config::new(Network::cluster(66, 8)), 1, now, None)?;
//! let lobby = channel::Config::new("/toychat/2/lobby/proto".parse()?, "lobby".parse()?);
//! let mut cipher = Plain;
//! let lobby = endpoint.join(now, lobby, 2, cipher.overhead())?;
//! endpoint.send(now, lobby, "hello".into())?;
//!
//! // This follows every call.
//! loop {
//!     while let Some(update) = endpoint.poll_update(now) {
//!         println!("{update:?}");
//!     }
//!     let Some((channel, task)) = endpoint.poll_cipher_task() else { break };
//!     endpoint.handle_cipher_output(now, channel, task.run(&mut cipher));
//! }
//! assert_eq!(endpoint.client().pending_sends().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod joined;
#[cfg(test)]
mod tests;
mod watched;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::Bytes;

use self::joined::JoinedChannel;
pub use self::watched::ChannelCall;
use self::watched::WatchedClient;
use crate::channel::bridge::{Bridge, LAST_ACK_TIME_TO_LIVE};
pub use crate::channel::cipher_task::{CipherOutput, CipherTask};
use crate::channel::{self, Channel, MessageId};
use crate::time::earliest;
use crate::{
    Changes, Client, Config, ConfigError, Instant, Notification, Now, RestoreError, SubscribeError,
    SubscriptionId,
};

/// Names one joined channel of an [`Endpoint`]. The endpoint never gives out the same key again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelKey(u64);

/// Something that an [`Endpoint`] has to tell the application.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// A notification of the client that is not about a channel's own sends, query or messages.
    Client(Notification),
    /// A message that was sent in this channel has taken a step.
    ChannelProgress(ChannelKey, MessageId, channel::Progress),
    /// [`Endpoint::poll_received`] has given `None` for this channel, and now there is an item or the
    /// channel has been left.
    ChannelReadable(ChannelKey),
    /// A [removed](Endpoint::remove) channel is gone, and its cipher is no longer needed.
    ChannelGone(ChannelKey),
}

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

/// A [`Client`] with any number of [channels](Channel), and one storage for them all.
///
/// Network events, commands, plain messages and subscriptions go through [`Self::client_mut`].
/// Notifications, timeouts, storage and the shutdown must go through the endpoint. After any call,
/// drain [`Self::poll_update`] first, and then [`Self::poll_cipher_task`], [`Self::poll_save`] and
/// the client's commands. The endpoint holds no cipher, and so never runs the application's code.
#[derive(Debug)]
pub struct Endpoint {
    client: WatchedClient,
    channels: BTreeMap<ChannelKey, JoinedChannel>,
    last_key: ChannelKey,
    /// What storage holds of all channels, for one that is joined later. `None` without storage.
    channel_records: Option<BTreeMap<Bytes, Bytes>>,
    /// A batch has been polled and is not yet durable, or storage has failed.
    is_saving: bool,
    /// The grace of a shutdown that waits until the channels' last acknowledgements are encrypted.
    waiting_shutdown: Option<Duration>,
    updates: VecDeque<Update>,
    cipher_tasks: VecDeque<(ChannelKey, CipherTask)>,
}

/// Making an endpoint, and driving it.
impl Endpoint {
    /// `records` is all that [`Self::poll_save`] has put into storage, and so is empty the first time.
    /// It is `None` if there is no storage. `seed` is that of [`Client::new`].
    pub fn new(
        config: Config,
        seed: u64,
        now: Now,
        records: Option<Vec<(Bytes, Bytes)>>,
    ) -> Result<Self, RestoreError> {
        Self::start(records, |records| Client::start(config, seed, now, records))
    }

    /// As [`Self::new`], with a [recorded](Client::recorded) client. The channels' records hold
    /// plaintext, and are kept out of the recording.
    pub fn recorded(
        config: Config,
        seed: u64,
        now: Now,
        records: Option<Vec<(Bytes, Bytes)>>,
    ) -> Result<Self, RestoreError> {
        Self::start(records, |records| Client::recorded(config, seed, now, records))
    }

    fn start(
        mut records: Option<Vec<(Bytes, Bytes)>>,
        start_client: impl FnOnce(Option<Vec<(Bytes, Bytes)>>) -> Result<Client, RestoreError>,
    ) -> Result<Self, RestoreError> {
        let channel_records = records
            .as_mut()
            .map(|records| records.extract_if(.., |(key, _)| channel::owns_key(key)).collect());
        Ok(Self {
            client: WatchedClient::new(start_client(records)?),
            channels: BTreeMap::new(),
            last_key: ChannelKey(0),
            channel_records,
            is_saving: false,
            waiting_shutdown: None,
            updates: VecDeque::new(),
            cipher_tasks: VecDeque::new(),
        })
    }

    /// The client, for its health, peers and counters.
    pub fn client(&self) -> &Client {
        &self.client.inner
    }

    /// The client, for every call that the endpoint does not have itself.
    pub fn client_mut(&mut self) -> &mut Client {
        &mut self.client.inner
    }

    /// The next thing for the application to know. This is also what moves messages between the
    /// channels and the client.
    pub fn poll_update(&mut self, now: Now) -> Option<Update> {
        let mut are_channels_idle = self.channels.is_empty();
        loop {
            if let Some(update) = self.updates.pop_front() {
                return Some(update);
            }
            if let Some(notification) = self.client.inner.poll_notification() {
                let is_claimed = self.show_to_channels(now, &notification);
                if !is_claimed {
                    return Some(Update::Client(notification));
                }
                self.client.note_notification(notification);
                are_channels_idle = false;
            } else if are_channels_idle {
                return None;
            } else {
                self.drive_channels(now);
                are_channels_idle = true;
            }
        }
    }

    /// When [`Self::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let of_channels = earliest(self.channels.values().map(JoinedChannel::poll_timeout));
        earliest([self.client.inner.poll_timeout(), of_channels])
    }

    /// Does whatever is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Now) {
        self.client.inner.handle_timeout(now);
        self.drive_channels(now);
    }

    /// Leaves every channel, and shuts the client down as [`Client::shutdown`] does.
    ///
    /// With channels, the grace is at least 2 s, so that their last acknowledgements can go out. It
    /// starts, and the client begins to refuse new work, once those have been encrypted.
    pub fn shutdown(&mut self, now: Now, grace: Duration) {
        let grace = if self.channels.is_empty() { grace } else { grace.max(LAST_ACK_TIME_TO_LIVE) };
        self.waiting_shutdown = Some(self.waiting_shutdown.map_or(grace, |it| it.min(grace)));
        self.leave_all(now);
        self.drive_channels(now);
    }

    /// Ends every send at once, for when nobody is left to carry out commands and cipher tasks.
    pub fn abort(&mut self, now: Now) {
        self.waiting_shutdown = None;
        self.leave_all(now);
        self.client.inner.shutdown(now, Duration::ZERO);
    }

    /// Returns true if the notification is about a channel's own send, query or subscription.
    fn show_to_channels(&mut self, now: Now, notification: &Notification) -> bool {
        // Every channel must see it, since the outcome of one makes room in the outbox for the others.
        let mut is_claimed = false;
        for channel in self.channels.values_mut() {
            is_claimed |= channel.bridge.handle_notification(now, notification);
        }
        is_claimed
    }

    fn drive_channels(&mut self, now: Now) {
        for (key, channel) in &mut self.channels {
            if let Some(task) = channel.drive(now, &mut self.client) {
                self.cipher_tasks.push_back((*key, task));
            }
            channel.report(*key, &mut self.updates);
        }
        for (key, _) in self.channels.extract_if(.., |_, channel| channel.is_finished()) {
            self.updates.push_back(Update::ChannelGone(key));
        }
        let is_encrypting = self.channels.values().any(JoinedChannel::is_waiting_for_cipher);
        if !is_encrypting && let Some(grace) = self.waiting_shutdown {
            self.waiting_shutdown = None;
            self.client.inner.shutdown(now, grace);
        }
    }

    fn leave_all(&mut self, now: Now) {
        for channel in self.channels.values_mut() {
            channel.bridge.leave(now, &mut self.client);
        }
    }
}

/// Joining channels, and using them. A key whose channel is gone counts as that of an empty channel that has been left.
impl Endpoint {
    /// Joins a channel. With storage, it goes on from where it was left. `seed` is that of
    /// [`Channel::new`], and `cipher_overhead` is the [overhead](waku_proto::Cipher::overhead) of the
    /// cipher that will run the channel's tasks.
    pub fn join(
        &mut self,
        now: Now,
        config: channel::Config,
        seed: u64,
        cipher_overhead: usize,
    ) -> Result<ChannelKey, JoinError> {
        if self.waiting_shutdown.is_some() {
            return Err(channel::JoinError::from(SubscribeError::Closed).into());
        }
        if self.channels.values().any(|joined| self.conflicts(joined, &config)) {
            return Err(JoinError::InUse);
        }
        let channel = match &self.channel_records {
            Some(records) => {
                let records = records.iter().map(|(key, value)| (key.clone(), value.clone()));
                Channel::restore(config, seed, now, records)?
            }
            None => Channel::new(config, seed, now)?,
        };
        let bridge = Bridge::join(now, &mut self.client, channel, cipher_overhead)?;
        self.last_key.0 += 1;
        self.channels.insert(self.last_key, JoinedChannel::new(bridge));
        Ok(self.last_key)
    }

    /// Storage keeps one position for each content topic, which two channels cannot share.
    fn conflicts(&self, joined: &JoinedChannel, new: &channel::Config) -> bool {
        let old = joined.bridge.channel.config();
        let has_storage = self.channel_records.is_some();
        !joined.is_released()
            && old.topic() == new.topic()
            && (old.name() == new.name() || has_storage)
    }

    /// A channel, for its log, counters and pending sends.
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

    /// The next item of a channel. After `None`, wait for [`Update::ChannelReadable`].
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

    /// The next payload to encrypt or decrypt. Each channel has at most one such task, and does
    /// nothing else until it gets the output.
    pub fn poll_cipher_task(&mut self) -> Option<(ChannelKey, CipherTask)> {
        self.cipher_tasks.pop_front()
    }

    /// Takes the output of the task that [`Self::poll_cipher_task`] gave with this key.
    pub fn handle_cipher_output(&mut self, now: Now, key: ChannelKey, output: CipherOutput) {
        if let Some(joined) = self.channels.get_mut(&key) {
            joined.handle_cipher_output(now, &mut self.client, output);
        }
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

/// Saving the client and its channels.
impl Endpoint {
    /// The next batch for storage. There is none until the last one is [saved](Self::handle_saved).
    ///
    /// It has the changes of the client and of all channels. Written apart, a crash between the two
    /// could leave a message that the client has passed and that the channel does not have.
    pub fn poll_save(&mut self) -> Option<Changes> {
        let records = self.channel_records.as_mut()?;
        if self.is_saving {
            return None;
        }
        let mut changes = self.client.inner.poll_save();
        for batch in self.channels.values_mut().filter_map(JoinedChannel::poll_save) {
            for (key, value) in &batch {
                match value {
                    Some(value) => records.insert(key.clone(), value.clone()),
                    None => records.remove(key),
                };
            }
            changes.get_or_insert_default().extend(batch);
        }
        self.is_saving = changes.is_some();
        changes
    }

    /// Says that the last batch is durable.
    pub fn handle_saved(&mut self, now: Now) {
        self.is_saving = false;
        self.client.inner.handle_saved(now);
        for joined in self.channels.values_mut() {
            joined.bridge.channel.handle_saved();
        }
    }

    /// Storage cannot be written. The endpoint gives it no further batch and shuts down, since to go
    /// on would break the promise that a crash loses nothing.
    pub fn handle_storage_failure(&mut self, now: Now) {
        self.is_saving = true;
        self.shutdown(now, Duration::ZERO);
    }
}

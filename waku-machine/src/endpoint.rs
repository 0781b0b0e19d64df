//! A client, its channels and their saved records, as one machine.
//!
//! This is what the adapters and the simulator drive. A program without channels can drive a
//! [`Client`] alone.
//!
//! ```
//! use waku_machine::endpoint::Endpoint;
//! use waku_machine::proto::cipher::Plain;
//! use waku_machine::proto::Timestamp;
//! use waku_machine::{Config, Instant, Network, Now, channel};
//!
//! let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
//! let mut endpoint = Endpoint::new(Config::new(Network::cluster(66, 8)), 1, now, None)?;
//! let lobby = channel::Config::new("/toychat/2/lobby/proto".parse()?, "lobby".parse()?);
//! let mut keyring = channel::Keyring::new(Plain);
//! let lobby = endpoint.join(now, lobby, 2, keyring.info())?;
//! endpoint.send(now, lobby, "hello".into())?;
//!
//! // This follows every call.
//! loop {
//!     while let Some(update) = endpoint.poll_update(now) {
//!         println!("{update:?}");
//!     }
//!     let Some((channel, task)) = endpoint.poll_cipher_task() else { break };
//!     endpoint.handle_cipher_output(now, channel, task.run(&mut keyring));
//! }
//! assert_eq!(endpoint.client().pending_sends().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod channels;
mod hooks;
mod joined;
mod records;
mod short_sync;
mod steps;
#[cfg(test)]
mod tests;
mod watched;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::Bytes;

pub use self::channels::JoinError;
use self::hooks::ChannelHooks;
use self::joined::JoinedChannel;
use self::records::ChannelRecords;
pub use self::short_sync::SyncReport;
pub use self::watched::ChannelCall;
use self::watched::WatchedClient;
pub use crate::channel::cipher_task::{CipherOutput, CipherTask};
use crate::channel::{self, MessageId};
use crate::time::earliest;
use crate::{Changes, Client, Config, Instant, Notification, Now, RestoreError};

/// Names one joined channel of an [`Endpoint`]. The endpoint never gives out the same key again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelKey(u64);

impl ChannelKey {
    fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Something that an [`Endpoint`] has to tell the application.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// A notification of the client that is not about a channel's own sends, query or messages.
    Client(Notification),
    /// A message that was sent in this channel has taken a step.
    ChannelProgress(ChannelKey, MessageId, channel::Progress),
    /// [`Endpoint::poll_received`] has given `None` for this channel, and now there is an item or
    /// the channel has been left.
    ChannelReadable(ChannelKey),
    /// What [`Endpoint::catch_up`] says of this channel has changed.
    ChannelCatchUp(ChannelKey, channel::CatchUp),
    /// A [removed](Endpoint::remove) channel is gone, and its cipher is no longer needed.
    ChannelGone(ChannelKey),
    /// A channel's copy of a message has been sent or has ended. That may have made room in the
    /// client's outbox or backlog, for a producer that waits.
    OutboxChanged,
    /// Something has happened to a message of this channel, whether it is ours or another's. This
    /// comes only with [`Endpoint::report_channel_steps`].
    ChannelStep(ChannelKey, channel::Step),
    /// A [short sync](Endpoint::short_sync) is over.
    SyncEnded(SyncReport),
}

/// A [`Client`] with any number of [channels](channel::Channel), and one storage for them all.
///
/// Network events, commands, plain messages and subscriptions go through [`Self::client_mut`].
/// Notifications, timeouts, storage and the shutdown must go through the endpoint. After any call,
/// drain [`Self::poll_update`] first, and then [`Self::poll_cipher_task`], [`Self::poll_save`] and
/// the client's commands. The endpoint holds no cipher, and so never runs the application's code.
#[derive(Debug)]
pub struct Endpoint {
    client: WatchedClient,
    channels: BTreeMap<ChannelKey, JoinedChannel>,
    /// What the endpoint does for `channels`. That is nothing until the first is joined.
    hooks: &'static dyn ChannelHooks,
    /// The key of the channel that was joined last.
    last_key: ChannelKey,
    /// What storage holds of all channels, for one that is joined later. `None` without storage.
    channel_records: Option<ChannelRecords>,
    /// A batch has been polled and is not yet durable, or storage has failed.
    is_saving: bool,
    /// The end of the grace of a shutdown that is waiting for the channels.
    shutdown_at: Option<Instant>,
    /// When the short sync that is under way has had all its time.
    sync_ends_at: Option<Instant>,
    /// The updates about channels that the application has yet to poll.
    updates: VecDeque<Update>,
    cipher_tasks: VecDeque<(ChannelKey, CipherTask)>,
    /// The application wants [`Update::ChannelStep`].
    reports_steps: bool,
}

/// Making an endpoint, and driving it.
impl Endpoint {
    /// `records` is all that [`Self::poll_save`] has put into storage, and so is empty the first
    /// time. It is `None` if there is no storage. `seed` is that of [`Client::new`].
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

    /// Keeps the channels' records, and gives the rest to `start_client`.
    fn start(
        mut records: Option<Vec<(Bytes, Bytes)>>,
        start_client: impl FnOnce(Option<Vec<(Bytes, Bytes)>>) -> Result<Client, RestoreError>,
    ) -> Result<Self, RestoreError> {
        let channel_records = records.as_mut().map(ChannelRecords::take_from);
        Ok(Self {
            client: WatchedClient::new(start_client(records)?),
            channels: BTreeMap::new(),
            hooks: &hooks::NoChannels,
            last_key: ChannelKey(0),
            channel_records,
            is_saving: false,
            shutdown_at: None,
            sync_ends_at: None,
            updates: VecDeque::new(),
            cipher_tasks: VecDeque::new(),
            reports_steps: false,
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
        // Driving the channels can bring notifications, and those can give the channels more work.
        let mut are_channels_idle = self.channels.is_empty();
        loop {
            if let Some(update) = self.updates.pop_front() {
                return Some(update);
            }
            if let Some(notification) = self.client.inner.poll_notification() {
                let is_claimed = self.hooks.show(self, now, &notification);
                if !is_claimed {
                    return Some(Update::Client(notification));
                }
                if let Notification::Delivery(..) = notification {
                    self.updates.push_back(Update::OutboxChanged);
                }
                self.client.note_notification(notification);
                are_channels_idle = false;
            } else if are_channels_idle {
                return self.poll_short_sync(now);
            } else {
                self.hooks.drive(self, now);
                are_channels_idle = true;
            }
        }
    }

    /// When [`Self::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Instant> {
        earliest([
            self.client.inner.poll_timeout(),
            self.hooks.poll_timeout(self),
            self.sync_ends_at,
        ])
    }

    /// Does whatever is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Now) {
        self.client.inner.handle_timeout(now);
        self.hooks.drive(self, now);
    }

    /// Leaves every channel, and shuts the client down as [`Client::shutdown`] does.
    ///
    /// A channel takes no further send. It is left as soon as each of its messages has been
    /// acknowledged or is in a Store, and at the latest when the grace ends. Only then does the
    /// client begin to refuse new work. It gets the rest of the grace, and at least 2 s for the
    /// channels' last acknowledgements.
    pub fn shutdown(&mut self, now: Now, grace: Duration) {
        if self.channels.is_empty() && self.shutdown_at.is_none() {
            return self.client.inner.shutdown(now, grace);
        }
        // A second call can shorten the grace, but cannot lengthen it.
        self.shutdown_at = earliest([self.shutdown_at, Some(now.mono + grace)]);
        self.hooks.begin_draining(self, now);
        self.hooks.drive(self, now);
    }

    /// Ends every send at once, for when nobody is left to carry out commands and cipher tasks.
    pub fn abort(&mut self, now: Now) {
        self.shutdown_at = None;
        self.hooks.leave_all(self, now);
        self.client.inner.shutdown(now, Duration::ZERO);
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
        records.add_deletions(&mut changes);
        self.hooks.add_changes(self, &mut changes);
        self.is_saving = changes.is_some();
        changes
    }

    /// Says that the last batch is durable.
    pub fn handle_saved(&mut self, now: Now) {
        self.is_saving = false;
        self.client.inner.handle_saved(now);
        self.hooks.handle_saved(self);
    }

    /// Storage cannot be written. The endpoint gives it no further batch and shuts down, since to
    /// go on would break the promise that a crash loses nothing.
    pub fn handle_storage_failure(&mut self, now: Now) {
        self.is_saving = true;
        self.shutdown(now, Duration::ZERO);
    }
}

//! One channel with its cipher, for an application that drives the client itself.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use waku_proto::Cipher;

use super::bridge::{Bridge, CatchUp, JoinError};
use super::carrier::Carrier;
use super::keyring::{CipherInfo, Keyring};
use super::machine::Channel;
use crate::{Instant, Item, Notification, Now, QueryId, SubscriptionId};

/// A [`Channel`] on a [`Client`](crate::Client), with its SDS messages inside a [`Cipher`].
///
/// Show it each notification, and call [`Self::drive`] after those, after any call that changes the
/// [channel](Self::channel_mut), and at its [deadline](Self::poll_timeout). An
/// [`Endpoint`](crate::endpoint::Endpoint) does all of that for any number of channels, and also
/// handles their storage.
pub struct Member {
    bridge: Bridge,
    keyring: Keyring,
}

impl Member {
    /// Subscribes to the channel's topic. One client can join one channel only once at a time.
    pub fn join(
        now: Now,
        client: &mut impl Carrier,
        channel: Channel,
        cipher: impl Into<Keyring>,
    ) -> Result<Self, JoinError> {
        let keyring = cipher.into();
        let bridge = Bridge::join(now, client, channel, keyring.info(), Vec::new())?;
        Ok(Self { bridge, keyring })
    }

    /// Seals new messages with `cipher` from now on. The earlier ciphers go on opening what they
    /// have sealed. Fails if it adds too much for the network, or if the channel has been left.
    pub fn change_cipher(
        &mut self,
        now: Now,
        client: &impl Carrier,
        cipher: impl Cipher + 'static,
    ) -> Result<(), JoinError> {
        self.bridge.change_cipher(now, client, CipherInfo::of(&cipher))?;
        self.keyring.push(Box::new(cipher));
        Ok(())
    }

    /// How far the channel has got with what was said before it was joined.
    pub fn catch_up(&self) -> CatchUp {
        self.bridge.catch_up()
    }

    /// The channel, for its log and counters.
    pub fn channel(&self) -> &Channel {
        &self.bridge.channel
    }

    /// The channel, to send, to read and to save.
    pub fn channel_mut(&mut self) -> &mut Channel {
        &mut self.bridge.channel
    }

    /// The subscription that carries the channel, or `None` once the channel has been left. The
    /// client can say whether it is live.
    pub fn subscription(&self) -> Option<SubscriptionId> {
        self.bridge.subscription()
    }

    /// When [`Self::drive`] is next due: at the channel's deadline, or to try something again.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.bridge.poll_timeout()
    }

    /// Whether the cipher has opened any message of another participant. If it has not, and some
    /// were undecryptable, the key is probably wrong.
    pub fn has_opened_any(&self) -> bool {
        self.bridge.has_opened_any()
    }

    /// Takes note of a notification. Returns whether it is about a send, a query or a readable
    /// subscription of this member, and so of no use to anybody else.
    pub fn handle_notification(&mut self, now: Now, notification: &Notification) -> bool {
        self.bridge.handle_notification(now, notification)
    }

    /// Moves all that can be moved between the channel and the client, and does what is due. The
    /// client may then have commands and notifications, and the channel items and progress.
    pub fn drive(&mut self, now: Now, client: &mut impl Carrier) {
        while let Some(task) = self.bridge.drive(now, client) {
            let output = task.run(&mut self.keyring);
            self.bridge.handle_cipher_output(now, client, output);
        }
    }

    /// [Closes](Channel::close) the channel, ends the subscription, and hands the client the last
    /// acknowledgement. Do this before the client is shut down. Outcomes and a batch may remain.
    pub fn leave(&mut self, now: Now, client: &mut impl Carrier) {
        self.bridge.leave(now, client);
        self.drive(now, client);
    }

    /// Takes an item of a subscription, from a carrier that hands them over instead of being
    /// polled.
    pub fn handle_item(&mut self, now: Now, subscription: SubscriptionId, item: &Item) {
        if self.subscription() == Some(subscription) {
            self.bridge.handle_item(now, item, &mut self.keyring);
        }
    }

    /// Takes an item of a query, or `None` for its end, from the same kind of carrier.
    pub fn handle_history(&mut self, now: Now, query: QueryId, item: Option<&Item>) {
        self.bridge.handle_history(now, query, item.cloned(), &mut self.keyring);
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("channel", self.channel().config().name())
            .field("subscription", &self.subscription())
            .field("stats", &self.channel().stats())
            .finish_non_exhaustive()
    }
}

//! Moves messages between one channel and a client.
//!
//! This file joins and leaves, and reads the subscription. [`catch_up`] reads the past, [`queries`]
//! has the other Store queries, and [`sending`] turns what the channel publishes into sends.

mod catch_up;
mod queries;
mod sending;
mod tail;

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PubsubTopic;
use waku_proto::cipher::Sealed;

pub use self::catch_up::CatchUp;
use self::catch_up::PastReader;
use self::queries::Queries;
use self::sending::Copies;
use super::boundary::Source;
use super::carrier::Carrier;
use super::cipher_task::{self, CipherOutput, CipherTask, Done, Opening, Work};
use super::config::Config;
use super::keyring::{CipherInfo, Keyring, KeyringInfo};
use super::machine::{Channel, ENVELOPE_BYTES, SYNC_BYTES};
use crate::time::earliest;
use crate::{
    Instant, Interest, Item, Notification, Now, QueryId, Received, SubscribeError, SubscriptionId,
};

/// The acknowledgement that is sent on leaving delays a shutdown for no longer than this.
pub(crate) const LAST_ACK_TIME_TO_LIVE: Duration = Duration::from_secs(2);
/// What a Waku message adds to its payload and topics, an RLN proof and relaying included.
const MESSAGE_OVERHEAD: usize = 640;

/// Why a client cannot carry a channel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// The channel's topic could not be subscribed to.
    #[error(transparent)]
    Subscribe(#[from] SubscribeError),
    /// The network's limit on a message is too small for SDS.
    #[error("a channel needs messages of {needed} bytes, but this network relays at most {limit}")]
    #[non_exhaustive]
    SmallMessages {
        /// The size in bytes of the longest sync message, once it is encrypted.
        needed: usize,
        /// The size in bytes of the largest message that the network relays.
        limit: usize,
    },
}

/// A channel, and its subscription, queries and sends in a client. It has no cipher, so
/// [`Self::drive`] stops at each payload that needs one, and returns a task. Do not drive it again
/// until [`Self::handle_cipher_output`] has been given what came of that.
#[derive(Debug)]
pub(crate) struct Bridge {
    pub(crate) channel: Channel,
    /// The subscription to the channel's topic. It is `None` once the channel has been left.
    subscription: Option<SubscriptionId>,
    /// The subscription may have items that have not been read.
    is_readable: bool,
    /// Items have been read from the subscription since it was last acknowledged.
    has_unacknowledged: bool,
    /// Copies that an earlier run has left in the client's outbox, and that may prove its key.
    earlier_copies: Vec<Sealed>,
    past: PastReader,
    queries: Queries,
    copies: Copies,
    /// Some message of another participant has decrypted.
    has_opened_any: bool,
}

/// Joining and leaving.
impl Bridge {
    /// Subscribes to the channel's topic.
    pub(crate) fn join(
        now: Now,
        client: &mut impl Carrier,
        mut channel: Channel,
        keys: KeyringInfo,
        earlier_copies: Vec<Sealed>,
    ) -> Result<Self, JoinError> {
        let config = channel.config();
        let max_piece = max_piece(client, config, keys.current_info())?;
        let interest = Interest::new([config.topic.clone()]).pubsub_topic(shard(client, config)?);
        // The client may still send for an earlier channel, which has been forgotten since.
        let subscription = client.subscribe(now, interest.with_own_messages())?;
        channel.handle_joined(now, keys, max_piece, !earlier_copies.is_empty());
        channel.set_connected(now, client.is_live(subscription));
        Ok(Self {
            channel,
            subscription: Some(subscription),
            is_readable: true,
            has_unacknowledged: false,
            earlier_copies,
            past: PastReader::default(),
            queries: Queries::default(),
            copies: Copies::default(),
            has_opened_any: false,
        })
    }

    /// Has new messages sealed by a further cipher, unless that adds too much for the network.
    pub(crate) fn change_cipher(
        &mut self,
        now: Now,
        client: &impl Carrier,
        cipher: CipherInfo,
    ) -> Result<(), JoinError> {
        self.subscription.ok_or(SubscribeError::Closed)?;
        let max_piece = max_piece(client, self.channel.config(), cipher)?;
        self.channel.change_cipher(now, cipher, max_piece);
        Ok(())
    }

    /// Closes the channel, and ends its sends, queries and subscription. The next [`Self::drive`]
    /// sends the last acknowledgement, if one is needed.
    pub(crate) fn leave(&mut self, now: Now, client: &mut impl Carrier) {
        let Some(subscription) = self.subscription.take() else { return };
        self.channel.close(now);
        self.copies.cancel_all(now, client);
        self.past.cancel(now, client);
        self.queries.cancel(now, client);
        client.unsubscribe(now, subscription);
    }

    /// `None` once the channel has been left.
    pub(crate) fn subscription(&self) -> Option<SubscriptionId> {
        self.subscription
    }

    pub(crate) fn has_opened_any(&self) -> bool {
        self.has_opened_any
    }
}

/// Driving.
impl Bridge {
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.subscription?;
        earliest([
            self.channel.poll_timeout(),
            self.copies.poll_timeout(),
            self.past.poll_timeout(),
            self.queries.poll_timeout(),
        ])
    }

    /// Returns true if the notification is about our own send, query or readable subscription.
    pub(crate) fn handle_notification(&mut self, now: Now, notification: &Notification) -> bool {
        match notification {
            Notification::Delivery(send, progress) => self.handle_progress(now, *send, progress),
            Notification::Readable(id) if self.subscription == Some(*id) => {
                self.is_readable = true;
                true
            }
            Notification::HistoryReadable(id) => {
                self.past.handle_readable(*id) || self.queries.handle_readable(*id)
            }
            Notification::QuotaRenewed => {
                self.handle_quota_renewed(now);
                false
            }
            Notification::Closed => {
                self.channel.close(now);
                false
            }
            _ => false,
        }
    }

    /// Seals new sends, reads what has arrived, does what is due, asks Stores, and sends, in that
    /// order. Reading comes early because an acknowledgement makes a resend unnecessary.
    pub(crate) fn drive(&mut self, now: Now, client: &mut impl Carrier) -> Option<CipherTask> {
        let work = match self.subscription {
            Some(subscription) => self.drive_joined(now, client, subscription),
            None => self.channel.seal_request().map(Work::SealPiece),
        };
        work.or_else(|| self.transmit(now, client)).map(CipherTask)
    }

    fn drive_joined(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        subscription: SubscriptionId,
    ) -> Option<Work> {
        let is_live = client.is_live(subscription);
        self.channel.set_connected(now, is_live);
        self.recall(now, client);
        if let Some(request) = self.channel.seal_request() {
            return Some(Work::SealPiece(request));
        }
        if let Some(copy) = self.earlier_copies.pop() {
            return Some(Work::Probe(copy));
        }
        self.channel.review_inherited();
        if let Some(received) = self.past.read(now, client, &mut self.channel, is_live) {
            return Some(Work::Open(received, Source::Past));
        }
        if !self.past.holds_live_messages()
            && let Some(received) = self.read(now, client, subscription)
        {
            return Some(Work::Open(received, Source::Subscription));
        }
        self.channel.handle_timeout(now);
        if let Some(received) = self.queries.fetch(now, client, &mut self.channel) {
            return Some(Work::Open(received, Source::Fetch));
        }
        if let Some(received) = self.past.read_tail(now, client, &self.channel) {
            return Some(Work::Open(received, Source::Fetch));
        }
        self.queries.check(now, client, &mut self.channel);
        self.recall(now, client);

        let is_drained = || !self.is_readable && client.is_caught_up(subscription);
        self.past.update_status(&self.channel, is_drained);
        None
    }

    pub(crate) fn handle_cipher_output(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        output: CipherOutput,
    ) {
        match output.0 {
            Done::Opened(opening) => self.handle_opened(now, opening),
            Done::Probed(Some(arrival)) => self.channel.handle(now, arrival),
            Done::SealedPiece(id, result) => self.channel.handle_sealed(now, &id, result),
            Done::SealedOnce(transmit, Ok(sealed)) => self.send(now, client, transmit, sealed),
            // Nobody waits for a report on either of these.
            Done::Probed(None) | Done::SealedOnce(_, Err(_)) => {}
        }
    }

    fn handle_opened(&mut self, now: Now, opening: Opening) {
        match opening.arrival {
            Some(arrival) => {
                self.has_opened_any = true;
                self.channel.handle(now, arrival);
            }
            None => self.channel.handle_unopened(now, opening.hash, opening.stored_at),
        }
    }

    /// Reads the subscription while the channel has room, up to the next message to decrypt.
    fn read(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        subscription: SubscriptionId,
    ) -> Option<Received> {
        while self.is_readable && self.channel.can_receive() {
            let Some(item) = client.poll_received(now, subscription) else {
                self.is_readable = false;
                break;
            };
            self.has_unacknowledged = true;
            if let Some(received) = self.take_item(now, item) {
                return Some(received);
            }
        }
        // The channel now has all that was read, so storage never gets the acknowledgement before
        // it gets the messages.
        if self.has_unacknowledged {
            self.has_unacknowledged = false;
            client.acknowledge(now, subscription);
        }
        None
    }

    /// Takes an item of the subscription, and returns its message if that must be decrypted. What this
    /// channel has published need not be. But the client may also have sent for an earlier one, which
    /// has been forgotten since.
    fn take_item(&mut self, now: Now, item: Item) -> Option<Received> {
        match item {
            Item::Message(received) => {
                let is_echo = received.is_ours() && self.copies.has_published(received.payload());
                (!is_echo).then_some(received)
            }
            Item::Gap(gap) => {
                self.past.handle_gap(now, &mut self.channel, &gap);
                None
            }
            Item::Stored(_) => None,
        }
    }

    /// How far the channel has got with what was said before it was joined.
    pub(crate) fn catch_up(&self) -> CatchUp {
        self.past.status()
    }
}

/// For a carrier that hands items over instead of being polled. They are decrypted at once.
impl Bridge {
    pub(super) fn handle_item(&mut self, now: Now, item: &Item, keyring: &mut Keyring) {
        if let Some(received) = self.take_item(now, item.clone()) {
            self.handle_opened(now, cipher_task::open(&received, Source::Subscription, keyring));
        }
    }

    /// `item` is `None` at the end of the query.
    pub(super) fn handle_history(
        &mut self,
        now: Now,
        query: QueryId,
        item: Option<Item>,
        keyring: &mut Keyring,
    ) {
        let (received, source) = if self.past.owns(query) {
            (self.past.handle_item(now, &mut self.channel, item), Source::Past)
        } else {
            (self.queries.handle_item(now, &mut self.channel, query, item), Source::Fetch)
        };
        if let Some(received) = received {
            self.handle_opened(now, cipher_task::open(&received, source, keyring));
        }
    }
}

fn shard(client: &impl Carrier, config: &Config) -> Result<PubsubTopic, SubscribeError> {
    Ok(client.config().network().resolve(config.pubsub_topic.as_ref(), &config.topic)?)
}

/// The longest content that fits into one of the network's messages under `cipher`.
fn max_piece(
    client: &impl Carrier,
    config: &Config,
    cipher: CipherInfo,
) -> Result<usize, JoinError> {
    let topics_len = shard(client, config)?.as_str().len() + config.topic.as_str().len();
    let overhead = cipher.overhead.saturating_add(MESSAGE_OVERHEAD + topics_len);
    let needed = overhead.saturating_add(SYNC_BYTES);
    let limit = client.config().network().max_message_size();
    if needed > limit {
        return Err(JoinError::SmallMessages { needed, limit });
    }
    Ok(limit - overhead - ENVELOPE_BYTES)
}

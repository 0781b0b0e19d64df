//! Joins a channel to a client, through a cipher.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::fmt;
use core::task::Poll;
use core::time::Duration;

use waku_proto::Cipher;
use waku_proto::cipher::Sealed;
use waku_proto::sds::MessageId;

use super::boundary::{Arrival, Fetch, Transmit};
use super::carrier::Carrier;
use super::machine::{Channel, ENVELOPE_BYTES, SYNC_BYTES};
use super::outcome::Failure;
use crate::time::earliest;
use crate::{
    FailureCause, Instant, Interest, Item, Notification, Now, Outcome, Outgoing, Progress, Query,
    QueryId, SendError, SendId, SubscribeError, SubscriptionId,
};

/// How many copies the client is given that no node has taken yet. The rest wait in the channel,
/// where an acknowledgement can overtake them.
const MAX_UNSENT: usize = 64;
/// Long enough for the client to find that a node discarded a copy, and to try another.
const COPY_TIME_TO_LIVE: Duration = Duration::from_secs(30);
/// A sync message soon has a successor.
const SYNC_TIME_TO_LIVE: Duration = Duration::from_secs(10);
/// The last acknowledgement holds up a shutdown for no longer than this.
const LAST_ACK_TIME_TO_LIVE: Duration = Duration::from_secs(2);
/// A full outbox is tried again after an outcome, or after this, since another member may have
/// claimed that.
const FULL_OUTBOX_RETRY: Duration = Duration::from_secs(1);
/// The most messages that one lookup by time reads.
const MAX_FETCHED: u64 = 500;
/// What a Waku message adds to its payload and topics, an RLN proof and relaying included.
const MESSAGE_OVERHEAD: usize = 640;

/// Why a channel could not be joined.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// Its topic could not be subscribed to.
    #[error(transparent)]
    Subscribe(#[from] SubscribeError),
    /// The network's messages are too small.
    #[error("a channel needs messages of {needed} bytes, but this network relays at most {limit}")]
    #[non_exhaustive]
    SmallMessages {
        /// The longest sync message, once it is encrypted.
        needed: usize,
        /// The network's limit.
        limit: usize,
    },
}

/// A [`Channel`] on a [`Client`](crate::Client), with its SDS messages inside a [`Cipher`].
///
/// Show it each notification, and call [`Self::drive`] after those, after any call that changes the
/// [channel](Self::channel_mut), and at its [deadline](Self::poll_timeout).
pub struct Member {
    channel: Channel,
    cipher: Box<dyn Cipher>,
    /// None once it has left.
    subscription: Option<SubscriptionId>,
    is_readable: bool,
    query: Option<QueryId>,
    is_query_readable: bool,
    /// Our messages in the client's outbox, by whether a node has taken them.
    unsent: BTreeMap<SendId, Option<MessageId>>,
    sent: BTreeMap<SendId, Option<MessageId>>,
    /// What did not fit the client's outbox, and from when it is worth another try.
    stalled: Option<(Transmit, Instant)>,
    has_opened_any: bool,
}

impl Member {
    /// Subscribes to the channel's topic. One client can join one channel only once at a time.
    pub fn join(
        now: Now,
        client: &mut impl Carrier,
        mut channel: Channel,
        cipher: impl Cipher + 'static,
    ) -> Result<Self, JoinError> {
        let (config, network) = (channel.config(), client.config().network());
        let shard = network.resolve(config.pubsub_topic.as_ref(), &config.topic);
        let shard = shard.map_err(SubscribeError::from)?;
        let topics = shard.as_str().len() + config.topic.as_str().len();
        let overhead = cipher.overhead().saturating_add(MESSAGE_OVERHEAD + topics);
        let (needed, limit) = (overhead.saturating_add(SYNC_BYTES), network.max_message_size());
        if needed > limit {
            return Err(JoinError::SmallMessages { needed, limit });
        }
        let interest = Interest::new([config.topic.clone()]).pubsub_topic(shard);
        let subscription = client.subscribe(now, interest)?;
        channel.max_content = limit - overhead - ENVELOPE_BYTES;
        channel.set_connected(now, client.is_live(subscription));
        Ok(Self {
            channel,
            cipher: Box::new(cipher),
            subscription: Some(subscription),
            is_readable: true,
            query: None,
            is_query_readable: false,
            unsent: BTreeMap::new(),
            sent: BTreeMap::new(),
            stalled: None,
            has_opened_any: false,
        })
    }

    /// The channel, for its log and counters.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// The channel, to send, to read and to save.
    pub fn channel_mut(&mut self) -> &mut Channel {
        &mut self.channel
    }

    /// Its subscription, of which the client says whether it is live. None once it has left.
    pub fn subscription(&self) -> Option<SubscriptionId> {
        self.subscription
    }

    /// When [`Self::drive`] is next due: at the channel's deadline, or to try a full outbox again.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let stalled = self.stalled.as_ref().filter(|_| self.subscription.is_some());
        earliest([self.channel.poll_timeout(), stalled.map(|(_, retry_at)| *retry_at)])
    }

    /// Whether the cipher has opened any message of another participant. If it has not, and some
    /// were undecryptable, the key is probably wrong.
    pub fn has_opened_any(&self) -> bool {
        self.has_opened_any
    }

    /// Takes note of a notification. Returns whether it is about a send, a query or a readable
    /// subscription of this member, and so of no use to anybody else.
    pub fn handle_notification(&mut self, now: Now, notification: &Notification) -> bool {
        match notification {
            Notification::Delivery(send, progress) => {
                if let (Progress::Done(_), Some((_, retry_at))) = (progress, &mut self.stalled) {
                    *retry_at = now.mono;
                }
                return self.handle_progress(now, *send, progress);
            }
            Notification::Readable(id) if self.subscription == Some(*id) => self.is_readable = true,
            Notification::HistoryReadable(id) if self.query == Some(*id) => {
                self.is_query_readable = true;
            }
            Notification::Closed => {
                self.channel.close(now);
                return false;
            }
            _ => return false,
        }
        true
    }

    /// Moves all that can be moved between the channel and the client, and does what is due. The
    /// client may then have commands and notifications, and the channel items and progress.
    pub fn drive(&mut self, now: Now, client: &mut impl Carrier) {
        let Some(subscription) = self.subscription else { return };
        self.channel.set_connected(now, client.is_live(subscription));
        self.read(now, client, subscription);
        self.channel.handle_timeout(now);
        self.fetch(now, client);
        self.transmit(now, client);
    }

    /// [Closes](Channel::close) the channel, hands the client its last acknowledgement, and ends the
    /// subscription. Do this before the client is shut down. Outcomes and a batch may remain.
    pub fn leave(&mut self, now: Now, client: &mut impl Carrier) {
        let Some(subscription) = self.subscription.take() else { return };
        self.channel.close(now);
        self.sent.keys().chain(self.unsent.keys()).for_each(|send| client.cancel(now, *send));
        self.sent.append(&mut self.unsent);
        self.stalled = None;
        self.transmit(now, client);
        if let Some(query) = self.query.take() {
            client.cancel_query(now, query);
        }
        client.unsubscribe(now, subscription);
    }

    /// Takes an item of a subscription, from a carrier that hands them over instead of being polled.
    pub fn handle_item(&mut self, now: Now, subscription: SubscriptionId, item: &Item) {
        if self.subscription == Some(subscription) {
            self.open(now, item);
        }
    }

    /// The same for an item of a query, or its end.
    pub fn handle_history(&mut self, now: Now, query: QueryId, item: Option<&Item>) {
        match item {
            _ if self.query != Some(query) => {}
            Some(item) => self.open(now, item),
            None => self.query = None,
        }
    }

    fn read(&mut self, now: Now, client: &mut impl Carrier, subscription: SubscriptionId) {
        let mut has_read = false;
        while self.is_readable && self.channel.can_receive() {
            match client.poll_received(now, subscription) {
                Some(item) => {
                    self.open(now, &item);
                    has_read = true;
                }
                None => self.is_readable = false,
            }
        }
        if has_read {
            client.acknowledge(now, subscription);
        }
    }

    /// Gaps are passed over: the channel finds out for itself what it lacks.
    fn open(&mut self, now: Now, item: &Item) {
        let Item::Message(received) = item else { return };
        if received.is_ours() {
            return;
        }
        let (message, sealed) = (received.message(), Sealed::from(received.message()));
        let Ok(opened) = self.cipher.open(&sealed) else {
            return self.channel.handle_undecryptable();
        };
        self.has_opened_any = true;
        // A copy that was stamped anew says so in `meta`, and Stores know it by its own hash.
        let hash = match message.meta().is_empty() {
            true => received.hash(),
            false => message.hash(received.pubsub_topic()),
        };
        let mut arrival =
            Arrival::new(opened.plaintext).hash(hash).recovered(received.is_recovered());
        if let Some(stamp) = message.timestamp() {
            arrival = arrival.stamp(stamp);
        }
        if let Some(signer) = opened.signer {
            arrival = arrival.signed(signer, sealed);
        }
        self.channel.handle(now, arrival);
    }

    /// One query runs at a time. One that cannot start is like one that finds nothing.
    fn fetch(&mut self, now: Now, client: &mut impl Carrier) {
        while self.channel.can_receive() {
            match self.query {
                None => {
                    let Some(fetch) = self.channel.poll_fetch(now) else { return };
                    self.query = client.query(now, self.to_query(fetch)).ok();
                    self.is_query_readable = true;
                }
                Some(query) if self.is_query_readable => match client.poll_history(now, query) {
                    Poll::Ready(item) => self.handle_history(now, query, item.as_ref()),
                    Poll::Pending => self.is_query_readable = false,
                },
                Some(_) => return,
            }
        }
    }

    fn to_query(&self, fetch: Fetch) -> Query {
        let config = self.channel.config();
        let query = match fetch {
            Fetch::Hashes(hashes) => Query::by_hash(config.topic.clone(), hashes),
            Fetch::Range { since, until } => (Query::new([config.topic.clone()]))
                .since(since)
                .until(until)
                .newest_first(true)
                .limit(MAX_FETCHED),
        };
        config.pubsub_topic.iter().cloned().fold(query, Query::pubsub_topic)
    }

    fn transmit(&mut self, now: Now, client: &mut impl Carrier) {
        while self.unsent.len() < MAX_UNSENT {
            let transmit = match &self.stalled {
                Some((_, retry_at)) if now.mono < *retry_at => None,
                Some(_) => self.stalled.take().map(|(transmit, _)| transmit),
                None => self.channel.poll_transmit(now),
            };
            let Some(transmit) = transmit else { return };
            match self.seal(&transmit).and_then(|message| Ok(client.send(now, message)?)) {
                Ok(send) => drop(self.unsent.insert(send, transmit.id)),
                Err(Failure::Refused(SendError::Full)) => {
                    self.stalled = Some((transmit, now.mono + FULL_OUTBOX_RETRY))
                }
                Err(failure) => {
                    if let Some(id) = &transmit.id {
                        self.channel.handle_failed(now, id, failure);
                    }
                }
            }
        }
    }

    fn seal(&mut self, transmit: &Transmit) -> Result<Outgoing, Failure> {
        let Sealed { payload, version, .. } = match &transmit.original {
            Some(original) => original.clone(),
            None => self.cipher.seal(transmit.plaintext.clone())?,
        };
        let time_to_live = match (&transmit.id, self.subscription) {
            (Some(_), _) => COPY_TIME_TO_LIVE,
            (None, Some(_)) => SYNC_TIME_TO_LIVE,
            (None, None) => LAST_ACK_TIME_TO_LIVE,
        };
        let config = self.channel.config();
        let message = Outgoing::new(config.topic.clone(), payload)
            .version(version)
            .ephemeral(transmit.is_ephemeral)
            .time_to_live(time_to_live);
        Ok(config.pubsub_topic.iter().cloned().fold(message, Outgoing::pubsub_topic))
    }

    fn handle_progress(&mut self, now: Now, send: SendId, progress: &Progress) -> bool {
        let Some(id) = self.unsent.get(&send).or(self.sent.get(&send)).cloned() else {
            return false;
        };
        let result = match progress {
            Progress::Durable => return true,
            Progress::Restamped { .. } if self.unsent.contains_key(&send) => return true,
            Progress::Sent { hash } | Progress::Restamped { hash } => Some(Ok(*hash)),
            Progress::Done(_) if self.sent.contains_key(&send) => None,
            Progress::Done(Outcome::Confirmed { hash, .. } | Outcome::Accepted { hash, .. }) => {
                Some(Ok(*hash))
            }
            Progress::Done(Outcome::Failed(failure)) => Some(Err(match failure.cause() {
                FailureCause::ShutDown => Failure::Closed,
                _ => failure.clone().into(),
            })),
        };
        self.unsent.remove(&send);
        match progress {
            Progress::Done(_) => self.sent.remove(&send),
            _ => self.sent.insert(send, id.clone()),
        };
        match id.zip(result) {
            Some((id, Ok(hash))) => self.channel.handle_sent(now, &id, hash),
            Some((id, Err(failure))) => self.channel.handle_failed(now, &id, failure),
            None => {}
        }
        true
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("channel", self.channel.config().name())
            .field("subscription", &self.subscription)
            .field("stats", &self.channel.stats())
            .finish_non_exhaustive()
    }
}

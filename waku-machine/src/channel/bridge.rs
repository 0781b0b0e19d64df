//! Moves messages between one channel and a client.

mod sending;

use alloc::collections::BTreeMap;
use core::task::Poll;
use core::time::Duration;

use waku_proto::Cipher;
use waku_proto::sds::MessageId;

use super::boundary::{Arrival, Fetch, Transmit};
use super::carrier::Carrier;
use super::cipher_task::{self, CipherOutput, CipherTask, Done, Work};
use super::machine::{Channel, ENVELOPE_BYTES, SYNC_BYTES};
use crate::time::earliest;
use crate::{
    Instant, Interest, Item, Notification, Now, Progress, Query, QueryId, Received, SendId,
    SubscribeError, SubscriptionId,
};

/// The acknowledgement that is sent on leaving delays a shutdown for no longer than this.
pub(crate) const LAST_ACK_TIME_TO_LIVE: Duration = Duration::from_secs(2);
/// The most messages that one Store query by time reads. That is five of nwaku's largest pages.
const MAX_FETCHED: u64 = 500;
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

/// A channel, and its subscription, query and sends in a client. It has no cipher, so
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
    /// The Store query that is running for missing messages.
    query: Option<QueryId>,
    /// The query may have items that have not been read.
    is_query_readable: bool,
    /// Our sends in the client's outbox that no node has taken yet. Each has the id of the message
    /// of which it is a copy, or `None` if it is a sync message.
    unsent: BTreeMap<SendId, Option<MessageId>>,
    /// As `unsent`, for the sends that a node has taken or that were cancelled. Each stays until
    /// the client has reported its outcome.
    sent: BTreeMap<SendId, Option<MessageId>>,
    blocked: Option<Blocked>,
    /// Some message of another participant has decrypted.
    has_opened_any: bool,
}

/// A message that did not fit into the client's outbox.
#[derive(Debug)]
struct Blocked {
    transmit: Transmit,
    retry_at: Instant,
}

impl Bridge {
    /// Subscribes to the channel's topic. `cipher_overhead` is the most that encryption adds.
    pub(crate) fn join(
        now: Now,
        client: &mut impl Carrier,
        mut channel: Channel,
        cipher_overhead: usize,
    ) -> Result<Self, JoinError> {
        let config = channel.config();
        let network = client.config().network();
        let shard = network.resolve(config.pubsub_topic.as_ref(), &config.topic);
        let shard = shard.map_err(SubscribeError::from)?;
        let topics_len = shard.as_str().len() + config.topic.as_str().len();
        let overhead = cipher_overhead.saturating_add(MESSAGE_OVERHEAD + topics_len);
        let needed = overhead.saturating_add(SYNC_BYTES);
        let limit = network.max_message_size();
        if needed > limit {
            return Err(JoinError::SmallMessages { needed, limit });
        }
        let interest = Interest::new([config.topic.clone()]).pubsub_topic(shard);
        let subscription = client.subscribe(now, interest)?;
        channel.max_content = limit - overhead - ENVELOPE_BYTES;
        channel.set_connected(now, client.is_live(subscription));
        Ok(Self {
            channel,
            subscription: Some(subscription),
            is_readable: true,
            has_unacknowledged: false,
            query: None,
            is_query_readable: false,
            unsent: BTreeMap::new(),
            sent: BTreeMap::new(),
            blocked: None,
            has_opened_any: false,
        })
    }

    /// `None` once the channel has been left.
    pub(crate) fn subscription(&self) -> Option<SubscriptionId> {
        self.subscription
    }

    pub(crate) fn has_opened_any(&self) -> bool {
        self.has_opened_any
    }

    /// Whether the client still has to report the outcome of a send of ours.
    pub(crate) fn has_sends(&self) -> bool {
        !self.unsent.is_empty() || !self.sent.is_empty()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let retry_at = self.blocked.as_ref().map(|blocked| blocked.retry_at);
        earliest([self.channel.poll_timeout(), retry_at])
    }

    /// Returns true if the notification is about our own send, query or readable subscription.
    pub(crate) fn handle_notification(&mut self, now: Now, notification: &Notification) -> bool {
        match notification {
            Notification::Delivery(send, progress) => {
                // Any outcome makes room in the outbox, whoever made the send.
                if let Progress::Done(_) = progress
                    && let Some(blocked) = &mut self.blocked
                {
                    blocked.retry_at = now.mono;
                }
                self.handle_progress(now, *send, progress)
            }
            Notification::Readable(id) if self.subscription == Some(*id) => {
                self.is_readable = true;
                true
            }
            Notification::HistoryReadable(id) if self.query == Some(*id) => {
                self.is_query_readable = true;
                true
            }
            Notification::Closed => {
                self.channel.close(now);
                false
            }
            _ => false,
        }
    }

    /// Reads what has arrived, does what is due, fetches what is missing, and sends, in that order.
    /// Reading comes first because an acknowledgement that has arrived makes a resend unnecessary.
    pub(crate) fn drive(&mut self, now: Now, client: &mut impl Carrier) -> Option<CipherTask> {
        if let Some(subscription) = self.subscription {
            self.channel.set_connected(now, client.is_live(subscription));
            if let Some(task) = self.read(now, client, subscription) {
                return Some(task);
            }
            self.channel.handle_timeout(now);
            if let Some(task) = self.fetch(now, client) {
                return Some(task);
            }
        }
        self.transmit(now, client)
    }

    pub(crate) fn handle_cipher_output(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        output: CipherOutput,
    ) {
        match output.0 {
            Done::Opened(arrival) => self.handle_opened(now, arrival),
            // Leaving has ended this send while it was being encrypted.
            Done::Sealed(transmit, _) if transmit.id.is_some() && self.subscription.is_none() => {}
            Done::Sealed(transmit, Ok(sealed)) => self.send(now, client, transmit, sealed),
            Done::Sealed(transmit, Err(error)) => self.fail(now, &transmit, error.into()),
        }
    }

    /// Closes the channel, and ends its sends, query and subscription. The next [`Self::drive`]
    /// sends the last acknowledgement, if one is needed.
    pub(crate) fn leave(&mut self, now: Now, client: &mut impl Carrier) {
        let Some(subscription) = self.subscription else { return };
        self.subscription = None;
        self.channel.close(now);
        self.blocked = None;
        self.sent.append(&mut self.unsent);
        for send in self.sent.keys() {
            client.cancel(now, *send);
        }
        if let Some(query) = self.query.take() {
            client.cancel_query(now, query);
        }
        client.unsubscribe(now, subscription);
    }

    /// Decrypts an item at once and gives it to the channel, for a carrier that hands items over
    /// instead of being polled.
    pub(super) fn open_now(&mut self, now: Now, item: &Item, cipher: &mut dyn Cipher) {
        if let Some(received) = message_to_open(item) {
            self.handle_opened(now, cipher_task::open(received, cipher));
        }
    }

    pub(super) fn query(&self) -> Option<QueryId> {
        self.query
    }

    pub(super) fn handle_query_end(&mut self) {
        self.query = None;
    }

    fn handle_opened(&mut self, now: Now, arrival: Option<Arrival>) {
        match arrival {
            Some(arrival) => {
                self.has_opened_any = true;
                self.channel.handle(now, arrival);
            }
            None => self.channel.handle_undecryptable(),
        }
    }

    /// Reads the subscription while the channel has room, and stops at each message to have it
    /// decrypted.
    fn read(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        subscription: SubscriptionId,
    ) -> Option<CipherTask> {
        while self.is_readable && self.channel.can_receive() {
            let Some(item) = client.poll_received(now, subscription) else {
                self.is_readable = false;
                break;
            };
            self.has_unacknowledged = true;
            if let Some(received) = message_to_open(&item) {
                return Some(CipherTask(Work::Open(received.clone())));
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

    /// Asks Stores for missing messages, one query at a time. A query that cannot start counts as
    /// one that found nothing.
    fn fetch(&mut self, now: Now, client: &mut impl Carrier) -> Option<CipherTask> {
        while self.channel.can_receive() {
            let Some(query) = self.query else {
                let fetch = self.channel.poll_fetch(now)?;
                self.query = client.query(now, self.to_query(fetch)).ok();
                self.is_query_readable = true;
                continue;
            };
            if !self.is_query_readable {
                break;
            }
            match client.poll_history(now, query) {
                Poll::Pending => self.is_query_readable = false,
                Poll::Ready(None) => self.handle_query_end(),
                Poll::Ready(Some(item)) => {
                    if let Some(received) = message_to_open(&item) {
                        return Some(CipherTask(Work::Open(received.clone())));
                    }
                }
            }
        }
        None
    }

    fn to_query(&self, fetch: Fetch) -> Query {
        let config = self.channel.config();
        let topic = config.topic.clone();
        let query = match fetch {
            Fetch::Hashes(hashes) => Query::by_hash(topic, hashes),
            Fetch::Range { since, until } => {
                Query::new([topic]).since(since).until(until).newest_first(true).limit(MAX_FETCHED)
            }
        };
        match &config.pubsub_topic {
            Some(pubsub_topic) => query.pubsub_topic(pubsub_topic.clone()),
            None => query,
        }
    }
}

/// The message in `item`, if it must be decrypted. Our own messages are skipped, and so are gaps,
/// because the channel finds out for itself what it lacks.
fn message_to_open(item: &Item) -> Option<&Received> {
    match item {
        Item::Message(received) if !received.is_ours() => Some(received),
        _ => None,
    }
}

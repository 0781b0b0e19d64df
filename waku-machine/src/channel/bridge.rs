//! Moves messages between one channel and a client.

use alloc::collections::BTreeMap;
use core::task::Poll;
use core::time::Duration;

use waku_proto::Cipher;
use waku_proto::cipher::Sealed;
use waku_proto::sds::MessageId;

use super::boundary::{Arrival, Fetch, Transmit};
use super::carrier::Carrier;
use super::cipher_task::{self, CipherOutput, CipherTask, Done, Work};
use super::machine::{Channel, ENVELOPE_BYTES, SYNC_BYTES};
use super::outcome::Failure;
use crate::time::earliest;
use crate::{
    FailureCause, Instant, Interest, Item, Notification, Now, Outcome, Outgoing, Progress, Query,
    QueryId, Received, SendError, SendId, SubscribeError, SubscriptionId,
};

/// The most copies in the client's outbox that no node has taken yet. The rest wait in the channel,
/// where an acknowledgement can make them unnecessary.
const MAX_UNSENT: usize = 64;
/// Long enough for the client to find that a node discarded a copy, and to try another.
const COPY_TIME_TO_LIVE: Duration = Duration::from_secs(30);
/// A sync message is soon replaced by the next one.
const SYNC_TIME_TO_LIVE: Duration = Duration::from_secs(10);
/// The acknowledgement that is sent on leaving delays a shutdown for no longer than this.
pub(crate) const LAST_ACK_TIME_TO_LIVE: Duration = Duration::from_secs(2);
/// A full outbox is tried again after any outcome, or after this time if we were shown none.
const FULL_OUTBOX_RETRY: Duration = Duration::from_secs(1);
/// The most messages that one lookup by time reads.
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

/// A channel, and its subscription, query and sends in a client.
///
/// It has no cipher. [`Self::drive`] stops at each payload that needs one, and returns a task. Do not
/// drive it again until [`Self::handle_cipher_output`] has been given what came of that.
#[derive(Debug)]
pub(crate) struct Bridge {
    pub(crate) channel: Channel,
    /// `None` once the channel has been left.
    subscription: Option<SubscriptionId>,
    is_readable: bool,
    /// Items have been read from the subscription since it was last acknowledged.
    has_unacknowledged: bool,
    /// The Store query that is running for missing messages.
    query: Option<QueryId>,
    is_query_readable: bool,
    /// Our sends in the client's outbox that no node has taken yet. Each has the id of the message of
    /// which it is a copy, or `None` if it is a sync message.
    unsent: BTreeMap<SendId, Option<MessageId>>,
    /// The same for those that a node has taken or that were cancelled, until their outcomes.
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

    /// Closes the channel, and ends its sends, query and subscription. The next [`Self::drive`] sends
    /// the last acknowledgement, if one is needed.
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

    /// Decrypts an item that somebody else has read from the client, without handing out a task.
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
        // The channel now has all that was read, so storage never gets the acknowledgement before it
        // gets the messages.
        if self.has_unacknowledged {
            self.has_unacknowledged = false;
            client.acknowledge(now, subscription);
        }
        None
    }

    /// Runs one query at a time. A query that cannot start counts as one that found nothing.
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

    fn transmit(&mut self, now: Now, client: &mut impl Carrier) -> Option<CipherTask> {
        while self.unsent.len() < MAX_UNSENT {
            let transmit = match &self.blocked {
                Some(blocked) if now.mono < blocked.retry_at => return None,
                Some(_) => self.blocked.take()?.transmit,
                None => self.channel.poll_transmit(now)?,
            };
            match transmit.original.clone() {
                Some(original) => self.send(now, client, transmit, original),
                None => return Some(CipherTask(Work::Seal(transmit))),
            }
        }
        None
    }

    fn send(&mut self, now: Now, client: &mut impl Carrier, transmit: Transmit, sealed: Sealed) {
        let has_left = self.subscription.is_none();
        let time_to_live = match transmit.id {
            Some(_) => COPY_TIME_TO_LIVE,
            None if has_left => LAST_ACK_TIME_TO_LIVE,
            None => SYNC_TIME_TO_LIVE,
        };
        let config = self.channel.config();
        let mut message = Outgoing::new(config.topic.clone(), sealed.payload)
            .version(sealed.version)
            .ephemeral(transmit.is_ephemeral)
            .time_to_live(time_to_live);
        if let Some(pubsub_topic) = &config.pubsub_topic {
            message = message.pubsub_topic(pubsub_topic.clone());
        }
        match client.send(now, message) {
            Ok(send) => {
                self.unsent.insert(send, transmit.id);
            }
            Err(SendError::Full) if !has_left => {
                self.blocked = Some(Blocked { transmit, retry_at: now.mono + FULL_OUTBOX_RETRY });
            }
            Err(error) => self.fail(now, &transmit, error.into()),
        }
    }

    fn fail(&mut self, now: Now, transmit: &Transmit, failure: Failure) {
        if let Some(id) = &transmit.id {
            self.channel.handle_failed(now, id, failure);
        }
    }

    /// Returns true if the send is ours.
    fn handle_progress(&mut self, now: Now, send: SendId, progress: &Progress) -> bool {
        let is_unsent = self.unsent.contains_key(&send);
        let Some(id) = self.unsent.get(&send).or(self.sent.get(&send)).cloned() else {
            return false;
        };
        // The channel hears once whether a node took the copy, and after that only of a new hash.
        let result = match progress {
            Progress::Durable => return true,
            Progress::Restamped { .. } if is_unsent => return true,
            Progress::Sent { hash } | Progress::Restamped { hash } => Some(Ok(*hash)),
            Progress::Done(_) if !is_unsent => None,
            Progress::Done(Outcome::Confirmed { hash, .. } | Outcome::Accepted { hash, .. }) => {
                Some(Ok(*hash))
            }
            Progress::Done(Outcome::Failed(failure)) => Some(Err(match failure.cause() {
                FailureCause::ShutDown => Failure::Closed,
                _ => failure.clone().into(),
            })),
        };
        self.unsent.remove(&send);
        if let Progress::Done(_) = progress {
            self.sent.remove(&send);
        } else {
            self.sent.insert(send, id.clone());
        }
        match id.zip(result) {
            Some((id, Ok(hash))) => self.channel.handle_sent(now, &id, hash),
            Some((id, Err(failure))) => self.channel.handle_failed(now, &id, failure),
            None => {}
        }
        true
    }
}

/// Our own messages are skipped, and so are gaps: the channel finds out for itself what it lacks.
fn message_to_open(item: &Item) -> Option<&Received> {
    match item {
        Item::Message(received) if !received.is_ours() => Some(received),
        _ => None,
    }
}

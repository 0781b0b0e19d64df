//! What the client tells the application, apart from the messages themselves.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, PeerAddress, PeerId, PubsubTopic};

use crate::config::cannot_dial;
use crate::health::Health;
use crate::ids::{QueryId, SendId, SubscriptionId};
use crate::outcome::Progress;
use crate::peer_info::{PeerFailure, Service};

/// How many notifications about health, peers and the like are kept for an application that does
/// not poll. Beyond this the oldest is dropped, so that they take a bounded amount of memory.
const MAX_DROPPABLE: usize = 1024;

/// Something that has happened in the client, and that the application may want to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Notification {
    /// A send has made progress, or has ended. It keeps its place in the outbox until its outcome
    /// is polled.
    Delivery(SendId, Progress),
    /// [`Client::poll_received`](crate::Client::poll_received) has an item for this subscription,
    /// after having had none.
    Readable(SubscriptionId),
    /// [`Client::poll_history`](crate::Client::poll_history) is no longer pending for this query.
    HistoryReadable(QueryId),
    /// Every topic of the subscription is now held by some Filter peer, or its shard has a mesh.
    Live(SubscriptionId),
    /// A subscription that was live no longer is.
    Interrupted(SubscriptionId),
    /// The health of a shard that is in use has changed.
    Health(PubsubTopic, Health),
    /// A peer is connected, is on our cluster, and has said what it offers.
    PeerReady(PeerId),
    /// A dial failed or a connection ended. The peer will be dialled again while it is of use. A
    /// found peer that has not worked lately is not reported.
    PeerLost(PeerId, PeerFailure),
    /// A connection has ended through nobody's fault: it was surplus, the peer was removed, the
    /// client was paused, or the peer had dialled us.
    PeerDropped(PeerId),
    /// There is a problem that the client cannot mend by itself.
    Warning(Warning),
    /// The shutdown is complete. Once the remaining commands are carried out, nothing follows.
    Closed,
    /// An epoch has begun in which messages can get RLN proofs again.
    QuotaRenewed,
}

/// Something that the application, or its user, may want to act on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// A failing peer stays in use, because there is no better one.
    #[error(
        "{peer} is kept for {service} on {topic:?} for want of a better peer, though {failure}"
    )]
    #[non_exhaustive]
    OnlyBadPeer {
        /// The shard on which the peer is used.
        topic: PubsubTopic,
        /// The service in which it has failed.
        service: Service,
        /// The peer that stays in use.
        peer: PeerId,
        /// Its latest failure in that service.
        failure: PeerFailure,
    },
    /// The Filter peers have no room for these topics, which are polled from Store meanwhile.
    #[error(
        "no Filter peer has room for {} of the topics, such as {:?}, so they arrive late: add a peer",
        topics.len(), topics.first().map_or("", ContentTopic::as_str)
    )]
    #[non_exhaustive]
    TooManyTopics {
        /// Every content topic for which there is no room.
        topics: Vec<ContentTopic>,
    },
    /// A message with a fresh timestamp has been sent through every peer, and is still not in
    /// Store. This warning is not repeated until a Store has kept one of our messages again.
    #[error(
        "Stores do not keep our messages: this device's clock may be more than 20 s off, or the Stores are not writing"
    )]
    ClockMayBeOff,
    /// [`Config::drop_rate`](crate::Config::drop_rate) is on. This comes with the first message
    /// that it discards, and with every hundredth.
    #[error("drop_rate is on, and has discarded {count} received messages on purpose")]
    #[non_exhaustive]
    DroppingOnPurpose {
        /// How many messages have been discarded so far.
        count: u64,
    },
    /// A DNS tree gave no peer. It is tried again.
    #[error("the tree at {domain} gave no peer: {}", reason.escape_debug())]
    #[non_exhaustive]
    BadTree {
        /// The domain name of the tree's root.
        domain: String,
        /// Why the tree gave no peer, such as a lookup that failed or a wrong signature.
        reason: String,
    },
    /// A node has answered a message with status 429, "too many requests". This warning is repeated
    /// only after ten minutes without such an answer.
    #[error(
        "the nodes are limiting how fast we may send, so messages leave at the rate that they allow"
    )]
    RateLimited,
    /// The device's clock differs from the timestamps that Stores accept. No message is lost for
    /// it.
    #[error(
        "this device's clock is about {} s {} the network: set it right",
        by.as_secs(), if *is_ahead { "ahead of" } else { "behind" }
    )]
    #[non_exhaustive]
    ClockIsOff {
        /// How far the device's clock is from the network's time.
        by: Duration,
        /// Whether the device's clock shows a later time than the network's.
        is_ahead: bool,
    },
    /// A node keeps closing our connection, as nwaku does when more than five peers share an IP
    /// address. The client gives up its spare connections, and leaves that node alone for minutes.
    #[error(
        "{peer} keeps closing our connection, probably to make room for other clients at the same IP address"
    )]
    #[non_exhaustive]
    Evicted {
        /// The node that closes our connection.
        peer: PeerId,
    },
    /// The user has named a peer only by addresses that the adapter
    /// [cannot dial](crate::Config::transports), so it is left out.
    #[error("{}", cannot_dial(address.address()))]
    #[non_exhaustive]
    CannotDial {
        /// One of the peer's addresses.
        address: PeerAddress,
    },
    /// Every RLN message id of the present epoch is used. Further messages wait for the next.
    #[error("this epoch's RLN quota is spent, so further messages wait {} s for the next", renewed_in.as_secs() + 1)]
    #[non_exhaustive]
    QuotaSpent {
        /// How long it is until the next epoch.
        renewed_in: Duration,
    },
    /// The client does not know which RLN message ids the member has used, so it waits for an
    /// epoch in which no earlier run can have sent.
    #[error(
        "there is no record of the RLN message ids that this member has used, and using one twice would give away its secret, so messages wait {} s for a fresh epoch",
        renewed_in.as_secs() + 1
    )]
    #[non_exhaustive]
    NoRecordOfIds {
        /// How long it is until that epoch.
        renewed_in: Duration,
    },
    /// The client has an RLN allowance and no storage. This comes once, with the first connection.
    #[error(
        "without storage the next run cannot know which RLN message ids are used, and must wait for a fresh epoch or risk giving away the member's secret"
    )]
    IdsNotSaved,
}

/// The notifications that have not been polled, in order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notifications {
    queue: VecDeque<Notification>,
    /// How many of those in `queue` are [droppable](Notification::is_droppable).
    droppable: usize,
    /// How many have been dropped because the application did not poll them.
    pub(crate) dropped: u64,
}

impl Notifications {
    pub(crate) fn push(&mut self, notification: Notification) {
        if notification.is_droppable() {
            self.droppable += 1;
        }
        self.queue.push_back(notification);
        if self.droppable > MAX_DROPPABLE
            && let Some(oldest) = self.queue.iter().position(Notification::is_droppable)
        {
            self.queue.remove(oldest);
            self.droppable -= 1;
            self.dropped += 1;
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Notification> {
        let notification = self.queue.pop_front()?;
        if notification.is_droppable() {
            self.droppable -= 1;
        }
        Some(notification)
    }

    /// Takes back a notification that is of no more use, such as the notice that a subscription is
    /// readable when it has ended since.
    pub(crate) fn withdraw(&mut self, notification: &Notification) {
        debug_assert!(!notification.is_droppable());
        self.queue.retain(|queued| queued != notification);
    }

    /// Queues a notification, unless an equal one is still waiting.
    pub(crate) fn push_once(&mut self, notification: Notification) {
        if !self.queue.contains(&notification) {
            self.push(notification);
        }
    }

    /// The sends that have ended, and whose outcomes have not been polled.
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = SendId> {
        self.queue.iter().filter_map(|notification| match notification {
            Notification::Delivery(id, Progress::Done(_)) => Some(*id),
            _ => None,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }
}

impl Notification {
    /// Whether it may be dropped if the application does not poll. The application waits for the
    /// other kinds, and their number is bounded by that of its sends, subscriptions and queries.
    fn is_droppable(&self) -> bool {
        !matches!(
            self,
            Self::Delivery(..) | Self::Readable(_) | Self::HistoryReadable(_) | Self::Closed
        )
    }
}

//! What the client tells the application, apart from the messages themselves.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, PeerId, PubsubTopic};

use crate::health::Health;
use crate::ids::{QueryId, SendId, SubscriptionId};
use crate::outcome::Progress;
use crate::peer_info::{PeerFailure, Service};

/// How many notifications about health and peers wait for an application that does not poll.
const MAX_NEWS: usize = 1024;

/// Something that has happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Notification {
    /// A message has come further. It keeps its place in the outbox until its outcome is polled.
    Delivery(SendId, Progress),
    /// [`Client::poll_received`](crate::Client::poll_received) has something, after having had
    /// nothing.
    Readable(SubscriptionId),
    /// [`Client::poll_history`](crate::Client::poll_history) is no longer pending.
    HistoryReadable(QueryId),
    /// Every topic of the subscription is now held by some Filter peer, or its shard has a mesh.
    Live(SubscriptionId),
    /// A subscription that was live no longer is.
    Interrupted(SubscriptionId),
    /// The health of a shard that is in use has changed.
    Health(PubsubTopic, Health),
    /// A peer is connected, is on our cluster, and has said what it offers.
    PeerReady(PeerId),
    /// A dial failed or a connection ended. The peer will be dialled again while it is of use. A found
    /// peer that has not worked lately is not reported.
    PeerLost(PeerId, PeerFailure),
    /// A connection has ended through nobody's fault: it was surplus, the peer was removed, the client
    /// was paused, or the peer had dialled us.
    PeerDropped(PeerId),
    /// Something that the client cannot mend by itself.
    Warning(Warning),
    /// The shutdown is complete. Once the remaining commands are carried out, nothing follows.
    Closed,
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
        /// The shard.
        topic: PubsubTopic,
        /// The job.
        service: Service,
        /// Who.
        peer: PeerId,
        /// What it did.
        failure: PeerFailure,
    },
    /// The Filter peers have no room for these topics, which are polled from Store meanwhile.
    #[error(
        "no Filter peer has room for {} of the topics, such as {:?}, so they arrive late: add a peer",
        topics.len(), topics.first().map_or("", ContentTopic::as_str)
    )]
    #[non_exhaustive]
    TooManyTopics {
        /// All of them.
        topics: Vec<ContentTopic>,
    },
    /// Every peer has had a freshly stamped message, and it is not in Store. This is said once, until
    /// a Store has one of ours again.
    #[error(
        "Stores do not keep our messages: this device's clock may be more than 20 s off, or the Stores are not writing"
    )]
    ClockMayBeOff,
    /// [`Config::drop_rate`](crate::Config::drop_rate) is on. This comes with the first message that
    /// it discards, and with every hundredth.
    #[error("drop_rate is on, and has discarded {count} received messages on purpose")]
    #[non_exhaustive]
    DroppingOnPurpose {
        /// So far.
        count: u64,
    },
    /// A DNS tree gave no peer. It is tried again.
    #[error("the tree at {domain} gave no peer: {}", reason.escape_debug())]
    #[non_exhaustive]
    BadTree {
        /// Where its root is.
        domain: String,
        /// Why not.
        reason: String,
    },
    /// A node has answered 429 to a message. This is said again only after ten minutes without that.
    #[error(
        "the nodes are limiting how fast we may send, so messages leave at the rate that they allow"
    )]
    RateLimited,
    /// The device's clock differs from the stamps that Stores take. No message is lost for it.
    #[error(
        "this device's clock is about {} s {} the network: set it right",
        by.as_secs(), if *is_ahead { "ahead of" } else { "behind" }
    )]
    #[non_exhaustive]
    ClockIsOff {
        /// By how much.
        by: Duration,
        /// Whether it shows a later time than the network's.
        is_ahead: bool,
    },
    /// A node keeps closing our connection, as nwaku does when more than five peers share an IP
    /// address. The client gives up its spare connections, and leaves that node alone for minutes.
    #[error(
        "{peer} keeps closing our connection, probably to make room for other clients at the same IP address"
    )]
    #[non_exhaustive]
    Evicted {
        /// The node.
        peer: PeerId,
    },
}

/// The notifications that have not been polled, in order.
#[derive(Debug, Default)]
pub(crate) struct Notifications {
    queue: VecDeque<Notification>,
    /// How many in `queue` are news, which unlike the others has no natural bound.
    news: usize,
    pub(crate) dropped: u64,
}

impl Notifications {
    pub(crate) fn push(&mut self, notification: Notification) {
        if notification.is_news() {
            self.news += 1;
        }
        self.queue.push_back(notification);
        if self.news > MAX_NEWS
            && let Some(oldest) = self.queue.iter().position(Notification::is_news)
        {
            self.queue.remove(oldest);
            self.news -= 1;
            self.dropped += 1;
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Notification> {
        self.queue.pop_front().inspect(|popped| self.news -= usize::from(popped.is_news()))
    }

    /// Takes back what is of no more use, such as word of a subscription that has ended.
    pub(crate) fn withdraw(&mut self, notification: &Notification) {
        debug_assert!(!notification.is_news());
        self.queue.retain(|queued| queued != notification);
    }

    /// Queues a wake-up, unless the same one is still waiting.
    pub(crate) fn push_once(&mut self, notification: Notification) {
        if !self.queue.contains(&notification) {
            self.push(notification);
        }
    }

    /// The sends whose outcomes wait here.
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
    fn is_news(&self) -> bool {
        !matches!(
            self,
            Self::Delivery(..) | Self::Readable(_) | Self::HistoryReadable(_) | Self::Closed
        )
    }
}

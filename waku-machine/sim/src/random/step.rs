//! One thing that happens in a scenario.

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{Bytes, ContentTopic, Meta, Timestamp, WakuMessage};
use waku_machine::{Interest, Outgoing, Priority, Query, SendId, SubscriptionId};

use crate::device::Session;
use crate::fault::Fault;
use crate::names::{ClientId, secs, topic};
use crate::room::RoomCall;
use crate::world::World;

/// How many topics a scenario can choose from. That is more than fit in one Store query.
pub(super) const TOPICS: usize = 14;
/// How many bytes the proof of a [`Kind::Padded`] message has.
const PADDING_LEN: usize = 3000;
/// The time to live of a [`Kind::ShortLived`] message. Most faults last longer.
const SHORT_TIME_TO_LIVE: Duration = secs(4);
/// How far back a query reaches. That covers the whole traffic of a scenario.
const QUERY_RANGE: Duration = secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Step {
    /// When it happens, counted from the start of the world.
    pub(super) at: Duration,
    pub(super) action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// This fault is injected, and lifted after this long.
    Fault(Fault, Duration),
    /// This client's application makes a call. It is skipped if the client is not running.
    Call(ClientId, Call),
    /// Somebody elsewhere on the network publishes these messages.
    Publish(Batch),
    /// This client's application makes a call in the room.
    InRoom(ClientId, RoomCall),
    /// This many strangers become RLN members.
    Register(u32),
}

/// A call on a client. A `topic` is the number of a [`numbered_topic`]. A `subscription` is an index
/// into those that the client has at that time, which wraps around if it has fewer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Send(Batch),
    /// Cancels each message right after sending it.
    SendAndCancel(Batch),
    Subscribe {
        topics: Vec<usize>,
        /// The recovery window, if it is not the default.
        recovery: Option<Duration>,
        /// How far into the past the subscription starts, if it does.
        reach_back: Option<Duration>,
    },
    AddTopic {
        subscription: usize,
        topic: usize,
    },
    RemoveTopic {
        subscription: usize,
        topic: usize,
    },
    Unsubscribe {
        subscription: usize,
    },
    Sync {
        subscription: usize,
    },
    /// Asks for the messages of the last [`QUERY_RANGE`].
    Query {
        topic: usize,
        newest_first: bool,
    },
    NetworkChanged,
    Reconnect,
    /// Subscribes to everything on the shard of this topic.
    SubscribeToShard {
        topic: usize,
    },
}

/// Messages that are sent at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Batch {
    /// Each payload starts with this number, which tells it from those of all other batches.
    pub(super) number: usize,
    /// How many messages it has.
    pub(super) count: usize,
    /// The number of their [`numbered_topic`].
    pub(super) topic: usize,
    /// How many bytes each payload has.
    pub(super) size: usize,
    pub(super) kind: Kind,
}

/// What is special about the messages of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// They all have the same payload.
    Equal,
    /// No Store keeps them.
    Ephemeral,
    /// The application sets their `meta`, so they cannot be re-timestamped.
    WithMeta,
    /// The application sets their timestamps, to this many seconds in the past.
    Stamped(u64),
    /// They have a [`SHORT_TIME_TO_LIVE`].
    ShortLived,
    /// They have a high priority.
    Urgent,
    /// Their publisher has filled the field for the RLN proof with junk, far larger than the payload.
    Padded,
}

/// The content topic with this number. Every seventh belongs to a second application, and so to another
/// shard than the rest.
fn numbered_topic(number: usize) -> ContentTopic {
    let application = if number % 7 == 1 { "wallet" } else { "toychat" };
    topic(format!("/{application}/2/t{number}/proto"))
}

impl Action {
    pub(super) fn play(&self, world: &mut World) {
        match self {
            Self::Fault(fault, duration) => world.inject_for(*fault, *duration),
            Self::Call(client, call) => {
                if world.is_running(*client) {
                    call.play(&mut world.client(*client));
                }
            }
            Self::Publish(batch) => batch.publish(world),
            Self::InRoom(client, call) => world.call_in_room(*client, *call),
            Self::Register(count) => world.register_members(*count),
        }
    }
}

impl Call {
    /// The client may refuse a call, as when its outbox is full. That is no violation, so errors are
    /// ignored.
    fn play(&self, client: &mut Session) {
        let wall = client.now().wall();
        match self {
            Self::Send(batch) => batch.send(client, |_, _| {}),
            Self::SendAndCancel(batch) => batch.send(client, |client, id| client.cancel(id)),
            Self::Subscribe { topics, recovery, reach_back } => {
                let mut interest = Interest::new(topics.iter().copied().map(numbered_topic));
                if let Some(window) = recovery {
                    interest = interest.recovery(*window);
                }
                if let Some(reach_back) = reach_back {
                    interest = interest.since(wall - *reach_back);
                }
                let _ = client.subscribe(interest);
            }
            Self::AddTopic { subscription, topic } => {
                let Some(id) = nth_subscription(client, *subscription) else { return };
                let _ = client.add_topics(id, [numbered_topic(*topic)]);
            }
            Self::RemoveTopic { subscription, topic } => {
                let Some(id) = nth_subscription(client, *subscription) else { return };
                client.remove_topics(id, [numbered_topic(*topic)]);
            }
            Self::Unsubscribe { subscription } => {
                let Some(id) = nth_subscription(client, *subscription) else { return };
                client.unsubscribe(id);
            }
            Self::Sync { subscription } => {
                let Some(id) = nth_subscription(client, *subscription) else { return };
                client.sync(id);
            }
            Self::Query { topic, newest_first } => {
                let query = Query::new([numbered_topic(*topic)]).since(wall - QUERY_RANGE);
                let _ = client.query(query.newest_first(*newest_first));
            }
            Self::NetworkChanged => client.network_changed(),
            Self::Reconnect => client.reconnect(),
            Self::SubscribeToShard { topic } => {
                let network = client.machine().config().network();
                let Ok(shard) = network.route(&numbered_topic(*topic)) else { return };
                let _ = client.subscribe(Interest::everything_on(shard));
            }
        }
    }
}

/// The index wraps around, so this is `None` only if the client has no subscription.
fn nth_subscription(client: &Session, index: usize) -> Option<SubscriptionId> {
    client.subscriptions().into_iter().cycle().nth(index)
}

impl Batch {
    /// Has `client` send each message, and calls `after_send` for each that it has queued.
    fn send(self, client: &mut Session, after_send: impl Fn(&mut Session, SendId)) {
        let wall = client.now().wall();
        for index in 0..self.count {
            let plain = Outgoing::new(numbered_topic(self.topic), self.payload(index));
            let message = match self.kind {
                Kind::Plain | Kind::Equal | Kind::Padded => plain,
                Kind::Ephemeral => plain.ephemeral(true),
                Kind::WithMeta => plain.meta(Meta::new("meta").expect("it is short")),
                Kind::Stamped(_) => plain.timestamp(self.timestamp(wall, index)),
                Kind::ShortLived => plain.time_to_live(SHORT_TIME_TO_LIVE),
                Kind::Urgent => plain.priority(Priority::High),
            };
            if let Ok(id) = client.send(message) {
                after_send(client, id);
            }
        }
    }

    /// Publishes each message from elsewhere on the network.
    fn publish(self, world: &mut World) {
        let proof_len = if self.kind == Kind::Padded { PADDING_LEN } else { 0 };
        for index in 0..self.count {
            let message = WakuMessage::new(numbered_topic(self.topic), self.payload(index))
                .with_timestamp(self.timestamp(world.wall(), index))
                .with_ephemeral(self.kind == Kind::Ephemeral)
                .with_rate_limit_proof(vec![0; proof_len]);
            world.publish(message);
        }
    }

    /// The payload of the message with this index, such as `#12.0` followed by spaces.
    fn payload(self, index: usize) -> Bytes {
        let index = if self.kind == Kind::Equal { 0 } else { index };
        let mut payload = format!("#{}.{index}", self.number).into_bytes();
        payload.resize(self.size.max(payload.len()), b' ');
        payload.into()
    }

    /// The timestamp of the message with this index. Each is a nanosecond after the one before, so that
    /// even equal payloads make different messages.
    fn timestamp(self, now: Timestamp, index: usize) -> Timestamp {
        let age = match self.kind {
            Kind::Stamped(seconds) => secs(seconds),
            _ => Duration::ZERO,
        };
        now - age + Duration::from_nanos(index as u64)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault, _) if fault.happens_once() => write!(f, "{fault}"),
            Self::Fault(fault, duration) => write!(f, "{fault}, for {duration:?}"),
            Self::Call(client, Call::Send(batch)) => write!(f, "{client} sends {batch}"),
            Self::Call(client, Call::SendAndCancel(batch)) => {
                write!(f, "{client} sends and cancels {batch}")
            }
            Self::Call(client, call) => write!(f, "{client}: {call:?}"),
            Self::Publish(batch) => write!(f, "a stranger publishes {batch}"),
            Self::InRoom(client, call) => write!(f, "{client} in the room: {call:?}"),
            Self::Register(count) => write!(f, "{count} strangers register"),
        }
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, count, topic, size, kind } = self;
        write!(f, "#{number}: {count} of {size} bytes on topic {topic}")?;
        if *kind == Kind::Plain { Ok(()) } else { write!(f, ", {kind:?}") }
    }
}

//! One thing that happens in a scenario.

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{Bytes, ContentTopic, Meta, WakuMessage};
use waku_machine::{Interest, Outgoing, Priority, Query};

use crate::fault::Fault;
use crate::names::{ClientId, secs, topic};
use crate::world::World;

/// How many topics a scenario can choose from. They are of two applications, so of two shards.
pub(super) const TOPICS: usize = 14;
/// The size of the proof of a [`Kind::Padded`] message.
const PADDING: usize = 3000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) at: Duration,
    pub(super) action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Fault(Fault, Duration),
    /// Skipped if the client is not running, as are all calls.
    Call(ClientId, Call),
    /// By somebody elsewhere on the network.
    Publish(Batch),
}

/// Topics go by number, and subscriptions by their place among the client's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Send(Batch),
    SendAndCancel(Batch),
    Subscribe {
        topics: Vec<usize>,
        recovery: Option<Duration>,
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
    Query {
        topic: usize,
        newest_first: bool,
    },
    NetworkChanged,
    Reconnect,
    /// To everything on the shard of this topic.
    SubscribeToShard {
        topic: usize,
    },
}

/// Messages that are sent at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Batch {
    /// Tells its payloads from all others.
    pub(super) number: usize,
    pub(super) count: usize,
    pub(super) topic: usize,
    pub(super) size: usize,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// All have one payload.
    Equal,
    Ephemeral,
    WithMeta,
    /// Stamped by the application, this many seconds in the past.
    Stamped(u64),
    ShortLived,
    Urgent,
    /// A stranger has filled its proof with junk, which is far larger than the payload.
    Padded,
}

fn numbered(number: usize) -> ContentTopic {
    topic(format!("/{}/2/t{number}/proto", if number % 7 == 1 { "wallet" } else { "toychat" }))
}

impl Action {
    pub(super) fn play(&self, world: &mut World) {
        match self {
            Self::Fault(fault, duration) => world.inject_for(*fault, *duration),
            Self::Call(client, call) if world.is_running(*client) => call.play(world, *client),
            Self::Call(..) => {}
            Self::Publish(batch) => {
                for (nanos, payload) in (0..).zip(batch.payloads()) {
                    let age = if let Kind::Stamped(age) = batch.kind {
                        secs(age)
                    } else {
                        Duration::ZERO
                    };
                    let message = WakuMessage::new(numbered(batch.topic), payload)
                        .with_timestamp(world.wall() - age + Duration::from_nanos(nanos))
                        .with_ephemeral(batch.kind == Kind::Ephemeral);
                    let padding = if batch.kind == Kind::Padded { PADDING } else { 0 };
                    world.publish(message.with_rate_limit_proof(vec![0; padding]));
                }
            }
        }
    }
}

impl Call {
    /// A call may be refused, as when the outbox is full. That is no violation.
    fn play(&self, world: &mut World, client: ClientId) {
        let mut client = world.client(client);
        let (wall, subscriptions) = (client.now().wall(), client.subscriptions());
        let pick = |place: &usize| subscriptions.iter().cycle().nth(*place).copied();
        match self {
            Self::Send(batch) | Self::SendAndCancel(batch) => {
                for (nanos, payload) in (0..).zip(batch.payloads()) {
                    let message = Outgoing::new(numbered(batch.topic), payload);
                    let sent = client.send(match batch.kind {
                        Kind::Plain | Kind::Equal | Kind::Padded => message,
                        Kind::Ephemeral => message.ephemeral(true),
                        Kind::WithMeta => message.meta(Meta::new("meta").expect("it is short")),
                        Kind::Stamped(age) => {
                            message.timestamp(wall - secs(age) + Duration::from_nanos(nanos))
                        }
                        Kind::ShortLived => message.time_to_live(secs(4)),
                        Kind::Urgent => message.priority(Priority::High),
                    });
                    if let (Self::SendAndCancel(_), Ok(id)) = (self, sent) {
                        client.cancel(id);
                    }
                }
            }
            Self::Subscribe { topics, recovery, reach_back } => {
                let interest = Interest::new(topics.iter().copied().map(numbered));
                let interest =
                    recovery.iter().fold(interest, |interest, window| interest.recovery(*window));
                let interest =
                    reach_back.iter().fold(interest, |interest, by| interest.since(wall - *by));
                client.subscribe(interest).ok();
            }
            Self::AddTopic { subscription, topic } => {
                pick(subscription).map(|id| client.add_topics(id, [numbered(*topic)]));
            }
            Self::RemoveTopic { subscription, topic } => {
                pick(subscription)
                    .into_iter()
                    .for_each(|id| client.remove_topics(id, [numbered(*topic)]));
            }
            Self::Unsubscribe { subscription } => {
                pick(subscription).into_iter().for_each(|id| client.unsubscribe(id))
            }
            Self::Sync { subscription } => {
                pick(subscription).into_iter().for_each(|id| client.sync(id))
            }
            Self::Query { topic, newest_first } => {
                client
                    .query(
                        Query::new([numbered(*topic)])
                            .since(wall - secs(600))
                            .newest_first(*newest_first),
                    )
                    .ok();
            }
            Self::NetworkChanged => client.network_changed(),
            Self::Reconnect => client.reconnect(),
            Self::SubscribeToShard { topic } => {
                let shard = client.machine().config().network().route(&numbered(*topic));
                shard.map(|shard| client.subscribe(Interest::everything_on(shard))).ok();
            }
        }
    }
}

impl Batch {
    fn payloads(self) -> impl Iterator<Item = Bytes> {
        (0..self.count).map(move |index| {
            let index = if self.kind == Kind::Equal { 0 } else { index };
            let mut payload = format!("#{}.{index}", self.number).into_bytes();
            payload.resize(self.size.max(payload.len()), b' ');
            payload.into()
        })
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

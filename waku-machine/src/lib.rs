//! Every decision of a Waku client or service node, as pure state machines.
//!
//! A machine takes [`Event`]s and the time, and gives [`Command`]s and a deadline. It has no clock,
//! socket or thread, so any run can be simulated and replayed. Most applications use the machines
//! through an adapter, which carries out the commands on real connections.
//!
//! Start from [`Client`] and its [`Config`]. A client sends an [`Outgoing`] message by LightPush,
//! subscribes to an [`Interest`] by Filter, and runs a [`Query`] against Stores. Beside it:
//!
//! - [`service::Node`] is the other side, which serves those protocols to clients.
//! - [`channel`] adds delivery in causal order, and repairs loss from end to end.
//! - [`endpoint`] joins a client, its channels and their saved records into one machine.
//! - [`relay`] is the boundary to gossipsub, for a machine that relays messages itself.
//! - [`rln`] is for sending on a network that wants a proof with each message.
//! - [`record`] records every call on a client, and replays it.
//!
//! ```
//! use waku_machine::proto::Timestamp;
//! use waku_machine::{Client, Command, Config, Instant, Network, Now, Outgoing};
//!
//! let node = "/dns4/node.example/tcp/60000/p2p/16Uiu2HAmNaeL4p3WEYzC9mgXBmBWSgWjPHRvatZTXnp8Jgv3iKsb";
//! let config = Config::new(Network::cluster(66, 8)).peer(node.parse()?);
//! let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
//! let mut client = Client::new(config, 1, now)?;
//!
//! // The message waits in the outbox, while the client asks for a connection.
//! client.send(now, Outgoing::new("/toychat/2/lobby/proto".parse()?, "hello"))?;
//! assert!(matches!(client.poll_command(), Some(Command::Dial { .. })));
//! assert!(client.poll_timeout() > Some(now.monotonic()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Reading the source
//!
//! [`Client`] passes each call to `engine`, which drives five parts: `peers`, `sending`,
//! `receiving`, `history` and `clock_check`. The other parts can read `peers`, and know nothing of
//! each other. The remaining private modules are vocabulary and small machines that the parts
//! share. Modules import only downwards, and the test in `layers.rs` holds them to that.

#![no_std]

extern crate alloc;

mod backoff;
mod baseline;
mod boundary;
mod capacity;
pub mod channel;
mod client;
mod clock;
mod clock_check;
mod config;
mod context;
mod dedup;
pub mod endpoint;
mod engine;
mod fetch;
mod health;
mod history;
mod ids;
mod interest;
mod item;
mod journal;
mod latency;
#[cfg(test)]
mod layers;
mod network;
mod notification;
mod outcome;
mod outgoing;
mod page_size;
mod pager;
mod peer_info;
mod peers;
mod position;
mod preset;
#[cfg(test)]
mod properties;
mod query;
mod receiving;
mod report;
mod request;
mod restamp;
mod saved;
mod sending;
mod stats;
mod streams;
mod survey;
mod time;
mod timers;
mod traffic;
mod upkeep;
mod used_ids;
mod wake;

pub mod record;
pub mod relay;
pub mod rln;
pub mod service;

pub use boundary::{
    CloseCause, Command, ConnectionId, ErrandId, Event, Identity, StreamError, StreamId,
};
pub use client::Client;
pub use config::{Config, ConfigError};
pub use health::{Health, HealthLevel};
pub use ids::{QueryId, SendId, SubscriptionId};
pub use interest::{Interest, SubscribeError};
pub use item::{Gap, GapCause, Item, Received};
pub use network::{Network, RouteError};
pub use notification::{Notification, Warning};
pub use outcome::{Failure, FailureCause, Outcome, Progress, Unconfirmed};
pub use outgoing::{Outgoing, Priority, SendError};
pub use peer_info::{Origin, PeerFailure, PeerInfo, PeerState, Service};
pub use preset::{Preset, UnknownPreset};
pub use query::{Bookmark, Query, QueryError};
pub use saved::{Changes, RestoreError};
pub use stats::Stats;
pub use time::{Instant, Now};
pub use traffic::Traffic;
pub use wake::TimeoutReason;
pub use waku_proto as proto;

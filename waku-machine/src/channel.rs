//! Channels: delivery in causal order that detects and repairs loss from end to end, by SDS.
//!
//! SDS (Scalable Data Sync) gives each message a Lamport time and a *history*, which is a list of
//! the ids of earlier messages. A receiver that lacks one of those holds the message back, and
//! looks for the missing one in Stores and then asks the other participants for a *repair*. To be
//! named in another participant's history or Bloom filter is a message's acknowledgement. A
//! participant with nothing to say sends both in a *sync message*, which has no content.
//!
//! [`Channel`] makes every decision, on plaintext. An [`Endpoint`](crate::endpoint::Endpoint) joins
//! channels to a [`Client`](crate::Client) and to storage, and a [`Member`] joins just one.
//!
//! ```
//! use waku_machine::channel::{Arrival, Channel, Config, Item};
//! use waku_machine::proto::Timestamp;
//! use waku_machine::{Instant, Now};
//!
//! let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
//! let config = Config::new("/toychat/2/lobby/proto".parse()?, "lobby".parse()?);
//! let mut alice = Channel::new(config.clone(), 1, now)?;
//! let mut bob = Channel::new(config, 2, now)?;
//!
//! alice.send(now, "one")?;
//! alice.send(now, "two")?;
//! let [one, two] = [(); 2].map(|()| alice.poll_transmit(now).unwrap());
//!
//! // The second message waits for the first.
//! bob.handle(now, Arrival::new(two.plaintext().clone()));
//! assert_eq!(bob.poll_received(), None);
//! bob.handle(now, Arrival::new(one.plaintext().clone()));
//! assert!(matches!(bob.poll_received(), Some(Item::Message(it)) if it.content() == "one"));
//! assert!(matches!(bob.poll_received(), Some(Item::Message(it)) if it.content() == "two"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acks;
mod assembly;
mod backlog;
mod boundary;
pub(crate) mod bridge;
mod carrier;
pub(crate) mod cipher_task;
mod config;
mod context;
mod held;
mod inbox;
mod item;
mod keyring;
mod log;
mod machine;
mod member;
mod missing;
mod outbox;
mod outcome;
mod past;
mod pieces;
mod records;
mod repairs;
pub(crate) mod saved;
mod settled;
mod step;
mod syncs;
#[cfg(test)]
mod tests;
mod unopened;

pub use waku_proto::sds::{ChannelId, MessageId, ParticipantId};

pub use self::boundary::{Arrival, Fetch, Transmit};
pub use self::bridge::{CatchUp, JoinError};
pub use self::carrier::Carrier;
pub use self::config::Config;
pub use self::context::Stats;
pub use self::item::{Acknowledged, Arriving, Gap, GapCause, Item, LogEntry, Lost, Received};
pub use self::keyring::{CipherInfo, Keyring, KeyringInfo};
pub use self::machine::Channel;
pub use self::member::Member;
pub use self::outcome::{Failure, Outcome, Progress, SendError};
pub use self::records::Batch;
pub use self::saved::{RestoreError, owns_key};
pub use self::step::{Step, StepKind};

//! Recordings of a client: every call at its boundary, with what came back.
//!
//! The machine is deterministic, so a recording reproduces a run exactly. It contains topics,
//! addresses and payloads. It contains no private key, because the machine never sees one.
//!
//! A recording starts either with the client, by [`Client::recorded`](crate::Client::recorded), or
//! from a snapshot of a running one, by [`Client::start_recording`](crate::Client::start_recording).
//!
//! ```
//! use waku_machine::proto::Timestamp;
//! use waku_machine::record::Recording;
//! use waku_machine::{Client, Config, Instant, Network, Now, Outgoing};
//!
//! let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1));
//! let mut client = Client::recorded(Config::new(Network::cluster(66, 8)), 1, now, None)?;
//! client.send(now, Outgoing::new("/toychat/2/lobby/proto".parse()?, "hello"))?;
//! let file = client.poll_recording().expect("something was recorded");
//!
//! let replay = Recording::open(file)?.replay()?;
//! assert_eq!((replay.events, replay.divergence), (1, None));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blocks;
mod compression;
mod entry;
mod format;
mod reader;
mod recorder;
mod replay;
mod source;

pub(crate) use entry::Returned;
pub use entry::{Call, Entry, Output};
pub use format::RecordError;
pub use reader::Recording;
pub(crate) use recorder::{Recorder, Snapshot};
pub use replay::{Divergence, Replay};
pub use source::Source;

#[cfg(test)]
mod tests;
#[cfg(test)]
pub(crate) use tests::decompressed;

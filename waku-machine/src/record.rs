//! Recordings of a client: every call at its boundary, with what came back.
//!
//! The machine is deterministic, so a recording reproduces a run exactly. It contains topics,
//! addresses and payloads. It contains no private key, because the machine never sees one.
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

mod entry;
mod format;
mod replay;
mod source;

pub(crate) use entry::Returned;
pub use entry::{Call, Entry, Output};
pub(crate) use format::Recorder;
pub use format::{RecordError, Recording};
pub use replay::{Divergence, Replay};
pub use source::Source;

#[cfg(test)]
mod tests;

//! Every decision of a Waku client or service node, as pure state machines.

#![no_std]

extern crate alloc;

mod boundary;
mod exchange;
mod time;

pub use boundary::{CloseCause, Command, ConnectionId, Event, Identity, StreamError, StreamId};
pub use time::{Instant, Now};
pub use waku_proto as proto;

//! Every decision of a Waku client or service node, as pure state machines.

#![no_std]

extern crate alloc;

mod backoff;
mod boundary;
mod config;
mod exchange;
mod network;
#[cfg(test)]
mod properties;
mod time;

pub mod service;

pub use boundary::{CloseCause, Command, ConnectionId, Event, Identity, StreamError, StreamId};
pub use config::{Config, ConfigError};
pub use network::{Network, RouteError};
pub use time::{Instant, Now};
pub use waku_proto as proto;

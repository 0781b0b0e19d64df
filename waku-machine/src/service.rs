//! The service side: a node that relays, and serves LightPush, Filter and Store as nwaku does.
//!
//! [`Node`] is driven like the client. It also has a second boundary, where it exchanges whole
//! messages with gossipsub.
//!
//! ```
//! use waku_machine::proto::Timestamp;
//! use waku_machine::relay::RelayCommand;
//! use waku_machine::service::{Node, NodeConfig};
//! use waku_machine::{Instant, Network, Now};
//!
//! let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1));
//! let mut node = Node::new(NodeConfig::new(Network::shard(66, 3)), 1, now)?;
//! let topic = "/waku/2/rs/66/3".parse()?;
//! assert_eq!(node.poll_relay(), Some(RelayCommand::Join { topic }));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod archive;
mod config;
mod connections;
mod dialer;
mod filter;
mod lightpush;
mod metadata;
mod node;
mod peer_exchange;
mod pushes;
mod rate_limit;
mod seen;
mod store;

pub use config::NodeConfig;
pub use node::Node;
pub use rate_limit::RateLimit;

//! Waku's wire formats: bytes to checked values and back.
//!
//! Start from [`WakuMessage`], its [`ContentTopic`] and the [`PubsubTopic`] that carries it. Each
//! protocol has a module with its requests and responses. They all implement [`Wire`], and
//! [`FrameDecoder`] cuts a stream into the frames that they decode from.
//!
//! ```
//! use waku_proto::{ContentTopic, FrameDecoder, Protocol, Shard, WakuMessage, Wire, filter};
//!
//! let topic: ContentTopic = "/toychat/2/huilong/proto".parse()?;
//! let shard = Shard::auto(1, 8, &topic)?;
//! assert_eq!(shard.index(), 3);
//!
//! let push = filter::Push::new(shard.into(), WakuMessage::new(topic, "hello"));
//! let mut decoder = FrameDecoder::new(Protocol::FilterPush.max_request_len());
//! decoder.push(push.to_frame());
//! let frame = decoder.next_frame()?.expect("a whole frame was pushed");
//! assert_eq!(filter::Push::decode(frame)?, push);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]

extern crate alloc;

mod address;
mod bootstrap;
mod description;
mod frame;
mod hash;
mod key;
mod message;
mod peer_id;
mod protocol;
#[cfg(feature = "serde")]
mod serialize;
mod status;
mod timestamp;
mod topic;
mod wire;

pub mod cipher;
#[cfg(feature = "encryption")]
pub mod encryption;
pub mod enr;
pub mod enrtree;
pub mod filter;
pub mod identify;
pub mod lightpush;
pub mod metadata;
pub mod peer_exchange;
pub mod sds;
pub mod segment;
pub mod store;

pub use address::{Address, AddressError, Host, PeerAddress, Transport};
pub use bootstrap::{Bootstrap, BootstrapError, BootstrapList};
pub use bytes::Bytes;
pub use cipher::Cipher;
pub use description::{DescriptionError, NetworkDescription};
pub use enr::NodeRecord;
pub use frame::{FrameDecoder, FrameError};
pub use hash::MessageHash;
pub use key::SigningKey;
pub use message::{Meta, MetaTooLong, WakuMessage};
pub use peer_id::PeerId;
pub use protocol::Protocol;
pub use status::Status;
pub use timestamp::Timestamp;
pub use topic::{ContentTopic, PubsubTopic, Shard, TopicError};
pub use wire::{DecodeError, RequestId, Wire};

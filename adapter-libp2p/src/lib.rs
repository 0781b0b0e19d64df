//! A Waku light client and service node on rust-libp2p, for any async runtime.
//!
//! Every decision is made in [`machine`]; this crate carries them out. Start from [`Client`]. With
//! the feature `tokio`, `tokio::Client` is ready to use, and waku-adapter-smol has the one for
//! smol. Any other executor needs the few methods of [`Runtime`]. An application with a swarm of
//! its own adds a [`Behaviour`] to it.
//!
//! ```
//! use futures::StreamExt;
//! use waku_adapter_libp2p::{Client, Item, Outcome, Runtime};
//!
//! async fn echo(client: Client<impl Runtime>) -> Result<(), Box<dyn std::error::Error>> {
//!     let mut questions = client.subscribe(["/echo/1/question/text".parse()?])?;
//!     while let Some(item) = questions.next().await {
//!         let Item::Message(question) = item else { continue };
//!         let delivery = client.send("/echo/1/answer/text".parse()?, question.payload().clone())?;
//!         if let Outcome::Failed(failure) = delivery.await {
//!             eprintln!("{failure}");
//!         }
//!     }
//!     Ok(())
//! }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `redb` (default) | `StateDirectory`, the default [`Storage`] |
//! | `websocket` (default) | WebSocket, and with it rustls |
//! | `encryption` | the module `encryption`: symmetric and ECIES payloads, and encrypted storage |
//! | `metrics` | `Client::export_metrics`, for the `metrics` crate |
//! | `serde` | `Serialize` for [`Stats`] |
//! | `sim` | the module `sim`: the simulator, and async applications in it |
//! | `tokio` | the module `tokio` |
//! | `relay` | relay mode, and with it gossipsub and mplex |
//! | `service` | `Node`, and `relay` |

mod builder;
pub mod channel;
mod cipher;
mod client;
mod dial_settings;
mod dialer;
#[cfg_attr(all(target_family = "wasm", target_os = "unknown"), path = "no_dns.rs")]
mod dns;
mod driver;
mod environment;
mod error;
#[doc(hidden)]
pub mod files;
mod keys;
mod light;
#[cfg(feature = "service")]
mod node;
mod peer_key;
mod recording_directory;
#[cfg(feature = "relay")]
mod relay;
mod runtime;
mod shared;
#[cfg(feature = "sim")]
pub mod sim;
mod storage;
mod streams;
mod swarm;
mod system;
#[cfg(all(test, feature = "service", feature = "tokio"))]
mod tests;
#[cfg(feature = "tokio")]
pub mod tokio;
mod transport;
mod wake_flag;

pub use builder::Builder;
pub use client::{
    Client, Decrypted, Decrypting, Delivery, History, Notifications, Replies, RequestError,
    Requester, Subscription, Topic, TopicSendError,
};
pub use dialer::{Dialer, Socks5};
pub use driver::Driver;
pub use error::{Error, WaitError};
/// For `next` on a [`Subscription`], a [`History`] or [`Notifications`].
pub use futures::StreamExt;
#[cfg(feature = "service")]
pub use node::{Node, NodeBuilder, NodeDriver};
pub use peer_key::{KeyFileError, PeerKey};
pub use recording_directory::RecordingDirectory;
pub use runtime::{Accepted, Listener, Runtime, Socket, bind_udp, connect_to_host};
#[cfg(feature = "redb")]
pub use storage::StateDirectory;
pub use storage::{Storage, StorageError};
pub use swarm::Behaviour;
pub use system::timestamp;
#[cfg(feature = "websocket")]
pub use transport::{Connector, Tls, TlsError};
pub use waku_machine as machine;
pub use waku_machine::endpoint::SyncReport;
pub use waku_machine::proto::cipher::Plain;
pub use waku_machine::proto::{
    self, Address, Bootstrap, BootstrapList, Bytes, Cipher, ContentTopic, MessageHash, Meta,
    NetworkDescription, NodeRecord, PeerAddress, PeerId, PubsubTopic, Shard, Timestamp,
};
pub use waku_machine::rln;
#[cfg(feature = "service")]
pub use waku_machine::service::NodeConfig;
pub use waku_machine::{
    Bookmark, Changes, Config, ConfigError, Failure, FailureCause, Gap, GapCause, Health,
    HealthLevel, Interest, Item, Network, Notification, Origin, Outcome, Outgoing, PeerFailure,
    PeerInfo, PeerState, Preset, Priority, Progress, Query, QueryError, QueryId, Received,
    RestoreError, RouteError, SendError, SendId, Service, Stats, SubscribeError, SubscriptionId,
    Traffic, Unconfirmed, Warning,
};

/// Version 1 payloads, for plain messages and for channels. Give a cipher
/// [`Client::rng`], or [`SysRng`](encryption::SysRng) if it is never to run in the simulator.
/// [`EncryptedStorage`](encryption::EncryptedStorage) encrypts what a client saves.
#[cfg(feature = "encryption")]
pub mod encryption {
    pub use getrandom::SysRng;
    /// For `try_next_u64` and `try_fill_bytes` on a [`ClientRng`].
    pub use waku_machine::proto::encryption::rand_core::TryRng;
    pub use waku_machine::proto::encryption::{
        Ecies, KeyError, PrivateKey, PublicKey, Symmetric, SymmetricKey,
    };

    pub use crate::client::ClientRng;
    pub use crate::storage::EncryptedStorage;
}

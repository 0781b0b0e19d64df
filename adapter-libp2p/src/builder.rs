//! Describes a client.

pub(crate) mod parts;
mod start;
pub(crate) mod threads;

use std::fmt;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use waku_machine::proto::{Bootstrap, Bytes, PeerAddress, PubsubTopic, WakuMessage};
use waku_machine::{Config, Network};

use crate::clock::WallClock;
use crate::dialer::Dialer;
use crate::driver::background::BackgroundRequests;
use crate::peer_key::PeerKey;
use crate::runtime::Runtime;
use crate::storage::Storage;
use crate::transport::Tls;

/// Describes a [`Client`](crate::Client). The settings are checked when it is made.
#[must_use]
pub struct Builder<R> {
    runtime: R,
    config: Config,
    storage: Option<Box<dyn Storage>>,
    recording: Option<Box<dyn Write + Send>>,
    tls: Tls,
    background: BackgroundRequests,
    dialer: Option<Box<dyn Dialer>>,
    key: Option<PeerKey>,
    wall_clock: Option<WallClock>,
    #[cfg(feature = "relay")]
    ports: crate::relay::client::Ports,
}

impl<R: Runtime> Builder<R> {
    /// The default settings, with no peers yet.
    pub fn new(runtime: R, network: Network) -> Self {
        Self {
            runtime,
            config: Config::new(network),
            storage: None,
            recording: None,
            tls: Tls::default(),
            background: BackgroundRequests::default(),
            dialer: None,
            key: None,
            wall_clock: None,
            #[cfg(feature = "relay")]
            ports: Default::default(),
        }
    }

    /// Adds a service node, or a further address of one.
    pub fn peer(self, address: PeerAddress) -> Self {
        self.peers([address])
    }

    /// Adds several.
    pub fn peers(self, addresses: impl IntoIterator<Item = PeerAddress>) -> Self {
        self.configure(|config| addresses.into_iter().fold(config, Config::peer))
    }

    /// Adds multiaddrs, `enr:` records and `enrtree://` URLs.
    pub fn bootstrap(self, entries: impl IntoIterator<Item = Bootstrap>) -> Self {
        self.configure(|config| entries.into_iter().fold(config, Config::bootstrap))
    }

    /// Reads DNS trees from these name servers instead of the system's. Up to three are asked, all
    /// at once. The names in addresses are still resolved by [`Runtime::dial`].
    pub fn name_servers(mut self, servers: impl IntoIterator<Item = SocketAddr>) -> Self {
        self.background.name_servers.extend(servers);
        self
    }

    /// Reads DNS trees by `resolve`, which gives each TXT record of a name with its strings joined.
    pub fn resolver<F>(mut self, mut resolve: impl FnMut(String) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<String>>> + Send + 'static,
    {
        self.background.resolver = Some(Box::new(move |name| resolve(name).boxed()));
        self
    }

    /// Makes every connection with `dialer`, such as [`Socks5`](crate::Socks5). No name is then
    /// resolved here. A DNS tree is refused unless there is a [resolver](Self::resolver), or a
    /// [name server](Self::name_servers) to ask over TCP through the dialer.
    pub fn dialer(self, dialer: impl Dialer) -> Self {
        Self { dialer: Some(Box::new(dialer)), ..self }
    }

    /// Uses one key for every connection, instead of a new one whenever that helps. Nodes can then
    /// recognise the client, and recovery from a broken connection is slower: see
    /// [`Config::fixed_identity`].
    pub fn key(self, key: PeerKey) -> Self {
        Self { key: Some(key), ..self }.configure(|config| config.fixed_identity(true))
    }

    /// Stamps messages by `read`, such as a clock that follows NTP, instead of by the system's. It is
    /// called often, under the client's lock. A step of over 2 s costs a comparison with the Stores.
    pub fn wall_clock(self, read: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self { wall_clock: Some(Arc::new(read)), ..self }
    }

    /// Joins the gossipsub mesh, as [`Config::relay`] describes.
    #[cfg(feature = "relay")]
    pub fn relay(self) -> Self {
        self.configure(|config| config.relay(true))
    }

    /// In relay mode, takes connections from up to 32 other relays. Port 0 is any free port. The
    /// client then has one key, which is a new one unless [`Self::key`] has set it.
    #[cfg(feature = "relay")]
    pub fn listen(mut self, address: crate::Address) -> Self {
        self.ports.listeners.push(address);
        self
    }

    /// Tells peers this address, in place of those that the client listens on.
    #[cfg(feature = "relay")]
    pub fn announce(mut self, address: crate::Address) -> Self {
        self.ports.announced.push(address);
        self
    }

    /// Sets whom secure WebSocket trusts. A swarm's own transport does not use it.
    #[cfg(feature = "websocket")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    /// Attaches the RLN proof that `prove` gives to each message, once that is stamped, and again
    /// for each new stamp. `None` fails the send. The driver polls up to two such futures at a time,
    /// so they must leave the computing to another thread.
    pub fn prover<F>(
        mut self,
        mut prove: impl FnMut(PubsubTopic, WakuMessage) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Bytes>> + Send + 'static,
    {
        self.background.prover =
            Some(Box::new(move |topic, message| prove(topic, message).boxed()));
        self.configure(|config| config.proofs(true))
    }

    /// Changes any other setting, as in `.configure(|config| config.pool_size(3))`.
    pub fn configure(self, change: impl FnOnce(Config) -> Config) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// Keeps the outbox and the subscriptions' positions across a crash. Storage is read when the
    /// client is made, and from then on written by a thread of its own.
    pub fn storage(self, storage: impl Storage) -> Self {
        Self { storage: Some(Box::new(storage)), ..self }
    }

    /// Writes a [recording](waku_machine::record) of the run, from a thread of its own. It holds
    /// payloads, topics and peers' addresses, but no key. If writing fails or falls 64 MiB behind,
    /// the recording ends there and the client goes on.
    pub fn record(self, to: impl Write + Send + 'static) -> Self {
        Self { recording: Some(Box::new(to)), ..self }
    }
}

impl<R> fmt::Debug for Builder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("config", &self.config).finish_non_exhaustive()
    }
}

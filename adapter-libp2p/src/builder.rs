//! Describes a client.

mod member;
mod recording;
mod start;
pub(crate) mod writers;

use std::fmt;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use futures::FutureExt;
use waku_machine::endpoint::Endpoint;
use waku_machine::proto::{
    Bootstrap, Bytes, NetworkDescription, PeerAddress, PubsubTopic, WakuMessage,
};
use waku_machine::{Changes, Config, Network, Now, Preset, RestoreError};
use web_time::SystemTime;

use self::writers::{AsyncSave, AsyncWrite};
use crate::client::Client;
use crate::dialer::Dialer;
use crate::dns;
use crate::driver::background::{Prover, Resolver};
use crate::error::Error;
use crate::peer_key::PeerKey;
use crate::recording_directory::RecordingDirectory;
use crate::runtime::Runtime;
use crate::shared::Shared;
use crate::storage::{Storage, StorageError};
use crate::system::WallClock;
use crate::transport::Tls;

impl<R: Runtime + Default> Client<R> {
    /// Starts to describe a client. [`Builder::new`] takes a runtime that has no default.
    pub fn builder(network: Network) -> Builder<R> {
        Builder::new(R::default(), network)
    }

    /// Starts to describe a client on the network of a preset, with its peers.
    pub fn builder_for_preset(preset: Preset) -> Builder<R> {
        Self::builder(preset.network()).configure(|config| config.preset(preset))
    }

    /// Starts to describe a client on the network that a file describes, with its peers.
    pub fn builder_for(description: &NetworkDescription) -> Builder<R> {
        Self::builder(description.into()).configure(|config| config.description(description))
    }
}

/// Describes a [`Client`]. The settings are checked when it is made.
#[must_use]
pub struct Builder<R> {
    runtime: R,
    config: Config,
    storage: Option<StorageKind>,
    recording: Option<RecordingKind>,
    /// [`Endpoint::new`] or [`Endpoint::recorded`]. Calling it through this pointer keeps the code
    /// that records out of a program that never does.
    new_endpoint: NewEndpoint,
    tls: Tls,
    name_servers: Vec<SocketAddr>,
    /// Makes the resolver that asks `name_servers`. Calling it through this pointer keeps the DNS
    /// client out of a program that leaves its lookups to the system.
    new_resolver: Option<NewResolver>,
    resolver: Option<Resolver>,
    prover: Option<Prover>,
    dialer: Option<Arc<dyn Dialer>>,
    /// A connector was taken while there was no dialer.
    has_direct_connector: bool,
    key: Option<PeerKey>,
    wall_clock: Option<WallClock>,
    #[cfg(feature = "relay")]
    ports: crate::relay::client::Ports,
}

/// Makes an endpoint from its settings, its seed, the time and any saved records.
type NewEndpoint =
    fn(Config, u64, Now, Option<Vec<(Bytes, Bytes)>>) -> Result<Endpoint, RestoreError>;

/// Makes a resolver that asks these name servers through this runtime.
type NewResolver = fn(Arc<dyn Runtime>, Vec<SocketAddr>) -> Resolver;

/// Starts a rotating recording, once the client has been made.
type StartRecording = Box<dyn FnOnce(Arc<Shared>) -> Result<(), Error> + Send>;

/// The application's recording, in one of the three forms that the builder takes.
enum RecordingKind {
    Blocking(Box<dyn Write + Send>),
    Async(AsyncWrite),
    Rotating(StartRecording),
}

/// The application's storage, in one of the two forms that the builder takes.
enum StorageKind {
    Blocking(Box<dyn Storage>),
    Async { records: Vec<(Bytes, Bytes)>, save: AsyncSave },
}

impl<R: Runtime> Builder<R> {
    /// Starts to describe a client with the default settings, and with no peers yet.
    pub fn new(runtime: R, network: Network) -> Self {
        let new_resolver: Option<NewResolver> =
            if runtime.allows_system_resolver() { None } else { Some(dns::name_server_resolver) };
        Self {
            runtime,
            config: Config::new(network),
            storage: None,
            recording: None,
            new_endpoint: Endpoint::new,
            tls: Tls::default(),
            name_servers: Vec::new(),
            new_resolver,
            resolver: None,
            prover: None,
            dialer: None,
            has_direct_connector: false,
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

    /// Adds several service nodes.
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
        self.name_servers.extend(servers);
        if !self.name_servers.is_empty() {
            self.new_resolver = Some(dns::name_server_resolver);
        }
        self
    }

    /// Reads DNS trees by `resolve`, which gives each TXT record of a name with its strings joined.
    pub fn resolver<F>(mut self, mut resolve: impl FnMut(String) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<String>>> + Send + 'static,
    {
        self.resolver = Some(Box::new(move |name| resolve(name).boxed()));
        self
    }

    /// Makes every connection with `dialer`, such as [`Socks5`](crate::Socks5). No name is then
    /// resolved here, and a dial [may take longer](Config::proxied).
    ///
    /// A DNS tree needs a [resolver](Self::resolver), or a [name server](Self::name_servers) to ask
    /// over TCP through the dialer. Without either, the client starts from its network's fixed
    /// addresses, and is refused if there are none.
    pub fn dialer(self, dialer: impl Dialer) -> Self {
        Self { dialer: Some(Arc::new(dialer)), ..self }.configure(|config| config.proxied(true))
    }

    /// Uses one key for every connection, instead of a new one whenever that helps. Nodes can then
    /// recognise the client, and recovery from a broken connection is slower: see
    /// [`Config::fixed_identity`].
    pub fn key(self, key: PeerKey) -> Self {
        Self { key: Some(key), ..self }.configure(|config| config.fixed_identity(true))
    }

    /// Takes timestamps from `read`, such as a clock that follows NTP, instead of from the
    /// system's. It is called for each event, and by each call that changes the client, so it must
    /// not make such a call itself. A step of over 2 s costs a comparison with the Stores.
    pub fn wall_clock(self, read: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self { wall_clock: Some(Box::new(read)), ..self }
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

    /// Attaches the RLN proof that `prove` gives to each message, once that has its timestamp, and
    /// again for each new one. `None` fails the send. The driver polls up to two such futures at a
    /// time, so they must leave the computing to another thread.
    ///
    /// `prove` must keep count of its message ids itself. [`Self::member`] does that for it.
    pub fn prover<F>(
        mut self,
        mut prove: impl FnMut(PubsubTopic, WakuMessage) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Bytes>> + Send + 'static,
    {
        let prove = move |topic, message| prove(topic, message).boxed();
        self.prover = Some(Prover::Plain(Box::new(prove)));
        self.configure(|config| config.proofs(true))
    }

    /// Changes any other setting, as in `.configure(|config| config.pool_size(3))`.
    pub fn configure(self, change: impl FnOnce(Config) -> Config) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// Keeps the outbox and the subscriptions' positions across a crash. Storage is read when the
    /// client is made, and from then on written by a thread of its own.
    pub fn storage(self, storage: impl Storage) -> Self {
        Self { storage: Some(StorageKind::Blocking(Box::new(storage))), ..self }
    }

    /// As [`Self::storage`], for a database with an async API. It needs no thread.
    ///
    /// `records` is all that the database holds, and so is empty the first time. `save` must make
    /// all of one batch durable, or none of it. The driver polls one such future at a time, and an
    /// error shuts the client down. Keep polling the driver until it ends, or the last batch is not
    /// saved.
    pub fn async_storage<F>(
        self,
        records: Vec<(Bytes, Bytes)>,
        mut save: impl FnMut(Changes) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), StorageError>> + Send + 'static,
    {
        let save = Box::new(move |changes| save(changes).boxed());
        Self { storage: Some(StorageKind::Async { records, save }), ..self }
    }

    /// Writes a [recording](waku_machine::record) of the run, from a thread of its own. It holds
    /// payloads, topics and peers' addresses, but no key. If writing fails or falls 64 MiB behind,
    /// the recording ends there and the client goes on.
    pub fn record(self, to: impl Write + Send + 'static) -> Self {
        let recording = Some(RecordingKind::Blocking(Box::new(to)));
        Self { recording, new_endpoint: Endpoint::recorded, ..self }
    }

    /// As [`Self::record`], and in place of it, for a destination with an async API. It needs no
    /// thread. `write` gets the bytes in order, and the driver polls one such future at a time.
    pub fn async_record<F>(self, mut write: impl FnMut(Bytes) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let write = Box::new(move |bytes| write(bytes).boxed());
        Self {
            recording: Some(RecordingKind::Async(write)),
            new_endpoint: Endpoint::recorded,
            ..self
        }
    }

    /// As [`Self::record`], and in place of it, but keeps only the latest part of the run, in files
    /// that each replay by themselves. [`Client::start_recording`] does the same for a client that
    /// is running already.
    pub fn record_rotating(self, directory: RecordingDirectory) -> Self {
        let start = Box::new(move |shared| writers::record_rotating(shared, directory));
        Self {
            recording: Some(RecordingKind::Rotating(start)),
            new_endpoint: Endpoint::new,
            ..self
        }
    }
}

impl<R> fmt::Debug for Builder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("config", &self.config).finish_non_exhaustive()
    }
}

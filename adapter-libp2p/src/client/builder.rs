//! Puts a client together.

use std::io::Write;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use futures::FutureExt;
use libp2p_identity::PublicKey;
use waku_machine::proto::{Bootstrap, Bytes, PeerAddress, PubsubTopic, WakuMessage};
use waku_machine::{Client as Machine, Config, Network};

use super::shared::{Hold, Shared};
use super::writers::{self, Tape};
use super::{Client, Driver};
use crate::clock::Clock;
use crate::errands::Errands;
use crate::error::Error;
use crate::keys::{self, Keys};
use crate::runtime::Runtime;
use crate::storage::Storage;
use crate::swarm::Behaviour;
use crate::transport::Tls;

/// Describes a [`Client`]. The settings are checked when it is made.
#[must_use]
pub struct Builder<R> {
    runtime: R,
    config: Config,
    storage: Option<Box<dyn Storage>>,
    recording: Option<Box<dyn Write + Send>>,
    tls: Tls,
    errands: Errands,
}

impl<R: Runtime> Builder<R> {
    /// The default settings, with no peers yet.
    pub fn new(runtime: R, network: Network) -> Self {
        let (tls, errands) = Default::default();
        Self { runtime, config: Config::new(network), storage: None, recording: None, tls, errands }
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
        self.errands.name_servers.extend(servers);
        self
    }

    /// Sets whom secure WebSocket trusts. A swarm's own transport does not use it.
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
        self.errands.prover = Some(Box::new(move |topic, message| prove(topic, message).boxed()));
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

    /// Makes the client, and runs it as a task of the runtime.
    pub fn spawn(self) -> Result<Client<R>, Error> {
        let (client, driver) = self.build()?;
        // The handles report how it ended.
        driver.runtime().spawn(driver.map(drop).boxed());
        Ok(client)
    }

    /// Makes the client, and leaves it to the caller to poll the driver. In the task that uses the
    /// client, that saves a switch of threads for each message.
    pub fn build(mut self) -> Result<(Client<R>, Driver), Error> {
        let keys = Keys::new().map_err(Error::system)?;
        let (tls, errands) = (self.tls.clone(), std::mem::take(&mut self.errands));
        let (client, runtime) = self.start()?;
        let driver = Driver::new(client.hold.0.clone(), runtime, (keys, tls), errands);
        Ok((client, driver))
    }

    /// Makes the client for a swarm of the application's. The runtime supplies only its timer, and
    /// the sockets for DNS trees.
    ///
    /// Nodes drop a peer that does not answer identify. Pass the swarm's public key to have the
    /// behaviour answer, or `None` if the swarm has an identify behaviour already.
    pub fn behaviour(
        mut self,
        identify: Option<PublicKey>,
    ) -> Result<(Client<R>, Behaviour), Error> {
        let errands = std::mem::take(&mut self.errands);
        let (client, runtime) = self.configure(|config| config.fixed_identity(true)).start()?;
        let behaviour = Behaviour::new(client.hold.0.clone(), runtime, identify.as_ref(), errands);
        Ok((client, behaviour))
    }

    fn start(mut self) -> Result<(Client<R>, Arc<dyn Runtime>), Error> {
        let seed = u64::from_ne_bytes(keys::random().map_err(Error::system)?);
        let records = self.storage.as_mut().map(|storage| storage.load()).transpose()?;
        let clock = Clock::start();
        let (config, now) = (self.config, clock.now());
        let machine = match records {
            records if self.recording.is_some() => Machine::recorded(config, seed, now, records)?,
            Some(records) => Machine::restore(config, seed, now, records)?,
            None => Machine::new(config, seed, now)?,
        };

        let (sender, batches) = self.storage.is_some().then(mpsc::channel).unzip();
        let (tape, reel) = self.recording.map(Tape::new).unzip();
        let shared = Arc::new(Shared::new(clock, machine, sender, tape));
        if let Some(reel) = reel {
            writers::record(&shared, reel)?;
        }
        if let Some((storage, batches)) = self.storage.zip(batches) {
            writers::save(&shared, storage, batches)?;
        }
        Ok((Client { hold: Arc::new(Hold(shared)), runtime: PhantomData }, Arc::new(self.runtime)))
    }
}

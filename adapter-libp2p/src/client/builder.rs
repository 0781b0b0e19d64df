//! Puts a client together.

use std::io::Write;
use std::marker::PhantomData;
use std::sync::{Arc, mpsc};

use futures::FutureExt;
use libp2p_identity::PublicKey;
use waku_machine::proto::PeerAddress;
use waku_machine::{Client as Machine, Config, Network};

use super::shared::{Hold, Shared};
use super::writers::{self, Tape};
use super::{Client, Driver};
use crate::clock::Clock;
use crate::error::Error;
use crate::keys::{self, Keys};
use crate::runtime::Runtime;
use crate::storage::Storage;
use crate::swarm::Behaviour;

/// Describes a [`Client`]. The settings are checked when it is made.
#[must_use]
pub struct Builder<R> {
    runtime: R,
    config: Config,
    storage: Option<Box<dyn Storage>>,
    recording: Option<Box<dyn Write + Send>>,
}

impl<R: Runtime> Builder<R> {
    /// The default settings, with no peers yet.
    pub fn new(runtime: R, network: Network) -> Self {
        Self { runtime, config: Config::new(network), storage: None, recording: None }
    }

    /// Adds a service node, or a further address of one.
    pub fn peer(self, address: PeerAddress) -> Self {
        self.peers([address])
    }

    /// Adds several.
    pub fn peers(self, addresses: impl IntoIterator<Item = PeerAddress>) -> Self {
        self.configure(|config| addresses.into_iter().fold(config, Config::peer))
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
    pub fn build(self) -> Result<(Client<R>, Driver), Error> {
        let keys = Keys::new().map_err(Error::system)?;
        let (client, runtime) = self.start()?;
        let driver = Driver::new(client.hold.0.clone(), runtime, keys);
        Ok((client, driver))
    }

    /// Makes the client for a swarm of the application's. The runtime supplies only its timer.
    ///
    /// Nodes drop a peer that does not answer identify. Pass the swarm's public key to have the
    /// behaviour answer, or `None` if the swarm has an identify behaviour already.
    pub fn behaviour(self, identify: Option<PublicKey>) -> Result<(Client<R>, Behaviour), Error> {
        let (client, runtime) = self.configure(|config| config.fixed_identity(true)).start()?;
        let behaviour = Behaviour::new(client.hold.0.clone(), runtime, identify.as_ref());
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

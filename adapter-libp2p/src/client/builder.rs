//! Puts a client together.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;

use futures::FutureExt;
use libp2p_identity::PublicKey;
use waku_machine::proto::PeerAddress;
use waku_machine::{Changes, Client as Machine, Config, Network};

use super::shared::{Hold, Shared};
use super::{Client, Driver};
use crate::clock::Clock;
use crate::error::Error;
use crate::keys::{self, Keys};
use crate::runtime::Runtime;
use crate::storage::{Storage, StorageError};
use crate::swarm::Behaviour;

/// Describes a [`Client`]. The settings are checked when it is made.
#[must_use]
pub struct Builder<R> {
    runtime: R,
    config: Config,
    storage: Option<Box<dyn Storage>>,
}

impl<R: Runtime> Builder<R> {
    /// The default settings, with no peers yet.
    pub fn new(runtime: R, network: Network) -> Self {
        Self { runtime, config: Config::new(network), storage: None }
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
        let (client, runtime) = self.start()?;
        let behaviour = Behaviour::new(client.hold.0.clone(), runtime, identify.as_ref());
        Ok((client, behaviour))
    }

    fn start(self) -> Result<(Client<R>, Arc<dyn Runtime>), Error> {
        let seed = u64::from_ne_bytes(keys::random().map_err(Error::system)?);
        let clock = Clock::start();
        let shared = match self.storage {
            None => {
                Arc::new(Shared::new(clock, Machine::new(self.config, seed, clock.now())?, None))
            }
            Some(mut storage) => {
                let records = storage.load()?;
                let machine = Machine::restore(self.config, seed, clock.now(), records)?;
                let (sender, batches) = mpsc::channel();
                let shared = Arc::new(Shared::new(clock, machine, Some(sender)));
                let writer = shared.clone();
                let thread = thread::Builder::new().name("waku-storage".into());
                thread.spawn(move || write(storage, batches, &writer)).map_err(Error::system)?;
                shared
            }
        };
        Ok((Client { hold: Arc::new(Hold(shared)), runtime: PhantomData }, Arc::new(self.runtime)))
    }
}

/// The storage thread. The machine hands out one batch at a time, so the channel holds no more.
fn write(mut storage: Box<dyn Storage>, batches: mpsc::Receiver<Changes>, shared: &Shared) {
    let save_all = move || {
        batches
            .iter()
            .try_for_each(|changes| storage.save(&changes).map(|()| shared.handle_saved()))
    };
    let panicked = |_| Err(StorageError::other("the storage panicked"));
    if let Err(error) = catch_unwind(AssertUnwindSafe(save_all)).unwrap_or_else(panicked) {
        shared.handle_storage_failure(error.into());
    }
    shared.handle_storage_closed();
}

//! Puts together the client that a builder describes.

use std::io;
use std::sync::Arc;

use futures::{FutureExt, future};
use libp2p_identity::PublicKey;
use waku_machine::proto::Transport;

use super::{Builder, RecordingKind, StorageKind, writers};
use crate::client::Client;
use crate::dial_settings::DialSettings;
use crate::dialer::ProxiedRuntime;
use crate::dns;
use crate::driver::background::{BackgroundRequests, Resolver};
use crate::driver::{Driver, DriverLoop};
use crate::environment::Environment;
use crate::error::Error;
use crate::keys::Keys;
use crate::light::LightTransport;
use crate::runtime::Runtime;
use crate::shared::Shared;
use crate::shared::recording::RecordingWriter;
use crate::shared::saving::StorageWriter;
use crate::storage::refuse_encrypted;
use crate::swarm::Behaviour;
use crate::system::System;

/// Why a client with a dialer reads no DNS tree unless it is told how.
const LOOKUP_WOULD_LEAK: &str = "reading a DNS tree from the system's name servers would go around the proxy: name a name server to ask through it, or name peers instead";

/// A client that lacks only its transport.
struct Started<R> {
    client: Client<R>,
    driver_loop: DriverLoop,
    dial_settings: DialSettings,
}

/// A client with a transport of its own.
struct Built<R> {
    client: Client<R>,
    driver: Driver,
    runtime: Arc<dyn Runtime>,
}

impl<R: Runtime> Builder<R> {
    /// Makes the client, and runs it as a task of the runtime.
    pub fn spawn(self) -> Result<Client<R>, Error> {
        let Built { client, driver, runtime } = self.build_with_transport()?;
        // The handles report how it ended.
        runtime.spawn(driver.map(drop).boxed());
        Ok(client)
    }

    /// Makes the client, and leaves it to the caller to poll the driver. In the task that uses the
    /// client, that saves a switch of threads for each message.
    pub fn build(self) -> Result<(Client<R>, Driver), Error> {
        let Built { client, driver, .. } = self.build_with_transport()?;
        Ok((client, driver))
    }

    /// Makes the client for a swarm of the application's. The runtime supplies only its timer, and
    /// the sockets for DNS trees.
    ///
    /// Nodes drop a peer that does not answer identify. Pass the swarm's public key to have the
    /// behaviour answer, or `None` if the swarm has an identify behaviour already.
    pub fn behaviour(self, identify: Option<PublicKey>) -> Result<(Client<R>, Behaviour), Error> {
        self.refuse_relay("relay mode needs the client's own driver, and cannot run in a swarm")?;
        if self.dialer.is_some() || self.key.is_some() {
            return Err(Error::Conflict(
                "a swarm dials with its own transport and key, so set the dialer or the key there",
            ));
        }
        let started = self.configure(|config| config.fixed_identity(true)).start()?;
        Ok((started.client, Behaviour::new(started.driver_loop, identify.as_ref())))
    }

    fn build_with_transport(self) -> Result<Built<R>, Error> {
        #[cfg(feature = "relay")]
        if self.config.get_relay() {
            return self.build_relay();
        }
        self.refuse_relay("relay mode needs this crate's feature `relay`")?;
        let Started { client, driver_loop, dial_settings } = self.start()?;
        let runtime = dial_settings.runtime.clone();
        let driver = Driver::new(driver_loop, LightTransport::new(dial_settings));
        Ok(Built { client, driver, runtime })
    }

    #[cfg(feature = "relay")]
    fn build_relay(mut self) -> Result<Built<R>, Error> {
        use crate::relay::client::RelayTransport;

        let key = self.key.clone().map_or_else(crate::PeerKey::generate, Ok)?;
        let ports = std::mem::take(&mut self.ports);
        if !ports.is_empty() {
            // Peers that are told an address must find the same id there every time.
            self = self.key(key.clone());
        }
        let max_message_size = self.config.network().max_message_size();
        let Started { client, driver_loop, dial_settings } = self.start()?;
        let runtime = dial_settings.runtime.clone();
        let (transport, addresses) =
            RelayTransport::new(dial_settings, &key, ports, max_message_size)?;
        let driver = Driver::new(driver_loop, transport);
        Ok(Built { client: client.with_addresses(addresses), driver, runtime })
    }

    /// Fails with `reason` in relay mode, and also for the settings that only relay mode has.
    fn refuse_relay(&self, reason: &'static str) -> Result<(), Error> {
        #[cfg(feature = "relay")]
        if !self.ports.is_empty() {
            return Err(Error::Conflict(
                "only a client in relay mode listens or announces an address",
            ));
        }
        if self.config.get_relay() { Err(Error::Conflict(reason)) } else { Ok(()) }
    }

    /// Fails if a DNS tree cannot be read here, or if anything would go around the dialer.
    fn check_ways_out(&self) -> Result<(), Error> {
        if !dns::IS_AVAILABLE && self.resolver.is_none() && self.config.has_trees() {
            return Err(Error::Conflict(
                "a browser can read a DNS tree only by DNS over HTTPS: name a server for that, or name peers instead",
            ));
        }
        if self.dialer.is_some() && self.has_direct_connector {
            return Err(Error::Conflict(
                "a connector that was taken before the dialer was set would go around the proxy: set the dialer first",
            ));
        }
        let needs_trees = self.config.has_trees() && !self.config.has_fixed_addresses();
        if needs_trees && self.lookups_would_leak() {
            return Err(Error::Conflict(LOOKUP_WOULD_LEAK));
        }
        Ok(())
    }

    /// Whether only the system's name servers could be asked, though there is a dialer.
    fn lookups_would_leak(&self) -> bool {
        self.dialer.is_some() && self.resolver.is_none() && self.name_servers.is_empty()
    }

    /// Makes all of the client but its transport, and starts the writers of storage and the
    /// recording.
    fn start(mut self) -> Result<Started<R>, Error> {
        self.check_ways_out()?;
        if self.lookups_would_leak() {
            self.resolver = Some(refusing_resolver());
        }
        if self.dialer.is_none() && self.runtime.transports() != Transport::ALL {
            self.config = self.config.transports(self.runtime.transports().iter().copied());
        }
        let mut runtime: Arc<dyn Runtime> = Arc::new(self.runtime);
        if let Some(dialer) = self.dialer {
            runtime = Arc::new(ProxiedRuntime { runtime, dialer });
        }
        let keys = Keys::new(self.key).map_err(Error::system)?;
        let records = match &mut self.storage {
            Some(StorageKind::Blocking(storage)) => Some(storage.load()?),
            Some(StorageKind::Async { records, .. }) => Some(std::mem::take(records)),
            None => None,
        };
        if let Some(records) = &records {
            refuse_encrypted(records)?;
        }

        let system = Arc::new(System::new(runtime.clone(), self.wall_clock));
        let seed = system.random_seed().map_err(Error::system)?;
        let now = system.now();
        let endpoint = (self.new_endpoint)(self.config, seed, now, records)?;
        let shared = Shared::new(system, endpoint, now);

        let mut async_writers = Vec::new();
        let mut blocking_recording = None;
        let mut rotating_recording = None;
        match self.recording {
            Some(RecordingKind::Blocking(file)) => {
                blocking_recording = Some((RecordingWriter::new(shared.clone()), file));
            }
            Some(RecordingKind::Async(write)) => {
                let writer = RecordingWriter::new(shared.clone());
                async_writers.push(writers::record_async(writer, write).boxed());
            }
            Some(RecordingKind::Rotating(start)) => rotating_recording = Some(start),
            None => {}
        }
        let mut blocking_storage = None;
        match self.storage {
            Some(StorageKind::Blocking(storage)) => {
                blocking_storage = Some((StorageWriter::new(shared.clone()), storage));
            }
            Some(StorageKind::Async { save, .. }) => {
                let writer = StorageWriter::new(shared.clone());
                async_writers.push(writers::save_async(writer, save).boxed());
            }
            None => {}
        }
        let resolver = match (self.resolver, self.new_resolver) {
            (Some(resolver), _) => resolver,
            (None, Some(new_resolver)) => new_resolver(runtime.clone(), self.name_servers),
            (None, None) => dns::system_resolver(),
        };
        let background = BackgroundRequests::new(resolver, self.prover);
        let driver_loop = DriverLoop::new(shared.clone(), Some(background), async_writers);

        // The threads start last. If the second cannot be started, returning drops the driver loop,
        // which ends the client and so the first thread.
        if let Some((writer, file)) = blocking_recording {
            writers::record_on_thread(writer, file)?;
        }
        if let Some(start_recording) = rotating_recording {
            start_recording(shared.clone())?;
        }
        if let Some((writer, storage)) = blocking_storage {
            writers::save_on_thread(writer, storage)?;
        }
        let dial_settings = DialSettings { runtime, keys, tls: self.tls };
        Ok(Started { client: Client::new(shared), driver_loop, dial_settings })
    }
}

/// Fails every lookup, which the application sees as a warning about the tree.
fn refusing_resolver() -> Resolver {
    Box::new(|_| future::err(io::Error::other(LOOKUP_WOULD_LEAK)).boxed())
}

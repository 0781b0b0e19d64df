//! Puts together the client that a builder describes.

use std::marker::PhantomData;
use std::sync::{Arc, mpsc};

use futures::FutureExt;
use libp2p_identity::PublicKey;
use waku_machine::Client as Machine;

use super::Builder;
use crate::builder::parts::TransportParts;
use crate::builder::threads::{self, RecordingSender};
use crate::clock::{Clock, Timer};
use crate::dialer::ProxiedRuntime;
use crate::driver::Mode;
use crate::error::Error;
use crate::keys::{self, Keys};
use crate::light::LightTransport;
use crate::runtime::Runtime;
use crate::shared::seats::Channels;
use crate::shared::{ClientRef, Shared};
use crate::swarm::Behaviour;
use crate::{Client, Driver};

impl<R: Runtime> Builder<R> {
    /// Makes the client, and runs it as a task of the runtime.
    pub fn spawn(self) -> Result<Client<R>, Error> {
        let (client, driver) = self.build()?;
        // The handles report how it ended.
        client.client.runtime.spawn(driver.map(drop).boxed());
        Ok(client)
    }

    /// Makes the client, and leaves it to the caller to poll the driver. In the task that uses the
    /// client, that saves a switch of threads for each message.
    pub fn build(self) -> Result<(Client<R>, Driver), Error> {
        #[cfg(feature = "relay")]
        if self.config.get_relay() {
            return self.build_relay();
        }
        self.check_light("relay mode needs this crate's feature `relay`")?;
        let (client, parts) = self.start()?;
        let shared = client.client.0.clone();
        let mode = Mode::Light(Box::new(LightTransport::new(shared.clone(), parts)));
        Ok((client, Driver { shared, mode }))
    }

    #[cfg(feature = "relay")]
    fn build_relay(mut self) -> Result<(Client<R>, Driver), Error> {
        let key = self.key.clone().map_or_else(crate::PeerKey::generate, Ok)?;
        let ports = std::mem::take(&mut self.ports);
        if !(ports.listeners.is_empty() && ports.announced.is_empty()) {
            self = self.key(key.clone());
        }
        let size = self.config.network().max_message_size();
        let (mut client, parts) = self.start()?;
        let mut driver = Driver { shared: client.client.0.clone(), mode: Mode::Closed };
        let (relay, addresses) = crate::relay::client::RelayTransport::new(
            driver.shared.clone(),
            parts,
            key,
            ports,
            size,
        )?;
        (driver.mode, client.addresses) = (Mode::Relay(Box::new(relay)), addresses.into());
        Ok((client, driver))
    }

    /// Makes the client for a swarm of the application's. The runtime supplies only its timer, and
    /// the sockets for DNS trees.
    ///
    /// Nodes drop a peer that does not answer identify. Pass the swarm's public key to have the
    /// behaviour answer, or `None` if the swarm has an identify behaviour already.
    pub fn behaviour(self, identify: Option<PublicKey>) -> Result<(Client<R>, Behaviour), Error> {
        self.check_light("relay mode needs the client's own driver, and cannot run in a swarm")?;
        if self.dialer.is_some() || self.key.is_some() {
            return Err(Error::Conflict(
                "a swarm dials with its own transport and key, so set the dialer or the key there",
            ));
        }
        let (client, parts) = self.configure(|config| config.fixed_identity(true)).start()?;
        let behaviour = Behaviour::new(client.client.0.clone(), parts, identify.as_ref());
        Ok((client, behaviour))
    }

    fn check_light(&self, why_not_relay: &'static str) -> Result<(), Error> {
        #[cfg(feature = "relay")]
        if !(self.ports.listeners.is_empty() && self.ports.announced.is_empty()) {
            return Err(Error::Conflict(
                "only a client in relay mode listens or announces an address",
            ));
        }
        if self.config.get_relay() { Err(Error::Conflict(why_not_relay)) } else { Ok(()) }
    }

    fn start(mut self) -> Result<(Client<R>, TransportParts), Error> {
        let can_resolve =
            self.background.resolver.is_some() || !self.background.name_servers.is_empty();
        if self.dialer.is_some() && self.config.has_trees() && !can_resolve {
            return Err(Error::Conflict(
                "reading a DNS tree from the system's name servers would go around the proxy: name a name server to ask through it, or name peers instead",
            ));
        }
        let keys = Keys::new(self.key).map_err(Error::system)?;
        let seed = u64::from_ne_bytes(keys::random().map_err(Error::system)?);
        let mut records = self.storage.as_mut().map(|storage| storage.load()).transpose()?;
        let (clock, seats) = (Clock::start(self.wall_clock), Channels::new(records.as_mut()));
        let (config, now) = (self.config, clock.now());
        let machine = match records {
            records if self.recording.is_some() => Machine::recorded(config, seed, now, records)?,
            Some(records) => Machine::restore(config, seed, now, records)?,
            None => Machine::new(config, seed, now)?,
        };

        let mut runtime: Arc<dyn Runtime> = Arc::new(self.runtime);
        if let Some(dialer) = self.dialer {
            runtime = Arc::new(ProxiedRuntime { runtime, dialer });
        }
        let timer = Timer::new(runtime.clone(), clock.clone());
        let (sender, batches) = self.storage.is_some().then(mpsc::channel).unzip();
        let (tape, reel) = self.recording.map(RecordingSender::new).unzip();
        let shared = Arc::new(Shared::new((runtime, clock), (machine, seats), sender, tape));
        if let Some(reel) = reel {
            threads::record(&shared, reel)?;
        }
        if let Some((storage, batches)) = self.storage.zip(batches) {
            threads::save(&shared, storage, batches)?;
        }
        let client = Client {
            client: Arc::new(ClientRef(shared)),
            addresses: [].into(),
            runtime: PhantomData,
        };
        Ok((client, TransportParts { keys, tls: self.tls, background: self.background, timer }))
    }
}

//! Puts together the client that a builder describes.

use std::marker::PhantomData;
use std::sync::{Arc, mpsc};

use futures::FutureExt;
use libp2p_identity::PublicKey;
use waku_machine::Client as Machine;

use super::Builder;
use crate::client::driver::Mode;
use crate::client::light::LightDriver;
use crate::client::seats::Seats;
use crate::client::shared::{Hold, Shared};
use crate::client::wiring::Wiring;
use crate::client::writers::{self, Tape};
use crate::client::{Client, Driver};
use crate::clock::{Clock, Timer};
use crate::dialer::Confined;
use crate::error::Error;
use crate::keys::{self, Keys};
use crate::runtime::Runtime;
use crate::swarm::Behaviour;

impl<R: Runtime> Builder<R> {
    /// Makes the client, and runs it as a task of the runtime.
    pub fn spawn(self) -> Result<Client<R>, Error> {
        let (client, driver) = self.build()?;
        // The handles report how it ended.
        client.hold.runtime.spawn(driver.map(drop).boxed());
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
        let (client, wiring) = self.start()?;
        let shared = client.hold.0.clone();
        let mode = Mode::Light(Box::new(LightDriver::new(shared.clone(), wiring)));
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
        let (mut client, wiring) = self.start()?;
        let mut driver = Driver { shared: client.hold.0.clone(), mode: Mode::Closed };
        let (relay, addresses) = crate::relay::client::RelayDriver::new(
            driver.shared.clone(),
            wiring,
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
        let (client, wiring) = self.configure(|config| config.fixed_identity(true)).start()?;
        let behaviour = Behaviour::new(client.hold.0.clone(), wiring, identify.as_ref());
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

    fn start(mut self) -> Result<(Client<R>, Wiring), Error> {
        let can_resolve = self.errands.resolver.is_some() || !self.errands.name_servers.is_empty();
        if self.dialer.is_some() && self.config.has_trees() && !can_resolve {
            return Err(Error::Conflict(
                "reading a DNS tree from the system's name servers would go around the proxy: name a name server to ask through it, or name peers instead",
            ));
        }
        let keys = Keys::new(self.key).map_err(Error::system)?;
        let seed = u64::from_ne_bytes(keys::random().map_err(Error::system)?);
        let mut records = self.storage.as_mut().map(|storage| storage.load()).transpose()?;
        let (clock, seats) = (Clock::start(self.wall_clock), Seats::new(records.as_mut()));
        let (config, now) = (self.config, clock.now());
        let machine = match records {
            records if self.recording.is_some() => Machine::recorded(config, seed, now, records)?,
            Some(records) => Machine::restore(config, seed, now, records)?,
            None => Machine::new(config, seed, now)?,
        };

        let mut runtime: Arc<dyn Runtime> = Arc::new(self.runtime);
        if let Some(dialer) = self.dialer {
            runtime = Arc::new(Confined { runtime, dialer });
        }
        let timer = Timer::new(runtime.clone(), clock.clone());
        let (sender, batches) = self.storage.is_some().then(mpsc::channel).unzip();
        let (tape, reel) = self.recording.map(Tape::new).unzip();
        let shared = Arc::new(Shared::new((runtime, clock), (machine, seats), sender, tape));
        if let Some(reel) = reel {
            writers::record(&shared, reel)?;
        }
        if let Some((storage, batches)) = self.storage.zip(batches) {
            writers::save(&shared, storage, batches)?;
        }
        let client =
            Client { hold: Arc::new(Hold(shared)), addresses: [].into(), runtime: PhantomData };
        Ok((client, Wiring { keys, tls: self.tls, errands: self.errands, timer }))
    }
}

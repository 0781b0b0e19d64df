//! The simulator, for an event loop in another language.
//!
//! That loop runs the application, and calls [`Simulation::run`] where it would otherwise sleep. So
//! the two take turns, and virtual time stands still while the application runs.

mod device;
mod fault;
mod rng;
mod thread;

use std::sync::atomic::{AtomicU32, Ordering};
use std::task::Waker;
use std::time::Duration;

use smol::channel::{Receiver, unbounded};
use waku_adapter_smol::machine::{self, Instant, Now};
use waku_adapter_smol::sim::{ClientId, ClientSpec, Violation, World, seed};
use waku_adapter_smol::{Config, Network, Timestamp};

use self::device::{DeviceEvent, Links};
use self::fault::Fault;
pub(crate) use self::rng::SeededRng;
use self::thread::WorldThread;
use crate::error::{Result, WakuError};
use crate::settings::Settings;
use crate::wakeups::Wakeups;

/// Why a simulation cannot go on.
#[derive(Debug, thiserror::Error, uniffi::Error)]
#[uniffi(flat_error)]
pub(crate) enum SimulationError {
    /// The simulator has found a broken promise, or has been used wrongly.
    #[error("{0}")]
    Failed(String),
}

impl From<Violation> for SimulationError {
    fn from(violation: Violation) -> Self {
        Self::Failed(violation.to_string())
    }
}

/// Service nodes and devices in virtual time. One seed and the same calls give the same run.
#[derive(uniffi::Object)]
pub(crate) struct Simulation {
    thread: WorldThread,
    links: Links,
    device_count: AtomicU32,
    /// The application's tasks that the world has woken.
    woken: Receiver<Waker>,
    events: Receiver<DeviceEvent>,
}

#[uniffi::export]
impl Simulation {
    #[uniffi::constructor]
    fn new(number: u64, nodes: u8) -> Result<Self> {
        let start = move || World::new(seed(number)).with_network(network()).nodes(nodes.into());
        let thread = WorldThread::spawn(start).map_err(|error| {
            WakuError::Unavailable(format!("the simulator's thread did not start: {error}"))
        })?;
        let (wakeups, woken) = unbounded();
        let (event_sender, events) = unbounded();
        let links = Links {
            wakeups: Wakeups::Queue(wakeups),
            events: event_sender,
            rng: SeededRng::new(number),
        };
        Ok(Self { thread, links, device_count: AtomicU32::new(0), woken, events })
    }

    /// Adds a device that knows every node, and returns its number. An event brings its client.
    fn add_device(&self, storage: bool, settings: Settings) -> Result<u32> {
        check(&settings)?;
        let number = self.device_count.fetch_add(1, Ordering::Relaxed);
        let links = self.links.clone();
        let added = self.thread.replace(move |world| {
            let spec = ClientSpec::new().storage(storage).program(device::program(number, links));
            (world.with_client(spec.configure(move |config| settings.apply(config))), number)
        });
        added.map_err(|error| WakuError::Closed(error.to_string()))
    }

    /// Lets up to `nanos` pass, but stops as soon as the application has something to do. Returns how
    /// many nanoseconds the world has run in all. Call `take_events` and then `wake_tasks` next.
    fn run(&self, nanos: u64) -> Result<u64, SimulationError> {
        let (woken, events) = (self.woken.clone(), self.events.clone());
        self.thread.call(move |world| {
            let has_work = || !woken.is_empty() || !events.is_empty();
            world.try_run_until(Duration::from_nanos(nanos), has_work)?;
            // A client reads the clock only when it runs, and each runs when the world starts to. So
            // this lets the application make its next calls at the present time.
            world.try_run_for(Duration::ZERO)?;
            Ok(world.now().as_nanos() as u64)
        })?
    }

    /// The starts and kills of devices since the last call.
    fn take_events(&self) -> Vec<DeviceEvent> {
        std::iter::from_fn(|| self.events.try_recv().ok()).collect()
    }

    /// Wakes, on this thread, the application's tasks whose waits may have ended.
    fn wake_tasks(&self) {
        while let Ok(task) = self.woken.try_recv() {
            task.wake();
        }
    }

    /// Lets something go wrong, for `duration` or else until it is lifted.
    fn inject(&self, fault: Fault, duration: Option<Duration>) -> Result<(), SimulationError> {
        self.thread.call(move |world| match duration {
            Some(duration) => world.inject_for(fault.into(), duration),
            None => world.inject(fault.into()),
        })
    }

    /// Ends a fault. Does nothing if it is not on.
    fn lift(&self, fault: Fault) -> Result<(), SimulationError> {
        self.thread.call(move |world| world.lift(fault.into()))
    }

    /// Draws faults from the seed for the nodes and these devices, which begin within `length`.
    fn inject_random_faults(
        &self,
        devices: Vec<u32>,
        length: Duration,
    ) -> Result<(), SimulationError> {
        let clients = devices.into_iter().map(|device| ClientId(device as usize));
        self.thread.call(move |world| world.inject_random_faults(clients, length))
    }

    /// Whether a device is awake, and has been neither killed nor made to quit.
    fn is_running(&self, device: u32) -> Result<bool, SimulationError> {
        self.thread.call(move |world| world.is_running(ClientId(device as usize)))
    }

    /// A hash of all that has happened, with the times.
    fn trace_hash(&self) -> Result<u64, SimulationError> {
        self.thread.call(|world| world.trace_hash())
    }

    /// Ends the world, and kills every device.
    fn end(&self) {
        self.thread.end();
    }
}

/// The network of every simulation.
fn network() -> Network {
    Network::cluster(66, 8)
}

/// Refuses the settings at which the world would panic, and those that it would ignore.
fn check(settings: &Settings) -> Result<()> {
    if settings.proxy.is_some() || !settings.name_servers.is_empty() {
        return Err(WakuError::invalid("settings", "a simulated client has no proxy and no DNS"));
    }
    let now = Now::new(Instant::ZERO, Timestamp::from_nanos(0));
    machine::Client::new(settings.apply(Config::new(network())), 0, now)?;
    Ok(())
}

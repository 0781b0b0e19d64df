//! The program of a simulated device, which hands its client out to the application.

use std::sync::Arc;

use smol::channel::Sender;
use waku_adapter_smol::{self as waku, sim};

use super::SeededRng;
use crate::cipher::Randomness;
use crate::client::Client;
use crate::wakeups::Wakeups;

/// A change in the life of a device.
#[derive(uniffi::Enum)]
pub(crate) enum DeviceEvent {
    /// The device has been added, or has started again, with this client.
    Started { device: u32, client: Arc<Client> },
    /// The device's process has been killed, and its client has ended without a shutdown.
    Killed { device: u32 },
}

/// What joins each device to the application outside the world.
#[derive(Clone)]
pub(super) struct Links {
    pub(super) wakeups: Wakeups,
    pub(super) events: Sender<DeviceEvent>,
    pub(super) rng: SeededRng,
}

pub(super) fn program(device: u32, links: Links) -> sim::App {
    sim::app_on(move |inner: waku::Client| {
        let randomness = Randomness::Seeded(links.rng.clone());
        let client = Arc::new(Client::wrap(inner.clone(), links.wakeups.clone(), randomness));
        // Events are sent in vain only once the simulation has been freed.
        let _ = links.events.try_send(DeviceEvent::Started { device, client });
        let process = Process { device, events: links.events.clone(), has_shut_down: false };
        process.run(inner)
    })
}

/// One run of a device. A kill drops it.
struct Process {
    device: u32,
    events: Sender<DeviceEvent>,
    has_shut_down: bool,
}

impl Process {
    async fn run(mut self, client: waku::Client) {
        // The application learns from its own handle how the client has ended.
        let _ = client.closed().await;
        self.has_shut_down = true;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_shut_down {
            let _ = self.events.try_send(DeviceEvent::Killed { device: self.device });
        }
    }
}

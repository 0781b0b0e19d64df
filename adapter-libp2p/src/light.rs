//! The transport of a light client: a few connections, and no swarm.

pub(crate) mod connection;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use waku_machine::{Command, ConnectionId, Event};

use self::connection::DirectConnection;
use crate::dial_settings::DialSettings;
use crate::driver::Transport;
use crate::streams::connection_of;

pub(crate) struct LightTransport {
    settings: DialSettings,
    connections: BTreeMap<ConnectionId, DirectConnection>,
    /// The driver's waker. It is taken out during a poll: connections then wake themselves often,
    /// and the driver is running anyway.
    waker: Arc<AtomicWaker>,
}

impl LightTransport {
    pub(crate) fn new(settings: DialSettings) -> Self {
        Self { settings, connections: BTreeMap::new(), waker: Arc::default() }
    }

    /// Does one round of work on each connection that has any, and drops those that have ended.
    fn drive(&mut self, events: &mut Vec<Event>) {
        self.connections.retain(|_, connection| connection.drive(events));
    }

    fn has_work(&self) -> bool {
        self.connections.values().any(DirectConnection::has_work)
    }
}

impl Transport for LightTransport {
    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) -> Poll<()> {
        self.waker.take();
        self.drive(events);
        if events.is_empty() && self.has_work() {
            // Bytes that the socket held reach their stream only in a second round. The machine
            // should see an answer that has arrived before it sees that answer's deadline.
            self.drive(events);
        }
        if self.has_work() {
            return Poll::Ready(());
        }
        self.waker.register(cx.waker());
        // Another thread may have woken a connection before the waker was there.
        if self.has_work() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn command(&mut self, command: Command) {
        match command {
            Command::Dial { connection, address, identity } => {
                tracing::debug!(%address, "dialling");
                let runtime = self.settings.runtime.clone();
                let credentials = self.settings.credentials(identity);
                let waker = self.waker.clone();
                let new = DirectConnection::dial(runtime, connection, &address, credentials, waker);
                self.connections.insert(connection, new);
            }
            Command::Disconnect { connection } => {
                // One last round sends earlier writes if the socket takes them at once. Its events
                // are of no use, since the machine has forgotten the connection.
                if let Some(mut connection) = self.connections.remove(&connection) {
                    connection.drive(&mut Vec::new());
                }
            }
            command => {
                if let Some(id) = connection_of(&command)
                    && let Some(connection) = self.connections.get_mut(&id)
                {
                    connection.command(command);
                }
            }
        }
    }
}

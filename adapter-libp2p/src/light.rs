//! The networking of a light client: a few connections, and no swarm.

pub(crate) mod connection;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use waku_machine::{Command, ConnectionId, Event};

use crate::builder::parts::TransportParts;
use crate::light::connection::DirectConnection;
use crate::shared::Shared;
use crate::streams::connection_of;

/// Rounds of work before other tasks get their turn. A request or a push takes about three.
const ROUNDS_PER_POLL: usize = 16;

pub(crate) struct LightTransport {
    shared: Arc<Shared>,
    parts: TransportParts,
    links: BTreeMap<ConnectionId, DirectConnection>,
    /// Empty while the driver runs, since links wake themselves all the time.
    waker: Arc<AtomicWaker>,
    events: Vec<Event>,
    commands: VecDeque<Command>,
}

impl LightTransport {
    pub(crate) fn new(shared: Arc<Shared>, parts: TransportParts) -> Self {
        let (links, waker, events, commands) = Default::default();
        Self { shared, parts, links, waker, events, commands }
    }

    fn carry_out(&mut self, command: Command) {
        let Some(command) = self.parts.background.take(&self.shared.runtime, command) else {
            return;
        };
        match command {
            Command::Dial { connection, address, identity } => {
                tracing::debug!(%address, "dialling");
                let runtime = self.shared.runtime.clone();
                let credentials = self.parts.credentials(identity);
                let link = DirectConnection::dial(
                    runtime,
                    connection,
                    &address,
                    credentials,
                    self.waker.clone(),
                );
                self.links.insert(connection, link);
            }
            // What was written before goes out if the socket takes it. Nothing is waited for.
            Command::Disconnect { connection } => {
                if let Some(mut link) = self.links.remove(&connection) {
                    link.drive(&mut Vec::new());
                }
            }
            command => {
                if let Some(link) = connection_of(&command).and_then(|id| self.links.get_mut(&id)) {
                    link.command(command);
                }
            }
        }
    }

    fn has_work(&self) -> bool {
        !self.events.is_empty() || self.links.values().any(DirectConnection::has_work)
    }

    /// Ready once the client has closed.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..ROUNDS_PER_POLL {
            self.waker.take();
            self.links.retain(|_, link| link.drive(&mut self.events));
            if self.events.is_empty() && self.has_work() {
                // What the socket held reaches its stream in a second round. The machine should
                // see an answer that has arrived before it sees that answer's deadline.
                self.links.retain(|_, link| link.drive(&mut self.events));
            }
            let status = self.shared.exchange(cx.waker(), &mut self.events, &mut self.commands);
            while let Some(command) = self.commands.pop_front() {
                self.carry_out(command);
            }
            self.parts.background.poll(cx, &mut self.events);
            if status.closed {
                return Poll::Ready(());
            }
            if !self.has_work() && self.parts.timer.poll(cx, status.deadline).is_pending() {
                self.waker.register(cx.waker());
                if !self.has_work() {
                    return Poll::Pending;
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

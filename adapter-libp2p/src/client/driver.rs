//! The one future that does all of a client's networking.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use waku_machine::{Command, ConnectionId, Event};

use super::shared::Shared;
use crate::clock::Timer;
use crate::errands::Errands;
use crate::error::Error;
use crate::keys::Keys;
use crate::link::Link;
use crate::runtime::Runtime;
use crate::streams::connection_of;
use crate::transport::Tls;

/// Rounds of work before other tasks get their turn. A request or a push takes about three.
const ROUNDS_PER_POLL: usize = 16;

/// Runs a [`Client`](crate::Client), on any executor, and ends when that has shut down.
///
/// Dropping it closes every connection at once, and fails the sends that are under way.
#[must_use = "a client does nothing unless its driver is polled"]
pub struct Driver {
    shared: Arc<Shared>,
    runtime: Arc<dyn Runtime>,
    keys: Keys,
    tls: Tls,
    errands: Errands,
    timer: Timer,
    links: BTreeMap<ConnectionId, Link>,
    /// Empty while the driver runs, since links wake themselves all the time.
    waker: Arc<AtomicWaker>,
    events: Vec<Event>,
    commands: VecDeque<Command>,
}

impl Driver {
    pub(super) fn new(
        shared: Arc<Shared>,
        runtime: Arc<dyn Runtime>,
        (keys, tls): (Keys, Tls),
        errands: Errands,
    ) -> Self {
        Self {
            timer: Timer::new(runtime.clone(), shared.clock),
            shared,
            runtime,
            keys,
            tls,
            errands,
            links: BTreeMap::new(),
            waker: Arc::default(),
            events: Vec::new(),
            commands: VecDeque::new(),
        }
    }

    pub(super) fn runtime(&self) -> Arc<dyn Runtime> {
        self.runtime.clone()
    }

    fn carry_out(&mut self, command: Command) {
        let Some(command) = self.errands.take(&self.runtime, command) else { return };
        match command {
            Command::Dial { connection, address, identity } => {
                tracing::debug!(%address, "dialling");
                let (runtime, key) = (self.runtime.clone(), self.keys.get(identity));
                let link = Link::dial(
                    runtime,
                    connection,
                    &address,
                    (key, self.tls.clone()),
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
        !self.events.is_empty() || self.links.values().any(Link::has_work)
    }
}

impl Future for Driver {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        for _ in 0..ROUNDS_PER_POLL {
            this.waker.take();
            this.links.retain(|_, link| link.drive(&mut this.events));
            if this.events.is_empty() && this.has_work() {
                // What the socket held reaches its stream in a second round. The machine should
                // see an answer that has arrived before it sees that answer's deadline.
                this.links.retain(|_, link| link.drive(&mut this.events));
            }
            let orders = this.shared.exchange(cx.waker(), &mut this.events, &mut this.commands);
            while let Some(command) = this.commands.pop_front() {
                this.carry_out(command);
            }
            this.errands.poll(cx, &mut this.events);
            if orders.closed {
                this.links.clear();
                return this.shared.poll_end(cx);
            }
            if !this.has_work() && this.timer.poll(cx, orders.deadline).is_pending() {
                this.waker.register(cx.waker());
                if !this.has_work() {
                    return Poll::Pending;
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.abandon();
    }
}

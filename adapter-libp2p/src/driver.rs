//! The one loop that runs a client, whatever makes its connections.

pub(crate) mod background;
pub(crate) mod ciphers;
#[cfg(test)]
mod tests;
pub(crate) mod timer;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use waku_machine::{Command, Event, Instant};

use self::background::BackgroundRequests;
use self::ciphers::Ciphers;
use self::timer::Timer;
use crate::error::Error;
use crate::shared::Shared;
use crate::shared::wakers::Waiter;

/// Rounds of work before other tasks get their turn. A request or a Filter push takes about three.
const ROUNDS_PER_POLL: usize = 16;
/// How many payloads of one channel are encrypted or decrypted between two polls of the transport.
/// Messages that are encrypted together leave in the same write.
const CIPHER_TASKS_PER_ROUND: usize = 64;

/// The seam through which the driver reaches the network.
pub(crate) trait Transport {
    /// Does one round of I/O, and appends what has happened to `events`. Ready if it should be
    /// polled again at once. Otherwise it wakes the task when it has more to do.
    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) -> Poll<()>;

    /// Takes a command about a connection, a stream or gossipsub. A poll always follows.
    fn command(&mut self, command: Command);
}

/// Moves events from a [`Transport`] to the endpoint and commands back, and runs all of the
/// application's callbacks. Dropping it ends the client.
pub(crate) struct DriverLoop {
    shared: Arc<Shared>,
    timer: Timer,
    /// `None` if the transport also looks up names and makes proofs, as the simulator does.
    background: Option<BackgroundRequests>,
    ciphers: Ciphers,
    /// The writers of storage and of the recording that are async, each until it ends.
    writers: Vec<BoxFuture<'static, ()>>,
    /// The events that the endpoint has yet to be given.
    events: Vec<Event>,
    /// The commands that have been taken from the endpoint, and have yet to be carried out.
    commands: Vec<Command>,
}

/// What the endpoint needs from the driver, beside its commands.
struct Status {
    /// When the endpoint must be called again, even if nothing happens.
    deadline: Option<Instant>,
    /// The client has closed, so no command follows those that have just been taken.
    is_closed: bool,
}

impl DriverLoop {
    pub(crate) fn new(
        shared: Arc<Shared>,
        background: Option<BackgroundRequests>,
        writers: Vec<BoxFuture<'static, ()>>,
    ) -> Self {
        // A new endpoint already has output, such as its first dials and its first batch for
        // storage. Any update passes that on, even one that changes nothing.
        shared.update(|_, _| ());
        Self {
            timer: Timer::new(shared.environment.clone()),
            shared,
            background,
            ciphers: Ciphers::default(),
            writers,
            events: Vec::new(),
            commands: Vec::new(),
        }
    }

    /// Ready once the client has closed, and `transport` has done all that it can.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, transport: &mut dyn Transport) -> Poll<()> {
        self.poll_writers(cx);
        for _ in 0..ROUNDS_PER_POLL {
            let is_transport_busy = transport.poll(cx, &mut self.events).is_ready();
            if let Some(background) = &mut self.background {
                background.poll(cx, &mut self.events);
            }

            let mut status = self.call_endpoint(cx);
            for _ in 0..CIPHER_TASKS_PER_ROUND {
                if !self.ciphers.has_work() {
                    break;
                }
                self.ciphers.run();
                status = self.call_endpoint(cx);
            }

            let is_busy = is_transport_busy || self.ciphers.has_work() || !self.commands.is_empty();
            for command in self.commands.drain(..) {
                let command = match &mut self.background {
                    Some(background) => background.intercept(command),
                    None => Some(command),
                };
                if let Some(command) = command {
                    transport.command(command);
                }
            }
            if is_busy {
                continue;
            }
            if status.is_closed {
                return Poll::Ready(());
            }
            ready!(self.timer.poll(cx, status.deadline));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Ready once storage and the recording have been written to their ends.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_writers(cx);
        self.shared.poll_end(cx)
    }

    fn poll_writers(&mut self, cx: &mut Context<'_>) {
        self.writers.retain_mut(|writer| writer.poll_unpin(cx).is_pending());
    }

    /// Takes the lock once, to hand in events and the ciphers' outputs and to take the next work.
    fn call_endpoint(&mut self, cx: &Context<'_>) -> Status {
        let reading = self.shared.environment.now();
        // Both wakers are declared out here so that they are dropped after the lock is released.
        let mut waker = Some(cx.waker().clone());
        let mut _old_waker = None;
        self.shared.with(|state| {
            let now = state.advance(reading);
            // The driver is running, so it need not be woken for the work that it is about to take.
            _old_waker = state.wakers.take(&Waiter::Driver);
            if !self.events.is_empty() || !self.ciphers.outputs.is_empty() {
                for event in self.events.drain(..) {
                    state.client().handle(now, event);
                }
                for (channel, output) in self.ciphers.outputs.drain(..) {
                    state.endpoint.handle_cipher_output(now, channel, output);
                }
                state.dispatch();
            }
            if state.deadline.is_some_and(|deadline| deadline <= now.monotonic()) {
                state.endpoint.handle_timeout(now);
                state.dispatch();
            }
            self.commands.append(&mut state.commands);
            self.ciphers.work.append(&mut state.cipher_work);
            state.wakers.register(Waiter::Driver, &mut waker);
            Status { deadline: state.deadline, is_closed: state.is_closed }
        })
    }
}

impl Drop for DriverLoop {
    fn drop(&mut self) {
        self.shared.update(|state, now| state.abort(now));
    }
}

/// Runs a [`Client`](crate::Client), on any executor, and ends when that has shut down.
///
/// Dropping it closes every connection at once, and fails the sends that are under way.
#[must_use = "a client does nothing unless its driver is polled"]
pub struct Driver {
    /// `None` once the client has closed. Storage may then still be writing.
    transport: Option<Box<dyn Transport + Send>>,
    driver_loop: DriverLoop,
}

impl Driver {
    pub(crate) fn new(driver_loop: DriverLoop, transport: impl Transport + Send + 'static) -> Self {
        Self { transport: Some(Box::new(transport)), driver_loop }
    }
}

impl Future for Driver {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let driver = self.get_mut();
        if let Some(transport) = &mut driver.transport {
            ready!(driver.driver_loop.poll(cx, transport.as_mut()));
            driver.transport = None;
        }
        driver.driver_loop.poll_end(cx)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

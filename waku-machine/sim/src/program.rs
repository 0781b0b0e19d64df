//! The seam through which an adapter runs its own driver, and an application, on a simulated client.
//!
//! Applications do not need this module. `sim::app` of waku-adapter-libp2p and of waku-adapter-smol
//! makes a [`Program`] of an async function.

use std::fmt;

use waku_machine::endpoint::Endpoint;
use waku_machine::proto::Bytes;
use waku_machine::{Changes, Command, Event, Instant, Item, Notification, Now};

/// Code that drives a simulated client's [`Endpoint`] by itself. It outlives its processes.
pub trait Program: 'static {
    /// Starts a process: when the client is added, and again after each kill or quit.
    fn start(&mut self, start: Start) -> Box<dyn Process>;
}

/// What a new process is given.
#[derive(Debug)]
#[non_exhaustive]
pub struct Start {
    /// The client, restored from the simulated disk if it has storage.
    pub endpoint: Endpoint,
    /// The time at which the endpoint was made.
    pub now: Now,
    /// The source of all of the process's own randomness.
    pub seed: u64,
    /// Whether the endpoint has batches to [save](Output::Save).
    pub has_storage: bool,
    /// Whether the endpoint makes a [recording](Output::Recording).
    pub is_recorded: bool,
}

/// One run of a [`Program`]. Dropping it kills it.
pub trait Process {
    /// Takes an event from the network, a name server or the prover. [`Self::run`] follows.
    fn handle(&mut self, event: Event);

    /// The last batch is durable. [`Self::run`] follows.
    fn handle_saved(&mut self);

    /// Makes a call on the endpoint for a fault, such as a pause. [`Self::run`] follows.
    fn call(&mut self, now: Now, call: &mut dyn FnMut(&mut Endpoint));

    /// Does all that can be done at this time, and returns what came of it.
    fn run(&mut self, now: Now) -> Vec<Output>;

    /// Whether something outside the world, such as the test, has given it work since it last ran.
    fn is_woken(&self) -> bool;

    /// When it must next be run, even if nothing happens.
    fn poll_timeout(&self) -> Option<Instant>;
}

/// Something that a process has for the world.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output {
    /// A command of the client, for the world to carry out.
    Command(Command),
    /// A batch for the disk. There is no other until [`Process::handle_saved`].
    Save(Changes),
    /// The next bytes of the recording.
    Recording(Bytes),
    /// The client has reported this.
    Notification(Notification),
    /// The application has taken this from a subscription.
    Item(Item),
    /// The application has returned an error with this text.
    Failed(String),
    /// The process keeps waking itself, and so lets no time pass.
    Spinning,
    /// The application has returned, and its client has ended.
    Exited,
}

impl fmt::Debug for dyn Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").finish_non_exhaustive()
    }
}

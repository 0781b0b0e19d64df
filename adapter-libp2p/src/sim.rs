//! The simulator, and async applications in it.
//!
//! This module re-exports all of waku-sim. [`app`] puts an async function on a simulated client,
//! where it gets the ordinary [`Client`] in virtual time.
//!
//! ```
//! use waku_adapter_libp2p::sim::{self, ALICE, BOB, CHAT, ClientSpec, Fault, World, secs, seed};
//! use waku_adapter_libp2p::{Client, Runtime};
//!
//! async fn greet(client: Client<impl Runtime>) -> Result<(), Box<dyn std::error::Error>> {
//!     client.sleep(secs(3600)).await;
//!     client.send(CHAT.parse()?, "an hour has passed")?.await.into_result()?;
//!     Ok(())
//! }
//!
//! let bob = ClientSpec::new().program(sim::app(greet));
//! let mut world = World::new(seed(1)).nodes(3).clients(1).with_client(bob);
//! world.subscribe(ALICE, CHAT);
//! world.run_for(secs(3590));
//! world.inject_for(Fault::BlackHole(BOB), secs(30));
//! world.run_for(secs(120));
//!
//! assert_eq!(world.received(ALICE), ["an hour has passed"]);
//! ```
//!
//! # What is deterministic
//!
//! One seed gives one run, as long as the application takes its time, its tasks and its randomness
//! from the client, and does not depend on another thread, a socket or the order of a `HashMap`.
//! `futures::select!` picks a random branch: use `select_biased!`. For tokio, see `tokio_app`.

mod disk;
mod executor;
mod observe;
mod process;
#[cfg(feature = "tokio")]
mod tokio;
mod virtual_time;
mod wire;

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use futures::FutureExt;
use futures::future::{BoxFuture, LocalBoxFuture};
use waku_machine::proto::Host;
use waku_sim::program::{Process, Program, Start};
pub use waku_sim::*;

pub use self::disk::Disk;
use self::executor::{Executor, Plain};
use self::process::SimulatedProcess;
#[cfg(feature = "tokio")]
pub use self::tokio::tokio_app;
use crate::client::Client;
use crate::runtime::{Listener, Runtime, Socket};

/// Makes a program for [`ClientSpec::program`] of an async function, which is called with a new
/// client at each start.
///
/// A kill drops all of the application's tasks, and nothing that their destructors do reaches the
/// network or the client's disk. A quit shuts the client down, so that its streams end. When the
/// function returns, its client and its spawned tasks go on until the client has ended. An error
/// breaks [`Promise::Application`], and a panic is the test's.
pub fn app<F>(run: impl FnMut(Client<Simulated>) -> F + 'static) -> App
where
    F: Future<Output: Exit> + 'static,
{
    app_on(run)
}

/// As [`app`], for code that names the client of one runtime, such as `waku_adapter_smol::Client`.
/// Only the type differs: the client is simulated, and that runtime is not started.
pub fn app_on<R, F>(run: impl FnMut(Client<R>) -> F + 'static) -> App
where
    F: Future<Output: Exit> + 'static,
{
    App::new(run, || Box::new(Plain))
}

/// An async application, as [`app`] makes it.
pub struct App {
    main: Main,
    new_executor: fn() -> Box<dyn Executor>,
}

/// Calls the application's function. The future gives the text of its error.
type Main = Box<dyn FnMut(Client<()>) -> LocalBoxFuture<'static, Result<(), String>>>;

impl App {
    fn new<R, F: Future<Output: Exit> + 'static>(
        mut run: impl FnMut(Client<R>) -> F + 'static,
        new_executor: fn() -> Box<dyn Executor>,
    ) -> Self {
        let main =
            move |client: Client<()>| run(client.cast()).map(Exit::into_result).boxed_local();
        Self { main: Box::new(main), new_executor }
    }
}

impl Program for App {
    fn start(&mut self, start: Start) -> Box<dyn Process> {
        Box::new(SimulatedProcess::start(start, (self.new_executor)(), &mut self.main))
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("App").finish_non_exhaustive()
    }
}

/// What an application's function may return: nothing, or a `Result`.
pub trait Exit {
    /// The text of the error, if this is one.
    fn into_result(self) -> Result<(), String>;
}

impl Exit for () {
    fn into_result(self) -> Result<(), String> {
        Ok(())
    }
}

impl<T, E: fmt::Display> Exit for Result<T, E> {
    fn into_result(self) -> Result<(), String> {
        self.map(drop).map_err(|error| error.to_string())
    }
}

/// The runtime that a simulated [`Client`] names. It has no values, so no real client can be built
/// on it.
#[derive(Clone, Copy, Debug)]
pub enum Simulated {}

impl Runtime for Simulated {
    fn spawn(&self, _: BoxFuture<'static, ()>) {
        match *self {}
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture<'static, ()> {
        match *self {}
    }

    fn dial(&self, _: Host, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        match *self {}
    }

    fn listen(&self, _: SocketAddr) -> io::Result<Listener> {
        match *self {}
    }
}

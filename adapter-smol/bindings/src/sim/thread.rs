//! Keeps the world on a thread of its own. It is not `Send`, and UniFFI's objects must be.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::{self, ThreadId};

use waku_adapter_smol::sim::World;

use super::SimulationError;

/// The world is `None` once it has been ended, or has panicked.
type Job = Box<dyn FnOnce(&mut Option<World>) + Send>;

/// Each call blocks until the thread has done it, so the two never run at the same time.
pub(super) struct WorldThread {
    jobs: mpsc::Sender<Job>,
    id: ThreadId,
}

impl WorldThread {
    pub(super) fn spawn(start: impl FnOnce() -> World + Send + 'static) -> io::Result<Self> {
        let (jobs, queued) = mpsc::channel::<Job>();
        let thread = thread::Builder::new().name("waku-simulator".into()).spawn(move || {
            let mut world = Some(start());
            for job in queued {
                job(&mut world);
            }
        })?;
        Ok(Self { jobs, id: thread.thread().id() })
    }

    pub(super) fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, SimulationError> {
        self.replace(|mut world| {
            let result = call(&mut world);
            (world, result)
        })
    }

    /// As [`Self::call`], for the methods that take the world by value.
    pub(super) fn replace<T: Send + 'static>(
        &self,
        call: impl FnOnce(World) -> (World, T) + Send + 'static,
    ) -> Result<T, SimulationError> {
        self.run(|slot| {
            let world = slot.take().ok_or_else(ended)?;
            let (world, result) =
                catch_unwind(AssertUnwindSafe(|| call(world))).map_err(panicked)?;
            *slot = Some(world);
            Ok(result)
        })?
    }

    /// Drops the world.
    pub(super) fn end(&self) {
        // If this fails, the world is gone already.
        let _ = self.run(|slot| *slot = None);
    }

    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Option<World>) -> T + Send + 'static,
    ) -> Result<T, SimulationError> {
        if thread::current().id() == self.id {
            let text = "a channel's cipher may call its client, but not the simulated world";
            return Err(SimulationError::Failed(text.into()));
        }
        let (reply, result) = mpsc::channel();
        self.jobs.send(Box::new(move |slot| drop(reply.send(job(slot))))).map_err(|_| ended())?;
        result.recv().map_err(|_| ended())
    }
}

fn ended() -> SimulationError {
    SimulationError::Failed("the simulation has ended".into())
}

fn panicked(payload: Box<dyn Any + Send>) -> SimulationError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    SimulationError::Failed(text.unwrap_or("the simulator has panicked").into())
}

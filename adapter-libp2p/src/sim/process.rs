//! One run of an async application, with the same driver and handles as on sockets.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::mpsc;
use waku_machine::endpoint::Endpoint;
use waku_machine::{Event, Instant, Now};
use waku_sim::program::{Output, Process, Start};

use super::Main;
use super::executor::{Executor, Spinning, Tasks};
use super::virtual_time::VirtualTime;
use super::wire::Wire;
use crate::builder::writers;
use crate::client::Client;
use crate::driver::{Driver, DriverLoop};
use crate::shared::Shared;
use crate::shared::recording::RecordingWriter;
use crate::shared::saving::StorageWriter;

pub(super) struct SimulatedProcess {
    shared: Arc<Shared>,
    time: VirtualTime,
    wire: Arc<Wire>,
    tasks: Tasks,
    executor: Box<dyn Executor>,
    /// How many of the driver and the application's function have yet to end.
    unfinished: Rc<Cell<usize>>,
}

impl SimulatedProcess {
    pub(super) fn start(start: Start, executor: Box<dyn Executor>, main: &mut Main) -> Self {
        let Start { endpoint, now, seed, has_storage, is_recorded, .. } = start;
        let (spawner, spawned) = mpsc::unbounded();
        let time = VirtualTime::new(now, seed, spawner);
        let shared = Shared::new(Arc::new(time.clone()), endpoint, now);
        shared.with(|state| state.observed = Some(Vec::new()));
        let mut process = Self {
            shared,
            time,
            wire: Arc::default(),
            tasks: Tasks::new(spawned),
            executor,
            unfinished: Rc::default(),
        };
        if is_recorded {
            process.start_recording();
        }
        process.start_driver(has_storage);
        process.start_application(now, main);
        process
    }

    fn start_recording(&mut self) {
        let writer = RecordingWriter::new(self.shared.clone());
        let wire = self.wire.clone();
        self.tasks.push(Box::pin(async move {
            while let Some(chunks) = writer.next_chunks().await {
                for chunk in chunks {
                    wire.push_output(Output::Recording(chunk.bytes));
                }
            }
        }));
    }

    fn start_driver(&mut self, has_storage: bool) {
        let storage = has_storage.then(|| {
            let wire = self.wire.clone();
            let save = Box::new(move |changes| wire.clone().save(changes).boxed());
            writers::save_async(StorageWriter::new(self.shared.clone()), save).boxed()
        });
        let driver_loop = DriverLoop::new(self.shared.clone(), None, Vec::from_iter(storage));
        // The handles report how it ended.
        self.wait_for(Driver::new(driver_loop, self.wire.clone()).map(drop));
    }

    fn start_application(&mut self, now: Now, main: &mut Main) {
        let mut application = None;
        let running = self.time.enter(now);
        self.executor.enter(&mut || application = Some(main(Client::new(self.shared.clone()))));
        drop(running);
        let application = application.expect("an executor runs the code that it is given");
        let wire = self.wire.clone();
        self.wait_for(async move {
            if let Err(error) = application.await {
                wire.push_output(Output::Failed(error));
            }
        });
    }

    /// Runs a task, before whose end the process does not exit.
    fn wait_for(&mut self, task: impl Future<Output = ()> + 'static) {
        let unfinished = self.unfinished.clone();
        unfinished.update(|count| count + 1);
        self.tasks.push(task.map(move |()| unfinished.update(|count| count - 1)).boxed_local());
    }
}

impl Process for SimulatedProcess {
    fn handle(&mut self, event: Event) {
        self.wire.push_event(event);
    }

    fn handle_saved(&mut self) {
        self.wire.handle_saved();
    }

    fn call(&mut self, now: Now, call: &mut dyn FnMut(&mut Endpoint)) {
        let _running = self.time.enter(now);
        self.shared.update(|state, _| call(&mut state.endpoint));
    }

    fn run(&mut self, now: Now) -> Vec<Output> {
        let running = self.time.enter(now);
        let result = self.executor.run(now.monotonic(), &mut self.tasks);
        drop(running);

        let mut outputs = self.wire.take_outputs();
        self.shared.with(|state| outputs.append(state.observed.get_or_insert_default()));
        if let Err(Spinning) = result {
            outputs.push(Output::Spinning);
        } else if self.unfinished.get() == 0 {
            outputs.push(Output::Exited);
        }
        outputs
    }

    fn is_woken(&self) -> bool {
        self.tasks.is_woken()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.time.poll_timeout().into_iter().chain(self.executor.poll_timeout()).min()
    }
}

impl Drop for SimulatedProcess {
    fn drop(&mut self) {
        self.executor.enter(&mut || self.tasks.clear());
    }
}

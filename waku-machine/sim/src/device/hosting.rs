//! Runs a [`Program`] on a device, which then leaves the endpoint to it.
//!
//! The oracle does not judge such a client, since it does not see the application's calls.

use waku_machine::endpoint::Endpoint;
use waku_machine::{Event, Now};

use super::lifecycle::Stage;
use super::{Device, Task};
use crate::env::Outside;
use crate::oracle::{Exit, Promise};
use crate::program::{Output, Process, Program, Start};

/// A device's program, and its present process.
pub(super) struct Hosted {
    program: Box<dyn Program>,
    /// `None` while it has been killed, has quit or has ended.
    pub(super) process: Option<Box<dyn Process>>,
    /// The process has ended of its own accord. Only the end of a kill or a quit starts another.
    pub(super) has_ended_by_itself: bool,
}

impl Hosted {
    pub(super) fn new(program: Box<dyn Program>) -> Self {
        Self { program, process: None, has_ended_by_itself: false }
    }

    pub(super) fn start(&mut self, start: Start) {
        self.process = Some(self.program.start(start));
    }
}

impl Device {
    /// Whether a program drives this device's client.
    pub(crate) fn has_program(&self) -> bool {
        self.hosted.is_some()
    }

    /// Whether its program has work that no event or timer of the world has caused.
    pub(crate) fn is_program_woken(&self) -> bool {
        self.asleep_since.is_none() && self.hosted_process().is_some_and(Process::is_woken)
    }

    pub(super) fn hosted_process(&self) -> Option<&dyn Process> {
        self.hosted.as_ref()?.process.as_deref()
    }

    pub(super) fn hosted_process_mut(&mut self) -> Option<&mut Box<dyn Process>> {
        self.hosted.as_mut()?.process.as_mut()
    }

    /// Whether there is a process, of a program or of the simulator's own.
    pub(super) fn has_process(&self) -> bool {
        self.process.is_some() || self.hosted_process().is_some()
    }

    /// Calls the endpoint, whoever drives it. Does nothing without a process.
    pub(super) fn call_endpoint(
        &mut self,
        out: &Outside,
        mut call: impl FnMut(&mut Endpoint, Now),
    ) {
        let now = self.clock.read(&out.env);
        if let Some(process) = &mut self.process {
            call(&mut process.endpoint, now);
        } else if let Some(process) = self.hosted_process_mut() {
            process.call(now, &mut |endpoint| call(endpoint, now));
        }
    }

    /// Hands an event to the client, whoever drives it.
    pub(super) fn handle_in_process(&mut self, out: &Outside, event: Event) {
        if let Some(process) = &mut self.process {
            process.handle(self.clock.read(&out.env), event);
        } else if let Some(process) = self.hosted_process_mut() {
            process.handle(event);
        }
    }

    /// Runs the program until it has nothing left to do at this time, and arms the timer for it.
    pub(super) fn run_program(&mut self, out: &mut Outside) {
        let now = self.clock.read(&out.env);
        while let Some(process) = self.hosted_process_mut() {
            for output in process.run(now) {
                self.handle_output(out, output);
            }
            // A command for gossipsub is answered at once.
            if !self.is_program_woken() || out.violation.is_some() {
                break;
            }
        }
        if let Some(deadline) = self.hosted_process().and_then(Process::poll_timeout) {
            let delay = deadline.since(now.monotonic());
            if self.timer.arm(out.env.now + delay) {
                self.schedule(out, delay, Task::Timeout);
            }
        }
    }

    fn handle_output(&mut self, out: &mut Outside, output: Output) {
        match output {
            Output::Command(command) => self.carry_out(out, command),
            Output::Save(changes) => self.begin_write(out, changes),
            Output::Recording(chunk) => {
                if let Some(recording) = &mut self.log.recording {
                    recording.extend_from_slice(&chunk);
                }
            }
            Output::Notification(notification) => {
                out.env.trace((self.id, std::mem::discriminant(&notification)));
                self.observe_notification(out, &notification);
                self.log.notifications.push((out.env.now, notification));
            }
            Output::Item(item) => {
                self.trace_item(out, &item);
                self.log.items.push((out.env.now, item));
            }
            // An application whose client is shut down under it gets errors from its calls.
            Output::Failed(_) if self.stage != Stage::Running => {}
            Output::Failed(error) => {
                let detail = format!("{}'s application failed: {}", self.id, error.escape_debug());
                out.report_violation(Promise::Application, detail);
            }
            Output::Spinning => {
                let detail = format!("{}'s application does not let time pass", self.id);
                out.report_violation(Promise::Application, detail);
            }
            Output::Exited => {
                if let Some(hosted) = &mut self.hosted {
                    hosted.has_ended_by_itself = self.stage == Stage::Running;
                }
                self.exit(out, Exit::Clean);
            }
        }
    }
}

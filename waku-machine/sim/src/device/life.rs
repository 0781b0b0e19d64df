//! When a client's process starts, sleeps and ends, and what its storage keeps meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::Changes;
use waku_machine::endpoint::Endpoint;
use waku_machine::proto::Bytes;

use super::clock::Clock;
use super::gossip::Gossip;
use super::process::Process;
use super::subscriptions::Owner;
use super::{Device, Session, Task};
use crate::agenda::Alarm;
use crate::env::{Outside, up_to};
use crate::fault::{Fault, SLOW_WRITE};
use crate::names::{Host, millis, secs};
use crate::oracle::Promise;

/// How long a client that quits may go on sending.
const GRACE: Duration = secs(3);

#[derive(Debug, Default)]
pub(super) struct Disk {
    records: BTreeMap<Bytes, Bytes>,
    writing: Option<Changes>,
}

impl Disk {
    fn commit(&mut self) {
        let Some(changes) = self.writing.take() else { return };
        for (key, value) in changes.iter() {
            match value {
                Some(value) => self.records.insert(key.clone(), value.clone()),
                None => self.records.remove(key),
            };
        }
    }
}

/// What the process is doing, while it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    /// The application has asked the endpoint to shut down.
    Quitting,
    /// The endpoint has closed. The process ends as soon as its storage has caught up.
    Closed,
}

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    /// It has shut down, and storage has all of its changes.
    Clean,
    /// It was killed.
    Abrupt,
}

impl Device {
    /// Whether its application can make calls.
    pub(crate) fn is_running(&self) -> bool {
        self.machine.is_some() && self.asleep_since.is_none() && self.stage == Stage::Running
    }

    /// Follows a fault that has just been injected or lifted.
    pub(crate) fn handle_fault(&mut self, out: &mut Outside, fault: Fault) {
        let is_killed = out.env.faults.has(Fault::Kill(self.id));
        let has_quit = out.env.faults.has(Fault::Quit(self.id));
        let is_asleep = out.env.faults.is_asleep(self.id);
        match self.asleep_since {
            None if is_asleep => self.asleep_since = Some(out.env.now),
            Some(since) if !is_asleep => self.wake_up(out, since, fault),
            _ => {}
        }
        let is_restarted_while_quitting = self.stage != Stage::Running && !has_quit;
        if is_killed || is_restarted_while_quitting {
            self.exit(out, Exit::Abrupt);
        }
        if self.asleep_since.is_some() {
            return;
        }
        self.alarm = Alarm::default();
        let now = self.clock.read(&out.env);
        match &mut self.machine {
            None if !is_killed && !has_quit => self.start(out),
            Some(machine) if has_quit && self.stage == Stage::Running => {
                self.stage = Stage::Quitting;
                self.oracle.sends.shutting_down();
                machine.endpoint.shutdown(now, GRACE);
            }
            _ => {}
        }
        for task in std::mem::take(&mut self.missed_in_sleep) {
            self.run(out, task);
        }
        self.follow_choices(out);
        self.drain(out);
    }

    /// `lifted` is the fault that had kept the device asleep since `since`.
    fn wake_up(&mut self, out: &mut Outside, since: Duration, lifted: Fault) {
        let now = out.env.now;
        self.asleep_since = None;
        self.awake_since = now;
        let was_clock_set = out.weather.spells().iter().any(|spell| {
            let changed_in_sleep =
                [spell.from, spell.to].iter().any(|at| (since..=now).contains(at));
            spell.is_a_wrong_clock() && spell.concerns(self.id) && changed_in_sleep
        });
        let is_paused = out.env.faults.has(Fault::Paused(self.id));
        self.oracle.sends.woke(now, now - since, was_clock_set || is_paused);
        if matches!(lifted, Fault::Sleep(_)) {
            self.clock.stood_still(now - since);
        }
    }

    /// Starts a new process, from what the disk holds.
    pub(super) fn start(&mut self, out: &mut Outside) {
        self.clock = Clock::new(self.id, out.env.now);
        let config = self.config.clone();
        let seed = self.rng.u64(..);
        let now = self.clock.read(&out.env);
        let records = self.disk.as_ref().map(|disk| disk.records.clone().into_iter().collect());
        let started = match &mut self.log.recording {
            Some(recording) => {
                recording.clear();
                Endpoint::recorded(config, seed, now, records)
            }
            None => Endpoint::new(config, seed, now, records),
        };
        let machine = match started {
            Ok(endpoint) => self.machine.insert(Process::new(endpoint)),
            Err(error) if self.run == 0 => panic!("{error}"),
            Err(error) => return self.check(out, |_, _| Err((Promise::Sound, error.to_string()))),
        };
        if self.is_audited {
            machine.audit_wake_ups();
        }
        let resumed: Vec<_> = machine.pending_sends().collect();
        self.awake_since = out.env.now;
        self.oracle.receipts.restarted(out.env.now);
        self.oracle.conduct.forget_dials();
        self.oracle.throughput = Default::default();
        self.check(out, |oracle, view| oracle.sends.restarted(view, &resumed));

        let earlier = std::mem::take(&mut self.subscriptions);
        for old in earlier.into_iter().filter(|old| old.owner == Owner::Test) {
            let mut session = Session { device: self, out, is_application: false };
            session.subscribe(old.into_interest()).expect("it was subscribed to before");
        }
        self.tell(out, |application, session| application.start(session));
    }

    /// Starts the next write, if there is one and the disk is free.
    pub(super) fn save(&mut self, out: &mut Outside) {
        if let (Some(disk), Some(machine)) = (&mut self.disk, &mut self.machine)
            && let Some(changes) = machine.endpoint.poll_save()
        {
            disk.writing = Some(changes);
            let is_slow = out.env.faults.has(Fault::SlowDisk(self.id));
            let delay =
                if is_slow { SLOW_WRITE } else { millis(1) + up_to(&mut self.rng, millis(20)) };
            self.schedule(out, delay, Task::Saved { run: self.run });
        }
        if self.stage == Stage::Closed
            && self.disk.as_ref().is_none_or(|disk| disk.writing.is_none())
        {
            self.exit(out, Exit::Clean);
        }
    }

    pub(super) fn handle_saved(&mut self, out: &mut Outside) {
        if let (Some(disk), Some(machine)) = (&mut self.disk, &mut self.machine) {
            disk.commit();
            machine.endpoint.handle_saved(self.clock.read(&out.env));
        }
    }

    fn exit(&mut self, out: &mut Outside, how: Exit) {
        let is_clean = how == Exit::Clean;
        self.stage = Stage::Running;
        let Some(machine) = self.machine.take() else { return };
        self.log.add_stats(&machine.stats());
        self.run += 1;
        if let Some(disk) = &mut self.disk {
            // A write that is under way lands whole or not at all.
            if disk.writing.is_some() && self.rng.bool() {
                disk.writing = None;
            }
            disk.commit();
        }
        self.missed_in_sleep.clear();
        self.readable_queries.clear();
        self.readable_channels.clear();
        self.choices.clear();
        self.gossip = Gossip::default();
        let last_ran = self.asleep_since.unwrap_or(out.env.now);
        self.oracle.receipts.exited(last_ran, self.awake_since, is_clean);
        self.oracle.sends.exited(is_clean);
        self.oracle.queries = Default::default();
        self.tap.exit();
        self.observe_tap(out);
        if let Some(timeline) = &mut out.timeline {
            timeline.add_exit(out.env.now, self.id);
        }
        out.net.exit(&mut out.env, Host::Client(self.id));
    }
}

//! When a client's process starts, sleeps and ends, and what its storage keeps meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::Changes;
use waku_machine::channel::owns_key;
use waku_machine::endpoint::Endpoint;
use waku_machine::proto::Bytes;

use super::clock::Clock;
use super::gossip::Gossip;
use super::process::Process;
use super::subscriptions::Owner;
use super::{Device, Session, Task};
use crate::env::{Outside, random_up_to};
use crate::fault::{Fault, SLOW_WRITE};
use crate::names::{Host, millis, secs};
use crate::oracle::{Exit, Promise, RoomOracle};
use crate::program::Start;
use crate::scheduler::Timer;

/// How long a client that quits may go on sending.
const SHUTDOWN_GRACE: Duration = secs(3);
/// The shortest time that a write takes on a disk that is not slow.
const MIN_WRITE_TIME: Duration = millis(1);
/// The longest random time that it takes on top of that.
const MAX_WRITE_JITTER: Duration = millis(20);

/// The first byte of the key of a record of RLN message ids.
const IDS_PREFIX: &[u8] = b"r";

/// The storage of a client.
#[derive(Debug, Default)]
pub(super) struct Disk {
    /// What is durable.
    records: BTreeMap<Bytes, Bytes>,
    /// The batch that is being written.
    writing: Option<Changes>,
}

impl Disk {
    /// How many records of channels it has, unless a write is under way.
    pub(super) fn channel_records_when_idle(&self) -> Option<usize> {
        self.writing.is_none().then(|| self.records.keys().filter(|key| owns_key(key)).count())
    }

    pub(super) fn has_record_of_ids(&self) -> bool {
        self.records.keys().any(|key| key.starts_with(IDS_PREFIX))
    }

    pub(super) fn lose_record_of_ids(&mut self) {
        self.records.retain(|key, _| !key.starts_with(IDS_PREFIX));
    }

    /// Completes the write that is under way, if there is one.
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
    /// The application can make calls.
    Running,
    /// The application has asked the endpoint to shut down.
    Quitting,
    /// The endpoint has closed. The process ends as soon as its storage has caught up.
    Closed,
}

impl Device {
    /// Whether its application can make calls.
    pub(crate) fn is_running(&self) -> bool {
        self.has_process() && self.asleep_since.is_none() && self.stage == Stage::Running
    }

    /// Puts the device to sleep, wakes it, or ends or starts its process, as the faults now demand.
    /// `fault` is the one that has just been injected or lifted.
    pub(crate) fn handle_fault(&mut self, out: &mut Outside, fault: Fault) {
        let is_killed = out.env.faults.has(Fault::Kill(self.id));
        let has_quit = out.env.faults.has(Fault::Quit(self.id));
        let is_asleep = out.env.faults.is_asleep(self.id);
        match self.asleep_since {
            None if is_asleep => self.asleep_since = Some(out.env.now),
            Some(since) if !is_asleep => self.wake_up(out, since, fault),
            _ => {}
        }
        if let Some(hosted) = &mut self.hosted {
            hosted.has_ended_by_itself &= !is_killed && !has_quit;
        }
        let is_restarted_while_quitting = self.stage != Stage::Running && !has_quit;
        if is_killed || is_restarted_while_quitting {
            self.exit(out, Exit::Abrupt);
        }
        if self.asleep_since.is_some() {
            return;
        }
        // The monotonic clock may have stood still, so the deadline is worked out anew below.
        self.timer = Timer::default();
        if !self.has_process() && !is_killed && !has_quit && !self.stays_ended() {
            self.start(out);
        } else if has_quit && self.is_running() {
            self.stage = Stage::Quitting;
            self.oracle.sends.shutting_down();
            self.call_endpoint(out, |endpoint, now| endpoint.shutdown(now, SHUTDOWN_GRACE));
        }
        for task in std::mem::take(&mut self.missed_in_sleep) {
            self.run(out, task);
        }
        self.sync_choices(out);
        self.drain(out);
    }

    fn stays_ended(&self) -> bool {
        self.hosted.as_ref().is_some_and(|hosted| hosted.has_ended_by_itself)
    }

    /// `lifted` is the fault that had kept the device asleep since `since`.
    fn wake_up(&mut self, out: &mut Outside, since: Duration, lifted: Fault) {
        let now = out.env.now;
        self.asleep_since = None;
        self.awake_since = now;
        self.check(out, |oracle, view| {
            oracle.sends.woke(view, since);
            Ok(())
        });
        if matches!(lifted, Fault::Sleep(_)) {
            self.clock.stood_still(now - since);
        }
    }

    /// Starts a new process, from what the disk holds.
    pub(super) fn start(&mut self, out: &mut Outside) {
        self.clock = Clock::new(self.id, out.env.now);
        self.start_prover(out);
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
        let mut endpoint = match started {
            Ok(endpoint) => endpoint,
            // At the first start, it is the test that has given the client bad settings.
            Err(error) if self.run == 0 => panic!("{error}"),
            Err(error) => {
                return out.report_violation(Promise::Sound, format!("{} {error}", self.id));
            }
        };
        if self.is_audited {
            endpoint.client_mut().audit_wake_ups();
        }
        if let Some(hosted) = &mut self.hosted {
            let seed = self.rng.u64(..);
            let has_storage = self.disk.is_some();
            let is_recorded = self.log.recording.is_some();
            return hosted.start(Start { endpoint, now, seed, has_storage, is_recorded });
        }
        let process = self.process.insert(Process::new(endpoint));
        let resumed: Vec<_> = process.pending_sends().collect();
        self.awake_since = out.env.now;
        self.check(out, |oracle, view| oracle.started(view, &resumed));
        self.renew_subscriptions_of_test(out);
        self.rejoin_room(out);
        self.call_application(out, |application, session| application.start(session));
    }

    /// Forgets the subscriptions of the previous process, and makes those of the test again.
    fn renew_subscriptions_of_test(&mut self, out: &mut Outside) {
        let earlier = std::mem::take(&mut self.subscriptions);
        for old in earlier.into_iter().filter(|old| old.owner == Owner::Test) {
            let mut session = Session::for_test(self, out);
            session.subscribe(old.into_interest()).expect("it was subscribed to before");
        }
    }

    /// Starts the next write, if the endpoint has one. It has none while the last is under way.
    pub(super) fn save(&mut self, out: &mut Outside) {
        if let Some(changes) = self.process.as_mut().and_then(|it| it.endpoint.poll_save()) {
            self.begin_write(out, changes);
        }
    }

    pub(super) fn begin_write(&mut self, out: &mut Outside, changes: Changes) {
        let Some(disk) = &mut self.disk else { return };
        disk.writing = Some(changes);
        let delay = if out.env.faults.has(Fault::SlowDisk(self.id)) {
            SLOW_WRITE
        } else {
            MIN_WRITE_TIME + random_up_to(&mut self.rng, MAX_WRITE_JITTER)
        };
        self.schedule(out, delay, Task::Saved { run: self.run });
        self.tell_room(out, RoomOracle::began_saving);
    }

    pub(super) fn handle_saved(&mut self, out: &mut Outside) {
        let Some(disk) = &mut self.disk else { return };
        disk.commit();
        if let Some(process) = &mut self.process {
            process.endpoint.handle_saved(self.clock.read(&out.env));
        } else if let Some(process) = self.hosted_process_mut() {
            process.handle_saved();
        }
        self.tell_room(out, RoomOracle::saved);
    }

    /// Ends the process if its endpoint has closed and its storage has caught up.
    pub(super) fn exit_if_closed(&mut self, out: &mut Outside) {
        let is_writing = self.disk.as_ref().is_some_and(|disk| disk.writing.is_some());
        if self.stage == Stage::Closed && !is_writing {
            self.exit(out, Exit::Clean);
        }
    }

    pub(super) fn exit(&mut self, out: &mut Outside, how: Exit) {
        self.stage = Stage::Running;
        if !self.has_process() {
            return;
        }
        if let Some(process) = &self.process {
            self.log.add_stats(&process.stats());
        }
        self.run += 1;
        if let Some(disk) = &mut self.disk {
            // A write that is under way lands whole or not at all.
            if disk.writing.is_some() && self.rng.bool() {
                disk.writing = None;
            }
            let has_landed = disk.writing.is_some();
            disk.commit();
            if has_landed {
                self.tell_room(out, RoomOracle::saved);
            }
        }
        self.observe_room_exit(out, how);
        self.process = None;
        if let Some(hosted) = &mut self.hosted {
            hosted.process = None;
        }
        self.missed_in_sleep.clear();
        self.readable_queries.clear();
        self.readable_channels.clear();
        self.choices.clear();
        self.gossip = Gossip::default();
        let last_ran = self.asleep_since.unwrap_or(out.env.now);
        self.oracle.exited(how, self.awake_since, last_ran);
        self.sniffer.exit();
        self.observe_traffic(out);
        if let Some(timeline) = &mut out.timeline {
            timeline.add_exit(out.env.now, self.id);
        }
        out.net.exit(&mut out.env, Host::Client(self.id));
    }
}

//! When a client's process starts, sleeps and ends, and what its storage keeps meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::proto::Bytes;
use waku_machine::{Changes, Client, Interest};

use super::clock::Clock;
use super::{Device, Session, Subscription, Task};
use crate::agenda::Alarm;
use crate::env::{Outside, up_to};
use crate::fault::{Fault, SLOW_WRITE};
use crate::names::{Host, millis, secs};
use crate::oracle::{Promise, is_everything};

/// How long a client that quits may go on sending.
const GRACE: Duration = secs(3);

#[derive(Debug, Default)]
pub(super) struct Disk {
    records: BTreeMap<Bytes, Bytes>,
    writing: Option<Changes>,
}

impl Disk {
    fn commit(&mut self) {
        for (key, value) in self.writing.take().iter().flat_map(Changes::iter) {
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
    Quitting,
    /// It ends as soon as its storage has caught up.
    Closed,
}

impl Device {
    /// Whether its application can make calls.
    pub(crate) fn is_running(&self) -> bool {
        self.machine.is_some() && self.asleep_since.is_none() && self.stage == Stage::Running
    }

    /// Follows a fault that has just been injected or lifted.
    pub(crate) fn handle_fault(&mut self, out: &mut Outside, fault: Fault) {
        let (faults, now) = (&out.env.faults, out.env.now);
        let (is_killed, has_quit) =
            (faults.has(Fault::Kill(self.id)), faults.has(Fault::Quit(self.id)));
        match (self.asleep_since, faults.is_asleep(self.id)) {
            (None, true) => {
                self.asleep_since = Some(now);
            }
            (Some(since), false) => {
                (self.asleep_since, self.awake_since) = (None, now);
                let was_clock_set = out.weather.spells().iter().any(|spell| {
                    let moves = [spell.from, spell.to].iter().any(|at| (since..=now).contains(at));
                    spell.is_a_wrong_clock() && spell.concerns(self.id) && moves
                });
                let is_paused = out.env.faults.has(Fault::Paused(self.id));
                self.oracle.sends.woke(now, now - since, was_clock_set || is_paused);
                if matches!(fault, Fault::Sleep(_)) {
                    self.clock.stood_still(now - since);
                }
            }
            _ => {}
        }
        if is_killed || self.stage != Stage::Running && !has_quit {
            self.exit(out, false);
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
                machine.shutdown(now, GRACE);
            }
            _ => {}
        }
        for task in std::mem::take(&mut self.overdue) {
            self.run(out, task);
        }
        self.follow_choices(out);
        self.drain(out);
    }

    pub(super) fn start(&mut self, out: &mut Outside) {
        self.clock = Clock::new(self.id, out.env.now);
        let (config, seed, now) =
            (self.config.clone(), self.rng.u64(..), self.clock.read(&out.env));
        let saved = self.disk.as_ref().map(|disk| disk.records.clone().into_iter().collect());
        let started = match (self.log.recording.as_mut().map(Vec::clear), saved) {
            (Some(()), saved) => Client::recorded(config, seed, now, saved),
            (None, Some(saved)) => Client::restore(config, seed, now, saved),
            (None, None) => Client::new(config, seed, now).map_err(Into::into),
        };
        let machine = match started {
            Ok(machine) => self.machine.insert(machine),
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

        for old in std::mem::take(&mut self.subscriptions).into_iter().filter(|old| old.is_kept) {
            let mut session = Session { device: self, out, is_application: false };
            session.subscribe(old.renewed()).expect("it was subscribed to before");
        }
        self.tell(out, |application, session| application.start(session));
    }

    /// Starts the next write, if there is one and the disk is free.
    pub(super) fn save(&mut self, out: &mut Outside) {
        if let (Some(disk @ Disk { writing: None, .. }), Some(machine)) =
            (&mut self.disk, &mut self.machine)
            && let Some(changes) = machine.poll_save()
        {
            disk.writing = Some(changes);
            let is_slow = out.env.faults.has(Fault::SlowDisk(self.id));
            let delay =
                if is_slow { SLOW_WRITE } else { millis(1) + up_to(&mut self.rng, millis(20)) };
            self.schedule(out, delay, Task::Saved(self.run));
        }
        if self.stage == Stage::Closed
            && self.disk.as_ref().is_none_or(|disk| disk.writing.is_none())
        {
            self.exit(out, true);
        }
    }

    pub(super) fn handle_saved(&mut self, out: &mut Outside) {
        if let (Some(disk), Some(machine)) = (&mut self.disk, &mut self.machine) {
            disk.commit();
            machine.handle_saved(self.clock.read(&out.env));
        }
    }

    fn exit(&mut self, out: &mut Outside, is_clean: bool) {
        self.stage = Stage::Running;
        let Some(machine) = self.machine.take() else { return };
        self.log.add_stats(&machine.stats());
        self.run += 1;
        if let Some(disk) = &mut self.disk {
            // A write that is under way lands whole or not at all.
            disk.writing.take_if(|_| self.rng.bool());
            disk.commit();
        }
        (self.overdue, self.readable_queries, self.choices, self.gossip) = Default::default();
        let last_ran = self.asleep_since.unwrap_or(out.env.now);
        self.oracle.receipts.exited(last_ran, self.awake_since, is_clean);
        self.oracle.sends.exited(is_clean);
        self.oracle.queries = Default::default();
        self.tap.exit();
        self.report(out);
        if let Some(timeline) = &mut out.timeline {
            timeline.add_exit(out.env.now, self.id);
        }
        out.net.exit(&mut out.env, Host::Client(self.id));
    }
}

impl Subscription {
    /// The same interest, with the topics that it has now.
    fn renewed(self) -> Interest {
        let interest = match self.interest.get_pubsub_topic().cloned() {
            Some(topic) if self.topics.iter().any(is_everything) => Interest::everything_on(topic),
            Some(topic) => Interest::new(self.topics).pubsub_topic(topic),
            None => Interest::new(self.topics),
        };
        let interest = interest.recovery(self.interest.get_recovery());
        self.interest.get_since().into_iter().fold(interest, Interest::since)
    }
}

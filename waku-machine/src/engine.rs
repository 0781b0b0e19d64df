//! Joins the parts of the client. It hands each input to the part that it concerns, and then drives
//! the parts until none has anything left to do.

mod audit;
mod calls;
mod events;
mod shutdown;

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;

use self::shutdown::Phase;
use crate::clock::Offset;
use crate::clock_check::ClockCheck;
use crate::config::Config;
use crate::context::Context;
use crate::history::History;
use crate::peers::Peers;
use crate::receiving::Receiving;
use crate::saved::{Changes, Saved};
use crate::sending::Sending;
use crate::stats::Stats;
use crate::time::{Instant, Now};
use crate::wake::{Deadline, Part, Timed, TimeoutReason};

/// Clocks that drift this far apart between two calls mean sleep, or that the wall clock was set.
const MAX_DRIFT: Duration = Duration::from_secs(2);
/// A call this long after the deadline that we asked for means that the process was suspended.
const MAX_LATENESS: Duration = Duration::from_secs(5);
/// A jump forward of up to this long counts against the sends' time to live even if it fits a clock
/// that is being set right. Short sleeps are common, and one of about that length looks the same.
const SHORT_SLEEP: Duration = Duration::from_secs(120);
/// A round of driving is repeated only if it has brought news about a peer or the clock, has made a
/// request of a Store or has moved a shutdown on. Each such piece of news is used up by the next round, so a few rounds always do.
const MAX_ROUNDS: usize = 1000;

/// All that the client's decisions depend on. A recording can start with a snapshot of it, so every
/// type in it has a serde form. Only the build that wrote a snapshot reads it, so those forms are
/// free to change.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Engine {
    pub(crate) cx: Context,
    pub(crate) peers: Part<Peers>,
    pub(crate) sending: Part<Sending>,
    pub(crate) receiving: Part<Receiving>,
    history: Part<History>,
    clock_check: Part<ClockCheck>,
    phase: Phase,
    /// The earliest deadline after the last round of driving. An input that wakes no part can only
    /// put deadlines off, so calls before this time need not ask the parts for theirs.
    idle_until: Instant,
    /// The number of the latest send that storage has been told of, once it has a header.
    saved_last_send: Option<u64>,
    /// Storage has a batch that it has not yet called durable.
    is_saving: bool,
    /// Every call is checked for a missed wake-up.
    pub(crate) is_audited: bool,
}

impl Engine {
    /// `saved` is `None` without storage.
    pub(crate) fn new(config: Config, seed: u64, now: Now, saved: Option<Saved>) -> Self {
        let mut cx = Context::new(config, seed, now, saved.is_some());
        let Saved { last_send, peers, sends, feeds, seen, ids } = saved.unwrap_or_default();
        let mut peers = Peers::new(&mut cx, peers);
        let sending = Sending::new(&mut cx, sends, last_send.unwrap_or(0), ids);
        for (_, shard) in sending.pending() {
            peers.join_shard(&mut cx, shard);
        }
        let mut engine = Self {
            peers: Part::new(peers),
            sending: Part::new(sending),
            receiving: Part::new(Receiving::new(&mut cx, feeds, seen)),
            history: Part::new(History::default()),
            clock_check: Part::new(ClockCheck::default()),
            phase: Phase::Running,
            idle_until: Instant::ZERO,
            saved_last_send: last_send,
            is_saving: false,
            is_audited: false,
            cx,
        };
        engine.run_until_idle();
        engine
    }

    /// Runs one call of the application or the adapter, at `now`.
    pub(crate) fn call<T>(&mut self, now: Now, call: impl FnOnce(&mut Self) -> T) -> T {
        self.advance_time(now);
        if self.is_audited {
            return self.audited_call(call);
        }
        let result = call(self);
        self.run_until_idle();
        result
    }

    /// Takes the device's new clock readings, and tells the parts if it has slept.
    fn advance_time(&mut self, device: Now) {
        let before = self.cx.clock.device();
        let wall_before = self.cx.now.wall;
        let device = Now::new(device.mono.max(before.mono), device.wall);
        let elapsed = device.mono.since(before.mono);
        let jump = Offset::between(before.wall + elapsed, device.wall);
        let has_jumped = jump.size() > MAX_DRIFT;
        let was_suspended = elapsed > MAX_LATENESS
            && self.deadline().time().is_some_and(|due| due + MAX_LATENESS < device.mono);

        let cx = &mut self.cx;
        cx.clock.advance(device);
        let was_set_right = has_jumped && cx.clock.handle_jump(jump);
        cx.now = cx.clock.now();
        if !(has_jumped || was_suspended) || self.phase == Phase::Closed {
            return;
        }

        // This is how far the time that the client goes by has jumped. If the user has set a wrong
        // clock right, that is far less than the jump of the clock itself.
        let step = if has_jumped {
            Offset::between(wall_before + elapsed, cx.now.wall)
        } else {
            Offset::default()
        };
        cx.stats.clock_jumps += 1;
        cx.streams.interrupt_requests();
        self.peers.wake().handle_sleep(cx);
        self.receiving.wake().handle_sleep(cx, wall_before, step.back());
        self.history.wake().handle_resume(cx.now.mono);
        if has_jumped {
            self.clock_check.wake().handle_jump();
        }
        if !was_set_right {
            self.sending.wake().handle_sleep(step.forward());
        } else if !jump.leads_back() && jump.size() <= SHORT_SLEEP {
            self.sending.wake().handle_sleep(jump.size());
        }
    }

    /// Does all the work that the present call has made, and all that is due.
    fn run_until_idle(&mut self) {
        self.cx.streams.handle_timeout(self.cx.now.mono);
        self.dispatch_stream_events();
        if self.has_work() || self.idle_until <= self.cx.now.mono || !self.is_running() {
            self.drive_parts();
            self.idle_until = self.deadline().time().unwrap_or_default();
        }
    }

    /// Whether an input is waiting for some part. This does not look at deadlines.
    fn has_work(&self) -> bool {
        !self.cx.reports.is_empty()
            || self.cx.clock.has_suspicion()
            || self.peers.is_woken()
            || self.clock_check.is_woken()
            || self.sending.is_woken()
            || self.receiving.is_woken()
            || self.history.is_woken()
    }

    fn drive_parts(&mut self) {
        let mut may_affect_health = false;
        for round in 1.. {
            assert!(round <= MAX_ROUNDS, "the parts of the client keep waking each other");
            self.dispatch_stream_events();
            if self.phase == Phase::Closed {
                self.cx.reports.clear();
                return;
            }
            may_affect_health |= self.drive_peers();
            may_affect_health |= self.drive_users_of_peers();
            self.drive_shutdown();
            if may_affect_health && !self.has_work() {
                may_affect_health = false;
                self.update_health();
            }
            if !self.has_work() {
                return;
            }
        }
    }

    /// Returns true if the peers had their turn. Every other part reads them, and so is then woken.
    fn drive_peers(&mut self) -> bool {
        let cx = &mut self.cx;
        for report in core::mem::take(&mut cx.reports) {
            self.peers.wake().handle_report(cx, report);
        }
        let Some(peers) = self.peers.take_turn(cx.now.mono) else { return false };
        peers.drive(cx);
        let has_changed = peers.take_change();
        self.wake_readers_of_peers(has_changed);
        // The requests on a connection that has just been dropped get their replies first.
        self.dispatch_stream_events();
        self.cx.capacity.retain(|id| self.peers.connection(id).is_some());
        true
    }

    /// `has_changed` says whether the connections, their offers, their ranks or the pools differ.
    fn wake_readers_of_peers(&mut self, has_changed: bool) {
        self.clock_check.wake();
        self.history.wake();
        self.sending.wake().handle_peers_driven(has_changed);
        self.receiving.wake().handle_peers_driven(has_changed);
    }

    /// Gives the other parts their turns. Returns true if receiving had one.
    fn drive_users_of_peers(&mut self) -> bool {
        let downloads = self.cx.capacity.downlink.started();
        let paced_requests = self.cx.capacity.paced_store_requests();

        self.drive_clock_check();
        let now = self.cx.now.mono;
        let cx = &mut self.cx;
        if let Some(sending) = self.sending.take_turn(now) {
            sending.drive(cx, &self.peers);
        }
        let mut has_driven_receiving = false;
        if let Some(receiving) = self.receiving.take_turn(now) {
            receiving.drive(cx, &self.peers);
            has_driven_receiving = true;
        }
        if let Some(history) = self.history.take_turn(now) {
            history.drive(cx, &self.peers);
        }

        // What one reader of Stores has just taken changes what the others are waiting for.
        if self.cx.capacity.paced_store_requests() != paced_requests {
            self.wake_readers_of_stores();
            self.receiving.wake().review_recoveries();
        } else if self.cx.capacity.downlink.started() != downloads {
            self.wake_readers_of_stores();
        }
        has_driven_receiving
    }

    fn wake_readers_of_stores(&mut self) {
        self.clock_check.wake();
        self.receiving.wake();
        self.history.wake();
    }

    fn drive_clock_check(&mut self) {
        let cx = &mut self.cx;
        if let Some(suspicion) = cx.clock.take_suspicion() {
            self.clock_check.wake().handle_suspicion(cx.now.mono, suspicion);
        }
        if let Some(check) = self.clock_check.take_turn(cx.now.mono)
            && let Some(step) = check.drive(cx, &self.peers, self.sending.own_hashes())
        {
            self.receiving.wake().handle_correction(cx, step);
            self.sending.wake();
        }
    }

    /// Health depends on the peers and on the Filter subscriptions, so it comes after both.
    fn update_health(&mut self) {
        let is_busy = |shard: &PubsubTopic| {
            let sends = self.sending.pending().map(|(_, shard)| shard);
            sends.chain(self.history.shards()).any(|other| other == shard)
        };
        let holders = |peers: &Peers, shard: &PubsubTopic| self.receiving.holders(peers, shard);
        let has_forgotten_a_shard =
            self.peers.without_waking().update_health(&mut self.cx, holders, is_busy);
        self.peers.wake_if(has_forgotten_a_shard);
    }

    /// The earliest deadline of any part.
    pub(crate) fn deadline(&self) -> Deadline {
        if self.phase == Phase::Closed {
            return Deadline::NONE;
        }
        Deadline::new(TimeoutReason::Shutdown, self.phase.deadline())
            .or(TimeoutReason::Request, self.cx.streams.poll_timeout())
            .min(self.peers.deadline())
            .min(self.sending.deadline())
            .min(self.receiving.deadline())
            .min(self.history.deadline())
            .min(self.clock_check.deadline())
    }

    pub(crate) fn poll_save(&mut self) -> Option<Changes> {
        if self.is_saving || !self.cx.has_storage {
            return None;
        }
        let mut changes = Changes::default();
        let last_send = self.sending.last_id();
        if self.saved_last_send != Some(last_send) {
            self.saved_last_send = Some(last_send);
            changes.put_header(self.cx.config.network.cluster_id(), last_send);
        }
        self.peers.without_waking().save(&mut changes);
        self.sending.without_waking().save(&self.cx, &mut changes);
        self.receiving.without_waking().save(&mut changes);
        self.is_saving = !changes.is_empty();
        self.is_saving.then_some(changes)
    }

    pub(crate) fn handle_saved(&mut self) {
        if self.is_saving {
            self.is_saving = false;
            self.sending.wake().handle_saved(&mut self.cx);
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let cx = &self.cx;
        let now = cx.now.mono;
        let mut stats = Stats {
            notifications_dropped: cx.notifications.dropped,
            connections: self.peers.connection_count() as u64,
            streams: (cx.streams.len() + self.sending.preopened_streams()) as u64,
            uplink_bytes_per_second: cx.capacity.uplink.bytes_per_second(now),
            downlink_bytes_per_second: cx.capacity.downlink.bytes_per_second(now),
            notifications: cx.notifications.len() as u64,
            ..cx.stats.clone()
        };
        self.peers.measure(&mut stats);
        self.sending.measure(&mut stats);
        self.receiving.measure(&mut stats);
        self.clock_check.measure(cx, &mut stats);
        stats
    }
}

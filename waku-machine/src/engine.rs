//! Joins the parts of the client: hands each event to the one that it concerns, and lets them work
//! until all are at rest.

use core::time::Duration;

use waku_proto::{Protocol, WakuMessage};

use crate::boundary::{ConnectionId, Event, StreamError, StreamId};
use crate::clock::{ClockCheck, Offset};
use crate::config::Config;
use crate::context::Context;
use crate::exchange::Step;
use crate::history::History;
use crate::notification::Notification;
use crate::peers::Peers;
use crate::receiving::Receiving;
use crate::relay::{RelayCommand, RelayEvent, Verdict};
use crate::request::{Pending, Purpose, Reply};
use crate::saved::{Changes, Saved};
use crate::sending::Sending;
use crate::stats::Stats;
use crate::time::{Instant, Now, earliest};

/// Clocks that drift this far apart between two calls mean sleep, or that the wall clock was set.
const MAX_DRIFT: Duration = Duration::from_secs(2);
/// A call this long after the deadline that we asked for means that the process was suspended.
const MAX_LATENESS: Duration = Duration::from_secs(5);
/// How long a peer has to write its Metadata request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a shutdown waits for the nodes to free our Filter slots.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    Draining { until: Instant },
    Leaving { until: Instant },
    Closed,
}

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) cx: Context,
    pub(crate) peers: Peers,
    pub(crate) sending: Sending,
    pub(crate) receiving: Receiving,
    pub(crate) history: History,
    clock_check: ClockCheck,
    phase: Phase,
    /// No part has a deadline before this, unless its alarm has rung since. Traffic only puts off
    /// deadlines, so most calls need not look at any.
    at_rest_until: Instant,
    /// The number of the latest send that storage has been told of, once it has a header.
    saved_last_send: Option<u64>,
    is_saving: bool,
}

impl Engine {
    /// `saved` is `None` without storage.
    pub(crate) fn new(config: Config, seed: u64, now: Now, saved: Option<Saved>) -> Self {
        let mut cx = Context::new(config, seed, now, saved.is_some());
        let Saved { last_send, peers, sends, feeds, seen } = saved.unwrap_or_default();
        let mut peers = Peers::new(&mut cx, peers);
        let sending = Sending::new(&mut cx, sends, last_send.unwrap_or(0));
        sending.pending().for_each(|(_, shard)| peers.join_shard(&mut cx, shard));
        let mut engine = Self {
            peers,
            sending,
            receiving: Receiving::new(&mut cx, feeds, seen),
            history: History::default(),
            clock_check: ClockCheck::new(),
            phase: Phase::Running,
            at_rest_until: Instant::ZERO,
            saved_last_send: last_send,
            is_saving: false,
            cx,
        };
        engine.settle();
        engine
    }

    /// Runs one call of the application or the adapter, at `now`.
    pub(crate) fn call<T>(&mut self, now: Now, call: impl FnOnce(&mut Self) -> T) -> T {
        self.advance(now);
        let result = call(self);
        self.settle();
        result
    }

    fn advance(&mut self, device: Now) {
        let (before, wall_before) = (self.cx.clock.device(), self.cx.now.wall);
        let device = Now::new(device.mono.max(before.mono), device.wall);
        let elapsed = device.mono.since(before.mono);
        let jump = Offset::between(before.wall + elapsed, device.wall);
        let has_jumped = jump.size() > MAX_DRIFT;
        let is_late = || self.poll_timeout().is_some_and(|due| due + MAX_LATENESS < device.mono);
        let has_slept = has_jumped || elapsed > MAX_LATENESS && is_late();
        let cx = &mut self.cx;
        cx.clock.advance(device);
        let is_put_right = has_jumped && cx.clock.handle_jump(jump);
        cx.now = cx.clock.now();
        if !has_slept || self.phase == Phase::Closed {
            return;
        }
        // A clock that has been put right moves the time that we go by far less than its own.
        let step = match has_jumped {
            true => Offset::between(wall_before + elapsed, cx.now.wall),
            false => Offset::default(),
        };
        cx.stats.clock_jumps += 1;
        cx.streams.interrupt_requests();
        self.peers.handle_wake(cx);
        self.receiving.handle_wake(cx, wall_before, step.back());
        self.history.handle_resume(cx.now.mono);
        if has_jumped {
            self.clock_check.handle_jump();
        }
        if !is_put_right {
            self.sending.handle_sleep(step.forward());
        }
    }

    pub(crate) fn handle(&mut self, event: Event) {
        let cx = &mut self.cx;
        match event {
            Event::Connected { connection, peer } => {
                self.peers.handle_connected(cx, connection, peer)
            }
            Event::Closed { connection, cause } => self.peers.handle_closed(cx, connection, cause),
            Event::Incoming { stream, protocol } => self.accept(stream, protocol),
            Event::Resolved { errand, texts } => self.peers.handle_resolved(cx, errand, texts),
            Event::Proved { errand, proof } => self.sending.handle_proof(cx, errand, proof),
            Event::Relay(event) => self.handle_relay(event),
            event => self.handle_stream_event(event),
        }
    }

    fn handle_stream_event(&mut self, event: Event) {
        match &event {
            Event::Arriving { connection, len } => self.handle_progress(*connection, *len),
            Event::Received { stream, bytes } if !stream.is_inbound() => {
                self.handle_progress(stream.connection(), bytes.len());
            }
            // A stream that ends or breaks is no sign of life: a dying connection does that too.
            Event::Received { stream, .. }
            | Event::Failed { stream, error: StreamError::Unsupported } => {
                self.peers.handle_traffic(&mut self.cx, stream.connection());
            }
            _ => {}
        }
        self.sending.observe(&mut self.cx, &event);
        self.cx.streams.handle(self.cx.now.mono, event);
    }

    /// Bytes have arrived that may be part of a response.
    fn handle_progress(&mut self, connection: ConnectionId, len: usize) {
        let cx = &mut self.cx;
        if self.peers.link(connection).is_some() {
            let transfer = cx.streams.partial_frame_age(cx.now.mono, connection);
            cx.capacity.handle_progress(cx.now.mono, connection, len, transfer);
        }
        self.peers.handle_traffic(cx, connection);
    }

    fn handle_relay(&mut self, event: RelayEvent) {
        let Self { cx, peers, sending, receiving, .. } = self;
        match event {
            RelayEvent::Received { id, peer, topic, data } => {
                peers.handle_gossip(cx, peer);
                let frame_len = data.len();
                let (verdict, message) = match WakuMessage::from_bytes(data) {
                    _ if cx.is_paused || !cx.joined.contains(&topic) => (Verdict::Ignore, None),
                    Ok(message) => (Verdict::Accept, Some(message)),
                    Err(_) => (Verdict::Reject, None),
                };
                cx.stats.relayed += u64::from(verdict == Verdict::Accept);
                cx.stats.relay_rejected += u64::from(verdict == Verdict::Reject);
                cx.relay(RelayCommand::Verdict { id, verdict });
                if let Some(message) = message
                    && let Some(hash) = receiving.handle_relayed(
                        cx,
                        sending.own(),
                        peer,
                        (topic, message),
                        frame_len,
                    )
                {
                    sending.handle_echo(cx, peer, hash);
                }
            }
            RelayEvent::Published { id, result } => {
                if let Some(sent) = sending.handle_published(cx, id, result)
                    && let Some(link) = peers.relays().next()
                {
                    receiving.handle_relayed(cx, sending.own(), link.peer, sent, 0);
                }
            }
            RelayEvent::Mesh { topic, peers: size } => peers.handle_mesh(&topic, size),
        }
    }

    fn accept(&mut self, stream: StreamId, protocol: Protocol) {
        let (cx, connection) = (&mut self.cx, stream.connection());
        if self.peers.peer(connection).is_none() {
            return cx.streams.refuse(stream);
        }
        self.peers.handle_traffic(cx, connection);
        let deadline = match protocol {
            Protocol::Metadata => Some(cx.now.mono + REQUEST_TIMEOUT),
            Protocol::Ping => None,
            Protocol::FilterPush if !cx.config.relay => None,
            _ => return cx.streams.refuse(stream),
        };
        if !cx.streams.accept(stream, protocol, deadline) && protocol == Protocol::FilterPush {
            self.receiving.handle_lost_push(cx, connection);
        }
    }

    fn settle(&mut self) {
        self.cx.streams.handle_timeout(self.cx.now.mono);
        self.dispatch_steps();
        if !self.is_at_rest() {
            self.drive_parts();
            self.at_rest_until = self.poll_timeout().unwrap_or_default();
        }
    }

    fn is_at_rest(&self) -> bool {
        let alarms = [&self.sending.alarm, &self.receiving.alarm, &self.history.alarm];
        self.cx.now.mono < self.at_rest_until
            && self.is_running()
            && self.cx.reports.is_empty()
            && !self.peers.has_work(&self.cx)
            && !self.clock_check.has_work(&self.cx)
            && !alarms.iter().any(|alarm| alarm.is_due(self.cx.now.mono))
    }

    fn drive_parts(&mut self) {
        let mut affects_health = false;
        loop {
            self.dispatch_steps();
            if self.phase == Phase::Closed {
                return self.cx.reports.clear();
            }
            for report in core::mem::take(&mut self.cx.reports) {
                self.peers.handle_report(&mut self.cx, report);
            }
            if self.peers.drive(&mut self.cx) {
                affects_health = true;
                self.sending.alarm.ring();
                self.receiving.stir();
                self.history.alarm.ring();
                self.clock_check.alarm.ring();
                // The requests on a connection that has just been dropped are answered first.
                self.dispatch_steps();
                self.cx.capacity.retain(|connection| self.peers.link(connection).is_some());
            }
            if let Some(step) =
                self.clock_check.drive(&mut self.cx, &self.peers, self.sending.own())
            {
                self.receiving.handle_correction(&mut self.cx, step);
                self.sending.alarm.ring();
            }
            self.sending.drive(&mut self.cx, &self.peers);
            let is_leaving = matches!(self.phase, Phase::Leaving { .. });
            affects_health |= self.receiving.drive(&mut self.cx, &self.peers, is_leaving);
            self.history.drive(&mut self.cx, &self.peers);
            if !self.advance_shutdown()
                && self.cx.reports.is_empty()
                && !self.peers.has_work(&self.cx)
                && !self.clock_check.has_work(&self.cx)
            {
                break;
            }
        }
        if affects_health {
            let Self { cx, peers, sending, receiving, history, .. } = self;
            let is_busy = |shard: &_| {
                sending.pending().map(|(_, it)| it).chain(history.shards()).any(|it| it == shard)
            };
            peers.update_health(cx, |peers, shard| receiving.holders(peers, shard), is_busy);
        }
    }

    fn dispatch_steps(&mut self) {
        while let Some(step) = self.cx.streams.poll_step() {
            self.dispatch(step);
        }
    }

    fn dispatch(&mut self, step: Step<Pending>) {
        let Self { cx, peers, sending, receiving, .. } = self;
        match step {
            Step::Reply { connection, protocol, tag, result, timing } => {
                let (purpose, reply) = cx.conclude(connection, protocol, tag, result, timing);
                // Its round trip would make this peer look nearer than those that negotiate first.
                let is_preopened = matches!(purpose, Purpose::Push(copy) if copy.is_preopened);
                peers.handle_reply(
                    cx,
                    &purpose,
                    &reply,
                    timing.round_trip.filter(|_| !is_preopened),
                );
                self.dispatch_reply(purpose, &reply);
            }
            Step::Frame { stream, protocol: Protocol::FilterPush, frame } => {
                let Some(peer) = peers.peer(stream.connection()) else { return };
                let from = (stream.connection(), peer);
                if let Some(hash) = receiving.handle_push(cx, (peers, sending.own()), from, frame) {
                    sending.handle_echo(cx, peer, hash);
                }
            }
            Step::Frame { stream, frame, .. } => peers.handle_metadata_request(cx, stream, frame),
            Step::Garbled { connection, protocol } => match peers.peer(connection) {
                Some(peer) if protocol == Protocol::FilterPush => {
                    receiving.handle_garbled_push(cx, connection, peer);
                }
                _ => cx.stats.malformed_frames += 1,
            },
        }
    }

    fn dispatch_reply(&mut self, purpose: Purpose, reply: &Reply) {
        let Self { cx, peers, sending, receiving, history, clock_check, .. } = self;
        // Those who read from Stores share their streams and the downlink.
        if reply.protocol == Protocol::Store && !matches!(purpose, Purpose::Lookup(_)) {
            receiving.alarm.ring();
            history.handle_capacity();
            clock_check.alarm.ring();
        }
        match purpose {
            Purpose::Identify | Purpose::Metadata | Purpose::Ping | Purpose::Retire => {}
            Purpose::Exchange => peers.handle_records(cx, reply),
            Purpose::Push(copy) => sending.handle_push_reply(cx, peers, copy, reply),
            Purpose::Lookup(asked) => sending.handle_lookup_reply(cx, peers, asked, reply),
            Purpose::ClockCheck(round) => clock_check.handle_reply(cx, peers, round, reply),
            Purpose::Filter => receiving.handle_filter_reply(cx, peers, reply),
            Purpose::Baseline(task) => receiving.handle_survey_reply(cx, peers, task, reply),
            Purpose::Recover(task) => {
                receiving.handle_store_reply(cx, (peers, sending.own()), task, reply)
            }
            Purpose::History(id, part) => history.handle_reply(cx, peers, (id, part), reply),
        }
    }

    /// Keeps pools for the shards that the subscriptions and queries need.
    pub(crate) fn use_shards(&mut self) {
        self.receiving.shards().for_each(|shard| self.peers.join_shard(&mut self.cx, shard));
        self.history.shards().for_each(|shard| self.peers.use_shard(&self.cx, shard));
    }

    /// A node goes on pushing into a connection that nobody reads, which holds up the topic for
    /// everyone, and a muxer that reads it must answer. So a pause keeps no connection.
    pub(crate) fn pause(&mut self) {
        self.cx.is_paused = true;
        self.peers.hang_up(&mut self.cx);
    }

    pub(crate) fn resume(&mut self) {
        if self.phase != Phase::Closed && core::mem::take(&mut self.cx.is_paused) {
            self.peers.start_afresh(&mut self.cx);
            self.history.handle_resume(self.cx.now.mono);
        }
    }

    pub(crate) fn reconnect(&mut self) {
        self.peers.handle_network_change(&mut self.cx);
        self.peers.start_afresh(&mut self.cx);
    }

    pub(crate) fn set_metered(&mut self, on: bool) {
        self.cx.is_metered = on;
        self.receiving.stir();
    }

    pub(crate) fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub(crate) fn shutdown(&mut self, grace: Duration) {
        let until = self.cx.now.mono + grace;
        self.phase = match self.phase {
            Phase::Running => Phase::Draining { until },
            Phase::Draining { until: earlier } => Phase::Draining { until: until.min(earlier) },
            later => later,
        };
    }

    /// Returns true if the shutdown has moved on.
    fn advance_shutdown(&mut self) -> bool {
        let (now, cx) = (self.cx.now.mono, &mut self.cx);
        let has_left =
            || if cx.config.relay { self.peers.is_offline() } else { self.receiving.has_left() };
        let has_left = matches!(self.phase, Phase::Leaving { .. }) && has_left();
        self.phase = match self.phase {
            Phase::Draining { until } if until <= now || self.sending.is_empty() => {
                self.sending.shut_down(cx);
                self.receiving.leave(cx);
                let until =
                    if cx.config.relay { self.sending.flushed_by() } else { now + LEAVE_TIMEOUT };
                Phase::Leaving { until }
            }
            Phase::Leaving { until } if until <= now || has_left => {
                cx.is_paused = true;
                self.peers.hang_up(cx);
                self.sending.close();
                self.history.close(cx);
                cx.notify(Notification::Closed);
                Phase::Closed
            }
            _ => return false,
        };
        true
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let shutdown = match self.phase {
            Phase::Running => None,
            Phase::Draining { until } | Phase::Leaving { until } => Some(until),
            Phase::Closed => return None,
        };
        earliest([
            shutdown,
            self.cx.streams.poll_timeout(),
            self.peers.poll_timeout(),
            self.sending.poll_timeout(),
            self.receiving.poll_timeout(),
            self.history.alarm.deadline(),
            self.clock_check.alarm.deadline(),
        ])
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
        self.peers.save(&mut changes);
        self.sending.save(&self.cx, &mut changes);
        self.receiving.save(&mut changes);
        self.is_saving = !changes.is_empty();
        self.is_saving.then_some(changes)
    }

    pub(crate) fn handle_saved(&mut self) {
        if core::mem::take(&mut self.is_saving) {
            self.sending.handle_saved(&mut self.cx);
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats {
            notifications_dropped: self.cx.notifications.dropped,
            connections: self.peers.connection_count() as u64,
            streams: (self.cx.streams.len() + self.sending.preopened_streams()) as u64,
            uplink_bytes_per_second: self.cx.capacity.uplink.bytes_per_second(self.cx.now.mono),
            downlink_bytes_per_second: self.cx.capacity.downlink.bytes_per_second(self.cx.now.mono),
            notifications: self.cx.notifications.len() as u64,
            ..self.cx.stats.clone()
        };
        self.peers.measure(&mut stats);
        self.sending.measure(&mut stats);
        self.receiving.measure(&mut stats);
        self.clock_check.measure(&self.cx, &mut stats);
        stats
    }
}

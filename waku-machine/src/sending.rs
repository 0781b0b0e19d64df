//! Takes each message from `send` to its one outcome.
//!
//! Each message is an [`Entry`] in one [`State`]. The entry decides its next state from each reply,
//! and the [`Outbox`] keeps the queue and the deadlines in step with that. A message is given to a
//! peer only when that peer and the link have room for it, so nothing ever waits at a slow peer.

mod backlog;
mod checks;
mod choice;
mod dispatch;
mod entry;
mod journal;
mod mesh;
mod outbox;
mod preopened;
mod proofs;
mod queue;
mod replies;
mod stamper;

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, MessageHash, PubsubTopic};

use self::backlog::Backlog;
use self::checks::StoreChecks;
use self::entry::{CheckResult, Entry, Next, State};
use self::journal::Journal;
use self::mesh::Publishes;
use self::outbox::Outbox;
use self::preopened::PreopenedStreams;
use self::proofs::Proofs;
use self::stamper::Stamper;
use crate::boundary::{ErrandId, Event};
use crate::capacity::Quota;
use crate::config::check_time_to_live;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::SendId;
use crate::latency::Latencies;
use crate::notification::Notification;
use crate::outcome::{FailureCause, Outcome, Progress, Unconfirmed};
use crate::outgoing::{Outgoing, Priority, SendError};
use crate::peer_info::Service;
use crate::peers::Peers;
use crate::report::Report;
use crate::restamp;
use crate::saved::{Changes, SavedSend};
use crate::stats::Stats;
use crate::time::Instant;
use crate::wake::{Deadline, Timed, TimeoutReason};

/// How many of our latest messages are recognised as ours when they come back.
const OWN_MEMORY: usize = 16_384;
/// How long a message waits for one Store's answer, beyond the time on the wire, before it goes on
/// without. The answer still counts if it comes later.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// The most that our own traffic adds to that.
const LONGEST_CHECK_DELAY: Duration = Duration::from_secs(8);
/// Only a call shows that the device has slept, so an unpaused client with messages asks for one this often.
const SLEEP_CHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Sending {
    outbox: Outbox,
    backlog: Backlog,
    stamper: Stamper,
    proofs: Proofs,
    journal: Journal,
    preopened: PreopenedStreams,
    publishes: Publishes,
    checks: StoreChecks,
    own: Dedup,
    last_id: u64,
    /// The connections or the pools have changed since the last drive.
    have_peers_changed: bool,
    /// The application has been told that Stores do not keep our messages.
    has_warned_of_clock: bool,
    /// When a node last answered 429 to a message.
    last_limited: Option<Instant>,
    until_sent: Latencies,
    until_confirmed: Latencies,
    /// The deadline that the last drive has worked out.
    deadline: Deadline,
}

/// What the application asks for.
impl Sending {
    pub(crate) fn new(cx: &mut Context, saved: Vec<(SendId, SavedSend)>, last_id: u64) -> Self {
        let mut sending = Self {
            outbox: Outbox::default(),
            backlog: Backlog::default(),
            stamper: Stamper::default(),
            proofs: Proofs::default(),
            journal: Journal::default(),
            preopened: PreopenedStreams::default(),
            publishes: Publishes::default(),
            checks: StoreChecks::default(),
            own: Dedup::new(cx.rng.u64(..)),
            last_id: saved.iter().map(|(id, _)| id.0).fold(last_id, u64::max),
            have_peers_changed: false,
            has_warned_of_clock: false,
            last_limited: None,
            until_sent: Latencies::default(),
            until_confirmed: Latencies::default(),
            deadline: Deadline::NONE,
        };
        for (id, saved) in saved {
            let entry = sending.journal.restore(cx.clock.device(), &cx.config, id, saved);
            if let Some(stamp) = entry.stamp {
                sending.remember(cx, stamp.first_hash);
            }
            sending.insert(id, entry);
        }
        sending
    }

    pub(crate) fn send(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        topic: PubsubTopic,
        outgoing: Outgoing,
        expects_echo: bool,
    ) -> Result<SendId, SendError> {
        let Outgoing { message, time_to_live, priority, .. } = outgoing;
        let time_to_live = time_to_live.unwrap_or(cx.config.time_to_live);
        check_time_to_live(time_to_live)?;
        let mut entry = Entry::new(cx.now.mono, &cx.config, topic, message, time_to_live);
        entry.priority = priority;
        entry.expects_echo = expects_echo && !cx.config.relay;

        let limit = cx.config.network.safe_message_size(&entry.topic);
        let limit = limit.saturating_sub(if cx.config.proofs { proofs::OVERHEAD } else { 0 });
        let size = entry.message.clone().with_timestamp(cx.now.wall).encoded_len();
        if size > limit {
            return Err(SendError::TooLarge { size, limit });
        }
        if size + restamp::OVERHEAD > limit {
            entry.restamps_left = 0;
        }
        if !self.outbox.has_room(&cx.config, entry.message.payload().len()) {
            return Err(SendError::Full);
        }
        if !cx.config.retries && !choice::has_way_out(&cx.config, peers, &entry.topic) {
            return Err(SendError::NoPeer(entry.topic));
        }

        cx.stats.sends += 1;
        self.last_id = self.last_id.wrapping_add(1);
        let id = SendId(self.last_id);
        self.insert(id, entry);
        if cx.has_storage {
            self.journal.touch(id);
        }
        Ok(id)
    }

    /// Whether a message would only wait in the queue if it were sent now.
    pub(crate) fn is_backlogged(&self, cx: &Context, peers: &Peers, outgoing: &Outgoing) -> bool {
        let message = &outgoing.message;
        let route =
            cx.config.network.resolve(outgoing.pubsub_topic.as_ref(), message.content_topic());
        let Ok(topic) = route else { return false };
        if !self.outbox.has_room(&cx.config, message.payload().len()) {
            return true;
        }
        // Holding a producer back would keep its messages from storage, or would never end.
        let is_cut_off = peers.is_offline() && !peers.is_making_first_dials();
        let must_queue =
            cx.restrictions.is_paused || is_cut_off && (cx.has_storage || !peers.knows_any());
        if must_queue || outgoing.priority == Priority::High {
            return false;
        }
        let now = cx.now.mono;
        let mut pushers = peers.serving(&topic, Service::LightPush);
        if self.backlog.is_hopeless()
            && !pushers.any(|conn| cx.capacity.is_limited(now, conn.id, Quota::LightPush))
        {
            return false;
        }
        self.backlog.is_full(now, &topic, entry::size_of(message), cx.capacity.uplink.window(now))
    }

    pub(crate) fn give_up(&mut self, cx: &mut Context, id: SendId, cause: FailureCause) {
        self.end_attempts(cx, id, |entry| entry.give_up(cause));
    }

    /// Ends every send. With storage, those that may still need work are kept for the next start.
    pub(crate) fn shut_down(&mut self, cx: &mut Context) {
        let has_storage = cx.has_storage;
        for id in self.outbox.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.end_attempts(cx, id, |entry| entry.shut_down(has_storage));
        }
    }

    fn end_attempts(
        &mut self,
        cx: &mut Context,
        id: SendId,
        conclude: impl FnOnce(&Entry) -> Outcome,
    ) {
        if let Some(outcome) = self.outbox.get(id).map(conclude) {
            self.finish(cx, id, outcome);
        }
    }

    /// The application has polled an outcome, which frees its place.
    pub(crate) fn handle_outcome_polled(&mut self) {
        self.outbox.unreported -= 1;
    }

    /// Forgets the streams that were opened ahead, whose connections have been closed for good.
    pub(crate) fn close(&mut self) {
        self.preopened = PreopenedStreams::default();
    }
}

/// Moving messages from state to state.
impl Sending {
    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        let now = cx.now.mono;
        while let Some(id) = self.outbox.expired(now) {
            if self.outbox.get(id).is_some_and(|entry| !entry.is_accepted()) {
                self.backlog.handle_expiry();
            }
            let has_way_out = self
                .outbox
                .get(id)
                .is_some_and(|it| choice::has_way_out(&cx.config, peers, &it.topic));
            self.end_attempts(cx, id, |entry| entry.expire(has_way_out));
        }
        if self.have_peers_changed {
            self.have_peers_changed = false;
            self.handle_peers_changed(cx, peers);
        }
        if cx.restrictions.is_paused {
            self.deadline = Deadline::new(TimeoutReason::SendExpiry, self.outbox.next_expiry());
            return;
        }
        // Each step can make a message due for another one at once.
        let next_push = loop {
            for id in self.outbox.due(now) {
                self.handle_deadline(cx, peers, id);
            }
            let next_push = self.dispatch(cx, peers);
            if self.outbox.next_step().is_none_or(|due| now < due) {
                break next_push;
            }
        };
        let next_check =
            self.checks.send(cx, peers, |checked| self.outbox.get(checked.id).is_some());
        let next_stale_stream = self.preopened.drive(cx, peers);
        let sleep_check = (!self.is_empty()).then(|| now + SLEEP_CHECK_INTERVAL);
        self.deadline = Deadline::new(TimeoutReason::SendExpiry, self.outbox.next_expiry())
            .or(TimeoutReason::SendStep, self.outbox.next_step())
            .or(TimeoutReason::RateLimit, next_push)
            .or(TimeoutReason::RateLimit, next_check)
            .or(TimeoutReason::PreopenedStream, next_stale_stream)
            .or(TimeoutReason::SleepCheck, sleep_check);
    }

    fn handle_deadline(&mut self, cx: &mut Context, peers: &Peers, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        match entry.state() {
            State::Saving { .. } | State::Backoff { .. } => {
                self.outbox.set_state(id, State::Queued)
            }
            State::AwaitingEcho { .. } => {
                let next = entry.unconfirmed(Unconfirmed::NoWitness);
                self.proceed(cx, id, next);
            }
            State::CheckScheduled { .. } => self.start_check(cx, peers, id),
            State::Checking { store, .. } => {
                cx.reports.push(Report::Unresponsive(store));
                self.handle_check_result(cx, peers, id, CheckResult::Overdue);
            }
            State::Queued | State::Proving | State::InFlight => {}
        }
    }

    fn start_check(&mut self, cx: &mut Context, peers: &Peers, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        let store = choice::store(cx, peers, entry);
        let Some((conn, checked)) =
            store.and_then(|it| Some((it, entry.start_check(id, it.peer)?)))
        else {
            return self.handle_check_result(cx, peers, id, CheckResult::NoStore);
        };
        self.checks.insert(conn, checked);
        let wire =
            conn.round_trip_bound() + cx.capacity.delay(cx.now.mono, 0).min(LONGEST_CHECK_DELAY);
        let until = cx.now.mono + wire + CHECK_TIMEOUT;
        self.outbox.set_state(id, State::Checking { store: conn.id, until });
    }

    fn handle_peers_changed(&mut self, cx: &mut Context, peers: &Peers) {
        self.preopened.retain(|connection| peers.connection(connection).is_some());
        for (store, checked) in self.checks.take_orphans(peers) {
            self.handle_store_answer(cx, peers, checked, CheckResult::Interrupted(store));
        }
        if !cx.config.retries {
            let is_stranded = |entry: &Entry| {
                entry.state() == State::Queued
                    && !choice::has_way_out(&cx.config, peers, &entry.topic)
            };
            let stranded = self.outbox.iter().filter(|(_, entry)| is_stranded(entry));
            for id in stranded.map(|(id, _)| id).collect::<Vec<_>>() {
                self.give_up(cx, id, FailureCause::NotRetried);
            }
        }
    }

    fn insert(&mut self, id: SendId, entry: Entry) {
        self.backlog.insert(&entry.topic, entry.size);
        self.outbox.insert(id, entry);
    }

    /// Carries out what an entry has decided.
    fn proceed(&mut self, cx: &mut Context, id: SendId, next: Next) {
        if let Some(entry) = self.outbox.get_mut(id)
            && let Some(hash) = entry.take_first_acceptance()
        {
            self.backlog.remove(&entry.topic, entry.size);
            self.backlog.handle_taken(cx.now.mono);
            self.until_sent.record(cx.now.mono.since(entry.queued_at));
            cx.notify(Notification::Delivery(id, Progress::Sent { hash }));
        }
        match next {
            Next::Stay => {}
            Next::Enter(state) => self.outbox.set_state(id, state),
            Next::Finish(outcome) => self.finish(cx, id, outcome),
        }
    }

    fn finish(&mut self, cx: &mut Context, id: SendId, outcome: Outcome) {
        let Some(entry) = self.outbox.remove(id) else { return };
        self.outbox.unreported += 1;
        if !entry.is_accepted() {
            self.backlog.remove(&entry.topic, entry.size);
        }
        self.proofs.abandon(cx, id);
        match &outcome {
            Outcome::Confirmed { .. } => {
                self.until_confirmed.record(cx.now.mono.since(entry.queued_at))
            }
            Outcome::Accepted { .. } => cx.stats.accepted += 1,
            Outcome::Failed(_) => cx.stats.failed += 1,
        }
        if let Some(published_at) = entry.published_at()
            && !matches!(outcome, Outcome::Confirmed { .. })
        {
            self.publishes.handle_unconfirmed(published_at);
        }
        if outcome.is_kept() {
            self.journal.keep(cx.clock.device(), id, &entry);
        } else {
            self.journal.remove(id);
        }
        cx.notify(Notification::Delivery(id, Progress::Done(outcome)));
    }

    fn remember(&mut self, cx: &Context, hash: MessageHash) {
        self.own.insert(hash, cx.now.wall, cx.now.wall);
        if self.own.len() > OWN_MEMORY {
            self.own.evict();
        }
    }
}

/// What the device does.
impl Sending {
    /// Looks at an event for the sake of the streams that are opened ahead. Returns true if
    /// [`Self::drive`] now has work.
    pub(crate) fn observe(&mut self, cx: &mut Context, event: &Event) -> bool {
        self.preopened.observe(cx, event)
    }

    /// The peers have been driven. `has_changed` says whether the connections or the pools differ.
    pub(crate) fn handle_peers_driven(&mut self, has_changed: bool) {
        self.have_peers_changed |= has_changed;
    }

    pub(crate) fn handle_proof(
        &mut self,
        cx: &mut Context,
        errand: ErrandId,
        proof: Option<Bytes>,
    ) {
        let Some(id) = self.proofs.handle_answer(errand) else { return };
        let Some(proof) = proof.filter(proofs::is_valid) else {
            return self.give_up(cx, id, FailureCause::NotProved);
        };
        if let Some(entry) = self.outbox.get_mut(id) {
            entry.message = entry.message.clone().with_rate_limit_proof(proof);
        }
        self.outbox.set_state(id, State::Queued);
    }

    /// The device has slept for `time`, while its monotonic clock stood still.
    pub(crate) fn handle_sleep(&mut self, time: Duration) {
        self.outbox.shorten_lives(time);
    }

    pub(crate) fn save(&mut self, cx: &Context, changes: &mut Changes) {
        self.journal.save(cx.clock.device(), &self.outbox, changes);
    }

    pub(crate) fn handle_saved(&mut self, cx: &mut Context) {
        for id in self.journal.handle_saved() {
            if self.outbox.get(id).is_some() {
                cx.notify(Notification::Delivery(id, Progress::Durable));
            }
        }
        for id in self.outbox.saving().collect::<Vec<_>>() {
            if !self.journal.is_behind(id) {
                self.outbox.set_state(id, State::Queued);
            }
        }
    }
}

/// What the other parts can see.
impl Sending {
    /// The number of the latest [`SendId`].
    pub(crate) fn last_id(&self) -> u64 {
        self.last_id
    }

    /// The first hashes of the messages that we have sent.
    pub(crate) fn own(&self) -> &Dedup {
        &self.own
    }

    /// Each message without an outcome, and its shard.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (SendId, &PubsubTopic)> {
        self.outbox.iter().map(|(id, entry)| (id, &entry.topic))
    }

    /// Whether a send without an outcome has this hash on the wire.
    pub(crate) fn is_pending(&self, hash: MessageHash) -> bool {
        !self.outbox.with_hash(hash).is_empty()
    }

    /// Until when closing the connections could lose a message that was published.
    pub(crate) fn flushed_by(&self) -> Instant {
        self.publishes.flushed_by()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.outbox.len() == 0
    }

    /// How many streams are open ahead of their requests.
    pub(crate) fn preopened_streams(&self) -> usize {
        self.preopened.len()
    }

    pub(crate) fn measure(&self, stats: &mut Stats) {
        stats.outbox_messages = self.outbox.len() as u64;
        stats.outbox_bytes = self.outbox.bytes() as u64;
        [stats.sent_p50_ms, stats.sent_p95_ms, stats.sent_max_ms] = self.until_sent.summary();
        [stats.confirmed_p50_ms, stats.confirmed_p95_ms, stats.confirmed_max_ms] =
            self.until_confirmed.summary();
    }
}

impl Timed for Sending {
    fn deadline(&self) -> Deadline {
        self.deadline
    }
}

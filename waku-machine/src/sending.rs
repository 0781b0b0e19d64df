//! Takes each message from `send` to its one outcome.

mod choice;
mod entry;
mod gossip;
mod journal;
mod lanes;
mod outbox;
mod outcome;
mod outgoing;
mod pacing;
mod proofs;
#[cfg(test)]
mod properties;
mod queue;
mod replies;
mod spares;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::{MessageHash, PubsubTopic, Timestamp};

use self::entry::{Copy, Entry, Finding, Next};
use self::gossip::Gossip;
use self::journal::Journal;
use self::lanes::Lane;
pub(crate) use self::lanes::Transmission;
use self::outbox::{Outbox, Wait};
pub use self::outcome::{Failure, FailureCause, Outcome, Progress, Unconfirmed};
pub use self::outgoing::{Outgoing, Priority, SendError, SendId};
use self::proofs::Proofs;
use crate::boundary::ConnectionId;
use crate::config::check_time_to_live;
use crate::context::{Alarm, Context};
use crate::dedup::Dedup;
use crate::latency::Latencies;
use crate::notification::Notification;
use crate::peers::{Link, Peers, Service};
use crate::restamp;
use crate::saved::{Changes, SavedSend};
use crate::stats::Stats;
use crate::time::Instant;

/// How many of our latest messages are recognised as ours when they come back.
const OWN_MEMORY: usize = 16_384;

#[derive(Debug)]
pub(crate) struct Sending {
    outbox: Outbox,
    lanes: BTreeMap<ConnectionId, Lane>,
    journal: Journal,
    gossip: Gossip,
    proofs: Proofs,
    own: Dedup,
    last_id: u64,
    last_stamp: Timestamp,
    /// The state of `Peers` for which the lanes were filled.
    generation: u64,
    /// The application has been told that Stores do not keep our messages.
    suspects_clock: bool,
    until_sent: Latencies,
    until_confirmed: Latencies,
    pub(crate) alarm: Alarm,
}

impl Sending {
    pub(crate) fn new(cx: &mut Context, saved: Vec<(SendId, SavedSend)>) -> Self {
        let mut sending = Self {
            outbox: Outbox::default(),
            lanes: BTreeMap::new(),
            journal: Journal::default(),
            gossip: Gossip::default(),
            proofs: Proofs::default(),
            own: Dedup::new(cx.rng.u64(..)),
            last_id: saved.iter().map(|(id, _)| id.0).max().unwrap_or(0),
            last_stamp: Timestamp::MIN,
            generation: 0,
            suspects_clock: false,
            until_sent: Latencies::default(),
            until_confirmed: Latencies::default(),
            alarm: Alarm::default(),
        };
        for (id, send) in saved {
            sending.journal.restore(cx.now, &cx.config, &mut sending.outbox, (id, send));
            if let Some(stamp) = sending.outbox.get(id).and_then(|slot| slot.entry.stamp) {
                sending.remember(cx, stamp.first_hash);
            }
        }
        sending.alarm.ring();
        sending
    }

    pub(crate) fn send(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        (topic, outgoing): (PubsubTopic, Outgoing),
        expects_echo: bool,
    ) -> Result<SendId, SendError> {
        let Outgoing { message, time_to_live, priority, .. } = outgoing;
        let time_to_live = time_to_live.unwrap_or(cx.config.time_to_live);
        check_time_to_live(time_to_live)?;
        let mut entry = Entry::new(&cx.config, topic, message);
        (entry.priority, entry.expects_echo) = (priority, expects_echo && !cx.config.relay);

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
        if !cx.config.retries
            && peers.serving(&entry.topic, Service::LightPush).next().is_none()
            && !choice::has_mesh(&cx.config, peers, &entry.topic)
        {
            return Err(SendError::NoPeer(entry.topic));
        }

        cx.stats.sends += 1;
        self.last_id = self.last_id.wrapping_add(1);
        let id = SendId(self.last_id);
        self.outbox.insert(cx.now.mono, id, entry, time_to_live);
        if cx.has_storage {
            self.journal.touch(id);
        }
        self.start_round(cx, peers, id);
        self.alarm.ring();
        Ok(id)
    }

    pub(crate) fn is_backlogged(&self, cx: &Context, _: &Peers, outgoing: &Outgoing) -> bool {
        !self.outbox.has_room(&cx.config, outgoing.message.payload().len())
    }

    pub(crate) fn give_up(&mut self, cx: &mut Context, id: SendId, cause: FailureCause) {
        if let Some(outcome) = self.outbox.get(id).map(|slot| slot.entry.give_up(cause)) {
            self.finish(cx, id, outcome);
        }
    }

    fn proceed(&mut self, cx: &mut Context, peers: &Peers, id: SendId, next: Next) {
        if let Some(slot) = self.outbox.get_mut(id)
            && let Some(stamp) = slot.entry.stamp.filter(|_| slot.entry.is_accepted)
            && !core::mem::replace(&mut slot.is_announced, true)
        {
            self.until_sent.record(cx.now.mono.since(slot.queued));
            cx.notify(Notification::Delivery(id, Progress::Sent { hash: stamp.first_hash }));
        }
        let now = cx.now.mono;
        match next {
            Next::Nothing => {}
            Next::Push => self.start_round(cx, peers, id),
            Next::Rest(time) => self.outbox.set_wait(id, Wait::Rest { until: now + time }),
            Next::Look { after, urgent } => {
                self.outbox.set_wait(id, Wait::look(now + after, urgent))
            }
            Next::Finish(outcome) => self.finish(cx, id, outcome),
        }
    }

    fn start_round(&mut self, cx: &mut Context, peers: &Peers, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { return };
        if cx.config.relay && choice::takes_mesh(&cx.config, peers, entry) {
            if entry.mesh_copy == Copy::None {
                entry.mesh_copy = Copy::Queued;
                self.gossip.queue.insert(id, entry.priority);
            }
        } else {
            for link in choice::targets(&cx.config, peers, entry) {
                entry.set_copy(link.peer, Copy::Queued);
                lane(&mut self.lanes, link).pushes.insert(id, entry.priority);
            }
        }
        entry.start_round();
        if !entry.round_lacks(Copy::Queued) {
            self.outbox.set_wait(id, Wait::Round);
        } else if cx.config.retries {
            self.outbox.set_wait(id, Wait::Peer);
        } else {
            self.give_up(cx, id, FailureCause::NotRetried);
        }
    }

    fn finish(&mut self, cx: &mut Context, id: SendId, outcome: Outcome) {
        let slot = self.outbox.remove(id);
        let queued = slot.as_ref().map_or(cx.now.mono, |slot| slot.queued);
        if let Some(slot) = slot.filter(|_| !matches!(outcome, Outcome::Confirmed { .. })) {
            self.gossip.flushed_by = self.gossip.flushed_by.max(slot.entry.flushed_by);
        }
        self.outbox.unreported += 1;
        if self.proofs.abandon(cx, id) {
            self.alarm.ring();
        }
        for lane in self.lanes.values_mut() {
            lane.pushes.remove(id);
        }
        self.gossip.queue.remove(id);
        match &outcome {
            Outcome::Confirmed { .. } => self.until_confirmed.record(cx.now.mono.since(queued)),
            Outcome::Accepted { .. } => cx.stats.accepted += 1,
            Outcome::Failed(_) => cx.stats.failed += 1,
        }
        if !matches!(outcome, Outcome::Failed(Failure { cause: FailureCause::ShutDown, .. })) {
            self.journal.remove(id);
        }
        cx.notify(Notification::Delivery(id, Progress::Done(outcome)));
    }

    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        let now = cx.now.mono;
        if !self.alarm.take(now) {
            return;
        }
        while let Some(id) = self.outbox.expired(now) {
            self.give_up(cx, id, FailureCause::Expired);
        }
        if core::mem::replace(&mut self.generation, peers.generation()) != peers.generation() {
            self.reassign(cx, peers);
        }
        if cx.is_paused {
            return self.alarm.set(self.outbox.next_expiry());
        }
        while let Some(id) = self.outbox.rested(now)
            && let Some(next) = self.outbox.get(id).map(|slot| slot.entry.handle_rested())
        {
            self.outbox.set_wait(id, Wait::Round);
            self.proceed(cx, peers, id, next);
        }
        for id in self.outbox.due_looks(now) {
            self.outbox.set_wait(id, Wait::Finding);
            let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { continue };
            if let Some(link) = choice::store(peers, entry) {
                entry.last_asked = Some(link.peer);
                lane(&mut self.lanes, link).looks.push_back(id);
            } else {
                self.handle_finding(cx, peers, id, Finding::Unknown);
            }
        }
        let mut lanes = core::mem::take(&mut self.lanes);
        for (link, lane) in lanes.iter_mut().filter_map(|(id, lane)| Some((peers.link(*id)?, lane)))
        {
            self.drain(cx, link, lane);
        }
        self.lanes = lanes;
        if cx.config.relay {
            self.drain_gossip(cx, peers);
        }
        self.alarm.set(self.outbox.poll_timeout());
    }

    /// Chooses peers afresh for all that has not left yet, since the choice has changed.
    fn reassign(&mut self, cx: &mut Context, peers: &Peers) {
        let mut unasked = Vec::new();
        self.lanes.retain(|connection, lane| {
            let link = peers.link(*connection);
            let mut keep = |id: SendId| {
                let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else {
                    return false;
                };
                let is_good = |link: &Link| {
                    link.serves(&entry.topic, Service::LightPush)
                        && !link.is_benched(Service::LightPush)
                };
                // A further copy of a round that is under way, or taken, keeps its place.
                let keep = link.is_some_and(is_good) && !entry.round_lacks(Copy::InFlight);
                if !keep {
                    entry.set_copy(lane.peer, Copy::None);
                }
                keep
            };
            lane.pushes.retain(&mut keep);
            lane.held.retain(|(id, _)| keep(*id));
            if link.is_none_or(|link| link.protocol(Service::Store).is_none()) {
                unasked.extend(lane.looks.drain(..));
            }
            link.is_some()
        });
        self.recall_from_mesh(cx, peers);
        for id in unasked {
            self.outbox.set_wait(id, Wait::look(cx.now.mono, true));
        }

        let is_stranded =
            |slot: &outbox::Slot| slot.wait == Wait::Peer || slot.entry.round_lacks(Copy::Queued);
        let stranded = self.outbox.iter().filter(|(_, slot)| is_stranded(slot));
        for id in stranded.map(|(id, _)| id).collect::<Vec<_>>() {
            let Some(slot) = self.outbox.get_mut(id) else { continue };
            // It may have gone out before the outage, and may be too old by now.
            if slot.wait == Wait::Peer
                && slot.entry.is_worth_a_look(cx.now, &cx.config)
                && choice::store(peers, &slot.entry).is_some()
            {
                slot.entry.end_round();
                self.outbox.set_wait(id, Wait::look(cx.now.mono, true));
            } else {
                self.start_round(cx, peers, id);
            }
        }
    }

    /// Forgets the streams that were opened ahead, whose connections have been closed for good.
    pub(crate) fn close(&mut self) {
        self.lanes.clear();
    }

    fn remember(&mut self, cx: &Context, hash: MessageHash) {
        self.own.insert(hash, cx.now.wall, cx.now.wall);
        if self.own.len() > OWN_MEMORY {
            self.own.evict();
        }
    }

    /// The first hashes of the messages that we have sent.
    pub(crate) fn own(&self) -> &Dedup {
        &self.own
    }

    /// The application has polled an outcome, which frees its place.
    pub(crate) fn handle_outcome_polled(&mut self) {
        self.outbox.unreported -= 1;
    }

    pub(crate) fn save(&mut self, cx: &Context, changes: &mut Changes) {
        self.journal.save(cx.now, &self.outbox, changes);
    }

    pub(crate) fn handle_saved(&mut self, cx: &mut Context) {
        self.alarm.ring();
        for id in self.journal.handle_saved() {
            if self.outbox.get(id).is_some() {
                cx.notify(Notification::Delivery(id, Progress::Durable));
            }
        }
    }

    /// Each message without an outcome, and its shard.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (SendId, &PubsubTopic)> {
        self.outbox.iter().map(|(id, slot)| (id, &slot.entry.topic))
    }

    /// Until when closing the connections could lose a message that was published.
    pub(crate) fn flushed_by(&self) -> Instant {
        self.gossip.flushed_by
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.outbox.len() == 0
    }

    pub(crate) fn measure(&self, stats: &mut Stats) {
        (stats.outbox_messages, stats.outbox_bytes) =
            (self.outbox.len() as u64, self.outbox.bytes() as u64);
        [stats.sent_p50_ms, stats.sent_p95_ms, stats.sent_max_ms] = self.until_sent.summary();
        [stats.confirmed_p50_ms, stats.confirmed_p95_ms, stats.confirmed_max_ms] =
            self.until_confirmed.summary();
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.alarm.deadline()
    }
}

fn lane<'a>(lanes: &'a mut BTreeMap<ConnectionId, Lane>, link: &Link) -> &'a mut Lane {
    lanes.entry(link.id).or_insert_with(|| Lane::new(link.peer))
}

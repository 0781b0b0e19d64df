//! The work that waits for each peer. Each drains at its own pace, so a slow peer holds up no other.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{MessageHash, PeerId, Protocol, Wire, lightpush, store};

use super::entry::{Copy, Entry};
use super::outbox::{Slot, Wait};
use super::pacing::Pacer;
use super::queue::Queue;
use super::spares::Spares;
use super::{Progress, SendId, Sending};
use crate::boundary::{Command, Event, StreamId};
use crate::context::{Context, Purpose, Quota};
use crate::notification::Notification;
use crate::peers::{Link, Service};
use crate::time::Instant;

/// nwaku ends a connection on which a stream's unread bytes pass 256,000, and a long queue on a
/// slow link would make every deadline long.
const MAX_UNANSWERED_BYTES: usize = 256_000;
/// How long a transmission waits for storage to take its stamp. A stuck disk stops nothing.
pub(super) const STORAGE_PATIENCE: Duration = Duration::from_secs(1);
/// A wall clock that is this far behind our last stamp has been set back.
const SET_BACK: Duration = Duration::from_secs(1);

/// One copy of a message on its way to one peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transmission {
    pub(super) id: SendId,
    pub(super) hash: MessageHash,
    /// Its stream was opened ahead.
    pub(crate) is_ahead: bool,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) peer: PeerId,
    pub(super) pushes: Queue,
    /// Stamped, and waiting until storage has the stamp or the time is up.
    pub(super) held: VecDeque<(SendId, Instant)>,
    pub(super) looks: VecDeque<SendId>,
    pub(super) pacer: Pacer,
    pub(super) spares: Spares,
}

impl Lane {
    pub(super) fn new(peer: PeerId) -> Self {
        let (held, looks) = (VecDeque::new(), VecDeque::new());
        Self {
            peer,
            pushes: Queue::default(),
            held,
            looks,
            pacer: Pacer::default(),
            spares: Spares::default(),
        }
    }

    fn open(
        &mut self,
        cx: &mut Context,
        link: &Link,
        protocol: Protocol,
        is_ahead: bool,
    ) -> StreamId {
        let stream = cx.streams.open(link.id, protocol);
        self.spares.handle_open(cx.now.mono, stream, is_ahead);
        stream
    }

    /// Spares count against the same quota as requests, and a peer that limits us gets none.
    fn refill(&mut self, cx: &mut Context, link: &Link, protocol: Protocol) {
        while self.spares.wants_more()
            && !self.pacer.is_limiting()
            && cx.free_streams(link.id, Quota::Push) > self.spares.len()
        {
            self.open(cx, link, protocol, true);
        }
    }
}

impl Sending {
    /// Looks at an event for the sake of the streams that are opened ahead.
    pub(crate) fn observe(&mut self, cx: &mut Context, event: &Event) {
        let (Event::Opened { stream }
        | Event::Received { stream, .. }
        | Event::Ended { stream }
        | Event::Failed { stream, .. }) = *event
        else {
            return;
        };
        let Some(lane) = self.lanes.get_mut(&stream.connection()) else { return };
        if let Event::Opened { .. } = event {
            if lane.spares.handle_opened(cx.now.mono, stream) {
                self.alarm.ring();
            }
        } else if lane.spares.handle_activity(stream) {
            cx.stats.stale_streams += 1;
            cx.streams.command(Command::Reset { stream });
            self.alarm.ring();
        }
    }

    /// How many streams are open ahead of their requests.
    pub(crate) fn spare_streams(&self) -> usize {
        self.lanes.values().map(|lane| lane.spares.len()).sum()
    }

    /// Sends what `link` has room for.
    pub(super) fn drain(&mut self, cx: &mut Context, link: &Link, lane: &mut Lane) {
        let now = cx.now.mono;
        while let Some(stream) = lane.spares.poll_stale(now) {
            cx.streams.command(Command::Reset { stream });
        }
        self.alarm.set(lane.spares.poll_timeout());
        if link.is_in_doubt() {
            return;
        }
        if let Some(protocol) = link.protocol(Service::LightPush) {
            while let Some((id, _)) =
                lane.held.pop_front_if(|(id, until)| *until <= now || !self.journal.is_behind(*id))
            {
                if let Some(slot) =
                    self.outbox.get(id).filter(|it| it.entry.has_stale_stamp(cx.now))
                {
                    lane.pushes.insert(id, slot.entry.priority);
                } else if !self.hold_for_proof(cx, lane.peer, id) {
                    self.transmit(cx, link, lane, protocol, id);
                }
            }
            while lane.pushes.first().is_some_and(|id| !self.awaits_prover(cx, id))
                && cx.free_streams(link.id, Quota::Push) > lane.held.len()
                && cx.streams.unanswered_bytes(link.id) < MAX_UNANSWERED_BYTES
            {
                if now < lane.pacer.next() {
                    self.alarm.set(Some(lane.pacer.next()));
                    break;
                }
                let Some(id) = lane.pushes.pop() else { break };
                self.stamp(cx, id);
                if self.hold_for_proof(cx, lane.peer, id) {
                    continue;
                }
                lane.pacer.handle_request(now);
                if self.journal.is_behind(id) {
                    lane.held.push_back((id, now + STORAGE_PATIENCE));
                } else {
                    self.transmit(cx, link, lane, protocol, id);
                }
            }
            lane.refill(cx, link, protocol);
            self.alarm.set(lane.spares.poll_timeout());
            self.alarm.set(lane.held.front().map(|(_, until)| *until));
        }
        while !lane.looks.is_empty() && cx.free_streams(link.id, Quota::Lookup) > 0 {
            self.look_up(cx, link, lane);
        }
    }

    pub(super) fn stamp(&mut self, cx: &mut Context, id: SendId) {
        // A proof that is being made is for the present stamp.
        let is_due = |slot: &&mut Slot| slot.wait != Wait::Proof && slot.entry.needs_stamp(cx.now);
        let Some(slot) = self.outbox.get_mut(id).filter(is_due) else { return };
        // Stamps strictly increase, so that two sends of equal text are two messages.
        let next = self.last_stamp + Duration::from_nanos(1);
        let is_set_back = cx.now.wall + SET_BACK < self.last_stamp;
        self.last_stamp = if is_set_back { cx.now.wall } else { cx.now.wall.max(next) };

        let old = slot.entry.stamp.map(|stamp| stamp.hash);
        let stamp = slot.entry.apply_stamp(cx.now.mono, self.last_stamp);
        self.outbox.rehash(id, old, Some(stamp.hash));
        self.remember(cx, stamp.first_hash);
        if cx.has_storage {
            self.journal.touch(id);
        }
        if stamp.hash != stamp.first_hash && old.is_some() {
            cx.stats.restamps += 1;
            cx.notify(Notification::Delivery(id, Progress::Restamped { hash: stamp.hash }));
        }
    }

    fn transmit(
        &mut self,
        cx: &mut Context,
        link: &Link,
        lane: &mut Lane,
        protocol: Protocol,
        id: SendId,
    ) {
        let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { return };
        let is_queued = entry.attempt(&link.peer).is_some_and(|it| it.copy == Copy::Queued);
        let Entry { stamp: Some(stamp), topic, message, .. } = &*entry else { return };
        if !is_queued {
            return;
        }
        let request = lightpush::Request::new(cx.request_id(), topic.clone(), message.clone());
        let is_v2 = protocol == Protocol::LightPushV2;
        let frame = if is_v2 { lightpush::V2(request).to_frame() } else { request.to_frame() };
        cx.stats.pushes += 1;
        cx.stats.pushes_v2 += u64::from(is_v2);
        let spare = lane.spares.take();
        let stream = spare.unwrap_or_else(|| lane.open(cx, link, protocol, false));
        cx.stats.pushes_ahead += u64::from(spare.is_some());
        let purpose =
            Purpose::Push(Transmission { id, hash: stamp.hash, is_ahead: spare.is_some() });
        cx.ask_on((stream, link.peer), protocol, frame, link.patience(protocol), purpose);
        entry.handle_transmission(link.peer);
    }

    fn look_up(&mut self, cx: &mut Context, link: &Link, lane: &mut Lane) {
        let count = lane.looks.len().min(store::MAX_HASHES_PER_QUERY);
        let waiting = |id| self.outbox.get(id).filter(|slot| slot.wait == Wait::Finding);
        let asked: Vec<_> = (lane.looks.drain(..count))
            .filter_map(|id| Some((id, waiting(id)?.entry.stamp?.hash)))
            .collect();
        if asked.is_empty() {
            return;
        }
        let mut request = store::Request::default();
        request.hashes = asked.iter().map(|(_, hash)| *hash).collect();
        request.limit = Some(store::MAX_PAGE_LEN as u64);
        request.forward = true;
        cx.ask_store(link, request, Purpose::Lookup(asked));
    }
}

//! Decides what a peer's answer means, for the message and for the peer.

use alloc::vec::Vec;

use waku_proto::{MessageHash, PeerId, Protocol, Status, lightpush, store};

use super::entry::{Entry, Finding, Next};
use super::outbox::{self, Wait};
use super::{Outcome, SendId, Sending, Transmission, choice};
use crate::context::{Context, Reply};
use crate::notification::{Notification, Warning};
use crate::peers::{PeerFailure, Peers, Report, Service};

impl Sending {
    pub(crate) fn handle_push_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        Transmission { id, hash, is_ahead }: Transmission,
        reply: &Reply,
    ) {
        self.alarm.ring();
        let result = match reply.protocol {
            Protocol::LightPushV2 => cx.read::<lightpush::V2<_>>(reply).map(drop),
            _ => cx.read::<lightpush::Response>(reply).map(drop),
        };
        if is_ahead
            && result == Err(PeerFailure::Unanswered)
            && self.retry_on_a_fresh_stream(cx, id, reply)
        {
            return;
        }
        self.judge(cx, peers, id, reply, &result);
        let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { return };
        let next = match result {
            Ok(()) if entry.stamp.is_some_and(|stamp| stamp.hash == hash) => {
                entry.handle_accepted(&cx.config, reply.peer)
            }
            // An acceptance of an earlier stamp does nothing for the present one.
            result => {
                let failure = (reply.peer, result.err().unwrap_or(PeerFailure::TimedOut));
                let next = entry.handle_failure(cx.now, &cx.config, &mut cx.rng, failure);
                if entry.stamp.is_none() {
                    self.outbox.rehash(id, Some(hash), None);
                }
                cx.stats.retries += u64::from(matches!(next, Next::Rest(_) | Next::Look { .. }));
                next
            }
        };
        self.proceed(cx, peers, id, next);
    }

    /// A stream that was opened ahead may have gone stale, which is nobody's fault. Returns false if
    /// the connection is gone as well.
    fn retry_on_a_fresh_stream(&mut self, cx: &mut Context, id: SendId, reply: &Reply) -> bool {
        let Some(lane) = self.lanes.get_mut(&reply.connection) else { return false };
        cx.stats.stale_streams += 1;
        lane.spares.handle_result(false);
        if let Some(slot) = self.outbox.get_mut(id) {
            slot.entry.handle_stale_stream(reply.peer);
            lane.pushes.insert(id, slot.entry.priority);
        }
        true
    }

    /// Decides what a LightPush reply says about the peer.
    fn judge(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        id: SendId,
        reply: &Reply,
        result: &Result<(), PeerFailure>,
    ) {
        let (Some(link), Some(lane)) =
            (peers.link(reply.connection), self.lanes.get_mut(&reply.connection))
        else {
            return;
        };
        let status = result.as_ref().map_or_else(PeerFailure::status, |()| Some(Status::Ok));
        let was_served = status.is_some_and(|status| status != Status::TooManyRequests);
        lane.spares.handle_result(was_served);
        if was_served {
            lane.pacer.handle_success();
        }
        let Err(failure) = result else { return link.report_success(cx, Service::LightPush) };
        let is_at_fault = match status {
            Some(Status::TooManyRequests) => lane.pacer.handle_refusal(cx.now.mono, cx.rng.u8(..)),
            Some(Status::NoPeers) => {
                self.outbox.get(id).is_some_and(|slot| !slot.entry.may_be_duplicate(&reply.peer))
            }
            Some(status) => !status.is_message_fault(),
            None => true,
        };
        if is_at_fault {
            cx.blame(reply, failure);
        }
    }

    pub(crate) fn handle_lookup_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        asked: Vec<(SendId, MessageHash)>,
        reply: &Reply,
    ) {
        self.alarm.ring();
        let link = peers.link(reply.connection);
        let page = cx.read::<store::Response>(reply);
        match (&page, link) {
            (Ok(_), Some(link)) => link.report_success(cx, Service::Store),
            (Err(failure), _) => cx.blame(reply, failure),
            (Ok(_), None) => {}
        }
        for (id, hash) in asked {
            let is_current =
                |slot: &outbox::Slot| slot.entry.stamp.is_some_and(|it| it.hash == hash);
            let Some(slot) = self.outbox.get(id).filter(|slot| slot.wait == Wait::Finding) else {
                continue;
            };
            let finding = match (&page, link) {
                _ if !is_current(slot) => Finding::Unknown,
                (Ok(page), _) if page.entries.iter().any(|entry| entry.hash == hash) => {
                    Finding::Present(reply.peer)
                }
                // A node that cuts the page short has not said that the rest is absent.
                (Ok(page), Some(link)) if page.cursor.is_none() => {
                    Finding::Absent { peer: link.peer, connected_since: link.since }
                }
                _ => Finding::Unknown,
            };
            self.handle_finding(cx, peers, id, finding);
        }
    }

    pub(super) fn handle_finding(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        id: SendId,
        finding: Finding,
    ) {
        let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { return };
        if let Finding::Present(holder) = finding {
            entry.is_stored = true;
            blame_discarders(cx, entry, &holder);
            self.suspects_clock = false;
        }
        let outlook = choice::outlook(&cx.config, peers, entry);
        if entry.is_shunned_by_stores(finding, outlook)
            && !core::mem::replace(&mut self.suspects_clock, true)
        {
            cx.notify(Notification::Warning(Warning::ClockMayBeOff));
        }
        let next = entry.handle_finding(cx.now, &cx.config, finding, outlook);
        match next {
            Next::Push if entry.is_accepted => cx.stats.resends += 1,
            Next::Finish(Outcome::Confirmed { .. }) => cx.stats.confirmed_by_store += 1,
            _ => {}
        }
        self.proceed(cx, peers, id, next);
    }

    /// `peer` has pushed or relayed us a message with this hash.
    pub(crate) fn handle_echo(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        peer: PeerId,
        hash: MessageHash,
    ) {
        for id in self.outbox.with_hash(hash) {
            let Some(entry) = self.outbox.get_mut(id).map(|slot| &mut slot.entry) else { continue };
            if cx.config.confirmation && entry.is_witness(&peer) {
                cx.stats.confirmed_by_echo += 1;
                blame_discarders(cx, entry, &peer);
                let next = entry.confirmed(peer);
                self.proceed(cx, peers, id, next);
                self.alarm.ring();
            }
        }
    }
}

fn blame_discarders(cx: &mut Context, entry: &mut Entry, holder: &PeerId) {
    let blame = |peer| Report::Blame(peer, Service::LightPush, PeerFailure::Discarded);
    cx.reports.extend(entry.take_discarders(holder).into_iter().map(blame));
}

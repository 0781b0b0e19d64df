//! Hands each answer of the network to the message that it concerns, and decides what it says about
//! the peer.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{MessageHash, PeerId, PubsubTopic, Status, WakuMessage};

use super::entry::{CheckResult, Entry, Next, State};
use super::{Sending, choice};
use crate::context::Context;
use crate::ids::SendId;
use crate::notification::{Notification, Warning};
use crate::outcome::Outcome;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::relay::{PublishError, PublishId};
use crate::report::Report;
use crate::request::Reply;
use crate::request::{StoreCheck, Transmission};

/// A push that took this long to time out, as one does with or behind a large message, is not repeated
/// at the same peer.
const LONG_TIMEOUT: Duration = Duration::from_secs(10);

impl Sending {
    pub(crate) fn handle_lightpush_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        Transmission { id, hash, is_preopened }: Transmission,
        reply: &Reply,
    ) {
        let conn = peers.connection(reply.connection);
        let failure = reply.failure();
        let was_served = failure.is_none_or(|it| it.status().is_some() && !reply.is_rate_limited());
        self.preopened.handle_result(reply.connection, was_served);
        if reply.is_rate_limited() {
            self.note_rate_limit(cx);
        }
        let is_stale_stream =
            is_preopened && failure == Some(&PeerFailure::Unanswered) && conn.is_some();
        match (failure, conn) {
            _ if is_stale_stream => cx.stats.stale_streams += 1,
            (None, Some(conn)) => conn.report_success(cx, Service::LightPush),
            (Some(failure), Some(_))
                if is_peers_fault(self.outbox.get(id), reply.peer, failure) =>
            {
                cx.blame(reply, failure);
            }
            _ => {}
        }

        let Some(entry) = self.outbox.get_mut(id) else { return };
        if failure == Some(&PeerFailure::TimedOut) && reply.sent_at + LONG_TIMEOUT <= cx.now.mono {
            entry.handle_long_timeout(reply.peer);
        }
        let next = if is_stale_stream {
            entry.handle_stale_stream(reply.peer)
        } else if failure.is_none() && entry.stamp.is_some_and(|stamp| stamp.hash == hash) {
            entry.handle_accepted(cx.now.mono, &cx.config, reply.peer)
        } else {
            // An acceptance of an earlier stamp does nothing for the present one.
            let failure = failure.cloned().unwrap_or(PeerFailure::TimedOut);
            let has_untried = choice::has_untried_member(peers, entry);
            let next = entry.handle_failure(
                cx.now,
                &cx.config,
                &mut cx.rng,
                reply.peer,
                failure,
                has_untried,
            );
            if matches!(next, Next::Enter(_)) {
                cx.stats.retries += 1;
            }
            next
        };
        self.proceed(cx, id, next);
    }

    /// Returns a message that has gone out, since gossipsub will not bring it back to us.
    pub(crate) fn handle_published(
        &mut self,
        cx: &mut Context,
        publish: PublishId,
        result: Result<u32, PublishError>,
    ) -> Option<(PubsubTopic, WakuMessage)> {
        let published = self.publishes.handle_answer(publish)?;
        let is_taken = result.is_ok_and(|peers| peers > 0);
        if let Some(entry) = self.outbox.get_mut(published.send) {
            let next = entry.handle_published(cx.now, &cx.config, &mut cx.rng, is_taken);
            if !is_taken {
                cx.stats.retries += 1;
            }
            self.proceed(cx, published.send, next);
        }
        is_taken.then_some((published.topic, published.message))
    }

    pub(crate) fn handle_store_check_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        asked: Vec<StoreCheck>,
        reply: &Reply,
    ) {
        let (store, conn, page) = (reply.peer, peers.connection(reply.connection), reply.page());
        match (&page, conn) {
            (Ok(_), Some(conn)) => conn.report_success(cx, Service::Store),
            (Err(failure), _) => cx.blame(reply, failure),
            (Ok(_), None) => {}
        }
        if let Some(conn) = conn.filter(|_| reply.is_rate_limited()) {
            return self.checks.put_back(conn, asked);
        }
        for checked in asked {
            let Some(entry) = self.outbox.get(checked.id) else { continue };
            let result = match (&page, conn) {
                (Ok(page), _) if page.entries.iter().any(|it| it.hash == checked.hash) => {
                    let is_far =
                        conn.is_some_and(|it| choice::is_far_from_copies(peers, entry, it));
                    CheckResult::Present { store, is_far }
                }
                // A node that cuts the page short has not said that the rest is absent.
                (Ok(page), Some(conn)) if page.cursor.is_none() => {
                    CheckResult::Absent { store, connected_since: conn.since }
                }
                (Err(PeerFailure::Disconnected), _) => CheckResult::Interrupted(store),
                _ => CheckResult::Failed(store),
            };
            self.handle_store_answer(cx, peers, checked, result);
        }
    }

    /// The request in which a Store was asked for `checked` has ended.
    pub(super) fn handle_store_answer(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        checked: StoreCheck,
        result: CheckResult,
    ) {
        let Some(entry) = self.outbox.get_mut(checked.id) else { return };
        if let Some(store) = result.store() {
            entry.evidence.handle_request_ended(store);
        }
        if entry.is_answered_by(&checked, result) {
            self.handle_check_result(cx, peers, checked.id, result);
        }
    }

    pub(super) fn handle_check_result(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        id: SendId,
        result: CheckResult,
    ) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        entry.record(result);
        let outlook = choice::outlook(cx, peers, entry);
        if let CheckResult::Present { store, .. } = result {
            blame_discarders(cx, entry, &store);
            self.has_warned_of_clock = false;
        } else if entry.is_refused_by_stores(result) {
            cx.clock
                .handle_stamp_refused(&entry.topic, entry.message.timestamp().unwrap_or_default());
            if !outlook.has_untried_peer && !self.has_warned_of_clock {
                self.has_warned_of_clock = true;
                cx.notify(Notification::Warning(Warning::ClockMayBeOff));
            }
        }
        let next = entry.decide(cx.now.mono, &cx.config, result, outlook);
        match next {
            Next::Enter(State::Queued) if entry.is_accepted() => cx.stats.resends += 1,
            Next::Finish(Outcome::Confirmed { .. }) => cx.stats.confirmed_by_store += 1,
            _ => {}
        }
        self.proceed(cx, id, next);
    }

    /// `peer` has pushed or relayed us a message with this hash.
    pub(crate) fn handle_echo(&mut self, cx: &mut Context, peer: PeerId, hash: MessageHash) {
        for id in self.outbox.with_hash(hash) {
            let Some(entry) = self.outbox.get_mut(id) else { continue };
            if cx.config.confirmation && entry.is_witness(&peer) {
                cx.stats.confirmed_by_echo += 1;
                blame_discarders(cx, entry, &peer);
                let next = entry.confirmed(peer);
                self.proceed(cx, id, next);
            }
        }
    }
}

/// Whether a failed push counts against the peer. `entry` is gone if the send has had its outcome.
fn is_peers_fault(entry: Option<&Entry>, peer: PeerId, failure: &PeerFailure) -> bool {
    match failure.status() {
        Some(Status::NoPeers) => entry.is_some_and(|entry| !entry.may_be_duplicate(&peer)),
        Some(status) => !status.is_message_fault(),
        None => true,
    }
}

fn blame_discarders(cx: &mut Context, entry: &mut Entry, holder: &PeerId) {
    let blame = |peer| Report::Blame(peer, Service::LightPush, PeerFailure::Discarded);
    cx.reports.extend(entry.take_discarders(holder).into_iter().map(blame));
}

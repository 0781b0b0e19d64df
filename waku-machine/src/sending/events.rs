//! Hands each answer from the network, the prover or storage to the message that it concerns.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, MessageHash, PeerId, PubsubTopic, Status, WakuMessage};

use super::choice::{route, store};
use super::entry::{CheckResult, Entry, FailedCopy, Next, State};
use super::proofs::Answered;
use super::replies::{CopyResult, LightPushReply, PeerVerdict, StoreReply};
use super::{Sending, proofs};
use crate::boundary::{ErrandId, Event};
use crate::context::Context;
use crate::ids::SendId;
use crate::notification::Notification;
use crate::outcome::{FailureCause, Outcome, Progress};
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::relay::{PublishError, PublishId};
use crate::report::Report;
use crate::request::{Reply, StoreCheck, Transmission};

/// Answers to a transmission.
impl Sending {
    pub(crate) fn handle_lightpush_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        transmission: Transmission,
        reply: &Reply,
    ) {
        let id = transmission.id;
        let lightpush = LightPushReply {
            peer: reply.peer,
            hash: transmission.hash,
            failure: reply.failure(),
            elapsed: cx.now.mono.since(reply.sent_at),
            is_preopened: transmission.is_preopened,
            has_proof: cx.config.proofs,
            is_connected: peers.connection(reply.connection).is_some(),
        };

        self.preopened.handle_reply(reply.connection, lightpush.was_served());
        if lightpush.is_stale_stream() {
            cx.stats.stale_streams += 1;
        }
        if reply.is_rate_limited()
            && let Some(warning) = self.warnings.handle_rate_limit(cx.now.mono)
        {
            cx.notify(Notification::Warning(warning));
        }
        let verdict = lightpush.verdict(self.outbox.get(id));
        report_verdict(cx, peers, reply, Service::LightPush, verdict);

        if let Some(entry) = self.outbox.get_mut(id) {
            match lightpush.failure {
                None => self.acceptances.insert(cx.now.mono, reply.connection, &entry.topic),
                Some(failure) if failure.status() == Some(Status::NoPeers) => {
                    let accepted_at = self.acceptances.latest(reply.connection, &entry.topic);
                    entry.handle_no_relay_peers(cx.now.mono, reply.peer, accepted_at);
                }
                Some(_) => {}
            }
            let result = lightpush.result(entry);
            let next = handle_copy_result(cx, peers, entry, reply.peer, result);
            self.apply(cx, id, next);
        }
    }

    /// Gossipsub has answered a publish with the number of peers for which it has queued it.
    /// Returns the message if it has gone out, since gossipsub will not bring it back to our
    /// subscriptions.
    pub(crate) fn handle_published(
        &mut self,
        cx: &mut Context,
        publish: PublishId,
        result: Result<u32, PublishError>,
    ) -> Option<(PubsubTopic, WakuMessage)> {
        let published = self.publishes.handle_answer(publish)?;
        let has_gone_out = result.is_ok_and(|peer_count| peer_count > 0);
        if let Some(entry) = self.outbox.get_mut(published.send) {
            let next = if has_gone_out {
                entry.handle_publish_accepted(cx.now.mono, &cx.config)
            } else {
                cx.stats.retries += 1;
                entry.handle_publish_refused(cx.now, &cx.config, &mut cx.rng)
            };
            self.apply(cx, published.send, next);
        }
        has_gone_out.then_some((published.topic, published.message))
    }
}

/// Answers that may confirm a message.
impl Sending {
    /// A request has ended in which a Store was asked for the messages of `checks`.
    pub(crate) fn handle_store_check_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        checks: Vec<StoreCheck>,
        reply: &Reply,
    ) {
        let conn = peers.connection(reply.connection);
        let answer = StoreReply {
            store: reply.peer,
            page: reply.page(),
            connected_since: conn.map(|conn| conn.since),
        };
        report_verdict(cx, peers, reply, Service::Store, answer.verdict());

        if let Some(conn) = conn
            && reply.is_rate_limited()
        {
            self.checks.put_back(conn, checks);
            return;
        }
        for check in checks {
            let Some(entry) = self.outbox.get(check.id) else { continue };
            let is_far = || conn.is_some_and(|conn| store::is_far_from_copies(peers, entry, conn));
            let result = answer.result(check.hash, is_far);
            self.handle_check_ended(cx, peers, check, result);
        }
    }

    /// `peer` has pushed or relayed us a message with this hash.
    pub(crate) fn handle_echo(&mut self, cx: &mut Context, peer: PeerId, hash: MessageHash) {
        let sends: Vec<SendId> = self.outbox.with_hash(hash).collect();
        for id in sends {
            let Some(entry) = self.outbox.get_mut(id) else { continue };
            if cx.config.confirmation && entry.is_witness(&peer) {
                cx.stats.confirmed_by_echo += 1;
                blame_discarders(cx, entry, &peer);
                let next = entry.end_confirmed(peer);
                self.apply(cx, id, next);
            }
        }
    }

    /// `check` is over. Its result is dropped if the message has moved on meanwhile.
    pub(super) fn handle_check_ended(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        check: StoreCheck,
        result: CheckResult,
    ) {
        let Some(entry) = self.outbox.get_mut(check.id) else { return };
        if let Some(store) = result.store() {
            entry.evidence.handle_request_ended(store);
        }
        if entry.is_answered_by(&check, result) {
            self.handle_check_result(cx, peers, check.id, result);
        }
    }

    /// Follows up a result that concerns the message as it is now.
    pub(super) fn handle_check_result(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        id: SendId,
        result: CheckResult,
    ) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        entry.record(result);
        let circumstances = store::circumstances(cx, peers, entry);

        if let CheckResult::Present { store, .. } = result {
            blame_discarders(cx, entry, &store);
            self.warnings.handle_stored();
        } else if entry.suggests_wrong_clock(result) {
            cx.clock.handle_timestamp_refused(&entry.topic, entry.timestamp());
            // While a route is untried, a peer that discards messages would explain it too.
            if !circumstances.has_untried_route
                && let Some(warning) = self.warnings.handle_never_stored()
            {
                cx.notify(Notification::Warning(warning));
            }
        }

        let next = entry.decide(cx.now.mono, &cx.config, result, circumstances);
        match next {
            Next::Enter(State::Queued) if entry.is_accepted() => cx.stats.resends += 1,
            Next::Finish(Outcome::Confirmed { .. }) => cx.stats.confirmed_by_store += 1,
            _ => {}
        }
        self.apply(cx, id, next);
    }
}

/// What happens on the device.
impl Sending {
    /// The application's prover has answered.
    pub(crate) fn handle_proof(
        &mut self,
        cx: &mut Context,
        request: ErrandId,
        proof: Option<Bytes>,
    ) {
        let Some(Answered { send: id, elapsed }) = self.proofs.handle_answer(cx.now.mono, request)
        else {
            return;
        };
        let Some(proof) = proof.filter(proofs::has_valid_length) else {
            self.give_up(cx, id, FailureCause::NotProved);
            return;
        };
        if let Some(entry) = self.outbox.get_mut(id) {
            let next = entry.handle_proof(proof, elapsed);
            self.apply(cx, id, next);
        }
    }

    /// The application's prover has said why it has no proof.
    pub(crate) fn handle_proof_failure(
        &mut self,
        cx: &mut Context,
        request: ErrandId,
        reason: String,
    ) {
        let Some(answered) = self.proofs.handle_answer(cx.now.mono, request) else { return };
        let Some(entry) = self.outbox.get(answered.send) else { return };
        let mut outcome = entry.give_up(FailureCause::NotProved);
        if let Outcome::Failed(failure) = &mut outcome {
            failure.detail = Some(reason);
        }
        self.finish(cx, answered.send, outcome);
    }

    /// Storage has made the last batch durable.
    pub(crate) fn handle_saved(&mut self, cx: &mut Context) {
        if let Some(member) = &mut self.member {
            member.ids.handle_saved();
        }
        for id in self.records.handle_saved() {
            if self.outbox.contains(id) {
                cx.notify(Notification::Delivery(id, Progress::Durable));
            }
        }
        let waiting: Vec<SendId> = self.outbox.saving().collect();
        for id in waiting {
            if !self.records.has_outdated_record(id) {
                self.outbox.set_state(id, State::Queued);
            }
        }
    }

    /// Shows an event to the preopened streams. Returns true if [`Self::drive`] now has work.
    pub(crate) fn handle_stream_event(&mut self, cx: &mut Context, event: &Event) -> bool {
        self.preopened.handle_event(cx, event)
    }

    /// The peers have been driven. `has_changed` says whether the connections or the pools differ.
    pub(crate) fn handle_peers_driven(&mut self, has_changed: bool) {
        self.have_peers_changed |= has_changed;
    }

    /// The device has slept for `time`, while its monotonic clock stood still.
    pub(crate) fn handle_sleep(&mut self, time: Duration) {
        self.outbox.bring_expiries_forward(time);
        self.proofs.handle_sleep();
    }
}

/// Tells `entry` what has become of its copy for `peer`, and returns its decision.
fn handle_copy_result(
    cx: &mut Context,
    peers: &Peers,
    entry: &mut Entry,
    peer: PeerId,
    result: CopyResult,
) -> Next {
    let failure = match result {
        CopyResult::Accepted => return entry.handle_accepted(cx.now.mono, &cx.config, peer),
        CopyResult::StaleStream => return entry.handle_stale_stream(peer),
        CopyResult::LongTimeout => {
            entry.exhaust(peer);
            PeerFailure::TimedOut
        }
        CopyResult::Failed(failure) => failure,
    };
    let has_untried_pool_peer = route::has_untried_pool_peer(peers, entry);
    let has_hopeful_peer = route::has_hopeful_peer(peers, entry, &peer);
    let is_about_proof = failure.is_about_proof();
    let copy = FailedCopy { peer, failure, has_untried_pool_peer, has_hopeful_peer };
    let next = entry.handle_failure(cx.now, &cx.config, &mut cx.rng, copy);
    if is_about_proof && entry.refusals_suggest_wrong_clock() {
        cx.clock.handle_timestamp_refused(&entry.topic, entry.timestamp());
    }
    if matches!(next, Next::Enter(_)) {
        cx.stats.retries += 1;
    }
    next
}

/// Passes on what `reply` says about its peer to the part that manages peers.
fn report_verdict(
    cx: &mut Context,
    peers: &Peers,
    reply: &Reply,
    service: Service,
    verdict: PeerVerdict,
) {
    match verdict {
        PeerVerdict::Served => {
            if let Some(conn) = peers.connection(reply.connection) {
                conn.report_success(cx, service);
            }
        }
        PeerVerdict::Failed(failure) => cx.blame(reply, failure),
        PeerVerdict::Inconclusive => {}
    }
}

/// Blames the peers that must have discarded the message, now that it has been seen at `holder`.
fn blame_discarders(cx: &mut Context, entry: &mut Entry, holder: &PeerId) {
    for peer in entry.take_discarders(holder) {
        cx.reports.push(Report::Blame(peer, Service::LightPush, PeerFailure::Discarded));
    }
}

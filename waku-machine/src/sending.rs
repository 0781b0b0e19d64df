//! Takes each message from `send` to its one outcome.
//!
//! Each message is an [`Entry`] in the [`Outbox`], and is in one [`State`](entry::State) at a time.
//! It waits in a [`queue`] until a peer and the link have room for it, so that nothing ever waits
//! at a slow peer. It is then timestamped, proved, saved and transmitted, and at last looked for in
//! a Store.
//!
//! [`Sending`] only joins the leaves that make the decisions. This file has the application's
//! calls, [`drive`] has what is done at deadlines, [`dispatch`] the way out of the queue, and
//! [`events`] the answers from outside. These leaves decide:
//!
//! - [`admission`] and [`backlog`]: whether a message is queued, and when its producer should wait.
//! - [`queue`] and [`departure`]: which message has the next turn, and what it needs to leave.
//! - [`proofs`], [`quota`] and [`message_ids`]: when it gets an RLN proof, and under which id.
//! - [`choice`]: which peers get it, and which Store is asked for it.
//! - [`replies`]: what a reply means for the message and for the peer.
//! - [`entry`]: what happens to the message next.

mod acceptances;
mod admission;
mod backlog;
mod checks;
mod choice;
mod departure;
mod dispatch;
mod drive;
mod entry;
mod events;
mod mesh;
mod message_ids;
mod outbox;
mod preopened;
mod proofs;
mod queue;
mod quota;
mod records;
mod replies;
#[cfg(test)]
mod testing;
mod timestamper;
mod warnings;

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PubsubTopic};

use self::acceptances::Acceptances;
use self::backlog::Backlog;
use self::checks::StoreChecks;
use self::entry::{Entry, Next};
use self::mesh::Publishes;
use self::outbox::Outbox;
use self::preopened::PreopenedStreams;
use self::proofs::Proofs;
use self::quota::Member;
use self::records::Records;
use self::timestamper::Timestamper;
use self::warnings::Warnings;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::SendId;
use crate::latency::Latencies;
use crate::notification::Notification;
use crate::outcome::{FailureCause, Outcome, Progress};
use crate::outgoing::{Outgoing, SendError};
use crate::peers::Peers;
use crate::saved::{Changes, SavedIds, SavedSend};
use crate::stats::Stats;
use crate::time::Instant;
use crate::wake::{Deadline, Timed};

/// How many of our latest messages are recognised as ours when they come back. This is four times
/// what the outbox holds by default.
const MAX_OWN_HASHES: usize = 16_384;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sending {
    outbox: Outbox,
    backlog: Backlog,
    acceptances: Acceptances,
    timestamper: Timestamper,
    proofs: Proofs,
    /// `None` unless the client has an RLN allowance.
    member: Option<Member>,
    records: Records,
    preopened: PreopenedStreams,
    publishes: Publishes,
    checks: StoreChecks,
    warnings: Warnings,
    /// The first hashes of our latest messages, including those that have had their outcome.
    own: Dedup,
    /// The number of the latest [`SendId`].
    last_id: u64,
    /// The connections or the pools have changed since the last drive.
    have_peers_changed: bool,
    /// How long messages have taken from `send` until a node accepted them.
    until_sent: Latencies,
    /// How long messages have taken from `send` until they were confirmed.
    until_confirmed: Latencies,
    /// The deadline that the last drive has worked out.
    deadline: Deadline,
}

/// What the application asks for.
impl Sending {
    /// Takes up the `saved` messages of an earlier run, whose latest send had the number `last_id`.
    pub(crate) fn new(
        cx: &mut Context,
        saved: Vec<(SendId, SavedSend)>,
        last_id: u64,
        saved_ids: Vec<(u64, SavedIds)>,
    ) -> Self {
        let mut sending = Self {
            outbox: Outbox::default(),
            backlog: Backlog::default(),
            acceptances: Acceptances::default(),
            timestamper: Timestamper::default(),
            proofs: Proofs::default(),
            member: Member::new(cx, saved_ids),
            records: Records::default(),
            preopened: PreopenedStreams::default(),
            publishes: Publishes::default(),
            checks: StoreChecks::default(),
            warnings: Warnings::default(),
            own: Dedup::new(cx.rng.u64(..)),
            last_id,
            have_peers_changed: false,
            until_sent: Latencies::default(),
            until_confirmed: Latencies::default(),
            deadline: Deadline::NONE,
        };
        for (id, record) in saved {
            let entry = sending.records.restore(cx.clock.device(), &cx.config, id, record);
            if let Some(first_hash) = entry.first_hash() {
                sending.remember_own(cx, first_hash);
            }
            sending.last_id = sending.last_id.max(id.0);
            sending.insert(id, entry);
        }
        sending
    }

    /// Queues a message for the shard `topic`. `is_subscribed` says whether one of our own
    /// subscriptions covers it.
    pub(crate) fn send(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        topic: PubsubTopic,
        outgoing: Outgoing,
        is_subscribed: bool,
    ) -> Result<SendId, SendError> {
        let mut entry = admission::admit(cx, peers, &self.outbox, topic, outgoing)?;
        // Gossipsub does not bring our own messages back.
        entry.expects_echo = is_subscribed && !cx.config.relay;

        cx.stats.sends += 1;
        self.last_id = self.last_id.wrapping_add(1);
        let id = SendId(self.last_id);
        self.insert(id, entry);
        if cx.has_storage {
            self.records.mark_dirty(id);
        }
        Ok(id)
    }

    /// Whether a message would only wait in the queue if it were sent now.
    pub(crate) fn is_backlogged(&self, cx: &Context, peers: &Peers, outgoing: &Outgoing) -> bool {
        admission::should_wait(cx, peers, &self.outbox, &self.backlog, outgoing)
            || (self.is_quota_taken(cx) && admission::can_wait_for_quota(cx, outgoing))
    }

    /// Ends a send now, if it has no outcome yet.
    pub(crate) fn give_up(&mut self, cx: &mut Context, id: SendId, cause: FailureCause) {
        if let Some(entry) = self.outbox.get(id) {
            self.finish(cx, id, entry.give_up(cause));
        }
    }

    /// Ends every send. With storage, those that may still need work are kept for the next start.
    pub(crate) fn shut_down(&mut self, cx: &mut Context) {
        let outcomes: Vec<_> =
            self.outbox.iter().map(|(id, entry)| (id, entry.shut_down(cx.has_storage))).collect();
        for (id, outcome) in outcomes {
            self.finish(cx, id, outcome);
        }
    }

    /// The application has polled an outcome, which frees that message's place in the outbox.
    pub(crate) fn handle_outcome_polled(&mut self) {
        self.outbox.handle_outcome_polled();
    }

    /// Forgets the preopened streams, whose connections have been closed for good.
    pub(crate) fn close(&mut self) {
        self.preopened = PreopenedStreams::default();
    }

    /// Adds to `changes` what storage does not know yet.
    pub(crate) fn save(&mut self, cx: &Context, changes: &mut Changes) {
        self.records.save(cx.clock.device(), &self.outbox, changes);
        if let Some(member) = &mut self.member {
            member.ids.save(changes);
        }
    }
}

/// Keeping the leaves in step as a message enters, moves on and ends.
impl Sending {
    fn insert(&mut self, id: SendId, entry: Entry) {
        self.backlog.insert(&entry.topic, entry.size);
        self.outbox.insert(id, entry);
    }

    /// Carries out what an entry has decided, and tells the application if it has just been
    /// accepted.
    fn apply(&mut self, cx: &mut Context, id: SendId, next: Next) {
        if let Some(entry) = self.outbox.get_mut(id)
            && let Some(hash) = entry.take_first_acceptance()
        {
            self.backlog.remove(&entry.topic, entry.size);
            self.backlog.handle_accepted(cx.now.mono);
            self.proofs.handle_accepted();
            self.until_sent.record(cx.now.mono.since(entry.queued_at));
            let peer = entry.accepting_peer();
            cx.notify(Notification::Delivery(id, Progress::Sent { hash, peer }));
        }
        match next {
            Next::Stay => {}
            Next::Enter(state) => self.outbox.set_state(id, state),
            Next::Finish(outcome) => self.finish(cx, id, outcome),
        }
    }

    /// Removes a message, and gives the application its outcome. Every send ends here.
    fn finish(&mut self, cx: &mut Context, id: SendId, mut outcome: Outcome) {
        let Some(entry) = self.outbox.remove(id) else { return };
        if let Outcome::Failed(failure) = &mut outcome
            && let Some(detail) = self.proofs.likely_cause(&entry, failure.cause)
        {
            failure.detail = Some(detail.into());
        }
        if !entry.is_accepted() {
            self.backlog.remove(&entry.topic, entry.size);
        }
        if let Some(command) = self.proofs.abandon(id) {
            cx.streams.command(command);
        }
        if let Some(published_at) = entry.published_at()
            && !matches!(outcome, Outcome::Confirmed { .. })
        {
            self.publishes.handle_unconfirmed(published_at);
        }
        if outcome.is_kept() {
            self.records.keep(cx.clock.device(), id, &entry);
        } else {
            self.records.remove(id);
        }

        match &outcome {
            Outcome::Confirmed { .. } => {
                self.until_confirmed.record(cx.now.mono.since(entry.queued_at));
            }
            Outcome::Accepted { .. } => cx.stats.accepted += 1,
            Outcome::Failed(_) => cx.stats.failed += 1,
        }
        cx.notify(Notification::Delivery(id, Progress::Done(outcome)));
    }

    fn remember_own(&mut self, cx: &Context, first_hash: MessageHash) {
        self.own.insert(first_hash, cx.now.wall, cx.now.wall);
        if self.own.len() > MAX_OWN_HASHES {
            self.own.evict();
        }
    }
}

/// What the other parts can see.
impl Sending {
    /// The number of the latest [`SendId`].
    pub(crate) fn last_id(&self) -> u64 {
        self.last_id
    }

    /// The first hashes of the messages that we have sent lately.
    pub(crate) fn own_hashes(&self) -> &Dedup {
        &self.own
    }

    /// Each message without an outcome, and its shard.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (SendId, &PubsubTopic)> {
        self.outbox.iter().map(|(id, entry)| (id, &entry.topic))
    }

    /// Whether a message without an outcome has this hash under its present timestamp.
    pub(crate) fn is_pending(&self, hash: MessageHash) -> bool {
        self.outbox.with_hash(hash).next().is_some()
    }

    /// Until when closing the connections could lose a message that was published.
    pub(crate) fn flushed_by(&self) -> Instant {
        self.publishes.flushed_by()
    }

    /// Whether every send has had its outcome.
    pub(crate) fn is_empty(&self) -> bool {
        self.outbox.len() == 0
    }

    /// How many streams are open ahead of their requests.
    pub(crate) fn preopened_streams(&self) -> usize {
        self.preopened.len()
    }

    /// Fills in the figures of `stats` that describe the outbox and its latencies.
    pub(crate) fn measure(&self, stats: &mut Stats) {
        stats.outbox_messages = self.outbox.len() as u64;
        stats.outbox_bytes = self.outbox.bytes() as u64;

        let [p50, p95, max] = self.until_sent.summary();
        stats.sent_p50_ms = p50;
        stats.sent_p95_ms = p95;
        stats.sent_max_ms = max;

        let [p50, p95, max] = self.until_confirmed.summary();
        stats.confirmed_p50_ms = p50;
        stats.confirmed_p95_ms = p95;
        stats.confirmed_max_ms = max;
    }
}

impl Timed for Sending {
    fn deadline(&self) -> Deadline {
        self.deadline
    }
}

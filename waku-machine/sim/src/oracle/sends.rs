//! Whether each send ends once, in time and truly, and whether it could have ended better.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::{Bytes, ContentTopic, MessageHash, PubsubTopic, Status, WakuMessage};
use waku_machine::{FailureCause, Outcome, Outgoing, Progress, SendId, Service, Unconfirmed};

use super::{Verdict, View, ensure};
use crate::fault::{Fault, SLOW_WRITE};
use crate::ledger::{self, Ledger};
use crate::names::{NodeId, secs};
use crate::tap::{Body, Seen};
use crate::weather::{LONGEST_RECOVERY, Spell};

/// How late an outcome may be.
const SLACK: Duration = secs(1);
/// How far the two clocks of a device may drift apart before it must notice.
const UNNOTICED_SLEEP: Duration = secs(2);
/// Nothing tells a client that its device has woken, until one of its timers runs out.
const NEXT_TIMER: Duration = secs(30);
/// How old a stamp may be when it first goes out, having waited for storage: half of what Stores allow.
const FRESH: Duration = secs(10);
/// The same with an RLN proof, which takes time and quota to make again.
const FRESH_WITH_PROOF: Duration = secs(15);
/// How many stamps one run of the client may give a message.
const MAX_STAMPS: usize = 8;
/// How long it may take to get past the failing peers to a sound one.
const TIME_TO_SEND: Duration = secs(45);
/// What each message ahead may add to that, as when it needs a proof.
const TURN: Duration = Duration::from_millis(500);
/// A shorter time to live may pass before anything can be confirmed.
const TIME_TO_CONFIRM: Duration = secs(30);

/// All that tells one send from another on the wire.
type Key = (PubsubTopic, ContentTopic, Bytes);

/// The sends of one text, which are interchangeable to an observer.
#[derive(Debug, Default)]
struct Content {
    /// How many have not been declared never to have gone out.
    may_go_out: usize,
    may_restamp: bool,
    /// Whether its stamp may be old when first seen: the application or an earlier run chose it.
    has_old_stamp: bool,
    was_accepted: bool,
    was_rejected: bool,
    /// How many pushes and publishes have not been answered with a refusal.
    unrefused: usize,
    /// How many have been answered with 429.
    rate_limited: usize,
    /// How many stamps have left in this run while storage was too slow to be waited for.
    unsaved_stamps: usize,
    /// Each hash under a first stamp, with the hashes on the wire that this run has given it.
    offered: Vec<(MessageHash, Vec<MessageHash>)>,
}

#[derive(Debug)]
struct Send {
    key: Key,
    /// Its place in [`Sends::contents`].
    content: usize,
    queued_at: Duration,
    /// How many were pending then.
    backlog: u32,
    time_to_live: Duration,
    deadline: Duration,
    /// Whether a Store would keep it, given a fresh stamp.
    is_storable: bool,
    is_ephemeral: bool,
    is_durable: bool,
    is_cancelled: bool,
    is_shutting_down: bool,
    /// Whether it has had its outcome, which a crash may bring back.
    is_done: bool,
    /// Whether that outcome said that the next run would take it up.
    is_kept: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Sends {
    sends: BTreeMap<SendId, Send>,
    contents: Vec<(Key, Content)>,
    index: FxHashMap<Key, usize>,
    pending: usize,
    /// The size of the pending sends' payloads.
    pending_bytes: usize,
    /// The last run ended in good order, with all saved that it wanted saved.
    has_exited_cleanly: bool,
}

impl Sends {
    pub(crate) fn pending(&self) -> usize {
        self.pending
    }

    /// To be called when the client has told all outcomes. An empty outbox takes a message of any size.
    pub(super) fn check_bytes(&self, view: View) -> Verdict {
        let (bytes, (_, capacity)) = (self.pending_bytes, view.config.get_outbox_capacity());
        let fits = self.pending <= 1 || bytes <= capacity;
        ensure!(fits, Bounded, "holds sends of {bytes} bytes, above its cap of {capacity}");
        Ok(())
    }

    /// When the last outcome is due.
    pub(crate) fn last_deadline(&self) -> Option<Duration> {
        self.sends.values().filter(|send| !send.is_done).map(|send| send.deadline).max()
    }

    pub(crate) fn queued(&mut self, view: View, id: SendId, outgoing: &Outgoing) -> Verdict {
        let message = outgoing.get_message();
        let routed = || view.config.network().route(message.content_topic()).ok();
        let Some(topic) = outgoing.get_pubsub_topic().cloned().or_else(routed) else {
            return Ok(());
        };
        let key = (topic, message.content_topic().clone(), message.payload().clone());
        let content = *self.index.entry(key.clone()).or_insert(self.contents.len());
        if content == self.contents.len() {
            self.contents.push((key.clone(), Content::default()));
        }
        let is_storable = !message.is_ephemeral() && message.timestamp().is_none();
        let entry = &mut self.contents[content].1;
        entry.may_go_out += 1;
        entry.may_restamp |=
            view.config.get_restamping() && is_storable && message.meta().is_empty();
        entry.has_old_stamp |= message.timestamp().is_some();

        let time_to_live = outgoing.get_time_to_live().unwrap_or(view.config.get_time_to_live());
        let send = Send {
            key,
            content,
            queued_at: view.now(),
            backlog: self.pending as u32,
            time_to_live,
            deadline: view.now() + time_to_live,
            is_storable,
            is_ephemeral: message.is_ephemeral(),
            is_durable: false,
            is_cancelled: false,
            is_shutting_down: false,
            is_done: false,
            is_kept: false,
        };
        self.pending_bytes += send.key.2.len();
        self.pending += 1;
        let replaced = self.sends.insert(id, send);
        ensure!(replaced.is_none_or(|old| old.is_done), OneOutcome, "gave {id:?} to two sends");
        Ok(())
    }

    pub(crate) fn cancelled(&mut self, id: SendId) {
        if let Some(send) = self.sends.get_mut(&id) {
            send.is_cancelled = true;
        }
    }

    /// The application has begun to shut the client down.
    pub(crate) fn shutting_down(&mut self) {
        self.sends.values_mut().for_each(|send| send.is_shutting_down = true);
    }

    pub(crate) fn exited(&mut self, is_clean: bool) {
        self.has_exited_cleanly = is_clean;
    }

    /// A time to live runs on through sleep, so an outcome that fell due then is due once the client
    /// is next called. A sleep that is too short to be told from drift, may go uncounted. So may
    /// one that `is_hidden`, by a clock that was set meanwhile or by a pause, which has no timers.
    pub(crate) fn woke(&mut self, now: Duration, slept: Duration, is_hidden: bool) {
        let unnoticed = if slept <= UNNOTICED_SLEEP || is_hidden { slept } else { Duration::ZERO };
        for send in self.sends.values_mut() {
            send.deadline = (send.deadline + unnoticed).max(now + NEXT_TIMER);
        }
    }

    /// A new run of the client has taken up `resumed`.
    pub(crate) fn restarted(&mut self, view: View, resumed: &[SendId]) -> Verdict {
        self.pending_bytes = 0;
        for (id, send) in &mut self.sends {
            let is_resumed = resumed.contains(id);
            ensure!(
                is_resumed == send.is_kept || !self.has_exited_cleanly,
                Kept,
                "said of {} that it was kept: {}, but resumed it: {is_resumed}",
                name(&send.key),
                send.is_kept
            );
            send.is_kept = false;
            send.is_shutting_down = false;
            let is_lost = send.is_durable && !send.is_done && !is_resumed;
            ensure!(!is_lost, OneOutcome, "lost the durable send {} in a restart", name(&send.key));
            (send.is_done, send.deadline) = (!is_resumed, view.now() + send.time_to_live);
            if is_resumed {
                self.pending_bytes += send.key.2.len();
                let content = &mut self.contents[send.content].1;
                (content.has_old_stamp, content.may_go_out) = (true, content.may_go_out.max(1));
                content.may_go_out += std::mem::take(&mut content.unsaved_stamps);
                content.offered.iter_mut().for_each(|(_, stamps)| stamps.clear());
            }
        }
        self.pending = resumed.len();
        let unknown = resumed.iter().find(|id| !self.sends.contains_key(id));
        ensure!(unknown.is_none(), OneOutcome, "resumed {unknown:?}, which was never sent");
        Ok(())
    }

    pub(super) fn observe(&mut self, view: View, seen: &Seen) -> Verdict {
        let (topic, message) = match seen {
            Seen::Published(topic, message) => (Some(topic), message),
            Seen::Asked(request) | Seen::Answered(request, ..) => {
                let Body::LightPush(request) = &request.body else { return Ok(()) };
                (request.pubsub_topic.as_ref(), &request.message)
            }
            _ => return Ok(()),
        };
        let key = topic.map(|topic| {
            (topic.clone(), message.content_topic().clone(), message.payload().clone())
        });
        let Some(index) = key.and_then(|key| self.index.get(&key)) else {
            return Err((
                super::Promise::SameBytes,
                format!("offered {message:?}, which was not sent"),
            ));
        };
        let (key, content) = &mut self.contents[*index];
        match seen {
            Seen::Answered(_, status, _) => {
                content.was_accepted |= status.is_success();
                content.was_rejected |= status.is_message_fault();
                content.rate_limited += usize::from(*status == Status::TooManyRequests);
                if !status.is_success() {
                    content.unrefused -= 1;
                }
                Ok(())
            }
            _ => {
                content.unrefused += 1;
                content.offer(view, key, message)
            }
        }
    }

    pub(crate) fn progress(&mut self, view: View, id: SendId, progress: &Progress) -> Verdict {
        let Some(send) = self.sends.get_mut(&id).filter(|send| !send.is_done) else {
            let detail = format!("reported {progress:?} for {id:?}, which is not pending");
            return Err((super::Promise::OneOutcome, detail));
        };
        let content = &mut self.contents[send.content].1;
        match progress {
            Progress::Durable => send.is_durable = true,
            Progress::Sent { hash, .. } => {
                let is_true = content.was_taken(&view.out.ledger, *hash);
                ensure!(
                    is_true,
                    TrueOutcome,
                    "called {} sent, but no node took it",
                    name(&send.key)
                );
                send.check_haste(view, *hash)?;
            }
            Progress::Done(outcome) => {
                send.is_done = true;
                send.is_kept = outcome.is_kept();
                self.pending -= 1;
                self.pending_bytes -= send.key.2.len();
                let late = view.now().saturating_sub(send.deadline);
                ensure!(late <= SLACK, OneOutcome, "ended {} {late:?} late", name(&send.key));
                send.check_truth(view, content, outcome)?;
                send.check_kept(view, outcome)?;
                if !send.is_cancelled && !is_cut_short(outcome) {
                    send.check_effort(view, content, outcome)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// To be called when every deadline has passed.
    pub(crate) fn finish(&self, view: View) -> Verdict {
        for send in self.sends.values() {
            ensure!(send.is_done, OneOutcome, "never ended {}", name(&send.key));
        }
        for (key, content) in &self.contents {
            let out =
                content.offered.iter().filter(|(hash, _)| view.out.ledger.find(*hash).is_some());
            let (out, name) = (out.count(), || name(key));
            ensure!(
                out == 0 || content.may_go_out > 0,
                TrueOutcome,
                "denied that {} went out",
                name()
            );
            ensure!(out <= content.may_go_out, SameBytes, "made {out} messages of {}", name());
        }
        Ok(())
    }
}

impl Content {
    fn offer(&mut self, view: View, key: &Key, message: &WakuMessage) -> Verdict {
        let (wire, original) = (message.hash(&key.0), ledger::original(message));
        let first = original.as_ref().map_or(wire, |original| original.hash(&key.0));
        let is_proved = *message.rate_limit_proof() == proof_of(&key.0, message);
        ensure!(
            is_proved == view.config.get_proofs(),
            SameBytes,
            "sent {} with a wrong proof",
            name(key)
        );
        let index = self.offered.iter().position(|(hash, _)| *hash == first).unwrap_or_else(|| {
            self.offered.push((first, Vec::new()));
            self.offered.len() - 1
        });
        let stamps = &mut self.offered[index].1;
        if stamps.contains(&wire) {
            return Ok(());
        }
        stamps.push(wire);
        let is_slow = |spell: &Spell| {
            spell.fault == Some(Fault::SlowDisk(view.client))
                && view.now() <= spell.to.saturating_add(SLOW_WRITE)
        };
        self.unsaved_stamps += usize::from(view.out.weather.spells().iter().any(is_slow));
        // It may go by its own clock, or by the network's once it has learnt that.
        let clock = view.wall.min(view.out.env.clocks().wall() - WakuMessage::STAMP_TOLERANCE);
        let is_clock_right = view.wall == view.out.env.clocks().wall();
        let clock = if is_clock_right { view.wall } else { clock };
        let age = clock.since(message.timestamp().unwrap_or_default());
        let fresh = if is_proved { FRESH_WITH_PROOF } else { FRESH };
        let is_excused =
            || self.has_old_stamp || view.saw_clock_move(view.now().saturating_sub(fresh));
        ensure!(age <= fresh || is_excused(), SameBytes, "first sent {} {age:?} old", name(key));
        ensure!(original.is_none() || self.may_restamp, SameBytes, "stamped {} anew", name(key));
        // A stamp that was turned away unread is replaced at no cost to anyone.
        ensure!(
            stamps.len() <= MAX_STAMPS + self.rate_limited,
            SameBytes,
            "stamped {} without end",
            name(key)
        );
        Ok(())
    }

    /// Whether a node has this message, or has said so.
    fn was_taken(&self, ledger: &Ledger, hash: MessageHash) -> bool {
        self.offered.iter().any(|(offered, _)| *offered == hash)
            && (self.was_accepted || ledger.find(hash).is_some())
    }
}

impl Send {
    fn check_truth(&self, view: View, content: &mut Content, outcome: &Outcome) -> Verdict {
        let (ledger, name) = (&view.out.ledger, || name(&self.key));
        match outcome {
            Outcome::Confirmed { hash, witness, .. } => {
                let node = NodeId::of(*witness);
                let is_seen = ledger.find(*hash).zip(node).is_some_and(|(message, node)| {
                    // After a push that was not refused, no client can tell that the witness
                    // merely reads the database of the node that took it.
                    let nodes = &view.out.nodes;
                    let is_shared = |other: NodeId| {
                        other != node && nodes[other.0].shares_database_with(&nodes[node.0])
                    };
                    ledger.copies_of(message).any(|copy| {
                        copy.fate(node).by_relay == Some(true)
                            || content.unrefused > 0 && copy.stores().any(is_shared)
                    })
                });
                let is_true = is_seen && content.was_taken(ledger, *hash);
                ensure!(
                    is_true,
                    TrueOutcome,
                    "confirmed {} by {node:?}, which is no witness",
                    name()
                );
            }
            Outcome::Accepted { hash, .. } => {
                let is_true = content.was_taken(ledger, *hash);
                ensure!(is_true, TrueOutcome, "called {} accepted, but no node took it", name());
            }
            Outcome::Failed(failure) => {
                let is_true = match failure.cause() {
                    FailureCause::Rejected => content.was_rejected,
                    FailureCause::NotRetried => !view.config.get_retries(),
                    FailureCause::Expired => {
                        self.queued_at + self.time_to_live <= view.now() + SLACK
                            || view.saw_clock_move(self.queued_at)
                    }
                    FailureCause::Cancelled => self.is_cancelled,
                    FailureCause::ShutDown => self.is_shutting_down,
                    _ => false,
                };
                ensure!(is_true, TrueOutcome, "failed {} for a false reason: {failure}", name());
                let may_resume = failure.cause() == FailureCause::ShutDown && self.is_durable;
                content.may_go_out -= usize::from(!failure.may_have_gone_out() && !may_resume);
            }
            _ => {}
        }
        Ok(())
    }

    /// With storage, a shutdown drops no message that a crash would have kept, unless a Store has it.
    fn check_kept(&self, view: View, outcome: &Outcome) -> Verdict {
        let name = || name(&self.key);
        let has_cause = self.is_shutting_down || self.is_cancelled;
        ensure!(has_cause || !is_cut_short(outcome), TrueOutcome, "cut {} short", name());
        ensure!(view.has_storage || !outcome.is_kept(), Kept, "kept {} without storage", name());
        if !view.has_storage || self.is_cancelled || !is_cut_short(outcome) || outcome.is_kept() {
            return Ok(());
        }
        let ledger = &view.out.ledger;
        let message = outcome.hash().and_then(|hash| ledger.find(hash));
        let is_stored = message.is_some_and(|message| {
            ledger.copies_of(message).any(|copy| copy.stores().next().is_some())
        });
        let is_done_with = is_stored || self.is_ephemeral && outcome.hash().is_some();
        ensure!(is_done_with, Kept, "dropped {} at its shutdown: {outcome:?}", name());
        Ok(())
    }

    /// Peers that fail a message must not keep it from one that works. A rate limit may, since the
    /// witness is pushed to last.
    fn check_haste(&self, view: View, hash: MessageHash) -> Verdict {
        let (from, to) = (self.queued_at, self.queued_at + TIME_TO_SEND + TURN * self.backlog);
        let ledger = &view.out.ledger;
        let relayed_at = ledger.find(hash).and_then(|message| ledger.relayed_at(message));
        let is_limited = |node: &NodeId| {
            let mut troubles = view.out.weather.troubles((view.client, *node));
            troubles.any(|spell| spell.fault.is_none() && spell.recovered_by() >= from)
        };
        if relayed_at.unwrap_or(view.now()) <= to || view.known.iter().any(is_limited) {
            return Ok(());
        }
        let service = view.or_relay(Service::LightPush);
        let mut nodes = view.offering(service, &self.key.0);
        let willing = nodes.find(|node| view.could_rely_on(*node, service, from, to));
        ensure!(willing.is_none(), NoGivingUp, "held {} back from {willing:?}", name(&self.key));
        Ok(())
    }

    fn check_effort(&self, view: View, content: &Content, outcome: &Outcome) -> Verdict {
        let (topic, from, to) = (&self.key.0, self.queued_at, view.now());
        let reliable = |service| {
            view.offering(service, topic).filter(move |n| view.could_rely_on(*n, service, from, to))
        };
        let has_witness = || {
            reliable(view.or_relay(Service::LightPush))
                .any(|node| reliable(Service::Store).any(|other| other != node))
        };
        let is_persistent = view.config.get_retries() && self.time_to_live >= TIME_TO_CONFIRM;
        match outcome {
            Outcome::Failed(failure)
                if failure.cause() == FailureCause::Expired && is_persistent =>
            {
                let willing =
                    view.offering(view.or_relay(Service::LightPush), topic).find(|node| {
                        view.out.weather.longest_calm((view.client, *node), from, to)
                            >= view.longest_recovery()
                            || view.could_rely_on_all(from, to)
                    });
                let name = name(&self.key);
                ensure!(
                    willing.is_none(),
                    NoGivingUp,
                    "failed {name} despite {willing:?}: {failure}"
                );
            }
            Outcome::Accepted { hash, unconfirmed, .. }
                if is_persistent
                    && view.may_connect_to_all()
                    && view.config.get_confirmation()
                    && view.config.get_resends()
                    && self.is_storable =>
            {
                let ledger = &view.out.ledger;
                let is_relayed = ledger.find(*hash).and_then(|m| ledger.relayed_at(m)).is_some();
                let could_relay =
                    !is_relayed && self.time_to_live >= LONGEST_RECOVERY && content.may_restamp;
                // With a Store on every node, one is left over whichever the client pushes to.
                let could_confirm = view.could_rely_on_all(from, to)
                    && view
                        .offering(view.or_relay(Service::LightPush), topic)
                        .all(|node| view.out.nodes[node.0].serves(Service::Store, topic));
                ensure!(
                    !((could_relay || could_confirm) && has_witness()),
                    NoGivingUp,
                    "left {} unconfirmed (relayed: {is_relayed}) despite two sound nodes: {unconfirmed}",
                    name(&self.key)
                );
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether a cancellation or a shutdown has ended the send.
fn is_cut_short(outcome: &Outcome) -> bool {
    match outcome {
        Outcome::Accepted { unconfirmed, .. } => {
            matches!(unconfirmed, Unconfirmed::CutShort | Unconfirmed::Kept)
        }
        Outcome::Failed(failure) => {
            matches!(failure.cause(), FailureCause::Cancelled | FailureCause::ShutDown)
        }
        _ => false,
    }
}

/// What the simulated prover gives for a message. It fits no other stamp.
pub(crate) fn proof_of(topic: &PubsubTopic, message: &WakuMessage) -> Bytes {
    Bytes::copy_from_slice(message.hash(topic).as_bytes())
}

fn name(key: &Key) -> String {
    super::receipts::excerpt(&key.2)
}

//! Checks that each send ends exactly once and in time, also across sleep and restarts.
//!
//! This module keeps the records. [`wire`] checks what goes out on the wire, [`truth`] checks that the
//! client's reports are true, and [`effort`] checks that a send could not have ended better.

mod effort;
mod truth;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::{PubsubTopic, WakuMessage};
use waku_machine::{FailureCause, Outcome, Outgoing, Progress, SendId, Unconfirmed};

use self::wire::{Content, WireRecord};
use super::{CheckResult, Exit, View, ensure, fail};
use crate::fault::Fault;
use crate::names::secs;
use crate::tap::{Body, Seen};

/// How far the time of an outcome may be from the end of the send's time to live.
const DEADLINE_TOLERANCE: Duration = secs(1);
/// A sleep up to this long cannot be told from the drift between a device's two clocks.
const UNNOTICED_SLEEP: Duration = secs(2);
/// Nothing tells a client that its device has woken, until one of its timers runs out. With pending
/// sends, one does within this time.
const TIME_TO_NOTICE_WAKING: Duration = secs(30);

/// One call of `send`.
#[derive(Debug)]
struct SendRecord {
    content: Content,
    /// The index of its content's record in [`Sends::wire_records`].
    wire_record: usize,
    queued_at: Duration,
    /// How many other sends were pending when it was queued.
    sends_ahead: u32,
    time_to_live: Duration,
    /// By when it must have its outcome. Sleep and restarts move this.
    deadline: Duration,
    /// Whether a Store is sure to keep it: it is not ephemeral, and the client chooses its timestamp.
    is_storable: bool,
    is_ephemeral: bool,
    /// Whether the client has reported that it is in storage.
    is_durable: bool,
    is_cancelled: bool,
    /// Whether the application has begun to shut the present process down since it was queued.
    is_shutting_down: bool,
    /// Whether it has had its outcome. After a restart it is pending again if storage still had it.
    is_done: bool,
    /// Whether that outcome said that the next process would take it up.
    is_kept: bool,
    /// Whether that outcome said that it has not gone out, and never will.
    is_withdrawn: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Sends {
    sends: BTreeMap<SendId, SendRecord>,
    /// One record for each different content that has been sent, oldest first.
    wire_records: Vec<WireRecord>,
    wire_records_by_content: FxHashMap<Content, usize>,
    /// How many sends have not had their outcome.
    pending: usize,
    /// The size of their payloads together.
    pending_bytes: usize,
    /// How the previous process ended, if there was one.
    last_exit: Option<Exit>,
}

/// What the application and the process do.
impl Sends {
    pub(super) fn pending(&self) -> usize {
        self.pending
    }

    pub(super) fn payload_size(&self, id: SendId) -> usize {
        self.sends.get(&id).map_or(0, |send| send.content.payload.len())
    }

    /// When the last outcome is due, if any send is pending.
    pub(crate) fn last_deadline(&self) -> Option<Duration> {
        self.sends.values().filter(|send| !send.is_done).map(|send| send.deadline).max()
    }

    pub(super) fn queued(&mut self, view: View, id: SendId, outgoing: &Outgoing) -> CheckResult {
        let message = outgoing.get_message();
        let Some(topic) = view.resolve(outgoing.get_pubsub_topic(), message.content_topic()) else {
            return Ok(());
        };
        let content = Content::new(&topic.pubsub, message);
        let wire_record =
            *self.wire_records_by_content.entry(content.clone()).or_insert_with(|| {
                self.wire_records.push(WireRecord::new(content.clone()));
                self.wire_records.len() - 1
            });
        self.wire_records[wire_record].queued(view, message);

        let time_to_live = outgoing.get_time_to_live().unwrap_or(view.config.get_time_to_live());
        let send = SendRecord {
            content,
            wire_record,
            queued_at: view.now(),
            sends_ahead: self.pending as u32,
            time_to_live,
            deadline: view.now() + time_to_live,
            is_storable: is_storable(message),
            is_ephemeral: message.is_ephemeral(),
            is_durable: false,
            is_cancelled: false,
            is_shutting_down: false,
            is_done: false,
            is_kept: false,
            is_withdrawn: false,
        };
        self.pending += 1;
        self.pending_bytes += message.payload().len();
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
        for send in self.sends.values_mut() {
            send.is_shutting_down = true;
        }
    }

    pub(super) fn exited(&mut self, exit: Exit) {
        self.last_exit = Some(exit);
    }

    /// The device has woken from a sleep that began at `asleep_since`.
    ///
    /// A time to live runs on through sleep. An outcome that fell due meanwhile is due as soon as the
    /// client can notice that it has slept.
    pub(crate) fn woke(&mut self, view: View, asleep_since: Duration) {
        let slept = view.now() - asleep_since;
        // Exception: the client may fail to count a sleep that is too short to be told from drift, or
        // during which its clock was set. So may a paused client, which has no timers.
        let may_go_uncounted = slept <= UNNOTICED_SLEEP
            || view.has_clock_jumped_since(asleep_since)
            || view.out.env.faults.has(Fault::Paused(view.client));
        let uncounted = if may_go_uncounted { slept } else { Duration::ZERO };
        for send in self.sends.values_mut() {
            send.deadline = (send.deadline + uncounted).max(view.now() + TIME_TO_NOTICE_WAKING);
        }
    }

    /// A new process has started, and has taken up the `resumed` sends from storage.
    pub(super) fn started(&mut self, view: View, resumed: &[SendId]) -> CheckResult {
        self.pending_bytes = 0;
        for (id, send) in &mut self.sends {
            let is_resumed = resumed.contains(id);
            // Exception: after a crash, storage may not have had the latest outcomes.
            if self.last_exit == Some(Exit::Clean) {
                ensure!(
                    is_resumed == send.is_kept,
                    Kept,
                    "said of {} that it was kept: {}, but resumed it: {is_resumed}",
                    send.content,
                    send.is_kept
                );
            }
            let is_lost = send.is_durable && !send.is_done && !is_resumed;
            ensure!(!is_lost, OneOutcome, "lost the durable send {} in a restart", send.content);

            send.is_kept = false;
            send.is_shutting_down = false;
            send.is_done = !is_resumed;
            // Exception: a resumed send may take its whole time to live again.
            send.deadline = view.now() + send.time_to_live;
            if is_resumed {
                self.pending_bytes += send.content.payload.len();
                self.wire_records[send.wire_record].resumed(send.is_withdrawn);
                send.is_withdrawn = false;
            }
        }
        self.pending = resumed.len();
        let unknown = resumed.iter().find(|id| !self.sends.contains_key(id));
        ensure!(unknown.is_none(), OneOutcome, "resumed {unknown:?}, which was never sent");
        Ok(())
    }
}

/// What the client does on the network.
impl Sends {
    pub(super) fn observe(&mut self, view: View, seen: &Seen) -> CheckResult {
        match seen {
            Seen::Published(topic, message) => {
                self.wire_record_of(Some(topic), message)?.check_transmission(view, message)?;
            }
            Seen::Asked(request) => {
                if let Body::LightPush(request) = &request.body {
                    self.wire_record_of(request.pubsub_topic.as_ref(), &request.message)?
                        .check_transmission(view, &request.message)?;
                }
            }
            Seen::Answered(request, status, ..) => {
                if let Body::LightPush(request) = &request.body {
                    self.wire_record_of(request.pubsub_topic.as_ref(), &request.message)?
                        .answered(*status);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Finds the record of a message on the wire. The client must name its pubsub topic, and must
    /// transmit nothing but what the application has sent.
    fn wire_record_of(
        &mut self,
        topic: Option<&PubsubTopic>,
        message: &WakuMessage,
    ) -> CheckResult<&mut WireRecord> {
        let content = topic.map(|topic| Content::new(topic, message));
        match content.and_then(|content| self.wire_records_by_content.get(&content)) {
            Some(index) => Ok(&mut self.wire_records[*index]),
            None => fail!(SameBytes, "offered {message:?}, which was not sent"),
        }
    }
}

/// What the client reports.
impl Sends {
    pub(super) fn progress(&mut self, view: View, id: SendId, progress: &Progress) -> CheckResult {
        let Some(send) = self.sends.get_mut(&id).filter(|send| !send.is_done) else {
            fail!(OneOutcome, "reported {progress:?} for {id:?}, which is not pending");
        };
        let wire = &mut self.wire_records[send.wire_record];
        match progress {
            Progress::Durable => send.is_durable = true,
            Progress::Sent { hash, .. } => {
                truth::check_sent(view, send, wire, *hash)?;
                effort::check_sent_in_time(view, send, *hash)?;
            }
            Progress::Done(outcome) => {
                send.is_done = true;
                send.is_kept = outcome.is_kept();
                self.pending -= 1;
                self.pending_bytes -= send.content.payload.len();

                // Exception: the client cannot count a sleep that its clocks do not show.
                let deadline = send.deadline + view.hidden_sleep(send.queued_at);
                let late = view.now().saturating_sub(deadline);
                ensure!(
                    late <= DEADLINE_TOLERANCE,
                    OneOutcome,
                    "ended {} {late:?} late",
                    send.content
                );
                truth::check_outcome(view, send, wire, outcome)?;
                if send.will_never_go_out(outcome) {
                    send.is_withdrawn = true;
                    wire.withdrawn();
                }
                truth::check_cut_short(view, send, outcome)?;
                effort::check_outcome(view, send, wire, outcome)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The payloads of the pending sends must fit in the outbox. To be called when the client has
    /// reported all the outcomes that it has.
    pub(super) fn check_outbox_bytes(&self, view: View) -> CheckResult {
        // Exception: an empty outbox takes a message of any size.
        if self.pending <= 1 {
            return Ok(());
        }
        let bytes = self.pending_bytes;
        let (_, capacity) = view.config.get_outbox_capacity();
        ensure!(
            bytes <= capacity,
            Bounded,
            "holds sends of {bytes} bytes, above its cap of {capacity}"
        );
        Ok(())
    }

    /// To be called when every deadline has passed.
    pub(crate) fn finish(&self, view: View) -> CheckResult {
        for send in self.sends.values() {
            ensure!(send.is_done, OneOutcome, "never ended {}", send.content);
        }
        for record in &self.wire_records {
            record.check_message_count(view)?;
        }
        Ok(())
    }
}

impl SendRecord {
    /// Whether `outcome` promises that the message has not gone out and never will.
    fn will_never_go_out(&self, outcome: &Outcome) -> bool {
        let Outcome::Failed(failure) = outcome else { return false };
        let may_be_resumed = failure.cause() == FailureCause::ShutDown && self.is_durable;
        !failure.may_have_gone_out() && !may_be_resumed
    }
}

/// Whether a Store is sure to keep `message`, as the application has made it. A timestamp that the
/// application has chosen may be too old.
fn is_storable(message: &WakuMessage) -> bool {
    !message.is_ephemeral() && message.timestamp().is_none()
}

/// Whether `outcome` says that a cancellation or a shutdown has ended the send.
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

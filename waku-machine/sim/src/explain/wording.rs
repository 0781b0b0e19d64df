//! The words for each fact, change and wait.

use std::collections::BTreeSet;
use std::time::Duration;

use waku_machine::channel::StepKind;
use waku_machine::proto::PeerId;
use waku_machine::{Notification, Outcome, Progress};

use super::facts::{Answer, Change, Dated, Exchange, Fact, Question, Taken};
use super::life::Life;
use super::reason::{Kind, Wait};
use crate::names::millis;

/// A shorter wait is not worth a step.
const MIN_WAIT: Duration = millis(50);

/// A step that does not name its client yet.
pub(super) struct Draft {
    pub(super) at: Duration,
    pub(super) place: Place,
    pub(super) kind: &'static str,
    pub(super) what: String,
    pub(super) peer: Option<PeerId>,
}

/// Orders the steps of one instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    /// It is told by the fact with this number.
    Fact(u64),
    /// It is the beginning of something that a later fact tells, such as a request.
    Beginning,
    Wait,
}

impl Draft {
    fn new(dated: &Dated, kind: &'static str, what: impl Into<String>) -> Self {
        Self { at: dated.at, place: Place::Fact(dated.number), kind, what: what.into(), peer: None }
    }

    fn about(self, peer: impl Into<Option<PeerId>>) -> Self {
        Self { peer: peer.into(), ..self }
    }

    /// Moves the step to the time at which that began of which its fact tells the end.
    fn begun_at(self, at: Duration) -> Self {
        if at < self.at { Self { at, place: Place::Beginning, ..self } } else { self }
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}

/// The steps that a life's own facts make. Stores go on listing a message that the client has, and that
/// is left out.
pub(super) fn facts(life: Life, is_sender: bool) -> Vec<Draft> {
    let mut drafts = Vec::new();
    // The hashes under which it has come. Each part of a large message has its own.
    let mut come = BTreeSet::new();
    let received_at = life.steps(|it| matches!(it, StepKind::Received(_))).next_back();
    let had_from = received_at.or(life.takings().next().map(|(at, _)| at));
    let is_needless = |request: &Exchange| match had_from {
        _ if is_sender => !request.is_presence_check(),
        Some(had_from) => request.at >= had_from && request.until > had_from,
        None => false,
    };
    for dated in life.facts {
        let draft = |kind, what: String| Draft::new(dated, kind, what);
        match &dated.fact {
            // A channel tells in its own steps that it has queued a copy.
            Fact::Queued(_) if life.is_in_channel() => {}
            Fact::Queued(queued) => {
                let (len, topic) = (queued.payload_len, queued.topic.as_str());
                let what = format!("queued as send {}: {len} bytes on {topic:?}", queued.send);
                drafts.push(draft("queued", what));
            }
            Fact::Cancelled(send) => {
                drafts.push(draft("cancelled", format!("send {send} is cancelled")))
            }
            Fact::Progress(_, step) if life.is_in_channel() => {
                drafts.extend(progress_of_copy(dated, step))
            }
            Fact::Progress(_, step) => drafts.extend(progress(dated, step)),
            Fact::Exchange(exchange) if exchange.is_to_store() && is_needless(exchange) => {}
            Fact::Exchange(exchange) => {
                if exchange.wants_data() {
                    come.extend(exchange.listed());
                }
                let request = draft("request", request(exchange).into()).begun_at(exchange.at);
                drafts.push(request.about(exchange.peer));
                drafts.push(answer(life, dated, exchange).about(exchange.peer));
            }
            Fact::Pushed(arrival) => {
                let step = if is_sender {
                    draft("pushed", "pushed back to its sender".into())
                } else if !come.insert(arrival.hash) {
                    draft("pushed", "pushed, though it has come before".into())
                } else {
                    draft(
                        "live",
                        format!("received live, {} after its timestamp", seconds(arrival.age)),
                    )
                };
                drafts.push(step.about(arrival.peer));
            }
            Fact::Taken(taken) => drafts.extend(taking(life, dated, taken)),
            Fact::Channel(step) => {
                drafts.push(draft(step.kind().name(), channel_step(step.kind())))
            }
            Fact::Leaving(..) | Fact::Change(_) => {}
        }
    }
    drafts
}

fn progress(dated: &Dated, progress: &Progress) -> Option<Draft> {
    let draft = |kind, what: String| Draft::new(dated, kind, what);
    Some(match progress {
        Progress::Durable => draft("durable", "durable in storage".into()),
        Progress::Sent { hash, .. } => draft("sent", format!("sent under hash {hash}")),
        Progress::Restamped { hash, .. } => {
            draft("restamped", format!("given a new timestamp, and so the hash {hash}"))
        }
        Progress::Done(Outcome::Confirmed { witness, .. }) => {
            draft("confirmed", "confirmed, since this witness has it".into()).about(*witness)
        }
        Progress::Done(Outcome::Accepted { unconfirmed, .. }) => {
            draft("accepted", format!("accepted, but not confirmed: {unconfirmed}"))
        }
        Progress::Done(Outcome::Failed(failure)) => draft("failed", format!("failed: {failure}")),
        _ => return None,
    })
}

/// A channel tells in its own steps whether a node took a copy, and what the outcome is.
fn progress_of_copy(dated: &Dated, step: &Progress) -> Option<Draft> {
    let draft = progress(dated, step)?;
    let is_news = matches!(draft.kind, "restamped" | "confirmed" | "accepted");
    is_news.then(|| Draft { kind: "copy", what: format!("the copy is {}", draft.what), ..draft })
}

fn channel_step(kind: &StepKind) -> String {
    match kind {
        StepKind::Waiting(ids) => {
            let ids: Vec<_> = ids.iter().map(|id| id.as_str()).collect();
            format!("held back until these are delivered: {}", ids.join(", "))
        }
        _ => kind.to_string(),
    }
}

fn request(exchange: &Exchange) -> &'static str {
    match exchange.question {
        Question::LightPush(_) => "LightPush request",
        Question::Publish(_) => "handed to gossipsub",
        Question::Proof(_) => "the prover is asked for its RLN proof",
        Question::Lookup { wants_data: true, .. } => "Store request for it by hash",
        Question::Lookup { .. } => "Store request: is it there?",
        Question::Range { .. } => "Store request for the time around it",
        Question::Filter(..) => "Filter request",
    }
}

fn answer(life: Life, dated: &Dated, exchange: &Exchange) -> Draft {
    let took = seconds(exchange.took());
    let from = match exchange.question {
        Question::Publish(_) => "gossipsub",
        Question::Proof(_) => "the prover",
        Question::LightPush(_) => "LightPush",
        Question::Filter(..) => "Filter",
        Question::Lookup { .. } | Question::Range { .. } => "Store",
    };
    let answer =
        |text: &str| Draft::new(dated, "answer", format!("{from} answers after {took}: {text}"));
    match &exchange.answer {
        Answer::Done if exchange.is_transmission() => answer("taken"),
        Answer::Done => answer("done"),
        Answer::Page { .. } if !life.is_listed_in(exchange) => answer("it is not there"),
        Answer::Page { .. } if exchange.wants_data() => {
            Draft::new(dated, "recovered", format!("recovered: Store answers with it after {took}"))
        }
        Answer::Page { .. } => answer("it is there"),
        Answer::Refused(..) if life.is_duplicate(exchange) => {
            answer("505, which is no fault if it had the message from another node")
        }
        Answer::Refused(status, description) if description.is_empty() => {
            Draft { kind: "refused", ..answer(&status.to_string()) }
        }
        Answer::Refused(status, description) => {
            Draft { kind: "refused", ..answer(&format!("{status}, {description:?}")) }
        }
        Answer::Declined(text) => Draft { kind: "refused", ..answer(text) },
        Answer::None(end) => {
            Draft::new(dated, "no_answer", format!("no answer from {from} after {took}, and {end}"))
        }
    }
}

/// A channel tells in its own steps that it has received a message.
fn taking(life: Life, dated: &Dated, taken: &Taken) -> Option<Draft> {
    if life.is_in_channel() {
        return None;
    }
    let age = seconds(taken.arrival.age);
    let what = match taken {
        Taken { queried_at: Some(_), .. } => "delivered as the result of a query".into(),
        Taken { is_ours: true, .. } => "delivered to its own sender's subscription".into(),
        _ => format!("delivered to the application, {age} after its timestamp"),
    };
    Some(Draft::new(dated, "delivered", what).about(taken.arrival.peer))
}

/// The steps for what happened to the client from `from` to `to`.
pub(super) fn changes(life: Life, from: Duration, to: Duration) -> Vec<Draft> {
    let mut drafts = Vec::new();
    for dated in &life.conditions.changes {
        let Fact::Change(fact) = &dated.fact else { continue };
        if dated.at >= from
            && let Some(draft) = change(dated, fact)
            && draft.at <= to
        {
            drafts.push(draft);
        }
    }
    drafts
}

fn change(dated: &Dated, change: &Change) -> Option<Draft> {
    let draft = |kind, what: &str| Draft::new(dated, kind, what);
    Some(match change {
        Change::Told(Notification::PeerReady(peer)) => {
            draft("peer_ready", "peer ready").about(*peer)
        }
        Change::Told(Notification::PeerLost(peer, failure)) => {
            draft("peer_lost", &format!("peer lost: {failure}")).about(*peer)
        }
        Change::Told(Notification::PeerDropped(peer)) => {
            draft("peer_dropped", "peer dropped, through no fault of its own").about(*peer)
        }
        Change::Told(Notification::Live(id)) => {
            draft("subscription", &format!("subscription {id} is live"))
        }
        Change::Told(Notification::Interrupted(id)) => {
            draft("subscription", &format!("subscription {id} is interrupted"))
        }
        Change::Told(Notification::Warning(warning)) => {
            draft("warning", &format!("warning: {warning}"))
        }
        Change::Silent(silence) => {
            let time = seconds(dated.at.saturating_sub(silence.asked_at));
            let what = format!("peer silent: it is asked, and sends nothing for {time}");
            draft("peer_silent", &what).about(silence.peer).begun_at(silence.asked_at)
        }
        Change::Slept(since) => {
            let time = seconds(dated.at.saturating_sub(*since));
            draft("client", &format!("the client does not run for up to {time}")).begun_at(*since)
        }
        Change::ClockSetBack => draft("client", "the device's clock is set back"),
        Change::Paused(true) => draft("client", "the application pauses the client"),
        Change::Paused(false) => draft("client", "the application resumes the client"),
        Change::Metered(true) => draft("client", "the application meters the client"),
        Change::Metered(false) => draft("client", "the client is no longer metered"),
        Change::NetworkChanged => draft("client", "the application reports a change of network"),
        Change::ShuttingDown => draft("client", "the client begins to shut down"),
        Change::Told(_) | Change::Saved(_) | Change::End => return None,
    })
}

/// The steps of a request already tell an ordinary round trip.
pub(super) fn wait(wait: &Wait) -> Option<Draft> {
    let Wait { from, to, reason } = wait;
    let length = to.saturating_sub(*from);
    if length < MIN_WAIT || matches!(reason.kind, Kind::RoundTrip(_)) {
        return None;
    }
    let peer = reason.peers.first().copied().filter(|_| reason.peers.len() == 1);
    let what = format!("waited {}: {reason}", seconds(length));
    Some(Draft { at: *from, place: Place::Wait, kind: "waited", what, peer })
}

//! Puts a message's facts and waits at all clients into one explanation, and finds its main cause.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use waku_machine::channel::StepKind;
use waku_machine::proto::PeerId;
use waku_machine::{Outcome, Progress};

use super::conditions::State;
use super::facts::Fact;
use super::index::{Key, Message};
use super::life::{Life, Lives};
use super::reason::{self, Kind, Wait};
use super::waits::{Receiving, Sending};
use super::wording::{self, Draft};
use super::{Ending, Explanation, Step};

/// A message's life at one client, with its waits there.
struct Part<'a> {
    life: Life<'a>,
    role: Role,
    from: Duration,
    to: Duration,
    waits: Vec<Wait>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Sender,
    Receiver {
        is_delivered: bool,
    },
    /// The client only saw the message go by.
    Bystander,
}

/// The main cause of a delay or a failure.
struct Cause {
    text: String,
    peers: BTreeSet<PeerId>,
}

pub(super) fn tell(lives: &Lives, message: &Message) -> Explanation {
    let parts = parts(lives, message);
    let names: Vec<_> = lives.recordings.names().collect();
    let mut drafts = Vec::new();
    for part in &parts {
        let mut own = wording::facts(part.life, part.role == Role::Sender);
        own.extend(wording::changes(part.life, part.from, part.to));
        own.extend(part.waits.iter().filter_map(wording::wait));
        own.extend(steps_of_blocker(lives, part));
        drafts.extend(own.into_iter().map(|draft| (part, draft)));
    }
    drafts.sort_by_key(|(part, draft)| {
        (draft.at, part.role != Role::Sender, part.life.client, draft.place)
    });
    let to_step = |(part, draft): (&Part, Draft)| Step {
        at: draft.at,
        client: printable(names[part.life.client.0]),
        kind: draft.kind,
        what: printable(&draft.what),
        peer: draft.peer,
    };

    let mut cause = cause(lives, message, &parts, true);
    // Only the sender's own times need no second clock.
    if parts.iter().any(|part| part.role != Role::Sender)
        && let Some(part) = parts.iter().find(|part| part.life.conditions.has_wrong_clock)
    {
        let name = names[part.life.client.0];
        cause.text += &format!("; but the clock of {name} was wrong, so these times may be too");
    }
    Explanation {
        hash: message.hash,
        id: message.id().cloned(),
        began: message.began,
        took: message.took(),
        ending: message.ending,
        cause: printable(&cause.text),
        peers: cause.peers.into_iter().collect(),
        steps: drafts.into_iter().map(to_step).collect(),
    }
}

fn parts<'a>(lives: &'a Lives, message: &'a Message) -> Vec<Part<'a>> {
    let at_clients = lives.of(message);
    let last_sender = at_clients.iter().rev().find_map(|life| Sending::of(*life));
    let to_part = |life: Life<'a>| {
        let (role, (from, to), waits) = if let Some(it) = Sending::of(life) {
            (Role::Sender, it.times(), it.waits())
        } else if let Some(it) = Receiving::of(life, last_sender.as_ref()) {
            (Role::Receiver { is_delivered: it.is_delivered() }, it.times(), it.waits())
        } else {
            (Role::Bystander, (life.facts[0].at, life.facts[0].at), Vec::new())
        };
        Part { life, role, from, to, waits }
    };
    at_clients.into_iter().map(to_part).collect()
}

/// What happened to the earlier message for which a channel held this one back, while it did.
fn steps_of_blocker(lives: &Lives, part: &Part) -> Vec<Draft> {
    let client = part.life.client;
    let Some((_, id)) = part.life.message.blockers.iter().find(|(it, _)| *it == client) else {
        return Vec::new();
    };
    let Some(blocker) = lives.index.find(&Key::Id(id.clone())) else { return Vec::new() };
    let Some(life) = lives.of(blocker).into_iter().find(|life| life.client == client) else {
        return Vec::new();
    };
    let mut drafts = wording::facts(life, false);
    drafts.retain(|it| {
        (part.from..=part.to).contains(&it.at) && !matches!(it.kind, "ready" | "delivered")
    });
    for draft in &mut drafts {
        draft.kind = "earlier_message";
        draft.what = format!("earlier message {}: {}", reason::short_id(id), draft.what);
    }
    drafts
}

/// With `follows_blocker`, a wait for an earlier message is explained by the cause of that one.
fn cause(lives: &Lives, message: &Message, parts: &[Part], follows_blocker: bool) -> Cause {
    let path = critical_path(message, parts);
    let waits: Vec<_> = path.iter().map(|(_, wait)| wait.clone()).collect();
    let failure = parts
        .iter()
        .rev()
        .find_map(|part| failure(part.life))
        .filter(|_| message.ending == Ending::Failed);
    let mut clauses = Vec::new();
    let mut peers = BTreeSet::new();
    for reason in reason::main_reasons(&waits, failure.is_some()) {
        let mut clause = reason.to_string();
        if let Kind::Earlier(Some(id)) = &reason.kind
            && follows_blocker
            && let Some(blocker) = lives.index.find(&Key::Id(id.clone()))
        {
            let inner = cause(lives, blocker, &self::parts(lives, blocker), false);
            let fate =
                if blocker.ending == Ending::Delivered { "was late" } else { "did not come" };
            clause = format!("{clause}, which {fate}: {}", inner.text);
            peers.extend(inner.peers);
        } else if let Some((part, _)) = path.iter().find(|(_, it)| it.reason.kind == reason.kind) {
            clause += &losses(part, &reason.peers - &peers);
        }
        peers.extend(reason.peers);
        clauses.push(clause);
    }
    let text = match (failure, clauses.join("; also, ")) {
        (Some(failure), reasons) if reasons.is_empty() => failure,
        (Some(failure), reasons) => format!("{failure}: {reasons}"),
        (None, reasons) if reasons.is_empty() => "the recording shows no wait".into(),
        (None, reasons) => reasons,
    };
    Cause { text, peers }
}

/// The waits that add up to the message's whole time. Once a copy is on its way to the last receiver,
/// the sender's wait for a confirmation no longer counts.
fn critical_path<'a>(message: &Message, parts: &'a [Part<'a>]) -> Vec<(&'a Part<'a>, Wait)> {
    // A sender that was restarted has one part for each run.
    let senders: Vec<_> = parts.iter().filter(|part| part.role == Role::Sender).collect();
    let mut path = Vec::new();
    for (index, &sender) in senders.iter().enumerate() {
        path.extend(sender.waits.iter().map(|wait| (sender, wait.clone())));
        if let Some(next) = senders.get(index + 1) {
            path.push((sender, Wait { from: sender.to, to: next.from, reason: Kind::Down.into() }));
        }
    }
    let is_delivered = message.ending == Ending::Delivered;
    if !is_delivered && message.ending != Ending::Lost && !senders.is_empty() {
        return path;
    }
    let receivers = parts.iter().filter(|part| part.role == Role::Receiver { is_delivered });
    let Some(receiver) = receivers.max_by_key(|part| part.to) else { return path };

    path.retain(|(_, wait)| wait.from < receiver.from);
    for (_, wait) in &mut path {
        wait.to = wait.to.min(receiver.from);
        // What kept an answer from the sender did not keep the message from the receiver.
        if let Kind::Confirming | Kind::Acknowledging | Kind::FilterSilent | Kind::NoFilterPeer =
            wait.reason.kind
        {
            wait.reason = if is_delivered { Kind::SentAgain } else { Kind::Unavailable }.into();
        }
    }
    path.extend(receiver.waits.iter().map(|wait| (receiver, wait.clone())));
    path
}

/// Why the message's send failed at this client, if it did.
fn failure(life: Life) -> Option<String> {
    life.facts.iter().rev().find_map(|dated| match &dated.fact {
        Fact::Channel(step) => match step.kind() {
            StepKind::Failed(reason) => Some(reason.clone()),
            _ => None,
        },
        Fact::Progress(_, Progress::Done(Outcome::Failed(it))) => Some(it.cause().to_string()),
        _ => None,
    })
}

/// A clause for each way in which the client lost any of these peers.
fn losses(part: &Part, mut untold: BTreeSet<PeerId>) -> String {
    let mut by_failure: BTreeMap<String, BTreeSet<PeerId>> = BTreeMap::new();
    for span in part.life.conditions.between(part.from, part.to) {
        if let State::Lost(peer, failure) = &span.state
            && untold.remove(peer)
        {
            by_failure.entry(failure.to_string()).or_default().insert(*peer);
        }
    }
    let clause =
        |(failure, peers)| format!("; the client lost {} ({failure})", reason::names(&peers));
    by_failure.into_iter().map(clause).collect()
}

/// Escapes whatever could steer a terminal, since a recording holds the text of peers.
fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => printable.push(character),
            _ => printable.extend(character.escape_debug()),
        }
    }
    printable
}
